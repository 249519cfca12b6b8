"""The factor model's likelihood with z integrated out, on rows or their sufficient statistics."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular

from latentia.data.scatter import Scatter
from latentia.models.gaussian import LOG_TWO_PI


class Gaps(NamedTuple):
    """The m incomplete rows, grouped by their k patterns of observed cells."""

    values: Any  # (m, p), 0 in missing cells
    pattern: Any  # (m,), a row of `observed`
    observed: Any  # (k, p), 1.0 or 0.0


class Sufficient(NamedTuple):
    """A table cut down to what the likelihood needs.

    The complete rows [X, 1] become at most p + 1 rows [rows, ones] with the same cross-products.
    """

    n_complete: Any
    rows: Any  # (r, p)
    ones: Any  # (r,)
    gaps: Gaps | None


def find_gaps(values: np.ndarray) -> Gaps:
    seen = ~np.isnan(values)
    packed = np.ascontiguousarray(np.packbits(seen, axis=1))
    keys = packed.view(f"V{packed.shape[1]}").ravel()
    _, first, pattern = np.unique(keys, return_index=True, return_inverse=True)
    return Gaps(np.where(seen, values, 0.0), pattern, seen[first].astype(float))


def summarize(
    complete: Scatter, incomplete: np.ndarray, center: np.ndarray, scale: np.ndarray
) -> Sufficient:
    """Sufficient statistics of (x - center) / scale."""
    weight = np.sqrt(complete.n_obs)
    rows = np.zeros((0, len(center)))
    if complete.n_obs:
        mean = (complete.origin - center) + complete.offset
        rows = np.vstack([complete.root(), weight * mean])
        rows /= scale
    ones = np.zeros(len(rows))
    ones[-1:] = weight
    gaps = find_gaps((incomplete - center) / scale) if len(incomplete) else None
    return Sufficient(np.float64(complete.n_obs), rows, ones, gaps)


def inverse_cholesky(matrix: Any) -> Any:
    """The lower triangular K with K'K = matrix^-1, for (..., q, q)."""
    root = jax.lax.linalg.cholesky(matrix, symmetrize_input=False)
    identity = jnp.broadcast_to(jnp.eye(matrix.shape[-1], dtype=root.dtype), root.shape)
    return solve_triangular(root, identity, lower=True)


@jax.custom_jvp
def _inverse_and_log_det(matrix: Any) -> tuple[Any, Any]:
    inverse_root = inverse_cholesky(matrix)
    return inverse_root.mT @ inverse_root, -2 * jnp.log(jnp.linalg.diagonal(inverse_root)).sum(-1)


@_inverse_and_log_det.defjvp
def _inverse_and_log_det_jvp(primals: Any, tangents: Any) -> Any:
    # Two products, where differentiating the factorisation would take several triangular solves.
    inverse, log_det = _inverse_and_log_det(*primals)
    (change,) = tangents
    return (inverse, log_det), (-inverse @ change @ inverse, (inverse * change).sum((-2, -1)))


def pattern_precisions(loadings: Any, weights: Any) -> Any:
    """L' diag(w) L for each row w of `weights` (k, p), as one product. Returns (k, q, q)."""
    p, q = loadings.shape
    outer = (loadings[:, :, None] * loadings[:, None, :]).reshape(p, q * q)
    return (weights @ outer).reshape(len(weights), q, q)


def complete_terms(centred: Any, loadings: Any, noise: Any) -> tuple[Any, Any]:
    """log det(2 pi Sigma), and x' Sigma^-1 x for each row, where Sigma = L L' + Psi."""
    p, q = loadings.shape
    weighted = loadings / noise[:, None]
    covariance, log_det = _inverse_and_log_det(jnp.eye(q) + loadings.T @ weighted)
    scores = centred @ (weighted @ covariance)
    # A sum of squares: Woodbury's difference would cancel when a noise variance is small.
    distance = (centred - scores @ loadings.T) ** 2 @ (1 / noise) + (scores**2).sum(-1)
    return p * LOG_TWO_PI + jnp.log(noise).sum() + log_det, distance


def incomplete_log_densities(gaps: Gaps, mean: Any, loadings: Any, noise: Any) -> Any:
    """The log density of each row's observed cells, (m,)."""
    weights = gaps.observed / noise
    precisions = jnp.eye(loadings.shape[1]) + pattern_precisions(loadings, weights)
    covariances, log_dets = _inverse_and_log_det(precisions)
    constants = gaps.observed @ (LOG_TWO_PI + jnp.log(noise)) + log_dets
    centred, row_weights = gaps.values - mean, weights[gaps.pattern]
    scores = (covariances[gaps.pattern] * ((centred * row_weights) @ loadings)[:, None]).sum(-1)
    distance = ((centred - scores @ loadings.T) ** 2 * row_weights).sum(-1) + (scores**2).sum(-1)
    return -0.5 * (constants[gaps.pattern] + distance)


def log_likelihood(data: Sufficient, mean: Any, loadings: Any, noise: Any) -> Any:
    """The total over all rows, with constants."""
    constant, distance = complete_terms(data.rows - data.ones[:, None] * mean, loadings, noise)
    total = -0.5 * (data.n_complete * constant + distance.sum())
    if data.gaps is not None:
        total += incomplete_log_densities(data.gaps, mean, loadings, noise).sum()
    return total
