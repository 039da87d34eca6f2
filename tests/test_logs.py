import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, strategies as st

import ocbjax as ocb

GOOD = {
    "context": [[0.0, 1.0], [2.0, 3.0], [4.0, 5.0]],
    "action": [0, 2, 1],
    "reward": [0.0, 1.0, 0.5],
    "propensity": [0.5, 0.25, 1.0],
    "n_actions": 3,
}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"propensity": [0.5, 0, 0]}, r"propensity .* row 1 is 0\.0"),
        ({"propensity": [0.5, 0.5, 50]}, r"propensity .* row 2 is 50\.0"),
        ({"propensity": [-0.5, 0.5, 1]}, r"propensity .* row 0 is -0\.5"),
        ({"propensity": [0.5, np.nan, 1]}, "propensity .* row 1 is nan"),
        ({"propensity": None}, "exactly one of propensity and log_propensity"),
        ({"log_propensity": [-1, -1, -1]}, "exactly one of propensity and log_propensity"),
        ({"propensity": None, "log_propensity": [-1, 0.5, -1]}, r"log_propensity .* row 1 is 0\.5"),
        ({"propensity": None, "log_propensity": [-np.inf, 0, 0]}, "log_propensity .* row 0 is -inf"),
        ({"action": [0, 3, 1]}, "action .* from 0 to 2, but row 1 is 3"),
        ({"action": [0, 1, -1]}, "action .* row 2 is -1"),
        ({"action": [0, 1.5, 1]}, r"action .* row 1 is 1\.5"),
        ({"action": [0, np.nan, 1]}, "action .* row 1 is nan"),
        ({"action": [0, 2**32, 1]}, "action .* row 1 is 4294967296"),
        ({"action": [0, "red", 1]}, "action must hold numbers, but row 1 is 'red'"),
        ({"reward": [0, 1, 2]}, "reward .* reward_range .* row 2 is 2"),
        ({"reward": [np.nan, 1, 0]}, "reward .* row 0 is nan"),
        ({"reward": [0, None, 0]}, "reward .* row 1 is None"),
        ({"reward": [[0], [1], [0]]}, r"reward .* shape \(3, 1\)"),
        ({"reward": np.ma.array([0, 1, 0], mask=[0, 1, 0])}, "reward must have no masked entries, but row 1"),
        ({"reward_range": (1, 0)}, "reward_range"),
        ({"reward_range": (0, np.inf)}, "reward_range"),
        ({"context": [[0, 1], [2, np.nan], [4, 5]]}, "context .* row 1, column 1 is nan"),
        ({"context": [[0, 1], [2, 3], [1e300, 5]]}, r"context .* row 2, column 0 is 1e\+300"),
        ({"context": [[0, 1], [2], [4, 5]]}, "context must be a rectangular array"),
        ({"propensity": [0.5, 0.5]}, "propensity has 2 rows but action has 3: row 2 is missing"),
        ({"group": ["a", "b"]}, "group has 2 rows"),
        ({"group": ["a", None, "b"]}, "group .* row 1 is None"),
        ({"group": ["a", "b", np.nan]}, "group .* row 2 is nan"),
        ({"group": [1, np.nan, 2]}, "group .* row 1 is nan"),
        ({"context": [], "action": [], "reward": [], "propensity": []}, "no rows"),
        ({"n_actions": 0}, "n_actions"),
        ({"logging_probs": np.full((3, 3), 0.5)}, r"sum of each row of logging_probs .* row 0 is 1\.5"),
        ({"logging_probs": np.full((3, 2), 0.5)}, "logging_probs has 2 columns"),
        ({"logging_probs": [[0.5, 0.25, 0.25]] * 3}, r"logging_probs .* propensity, but row 2 is 0\.25"),
    ],
)
def test_bad_values_name_the_field_the_row_and_the_value(change, message):
    with pytest.raises(ValueError, match=message):
        ocb.Logs(**GOOD | change)


@pytest.mark.parametrize("convert", [list, np.array, jnp.array, lambda values: np.array(values, object)])
def test_any_kind_of_array_gives_the_same_batch(convert):
    batch = ocb.Logs(
        **{name: value if name == "n_actions" else convert(value) for name, value in GOOD.items()}
    ).batch()
    assert [leaf.dtype.name for leaf in jax.tree.leaves(batch)] == [
        "float32",
        "int32",
        "float32",
        "float32",
        "int32",
    ]
    np.testing.assert_array_equal(batch.context, GOOD["context"])
    np.testing.assert_allclose(np.exp(batch.log_propensity), GOOD["propensity"], rtol=1e-6)


def test_a_float32_reward_may_sit_on_its_limit():
    logs = ocb.Logs(**GOOD | {"reward": np.float32([-0.1, 0.1, 0]), "reward_range": (-0.1, 0.1)})
    assert logs.reward.tolist() == [-0.1, 0.1, 0]


def test_checked_values_cannot_change():
    reward = np.array(GOOD["reward"])
    logs = ocb.Logs(**GOOD | {"reward": reward})
    reward[0] = 9
    assert logs.reward[0] == 0
    with pytest.raises(ValueError, match="read-only"):
        logs.reward[0] = 9


@given(
    st.lists(st.sampled_from("abcdefg"), min_size=2).filter(lambda g: len(set(g)) > 1), st.floats(0.01, 0.99)
)
def test_split_keeps_groups_whole_and_rows_in_order(group, fraction):
    n = len(group)
    logs = ocb.Logs(action=np.arange(n), reward=np.zeros(n), propensity=np.ones(n), n_actions=n, group=group)
    parts = logs.split(fraction, seed=n)
    assert not set(parts[0].group) & set(parts[1].group)
    assert sorted([*parts[0].action, *parts[1].action]) == list(range(n))
    for part in parts:
        assert len(part) > 0
        assert (np.diff(part.action) > 0).all()
        assert part.group.tolist() == [group[row] for row in part.action]


def test_split_is_seeded_and_sized():
    logs = ocb.Logs(action=np.arange(100), reward=np.zeros(100), propensity=np.ones(100), n_actions=100)
    first, again, other = (logs.split(0.8, seed=seed)[0].action.tolist() for seed in (0, 0, 1))
    assert len(first) == 80
    assert first == again != other


def test_one_group_cannot_be_split():
    with pytest.raises(ValueError, match="only one group"):
        ocb.Logs(**GOOD, group=[7, 7, 7]).split(0.5)
