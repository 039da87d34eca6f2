"""`ocbjax act`."""

import argparse
import hashlib
import secrets
import sys
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from ocbjax._columns import Column, cells
from ocbjax.cli._inputs import FILE_OPTIONS, Served, column_names, given, policy_of
from ocbjax.cli._messages import counted, show_json, tell
from ocbjax.cli._out_path import require_writable
from ocbjax.io import Drawn, columns_of, read_rows, replacing, write_delimited, write_parquet
from ocbjax.policies import Shortlist

_CELLS_AT_ONCE = 2**21


def run(options: argparse.Namespace) -> None:
    suffix = _checked_suffix(options)
    policy, reading = policy_of(options), given(options, FILE_OPTIONS)
    names = column_names(policy, options)
    columns = list(map(Column, names)) if policy.columns is None else columns_of(policy)
    rows = read_rows(options.source, columns, **reading)
    _require_new_columns(rows.header, options)
    seed = secrets.randbits(48) if options.seed is None else options.seed
    action, propensity = _draw(policy, rows.context, seed)
    drawn = Drawn((options.action, options.propensity), action, policy.action_names, propensity)
    decimal = options.decimal or "."
    if options.out is None:
        write_delimited(sys.stdout, rows, drawn, decimal=decimal, tabs=False)
        sys.stdout.flush()
    else:
        with replacing(options.out) as draft:
            if suffix == ".parquet":
                write_parquet(draft, options.source, reading, names, drawn)
            else:
                with draft.open("w", encoding="utf-8", newline="") as file:
                    write_delimited(file, rows, drawn, decimal=decimal, tabs=suffix == ".tsv")
    tell(f"drew {counted(len(action), 'action')} with --seed {seed}")
    if policy.certificate is not None and not policy.certificate.deploy:
        tell(f"warning: this policy was not certified to beat {policy.certificate.baseline}.")
    if len(action) and propensity.min() == 1 and not policy.explore:
        tell(
            "warning: every propensity is 1, so these rows cannot teach another policy. Use learn --explore."
        )
    if options.json:
        show_json({"rows": len(action), "seed": seed, "context": names})


def _checked_suffix(options: argparse.Namespace) -> str:
    if options.out is None:
        if options.json:
            raise ValueError("--json needs --out, or the actions would share stdout with it")
        return ".csv"
    require_writable(options.out, options.source, options.policy)
    suffix = Path(options.out).suffix.lower()
    if suffix not in (".csv", ".tsv", ".parquet"):
        raise ValueError(f"--out must end in .csv, .tsv or .parquet, got {options.out}")
    return suffix


def _require_new_columns(header: list[str], options: argparse.Namespace) -> None:
    """Replacing an old action would pair the new one with a reward that it never earned."""
    if len({"", cells.key(options.action), cells.key(options.propensity)}) < 3:
        raise ValueError("--action and --propensity must be two different names")
    for role in ("action", "propensity"):
        if cells.key(name := getattr(options, role)) in map(cells.key, header):
            raise ValueError(
                f"{options.source} already has a column {name!r}: drop it, or name the new one with --{role}"
            )


def _draw(policy: Served, context: NDArray[Any], seed: int) -> tuple[NDArray[np.int32], NDArray[np.float64]]:
    """Actions, and the probabilities that `evaluate` will compute for them."""
    action, log_prob = np.zeros(len(context), np.int32), np.zeros(len(context))
    if not len(context):
        return action, log_prob
    # Other contexts get other draws, even from a script that passes one seed every day.
    batch = int.from_bytes(hashlib.sha256(context.tobytes()).digest())
    words = np.random.SeedSequence([seed, batch]).generate_state(2)
    key = jax.random.wrap_key_data(jnp.asarray(words), impl="threefry2x32")
    width = policy.size if isinstance(policy, Shortlist) else policy.probs(context[:1]).shape[-1]
    step = max(_CELLS_AT_ONCE // max(width, context.shape[1], 128), 1)
    for number, start in enumerate(range(0, len(context), step)):
        rows = slice(start, start + step)
        action[rows] = policy.sample(jax.random.fold_in(key, number), context[rows])
        log_prob[rows] = policy.log_prob(context[rows], action[rows])
    if not np.isfinite(log_prob).all():
        row = np.argmin(np.isfinite(log_prob)) + 1
        raise ValueError(f"the policy's scores overflow on data row {row}, whose context is too extreme")
    return action, np.exp(np.minimum(log_prob, 0))
