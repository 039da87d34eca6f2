"""`ocbjax evaluate`."""

import argparse
import dataclasses
import warnings
from typing import Any

from ocbjax._display import confidence
from ocbjax.cli._inputs import Served, column_names, describe, logs_of, policy_of
from ocbjax.cli._messages import note_in_flags, show, show_json, tell
from ocbjax.evaluation import Report, evaluate


def run(options: argparse.Namespace) -> None:
    policy = policy_of(options)
    columns = column_names(policy, options)
    logs = logs_of(options, context=columns, **_kinds(policy, options))
    tell(f"evaluating on {describe(logs)}")
    with warnings.catch_warnings(record=True) as caught:
        report = evaluate(logs, policy, delta=options.delta)
    warned = [str(warning.message) for warning in caught]
    for message in warned:
        tell(f"warning: {message}")
    # Of a report's notes, only the one that voids it is also a warning.
    voiding = [note for note in report.notes if note in warned]
    verdict = voiding[0] if voiding else _verdict(report)
    notes = tuple(map(note_in_flags, report.notes))
    if options.json:
        conclusion = {"void": bool(voiding), "verdict": verdict}
        show_json(conclusion | dataclasses.asdict(report) | {"notes": notes, "context": columns})
    else:
        rest = dataclasses.replace(report, notes=tuple(note for note in notes if note != verdict))
        show(f"{verdict}\n{rest}\nThe policy reads {', '.join(columns) or 'no context'}.")


def _kinds(policy: Served, options: argparse.Namespace) -> dict[str, Any]:
    """Numbers that were names in training are names in this table too."""
    if options.format != "table" or policy._schema is None:
        return {}
    names = [column.name for column in policy._schema.columns or () if column.kind == "category"]
    return {"categorical": names + ([options.action or "action"] if policy.action_names else [])}


def _verdict(report: Report) -> str:
    return (
        f"With {confidence(report.delta)}, the policy's mean reward is between "
        f"{report.lower:.4g} and {report.upper:.4g}."
    )
