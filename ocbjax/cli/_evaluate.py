"""`ocbjax evaluate`."""

import argparse
import dataclasses
import warnings
from typing import Any

import numpy as np

from ocbjax._columns import cells
from ocbjax._display import confidence
from ocbjax.cli._baseline import Rival, beyond
from ocbjax.cli._inputs import (
    Served,
    column_names,
    columns_read,
    describe,
    feature_names,
    logs_of,
    policy_of,
    slots_of,
)
from ocbjax.cli._messages import note_in_flags, show, show_json, tell
from ocbjax.evaluation import ESTIMATED, Report, assumed, evaluate
from ocbjax.io import feature_columns_of
from ocbjax.streams import first_row


def run(options: argparse.Namespace) -> None:
    if options.assume and options.estimator:
        raise ValueError("--assume chooses the estimator, so it does not go with --estimator")
    estimator, policy = assumed(options.assume) or options.estimator or "ips", policy_of(options)
    if (slots := slots_of(policy)) and options.format == "table" and options.position is None:
        raise ValueError(f"{options.policy} draws slates: give --request, --position and --reward-per")
    columns = column_names(policy, options)
    rival = Rival.of(options.baseline)
    saved = rival.policy()
    # A policy with names picks its own columns, so the baseline's can be read beside them.
    read = columns + (beyond(saved.columns, columns) if saved and policy.columns is not None else [])
    logs = logs_of(options, context=read, **_kinds(policy, saved, rival, read, options))
    if (logged := first_row(logs).space).slots != slots:
        drawn = f"slates of {slots}" if slots else "one action"
        raise ValueError(f"{options.policy} draws {drawn}, but the logs have {logged}")
    baseline = rival.on(logs, saved)
    rival.require_columns(saved, read, "compare with it in Python, since --policy knows no names")
    tell(f"evaluating on {describe(logs, options)}")
    with warnings.catch_warnings(record=True) as caught:
        report = evaluate(logs, policy, estimator=estimator, delta=options.delta, baseline=baseline)
    for warning in caught:
        tell(f"warning: {warning.message}")
    faults = tuple(map(note_in_flags, report.faults))
    verdict = faults[0] if faults else _verdict(report)
    notes = tuple(map(note_in_flags, report.notes))
    reads = columns_read(policy, columns)
    if options.json:
        conclusion = {"void": bool(faults), "verdict": verdict}
        show_json(conclusion | dataclasses.asdict(report) | {"notes": notes, "faults": faults} | reads)
    else:
        rest = dataclasses.replace(report, notes=tuple(note for note in notes if note != verdict))
        names = ", ".join(name for names in reads.values() for name in names)
        show(f"{verdict}\n{rest}\nThe policy reads {names or 'no context'}.")


def _kinds(
    policy: Served, saved: Served | None, rival: Rival, read: list[str], options: argparse.Namespace
) -> dict[str, Any]:
    """The features that either policy reads. Numbers that were names in training are names here too."""
    if options.format != "table":
        own = [name for each in (policy, saved) for name in getattr(each, "action_columns", None) or ()]
        return {"action_features": list(dict.fromkeys(own))} if own else {}
    action, features = options.action or "action", feature_names(policy, options)
    features += beyond(feature_names(saved, options), features)
    schemas = [each._schema for each in (policy, saved) if each and each._schema]
    columns = [column for schema in schemas for column in schema.columns or ()]
    columns += [column for each in (policy, saved) for column in feature_columns_of(each, long_form=True)]
    categories = {cells.key(column.name) for column in columns if column.kind == "category"}
    named = [name for name in read + beyond(features, [*read, action]) if cells.key(name) in categories]
    if any(schema.action_names for schema in schemas) or (features and rival.needs_names(saved)):
        named.append(action)
    kinds: dict[str, Any] = {"categorical": named, "action_features": features}
    if options.request is not None and policy._schema is None and options.n_actions is None and not features:
        kinds["n_actions"] = policy._n_scores(np.zeros((1, len(read))))  # it has no names to match
    return kinds


def _verdict(report: Report) -> str:
    subject = "mean reward" if report.baseline is None else f"gain over {report.baseline}"
    if ESTIMATED in report.notes:
        return f"The policy's {subject} is estimated at {report.value:.4g}, with no guarantee."
    return (
        f"With {confidence(report.delta)}, the policy's {subject} is between "
        f"{report.lower:.4g} and {report.upper:.4g}."
    )
