"""Calibration of the sweep on drawn moments, for path models of ordinal items.

Parameters come from the prior by NumPy alone, as dicts under the names that the draws give them.
"""

from functools import partial

import numpy as np
import numpyro.distributions as dist
import pandas as pd

import latentia as lt
from evidence.calibration import DRAWS, calibration, pooled, run

N, THIN = 80, 8  # rows in each group, and sweeps to a draw
SLOPES = {"loadings": dist.Normal(0.0, 1.0), "thresholds": dist.Normal(0.0, 1.0)}


def answers(rng, mean, covariance, thresholds):
    responses = rng.multivariate_normal(mean, covariance, N)
    return np.column_stack([np.searchsorted(t, x) for t, x in zip(thresholds, responses.T)])


def in_two_groups(rng):
    """Equal thresholds and loadings, but for one threshold. None if the prior cuts the draw off."""
    slopes, sizes = rng.standard_normal(4), (4, 3, 3, 2)
    loadings, noise = slopes / np.sqrt(1 + slopes**2), 1 / (1 + slopes**2)
    cuts = [np.sort(rng.standard_normal(k - 1)) * v**0.5 for k, v in zip(sizes, noise)]
    variance, intercepts, later_noise = (
        rng.gamma(4, 1 / 4),
        rng.normal(0, 0.5, 4),
        rng.gamma(4, 1 / 8, 4),
    )
    later_noise[3] = 1 - loadings[3] ** 2 * variance  # one threshold carries no scale
    later_cuts = [*cuts]
    later_cuts[0] = np.append(cuts[0][:2], rng.standard_normal() * later_noise[0] ** 0.5)
    if later_noise[3] <= 0 or later_cuts[0][2] <= later_cuts[0][1]:
        return None
    common = np.outer(loadings, loadings)
    tables = [
        answers(rng, np.zeros(4), common + np.diag(noise), cuts),
        answers(rng, intercepts, variance * common + np.diag(later_noise), later_cuts),
    ]
    priors = lt.FactorPriors(
        **SLOPES,
        mean=dist.Normal(0.0, 0.5),
        noise_variances=dist.Gamma(4.0, 8.0),
        factor_variances=dist.Gamma(4.0, 4.0),
        units="absolute",
    )
    model = lt.FactorAnalysis(
        factors={"f": ["x0", "x1", "x2", "x3"]},
        ordinal=True,
        group="group",
        equal=["thresholds", "loadings"],
        free=["x0 | t3"],
        priors=priors,
    )
    truth = {
        "x0 ~~ x0 in A": noise[0],
        "x3 ~~ x3 in A": noise[3],
        "x1 ~~ x1 in B": later_noise[1],
        "x2 ~ 1 in B": intercepts[2],
        "x3 ~ 1 in B": intercepts[3],
        "f ~~ f in B": variance,
    }
    return model, tables, sizes, truth, np.concatenate(later_cuts)[[0, 2, 4, 7]], [0, 2, 4, 7]


def of_second_order(rng):
    """Three factors of two items under a general one, with one residual covariance."""
    general, slopes, sizes = rng.standard_normal(3), rng.standard_normal(6), (2, 3, 4, 2, 3, 3)
    among = np.kron(np.outer(general, general) + np.eye(3), np.ones((2, 2)))
    probit = np.outer(slopes, slopes) * among + np.eye(6)
    probit[[0, 2], [2, 0]] += (correlation := rng.uniform(-1, 1))
    sds = np.sqrt(probit.diagonal())
    cuts = [np.sort(rng.standard_normal(k - 1)) / sd for k, sd in zip(sizes, sds)]
    table = answers(rng, np.zeros(6), probit / np.outer(sds, sds), cuts)
    model = lt.FactorAnalysis(
        syntax="a =~ x0 + x1; b =~ x2 + x3; c =~ x4 + x5; g =~ a + b + c; x0 ~~ x2",
        scale_by="variance",
        ordinal=True,
        priors=lt.FactorPriors(**SLOPES, regressions=dist.Normal(0.0, 1.0), units="absolute"),
    )
    truth = {f"x{j} ~~ x{j}": sds[j] ** -2 for j in (0, 2, 5)}
    truth["x0 ~~ x2"] = correlation / (sds[0] * sds[2])
    return model, [table], sizes, truth, np.concatenate(cuts)[[0, 4, 10]], [0, 4, 10]


def shows_every_category(tables, sizes):
    return all(len(set(column)) == k for rows in tables for column, k in zip(rows.T, sizes))


def replicate(simulate, rng):
    # A fit knows only the categories that it sees. Choosing tables by that keeps ranks uniform.
    while (drawn := simulate(rng)) is None or not shows_every_category(*drawn[1:3]):
        pass
    model, tables, _, truth, thresholds, places = drawn
    rows = pd.DataFrame(np.vstack(tables)).add_prefix("x")
    rows["group"] = np.repeat(["A", "B"][: len(tables)], N)
    post = model.fit_mcmc(rows, "hmc", **run(rng, 150, THIN))
    parameters = np.concatenate(post.draws["parameters"].sel(parameter=list(truth)).values)
    last_group = pooled(post)["thresholds"].reshape(DRAWS, len(tables), -1)[:, -1]
    return np.append(list(truth.values()), thresholds), np.hstack(
        [parameters, last_group[:, places]]
    )


def calibration_of(what, simulate):
    return [calibration(f"{what}, HMC", partial(replicate, simulate), 100)]


CASES = {
    "sbc-hmc-item-groups": partial(
        calibration_of, "items in two groups, with one threshold of their own", in_two_groups
    ),
    "sbc-hmc-item-paths": partial(
        calibration_of,
        "items with a second-order factor and a residual covariance",
        of_second_order,
    ),
}
