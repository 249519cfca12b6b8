"""FIRST: whole processes, from `python` to the printed posterior, beside `import numpyro`."""

import compileall
import os
import statistics
import subprocess
import sys
import tempfile
import time
from importlib.resources import files
from typing import NamedTuple

from benchmarks.harness import Row, measure
from benchmarks.r_peers import measure_r

REPEATS, MOST_ON_AVERAGE, MOST, MOST_OVER_LAVAAN = 3, 1.8, 3, 10
PEER = '`python -c "import numpyro"`'
REFERENCE = os.path.join(os.path.dirname(__file__), "..", "..", "shared", "reference", "data")

HS = "visual =~ x1 + x2 + x3; verbal =~ x4 + x5 + x6; speed =~ x7 + x8 + x9"
EDITS = (
    "x7 ~~ x8",
    "visual =~ x9",
    "speed ~ visual + verbal",
    "x7 ~~ x8; speed ~ visual + verbal",
    "g =~ visual + verbal + speed",
)
BFI = "; ".join(f"{s}f =~ " + " + ".join(f"{s}{k}" for k in range(1, 6)) for s in "ACENO")
SCORES = "lt.load_example('holzinger_swineford')"
SCHOOLS = str(files("latentia.data") / "examples" / "holzinger_swineford.csv")


def _read(name, options=""):
    return f"pd.read_csv({os.path.join(REFERENCE, name + '.csv')!r}{options})"


# The model and its method, and the table.
JOBS = {
    "EFA": ("FactorAnalysis(3).fit_mcmc", SCORES),
    "PATHS": (
        f"FactorAnalysis(syntax='{HS}; x7 ~~ x8; speed ~ visual + verbal').fit_mcmc",
        SCORES,
    ),
    "GROUPS": (
        f"FactorAnalysis(syntax='{HS}', group='school', equal=['loadings']).fit_mcmc",
        f"pd.read_csv({SCHOOLS!r})",
    ),
    "PATHS-gaps": (f"FactorAnalysis(syntax='{BFI}; N1 ~~ N2').fit_mcmc", _read("bfi")),
    "ITEMS": ("FactorAnalysis(1, ordinal=True).fit_mcmc", _read("lsat7")),
    "RETURNS": (
        "FactorAnalysis(2, tails='student').fit_mcmc",
        _read("dow30_returns") + ".select_dtypes('number')",
    ),
    "CLUSTERS": ("GaussianMixture(3).fit_mcmc", "lt.load_example('iris')"),
    "CLUSTERS-factor": (
        "GaussianMixture(3, covariance='factor', n_factors=2).fit_mcmc",
        "lt.load_example('wine')",
    ),
    "SVI": ("FactorAnalysis(3).fit_svi", SCORES),
}


class Process(NamedTuple):
    seconds: float
    peak_mib: float
    last_line: str


def run(code):
    # The peak that a parent is told of starts at the parent's own, so the child gives its own.
    code += "\nprint(*(line for line in open('/proc/self/status') if 'VmHWM' in line), end='')"
    with tempfile.TemporaryDirectory() as cache:
        environment = {**os.environ, "JAX_COMPILATION_CACHE_DIR": cache}
        began = time.perf_counter()
        printed = subprocess.check_output(
            [sys.executable, "-W", "ignore", "-c", code], env=environment, text=True
        )
        seconds = time.perf_counter() - began
    *_, last_line, peak = ["", *printed.splitlines()]
    return Process(seconds, int(peak.split()[1]) / 1024, last_line.strip())


def program(job):
    call, table = JOBS[job]
    return (
        f"import latentia as lt, pandas as pd; post = lt.{call}({table}); print(post); "
        "print(not any(x.area == 'sampling' and x.severity == 'failure' for x in post.findings))"
    )


def first():
    compileall.compile_dir(str(files("latentia")), quiet=1)  # as pip does, and has for the peer
    peers, runs = [], {job: [] for job in JOBS}
    for _ in range(REPEATS):
        for job in JOBS:
            peers.append(run("import numpyro").seconds)
            runs[job].append(run(program(job)))
    peer, rows, ratios, passed = statistics.median(peers), [], [], 0
    for job, processes in runs.items():
        seconds = statistics.median(process.seconds for process in processes)
        peak = max(process.peak_mib for process in processes)
        passes = all(process.last_line == "True" for process in processes)
        ratios.append(seconds / peer)
        passed += passes
        rows.append(
            Row(
                f"FIRST: {job}",
                PEER,
                f"{seconds:.2f} s, {peak:.0f} MiB",
                f"{peer:.2f} s",
                None,
                f"at most {MOST} times the time",
                passes and ratios[-1] <= MOST,
                f"{ratios[-1]:.2f} times the time; sampling {'passes' if passes else 'fails'}",
            )
        )
    mean = statistics.geometric_mean(ratios)
    whole = Row(
        "FIRST, the geometric mean of its jobs",
        PEER,
        f"{mean * peer:.2f} s",
        f"{peer:.2f} s",
        None,
        f"at most {MOST_ON_AVERAGE} times the time",
        mean <= MOST_ON_AVERAGE and passed == len(JOBS),
        f"{mean:.2f} times the time; sampling passes in {passed} of {len(JOBS)}",
    )
    return [whole, *rows]


def _second_model(edit):
    import latentia as lt

    scores = lt.load_example("holzinger_swineford")
    lt.FactorAnalysis(syntax=HS).fit_mcmc(scores, progress=False)

    def digest(post):
        return not any(x.area == "sampling" and x.severity == "failure" for x in post.findings)

    return lambda: lt.FactorAnalysis(syntax=f"{HS}; {edit}").fit_mcmc(
        scores, progress=False
    ), digest


def second_model():
    """Each side has fitted HS, and is timed on an edit of it. The medians are over the edits."""
    import latentia as lt

    scores = lt.load_example("holzinger_swineford")
    ours = [measure(_second_model, edit, repeats=0) for edit in EDITS]
    theirs = [measure_r("lavaan", scores, f'sem("{HS}; {edit}", x)', "0", 3) for edit in EDITS]
    seconds, peer = (statistics.median(own.later for own in side) for side in (ours, theirs))
    passes = all(own.answer for own in ours)
    return [
        Row(
            "The posterior of a second model of HS, in the same process",
            "lavaan's point estimate",
            f"{seconds:.2f} s",
            f"{peer:.3f} s",
            None,
            f"at most {MOST_OVER_LAVAAN} times the time",
            passes and seconds <= MOST_OVER_LAVAAN * peer,
            f"{seconds / peer:.1f} times the time; sampling {'passes' if passes else 'fails'}",
        )
    ]


CASES = {"first": first, "first-second-model": second_model}
