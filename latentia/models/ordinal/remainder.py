"""What expectation propagation leaves out of a row's log density.

The true density is the propagated one times E[prod_j r_j], where r_j is cell j's likelihood over
its site, scaled to a mean of 1. The terms that hold two cells are all but a few percent of it:

    sum over j < k, and l >= 3, of h_jl h_kl rho_jk^l / l!

rho is the correlation of two fitted values, and h_jl = E[r_j He_l], for Hermite's polynomials of
the standardised fitted value.
"""

from collections.abc import Iterator
from math import factorial

import numpy as np

from latentia.linalg.normal import interval
from latentia.models.ordinal.propagation import Cavity, Cells

_DEGREE = 10
_TOLERANCE = 3e-4  # unlike the density, the remainder is not stationary in the sites


def log_densities_and_remainders(cells: Cells) -> np.ndarray:
    """(2, draw, n): by propagation, and what to add. The `cells` have an axis of draws."""
    found = cells.settled(tolerance=_TOLERANCE)
    loadings = np.asarray(cells.loadings)[:, None]
    covariances = loadings @ found.moments()[1] @ loadings.mT
    sds = np.sqrt(np.linalg.diagonal(covariances)) + 1e-150
    correlations = covariances / (sds[..., None] * sds[..., None, :]) * (1 - np.eye(sds.shape[-1]))
    total, powers = np.zeros(sds.shape[:2]), correlations**2
    for degree, own in _hermite_means(cells, found.cavity):
        powers *= correlations
        total += np.vecdot(np.matvec(powers, own.mT), own.mT) / (2 * factorial(degree))
    return np.array([found.log_densities, total])


def _hermite_means(cells: Cells, cavity: Cavity) -> Iterator[tuple[int, np.ndarray]]:
    """Each degree from 3, with its h (draw, p, n).

    Given its cell, a standardised fitted value is `gain` times a truncated normal, about its mean,
    plus an independent normal. Stein's lemma then gives a recurrence, in which the ends appear.
    """
    centre, spread = map(np.asarray, cavity)
    variance = spread + cells.noise
    ends = (np.array([cells.lower, cells.upper]) - centre) / np.sqrt(variance)
    by_ends = np.array(interval(*ends)[1:])
    mean = -by_ends.sum(axis=0)
    bend = np.clip(mean**2 + (ends * by_ends).sum(axis=0), 0, 1)
    gain = np.sqrt(spread / (variance - spread * bend))
    gain = gain if cells.known is None else np.where(cells.known, 0.0, gain)
    share, at = gain**2 * (1 - bend), gain * (ends - mean)
    means, values = (np.zeros_like(at[0]),) * 2, (at, at**2 - share)
    for degree in range(2, _DEGREE):
        pulls = (by_ends * values[1]).sum(axis=0) + mean * means[1]
        means = means[1], degree * (gain**2 - share) * means[0] - gain * pulls
        values = values[1], at * values[1] - degree * share * values[0]
        yield degree + 1, means[1]
