"""What the commands print. It is plain text, so nothing in a user's names is taken for markup."""

import argparse
import json
import math
import re
import sys
from typing import Any

from ocbjax._display import printable

_OPTIONS = {
    "time=": "--time",
    "group=": "--group",
    "baseline=": "--baseline",
    'per="group"': "--per group",
    'per="row"': "--per row",
    'assume="cascade"': "--assume cascade",
    "exact_propensities=True": "--exact-propensities",
    "estimate_propensities=True": "--estimate-propensities",
    "skip_malformed=True": "--skip-malformed",
}
_PHRASES = _OPTIONS | {
    "propensity=0.5": "--propensity 0.5",
    'propensity={"a": 0.2, "b": 0.8}': "--propensity a=0.2,b=0.8",
    "estimate_propensities": "--estimate-propensities",
    "Holdout(embeddings=...)": "Holdout(embeddings=...) in Python",
    "Holdout": "--method holdout",
    "PacBayes": "--method pac-bayes",
    "stream_logs": "--stream",
    "use read_candidates": "name the column of the requests in --request",
    "use read_logs": "leave out --stream",
}
_KEYWORDS = (
    "action_names|categorical|checkpoint|context|decimal|encoding|missing|n_actions|reward_range|skip_rows"
    "|request|chosen|position|reward_per|action_features|assume|estimator"
)
_MENTION = (
    rf'(?P<given>{_KEYWORDS})=(?P<value>"[^"]*"|\d+)'
    rf"|`(?P<quoted>{_KEYWORDS}|propensity)`"
    rf"|^(?P<subject>{_KEYWORDS})(?= (must|does|has|holds|is) )"
    r"|(?P<bare>n_actions|reward_range|skip_rows)"
)
_PATHS = ("source", "policy", "baseline", "out", "checkpoint")
_USERS_TEXT = r"""'(\\.|[^'\\])*'|"(\\.|[^"\\])*\""""


def flag(keyword: str) -> str:
    return "--" + keyword.replace("_", "-")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def in_flags(message: str, options: argparse.Namespace) -> str:
    """An error of the library, with flags in place of its keywords. Paths and quoted values are spared."""
    paths = [path for name in _PATHS if (path := vars(options).get(name))] + vars(options).get("sources", [])
    spared = "|".join([_USERS_TEXT, *map(re.escape, paths)])

    def translated(match: re.Match[str]) -> str:
        if match["given"]:
            return f"{flag(match['given'])} {match['value']}"
        if keyword := match["quoted"] or match["subject"] or match["bare"]:
            return flag(keyword)
        return _PHRASES[match["phrase"]] if match["phrase"] else match[0]

    phrases = "|".join(map(re.escape, _PHRASES))
    return re.sub(rf"(?<!\w)(?:{spared}|{_MENTION}|(?P<phrase>{phrases}))(?!\w)", translated, message)


def note_in_flags(note: str) -> str:
    """Notes list columns without quotes, so only marked keywords are replaced."""
    note = re.sub(rf"(?<![^\s(])(?:{'|'.join(_OPTIONS)})(?!\w)", lambda match: _OPTIONS[match[0]], note)
    return re.sub(rf"`({_KEYWORDS})`", lambda match: flag(match[1]), note)


def tell(message: str) -> None:
    """One line on stderr."""
    print("ocbjax:", printable(" ".join(message.splitlines())), file=sys.stderr, flush=True)


def show(text: str) -> None:
    print(*map(printable, text.split("\n")), sep="\n")


def show_json(fields: dict[str, Any]) -> None:
    """JSON has no NaN or infinity, so they become null."""
    lost = [name for name, value in fields.items() if isinstance(value, float) and not math.isfinite(value)]
    print(json.dumps(fields | dict.fromkeys(lost), allow_nan=False))
