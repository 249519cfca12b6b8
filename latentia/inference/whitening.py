"""Coordinates in which a posterior is nearly a standard normal.

They come from the Laplace approximation, and serve HMC, NUTS and SVI alike.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from latentia.errors import FitError
from latentia.inference.density import Density, flattened, inside_only
from latentia.linalg.arrays import Array, Arrays
from latentia.runtime import single_threaded_blas, slices

MOST_DENSE_PARAMETERS = 2_500
_DIFFERENCE_STEP = 1e-6
_MOST_SEARCHES, _NEAR = 10, 0.1  # the latter a gradient, in about standard errors
_POINTS_AT_ONCE = 32
_START_SPREAD = 1.5  # in posterior standard deviations


class Start(NamedTuple):
    """Where to look for the posterior's mode."""

    values: Arrays  # of every latent sample site
    n_obs: float
    # For sites that are not of order one once unconstrained: a typical size, broadcast to the site.
    sizes: Arrays | None = None


class Whitening(NamedTuple):
    """A density's point = mode + root @ u, where u is about standard normal."""

    layout: Arrays  # unconstrained sites, for their names and shapes
    mode: np.ndarray  # (d,)
    root: np.ndarray  # (d, d), or its diagonal (d,) for a very large model

    def flat(self, u: Array) -> Array:
        """The points (..., d) at `u`."""
        if self.root.ndim == 1:
            return self.mode + u * self.root
        # For one point, XLA would transpose the root at every gradient.
        return self.mode + (self.root @ u if u.ndim == 1 else u @ self.root.T)

    def pulled_back(self, gradient: np.ndarray) -> np.ndarray:
        """A gradient (..., d) with respect to u, from one with respect to the point."""
        return gradient @ self.root if self.root.ndim == 2 else gradient * self.root

    def whiten(self, point: np.ndarray) -> np.ndarray:
        return self._solve(point - self.mode)

    def by_site(self, name: str) -> np.ndarray:
        """(size of the site, d): the change in u for each entry's unconstrained change."""
        masks = {site: np.full(values.shape, site == name) for site, values in self.layout.items()}
        places = np.flatnonzero(flattened(masks))
        return self._solve(1.0 * (np.arange(len(self.mode))[:, None] == places)).T

    def _solve(self, shifts: np.ndarray) -> np.ndarray:
        if self.root.ndim == 2:
            return np.linalg.solve(self.root, shifts)
        return (shifts.T / self.root).T


def climbed(density: Density, start: Start, first: np.ndarray) -> np.ndarray:
    """The mode near the point `first` (d,)."""
    unit = _units(density, start)

    def objective(u: np.ndarray) -> tuple[float, np.ndarray]:
        (value,), (gradient,), _ = density.evaluate((first + unit * u)[None])
        if np.isfinite(value) and np.isfinite(gradient).all():
            return value, gradient * unit
        return np.inf, np.zeros_like(u)

    origin = np.zeros_like(unit)
    with single_threaded_blas(), np.errstate(all="ignore"):
        if not np.isfinite(objective(origin)[0]):
            raise FitError(
                "The posterior density is not finite at the start (step 0). The priors probably "
                "rule out the values that the data point to; check their support and units."
            )
        options = {"maxiter": 500, "gtol": 1e-3, "ftol": 0.0}
        # A step out of the support ends a search, and a fresh one begins with short steps.
        for _ in range(_MOST_SEARCHES):
            best = minimize(objective, origin, jac=True, method="L-BFGS-B", options=options)
            is_done, origin = np.abs(best.jac).max() < _NEAR or (best.x == origin).all(), best.x
            if is_done or best.nit >= options["maxiter"]:
                break
    return first + unit * origin


def whiten(density: Density, start: Start) -> Whitening:
    """Find the mode near the density's `layout`, and the curvature there."""
    mode, unit = climbed(density, start, flattened(density.layout)), _units(density, start)
    if len(mode) > MOST_DENSE_PARAMETERS:
        return Whitening(density.layout, mode, unit)
    # Differences of the gradient cost less than compiling a Hessian, or writing one out.
    step = _DIFFERENCE_STEP * np.sqrt(start.n_obs)
    points = np.vstack([mode, mode + np.diag(step * unit)])
    with single_threaded_blas(), np.errstate(all="ignore"):
        parts = slices(len(points), _POINTS_AT_ONCE)
        gradients = np.vstack([inside_only(density.evaluate(points[part])) for part in parts])
        gradients = np.nan_to_num(gradients, posinf=0, neginf=0) * unit
        hessian = (gradients[1:] - gradients[0]) / step
        curvature, axes = np.linalg.eigh((hessian + hessian.T) / 2)
    # A direction that the data leave flat is given the typical size, not an infinite one.
    spread = np.maximum(np.abs(curvature), 1 / start.n_obs) ** -0.5
    return Whitening(density.layout, mode, unit[:, None] * (axes * spread) @ axes.T)


def starting_points(
    density: Density,
    whitening: Whitening,
    count: int,
    centres: Sequence[np.ndarray],
    rng: np.random.Generator,
    wider: float = 1.0,
) -> np.ndarray:
    """u (count, d): overdispersed about the mode or the points `centres`, and in the support."""
    points = wider * _START_SPREAD * rng.standard_normal((count, len(whitening.mode)))
    for point, centre in zip(points, centres):
        point += whitening.whiten(centre)
    with np.errstate(all="ignore"):
        while True:
            potential = density.evaluate(np.asarray(whitening.flat(points))).potential
            is_outside = ~np.isfinite(potential) & points.any(axis=1)
            if not is_outside.any():
                return points
            points[is_outside] /= 2


def _units(density: Density, start: Start) -> np.ndarray:
    """(d,): about each coordinate's standard error."""
    sizes = start.sizes or {}
    typical = {k: np.broadcast_to(sizes.get(k, 1.0), v.shape) for k, v in density.layout.items()}
    return flattened(typical) / np.sqrt(start.n_obs)
