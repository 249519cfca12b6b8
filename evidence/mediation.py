"""Calibration of a latent mediation model, with a binary predictor and a continuous one.

Parameters are dicts, under the names that a posterior's draws give them.
"""

from functools import partial

import numpy as np
import numpyro.distributions as dist
import pandas as pd
from scipy import stats

import latentia as lt
from evidence.calibration import DRAWS, calibration, pooled, run
from evidence.item_paths import shows_every_category

N, GAPS = 60, 0.15
COLUMNS = ["x1", "x2", "x3", "x4", "x5", "x6"]
SYNTAX = """
m =~ x1 + x2 + x3; y =~ x4 + x5 + x6
m ~ a*treated + k*age; y ~ b*m + treated + l*age
indirect := a*b
"""
LOADINGS = ["m =~ x2", "m =~ x3", "y =~ x5", "y =~ x6"]
VARIANCES = [f"{name} ~~ {name}" for name in [*COLUMNS, "m", "y"]]
# In absolute units: priors that followed the data could not be drawn.
PRIORS = lt.FactorPriors(
    loadings=dist.Normal(1.0, 0.3),
    regressions=dist.Normal(0.0, 0.5),
    noise_variances=dist.Exponential(1.0),
    factor_variances=dist.Gamma(3.0, 3.0),
    mean=dist.Normal(0.0, 10.0),
    by_label={"a": dist.Normal(0.5, 0.3), "k": dist.Normal(0.0, 0.05), "l": dist.Normal(0.0, 0.05)},
    units="absolute",
)
OF_ITEMS = "m =~ x1 + x2 + x3; m ~ a*treated + k*age; x4 ~ b*m + treated; indirect := a*b"
ITEM_PRIORS = lt.FactorPriors(
    loadings=PRIORS.loadings,
    regressions=PRIORS.regressions,
    thresholds=dist.Normal(0.0, 1.0),
    by_label={label: PRIORS.by_label[label] for label in "ak"},
    units="absolute",
)


def design(rng):
    return np.column_stack([rng.permutation(N) < N / 3, rng.normal(40, 8, N)])


def from_prior(rng, levels):
    """By NumPy alone. `levels` name the columns' means, or else their intercepts."""
    return {
        **dict(zip(LOADINGS, rng.normal(1, 0.3, 4))),
        **dict(zip(VARIANCES, [*rng.exponential(1, 6), *rng.gamma(3, 1 / 3, 2)])),
        **dict(zip(levels, rng.normal(0, 10, 6))),
        **dict(zip(["y ~ m", "y ~ treated"], rng.normal(0, 0.5, 2))),
        **dict(zip(["m ~ age", "y ~ age"], rng.normal(0, 0.05, 2))),
        "m ~ treated": rng.normal(0.5, 0.3),
    }


def moments(own, levels, predictors):
    """Each row's mean given its `predictors`, and the scatter matrix."""
    free = [own[name] for name in LOADINGS]
    loadings = np.kron(np.eye(2), np.ones((3, 1))) * np.insert(free, [0, 2], 1)[:, None]
    reach = loadings @ [[1, 0], [own["y ~ m"], 1]]
    effects = [[own[f"{factor} ~ {cause}"] for factor in "my"] for cause in ("treated", "age")]
    variances = np.array([own[name] for name in VARIANCES])
    scatter = reach * variances[6:] @ reach.T + np.diag(variances[:6])
    return [own[name] for name in levels] + predictors @ effects @ reach.T, scatter


def quantities(own, levels, predictors, cells):
    """Some parameters, the indirect effect, a row's mean, and the likelihood."""
    (means, scatter), df = moments(own, levels, predictors), own.get("tail_df")
    seen, total = ~np.isnan(cells), 0.0
    for pattern in np.unique(seen, axis=0):
        residuals = (cells - means)[(seen == pattern).all(axis=1)][:, pattern]
        law = (
            partial(stats.multivariate_t.logpdf, df=df) if df else stats.multivariate_normal.logpdf
        )
        total += np.sum(law(residuals, None, scatter[np.ix_(pattern, pattern)]))
    names = "m ~ treated", "y ~ m", "y ~ age", "y ~~ y", levels[4], "indirect", "tail_df"
    return [*(own[name] for name in names if name in own), means[0, 5], total]


def replicate(is_student, rng):
    """Student rows have gaps, and a labelled intercept, which puts the priors on intercepts."""
    predictors = design(rng)
    levels = [f"{name} ~ 1" if is_student else f"{name} (mean)" for name in COLUMNS]
    origin = 0 if is_student else predictors.mean(axis=0)
    truth = from_prior(rng, levels)
    truth["indirect"] = truth["m ~ treated"] * truth["y ~ m"]
    means, scatter = moments(truth, levels, predictors - origin)
    noise = rng.multivariate_normal(np.zeros(6), scatter, N)
    if is_student:
        truth["tail_df"] = df = 2 + rng.gamma(2, 10)
        noise /= np.sqrt(rng.gamma(df / 2, 2 / df, (N, 1)))
        noise[:, 1:][rng.random((N, 5)) < GAPS] = np.nan
    cells = means + noise
    rows = pd.DataFrame(np.hstack([cells, predictors]), columns=[*COLUMNS, "treated", "age"])
    syntax, tails = (SYNTAX + "x1 ~ o*1", "student") if is_student else (SYNTAX, "normal")
    model = lt.FactorAnalysis(syntax=syntax, tails=tails, priors=PRIORS)
    post = model.fit_mcmc(rows, **run(rng, 120, 4))
    draws = pd.DataFrame(pooled(post)["parameters"], columns=post.draws["parameter"].values)
    draws["indirect"] = pooled(post)["defined"][:, 0]
    if is_student:
        draws["tail_df"] = pooled(post)["tail_df"]
    of = partial(quantities, levels=levels, predictors=predictors - origin, cells=cells)
    return np.array(of(truth)), np.array(list(map(of, draws.to_dict("records"))))


def of_items(rng):
    """Three items measure the mediator, and a fourth is the outcome."""
    predictors, sizes = design(rng), (2, 3, 4, 3)
    origin, cells = predictors.mean(axis=0), np.zeros((N, 4))
    while not shows_every_category([cells], sizes):
        slopes = np.append(rng.normal(1, 0.3, 3), rng.normal(0, 0.5))
        on_mediator, direct = rng.normal([0.5, 0], [0.3, 0.05]), rng.normal(0, 0.5)
        effects = np.outer(on_mediator, slopes) + np.outer([direct, 0], [0, 0, 0, 1])
        responses = (predictors - origin) @ effects + rng.normal(size=(N, 1)) * slopes
        responses += rng.normal(size=(N, 4))
        # The thresholds' prior is about each response's mean.
        cuts = [np.sort(rng.standard_normal(k - 1)) for k in sizes]
        cells = np.column_stack([np.searchsorted(*own) for own in zip(cuts, responses.T)])
    sds = np.hypot(1, slopes)
    truth = {
        "m ~ treated": on_mediator[0],
        "m ~ age": on_mediator[1],
        "x4 ~ treated": direct / sds[3],
    }
    truth |= {"m =~ x2": slopes[1] / sds[1], "x4 ~ m": slopes[3] / sds[3]}
    shown = np.concatenate([(t + x) / sd for t, x, sd in zip(cuts, origin @ effects, sds)])[[0, 7]]
    rows = pd.DataFrame(np.hstack([cells, predictors]), columns=[*COLUMNS[:4], "treated", "age"])
    model = lt.FactorAnalysis(
        syntax=OF_ITEMS, scale_by="variance", ordinal=True, priors=ITEM_PRIORS
    )
    post = model.fit_mcmc(rows, **run(rng, 120, 4))
    parameters = post.draws["parameters"].sel(parameter=list(truth)).values.reshape(DRAWS, -1)
    found = parameters, pooled(post)["defined"], pooled(post)["thresholds"][:, [0, 7]]
    indirect = truth["m ~ treated"] * truth["x4 ~ m"]
    return np.array([*truth.values(), indirect, *shown]), np.hstack(found)


def calibration_of(what, replicate, replications):
    return [calibration(f"{what}, HMC", replicate, replications)]


WHAT = "latent mediation with two predictors and an indirect effect"
CASES = {
    "sbc-hmc-mediation": partial(calibration_of, WHAT, partial(replicate, False), 300),
    "sbc-hmc-mediation-student": partial(
        calibration_of, f"{WHAT}, of Student rows with gaps", partial(replicate, True), 100
    ),
    "sbc-hmc-mediation-items": partial(calibration_of, f"{WHAT}, of ordinal items", of_items, 100),
}
