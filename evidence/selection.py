"""How often each criterion finds the true number of factors or clusters."""

import warnings

import numpy as np
import pandas as pd

import latentia as lt
from benchmarks.workloads import MIXTURE_SHAPES, bfi, factor_data, mixture_data, separated_data
from evidence.calibration import Check

# Rows, columns and factors.
SIZES = [(60, 100, 2), (120, 15, 3), (250, 9, 2), (500, 24, 4), (1_500, 40, 6), (5_000, 18, 3)]
KINDS = {
    "clear factors": {},
    "factors that correlate at 0.6": {"correlation": 0.6},
    "weak factors, with loadings of 0.45": {"strength": 0.45},
    "30 minor factors besides": {"minor": 0.06},
    "Student rows with 5 degrees of freedom": {"tail_df": 5},
    "skewed five-point answers": {"correlation": 0.3, "five_point": True},
    "15% gaps": {"correlation": 0.3, "gaps": 0.15},
    "correlated and minor factors, tails, five points and gaps": {
        "correlation": 0.4,
        "minor": 0.05,
        "tail_df": 8,
        "five_point": True,
        "gaps": 0.05,
    },
}
RIVALS = ["parallel analysis", "BIC", "singular BIC"]


def rough_table(
    n, p, q, seed, strength=0.7, correlation=0, minor=0, tail_df=None, five_point=False, gaps=0
):
    """Column j loads on factor j mod q, by `strength` give or take 0.1, and has unit variance."""
    rng = np.random.default_rng([seed, n, p])
    loadings = np.eye(q)[np.arange(p) % q] * rng.uniform(strength - 0.1, strength + 0.1, (p, 1))
    scores = rng.multivariate_normal(np.zeros(q), correlation + (1 - correlation) * np.eye(q), n)
    rows = scores @ loadings.T + rng.normal(0, np.sqrt(1 - (loadings**2).sum(axis=1)), (n, p))
    rows += rng.standard_normal((n, 30)) @ rng.normal(0, minor, (30, p))
    if tail_df:
        rows /= np.sqrt(rng.gamma(tail_df / 2, 2 / tail_df, (n, 1)))
    if five_point:
        rows = np.digitize(rows + rng.uniform(-1, 1, p), [-1.5, -0.5, 0.5, 1.5]).astype(float)
    return np.where(rng.random((n, p)) < gaps, np.nan, rows)


def picks(model, tables, counts, **options):
    """A row for each table, and a column for each criterion."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", lt.LatentiaWarning)
        found = [lt.select(model, rows, counts, **options) for rows in tables]
    return pd.DataFrame([{"recommended": each.best, **each.choices} for each in found]).drop(
        columns="the structure rule", errors="ignore"
    )


def shares(what, right, target="", met=None):
    result = ", ".join(f"{name} {share:.0%}" for name, share in right.mean().items())
    return Check(f"True count found: {what}", f"{result} ({len(right)} tables)", target, met)


def success(what, model, tables, counts, truth, target=None, **options):
    right = picks(model, tables, counts, **options) == truth
    if target is None:
        return shares(what, right)
    met = bool(right["recommended"].mean() >= target)
    return shares(what, right, f"recommended {target:.0%} or more", met)


def designs(replications=10):
    def cell(n, p, q, recipe):
        tables = (rough_table(n, p, q, 1_000 + seed, **recipe) for seed in range(replications))
        return picks(lt.FactorAnalysis, tables, range(q + 2)) == q

    right = {
        kind: pd.concat([cell(*size, recipe) for size in SIZES]) for kind, recipe in KINDS.items()
    }
    overall = pd.concat(right.values())
    ours, theirs = overall["recommended"].mean(), overall[RIVALS].mean().max()
    what, target = f"all {len(KINDS) * len(SIZES)} designs", "recommended the most, and 85% or more"
    return [
        shares(what, overall, target, bool(ours >= 0.85 and ours > theirs)),
        *(shares(f"{len(SIZES)} sizes, {kind}", found) for kind, found in right.items()),
    ]


def questionnaire():
    found = picks(lt.FactorAnalysis, [bfi()], range(13)).iloc[0]
    result = ", ".join(f"{name} {count}" for name, count in found.items())
    what = "Factors in bfi, which was written as five scales"
    return [Check(what, result, "recommended 5 or 6", bool(found["recommended"] in (5, 6)))]


def factors(n, p, q, strength, replications, target=None, **options):
    tables = (factor_data(n, p, q, seed, strength).rows for seed in range(replications))
    what = (
        f"{q} factors, {n:,} x {p}, main loadings {strength}" if q else f"pure noise, {n:,} x {p}"
    )
    return success(what, lt.FactorAnalysis, tables, range(q + 3), q, target, **options)


def factor_grid():
    return [
        factors(n, p, 3, strength, 20)
        for n in (100, 1_000)
        for p in (9, 24)
        for strength in (0.35, 0.7)
    ]


def clusters():
    shape = MIXTURE_SHAPES["MIX-small"]
    tables = (mixture_data(*shape, seed).rows for seed in range(40))
    return [success("MIX-small", lt.SphericalMixture, tables, range(1, 7), 4, 0.95)]


def cluster_cell(n, d, separation):
    tables = (separated_data(d, separation, seed, n, 3).rows for seed in range(10))
    what = f"3 clusters {separation} sds apart, {n:,} x {d}"
    return success(what, lt.SphericalMixture, tables, range(1, 5), 3)


def cluster_grid():
    return [cluster_cell(n, d, gap) for n in (150, 1_000) for d in (4, 30) for gap in (2.5, 4.0)]


def loo_and_refits(refit_draws):
    """On 80 x 6 rows with two factors. The priors are fixed, so that no refit rescales them."""
    rows = factor_data(80, 6, 2).rows
    model = lt.FactorAnalysis(2, priors=lt.FactorPriors().scaled_to(rows))
    options = {"num_chains": 2, "num_samples": refit_draws, "thin": 1, "progress": False}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", lt.LatentiaWarning)
        return model.fit_mcmc(rows).loo(), model.cross_validate(rows, "mcmc", folds=80, **options)


def loo_against_refits():
    loo, exact = loo_and_refits(2_000)
    result = (
        f"elpd {loo.elpd:.2f} against {exact.elpd:.2f} (se {exact.se:.0f}); no row differs by more "
        f"than {(loo.elpd_i - exact.elpd_i).abs().max():.2f}"
    )
    what = "PSIS-LOO against 80 exact refits: 2 factors, 80 x 6"
    return [Check(what, result, "within 0.6", bool(abs(loo.elpd - exact.elpd) < 0.6))]


CASES = {
    "loo-refits": loo_against_refits,
    "select-designs": designs,
    "select-bfi": questionnaire,
    "select-factors": lambda: [factors(500, 12, 3, 0.7, 100, 0.95)],
    "select-noise": lambda: [factors(500, 12, 0, 0.0, 100, 0.95)],
    "select-factor-grid": factor_grid,
    "select-loo": lambda: [factors(200, 9, 2, 0.7, 10, loo=True)],
    "select-clusters": clusters,
    "select-cluster-grid": cluster_grid,
}
