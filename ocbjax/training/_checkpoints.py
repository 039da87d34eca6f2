"""A run's checkpoints, kept by Orbax, and the test that they are this run's."""

import dataclasses
import os
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh
from numpy.typing import NDArray

from ocbjax import _checks, _devices
from ocbjax.training._steps import State

Record = dict[str, NDArray[Any]]

_FORMAT = 2
_ROUNDING = 1e-3
_NUMBERS_AT_ONCE = 2**20


@dataclasses.dataclass(frozen=True)
class Identity:
    """What tells one run from another. An accelerator may round differently each time it starts."""

    exact: int
    numbers: NDArray[np.float64]  # [m, 2]: each with its scale
    of_rows: NDArray[np.bool_]  # [m]: which of them describe the rows, and not the outcome

    @classmethod
    def of(cls, settings: Any, rows: Any, outcome: Any, mesh: Mesh | None) -> "Identity":
        """No function can be compared with another, so the `outcome` of the first steps stands for it."""
        columns = [_devices.as_numpy(leaf) for leaf in jax.tree.leaves(rows)]
        whole = [column for column in columns if column.dtype.kind in "biu"]
        shapes = [np.shape(leaf) for leaf in jax.tree.leaves((rows, outcome))]
        exact = _devices.checksum((str(settings), str(shapes), whole))
        signed = [_signed_sum(column) for column in columns if column.dtype.kind not in "biu"]
        sizes = [np.linalg.norm(np.asarray(leaf, np.float64).ravel()) for leaf in jax.tree.leaves(outcome)]
        numbers = np.array([*signed, *((size, size + _ROUNDING * max(sizes)) for size in sizes)])
        own = exact, numbers, np.arange(len(numbers)) < len(signed)
        exact, numbers, of_rows = zip(*_devices.gathered(own, mesh), strict=True)
        return cls(_devices.checksum(exact), np.vstack(numbers), np.concatenate(of_rows))

    def matches(self, saved: Any) -> bool:
        if self.exact != saved["exact"]:
            return False
        close = np.abs(self.numbers[:, 0] - saved["numbers"][:, 0]) <= _ROUNDING * saved["numbers"][:, 1]
        # Format 1 drew other minibatches, so its first steps had another outcome.
        return bool(np.all(close[self.of_rows] if saved["format"] == 1 else close))


class Checkpoints:
    """One for each check. With `keep_all` they can be replayed in turn; otherwise the last holds all."""

    def __init__(
        self, folder: str | os.PathLike[str], identity: Identity, mesh: Mesh | None, *, keep_all: bool
    ) -> None:
        import orbax.checkpoint as ocp

        self._folder = _checks.folder("checkpoint", folder).absolute()
        self._identity, self._keep_all = identity, keep_all
        # With a prefix, Orbax never takes a folder of the user's for an old step, and deletes it.
        options = ocp.CheckpointManagerOptions(
            max_to_keep=None if keep_all else 1,
            step_prefix="ocbjax_step",
            enable_async_checkpointing=False,
            cleanup_tmp_directories=True,
            save_root_metadata=False,
        )
        self._manager = ocp.CheckpointManager(self._folder, options=options)
        self._save_args, self._restore_args = ocp.args.StandardSave, ocp.args.StandardRestore
        steps = sorted(self._manager.all_steps())
        _devices.require_same("checkpoint folder", steps, mesh)
        self._waiting = steps if keep_all else steps[-1:]

    def restore_next(self, like: State) -> tuple[int, State, Record] | None:
        """The step, the state and the metrics since the one before, until none is left."""
        if not self._waiting:
            return None
        step = self._waiting.pop(0)
        saved: Any = self._manager.restore(step, args=self._restore_args())
        if saved["format"] > _FORMAT:
            raise ValueError(f"the checkpoint in {self._folder} is from a newer ocbjax: upgrade to resume it")
        if not self._identity.matches(saved):
            older = ", or from an older ocbjax" if saved["format"] < _FORMAT else ""
            raise ValueError(
                f"the checkpoint in {self._folder} is from a run with other data or settings{older}: "
                "repeat those to resume it, or name an empty folder"
            )
        leaves, structure = jax.tree.flatten(like)
        leaves = [_like(leaf, saved.get(f"state_{place}")) for place, leaf in enumerate(leaves)]
        names = saved["metrics"].tobytes().decode().split("\0")
        return step, structure.unflatten(leaves), {name: saved[f"metric_{n}"] for n, name in enumerate(names)}

    def save(self, step: int, state: State, records: list[Record]) -> None:
        record = joined(records[-1:] if self._keep_all else records)
        arrays = {f"state_{n}": _devices.as_numpy(leaf) for n, leaf in enumerate(jax.tree.leaves(state))}
        arrays |= {f"metric_{n}": values for n, values in enumerate(record.values())}
        arrays |= {
            "metrics": np.frombuffer("\0".join(record).encode(), np.uint8),
            "format": np.array(_FORMAT),
            "exact": np.array(self._identity.exact),
            "numbers": self._identity.numbers,
        }
        stored = {name: array for name, array in arrays.items() if array.size}  # Orbax refuses empty ones
        self._manager.save(step, args=self._save_args(stored))  # pyright: ignore[reportCallIssue]


def joined(records: list[Record]) -> Record:
    return {name: np.concatenate([record[name] for record in records]) for name in records[0]}


def _like(leaf: Any, saved: Any) -> Any:
    if saved is None:
        return leaf
    return jax.random.wrap_key_data(saved, impl=jax.random.key_impl(leaf)) if _devices.is_key(leaf) else saved


def _signed_sum(column: NDArray[Any]) -> tuple[float, float]:
    """A sum with random weights, which another order of the rows changes and rounding hardly does."""
    rng, flat, total, squares = np.random.default_rng(0), column.reshape(-1), 0.0, 0.0
    for start in range(0, len(flat), _NUMBERS_AT_ONCE):
        part = np.nan_to_num(flat[start : start + _NUMBERS_AT_ONCE].astype(np.float64), posinf=0, neginf=0)
        total, squares = total + part @ rng.uniform(-1, 1, len(part)), squares + part @ part
    return float(total), float(squares) ** 0.5
