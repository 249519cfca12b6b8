"""PCA as pure JAX functions. They compose with `jit` and `vmap`, in the caller's precision."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from latentia.baselines.eigen import Eigenpairs, check_available, leading_tangents
from latentia.linalg.compiling import jit
from latentia.linalg.eigen import signs
from latentia.runtime import full_precision_products


class PrincipalAxes(NamedTuple):
    """The `mean` (p,), the `components` (k, p) and the variance along each (k,)."""

    mean: jax.Array  # (p,)
    components: jax.Array  # (k, p), orthonormal rows
    explained_variance: jax.Array  # (k,), with divisor n - 1


@jit("n_components")
def principal_axes(x: ArrayLike, n_components: int) -> PrincipalAxes:
    """PCA of rows x (n, p): x - mean = U S V', components V', variances S^2 / (n - 1).

    Each component's largest entry in absolute value is positive. Gradients are finite if the kept
    variances are distinct, whatever the others are.

    Args:
        x: the rows (n, p).
        n_components: k, the number of components (k, p).
    """
    x = jnp.asarray(x)
    check_available(n_components, min(len(x) - 1, x.shape[1]))
    mean = x.mean(axis=0)
    centred = x - mean
    # The second centring removes what rounding left of a large offset.
    squares, axes = _leading(n_components, centred - centred.mean(axis=0))
    return PrincipalAxes(mean, axes.T, squares / (len(x) - 1))


def _scatter_pairs(rows: jax.Array) -> Eigenpairs:
    """Of rows' rows, which is never formed."""
    values, axes = singular_axes(rows)
    return Eigenpairs(values**2, axes.T)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _leading(count: int, rows: jax.Array) -> Eigenpairs:
    return _scatter_pairs(rows).first(count)


@_leading.defjvp
@full_precision_products
def _leading_jvp(
    count: int, primals: tuple[jax.Array], tangents: tuple[jax.Array]
) -> tuple[Eigenpairs, Eigenpairs]:
    (rows,), (change,) = primals, tangents
    kept = (found := _scatter_pairs(rows)).first(count)
    moved = change.T @ (rows @ kept.vectors) + rows.T @ (change @ kept.vectors)
    return kept, leading_tangents(found, moved)


@jit()
def singular_axes(matrix: ArrayLike) -> tuple[jax.Array, jax.Array]:
    """Singular values (r,), largest first, and right singular vectors (r, p)."""
    _, values, axes = jnp.linalg.svd(matrix, full_matrices=False)
    return values, axes * signs(axes.T)[:, None]


@jit()
def project(x: jax.Array, mean: jax.Array, components: jax.Array) -> jax.Array:
    """Scores (x - mean) C' (n, k) of rows x (n, p) on components C (k, p)."""
    return (x - mean) @ components.T


@jit()
def reconstruct(scores: jax.Array, mean: jax.Array, components: jax.Array) -> jax.Array:
    """Rows mean + Z C (n, p) from scores Z (n, k) on components C (k, p)."""
    return mean + scores @ components
