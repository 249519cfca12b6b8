"""Exact Gaussian conditioning.

NumPy arrays in give NumPy arrays out, at their own precision; with any JAX array in, the work is
JAX's, and composes with `jit`, `grad` and `vmap`.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from latentia.linalg.compiling import require_sound_compiler

LOG_TWO_PI = float(np.log(2 * np.pi))


class Gaussian(NamedTuple):
    mean: Any
    covariance: Any


def condition(mean: Any, covariance: Any, observed: Any, values: Any) -> Gaussian:
    """The other entries z of a joint Gaussian, given that the entries `observed` equal x.

        E[z | x] = m_z + S_zx S_xx^-1 (x - m_x),    cov(z | x) = S_zz - S_zx S_xx^-1 S_xz

    `mean` is (d,) and `covariance` (d, d). `observed` holds k positions, or is a (d,) boolean
    mask; under `jit` it must be a constant. `values` is (k,) or (n, k), in the order of `observed`.
    Returns the mean, (d - k,) or (n, d - k), and the covariance, (d - k, d - k).
    """
    xp, (mean, covariance, values) = _arrays(mean, covariance, values)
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


def latent_posterior(
    x: Any, loadings: Any, noise_variances: Any, mean: Any = 0.0, factor_correlations: Any = None
) -> Gaussian:
    """z given x, where z ~ N(0, Phi) and x | z ~ N(mean + L z, Psi), with no p x p matrix.

        V = (Phi^-1 + L' Psi^-1 L)^-1,    E[z | x] = V L' Psi^-1 (x - mean)

    `x` is (p,) or (n, p), without gaps; `loadings` (p, q); `noise_variances` (p,) or a scalar;
    `factor_correlations` (q, q), or None for the identity. Returns the mean, (q,) or (n, q), and
    V, (q, q). It stays accurate as a noise variance nears zero.
    """
    phi = np.eye(np.shape(loadings)[-1]) if factor_correlations is None else factor_correlations
    xp, (x, loadings, noise, mean, phi) = _arrays(x, loadings, noise_variances, mean, phi)
    root = xp.linalg.cholesky(phi)
    weights = xp.broadcast_to(1 / noise, loadings.shape[:1])
    gain, covariance, _ = stable_conditioning(loadings @ root, weights)
    return Gaussian((x - mean) @ (gain @ root.T), root @ covariance @ root.T)


def stable_conditioning(loadings: Any, weights: Any) -> tuple[Any, Any, Any]:
    """For uncorrelated factors: the gain Psi^-1 L V (..., p, q), V, and log det V^-1.

    `weights` (..., p) is 1 / Psi, and 0 for a missing cell. QR of [Psi^-1/2 L; I] avoids forming
    L' Psi^-1 L, in which one tiny noise variance would drown every other column.
    """
    xp, (loadings, weights) = _arrays(loadings, weights)
    p, q = loadings.shape[-2:]
    root_weights = xp.sqrt(weights)[..., None]
    scaled = loadings * root_weights
    identity = xp.broadcast_to(xp.eye(q, dtype=scaled.dtype), (*scaled.shape[:-2], q, q))
    basis, triangle = xp.linalg.qr(xp.concatenate([scaled, identity], axis=-2))
    inverse = xp.linalg.inv(triangle)
    log_det = 2 * xp.log(xp.abs(xp.linalg.diagonal(triangle))).sum(axis=-1)
    return root_weights * basis[..., :p, :] @ inverse.mT, inverse @ inverse.mT, log_det


def _arrays(*values: Any) -> tuple[Any, list[Any]]:
    xp: Any = jnp if any(isinstance(value, jax.Array) for value in values) else np
    if xp is jnp:
        require_sound_compiler()
    return xp, [xp.asarray(value) * 1.0 for value in values]
