"""Calibration of the sampler over a mixture's number of components."""

from functools import partial

import numpy as np
from scipy import stats

import latentia as lt
from evidence.calibration import DRAWS, calibration, run
from evidence.mixture import STEP, learned_scale

N, D, COUNTS, CONCENTRATION = 30, 2, range(1, 6), 2.0
GAPS = np.arange(N * D).reshape(N, D) % 11 == 3
# The default priors, for columns of mean 0 and variance 1.
PRIORS = lt.MixturePriors(weights=CONCENTRATION).scaled_to(
    STEP * np.tile(np.arange(-6, 7), (D, 1)).T
)


def covariances(shape, k, rng):
    if shape == "full":
        return stats.invwishart(D + 4, 2 * learned_scale(D, rng)).rvs(k, rng).reshape(k, D, D)
    rates = [learned_scale(1, rng).item() for _ in range(1 if shape == "spherical" else D)]
    noise = (rates / rng.gamma(2.5, size=(k, len(rates))))[..., None]
    ratio = (shape == "factor") / rng.gamma(2)
    loadings = np.sqrt(ratio * noise) * rng.standard_normal((k, D, 1))
    return noise * np.eye(D) + loadings @ loadings.mT


def replicate(shape, gaps, rng):
    k = rng.choice(COUNTS)
    weights, means = rng.dirichlet(np.full(k, CONCENTRATION)), rng.normal(0, 2.5, (k, D))
    roots, labels = np.linalg.cholesky(covariances(shape, k, rng)), rng.choice(k, N, p=weights)
    rows = means[labels] + np.matvec(roots[labels], rng.standard_normal((N, D)))
    options = {"covariance": shape, "n_factors": 1 if shape == "factor" else None}
    post = lt.GaussianMixture(COUNTS, **options, priors=PRIORS).fit_mcmc(
        np.where(GAPS & gaps, np.nan, rows), **run(rng, 60, 12, num_chains=11)
    )
    draws = [post.draws[name].values for name in ("n_components", "n_clusters")]
    draws = np.dstack([*draws, post.draws["weights"].values[..., 0]]).reshape(DRAWS, -1)
    found = np.vstack([[k, len(set(labels)), weights.max()], draws])
    found += 1e-9 * rng.random(found.shape)  # ties are broken at random
    return found[0], found[1:]


def calibration_of(shape, gaps, replications=200):
    what = f"the number of {shape} clusters{' with gaps' * gaps}"
    return [calibration(what, partial(replicate, shape, gaps), replications)]


CASES = {
    "sbc-count-spherical": partial(calibration_of, "spherical", False),
    "sbc-count-full-gaps": partial(calibration_of, "full", True),
    "sbc-count-factor": partial(calibration_of, "factor", False),
}
