"""The commands' flags and their help."""

import argparse
import csv
import math
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from ocbjax._display import printable

_OVERVIEW = """\
a round of improvement:
  ocbjax learn logs.csv --context age,city --out policy.safetensors
  ocbjax act visitors.csv --policy policy.safetensors --out next.csv
  (play those actions, and add a reward column to next.csv)
  ocbjax evaluate next.csv --policy policy.safetensors"""
_LEARN = """\
Logs have a row for each decision: its context, the action, its reward, and the propensity,
the probability with which that action was chosen. With --request they have a line for each
candidate, or for each slot of a slate. The policy is saved whatever the verdict.

examples:
  ocbjax learn logs.csv --context age,city --out policy.safetensors
  ocbjax learn shop.parquet --context all --action offer --reward revenue \\
      --reward-range 0 200 --group user --out policy.safetensors --json
  ocbjax learn ab_test.csv --context age,city --propensity 0.5 \\
      --model tree --depth 2 --out policy.safetensors
  ocbjax learn logs.csv --context age,city --time shown_at \\
      --baseline today.safetensors --out policy.safetensors
  ocbjax learn lines.csv --request id --action article --context age \\
      --action-features topic,hours_old --out policy.safetensors
  ocbjax learn pages.csv --request id --action item --position slot --reward-per slot \\
      --context age --assume cascade --out policy.safetensors
  ocbjax learn clicks.vw.gz --format vw --out policy.safetensors"""
_EVALUATE = """\
The logs must be fresh: on the rows that trained the policy, the interval is void.

examples:
  ocbjax evaluate next.csv --policy policy.safetensors
  ocbjax evaluate next.csv --policy policy.safetensors --baseline no_offer
  ocbjax evaluate next.parquet --policy policy.safetensors --group user --stream --json"""
_ACT = """\
The output has the input's columns, then the action and its propensity.
With --request the input has a line for each candidate, and the output marks what was drawn.
With a reward column added, it is the next logs.

examples:
  ocbjax act visitors.csv --policy policy.safetensors > next.csv
  ocbjax act visitors.parquet --policy policy.safetensors --out next.parquet
  ocbjax act lines.csv --policy policy.safetensors --request id --action article"""
_TABLE = "a CSV, TSV, JSON Lines or Parquet file, compressed or not; or several, or a folder or a pattern"


class _Parser(argparse.ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        # An abbreviation would stop working when a flag is added.
        super().__init__(**settings, allow_abbrev=False, formatter_class=argparse.RawDescriptionHelpFormatter)

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"ocbjax: error: {printable(message)} (see {self.prog} --help)\n")


def parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    """A reader's flag that was not given is None, and leaves the reader's own default."""
    parser = _Parser(prog="ocbjax", description="Offline contextual bandits in JAX.", epilog=_OVERVIEW)
    commands = parser.add_subparsers(dest="command", metavar="COMMAND")

    def command(name: str, summary: str, epilog: str | None = None) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=summary, description=summary, epilog=epilog)

    command("demo", "certify a policy on handwritten digits, then train a recommender (offline)")
    _learn(command("learn", "learn a policy from logs, certify it and save it", _LEARN))
    _evaluate(command("evaluate", "estimate a saved policy's value on logs, with an interval", _EVALUATE))
    _act(command("act", "draw an action for each row, and write it with its propensity", _ACT))
    options = parser.parse_args(arguments)
    if options.command is None:
        parser.exit(2, parser.format_help())
    if sources := vars(options).get("sources"):
        options.source = sources[0] + f" and {len(sources) - 1:,} more" * (len(sources) > 1)  # for messages
    return options


def _learn(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("sources", nargs="+", metavar="LOGS", help=_TABLE)
    add(
        "--context",
        metavar="COLUMNS",
        type=_context,
        help="the columns known before the action, with commas between them; or all, or none. "
        "A table needs it. A column recorded after the action voids the certificate",
    )
    add("--out", metavar="POLICY", required=True, help="the file to save the policy in")
    add("--method", choices=("holdout", "pac-bayes"), default="holdout", help="(default: holdout)")
    add(
        "--model",
        choices=("tree", "linear", "mlp"),
        help="the form of a holdout policy. A tree prints as rules (default: the one that does best)",
    )
    add("--depth", metavar="N", type=_whole(1), help="the most questions that a tree asks (default: 3)")
    add(
        "--explore",
        metavar="SHARE",
        type=_number(float, lambda share: 0 <= share <= 1, "a number from 0 to 1"),
        help="how often a holdout policy acts at random, so that its logs can teach the next (default: 0.05)",
    )
    add("--seed", metavar="N", type=_seed(), default=0, help="fixes the split and training (default: 0)")
    add("--checkpoint", metavar="DIR", help="keep progress here; repeating the command resumes from it")
    _verdict(parser)
    add(
        "--per",
        choices=("row", "group"),
        default="row",
        help="with --group, certify the reward of a row or, if actions change who returns, a user's total "
        "(default: row)",
    )
    logs = _logs(parser)
    _lines(parser).add_argument(
        "--action-features",
        metavar="COLUMNS",
        type=_context,
        help="the columns that describe a candidate, or all. If --context is all too, those that vary "
        "within a request. The policy then ranks candidates that it has never seen",
    )
    logs.add_argument(
        "--categorical",
        metavar="COLUMNS",
        type=_names,
        help="columns of the context, the features or the action whose numbers are names, as postcodes are",
    )
    logs.add_argument(
        "--action-names",
        metavar="NAMES",
        type=_names,
        help="every action's name (default: those in the logs)",
    )
    _file(parser)


def _evaluate(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("sources", nargs="+", metavar="LOGS", help=_TABLE)
    _policy(parser)
    _verdict(parser)
    parser.add_argument(
        "--estimator", metavar="NAME", help="any that ocbjax.evaluate knows by name (default: ips)"
    )
    _logs(parser)
    _lines(parser)
    _file(parser)


def _act(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("sources", nargs="+", metavar="CONTEXTS", help=_TABLE)
    _policy(parser)
    add("--out", metavar="FILE", help="a .csv, .tsv or .parquet file to write (default: CSV on stdout)")
    add("--request", metavar="COLUMN", help="the request of each line, if there is a line for each candidate")
    add(
        "--action",
        metavar="COLUMN",
        default="action",
        help="the name of the new column; with --request, the candidates' column (default: action)",
    )
    for role, case in (("propensity", ""), ("chosen", ", with --request"), ("position", ", for slates")):
        add(f"--{role}", metavar="COLUMN", default=role, help=f"a new column's name{case} (default: {role})")
    add(
        "--seed",
        metavar="N",
        type=_seed(),
        help="repeat an earlier run. By default each run draws a new seed and reports it: "
        "batches that share their random draws void later certificates",
    )
    add("--json", action="store_true", help="with --out, print a summary as one JSON object")
    _file(parser)


def _policy(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--policy", required=True, help="a file from ocbjax learn or ocbjax.save")
    parser.add_argument(
        "--context",
        metavar="COLUMNS",
        type=_names,
        help="only for a policy learned from arrays, which knows no names: its columns, in order",
    )


def _verdict(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--delta",
        metavar="P",
        type=_number(float, lambda delta: 0 < delta < 1, "a number between 0 and 1"),
        default=0.05,
        help="the probability that a bound fails (default: 0.05)",
    )
    parser.add_argument(
        "--baseline",
        metavar="RIVAL",
        help="what to compare the policy with: a saved policy's file, or the name or id of one action for "
        "everyone. Start with file:, name: or id: to say which",
    )
    parser.add_argument("--json", action="store_true", help="print the result as one JSON object")


def _logs(parser: argparse.ArgumentParser) -> Any:
    group = parser.add_argument_group("the logs")
    add = group.add_argument
    for role in ("action", "reward"):
        add(f"--{role}", metavar="COLUMN", help=f"(default: {role})")
    add(
        "--propensity",
        metavar="COLUMN",
        help="or, for an A/B test, one number such as 0.5 or 1/3, or each arm's share as in a=0.2,b=0.8 "
        "(default: propensity)",
    )
    add(
        "--estimate-propensities",
        action="store_true",
        default=None,
        help="if none was logged, predict them from the context. The result is then no certificate",
    )
    add("--group", metavar="COLUMN", help="the user of each row, if a user can have several")
    add(
        "--time",
        metavar="COLUMN",
        help="when each action was chosen, as numbers or ISO dates. Give it if the logger learned as it "
        "went, or was retrained",
    )
    add(
        "--exact-propensities",
        action="store_true",
        default=None,
        help="your word that they were not rounded; otherwise the bounds pay for their rounding",
    )
    add(
        "--reward-range",
        nargs=2,
        metavar=("LOW", "HIGH"),
        type=_number(float, math.isfinite, "a number"),
        help="the least and the most that a reward could have been (default: 0 1)",
    )
    add("--n-actions", metavar="K", type=_whole(1), help="the number of ids (default: from the largest)")
    add(
        "--format",
        choices=("table", "vw", "dsjson", "obd"),
        default="table",
        help="for Vowpal Wabbit's text, its DSJSON, or the Open Bandit Dataset (default: table)",
    )
    add(
        "--skip-malformed",
        action="store_true",
        default=None,
        help="with vw or dsjson, leave out the events that cannot be read, and count them",
    )
    add("--stream", action="store_true", help="read a Parquet file in chunks, if it is too large for memory")
    return group


def _lines(parser: argparse.ArgumentParser) -> Any:
    group = parser.add_argument_group("a line for each candidate or slot")
    add = group.add_argument
    add("--request", metavar="COLUMN", help="the request of each line; --action is then its candidate")
    add("--chosen", metavar="COLUMN", help="1 or true on the line that was played (default: chosen)")
    add("--position", metavar="COLUMN", help="for slates: each line's slot, or empty if it was not shown")
    add("--reward-per", choices=("slot", "page"), help="for slates: what one reward is of")
    add(
        "--assume",
        choices=("cascade", "independent", "additive"),
        help="for slates: your word that a slot's reward depends on no slot below it (cascade), or on no "
        "other slot, or that a page's is a sum over slots (additive), for tighter bounds "
        "(default: nothing is assumed)",
    )
    return group


def _file(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("the file").add_argument
    add("--encoding", metavar="NAME", help="such as cp1252 or utf-16 (default: utf-8)")
    add("--decimal", choices=(".", ","), metavar="MARK", help="a point or a comma (default: .)")
    add("--skip-rows", metavar="N", type=_whole(0), help="the number of lines above the header")
    add("--missing", metavar="WORDS", type=_names, help="more ways to write a missing value, such as ?")


def _names(text: str) -> list[str]:
    """A line of CSV, so that a name may hold a comma if it is quoted."""
    names = next(csv.reader([" ".join(text.splitlines())], skipinitialspace=True))
    if not names or not all(name.strip() for name in names):
        raise argparse.ArgumentTypeError(f"must be names with commas between them, got {text!r}")
    return names


def _context(text: str) -> list[str] | str:
    return "all" if text == "all" else [] if text == "none" else _names(text)


def _seed() -> Callable[[str], float]:
    return _number(int, lambda seed: 0 <= seed < 2**53, "a whole number from 0, below 2^53")


def _whole(least: int) -> Callable[[str], float]:
    return _number(int, lambda number: number >= least, f"a whole number of at least {least}")


def _number(
    kind: Callable[[str], float], valid: Callable[[float], bool], rule: str
) -> Callable[[str], float]:
    def parsed(text: str) -> float:
        try:
            if valid(number := kind(text)):
                return number
        except ValueError:
            pass
        raise argparse.ArgumentTypeError(f"must be {rule}, got {text!r}")

    return parsed
