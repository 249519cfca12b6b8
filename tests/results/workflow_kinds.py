"""A short posterior of each kind, with the table that it was fitted to. Each is made once."""

import warnings
from functools import cache

import numpy as np
import pandas as pd

import latentia as lt

HS = lt.load_example("holzinger_swineford")
ROWS = HS.iloc[::3, :6].rename(index="pupil {}".format) * [1, 10, 1, 1, 0.1, 1]
GAPPY = ROWS.mask(np.random.default_rng(0).random(ROWS.shape) < 0.1)
WITH_AGE = GAPPY.assign(age=HS["x9"].to_numpy()[::3] + 7)
IN_GROUPS = ROWS.assign(half=np.resize(["odd", "even"], len(ROWS)))
ITEMS = ["x1", "x3", "x4"]
ANSWERS = IN_GROUPS.assign(
    age=WITH_AGE["age"], **{x: pd.qcut(ROWS[x], k, labels=False) for x, k in zip(ITEMS, (2, 3, 4))}
)
FACTORS = {"a": ["x1", "x2", "x3"], "b": ["x4", "x5", "x6"]}
SYNTAX = "a =~ x1 + x2 + x3; b =~ x4 + x5 + x6"
SHORT = {"num_chains": 2, "num_samples": 60, "thin": 1, "num_warmup": 60}
FA, MIXTURE = lt.FactorAnalysis, lt.GaussianMixture

KINDS = {
    "exploratory": (FA(2, "oblimin"), ROWS),
    "student": (FA(2, tails="student"), GAPPY),
    "pattern": (FA(factors=FACTORS), GAPPY),
    "predictors": (FA(2, predictors="age"), WITH_AGE),
    "paths": (FA(syntax=f"{SYNTAX}; b ~ a + age; x3 ~~ x5"), WITH_AGE),
    "groups": (FA(syntax=SYNTAX, group="half", equal=["loadings", "intercepts"]), IN_GROUPS),
    "items": (FA(1, ordinal=ITEMS, predictors="age"), ANSWERS.drop(columns="half")),
    "item_paths": (
        FA(
            syntax=f"{SYNTAX}; b ~ age",
            ordinal=ITEMS,
            group="half",
            equal=["thresholds", "loadings"],
        ),
        ANSWERS,
    ),
    "gaussian": (lt.FullGaussian(), ROWS),
    "spherical": (lt.SphericalMixture(2), GAPPY),
    "diagonal": (MIXTURE(2, covariance="diagonal", shared=True), ROWS),
    "full": (MIXTURE(2, tails="student"), ROWS[["x1", "x2"]]),
    "factor_mixture": (MIXTURE(2, covariance="factor", n_factors=2, tails="student"), GAPPY),
}


def quietly(function, *arguments, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", lt.LatentiaWarning)
        return function(*arguments, **options)


def short_fit(model, rows, **options):
    own = {k: v for k, v in SHORT.items() if k != "num_warmup" or model != lt.FullGaussian()}
    return quietly(model.fit_mcmc, rows, **own | options)


@cache
def fitted(kind):
    """The posterior and its table. "svi" is the exploratory model's approximation."""
    if kind == "svi":
        return quietly(FA(2).fit_svi, ROWS, num_samples=120, max_steps=200), ROWS
    return short_fit(*KINDS[kind]), KINDS[kind][1]


def flat_draws(post):
    """Each array with the chains end to end."""
    return {name: x.to_numpy().reshape(-1, *x.shape[2:]) for name, x in post.draws.items()}
