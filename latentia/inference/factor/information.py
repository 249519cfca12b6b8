"""Standard errors at the maximum of a model whose factors have fixed axes."""

import numpy as np

from latentia.inference.standardized import Standardized
from latentia.linalg.arrays import Arrays
from latentia.models.factor.estimate import Estimate
from latentia.models.factor.information import SINGULAR, expected_information
from latentia.models.factor.observation import Likelihood, gradient
from latentia.models.factor.structure import Structure
from latentia.models.tails import DF_RANGE

_STEP = 1e-5


def standard_errors(data: Standardized, structure: Structure, estimate: Estimate) -> Arrays | None:
    """In the data's units; None if the information is singular at this estimate.

    Complete Gaussian rows use the expected information. For others only the observed one is valid.
    """
    matrix = (
        data.n * expected_information(estimate, structure)
        if data.is_summarised
        else _observed(data.likelihood, structure, estimate)
    )
    values, directions = np.linalg.eigh(matrix)
    if not values[0] > SINGULAR * values[-1]:
        return None
    loadings, noise, correlations, _ = _unflatten(np.sqrt(directions**2 @ (1 / values)), structure)
    return {
        "loadings": loadings * data.scale[:, None],
        "noise_variances": noise * data.scale**2,
        "factor_correlations": correlations,
    }


def _unflatten(flat: np.ndarray, structure: Structure) -> list[np.ndarray]:
    """Loadings, noise variances, correlations off the diagonal, and the rest."""
    free, below = structure.free, structure.correlated
    own, noise, lower, rest = np.split(flat, np.cumsum([free.sum(), len(free), below.sum()]))
    loadings, correlations = np.zeros(free.shape), np.zeros(below.shape)
    loadings[free], correlations[below] = own, lower
    return [loadings, noise, correlations + correlations.T, rest]


def _observed(likelihood: Likelihood, structure: Structure, estimate: Estimate) -> np.ndarray:
    """Minus the Hessian, by differences of the gradient. A `tail_df` at its cap counts as given."""
    free, below, p = structure.free, structure.correlated, len(estimate.mean)
    inside = estimate.tail_df < 0.999 * DF_RANGE[1]

    def slope(flat: np.ndarray) -> np.ndarray:
        loadings, noise, correlations, rest = _unflatten(flat, structure)
        root = np.linalg.cholesky(correlations + np.eye(len(below)))
        point = Estimate(rest[:p], loadings, noise, root, estimate.tail_df * np.exp(rest[p:].sum()))
        partial = gradient(point, sums := likelihood.expect(point))
        lower = np.linalg.solve(root.T, partial.root.T)[below]
        return np.concatenate(
            [partial.loadings[free], partial.noise, lower, partial.mean, sums.tail[0, inside]]
        )

    lower, rest = (
        (estimate.root @ estimate.root.T)[below],
        np.append(estimate.mean, np.zeros(inside.sum())),
    )
    centre = np.concatenate([estimate.loadings[free], estimate.noise, lower, rest])
    # Every step stays inside the parameter space, even at an estimate on its edge.
    edge = np.linalg.svd(estimate.root, compute_uv=False)[-1] ** 2
    room = [np.ones(free.sum()), estimate.noise, np.full(len(lower), edge), np.ones(len(rest))]
    steps = np.minimum(_STEP, np.concatenate(room) / 2)
    columns = [(slope(centre - h) - slope(centre + h)) / (2 * h.max()) for h in np.diag(steps)]
    return (np.array(columns) + np.array(columns).T) / 2
