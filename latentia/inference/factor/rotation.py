"""Rotation criteria, for a stack of loading matrices at once.

A rotation is a matrix T: the loadings become L T, and the factors' correlations (T'T)^-1.
"""

import re
from ast import literal_eval
from collections.abc import Callable
from dataclasses import dataclass
from itertools import combinations
from typing import Literal, cast, get_args

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from latentia.data.columns import Columns
from latentia.errors import DataError, check_choice

RotationName = Literal[
    "none", "varimax", "quartimax", "promax", "oblimin", "geomin", "bifactor", "target"
]
ROTATIONS = get_args(RotationName)
_GEOMIN_DELTA = 0.01
_MOST_SWEEPS, _MOST_STEPS = 500, 5_000

# From loadings (stack, p, q): the value to minimise (stack,), and its gradient (stack, p, q).
Criterion = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]


@dataclass(frozen=True, eq=False)
class Rotation:
    name: RotationName
    normalize: bool | None = None  # Kaiser's: scale rows to unit length while searching
    delta: float | None = None
    target: np.ndarray | None = None  # (p, q) standardised loadings; NaN where any will do

    def __post_init__(self) -> None:
        check_choice("rotation", self.name, ROTATIONS)
        if self.delta is not None and not (self.name == "geomin" and self.delta > 0):
            raise ValueError("delta is an option of geomin only, and must be positive.")
        if self.normalize is not None and self.name in ("none", "target"):
            raise ValueError("normalize needs a rotation other than 'none' or 'target'.")
        if (self.target is None) == (self.name == "target"):
            raise ValueError("A target and its rotation go together: rotate('target', target=...).")

    @classmethod
    def from_label(cls, label: str) -> "Rotation":
        """The inverse of `label`, for any rotation but to a target."""
        options = {key: literal_eval(x) for key, x in re.findall(r"(\w+)=([^,)]+)", label)}
        return cls(cast(RotationName, label.split()[0]), **options)

    def require_factors(self, q: int) -> None:
        if self.name == "bifactor" and q == 2:
            raise ValueError(
                "The bifactor rotation needs 3 or more factors: a general one and two groups."
            )

    def guesses(self, loadings: np.ndarray) -> list[np.ndarray]:
        """Starts (q, q) worth trying: for a target, each factor's own least squares."""
        q = loadings.shape[1]
        if self.target is None:
            return [np.eye(q)]
        turn = np.empty((q, q))
        for k, aim in enumerate(self.target.T):
            rows, aim = loadings[~np.isnan(aim)], aim[~np.isnan(aim)]
            turn[:, k] = np.linalg.lstsq(rows, aim)[0] if aim.any() else np.linalg.svd(rows)[2][-1]
        if np.linalg.cond(turn) > 1e6:
            return [np.eye(q)]
        return [turn * np.linalg.norm(np.linalg.inv(turn), axis=1)]

    def convention(self, loadings: np.ndarray) -> np.ndarray:
        """The change of order and signs (q, q) under which rotated `loadings` are reported."""
        signs, sizes = np.where(loadings.sum(axis=0) < 0, -1.0, 1.0), (loadings**2).sum(axis=0)
        if self.target is not None:
            signs[np.nan_to_num(self.target).any(axis=0)] = 1
        if self.name in ("none", "target"):
            return np.diag(signs)
        if self.name == "bifactor":
            sizes[0] = np.inf
        return np.diag(signs)[:, np.argsort(-sizes, kind="stable")]

    @property
    def is_oblique(self) -> bool:
        return self.name in ("promax", "oblimin", "geomin", "target")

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
        criteria: dict[str, Criterion] = {
            "oblimin": _quartimin,
            "geomin": self._geomin,
            "bifactor": _biquartimin,
            "target": self._distance,
        }
        if self.name in criteria:
            return _projected(loadings, start, criteria[self.name], self.is_oblique, tolerance)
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

    def _distance(self, loadings: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        assert self.target is not None
        misses = np.where(np.isnan(self.target), 0.0, loadings - self.target)
        return np.einsum("spq,spq->s", misses, misses), 2 * misses


def checked_target(target: ArrayLike, columns: Columns, q: int) -> np.ndarray:
    """(p, q). A frame's rows are matched to the columns by name."""
    if isinstance(target, pd.DataFrame) and not isinstance(target.index, pd.RangeIndex):
        target = target.iloc[columns.positions_in(Columns.from_labels(target.index))]
    values = np.array(target, float)
    if values.shape != (len(columns), q) or np.isinf(values).any():
        raise DataError(
            f"target must have shape ({len(columns)}, {q}), a row for each column, with numbers "
            f"or NaN; got shape {values.shape}."
        )
    stated = ~np.isnan(values)
    if (few := stated.sum(axis=0) < q - 1).any():
        raise DataError(
            f"Each factor needs a target for at least {q - 1} of its loadings, and factor "
            f"{few.argmax() + 1} has {stated.sum(axis=0)[few][0]}."
        )
    if np.unique(np.where(stated, values, np.inf), axis=1).shape[1] < q:
        raise DataError("Two factors have the same target, which cannot tell them apart.")
    return values


def _biquartimin(loadings: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Jennrich and Bentler (2011): quartimin, on all factors but the first."""
    return _quartimin(loadings * (np.arange(loadings.shape[-1]) > 0))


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


def _projected(
    loadings: np.ndarray, start: np.ndarray, criterion: Criterion, oblique: bool, tolerance: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Gradient projection (Jennrich, 2001, 2002) on the axes T^-T, with secant step sizes."""
    loadings = np.broadcast_to(loadings, (len(start), *loadings.shape[1:]))
    size = np.einsum("spq,spq->s", loadings, loadings) / loadings.shape[-1] + 1e-300

    def evaluate(which: np.ndarray, axes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        inverse = np.linalg.inv(axes)
        rotated = loadings[which] @ inverse.mT
        value, by_loading = criterion(rotated)
        slope = -(rotated.mT @ by_loading @ inverse).mT
        if not oblique:
            return value, (slope - axes @ slope.mT @ axes) / 2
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
        if oblique:
            trial /= np.linalg.norm(trial, axis=1, keepdims=True)
        else:
            left, _, right = np.linalg.svd(trial)
            trial = left @ right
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
