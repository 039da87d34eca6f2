"""Wide categories stay codes, and everything gets from them what it gets from their dense encoding."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special
from support import slow

import ocbjax as ocb
from ocbjax import _checks, _coded, _scaling, models, objectives, policies
from ocbjax._coded import Coded
from ocbjax._columns import Column, Schema, _layout
from ocbjax._encoding import Encoding
from ocbjax._scaling import Standardiser, Whitener
from ocbjax.learners.tabular import _bilinear, _control, _learner

ROWS, VALUES, WIDTH = 8000, 70, 3 * 70 + 2
RNG = np.random.default_rng(0)
CODES, ACTION = RNG.integers(VALUES, size=(ROWS, 3)), RNG.integers(2, size=ROWS)
NUMBER = np.where(RNG.random(ROWS) < 0.1, np.nan, RNG.normal(size=ROWS))
REWARD = RNG.random(ROWS) < np.where(CODES[:, 0] % 2 == ACTION, 0.8, 0.1)
OFFERS = RNG.integers(VALUES, size=(ROWS, 2, 2))


def text(codes):
    return np.char.add("value ", codes.astype(str)).astype(object)


def logs_of(**changes):
    fields = {"action": ACTION, "reward": REWARD, "propensity": np.full(ROWS, 0.5), "n_actions": 2}
    return ocb.Logs(context=np.column_stack([text(CODES), NUMBER]), columns=list("abcx"), **fields | changes)


def one_hot(cells):
    return np.hstack([column[:, None] == np.unique(column)[None] for column in cells.T])


LOGS = logs_of()
PAIRS = logs_of(action_features=text(OFFERS), action_columns=["f", "g"])
DENSE = np.column_stack(
    [one_hot(LOGS.context[:, :3]), np.nan_to_num(NUMBER, nan=np.nanmedian(NUMBER)), np.isnan(NUMBER)]
)


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(_coded, "_CELLS_AT_ONCE", 1)


def test_each_cell_sets_the_features_of_its_own_column():
    columns = (
        Column("a", "category", categories=(1.0, 5.0), flagged=True),
        Column("id", "category"),
        Column("x", fill=7.0, flagged=True),
        Column("b", "category", categories=(-2.0, 0.0, 5.0)),
    )
    rows = np.array([[5, 1, 0.5, 5], [9, 1, np.nan, -2], [np.nan, np.nan, 2, np.nan], [-2, 5, 3, -0.0]])
    expected = [
        [0, 1, 0, 0.5, 0, 0, 0, 1],
        [0, 0, 0, 7.0, 1, 1, 0, 0],
        [0, 0, 1, 2.0, 0, 0, 0, 0],
        [0, 0, 0, 3.0, 0, 0, 1, 0],
    ]
    assert Schema(columns, None).encode(rows).tolist() == expected
    assert np.asarray(_layout.Layout(columns).coded(rows)).tolist() == expected
    assert Schema(columns, None).encode(rows[:0]).shape == (0, 8)


@pytest.mark.parametrize("kind", [Standardiser, Whitener])
def test_scaled_codes_are_the_scaled_one_hot_rows(kind):
    coded = Encoding.fit(LOGS, standardise=False).applied(LOGS).context
    assert coded.values.shape == (ROWS, 5)
    np.testing.assert_array_equal(coded, DENSE)
    scaled, expected = kind.fit(coded)(coded), kind.fit(DENSE)(DENSE)
    assert isinstance(scaled, Coded)
    np.testing.assert_allclose(scaled, expected, atol=1e-5)
    np.testing.assert_allclose(
        jax.jit(_coded.expanded)(scaled[5:9], scaled.finisher), expected[5:9], atol=1e-4
    )


def test_products_and_added_columns_are_those_of_the_dense_rows():
    coded, dense = Encoding.fit(LOGS).applied(LOGS).context, Standardiser.fit(DENSE).scaled(DENSE)
    matrix = np.random.default_rng(1).normal(size=(WIDTH, 3))
    np.testing.assert_allclose(coded @ matrix, dense @ matrix, atol=1e-4)
    np.testing.assert_allclose(_coded.joined(coded, CODES), np.hstack([dense, CODES]), atol=1e-6)


def test_the_bilinear_regression_is_that_of_the_dense_rows(small_chunks, monkeypatch):
    monkeypatch.setattr(_bilinear, "_UPDATES", 2)
    logs = Encoding.fit(PAIRS).applied(PAIRS)
    offers = one_hot(PAIRS.action_features.reshape(-1, 2)).astype(float)
    offers = Standardiser.fit(offers).scaled(offers).reshape(ROWS, 2, -1)
    np.testing.assert_allclose(logs.action_features, offers, atol=1e-6)
    dense = logs._replace(context=np.asarray(logs.context), action_features=offers)
    expected = _bilinear.Bilinear.fit(dense._take(slice(600)), 0).crossed
    for each in logs, logs._replace(context=dense.context), logs._replace(action_features=offers):
        found = _bilinear.Bilinear.fit(each._take(slice(600)), 0).crossed
        np.testing.assert_allclose(found, expected, atol=0.01 * np.abs(expected).max())


def test_a_users_objective_gets_dense_standardised_rows():
    seen = []

    def objective(model, batch, key, fixed):
        jax.debug.callback(lambda rows: seen.append(rows), batch.context)
        return jnp.mean(model(batch.context) ** 2), {}

    method = ocb.Holdout(objective=objective, model="linear", steps=1, imitate=False)
    method.fit(LOGS, jax.random.key(0))
    expected = {row.tobytes() for row in Standardiser.fit(DENSE).scaled(DENSE).round(3)}
    assert {len(context) for context in seen} == {256, ROWS // 5}
    assert all(row.tobytes() in expected for context in seen for row in np.asarray(context).round(3))


@pytest.mark.parametrize("kind", [policies.Softmax, policies.LIG])
def test_chunks_change_no_probability_and_no_draw(kind, small_chunks, monkeypatch):
    model, key = models.Gaussian(np.random.default_rng(1).normal(size=(WIDTH, 2))), jax.random.key(0)
    plain = kind(model)
    probs, draws = plain.probs(DENSE), plain.sample(key, DENSE)
    policy = kind(model, encoder=Encoding.fit(LOGS, standardise=False).encoder)
    monkeypatch.setattr(_checks, "MOST_CELLS", 300 * WIDTH)
    np.testing.assert_allclose(policy.probs(LOGS.context), probs, atol=1e-5)
    np.testing.assert_array_equal(policy.sample(key, LOGS.context), draws)


def test_candidates_with_wide_text_are_served_in_chunks(small_chunks, monkeypatch):
    encoding, crossed = (
        Encoding.fit(PAIRS, standardise=False),
        np.random.default_rng(1).normal(size=(WIDTH + 1, 2 * VALUES + 1)),
    )
    offers = one_hot(PAIRS.action_features.reshape(-1, 2)).reshape(ROWS, 2, -1)
    query = DENSE @ crossed[1:, 1:] + crossed[0, 1:]
    expected = special.softmax(np.einsum("nkf,nf->nk", offers, query), axis=1)
    encoders = {"encoder": encoding.encoder, "action_encoder": encoding.actions}
    policy = policies.Softmax(models.pairs_model(crossed), **encoders)
    monkeypatch.setattr(_checks, "MOST_CELLS", 600 * WIDTH)
    found = policy.probs(PAIRS.context, action_features=PAIRS.action_features)
    np.testing.assert_allclose(found, expected, atol=1e-4)
    action, propensity = policy.act(PAIRS.context[:9], action_features=PAIRS.action_features[:9])
    np.testing.assert_allclose(propensity, expected[np.arange(9), action], atol=1e-4)


@pytest.fixture
def few_dense_rows(small_chunks, monkeypatch):
    """Any dense array of the training rows is refused. The samples that may be dense shrink to fit."""
    monkeypatch.setattr(_scaling, "_FITTED_CELLS", 1)
    monkeypatch.setattr(_control, "_MOST_ROWS", 700)
    monkeypatch.setattr(_learner, "_SHRUNK_WORK", 1)
    monkeypatch.setattr(_checks, "MOST_CELLS", 4200 * WIDTH)


@pytest.mark.parametrize(
    ("logs", "method"),
    [
        (LOGS, ocb.Holdout(steps=60)),
        slow(LOGS, ocb.PacBayes(steps=40, prior="last_layer")),
        slow(LOGS, ocb.Holdout(steps=60, embeddings=np.eye(2))),
        slow(LOGS, ocb.Holdout(learner=ocb.POTEC(clusters=[0, 1]))),
        slow(LOGS, ocb.Holdout(steps=60, objective=objectives.DRODual(), model="linear")),
        slow(PAIRS, ocb.Holdout(steps=60, objective=objectives.DoublyRobust(), model="linear")),
    ],
)
def test_a_learner_needs_few_dense_rows_and_certifies_the_same(logs, method, few_dense_rows, monkeypatch):
    found = ocb.learn(logs, method=method, progress=False).certificate.value
    monkeypatch.setattr(_checks, "MOST_CELLS", 2**30)
    monkeypatch.setattr(_layout, "_FEW_FEATURES", 10**6)
    assert found == pytest.approx(ocb.learn(logs, method=method, progress=False).certificate.value, abs=0.01)
    assert found > (0.6 if logs is LOGS else 0.3)  # the candidates' features do not say which action is which


def test_a_reward_model_needs_few_dense_rows(few_dense_rows):
    predicted = ocb.fit_reward_model(LOGS, model="linear", folds=2, progress=False)(LOGS.context)
    rates = np.where(CODES[:, :1] % 2 == np.arange(2)[None], 0.8, 0.1)
    assert np.abs(np.asarray(predicted) - rates).mean() < 0.1
