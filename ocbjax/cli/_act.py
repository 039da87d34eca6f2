"""`ocbjax act`."""

import argparse
import hashlib
import secrets
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ocbjax._candidates import Candidates
from ocbjax._chunks import in_chunks
from ocbjax._columns import Column, cells
from ocbjax.cli._inputs import (
    FILE_OPTIONS,
    column_names,
    columns_read,
    feature_names,
    given,
    policy_of,
    slots_of,
)
from ocbjax.cli._messages import counted, show_json, tell
from ocbjax.cli._out_path import require_writable
from ocbjax.io import Added, Drawn, Rows, columns_of, read_rows, replacing, write_delimited, write_parquet
from ocbjax.policies import Server


class _Draws(NamedTuple):
    """One action is a slate with one slot."""

    action: NDArray[np.int32]  # [n, slots]; -1 for an empty one
    propensity: NDArray[np.float64]  # [n, slots]
    probs: NDArray[np.float64] | None  # [n, candidates], if one of a request's candidates is drawn
    names: Sequence[str] | None
    slates: bool


def run(options: argparse.Namespace) -> None:
    suffix = _checked_suffix(options)
    policy, reading = policy_of(options), given(options, FILE_OPTIONS)
    names = column_names(policy, options)
    columns = list(map(Column, names)) if policy.columns is None else columns_of(policy)
    wanted = names + feature_names(policy, options)
    long_form = None if options.request is None else (policy, options.request, options.action)
    rows = read_rows(options.sources, columns, long_form, **reading)
    slates = bool(slots_of(policy))
    mark = ["position"] if slates else ["chosen"] if long_form else []
    _require_new_columns(rows.header, [*mark, *([] if long_form else ["action"]), "propensity"], options)
    seed = secrets.randbits(48) if options.seed is None else options.seed
    draws = _draw(policy, rows, seed, slates=slates)
    drawn = (_marked if long_form else _named)(rows, draws, options)
    count = len(rows.context)
    decimal = options.decimal or "."
    if options.out is None:
        write_delimited(sys.stdout, rows, drawn, decimal=decimal, tabs=False)
        sys.stdout.flush()
    else:
        with replacing(options.out) as draft:
            if suffix == ".parquet":
                write_parquet(draft, options.sources, reading, wanted, rows, drawn)
            else:
                with draft.open("w", encoding="utf-8", newline="") as file:
                    write_delimited(file, rows, drawn, decimal=decimal, tabs=suffix == ".tsv")
    tell(f"drew {counted(count, 'slate' if slates else 'action')} with --seed {seed}")
    if policy.certificate is not None and not policy.certificate.deploy:
        tell(f"warning: this policy was not certified to beat {policy.certificate.baseline}.")
    if count and draws.propensity.min() == 1 and not policy.explore:
        tell(
            "warning: every propensity is 1, so these rows cannot teach another policy. Use learn --explore."
        )
    if options.json:
        show_json({"rows": count, "seed": seed} | columns_read(policy, names))


def _checked_suffix(options: argparse.Namespace) -> str:
    if options.out is None:
        if options.json:
            raise ValueError("--json needs --out, or the actions would share stdout with it")
        return ".csv"
    require_writable(options.out, options.sources, options.policy)
    suffix = Path(options.out).suffix.lower()
    if suffix not in (".csv", ".tsv", ".parquet"):
        raise ValueError(f"--out must end in .csv, .tsv or .parquet, got {options.out}")
    return suffix


def _require_new_columns(header: list[str], roles: list[str], options: argparse.Namespace) -> None:
    """Replacing an old action would pair the new one with a reward that it never earned."""
    if len({"", *(cells.key(getattr(options, role)) for role in roles)}) <= len(roles):
        number = "two" if len(roles) == 2 else "three"
        raise ValueError(f"{' and '.join(f'--{role}' for role in roles)} must be {number} different names")
    for role in roles:
        if cells.key(name := getattr(options, role)) in map(cells.key, header):
            lines = ". If its lines are a request's candidates, give --request" * (role == "action")
            raise ValueError(
                f"{options.source} already has a column {name!r}: drop it, or name the new one with --{role}"
                + lines
            )


def _draw(policy: Any, rows: Rows, seed: int, *, slates: bool) -> _Draws:
    """Actions, and the probabilities that `evaluate` will compute for them."""
    context, offers = rows.context, rows.offers
    slots = slots_of(policy) or 1
    probs = np.zeros(offers.eligible.shape) if offers and not slates else None
    if not len(context):
        return _Draws(
            np.zeros((0, slots), np.int32), np.zeros((0, slots)), probs, policy.action_names, slates
        )
    given = Candidates(offers.eligible, offers.action_features) if offers else Candidates()
    # Other contexts get other draws, even from a script that passes one seed every day.
    batch = hashlib.sha256(context.tobytes())
    if offers:
        batch.update("\n".join([*offers.request, *offers.action[offers.eligible]]).encode())
    key = np.random.SeedSequence([seed, int.from_bytes(batch.digest())]).generate_state(2).astype("<u4")
    action, propensity = Server.of(policy).draw(policy, context, given, key.tobytes())
    action, propensity = action.reshape(-1, slots), propensity.reshape(-1, slots)
    if not (valid := (propensity > 0).all(axis=1)).all():
        row = np.argmin(valid)
        where = f"request {offers.request[row]!r}" if offers else f"data row {row + 1}"
        raise ValueError(f"the policy's scores overflow on {where}, whose context is too extreme")
    if probs is not None:
        probs = in_chunks(
            lambda some: policy.probs(context[some], **given.take(some).keywords_for(policy.probs)),
            np.arange(len(context)),
        ).astype(np.float64)
    return _Draws(action, propensity, probs, policy.action_names, slates)


def _named(rows: Rows, draws: _Draws, options: argparse.Namespace) -> Drawn:
    """A line for each row's action, or for each slot of its slate."""
    row, slot = np.nonzero(draws.action >= 0)
    added = [
        Added(options.action, draws.action[row, slot], draws.names),
        Added(options.propensity, draws.propensity[row, slot]),
    ]
    if draws.slates:
        numbered = [] if "request" in map(cells.key, rows.header) else [Added("request", row + 1)]
        added = [*numbered, Added(options.position, slot + 1), *added]
    return Drawn(row, added)


def _marked(rows: Rows, draws: _Draws, options: argparse.Namespace) -> Drawn:
    """Every candidate's line, as the next logs need them all."""
    assert rows.offers is not None
    line, count, blank = rows.offers.line, len(rows.cells), -1 if draws.slates else 0
    mark, propensity = np.full(count, blank), np.full(count, float(blank))
    if draws.probs is not None:
        propensity[line[line >= 0]] = draws.probs[line >= 0]
    row, slot = np.nonzero(draws.action >= 0)
    played = line[row, draws.action[row, slot]]
    mark[played], propensity[played] = slot + 1, draws.propensity[row, slot]
    added = [
        Added(options.position if draws.slates else options.chosen, mark),
        Added(options.propensity, propensity),
    ]
    return Drawn(np.arange(count), added)
