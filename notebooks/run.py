"""Execute the notebooks with this interpreter, and fail if any cell does."""

import argparse
import re
import sys
import time
from pathlib import Path

import nbformat
from jupyter_client import AsyncKernelManager
from jupyter_client.kernelspec import KernelSpecManager
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError, CellTimeoutError, DeadKernelError

HERE = Path(__file__).resolve().parent
SECONDS_A_CELL = 600


def execute(path: Path) -> nbformat.NotebookNode:
    notebook = nbformat.read(path, as_version=4)
    # With no folder to search, the only kernel is this interpreter's own.
    manager = AsyncKernelManager(kernel_spec_manager=KernelSpecManager(kernel_dirs=[]))
    client = NotebookClient(notebook, km=manager, timeout=SECONDS_A_CELL, record_timing=False)
    return client.execute(cwd=HERE, cleanup_kc=True)


def drop_progress_bars(notebook: nbformat.NotebookNode) -> None:
    """Join the pieces of each stream, and keep only what a terminal would end up showing."""
    for cell in notebook.cells:
        if cell.cell_type != "code":
            continue
        joined = []
        for output in cell.outputs:
            if joined and "name" in output and output.name == joined[-1].get("name"):
                joined[-1].text += output.text
            else:
                joined.append(output)
        for output in joined:
            if output.get("name") == "stderr":
                output.text = re.sub(r".*\r|\n?\x1b\[A", "", output.text)
        cell.outputs = [output for output in joined if output.get("text", "kept").strip()]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="notebooks, or parts of their names; default all")
    parser.add_argument("--write", action="store_true", help="store the new outputs")
    arguments = parser.parse_args()

    paths, chosen = sorted(HERE.glob("*.ipynb")), set()
    for name in arguments.names:
        matches = {path for path in paths if Path(name).name in path.name}
        if not matches:
            parser.error(f"no notebook matches {name!r}")
        chosen |= matches

    failed = False
    for path in sorted(chosen or paths):
        start = time.perf_counter()
        try:
            notebook = execute(path)
        except (CellExecutionError, CellTimeoutError, DeadKernelError) as error:
            print(f"{path.name}: FAILED\n{error}", file=sys.stderr)
            failed = True
            continue
        if arguments.write:
            drop_progress_bars(notebook)
            nbformat.write(notebook, path)
        print(f"{path.name}: {time.perf_counter() - start:.0f} s", flush=True)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
