"""Ending quietly on Ctrl-C or SIGTERM, with nothing left half written."""

import os
import signal
import sys
import threading
from typing import Any, NoReturn

from ocbjax.cli._messages import tell

INTERRUPTED = 128 + signal.SIGINT  # what a shell reports


class Signals:
    """They end the process at once until there is `work` to undo, and then raise KeyboardInterrupt."""

    def __init__(self) -> None:
        self.work = False
        self.received: int | None = None

    def listen(self) -> None:
        """Only for a process that is the command's own."""
        if threading.current_thread() is threading.main_thread():
            for number in signal.SIGINT, signal.SIGTERM:
                if signal.getsignal(number) != signal.SIG_IGN:
                    signal.signal(number, self._receive)
            sys.unraisablehook = self._repeat

    def exit(self) -> NoReturn:
        """At a normal exit, a checkpoint's threads would print tracebacks."""
        tell("interrupted")
        os._exit(128 + (self.received or signal.SIGINT))

    def _receive(self, number: int, _: Any) -> None:
        self.received = number
        if not self.work:  # an exception inside an import can be lost, or crash an extension
            self.exit()
        raise KeyboardInterrupt

    def _repeat(self, lost: Any) -> None:
        """Python drops an exception that is raised in a finaliser, or in JAX's hook for garbage."""
        if self.received and isinstance(lost.exc_value, KeyboardInterrupt):
            threading.Timer(0.05, signal.raise_signal, [self.received]).start()
        else:
            sys.__unraisablehook__(lost)
