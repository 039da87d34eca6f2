"""Linen modules in `nnx.bridge.ToNNX`, compared with Linen's own `apply`."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import errors, nnx
from scipy import special
from support import bandit_logs, click_rates, play, slow

import ocbjax as ocb
from ocbjax import objectives as obj
from ocbjax._candidates import reads_features
from ocbjax.io import _own_modules

LOGS, KEY = bandit_logs(1500), jax.random.key(0)
X = LOGS.context[:20]


class Net(nn.Module):
    widths: list[int]
    drops: bool = False
    normalises: bool = False

    @nn.compact
    def __call__(self, context, train=False):
        for width in self.widths:
            context = nn.BatchNorm(use_running_average=not self.normalises)(nn.Dense(width)(context))
            context = nn.Dropout(0.5, deterministic=not (train or self.drops))(nn.relu(context))
        return nn.Dense(3)(context)


class OfPairs(nn.Module):
    @nn.compact
    def __call__(self, context, features):
        return jnp.einsum("nf,nkf->nk", nn.Dense(features.shape[-1])(context), features)


def bridged(module, *inputs):
    return nnx.bridge.ToNNX(module, rngs=nnx.Rngs(0)).lazy_init(X, *inputs)


def variables_of(bridge):
    kinds = {"params": nnx.Param, "batch_stats": nnx.BatchStat}
    return {name: nnx.to_pure_dict(nnx.state(bridge, kind)) for name, kind in kinds.items()}


def test_train_takes_linens_steps_and_holds_the_batch_statistics():
    module, optimizer, batch = Net([8]), optax.adamw(0.05, weight_decay=0.5), LOGS.batch()
    model, loss = bridged(module), obj.IPS()
    given = variables_of(model)
    trained = ocb.train(loss, model, batch, key=KEY, optimizer=optimizer, batch_size=None, steps=3).params

    @jax.jit
    def step(params, memory):
        gradient = jax.grad(
            lambda own: loss(lambda x: module.apply(given | {"params": own}, x), batch, KEY)[0]
        )
        updates, memory = optimizer.update(gradient(params), memory, params)
        return optax.apply_updates(params, updates), memory

    params, _ = step(*step(*step(given["params"], optimizer.init(given["params"]))))
    np.testing.assert_allclose(trained(X), module.apply(given | {"params": params}, X), atol=1e-4)
    jax.tree.map(np.testing.assert_array_equal, variables_of(trained)["batch_stats"], given["batch_stats"])
    assert model.to_nnx__rngs is not None


def test_a_loss_may_give_dropout_its_key_in_a_sweep_of_a_module_inside_another():
    def loss(model, batch, key, fixed):
        return jnp.mean(model.layers[0](batch.context, train=True, rngs=key) ** 2), {}

    def losses(key):
        options = {"optimizer": optax.sgd(0.0), "batch_size": None, "steps": 2}
        return ocb.train(loss, model, LOGS.batch(), key=key, **options).history["loss"]

    model = nnx.Sequential(bridged(Net([8])))
    assert len(np.unique(jax.vmap(losses)(jax.random.split(KEY)))) == 4


@pytest.mark.parametrize(
    "objective", [None, slow(obj.NearLogger(obj.DRODual(obj.ConvexSurrogate()), strength=1e-4))]
)
def test_it_learns_and_is_saved_with_its_certificate(objective, tmp_path):
    result = ocb.learn(LOGS, method=ocb.Holdout(model=bridged(Net([8])), objective=objective))
    true = (result.policy.probs(LOGS.context) * click_rates(LOGS.context)).sum(axis=1).mean()
    assert 0.5 < result.certificate.value < true
    ocb.save(path := tmp_path / "policy", result.policy)
    for skeleton in (bridged(Net([8])), nnx.eval_shape(lambda: bridged(Net([8])))):
        loaded = ocb.load(path, model=skeleton)
        assert loaded.certificate == result.certificate
        np.testing.assert_array_equal(loaded.probs(X), result.policy.probs(X))
    with pytest.raises(ValueError, match="other outputs"):
        ocb.load(path, model=bridged(Net([8], drops=True)))


def test_a_file_that_holds_a_bridges_keys_still_loads(tmp_path, monkeypatch):
    model = bridged(nn.Dense(3))
    with monkeypatch.context() as patch:
        patch.setattr(_own_modules, "without_bridge_keys", lambda module: module)
        ocb.save(tmp_path / "model", model)
    assert b"to_nnx__rngs" in (tmp_path / "model").read_bytes()
    np.testing.assert_array_equal(ocb.load(tmp_path / "model", model=model)(X), model(X))


def test_it_is_a_policy_a_logger_and_a_reward_model():
    model = bridged(module := Net([8]))
    probs = special.softmax(module.apply(variables_of(model), LOGS.context), axis=1)
    expected = ocb.certify(probs, LOGS).value
    assert ocb.certify(ocb.policies.Softmax(model), LOGS).value == pytest.approx(expected, abs=1e-4)
    near = obj.NearLogger(obj.IPS(), strength=1.0)
    assert near(model, LOGS.batch(), KEY, obj.Fixed(logger=model))[1]["squared_distance"] == 0
    predicted = ocb.fit_reward_model(LOGS, model=model)(LOGS.context)
    assert np.abs(predicted - click_rates(LOGS.context)).mean() < 0.2


def test_its_own_signature_says_whether_it_reads_action_features(tmp_path):
    features = np.random.default_rng(1).normal(size=(len(LOGS), 4, 3)).astype(np.float32)
    rate = special.expit(3 * np.einsum("nf,nkf->nk", LOGS.context, features))
    logs = play(
        np.random.default_rng(2), LOGS.context, rate, np.full(rate.shape, 0.25), action_features=features
    )
    model = bridged(OfPairs(), features[:20])
    assert reads_features(obj.DRODual().init(model, logs.batch()))
    assert not reads_features(bridged(Net([8])))
    policy = ocb.learn(logs, method=ocb.Holdout(model=model)).policy
    ocb.save(tmp_path / "policy", policy)
    loaded = ocb.load(tmp_path / "policy", model=model)
    assert loaded.certificate == policy.certificate
    assert (loaded.probs(LOGS.context, action_features=features) * rate).sum(axis=1).mean() > 0.8


@pytest.mark.slow
def test_it_is_a_recommenders_tower():
    items = np.float32(np.r_[np.eye(3), -np.eye(3)])
    best = (LOGS.context @ items.T).argmax(axis=1)[:, None]
    policy = ocb.learn_recommender(LOGS.context, items, best, tower=bridged(Net([16]))).policy
    assert np.mean(policy.recommend(LOGS.context, 1) == best) > 0.8


@pytest.mark.parametrize(
    ("mode", "cause"), [("drops", "Dropout_0 needs PRNG"), ("normalises", "batch_stats")]
)
def test_a_module_in_training_mode_is_refused(mode, cause):
    model = bridged(Net([8], **{mode: True}))
    with pytest.raises(ValueError, match=cause):
        ocb.learn(LOGS, method=ocb.Holdout(model=model))
    with pytest.raises(errors.FlaxError, match=cause):
        ocb.policies.Greedy(model).probs(X)


@pytest.mark.parametrize(
    "use",
    [
        lambda module: ocb.Holdout(model=module),
        lambda module: ocb.train(obj.IPS(), module, LOGS.batch(), key=KEY),
        lambda module: ocb.fit_reward_model(LOGS, model=module),
        ocb.policies.Softmax,
    ],
)
def test_a_bare_module_is_shown_the_bridge(use):
    with pytest.raises(ValueError, match=r"a Linen Dense holds no parameters: pass nnx\.bridge\.ToNNX"):
        use(nn.Dense(3))
