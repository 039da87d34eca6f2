import os
import pathlib
import signal
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from support import bandit_logs

import ocbjax as ocb
from ocbjax.training import _checkpoints, _loop, _minibatches

LOGS = bandit_logs(300)
OPTIMIZER = optax.chain(optax.add_noise(0.01, 0.5, 0), optax.adam(0.05))  # its state holds a key


def noisy_loss(weights, batch, key, fixed):
    error = batch.context @ weights - batch.reward + fixed * jax.random.normal(key, batch.reward.shape)
    return jnp.mean(error**2), {"largest/error": error.max()}


def run(batch=None, **options):
    defaults = {"key": jax.random.key(0), "fixed": 0.1, "optimizer": OPTIMIZER, "batch_size": 32}
    options = defaults | {"steps": 20, "check_every": 5} | options
    return ocb.train(noisy_loss, np.zeros(3), batch or LOGS.batch(), **options)


def assert_identical(got, expected):
    assert jax.tree.structure(got) == jax.tree.structure(expected)
    for ours, theirs in zip(jax.tree.leaves(got), jax.tree.leaves(expected), strict=True):
        np.testing.assert_array_equal(ours, theirs)


@pytest.fixture
def stretches(monkeypatch):
    """The first step of each stretch that is computed. Ctrl-C strikes when there are `limit` of them."""

    class Stretches(list):
        limit = None

    seen, advance = Stretches(), _loop._Stepper.advance

    def watched(self, state, fixed, start, stop):
        if stop - start > 2:  # not the steps that identify a run
            if len(seen) == seen.limit:
                seen.limit = None
                raise KeyboardInterrupt
            seen.append(start)
        return advance(self, state, fixed, start, stop)

    monkeypatch.setattr(_loop._Stepper, "advance", watched)
    return seen


@pytest.mark.slow
@pytest.mark.skipif(os.name != "posix", reason="needs SIGKILL")
def test_a_run_killed_while_it_saves_resumes_to_the_same_result(tmp_path, stretches):
    script = f"""
import os, signal, sys
sys.path[:0] = {[str(folder) for folder in pathlib.Path(__file__).parents[:2]]!r}
import conftest, test_checkpoints

def kill_before_the_third_commit(event, arguments):
    if event == "os.rename" and "step_15" in str(arguments[0]):
        os.kill(os.getpid(), signal.SIGKILL)

sys.addaudithook(kill_before_the_third_commit)
test_checkpoints.run(checkpoint={str(tmp_path)!r})
"""
    killed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert killed.returncode == -signal.SIGKILL, killed.stderr
    resumed = run(checkpoint=tmp_path)
    assert stretches == [10, 15]
    assert_identical(resumed, run())
    assert [path.name for path in tmp_path.iterdir()] == ["ocbjax_step_20"]


@pytest.mark.parametrize("kind", ["memory", "stream", "mesh"])
def test_ctrl_c_keeps_the_last_checkpoint_and_callbacks_see_every_check(tmp_path, stretches, mesh, kind):
    def attempt(**options):
        noise, seen = iter(np.linspace(1, 0, 4)), []
        stream = ocb.LogStream([lambda: LOGS, lambda: bandit_logs(100, 1)])
        trained = run(
            stream.batch() if kind == "stream" else None,
            mesh=mesh if kind == "mesh" else None,
            refresh=lambda weights, fixed: float(next(noise)),
            validate=lambda weights: seen.append(weights) or -abs(len(seen) - 2),
            **options,
        )
        return trained, seen

    stretches.limit = 3
    with pytest.raises(KeyboardInterrupt):
        attempt(checkpoint=tmp_path)
    resumed = attempt(checkpoint=tmp_path)
    assert (stretches, resumed[0].step) == ([0, 5, 10, 15], 5)
    assert_identical(resumed, attempt())


def test_learn_resumes_to_the_same_policy_and_certificate(tmp_path, stretches):
    method = ocb.PacBayes(prior="learned", steps=15)
    expected, whole = ocb.learn(LOGS, method=method), list(stretches)
    stretches.clear()
    stretches.limit = 7
    with pytest.raises(KeyboardInterrupt):
        ocb.learn(LOGS, method=method, checkpoint=tmp_path)
    resumed = ocb.learn(LOGS, method=method, checkpoint=tmp_path)
    assert stretches == whole
    assert resumed.certificate == expected.certificate
    assert_identical(resumed.policy.model, expected.policy.model)
    # Another split would put trained rows under the bound.
    with pytest.raises(ValueError, match="other data or settings"):
        ocb.learn(LOGS, method=method, checkpoint=tmp_path, seed=1)


def test_another_run_s_checkpoint_is_refused_and_kept(tmp_path):
    (tmp_path / "3").mkdir()
    expected, batch = run(checkpoint=tmp_path), LOGS.batch()
    changes = [
        {"batch": batch._replace(reward=batch.reward.at[7].add(0.5))},
        {"batch": batch._replace(action=batch.action.at[7].add(1))},
        {"key": jax.random.key(1)},
        {"fixed": 0.3},
        {"steps": 25},
        {"optimizer": optax.chain(optax.add_noise(0.01, 0.5, 0), optax.adam(0.06))},
    ]
    for change in changes:
        with pytest.raises(ValueError, match="other data or settings"):
            run(checkpoint=tmp_path, **change)
    assert_identical(run(checkpoint=tmp_path), expected)
    assert (tmp_path / "3").exists()


def test_a_checkpoint_of_format_1_resumes_though_its_minibatches_were_others(tmp_path, monkeypatch):
    with monkeypatch.context() as earlier:
        earlier.setattr(_checkpoints, "_FORMAT", 1)
        earlier.setattr(_minibatches, "hashed", lambda seed, number: seed + number)
        jax.clear_caches()
        expected = run(checkpoint=tmp_path)
    jax.clear_caches()
    assert not np.allclose(run().params, expected.params)
    assert_identical(run(checkpoint=tmp_path), expected)
    with pytest.raises(ValueError, match="other data or settings, or from an older ocbjax"):
        run(LOGS.batch()._replace(context=LOGS.context[::-1]), checkpoint=tmp_path)


def test_options_that_act_only_after_the_first_steps_are_noticed(tmp_path):
    def train(clip, unused):
        options = {"key": jax.random.key(0), "steps": 1, "fixed": ocb.objectives.Fixed(logger=unused)}
        loss = ocb.objectives.IPS(clip=clip)
        ocb.train(loss, ocb.models.Linear(3, 3), LOGS.batch(), checkpoint=tmp_path, **options)

    train(100.0, 1.0)
    for changed in ((50.0, 1.0), (100.0, 2.0)):
        with pytest.raises(ValueError, match="other data or settings"):
            train(*changed)


def test_a_loss_that_turns_nan_saves_nothing_more(tmp_path):
    noise = iter([0.1, 0.1, np.nan])
    with pytest.raises(FloatingPointError, match="the loss is nan at step 11"):
        run(checkpoint=tmp_path, refresh=lambda *_: next(noise))
    assert {path.name for path in tmp_path.iterdir()} == {"ocbjax_step_5", "ocbjax_step_10"}


def test_a_loss_that_turns_nan_yields_no_certificate():
    def runaway(model, batch, key, fixed):
        return jnp.sqrt(0.1 - model.bias[0] + model(batch.context).sum() * 0), {}

    method = ocb.Holdout(objective=runaway, model="linear", imitate=False, learning_rate=0.5)
    with pytest.raises(FloatingPointError, match="the loss is nan"):
        ocb.learn(LOGS, method=method)
