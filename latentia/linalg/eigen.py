"""Leading eigenpairs of a symmetric matrix that is known only by its products."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

EPSILON = float(np.finfo(float).eps)
TOLERANCE = 1e-8
MAX_PRODUCTS = 500


class KrylovPairs(NamedTuple):
    values: np.ndarray  # (k,), largest first
    vectors: np.ndarray  # (n, k), orthonormal columns
    images: np.ndarray  # (n, k), the matrix times `vectors`
    lowest: float  # an upper bound on the smallest eigenvalue
    converged: bool


def signs(vectors: Any) -> Any:
    """+1 or -1 for each column, to make its largest entry in absolute value positive.

    Of entries that tie but for rounding, the first decides. Takes NumPy or JAX arrays.
    """
    xp = vectors.__array_namespace__()
    sizes = xp.abs(vectors)
    nearly_one = 1 - xp.finfo(vectors.dtype).eps ** 0.5
    leaders = xp.argmax(sizes >= nearly_one * sizes.max(axis=0), axis=0)
    return xp.where(vectors[leaders, xp.arange(vectors.shape[1])] < 0, -1, 1)


def _largest_first(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For the starts of maximum likelihood, which imports no JAX."""
    values, vectors = np.linalg.eigh(matrix)
    return values[::-1], vectors[:, ::-1]


def krylov_eigenpairs(
    multiply: Callable[[np.ndarray], np.ndarray],
    size: int,
    count: int,
    rng: np.random.Generator,
    *,
    tolerance: float = TOLERANCE,
    max_products: int = MAX_PRODUCTS,
    noise: float = 0.0,
    spare: int = 6,
    decompose: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]] = _largest_first,
) -> KrylovPairs:
    """The `count` largest eigenpairs of a symmetric A, by restarted block Lanczos iteration.

    `multiply` maps rows V (b, size) to V A. A pair has converged when |A v - lambda v| is at most
    `tolerance` * |lambda|, or down to rounding, of which `noise` is the part that A's own size
    does not show. A random block finds repeated eigenvalues, which a single vector would miss;
    its `spare` vectors beyond `count` save steps and make each one dearer.
    """
    width = min(count + spare, size)
    capacity = min(max(8 * width, 96), size)
    basis, images = np.empty((2, capacity, size))
    projected = np.empty((capacity, capacity))
    directions = rng.standard_normal((width, size))
    used, lowest = 0, np.inf
    for _ in range(max_products):
        block = _orthonormal(directions[: capacity - used], basis[:used])
        new = slice(used, used + len(block))
        used = new.stop
        basis[new], images[new] = block, multiply(block)
        projected[new, :used] = images[new] @ basis[:used].T
        lower = np.tril(projected[:used, :used])
        values, mixes = decompose(lower + np.tril(lower, -1).T)
        mixes = mixes.T.copy()
        lowest = min(lowest, values[-1])
        vectors, products = mixes[:width] @ basis[:used], mixes[:width] @ images[:used]
        residuals = products - values[:width, None] * vectors
        rounding = noise + 100 * EPSILON * max(values[0], -lowest)
        open_ = np.linalg.norm(residuals, axis=1) > tolerance * np.abs(values[:width]) + rounding
        converged = used == size or not open_[:count].any()
        if converged:
            break
        directions = residuals[open_]
        if used + len(directions) > capacity and capacity < size:
            kept = mixes[: capacity // 2]
            basis[: len(kept)], images[: len(kept)] = kept @ basis[:used], kept @ images[:used]
            used = len(kept)
            projected[:used, :used] = np.diag(values[:used])
    return KrylovPairs(values[:count], vectors[:count].T, products[:count].T, lowest, converged)


def _orthonormal(rows: np.ndarray, basis: np.ndarray) -> np.ndarray:
    # Twice, because nearly dependent rows come out of one pass leaning on the basis again.
    for _ in range(2):
        rows = rows - (rows @ basis.T) @ basis
        # Not SciPy's QR: its own BLAS threads would fight with those of the products.
        rows = np.linalg.qr(rows.T)[0].T
    return rows
