"""`ocbjax evaluate`."""

import argparse
import dataclasses
import warnings
from typing import Any

from ocbjax._columns import cells
from ocbjax._display import confidence
from ocbjax.cli._baseline import Rival, beyond
from ocbjax.cli._inputs import Served, column_names, describe, logs_of, policy_of
from ocbjax.cli._messages import note_in_flags, show, show_json, tell
from ocbjax.evaluation import Report, evaluate


def run(options: argparse.Namespace) -> None:
    policy = policy_of(options)
    columns = column_names(policy, options)
    rival = Rival.of(options.baseline)
    saved = rival.policy()
    # A policy with names picks its own columns, so the baseline's can be read beside them.
    read = columns + (beyond(saved.columns, columns) if saved and policy.columns is not None else [])
    logs = logs_of(options, context=read, **_kinds([policy, saved], read, options))
    baseline = rival.on(logs, saved)
    rival.require_columns(saved, read, "compare with it in Python, since --policy knows no names")
    tell(f"evaluating on {describe(logs)}")
    with warnings.catch_warnings(record=True) as caught:
        report = evaluate(logs, policy, delta=options.delta, baseline=baseline)
    for warning in caught:
        tell(f"warning: {warning.message}")
    faults = tuple(map(note_in_flags, report.faults))
    verdict = faults[0] if faults else _verdict(report)
    notes = tuple(map(note_in_flags, report.notes))
    if options.json:
        conclusion = {"void": bool(faults), "verdict": verdict}
        show_json(
            conclusion | dataclasses.asdict(report) | {"notes": notes, "faults": faults, "context": columns}
        )
    else:
        rest = dataclasses.replace(report, notes=tuple(note for note in notes if note != verdict))
        show(f"{verdict}\n{rest}\nThe policy reads {', '.join(columns) or 'no context'}.")


def _kinds(policies: list[Served | None], read: list[str], options: argparse.Namespace) -> dict[str, Any]:
    """Numbers that were names in training are names in this table too."""
    schemas = [policy._schema for policy in policies if policy and policy._schema]
    if options.format != "table" or not schemas:
        return {}
    columns = [column for schema in schemas for column in schema.columns or ()]
    categories = {cells.key(column.name) for column in columns if column.kind == "category"}
    named = [options.action or "action"] if any(schema.action_names for schema in schemas) else []
    return {"categorical": [name for name in read if cells.key(name) in categories] + named}


def _verdict(report: Report) -> str:
    subject = "mean reward" if report.baseline is None else f"gain over {report.baseline}"
    return (
        f"With {confidence(report.delta)}, the policy's {subject} is between "
        f"{report.lower:.4g} and {report.upper:.4g}."
    )
