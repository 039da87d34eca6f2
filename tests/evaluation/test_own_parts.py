"""Users' own estimators and intervals in `evaluate`."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats
from support import bandit_logs, betting_by_root_finding

import ocbjax as ocb
from ocbjax import objectives as obj

LOGS = bandit_logs(600)
POLICY, PI = ocb.policies.Softmax(lambda x: x), special.softmax(LOGS.context, axis=1)
W, R = PI[np.arange(600), LOGS.action] / LOGS.propensity, LOGS.reward
STREAM = ocb.LogStream([lambda part=part: LOGS._take(np.arange(600) // 250 == part) for part in range(3)])


class Damped(obj.Estimate):
    def terms(self, model, batch, fixed=None):
        log_prob = jax.nn.log_softmax(model(batch.context))[jnp.arange(len(batch.action)), batch.action]
        return jnp.tanh(jnp.exp(log_prob - batch.log_propensity)) * batch.reward


@dataclasses.dataclass(frozen=True)
class Declared(Damped):
    ceiling: float = 1.0

    def declare(self, weight_limit):
        return obj.Declaration(name="damped", rowwise=True, bias="low", floor=0.0, ceiling=self.ceiling)


class Doubled(obj.IPS):
    def terms(self, model, batch, fixed=None):
        return 2 * super().terms(model, batch, fixed)


def normal_lower(terms, *, delta):
    return terms.mean() - stats.norm.isf(delta) * terms.std() / len(terms) ** 0.5


@dataclasses.dataclass(frozen=True)
class Hoeffding:
    """With a state of two numbers, for logs without groups."""

    finite_sample: bool = True
    name, needs_floor, needs_ceiling = "running", True, True

    def init(self):
        return np.zeros(2)

    def update(self, state, sums, sizes):
        return state + np.array([sums.sum(), len(sums)])

    def lower(self, state, *, delta, max_size, ceiling):
        return state[0] / state[1] - ceiling * np.sqrt(-np.log(delta) / 2 / state[1])


@pytest.mark.parametrize("target", [POLICY, PI])
def test_an_estimate_that_declares_nothing_is_asymptotic(target):
    report, terms = ocb.evaluate(LOGS, target, estimator=Damped(), interval="dro_chi2"), np.tanh(W) * R
    assert (report.value, report.lower) == pytest.approx(
        (terms.mean(), normal_lower(terms, delta=0.025)), abs=1e-6
    )
    assert "by Damped" in str(report)
    assert not ocb.evaluate(LOGS, target, estimator=Damped()).finite_sample
    with pytest.raises(ValueError, match="would not hold for Damped"):
        ocb.evaluate(LOGS, target, estimator=Damped(), interval="betting")


@pytest.mark.parametrize("logs", [LOGS, STREAM])
def test_one_that_declares_enough_is_finite_sample(logs):
    report, damped = ocb.evaluate(logs, POLICY, estimator=Declared()), np.tanh(W)
    assert (report.interval, report.finite_sample) == ("betting", True)
    assert report.lower == pytest.approx(betting_by_root_finding(damped * R, 0.025), abs=1e-5)
    assert report.upper == pytest.approx(1 - betting_by_root_finding(damped * (1 - R), 0.025), abs=1e-5)


def test_a_declaration_that_the_rows_refute_gives_no_bound():
    with pytest.raises(ValueError, match="leave the range that it declares"):
        ocb.evaluate(LOGS, POLICY, estimator=Declared(ceiling=0.5))
    with pytest.raises(ValueError, match="bias must be one of"):
        obj.Declaration(name="typo", bias="unbiased")


def test_new_terms_do_not_inherit_a_guarantee():
    report = ocb.evaluate(LOGS, POLICY, estimator=Doubled())
    assert (report.value, report.finite_sample) == (pytest.approx(2 * np.mean(W * R), abs=1e-6), False)
    assert -Doubled()(lambda x: x, LOGS.batch(), None)[0] == pytest.approx(report.value, abs=1e-5)


class Halving:
    def terms(self, model, batch, fixed=None):
        return super().terms(model, batch, fixed) / 2


class Mixed(Halving, obj.IPS):
    pass


class Renamed(Mixed):
    def declare(self, weight_limit):
        return dataclasses.replace(super().declare(weight_limit), name="half")


class Capped(obj.ControlVariate):
    def row_weights(self, log_prob, log_propensity):
        return super().row_weights(log_prob, log_propensity).clip(max=1)


@pytest.mark.parametrize(
    ("estimator", "terms", "declares"),
    [
        (Mixed(), W * R / 2, False),
        (Renamed(), W * R / 2, True),
        (Capped(baseline=0.0), W.clip(max=1) * R, False),
    ],
)
def test_a_mixin_or_new_weights_count_as_new_terms(estimator, terms, declares):
    report = ocb.evaluate(LOGS, POLICY, estimator=estimator, weight_limit=1 / LOGS.propensity.min())
    assert (report.value, report.finite_sample) == (pytest.approx(terms.mean(), abs=1e-6), declares)
    assert -estimator(lambda x: x, LOGS.batch(), None)[0] == pytest.approx(report.value, abs=1e-5)


def test_a_stream_of_the_rows_that_fitted_the_reward_model_is_refused():
    logs = LOGS._replace(context=np.eye(3)[PI.argmax(axis=1)])  # discrete rows are recognised only whole
    stream = ocb.LogStream([lambda half=half: logs._take(np.arange(600) // 300 == half) for half in (0, 1)])
    with pytest.raises(ValueError, match="has seen some of these rows"):
        ocb.evaluate(
            stream, POLICY, estimator="doubly_robust", reward_model=ocb.fit_reward_model(logs, model="linear")
        )


def test_an_estimate_gets_rewards_and_predictions_in_the_unit_range_and_zeros_as_finite_scores():
    class Wrapped(obj.Estimate):
        def terms(self, model, batch, fixed=None):
            return obj.DoublyRobust().terms(model, batch, fixed) + 0 * model(batch.context).sum(axis=1)

    logs = ocb.Logs(
        action=LOGS.action, reward=4 * R - 1, propensity=LOGS.propensity, n_actions=3, reward_range=(-1, 3)
    )
    greedy, options = np.eye(3)[PI.argmax(axis=1)], {"reward_model": 3 * PI, "interval": "dro_kl"}
    own, named = (
        ocb.evaluate(logs, greedy, estimator=each, **options) for each in (Wrapped(), "doubly_robust")
    )
    assert (own.value, own.lower, own.upper) == pytest.approx((named.value, named.lower, named.upper))


def test_an_estimate_reads_sets_of_labels():
    logs = ocb.datasets.multilabel_to_bandit(LOGS.context, LOGS.context > 0)
    policy = ocb.policies.Factorised(lambda x: x)
    assert ocb.evaluate(logs, policy, estimator=Doubled()).value == pytest.approx(
        2 * ocb.evaluate(logs, policy).value, rel=1e-5
    )


@pytest.mark.parametrize("logs", [LOGS, STREAM])
def test_a_function_gives_both_ends_and_is_not_called_finite_sample(logs):
    report = ocb.evaluate(logs, POLICY, interval=normal_lower, delta=0.1)
    expected = normal_lower(W * R, delta=0.05), 1 - normal_lower(W * (1 - R), delta=0.05)
    assert (report.lower, report.upper) == pytest.approx(expected, abs=1e-6)
    assert (report.interval, report.finite_sample) == ("normal_lower", False)
    assert "normal_lower declares no guarantee." in report.notes


def test_a_function_takes_any_estimator():
    own, named = (
        ocb.evaluate(LOGS, PI, estimator="snips", interval=each) for each in (normal_lower, "dro_chi2")
    )
    assert (own.lower, own.upper) == pytest.approx((named.lower, named.upper), abs=1e-6)


@pytest.mark.parametrize("finite_sample", [True, False])
def test_a_bound_with_state_folds_over_a_stream(finite_sample):
    own, named = (
        ocb.evaluate(STREAM, POLICY, estimator=obj.IPS(clip=2.0), interval=each)
        for each in (Hoeffding(finite_sample), "hoeffding")
    )
    assert (own.lower, own.upper) == pytest.approx((named.lower, named.upper))
    assert own.finite_sample == finite_sample


def test_a_stream_takes_a_reward_model_and_select_reads_it_twice_for_all_candidates():
    options = {
        "estimator": "doubly_robust",
        "reward_model": special.expit,
        "weight_limit": 1 / LOGS.propensity.min(),
    }
    streamed, whole = (ocb.evaluate(logs, POLICY, **options) for logs in (STREAM, LOGS))
    assert streamed.finite_sample
    assert (streamed.lower, streamed.upper) == pytest.approx((whole.lower, whole.upper))
    reads = []
    ocb.select(ocb.LogStream([lambda: reads.append(1) or LOGS]), [POLICY] * 3)
    assert reads == [1, 1]


def test_ten_more_row_counts_compile_almost_nothing(compilations):
    policy = ocb.policies.Softmax(ocb.models.Linear(3, 3))
    ocb.evaluate(bandit_logs(4000), policy)
    compilations.clear()
    for rows in range(4020, 4220, 20):
        ocb.evaluate(bandit_logs(rows), policy)
    assert len(compilations) <= 2


class Shaken(obj.Estimate):
    def terms(self, model, batch, fixed=None):
        return model(batch.context + 1)[:, 0]


class Averaged(Damped):
    def terms(self, model, batch, fixed=None):
        return super().terms(model, batch, fixed).mean()


@pytest.mark.parametrize(
    ("logs", "target", "options", "message"),
    [
        (
            LOGS,
            W * LOGS.propensity,
            {"estimator": Damped()},
            "Damped needs the target's probability of every",
        ),
        (LOGS, PI, {"estimator": Damped}, "estimator must be one of"),
        (LOGS, PI, {"estimator": Shaken()}, "only on batch.context"),
        (LOGS, PI, {"estimator": Averaged()}, "terms of Averaged must be a dense 1-dimensional"),
        (LOGS, PI, {"estimator": Damped(), "interval": "empirical_likelihood"}, "true weights"),
        (LOGS, PI, {"interval": Hoeffding}, "interval must be one of"),
        (LOGS, PI, {"interval": Hoeffding()}, "fixed beforehand"),
        (LOGS, PI, {"interval": lambda terms, delta: np.nan}, "bound is NaN"),
        (STREAM, POLICY, {"estimator": Damped()}, "all the rows at once"),
        (STREAM, POLICY, {"estimator": "direct"}, "fits no reward model"),
        (STREAM, POLICY, {"estimator": "direct", "reward_model": PI[:250]}, "function of contexts"),
    ],
)
def test_mistakes_are_explained(logs, target, options, message):
    with pytest.raises(ValueError, match=message):
        ocb.evaluate(logs, target, **options)


def test_a_report_states_what_its_estimator_assumes():
    class Assuming(Declared):
        def declare(self, weight_limit):
            return dataclasses.replace(super().declare(weight_limit), assumes="that the moon plays no part")

    for interval in ("betting", "dro_kl"):
        report = ocb.evaluate(LOGS, POLICY, estimator=Assuming(), interval=interval)
        assert report.assumes == "that the moon plays no part"
        assert all(f"assuming {report.assumes}" in text for text in (str(report), report._repr_html_()))
    assert "assuming" not in str(ocb.evaluate(LOGS, POLICY, estimator=Declared()))
