"""PCA of rows or moments by the quickest solver that keeps the digits of every wanted component."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Literal, NamedTuple, get_args

import numpy as np
from scipy.linalg import lapack

from latentia.baselines.eigen import leading_eigenpairs, top_eigenpairs
from latentia.baselines.pca import singular_axes
from latentia.baselines.solvers.row_factor import GAPS_WAY_OUT, factor_block, merge_factors
from latentia.data.scatter import Scatter, is_constant
from latentia.data.sources import Rows, as_moments
from latentia.data.table import BLOCK_CELLS, Table
from latentia.errors import DataError, FitError, counted
from latentia.linalg.eigen import EPSILON
from latentia.runtime import require_memory, slices

Solver = Literal["auto", "covariance", "gram", "svd", "randomized"]
SOLVERS = get_args(Solver)

# `auto` moves to a slower solver while a variance's relative error could be above this.
_ACCEPTED_ERROR = 1e-9
_ROUNDING = 4 * EPSILON
_SMALLEST_SIDE_TO_ITERATE = 2000
_SIDE_PER_COMPONENT_TO_ITERATE = 50
_WIDE_RANGE = 1e5
_SMALLEST_SQUARE = 1e-290

Wanted = int | float | None


@dataclass(frozen=True, eq=False)
class Margins:
    """What is known of each column on its own, and the weight it gets in the decomposition."""

    n_obs: float  # the total weight
    n_rows: int
    mean: np.ndarray
    squares: np.ndarray  # summed squared deviations
    standardize: bool

    def __post_init__(self) -> None:
        if self.n_rows < 2:
            raise DataError(f"PCA needs at least 2 rows; got {self.n_rows}.")
        if self.n_obs < 2:
            raise DataError(
                f"The weights count as {self.n_obs:.3g} rows in all, and PCA needs at least 2. "
                "Weights are counts; scale them to add up to the number of observations."
            )
        if not np.isfinite(self.squares.sum()):
            raise DataError("The squares of these values overflow. Use larger units.")
        if self.constant.all():
            raise DataError("Every column is constant, so there is no direction to find.")

    @cached_property
    def constant(self) -> np.ndarray:
        return is_constant(self.squares / self.n_obs, self.mean)

    @cached_property
    def scales(self) -> np.ndarray:
        deviations = np.sqrt(self.squares / (self.n_obs - 1))
        return np.where(self.constant | (not self.standardize), 1.0, deviations)

    @cached_property
    def weights(self) -> np.ndarray:
        return ~self.constant / self.scales

    @cached_property
    def norms(self) -> np.ndarray:
        """Of the centred, weighted columns."""
        return np.sqrt(self.squares) * self.weights

    def count(self, wanted: Wanted, squares: np.ndarray | None = None) -> int:
        """How many components `wanted` means; a share needs their squared singular values."""
        n, p = self.n_rows, len(self.mean)
        most = min(n - 1, p)
        if wanted is None:
            return most
        if isinstance(wanted, float):
            assert squares is not None
            shares = np.cumsum(squares) / (self.norms @ self.norms)
            return min(int(np.searchsorted(shares, wanted - 100 * EPSILON)) + 1, most)
        if wanted > most:
            raise DataError(
                f"{counted(n, 'row')} of {counted(p, 'column')} have at most "
                f"{counted(most, 'component')}, not {wanted}. Lower n_components."
            )
        return wanted


class Decomposition(NamedTuple):
    margins: Margins
    solver: str
    squares: np.ndarray  # (k,), the squared singular values
    components: np.ndarray  # (k, p)
    errors: np.ndarray  # (k,), how far forming a scatter matrix may have moved `squares`
    converged: bool = True


def decompose(
    source: Rows | Scatter, wanted: Wanted, standardize: bool, solver: str, seed: int
) -> Decomposition:
    """The first accurate attempt, or else the last one there is."""
    for attempt in _attempts(source, wanted, standardize, solver, seed):
        if attempt.converged and (attempt.errors <= _ACCEPTED_ERROR * attempt.squares).all():
            break
    return attempt


def _attempts(
    source: Rows | Scatter, wanted: Wanted, standardize: bool, solver: str, seed: int
) -> Iterator[Decomposition]:
    """Decompositions from the quickest to the most accurate; just one for a named solver."""
    if isinstance(source, Table):
        iterate = solver == "randomized" or (solver == "auto" and _worth_iterating(source, wanted))
        if iterate or solver == "svd":  # Gathering moments finds bad cells without this scan.
            source.checked().require_complete("PCA", GAPS_WAY_OUT)
        if iterate:
            yield _iterate_on_rows(source, wanted, standardize, seed)
            if solver == "randomized":
                return
    if solver == "svd" and not isinstance(source, Scatter):
        yield _svd_of_rows(source, wanted, standardize)
        return
    moments = as_moments(source, "PCA", GAPS_WAY_OUT)
    margins = Margins(
        moments.n_obs, moments.n_rows, moments.mean, moments.variances * moments.n_obs, standardize
    )
    if solver == "randomized":
        yield _iterate_on_moments(moments, margins, wanted, seed)
    elif solver == "gram" or (solver == "auto" and moments.is_wide):
        yield _gram(moments, margins, wanted)
    elif solver != "svd":
        yield _covariance(moments, margins, wanted)
    if solver in ("auto", "svd"):
        yield _svd(moments.root(), margins, wanted, from_scatter=not moments.is_wide)
        if isinstance(source, Table):
            yield _svd_of_rows(source, wanted, standardize)


def _worth_iterating(table: Table, wanted: Wanted) -> bool:
    return isinstance(wanted, int) and min(table.values.shape) >= max(
        _SMALLEST_SIDE_TO_ITERATE, _SIDE_PER_COMPONENT_TO_ITERATE * wanted
    )


def from_squares(
    margins: Margins, solver: str, squares: np.ndarray, axes: np.ndarray, converged: bool = True
) -> Decomposition:
    errors = np.full(len(squares), _ROUNDING * squares[0])
    return Decomposition(margins, solver, squares, axes, errors, converged)


def _leading(matrix: np.ndarray, margins: Margins, wanted: Wanted) -> tuple[np.ndarray, np.ndarray]:
    values, vectors = map(np.asarray, top_eigenpairs(matrix))
    count = margins.count(wanted, np.maximum(values, 0.0))
    return values[:count], vectors[:, :count].T


def _covariance(moments: Scatter, margins: Margins, wanted: Wanted) -> Decomposition:
    scatter = moments.matrix() * margins.weights * margins.weights[:, None]
    return from_squares(margins, "covariance", *_leading(scatter, margins, wanted))


def _gram(moments: Scatter, margins: Margins, wanted: Wanted) -> Decomposition:
    if not moments.is_wide:
        raise DataError(
            'solver="gram" needs the rows of a table with no more rows than columns. '
            'Use solver="auto".'
        )
    root = moments.root()
    if (margins.weights != 1).any():
        root = root * margins.weights
    squares, mixes = _leading(root @ root.T, margins, wanted)
    # QR normalises the axes, and completes them where the rank has run out.
    return from_squares(margins, "gram", squares, np.linalg.qr((mixes @ root).T)[0].T)


def _iterate_on_rows(table: Table, wanted: Wanted, standardize: bool, seed: int) -> Decomposition:
    rows, counts, n = table.values, table.counts, table.n_obs
    parts = slices(len(rows), max(BLOCK_CELLS // 16 // rows.shape[1], 64))
    mean = counts @ rows / n

    def centred() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        return ((counts[part], rows[part] - mean) for part in parts)

    offset = reduce(np.add, (w @ block for w, block in centred())) / n
    with np.errstate(over="ignore"):
        squares = reduce(np.add, (w @ block**2 for w, block in centred())) - n * offset**2
    _refuse_underflow(squares, rows)
    margins = Margins(n, len(rows), mean + offset, np.maximum(squares, 0.0), standardize)

    def multiply(vectors: np.ndarray) -> np.ndarray:
        vectors = vectors * margins.weights
        total = -n * np.outer(vectors @ offset, offset)
        for w, block in centred():
            total += (vectors @ block.T * w) @ block
        return total * margins.weights

    return iterate_on(multiply, margins, wanted, seed)


def _iterate_on_moments(
    moments: Scatter, margins: Margins, wanted: Wanted, seed: int
) -> Decomposition:
    factors = [moments.root().T, moments.root()] if moments.is_wide else [moments.matrix()]

    def multiply(vectors: np.ndarray) -> np.ndarray:
        return reduce(np.matmul, factors, vectors * margins.weights) * margins.weights

    return iterate_on(multiply, margins, wanted, seed)


def iterate_on(
    multiply: Callable[[np.ndarray], np.ndarray], margins: Margins, wanted: Wanted, seed: int
) -> Decomposition:
    pairs = leading_eigenpairs(
        multiply,
        len(margins.mean),
        margins.count(wanted),
        np.random.default_rng(seed),
        tolerance=_ACCEPTED_ERROR,
    )
    return from_squares(margins, "randomized", pairs.values, pairs.vectors.T, pairs.converged)


def _svd_of_rows(rows: Rows, wanted: Wanted, standardize: bool) -> Decomposition:
    n, n_rows, origin, offset, root = rows.reduce_tables(factor_block, merge_factors)
    squares = np.einsum("ij,ij->j", root, root)
    _refuse_underflow(squares, root)
    return _svd(
        root, Margins(n, n_rows, origin + offset, squares, standardize), wanted, from_scatter=False
    )


def _refuse_underflow(squares: np.ndarray, values: np.ndarray) -> None:
    for j in np.flatnonzero(squares < _SMALLEST_SQUARE):
        if 0 < np.ptp(values[:, j]) < _SMALLEST_SQUARE**0.5:
            raise DataError(f"Squares underflow in the column at position {j}. Use smaller units.")


def _svd(root: np.ndarray, margins: Margins, wanted: Wanted, from_scatter: bool) -> Decomposition:
    require_memory(6 * root.nbytes, "The SVD", 'Use solver="randomized".')
    root, norms = root * margins.weights, margins.norms
    values, axes = map(np.asarray, singular_axes(root))
    count = margins.count(wanted, values**2)
    # The usual SVD is accurate relative to the largest column, Jacobi's relative to each column.
    graded = norms.max() > 100 * norms[norms > 0].min()
    by_column = graded and values[0] > _WIDE_RANGE * values[count - 1]
    if by_column:
        values, axes = _jacobi_svd(root)
    values, axes = values[:count], axes[:count]
    sizes = np.abs(axes) @ norms
    noise = _ROUNDING * np.sqrt(max(margins.n_rows, len(norms)))
    squares = np.where(values > noise * (sizes if by_column else values[0]), values**2, 0.0)
    errors = _ROUNDING * sizes**2 * from_scatter
    # A constant column's own axis has no variance, and no doubt about it.
    errors[sizes <= noise * norms[norms > 0].min()] = 0.0
    return Decomposition(margins, "svd", squares, axes, errors)


def _jacobi_svd(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    is_wide = len(matrix) < matrix.shape[1]
    # joba=2 asks for accuracy under any scaling of rows and columns; jobp=0 for no perturbation.
    values, left, right, work, _, info = lapack.dgejsv(
        matrix.T if is_wide else matrix, joba=2, jobp=0
    )
    if info:
        raise FitError("The SVD did not converge. Bring the columns to like units, or scale=True.")
    return values * (work[0] / work[1]), (left if is_wide else right).T
