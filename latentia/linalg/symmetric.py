"""A large symmetric matrix held as the strips of its upper triangle: half the memory and work."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import reduce

import numpy as np

from latentia.runtime import core_count, map_in_threads, slices

_HEIGHT = 512  # of a strip


@dataclass(frozen=True, eq=False)
class SymmetricMatrix:
    """For each slice `rows`, a strip holds A[rows, rows.start:]."""

    size: int
    strips: list[np.ndarray]

    @classmethod
    def build(
        cls, size: int, strip: Callable[[slice, slice], np.ndarray], threaded: bool
    ) -> "SymmetricMatrix":
        """From a function that gives A[rows, columns] as a new array."""

        def make(rows: slice) -> np.ndarray:
            return strip(rows, slice(rows.start, size))

        parts = slices(size, _HEIGHT)
        return cls(size, map_in_threads(make, parts) if threaded else list(map(make, parts)))

    @staticmethod
    def bytes_for(size: int) -> int:
        return 4 * size * (size + _HEIGHT)

    def __iter__(self) -> Iterator[tuple[slice, np.ndarray]]:
        return zip(slices(self.size, _HEIGHT), self.strips)

    def multiply(self, vectors: np.ndarray) -> np.ndarray:
        """V A for rows V (b, n)."""
        # BLAS is quicker with the thin matrix laid out in columns.
        columns = np.ascontiguousarray(vectors.T)
        threads = min(core_count(), len(self.strips))

        def share(first: int) -> np.ndarray:
            product = np.zeros_like(vectors, order="C")
            for rows, strip in list(self)[first::threads]:
                product[:, rows.start :] += vectors[:, rows] @ strip
                product[:, rows] += columns[rows.stop :].T @ strip[:, len(strip) :].T
            return product

        return reduce(np.add, map_in_threads(share, range(threads)))

    def row_sums(self) -> np.ndarray:
        ones, sums = np.ones(self.size), np.zeros(self.size)
        for rows, strip in self:
            sums[rows.start :] += ones[rows] @ strip
            sums[rows] += strip[:, len(strip) :] @ ones[rows.stop :]
        return sums

    def dense(self) -> np.ndarray:
        matrix = np.empty((self.size, self.size))
        for rows, strip in self:
            matrix[rows.start :, rows] = strip.T
            matrix[rows, rows.start :] = strip
        return matrix
