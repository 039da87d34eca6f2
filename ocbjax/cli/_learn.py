"""`ocbjax learn`."""

import argparse
import dataclasses

from ocbjax._columns import cells
from ocbjax.cli._baseline import Rival, beyond
from ocbjax.cli._inputs import columns_read, describe, feature_names, given, logs_of
from ocbjax.cli._messages import note_in_flags, show, show_json, tell
from ocbjax.cli._out_path import require_writable
from ocbjax.io import save
from ocbjax.learners import Holdout, PacBayes, learn
from ocbjax.logs import Logs
from ocbjax.streams import first_row

_EXPLORE = 0.05
_LEARN_OPTIONS = ("delta", "seed", "checkpoint", "per", "assume")


def run(options: argparse.Namespace) -> None:
    method = _method(options)
    if options.format == "table" and options.context is None:
        raise ValueError("name the columns known before the action in --context, or give --context all")
    if options.per == "group" and options.group is None:
        raise ValueError("--per group needs --group, the column of each row's user")
    rival = Rival.of(options.baseline)
    require_writable(options.out, options.sources, *rival.files)
    saved = rival.policy()
    if options.action_features and rival.needs_names(saved):
        action = beyond([options.action or "action"], options.categorical)
        options.categorical = [*(options.categorical or ()), *action]
    logs = logs_of(options)
    baseline = rival.on(logs, saved)
    if saved is not None:
        advice = "add that to --context, or compare the two policies with ocbjax evaluate on fresh logs"
        rival.require_columns(saved, first_row(logs).columns, advice)
        if options.format == "table" and (
            lacking := beyond(feature_names(saved, options), first_row(logs).action_columns)
        ):
            listed = cells.listed(lacking, 5)
            raise ValueError(f"--baseline {rival.text} also reads {listed}: add that to --action-features")
    if options.format in ("vw", "dsjson") and isinstance(logs, Logs):
        _require_features(logs, options)
    tell(f"learning from {describe(logs, options)}")
    result = learn(logs, method=method, baseline=baseline, **given(options, _LEARN_OPTIONS))
    save(options.out, result.policy)
    tell(
        f"saved the policy in {options.out}" + ("" if result.certificate.deploy else ", but do not deploy it")
    )

    columns = result.policy.columns or ()
    notes = result.certificate.notes + (() if columns else ("The policy reads no context.",))
    words = {
        "notes": notes,
        "faults": result.certificate.faults,
        "assumptions": result.certificate.assumptions,
    }
    certificate = dataclasses.replace(
        result.certificate, **{name: tuple(map(note_in_flags, texts)) for name, texts in words.items()}
    )
    rules = {"rules": str(result.policy)} if getattr(result.policy, "_in_words", None) else {}
    if options.json:
        conclusion = {"deploy": bool(certificate.deploy), "verdict": certificate.verdict} | rules
        show_json(conclusion | dataclasses.asdict(certificate) | columns_read(result.policy, columns))
    else:
        show("\n".join((note_in_flags(str(dataclasses.replace(certificate, notes=()))), *certificate.notes)))
        if rules:
            show(f"\n{rules['rules']}")


def _method(options: argparse.Namespace) -> Holdout | PacBayes:
    if options.method == "holdout":
        if options.depth is not None and options.model != "tree":
            raise ValueError("--depth is that of a tree: give --model tree too")
        explore = _EXPLORE if options.explore is None else options.explore
        return Holdout(explore=explore, **given(options, ("model", "depth")))
    if options.model or options.depth:
        raise ValueError("--model and --depth do not go with --method pac-bayes, whose policy is linear")
    if options.explore is not None:
        raise ValueError("--explore does not go with --method pac-bayes, whose policy is already random")
    if options.stream:
        raise ValueError("--stream does not go with --method pac-bayes, which needs all the rows at once")
    return PacBayes()


def _require_features(logs: Logs, options: argparse.Namespace) -> None:
    """These formats read an absent feature as 0, which would hide a misspelt name."""
    named = options.context if isinstance(options.context, list) else ()
    present = [name for name, values in zip(logs.columns or (), logs.context.T, strict=True) if values.any()]
    for name in named:
        if not any(found.startswith(name) if name.endswith("^") else found == name for found in present):
            raise ValueError(f"{options.source} has no feature {name!r}; found {cells.listed(present, 10)}")
