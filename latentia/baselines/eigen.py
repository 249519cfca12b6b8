"""Leading eigenpairs of a symmetric matrix, for PCA, kernel PCA and spectral clustering alike."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from latentia.linalg.compiling import jit
from latentia.linalg.eigen import KrylovPairs, krylov_eigenpairs, signs
from latentia.runtime import full_precision_products

_PADDED = 128


class Eigenpairs(NamedTuple):
    """Eigenvalues (k,), and their eigenvectors as columns (n, k)."""

    values: jax.Array  # (k,), largest first
    vectors: jax.Array  # (n, k), orthonormal columns

    def first(self, count: int) -> "Eigenpairs":
        """The first `count` pairs."""
        return Eigenpairs(self.values[:count], self.vectors[:, :count])


@jit("count")
def top_eigenpairs(matrix: ArrayLike, count: int | None = None) -> Eigenpairs:
    """A v = lambda v for the `count` largest eigenvalues of a symmetric A (n, n); by default, all.

    Each vector's largest entry in absolute value is positive.

    Args:
        matrix: A (n, n).
        count: k, for values (k,) and vectors (n, k).
    """
    matrix = jnp.asarray(matrix)
    check_available(count, len(matrix))
    values, vectors = _leading(count or len(matrix), matrix)
    return Eigenpairs(values, vectors * signs(vectors))


def leading_eigenpairs(
    multiply: Callable[[np.ndarray], np.ndarray],
    size: int,
    count: int,
    rng: np.random.Generator,
    **options: Any,
) -> KrylovPairs:
    """`top_eigenpairs` of a matrix that is known by its products, within their Krylov space."""
    return krylov_eigenpairs(multiply, size, count, rng, decompose=_in_few_shapes, **options)


def _in_few_shapes(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The space grows, so its matrix is padded with eigenvalues that lie below all of its own."""
    size = len(matrix)
    padded = np.diag(
        np.full(-(-size // _PADDED) * _PADDED, -1e-300 - 2 * np.linalg.norm(matrix, 1))
    )
    padded[:size, :size] = matrix
    values, vectors = map(np.asarray, top_eigenpairs(padded))
    return values[:size], vectors[:size, :size]


def leading_tangents(found: Eigenpairs, moved: jax.Array) -> Eigenpairs:
    """The derivatives of the first k eigenpairs of A, given `moved` = dA V_k (n, k).

    JAX's own rule divides by the gap between every two eigenvalues, so a tie among those left out
    makes all of it NaN. This one needs only the first k distinct. `found` may omit a null space.
    """
    (values, vectors), k = found, moved.shape[1]
    inner, own = vectors.T @ moved, jnp.eye(len(values), k, dtype=bool)
    turned = vectors @ (inner * ~own / jnp.where(own, 1, values[:k] - values[:, None]))
    if len(values) < len(vectors):
        turned += (moved - vectors @ inner) / values[:k]
    return Eigenpairs(inner.diagonal(), turned)


def _all_pairs(matrix: jax.Array) -> Eigenpairs:
    values, vectors = jnp.linalg.eigh(matrix)
    return Eigenpairs(values[::-1], vectors[:, ::-1])


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _leading(count: int, matrix: jax.Array) -> Eigenpairs:
    return _all_pairs(matrix).first(count)


@_leading.defjvp
@full_precision_products
def _leading_jvp(
    count: int, primals: tuple[jax.Array], tangents: tuple[jax.Array]
) -> tuple[Eigenpairs, Eigenpairs]:
    found, (change,) = _all_pairs(*primals), tangents
    kept = found.first(count)
    return kept, leading_tangents(found, (change + change.T) / 2 @ kept.vectors)


def check_available(count: int | None, most: int) -> None:
    if count is not None and not 1 <= count <= most:
        raise ValueError(f"Between 1 and {most} components can be had, not {count}.")
