"""Running a command, and turning whatever stops it into one line and an exit status."""

import argparse
import io
import os
import sys
import warnings
from collections.abc import Sequence

from jax.errors import JaxRuntimeError

from ocbjax import _demo
from ocbjax.cli import _act, _evaluate, _learn
from ocbjax.cli._arguments import parse
from ocbjax.cli._messages import in_flags, tell

_COMMANDS = {"demo": lambda _: _demo.run(), "learn": _learn.run, "evaluate": _evaluate.run, "act": _act.run}
_INTERRUPTED, _BROKEN_PIPE = 130, 141  # what a shell reports for SIGINT and SIGPIPE


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command line, and return its exit status. A mistake in its syntax exits with status 2."""
    options = parse(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")  # what the readers expect
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("default", UserWarning)
            warnings.showwarning = lambda message, *_: tell(f"warning: {message}")
            _COMMANDS[options.command](options)
        sys.stdout.flush()
    except BrokenPipeError:
        _discard_output()
        return _BROKEN_PIPE
    except (KeyboardInterrupt, ValueError, OSError, MemoryError, RuntimeError) as error:
        if isinstance(error, KeyboardInterrupt) or error.args == ("Query interrupted",):  # DuckDB's Ctrl-C
            tell("interrupted")
            if arguments is None:
                # The process is ours. At a normal exit, a checkpoint's threads would print tracebacks.
                os._exit(_INTERRUPTED)
            return _INTERRUPTED
        if (reason := _reason(error, options)) is None:
            raise
        tell(f"error: {reason}")
        return 1
    return 0


def _reason(error: BaseException, options: argparse.Namespace) -> str | None:
    """None for a fault of ocbjax's own, which deserves its traceback."""
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    if isinstance(error, OSError | ValueError):
        return in_flags(str(error), options)
    if isinstance(error, MemoryError) or (isinstance(error, JaxRuntimeError) and "EXHAUSTED" in str(error)):
        return "out of memory: use fewer rows or columns, or read Parquet logs with --stream"
    return None


def _discard_output() -> None:
    """Python flushes stdout once more as it exits, and would complain again."""
    with open(os.devnull, "w") as nowhere:
        os.dup2(nowhere.fileno(), sys.stdout.fileno())
