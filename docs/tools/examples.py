"""Run every Python block of the README and the manual, and fail if one raises, warns or prints otherwise.

A page's blocks run in order, in an empty folder. A `text` block right after one is what it prints.
"""

import argparse
import contextlib
import io
import math
import multiprocessing
import re
import sys
import tempfile
import time
import traceback
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
EXAMPLE = re.compile(r"^```python\n(?P<code>.*?)^```\n(?:\n```text\n(?P<shown>.*?)^```\n)?", re.S | re.M)
NUMBER = re.compile(r"(-?\d+(?:,\d{3})*(?:\.\d*)?(?:e[-+]?\d+)?)")


def agree(shown: str, printed: str) -> bool:
    """The words must be equal, and the numbers close: training rounds differently on other hardware."""
    ours, theirs = NUMBER.split(shown), NUMBER.split(printed)
    return [part.split() for part in ours[::2]] == [part.split() for part in theirs[::2]] and all(
        math.isclose(float(a.replace(",", "")), float(b.replace(",", "")), rel_tol=0.1, abs_tol=0.005)
        for a, b in zip(ours[1::2], theirs[1::2], strict=True)
    )


def run(page: Path, *, save: bool) -> bool:
    text, namespace, started = page.read_text(encoding="utf-8"), {"__name__": "__main__"}, time.monotonic()

    def with_output(example: re.Match[str]) -> str:
        line = text.count("\n", 0, example.start("code"))
        with contextlib.redirect_stdout(io.StringIO()) as output:
            exec(compile("\n" * line + example["code"], page, "exec"), namespace)
        if example["shown"] is None:
            return example[0]
        printed = "".join(f"{row.rstrip()}\n" for row in output.getvalue().splitlines())
        if not (save or agree(example["shown"], printed)):
            raise AssertionError(f"the block at line {line} does not print what is shown, but:\n{printed}")
        return f"```python\n{example['code']}```\n\n```text\n{printed}```\n"

    try:
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder), warnings.catch_warnings():
            warnings.simplefilter("error", UserWarning)
            renewed = EXAMPLE.sub(with_output, text)
    except Exception:
        print(f"{page}:\n{traceback.format_exc()}", file=sys.stderr)
        return False
    if save:
        page.write_text(renewed, encoding="utf-8")
    print(f"{page.parent.name}/{page.name}: {time.monotonic() - started:.0f} s", flush=True)
    return True


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pages", nargs="*", type=Path, help="by default, all")
    parser.add_argument("--save", action="store_true", help="rewrite the outputs that the pages show")
    parser.add_argument("--processes", type=int, default=2)
    arguments = parser.parse_args()
    pages = arguments.pages or [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
    pages = [page.resolve() for page in pages if EXAMPLE.search(page.read_text(encoding="utf-8"))]
    with ProcessPoolExecutor(arguments.processes, multiprocessing.get_context("spawn")) as pool:
        passed = list(pool.map(partial(run, save=arguments.save), pages))
    if not all(passed):
        sys.exit("failed: " + ", ".join(str(page) for page, ok in zip(pages, passed, strict=True) if not ok))


if __name__ == "__main__":
    main()
