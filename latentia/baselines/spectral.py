"""A graph's normalised Laplacian and its eigenpairs, as pure JAX functions."""

import jax
import jax.numpy as jnp

from latentia.baselines.eigen import Eigenpairs, top_eigenpairs
from latentia.linalg.compiling import jit


@jit()
def normalized_affinity(affinity: jax.Array) -> jax.Array:
    """D^-1/2 W D^-1/2 for an `affinity` W (n, n) with row sums D.

    A row with no links gets one to itself.
    """
    degrees = affinity.sum(axis=1)
    weights = jax.lax.rsqrt(jnp.where(degrees > 0, degrees, 1.0))
    return affinity * weights * weights[:, None] + jnp.diag(degrees == 0)


@jit("count")
def laplacian_eigenpairs(affinity: jax.Array, count: int | None = None) -> Eigenpairs:
    """The `count` smallest eigenvalues of I - D^-1/2 W D^-1/2, smallest first, and vectors.

    Args:
        affinity: W (n, n).
        count: by default, all n.
    """
    values, vectors = top_eigenpairs(normalized_affinity(affinity), count)
    return Eigenpairs(1 - values, vectors)
