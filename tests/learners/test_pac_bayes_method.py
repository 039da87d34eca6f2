import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize, special
from support import leaving_users, play, slow

import ocbjax as ocb
from ocbjax.learners.pac_bayes import _method, _priors
from ocbjax.learners.pac_bayes._features import Features
from ocbjax.learners.pac_bayes._posterior import Trainer
from ocbjax.training import Runtime

N = 3000
CONTEXT, TEST = np.random.default_rng(0).normal(size=(2, N, 3))
LOGGER, PRIOR = special.softmax(0.3 * CONTEXT, axis=1), 0.3 * np.eye(3)


def click(context):
    return 0.05 + 0.9 * np.eye(3)[context.argmax(axis=1)]


LOGS = play(np.random.default_rng(1), CONTEXT, click(CONTEXT), LOGGER, logging_probs=LOGGER)


def rebuilt(rows=slice(None), **changes):
    names = ("context", "action", "reward", "propensity", "logging_probs")
    return ocb.Logs(**{name: getattr(LOGS, name)[rows] for name in names} | changes, n_actions=3)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"prior": "learned", "bound": "moments"},
        {"prior": "learned", "reference": PRIOR},
        {"prior": "split"},
        {"prior": PRIOR, "bound": "catoni", "per_weight": True},
        {"prior": PRIOR, "policy": "mixed_logit"},
        {"prior": "split", "bound": "mcallester"},
        {"prior": PRIOR, "bound": "bernstein"},
    ],
    ids=lambda options: "-".join(value for value in options.values() if isinstance(value, str)),
)
@pytest.mark.slow
def test_each_variant_certifies_a_true_gain(options):
    result = ocb.learn(LOGS, method=ocb.PacBayes(**options))
    true = (result.policy.probs(TEST) * click(TEST)).sum(axis=1).mean()
    assert 0.5 < result.certificate.value < true
    assert 0 < result.certificate.improvement < true - (LOGGER * click(CONTEXT)).sum(axis=1).mean()
    assert result.policy.certificate is result.certificate
    assert not result.certificate.notes


@pytest.mark.optimised
def test_the_certificate_is_the_formula_for_the_policy_returned_on_groups_in_the_rewards_units():
    copies = np.tile(np.arange(N // 2), 2)
    logs = rebuilt(copies, group=copies, reward=4 * LOGS.reward[copies] - 1, reward_range=(-1, 3))
    # The regulariser lowers large propensities, which must be ignored, and raises small ones.
    result = ocb.learn(logs, method=ocb.PacBayes(prior=PRIOR, regulariser=lambda p, r: 0.3 * r))
    model, reward, n = result.policy.model, LOGS.reward[copies], N // 2
    variance = float(model.scale[0, 0]) ** 2
    kl = (np.sum((model.mean[...] - PRIOR) ** 2) + 9 * (variance - 1 - np.log(variance))) / 2
    scores = logs.context @ model.mean[...] / np.linalg.norm(logs.context, axis=1, keepdims=True)
    pi = np.exp(ocb.distributions.lig_log_prob(scores / variance**0.5, logs.action))
    lam = np.geomspace(0.25 / n**0.5, 2, 16)
    mean = np.mean(pi * np.log1p(lam[:, None] * reward / logs.propensity.clip(0.3)), axis=1)
    value, at_half = (np.max(np.expm1(mean - (kl + np.log(16 / d)) / n) / lam) for d in (0.05, 0.025))
    q = reward.mean()
    logger = optimize.brentq(
        lambda p: special.rel_entr([q, 1 - q], [p, 1 - p]).sum() - np.log(40) / n, q, 0.99
    )
    assert result.certificate.value == pytest.approx(4 * value - 1, abs=1e-4)
    assert result.certificate.improvement == pytest.approx(4 * (at_half - logger), abs=1e-4)


@pytest.mark.parametrize("prior", ["imitation", slow("split"), slow("last_layer")])
def test_no_prior_or_feature_sees_the_rows_that_it_certifies(prior, monkeypatch):
    seen, certify = [], _method.certify_posterior

    def spy(policy, logs, bound, setting, reward_range):
        seen.append((logs, np.asarray(policy.encoder(TEST)), setting))
        return certify(policy, logs, bound, setting, reward_range)

    monkeypatch.setattr(_method, "certify_posterior", spy)
    # Which of several pairs is chosen may depend on all the rows, since the bound pays for that.
    monkeypatch.setattr(_priors, "_SHARES", (0.5,))
    monkeypatch.setattr(_priors, "_PULLS", (1.0,))
    ocb.learn(rebuilt(group=np.arange(N)), method=ocb.PacBayes(prior=prior))
    certified, features, setting = seen[0]
    assert setting.sizes.groups == len(certified) < N
    changed = np.isin(np.arange(N), (certified.split(0.5)[1] if prior == "imitation" else certified).group)
    changes = {"reward": np.abs(LOGS.reward - changed), "context": CONTEXT + 5 * changed[:, None]}
    ocb.learn(rebuilt(group=np.arange(N), **changes), method=ocb.PacBayes(prior=prior))
    np.testing.assert_array_equal(seen[1][1], features)
    same = list(map(np.array_equal, seen[1][2].prior_means, setting.prior_means))
    assert same == ([True, False] if prior == "imitation" else [True])


@pytest.mark.slow
def test_the_choice_among_pairs_of_priors_is_paid_for(monkeypatch):
    def value(shares, delta):
        monkeypatch.setattr(_priors, "_SHARES", shares)
        return ocb.learn(
            LOGS, method=ocb.PacBayes(prior="learned", reference=PRIOR), delta=delta
        ).certificate.value

    assert value((0.0,) * 5, 0.05) == pytest.approx(value((0.0,), 0.01), abs=1e-5)


@pytest.mark.slow
def test_a_posterior_with_room_to_overfit_is_covered():
    for seed in range(10):
        rng = np.random.default_rng(seed)
        logs = play(rng, rng.normal(size=(200, 400)), np.full((200, 3), 0.5), np.full((200, 3), 1 / 3))
        certificate = ocb.learn(logs, method=ocb.PacBayes(prior="learned"), seed=seed).certificate
        assert certificate.value <= 0.5
        assert not certificate.deploy


@pytest.mark.slow
def test_a_last_layer_starts_at_its_network_and_certifies_what_no_linear_policy_earns(tmp_path):
    def rate(context):
        return 0.05 + 0.9 * np.eye(2)[(context[:, 0] * context[:, 1] > 0) * 1]

    logs = play(np.random.default_rng(3), CONTEXT, rate(CONTEXT), np.full((N, 2), 0.5))
    policy = ocb.learn(logs, method=ocb.PacBayes(prior="last_layer")).policy
    # A half-plane is right in at most three of the four quadrants.
    assert 0.05 + 0.9 * 0.75 < policy.certificate.value < (policy.probs(TEST) * rate(TEST)).sum(axis=1).mean()
    ocb.save(tmp_path / "policy", policy)
    loaded = ocb.load(tmp_path / "policy")
    assert loaded.certificate == policy.certificate
    np.testing.assert_array_equal(loaded.probs(TEST), policy.probs(TEST))

    trainer = Trainer(steps=None, learning_rate=None, seed=0, runtime=Runtime())
    [(mean,)], features = _priors.from_last_layer(logs, True, trainer)
    scores, own = features(TEST) @ mean, features.network(features.scaler(TEST))
    np.testing.assert_allclose(scores / scores.std(), own / own.std(), atol=1e-4)


def test_the_split_prior_is_nearly_greedy_among_many_close_scores():
    scores = 0.01 * np.random.default_rng(0).normal(size=(50, 300))
    features = Features(None, jax.tree_util.Partial(jnp.asarray))
    prior = ocb.policies.LIG(ocb.models.Gaussian(100 * np.eye(601, 300)), encoder=features)
    assert prior.probs(scores)[np.arange(50), scores.argmax(axis=1)].mean() > 0.9


@pytest.mark.slow
def test_only_independent_replays_tighten_bernstein():
    rows = np.tile(np.arange(N // 6), 6)
    columns = CONTEXT[rows], click(CONTEXT)[rows], LOGGER[rows]
    logs = play(np.random.default_rng(2), *columns, logging_probs=LOGGER[rows], group=rows)
    method = ocb.PacBayes(bound="bernstein", prior=PRIOR)
    plain = ocb.learn(logs, method=method).certificate
    promised = ocb.learn(logs, method=dataclasses.replace(method, independent_replays=True)).certificate
    assert promised.value > plain.value + 0.05


@pytest.mark.slow
def test_logs_with_no_context_and_a_second_call_that_compiles_nothing(compilations):
    logs = rebuilt(context=None, reward=LOGS.action == 2)
    assert ocb.learn(logs, method=ocb.PacBayes()).certificate.value > 0.8
    assert ocb.learn(logs, method=ocb.PacBayes(prior=np.zeros((1, 3)))).certificate.value > 0.8
    compilations.clear()
    ocb.learn(logs, method=ocb.PacBayes(), seed=1)
    assert not compilations


@pytest.mark.parametrize(
    ("logs", "options", "message"),
    [
        (LOGS, {"bound": "catoni"}, "does not hold with two priors"),
        (LOGS, {"bound": "seeger"}, "one of log_smoothing"),
        (LOGS, {"prior": "logger"}, "one of learned"),
        (LOGS, {"prior": np.eye(2)}, r"\[features, n_actions\] = \(3, 3\)"),
        (LOGS, {"reference": PRIOR}, "reference goes only"),
        (LOGS, {"prior": PRIOR, "bound": "catoni", "tau": 0}, "tau must be positive"),
        (LOGS, {"baseline": 0}, "baseline goes only with the bernstein"),
        (LOGS, {"regulariser": np.maximum}, "jax.numpy function"),
        (rebuilt(logging_probs=None), {"prior": PRIOR, "bound": "bernstein"}, "needs Logs.logging_probs"),
        (rebuilt(slice(3)), {}, "needs 4 independent"),
        (leaving_users(np.random.default_rng(0))[0], {}, "groups of one fixed size"),
        (ocb.datasets.multilabel_to_bandit(CONTEXT, CONTEXT > 0), {}, "use Holdout"),
    ],
)
def test_mistakes_are_explained(logs, options, message):
    with pytest.raises(ValueError, match=message):
        ocb.learn(logs, method=ocb.PacBayes(**options))
