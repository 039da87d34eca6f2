"""Two processes over loopback, with two devices each and unequal shares of the rows."""

import json
import socket
import subprocess
import sys
from concurrent import futures

import numpy as np
import one_of_two_processes as worker
import pytest
from support import bandit_logs, click_rates

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    folder = tmp_path_factory.mktemp("processes")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    commands = [[sys.executable, worker.__file__, str(rank), str(port), str(folder)] for rank in (0, 1)]
    processes = [subprocess.Popen(command) for command in commands]
    with futures.ThreadPoolExecutor() as pool:
        try:  # if one fails, the other would wait for it
            for ended in futures.as_completed([pool.submit(process.wait) for process in processes], 600):
                assert ended.result() == 0
        finally:
            for process in processes:
                process.kill()
    first, second = (json.loads((folder / f"{rank}.json").read_text()) for rank in (0, 1))
    assert first == second
    return first


def test_they_give_the_one_device_gradient_and_certificate(found):
    expected = worker.results(worker.all_logs(), None)
    np.testing.assert_allclose(found["gradient"], expected["gradient"], atol=1e-6)
    np.testing.assert_allclose(found["kernel"], expected["kernel"], atol=1e-4)
    assert found["resumed"] == found["kernel"]
    for kind in ("certificate", "report"):
        assert found[kind] == {
            name: pytest.approx(value, rel=1e-6) if isinstance(value, float) else value
            for name, value in expected[kind].items()
        }


def test_they_learn_one_policy_with_one_true_certificate(found):
    true = np.sum(found["probs"] * click_rates(bandit_logs(2000, seed=1).context), axis=1).mean()
    assert 0.55 < found["learned"]["value"] < true
    assert 1503 - worker.FIRST_ROWS > found["learned"]["rows"] > worker.FIRST_ROWS


def test_they_fit_one_shrunk_regression(found):
    assert np.diag(found["shrunk"]).min() > 0.5  # each action pays where its own feature is large


def test_what_would_void_the_certificate_is_refused(found):
    causes = "the same rows", "a group must lie within one process", "the same policy", "trained the policy"
    causes += "the same policy", "shares rows"
    assert all(cause in message for cause, message in zip(causes, found["refusals"], strict=True))
