"""The joint density of an exploratory model or a pattern of loadings, with any kind of row."""

from collections.abc import Callable
from itertools import accumulate
from typing import NamedTuple

import numpy as np
from scipy.special import betaln, gammaln

from latentia.inference.evidence.copies import Reflections, Triangles
from latentia.inference.evidence.joint import Integral
from latentia.inference.evidence.priors import (
    Entries,
    log_densities,
    partials_log_prior,
    tail_log_prior,
)
from latentia.inference.factor.bayes import LoadingTarget
from latentia.linalg.arrays import Arrays
from latentia.models.factor.partials import Cholesky, partials_of
from latentia.models.factor.sites import is_lkj
from latentia.models.ordinal.cuts import has_cut

# From a result's arrays (k, ...), in the data's units, to log likelihoods (k,).
OfArrays = Callable[[Arrays], np.ndarray]


class _Parts(NamedTuple):
    """Coordinates, each (k, .), in the priors' units and with items on the probit scale."""

    loadings: np.ndarray
    angles: np.ndarray  # whose tanh are the factors' partial correlations
    mean: np.ndarray
    spreads: np.ndarray  # whose squares are the noise variances, and what trades with those
    log_df: np.ndarray
    regressions: np.ndarray
    cuts: np.ndarray


class LoadingJoint:
    """A `Joint`. `parameters` are the posterior's draws, as its result holds them."""

    def __init__(
        self, target: LoadingTarget, parameters: Arrays, likelihood: OfArrays, work: float
    ) -> None:
        self._target, self._priors, self._units = target, target.priors, target.log_priors
        self._likelihood, self.work, self._is_plain = likelihood, work, self._units.sizes == 0
        self._owners = has_cut(self._units.sizes).nonzero()[0]
        self._free, self._is_tied = target.prior.free, target.structure.noise.tied
        self._below = np.tril_indices(q := self._free.shape[1], -1)
        self._cholesky = Cholesky(np.zeros((1, q, q), bool))
        self._triangles: Triangles | None = None
        self._traded = np.zeros(self._free.shape)

        lead = parameters["mean"].shape[:2]
        draws = {name: x.reshape(np.prod(lead), *x.shape[2:]) for name, x in parameters.items()}
        parts = self._coordinates(self._units.in_prior_units(draws))
        self._ends = list(accumulate(part.shape[1] for part in parts))[:-1]
        points = np.hstack(parts)
        self._reflections = Reflections.of(self._sign_masks(points.shape[1]), points)
        self.draws = self._reflections.folded(points).reshape(*lead, -1)
        self.n_turns = len(self._reflections.masks) if self._triangles is None else q * q

    def log_prior(self, points: np.ndarray, turns: np.ndarray, scale: float) -> np.ndarray:
        priors, total = self._priors, self._reflections.log_volume(points)
        if self._triangles is None:
            parts = self._parts(self._reflections.turned(points, turns))
            loadings = turned = self._loadings(parts)
            total += self._of_correlations(parts.angles)
        else:
            parts = self._parts(points)
            loadings = self._loadings(parts)
            turned = self._triangles.loadings(parts.loadings, turns) if turns.size else loadings
            total += self._triangles.log_volume(parts.loadings)
        listed = self._target.structure.free
        total += Entries.of_location(priors.loadings, listed).log_prob(turned[:, listed], scale)
        if priors.cross_loadings is not None:
            on_cross = Entries.of_location(priors.cross_loadings, ~listed)
            total += on_cross.log_prob(turned[:, ~listed], scale)
        total += Entries.of_location(priors.mean, self._is_plain).log_prob(parts.mean, scale)
        total += self._of_noise(parts, loadings, scale)
        total += tail_log_prior(priors.tail_df, parts.log_df)
        if priors.coefficients is not None:
            prior, units = priors.coefficients
            every = np.ones(units.shape, bool)
            total += Entries.of_location(prior, every).log_prob(parts.regressions, scale)
        return total + self._of_cuts(parts.cuts, scale)

    def log_likelihood(self, points: np.ndarray) -> np.ndarray:
        parts, scale = self._parts(points), np.where(self._is_plain, self._units.scale, 1.0)
        mean, noise = np.zeros((len(points), len(scale))), np.ones((len(points), len(scale)))
        loadings = self._loadings(parts)
        mean[:, self._is_plain], noise[:, self._is_plain] = parts.mean, self._noise(parts, loadings)
        if parts.angles.size:
            loadings = loadings @ self._roots(parts.angles)
        arrays = {
            "mean": self._units.shift * self._is_plain + scale * mean,
            "loadings": scale[:, None] * loadings,
            "noise_variances": scale**2 * noise,
        }
        if parts.log_df.size:
            arrays["tail_df"] = np.exp(parts.log_df[:, 0])
        if self._priors.coefficients is not None:
            units = self._priors.coefficients.units * np.outer(scale, self._units.per_predictor)
            arrays["coefficients"] = parts.regressions.reshape(-1, *units.shape) * units
        return self._likelihood(arrays | ({"thresholds": parts.cuts} if parts.cuts.size else {}))

    def log_mass(self, scale: float, aim: float, rng: np.random.Generator) -> Integral:
        return Integral(0.0, 0.0)

    def _coordinates(self, draws: Arrays) -> _Parts:
        """It also lays the coordinates of exploratory loadings along these draws."""
        loadings, noise = draws["loadings"], draws["noise_variances"]
        angles = nothing = np.zeros((len(noise), 0))
        if self._target.structure.symmetry == "rotation":
            self._triangles = Triangles.of(loadings, noise)
            entries = self._triangles.coordinates(loadings)
            loadings = self._triangles.loadings(entries)
            if not self._is_tied:
                # The data settle what the other columns leave of a column: its noise, and the
                # part of each factor that they do not measure. Of a surplus factor that is all.
                strengths = loadings**2 / noise[..., None]
                others = strengths.sum(axis=1, keepdims=True) - strengths
                self._traded = np.mean(1 / (1 + others), axis=0)
        else:
            entries = loadings[:, self._free]
            roots = np.linalg.cholesky(draws["factor_correlations"])
            angles = np.arctanh(partials_of(roots)[:, *self._below])
        spreads = np.sqrt(noise + np.vecdot(loadings**2, self._traded))[:, self._is_plain]
        return _Parts(
            entries,
            angles,
            draws["mean"][:, self._is_plain],
            spreads[:, :1] if self._is_tied else spreads,
            np.log(draws["tail_df"])[:, None] if self._units.estimates_df else nothing,
            draws.get("regressions", nothing).reshape(len(noise), -1),
            draws.get("thresholds", nothing),
        )

    def _sign_masks(self, d: int) -> np.ndarray:
        """(q or 0, d): the coordinates that turn with each factor of a pattern."""
        factors = np.arange(self._free.shape[1] * (self._triangles is None))[:, None]
        row, col = self._below
        own = np.hstack([self._free.nonzero()[1] == factors, (row == factors) | (col == factors)])
        return np.pad(own, [(0, 0), (0, d - own.shape[1])]) if len(own) else np.zeros((0, d), bool)

    def _parts(self, points: np.ndarray) -> _Parts:
        return _Parts(*np.split(points, self._ends, axis=1))

    def _loadings(self, parts: _Parts) -> np.ndarray:
        if self._triangles is not None:
            return self._triangles.loadings(parts.loadings)
        loadings = np.zeros((len(parts.loadings), *self._free.shape))
        loadings[:, self._free] = parts.loadings
        return loadings

    def _roots(self, angles: np.ndarray) -> np.ndarray:
        partials = np.zeros((len(angles), *self._cholesky.identity.shape))
        partials[:, *self._below] = np.tanh(angles)
        return np.asarray(self._cholesky.factor(partials)[0])

    def _noise(self, parts: _Parts, loadings: np.ndarray) -> np.ndarray:
        """The free variances, (k, 1) if they are tied."""
        if self._is_tied:
            return parts.spreads**2
        return parts.spreads**2 - np.vecdot(loadings**2, self._traded)[:, self._is_plain]

    def _of_noise(self, parts: _Parts, loadings: np.ndarray, scale: float) -> np.ndarray:
        priors, noise = self._priors, self._noise(parts, loadings)
        mask = np.ones(1, bool) if self._is_tied else self._is_plain
        # The logarithms also rule out negative spreads and variances.
        jacobian = (np.log(2 * parts.spreads) + 0 * np.log(noise)).sum(axis=1)
        if priors.noise_sds is None:
            return jacobian + Entries(priors.noise_variances, mask, 2).log_prob(noise, scale)
        jacobian -= np.log(4 * noise).sum(axis=1) / 2
        return jacobian + Entries(priors.noise_sds, mask, 1).log_prob(np.sqrt(noise), scale)

    def _of_correlations(self, angles: np.ndarray) -> np.ndarray:
        """Under LKJ the partial correlations are independent (Lewandowski and others, 2009)."""
        prior, q = self._priors.factor_correlations, self._free.shape[1]
        shapes = (q - 2 - self._below[1]) / 2
        if is_lkj(prior):
            return partials_log_prior(angles, shapes + prior)
        roots = self._roots(angles)
        jacobian = partials_log_prior(angles, shapes + 1) + betaln(0.5, shapes + 1).sum()
        return jacobian + log_densities(prior, roots @ roots.mT)

    def _of_cuts(self, cuts: np.ndarray, scale: float) -> np.ndarray | float:
        """Each item's are independent draws, put in order."""
        if not cuts.size:
            return 0.0
        prior = Entries.of_location(self._priors.thresholds, np.ones(cuts.shape[1], bool))
        is_ordered = (np.diff(cuts)[:, np.diff(self._owners) == 0] > 0).all(axis=1)
        orders = gammaln(self._units.sizes[~self._is_plain]).sum()
        return np.where(is_ordered, prior.log_prob(cuts, scale) + orders, -np.inf)
