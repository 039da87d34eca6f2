import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special

import ocbjax as ocb
from ocbjax.learners.sessions import _learn, _steps

ITEMS = 64  # of which the last four are in no session


def topical(users, seed):
    """Five of the ten items of one of six topics. Item 0 is in every session of its topic."""
    rng = np.random.default_rng(seed)
    chance = rng.random((users, 10))
    topic = np.arange(users)[:, None] % 6
    chance[topic[:, 0] == 0, 0] = 0
    return 10 * topic + chance.argsort(axis=1)[:, :5]


def fit(histories, n_items=ITEMS, **options):
    return ocb.learn_from_sessions(
        ocb.Sessions(histories, n_items=n_items), **{"dim": 8, "steps": 250} | options
    )


def prepared(histories, n_items):
    sessions, rng = ocb.Sessions(histories, n_items=n_items), np.random.default_rng(0)
    counts = np.bincount(np.concatenate(sessions.tolist()), minlength=n_items)
    return _learn._histories(sessions, counts, rng), _learn._start(counts, 4, rng)


@pytest.fixture(scope="module")
def learned():
    return fit(topical(600, 0))


def test_new_users_get_the_rest_of_their_topic(learned):
    seen = topical(30, 1)[:, :3]
    slates = np.asarray(learned.policy.recommend(ocb.Sessions(seen, n_items=ITEMS), 7))
    np.testing.assert_array_equal(
        np.sort(np.hstack([seen, slates])), seen[:, :1] // 10 * 10 + np.arange(10)[None]
    )
    assert learned.policy.embeddings.shape == (ITEMS, 8)
    assert learned.losses.shape == (250,)


def test_the_likeliest_item_comes_first_and_untrained_ones_last(learned):
    slates = np.asarray(learned.policy.recommend([[3], [], [63], [15, 63]], ITEMS - 2))
    assert slates[:3, 0].tolist() == [0, 0, 0]
    assert set(slates[3, -3:]) == {60, 61, 62}


@pytest.mark.slow
def test_the_softmax_is_flatter_where_sessions_are_noise(learned):
    noise = np.random.default_rng(0).random((600, 60)).argsort(axis=1)[:, :5]
    assert fit(noise).scale < 8 < learned.scale


def test_the_seed_alone_fixes_the_run_whatever_the_order_repeats_and_lone_items(learned):
    histories = [[], [61], [62, 62], *([*row[::-1], row[0]] for row in topical(600, 0))]
    np.testing.assert_array_equal(fit(histories).policy.embeddings, learned.policy.embeddings)
    assert not np.array_equal(fit(histories, seed=1).policy.embeddings, learned.policy.embeddings)


def test_one_session_is_enough():
    learned = fit([[0, 2]], n_items=3, steps=260)
    assert learned.policy.recommend([[0]], 3).tolist() == [[2, 1, -1]]
    assert learned.losses.shape == (260,)


def test_a_learned_policy_survives_a_file(learned, tmp_path):
    ocb.save(tmp_path / "policy", learned.policy)
    seen = topical(9, 2)
    np.testing.assert_array_equal(
        ocb.load(tmp_path / "policy").recommend(seen, 9), learned.policy.recommend(seen, 9)
    )


def test_a_batch_splits_distinct_items_of_each_session():
    rows = [[0, 1], list(range(2, 202)), [202, 203, 204]]
    batch = jax.device_get(_steps.draw(prepared(rows, 205)[0], jnp.arange(3), jax.random.key(0), 80))
    for number, session in enumerate(rows):
        shown, hidden = (set(batch.ids[part & (batch.row == number)]) for part in (batch.shown, batch.hidden))
        assert min(len(shown), len(hidden)) > 0
        assert shown | hidden <= set(session)
        assert len(shown | hidden) == min(len(session), 64)
    assert batch.shown.sum() + batch.hidden.sum() == 2 + 64 + 3


def test_the_loss_is_a_softmax_of_each_hidden_item_among_the_rivals():
    rng = np.random.default_rng(0)
    table, correction = rng.normal(size=(11, 4)), rng.normal(size=11)
    shown, hidden = np.isin(np.arange(7), [0, 2, 4]), np.isin(np.arange(7), [1, 3, 5])
    batch = _steps.Stretches(np.arange(7), np.array([0, 0, 0, 0, 1, 1, 1]), shown, hidden)
    vectors = table[:, :3] / np.linalg.norm(table[:, :3], axis=1, keepdims=True)
    terms = []
    for seen, wanted in (([0, 2], 1), ([0, 2], 3), ([4], 5)):
        total = vectors[seen].sum(axis=0)
        logits = 3 * vectors @ total / np.linalg.norm(total) + table[:, 3] - correction
        terms.append(-special.log_softmax(logits[[wanted, 7, 8, 9, 10]])[0])
    got = _steps.loss(np.split(table, [7]), 3.0, batch, np.split(correction, [7]))
    np.testing.assert_allclose(got, np.average(terms, weights=[0.5**0.5, 0.5**0.5, 1]), rtol=1e-5)


@pytest.mark.parametrize(("steps", "rejoined"), [(100, False), (20, True)])
def test_held_out_sessions_move_no_item_while_they_set_the_scale(steps, rejoined):
    histories, state = prepared([[0, 1]] * 20 + [[2, 3]] * 20, 4)
    before = np.array(state.table)
    histories = histories._replace(pool=jnp.array([2, 3]))
    state, _ = _steps.run(state, histories, jax.random.key(0), np.arange(16), steps, slots=256, rivals=2)
    assert (state.table != before).any(axis=1).tolist() == [rejoined, rejoined, True, True]
    assert state.scale != 8


def test_steps_copy_no_table_and_lower_for_accelerators_without_conditionals():
    histories, state = prepared(topical(50, 0), 500_000)
    given, sizes = (state, histories, jax.random.key(0), np.arange(5), 5), {"slots": 640, "rivals": 32}
    memory = _steps.run.lower(*given, **sizes).compile().memory_analysis()
    assert memory.alias_size_in_bytes >= state.table.nbytes + state.squares.nbytes
    assert memory.temp_size_in_bytes < state.squares.nbytes / 4
    for platform in ("cuda", "tpu"):
        program = jax.export.export(_steps.run, platforms=[platform])(*given, **sizes).mlir_module()
        assert not re.search(r"stablehlo\.(case|if)\b", program)


@pytest.mark.parametrize(
    ("sessions", "options", "cause"),
    [
        ([[0, 1]], {}, "must be a Sessions, got a list"),
        (ocb.Sessions([], n_items=2), {}, "nothing to learn"),
        (ocb.Sessions([[1, 1], [0]], n_items=2), {}, "nothing to learn"),
        (ocb.Sessions([[0, 1]], n_items=2), {"dim": 2}, "dim must be"),
        (ocb.Sessions([[0, 1]], n_items=2), {"steps": 0}, "steps must be"),
        (ocb.Sessions([[0, 1]], n_items=2), {"seed": -1}, "seed must be"),
    ],
)
def test_bad_input_names_its_cause(sessions, options, cause):
    with pytest.raises(ValueError, match=cause):
        ocb.learn_from_sessions(sessions, **options)
