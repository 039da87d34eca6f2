"""Trees: what they find, and that their printed rules are what they do."""

import functools
import itertools

import jax
import numpy as np
import pytest
from support import bandit_logs, play, stream_of

import ocbjax as ocb
from ocbjax._columns import cells
from ocbjax.learners.tree._bins import Binned
from ocbjax.learners.tree._search import Search

KEY = jax.random.key(0)
SHAPES = {
    "nested": lambda x: np.where(x[:, 0] > 0.3, 0, np.where(x[:, 1] > -0.37, 1, 2)),
    "crossed": lambda x: ((x[:, 2] > 0) ^ (x[:, 4] > 0)).astype(int),  # no single column shows a gain
    "band": lambda x: (np.abs(x[:, 5]) < 0.6).astype(int),
}
FRESH = np.random.default_rng(99).normal(size=(2000, 6))
HOSTILE = "<b>\x1b[31mvip\n!"


def paying(best, context, rates=(0.2, 0.8), seed=0, logger=(1 / 3, 1 / 3, 1 / 3), **options):
    mean = np.where(best[:, None] == np.arange(3)[None], rates[1], rates[0])
    return play(np.random.default_rng(seed), context, mean, np.broadcast_to(logger, mean.shape), **options)


def fitted(logs, **options):
    return ocb.Holdout(model="tree", **options).fit(logs, KEY)


def played(policy, context, **candidates):
    return np.asarray(policy.probs(context, **candidates)).argmax(axis=1)


def rules(policy):
    return [line.strip() for line in str(policy).splitlines() if line.startswith("  ")]


@functools.cache
def campaign():
    """Mail suits the young and those of unknown age; a call, two segments of the others."""
    rng = np.random.default_rng(1)
    age, segment = rng.integers(18, 80, 6000), rng.choice(["new", HOSTILE, "old", "idle", "lost"], 6000)
    unknown = rng.random(6000) < 0.1
    best = np.where(unknown | (age < 35), 1, np.where(np.isin(segment, ["new", HOSTILE]), 2, 0))
    context = np.array([np.where(unknown, None, age), segment, rng.lognormal(4, 1, 6000)], object).T
    logs = paying(best, context, columns=["age", "segment", "spend"], action_names=["none", "mail", "call"])
    logs = logs._replace(_texts={cells.text_code(text): text for text in set(segment.tolist())})
    return ocb.learn(logs, method=ocb.Holdout(model="tree"))


@pytest.mark.parametrize("shape", SHAPES)
def test_it_finds_where_an_action_doubles_a_low_rate(shape):
    context = np.random.default_rng(0).normal(size=(37_000, 6))
    policy = fitted(paying(SHAPES[shape](context), context, (0.1, 0.2), seed=1), depth=2)
    assert np.mean(played(policy, FRESH) == SHAPES[shape](FRESH)) > 0.97


@pytest.mark.parametrize("seed", range(4))
def test_two_levels_come_near_the_best_of_all_trees(seed):
    rng = np.random.default_rng(seed)
    context = rng.integers(4, size=(3000, 3)).astype(float)
    scores, rows = rng.normal(size=(4, 4, 4, 3))[tuple(context.T.astype(int))], np.arange(3000)
    asked = [context[:, column] < cut for column, cut in itertools.product(range(3), range(4))]

    def stump(inside):
        return max(scores[inside & yes].sum(0).max() + scores[inside & ~yes].sum(0).max() for yes in asked)

    search = Search(Binned.fit(context, None, rows, range(3)), scores, 0 * scores, rows, [])
    best = max(stump(yes) + stump(~yes) for yes in asked)
    assert 0.95 * best < search._earned(search.run(2), rows).sum() <= best + 1e-6


def test_rules_are_in_the_tables_own_words_and_no_split_is_needless():
    assert rules(campaign().policy) == [
        "if (age < 35 or missing): mail",
        r"if age >= 35 and segment is one of '<b>\x1b[31mvip\n!', 'new': call",
        r"if age >= 35 and segment is not one of '<b>\x1b[31mvip\n!', 'new': none",
    ]
    assert 0.7 < campaign().certificate.value < 0.8
    html = campaign().policy._repr_html_()
    assert "&lt;b&gt;" in html
    assert "\x1b" not in html + str(campaign().policy)


@pytest.mark.filterwarnings("ignore:.*(unseen|never seen|not seen)")
def test_a_loaded_tree_prints_and_plays_the_same_rules(tmp_path):
    ocb.save(tmp_path / "tree.safetensors", campaign().policy)
    loaded = ocb.load(tmp_path / "tree.safetensors")
    assert (str(loaded), loaded.certificate) == (str(campaign().policy), campaign().certificate)
    rows = [[34.999, "new", 1], [35, "new", None], [None, "old", 1], [60, "novel", 1], [60, None, 1]]
    assert played(loaded, rows).tolist() == [1, 2, 1, 0, 0]
    with pytest.raises(ValueError, match="'age' holds text"):
        loaded.probs([["young", "new", 1]])
    with pytest.raises(ValueError, match="outside jit"):
        jax.jit(loaded.probs)(np.zeros((1, 3), np.float32))


def test_it_is_served_under_jit_and_explores():
    context = np.random.default_rng(0).normal(size=(4000, 6)).round(1)
    policy = fitted(paying(2 * (context[:, 3] >= 0.7), context), explore=0.3)
    assert rules(policy) == ["if context[3] < 0.7: action 0", "if context[3] >= 0.7: action 2"]
    assert "probability 0.3" in str(policy)
    expected = 0.1 + 0.7 * np.eye(3)[2 * (context[:, 3] >= 0.7)]
    np.testing.assert_allclose(policy.probs(context), expected, rtol=1e-5)
    np.testing.assert_allclose(jax.jit(lambda p, x: p.probs(x))(policy, context), expected, rtol=1e-5)


def test_timestamps_keep_their_digits():
    context = 1.7e9 + np.random.default_rng(0).integers(100, size=(3000, 1))
    policy = fitted(paying(1 * (context[:, 0] >= 1.7e9 + 37), context))
    assert rules(policy)[0] == "if context[0] < 1700000037: action 0"
    with pytest.raises(ValueError, match="float32 cannot hold"):
        policy.probs(context.astype(np.float32))


def test_a_logger_that_favours_a_poor_action_where_all_pay_misleads_nobody():
    rng = np.random.default_rng(0)
    context = rng.normal(size=(8000, 6))
    rich = context[:, :1] * context[:, 1:2] > 0
    mean = np.where(rich, 0.7, 0.1) + np.array([[0, 0.1, 0]])
    logs = play(rng, context, mean, np.where(rich, [[0.8, 0.1, 0.1]], [[0.1, 0.8, 0.1]]))
    assert rules(fitted(logs)) == ["always: action 1"]


def test_rows_that_repeat_within_groups_are_no_evidence():
    context = np.random.default_rng(0).normal(size=(300, 6))
    once = paying(np.zeros(300), context, (0.5, 0.5), group=np.arange(300))
    repeated = once._take(np.repeat(np.arange(300), 20))
    assert len(rules(fitted(repeated, depth=2))) == 1 < len(rules(fitted(repeated._replace(group=None))))


def test_leaves_rank_the_actions_if_some_are_ineligible():
    rng = np.random.default_rng(0)
    context, eligible = rng.normal(size=(6000, 6)).round(1), np.ones((6000, 3), bool)
    eligible[:, 0] = rng.random(6000) < 0.5
    mean = np.where(context[:, :1] < 0, [[0.9, 0.5, 0.1]], [[0.9, 0.1, 0.5]])
    policy = fitted(play(rng, context, mean, eligible / eligible.sum(1, keepdims=True), eligible=eligible))
    assert rules(policy)[0] == "if context[0] < 0: action 0, else action 1, else action 2"
    best = (mean * eligible).argmax(axis=1)
    np.testing.assert_array_equal(played(policy, context, eligible=eligible), best)


def test_an_action_that_was_never_logged_is_never_played():
    logs = paying(np.zeros(500), FRESH[:500], (0.0, 0.0), logger=(0, 0.5, 0.5))
    assert played(fitted(logs), FRESH).min() > 0


def test_two_of_many_columns_are_found_in_a_stream():
    context = np.random.default_rng(0).normal(size=(4000, 60))
    best = SHAPES["nested"](context[:, ::-1])
    result = ocb.learn(stream_of(paying(best, context), 3), method=ocb.Holdout(model="tree", depth=2))
    assert np.mean(played(result.policy, context) == best) > 0.97


@pytest.mark.parametrize(("rows", "width"), [(1, 2), (3, 0), (50, 0), (50, 2), (500, 1)])
def test_logs_with_nothing_to_split_give_one_rule(rows, width):
    assert len(rules(fitted(paying(np.zeros(rows), np.ones((rows, width)), (0.5, 0.5))))) == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "tree", "depth": 0}, "depth must be"),
        ({"model": "tree", "depth": 2.5}, "depth must be"),
        ({"depth": 2}, 'give model="tree"'),
        ({"model": "tree", "steps": 10}, "steps is not for a tree"),
        ({"model": "tree", "embeddings": np.eye(3)}, "embeddings is not for a tree"),
        ({"model": "forest"}, '"tree"'),
    ],
)
def test_bad_options_are_explained(options, message):
    with pytest.raises(ValueError, match=message):
        ocb.Holdout(**options)


def test_logs_that_no_tree_fits_are_refused():
    sets = ocb.Logs(action=[[0, 1], [1, 1]], reward=[0, 1], propensity=[0.25, 0.25])
    slates = ocb.Logs(action=[[0, 1]], reward=[0], propensity=[[0.5, 0.5]], space=ocb.spaces.Slates(3, 2))
    for logs in (sets, slates):
        with pytest.raises(ValueError, match="one action for each row"):
            fitted(logs)
    with pytest.raises(ValueError, match="its own candidates"):
        fitted(bandit_logs(10, action_features=np.ones((10, 3, 2))))


def test_a_float32_column_is_cut_alike_however_it_is_read():
    spend = np.float32(np.random.default_rng(0).integers(60, 80, (3000, 1)) / 100)
    best = (spend[:, 0] > 0.705).astype(int)
    policy = fitted(paying(best, spend.astype(float)), depth=1)
    np.testing.assert_array_equal(played(policy, spend), best)
