"""Clusters with any covariance: x | c ~ N(mu_c, C_c C_c').

`Clusters.variances` is (..., k, 2, d, d): the lower triangular C, and then its inverse.
"""

from dataclasses import dataclass
from functools import cache, cached_property
from math import isqrt
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy.linalg.lapack import dtrtri

from latentia.errors import counted
from latentia.linalg.arrays import LOG_TWO_PI, Array, namespace
from latentia.linalg.lowrank import patterns_of
from latentia.linalg.small import inverted, lower_inverse
from latentia.models.mixture.clusters import (
    LONGEST_LEAP_IN_LOGS,
    TINY,
    Block,
    Clusters,
    Filled,
    Rng,
    Totals,
    flattened,
    pooled,
    tied,
    too_few,
)

if TYPE_CHECKING:
    import jax

# Shares of a column's variance that the others leave of it: in a flat cluster, and at the least.
_FLAT, _LEAST_LEFT = 1e-8, 1e-10
_MOST_COLUMNS_IN_PAIRS, _UNINFORMED = 40, 1e-9
# Of so many small matrices, one pass over all beats a call of LAPACK for each.
_MATRICES_TOGETHER, _MOST_COLUMNS_TOGETHER = 96, 6


@dataclass(frozen=True)
class Full:
    """A `Covariance`. A step (m, T) leads to mu + C m and C T, with T's diagonal in logarithms."""

    shared: bool
    unit_free, first_steps = True, 1

    def describe(self, n_clusters: int) -> str:
        shapes = "one full covariance" if self.shared else "full covariances"
        return f"Mixture of {counted(n_clusters, 'cluster')} with {shapes}"

    def n_parameters(self, n_clusters: int, n_columns: int) -> int:
        return n_columns * (n_columns + 1) // 2 * (1 if self.shared else n_clusters)

    def fewest_rows(self, n_columns: int) -> int:
        return 1 if self.shared else 2 * (n_columns + 1)

    def work(self, n_columns: int) -> int:
        return (n_columns + 1) * (n_columns + 2) // 2

    def draws_latents(self, gaps: bool) -> bool:
        return gaps

    def block(self, rows: Array, gaps: bool | None = None) -> Block:
        return FullBlock(rows, gaps)

    def named(self, variances: Array) -> dict[str, Array]:
        return {"covariances": variances[..., 0, :, :] @ variances[..., 0, :, :].mT}

    def packed(self, named: dict[str, Array]) -> Array:
        if (xp := namespace(named["covariances"])) is np:
            return with_inverses(roots_of(np.asarray(named["covariances"])))
        roots = xp.linalg.cholesky(named["covariances"])
        return xp.stack([roots, xp.linalg.inv(roots)], axis=-3)

    def layout(self, size: int) -> tuple[int, ...]:
        return 2, isqrt(size // 2), isqrt(size // 2)

    def spheres(self, variances: np.ndarray, n_columns: int) -> np.ndarray:
        return (variances[..., None] ** [0.5, -0.5])[..., None, None] * np.eye(n_columns)

    def diagonal(self, variances: np.ndarray) -> np.ndarray:
        return np.vecdot(variances[..., 0, :, :], variances[..., 0, :, :])

    def along(self, variances: np.ndarray, directions: np.ndarray) -> np.ndarray:
        roots = directions.T @ variances[..., 0, :, :]
        return roots @ roots.mT

    def is_flat(self, clusters: Clusters, n_rows: float) -> np.ndarray:
        few = too_few(clusters, n_rows, self.fewest_rows(clusters.means.shape[-1]))
        left = pivots(clusters.variances) ** 2 / self.diagonal(clusters.variances)
        return few | (left.min(axis=-1) < _FLAT)

    def is_thinner(self, variances: np.ndarray, least: np.ndarray) -> np.ndarray:
        whitened = variances[..., 1, :, :] * np.sqrt(least)
        # The sum of the squared singular values clears most clusters without a decomposition.
        thinner = (whitened**2).sum(axis=(-2, -1)) > 1
        thinner[thinner] = np.linalg.matrix_norm(whitened[thinner], ord=2) > 1
        return thinner

    def widened(self, clusters: Clusters, least: float | np.ndarray) -> Clusters:
        short = np.sqrt(np.expand_dims(least, -1)) - pivots(clusters.variances)
        if not (narrow := short.max(axis=-1) > 0).any():
            return clusters
        variances, more = clusters.variances.copy(), short[narrow].clip(0)
        variances[narrow] = with_inverses(variances[narrow, 0] + _diagonal_matrices(more))
        return clusters._replace(variances=variances)

    def standardized(self, cluster: Clusters, rows: np.ndarray) -> np.ndarray:
        # Turned so that each stays as near its own column as it can.
        root, inverse = cluster.variances
        left, _, right = np.linalg.svd(root / np.linalg.norm(root, axis=1)[:, None])
        return 0 * rows + self.block(rows).completed(cluster) @ (left @ right @ inverse).T

    def simulate(self, variances: Array, key: "jax.Array", n_columns: int) -> Array:
        import jax

        normals = jax.random.normal(key, (*variances.shape[:-3], 1, n_columns))
        return (variances[..., 0, :, :] * normals).sum(axis=-1)

    def maximize(self, clusters: Clusters, totals: Totals) -> Clusters:
        move = totals.residuals / np.maximum(totals.mass, TINY)
        counts = pooled(totals.counts, self.shared, -1)[..., None, None]
        squares = pooled(totals.about(move).squares, self.shared, -3)
        identity = np.eye(move.shape[-1])
        own = np.where(counts > _UNINFORMED, squares / np.maximum(counts, TINY), identity)
        # Too few rows are singular for certain, and one failure would slow the whole batch.
        own *= 1 + identity * (counts < len(identity) + 1) * _FLAT / 2
        variances = np.broadcast_to(with_inverses(roots_of(own)), clusters.variances.shape)
        return Clusters(clusters.weights, clusters.means + move, variances)

    def step(self, base: Clusters, clusters: Clusters) -> np.ndarray:
        inverse = base.variances[..., 1, :, :]
        turn = inverse @ clusters.variances[..., 0, :, :]
        logs = np.log(turn.diagonal(0, -2, -1))
        return _flat(np.matvec(inverse, clusters.means - base.means), logs, turn)

    def moved(self, base: Clusters, step: np.ndarray) -> Clusters:
        root, d = base.variances[..., 0, :, :], base.means.shape[-1]
        own = pooled(step[..., d:], self.shared, -2) / (step.shape[-2] if self.shared else 1)
        own = own.clip(-LONGEST_LEAP_IN_LOGS / 2, LONGEST_LEAP_IN_LOGS / 2)
        turn = _diagonal_matrices(np.exp(own[..., :d]))
        turn[..., *_below(d)] = own[..., d:]
        variances = with_inverses(root[..., : own.shape[-2], :, :] @ turn)
        means = base.means + np.matvec(root, step[..., :d])
        return Clusters(base.weights, means, np.broadcast_to(variances, base.variances.shape))

    def gradient(self, base: Clusters, clusters: Clusters, totals: Totals) -> np.ndarray:
        inverse, identity = clusters.variances[..., 1, :, :], np.eye(base.means.shape[-1])
        back = (inverse @ base.variances[..., 0, :, :]).mT
        excess = inverse @ totals.squares @ inverse.mT - totals.counts[..., None, None] * identity
        of_turn = tied(back @ excess, self.shared, -3)
        of_logs = of_turn.diagonal(0, -2, -1) / back.diagonal(0, -2, -1)
        return _flat(np.matvec(back @ inverse, totals.residuals), of_logs, of_turn)

    def information(self, clusters: Clusters, totals: Totals) -> np.ndarray:
        d, own = clusters.means.shape[-1], tied(totals.counts, self.shared, -1)
        parts = np.stack([totals.counts, 2 * own, own], axis=-1)
        return np.repeat(parts, [d, d, d * (d - 1) // 2], axis=-1)


class _Gaps(NamedTuple):
    """The r rows that each lack g cells, in s patterns."""

    rows: np.ndarray  # (r,)
    patterns: np.ndarray  # (r,)
    missing: np.ndarray  # (g, s), columns


class _Conditioned(NamedTuple):
    residuals: np.ndarray  # (k, d, m), with the gaps filled
    log_dets: np.ndarray  # (k, m), of the missing cells' precision
    covariances: list[np.ndarray]  # (k, g, g, s), for each `_Gaps`


class FullBlock(Block):
    """`Totals.squares` is (..., k, d, d), of rows whose gaps are filled.

    The log density of a short, complete row is linear in the products of its cells. All clusters,
    starts and draws then share one matrix product.
    """

    def constants(self, clusters: Clusters) -> Array:
        if (xp := namespace(self.rows, *clusters)) is not np and self.observed is not None:
            return self._traced(clusters)[0]
        logs = 2 * xp.log(pivots(clusters.variances)).sum(axis=-1, keepdims=True)
        if self.observed is not None:
            flat = flattened(clusters)
            parts = [self._conditioned(flat.take(some)).log_dets for some in self._in_cache(flat)]
            logs = logs + np.concatenate(parts).reshape(*clusters.weights.shape, -1)
        return logs + LOG_TWO_PI * self.n_observed

    def _log_joint(self, clusters: Clusters) -> Array:
        if namespace(self.rows, *clusters) is not np:
            return clusters.log_weights - sum(self._traced(clusters)) / 2
        logs = np.log(pivots(clusters.variances)).sum(axis=-1, keepdims=True)
        flat, levels = flattened(clusters), (clusters.log_weights - logs).reshape(-1, 1)
        inverses, d = flat.variances[:, 1], flat.means.shape[1]
        if self._pairs is None:
            joint = levels - LOG_TWO_PI / 2 * self.n_observed + np.zeros(len(self.rows))
            for some in self._in_cache(flat):
                found = self._conditioned(flat.take(some))
                whitened = inverses[some] @ found.residuals
                joint[some] -= (np.einsum("kdm,kdm->km", whitened, whitened) + found.log_dets) / 2
        else:
            roots = np.concatenate([inverses, -inverses @ flat.means[..., None]], axis=-1)
            first, second, _ = _pair_places(d)
            slopes = (roots.mT @ roots)[:, first, second] * np.where(first == second, -0.5, -1)
            slopes[:, -1:] += levels - LOG_TWO_PI / 2 * d
            joint = np.dot(slopes, self._pairs)
        return joint.reshape(*clusters.weights.shape, -1)

    def _totals(
        self, clusters: Clusters, shares: np.ndarray, u: np.ndarray | None, rng: Rng
    ) -> Totals:
        flat, means, counts = flattened(clusters), clusters.means, shares.sum(axis=-1)
        (size, d), plain = flat.means.shape, shares.reshape(-1, len(self.rows))
        weights = plain if u is None else plain * (u := u.reshape(plain.shape))
        mass = weights.sum(axis=1).reshape(*counts.shape, 1)
        cells = counts[..., None] if self.observed is None else shares @ (self.observed * 1.0)
        if self._pairs is not None:
            sums = np.dot(weights, self._pairs.T)[:, _pair_places(d)[2]]
            sums = sums.reshape(*counts.shape, d + 1, d + 1)
            about_zero = Totals(counts, cells, mass, sums[..., :d, d], sums[..., :d, :d])
            return about_zero.about(means)
        residuals, squares = np.empty((size, d)), np.empty((size, d, d))
        for some in self._in_cache(flat):
            found = self._conditioned(flat.take(some), rng, 1.0 if u is None else 1 / u[some, None])
            weighted = found.residuals * weights[some, None]
            residuals[some], squares[some] = weighted.sum(axis=2), weighted @ found.residuals.mT
            for gaps, covariances in zip(self._gaps if rng is None else [], found.covariances):
                own = covariances[..., gaps.patterns] * plain[some, None, None, gaps.rows]
                missing = gaps.missing[:, gaps.patterns]
                places = (
                    d * (d * np.arange(len(own))[:, None, None, None] + missing[:, None]) + missing
                )
                doubt = np.bincount(places.ravel(), own.ravel(), len(own) * d * d)
                squares[some] += doubt.reshape(-1, d, d)
        shape = means.shape
        return Totals(counts, cells, mass, residuals.reshape(shape), squares.reshape(*shape, d))

    def residuals(self, flat: Clusters, rng: Rng, spreads: np.ndarray) -> np.ndarray:
        """(k, d, m), with each gap drawn under a covariance `spreads` (k, 1, m) times as large."""
        return self._conditioned(flat, rng, spreads).residuals

    def _drawn_residuals(self, clusters: Clusters, rng: Rng, u: np.ndarray) -> np.ndarray:
        spreads = 1 / u.repeat(clusters.weights.shape[1], axis=0)[:, None]
        return self.residuals(flattened(clusters), rng, spreads).reshape(*clusters.means.shape, -1)

    def _filled(self, clusters: Clusters, rng: Rng, spreads: np.ndarray | float) -> Filled:
        found = self._conditioned(clusters, rng, spreads)
        variances = np.zeros(found.residuals.shape)
        for gaps, covariances in zip(self._gaps, found.covariances):
            own = covariances.diagonal(0, 1, 2).mT[..., gaps.patterns]
            variances[:, gaps.missing[:, gaps.patterns], gaps.rows] = own
        return found.residuals, variances

    def _narrowest(self, clusters: Clusters) -> np.ndarray:
        return pivots(clusters.variances) ** 2

    @cached_property
    def _pairs(self) -> np.ndarray | None:
        """((d + 1)(d + 2) / 2, m): the products of the cells of [row, 1]."""
        m, d = self.rows.shape
        if self.observed is not None or d > _MOST_COLUMNS_IN_PAIRS:
            return None
        pairs = np.empty(((d + 1) * (d + 2) // 2, m))
        cells = pairs[-d - 1 :]
        cells[:d], cells[d] = self.rows.T, 1
        for j in range(d):
            np.multiply(cells[: j + 1], cells[j], out=pairs[j * (j + 1) // 2 :][: j + 1])
        return pairs

    @cached_property
    def _gaps(self) -> list[_Gaps]:
        counts, found = self.rows.shape[1] - np.asarray(self.n_observed), []
        for count in np.unique(counts[counts > 0]):
            assert self.observed is not None
            own = patterns_of(np.asarray(self.observed)[rows := np.flatnonzero(counts == count)])
            missing = np.nonzero(~own.observed)[1].reshape(-1, count).T
            found.append(_Gaps(rows, np.asarray(own.of_row), missing))
        return found

    def _conditioned(
        self, flat: Clusters, rng: Rng = None, spreads: np.ndarray | float = 1.0
    ) -> _Conditioned:
        """With the precision P, missing residuals are N(-P_mm^-1 (P r)_m, P_mm^-1)."""
        residuals, inverses = np.asarray(self.rows).T - flat.means[..., None], flat.variances[:, 1]
        found = _Conditioned(residuals, np.zeros((len(inverses), len(self.rows))), [])
        if self.observed is None:
            return found
        residuals *= self.observed.T
        precisions = inverses.mT @ inverses
        pull = precisions @ residuals
        if rng is not None:
            pull += inverses.mT @ rng.standard_normal(pull.shape) * np.sqrt(spreads)
        for rows, patterns, missing in self._gaps:
            covariances, log_dets = map(
                np.asarray, inverted(precisions[:, missing[:, None], missing])
            )
            cells = (slice(None), missing[:, patterns], rows)
            own = covariances if missing.shape[1] == 1 else covariances[..., patterns]
            residuals[cells] = -np.einsum("kabr,kbr->kar", own, pull[cells])
            found.log_dets[:, rows] = log_dets[:, patterns]
            found.covariances.append(covariances)
        return found

    def _traced(self, clusters: Clusters) -> tuple[Array, Array]:
        """The constants and squared distances in JAX, where no shape may follow the gaps."""
        xp, (_, means, variances) = namespace(self.rows, *clusters), clusters
        residuals, inverses = self.rows.T - means[..., None], variances[..., 1, :, :]
        if self.observed is None:
            return self.constants(clusters), ((inverses @ residuals) ** 2).sum(axis=-2)
        seen, roots = self.observed.T, variances[..., 0, :, :]
        masked = xp.where(
            seen & seen[:, None], (roots @ roots.mT)[..., None], np.eye(len(seen))[..., None]
        )
        precisions, log_dets = inverted(masked)
        residuals *= seen
        distances = ((precisions * residuals[..., None, :, :]).sum(axis=-2) * residuals).sum(
            axis=-2
        )
        return log_dets + LOG_TWO_PI * self.n_observed, distances


def pivots(variances: np.ndarray) -> np.ndarray:
    """(..., k, d): each column's standard deviation given those before it."""
    return variances[..., 0, :, :].diagonal(0, -2, -1)


def roots_of(covariances: np.ndarray) -> np.ndarray:
    """Cholesky factors. If one is singular, as for a flat cluster, all are lifted off zero."""
    try:
        return np.linalg.cholesky(covariances)
    except np.linalg.LinAlgError:
        sds = np.sqrt(covariances.diagonal(0, -2, -1).clip(1e-100))[..., None]
        values, axes = np.linalg.eigh((covariances / sds / sds.mT).clip(-1, 1))
        return sds * np.linalg.cholesky(axes * values.clip(_LEAST_LEFT)[..., None, :] @ axes.mT)


def with_inverses(roots: np.ndarray) -> np.ndarray:
    """(..., 2, d, d), from lower triangular `roots`."""
    d = roots.shape[-1]
    if d <= _MOST_COLUMNS_TOGETHER and roots.size >= _MATRICES_TOGETHER * d * d:
        return np.stack([roots, lower_inverse(roots)], axis=-3)
    both = roots[..., None, :, :].repeat(2, axis=-3)
    for upper in both.reshape(-1, *both.shape[-3:])[:, 1].mT:
        upper[:] = dtrtri(upper, overwrite_c=True)[0]
    return both


@cache
def _below(d: int) -> tuple[np.ndarray, np.ndarray]:
    return np.tril_indices(d, -1)


@cache
def _pair_places(d: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The two cells of each pair, and the pair (d + 1, d + 1) of any two cells."""
    (first, second), places = np.tril_indices(d + 1), np.empty((d + 1, d + 1), int)
    places[first, second] = places[second, first] = range(len(first))
    return first, second, places


def _diagonal_matrices(values: np.ndarray) -> np.ndarray:
    return values[..., None] * np.eye(values.shape[-1])


def _flat(of_means: np.ndarray, of_logs: np.ndarray, of_turn: np.ndarray) -> np.ndarray:
    return np.concatenate([of_means, of_logs, of_turn[..., *_below(of_means.shape[-1])]], axis=-1)
