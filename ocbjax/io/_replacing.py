"""Writing a file whole, or not at all."""

import contextlib
import os
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path

from ocbjax import _checks


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """An empty draft that takes the place of `path` only if it is finished."""
    target = _checks.path("path", path).resolve()  # a link keeps pointing at the file
    draft = target.with_name(f".ocbjax-{secrets.token_hex(8)}.tmp")
    try:
        draft.touch(exist_ok=False)
        usual_mode = draft.stat().st_mode
        yield draft
        with draft.open("r+b") as file:
            os.fsync(file.fileno())
        draft.chmod(usual_mode)  # some writers leave a file that only its owner can read
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
