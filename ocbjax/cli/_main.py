"""Running a command, and turning whatever stops it into one line and an exit status."""

import argparse
import io
import os
import sys
import warnings
from collections.abc import Callable, Sequence

from ocbjax.cli._arguments import parse
from ocbjax.cli._messages import in_flags, tell
from ocbjax.cli._stopping import INTERRUPTED, Signals

_BROKEN_PIPE = 141  # what a shell reports for SIGPIPE


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command line, and return its exit status. A mistake in its syntax exits with status 2."""
    signals = Signals()
    if own_process := arguments is None:
        signals.listen()
    options = parse(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")  # what the readers expect
    try:
        command = _command(options.command)
        with warnings.catch_warnings():
            warnings.simplefilter("default", UserWarning)
            warnings.showwarning = lambda message, *_: tell(f"warning: {message}")
            signals.work = True
            command(options)
        sys.stdout.flush()
    except BrokenPipeError:
        _discard_output()
        return _BROKEN_PIPE
    except (KeyboardInterrupt, Exception) as error:
        signals.work = False
        # DuckDB, like other libraries, turns an interruption into an error of its own.
        if signals.received or isinstance(error, KeyboardInterrupt) or error.args == ("Query interrupted",):
            if own_process:
                signals.exit()
            tell("interrupted")
            return INTERRUPTED
        if (reason := _reason(error, options)) is None:
            raise
        tell(f"error: {reason}")
        return 1
    finally:
        signals.work = False
    return 0


def _command(name: str) -> Callable[[argparse.Namespace], None]:
    """It imports JAX, which takes seconds."""
    from ocbjax import _demo
    from ocbjax.cli import _act, _evaluate, _learn

    commands = {
        "demo": lambda _: _demo.run(),
        "learn": _learn.run,
        "evaluate": _evaluate.run,
        "act": _act.run,
    }
    return commands[name]


def _reason(error: BaseException, options: argparse.Namespace) -> str | None:
    """None for a fault of ocbjax's own, which deserves its traceback."""
    from jax.errors import JaxRuntimeError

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
