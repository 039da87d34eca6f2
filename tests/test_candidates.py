"""Eligible actions and their features, from the logs to a saved policy."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from flax import nnx
from scipy import special
from sklearn.linear_model import LogisticRegression
from support import slow, stream_of

import ocbjax as ocb
from ocbjax import models, objectives, policies

KEY = jax.random.key(0)
TWO_ROWS = {"action": [0, 1], "reward": [0, 1], "propensity": [0.5, 0.5]}


def world(rows, seed=0, *, width=5, per_row=True, uniform=False):
    """The arguments of `Logs`, the true rates and the logger. An action pays if it has the context's sign."""
    rng = np.random.default_rng(seed)
    context, table = rng.normal(size=(rows, 2)), np.random.default_rng(9).normal(size=(width, 2))
    features = rng.normal(size=(rows, width, 2)) if per_row else table
    eligible = rng.permuted(np.arange(width) < rng.integers(2, width + 1, (rows, 1)), axis=1)
    rate = special.expit(2 * context[:, :1] * features[..., 0] - 1)
    odds = eligible * (1.0 if uniform else rng.uniform(1, 2, rate.shape))
    logger = odds / odds.sum(axis=1, keepdims=True)
    at = (
        np.arange(rows),
        np.where(eligible, np.log(logger + 1e-99) + rng.gumbel(size=rate.shape), -99).argmax(1),
    )
    given = {"context": context, "eligible": eligible, "action_features": features, "action": at[1]}
    return given | {"reward": rng.random(rows) < rate[at], "propensity": logger[at]}, rate, logger


def offer(given):
    return {name: given[name] for name in ("eligible", "action_features") if name in given}


def value_of(policy, given, rate):
    return np.mean(np.sum(np.asarray(policy.probs(given["context"], **offer(given))) * rate, axis=1))


def share_of_gain(policy, given, rate, logger):
    start, best = np.mean(np.sum(logger * rate, axis=1)), np.mean(np.max(rate * given["eligible"], axis=1))
    return (value_of(policy, given, rate) - start) / (best - start)


def by_sign(context, action_features):
    return 3 * context[:, :1] * action_features[..., 0]


@pytest.fixture(scope="module")
def learned():
    return ocb.learn(ocb.Logs(**world(3000)[0]))


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"eligible": [[1, 1], [0, 0]]}, "row 1 has no candidate"),
        ({"eligible": [[1, 1], [1, 0]]}, "must be eligible, but row 1"),
        ({"eligible": [[0, 1], [1, 2]]}, "mask of True and False, but row 1"),
        ({"eligible": [[1, 1]]}, "row 1 is missing from eligible"),
        ({"eligible": [[1, 1]] * 2, "n_actions": 3}, "eligible has 2 actions"),
        ({"eligible": [[1, 1]] * 2, "action_features": np.ones((3, 1))}, "action_features has 3 actions"),
        ({"action_features": [[[0], [0]], [[0], [np.nan]]]}, "must be finite .*row 1, column 1"),
        ({"action_features": np.ones((2, 1)), "action_columns": ["a", "b"]}, "2 action_columns"),
        ({"eligible": [[1, 1], [0, 1]], "logging_probs": [[0.5, 0.5]] * 2}, "0 for an ineligible .*row 1"),
    ],
)
def test_bad_candidates_are_refused_by_row(fields, message):
    with pytest.raises(ValueError, match=message):
        ocb.Logs(**TWO_ROWS, **fields)


def test_one_table_of_features_is_not_split_with_the_rows():
    first, second = ocb.Logs(**TWO_ROWS, action_features=np.eye(2)).split(0.5)
    assert first.action_features.tolist() == second.action_features.tolist() == np.eye(2).tolist()


@pytest.mark.parametrize("kind", [policies.Softmax, policies.Greedy, policies.LIG, policies.MixedLogit])
def test_a_policy_acts_as_it_would_among_the_eligible_alone(kind):
    mean, context = np.array([[3.0, 0.5, -0.5, 1.0]]), np.ones((4000, 1))
    whole, part = (kind(models.Gaussian(each), explore=0.3) for each in (mean, mean[:, 1:3]))
    eligible, expected = np.tile([False, True, True, False], (4000, 1)), np.r_[0, part.probs(context)[0], 0]
    np.testing.assert_allclose(whole.probs(context, eligible=eligible)[0], expected, atol=1e-5)
    drawn = whole.sample(KEY, context, eligible=eligible)
    assert set(drawn.tolist()) == {1, 2}
    assert np.mean(drawn == 1) == pytest.approx(expected[1], abs=0.03)
    assert whole.log_prob(context[:1], [0], eligible=eligible[:1]) == -np.inf
    with pytest.raises(ValueError, match="row 0 has no candidate"):
        whole.probs(context[:1], eligible=[[False] * 4])


def test_learn_ranks_unseen_candidates_and_certifies_truly(learned):
    given, rate, logger = world(20_000, seed=1)
    assert share_of_gain(learned.policy, given, rate, logger) > 0.95
    assert learned.certificate.deploy
    assert 0.8 < learned.certificate.value / value_of(learned.policy, given, rate) < 1


def test_a_learned_policy_takes_any_number_of_candidates_in_any_order(learned):
    given, order = world(50, seed=2, width=9)[0], np.random.default_rng(0).permutation(9)
    probs = learned.policy.probs(given["context"], **offer(given))
    padding = np.where(given["eligible"][..., None], given["action_features"], np.nan)
    shuffled = {"eligible": given["eligible"][:, order], "action_features": padding[:, order]}
    np.testing.assert_array_equal(learned.policy.probs(given["context"], **shuffled), probs[:, order])
    compiled = jax.jit(lambda policy, context, rest: policy.probs(context, **rest))
    np.testing.assert_array_equal(compiled(learned.policy, given["context"], shuffled), probs[:, order])
    with pytest.raises(ValueError, match="give action_features"):
        learned.policy.probs(given["context"])
    with pytest.raises(ValueError, match="1 features but there were 2"):
        learned.policy.probs(given["context"], action_features=np.ones((4, 1)))


def test_a_saved_policy_keeps_its_certificate_and_knows_its_rows(learned, tmp_path):
    ocb.save(tmp_path / "policy", learned.policy)
    loaded, (given, rate, _) = ocb.load(tmp_path / "policy"), world(3000)
    assert loaded.certificate == learned.certificate
    assert value_of(loaded, given, rate) == value_of(learned.policy, given, rate)
    with pytest.raises(ValueError, match="share rows"):
        ocb.certify(loaded, ocb.Logs(**given))


def test_rows_that_differ_only_by_their_candidates_are_recognised():
    logs = ocb.Logs(**world(1000, uniform=True)[0] | {"context": None})
    policy = ocb.learn(logs, method=ocb.Holdout(model="linear", steps=20)).policy
    with pytest.raises(ValueError, match="share rows"):
        ocb.certify(policy, logs.split(0.5)[0])


def test_training_rows_are_recognised_beside_features_that_the_policy_does_not_read():
    given, method = world(1000)[0], ocb.Holdout(model="linear", steps=20)
    wider = np.concatenate([given["action_features"][..., :1] ** 2, given["action_features"]], axis=2)
    logs = ocb.Logs(**given | {"action_features": wider}, action_columns=list("wuv"))
    for training in (
        ocb.Logs(**given, action_columns=list("uv")),
        ocb.Logs(**given | {"action_features": None}),
    ):
        with pytest.raises(ValueError, match="share rows"):
            ocb.certify(ocb.learn(training, method=method).policy, logs)


def test_frames_of_candidates_are_matched_by_the_actions_names():
    mask, table = pd.DataFrame({"b": [0, 1], "a": [1, 1]}), pd.DataFrame({"price": [2, 1]}, index=["b", "a"])
    logs = ocb.Logs(**TWO_ROWS, action_names=["a", "b"], eligible=mask, action_features=table)
    assert (logs.eligible.tolist(), logs.action_features.tolist()) == ([[1, 0], [1, 1]], [[1], [2]])


@pytest.mark.parametrize("uniform", [False, True])
def test_verdicts_are_those_of_the_policys_table_in_memory_or_streamed(uniform):
    given, rate, logger = world(2000, uniform=uniform)
    logs, policy = ocb.Logs(**given), policies.Softmax(by_sign, explore=0.1)
    mask, scores = given["eligible"], by_sign(given["context"], given["action_features"])
    table = 0.9 * special.softmax(np.where(mask, scores, -np.inf), axis=1) + 0.1 * mask / mask.sum(1)[:, None]
    w, truth = table[np.arange(2000), logs.action] / logs.propensity, np.mean(np.sum(table * rate, axis=1))
    report, certificate = ocb.evaluate(logs, policy), ocb.certify(table, logs)
    assert report.value == pytest.approx(np.mean(w * logs.reward), rel=1e-5)
    assert report.lower < truth < report.upper
    assert 0 < certificate.improvement < truth - np.mean(np.sum(logger * rate, axis=1))
    assert ocb.certify(policy, stream_of(logs, 3)).value == pytest.approx(certificate.value, abs=1e-4)
    assert ("equal propensities for all that was eligible" in certificate.assumptions) == uniform
    assert ocb.select(logs, [logger, policy]).choice == 1


def test_a_users_policy_gets_the_keywords_that_it_takes():
    class Evenly:
        def log_prob(self, context, action, eligible):
            return -np.log(eligible.sum(axis=1))

    logs = ocb.Logs(**world(200, uniform=True)[0])
    assert ocb.evaluate(logs, Evenly()).value == pytest.approx(logs.reward.mean())


def test_a_target_or_baseline_that_leaves_the_eligible_actions_is_refused():
    given, _, logger = world(200)
    logs, row = ocb.Logs(**given), np.argmin(given["eligible"][:, 3])
    for options in ({"policy": np.eye(5)[[3] * 200]}, {"policy": logger, "baseline": 3}):
        with pytest.raises(ValueError, match=f"in row {row} this one gives action 3"):
            ocb.certify(logs=logs, **options)


def test_propensities_that_ignore_the_mask_are_refuted():
    given, _, logger = world(2000, uniform=True)
    certificate = ocb.certify(
        logger * 0 + given["eligible"] * logger, ocb.Logs(**given | {"propensity": [0.2] * 2000})
    )
    assert "uniform policy's weights" in certificate.faults[0]


@pytest.mark.parametrize("per_row", [True, False])
def test_reward_models_read_the_features(per_row):
    given, rate, logger = world(1500, per_row=per_row)
    logs, policy = ocb.Logs(**given), policies.Softmax(by_sign)
    table, at = np.asarray(policy.probs(logs.context, **offer(given))), (np.arange(1500), logs.action)
    expected = np.mean(np.sum(table * rate, axis=1) + table[at] / logger[at] * (logs.reward - rate[at]))
    for model in (
        np.where(logs.eligible, rate, np.nan),
        lambda x, f: special.expit(2 * x[:, :1] * f[..., 0] - 1),
    ):
        report = ocb.evaluate(logs, policy, estimator="doubly_robust", reward_model=model)
        assert report.value == pytest.approx(expected, rel=1e-5)
    fitted = ocb.fit_reward_model(logs, model="linear")
    assert np.abs(fitted(logs.context, logs.action_features) - rate)[logs.eligible].mean() < 0.06
    direct = ocb.evaluate(logs, policy, estimator="direct", reward_model=fitted)
    assert direct.value == pytest.approx(np.mean(np.sum(table * rate, axis=1)), abs=0.04)


@pytest.mark.parametrize("per_row", [True, False])
def test_objectives_see_the_masked_policy_and_have_finite_gradients(per_row):
    given = world(40, per_row=per_row)[0]
    if per_row:
        given["action_features"][~given["eligible"]] = np.nan
    logs = ocb.Logs(**given)
    model = jax.tree.map(lambda leaf: leaf + 0.3, models.Pairs(2, 2, hidden=3))
    fixed = objectives.Fixed(reward_model=lambda x, f: jax.nn.sigmoid(f[..., 0]), anchor=model)
    ips = ocb.evaluate(logs, policies.Softmax(model)).value
    assert objectives.IPS()(model, logs.batch(), KEY)[0] == pytest.approx(-ips, rel=1e-5)
    dual = objectives.DRODual()
    for loss in (
        objectives.EntropyBonus(objectives.DoublyRobust(), strength=0.1),
        objectives.ConvexSurrogate(),
        objectives.RewardRegression(),
        objectives.Imitation(),
        dual,
    ):
        start = dual.init(model, logs.batch()) if loss is dual else model
        slope = jax.jit(jax.grad(lambda model, loss=loss: loss(model, logs.batch(), KEY, fixed)[0]))(start)
        assert 0 < sum(np.abs(leaf).sum() for leaf in jax.tree.leaves(slope)) < np.inf


@pytest.mark.parametrize(
    "method", [ocb.Holdout(), slow(ocb.PacBayes(steps=200))], ids=["holdout", "pac_bayes"]
)
def test_actions_known_by_id_are_learned_within_the_mask(method):
    given, rate, logger = world(3000, per_row=False, uniform=True)
    del given["action_features"]
    learned = ocb.learn(ocb.Logs(**given), method=method)
    assert share_of_gain(learned.policy, given, rate, logger) > 0.7
    assert learned.certificate.deploy
    assert learned.certificate.value < value_of(learned.policy, given, rate)


def test_a_table_of_features_serves_by_default_and_never_hides_what_ids_show():
    given, rate, logger = world(3000, per_row=False)
    policy = ocb.learn(ocb.Logs(**given | {"action_features": np.ones((5, 1))})).policy
    del given["action_features"]
    assert share_of_gain(policy, given, rate, logger) > 0.9


@pytest.mark.slow
def test_a_table_of_features_ranks_actions_that_were_never_logged():
    given = world(3000, per_row=False, width=40)[0]
    policy = ocb.learn(ocb.Logs(**given)).policy
    probs = policy.probs([[2.0, 0], [-2, 0]], action_features=[[0.01, 0], [1.5, 0], [-1.5, 0]])
    assert probs.argmax(axis=1).tolist() == [1, 2]


@pytest.mark.slow
def test_wide_correlated_features_are_crossed_as_well_as_by_a_tuned_regression():
    rng, rows = np.random.default_rng(0), np.arange(4000)
    mixing = np.linalg.qr(rng.normal(size=(24, 24)))[0] * np.geomspace(1, 0.2, 24)[None]
    context, features = rng.normal(size=(8000, 24)) @ mixing.T + 3, rng.normal(size=(8000, 5, 24)) @ mixing.T
    rate = special.expit(np.einsum("nd,nkd->nk", context - 3, features) + features[..., 0] - 1)
    action = rng.integers(5, size=4000)
    reward, crossed = (
        rng.random(4000) < rate[rows, action],
        np.insert(context - 3, 0, 1, axis=1)[:, None, :, None] * features[:, :, None],
    )
    logs = ocb.Logs(
        context=context[rows],
        action_features=features[rows],
        action=action,
        reward=reward,
        propensity=[0.2] * 4000,
    )
    own = ocb.Holdout(model="linear").fit(logs, KEY).probs(context[4000:], action_features=features[4000:])
    tuned = (
        LogisticRegression(C=c).fit(crossed[rows, action].reshape(4000, -1), reward) for c in (0.01, 0.1, 1)
    )
    scores = [
        own,
        *(each.decision_function(crossed[4000:].reshape(20_000, -1)).reshape(-1, 5) for each in tuned),
    ]
    gains = [rate[4000:][rows, np.argmax(each, axis=1)].mean() - rate.mean() for each in scores]
    assert gains[0] > 0.97 * max(gains[1:])


@pytest.mark.slow
def test_a_stream_with_text_features_is_learned_and_matched_by_name():
    given, rate, logger = world(3000)
    sign = np.where(given["action_features"][..., 0] > 0, "up", "down").astype(object)
    features = np.stack([sign, given["action_features"][..., 1]], axis=-1)
    logs = ocb.Logs(**given | {"action_features": features}, action_columns=["sign", "noise"])
    policy = ocb.learn(stream_of(logs._take(slice(2000)), 3)).policy
    assert policy.action_columns == ("sign", "noise")
    assert share_of_gain(policy, given | {"action_features": features}, rate, logger) > 0.6  # by sign
    swapped = ocb.Logs(**given | {"action_features": features[..., ::-1]}, action_columns=["Noise", "sign"])
    later = [each._take(slice(2000, None)) for each in (logs, swapped)]
    assert ocb.certify(policy, later[0]) == ocb.certify(policy, later[1])


def test_a_mask_follows_the_names_of_the_actions():
    names, rows = ["a", "b", "c"], {"action": [0, 1, 2] * 100, "reward": [0, 0.5, 1] * 100}
    policy = ocb.learn(ocb.Logs(**rows, propensity=[1 / 3] * 300, action_names=names)).policy
    eligible = [[1, 1, 1], [1, 1, 0], [1, 0, 0]]  # the policy plays b, a, and nothing that is offered
    logs = ocb.Logs(
        action=[2, 1, 0],
        reward=[1, 0.5, 1],
        propensity=[1 / 3, 0.5, 1],
        eligible=eligible,
        action_names=["new", "a", "b"],
    )
    assert ocb.evaluate(logs, policy).value == pytest.approx((3 + 2 * 0.5 + 0) / 3)


class Own(nnx.Module):
    def __init__(self):
        self.weight = nnx.Param(jnp.zeros((2, 2)))

    def __call__(self, context, features):
        return jnp.einsum("nd,df,nkf->nk", context, self.weight[...], features)


@pytest.mark.parametrize("per_row", [True, False])
def test_a_users_module_of_pairs_trains_and_saves_with_its_certificate(per_row, tmp_path):
    given, rate, logger = world(2000, per_row=per_row)
    method = ocb.Holdout(model=Own(), objective=objectives.IPS(), imitate=False)
    learned = ocb.learn(ocb.Logs(**given), method=method)
    ocb.save(tmp_path / "policy", learned.policy)
    loaded = ocb.load(tmp_path / "policy", model=Own())
    assert loaded.certificate == learned.certificate
    assert share_of_gain(loaded, given, rate, logger) > 0.8


def test_methods_that_cannot_use_the_candidates_say_so():
    logs = ocb.Logs(**world(200)[0])
    with pytest.raises(ValueError, match="use Holdout for action_features"):
        ocb.learn(logs, method=ocb.PacBayes())
    with pytest.raises(ValueError, match="no eligible"):
        ocb.learn(logs, method=ocb.Holdout(embeddings=np.eye(5)))
