"""The priors and NumPyro sites of loadings that are all free."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.distributions import constraints
from scipy import linalg

from latentia.linalg.arrays import Array, Arrays
from latentia.models.factor.distributions import Flat, PooledLoadings
from latentia.models.factor.estimate import Estimate
from latentia.models.factor.priors import POOLED_SCALE
from latentia.models.factor.sites import (
    NormalEntries,
    ResolvedPriors,
    normal_moments,
    support_limits,
    typical_size,
)
from latentia.models.priors import check_prior_shape
from latentia.models.sites import derived, sample_array


class ExploratorySites(NamedTuple):
    p: int
    q: int

    def completed(self, priors: ResolvedPriors, scale: np.ndarray) -> ResolvedPriors:
        prior = PooledLoadings(POOLED_SCALE * scale) if priors.loadings is None else priors.loadings
        if isinstance(prior, PooledLoadings):
            check_prior_shape("loadings", dist.Exponential(prior.scale), (self.p,))
            prior = PooledLoadings(prior.scale, (self.p, self.q))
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
        loadings: Array = jnp.zeros((self.p, 0))
        if anchors is not None:
            loadings = self._triangular(priors.loadings, jnp.asarray(anchors))
        elif self.q:
            loadings = sample_array("loadings", priors.loadings, (self.p, self.q))
        return {"loadings": loadings}, jnp.eye(self.q)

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

    def log_prior(self, priors: ResolvedPriors, loadings: Array, root: Array) -> Array:
        return priors.loadings.log_prob(loadings).sum()

    def limits(self, priors: ResolvedPriors) -> np.ndarray:
        return support_limits(priors.loadings, (self.p, self.q))

    def _triangular(self, prior: dist.Distribution, anchors: Array) -> Array:
        p, q = self
        below, names = np.tril_indices(p, -1, q), ("anchor_loadings", "free_loadings")
        is_anchor = jnp.zeros(p, bool).at[anchors].set(True)
        place = (q - 1 + jnp.cumsum(~is_anchor)).at[anchors].set(jnp.arange(q))
        rest: dict[tuple[int, ...], Array] = {}

        def draw_diagonal(key: Array, shape: tuple[int, ...]) -> Array:
            """The two sites depend on each other, so both come from one turned draw of L."""
            whole = prior.expand((p, q)[prior.event_dim :]).sample(key, shape)
            triangle = jnp.linalg.qr(whole[..., jnp.argsort(place), :].mT, mode="r").mT
            triangle *= jnp.sign(jnp.linalg.diagonal(triangle))[..., None, :]
            rest[shape] = triangle[..., *below]
            return jnp.linalg.diagonal(triangle)

        def draw_rest(key: Array, shape: tuple[int, ...]) -> Array:
            if shape not in rest:
                raise NotImplementedError(f"To simulate, give both of {names}, or neither.")
            return rest[shape]

        diagonal = numpyro.sample(names[0], Flat(constraints.positive, q, draw_diagonal))
        free = numpyro.sample(names[1], Flat(constraints.real, len(below[0]), draw_rest))
        batch = jnp.shape(diagonal)[:-1]
        stacked = jnp.zeros((*batch, p, q)).at[..., *below].set(free)
        stacked = stacked.at[..., *np.diag_indices(q)].set(diagonal)
        loadings = derived("loadings", stacked[..., place, :], *names)
        # The Jacobian of L = T Q (Leung and Drton): with it, the choice of anchors does not matter.
        jacobian = jnp.log(diagonal) @ jnp.arange(q - 1.0, -1, -1)
        density = prior.log_prob(loadings).reshape(*batch, -1).sum(-1)
        numpyro.factor("loadings_prior", density + jacobian)
        return loadings


def is_rotation_invariant(prior: dist.Distribution) -> bool:
    """Whether L and L Q have the same density for every rotation Q."""
    if isinstance(prior, PooledLoadings):
        return True
    if type(prior) is not dist.Normal or np.any(np.asarray(prior.loc)):
        return False
    return not np.ptp(np.atleast_2d(prior.scale), axis=-1).any()
