"""A progress bar on stderr that stays away from short runs."""

import contextlib
import time
from collections.abc import Callable, Iterator

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress, TextColumn

_QUIET_SECONDS = 2.0


@contextlib.contextmanager
def progress_bar(steps: int, show: bool | None) -> Iterator[Callable[[int, float], None]]:
    """Yield `report(step, loss)`. With `show` None, only a long run that someone watches gets a bar."""
    console = Console(stderr=True)
    watched = console.is_terminal or console.is_jupyter
    columns = (*Progress.get_default_columns(), MofNCompleteColumn(), TextColumn("{task.fields[loss]}"))
    bar = Progress(*columns, console=console, transient=watched, redirect_stdout=False)
    task = bar.add_task("training", total=steps, loss="")
    started = time.monotonic()

    def report(step: int, loss: float) -> None:
        bar.update(task, completed=step, loss=f"loss {loss:.4g}")
        long_run = step < steps and time.monotonic() - started > _QUIET_SECONDS
        if show or (show is None and watched and long_run):
            bar.start()

    try:
        yield report
    finally:
        if bar.live.is_started:
            bar.stop()
