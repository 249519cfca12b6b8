"""Leading eigenpairs of a symmetric matrix, for PCA, kernel PCA and spectral clustering alike."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from latentia.linalg.compiling import jit
from latentia.linalg.eigen import signs


class Eigenpairs(NamedTuple):
    values: jax.Array  # (k,), largest first
    vectors: jax.Array  # (n, k), orthonormal columns


@jit("count")
def top_eigenpairs(matrix: ArrayLike, count: int | None = None) -> Eigenpairs:
    """A v = lambda v for the `count` largest eigenvalues of a symmetric A (n, n); by default, all.

    Each vector's largest entry in absolute value is positive.
    """
    values, vectors = jnp.linalg.eigh(matrix)
    check_available(count, len(values))
    vectors = vectors[:, ::-1][:, :count]
    return Eigenpairs(values[::-1][:count], vectors * signs(vectors))


def check_available(count: int | None, most: int) -> None:
    if count is not None and not 1 <= count <= most:
        raise ValueError(f"Between 1 and {most} components can be had, not {count}.")
