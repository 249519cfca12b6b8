"""Stationary autoregressions of order m in q variables, held as their whitening filters.

Filters are (..., m + 1, q, (m + 1) q). That of order o takes (z_t, z_t-1, ..., z_t-m) to a
standard normal innovation, using only the first o lags. Row t has the order min(t, m), which gives
the first rows the stationary law. A column's noise is the case q = 1.

Any `partials` (..., m, q, q) give a stationary process with unit covariance, and every such process
has some: each is a partial autocorrelation matrix with the inverse tanh taken of its singular
values. Turning the variables by a rotation R turns each to R' Z R.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from latentia.linalg.arrays import Array, namespace
from latentia.linalg.small import cholesky

Alike: TypeAlias = Any  # a NumPy or a JAX array, as the argument was
# From a gradient in some function's value, to that in its argument.
PullBack = Callable[[np.ndarray], np.ndarray]

_HALVINGS, _TAYLOR_TERMS = 6, 10
_NEAR_ONE = 1 - 1e-12


def prior_scales(lags: int) -> np.ndarray:
    """(lags,): the sd of each lag's `partials`. At lag 1 a correlation is about uniform."""
    return np.arange(1, lags + 1) ** -0.5


def filters_of(partials: Array) -> tuple[Alike, PullBack]:
    """By the normalised Levinson recursion, in NumPy or JAX. The pull-back is NumPy's alone."""
    xp, (*lead, m, q, _) = namespace(partials), partials.shape
    turns, pull_turns = _hyperbolic_turns(partials)
    forward = backward = xp.broadcast_to(xp.eye(q, (m + 1) * q), (*lead, q, (m + 1) * q))
    filters, inputs = [forward], []
    for order in range(m):
        inputs.append(xp.concatenate([forward, _shifted(backward, q)], axis=-2))
        both = turns[..., order, :, :] @ inputs[-1]
        forward, backward = both[..., :q, :], both[..., q:, :]
        filters.append(forward)

    def pull_back(by_filters: np.ndarray) -> np.ndarray:
        by_turns, by_both = np.empty(turns.shape), np.zeros((*lead, 2 * q, (m + 1) * q))
        for order in reversed(range(m)):
            by_both[..., :q, :] += by_filters[..., order + 1, :, :]
            by_turns[..., order, :, :] = by_both @ inputs[order].mT
            if order:
                by_both = turns[..., order, :, :] @ by_both
                by_both[..., q:, :] = _shifted(by_both[..., q:, :], m * q)
        return pull_turns(by_turns)

    return xp.stack(filters, axis=-3), pull_back


def filters_from(autocovariances: np.ndarray) -> np.ndarray:
    """From Cov(z_t, z_t-h) for h from 0 to m, (..., m + 1, q, q). NaN if no process has those."""
    *lead, count, q, _ = autocovariances.shape
    toeplitz = _toeplitz(autocovariances)
    root = cholesky(toeplitz.reshape(*lead, count * q, count * q))
    by_time = np.linalg.inv(root).reshape(toeplitz.shape)
    filters = np.zeros(toeplitz.shape)
    for order in range(count):
        filters[..., order, :, : order + 1, :] = by_time[..., order, :, order::-1, :]
    return filters.reshape(*lead, count, q, count * q)


def partials_of(autocovariances: np.ndarray) -> np.ndarray:
    """The inverse of `autocovariances_of(filters_of(partials))`."""
    *lead, count, q, _ = autocovariances.shape
    joint = _toeplitz(autocovariances.mT).reshape(*lead, count * q, count * q)
    partials, forward = np.zeros((*lead, count - 1, q, q)), np.eye(q, count * q)
    backward = forward
    for order in range(count - 1):
        backward = _shifted(backward, q)
        left, values, right = np.linalg.svd(forward @ joint @ backward.mT)
        partials[..., order, :, :] = (
            left * np.arctanh(values.clip(max=_NEAR_ONE))[..., None, :] @ right
        )
        turns = _hyperbolic_turns(partials[..., order, :, :])[0]
        both = turns @ np.concatenate([forward, backward], axis=-2)
        forward, backward = both[..., :q, :], both[..., q:, :]
    return partials


def regressions_of(filters: Array) -> tuple[Alike, Alike]:
    """For each order: [A_1 ... A_m] (..., q, m q), and a root (..., q, q) of the innovations."""
    xp, q = namespace(filters), filters.shape[-2]
    roots = 1 / filters[..., :1] if q == 1 else xp.linalg.inv(filters[..., :q])
    return -roots @ filters[..., q:], roots


def transitions_of(filters: Array) -> Alike:
    """A_1 to A_m (..., m, q, q), in z_t = sum_h A_h z_t-h + innovation."""
    *lead, count, q, _ = filters.shape
    return (
        regressions_of(filters[..., -1, :, :])[0].reshape(*lead, q, count - 1, q).swapaxes(-2, -3)
    )


def autocovariances_of(filters: Array) -> Alike:
    """Cov(z_t, z_t-h) for h from 0 to m, (..., m + 1, q, q)."""
    xp = namespace(filters)
    coefficients, roots = regressions_of(filters)
    found = [roots[..., 0, :, :] @ roots[..., 0, :, :].mT]
    for order in range(1, filters.shape[-3]):
        earlier = xp.concatenate(found[::-1], axis=-2)
        found.append(coefficients[..., order, :, : earlier.shape[-2]] @ earlier)
    return xp.stack(found, axis=-3)


def autocovariances_given(transitions: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """(m + 1, q, q), by the Yule-Walker equations of one process with that `covariance`."""
    m, q = len(transitions), len(covariance)
    system = np.eye((m + 1) * q * q).reshape(m + 1, q, q, m + 1, q, q)
    for lag in range(1, m + 1):
        for back, transition in enumerate(transitions, 1):
            weights = np.einsum("ia,jb->ijab", transition, np.eye(q))
            system[lag, :, :, abs(lag - back)] -= weights if lag >= back else weights.mT
    right = np.append(covariance, np.zeros(m * q * q))
    return np.linalg.lstsq(system.reshape(len(right), len(right)), right)[0].reshape(m + 1, q, q)


def companion_of(coefficients: Array) -> Alike:
    """(..., m q, m q): the step of (z_t, ..., z_t-m+1), from [A_1 ... A_m]."""
    xp, (*lead, q, size) = namespace(coefficients), coefficients.shape
    shift = xp.broadcast_to(xp.eye(size - q, size), (*lead, size - q, size))
    return xp.concatenate([coefficients, shift], axis=-2)


def simulate(filters: Array, normals: Array) -> Alike:
    """The series (..., n, q) whose innovations are `normals`, in NumPy or JAX, in log n steps."""
    xp, (count, q, _), n = namespace(filters, normals), filters.shape[-3:], normals.shape[-2]
    coefficients, roots = regressions_of(filters)
    shocks = normals @ roots[..., -1, :, :].mT
    if not (size := (count - 1) * q):
        return shocks
    # The first rows have filters of their own. They get the shocks that make up for that.
    window, first = xp.zeros((*shocks.shape[:-2], size, 1)), []
    for order in range(min(n, count - 1)):
        row = coefficients[..., order, :, :] @ window
        row = row + roots[..., order, :, :] @ normals[..., order, :, None]
        first.append((row - coefficients[..., -1, :, :] @ window).mT)
        window = xp.concatenate([row, window[..., :-q, :]], axis=-2)
    shocks = xp.concatenate([*first, shocks[..., len(first) :, :]], axis=-2)
    return accumulated(companion_of(coefficients[..., -1, :, :]), shocks @ xp.eye(q, size))[..., :q]


def accumulated(step: Array, shocks: Array) -> Alike:
    """s_t = `step` s_t-1 + `shocks`_t (..., n, size), from s = 0, by doubling."""
    xp, states, step, reach = namespace(step, shocks), shocks, step.mT, 1
    while reach < shocks.shape[-2]:
        later = states[..., reach:, :] + states[..., :-reach, :] @ step
        states = xp.concatenate([states[..., :reach, :], later], axis=-2)
        step, reach = step @ step, 2 * reach
    return states


def _toeplitz(autocovariances: np.ndarray) -> np.ndarray:
    """(..., m + 1, q, m + 1, q): the covariance of so many periods, the earliest first."""
    *lead, count, q, _ = autocovariances.shape
    toeplitz = np.empty((*lead, count, q, count, q))
    for later, earlier in zip(*np.tril_indices(count)):
        toeplitz[..., later, :, earlier, :] = autocovariances[..., later - earlier, :, :]
        toeplitz[..., earlier, :, later, :] = autocovariances[..., later - earlier, :, :].mT
    return toeplitz


def _shifted(filters: Array, by: int) -> Alike:
    """Rolled along the last axis, in fewer steps than `roll` takes."""
    cut = filters.shape[-1] - by
    return namespace(filters).concatenate([filters[..., cut:], filters[..., :cut]], axis=-1)


def _hyperbolic_turns(partials: Array) -> tuple[Alike, PullBack]:
    """exp(-[[0, Z], [Z', 0]]) (..., 2 q, 2 q), for each Z (..., q, q)."""
    xp, q = namespace(partials), partials.shape[-1]
    if q == 1:
        turns = xp.cosh(partials) * np.eye(2) - xp.sinh(partials) * np.eye(2)[::-1]
        return turns, lambda by: -(by * turns[..., ::-1]).sum(axis=(-2, -1), keepdims=True)
    upper = np.eye(2 * q, q) @ partials @ np.eye(q, 2 * q, q)
    generator = -(upper + upper.mT)
    if xp is not np:
        # JAX's eigenvectors have no gradient where eigenvalues meet, as they do at Z = 0.
        turns = xp.eye(2 * q)
        for term in range(_TAYLOR_TERMS, 0, -1):
            turns = xp.eye(2 * q) + generator @ turns / (term * 2**_HALVINGS)
        return xp.linalg.matrix_power(turns, 2**_HALVINGS), NotImplemented
    values, axes = np.linalg.eigh(np.where(np.isfinite(generator), generator, 0.0))

    def pull_back(by: np.ndarray) -> np.ndarray:
        half = np.abs(values[..., None] - values[..., None, :]) / 2 + 1e-100
        slopes = np.exp((values[..., None] + values[..., None, :]) / 2) * np.sinh(half) / half
        by = axes @ (axes.mT @ by @ axes * slopes) @ axes.mT
        return -(by[..., :q, q:] + by[..., q:, :q].mT)

    return axes * np.exp(values)[..., None, :] @ axes.mT, pull_back
