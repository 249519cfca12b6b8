"""Bounded L-BFGS that stops on the gradient."""

from collections.abc import Callable

import numpy as np
from scipy.optimize import Bounds, minimize
from scipy.sparse.linalg import LinearOperator, cg

# On the gradient of -2 log L / n in standardised units.
GRADIENT_TOLERANCE = 1e-5
_RESTARTS = 3
_DIFFERENCE_STEP, _LONGEST_POLISH, _POLISH_PRODUCTS = 1e-6, 1e-3, 30


def projected_gradient(point: np.ndarray, gradient: np.ndarray, bounds: Bounds) -> float:
    return float(np.abs(np.clip(point - gradient, bounds.lb, bounds.ub) - point).max(initial=0))


def descend(
    objective: Callable[[np.ndarray], tuple[float, np.ndarray]],
    start: np.ndarray,
    bounds: Bounds,
    max_iter: int,
    tolerance: float = GRADIENT_TOLERANCE / 100,
    stop: Callable[[np.ndarray], object] = lambda point: False,
    restarts: int = _RESTARTS,
) -> tuple[np.ndarray, float, bool]:
    """The point reached, the value there, and whether its gradient is within tolerance."""

    def check(point: np.ndarray) -> None:
        if stop(point):
            raise StopIteration

    point = np.clip(start, bounds.lb, bounds.ub)
    for _ in range(restarts):
        # ftol ends the search only once the value has stopped changing in its last digits.
        options = {"maxiter": max_iter, "maxfun": 20 * max_iter, "gtol": tolerance, "ftol": 1e-16}
        found = minimize(
            objective,
            point,
            jac=True,
            method="L-BFGS-B",
            bounds=bounds,
            options=options,
            callback=check,
        )
        point, max_iter = found.x, max_iter - found.nit
        converged = projected_gradient(point, found.jac, bounds) < GRADIENT_TOLERANCE
        if converged or max_iter <= 0 or stop(point):
            break
    return point, float(found.fun), converged


def polish(
    objective: Callable[[np.ndarray], tuple[float, np.ndarray]], point: np.ndarray, bounds: Bounds
) -> np.ndarray:
    """One Newton step from a converged point, if it helps.

    A line search compares values, and so finds only half of the digits that the gradient holds.
    """
    free, gradient = (bounds.lb < point) & (point < bounds.ub), objective(point)[1]

    def curvature_times(direction: np.ndarray) -> np.ndarray:
        size = _DIFFERENCE_STEP / np.abs(direction).max()
        if not 0 < size < np.inf:
            return np.zeros_like(direction)
        return free * (objective(point + size * direction)[1] - gradient) / size

    hessian = LinearOperator((len(point), len(point)), curvature_times, dtype=float)
    with np.errstate(all="ignore"):  # On a ridge there is no Newton step.
        step = cg(hessian, -gradient * free, rtol=1e-5, atol=1e-15, maxiter=_POLISH_PRODUCTS)[0]
    if not np.abs(step).max() < _LONGEST_POLISH:
        return point
    moved = np.clip(point + step, bounds.lb, bounds.ub)
    before = projected_gradient(point, gradient, bounds)
    return moved if projected_gradient(moved, objective(moved)[1], bounds) < before else point
