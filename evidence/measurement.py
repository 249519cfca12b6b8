"""Calibration of the sampler for models given by syntax, and for groups.

Parameters are dicts, under the names that a posterior's draws give them.
"""

from functools import partial

import numpy as np
import numpyro.distributions as dist
import pandas as pd
from scipy import stats

import latentia as lt
from evidence.calibration import calibration, pooled, run

N = 60  # in each group
COLUMNS = ["x1", "x2", "x3", "x4", "x5", "x6"]
LOADINGS = [f"{factor} =~ {column}" for factor, column in zip("aaabbb", COLUMNS)]
NOISE, INTERCEPTS = [f"{x} ~~ {x}" for x in COLUMNS], [f"{x} ~ 1" for x in COLUMNS]
LINKS = {"x1 ~~ x4": (0, 3), "x2 ~~ x4": (1, 3)}
SYNTAX = "a =~ x1 + x2 + x3; b =~ x4 + x5 + x6"
# The defaults, in absolute units: priors that followed the data could not be drawn.
PRIORS = {
    "loadings": dist.Normal(0.0, 1.0),
    "noise_variances": dist.Exponential(1.0),
    "mean": dist.Normal(0.0, 10.0),
    "units": "absolute",
}


def common_part(rng):
    return {
        **dict(zip(LOADINGS, rng.standard_normal(6))),
        **dict(zip(INTERCEPTS, rng.normal(0, 10, 6))),
        **dict(zip(NOISE, rng.exponential(1, 6))),
        "a ~~ b": rng.uniform(-1, 1),
    }


def with_residual_covariances(rng):
    """The model, and each group's parameters, drawn from its prior by NumPy alone."""
    truth, correlations = common_part(rng), np.ones(2)
    while correlations @ correlations >= 1:  # uniform where the matrix is positive definite
        correlations = rng.uniform(-1, 1, 2)
    for (name, (i, j)), correlation in zip(LINKS.items(), correlations):
        truth[name] = correlation * np.sqrt(truth[NOISE[i]] * truth[NOISE[j]])
    syntax = "; ".join([SYNTAX, *LINKS])
    priors = lt.FactorPriors(**PRIORS)
    return lt.FactorAnalysis(syntax=syntax, scale_by="variance", priors=priors), {"": truth}


def in_two_groups(rng):
    first, second = common_part(rng), common_part(rng)
    second |= {name: first[name] for name in LOADINGS + INTERCEPTS}
    second |= dict(zip(["a ~~ a", "b ~~ b"], rng.exponential(1, 2)))
    second |= dict(zip(["a ~ 1", "b ~ 1"], rng.standard_normal(2)))
    second["a ~~ b"] *= np.sqrt(second["a ~~ a"] * second["b ~~ b"])
    priors = lt.FactorPriors(
        **PRIORS, factor_variances=dist.Exponential(1.0), factor_means=dist.Normal(0.0, 1.0)
    )
    equal = ["loadings", "intercepts"]
    model = lt.FactorAnalysis(
        syntax=SYNTAX, scale_by="variance", group="group", equal=equal, priors=priors
    )
    return model, {" in A": first, " in B": second}


def moments(own):
    loadings = np.kron(np.eye(2), np.ones((3, 1))) * [[own[name]] for name in LOADINGS]
    factors = [[own.get("a ~~ a", 1), own["a ~~ b"]], [own["a ~~ b"], own.get("b ~~ b", 1)]]
    covariance = loadings @ factors @ loadings.T + np.diag([own[name] for name in NOISE])
    for name, (i, j) in LINKS.items():
        covariance[[i, j], [j, i]] += own.get(name, 0)
    centres = [own.get("a ~ 1", 0), own.get("b ~ 1", 0)]
    return loadings @ centres + [own[name] for name in INTERCEPTS], covariance


def unsigned(tables, groups):
    """Quantities that no change of sign alters: some of the last group's, and the likelihood."""
    laws = [stats.multivariate_normal(*moments(own)) for own in groups]
    own = groups[-1]
    found = [own[name] for name in ("x1 ~~ x1", "x4 ~~ x4", "a ~~ a", *LINKS) if name in own]
    found += [own["a ~ 1"] * own["a =~ x1"]] if "a ~ 1" in own else []
    found += [own["a =~ x1"] ** 2, own["a ~~ b"] ** 2, laws[-1].mean[0], laws[-1].cov[2, 5]]
    return [*found, sum(law.logpdf(rows).sum() for law, rows in zip(laws, tables))]


def replicate(simulate, rng):
    model, truth = simulate(rng)
    tables = [rng.multivariate_normal(*moments(own), N) for own in truth.values()]
    rows = pd.DataFrame(np.vstack(tables), columns=COLUMNS)
    rows["group"] = np.repeat(["A", "B"][: len(truth)], N)
    post = model.fit_mcmc(rows, **run(rng, None, 8))
    draws = pd.DataFrame(pooled(post)["parameters"], columns=post.draws["parameter"].values)
    found = []
    for draw in draws.to_dict("records"):
        # A parameter that the groups share is named for the first.
        groups = [
            {name: draw.get(name + where, draw.get(f"{name} in A")) for name in own}
            for where, own in truth.items()
        ]
        found.append(unsigned(tables, groups))
    return np.array(unsigned(tables, list(truth.values()))), np.array(found)


def calibration_of(what, simulate):
    return [calibration(f"{what}, HMC", partial(replicate, simulate), 500)]


CASES = {
    "sbc-hmc-residuals": partial(
        calibration_of, "two residual covariances", with_residual_covariances
    ),
    "sbc-hmc-groups": partial(
        calibration_of, "two groups with equal loadings and intercepts", in_two_groups
    ),
}
