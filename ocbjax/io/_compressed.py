"""Reading a file's text, whole or not at all, whatever its compression."""

import contextlib
import functools
import gzip
import io
import lzma
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, BinaryIO, TextIO


class _Xz(io.RawIOBase):
    """`lzma.open` would take a damaged later stream for the end of the file."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self._stream = file, lzma.LZMADecompressor()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        text = b""
        while not text:
            packed = b""
            if self._stream.eof:
                packed = self._stream.unused_data.lstrip(b"\0")  # streams may be padded
                while not packed and (block := self._file.read(io.DEFAULT_BUFFER_SIZE)):
                    packed = block.lstrip(b"\0")
                if not packed:
                    return 0
                self._stream = lzma.LZMADecompressor()
            elif self._stream.needs_input and not (packed := self._file.read(io.DEFAULT_BUFFER_SIZE)):
                raise EOFError("it is truncated")
            text = self._stream.decompress(packed, len(buffer))
        buffer[: len(text)] = text
        return len(text)


def _by_arrow(codec: str, file: BinaryIO) -> Any:
    """DuckDB reads a truncated .zst file in part, and Python's bz2 a damaged one."""
    import pyarrow

    return pyarrow.CompressedInputStream(file, codec)


CODECS: dict[str, Callable[[BinaryIO], Any]] = {
    ".gz": gzip.open,
    ".gzip": gzip.open,
    ".xz": lambda file: io.BufferedReader(_Xz(file)),
    ".bz2": functools.partial(_by_arrow, "bz2"),
    ".lz4": functools.partial(_by_arrow, "lz4"),
    ".zst": functools.partial(_by_arrow, "zstd"),
    ".zstd": functools.partial(_by_arrow, "zstd"),
}


@contextlib.contextmanager
def open_text(path: Path, label: str, encoding: str, errors: str = "strict") -> Iterator[TextIO]:
    """Every kind of line end reads as a line feed. The last suffix gives the compression."""
    unpacked = CODECS.get(path.suffix.lower(), lambda file: file)
    with open(path, "rb") as file:
        try:
            with io.TextIOWrapper(unpacked(file), encoding, errors) as text:
                yield text
        except (OSError, EOFError, lzma.LZMAError, zlib.error) as error:
            raise ValueError(f"{label} cannot be read: {error}") from error
