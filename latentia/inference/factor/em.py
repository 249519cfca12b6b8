"""Parameter-expanded EM, accelerated by SQUAREM (Varadhan and Roland, 2008)."""

from collections.abc import Iterator
from itertools import islice

import numpy as np
from scipy.linalg import block_diag

from latentia.inference.factor.direct import Likelihood
from latentia.inference.factor.expectation import Expectations, expectations
from latentia.inference.factor.structure import Estimate, Optimum
from latentia.linalg.minimize import GRADIENT_TOLERANCE, projected_gradient

_SMALL_NOISE = 0.05
_LONGEST_LEAP = 1e3

State = tuple[np.ndarray, Expectations]


def climb(likelihood: Likelihood, start: Estimate, max_iter: int) -> Optimum:
    for point, sums in islice(ascent(likelihood, start), max_iter):
        steepness = projected_gradient(point, likelihood.slope(point, sums), likelihood.bounds)
        if steepness < GRADIENT_TOLERANCE / 10:
            break
    return Optimum(likelihood.unpack(point), sums.log_likelihood, steepness < GRADIENT_TOLERANCE)


def ascent(likelihood: Likelihood, start: Estimate) -> Iterator[State]:
    """Iterates whose likelihood never falls: a leap is taken only if it beats plain EM."""

    def at(point: np.ndarray) -> State:
        point = np.clip(point, likelihood.bounds.lb, likelihood.bounds.ub)
        return point, expectations(likelihood.data.sufficient, likelihood.unpack(point))

    def step(state: State) -> State:
        return at(likelihood.pack(_maximise(likelihood, likelihood.unpack(state[0]), state[1])))

    def better(*states: State) -> State:
        return max(states, key=lambda state: state[1].log_likelihood)

    state, reach = at(likelihood.pack(start)), 4.0
    while True:
        first = step(state)
        best = step(first)
        change, bend = first[0] - state[0], best[0] - 2 * first[0] + state[0]
        length = min(reach, float(np.linalg.norm(change) / (np.linalg.norm(bend) + 1e-300)))
        if length > 1:
            leap = step(at(state[0] + 2 * length * change + length**2 * bend))
            best = better(best, leap)
            reach = min(2 * reach, _LONGEST_LEAP) if best is leap else max(2.0, length / 4)
        estimate = likelihood.unpack(best[0])
        if not likelihood.structure.shared_noise and estimate.noise.min() < _SMALL_NOISE:
            best = better(best, at(likelihood.pack(_settle_noise(likelihood, estimate, best[1]))))
        yield (state := best)


def _maximise(likelihood: Likelihood, estimate: Estimate, sums: Expectations) -> Estimate:
    """Regress each column on its factors, then let the factors take their own mean and spread."""
    to_factors = block_diag(estimate.root, 1.0)
    free = np.column_stack([likelihood.free, np.ones(len(likelihood.free), bool)])
    products = to_factors @ sums.products @ to_factors.T * (free[:, :, None] & free[:, None, :])
    cross = sums.cross @ to_factors.T * free
    fixed = np.eye(free.shape[1]) * ~free[:, :, None]
    change = np.linalg.solve(products + fixed, cross[..., None])[..., 0]
    squares, counts = sums.squares - (change * cross).sum(axis=1), sums.counts
    if likelihood.structure.shared_noise:
        squares = np.full_like(squares, squares.sum() / counts.sum()) * counts
    noise = np.maximum(squares / counts, likelihood.floor)

    loadings = estimate.loadings + change[:, :-1]
    moments = to_factors @ sums.total @ to_factors.T / likelihood.data.n
    factor_mean = moments[:-1, -1]
    root = np.linalg.cholesky(moments[:-1, :-1] - np.outer(factor_mean, factor_mean))
    mean = estimate.mean + change[:, -1] + loadings @ factor_mean
    if likelihood.structure.pattern is None:
        return Estimate(mean, loadings @ root, noise, estimate.root)
    spread = np.linalg.norm(root, axis=1)
    return Estimate(mean, loadings * spread, noise, root / spread[:, None])


def _settle_noise(likelihood: Likelihood, estimate: Estimate, sums: Expectations) -> Estimate:
    """Maximise the likelihood itself in one small noise variance, towards which EM only crawls."""
    noise = estimate.noise.copy()
    precision = (noise - sums.explained / sums.counts) / noise**2
    surprise = (sums.squares - sums.explained) / sums.counts / noise**2
    target = np.maximum(noise + (surprise / precision - 1) / precision, likelihood.floor)
    column = np.argmax(np.abs(target - noise) * precision * (noise < _SMALL_NOISE))
    noise[column] = target[column]
    return estimate._replace(noise=noise)
