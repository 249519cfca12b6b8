"""Rotation criteria, for a stack of loading matrices at once.

A rotation is a matrix T: the loadings become L T, and the factors' correlations (T'T)^-1.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import combinations
from typing import Literal, get_args

import numpy as np

from latentia.errors import check_choice

RotationName = Literal["none", "varimax", "quartimax", "promax", "oblimin", "geomin"]
ROTATIONS = get_args(RotationName)
_GEOMIN_DELTA = 0.01
_MOST_SWEEPS, _MOST_STEPS = 500, 5_000

# From loadings (stack, p, q): the value to minimise (stack,), and its gradient (stack, p, q).
Criterion = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]


@dataclass(frozen=True)
class Rotation:
    name: RotationName
    normalize: bool | None = None  # Kaiser's: scale rows to unit length while searching
    delta: float | None = None

    def __post_init__(self) -> None:
        check_choice("rotation", self.name, ROTATIONS)
        if self.delta is not None and not (self.name == "geomin" and self.delta > 0):
            raise ValueError("delta is an option of geomin only, and must be positive.")
        if self.normalize is not None and self.name == "none":
            raise ValueError("normalize needs a rotation other than 'none'.")

    @property
    def is_oblique(self) -> bool:
        return self.name in ("promax", "oblimin", "geomin")

    @property
    def label(self) -> str:
        options = {"normalize": self.normalize, "delta": self.delta}
        given = ", ".join(f"{name}={value}" for name, value in options.items() if value is not None)
        return f"{self.name} ({given})" if given else self.name

    def search(
        self, loadings: np.ndarray, start: np.ndarray, tolerance: float
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The nearest optimum from each `start` (stack, q, q): T, its value, and if it converged.

        For promax this is the varimax step; `finish` does the rest.
        """
        if self.name in ("varimax", "promax") if self.normalize is None else self.normalize:
            lengths = np.sqrt(np.einsum("spq,spq->sp", loadings, loadings))[..., None]
            loadings = loadings / np.maximum(lengths, 1e-12)
        if self.name == "oblimin":
            return _oblique(loadings, start, _quartimin, tolerance)
        if self.name == "geomin":
            return _oblique(loadings, start, self._geomin, tolerance)
        return _orthomax(loadings, start, float(self.name != "quartimax"), tolerance)

    def finish(self, loadings: np.ndarray, rotation: np.ndarray) -> np.ndarray:
        """Promax, as R's stats::promax: least squares from varimax to its own fourth power."""
        if self.name != "promax":
            return rotation
        varimax = loadings @ rotation
        # A factor with no loadings at all is left as it is.
        ridge = 1e-12 * np.eye(varimax.shape[-1])
        target = varimax * np.abs(varimax) ** 3
        slant = np.linalg.solve(varimax.mT @ varimax + ridge, varimax.mT @ target + ridge)
        return rotation @ slant * np.linalg.norm(np.linalg.inv(slant), axis=-1)[..., None, :]

    def _geomin(self, loadings: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        squares = loadings**2 + (self.delta or _GEOMIN_DELTA)
        means = np.exp(np.log(squares).mean(axis=-1, keepdims=True))
        return means.sum(axis=(1, 2)), 2 / loadings.shape[-1] * loadings / squares * means


def _quartimin(loadings: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    gradient = loadings * (loadings**2 @ (1 - np.eye(loadings.shape[-1])))
    return np.einsum("spq,spq->s", loadings, gradient) / 4, gradient


def _orthomax(
    loadings: np.ndarray, start: np.ndarray, weight: float, tolerance: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Jacobi sweeps: each pair of factors, as complex numbers, has a closed-form best angle."""
    p, q = loadings.shape[1:]
    # (q, stack, p + q): the rotation rides below the loadings and is turned with them.
    columns = np.concatenate([loadings @ start, start], axis=1).transpose(2, 0, 1).copy()
    active = np.arange(len(start))
    for _ in range(_MOST_SWEEPS):
        turning, largest = columns[:, active], np.zeros(len(active))
        pair = np.empty(turning.shape[1:], complex)
        for a, b in combinations(range(q), 2):
            pair.real, pair.imag = turning[a], turning[b]
            squares = pair[:, :p] ** 2
            pull = np.einsum("sp,sp->s", squares, squares) - weight / p * squares.sum(axis=1) ** 2
            angle = np.where(np.abs(pull) > 1e-14, np.angle(pull) / 4, 0.0)
            pair *= np.exp(-1j * angle)[:, None]
            turning[a], turning[b] = pair.real, pair.imag
            largest = np.maximum(largest, np.abs(angle))
        columns[:, active] = turning
        if not len(active := active[largest > tolerance]):
            break
    squares = columns[..., :p] ** 2
    value = weight / p * (squares.sum(axis=2) ** 2).sum(axis=0) - np.einsum(
        "qsp,qsp->s", squares, squares
    )
    return columns[..., p:].transpose(1, 2, 0), value / 4, ~np.isin(np.arange(len(start)), active)


def _oblique(
    loadings: np.ndarray, start: np.ndarray, criterion: Criterion, tolerance: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Gradient projection (Jennrich, 2002) on the unit-length axes T^-T, with secant step sizes."""
    loadings = np.broadcast_to(loadings, (len(start), *loadings.shape[1:]))
    size = np.einsum("spq,spq->s", loadings, loadings) / loadings.shape[-1] + 1e-300

    def evaluate(which: np.ndarray, axes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        inverse = np.linalg.inv(axes)
        rotated = loadings[which] @ inverse.mT
        value, by_loading = criterion(rotated)
        slope = -(rotated.mT @ by_loading @ inverse).mT
        return value, slope - axes * (axes * slope).sum(axis=1, keepdims=True)

    axes, active = np.linalg.inv(start).mT.copy(), np.arange(len(start))
    value, slope = evaluate(active, axes)
    step = 1 / size
    for _ in range(_MOST_STEPS):
        steepness = np.linalg.norm(slope[active], axis=(1, 2))
        moving = steepness > tolerance * size[active]
        if not len(active := active[moving]):
            break
        step[active] = np.minimum(step[active], 0.5 / steepness[moving])
        trial = axes[active] - step[active, None, None] * slope[active]
        trial /= np.linalg.norm(trial, axis=1, keepdims=True)
        new_value, new_slope = evaluate(active, trial)
        improved = new_value <= value[active] * (1 + 1e-13)
        moved, turned = trial - axes[active], new_slope - slope[active]
        secant = np.abs((moved * turned).sum(axis=(1, 2))) / ((turned**2).sum(axis=(1, 2)) + 1e-300)
        step[active] = np.where(improved, secant, step[active] / 2)
        taken = active[improved]
        axes[taken], value[taken], slope[taken] = (
            trial[improved],
            new_value[improved],
            new_slope[improved],
        )
    return np.linalg.inv(axes).mT, value, ~np.isin(np.arange(len(start)), active)
