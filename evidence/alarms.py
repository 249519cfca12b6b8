"""How often a fit finds fault with a table that its own model made."""

import warnings
from collections import Counter

import numpy as np

import latentia as lt
from benchmarks.workloads import factor_data, mixture_data
from evidence.calibration import Check
from evidence.selection import rough_table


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


CASES = {"false-alarms": false_alarms}
