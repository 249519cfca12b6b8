"""Correlation matrices from partial correlations, with the derivative that a sampler needs.

Row i of a Cholesky factor has length 1, and its entry j takes the share z_ij of the length that is
left. Any z inside (-1, 1) then gives a valid matrix. Where a correlation is fixed or shared, its z
is solved for instead.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from latentia.linalg.arrays import Array, namespace

_LEAST_LEFT = 1e-12  # keeps the algebra finite where a given correlation leaves no room


@dataclass(frozen=True, eq=False)
class Cholesky:
    """b blocks of k variables. Arrays are (..., b, k, k), and z is zero but below the diagonal."""

    solved: np.ndarray  # (b, k, k): the entries below the diagonal whose correlation is given

    @cached_property
    def identity(self) -> np.ndarray:
        return np.eye(self.solved.shape[-1])

    @cached_property
    def columns(self) -> list[int]:
        """Those that have a solved entry."""
        return np.flatnonzero(self.solved.any(axis=(0, 1))).tolist()

    @cached_property
    def _later(self) -> np.ndarray:
        return np.tri(self.solved.shape[-1], k=-1).T

    def completed(self, z: Array, given: Array) -> Array:
        """`z` with the solved entries at which the correlations there are the `given` ones."""
        for j in self.columns:
            root, room, _ = self.factor(z)
            missing = given[..., j] - (root * root[..., j : j + 1, :]).sum(axis=-1)
            solved = self.solved[..., j] * missing / (room[..., j] * root[..., j : j + 1, j])
            z = z + solved[..., None] * self.identity[j]
        return z

    def factor(self, z: Array) -> tuple[Array, Array, Array]:
        """The Cholesky factor, the length left in its row before each entry, and 1 - z^2."""
        xp = namespace(z)
        left = xp.maximum(1 - z * z, _LEAST_LEFT)
        room = xp.exp(xp.log(left) @ self._later / 2)
        return (z + self.identity) * room, room, left

    def pulled_back(
        self, z: np.ndarray, factored: tuple[Array, Array, Array], by_correlation: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Derivatives in z, and in the given correlations, from those in the others.

        `by_correlation` is zero but below the diagonal. A solved entry follows those before it so
        as to hold its correlation still, which a Lagrange multiplier for each allows for.
        """
        root, room, left = map(np.asarray, factored)

        def by_z(by_entry: np.ndarray) -> np.ndarray:
            by_root = (by_entry + by_entry.mT) @ root
            return by_root * room - (by_root * root) @ self._later.T * z / left

        held = np.zeros_like(by_correlation)
        for j in reversed(self.columns):
            slope = room[..., j] * root[..., j : j + 1, j]
            held[..., j] = self.solved[..., j] * by_z(by_correlation - held)[..., j] / slope
        return by_z(by_correlation - held), held


def partials_of(roots: np.ndarray) -> np.ndarray:
    """The reverse of `Cholesky.factor`, below the diagonal of `roots` (..., k, k)."""
    left = 1 - np.cumsum(roots**2, axis=-1) + roots**2
    return roots / np.sqrt(np.maximum(left, _LEAST_LEFT**2))
