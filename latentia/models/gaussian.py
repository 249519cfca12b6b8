"""Exact Gaussian conditioning.

NumPy arrays in give NumPy arrays out, at their own precision; with any JAX array in, the work is
JAX's, and composes with `jit`, `grad` and `vmap`.
"""

from collections.abc import Sequence
from typing import Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from latentia.linalg.arrays import Array, as_floats
from latentia.linalg.lowrank import stable_conditioning
from latentia.runtime import full_precision_products

Mean = TypeVar("Mean")
Spread = TypeVar("Spread")


class Gaussian(NamedTuple, Generic[Mean, Spread]):
    """A normal law: its `mean` (d,) or (n, d), and its `covariance` (d, d) or (n, d, d)."""

    mean: Mean
    covariance: Spread


@full_precision_products
def condition(
    mean: ArrayLike, covariance: ArrayLike, observed: Sequence[int] | np.ndarray, values: ArrayLike
) -> Gaussian[Array, Array]:
    """The other entries z of a joint Gaussian, given that the entries `observed` equal x.

        E[z | x] = m_z + S_zx S_xx^-1 (x - m_x),    cov(z | x) = S_zz - S_zx S_xx^-1 S_xz

    `mean` is (d,) and `covariance` (d, d). `observed` holds k positions, or is a (d,) boolean
    mask; under `jit` it must be a constant. `values` is (k,) or (n, k), in the order of `observed`.
    Returns the mean, (d - k,) or (n, d - k), and the covariance, (d - k, d - k).
    """
    xp, (mean, covariance, values) = as_floats(mean, covariance, values)
    if mean.ndim != 1 or covariance.shape != 2 * mean.shape:
        raise ValueError(
            f"Expected mean (d,) and covariance (d, d); got {mean.shape} and {covariance.shape}."
        )
    positions = np.arange(len(mean))
    given = positions[np.asarray(observed)] if len(observed) else positions[:0]
    if len(set(given)) != len(given) or values.shape[-1:] != given.shape:
        raise ValueError(
            f"Expected one value for each of {len(set(given))} distinct observed entries; got "
            f"{len(given)} positions and values of shape {values.shape}."
        )
    rest = np.setdiff1d(positions, given)
    try:
        root = xp.linalg.cholesky(covariance[np.ix_(given, given)])
    except np.linalg.LinAlgError:
        raise ValueError(
            "The covariance of the observed entries is not positive definite. Leave out entries "
            "that the others determine."
        ) from None
    cross = xp.linalg.solve(root, covariance[np.ix_(given, rest)])
    return Gaussian(
        mean[rest] + (values - mean[given]) @ xp.linalg.solve(root.T, cross),
        covariance[np.ix_(rest, rest)] - cross.T @ cross,
    )


@full_precision_products
def latent_posterior(
    x: ArrayLike,
    loadings: ArrayLike,
    noise_variances: ArrayLike,
    mean: ArrayLike = 0.0,
    factor_correlations: ArrayLike | None = None,
) -> Gaussian[Array, Array]:
    """z given x, where z ~ N(0, Phi) and x | z ~ N(mean + L z, Psi), with no p x p matrix.

        V = (Phi^-1 + L' Psi^-1 L)^-1,    E[z | x] = V L' Psi^-1 (x - mean)

    `x` is (p,) or (n, p), without gaps; `loadings` (p, q); `noise_variances` (p,) or a scalar;
    `factor_correlations` (q, q), or None for the identity. Returns the mean, (q,) or (n, q), and
    V, (q, q). It stays accurate as a noise variance nears zero.
    """
    phi = np.eye(np.shape(loadings)[-1]) if factor_correlations is None else factor_correlations
    xp, (x, loadings, noise, mean, phi) = as_floats(x, loadings, noise_variances, mean, phi)
    root = xp.linalg.cholesky(phi)
    weights = xp.broadcast_to(1 / noise, loadings.shape[:1])
    gain, covariance, _ = stable_conditioning(loadings @ root, weights)
    return Gaussian((x - mean) @ (gain @ root.T), root @ covariance @ root.T)
