"""Where a learner's training runs, and what it leaves behind."""

import contextlib
import dataclasses
import itertools
import os
import pathlib
from collections.abc import Iterator
from typing import Any

from jax.sharding import Mesh

from ocbjax import _checks, _devices


@dataclasses.dataclass(frozen=True, eq=False)
class Runtime:
    """The options of `train` that change no result. A learner hands them to each of its runs."""

    progress: bool | None = None
    mesh: Mesh | None = None
    checkpoint: str | os.PathLike[str] | None = None
    _runs: Iterator[int] = dataclasses.field(default_factory=lambda: itertools.count(1), init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "mesh", _devices.checked_mesh(self.mesh))
        if self.checkpoint is not None:
            object.__setattr__(self, "checkpoint", _checks.folder("checkpoint", self.checkpoint))

    def for_next_run(self) -> dict[str, Any]:
        """As keywords. A learner always makes its runs in one order, so numbers find their checkpoints."""
        folder = None if self.checkpoint is None else pathlib.Path(self.checkpoint, f"run_{next(self._runs)}")
        return {"progress": self.progress, "mesh": self.mesh, "checkpoint": folder}

    def staging(self) -> contextlib.AbstractContextManager[Any]:
        """Rows that are bound for a mesh wait on the host, since they may not fit on one device."""
        return contextlib.nullcontext() if self.mesh is None else _devices.on_host()

    def require_one_process(self, learner: str) -> None:
        if _devices.spans_processes(self.mesh):
            raise ValueError(
                f"{learner} runs in one process: give it all the rows, and a mesh of that process's devices"
            )
