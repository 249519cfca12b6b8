"""The priors of a pattern of loadings and its factors' correlations, and their sites' values."""

from typing import NamedTuple

import numpy as np

from latentia.linalg.arrays import Array, Arrays
from latentia.models.factor.estimate import Estimate
from latentia.models.factor.sites import (
    NormalEntries,
    ResolvedPriors,
    is_lkj,
    normal_moments,
    support_limits,
    typical_size,
)
from latentia.models.plain_priors import Normal, Prior
from latentia.models.priors import as_number, check_prior_shape


class PatternSites(NamedTuple):
    free: np.ndarray  # (p, q) booleans

    def completed(self, priors: ResolvedPriors, scale: np.ndarray) -> ResolvedPriors:
        (p, q), prior = self.free.shape, priors.factor_correlations
        if priors.loadings is None:
            priors = priors._replace(loadings=Normal(np.zeros((p, 1)), scale[:, None]))
        for name in ("loadings", "cross_loadings"):
            check_prior_shape(name, getattr(priors, name), (p, q))
        if prior is None or is_lkj(prior):
            return priors._replace(factor_correlations=as_number(1 if prior is None else prior))
        if prior.shape() != (q, q):
            raise ValueError(
                f"The prior on factor_correlations has shape {prior.shape()}, not {q, q}."
            )
        from numpyro.distributions import LKJ, LKJCholesky

        if isinstance(prior, LKJ | LKJCholesky):
            return priors._replace(factor_correlations=as_number(prior.concentration))
        return priors

    def anchors(self, priors: ResolvedPriors, loadings: np.ndarray) -> None:
        return None

    def sample(
        self, priors: ResolvedPriors, anchors: Array | None
    ) -> tuple[dict[str, Array], Array]:
        from latentia.models.factor.loadings_model import sample_pattern

        return sample_pattern(self._parts(priors), priors.factor_correlations)

    def start(
        self, priors: ResolvedPriors, at: Estimate, spread: np.ndarray, anchors: np.ndarray | None
    ) -> tuple[Arrays, Arrays]:
        values: Arrays = {}
        sizes: Arrays = {}
        for name, prior, mask in self._parts(priors):
            values[name] = np.where(self.free, at.loadings, 1e-3 * spread[:, None])[mask]
            sizes |= typical_size(name, prior, spread[mask.nonzero()[0]])
        if not is_lkj(priors.factor_correlations):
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

    def log_prior(
        self, priors: ResolvedPriors, loadings: np.ndarray, roots: np.ndarray
    ) -> np.ndarray:
        parts, on_correlations = self._parts(priors), priors.factor_correlations
        total = np.sum([prior.log_prob(loadings)[:, mask].sum(1) for _, prior, mask in parts], 0)
        if not is_lkj(on_correlations):
            return total + on_correlations.log_prob(roots @ roots.mT)
        logs = np.log(np.abs(np.linalg.diagonal(roots)))
        return total + 2 * (on_correlations - 1) * logs.sum(axis=1)

    def prior_slopes(
        self, priors: ResolvedPriors, loadings: np.ndarray, root: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        parts, on_correlations = self._parts(priors), priors.factor_correlations
        by_loadings = np.sum([np.where(m, prior.slope(loadings), 0) for _, prior, m in parts], 0)
        if is_lkj(on_correlations):
            return by_loadings, np.diag(2 * (on_correlations - 1) / root.diagonal())
        slope = on_correlations.slope(root @ root.T)
        return by_loadings, (slope + slope.T) @ root

    def limits(self, priors: ResolvedPriors) -> np.ndarray:
        parts = self._parts(priors)
        return np.sum([np.where(m, support_limits(prior, m.shape), 0) for _, prior, m in parts], 0)

    def _parts(self, priors: ResolvedPriors) -> list[tuple[str, Prior, np.ndarray]]:
        parts = [("free_loadings", priors.loadings, self.free)]
        if priors.cross_loadings is not None and not self.free.all():
            parts.append(("cross_loadings", priors.cross_loadings, ~self.free))
        return parts
