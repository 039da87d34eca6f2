import ast
import inspect
import re
import subprocess
import sys

import pytest

import ocbjax
from ocbjax import cli


def test_importing_is_light_and_changes_no_setting():
    script = """
import sys, jax
before = dict(jax.config.values)
from ocbjax import *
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


def test_names_load_as_the_type_checker_sees_them():
    tree = ast.parse(inspect.getsource(ocbjax))
    declared = {}
    exec(ast.unparse(next(node.body for node in tree.body if isinstance(node, ast.If))), declared)
    assert {name: getattr(ocbjax, name) for name in ocbjax.__all__} == {
        n: declared[n] for n in ocbjax.__all__
    }
