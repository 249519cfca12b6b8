"""The time to a first answer: a whole run of the command line, beside importing NumPyro."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from importlib.resources import files

from benchmarks.harness import Row

SCORES = str(files("latentia.data") / "examples" / "holzinger_swineford.csv")
COMMAND = ["-m", "latentia", "factor", SCORES, "--columns=x1:x9", "--factors=3", "--method=mcmc"]
REPEATS, MOST_RATIO = 5, 3


def _seconds(arguments, cache):
    environment = {**os.environ, "JAX_COMPILATION_CACHE_DIR": cache}
    start = time.perf_counter()
    subprocess.run([sys.executable, *arguments], env=environment, check=True, capture_output=True)
    return time.perf_counter() - start


def command_line():
    rounds = []
    for _ in range(REPEATS):
        with tempfile.TemporaryDirectory() as cache:
            rounds.append(
                [_seconds(run, cache) for run in (COMMAND, COMMAND, ["-c", "import numpyro"])]
            )
    cold, warm, peer = map(statistics.median, zip(*rounds))
    return [
        Row(
            f"`latentia factor` by MCMC on Holzinger-Swineford, whole process, {cache}",
            '`python -c "import numpyro"`',
            f"{ours:.2f} s",
            f"{peer:.2f} s",
            peer / ours,
            f"at most {MOST_RATIO} times the time",
            ours <= MOST_RATIO * peer,
            f"{ours / peer:.2f} times the time",
        )
        for cache, ours in (("first run ever", cold), ("later runs", warm))
    ]


CASES = {"command-line": command_line}
