"""With a time, every split holds out the latest rows, and the bound allows for a logger that learns."""

import numpy as np
import pytest
from scipy import optimize, special
from support import bandit_logs, idle_fields, stream_of

import ocbjax as ocb

POLICY = ocb.policies.Softmax(lambda x: 3 * x)


def test_a_split_cuts_between_two_days():
    days = np.datetime64("2031-03-01") + np.random.default_rng(0).integers(10, size=2000)
    early, late = bandit_logs(2000, time=days).split(0.7)
    assert early.time.max() < late.time.min() == np.datetime64("2031-03-08")
    assert len(early) + len(late) == 2000


@pytest.mark.parametrize("chunks", [None, 3])
def test_frequent_users_are_certified_as_often_as_they_come(chunks):
    """Only users of one visit gain, and they are nearly all of those that begin late."""
    rng = np.random.default_rng(0)
    user = np.repeat(np.arange(8000), np.where(np.arange(8000) % 2, 10, 1))
    action, seen = rng.integers(2, size=len(user)), []
    fields = {"action": action, "reward": action != user % 2, "propensity": np.full(len(user), 0.5)}
    logs = ocb.Logs(**fields, context=user[:, None], group=user, time=rng.random(len(user)), n_actions=2)

    def learner(training, key):
        seen.extend(training if chunks else [training])
        return ocb.policies.Greedy(lambda x: 0 * x + np.arange(2)[None])

    source = (
        ocb.LogStream([lambda part=part: logs._take(user % 3 == part) for part in range(3)])
        if chunks
        else logs
    )
    certificate = ocb.learn(source, method=ocb.Holdout(learner=learner)).certificate
    assert certificate.estimated_gain == pytest.approx(1 / 11 - 0.5, abs=0.02)
    assert max(part.time.max() for part in seen) == pytest.approx(0.625, abs=0.01)
    assert "rows after the training period" in certificate.verdict


def test_no_group_is_on_both_sides_of_a_cut():
    early, late = bandit_logs(4000, group=np.arange(4000) // 8, time=np.arange(4000) % 8).split(0.5)
    assert early.time.max() < late.time.min() == 4
    assert not set(early.group) & set(late.group)
    assert len(early) + len(late) == 2000


def test_logs_of_one_moment_cannot_be_split():
    with pytest.raises(ValueError, match="give a finer time, or none"):
        ocb.learn(bandit_logs(100, time=np.full(100, 7)))


@pytest.mark.parametrize("chunks", [None, 4])
def test_a_learner_gets_the_earliest_rows_however_the_file_is_ordered(chunks):
    logs, seen = bandit_logs(3000, time=np.random.default_rng(1).permutation(3000)), []

    def learner(training, key):
        seen.extend(np.concatenate([part.time for part in (training if chunks else [training])]))
        return POLICY

    method = ocb.Holdout(learner=learner, train_fraction=0.6)
    certificate = ocb.learn(stream_of(logs, chunks) if chunks else logs, method=method).certificate
    assert sorted(seen) == list(range(3000 - certificate.rows))
    assert certificate.rows == pytest.approx(1200, abs=10)
    assert (certificate.bound, certificate.deploy) == ("betting", True)
    assert "did not learn" not in str(certificate)


def test_two_days_are_enough_for_the_default_learner():
    assert ocb.learn(bandit_logs(2000, time=np.arange(2000) // 1000)).certificate.deploy


def test_pac_bayes_takes_its_prior_from_the_earlier_half():
    certificate = ocb.learn(
        bandit_logs(3000, time=np.arange(3000)), method=ocb.PacBayes(steps=100)
    ).certificate
    assert certificate.rows == 1500
    assert 0 < certificate.improvement < 0.4


def test_the_gain_over_a_logger_that_learns_follows_its_formula():
    rng = np.random.default_rng(0)
    chance = np.linspace(0.2, 0.8, 1000)
    fields = idle_fields(rng, np.c_[chance, 1 - chance], 1000, time=np.arange(1000))
    logs = ocb.Logs(**fields | {"reward": fields["reward"] * fields["action"]})
    gains = ((logs.action == 1) / logs.propensity - 1) * logs.reward
    f = np.array([0.9, 0.75, *0.5 ** np.arange(1, 15)])

    def surplus(m):
        return special.logsumexp(np.log1p(np.outer(f, gains)).sum(axis=1) - 1000 * np.log1p(f * m)) - np.log(
            320
        )

    assert ocb.certify(logs.action == 1, logs).improvement == pytest.approx(optimize.brentq(surplus, 0, 1))


def test_a_retrained_logger_leaks_through_a_random_split_but_not_through_one_in_time():
    rng = np.random.default_rng(0)
    segment = np.arange(1500).repeat(6)
    first = idle_fields(rng, [0.5, 0.5], 1500)
    lucky = np.where(first["reward"], first["action"], 1 - first["action"])
    later = idle_fields(rng, (0.05 + 0.9 * np.eye(2)[lucky]).repeat(5, axis=0), 7500)
    fields = {
        name: np.c_[first[name], later[name].reshape(-1, 5)].ravel()
        for name in ("action", "reward", "propensity")
    }

    class Follower:
        def __init__(self, logs, key):
            self.choice = np.bincount(logs.context[:, 0].astype(int), logs.action - 0.5, 1500) > 0

        def log_prob(self, context, action):
            return np.where(self.choice[context[:, 0].astype(int)] == action, 0.0, -np.inf)

    def certificate(**time):
        logs = ocb.Logs(**fields, context=segment[:, None], n_actions=2, exact_propensities=True, **time)
        return ocb.learn(logs, method=ocb.Holdout(learner=Follower)).certificate

    assert certificate().improvement > 0 > certificate(time=np.arange(9000) % 6).improvement
