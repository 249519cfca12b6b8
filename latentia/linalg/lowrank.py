"""Rows under a covariance L L' + Psi, with no p x p matrix, in NumPy or JAX alike."""

from typing import NamedTuple

import numpy as np

from latentia.linalg.arrays import LOG_TWO_PI, Array, as_floats, namespace
from latentia.linalg.small import invert
from latentia.runtime import slices

# Past this signal-to-noise ratio in any column, only the QR form keeps enough digits.
_STIFF = 1e3
_MOST_FOR_LAPACK = 40
_CELLS_A_BLOCK = 2**18


class Patterns(NamedTuple):
    """Which cells of m rows are observed, for k distinct patterns."""

    of_row: Array  # (m,), a row of `observed`
    observed: Array  # (k, p), booleans
    seen: Array  # (m, p), `observed[of_row]`


class Conditioned(NamedTuple):
    """For x = L z + noise. Complete rows have one pattern."""

    scores: Array  # (m, q), E[z | x]
    covariances: Array  # (k, q, q), for each pattern
    residuals: Array  # (m, p), x - L E[z | x]; 0 in missing cells
    constants: Array  # (k,), log det(2 pi Sigma) over each pattern's cells
    distances: Array  # (m,), squared Mahalanobis


def find_patterns(values: Array) -> tuple[Array, Patterns | None]:
    """`values` (m, p) with 0 for NaN, and their patterns; None if NumPy rows are complete."""
    xp = namespace(values)
    seen = ~xp.isnan(values)
    if xp is not np:  # shapes cannot depend on values, so each row is a pattern
        return xp.where(seen, values, 0), Patterns(xp.arange(len(seen)), seen, seen)
    return (values, None) if seen.all() else (np.where(seen, values, 0.0), patterns_of(seen))


def patterns_of(seen: np.ndarray) -> Patterns:
    packed = np.ascontiguousarray(np.packbits(seen, axis=1))
    keys = packed.view(f"V{packed.shape[1]}").ravel()
    _, first, of_row = np.unique(keys, return_index=True, return_inverse=True)
    return Patterns(of_row, seen[first], seen)


def row_blocks(shape: tuple[int, ...]) -> list[slice]:
    """Of (m, p) rows, so that no temporary is as large as a long table."""
    return slices(shape[0], max(_CELLS_A_BLOCK // shape[1], 4 * shape[1]))


def patterns_in(patterns: Patterns, rows: slice) -> tuple[Patterns, np.ndarray]:
    """Those of some rows, and their numbers among all."""
    used, of_row = np.unique(patterns.of_row[rows], return_inverse=True)
    return Patterns(of_row, patterns.observed[used], patterns.seen[rows]), used


def by_row(of_pattern: Array, patterns: Patterns | None) -> Array:
    """A value for each pattern, as one that broadcasts over the rows."""
    return of_pattern if patterns is None else of_pattern[patterns.of_row]


def cell_counts(centred: Array, patterns: Patterns | None) -> Array:
    """How many cells each pattern observes, (k,)."""
    return np.array([centred.shape[1]]) if patterns is None else patterns.observed.sum(axis=1)


def condition_rows(
    centred: Array, patterns: Patterns | None, loadings: Array, noise: Array
) -> Conditioned:
    """z ~ N(0, I) given the observed cells of each row of `centred` (m, p), which is finite."""
    xp, (p, q) = namespace(centred, loadings, noise), loadings.shape
    observed = xp.ones((1, p), bool) if patterns is None else patterns.observed
    observed = observed.astype(noise.dtype)
    centred = centred if patterns is None else centred * patterns.seen
    if xp is np and stiffness(loadings, noise) >= _STIFF:
        gains, covariances, log_dets = stable_conditioning(loadings, observed / noise)
        scores = _apply(gains, patterns, centred)
    else:
        weighted = loadings / noise[:, None]
        covariances, log_dets = _covariances(loadings, weighted, observed)
        scores = _apply(covariances, patterns, centred @ weighted)
    residuals = centred - scores @ loadings.T
    if patterns is not None:
        residuals *= patterns.seen
    constants = observed @ (LOG_TWO_PI + xp.log(noise)) + log_dets
    # A sum of squares: Woodbury's difference would cancel when a noise variance is small.
    distances = residuals**2 @ (1 / noise) + scores**2 @ xp.ones(q, noise.dtype)
    return Conditioned(scores, covariances, residuals, constants, distances)


def stable_conditioning(loadings: Array, weights: Array) -> tuple[Array, Array, Array]:
    """For uncorrelated factors: the gain Psi^-1 L V (..., p, q), V, and log det V^-1.

    `weights` (..., p) is 1 / Psi, and 0 for a missing cell. QR of [Psi^-1/2 L; I] avoids forming
    L' Psi^-1 L, in which one tiny noise variance would drown every other column.
    """
    xp, (loadings, weights) = as_floats(loadings, weights)
    p, q = loadings.shape[-2:]
    root_weights = xp.sqrt(weights)[..., None]
    scaled = loadings * root_weights
    identity = xp.broadcast_to(xp.eye(q, dtype=scaled.dtype), (*scaled.shape[:-2], q, q))
    basis, triangle = xp.linalg.qr(xp.concatenate([scaled, identity], axis=-2))
    inverse = xp.linalg.inv(triangle)
    log_det = 2 * xp.log(xp.abs(xp.linalg.diagonal(triangle))).sum(axis=-1)
    return root_weights * basis[..., :p, :] @ inverse.mT, inverse @ inverse.mT, log_det


def stiffness(loadings: Array, noise: Array) -> float:
    return float((np.einsum("...a,...a->...", loadings, loadings) / noise).max())


def _covariances(loadings: Array, weighted: Array, observed: Array) -> tuple[Array, Array]:
    """V = (I + L' Psi^-1 L)^-1 over each pattern's cells, (k, q, q), and log det V^-1."""
    xp, (p, q), k = namespace(weighted, observed), loadings.shape, len(observed)
    outer = (loadings[:, :, None] * weighted[:, None, :]).reshape(p, q * q)
    if xp is np and k > _MOST_FOR_LAPACK:
        inverses, log_dets = invert(
            np.reshape(outer.T @ observed.T, (q, q, k)) + np.eye(q)[..., None]
        )
        return np.ascontiguousarray(inverses.transpose(2, 0, 1)), log_dets
    precisions = xp.eye(q, dtype=outer.dtype) + (observed @ outer).reshape(k, q, q)
    if xp is np:
        return np.linalg.inv(precisions), np.linalg.slogdet(precisions)[1]
    from latentia.linalg.cholesky_jax import inverse_and_log_det

    return inverse_and_log_det(precisions)


def _apply(matrices: Array, patterns: Patterns | None, rows: Array) -> Array:
    if patterns is None or len(matrices) == 1:
        return rows @ matrices[0]
    if isinstance(rows, np.ndarray):
        return np.einsum("ma,mab->mb", rows, matrices.take(patterns.of_row, axis=0))
    return (rows[:, :, None] * matrices[patterns.of_row]).sum(axis=1)
