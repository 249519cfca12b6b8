"""The prior's density on standardised parameters, and what that density is indifferent to."""

from itertools import combinations

import jax
import numpy as np

from latentia.inference.chains import TRACING
from latentia.inference.factor.alignment import Alike, alike_in_likelihood
from latentia.linalg.arrays import Array
from latentia.linalg.compiling import quick_jit
from latentia.models.factor.estimate import Estimate
from latentia.models.factor.sites import ResolvedPriors, support_limits
from latentia.models.factor.structure import Structure
from latentia.models.sites import variance_log_prior
from latentia.runtime import double_precision, slices

_BATCH = 32
_INSIDE = 1e-3  # how far from a prior's bounds values are kept
_PROBE_SIZES = (0.01, 0.1, 0.3, 1.0, 3.0, 30.0)


class Prior:
    """For `priors` on columns that are `origin` + `spread` times the standardised ones."""

    def __init__(
        self, structure: Structure, priors: ResolvedPriors, origin: np.ndarray, spread: np.ndarray
    ) -> None:
        self.structure, self._arguments = structure, (priors, origin, spread)
        ends = structure.sites().limits(priors) / spread[:, None]
        self.free, self.limits = ends[0] < ends[1], _narrowed(ends)
        on_sds = priors.noise_sds is not None
        noise = support_limits(priors.noise_sds if on_sds else priors.noise_variances, spread.shape)
        self.noise_limits = noise ** (1 + on_sds) / spread**2 * [[1 + _INSIDE], [1 - _INSIDE]]

    def inside(self, at: Estimate) -> Estimate:
        """The nearest point that the priors on loadings and noise allow."""
        loadings, noise = np.clip(at.loadings, *self.limits), np.clip(at.noise, *self.noise_limits)
        return at._replace(loadings=loadings, noise=noise)

    @double_precision()
    def height_and_slope(self, at: Estimate) -> tuple[float, Estimate]:
        with TRACING:
            value, slope = _height_and_slope(self.structure, *self._arguments, self.inside(at)[:4])
        return float(value), Estimate._make([*map(np.asarray, slope), 0 * at.tail_df])

    @double_precision()
    def after(self, at: Estimate, moves: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each of the orthogonal `moves` (k, q, q) of the factors, two arrays (k,).

        They are the log density of the nearest allowed loadings, and the squared way to those.
        """
        priors, _, spread = self._arguments
        heights, excesses = np.empty((2, len(moves)))
        for block in slices(len(moves), _BATCH):
            # Always the same shape, so that it compiles once.
            own, count = np.resize(moves[block], (_BATCH, *at.root.shape)), len(moves[block])
            loadings = at.loadings @ own
            allowed = np.clip(loadings, *self.limits)
            with TRACING:
                found = _heights(
                    self.structure, priors, allowed * spread[:, None], own.mT @ at.root @ own
                )
            heights[block] = np.asarray(found)[:count]
            excesses[block] = ((loadings - allowed)[:count] ** 2).sum(axis=(1, 2))
        return heights, excesses

    def alike(self) -> list[Alike]:
        """Which of the likelihood's symmetries the prior shares, whatever family it is of.

        Each flip, exchange and turn is tried on random points of all sizes.
        """
        (p, q), rng = self.free.shape, np.random.default_rng(0)
        if self.structure.symmetry == "none" or not q:
            return alike_in_likelihood(self.structure)
        pairs = list(combinations(range(q), 2)) * (self.structure.symmetry == "rotation")
        turns = np.tile(np.eye(q), (len(pairs), 1, 1))
        for turn, pair in zip(turns, pairs):
            turn[np.ix_(pair, pair)] = [[0.8, -0.6], [0.6, 0.8]]
        moves = np.concatenate([signed_exchanges(self.structure), turns])
        same = np.ones(len(moves), bool)
        for size in _PROBE_SIZES:
            root = np.eye(q) + self.structure.correlated * rng.normal(0, 0.3, (q, q))
            root /= np.linalg.norm(root, axis=1, keepdims=True)
            loadings = np.clip(size * rng.standard_normal((p, q)), *self.limits)
            heights, excesses = self.after(Estimate(np.zeros(p), loadings, np.ones(p), root), moves)
            same &= np.isclose(heights, heights[0], rtol=1e-11, atol=1e-8) & (excesses == 0)
        flips, exchanges, turned = np.split(same[1:], [q, q + len(pairs)])
        leader = np.arange(q)
        for (a, b), exchanged in zip(pairs, exchanges):
            leader[b] = leader[a] if exchanged else leader[b]
        groups = []
        for first in np.unique(leader):
            own = tuple(np.flatnonzero(leader == first).tolist())
            turns_freely = flips[first] and (len(own) == 1 or turned[pairs.index((own[0], own[1]))])
            groups.append(Alike(own, bool(flips[first]), bool(turns_freely)))
        return groups


def signed_exchanges(structure: Structure) -> np.ndarray:
    """(k, q, q): no move, each factor's flip, and each exchange of two that the model allows."""
    q = len(structure.factors)
    identity = np.eye(q)
    normals = [*identity] * (structure.symmetry != "none")
    if structure.symmetry == "rotation":
        normals += [a - b for a, b in combinations(identity, 2)]
    return np.array([identity, *(identity - 2 * np.outer(v, v) / (v @ v) for v in normals)])


def _narrowed(ends: np.ndarray) -> np.ndarray:
    margin = _INSIDE * np.minimum(ends[1] - ends[0], 1)
    return np.array([ends[0] + margin, ends[1] - margin])


@quick_jit
def _heights(structure: Structure, priors: ResolvedPriors, loadings: Array, roots: Array) -> Array:
    return jax.vmap(structure.sites().log_prior, (None, 0, 0))(priors, loadings, roots)


@quick_jit
def _height_and_slope(
    structure: Structure,
    priors: ResolvedPriors,
    origin: Array,
    spread: Array,
    at: tuple[Array, ...],
) -> tuple[Array, tuple[Array, ...]]:
    def height(at: tuple[Array, ...]) -> Array:
        mean, loadings, noise, root = at
        variances = structure.noise.free(spread**2 * noise)
        return (
            priors.mean.log_prob(origin + spread * mean).sum()
            + variance_log_prior(variances, priors.noise_variances, priors.noise_sds).sum()
            + structure.sites().log_prior(priors, spread[:, None] * loadings, root)
        )

    return jax.value_and_grad(height)(at)
