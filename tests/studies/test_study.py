import dataclasses
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import special, stats

import ocbjax as ocb
from ocbjax import environments, objectives, policies
from ocbjax.studies._ridge import cross_fitted

ENV = environments.embedded(6, n_clusters=3, spread=0.5, contexts=20, features=2)
MEAN, LOGGER = np.asarray(ENV.mean_reward, float), np.asarray(ENV.logging_probs, float)
SLOPES = np.random.default_rng(0).normal(size=(2, 6)).astype(np.float32)
TARGET = policies.Softmax(lambda context: context @ SLOPES)
IPS, CLUSTERS = {"ips": objectives.IPS()}, np.arange(6) % 3


def model(context):
    return jax.nn.sigmoid(-context @ SLOPES)


def logs_of_run(env, run, rows):
    batch = env.sample(jax.random.fold_in(jax.random.key(0), run), rows)
    slates = batch.slot_reward is not None
    return ocb.Logs(
        context=batch.context,
        action=batch.action,
        reward=batch.slot_reward if slates else batch.reward,
        log_propensity=batch.slot_log_propensity if slates else batch.log_propensity,
        space=batch.source.space,
        reward_range=(0, 1) if slates else batch.source.reward_range,
        logging_probs=batch.logging_probs,
        action_features=batch.features,
        exact_propensities=True,
    )


class Squared(objectives.Estimate):
    def terms(self, model, batch, fixed=None):
        probs = jax.nn.softmax(model(batch.context))[jnp.arange(len(batch.action)), batch.action]
        return probs**2 * batch.reward / jnp.exp(batch.log_propensity)


class InNumPy:
    def declare(self, weight_limit):
        return objectives.Declaration(name="in_numpy", uses_tables=False)

    def row_weights(self, log_prob, log_propensity):
        return np.exp(log_prob - log_propensity)

    def row_terms(self, rows):
        return np.sqrt(rows.w) * rows.reward


@pytest.mark.optimised
def test_ips_and_clipped_ips_have_their_closed_form_bias_and_variance():
    rows, runs, probs = 50, 4000, np.asarray(TARGET.probs(ENV.context), float)
    table = ocb.study(ENV, probs, {np.inf: objectives.IPS(), 2: objectives.IPS(clip=2)}, rows=rows, runs=runs)
    for clip, found in table.items():
        w = np.minimum(probs / LOGGER, clip)
        first, second = ((LOGGER * MEAN * w**power).sum(axis=1).mean() for power in (1, 2))
        bias, variance = first - (probs * MEAN).sum(axis=1).mean(), (second - first**2) / rows
        for figure, exact in (
            (found.bias, bias),
            (found.variance, variance),
            (found.mse, bias**2 + variance),
        ):
            assert abs(figure - exact) < 3 * figure.standard_error < 0.1 * max(abs(exact), variance**0.5)
        assert found.bias.standard_error == pytest.approx((variance / runs) ** 0.5, rel=0.05)
    assert table[2].bias < -10 * table[2].bias.standard_error


def test_the_standard_errors_are_the_spread_between_studies():
    found = [ocb.study(ENV, TARGET, IPS, rows=50, runs=256, seed=seed)["ips"] for seed in range(100)]
    for name in ("bias", "variance", "mse", "coverage", "width"):
        figures = [getattr(each, name) for each in found]
        assert np.mean([each.standard_error for each in figures]) == pytest.approx(np.std(figures), rel=0.25)


def test_the_estimates_are_those_of_evaluate_on_the_same_logs():
    named = {name: name for name in ("ips", "snips", "control_variate", "direct", "doubly_robust")} | {
        "shrunk": objectives.DoublyRobust(weight=lambda w: ocb.weights.shrink(w, 5.0), self_normalised=True),
        "mips": objectives.MIPS(clusters=CLUSTERS),
        "offcem": objectives.OffCEM(clusters=CLUSTERS),
        "convolution": objectives.PolicyConvolution(bandwidth=1.0),
        "own": Squared(),
    }
    table, logs = (
        ocb.study(ENV, TARGET, named, rows=60, runs=131, reward_model=model),
        logs_of_run(ENV, 130, 60),
    )
    assert not any("one by one" in note for note in table.notes)
    for name, estimator in named.items():
        report = ocb.evaluate(logs, TARGET, estimator=estimator, reward_model=model)
        assert table[name].estimates[130] == pytest.approx(report.value, rel=1e-4), name


@pytest.mark.slow
def test_the_estimates_on_slates_are_those_of_evaluate_and_unbiased():
    env = environments.slates(6, 2, contexts=20, features=2)
    target = policies.InSpace(lambda context: context @ SLOPES / 2, space=ocb.spaces.Slates(6, 2))
    named = {
        name: name for name in ("ips", "slate_cascade", "slate_independent", "slate_cascade_doubly_robust")
    }
    named["position"] = objectives.PositionBased([1, 0.5])

    def tails(context):
        return jnp.stack([model(context), model(context) / 2], axis=1)

    table, logs = (
        ocb.study(env, target, named, rows=60, runs=500, reward_model=tails),
        logs_of_run(env, 1, 60),
    )
    assert not any("one by one" in note for note in table.notes)
    for name, estimator in named.items():
        report = ocb.evaluate(logs, target, estimator=estimator, reward_model=tails)
        assert table[name].estimates[1] == pytest.approx(report.value, rel=1e-3), name
        assert abs(table[name].bias) < 3.5 * table[name].bias.standard_error, name


def test_an_estimator_in_numpy_runs_one_by_one_on_the_same_logs():
    table = ocb.study(ENV, TARGET, IPS | {"own": InNumPy()}, rows=60, runs=3)
    assert "one by one" in str(table)
    for name, estimator in (("ips", "ips"), ("own", InNumPy())):
        report = ocb.evaluate(logs_of_run(ENV, 2, 60), TARGET, estimator=estimator)
        assert table[name].estimates[2] == pytest.approx(report.value, rel=1e-5)


def test_the_intervals_are_the_normal_one_or_those_of_evaluate():
    logs, bound = [logs_of_run(ENV, run, 60) for run in range(4)], ocb.intervals.log_smoothing_lower
    terms = [
        each.reward * np.exp(TARGET.log_prob(each.context, each.action)) / each.propensity for each in logs
    ]
    normal = np.clip([stats.norm.interval(0.5, each.mean(), stats.sem(each)) for each in terms], 0, 1)
    reports = [ocb.evaluate(each, TARGET, interval=bound, delta=0.5) for each in logs]
    for interval, ends in ((None, normal), (bound, np.array([(each.lower, each.upper) for each in reports]))):
        found = ocb.study(ENV, TARGET, IPS, rows=60, runs=4, interval=interval, delta=0.5)["ips"]
        assert found.width == pytest.approx(np.diff(ends).mean(), rel=1e-4)
        assert found.coverage == np.mean((ends[:, 0] <= found.truth) & (found.truth <= ends[:, 1]))


def test_an_interval_that_fails_leaves_the_coverage_unknown():
    table = ocb.study(
        ENV, TARGET, {"snips": "snips"}, rows=60, runs=9, interval=ocb.intervals.log_smoothing_lower
    )
    assert np.isnan(table["snips"].coverage)
    assert "NaN for snips" in str(table)


@pytest.mark.parametrize("features", [ENV.action_features, None])
def test_the_default_reward_model_learns_and_never_sees_its_own_row(features):
    env = dataclasses.replace(ENV, action_features=features)
    batch, place = env._draw(jax.random.key(0), 4000)
    predicted = cross_fitted(batch)
    assert np.abs(predicted - MEAN[place]).mean() < 0.5 * np.abs(MEAN.mean() - MEAN).mean()
    other = cross_fitted(batch._replace(reward=batch.reward.at[::2].set(0)))
    np.testing.assert_array_equal(other[::2], predicted[::2])
    table = ocb.study(env, TARGET, IPS | {"dr": objectives.DoublyRobust()}, rows=200, runs=500)
    assert abs(table["dr"].bias) < 3 * table["dr"].bias.standard_error
    gain = table.difference("ips", "dr")
    assert gain == pytest.approx(table["ips"].mse - table["dr"].mse)
    assert gain > 3 * gain.standard_error


def test_an_environment_of_ones_own_may_have_other_rewards():
    class Shifted:
        def sample(self, key, rows):
            batch = ENV.sample(key, rows)
            source = dataclasses.replace(batch.source, reward_range=(-1.0, 3.0))
            return batch._replace(reward=4 * batch.reward - 1, source=source)

        def value(self, target):
            return 4 * ENV.value(target) - 1

    table = ocb.study(Shifted(), TARGET, IPS | {"dr": "doubly_robust"}, rows=60, runs=2, reward_model=model)
    for name, estimator in (("ips", "ips"), ("dr", "doubly_robust")):
        report = ocb.evaluate(logs_of_run(Shifted(), 1, 60), TARGET, estimator=estimator, reward_model=model)
        assert table[name].estimates[1] == pytest.approx(report.value, rel=1e-4)


def test_other_runs_seeds_and_loggers_compile_nothing(compilations):
    few = ocb.study(ENV, LOGGER, IPS, rows=50, runs=10)
    other = dataclasses.replace(ENV, logging_probs=np.full((20, 6), 1 / 6))
    compilations.clear()
    many = ocb.study(ENV, LOGGER, {"again": objectives.IPS()}, rows=50, runs=1000)
    ocb.study(other, LOGGER, IPS, rows=50, seed=1)
    assert not compilations
    np.testing.assert_array_equal(many["again"].estimates[:10], few["ips"].estimates)


def test_a_function_of_ones_own_is_read_anew():
    scale = [1.0]
    named = {"scaled": objectives.IPS(weight=lambda w: scale[0] * w)}
    before = ocb.study(ENV, TARGET, named, rows=50, runs=2)["scaled"].estimates
    scale[0] = 0.5
    np.testing.assert_allclose(ocb.study(ENV, TARGET, named, rows=50, runs=2)["scaled"].estimates, before / 2)


def test_a_sweep_is_a_study_for_each_value():
    alone = ocb.study(ENV, TARGET, IPS, rows=50, runs=20)["ips"].mse
    assert ocb.study(ENV, TARGET, IPS, runs=20, sweep={"rows": np.array([10, 50])})["ips", 50].mse == alone
    envs = {"other": environments.synthetic(6, contexts=20, features=2), "ours": ENV}
    for setting, target in ((envs.get, TARGET), (lambda name: {"env": envs[name], "target": TARGET}, None)):
        table = ocb.study(setting, target, IPS, rows=50, runs=20, sweep={"world": envs})
        assert table["ips", "ours"].mse == alone != table["ips", "other"].mse


def test_learners_are_compared_by_their_true_value_on_the_same_logs():
    seen = []

    def fixed(logs, key):
        seen.append(logs.action)
        return TARGET

    def best(logs, key):
        return policies.Greedy(
            lambda context: context @ ENV.action_features[:, 1:].T + ENV.action_features[:, :1].T
        )

    table = ocb.study(ENV, None, {"fixed": fixed, "best": ocb.Holdout(learner=best)}, rows=2000, runs=2)
    np.testing.assert_array_equal(seen[1], logs_of_run(ENV, 1, 2000).action)
    assert table["fixed"].value == pytest.approx(ENV.value(TARGET))
    assert np.isnan(table["fixed"].certified)
    assert table["best"].value == pytest.approx(MEAN.max(axis=1).mean())
    assert table["best"].value - 0.15 < table["best"].certified < table["best"].value
    assert table["best"].coverage == 1


def test_the_table_prints_converts_and_plots_with_names_as_text():
    name = "<b>$x$\x1b"
    table = ocb.study(ENV, TARGET, {name: "ips"}, runs=20, sweep={"rows": [10, 50]})
    mse = pickle.loads(pickle.dumps(table))[name, 50].mse
    assert isinstance(mse, float)
    assert f"{mse:.3g} ± {mse.standard_error:.2g}" in str(table).splitlines()[3]
    assert "\x1b" not in str(table)
    assert r"&lt;b&gt;$x$\x1b" in table._repr_html_()
    frame = pd.DataFrame(table.records())
    assert frame.loc[1, ["rows", "name", "mse", "mse_se"]].tolist() == [50, name, mse, mse.standard_error]
    ax = ocb.plots.study(table, ax=Figure().subplots())
    assert ax.lines[0].get_xydata().tolist() == [[10, table[name, 10].mse], [50, mse]]
    assert ax.get_legend().get_texts()[0].get_text() == r"<b>\$x\$\x1b"
    single = ocb.study(ENV, TARGET, IPS, rows=50, runs=20)
    assert ocb.plots.study(single, "bias", ax=Figure().subplots()).lines[0].get_xdata() == [
        single["ips"].bias
    ]
    with pytest.raises(ValueError, match="figure must be one of bias, variance"):
        ocb.plots.study(single, "value")
    with pytest.raises(KeyError, match="not in this study"):
        table[name]


SLATES = {"env": environments.slates(6, 2, contexts=20, features=2), "target": special.softmax(MEAN, axis=1)}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"env": MEAN}, "env must have the methods sample and value"),
        ({"target": LOGGER[:3]}, "target must have mean_reward's shape"),
        ({"target": None}, "with no target, 'ips' must be a learner"),
        ({"target": None, "reward_model": MEAN}, "reward_model is for estimators"),
        ({"estimators": [objectives.IPS()]}, "estimators must be a dict"),
        ({"estimators": {"a": objectives.IPS}}, "'a' must be an estimator"),
        ({"estimators": {"a": ocb.Holdout()}}, "give None as the target"),
        ({"estimators": {"a": objectives.MIPS(likelihood=MEAN)}}, "every run draws its own"),
        ({"estimators": {"a": objectives.Cascade()}}, "needs an environment of slates"),
        ({"estimators": {"a": objectives.IPS(weight=lambda w: w * jnp.nan)}}, "of 'a'.* must be finite"),
        (SLATES | {"estimators": {"a": "doubly_robust"}}, "which slates lack"),
        (SLATES | {"estimators": {"a": "slate_pseudo_inverse"}}, "draws the slots independently"),
        (SLATES | {"estimators": {"a": "slate_cascade_doubly_robust"}}, "needs a reward_model"),
        ({"reward_model": MEAN[:, :2]}, r"reward_model must give shape \(20, 6\)"),
        ({"interval": "betting"}, "interval must be a function"),
        ({"runs": 1}, "runs must be an integer of at least 2"),
        ({"rows": 10.5}, "rows must be an integer"),
        ({"delta": 1}, "delta must be in"),
        ({"sweep": {"rows": []}}, "sweep must hold one name"),
        ({"sweep": {"temperature": [1]}}, "unless env is a function of it"),
        ({"env": lambda value: {"environment": ENV}, "sweep": {"a": [1]}}, "each key of the dict"),
    ],
)
def test_bad_input_is_named(changes, message):
    with pytest.raises(ValueError, match=message):
        ocb.study(**{"env": ENV, "target": TARGET, "estimators": IPS, "rows": 50, "runs": 2} | changes)
