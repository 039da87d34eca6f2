"""Logs with named columns and actions, from learning to judging on later logs."""

import dataclasses

import jax
import numpy as np
import pytest

import ocbjax as ocb
from ocbjax import _encoding

COLUMNS, NAMES = ("country", "age", "visit"), ("hat", "mug", "pen")
COUNTRIES = np.array(["de", "fr", "us"], object)
QUICK = ocb.Holdout(model="linear", objective=ocb.objectives.RewardRegression(), steps=60, explore=0.1)


def table(seed, n=600):
    """Each country wants its own action."""
    rng = np.random.default_rng(seed)
    country, action = rng.integers(3, size=(2, n))
    age = np.where(rng.random(n) < 0.1, None, rng.normal(40, 10, n))
    context = np.stack([COUNTRIES[country], age, [f"visit-{seed}-{row}" for row in range(n)]], axis=1)
    return {
        "context": context,
        "action": action,
        "reward": action == country,
        "propensity": np.full(n, 1 / 3),
    }


def named(seed, **changes):
    return ocb.Logs(**table(seed) | {"columns": COLUMNS, "action_names": NAMES} | changes)


@pytest.fixture(scope="module")
def learned():
    return ocb.learn(named(0), method=QUICK)


def test_a_policy_learns_from_text_and_keeps_the_names(learned):
    policy = learned.policy
    assert (policy.columns, policy.action_names) == (COLUMNS, NAMES)
    assert policy.certificate.deploy
    assert "reads country (as categories), age." in policy.certificate.verdict
    assert "ignores visit" in policy.certificate.verdict
    probs = policy.probs([["de", 30, "x"], ["us", None, "y"], ["unseen", 30, None]])
    assert probs[:2].argmax(axis=1).tolist() == [0, 2]
    np.testing.assert_allclose(probs.sum(axis=1), 1, rtol=1e-6)
    assert policy.encoder(named(1).context).shape == (600, 3 + 2)
    with pytest.raises(ValueError, match="'age' holds text"):
        policy.probs([["de", "old", "x"]])


def test_other_names_make_another_policy(learned):
    encoder = learned.policy.encoder
    renamed = dataclasses.replace(
        encoder, schema=dataclasses.replace(encoder.schema, action_names=NAMES[::-1])
    )
    assert jax.tree.structure(renamed) != jax.tree.structure(encoder)


def test_later_logs_are_matched_by_name(learned):
    later = table(1)
    shuffled = named(
        1,
        context=later["context"][:, ::-1],
        columns=["Visit", " AGE", "country"],
        action=2 - later["action"],
        action_names=NAMES[::-1],
    )
    assert ocb.certify(learned.policy, shuffled) == ocb.certify(learned.policy, named(1))
    model = ocb.fit_reward_model(named(2), model="linear", folds=2)
    values = [
        ocb.evaluate(logs, learned.policy, estimator="direct", reward_model=model).value
        for logs in (shuffled, named(1))
    ]
    assert values[0] == pytest.approx(values[1])
    assert values[0] == pytest.approx(0.9 + 0.1 / 3, abs=0.05)


def test_an_unknown_action_has_probability_0(learned):
    logs = named(1, action_names=["hat", "cap", "pen"])
    prob = np.exp(learned.policy.log_prob(logs.context, logs.action)) * (logs.action != 1)
    assert ocb.evaluate(logs, learned.policy).value == pytest.approx(np.mean(3 * prob * logs.reward))
    with pytest.raises(ValueError, match="hold none of those"):
        ocb.evaluate(named(1, action_names=["a", "b", "c"]), learned.policy)
    with pytest.raises(ValueError, match="no column 'age'"):
        ocb.evaluate(named(1, columns=["country", "years", "visit"]), learned.policy)


@pytest.mark.parametrize(
    ("method", "split"),
    [
        (QUICK, lambda logs, seed: logs.split(0.65, seed=seed)),
        (ocb.Holdout(embeddings=np.eye(3)), lambda logs, seed: logs.split(0.65, seed=seed)),
        (ocb.PacBayes(prior="split"), lambda logs, seed: logs.split(0.65, seed=seed)),
        (ocb.PacBayes(), lambda logs, seed: logs.split(0.05, seed=seed + 1)),
    ],
)
def test_the_encoding_sees_no_certified_row(method, split, monkeypatch):
    def stop(training, **_):
        raise InterruptedError(training)

    monkeypatch.setattr(_encoding.Column, "fit", lambda name, values, **options: stop(values, **options))
    logs = named(0, context=np.arange(600)[:, None], columns=["row"])
    with pytest.raises(InterruptedError) as caught:
        ocb.learn(logs, method=method, seed=3)
    np.testing.assert_array_equal(caught.value.args[0], split(logs, 3)[0].context[:, 0])


def test_a_shortlist_reads_a_table():
    recommender = ocb.policies.TwoTower(lambda x: x[:, :3], ocb.retrieval.ExactIndex.build(np.eye(3)))
    logs = named(0)
    policy = ocb.policies.Shortlist(
        dataclasses.replace(recommender, encoder=_encoding.table_encoder(None, _encoding.fit_schema(logs))),
        n_actions=3,
    )
    assert (policy.columns, policy.action_names) == (COLUMNS, NAMES)
    assert sorted(policy.recommend([[name, 1, None] for name in COUNTRIES], 1)[:, 0].tolist()) == [0, 1, 2]


def test_nothing_else_sees_text_or_missing_values():
    logs, by_hand = named(0), ocb.policies.Softmax(lambda x: x)
    for misuse in (
        logs.batch,
        lambda: by_hand.probs(logs.context),
        lambda: ocb.evaluate(logs, by_hand),
        lambda: ocb.learn(logs, method=ocb.PacBayes(prior=np.zeros((3, 3)))),
    ):
        with pytest.raises(ValueError, match="text"):
            misuse()


def test_a_numeric_table_stays_plain_numbers():
    context = np.random.default_rng(0).normal(size=(600, 3))
    logs = named(0, context=context)
    np.testing.assert_array_equal(logs.context, context)
    plain = ocb.policies.Softmax(lambda x: x)
    policy = dataclasses.replace(
        plain, encoder=_encoding.table_encoder(plain.encoder, _encoding.fit_schema(logs))
    )
    np.testing.assert_allclose(jax.jit(policy.probs)(context), plain.probs(context), rtol=1e-6)


def test_the_encoding_is_narrow_whatever_the_column():
    logs = named(0, context=[[f"value {row % 150}"] for row in range(600)], columns=["many"])
    assert _encoding.encoded(logs, _encoding.fit_schema(logs)).context.shape == (600, 100)


def test_sizes_that_cannot_fit_are_refused():
    logs = ocb.Logs(action=[0] * 9000, reward=[0] * 9000, propensity=[0.1] * 9000, n_actions=10**9)
    with pytest.raises(ValueError, match=r"limited to 250,000.*embeddings"):
        ocb.learn(logs)
    with pytest.raises(ValueError, match=r"9,000 x 200,000 numbers.*use Holdout"):
        ocb.learn(logs._replace(space=ocb.spaces.OneOf(200_000)), method=ocb.PacBayes())
    wide = ocb.policies.Softmax(lambda x: x @ np.zeros((0, 200_000)))
    with pytest.raises(ValueError, match=r"9,000 x 200,000 numbers.*batches"):
        wide.probs(logs.context)


@pytest.mark.slow
def test_pac_bayes_learns_from_text():
    policy = ocb.learn(named(0), method=ocb.PacBayes(prior="learned", steps=30)).policy
    assert (policy.columns, policy.action_names) == (COLUMNS, NAMES)
    assert "reads country (as categories), age." in policy.certificate.verdict
    assert ocb.evaluate(named(1), policy).upper > policy.certificate.value


def test_any_single_actions_are_matched_by_name_and_keep_the_loggers_table():
    class Mine(ocb.spaces.OneOf):
        pass

    class LoggersFirst(ocb.objectives.Estimate):
        def terms(self, model, batch, fixed=None):
            return jax.nn.softmax(model(batch.context))[:, 0] * batch.logging_probs[:, 0]

    def logs(names):
        columns = {"action": [0, 1, 2], "reward": [0, 0, 1], "propensity": [0.2, 0.3, 0.5]}
        return ocb.Logs(**columns, logging_probs=[[0.2, 0.3, 0.5]] * 3, action_names=names, space=Mine(3))

    encoder = _encoding.table_encoder(None, _encoding.fit_schema(logs(["a", "b", "c"])))
    policy = ocb.policies.InSpace(
        lambda x: np.log([[0.1, 0.6, 0.3]] * len(x)), space=Mine(3), encoder=encoder
    )
    assert ocb.evaluate(logs(["b", "c", "a"]), policy).value == pytest.approx(0.1 / 0.5 / 3)
    assert ocb.evaluate(logs(["b", "c", "d"]), policy, estimator=LoggersFirst()).value == pytest.approx(
        0.6 * 0.2
    )
