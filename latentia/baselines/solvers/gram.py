"""A kernel with its parameters settled, and its matrix on the training rows, a block at a time."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Literal, NamedTuple

import jax
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from latentia.baselines import kernels
from latentia.baselines.solvers.tiles import LARGE, MEDIUM, SMALL, padded, tile_height
from latentia.data.table import BLOCK_CELLS, Table
from latentia.errors import DataError, listing
from latentia.linalg.symmetric import SymmetricMatrix
from latentia.runtime import double_precision, slices

KernelName = Literal["rbf", "laplacian", "poly", "linear", "cosine", "precomputed"]
KernelFunction = Callable[[np.ndarray, np.ndarray], ArrayLike]

# For each kernel, its function and the options that the function takes.
FORMULAS: dict[str, tuple[Callable[..., jax.Array], tuple[str, ...]]] = {
    "linear": (kernels.linear_kernel, ()),
    "poly": (kernels.polynomial_kernel, ("gamma", "degree", "coef0")),
    "rbf": (kernels.rbf_kernel, ("gamma",)),
    "laplacian": (kernels.laplacian_kernel, ("gamma",)),
    "cosine": (kernels.cosine_kernel, ()),
}
# Wide enough for a matrix that was computed in single precision.
GIVEN_MATRIX_TOLERANCE = 1e-5
SMALLEST_SPREAD = 1e-145
_GAPS_WAY_OUT = "Drop those rows, or fill them with the impute of an lt.PPCA fit."
_CALLABLE_FORM = "A kernel function takes arrays (n, p) and (m, p) and returns their (n, m) matrix"


@dataclass(frozen=True, eq=False)
class Kernel:
    """`name` is a key of FORMULAS, "precomputed" or "callable"."""

    name: str
    options: dict[str, float]
    function: KernelFunction | None = None
    # Subtracted from all rows first. Centring undoes it for a linear kernel, with digits saved.
    origin: np.ndarray | None = None

    @property
    def surely_semidefinite(self) -> bool:
        return self.name in FORMULAS and self.options.get("coef0", 0) >= 0

    def describe(self) -> str:
        return ", ".join([self.name, *(f"{k}={v:.4g}" for k, v in self.options.items())])

    def check(self, table: Table, method: str) -> None:
        require_measurable(table, method)
        if self.name == "cosine" and (zero := ~table.values.any(axis=1)).any():
            raise DataError(
                f"Row {listing(table.index[zero])} is all zeros and has no direction, so its "
                "cosine is undefined. Leave it out."
            )

    @double_precision()
    def __call__(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """k(x_i, y_j) (n, m). For a precomputed kernel, y holds positions of training rows."""
        if self.name == "precomputed":
            return x[:, y]
        if self.origin is not None:
            x, y = x - self.origin, y - self.origin
        matrix = self._given(x, y) if self.function else self._in_tiles(x, y)
        self.require_finite(matrix)
        return matrix

    def require_finite(self, matrix: np.ndarray) -> None:
        if self.name not in ("rbf", "laplacian") and not np.isfinite(matrix).all():
            raise DataError(
                f"The kernel ({self.describe()}) is infinite or NaN on these rows. Rescale the "
                "columns or change its parameters."
            )

    def times(self, x: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """k(x, y) @ weights, in bounded memory."""
        height = LARGE if len(y) <= MEDIUM else MEDIUM
        product = np.zeros((len(x), weights.shape[1]))
        for rows in slices(len(x), height):
            for columns in slices(len(y), BLOCK_CELLS // height):
                product[rows] += self(x[rows], y[columns]) @ weights[columns]
        return product

    def _in_tiles(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        formula = partial(FORMULAS[self.name][0], **self.options)
        height = tile_height(x, MEDIUM)
        width = tile_height(y, LARGE if height == SMALL else MEDIUM)
        matrix = np.empty((len(x), len(y)))
        for rows in slices(len(x), height):
            left = padded(x[rows], height)
            for columns in slices(len(y), width):
                target = matrix[rows, columns]
                tile = np.asarray(formula(left, padded(y[columns], width)))
                target[:] = tile[: len(target), : target.shape[1]]
        return matrix

    def _given(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        assert self.function is not None
        try:
            matrix = np.array(self.function(x, y), dtype=float)
        except Exception as error:
            error.add_note(f"{_CALLABLE_FORM}.")
            raise
        if matrix.shape != (len(x), len(y)):
            raise DataError(
                f"{_CALLABLE_FORM}; for shapes {x.shape} and {y.shape} this one returned "
                f"{matrix.shape}."
            )
        return matrix


@dataclass(frozen=True, eq=False)
class Gram:
    """K (n, n) of checked training rows; with a precomputed kernel, the rows are K."""

    kernel: Kernel
    rows: np.ndarray
    device: Any = None  # where the rows came from, if they were a JAX array

    @classmethod
    def checked(cls, kernel: Kernel, table: Table, method: str) -> "Gram":
        kernel.check(table, method)
        if kernel.name == "precomputed":
            if len(table) != len(table.columns):
                raise DataError(
                    "A precomputed matrix must be square, with a row and a column for each "
                    f"observation; got shape {table.values.shape}."
                )
            _require_symmetric(table.values, table.index, "The precomputed matrix")
        elif kernel.function:
            some = table.sample(2 * SMALL, 0)
            _require_symmetric(kernel(some.values, some.values), some.index, "The kernel function")
        return cls(kernel, table.values)

    def __len__(self) -> int:
        return len(self.rows)

    def block(self, rows: np.ndarray | slice, columns: np.ndarray | slice) -> np.ndarray:
        """K[rows][:, columns] as a new array, for slices or positions."""
        if self.kernel.name == "precomputed":
            return (self.rows[rows][:, columns] + self.rows.T[rows][:, columns]) / 2
        return self.kernel(self.rows[rows], self.rows[columns])

    def basis(self, positions: np.ndarray) -> np.ndarray:
        """A copy of what the kernel needs of these training rows to compare new rows with them."""
        return positions if self.kernel.name == "precomputed" else self.rows[positions]

    def whole(self) -> SymmetricMatrix:
        # A user's function need not be safe in threads.
        return SymmetricMatrix.build(len(self), self.block, threaded=not self.kernel.function)

    def held(self) -> "SymmetricMatrix | DeviceMatrix":
        """`whole`, but on the rows' own device if they have one."""
        if self.device is None or self.kernel.name not in FORMULAS:
            return self.whole()
        origin = 0 if self.kernel.origin is None else self.kernel.origin
        rows = jax.device_put(self.rows - origin, self.device)
        matrix = FORMULAS[self.kernel.name][0](rows, rows, **self.kernel.options)
        self.kernel.require_finite(np.asarray(abs(matrix).max()))
        return DeviceMatrix(matrix)

    @cached_property
    def diagonal(self) -> np.ndarray:
        if self.kernel.name in ("rbf", "laplacian", "cosine"):
            return np.ones(len(self))
        return np.concatenate(
            [self.block(s, s).diagonal().copy() for s in slices(len(self), SMALL)]
        )


class DeviceMatrix(NamedTuple):
    """Answers as a `SymmetricMatrix` does. Only thin products come back to the host."""

    matrix: jax.Array

    def multiply(self, vectors: np.ndarray) -> np.ndarray:
        return np.asarray(
            kernels.linear_kernel(jax.device_put(vectors, self.matrix.device), self.matrix)
        )

    def row_sums(self) -> np.ndarray:
        return np.asarray(self.matrix.sum(axis=1))

    def dense(self) -> jax.Array:
        return self.matrix


def require_measurable(table: Table, method: str) -> None:
    """Complete rows, small enough for squared distances to be finite."""
    table.require_complete(method, _GAPS_WAY_OUT)
    if max(table.values.max(), -table.values.min()) > 1 / SMALLEST_SPREAD:
        cell = table.describe_cell(np.abs(table.values) > 1 / SMALLEST_SPREAD)
        raise DataError(f"The value at {cell} is too large to square. Use larger units.")


def _require_symmetric(matrix: np.ndarray, index: pd.Index, what: str) -> None:
    allowed = GIVEN_MATRIX_TOLERANCE * max(matrix.max(), -matrix.min())
    for rows in slices(len(matrix), MEDIUM):
        uneven = np.abs(matrix[rows] - matrix[:, rows].T) > allowed
        if uneven.any():
            i, j = np.unravel_index(uneven.argmax(), uneven.shape)
            i += rows.start
            raise DataError(
                f"{what} is not symmetric: for rows {listing(index[[i, j]])} it gives "
                f"{matrix[i, j]:.6g} one way and {matrix[j, i]:.6g} the other. Supply both "
                "triangles, or average it with its transpose."
            )
