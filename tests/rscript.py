"""R as a peer, for the longer tests."""

import json
import shutil
import subprocess

import pytest


def run_r(package, code, **values):
    """The value of `code`, in which each of `values` is a variable. None stands for NA."""
    program = f"""
if (!all(c("{package}", "jsonlite") %in% rownames(installed.packages()))) quit(status = 9)
suppressMessages(library({package}))
invisible(list2env(jsonlite::fromJSON(file("stdin")), globalenv()))
cat(jsonlite::toJSON({{ {code} }}, digits = 12))
"""
    if not shutil.which("Rscript"):
        pytest.skip("R is not installed")
    done = subprocess.run(
        ["Rscript", "-e", program], input=json.dumps(values), capture_output=True, text=True
    )
    if done.returncode == 9:
        pytest.skip(f"R lacks {package} or jsonlite")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)
