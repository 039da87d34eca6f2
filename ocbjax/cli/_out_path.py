"""The file that --out names, checked before any work."""

import os
import tempfile
from pathlib import Path


def require_writable(out: str, *inputs: str) -> None:
    target = Path(os.path.realpath(out))
    if out.endswith(os.sep) or (target.exists() and not target.is_file()):
        raise ValueError(f"--out must name a file, but {out} is a folder or a device")
    for path in map(os.path.expanduser, inputs):
        if target.exists() and os.path.exists(path) and target.samefile(path):
            raise ValueError(f"--out would overwrite the input {path}")
    if target.exists() and not os.access(target, os.W_OK):
        raise ValueError(f"cannot write --out {out}: it is read-only")
    try:
        tempfile.TemporaryFile(dir=target.parent).close()
    except OSError as error:
        raise ValueError(f"cannot write --out {out}: {error.strerror}") from None
