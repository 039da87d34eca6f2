import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from support import bandit_logs

import ocbjax as ocb

BATCH = bandit_logs(200).batch()


def ridge(weights, batch, key, strength):
    return jnp.mean((batch.context @ weights - batch.reward) ** 2) + strength * weights @ weights, {}


def run(seed, learning_rate, strength, **options):
    options |= {"key": jax.random.key(seed), "optimizer": optax.sgd(learning_rate), "fixed": strength}
    return ocb.train(ridge, jnp.ones(3), BATCH, batch_size=32, steps=22, check_every=5, **options)


CHECKS = {"validate": lambda weights: -jnp.abs(weights.sum() - 1), "refresh": lambda _, fixed: fixed / 2}


@pytest.mark.parametrize("options", [{}, CHECKS])
def test_a_sweep_is_one_program_that_equals_its_runs(compilations, options):
    grid = np.array([0, 1, 1]), np.float32([0.1, 0.1, 0.03]), np.float32([0, 0.5, 1])
    swept = jax.jit(jax.vmap(lambda *point: run(*point, **options)))(*grid)
    assert len(compilations) == 1
    for place, point in enumerate(zip(*grid, strict=True)):
        alone = run(*point, **options)
        for ours, theirs in zip(jax.tree.leaves(swept), jax.tree.leaves(alone), strict=True):
            np.testing.assert_allclose(ours[place], theirs, rtol=1e-4, atol=1e-6)


def test_a_run_that_diverges_is_nan_and_spares_the_others():
    params = jax.vmap(lambda rate: run(0, rate, 0.0, **CHECKS).params)(jnp.array([0.1, 1e4]))
    assert np.isfinite(params[0]).all()
    assert np.isnan(params[1]).all()
    with pytest.raises(ValueError, match="log_prob"):
        ocb.certify(ocb.policies.Greedy(lambda context: context * params[1:]), bandit_logs(50))


def test_what_needs_the_host_is_refused(tmp_path):
    with pytest.raises(ValueError, match="do not work under vmap"):
        jax.vmap(lambda rate: run(0, rate, 0.0, checkpoint=tmp_path))(jnp.ones(2))


@pytest.mark.slow
def test_sixteen_penalties_compile_once_and_equal_their_runs(compilations):
    start, optimizer, key = ocb.models.Linear(3, 3), optax.sgd(0.5), jax.random.key(0)

    def trained(strength):
        loss = ocb.objectives.KLPenalty(ocb.objectives.IPS(clip=1 + strength), strength=strength)
        return ocb.train(loss, start, BATCH, key=key, optimizer=optimizer, batch_size=None, steps=10).params

    strengths = np.linspace(0.1, 1.6, 16, dtype=np.float32)
    compilations.clear()
    swept = jax.jit(jax.vmap(trained))(strengths).kernel[...]
    assert len(compilations) == 1
    np.testing.assert_allclose(swept, [trained(float(each)).kernel[...] for each in strengths], atol=1e-5)
    np.testing.assert_allclose(jax.vmap(trained)(strengths).kernel[...], swept, atol=1e-5)
    assert np.abs(swept[0] - swept[-1]).max() > 0.01
