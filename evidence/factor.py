"""Calibration of the factor samplers, and the coverage of their intervals."""

import warnings
from contextlib import contextmanager
from functools import partial
from unittest import mock

import numpy as np
import numpyro.distributions as dist
from scipy import optimize, special, stats

import latentia as lt
from benchmarks.workloads import FACTOR_SHAPES, factor_data
from evidence.calibration import DRAWS, Check, calibration, pooled, run
from latentia.inference.factor import sweeper
from latentia.models import PooledLoadings

N, P, Q = 40, 6, 2
PATTERN = np.kron(np.eye(Q), np.ones((3, 1)))
CROSS_SCALE = 0.2
GAPS = np.random.default_rng(0).random((N, P)) < 0.15
# By the rank of a row's first cell, which is always seen: only the upper half of the rows has gaps.
GAPS_BY_RANK = np.zeros((N, P), bool)
GAPS_BY_RANK[N // 2 :, 1:] = np.random.default_rng(0).random((N // 2, P - 1)) < 0.4
FORMS_BY_RANK = np.arange(P) % 3 == (3 * np.arange(N) // N)[:, None]
FORMS_BY_RANK[:, 0] = False
MANY_GAPS = np.random.default_rng(0).random((N, P)) < 0.55
CONFIRMATORY, ISOTROPIC = ("cfa", "sparse", "student-cfa", "cross"), ("ppca", "student-mar")
MODELS = {
    "fa": "factor analysis",
    "gaps": "factor analysis with gaps",
    "mar": "factor analysis with gaps that depend on another column",
    "ppca": "PPCA",
    "cfa": "confirmatory factor analysis",
    "normal": "factor analysis, normal and inverse-gamma priors",
    "forms": "factor analysis with gaps in three patterns, chosen by another column",
    "sparse": "confirmatory factor analysis with 55% gaps",
    "student": "factor analysis of Student rows",
    "student-mar": "PPCA of Student rows with gaps that depend on another column",
    "student-cfa": "confirmatory factor analysis of Student rows",
    "cross": "confirmatory factor analysis with small cross-loadings",
    "axes": "factor analysis with a prior that fixes the axes",
}


def simulate(kind, rng):
    """The model, and parameters drawn from its prior by SciPy alone.

    The priors are the defaults, in absolute units: one that followed the data could not be drawn.
    """
    priors = {"mean": dist.Normal(0.0, 10.0), "noise_variances": dist.Exponential(1.0)}
    noise = rng.exponential(1.0, 1 if kind in ISOTROPIC else P) * np.ones(P)
    loadings = rng.standard_normal((P, Q))
    if kind in CONFIRMATORY:
        priors["loadings"] = dist.Normal(0.0, 1.0)
        correlation = rng.uniform(-1, 1)
        loadings *= PATTERN + CROSS_SCALE * (kind == "cross") * (1 - PATTERN)
        if kind == "cross":
            priors["cross_loadings"] = dist.Normal(0.0, CROSS_SCALE)
        loadings = loadings @ np.linalg.cholesky([[1, correlation], [correlation, 1]])
    elif kind == "axes":
        priors["loadings"] = dist.Normal(PATTERN, 0.5)
        loadings = PATTERN + 0.5 * loadings
    elif kind == "normal":
        priors.update(loadings=dist.Normal(0.0, 1.0), noise_variances=dist.InverseGamma(3.0, 2.0))
        noise = stats.invgamma(3.0, scale=2.0).rvs(P, random_state=rng)
    else:
        priors["loadings"] = PooledLoadings(0.5)
        pool = stats.invwishart(Q + 2, np.eye(Q)).rvs(random_state=rng)
        loadings = 0.5 * loadings @ np.linalg.cholesky(pool).T
    df = 2 + rng.gamma(2, 10) if kind.startswith("student") else np.inf
    tails = "student" if df < np.inf else "normal"
    options = {"priors": lt.FactorPriors(**priors, units="absolute"), "tails": tails}
    if kind in CONFIRMATORY:
        model = lt.FactorAnalysis(factors={"a": [0, 1, 2], "b": [3, 4, 5]}, **options)
    else:
        model = (lt.PPCA if kind in ISOTROPIC else lt.FactorAnalysis)(Q, "none", **options)
    return model, rng.normal(0, 10, P), loadings, noise, df


def identified(rows, on_ridge, mean, loadings, noise, df):
    """Quantities that no rotation changes. The last, the deviance of all seen cells, is keenest.

    `on_ridge` adds some that only the prior settles, and that no change of sign alters.
    """
    common = loadings @ loadings.T
    covariance = common + np.diag(noise)
    # Each row's own covariance, with 1 on the diagonal for a gap: that adds nothing to the sum.
    seen = ~np.isnan(rows)
    own = np.where(seen[:, :, None] & seen[:, None], covariance, np.eye(P))
    centred = np.where(seen, rows - mean, 0.0)[..., None]
    distances = (centred * np.linalg.solve(own, centred)).sum(axis=(1, 2))
    if df < np.inf:
        cells = seen.sum(axis=1)
        distances = (df + cells) * np.log1p(distances / df) + cells * np.log(df / 2)
        distances -= 2 * (special.gammaln((df + cells) / 2) - special.gammaln(df / 2))
    fit = np.linalg.slogdet(own)[1].sum() + distances.sum()
    return [
        mean[0],
        noise[0],
        noise[-1],
        common[0, 0],
        common[0, 1],
        common[1, -1],
        common.trace(),
        *([df] if df < np.inf else []),
        *[loadings[0, 1] ** 2, loadings[-1, 0] ** 2, loadings[0, 0] * loadings[-1, 0]] * on_ridge,
        fit,
    ]


def with_gaps(kind, rows):
    ranks = rows[:, 0].argsort().argsort()
    masks = {"gaps": GAPS, "sparse": MANY_GAPS, "forms": FORMS_BY_RANK[ranks]}
    masks["mar"] = masks["student-mar"] = GAPS_BY_RANK[ranks]
    return np.where(masks.get(kind, False), np.nan, rows)


def replicate(kind, sampler, rng, drop_incomplete=False):
    model, mean, loadings, noise, df = simulate(kind, rng)
    rows = rng.multivariate_normal(mean, loadings @ loadings.T + np.diag(noise), N)
    if df < np.inf:
        rows = mean + (rows - mean) / np.sqrt(rng.gamma(df / 2, 2 / df, (N, 1)))
    rows = with_gaps(kind, rows)
    fitted = rows[~np.isnan(rows).any(axis=1)] if drop_incomplete else rows
    options = run(rng, 200, 12) if sampler == "gibbs" else run(rng, 200, 3, num_chains=1)
    draws = pooled(model.fit_mcmc(fitted, sampler, **options))
    if kind in CONFIRMATORY:
        draws["loadings"] = draws["loadings"] @ np.linalg.cholesky(draws["factor_correlations"])
    of = partial(identified, rows, kind in ("cross", "axes"))
    found = map(
        of,
        draws["mean"],
        draws["loadings"],
        draws["noise_variances"],
        draws.get("tail_df", [df] * DRAWS),
    )
    return np.array(of(mean, loadings, noise, df)), np.array(list(found))


@contextmanager
def broken_gibbs():
    """A plausible slip: every Wishart in the sweep has a fifth too many degrees of freedom."""
    correct = sweeper.bartlett_factors
    with mock.patch.object(
        sweeper, "bartlett_factors", lambda rng, df, *rest: correct(rng, round(1.2 * df), *rest)
    ):
        yield


def calibration_of(kind, sampler):
    name, replications = ("Gibbs", 500) if sampler == "gibbs" else ("NUTS", 200)
    return [calibration(f"{MODELS[kind]}, {name}", partial(replicate, kind, sampler), replications)]


def calibration_of_broken():
    with broken_gibbs():
        what = "Gibbs broken on purpose (Wishart degrees of freedom raised by a fifth)"
        return [calibration(what, partial(replicate, "fa", "gibbs"), 200, broken=True)]


def calibration_of_dropping(kind):
    """The posterior given the complete rows may be right, but it is not the one asked for."""
    what = f"{MODELS[kind]}, Gibbs broken on purpose (incomplete rows dropped)"
    dropping = partial(replicate, kind, "gibbs", drop_incomplete=True)
    return [calibration(what, dropping, 200, broken=True)]


def coverage(workload, method, replications):
    """The truth is the true loadings' own varimax, matched in order and sign only."""
    n, p, q = FACTOR_SHAPES[workload]
    model, shares = lt.FactorAnalysis(q), []
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", lt.LatentiaWarning)
        for seed in range(replications):
            rows, loadings, noise = factor_data(n, p, q, seed)
            post = getattr(model, f"fit_{method}")(rows, seed=seed, progress=False)
            truth = model.with_parameters(loadings, noise).rotate("varimax").loadings.to_numpy()
            agreement = post.loadings.to_numpy().T @ truth
            _, order = optimize.linear_sum_assignment(-np.abs(agreement))
            truth = truth[:, order] * np.sign(agreement[range(q), order])
            lower, upper = post.interval("loadings", 0.9)
            shares.append(((lower <= truth) & (truth <= upper)).to_numpy().mean())
    share, error = np.mean(shares), stats.sem(shares)
    judged = method == "mcmc"
    return [
        Check(
            f"Coverage of 90% intervals of varimax loadings: {workload}, {method.upper()}",
            f"{share:.1%} (se {error:.1%}) over {replications} tables",
            "87% to 93%" if judged else "",
            bool(0.87 <= share <= 0.93) if judged else None,
        )
    ]


CASES = {
    **{f"sbc-gibbs-{kind}": partial(calibration_of, kind, "gibbs") for kind in MODELS},
    **{
        f"sbc-nuts-{kind}": partial(calibration_of, kind, "nuts")
        for kind in [*list(MODELS)[:5], "student"]
    },
    "sbc-broken": calibration_of_broken,
    **{f"sbc-broken-{kind}": partial(calibration_of_dropping, kind) for kind in ("gaps", "mar")},
    "coverage-small-mcmc": partial(coverage, "FA-small", "mcmc", 100),
    "coverage-medium-mcmc": partial(coverage, "FA-medium", "mcmc", 60),
    "coverage-small-svi": partial(coverage, "FA-small", "svi", 100),
    "coverage-medium-svi": partial(coverage, "FA-medium", "svi", 60),
}
