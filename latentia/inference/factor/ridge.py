"""Gibbs moves along L -> L A, Phi -> A^-1 Phi A^-T, where the likelihood is flat.

Only the prior tells such points apart, and alternating draws of factors and loadings cross the
ridge in steps of 1 / sqrt(n). These moves need a normal prior, and all but flips need every
loading to be free. docs/methods.md derives them.
"""

from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np

from latentia.linalg.arrays import Array, Arrays
from latentia.linalg.cholesky_jax import inverse_cholesky
from latentia.models.factor.sites import NormalEntries

_TURNS_A_FACTOR = 4
_SMALLEST_ANGLE = 0.02


def ridge_variates(
    rng: np.random.Generator, lead: tuple[int, ...], prior: NormalEntries, correlated: bool
) -> Arrays:
    """For those of the moves that this prior allows and needs."""
    q, variates = prior.free.shape[1], {}
    if prior.form != "entrywise" or not q:
        return {}
    if correlated:
        if prior.mean.any():
            variates["flip"] = rng.logistic(size=(*lead, q))
        if prior.free.all() and q > 1:
            variates["shear"] = rng.standard_normal((*lead, q, q))
            variates["shear_memory"] = rng.random((*lead, q)) ** 3
            variates["shear_slack"] = rng.standard_exponential((*lead, q))
        return variates
    if not prior.free.all():
        return {}
    steps = (*lead, _TURNS_A_FACTOR * q)
    sizes = np.pi * (_SMALLEST_ANGLE / np.pi) ** rng.random(steps)
    turns = plane_turns(rng, sizes, q)
    # A reflection is its own inverse, and a turn is as likely as its inverse.
    mirrored = (rng.random((*steps, 1, 1)) < 0.1) | (q == 1)
    normal = turns[..., :1, :] if q == 1 else _mirror_normals(rng, steps, q)
    return {
        "turn": np.where(mirrored, np.eye(q) - 2 * normal.mT @ normal, turns),
        "turn_slack": rng.standard_exponential(steps),
    }


def along_ridges(
    loadings: Array,
    correlations: Array,
    mean: Array,
    precision: Array,
    concentration: Array,
    variates: Mapping[str, Array],
) -> tuple[Array, Array]:
    """Make each move that has variates, under this normal prior and LKJ(`concentration`)."""
    if "turn" in variates:
        loadings = _turn(loadings, mean, precision, variates)
    if "flip" in variates:
        loadings, correlations = _flip(loadings, correlations, mean, precision, variates["flip"])
    if "shear" in variates:
        return _shear(loadings, correlations, mean, precision, concentration, variates)
    return loadings, correlations


def plane_turns(rng: np.random.Generator, sizes: np.ndarray, q: int) -> np.ndarray:
    """(*sizes.shape, q, q): each turns a random pair of factors by a normal angle of that size."""
    if q == 1:
        return np.ones((*sizes.shape, 1, 1))
    pair = np.eye(q)[rng.random((*sizes.shape, q)).argsort()[..., :2]]
    angle = (sizes * rng.standard_normal(sizes.shape))[..., None, None]
    plane = pair[..., :1, :].mT @ pair[..., 1:, :]
    return np.eye(q) + (np.cos(angle) - 1) * (pair.mT @ pair) + np.sin(angle) * (plane - plane.mT)


def _mirror_normals(rng: np.random.Generator, shape: tuple[int, ...], q: int) -> np.ndarray:
    """(*shape, 1, q): the mirrors that flip one factor, or exchange two."""
    first, second = np.eye(q)[rng.integers(q, size=(2, *shape, 1))]
    normal = first + second * np.where(first == second, 1, rng.choice([-1, 1], (*shape, 1, 1)))
    return normal / np.linalg.norm(normal, axis=-1, keepdims=True)


def _turn(loadings: Array, mean: Array, precision: Array, variates: Mapping[str, Array]) -> Array:
    """Metropolis steps over the rotations of uncorrelated factors."""

    def step(current: Array, own: tuple[Array, Array]) -> tuple[Array, None]:
        proposed = current @ own[0]
        loss = (precision * ((proposed - mean) ** 2 - (current - mean) ** 2)).sum() / 2
        return jnp.where(loss < own[1], proposed, current), None

    return jax.lax.scan(step, loadings, (variates["turn"], variates["turn_slack"]))[0]


def _flip(
    loadings: Array, correlations: Array, mean: Array, precision: Array, logistics: Array
) -> tuple[Array, Array]:
    """Draw each factor's sign, whose odds are the prior's alone."""
    signs = jnp.where(logistics < 2 * (precision * mean * loadings).sum(0), 1.0, -1.0)
    return loadings * signs, correlations * signs * signs[:, None]


def _shear(
    loadings: Array,
    correlations: Array,
    mean: Array,
    precision: Array,
    concentration: Array,
    variates: Mapping[str, Array],
) -> tuple[Array, Array]:
    """Redraw how each factor leans on the others: z_k is e + b'z_others, at unit variance.

    The prior on the other factors' loadings is a normal in b, which proposes. The prior on factor
    k's own loadings, LKJ and the Jacobian depend on b only through that variance, and judge.
    """
    p, q = loadings.shape
    power = p - q + 1 - 2 * concentration

    def step(k: Array, current: tuple[Array, Array]) -> tuple[Array, Array]:
        loadings, correlations = current
        is_k = jnp.arange(q) == k
        inverse = inverse_cholesky(correlations)
        row = inverse[:, k] @ inverse
        lean, own = jnp.where(is_k, 0.0, -row / jnp.sqrt(row[k])), loadings[:, k] / jnp.sqrt(row[k])
        base = loadings + own[:, None] * lean

        def length(lean: Array) -> Array:
            return jnp.sqrt(1 + lean @ correlations @ lean)

        def log_weight(lean: Array) -> Array:
            misses = length(lean) * own - mean[:, k]
            return power * jnp.log(length(lean)) - precision[:, k] @ misses**2 / 2

        tightness = own**2 @ precision
        usual = jnp.where(is_k, 0.0, own @ (precision * (base - mean)) / tightness)
        # The weight's slope goes into the proposal. It depends on nothing that the move changes.
        slope = jnp.where(is_k, 0.0, jax.grad(log_weight)(usual))
        centre, memory = usual + slope / tightness, variates["shear_memory"][k]
        error = variates["shear"][k] * jnp.sqrt((1 - memory**2) / tightness)
        new = jnp.where(is_k, 0.0, centre + memory * (lean - centre) + error)
        loss = log_weight(lean) - log_weight(new) + slope @ (new - lean)
        with_k = jnp.where(is_k, 1.0, correlations @ new / length(new))
        proposed = (
            jnp.where(is_k, length(new) * own[:, None], base - own[:, None] * new),
            jnp.where(is_k, with_k[:, None], jnp.where(is_k[:, None], with_k, correlations)),
        )
        taken = loss < variates["shear_slack"][k]
        return jnp.where(taken, proposed[0], loadings), jnp.where(taken, proposed[1], correlations)

    return jax.lax.fori_loop(0, q, step, (loadings, correlations))
