"""The noise of a factor model: a variance for each column, or one for all."""

from dataclasses import dataclass

import numpy as np

from latentia.linalg.arrays import Array


@dataclass(frozen=True)
class Noise:
    """The p noise variances are a broadcast of free ones, whose shape is `shape(p)`."""

    tied: bool
    # Variances are searched as log(v + offset): like a logarithm when large, but linear near
    # zero, where a logarithm's gradient vanishes before the boundary is reached.
    offset: float
    largest: float
    least_start: float  # of a chain
    fixed_floor: float | None = None

    def shape(self, p: int) -> tuple[int, ...]:
        return () if self.tied else (p,)

    def free(self, variances: Array) -> Array:
        return variances[..., 0] if self.tied else variances

    def summed(self, by_column: Array) -> Array:
        """Sums over the columns that share each free variance."""
        return by_column.sum(axis=-1) if self.tied else by_column

    def floor(self, asked: float) -> float:
        return self.fixed_floor or asked

    def encode(self, variances: Array | float) -> np.ndarray:
        return np.log(variances + self.offset)

    def decode(self, coded: np.ndarray, floor: float) -> tuple[np.ndarray, np.ndarray]:
        """The variances, and their derivative with respect to `coded`."""
        slope = np.exp(coded)
        above = np.maximum(slope - self.offset, floor)
        return np.where(coded <= self.encode(floor), floor, above), slope

    def bounds(self, floor: float) -> tuple[np.ndarray, np.ndarray]:
        return self.encode(floor), self.encode(self.largest)


BY_COLUMN = Noise(tied=False, offset=0.05, largest=1e3, least_start=0.01)
# One variance may be tiny beside the largest column's, so it is a plain logarithm with no floor.
SHARED = Noise(tied=True, offset=0.0, largest=2e4, least_start=1e-12, fixed_floor=1e-16)
