"""The logs and the policy that the flags name."""

import argparse
import inspect
from collections.abc import Sequence
from typing import Any

from ocbjax import io
from ocbjax.cli._messages import counted, flag
from ocbjax.logs import Logs
from ocbjax.policies import Factorised, GreedyFactorised, InSpace, ScoringPolicy, Shortlist
from ocbjax.streams import LogStream

Served = ScoringPolicy | Shortlist

FILE_OPTIONS = ("encoding", "decimal", "skip_rows", "missing")
_LOGS_OPTIONS = (
    "context",
    "action",
    "reward",
    "propensity",
    "group",
    "time",
    "reward_range",
    "exact_propensities",
    "estimate_propensities",
    "skip_malformed",
)
_LINE_OPTIONS = ("request", "chosen", "position", "reward_per", "action_features")
_NAME_OPTIONS = ("action_names", "n_actions", "categorical")
_READERS = {"table": io.read_logs, "vw": io.read_vw, "dsjson": io.read_dsjson, "obd": io.read_obd}


def given(options: argparse.Namespace, keywords: tuple[str, ...]) -> dict[str, Any]:
    return {name: value for name in keywords if (value := vars(options).get(name)) is not None}


def logs_of(options: argparse.Namespace, **implied: Any) -> Logs | LogStream:
    """`implied` are further keywords for the reader. A flag that it has no use for is refused."""
    if options.stream and options.format != "table":
        raise ValueError(f"--stream does not go with --format {options.format}")
    reader: Any = io.stream_logs if options.stream else _READERS[options.format]
    keywords = given(options, _LOGS_OPTIONS + _LINE_OPTIONS + _NAME_OPTIONS + FILE_OPTIONS)
    for keyword in keywords:
        if keyword not in inspect.signature(reader).parameters:
            other = "--stream" if options.stream else f"--format {options.format}"
            raise ValueError(f"{flag(keyword)} does not go with {other}")
    if options.reward_range:
        keywords["reward_range"] = tuple(options.reward_range)
    return reader(options.sources, **keywords | implied)


def served(path: str) -> Served:
    policy = io.load(path)
    if not isinstance(policy, Served) or isinstance(policy, Factorised | GreedyFactorised):
        raise ValueError(
            f"{path} holds a {type(policy).__name__}, which does not play one action with a known "
            "probability: use it from Python"
        )
    return policy


def policy_of(options: argparse.Namespace) -> Served:
    policy = served(options.policy)
    if policy.columns is None and options.context is None:
        raise ValueError(
            f"{options.policy} was learned from arrays: list its columns, in order, in --context"
        )
    if policy.columns is not None and options.context is not None:
        raise ValueError(f"{options.policy} knows its own columns: leave out --context")
    return policy


def feature_names(policy: Served | None, options: argparse.Namespace) -> list[str]:
    """The columns that it needs of every candidate in a table."""
    return [column.name for column in io.feature_columns_of(policy, long_form=options.request is not None)]


def column_names(policy: Served, options: argparse.Namespace) -> list[str]:
    return list(options.context if policy.columns is None else policy.columns)


def slots_of(policy: Served) -> int:
    """0 unless it draws slates."""
    return policy.space.slots if isinstance(policy, InSpace) else 0


def columns_read(policy: Any, context: Sequence[str]) -> dict[str, Sequence[str]]:
    """For --json."""
    features = getattr(policy, "action_columns", None)
    return {"context": context} | ({"action_features": features} if features else {})


def describe(logs: Logs | LogStream, options: argparse.Namespace) -> str:
    if isinstance(logs, LogStream):
        return counted(len(logs._chunks), "chunk") + " of rows"
    return counted(len(logs), "row" if options.request is None else "request")
