"""The priors of loadings that are all free, and the values of their NumPyro sites."""

from typing import NamedTuple

import numpy as np
from scipy import linalg

from latentia.linalg.arrays import Array, Arrays, is_traced
from latentia.models.factor.estimate import Estimate
from latentia.models.factor.pooled import PooledLoadings
from latentia.models.factor.priors import POOLED_SCALE
from latentia.models.factor.sites import (
    NormalEntries,
    ResolvedPriors,
    normal_moments,
    support_limits,
    typical_size,
)
from latentia.models.plain_priors import Exponential, Normal, Prior, plain
from latentia.models.priors import check_prior_shape


class ExploratorySites(NamedTuple):
    p: int
    q: int

    def completed(self, priors: ResolvedPriors, scale: np.ndarray) -> ResolvedPriors:
        prior = PooledLoadings(POOLED_SCALE * scale) if priors.loadings is None else priors.loadings
        prior = getattr(prior, "plain", prior)
        if isinstance(prior, PooledLoadings):
            check_prior_shape("loadings", Exponential(prior.scale), (self.p,))
        else:
            check_prior_shape("loadings", prior, (self.p, self.q))
        return priors._replace(loadings=prior)

    def anchors(self, priors: ResolvedPriors, loadings: np.ndarray) -> np.ndarray | None:
        """The q columns that best span the factors, by pivoted QR."""
        if not (is_rotation_invariant(priors.loadings) and 0 < self.q <= self.p):
            return None
        return linalg.qr(loadings.T, mode="r", pivoting=True)[1][: self.q].astype(np.int64)

    def sample(
        self, priors: ResolvedPriors, anchors: Array | None
    ) -> tuple[dict[str, Array], Array]:
        from latentia.models.factor.loadings_model import sample_free

        return sample_free(priors.loadings, self.p, self.q, anchors)

    def start(
        self, priors: ResolvedPriors, at: Estimate, spread: np.ndarray, anchors: np.ndarray | None
    ) -> tuple[Arrays, Arrays]:
        if anchors is None:
            sizes = typical_size("loadings", priors.loadings, spread[:, None])
            return ({"loadings": at.loadings}, sizes) if self.q else ({}, {})
        order = np.concatenate([anchors, np.setdiff1d(np.arange(self.p), anchors)])
        triangle = linalg.qr(at.loadings[order].T, mode="r")[0].T
        triangle *= np.sign(triangle.diagonal())
        below = np.tril_indices(self.p, -1, self.q)
        values = {"anchor_loadings": triangle.diagonal(), "free_loadings": triangle[below]}
        return values, {"free_loadings": spread[order][below[0]]}

    def normal_entries(self, priors: ResolvedPriors) -> NormalEntries:
        prior, ones = priors.loadings, np.ones((self.p, self.q))
        if isinstance(prior, PooledLoadings):
            precision = ones / np.asarray(prior.scale, float).reshape(-1, 1) ** 2
            return NormalEntries("pooled" if self.q else "entrywise", 0 * ones, precision, ones)
        mean, precision = normal_moments(prior, ones.shape)
        invariant = self.q and is_rotation_invariant(prior)
        return NormalEntries("isotropic" if invariant else "entrywise", mean, precision, ones)

    def log_prior(
        self, priors: ResolvedPriors, loadings: np.ndarray, roots: np.ndarray
    ) -> np.ndarray:
        return priors.loadings.log_prob(loadings).reshape(len(loadings), -1).sum(axis=1)

    def prior_slopes(
        self, priors: ResolvedPriors, loadings: np.ndarray, root: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        return priors.loadings.slope(loadings), np.zeros_like(root)

    def limits(self, priors: ResolvedPriors) -> np.ndarray:
        return support_limits(priors.loadings, (self.p, self.q))


def is_rotation_invariant(prior: Prior | PooledLoadings) -> bool:
    """Whether L and L Q have the same density for every rotation Q."""
    if isinstance(prior, PooledLoadings):
        return True
    prior = plain(prior)
    if not isinstance(prior, Normal) or is_traced(prior.loc) or np.any(np.asarray(prior.loc)):
        return False
    if is_traced(prior.scale):
        return np.shape(prior.scale)[-1:] in ((), (1,))
    return not np.ptp(np.atleast_2d(prior.scale), axis=-1).any()
