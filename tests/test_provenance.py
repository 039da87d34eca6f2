import io

import numpy as np
import pytest

import ocbjax as ocb
from ocbjax._provenance import Fingerprint, reuse_warning

WHOLE, PART = "These are the logs", "These logs share rows"


def table(seed, rows=5000, features=4, levels=None):
    """Columns: action, reward, propensity, then the context."""
    rng = np.random.default_rng(seed)
    context = rng.integers(levels, size=(rows, features)) if levels else rng.normal(size=(rows, features))
    return np.column_stack(
        [rng.integers(3, size=rows), rng.random(rows) < 0.3, np.full(rows, 1 / 3), context]
    )


def logs_of(rows):
    return ocb.Logs(
        context=rows[:, 3:], action=rows[:, 0], reward=rows[:, 1], propensity=rows[:, 2], n_actions=3
    )


def trained_on(logs):
    return ocb.policies.Greedy(lambda x: x)._certified(None, trained_on=Fingerprint.of(logs))


def finding(trained, evaluated):
    return reuse_warning(trained_on(logs_of(trained)), logs_of(evaluated)) or ""


def through_csv(rows, fmt):
    text = io.StringIO()
    np.savetxt(text, rows, fmt=fmt, delimiter=",")
    return np.loadtxt(text.getvalue().splitlines(), delimiter=",")


@pytest.mark.parametrize(("features", "levels"), [(4, None), (0, None), (2, 3)])
def test_the_same_rows_are_recognised_in_any_order(features, levels):
    rows = table(0, features=features, levels=levels)
    assert finding(rows, rows[::-1]).startswith(WHOLE)
    assert "void" in finding(rows, rows)


@pytest.mark.parametrize(("features", "levels"), [(4, None), (1, None), (6, 8)])
def test_a_subset_a_longer_file_and_a_later_window_are_recognised(features, levels):
    rows = table(0, 100_000, features, levels)
    assert finding(rows, rows[:50_000]).startswith(PART)
    assert finding(rows[:20_000], rows).startswith(PART)
    assert finding(rows[:20_000], rows[10_000:30_000]).startswith(PART)


def test_rows_are_recognised_after_printing_or_renumbering():
    rows = table(0, features=30).astype(np.float32)
    assert finding(rows, through_csv(rows, "%s")).startswith(WHOLE)
    assert finding(rows, through_csv(rows, "%.6f")).startswith(PART)
    assert finding(rows, np.column_stack([2 - rows[:, 0], rows[:, 1:]])).startswith(PART)


def test_every_nan_and_both_zeros_hash_alike():
    logs = logs_of(table(0, rows=2, features=2))
    plain = logs._replace(context=np.array([[np.nan, 0.0], [2.0**200, 1.0]]))
    signed = logs._replace(context=np.array([[-np.nan, -0.0], [2.0**200, 1.0]]))
    assert Fingerprint.of(plain) == Fingerprint.of(signed) != Fingerprint.of(logs)


def test_the_codes_of_text_tell_rows_apart():
    rows = table(0, features=1)
    logs = logs_of(rows)._replace(context=2.0**200 * (1 + np.random.default_rng(0).random((len(rows), 1))))
    assert reuse_warning(trained_on(logs), logs._take(np.arange(len(rows)) < 3000)).startswith(PART)


@pytest.mark.parametrize(
    ("features", "levels"), [(4, None), (1, None), (0, None), (1, 2), (3, 5), (3, 12), (4, 12), (16, 2)]
)
def test_fresh_logs_raise_no_alarm_however_discrete(features, levels):
    policy = trained_on(logs_of(table(0, 5000, features, levels)))
    for seed, rows in enumerate([50, 1000, 5000, 50_000] * 4, 1):
        assert reuse_warning(policy, logs_of(table(seed, rows, features, levels))) is None


def test_sets_of_labels_count_towards_the_digest():
    labels = np.random.default_rng(0).integers(2, size=(2, 50, 4))
    first, second = (
        ocb.Logs(action=part, reward=np.ones(50), propensity=np.full(50, 1 / 16)) for part in labels
    )
    assert reuse_warning(trained_on(first), first).startswith(WHOLE)
    assert reuse_warning(trained_on(first), second) is None


@pytest.mark.parametrize("levels", [None, 2, 8])
def test_chunks_add_up_to_the_whole_and_survive_an_array(levels):
    rows = table(0, 60_000, levels=levels)
    whole = Fingerprint.of(logs_of(rows))
    parts = [Fingerprint.of(logs_of(part)) for part in np.split(rows, [10, 700, 40_000])]
    assert sum(reversed(parts), Fingerprint()) == whole
    assert [Fingerprint.from_array(part.to_array()) for part in parts] == parts
    assert whole.to_array().nbytes == parts[0].to_array().nbytes < 3200
    assert reuse_warning(trained_on(logs_of(rows)), whole).startswith(WHOLE)


def test_only_a_policy_with_a_fingerprint_warns():
    logs = logs_of(table(0))
    assert reuse_warning(ocb.policies.Greedy(lambda x: x), logs) is None
    assert reuse_warning(np.ones(len(logs)), logs) is None
