"""The time to a first answer, and of what follows a fit."""

import compileall
import os
import statistics
import subprocess
import sys
import tempfile
import time
from importlib.resources import files

from benchmarks.harness import Row, measure, speed_row
from benchmarks.workloads import FACTOR_SHAPES, factor_data

SCORES = str(files("latentia.data") / "examples" / "holzinger_swineford.csv")
COMMAND = ["-m", "latentia", "factor", SCORES, "--columns=x1:x9", "--factors=3"]
REPEATS, FIRST_RELEASE = 5, "bc04508"


def _seconds(arguments, cache):
    environment = {**os.environ, "JAX_COMPILATION_CACHE_DIR": cache}
    start = time.perf_counter()
    subprocess.run([sys.executable, *arguments], env=environment, check=True, capture_output=True)
    return time.perf_counter() - start


def command_line(method, imports, most):
    compileall.compile_dir(str(files("latentia")), quiet=1)  # as pip does, and has for the peer
    command, rounds = [*COMMAND, f"--method={method}"], []
    for _ in range(REPEATS):
        with tempfile.TemporaryDirectory() as cache:
            runs = (command, command, ["-c", f"import {imports}"])
            rounds.append([_seconds(run, cache) for run in runs])
    cold, warm, peer = map(statistics.median, zip(*rounds))
    runs = {"": warm} if method == "ml" else {", first run ever": cold, ", later runs": warm}
    return [
        Row(
            f"`latentia factor --method {method}` on Holzinger-Swineford, whole process{which}",
            f'`python -c "import {imports}"`',
            f"{ours:.2f} s",
            f"{peer:.2f} s",
            peer / ours,
            f"at most {most} times the time",
            ours <= most * peer,
            f"{ours / peer:.2f} times the time",
        )
        for which, ours in runs.items()
    ]


def _after_a_fit(what, source):
    if source:
        for name in [name for name in sys.modules if name.startswith("latentia")]:
            del sys.modules[name]
        sys.path.insert(0, source)
    import latentia as lt

    assert lt.__file__.startswith(source or "")
    shape = FACTOR_SHAPES["FA-medium"]
    post = lt.FactorAnalysis(shape[2]).fit_mcmc(factor_data(*shape).rows, progress=False)
    if what == "loo":
        return post.loo, lambda found: found.elpd

    def call():
        with tempfile.TemporaryDirectory() as folder:
            post.report(f"{folder}/report.html")

    return call, bool


def after_a_fit():
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.check_output(["git", "archive", FIRST_RELEASE, "latentia"])
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        for what in ("loo", "report"):
            ours, theirs = (measure(_after_a_fit, what, source) for source in (None, folder))
            gap = abs(ours.answer - theirs.answer)
            check = f"the two posteriors' elpds differ by {gap:.2f}" * (what == "loo")
            peer = f"latentia at {FIRST_RELEASE}"
            rows.append(
                speed_row(f"`{what}()` on FA-medium", peer, ours, theirs, 3, check, gap < 2)
            )
    return rows


CASES = {
    "command-line-ml": lambda: command_line("ml", "pandas, scipy.optimize", 1.5),
    "command-line": lambda: command_line("mcmc", "numpyro", 1.6),
    "after-a-fit": after_a_fit,
}
