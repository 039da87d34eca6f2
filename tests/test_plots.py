import io
import sys

import jax
import jax.numpy as jnp
import matplotlib
import numpy as np
import optax
import pytest
from matplotlib import pyplot

import ocbjax as ocb
from ocbjax import plots


@pytest.fixture(autouse=True)
def _no_windows():
    matplotlib.use("agg")
    yield
    pyplot.close("all")


def report(value=0.5, lower=0.4, upper=0.7, *, finite_sample=True, delta=0.05):
    weights = {"effective_sample_size": 9.0, "mean_weight": 1.0, "max_weight": 2.0}
    names = {"estimator": "ips", "interval": "betting", "rows": 10, "group_limit": None, "notes": ()}
    ends = {"value": value, "lower": lower, "upper": upper}
    return ocb.Report(**ends, **weights, **names, finite_sample=finite_sample, delta=delta)


def certificate(value=0.6, logger_value=0.3):
    return ocb.Certificate(
        value=value, improvement=0.1, delta=0.1, bound="betting", rows=10, logger_value=logger_value
    )


def run(loss=(3.0, 2.0, 1.0), validation=None, **metrics):
    return ocb.Trained(None, {"loss": np.asarray(loss), **metrics}, 3, validation or {})


def with_weights(w):
    """Logs, and a target that has these weights on them."""
    n, propensity = len(w), 0.5 / max(*w, 1)
    logs = ocb.Logs(action=[0] * n, reward=[1] * n, propensity=[propensity] * n, n_actions=2)
    return logs, np.array(w) * propensity


def points(ax):
    return {line.get_label(): line.get_xydata().tolist() for line in ax.lines}


def texts(labels):
    return [label.get_text() for label in labels]


def svg(ax):
    file = io.StringIO()
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        ax.figure.savefig(file, format="svg")
    return file.getvalue()


PICTURES = {
    "estimates": lambda name="a", **options: plots.estimates({name: report()}, **options),
    "certified": lambda name="a", **options: plots.certified({name: certificate()}, **options),
    "training": lambda name="a", **options: plots.training({name: run()}, **options),
    "weights": lambda **options: plots.weights(*with_weights([0, 1, 2]), **options),
}


def test_estimates_draws_each_interval_by_its_kind():
    reports = {"a": report(), "b": report(1.3, 0.2, 1.0), "c": report(0.3, 0.25, 0.35, finite_sample=False)}
    ax = plots.estimates(reports, true={"c": 0.33, "a": 0.45, "b": 0.9})
    intervals = {lines.get_label(): np.array(lines.get_segments()).tolist() for lines in ax.collections}
    assert intervals == {
        "finite-sample": [[[0.4, 0], [0.7, 0]], [[0.2, 1], [1.0, 1]]],
        "asymptotic": [[[0.25, 2], [0.35, 2]]],
    }
    assert points(ax) == {
        "estimate": [[0.5, 0], [1.3, 1], [0.3, 2]],
        "true value": [[0.45, 0], [0.9, 1], [0.33, 2]],
    }
    assert texts(ax.get_yticklabels()) == ["a", "b", "c"]
    assert ax.yaxis_inverted()
    assert "95%" in ax.get_xlabel()


def test_unequal_levels_are_not_given_as_one():
    assert "%" not in plots.estimates([report(), report(delta=0.2)]).get_xlabel()


@pytest.mark.parametrize("true", [0.7, jnp.array([0.7, 0.7]), {1: 0.7, 0: 0.7}])
def test_certified_draws_the_three_values(true):
    ax = plots.certified([certificate(), certificate(0.2, 0.4)], true=true)
    assert points(ax)["certified"] == [[0.6, 0], [0.2, 1]]
    assert points(ax)["logger's mean"] == [[0.3, 0], [0.4, 1]]
    np.testing.assert_allclose(points(ax)["true value"], [[0.7, 0], [0.7, 1]])
    assert "90%" in ax.get_xlabel()


def test_an_unknown_truth_is_left_out():
    assert texts(plots.certified(certificate()).get_legend().get_texts()) == ["logger's mean", "certified"]


def test_weights_shares_out_the_rows_and_the_total_weight():
    ax = plots.weights(*with_weights([0, 0, 0, 0, 0.5, 0.5, 1, 8]))
    (rows, edges, _), (total, _, _), (zeros, beside, _) = (patch.get_data() for patch in ax.patches)
    bins = np.digitize([0.5, 1, 8], edges) - 1
    np.testing.assert_allclose(rows[bins], [2 / 8, 1 / 8, 1 / 8])
    np.testing.assert_allclose(total[bins], [0.1, 0.1, 0.8])
    assert zeros == [0.5]
    assert beside[1] < edges[0]
    assert texts(ax.get_xticklabels()) == ["0.1", "1", "10", "0"]
    assert "largest 8; effective sample size 2 of 8 rows" in ax.get_xlabel()


@pytest.mark.parametrize("w", [[0, 0], [1], [1e-30, 1e-3, 1], [0.1, 10], [0, 1e-3, 1e30]])
def test_weights_loses_no_row(w):
    ax = plots.weights(*with_weights(w))
    assert sum(patch.get_data().values.sum() for patch in ax.patches if patch.get_fill()) == pytest.approx(1)
    assert "importance weight" in svg(ax)


def test_weights_of_a_policy_are_those_that_evaluate_reports():
    context = np.random.default_rng(0).normal(size=(200, 3))
    logs = ocb.datasets.supervised_to_bandit(context, context.argmax(axis=1))
    policy = ocb.policies.Softmax(lambda x: 2 * x)
    found = ocb.evaluate(logs, policy)
    expected = f"largest {found.max_weight:.3g}; effective sample size {found.effective_sample_size:.0f} of"
    assert expected in plots.weights(logs, policy).get_xlabel()


def test_training_draws_a_metric_its_means_or_the_validation():
    trained = run([5.0, 3, 2, 1, 7], {0: 0.1, 5: 0.4}, size=np.arange(5))
    for options, expected in (
        ({}, [[1, 5], [2, 3], [3, 2], [4, 1], [5, 7]]),
        ({"window": 2}, [[2, 4], [4, 1.5], [5, 7]]),
        ({"metric": "size", "window": 9}, [[5, 2]]),
        ({"metric": "validation"}, [[0, 0.1], [5, 0.4]]),
    ):
        ax = plots.training(trained, **options)
        assert list(points(ax).values()) == [expected]
        assert ax.get_legend() is None


def test_training_draws_each_run_of_a_sweep():
    def fit(rate):
        options = {"optimizer": optax.sgd(rate), "steps": 4, "key": jax.random.key(0), "validate": abs}
        return ocb.train(lambda x, *_: (x**2, {}), 1.0, jnp.zeros(1), **options)

    sweep = jax.vmap(fit)(jnp.array([0.0, 0.25]))
    ax = plots.training(sweep, labels=["still", "moving"])
    assert [line.get_ydata().tolist() for line in ax.lines] == [[1] * 4, [1, 1 / 4, 1 / 16, 1 / 64]]
    assert texts(ax.get_legend().get_texts()) == ["still", "moving"]
    assert plots.training(sweep, metric="validation").lines[1].get_ydata().tolist() == [
        2**-step for step in range(5)
    ]


def test_a_large_nested_sweep_with_a_diverged_run_keeps_a_short_legend():
    loss = np.arange(60.0).reshape(3, 5, 4)
    loss[0, 0] = [1, 2, np.inf, -np.inf]
    ax = plots.training(run(loss), window=2)
    np.testing.assert_array_equal(ax.lines[0].get_ydata(), [1.5, np.nan])
    assert ax.lines[7].get_ydata().tolist() == [28.5, 30.5]
    assert len({line.get_color() for line in ax.lines}) == 15
    names = texts(ax.get_legend().get_texts())
    assert (len(names), names[0], names[-1]) == (10, "[0]", "[14]")


@pytest.mark.parametrize("picture", ["estimates", "certified", "training"])
@pytest.mark.parametrize("name", [r"$5 or $\oops{", r"a \$ b$", "_hidden"])
@pytest.mark.parametrize("parse_math", [True, False])
def test_names_are_drawn_as_written(picture, name, parse_math):
    with matplotlib.rc_context({"text.parse_math": parse_math}):
        assert f">{name}</text>" in svg(PICTURES[picture](name))


def test_long_names_keep_their_ends_and_leave_room():
    ax = plots.estimates({"x" * 300 + end: report() for end in "AB"})
    ax.figure.draw_without_rendering()
    assert [name[-1] for name in texts(ax.get_yticklabels())] == ["A", "B"]
    assert ax.get_position().width > 0.5


@pytest.mark.parametrize("picture", PICTURES)
def test_a_picture_uses_the_given_axes_and_changes_no_setting(picture):
    ax, before = pyplot.subplots()[1], dict(matplotlib.rcParams)
    assert PICTURES[picture](ax=ax) is ax
    assert ax.has_data()
    assert len(pyplot.get_fignums()) == 1
    assert dict(matplotlib.rcParams) == before


@pytest.mark.parametrize("picture", PICTURES)
def test_without_matplotlib_the_error_says_how_to_get_it(picture, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(ImportError, match="pip install matplotlib"):
        PICTURES[picture]()


@pytest.mark.parametrize(
    ("draw", "cause"),
    [
        (lambda: plots.estimates({}), "reports is empty"),
        (lambda: plots.estimates([certificate()]), "must be a Report.*got a Certificate"),
        (lambda: plots.certified(ocb.Learned(None, certificate())), r"pass its \.certificate"),
        (lambda: plots.estimates([report()], true=[0.1, 0.2]), "each of 1 rows, got 2"),
        (lambda: plots.estimates({"a": report()}, true={"b": 0.1}), "no value for 'a'"),
        (lambda: plots.certified(certificate(), true="high"), "true must hold numbers"),
        (lambda: plots.certified(certificate(), ax=np.zeros(2)), "one matplotlib Axes"),
        (lambda: plots.weights([1.0], [1.0]), "logs must be"),
        (lambda: plots.weights(with_weights([1, 1])[0], [0.5]), "target has 1 row"),
        (lambda: plots.training(run(), metric="validation"), "metric must be.*loss"),
        (lambda: plots.training(run(wide=np.ones((3, 2))), metric="wide"), "one number a step"),
        (lambda: plots.training(run(), labels=["a", "b"]), "each of 1 runs"),
        (lambda: plots.training(run(), window=0), "window"),
    ],
)
def test_bad_input_names_its_cause_and_opens_no_figure(draw, cause):
    with pytest.raises(ValueError, match=cause):
        draw()
    assert not pyplot.get_fignums()


def test_progress_draws_each_looks_bound_and_marks_the_first_deploy():
    logs = ocb.Logs(action=[0, 1] * 50, reward=[0, 1] * 50, propensity=[0.5] * 100, n_actions=2)
    looks = ocb.watch([[0.2, 0.8]] * 100, logs, looks=10)
    lines = {line.get_label(): line.get_xydata().tolist() for line in ocb.plots.progress(looks).lines}
    assert lines["certified"] == [[look.rows, look.improvement] for look in looks]
    assert lines["first Deploy"] == [next(point for point in lines["certified"] if point[1] > 0)]
