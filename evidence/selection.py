"""How often each criterion finds the true number of factors or clusters."""

import warnings

import pandas as pd

import latentia as lt
from benchmarks.workloads import MIXTURE_SHAPES, factor_data, mixture_data, separated_data
from evidence.calibration import Check


def success(what, model, tables, counts, truth, target=None, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", lt.LatentiaWarning)
        found = [lt.select(model, rows, counts, **options) for rows in tables]
    picks = pd.DataFrame([{"recommended": each.best, **each.choices} for each in found])
    shares = (picks == truth).mean()
    result = ", ".join(f"{name} {share:.0%}" for name, share in shares.items())
    return Check(
        f"True count found: {what}",
        f"{result} ({len(found)} tables)",
        f"recommended {target:.0%} or more" if target else "",
        bool(shares["recommended"] >= target) if target else None,
    )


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
    "select-factors": lambda: [factors(500, 12, 3, 0.7, 100, 0.95)],
    "select-noise": lambda: [factors(500, 12, 0, 0.0, 100, 0.95)],
    "select-factor-grid": factor_grid,
    "select-loo": lambda: [factors(200, 9, 2, 0.7, 10, loo=True)],
    "select-clusters": clusters,
    "select-cluster-grid": cluster_grid,
}
