import jax
import numpy as np
import pytest
from flax import nnx
from support import leaving_users, play

import ocbjax as ocb

N, FEATURES, ACTIONS = 1000, 4, 3
UNIFORM = np.full((N, ACTIONS), 1 / ACTIONS)


def world(seed):
    """Contexts, and click rates that favour the action whose feature is largest."""
    context = np.random.default_rng(seed).normal(size=(N, FEATURES))
    return context, 0.05 + 0.9 * np.eye(ACTIONS)[context[:, :ACTIONS].argmax(axis=1)]


def easy_logs(seed=0, **options):
    return play(np.random.default_rng(seed), *world(seed), UNIFORM, **options)


def true_value(policy, transform=lambda context: context):
    context, click = world(999)
    return float((policy.probs(transform(context)) * click).sum(axis=1).mean())


def rebuilt(logs, **changes):
    names = ("context", "action", "reward", "log_propensity", "n_actions", "group")
    return ocb.Logs(**{name: getattr(logs, name) for name in names} | changes)


@pytest.mark.slow
@pytest.mark.optimised
def test_certifies_a_true_gain_on_a_thousand_rows():
    runs = [ocb.learn(easy_logs(seed), seed=seed) for seed in range(20)]
    true = np.array([true_value(run.policy) for run in runs])
    assert true.min() > 0.75
    assert all(run.certificate.deploy and run.policy.certificate is run.certificate for run in runs)
    assert sum(run.certificate.value > value for run, value in zip(runs, true, strict=True)) <= 3
    assert sum(run.certificate.improvement > value - 0.35 for run, value in zip(runs, true, strict=True)) <= 3


@pytest.mark.slow
def test_deploy_is_rare_when_no_action_is_better():
    false = []
    for seed in range(40):
        logs = play(np.random.default_rng(seed), world(seed)[0], np.full((N, ACTIONS), 0.5), UNIFORM)
        certificate = ocb.learn(logs, seed=seed).certificate
        false.append((certificate.deploy, certificate.value > 0.5))
    assert (np.sum(false, axis=0) <= 5).all()  # with a chance of 0.05 each, more would be rare


def test_says_why_when_the_logger_never_explored():
    context, click = world(0)
    logs = play(np.random.default_rng(0), context, click, np.eye(ACTIONS)[(context[:, 3] > 0) * 1])
    certificate = ocb.learn(logs).certificate
    assert not certificate.deploy
    assert "never explored" in certificate.verdict


@pytest.mark.optimised
def test_raw_features_with_offsets_outliers_and_a_constant():
    def raw(context):
        context = context * [1e-6, 100, 1e5, 0] + [0, 1.7e12, -5e5, 3]
        context[::200, 2] = 1e18
        return context

    logs = easy_logs()
    result = ocb.learn(rebuilt(logs, context=raw(logs.context)))
    assert result.certificate.deploy
    assert true_value(result.policy, raw) > 0.8
    with pytest.raises(ValueError, match="float32 cannot hold feature 1"):
        jax.jit(result.policy.probs)(raw(logs.context))


@pytest.mark.optimised
def test_the_policy_acts_alike_under_jit_and_vmap():
    logs = easy_logs()
    policy = ocb.learn(logs, method=ocb.Holdout(explore=0.3)).policy
    expected = policy.log_prob(logs.context, logs.action)
    for transform in (jax.jit, jax.vmap):
        np.testing.assert_allclose(transform(policy.log_prob)(logs.context, logs.action), expected, rtol=1e-5)


@pytest.mark.parametrize("group", [None, np.arange(N) // 2], ids=["rows", "groups"])
def test_the_certified_rows_cannot_influence_the_policy(group):
    logs, method = easy_logs(group=group), ocb.Holdout(train_fraction=0.65, explore=0.1)
    _, held_out = logs.split(0.65, seed=3)
    held = np.isin(logs.context[:, 0], held_out.context[:, 0])
    tampered = rebuilt(
        logs,
        context=np.where(held[:, None], 1e3, logs.context),
        action=np.where(held, 0, logs.action),
        reward=np.where(held, 1 - logs.reward, logs.reward),
        log_propensity=np.where(held, -5, logs.log_propensity),
    )
    result, other = (ocb.learn(each, method=method, seed=3) for each in (logs, tampered))
    jax.tree.map(np.testing.assert_array_equal, result.policy, other.policy)
    assert (result.certificate.rows, result.certificate.logger_value) == pytest.approx(
        (len(held_out), held_out.reward.mean())
    )
    assert float(result.policy.probs(logs.context).min()) == pytest.approx(0.1 / ACTIONS)


def test_rewards_in_other_units_give_the_same_policy():
    logs = easy_logs()
    plain, shifted = (
        ocb.learn(logs),
        ocb.learn(rebuilt(logs, reward=4 * logs.reward - 10, reward_range=(-10, -6))),
    )
    assert shifted.certificate.value == pytest.approx(4 * plain.certificate.value - 10)
    assert shifted.certificate.improvement == pytest.approx(4 * plain.certificate.improvement)


def test_a_second_call_compiles_nothing(compilations):
    ocb.learn(easy_logs(1), method=ocb.Holdout(model="mlp", objective=ocb.objectives.RewardRegression()))
    compilations.clear()
    ocb.learn(easy_logs(2), method=ocb.Holdout(model="mlp", objective=ocb.objectives.RewardRegression()))
    assert compilations == []


@pytest.mark.optimised
def test_the_default_finds_what_is_not_linear():
    context = np.random.default_rng(0).normal(size=(5000, 2))
    labels = (context.prod(axis=1) > 0) * 1
    result = ocb.learn(ocb.datasets.supervised_to_bandit(context[:4000], labels[:4000]))
    assert ocb.datasets.true_value(result.policy, context[4000:], labels[4000:]) > 0.9


@pytest.mark.slow
def test_the_default_smooths_when_features_are_many_and_rows_few():
    context, test = np.random.default_rng(0).normal(size=(2, N, 100))
    logs = ocb.datasets.supervised_to_bandit(context, context[:, :ACTIONS].argmax(axis=1))
    default, blurred, unsmoothed = (
        ocb.learn(logs, method=ocb.Holdout(**options)).policy
        for options in ({}, {"model": "mlp"}, {"objective": ocb.objectives.RewardRegression()})
    )
    assert blurred.model.layers[0].out_features == 256
    labels = test[:, :ACTIONS].argmax(axis=1)
    values = [ocb.datasets.true_value(policy, test, labels) for policy in (default, blurred, unsmoothed)]
    assert values[0] >= values[1] > values[2]


def test_a_users_own_model_and_objective():
    def ips(model, batch, key, fixed):
        log_prob = jax.nn.log_softmax(model(batch.context))[np.arange(len(batch.action)), batch.action]
        return -ocb.estimators.ips(jax.numpy.exp(log_prob - batch.log_propensity), batch.reward).mean(), {}

    model = nnx.Linear(FEATURES, ACTIONS, rngs=nnx.Rngs(0))
    result = ocb.learn(easy_logs(), method=ocb.Holdout(objective=ips, model=model, standardise=False))
    assert result.policy.encoder is None
    assert true_value(result.policy) > 0.75


def test_users_who_leave_with_no_context():
    logs, true = leaving_users(np.random.default_rng(0), users=3000)
    result = ocb.learn(logs)
    assert result.certificate.group_limit == 20
    assert 0.5 * true[0] < result.certificate.value <= true[0]
    assert result.policy.probs(np.zeros((1, 0))).tolist() == [[1, 0]]


def test_two_rows_and_an_action_never_logged():
    logs = ocb.Logs(context=[[0], [1]], action=[0, 1], reward=[1, 0], propensity=[0.3, 0.3], n_actions=3)
    result = ocb.learn(logs)
    assert not result.certificate.deploy
    assert result.policy.probs([[5]]).shape == (1, 3)


def test_mistakes_are_explained():
    with pytest.raises(ValueError, match=r"model must map \[n, 4\] to \[n, 3\]"):
        ocb.learn(easy_logs(), method=ocb.Holdout(model=ocb.models.Linear(4, 2)))
    with pytest.raises(ValueError, match=r"model must map \[n, 4\] to \[n, 3\]"):
        ocb.learn(easy_logs(), method=ocb.Holdout(model=ocb.models.Linear(5, 3)))
    model = nnx.Sequential(
        nnx.BatchNorm(4, use_running_average=True, rngs=nnx.Rngs(0)), ocb.models.Linear(4, 3)
    )
    with pytest.raises(ValueError, match="BatchStat, which has no gradient"):
        ocb.learn(easy_logs(), method=ocb.Holdout(model=model))
    with pytest.raises(ValueError, match="method must be"):
        ocb.learn(easy_logs(), method="holdout")
    with pytest.raises(ValueError, match="model must be"):
        ocb.Holdout(model="forest")
    with pytest.raises(ValueError, match="context has 2 features but the policy was fitted on 4"):
        ocb.learn(easy_logs()).policy.probs([[0, 0]])


@pytest.mark.parametrize("seed", [-1, 0.5, 2**63])
def test_a_bad_seed_is_named(seed):
    with pytest.raises(ValueError, match="seed must be"):
        ocb.learn(easy_logs(), seed=seed)
