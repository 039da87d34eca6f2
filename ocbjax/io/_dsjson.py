"""DSJSON, the logs of Vowpal Wabbit's decision service and of Azure Personalizer."""

import array
import json
import math
import os
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ocbjax.io._vowpal_decisions import (
    SAME_ACTIONS,
    ActionSet,
    Decision,
    Decisions,
    Features,
    at_line,
    finite,
    numbered_lines,
)
from ocbjax.logs import Logs

_OTHER_PROBLEMS = {"_label_ca": "continuous actions", "_outcomes": "slates or several slots"}


def read_dsjson(
    path: str | os.PathLike[str],
    *,
    context: Sequence[str] | str | None = "all",
    reward_range: tuple[float, float] = (0, 1),
    exact_propensities: bool = False,
) -> Logs:
    """Read DSJSON events, one on each line. A reward is minus `_label_cost`.

    The context is `c`: {"user": {"age": 30, "city": "Oslo"}} gives the number "user^age" and the category
    "user^city". The action is entry `_labelIndex` of `c._multi`. Every event must list the same actions,
    which are named by their features. If all events have `a` and `p`, they give `logging_probs`.
    Events marked `_skipLearn` are left out, with a warning.

    Args:
        path, context, reward_range, exact_propensities: as in `read_vw`.

    Raises:
        ValueError: naming the file, the first bad line and its value.
    """
    reader = _Reader()
    decisions = Decisions(path, reader.decisions(path), context, reward_range, exact_propensities)
    if reader.skipped:
        warnings.warn(
            f"{path}: left out the events marked _skipLearn: {len(reader.skipped):,}, the first on line "
            f"{reader.skipped[0]}. The bounds are void if that mark depends on the action or its reward.",
            stacklevel=2,
        )
    shape = len(decisions.action), len(reader.actions.first)
    probs = np.reshape(reader.probs, shape) if len(reader.probs) == math.prod(shape) else None
    return decisions.logs(shape[1], reader.actions.names, probs)


class _Reader:
    def __init__(self) -> None:
        self.actions, self.probs = ActionSet(), array.array("d")
        self.skipped: list[int] = []
        self._drop_rate: float | None = None

    def decisions(self, path: str | os.PathLike[str]) -> Iterator[Decision]:
        for number, text in numbered_lines(path):
            if not text:
                continue
            try:
                event = _event(text)
                if event.get("_skipLearn") is True:
                    self.skipped.append(number)
                else:
                    yield self._decision(number, event)
            except (ValueError, RecursionError) as error:
                raise at_line(path, number, error) from None

    def _decision(self, number: int, event: dict[str, Any]) -> Decision:
        cost, probability = (finite(key, _field(event, key)) for key in ("_label_cost", "_label_probability"))
        shared, index = _field(event, "c"), _field(event, "_labelIndex")
        offered = shared.get("_multi") if isinstance(shared, dict) else None
        if not (offered and isinstance(offered, list) and all(isinstance(item, dict) for item in offered)):
            raise ValueError(f"c._multi must list an object for each action, got {offered!r:.60}")
        if type(index) is not int or not 0 <= index < len(offered):
            raise ValueError(f"_labelIndex must be from 0 to {len(offered) - 1}, got {index!r}")
        self._require_even_sampling(finite("pdrop", event.get("pdrop", 0)))
        ids = self.actions.ids([_features(action) for action in offered])
        if "a" in event and "p" in event:
            listed = _distribution(event["a"], event["p"], len(ids))
            if not math.isclose(listed[index], probability, rel_tol=1e-3):
                raise ValueError(f"_label_probability is {probability} but p gives {listed[index]}")
            self.probs.extend(share for _, share in sorted(zip(ids, listed, strict=True)))
        return Decision(number, ids[index], cost, probability, _features(shared))

    def _require_even_sampling(self, drop_rate: float) -> None:
        if self._drop_rate not in (None, drop_rate):
            raise ValueError(
                f"pdrop is {drop_rate} but was {self._drop_rate}: events that were kept at different "
                "rates would bias every estimate"
            )
        self._drop_rate = drop_rate


def _event(text: str) -> dict[str, Any]:
    try:
        event = json.loads(text)
    except json.JSONDecodeError as error:
        raise ValueError(f"not valid JSON ({error.msg} at character {error.colno}): {text[:60]!r}") from None
    if not isinstance(event, dict):
        raise ValueError(f"an event must be a JSON object, got {text[:60]!r}")
    for key, problem in _OTHER_PROBLEMS.items():
        if key in event:
            raise ValueError(f"{key} marks {problem}, which are not supported")
    return event


def _field(event: dict[str, Any], key: str) -> Any:
    if key not in event:
        raise ValueError(f"there is no {key}; found {', '.join(event) or 'nothing'}")
    return event[key]


def _distribution(ranking: Any, shares: Any, count: int) -> list[float]:
    """`p` in the order of `c._multi`. The ids in `a` should count from 1, but some loggers start at 0."""
    if not (isinstance(ranking, list) and isinstance(shares, list) and len(ranking) == len(shares)):
        raise ValueError(f"a and p must be lists of one length, got {ranking!r:.60} and {shares!r:.60}")
    first = 0 if 0 in ranking else 1
    if any(type(item) is not int for item in ranking) or sorted(ranking) != [*range(first, first + count)]:
        raise ValueError(f"a must list each of {count} actions once, got {ranking!r:.60}; {SAME_ACTIONS}")
    listed = [finite("p", share) for _, share in sorted(zip(ranking, shares, strict=True))]
    if min(listed) < 0 or max(listed) > 1 or abs(sum(listed) - 1) > 1e-3:
        raise ValueError(f"p must hold probabilities that sum to 1, got {shares!r:.60}")
    return listed


def _features(node: dict[str, Any], prefix: str = "") -> Features:
    """As VW reads them: keys that start with _ are no features, save `_text`; false and null are absent."""
    features: Features = {}
    for key, value in node.items():
        name = prefix + key.strip()  # as column names are
        if key == "_text" and isinstance(value, str):
            words = value.split()
            features |= {f"{name}={word}": float(words.count(word)) for word in words}
        elif key.startswith("_") or value is None or value is False:
            continue
        elif isinstance(value, dict):
            features |= _features(value, f"{name}^")
        elif isinstance(value, list):
            features |= _features({f"[{place}]": item for place, item in enumerate(value)}, f"{name}^")
        elif isinstance(value, str):
            features[name] = value
        else:
            features[name] = 1.0 if value is True else finite(f"feature {name!r}", value)
    return features
