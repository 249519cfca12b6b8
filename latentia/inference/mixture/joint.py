"""log p(x, labels), by bridge sampling. Given the labels, no cluster is surplus or can switch."""

import numpy as np
from scipy.special import gammaln

from latentia.inference.evidence.bridge import solved
from latentia.inference.evidence.joint import Integral
from latentia.inference.evidence.reference import Reference
from latentia.inference.mixture.coordinates import coordinates_near
from latentia.inference.mixture.metropolis import Metropolis
from latentia.inference.mixture.pinned import LabelledRows
from latentia.models.mixture.clusters import Clusters
from latentia.runtime import slices

_KEPT_SWEEPS, _THINNING_WITH_LATENTS = 6, 2


def log_joint(rows: LabelledRows, particles: Clusters, rng: np.random.Generator) -> Integral:
    """From `particles` of the posterior given the labels."""
    (count, k), sizes, a = particles.weights.shape, rows.sizes, rows.prior.concentration
    of_labels = np.sum(gammaln(a + sizes) - gammaln(a))
    of_labels += gammaln(k * a) - gammaln(k * a + sizes.sum())
    # The clusters that hold no row integrate to one.
    state, kept = Clusters(*(part[:, : len(sizes)] for part in particles)), []
    is_slow = rows.form.draws_latents(np.isnan(rows.values).any())
    thin = _THINNING_WITH_LATENTS if is_slow or isinstance(rows.prior.rest, Metropolis) else 1
    for _ in range(_KEPT_SWEEPS):
        for _ in range(thin):
            state = rows.sweep(state, len(rows.labels), rng)
        kept.append(state)
    # Kindred particles are neighbours, so the halves are all but independent.
    draws = Clusters(*(np.concatenate(np.stack(part, axis=1)) for part in zip(*kept)))
    half = len(draws.weights) // 2
    coordinates = coordinates_near(draws.take(slice(half)), rows.prior.rest)
    points = coordinates.of(draws)
    reference = Reference.fitted(points[:half])

    def log_ratios(y: np.ndarray) -> np.ndarray:
        # A proposal far in the reference's tails may overflow, and then has no weight.
        with np.errstate(all="ignore"):
            states, log_prior = coordinates.at(reference.points(y))
            parts = [rows.log_likelihood(states.take(some)) for some in slices(len(y), count)]
        found = log_prior + np.concatenate(parts) - reference.log_density(y)
        return np.where(np.isfinite(found), found, -np.inf)

    of_draws = log_ratios(reference.whitened(points[half:])).reshape(-1, _KEPT_SWEEPS)
    found = solved(of_draws, log_ratios(reference.draw(half, rng)))
    return Integral(of_labels + found.log_value, found.error)
