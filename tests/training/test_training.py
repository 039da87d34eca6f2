import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx

import ocbjax as ocb
from ocbjax.training import _progress, annealed_adam

KEY = jax.random.key(0)
X = np.random.default_rng(0).normal(size=(200, 3)).astype(np.float32)
Y = (X @ [1.0, -2.0, 0.5] + np.random.default_rng(1).normal(size=200)).astype(np.float32)
SGD = optax.sgd(0.1)


def squared_error(weights, batch, key, fixed):
    error = batch["x"] @ weights - batch["y"]
    return jnp.mean(error**2), {"bias": error.mean(), "draw": jax.random.uniform(key)}


def fit(**options):
    return ocb.train(squared_error, np.zeros(3), {"x": X, "y": Y}, **{"key": KEY} | options)


def test_full_batch_steps_match_a_numpy_loop():
    weights, losses = np.zeros(3), []
    for _ in range(7):
        losses.append(np.mean((X @ weights - Y) ** 2))
        weights -= 0.1 * 2 * X.T @ (X @ weights - Y) / len(X)
    trained = fit(optimizer=SGD, batch_size=None, steps=7, check_every=3)
    np.testing.assert_allclose(trained.params, weights, rtol=1e-5)
    np.testing.assert_allclose(trained.history["loss"], losses, rtol=1e-5)
    assert trained.step == len(set(trained.history["draw"])) == 7


def test_an_optimiser_with_a_line_search_reaches_least_squares():
    trained = fit(optimizer=optax.lbfgs(), batch_size=None, steps=20)
    np.testing.assert_allclose(trained.params, np.linalg.lstsq(X, Y)[0], atol=1e-3)


def test_a_failed_line_search_takes_no_step():
    def misleading(weights, batch, key, fixed):
        loss, _ = squared_error(weights, batch, key, fixed)
        return 2 * jax.lax.stop_gradient(loss) - loss, {}

    options = {"key": KEY, "optimizer": optax.lbfgs(), "batch_size": None, "steps": 5}
    trained = ocb.train(misleading, np.zeros(3), {"x": X, "y": Y}, **options)
    np.testing.assert_allclose(trained.params, 0, atol=1e-3)


def test_refresh_runs_an_outer_iteration():
    def distance(position, batch, key, goal):
        return (position - goal) ** 2, {}

    options = {"key": KEY, "optimizer": optax.lbfgs(), "steps": 12, "check_every": 3}
    trained = ocb.train(distance, 0.0, np.zeros(1), refresh=lambda position, _: position + 1, **options)
    assert trained.params == pytest.approx(4, abs=1e-4)


def test_an_optimiser_that_accumulates_gradients():
    accumulated = fit(optimizer=optax.MultiSteps(SGD, 2), batch_size=100, steps=6)
    np.testing.assert_allclose(
        accumulated.params, fit(optimizer=SGD, batch_size=None, steps=3).params, rtol=1e-5
    )


def test_annealed_adam_follows_optax_and_compiles_once_for_all_settings(compilations):
    expected = fit(optimizer=optax.adam(optax.cosine_decay_schedule(0.1, 30)), steps=30, check_every=10)
    fit(optimizer=annealed_adam(0.5, 20), steps=20, check_every=10)
    compilations.clear()
    got = fit(optimizer=annealed_adam(0.1, 30), steps=30, check_every=10)
    assert compilations == []
    np.testing.assert_allclose(got.params, expected.params, rtol=1e-4)


def test_the_result_depends_on_the_key_and_not_on_the_checks():
    often, seldom = (fit(batch_size=16, steps=50, check_every=every).params for every in (7, 50))
    np.testing.assert_allclose(often, seldom, rtol=1e-6)
    assert not np.allclose(often, fit(batch_size=16, steps=50, check_every=7, key=jax.random.key(1)).params)


@pytest.mark.parametrize("rows", [40, 37])
def test_each_epoch_visits_every_row_in_new_batches(rows):
    def record(params, batch, key, fixed):
        return params**2, {"rows": batch}

    epochs = (
        ocb.train(record, 0.0, np.arange(rows), key=KEY, batch_size=8, epochs=3)
        .history["rows"]
        .reshape(3, 5, 8)
    )
    assert all(set(epoch.ravel()) == set(range(rows)) for epoch in epochs)
    assert len({frozenset(batch) for batch in epochs.reshape(15, 8)}) == 15


def test_batches_of_sorted_rows_vary_as_independent_draws_do():
    """Runs of 50 rows share a value, as a user's rows do."""

    def record(params, batch, key, fixed):
        return params**2, {"mean": batch.mean()}

    rows = np.repeat(np.random.default_rng(0).normal(size=400), 50)
    means = ocb.train(record, 0.0, rows, key=KEY, batch_size=64, steps=4000).history["mean"]
    assert means.std() == pytest.approx(rows.std() / 64**0.5, rel=0.1)
    assert abs(np.corrcoef(means[1:], means[:-1])[0, 1]) < 0.06


def test_somewhat_fewer_rows_share_the_program_and_see_no_padding(compilations):
    def record(params, batch, key, fixed):
        return params**2, {"rows": batch}

    def rows_seen(rows):
        return set(ocb.train(record, 0.0, 1 + np.arange(rows), key=KEY, batch_size=8).history["rows"].ravel())

    assert rows_seen(200) == set(range(1, 201))
    compilations.clear()
    assert rows_seen(90) == set(range(1, 91))
    assert compilations == []


def test_long_stretches_see_the_minibatches_of_single_steps():
    single, long = (fit(batch_size=48, steps=200, check_every=every).history for every in (1, 131))
    np.testing.assert_array_equal(long["draw"], single["draw"])
    np.testing.assert_allclose(long["bias"], single["bias"], atol=1e-5)


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="an accelerator finishes its block")
@pytest.mark.parametrize("wrap", [lambda run: run, jax.jit])
@pytest.mark.parametrize("steps", [1, 300])
def test_a_cpu_runs_no_spare_steps(wrap, steps):
    calls = []

    def counted(params, batch, key, fixed):
        jax.debug.callback(lambda: calls.append(1))
        return params**2, {}

    wrap(lambda: ocb.train(counted, 0.0, X, key=KEY, batch_size=8, steps=steps, check_every=256).params)()
    jax.effects_barrier()
    assert len(calls) == steps


def test_a_run_has_a_gradient():
    def end(start):
        options = {"key": KEY, "optimizer": optax.sgd(0.01), "batch_size": 8, "steps": 67}
        return ocb.train(lambda x, *_: (x**2, {}), start, X, **options).params

    assert jax.grad(end)(1.0) == pytest.approx(0.98**67, rel=1e-4)


def test_a_second_call_compiles_nothing(compilations):
    fit(batch_size=32, steps=45, check_every=10)
    assert compilations.count("jit(scan_steps)") == 1
    compilations.clear()
    fit(batch_size=32, steps=73, check_every=10, key=KEY)
    assert compilations == []


def test_trains_a_module_and_leaves_it_and_fixed_alone():
    def loss(model, batch, key, fixed):
        return jnp.mean((model(batch)[:, 0] - fixed * jnp.abs(batch[:, 0])) ** 2), {}

    model = ocb.models.MLP(3, 1, hidden=(16,), rngs=nnx.Rngs(0))
    trained = ocb.train(loss, model, X, fixed=2.0, key=KEY)
    np.testing.assert_allclose(trained.params(X)[:, 0], 2 * np.abs(X[:, 0]), atol=0.1)
    assert (model(X) == 0).all()


def test_validation_keeps_the_best_and_patience_stops():
    scores = iter([0.0, 1.0, 3.0, 2.0, np.nan, 9.0])
    trained = fit(optimizer=SGD, steps=30, check_every=3, validate=lambda _: next(scores), patience=2)
    assert (trained.step, len(trained.history["loss"]), list(trained.validation)) == (6, 12, [0, 3, 6, 9, 12])
    np.testing.assert_array_equal(trained.params, fit(optimizer=SGD, steps=6, check_every=3).params)


def test_validation_can_keep_the_start():
    trained = fit(optimizer=SGD, steps=6, check_every=3, validate=lambda weights: -np.abs(weights).sum())
    assert trained.step == 0
    assert (trained.params == 0).all()


def test_a_diverging_loss_stops_the_run():
    with pytest.raises(FloatingPointError, match=r"the loss is inf at step \d+"):
        fit(optimizer=optax.sgd(1e3), steps=100)


@pytest.mark.parametrize(
    ("terminal", "quiet_seconds", "progress", "shown"),
    [
        ("1", 0, None, True),
        ("1", 1e9, None, False),
        ("0", 0, None, False),
        ("1", 0, False, False),
        ("0", 1e9, True, True),
    ],
)
def test_the_bar_shows_on_long_watched_runs(capsys, monkeypatch, terminal, quiet_seconds, progress, shown):
    monkeypatch.setenv("TTY_COMPATIBLE", terminal)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(_progress, "_QUIET_SECONDS", quiet_seconds)
    fit(optimizer=SGD, steps=6, check_every=3, progress=progress)
    printed = capsys.readouterr()
    assert printed.out == ""
    assert ("training" in printed.err) == shown


@pytest.mark.parametrize(
    ("loss", "params", "batch", "options", "message"),
    [
        (squared_error, np.zeros(3), {"x": X, "y": Y[:5]}, {}, "same number of rows"),
        (squared_error, np.zeros(3, int), {"x": X, "y": Y}, {}, "has no gradient"),
        (squared_error, np.zeros(3), {"x": X, "y": Y}, {"steps": 1, "epochs": 1}, "not both"),
        (squared_error, np.zeros(3), {"x": X, "y": Y}, {"patience": 1}, "needs validate"),
        (lambda params, *_: params**2, 0.0, X, {}, r"must return \(scalar, metrics\)"),
    ],
)
def test_mistakes_are_explained(loss, params, batch, options, message):
    with pytest.raises(ValueError, match=message):
        ocb.train(loss, params, batch, key=KEY, **options)


@pytest.mark.parametrize("batch_size", [1, 2, 8])
def test_small_batches_do_not_walk_along_sorted_rows(batch_size):
    def record(params, rows, key, fixed):
        return params**2, {"rows": rows}

    rows = np.arange(2000, dtype=np.float32)
    seen = ocb.train(record, 0.0, rows, key=jax.random.key(0), batch_size=batch_size, epochs=1).history[
        "rows"
    ]
    assert sorted(seen.ravel()) == sorted(rows)
    means = seen.mean(axis=1)
    assert abs(np.corrcoef(means[:-1], means[1:])[0, 1]) < 0.2
