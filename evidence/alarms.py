"""How often a fit finds fault with a table that its own model made."""

import warnings
from collections import Counter
from functools import partial

import numpy as np
import pandas as pd
from scipy.signal import lfilter

import latentia as lt
from benchmarks.workloads import factor_data, mixture_data
from evidence.calibration import Check
from evidence.selection import rough_table
from latentia.checks.serial import serial_findings
from latentia.data.table import as_table


def forms(seed):
    """Three blocks of four columns, of which each row lacks one."""
    rows = factor_data(600, 12, 2, seed).rows
    return np.where(np.arange(12) // 4 == np.arange(600)[:, None] % 3, np.nan, rows)


def isotropic(seed):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(150, 2)) @ rng.normal(size=(2, 10)) + rng.normal(size=(150, 10))


SCALES = {f"f{k}": list(range(k, 12, 3)) for k in range(3)}
# A model, and its table for a seed.
KINDS = [
    (lt.FactorAnalysis(3), lambda seed: factor_data(300, 9, 3, seed).rows),
    (lt.FactorAnalysis(5), lambda seed: factor_data(2_500, 25, 5, seed).rows),
    (lt.FactorAnalysis(2), lambda seed: factor_data(60, 20, 2, seed).rows),
    (lt.FactorAnalysis(2), lambda seed: rough_table(300, 10, 2, seed, gaps=0.1)),
    (lt.FactorAnalysis(2), forms),
    (
        lt.FactorAnalysis(factors=SCALES),
        lambda seed: rough_table(400, 12, 3, seed, correlation=0.4),
    ),
    (lt.FactorAnalysis(2, tails="student"), lambda seed: rough_table(300, 8, 2, seed, tail_df=5)),
    (lt.PPCA(2), isotropic),
    (lt.FullGaussian(), lambda seed: factor_data(100, 8, 2, seed).rows),
    (lt.SphericalMixture(3), lambda seed: mixture_data(400, 6, 3, 2.0, seed).rows),
]


def findings(model, rows):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", lt.LatentiaWarning)
        return model.fit_ml(rows).findings + model.fit_mcmc(rows, progress=False).findings


def tally(what, tables, counts, most=None):
    codes = [{found.code for found in own if counts(found)} for own in tables]
    fired, by_code = sum(map(bool, codes)), Counter(code for own in codes for code in own)
    result = f"{fired} of {len(tables)} tables" + "".join(
        f"; {code} {count}" for code, count in sorted(by_code.items())
    )
    if most is None:
        return Check(f"False alarms: {what}", result, "", None)
    return Check(
        f"False alarms: {what}", result, f"{most:.0%} or fewer", fired <= most * len(tables)
    )


def false_alarms(replications=20):
    tables = [
        findings(model, make(2_000 + seed)) for model, make in KINDS for seed in range(replications)
    ]
    return [
        tally(
            "the data, identification or rival modes, notes included",
            tables,
            lambda found: found.area in ("data", "identification") or "rival" in found.code,
            0.05,
        ),
        tally("any warning or failure at all", tables, lambda found: found.severity != "note"),
    ]


def _spells(rng, n, p):
    """Uncorrelated rows whose scale persists, as that of daily returns does."""
    log_scale = lfilter([0.2], [1, -0.98], rng.normal(size=n))
    return rng.standard_t(4, (n, p)) * np.exp(log_scale)[:, None]


def _ragged(rng, n, p):
    """Each column begins at a time of its own, and then has gaps."""
    is_absent = (np.arange(n)[:, None] < rng.integers(n - 5, size=p)) | (rng.random((n, p)) < 0.3)
    return np.where(is_absent, np.nan, rng.normal(5, 1, (n, p)))


# Tables in which no row foretells the level of the next, from a generator and a shape.
UNCORRELATED = {
    "normal": lambda rng, n, p: (
        rng.normal(size=(n, 2)) @ rng.normal(size=(2, p)) + rng.normal(size=(n, p))
    ),
    "Cauchy": lambda rng, n, p: rng.normal(size=(n, p)) / rng.normal(size=(n, 1)),
    "skewed": lambda rng, n, p: np.exp(2 * rng.normal(size=(n, p))),
    "rare answers": lambda rng, n, p: 1.0 * (rng.random((n, p)) < rng.uniform(0.02, 0.2, p)),
    "ragged": _ragged,
    "spells of volatility": _spells,
}
SHAPES = [(20, 5), (40, 200), (60, 8), (150, 30), (300, 9), (300, 60), (3_000, 12)]


def dated(values):
    return pd.DataFrame(values, pd.date_range("2000", periods=len(values)))


def persistent(rng, n, p, size):
    """Columns that each have this autocorrelation."""
    return lfilter([1], [1, -size], rng.normal(size=(n + 100, p)), axis=0)[100:]


def serial_alarms(replications=100):
    def share(make, shapes):
        rng = np.random.default_rng(0)
        tables = (dated(make(rng, *shape)) for shape in shapes for _ in range(replications))
        fired = [bool(serial_findings(as_table(table))) for table in tables]
        return np.mean(fired), f"{sum(fired)} of {len(fired):,} tables"

    checks = []
    for name, make in UNCORRELATED.items():
        rate, result = share(make, SHAPES)
        what = f"False alarms: dependence between dated rows, {name}"
        checks.append(Check(what, result, "0.5% or fewer", rate <= 0.005))
    for size, n in [(0.1, 5_000), (0.5, 200), (0.8, 60)]:
        rate, result = share(partial(persistent, size=size), [(n, 8)])
        what = f"Alarms at an autocorrelation of {size}, in {n:,} rows of 8 columns"
        target, met = (
            ("1% or fewer", rate <= 0.01) if size < 0.25 else ("95% or more", rate >= 0.95)
        )
        checks.append(Check(what, result, target, met))
    return checks


CASES = {"false-alarms": false_alarms, "serial-alarms": serial_alarms}
