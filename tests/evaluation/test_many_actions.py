"""Marginal estimators, on logs that hold each outcome as often as it is expected, and on drawn ones."""

import dataclasses
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import special
from support import betting_by_root_finding, play, slow, stream_of

import ocbjax as ocb
from ocbjax.objectives import MIPS, Fixed, OffCEM, PolicyConvolution, fit_in_two_steps

# Two contexts and four actions. The logger never plays one of the target's favourites.
LOGGER = np.array([[0.5, 0.0, 0.2, 0.3], [0.1, 0.2, 0.3, 0.4]])
TARGET = np.array([[0.1, 0.6, 0.2, 0.1], [0.7, 0.1, 0.0, 0.2]])
CLUSTERS = np.array([0, 0, 1, 1])
SHOWS = np.array([[0.8, 0.2], [0.6, 0.4], [0.2, 0.8], [0.0, 1.0]])  # p(e | a)
BY_EMBEDDING = np.array([[0.9, 0.2], [0.6, 0.1]])  # the mean reward of (x, e)
UNEVEN = np.array([[0.9, 0.5, 0.1, 0.4], [0.2, 0.8, 0.6, 0.3]])  # that of (x, a)


def enumerated(rate, shows=None, logger=LOGGER, **options):
    """Logs whose rewards are their means rate[x, a, e], and each row's x and e."""
    shows = np.eye(2)[CLUSTERS] if shows is None else shows
    rows = [
        (x, a, e)
        for x, a, e in itertools.product(range(2), range(4), range(2))
        for _ in range(round(200 * logger[x, a] * shows[a, e]))
    ]
    x, a, e = np.random.default_rng(0).permutation(rows).T
    reward = np.broadcast_to(rate, (2, 4, 2))[x, a, e]
    options = {"logging_probs": logger[x], "exact_propensities": True} | options
    context = np.c_[x, np.arange(len(x))]  # or the rows would look copied
    logs = ocb.Logs(context=context, action=a, reward=reward, propensity=logger[x, a], n_actions=4, **options)
    return logs, x, e


def value(rate, policy=TARGET):
    return (policy * rate).sum(axis=1).mean()


def by_context(table):
    return lambda context: jnp.asarray(table)[context[:, 0].astype(int)]


def cluster_weights(target, logger, action, clusters=CLUSTERS):
    return np.array(
        [
            t[clusters == c].sum() / p[clusters == c].sum()
            for t, p, c in zip(target, logger, clusters[action], strict=True)
        ]
    )


LOGS, X, E = enumerated(UNEVEN[..., None])
POLICY = ocb.policies.Softmax(by_context(np.log(TARGET + 1e-30)))


def test_mips_is_unbiased_and_finite_sample_although_an_action_is_never_played():
    logs, x, e = enumerated(BY_EMBEDDING[:, None], SHOWS)
    true = value(BY_EMBEDDING @ SHOWS.T)
    assert ocb.evaluate(logs, TARGET[x]).value < true - 0.1
    for scale in (1, 1e-300):
        report = ocb.evaluate(logs, TARGET[x], estimator=MIPS(likelihood=scale * SHOWS.T[e]))
        assert report.value == pytest.approx(true)
    w = (TARGET @ SHOWS)[x, e] / (LOGGER @ SHOWS)[x, e]
    ends = [betting_by_root_finding(w * reward, 0.025) for reward in (logs.reward, 1 - logs.reward)]
    assert (report.lower, 1 - report.upper) == pytest.approx(ends, abs=1e-3)
    assert report.finite_sample
    assert "only through its embedding" in report.assumes
    # The diagnostics are of the weights that were used.
    assert (report.mean_weight, report.max_weight) == pytest.approx((1, w.max()))
    assert report.effective_sample_size == pytest.approx(w.sum() ** 2 / (w**2).sum())
    assert report.notes == ()


def test_with_a_direct_effect_clusters_give_the_value_of_letting_the_logger_choose_within_them():
    same = CLUSTERS[:, None] == CLUSTERS[None]
    report = ocb.evaluate(LOGS, POLICY, estimator=MIPS(clusters=["x", "x", "y", "y"]))
    assert report.value == pytest.approx(value(UNEVEN, (TARGET @ same) * LOGGER / (LOGGER @ same)))
    assert "lets the logger choose" in str(report)


def test_a_cluster_that_is_never_played_counts_against_both_ends():
    rate = BY_EMBEDDING[:, CLUSTERS]
    logs, x, _ = enumerated(rate[..., None], logger=np.array([[0.5, 0.5, 0, 0], [0, 0, 0.5, 0.5]]))
    report = ocb.evaluate(logs, TARGET[x], estimator=MIPS(clusters=CLUSTERS))
    assert report.lower < report.value < value(rate) < report.upper
    assert report.upper - report.lower > 0.55  # the target's share of those clusters
    assert "Overlap is poor" in report.notes[0]


def test_offcem_is_unbiased_if_its_model_is_right_within_clusters_and_else_has_the_papers_bias():
    estimator, same = OffCEM(clusters=CLUSTERS), CLUSTERS[:, None] == CLUSTERS[None]
    shifted = UNEVEN + np.array([[-0.3, 0.4], [0.1, -0.2]])[:, CLUSTERS]
    report = ocb.evaluate(LOGS, TARGET[X], estimator=estimator, reward_model=shifted[X])
    assert report.value == pytest.approx(value(UNEVEN))
    assert not report.finite_sample
    assert "errs by the same" in report.assumes
    wrong = UNEVEN[::-1]
    bias = value(UNEVEN - wrong, (TARGET @ same) * LOGGER / (LOGGER @ same) - TARGET)
    report = ocb.evaluate(LOGS, TARGET[X], estimator=estimator, reward_model=wrong[X])
    assert report.value == pytest.approx(value(UNEVEN) + bias)


@pytest.mark.parametrize("bandwidths", [(1.0, None), (0.7, 2.0)])
@pytest.mark.parametrize("by_row", [False, True])
def test_policy_convolution_smooths_both_policies_over_the_eligible_actions(bandwidths, by_row):
    points = 1e3 + np.random.default_rng(0).normal(size=(2, 4, 3))
    points = points if by_row else points[[0, 0]]
    eligible, target = LOGGER > 0, np.array([[0.1, 0, 0.2, 0.7], TARGET[1]])
    logs = enumerated(
        UNEVEN[..., None], eligible=eligible[X], action_features=points[X] if by_row else points[0]
    )[0]
    squares = ((points[:, :, None] - points[:, None]) ** 2).sum(axis=-1) + np.where(eligible, 0, np.inf)[
        :, None
    ]
    above, below = (
        np.einsum("xab,xb->xa", special.softmax(-squares / 2 / (width or 1.0) ** 2, axis=-1), policy)
        for width, policy in zip(bandwidths, (target, LOGGER), strict=True)
    )
    estimator = PolicyConvolution(bandwidth=bandwidths[0], logger_bandwidth=bandwidths[1])
    report = ocb.evaluate(logs, target[X], estimator=estimator)
    assert report.value == pytest.approx(value(UNEVEN, LOGGER * above / below))
    assert not report.finite_sample
    assert "bias from smoothing" in report.notes[0]
    loss, _ = estimator(by_context(np.log(target + 1e-30)), logs.batch(), None)
    assert -float(loss) == pytest.approx(report.value, rel=1e-3)
    normalised = ocb.evaluate(logs, target[X], estimator=dataclasses.replace(estimator, self_normalised=True))
    assert normalised.value == pytest.approx(report.value / value(1, LOGGER * above / below))


def test_policy_convolution_runs_from_ips_to_the_loggers_mean():
    for bandwidth, expected in ((1e-9, ocb.evaluate(LOGS, POLICY).value), (1e9, LOGS.reward.mean())):
        estimator = PolicyConvolution(bandwidth=bandwidth, embeddings=np.arange(4.0)[:, None])
        assert ocb.evaluate(LOGS, POLICY, estimator=estimator).value == pytest.approx(expected)


@pytest.mark.parametrize(
    "estimator",
    [
        OffCEM(clusters=CLUSTERS),
        PolicyConvolution(bandwidth=1.0, embeddings=np.eye(4)),
        MIPS(logged_embeddings=np.eye(2)[E]),
    ],
)
def test_only_a_known_likelihood_takes_a_finite_sample_bound(estimator):
    with pytest.raises(ValueError, match="betting bound would not hold"):
        ocb.evaluate(
            LOGS, POLICY, estimator=estimator, interval="betting", reward_model=UNEVEN[X], weight_limit=9
        )


def test_a_limit_is_of_the_marginal_weights():
    w, estimator = cluster_weights(TARGET[X], LOGGER[X], LOGS.action), MIPS(clusters=CLUSTERS)
    report = ocb.evaluate(LOGS, POLICY, estimator=estimator, interval="hoeffding", weight_limit=3)
    assert report.lower == pytest.approx((w * LOGS.reward).mean() - 3 * np.sqrt(np.log(40) / 2 / len(w)))
    with pytest.raises(ValueError, match=r"a weight of 2\.66"):
        ocb.evaluate(LOGS, POLICY, estimator=estimator, weight_limit=2)
    clipped = ocb.evaluate(LOGS, POLICY, estimator=MIPS(clusters=CLUSTERS, clip=2.0))
    assert clipped.value == pytest.approx((np.minimum(w, 2) * LOGS.reward).mean())


def test_a_baseline_is_weighed_in_the_same_way_and_groups_are_kept_whole():
    rate, rival = BY_EMBEDDING[:, CLUSTERS], np.array([[0, 0, 0, 1.0]] * 2)
    logs = enumerated(rate[..., None], group=np.arange(400) // 4)[0]
    report = ocb.evaluate(logs, POLICY, estimator=MIPS(clusters=CLUSTERS), baseline=3, group_limit=4)
    assert report.value == pytest.approx(value(rate) - value(rate, rival))
    w, other = (cluster_weights(each[X], LOGGER[X], logs.action) for each in (TARGET, rival))
    sums = (w * logs.reward + other * (1 - logs.reward)).reshape(100, 4).sum(axis=1)
    assert report.lower == pytest.approx(betting_by_root_finding(sums, 0.025, 4, 4) - 1, abs=2e-3)
    first = ocb.evaluate(logs, POLICY, estimator=MIPS(clusters=CLUSTERS), group_limit=1)
    assert first.value == pytest.approx((w * logs.reward)[::4].mean())


def test_a_bound_pays_for_the_rounding_of_every_probability_in_a_cluster():
    rng = np.random.default_rng(0)
    hundredths = (1 + rng.multinomial(96, rng.dirichlet(np.ones(4), 2000))) / 100
    logs = play(rng, None, np.full((2000, 4), 0.5), hundredths, logging_probs=hundredths)
    target = np.tile(TARGET[0], (2000, 1))
    report = ocb.evaluate(logs, target, estimator=MIPS(clusters=CLUSTERS))
    w = cluster_weights(target, hundredths + 0.005, logs.action)
    ends = [betting_by_root_finding(w * reward, 0.025) for reward in (logs.reward, 1 - logs.reward)]
    assert (report.lower, 1 - report.upper) == pytest.approx(ends, abs=1e-3)
    assert "look rounded" in report.notes[0]


def test_a_likelihood_that_the_logs_refute_voids_the_interval():
    report = ocb.evaluate(LOGS, POLICY, estimator=MIPS(likelihood=np.tile([1, 1e3, 1e-3, 1e-3], (400, 1))))
    assert "marginal weights average more than 1" in report.faults[0]


@pytest.mark.parametrize(
    "estimator",
    [
        MIPS(clusters=CLUSTERS),
        OffCEM(clusters=CLUSTERS),
        PolicyConvolution(bandwidth=1.0, embeddings=np.eye(4)),
    ],
)
def test_a_stream_and_a_loss_agree_with_whole_logs(estimator):
    model = by_context(UNEVEN[::-1])
    whole, streamed = (
        ocb.evaluate(logs, POLICY, estimator=estimator, reward_model=model)
        for logs in (LOGS, stream_of(LOGS, 3))
    )
    for name in ("value", "lower", "upper", "effective_sample_size"):
        assert getattr(streamed, name) == pytest.approx(getattr(whole, name), abs=1e-4)
    loss, slopes = jax.value_and_grad(
        lambda scores: estimator(by_context(scores), LOGS.batch(), None, Fixed(reward_model=model))[0]
    )(jnp.log(TARGET + 1e-30))
    assert -float(loss) == pytest.approx(whole.value, abs=1e-5)
    assert np.isfinite(slopes).all()


def test_records_with_other_clusters_do_not_share_a_compiled_program():
    loss = jax.jit(lambda estimator: estimator(POLICY.model, LOGS.batch(), None)[0], static_argnums=0)
    assert -loss(MIPS(clusters=[0, 0, 0, 0])) == pytest.approx(LOGS.reward.mean())
    assert -loss(MIPS(clusters=[0, 1, 2, 3])) == pytest.approx(ocb.evaluate(LOGS, POLICY).value)


@pytest.mark.parametrize("masked", [False, True])
def test_a_uniform_logger_of_5000_actions_needs_no_table(masked):
    rng, clusters = np.random.default_rng(0), np.arange(5000) % 10
    eligible = rng.random((300, 5000)) < (0.5 if masked else 1)
    uniform = eligible / eligible.sum(axis=1, keepdims=True)
    logs = play(rng, None, np.tile(clusters / 10, (300, 1)), uniform, eligible=eligible if masked else None)
    target = special.softmax(np.where(eligible, clusters, -np.inf), axis=1)
    report = ocb.evaluate(logs, target, estimator=MIPS(clusters=clusters))
    assert report.value == pytest.approx(
        (cluster_weights(target, uniform, logs.action, clusters) * logs.reward).mean()
    )
    assert report.lower < (target @ clusters).mean() / 10 < report.upper


def test_a_subclass_keeps_its_weights_but_not_its_guarantee():
    @dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
    class Halved(MIPS):
        def row_terms(self, rows):
            return rows.w * rows.reward / 2

    report = ocb.evaluate(LOGS, POLICY, estimator=Halved(clusters=CLUSTERS))
    assert 2 * report.value == pytest.approx(
        ocb.evaluate(LOGS, POLICY, estimator=MIPS(clusters=CLUSTERS)).value
    )
    assert not report.finite_sample


@pytest.mark.parametrize("with_features", [False, slow(True)])
def test_a_classifier_of_logged_embeddings_finds_the_known_likelihoods_estimate(with_features):
    rng, n, count = np.random.default_rng(0), 4000, 200 if with_features else 12
    features, x = rng.normal(size=(count, 2)), rng.normal(size=(n, 1))
    logger, target = (
        special.softmax(x * features[None, :, 1] / 2, axis=1),
        special.softmax(2 * features[:, 0]),
    )
    action = play(rng, None, logger, logger).action
    shown = features[action] + rng.normal(size=(n, 2))
    logs = ocb.Logs(
        context=x,
        action=action,
        reward=special.expit(2 * shown[:, 0]),
        propensity=logger[np.arange(n), action],
        logging_probs=logger,
        action_features=features if with_features else None,
        n_actions=count,
    )
    density = np.exp(-((shown[:, None] - features[None]) ** 2).sum(axis=-1) / 2)
    known, estimated = (
        ocb.evaluate(logs, np.tile(target, (n, 1)), estimator=estimator)
        for estimator in (MIPS(likelihood=density), MIPS(logged_embeddings=shown))
    )
    assert known.value > logs.reward.mean() + 0.15
    assert estimated.value == pytest.approx(known.value, abs=0.03)
    assert not estimated.finite_sample
    assert "classifier" in estimated.assumes


@pytest.mark.parametrize("with_features", [False, slow(True)])
def test_two_steps_find_the_differences_within_clusters_whatever_the_clusters_earn(with_features):
    rng, clusters = np.random.default_rng(0), np.arange(12) // 4
    contexts, features = rng.normal(size=(150, 2)), rng.normal(size=(12, 2))
    # No model of the context can follow the clusters' effects, which are noise.
    rate = 0.5 + (contexts @ features.T / 25).clip(-0.2, 0.2) + rng.uniform(-0.3, 0.3, (150, 3))[:, clusters]
    x, action = rng.integers(150, size=4000), rng.integers(12, size=4000)
    fields = {"action": action, "propensity": np.full(4000, 1 / 12), "n_actions": 12, "reward_range": (1, 3)}
    fields |= {"reward": 1 + 2 * rate[x, action], "action_features": features if with_features else None}
    logs = ocb.Logs(context=contexts[x], **fields)
    error = (np.asarray(fit_in_two_steps(logs, clusters, 0)(contexts)) - 1) / 2 - rate
    assert error.reshape(150, 3, 4).std(axis=-1).mean() < 0.1 * rate.reshape(150, 3, 4).std(axis=-1).mean()
    assert abs(error.mean()) < 0.02
    target = np.eye(12)[rate.argmax(axis=1)][x]
    w = cluster_weights(target, np.full((4000, 12), 1 / 12), action, clusters)
    predicted = (rate + error)[x]
    expected = (target * predicted).sum(axis=1) - w * error[x, action]
    report = ocb.evaluate(logs, target, estimator=OffCEM(clusters=clusters))
    assert report.value == pytest.approx(1 + 2 * expected.mean(), abs=0.02)
    assert report.lower < 1 + 2 * rate.max(axis=1)[x].mean() < report.upper
    assert fit_in_two_steps(ocb.Logs(context=rng.normal(size=(4000, 2)), **fields), clusters, 0) is None


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (MIPS, "exactly one of"),
        (lambda: MIPS(clusters=CLUSTERS, likelihood=np.ones((400, 4))), "exactly one of"),
        (lambda: MIPS(clusters=[0, 1, None, 1]), "clusters must not be missing"),
        (lambda: MIPS(clusters=[0, 1]), "clusters has 2 actions but the logs have 4"),
        (lambda: OffCEM(clusters=[0, 1]), "clusters has 2 actions but the logs have 4"),
        (lambda: MIPS(likelihood=-np.ones((400, 4))), "at least 0, but row 0, column 0"),
        (lambda: MIPS(likelihood=np.ones((399, 4))), "likelihood has 399 rows"),
        (lambda: MIPS(likelihood=np.ones((400, 5))), "likelihood has 5 actions"),
        (lambda: MIPS(likelihood=np.eye(4)[3 - LOGS.action]), "at the logged action must be positive"),
        (lambda: MIPS(logged_embeddings=np.ones((3, 2))), "logged_embeddings has 3 rows"),
        (lambda: PolicyConvolution(bandwidth=0), "bandwidth must be positive"),
        (lambda: PolicyConvolution(bandwidth=1), "needs embeddings, or logs with action_features"),
        (lambda: PolicyConvolution(bandwidth=1, embeddings=np.eye(3)), "embeddings has 3 actions"),
    ],
)
def test_bad_options_are_explained(make, message):
    with pytest.raises(ValueError, match=message):
        ocb.evaluate(LOGS, POLICY, estimator=make())


def test_what_the_logs_or_the_target_lack_is_explained():
    estimator, unstated = MIPS(clusters=CLUSTERS), LOGS._replace(logging_probs=None)
    labels = ocb.Logs(action=[[0, 1], [1, 1]], reward=[0, 1], propensity=[0.25, 0.25])
    by_row = MIPS(likelihood=np.ones((200, 4)))  # as many rows as each chunk
    for logs, target, record, message in [
        (unstated, POLICY, estimator, "logger's probability of every action: give the logs logging_probs"),
        (LOGS, TARGET[X, LOGS.action], estimator, "target's probability of every action"),
        (labels, np.full((2, 2), 0.5), estimator, "for single actions"),
        (stream_of(LOGS, 2), POLICY, by_row, "needs all the rows at once"),
    ]:
        with pytest.raises(ValueError, match=message):
            ocb.evaluate(logs, target, estimator=record)
    for record, logs, message in [(estimator, unstated, "logging_probs"), (by_row, LOGS, "minibatch")]:
        with pytest.raises(ValueError, match=message):
            record(POLICY.model, logs.batch(), None)


@pytest.mark.parametrize(
    "make",
    [
        lambda labels: MIPS(clusters=pd.Series(CLUSTERS, labels)),
        lambda labels: OffCEM(clusters=pd.Series(CLUSTERS, labels)),
        lambda labels: ocb.POTEC(clusters=pd.Series(CLUSTERS, labels)),
        lambda labels: MIPS(likelihood=pd.DataFrame(SHOWS.T, columns=labels)),
        lambda labels: PolicyConvolution(bandwidth=1.0, embeddings=pd.DataFrame(SHOWS, labels)),
    ],
)
def test_a_frames_labels_for_actions_are_not_dropped_in_silence(make):
    make([0, 1, 2, 3])
    for labels in (list("acbd"), [0, 2, 1, 3]):
        with pytest.raises(ValueError, match="is read by position"):
            make(labels)
