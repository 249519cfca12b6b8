"""Kernel PCA as a pure JAX function."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from latentia.baselines.eigen import top_eigenpairs
from latentia.baselines.kernels import center_kernel
from latentia.linalg.compiling import jit


class KernelAxes(NamedTuple):
    """The `eigenvalues` (k,), the `scores` (n, k), and the `coefficients` that score new rows."""

    eigenvalues: jax.Array  # (k,), of H K H
    scores: jax.Array  # (n, k)
    coefficients: jax.Array  # (n, k); centred kernel rows times these are their scores


@jit("n_components")
def kernel_axes(matrix: jax.Array, n_components: int) -> KernelAxes:
    """Kernel PCA of K (n, n): H K H = V diag(lambda) V', scores V sqrt(lambda).

    Components whose eigenvalue is not positive beyond rounding are zero. New rows' scores are
    `center_kernel(new, matrix.mean(axis=0)) @ coefficients`.

    Args:
        matrix: K (n, n), not yet centred.
        n_components: k, the width of V (n, k).
    """
    values, vectors = top_eigenpairs(center_kernel(matrix), n_components)
    floor = len(matrix) * jnp.finfo(values.dtype).eps * jnp.abs(matrix).max()
    return scaled_axes(values, vectors, floor)


@jit()
def scaled_axes(values: ArrayLike, vectors: ArrayLike, floor: ArrayLike) -> KernelAxes:
    """From eigenpairs of H K H, however they were found. Those up to `floor` become zero."""
    values, vectors = jnp.asarray(values), jnp.asarray(vectors)
    real = values > floor
    lengths = jnp.sqrt(jnp.where(real, values, 1))
    return KernelAxes(values * real, vectors * lengths * real, vectors / lengths * real)
