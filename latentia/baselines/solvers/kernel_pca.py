"""Kernel PCA: the eigenpairs of H K H, by a dense, an iterative or a low-rank solver."""

from typing import Literal, NamedTuple, get_args

import jax.numpy as jnp
import numpy as np
from scipy.linalg import solve_triangular

from latentia.baselines.eigen import leading_eigenpairs, top_eigenpairs
from latentia.baselines.kernel_pca import KernelAxes, kernel_axes, scaled_axes
from latentia.baselines.kernels import center_kernel
from latentia.baselines.solvers.gram import GIVEN_MATRIX_TOLERANCE, Gram
from latentia.baselines.solvers.tiles import LARGE, MEDIUM
from latentia.errors import DataError
from latentia.linalg.cholesky import pivoted_cholesky
from latentia.linalg.eigen import EPSILON, signs
from latentia.linalg.symmetric import SymmetricMatrix
from latentia.runtime import require_memory, single_threaded_blas, slices, usable_memory

Solver = Literal["auto", "dense", "iterative", "cholesky"]
SOLVERS = get_args(Solver)

_MOST_ROWS_DENSE = 500
# Only the whole spectrum gives the exact negative share of a kernel that may be indefinite.
_MOST_ROWS_DENSE_IF_UNSURE = 2000
_MOST_ROWS_EXACT = 30_000
_ROWS_PER_COMPONENT_TO_ITERATE = 25
_DENSE_COPIES = 6
_WAY_OUT = 'Use solver="cholesky", which never forms it.'


class Expansion(NamedTuple):
    """A row's scores are k(x, basis) @ coefficients - offsets."""

    eigenvalues: np.ndarray  # (k,), zero beyond the rank
    scores: np.ndarray  # (n, k)
    basis: np.ndarray  # (m,), positions of training rows
    coefficients: np.ndarray  # (m, k)
    offsets: np.ndarray  # (k,)
    centre: np.ndarray  # (m,), the mean in feature space as a mix of the basis
    trace: float  # of H K H
    noise: float  # how far rounding may have moved an eigenvalue
    negative_share: float = 0.0
    left_out: float = 0.0
    converged: bool = True

    def oriented(self) -> "Expansion":
        flips = signs(self.scores)
        return self._replace(
            scores=self.scores * flips,
            coefficients=self.coefficients * flips,
            offsets=self.offsets * flips,
        )


def choose_solver(gram: Gram, count: int) -> Solver:
    n = len(gram)
    most_dense = _MOST_ROWS_DENSE if gram.kernel.surely_semidefinite else _MOST_ROWS_DENSE_IF_UNSURE
    if n <= most_dense or n < _ROWS_PER_COMPONENT_TO_ITERATE * count <= _MOST_ROWS_EXACT:
        return "dense"
    affordable = n <= _MOST_ROWS_EXACT or gram.kernel.name == "precomputed"
    fits = _iterative_bytes(gram, count) <= usable_memory()
    return "iterative" if affordable and fits else "cholesky"


def solve_dense(gram: Gram, count: int) -> Expansion:
    n = len(gram)
    require_memory(_DENSE_COPIES * 8 * n * n, f"Decomposing a {n:,} x {n:,} kernel", _WAY_OUT)
    matrix = jnp.asarray(gram.held().dense())
    found = _expand(gram, kernel_axes(matrix, count), np.asarray(matrix.mean(axis=0)))
    if gram.kernel.surely_semidefinite:
        return found
    values = np.asarray(top_eigenpairs(center_kernel(matrix)).values)
    return found._replace(negative_share=_negative_share(gram, values, values.sum(), found.noise))


def solve_iterative(
    gram: Gram, count: int, rng: np.random.Generator, tolerance: float, max_iter: int
) -> Expansion:
    n = len(gram)
    require_memory(_iterative_bytes(gram, count), f"Holding a {n:,} x {n:,} kernel", _WAY_OUT)
    matrix = gram.held()
    means = matrix.row_sums() / n
    noise = _noise(gram, means)

    def multiply(vectors: np.ndarray) -> np.ndarray:
        product = matrix.multiply(vectors - vectors.mean(axis=1, keepdims=True))
        return product - product.mean(axis=1, keepdims=True)

    with single_threaded_blas():  # The product has threads of its own.
        pairs = leading_eigenpairs(
            multiply, n, count, rng, tolerance=tolerance, max_products=max_iter, noise=noise
        )
    axes = scaled_axes(pairs.values, pairs.vectors, noise)
    # What `transform` gives for these rows, even if the iteration was cut short.
    scores = scaled_axes(pairs.values, pairs.images, noise).coefficients
    found = _expand(gram, axes._replace(scores=scores), means)
    share = _negative_share(gram, np.array([pairs.lowest]), found.trace, noise)
    return found._replace(negative_share=share, converged=pairs.converged)


def solve_cholesky(gram: Gram, count: int, rng: np.random.Generator, rank: int) -> Expansion:
    """With K = G G', kernel PCA is the PCA of G; a new row's G is L^-1 k(pivots, x)."""
    tolerance = None if gram.kernel.surely_semidefinite else 100 * GIVEN_MATRIX_TOLERANCE
    try:
        factor, pivots, left_out = pivoted_cholesky(
            gram, rank, rng, threaded=not gram.kernel.function, tolerance=tolerance
        )
    except np.linalg.LinAlgError:
        raise _indefinite() from None
    if not gram.kernel.surely_semidefinite:
        _require_semidefinite_residual(gram, factor, rng)
    n, found = factor.shape
    lower, mean = np.tril(factor[pivots]), factor.mean(axis=0)
    scatter = np.zeros((found, found))
    for part in slices(n, LARGE):
        block = np.subtract(factor[part], mean, out=factor[part])
        scatter += block.T @ block
    # Zero padding gives zero components beyond the rank, and one compiled shape for each `rank`.
    padding = (0, max(min(rank, n), count) - found)
    values, vectors = map(np.asarray, top_eigenpairs(np.pad(scatter, padding)))
    noise = _noise(gram, np.zeros(1))
    real = values[:count] > noise
    axes = vectors[:found, :count] * real
    mixes = solve_triangular(lower, np.column_stack([axes, mean]), lower=True, trans="T")
    return Expansion(
        eigenvalues=np.where(real, values[:count], 0.0),
        scores=factor @ axes,
        basis=pivots,
        coefficients=mixes[:, :-1],
        offsets=mean @ axes,
        centre=mixes[:, -1],
        trace=float(np.trace(scatter) + left_out * gram.diagonal.sum()),
        noise=noise,
        left_out=left_out,
    ).oriented()


def _iterative_bytes(gram: Gram, count: int) -> int:
    n = len(gram)
    return SymmetricMatrix.bytes_for(n) * (1 if gram.device is None else 4) + 8 * n * 24 * (
        count + 6
    )


def _noise(gram: Gram, means: np.ndarray) -> float:
    return float(4 * EPSILON * (np.abs(gram.diagonal).sum() + np.abs(means).sum()))


def _expand(gram: Gram, axes: KernelAxes, means: np.ndarray) -> Expansion:
    (values, scores, mixes), n, noise = map(np.asarray, axes), len(gram), _noise(gram, means)
    real = values > 10 * max(noise, 10 * EPSILON * values[0])
    # Coefficients that sum to zero leave only the training means to subtract from a new row.
    coefficients = (mixes - mixes.mean(axis=0)) * real
    return Expansion(
        eigenvalues=np.where(real, values, 0.0),
        scores=scores * real,
        basis=np.arange(n),
        coefficients=coefficients,
        offsets=means @ coefficients,
        centre=np.full(n, 1 / n),
        trace=float(gram.diagonal.sum() - means.sum()),
        noise=noise,
    ).oriented()


def _negative_share(gram: Gram, values: np.ndarray, trace: float, noise: float) -> float:
    """The negative ones of `values`, as a share of the summed absolute eigenvalues."""
    negative = -values[values < -10 * noise].sum()
    if gram.kernel.surely_semidefinite or not negative:
        return 0.0
    share = negative / max(trace + 2 * negative, negative)
    return float(share) if share > GIVEN_MATRIX_TOLERANCE else 0.0


def _require_semidefinite_residual(
    gram: Gram, factor: np.ndarray, rng: np.random.Generator
) -> None:
    """The diagonal alone can hide a negative eigenvalue, so look at a random block of K - G G'."""
    some = rng.choice(len(gram), min(len(gram), MEDIUM), replace=False)
    block = gram.block(some, some)
    lowest = np.linalg.eigvalsh(block - factor[some] @ factor[some].T)[0]
    if lowest < -100 * GIVEN_MATRIX_TOLERANCE * np.linalg.norm(block):
        raise _indefinite()


def _indefinite() -> DataError:
    return DataError(
        "The kernel is not positive semidefinite, so it has no Cholesky factor. "
        'solver="dense" or "iterative" keeps its positive part.'
    )
