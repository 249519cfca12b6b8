"""Kernel matrices as pure JAX functions: rows x (n, p) and y (m, p) give k(x_i, y_j) (n, m)."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from latentia.linalg.compiling import jit

# Distances from inner products are wrong by eps * |x|^2, which gamma turns into relative error.
_LARGEST_SAFE_EXPONENT = 1e3


@jit()
def linear_kernel(x: jax.Array, y: jax.Array) -> jax.Array:
    """x . y, as a matrix (n, m) for rows x (n, p) and y (m, p)."""
    return _inexact(x) @ _inexact(y).T


@jit("degree")
def polynomial_kernel(
    x: jax.Array, y: jax.Array, gamma: float, degree: int = 3, coef0: float = 1.0
) -> jax.Array:
    """(gamma x . y + coef0)^degree, as a matrix (n, m) for rows x (n, p) and y (m, p)."""
    return (gamma * linear_kernel(x, y) + coef0) ** degree


@jit()
def cosine_kernel(x: jax.Array, y: jax.Array) -> jax.Array:
    """x . y / (|x| |y|), as a matrix (n, m) for rows x (n, p) and y (m, p)."""
    return linear_kernel(*(a / jnp.linalg.norm(a, axis=1, keepdims=True) for a in (x, y)))


@jit()
def rbf_kernel(x: jax.Array, y: jax.Array, gamma: float) -> jax.Array:
    """exp(-gamma |x - y|^2), as a matrix (n, m) for rows x (n, p) and y (m, p).

    It is accurate however far the rows are from the origin or each other.
    """
    x, y = _inexact(x), _inexact(y)
    u, v = x - y[0], y - y[0]
    uu, vv = (u * u).sum(axis=1), (v * v).sum(axis=1)
    return jax.lax.cond(
        gamma * jnp.maximum(uu.max(), vv.max()) <= _LARGEST_SAFE_EXPONENT,
        lambda: jnp.exp(-gamma * jnp.maximum(uu[:, None] + vv - 2 * (u @ v.T), 0)),
        lambda: jnp.exp(-gamma * _summed_differences(jnp.square, x, y)),
    )


@jit()
def laplacian_kernel(x: jax.Array, y: jax.Array, gamma: float) -> jax.Array:
    """exp(-gamma sum_j |x_j - y_j|), as a matrix (n, m) for rows x (n, p) and y (m, p)."""
    return jnp.exp(-gamma * _summed_differences(jnp.abs, _inexact(x), _inexact(y)))


@jit()
def center_kernel(matrix: jax.Array, training_means: jax.Array | None = None) -> jax.Array:
    """H K H with H = I - 11'/n, for a training kernel K (n, n).

    Args:
        matrix: K (n, n), or the kernel (m, n) of new rows against the training rows.
        training_means: for new rows, K's column means (n,).
    """
    shifted = matrix - (matrix.mean(axis=0) if training_means is None else training_means)
    return shifted - shifted.mean(axis=1, keepdims=True)


def _inexact(x: jax.Array) -> jax.Array:
    return x if jnp.issubdtype(x.dtype, jnp.floating) else x.astype(float)


def _summed_differences(
    size: Callable[[jax.Array], jax.Array], x: jax.Array, y: jax.Array
) -> jax.Array:
    """A column at a time, so that no (n, m, p) array exists."""

    def add(total: jax.Array, columns: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, None]:
        return total + size(columns[0][:, None] - columns[1]), None

    start = jnp.zeros((len(x), len(y)), jnp.result_type(x, y))
    return jax.lax.scan(add, start, (x.T, y.T))[0]
