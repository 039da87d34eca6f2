"""CCB and slates. Each event is described once, and written both as text and as DSJSON."""

import json
import re
from typing import NamedTuple

import numpy as np
import pytest

import ocbjax as ocb


class Slot(NamedTuple):
    ranking: tuple = ()
    shares: tuple = ()
    cost: float = 0
    allowed: tuple = ()


class Event(NamedTuple):
    items: str
    slots: list
    owners: tuple = ()  # for slates, with `cost`
    cost: float = 0


def as_text(event):
    kind = "slates" if event.owners else "ccb"
    lines = [f"{kind} shared {event.cost if event.owners else ''} |user age:30"]
    for place, item in enumerate(event.items):
        lines.append(f"{kind} action {event.owners[place] if event.owners else ''} |item {item}")
    for place, slot in enumerate(event.slots):
        label = ",".join(f"{action}:{share}" for action, share in zip(slot.ranking, slot.shares, strict=True))
        label = label if event.owners else label.replace(":", f":{slot.cost}:", 1)
        lines.append(f"{kind} slot {label} {','.join(map(str, slot.allowed))} |area size:{place + 1}")
    return "\n".join(lines) + "\n\n"


def as_dsjson(event):
    items = [{"item": {item: 1}} for item in event.items]
    for item, owner in zip(items, event.owners, strict=False):
        item["_slot_id"] = owner
    slots, outcomes = [], []
    for place, (ranking, shares, cost, allowed) in enumerate(event.slots):
        slots.append(
            {"_id": str(place), "area": {"size": place + 1}} | ({"_inc": allowed} if allowed else {})
        )
        label = {"_a": ranking[0], "_p": shares[0]} if len(ranking) == 1 else {"_a": ranking, "_p": shares}
        outcomes.append(label | ({} if event.owners else {"_label_cost": cost}) if ranking else {})
    context = {"user": {"age": 30}, "_multi": items, "_slots": slots}
    return (
        json.dumps(
            {"c": context, "_outcomes": outcomes} | ({"_label_cost": event.cost} if event.owners else {})
        )
        + "\n"
    )


@pytest.fixture(params=[(as_text, ocb.io.read_vw), (as_dsjson, ocb.io.read_dsjson)], ids=["text", "dsjson"])
def read(request, tmp_path):
    def read(*events, **options):
        (tmp_path / "logs").write_text("".join(map(request.param[0], events)))
        return request.param[1](tmp_path / "logs", **options)

    return read


PAIR = Event("abc", [Slot((2, 0, 1), (0.5, 0.25, 0.25), -1), Slot((0,), (0.4,))])


def test_ccb_has_a_reward_for_each_slot_and_knows_fixed_actions_in_any_order(read):
    logs = read(PAIR, PAIR._replace(items="bca"))
    assert logs.space == ocb.spaces.Slates(n_items=3, size=2)
    assert (logs.action_names, logs.eligible) == (("item^a", "item^b", "item^c"), None)
    assert (logs.action.tolist(), logs.reward.tolist()) == ([[2, 0], [0, 1]], [[1, 0], [1, 0]])
    np.testing.assert_allclose(logs.propensity, [[0.5, 0.4]] * 2)
    assert logs.columns == ("_slot0^area^size", "_slot1^area^size", "user^age")
    assert logs.context.tolist() == [[1, 2, 30]] * 2


def test_events_may_differ_in_their_slots_and_in_what_each_allows(read):
    limited = Event("cab", [Slot((0,), (0.5,), allowed=(0, 1)), Slot((2,), (1,), -1, allowed=(2,))])
    logs = read(PAIR, limited, Event("abc", [Slot((1,), (0.2,), -1)]), Event("abc", [PAIR.slots[0], Slot()]))
    assert logs.action.tolist() == [[2, 0], [2, 1], [1, -1], [2, -1]]
    assert logs.reward.tolist() == [[1, 0], [0, 1], [1, 0], [1, 0]]
    np.testing.assert_allclose(logs.propensity[2:], [[0.2, 1], [0.5, 1]])
    short = [[1, 1, 1], [0, 0, 0]]
    assert logs.eligible.astype(int).tolist() == [[[1, 1, 1]] * 2, [[1, 0, 1], [0, 1, 0]], short, short]


def test_ccb_with_varying_actions_has_their_features(read):
    logs = read(PAIR, Event("da", [Slot((1,), (0.5,)), Slot((0,), (1,))]))
    assert (logs.action.tolist(), logs.eligible.astype(int).tolist()) == (
        [[2, 0], [1, 0]],
        [[1, 1, 1], [1, 1, 0]],
    )
    assert logs.action_features[1].tolist() == [[0, 0, 0, 1], [1, 0, 0, 0], [0, 0, 0, 0]]


SLATE = Event("abcde", [Slot((1,), (0.8,)), Slot((2, 0, 1), (0.5, 0.25, 0.25))], (0, 1, 0, 1, 1), -0.75)


def test_a_slate_has_one_reward_and_counts_actions_within_their_slot(read):
    logs = read(SLATE)
    assert (logs.action.tolist(), logs.reward.tolist()) == ([[2, 4]], [0.75])
    assert logs.eligible.astype(int).tolist() == [[[1, 0, 1, 0, 0], [0, 1, 0, 1, 1]]]


@pytest.mark.parametrize("owners", [(), (0, 0, 0)], ids=["ccb", "slates"])
def test_one_slot_in_every_event_gives_ordinary_logs(read, owners):
    logs = read(Event("abc", [Slot((2, 0, 1), (0.5, 0.2, 0.3), -1)], owners, -1))
    assert (logs.space, logs.action.tolist(), logs.reward.tolist()) == (ocb.spaces.OneOf(3), [2], [1])
    assert logs.logging_probs.tolist() == [[0.2, 0.3, 0.5]]


def test_one_slot_may_limit_its_actions(read):
    logs = read(Event("abc", [Slot((2,), (0.5,), allowed=(0, 2))]))
    assert (logs.eligible.tolist(), logs.logging_probs) == ([[True, False, True]], None)


def test_an_event_whose_slots_have_no_labels_is_counted(read):
    with pytest.warns(UserWarning, match="events with no label: 1, the first on line 1"):
        assert read(Event("xy", [Slot()] * 3), PAIR).action.tolist() == [[2, 0]]


@pytest.mark.parametrize(
    ("event", "message"),
    [
        (Event("abc", [Slot((3,), (0.5,))]), "a slot's actions must be from 0 to 2, got 3"),
        (Event("abc", [Slot((1,), (0.5,))] * 2), "slot 1 repeats action 1"),
        (Event("abc", [Slot((1, 1), (0.5, 0.5))]), "slot 0 lists an action twice"),
        (Event("abc", [Slot((1, 0), (0.5, 0.4))]), "probabilities that sum to 1"),
        (Event("abc", [Slot((1,), (0,))]), "the probability must be in (0, 1], got 0"),
        (Event("abc", [Slot((1,), (0.5,), allowed=(0, 2))]), "slot 0 may show an action that is not among"),
        (Event("abc", [Slot(), Slot((1,), (0.5,))]), "a slot has no label, but another has one"),
        (SLATE._replace(slots=[Slot((2,), (0.5,))] * 2), "a slot's actions must be from 0 to 1, got 2"),
        (SLATE._replace(owners=(0, 1, 0, 1, 2)), "each action's slot must be from 0 to 1"),
    ],
)
def test_a_bad_event_is_refused_or_skipped_whole(read, event, message):
    with pytest.raises(ValueError, match=f"line 1: .*{re.escape(message)}"):
        read(event, PAIR)
    with pytest.warns(UserWarning, match="malformed events: 1"):
        assert read(event, PAIR, skip_malformed=True).action.tolist() == [[2, 0]]


def test_slates_and_ccb_cannot_share_a_file(read):
    with pytest.raises(ValueError, match="slates, which have one cost, cannot share a file"):
        read(PAIR, SLATE)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (as_text(PAIR).replace("0:0:0.4", "0:0.4"), "line 6: a slot's label must start with action:cost:"),
        (as_text(PAIR).replace("0:0:0.4  |", "0:0:0.4|"), "line 6: '0:0:0.4' touches the |"),
        (as_text(PAIR).replace("ccb action  |item b", "|item b"), "line 3: all of an event's lines must"),
        (as_text(PAIR).replace("action  |item b", "action|item b"), "line 3: ccb must be followed by"),
        (as_text(PAIR)[:-1] + "ccb action | x", "line 7: an action follows a slot"),
        (as_text(SLATE).replace("-0.75", ""), "line 1: a slate needs a cost on its shared line"),
        (as_text(SLATE).replace("action 1 |item b", "action |item b"), "line 3: the slot of an action must"),
    ],
    ids=range(7),
)
def test_bad_text_names_its_line(tmp_path, text, message):
    (tmp_path / "logs").write_text(text)
    with pytest.raises(ValueError, match=re.escape(message)):
        ocb.io.read_vw(tmp_path / "logs")


def test_apprentice_mode_is_recognised_in_any_slot(tmp_path):
    line = as_dsjson(PAIR).replace('"_label_cost": 0', '"_label_cost": 0, "_original_label_cost": -0.5')
    (tmp_path / "logs").write_text(line)
    with pytest.warns(UserWarning, match="apprentice mode"):
        logs = ocb.io.read_dsjson(tmp_path / "logs")
    assert "apprentice" in ocb.learn(logs._take(np.zeros(40, int)), progress=False).certificate.faults[0]


@pytest.mark.slow
def test_a_policy_from_ccb_logs_is_evaluated_on_a_later_file(read):
    rng = np.random.default_rng(0)

    def events(count, items):
        for _ in range(count):
            first, second = rng.permutation(3)[:2].tolist()
            slots = [
                Slot((first,), (1 / 3,), -(items[first] == "c")),
                Slot((second,), (0.5,), -(items[second] == "a")),
            ]
            yield Event(items, slots)

    policy = ocb.learn(read(*events(1500, "abc")), progress=False).policy
    values = [ocb.evaluate(read(*events(1500, items)), policy).value for items in ("abc", "cab")]
    assert values == pytest.approx([2, 2], abs=0.5)  # the logger earns 2 / 3
