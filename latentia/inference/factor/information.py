"""Fisher information of a confirmatory model: what it identifies, and its standard errors."""

import numpy as np

from latentia.data.table import Columns
from latentia.errors import listing
from latentia.inference.factor.expectation import expectations, gradient
from latentia.inference.factor.structure import Estimate, Structure
from latentia.inference.standardized import Standardized
from latentia.runtime import require_memory

_SINGULAR = 1e-10
_STEP = 1e-5


def unidentified(structure: Structure, columns: Columns) -> str | None:
    """Why no data could settle this pattern's parameters, or None if data can."""
    pattern, rng = structure.pattern, np.random.default_rng(0)
    assert pattern is not None
    p, q = pattern.shape
    # A model is identified almost everywhere or nowhere, so one generic point decides.
    vectors = np.eye(q) + rng.uniform(0.1, 0.5, (q, q)) / np.sqrt(q)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    loadings = pattern * rng.uniform(0.4, 1.0, (p, q)) * rng.choice([-1, 1], (p, q))
    point = Estimate(
        np.zeros(p), loadings, rng.uniform(0.3, 0.7, (p,)), np.linalg.cholesky(vectors @ vectors.T)
    )
    values, directions = np.linalg.eigh(_expected(point, pattern))
    loose = np.abs(directions[:, values < _SINGULAR * values[-1]]).max(axis=1, initial=0) > 1e-5
    if not loose.any():
        return None
    loose_loadings = _unflatten(loose, pattern)["loadings"] > 0
    factors = [name for name, own in zip(structure.factors, loose_loadings.T) if own.any()]
    return (
        "The model is not identified: no data can settle the loadings of factor "
        f"{listing(factors)} "
        f"on column {listing(columns.where(loose_loadings.any(axis=1)))}. Give each factor three "
        "columns of its own, or two if it correlates with another factor."
    )


def standard_errors(
    data: Standardized, pattern: np.ndarray, estimate: Estimate
) -> dict[str, np.ndarray] | None:
    """In standardised units; None if the information is singular at this estimate.

    Complete data use the expected information. With gaps only the observed one is valid.
    """
    matrix = (
        _observed(data, pattern, estimate)
        if data.has_gaps
        else data.n * _expected(estimate, pattern)
    )
    values, directions = np.linalg.eigh(matrix)
    if not values[0] > _SINGULAR * values[-1]:
        return None
    return _unflatten(np.sqrt(directions**2 @ (1 / values)), pattern)


def _unflatten(flat: np.ndarray, pattern: np.ndarray) -> dict[str, np.ndarray]:
    """The order is free loadings, noise variances, correlations and then, if present, the mean."""
    p, q = pattern.shape
    free, noise, lower, _ = np.split(flat, np.cumsum([pattern.sum(), p, q * (q - 1) // 2]))
    loadings, correlations = np.zeros((p, q)), np.zeros((q, q))
    loadings[pattern], correlations[np.tril_indices(q, -1)] = free, lower
    return {
        "loadings": loadings,
        "noise_variances": noise,
        "factor_correlations": correlations + correlations.T,
    }


def _expected(estimate: Estimate, pattern: np.ndarray) -> np.ndarray:
    """Of one row. Each parameter changes Sigma by u v' + v u', for its own vectors u and v."""
    p, q = pattern.shape
    require_memory(
        5 * 8.0 * (pattern.sum() + p + q * q / 2) ** 2,
        f"The information matrix of a confirmatory model of {p:,} columns",
        "Use fewer columns, or an exploratory model.",
    )
    loadings, identity = estimate.loadings, np.eye(p)
    structure = loadings @ estimate.root @ estimate.root.T
    precision = np.linalg.inv(structure @ loadings.T + np.diag(estimate.noise))
    (rows, factors), (later, earlier) = pattern.nonzero(), np.tril_indices(q, -1)
    u = np.hstack([identity[:, rows], identity, loadings[:, later]])
    v = np.hstack([structure[:, factors], identity / 2, loadings[:, earlier]])
    mixed = u.T @ precision @ v
    return (u.T @ precision @ u) * (v.T @ precision @ v) + mixed * mixed.T


def _observed(data: Standardized, pattern: np.ndarray, estimate: Estimate) -> np.ndarray:
    """Minus the Hessian, by differences of the gradient."""
    p, q = pattern.shape
    below = np.tril_indices(q, -1)

    def slope(flat: np.ndarray) -> np.ndarray:
        parts = _unflatten(flat, pattern)
        root = np.linalg.cholesky(parts["factor_correlations"] + np.eye(q))
        point = Estimate(flat[-p:], parts["loadings"], parts["noise_variances"], root)
        partial = gradient(point, expectations(data.sufficient, point))
        correlations = np.linalg.solve(root.T, partial.root.T)[below]
        return np.concatenate(
            [partial.loadings[pattern], partial.noise, correlations, partial.mean]
        )

    lower = (estimate.root @ estimate.root.T)[below]
    centre = np.concatenate([estimate.loadings[pattern], estimate.noise, lower, estimate.mean])
    # Every step stays inside the parameter space, even at an estimate on its edge.
    edge = np.linalg.svd(estimate.root, compute_uv=False)[-1] ** 2
    room = [np.ones(pattern.sum()), estimate.noise, np.full(len(lower), edge), np.ones(p)]
    steps = np.minimum(_STEP, np.concatenate(room) / 2)
    columns = [(slope(centre - h) - slope(centre + h)) / (2 * h.max()) for h in np.diag(steps)]
    return (np.array(columns) + np.array(columns).T) / 2
