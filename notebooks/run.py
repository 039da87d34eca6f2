"""Execute the notebooks, and fail if any cell does."""

import argparse
import base64
import os
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import nbformat
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError, CellTimeoutError, DeadKernelError
from nbformat import NotebookNode

HERE = Path(__file__).resolve().parent
FIGURES = HERE.parent / "docs" / "figures"
CELL_SECONDS = 600


def execute(path: Path) -> NotebookNode:
    notebook = nbformat.read(path, as_version=4)
    with tempfile.TemporaryDirectory() as folder:  # so that no notebook leans on the clone's files
        client = NotebookClient(notebook, timeout=CELL_SECONDS, record_timing=False, coalesce_streams=True)
        if os.name == "posix":  # a socket in the folder, so that no port is opened
            kernel = client.create_kernel_manager()
            kernel.transport, kernel.ip = "ipc", f"{folder}/kernel"
        return client.execute(cwd=folder)


def save(path: Path, notebook: NotebookNode) -> None:
    """Write the notebook, and the picture of each cell whose metadata names a `figure` of the docs."""
    outputs = [(cell, output) for cell in notebook.cells for output in cell.get("outputs", ())]
    for _, output in outputs:
        if output.get("name") == "stderr":
            sys.exit(f"{path.name} was not saved, because it wrote to stderr:\n{output.text}")
    for cell, output in outputs:
        if "figure" in cell.metadata and "image/png" in output.get("data", ()):
            (FIGURES / cell.metadata.figure).write_bytes(base64.b64decode(output.data["image/png"]))
    notebook.metadata.language_info = {"name": "python"}  # the rest describes the machine
    nbformat.write(notebook, path)


def passes(path: Path, *, saving: bool) -> bool:
    started = time.monotonic()
    try:
        notebook = execute(path)
    except (CellExecutionError, CellTimeoutError, DeadKernelError) as error:
        print(f"{path.name}: {error}", file=sys.stderr)
        return False
    if saving:
        save(path, notebook)
    print(f"{path.name}: {time.monotonic() - started:.0f} s", flush=True)
    return True


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("notebooks", nargs="*", type=Path, help="by default, all in this folder")
    parser.add_argument("--save", action="store_true", help="rewrite their outputs, and the README's figure")
    arguments = parser.parse_args()
    paths = arguments.notebooks or sorted(HERE.glob("*.ipynb"))
    with ProcessPoolExecutor(2) as pool:  # a notebook mostly compiles, which takes one core
        passed = list(pool.map(partial(passes, saving=arguments.save), paths))
    failed = [path.name for path, ok in zip(paths, passed, strict=True) if not ok]
    if failed:
        sys.exit(f"failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
