"""Ordinal items by Gauss-Hermite quadrature, written without the package's own algebra."""

from itertools import product
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special, stats


class Truth(NamedTuple):
    """For uncorrelated factors. `cuts` has an array for each column, empty if it is continuous."""

    mean: np.ndarray
    loadings: np.ndarray
    noise: np.ndarray
    cuts: list

    @classmethod
    def of(cls, fit, draw=None):
        """A fit's estimates, or one draw, counted through its chains."""
        table = fit.thresholds.reindex(fit.loadings.index)
        if draw is None:
            names = ("mean", "loadings", "noise_variances", "factor_correlations")
            own = {name: getattr(fit, name).to_numpy() for name in names}
            own["thresholds"] = table.to_numpy()[table.notna()]
        else:
            place = divmod(draw, fit.draws.sizes["draw"])
            own = {name: values.values[place] for name, values in fit.draws.items()}
        root = np.linalg.cholesky(own.get("factor_correlations", np.eye(fit.n_factors)))
        cuts = np.split(own["thresholds"], table.notna().sum(axis=1).cumsum().to_numpy()[:-1])
        return cls(own["mean"], own["loadings"] @ root, own["noise_variances"], cuts)


def joint(rows, at, nodes):
    """The nodes (m, q), and log p(row, node) (n, m). Items' categories count from 0."""
    line, weights = special.roots_hermitenorm(nodes)
    places = np.array(list(product(range(nodes), repeat=at.loadings.shape[1])))
    z, total = line[places], np.log(weights / weights.sum())[places].sum(axis=1)
    for j, column in enumerate(np.asarray(rows, float).T):
        fitted, sd, values = at.mean[j] + z @ at.loadings[j], at.noise[j] ** 0.5, column[:, None]
        if len(at.cuts[j]):
            below = special.ndtr((np.r_[-np.inf, at.cuts[j], np.inf][:, None] - fitted) / sd)
            logs = np.log(np.diff(below, axis=0).clip(1e-300))[np.nan_to_num(column).astype(int)]
        else:
            logs = -(((values - fitted) / sd) ** 2 + np.log(2 * np.pi * sd**2)) / 2
        total = total + np.where(np.isnan(values), 0.0, logs)
    return z, total


def log_densities(rows, at, nodes=61):
    return special.logsumexp(joint(rows, at, nodes)[1], axis=1)


def scores(rows, at, nodes=61):
    """The means (n, q) and covariances (n, q, q) of the factors."""
    z, logs = joint(rows, at, nodes)
    chances = special.softmax(logs, axis=1)
    means = chances @ z
    return means, np.einsum("nm,ma,mb->nab", chances, z, z) - means[:, None] * means[..., None]


def answers(n, sizes, q=2, loading=0.7, seed=0, gaps=0.0):
    """Column j, named yj, measures factor j mod q. Factors correlate at 0.4."""
    rng, p = np.random.default_rng(seed), len(sizes)
    z = rng.multivariate_normal(np.zeros(q), 0.4 + 0.6 * np.eye(q), n)
    x = loading * z[:, np.arange(p) % q] + (1 - loading**2) ** 0.5 * rng.normal(size=(n, p))
    for j, k in enumerate(sizes):
        cuts = stats.norm.ppf(np.arange(1, k) / max(k, 1)) + 0.3 * (-1) ** j
        x[:, j] = np.searchsorted(cuts, x[:, j]) if k else 10 + 3 * x[:, j]
    return pd.DataFrame(np.where(rng.random(x.shape) < gaps, np.nan, x)).add_prefix("y")
