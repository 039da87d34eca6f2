import re
import subprocess
import sys

import pytest

from ocbjax import cli


def test_importing_is_light_and_changes_no_setting():
    script = """
import sys, jax
before = dict(jax.config.values)
import ocbjax
assert all(jax.config.values[name] == value for name, value in before.items())
assert not {"numba", "duckdb", "matplotlib", "orbax.checkpoint", "sklearn"} & set(sys.modules)
assert all(hasattr(ocbjax, name) for name in ocbjax.__all__)
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


@pytest.mark.slow
def test_the_demo_runs_both_jobs(capsys):
    cli.main(["demo"])
    printed = capsys.readouterr().out
    labels = ("logger's value", "certified value", "true value", "reward before", "reward after")
    logger, certified, true, before, after = (
        float(re.search(rf"{label} +(\S+)", printed)[1]) for label in labels
    )
    assert logger < certified <= true
    assert "Deploy" in printed
    assert after > before


def test_a_missing_command_shows_the_usage(capsys):
    with pytest.raises(SystemExit, match="2"):
        cli.main([])
    assert "usage: ocbjax" in capsys.readouterr().err
