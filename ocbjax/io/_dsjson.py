"""DSJSON, the logs of Vowpal Wabbit's decision service and of Azure Personalizer."""

import json
import marshal
import math
import warnings
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

from ocbjax.io._dsjson_features import Pairs, features_of, former_features_of
from ocbjax.io._files import Paths
from ocbjax.io._vowpal_events import (
    UNLABELLED,
    Action,
    Choice,
    Event,
    Features,
    LogFile,
    Slot,
    distribution,
    finite,
    of_slots,
    probability,
    require_utf8,
)
from ocbjax.io._vowpal_logs import Decisions
from ocbjax.io._vowpal_table import Wanted
from ocbjax.logs import Logs

_Fields = dict[str, Any]

_ACTIONS_REMEMBERED = 4096
_DECODER = json.JSONDecoder(object_pairs_hook=tuple)
_LABEL = ("_label_cost", "_label_probability", "_labelIndex")
_SPELLINGS = {key.lower(): key for key in _LABEL} | {"_p": "p"}


def read_dsjson(
    path: Paths,
    *,
    context: Sequence[str] | str | None = "all",
    reward_range: tuple[float, float] = (0, 1),
    exact_propensities: bool = False,
    action_features: Sequence[str] | str | None = None,
    skip_malformed: bool = False,
) -> Logs:
    """Read DSJSON events of one action, CCB or slates, one on each line. A reward is minus `_label_cost`.

    The context is `c`: {"user": {"age": 30, "city": "Oslo"}} gives the number "user^age" and the category
    "user^city". The actions are `c._multi`, and are read as `read_vw` reads them. If all events have `a` and
    `p`, they give `logging_probs`. Events marked `_skipLearn`, and lines with no label or no actions, are
    left out, with a warning that counts them. Logs of apprentice mode are read, but their bounds are void.

    Args:
        path, context, reward_range, exact_propensities, action_features, skip_malformed: as in `read_vw`.

    Raises:
        ValueError: naming the file, the first bad line and its value.
    """
    file = LogFile(path, skip_malformed)
    reader = _Reader(file, context)
    decisions = Decisions(file, reader.events(), context, action_features, reward_range)
    logs = decisions.logs(None, exact_propensities)
    file.warn()
    if reader.apprentice_line:
        warnings.warn(
            f"{file.error(reader.apprentice_line, '_label_cost is not _original_label_cost')}, as in "
            "apprentice mode, so every bound on these logs is void.",
            stacklevel=2,
        )
    return logs._replace(_apprentice=bool(reader.apprentice_line))


class _Reader:
    def __init__(self, file: LogFile, context: Wanted) -> None:
        self._file, self.apprentice_line = file, 0
        self._drop_rate: float | None = None  # until an event is read
        self._by_place = isinstance(context, Collection) and any("]^" in str(name) for name in context)
        self._known: dict[bytes, Action] = {}

    def events(self) -> Iterator[Event]:
        for number, text in self._file.lines():
            if not text.strip(" \t\n"):
                continue
            try:
                fields = _fields(_parsed(text))
                if isinstance(event := self._event(number, fields), str):
                    self._file.leave_out(event, number)
                    continue
                drop_rate = _drop_rate(fields)
            except (ValueError, RecursionError) as error:
                self._file.malformed(number, error)
                continue
            self._require_even_sampling(number, drop_rate)
            yield event

    def _event(self, number: int, fields: _Fields) -> Event | str:
        """Or else what kind of line this is."""
        if fields.get("_skipLearn") is True:
            return "events marked _skipLearn"
        if "_label_ca" in fields:
            raise ValueError("_label_ca marks continuous actions, which are not supported")
        if type(shared := fields.get("c", ())) is not tuple:
            raise ValueError(f"c._multi must list an object for each action, but c is {shared!r:.60}")
        if not (offered := _objects(shared, "_multi", "action")):
            return "lines with no actions in c._multi"
        context, origins = self._context(shared)
        event = Event(number, context, list(map(self._action, offered)), (), origins=origins)
        slots, outcomes = _objects(shared, "_slots", "slot"), _objects(fields.items(), "_outcomes", "slot")
        # With no `_outcomes`, the slots may hold their own labels.
        outcomes = list(map(_fields, outcomes if outcomes or "_labelIndex" in fields else slots))
        if outcomes:
            event = _with_slots(event, fields, offered, slots, outcomes)
        else:
            choice = _choice(fields := _with_inner_label(fields, offered), len(offered))
            event = choice and event._replace(choices=[choice])
        if not self.apprentice_line and any(map(_may_be_agreement, [fields, *outcomes])):
            self.apprentice_line = number
        return event or UNLABELLED

    def _context(self, shared: Pairs) -> tuple[Features, list[tuple[str, str]]]:
        origins = []
        context = features_of(shared, origins)
        if self._by_place:  # the columns of a policy that the first release saved
            context = {name: value for name, value in context.items() if "^[" not in name}
            context |= {name: value for name, value in former_features_of(shared).items() if "^[" in name}
        return context, origins

    def _action(self, action: Pairs) -> Action:
        if (key := marshal.dumps(action, 2)) not in self._known:  # lists have no hash, and repr is slow
            if len(self._known) == _ACTIONS_REMEMBERED:
                self._known.clear()
            tag = next((str(value) for name, value in action if name == "_tag" and value is not None), "")
            former = former_features_of(action) if self._drop_rate is None else None
            self._known[key] = Action(features_of(action), tag, former)
        return self._known[key]

    def _require_even_sampling(self, number: int, drop_rate: float) -> None:
        if self._drop_rate is None:
            self._drop_rate = drop_rate
        if not math.isclose(1 - drop_rate, 1 - self._drop_rate, rel_tol=1e-5):
            raise self._file.error(
                number,
                f"pdrop is {drop_rate} but was {self._drop_rate}: events that were kept at different rates "
                "would bias every estimate. If the rate changed at some time, split the file there",
            )


def _parsed(text: str) -> Pairs:
    require_utf8(text)
    try:
        pairs = _DECODER.decode(text)
    except json.JSONDecodeError as error:
        raise ValueError(
            f"not valid JSON ({error.msg} at character {error.pos + 1}): {text.strip()[:60]!r}"
        ) from None
    if type(pairs) is not tuple:
        raise ValueError(f"an event must be a JSON object, got {text.strip()[:60]!r}")
    return pairs


def _fields(pairs: Pairs) -> _Fields:
    """Each under one spelling. The last value of a key counts, but `c` gathers all of its own."""
    fields: _Fields = {}
    for key, value in pairs:
        if key == "c" and type(value) is tuple:
            fields |= _fields(
                tuple(pair for pair in value if pair[0].startswith("_label") or pair[0] == "_p")
            )
            value = fields[key] + value if type(fields.get(key)) is tuple else value
        if key == "_label":
            fields |= _fields(_label_pairs(value))
        else:
            fields[_SPELLINGS.get(key.lower(), key)] = value
    return fields


def _label_pairs(label: Any) -> Pairs:
    """`_label` is an object, or the text format's label."""
    if isinstance(label, str) and label.count(":") == 2:
        label = tuple(zip(("action", "cost", "probability"), label.split(":"), strict=True))
    if label not in (None, "", "shared") and type(label) is not tuple:
        raise ValueError(f"_label must be an object or action:cost:probability, got {label!r:.60}")
    return tuple((f"_label_{key}", value) for key, value in label) if type(label) is tuple else ()


def _objects(pairs: Iterable[tuple[str, Any]], key: str, what: str) -> list[Pairs]:
    lists = [value for name, value in pairs if name == key and value is not None]
    for value in lists:
        if type(value) is not list or any(type(item) is not tuple for item in value):
            raise ValueError(f"{key} must list an object for each {what}, got {value!r:.60}")
    return [item for value in lists for item in value]


def _with_inner_label(fields: _Fields, offered: list[Pairs]) -> _Fields:
    """The event's fields, with any label that lies inside an action."""
    places = {place for place, action in enumerate(offered) for key, _ in action if "_label" in key}
    inner = [
        {key: own[key] for key in _LABEL if key in own} | {"_labelIndex": place}
        for place in places
        if (own := _fields(offered[place])).keys() & _LABEL[:2]
    ]
    if not inner:
        return fields
    if len(inner) > 1 or fields.get("_labelIndex") not in (None, inner[0]["_labelIndex"]):
        raise ValueError("more than one action has a label")
    return inner[0] | fields


def _choice(fields: _Fields, count: int) -> Choice | None:
    if not fields.keys() & _LABEL:
        return None
    cost, share = (finite(key, _field(fields, key)) for key in _LABEL[:2])
    if type(index := _field(fields, "_labelIndex")) is not int or not 0 <= index < count:
        raise ValueError(f"_labelIndex must be from 0 to {count - 1}, got {index!r:.60}")
    if not ("a" in fields and "p" in fields):
        return Choice(index, cost, probability(share))
    ranking, shares = _lists("a and p", fields["a"], fields["p"])
    # The ids should count from 1, but some loggers start at 0.
    first = 0 if 0 in ranking or (len(ranking) < count and ranking[0] == index) else 1
    places = [item - first for item in ranking if type(item) is int and 0 <= item - first < count]
    if len(set(places)) < len(ranking):
        raise ValueError(f"a must list actions from 1 to {count}, each once, got {ranking!r:.60}")
    probs, kept = distribution(places, shares, count), 1 - _drop_rate(fields)
    if abs(share - kept * probs[index]) < abs(share - probs[index]):  # as VW's log converter writes it
        share = probs[index] if math.isclose(share, kept * probs[index], rel_tol=1e-3) else share
    if not math.isclose(probs[index], share, rel_tol=1e-3):
        raise ValueError(f"_label_probability is {share} but p gives {probs[index]}")
    return Choice(index, cost, probability(share), places if len(places) < count else None, probs)


def _with_slots(
    event: Event, fields: _Fields, offered: list[Pairs], described: list[Pairs], outcomes: list[_Fields]
) -> Event | None:
    if len(outcomes) > len(described):
        raise ValueError(f"there are {len(outcomes)} _outcomes but {len(described)} _slots")
    owners = [dict(action).get("_slot_id") for action in offered]
    slates = any(owner is not None for owner in owners)
    if slates and any(type(owner) is not int for owner in owners):
        raise ValueError(f"each action of a slate needs a whole number as its _slot_id, got {owners!r:.60}")
    if "_label_cost" in fields and not (slates or any("_label_cost" in outcome for outcome in outcomes)):
        raise ValueError("the event has one _label_cost, as slates do, but its actions have no _slot_id")
    slots = []
    for slot, outcome in zip(described, outcomes + [{}] * len(described), strict=False):
        costed, cost, ranking, shares = fields if slates else outcome, None, [], []
        if "_label_cost" in costed:
            cost = finite("_label_cost", costed["_label_cost"])
            given = _field(outcome, "_a"), outcome.get("p")
            ranking, shares = _lists("_a and _p", *(each if type(each) is list else [each] for each in given))
        if type(allowed := dict(slot).get("_inc", [])) is not list:
            raise ValueError(f"_inc must list actions, got {allowed!r:.60}")
        slots.append(Slot(features_of(slot), cost, ranking, shares, allowed))
    return of_slots(event, slots, owners if slates else None)  # pyright: ignore[reportArgumentType]


def _may_be_agreement(label: _Fields) -> bool:
    """In apprentice mode the cost is -1 or 0, for agreeing or not with the baseline that the user saw."""
    cost, original = label.get("_label_cost"), label.get("_original_label_cost")
    if cost is None or original is None or (cost := finite("_label_cost", cost)) not in (-1, 0):
        return False
    return not math.isclose(cost, finite("_original_label_cost", original), rel_tol=1e-6)


def _drop_rate(fields: _Fields) -> float:
    if not 0 <= (rate := finite("pdrop", fields.get("pdrop", 0))) < 1:
        raise ValueError(f"pdrop must be at least 0 and below 1, got {rate}")
    return rate


def _lists(names: str, ranking: Any, shares: Any) -> tuple[list[Any], list[float]]:
    if not (type(ranking) is list and type(shares) is list and len(ranking) == len(shares) > 0):
        raise ValueError(f"{names} must be lists of one length, got {ranking!r:.60} and {shares!r:.60}")
    return ranking, [
        share if type(share) is float and 0 <= share <= 1 else finite("p", share) for share in shares
    ]


def _field(fields: _Fields, key: str) -> Any:
    if key not in fields:
        raise ValueError(f"there is no {key}; found {', '.join(fields) or 'nothing'}")
    return fields[key]
