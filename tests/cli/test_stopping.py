"""Ctrl-C and SIGTERM end a command quietly, and leave nothing behind."""

import os
import signal
import subprocess
import sys

import pytest

# The signal comes as a module is first imported: JAX at the start, or Arrow while a file is being copied.
SCRIPT = """
import os, signal, sys

def stop(event, arguments):
    if event == "import" and arguments[0] == {module!r}:
        os.kill(os.getpid(), {number:d})

signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job would ignore it
sys.addaudithook(stop)
from ocbjax.cli import main
sys.exit(main())
"""


@pytest.mark.parametrize(
    ("module", "number"), [("jax", signal.SIGINT), ("jax", signal.SIGTERM), ("pyarrow", signal.SIGTERM)]
)
def test_a_signal_ends_the_command_quietly(module, number, tmp_path):
    for name in "logs.csv.zst", "policy":
        (tmp_path / name).write_text("old")
    script = SCRIPT.format(module=module, number=number)
    done = subprocess.run(
        [sys.executable, "-c", script, "learn", "logs.csv.zst", "--context", "all", "--out", "policy"],
        cwd=tmp_path,
        env=os.environ | {"TMPDIR": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stderr) == (128 + number, "ocbjax: interrupted\n")
    assert sorted(os.listdir(tmp_path)) == ["logs.csv.zst", "policy"]
    assert (tmp_path / "policy").read_text() == "old"
