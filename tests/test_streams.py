import weakref

import jax
import numpy as np
import optax
import pytest
from support import bandit_logs, betting_by_root_finding, click_rates

import ocbjax as ocb
from ocbjax.learners.tabular import _sampling

KEY = jax.random.key(0)
POLICY = ocb.policies.Softmax(lambda context: 2 * context)
QUICK = ocb.Holdout(model="linear", objective=ocb.objectives.WeightedLikelihood())


def stream_of(logs, ends):
    chunk = np.searchsorted(ends, np.arange(len(logs)), side="right")
    return ocb.LogStream([lambda number=number: logs._take(chunk == number) for number in np.unique(chunk)])


def assert_same(got, expected):
    assert vars(got) == {
        name: pytest.approx(value, rel=1e-9) if isinstance(value, float) else value
        for name, value in vars(expected).items()
    }


@pytest.mark.parametrize(("grouped", "group_limit"), [(False, None), (True, None), (True, 2)])
def test_a_stream_gives_the_bounds_of_the_whole(grouped, group_limit):
    group = np.r_[np.arange(300) // 3, 100 + np.arange(700) // 7] if grouped else None
    logs = bandit_logs(1000, group=group, reward_range=(-1, 2))
    stream, options = stream_of(logs, [300, 370]), {"group_limit": group_limit}
    assert_same(ocb.certify(POLICY, stream, **options), ocb.certify(POLICY, logs, **options))
    options["estimator"] = ocb.objectives.IPS(clip=2.0)
    assert_same(ocb.evaluate(stream, POLICY, **options), ocb.evaluate(logs, POLICY, **options))


@pytest.mark.parametrize("largest", [1, 3])
def test_the_betting_state_stays_small_and_only_ever_lowers_the_bound(largest):
    rng = np.random.default_rng(0)
    sizes = rng.integers(1, largest + 1, size=150_000)
    unit = np.repeat(np.arange(len(sizes)), sizes)
    terms = rng.lognormal(size=len(unit))
    bound, sums = ocb.intervals.Betting(), np.bincount(unit, terms)
    histogram = bound.update(bound.init(), sums, sizes * 1.0)
    assert len(histogram.sums) < 30_000
    assert histogram.sums @ histogram.counts == pytest.approx(terms.sum(), rel=1e-12)
    exact = betting_by_root_finding(sums, 0.05, sizes, largest)
    with jax.enable_x64(True):
        lower = bound.lower(histogram, delta=0.05, max_size=largest, ceiling=np.inf)
    assert exact * (1 - 1e-7) < lower < exact * (1 + 1e-11)


def record_rows(params, batch, key, fixed):
    assert (batch.source.rows, batch.source.groups) == (100, 100)
    return params**2, {"rows": batch.context[:, 0]}


@pytest.mark.parametrize("split", [False, True])
def test_each_epoch_visits_every_row_of_every_chunk_with_one_program(compilations, mesh, split):
    logs = bandit_logs(100)._replace(context=np.arange(100.0)[:, None])
    batch, mesh = stream_of(logs, [40, 43, 70]).batch(), mesh if split else None
    trained = ocb.train(record_rows, 0.0, batch, key=KEY, batch_size=8, epochs=3, check_every=4, mesh=mesh)
    epochs = trained.history["rows"].reshape(3, 5 + 1 + 4 + 4, 8)
    assert all(set(epoch.ravel()) == set(range(100)) for epoch in epochs)
    assert len({epoch.tobytes() for epoch in epochs}) == 3
    assert compilations.count("jit(scan_steps)") == 1


def test_training_on_a_stream_reaches_the_optimum_of_the_whole():
    def distance(centre, batch, key, fixed):
        return ((batch.context - centre[None]) ** 2).mean(), {}

    logs = bandit_logs(900)
    logs = logs._replace(context=logs.context + np.arange(900)[:, None] / 450)
    optimizer = optax.sgd(optax.cosine_decay_schedule(0.05, 3000))
    batch = stream_of(logs, [100, 400]).batch()
    trained = ocb.train(distance, np.zeros(3), batch, key=KEY, optimizer=optimizer, batch_size=50, steps=3000)
    np.testing.assert_allclose(trained.params, logs.context.mean(axis=0), atol=0.03)


def test_learn_trains_on_some_groups_and_certifies_on_all_the_others(monkeypatch):
    monkeypatch.setattr(_sampling, "_MOST_SAMPLED_ROWS", 500)
    monkeypatch.setattr(_sampling, "_FEWEST_SAMPLED_ROWS", 500)
    logs = bandit_logs(4000, group=np.arange(4000) // 2)
    fitted = []

    def learner(training, key):
        fitted.extend(np.concatenate([chunk.group for chunk in training]))
        return QUICK.fit(training, key)

    stream = stream_of(logs, [1000, 1002, 2500])
    result = ocb.learn(stream, method=ocb.Holdout(learner=learner))
    assert result.certificate == ocb.learn(stream, method=QUICK).certificate
    held_out = logs._take(~np.isin(logs.group, fitted))
    assert len(fitted) + len(held_out) == len(logs)
    assert result.certificate.logger_value == pytest.approx(held_out.reward.mean())
    assert (result.certificate.rows, result.certificate.group_limit) == (len(held_out), 2)
    fresh = bandit_logs(5000, seed=1).context
    true = np.sum(np.asarray(result.policy.probs(fresh)) * click_rates(fresh), axis=1).mean()
    assert 0.5 < result.certificate.value < true
    for same in (stream, logs):
        with pytest.warns(UserWarning, match="the interval is void"):
            assert "trained the policy" in str(ocb.evaluate(same, result.policy))
        with pytest.raises(ValueError, match="that trained the policy"):
            ocb.certify(result.policy, same)


def test_few_chunks_are_alive_at_once():
    alive, most = weakref.WeakSet(), []

    def read(seed):
        alive.add(logs := bandit_logs(200, seed))
        most.append(len(alive))
        return logs

    ocb.learn(ocb.LogStream([lambda seed=seed: read(seed) for seed in range(12)]), method=QUICK)
    assert max(most) <= 3


def shuffled(logs, rng):
    order = rng.permutation(len(logs))
    columns = "context", "action", "reward", "log_propensity"
    return logs._replace(**{name: getattr(logs, name)[order] for name in columns})


def test_chunks_that_would_let_a_row_train_and_certify_are_refused():
    logs, rng = bandit_logs(600), np.random.default_rng(0)
    users = [bandit_logs(100, seed, group=np.arange(100) + 99 * seed) for seed in (0, 1)]
    streams = {
        "chunk 1 holds the same rows as chunk 0": [lambda: logs, lambda: logs],
        "chunk 1 shares rows": [lambda: logs, lambda: shuffled(logs, np.random.default_rng(1))],
        "chunk 0 must return the same rows in the same order": [lambda: shuffled(logs, rng)],
        "a group must lie within one chunk": [lambda: users[0], lambda: users[1]],
    }
    for message, chunks in streams.items():
        with pytest.raises(ValueError, match=message):
            ocb.learn(ocb.LogStream(chunks), method=QUICK)


@pytest.mark.parametrize("rows", [3, 100])
def test_discrete_chunks_that_agree_by_chance_are_accepted(rows):
    draws = np.random.default_rng(0).integers(2, size=(200, 2, rows))
    chunks = [ocb.Logs(action=a, reward=r, propensity=np.full(rows, 0.5), n_actions=2) for a, r in draws]
    assert list(ocb.LogStream([lambda chunk=chunk: chunk for chunk in chunks])) == chunks


def test_a_checkpoint_notices_a_change_in_any_chunk(tmp_path):
    def train(logs):
        batch, loss = stream_of(logs, [50, 100, 150]).batch(), ocb.objectives.IPS()
        ocb.train(loss, ocb.models.Linear(3, 3), batch, key=KEY, batch_size=10, steps=1, checkpoint=tmp_path)

    train(logs := bandit_logs(200))
    for row in (60, 110, 160):
        late = logs._replace(reward=np.where(np.arange(200) == row, 1 - logs.reward, logs.reward))
        with pytest.raises(ValueError, match="other data or settings"):
            train(late)


STREAM = stream_of(bandit_logs(200), [100])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ocb.LogStream([bandit_logs(5)]), "list of functions"),
        (lambda: list(ocb.LogStream([lambda: 1])), "chunk 0 must return Logs"),
        (
            lambda: list(ocb.LogStream([*STREAM._chunks, lambda: bandit_logs(5, reward_range=(0, 2))])),
            "chunk 2 has reward_range",
        ),
        (lambda: ocb.evaluate(STREAM, np.full(100, 0.5)), "needs a policy"),
        (lambda: ocb.evaluate(STREAM, POLICY, estimator="snips"), "only IPS"),
        (lambda: ocb.learn(STREAM, method=ocb.PacBayes()), "use Holdout on a stream"),
        (lambda: ocb.learn(STREAM, method=ocb.Holdout(optimizer="lbfgs")), "all the rows at once"),
        (lambda: ocb.learn(stream_of(bandit_logs(1), [])), "too few rows"),
        (lambda: ocb.train(record_rows, 0.0, STREAM, key=KEY), r"pass logs\.batch"),
        (lambda: ocb.train(record_rows, 0.0, STREAM.batch(), key=KEY, batch_size=None), "give a batch_size"),
    ],
)
def test_mistakes_are_explained(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_more_chunks_compile_no_more_programs(compilations):
    """Each would stay in memory, and the peak would grow with the file."""
    counts = []
    for chunks in (4, 24):
        jax.clear_caches()
        compilations.clear()
        ends = np.cumsum(600 + np.arange(chunks))
        ocb.learn(stream_of(bandit_logs(ends[-1]), ends), method=QUICK, progress=False)
        counts.append(len(compilations))
    assert counts[1] < counts[0] + 8
