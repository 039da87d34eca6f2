"""Four simulated devices must give what one device gives."""

import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from support import bandit_logs

import ocbjax as ocb
from ocbjax import _devices
from ocbjax.training import _steps

KEY = jax.random.key(0)
LOGS = bandit_logs(1003)  # which four does not divide


@pytest.fixture
def scans(monkeypatch):
    """The arguments of every compiled stretch of training."""
    calls, scan = [], _steps.scan_steps
    monkeypatch.setattr(_steps, "scan_steps", lambda *given: calls.append(given) or scan(*given))
    return calls


def devices_of(scans):
    return {len(leaf.sharding.device_set) for given in scans for leaf in jax.tree.leaves(given[4].data)}


def assert_close(got, expected, tolerance=1e-5):
    for ours, theirs in zip(jax.tree.leaves(got), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance)


def robust_loss(model, batch, key, fixed):
    """It couples all the rows, so an average of each device's gradient would be wrong."""
    log_prob = ocb.policies.Softmax(model).log_prob(batch.context, batch.action)
    terms = ocb.estimators.snips(jnp.exp(log_prob - batch.log_propensity), batch.reward)
    return -terms.mean() + fixed * terms.std(), {}


def test_a_full_batch_step_follows_the_gradient(mesh):
    model = ocb.models.Linear(3, 3)
    gradient = jax.grad(lambda model: robust_loss(model, LOGS.batch(), KEY, 0.5)[0])(model)
    options = {"key": KEY, "fixed": 0.5, "optimizer": optax.sgd(1.0), "batch_size": None, "steps": 1}
    trained = ocb.train(robust_loss, model, LOGS.batch(), mesh=mesh, **options)
    assert_close(trained.params, jax.tree.map(jnp.negative, gradient))


@pytest.mark.parametrize("shape", [None, (2, 2)])
def test_minibatches_are_those_of_one_device_and_no_device_gets_all_rows(mesh, scans, shape):
    mesh = jax.make_mesh(shape, ("a", "b"), devices=jax.devices("cpu")) if shape else mesh
    options = {"key": KEY, "fixed": 0.5, "batch_size": 50, "steps": 45, "check_every": 15}
    split = ocb.train(robust_loss, ocb.models.Linear(3, 3), LOGS.batch(), mesh=mesh, **options)
    assert scans[0][4].data.context.addressable_shards[0].data.shape == (251, 3)
    assert (
        "[1004"
        not in jax.jit(_steps.scan_steps, static_argnums=(0, 1, 2)).lower(*scans[0]).compile().as_text()
    )
    alone = ocb.train(robust_loss, ocb.models.Linear(3, 3), LOGS.batch(), **options)
    assert_close((split.params, split.history), (alone.params, alone.history), 1e-4)


def test_any_columns_and_fewer_rows_than_devices(mesh):
    def record(params, batch, key, fixed):
        return params**2, batch

    batch = {"flag": np.array([True, False, True]), "none": np.zeros((3, 0)), "id": np.arange(3)}
    alone, split = (
        ocb.train(record, 0.0, batch, key=KEY, batch_size=2, steps=4, mesh=m) for m in (None, mesh)
    )
    assert_close(split.history, alone.history, 0)


def test_a_second_call_compiles_nothing(mesh, compilations):
    options = {"key": KEY, "fixed": 0.5, "batch_size": 32, "steps": 6, "check_every": 2, "mesh": mesh}
    ocb.train(robust_loss, ocb.models.Linear(3, 3), LOGS.batch(), **options)
    assert compilations.count("jit(scan_steps)") == 1
    compilations.clear()
    ocb.train(robust_loss, ocb.models.Linear(3, 3), LOGS.batch(), **options)
    assert compilations == []


def test_certify_and_evaluate_split_the_rows(mesh):
    seen = []

    def scores(context):
        seen.append((len(context), len(context.sharding.device_set)))
        return 2 * context

    policy = ocb.policies.Softmax(scores)
    certificate, report = ocb.certify(policy, LOGS, mesh=mesh), ocb.evaluate(LOGS, policy, mesh=mesh)
    assert {devices for rows, devices in seen if rows > 1} == {4}
    probs = jax.nn.softmax(2 * LOGS.context)
    assert certificate.value == pytest.approx(ocb.certify(probs, LOGS).value, rel=1e-6)
    assert certificate.improvement == pytest.approx(ocb.certify(probs, LOGS).improvement, rel=1e-5)
    assert report.upper == pytest.approx(ocb.evaluate(LOGS, probs).upper, rel=1e-6)


@pytest.mark.parametrize(
    "method",
    [
        ocb.Holdout(model="linear", objective=ocb.objectives.WeightedLikelihood(), steps=40, explore=0.1),
        ocb.PacBayes(prior=np.zeros((3, 3)), steps=40),
    ],
)
def test_learn_gives_the_one_device_certificate(mesh, scans, method):
    split = ocb.learn(LOGS, method=method, mesh=mesh)
    assert devices_of(scans) == {4}
    alone = ocb.learn(LOGS, method=method)
    assert_close(split.policy.model, alone.policy.model, 1e-3)
    assert split.certificate.value == pytest.approx(alone.certificate.value, abs=1e-4)
    assert split.policy.certificate == split.certificate


@pytest.mark.slow
def test_the_recommender_trains_alike(mesh, scans):
    rng = np.random.default_rng(0)
    items = rng.normal(size=(60, 4)).astype(np.float32)
    contexts = rng.normal(size=(400, 4)).astype(np.float32)
    relevant = (contexts[:, ::-1] @ items.T).argsort(axis=1)[:, -3:]
    split = ocb.learn_recommender(contexts, items, relevant, steps=20, mesh=mesh)
    assert devices_of(scans) == {4}
    alone = ocb.learn_recommender(contexts, items, relevant, steps=20)
    assert_close(split.stages[0].history, alone.stages[0].history, 1e-3)
    assert split.validation_reward == pytest.approx(alone.validation_reward, abs=0.02)


@pytest.mark.slow
def test_blo_and_blob_train_alike(mesh, scans):
    rng = np.random.default_rng(0)
    is_ad = rng.random(600) < 0.5
    events = ocb.Events(
        user=rng.integers(30, size=600), item=rng.integers(8, size=600), is_ad=is_ad,
        click=is_ad & (rng.random(600) < 0.3), n_items=8, time=np.arange(600),
    )  # fmt: skip

    def fit(**options):
        return ocb.fit_blob(
            events, organic=ocb.fit_blo(events, dim=2, steps=10, **options), steps=10, **options
        )

    split = fit(mesh=mesh)
    assert devices_of(scans) == {4}
    assert_close(split.embeddings, fit().embeddings, 1e-3)


def test_a_device_without_float64_leaves_the_bound_to_the_host(monkeypatch):
    expected = ocb.certify(np.full(len(LOGS), 0.3), LOGS)
    monkeypatch.setattr(jax, "default_backend", lambda: "tpu")
    with jax.default_device(jax.devices()[-1]), _devices.float64():
        third = jnp.ones(()) / 3
    assert (third.dtype, third.device) == (np.float64, jax.devices("cpu")[0])
    assert ocb.certify(np.full(len(LOGS), 0.3), LOGS).value == pytest.approx(expected.value, rel=1e-12)


def test_staging_works_with_no_cpu_backend():
    """As under JAX_PLATFORMS=cuda: the only back end is the CPU's, under another name."""
    script = """
import jax
from jax.extend import backend
from jaxlib import xla_client
backend.register_backend_factory("other", xla_client.make_cpu_client)
jax.config.update("jax_platforms", "other")
from ocbjax import _devices
with _devices.on_host():
    assert jax.device_put(3.0) == 3
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_list_of_devices_is_not_a_mesh():
    with pytest.raises(ValueError, match=r"mesh must be a jax\.sharding\.Mesh"):
        ocb.learn(LOGS, mesh=jax.devices())
