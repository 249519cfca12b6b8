"""Run a peer in R. Only the call is timed: not R's start, its packages or reading the data."""

import json
import subprocess
import tempfile
from pathlib import Path

import pandas as pd

from benchmarks.harness import Timing

PACKAGES = ("MCMCpack", "lavaan", "psych", "semTools", "bridgesampling")
_SCRIPT = """
suppressMessages(library({package}))
x <- read.csv("x.csv")
seconds <- c()
for (run in 0:{repeats}) seconds <- c(seconds, system.time(result <- {{ {call} }})[["elapsed"]])
later <- if (length(seconds) > 1) median(seconds[-1]) else seconds
found <- list(first = seconds[1], later = later, answer = {digest})
jsonlite::write_json(found, "out.json", digits = NA, auto_unbox = TRUE)
"""


def measure_r(package, rows, call, digest, repeats=0):
    """`call` is R code on the frame `x`; `digest` turns its `result` into the answer."""
    script = _SCRIPT.format(package=package, call=call, digest=digest, repeats=repeats)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        pd.DataFrame(rows).to_csv(folder / "x.csv", index=False)
        (folder / "peer.R").write_text(script)
        subprocess.run(["Rscript", "peer.R"], cwd=folder, check=True, stdout=subprocess.DEVNULL)
        return Timing(peak_mib=None, **json.loads((folder / "out.json").read_text()))


def versions():
    each = "; ".join(f'cat(", {name}", format(packageVersion("{name}")))' for name in PACKAGES)
    code = f'cat("R", format(getRversion())); {each}'
    return subprocess.run(["Rscript", "-e", code], capture_output=True, text=True).stdout
