"""The file that --out names, checked before any work."""

import os
import tempfile
from pathlib import Path

from ocbjax import _checks
from ocbjax.io import files_of


def require_writable(out: str, sources: list[str], *policies: str) -> None:
    target = Path(os.path.realpath(_checks.path("--out", out)))
    if out.endswith(os.sep) or (target.exists() and not target.is_file()):
        raise ValueError(f"--out must name a file, but {out} is a folder or a device")
    for file in [file for each in (sources, *policies) for file in files_of(each)]:
        if target.exists() and file.path.exists() and target.samefile(file.path):
            raise ValueError(f"--out would overwrite the input {file.label}")
    if target.exists() and not os.access(target, os.W_OK):
        raise ValueError(f"cannot write --out {out}: it is read-only")
    try:
        tempfile.TemporaryFile(dir=target.parent).close()
    except OSError as error:
        raise ValueError(f"cannot write --out {out}: {error.strerror}") from None
