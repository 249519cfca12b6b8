"""The priors and NumPyro sites of a pattern of loadings, and of its factors' correlations."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

from latentia.linalg.arrays import Array, Arrays
from latentia.models.factor.distributions import Entries
from latentia.models.factor.estimate import Estimate
from latentia.models.factor.sites import (
    NormalEntries,
    ResolvedPriors,
    normal_moments,
    support_limits,
    typical_size,
)
from latentia.models.priors import check_prior_shape
from latentia.models.sites import derived


class PatternSites(NamedTuple):
    free: np.ndarray  # (p, q) booleans

    def completed(self, priors: ResolvedPriors, scale: np.ndarray) -> ResolvedPriors:
        (p, q), prior = self.free.shape, priors.factor_correlations
        if priors.loadings is None:
            priors = priors._replace(loadings=dist.Normal(np.zeros((p, 1)), scale[:, None]))
        for name in ("loadings", "cross_loadings"):
            check_prior_shape(name, getattr(priors, name), (p, q))
        if not isinstance(prior, dist.Distribution):
            return priors._replace(factor_correlations=float(prior or 1))
        if prior.shape() != (q, q):
            raise ValueError(
                f"The prior on factor_correlations has shape {prior.shape()}, not {q, q}."
            )
        is_lkj = isinstance(prior, dist.LKJ | dist.LKJCholesky)
        return priors._replace(factor_correlations=float(prior.concentration) if is_lkj else prior)

    def anchors(self, priors: ResolvedPriors, loadings: np.ndarray) -> None:
        return None

    def sample(
        self, priors: ResolvedPriors, anchors: Array | None
    ) -> tuple[dict[str, Array], Array]:
        q, parts = self.free.shape[1], self._parts(priors)
        loadings: Array = jnp.zeros(self.free.shape)
        for name, prior, mask in parts:
            entries = numpyro.sample(name, Entries(prior, mask))
            loadings = jnp.broadcast_to(loadings, (*jnp.shape(entries)[:-1], *mask.shape))
            loadings = loadings.at[..., *mask.nonzero()].set(entries)
        loadings = derived("loadings", loadings, *(name for name, _, _ in parts))
        prior, root = priors.factor_correlations, jnp.eye(1)
        if isinstance(prior, dist.Distribution):
            correlations = numpyro.sample("factor_correlations", prior)
            root = jnp.linalg.cholesky(correlations)
        else:
            sources = ["factor_correlations_root"] * (q > 1)
            for name in sources:
                root = jnp.asarray(numpyro.sample(name, dist.LKJCholesky(q, prior)))
            correlations = derived("factor_correlations", product := root @ root.mT, *sources)
            if correlations is not product:
                root = jnp.linalg.cholesky(correlations)
        return {"loadings": loadings, "factor_correlations": correlations}, root

    def start(
        self, priors: ResolvedPriors, at: Estimate, spread: np.ndarray, anchors: np.ndarray | None
    ) -> tuple[Arrays, Arrays]:
        values: Arrays = {}
        sizes: Arrays = {}
        for name, prior, mask in self._parts(priors):
            values[name] = np.where(self.free, at.loadings, 1e-3 * spread[:, None])[mask]
            sizes |= typical_size(name, prior, spread[mask.nonzero()[0]])
        if isinstance(priors.factor_correlations, dist.Distribution):
            values["factor_correlations"] = at.root @ at.root.T
        elif len(at.root) > 1:
            values["factor_correlations_root"] = at.root
        return values, sizes

    def normal_entries(self, priors: ResolvedPriors) -> NormalEntries:
        shape, free = self.free.shape, np.zeros(self.free.shape)
        moments = np.array([free, normal_moments(priors.loadings, shape)[1]])
        for _, prior, mask in self._parts(priors):
            moments, free[mask] = np.where(mask, normal_moments(prior, shape), moments), 1
        return NormalEntries("entrywise", moments[0], moments[1], free)

    def log_prior(self, priors: ResolvedPriors, loadings: Array, root: Array) -> Array:
        parts, on_correlations = self._parts(priors), priors.factor_correlations
        total = sum(Entries(prior, mask).log_prob(loadings[mask]) for _, prior, mask in parts)
        if isinstance(on_correlations, dist.Distribution):
            return total + on_correlations.log_prob(root @ root.T)
        assert on_correlations is not None
        return total + 2 * ((on_correlations - 1) * jnp.log(jnp.abs(root.diagonal()))).sum()

    def limits(self, priors: ResolvedPriors) -> np.ndarray:
        parts = self._parts(priors)
        return np.sum([np.where(m, support_limits(prior, m.shape), 0) for _, prior, m in parts], 0)

    def _parts(self, priors: ResolvedPriors) -> list[tuple[str, dist.Distribution, np.ndarray]]:
        parts = [("free_loadings", priors.loadings, self.free)]
        if priors.cross_loadings is not None and not self.free.all():
            parts.append(("cross_loadings", priors.cross_loadings, ~self.free))
        return parts
