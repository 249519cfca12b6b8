"""Tempered sequential Monte Carlo, from a reference density q to the posterior.

Particles pass through q^(1 - t) (likelihood prior)^t as t goes from 0 to 1. They live on islands
that never exchange any, and the spread of the islands' estimates gives the error.
"""

import numpy as np
from scipy.special import logsumexp, softmax

from latentia.inference.evidence.joint import (
    Integral,
    Joint,
    goal_after,
    log_likelihoods,
    log_priors,
)
from latentia.inference.evidence.reference import Reference
from latentia.runtime import progress_bar

_ISLANDS = 16
_FEWEST, _MOST_NUMBERS = 64, 2**22  # particles of an island; numbers in all particles
# The share of the effective sample size that a rise in t keeps. With more, and so more moves, the
# particles find thin arms of the posterior that q misses; that is done where points are cheap.
_KEPT, _KEPT_IF_CHEAP, _CHEAP_POINT = 0.55, 0.85, 20_000
_ACCEPTED, _FORGOTTEN, _MOST_MOVES = 0.3, 2.0, 60
_MOST_TRIES = 1_000  # draws from q for each that the prior allows
_OVERRUN = 3  # times the work allowed, after which even a first run is given up


def tempered(
    joint: Joint,
    reference: Reference,
    n_turns: int,
    scale: float,
    aim: float,
    most_work: float,
    rng: np.random.Generator,
) -> Integral:
    """Runs of ever more particles, until the error is small. It is infinite if none could end."""
    size, spent = _FEWEST, 0.0
    most = max(_FEWEST, _MOST_NUMBERS // (_ISLANDS * len(reference.mean)))
    sizes, logs, found = list[int](), list[float](), Integral(np.nan, np.inf)
    with progress_bar(None, "Tempering"):
        while True:
            run = _Run(joint, reference, n_turns, scale, rng)
            islands = run.log_estimates(size, _OVERRUN * most_work - spent)
            if islands is None:
                return found
            spent += run.spent
            sizes, logs = sizes + [size] * _ISLANDS, [*logs, *islands]
            found = _pooled(np.array(logs), np.array(sizes))
            goal = goal_after(spent, aim)
            so_far = sum(sizes) / _ISLANDS
            wanted = so_far * min(1.3 * (found.error / goal) ** 2 - 1, 8)
            size = int(min(max(wanted, _FEWEST), most, so_far * (most_work / spent - 1)))
            if found.error <= goal or size < _FEWEST:
                return found


def _pooled(logs: np.ndarray, sizes: np.ndarray) -> Integral:
    """Each island's estimate is unbiased, with a variance that falls as its size grows."""
    shares = sizes / sizes.sum()
    log_value = float(logsumexp(logs, b=shares))
    deviations = shares * np.expm1(logs - log_value)
    return Integral(log_value, float(np.sqrt(deviations @ deviations / (1 - shares @ shares))))


class _Run:
    """A particle is y of the reference, followed by its turns, its log prior and its log weight."""

    def __init__(
        self,
        joint: Joint,
        reference: Reference,
        n_turns: int,
        scale: float,
        rng: np.random.Generator,
    ) -> None:
        self._joint, self._reference, self._scale, self._rng = joint, reference, scale, rng
        self._d, self._n_turns = len(reference.mean), n_turns
        self._steps = {"points": 0.7, "turns": 0.7}
        self._kept = _KEPT_IF_CHEAP if joint.work < _CHEAP_POINT else _KEPT
        self.spent = 0.0

    def log_estimates(self, size: int, most_work: float) -> np.ndarray | None:
        """(island,), or None if the work runs out or an island is left with no particle."""
        if (first := self._first(size)) is None:
            return None
        (particles, totals), t = first, 0.0
        while True:
            weights = particles[:, -1].reshape(_ISLANDS, size)
            if self.spent > most_work or np.isinf(weights.max(axis=1)).any():
                return None
            rise = _next_rise(weights, 1 - t, self._kept)
            totals = totals + logsumexp(rise * weights, axis=1) - np.log(size)
            if rise == 1 - t:
                return totals
            t += rise
            particles = particles[resampled(softmax(rise * weights, axis=1), self._rng)]
            self._move(particles, t)

    def _first(self, size: int) -> tuple[np.ndarray, np.ndarray] | None:
        """Draws from q that the prior allows, and each island's log share of such draws."""
        count, kept, allowed = _ISLANDS * size, [], np.zeros(0, bool)
        while allowed.sum() < count:
            if len(allowed) > _MOST_TRIES * max(allowed.sum(), size):
                return None
            turns = self._rng.standard_normal((count, self._n_turns))
            drawn = self._with_prior(self._reference.draw(count, self._rng), turns)
            allowed = np.append(allowed, drawn[:, -2] > -np.inf)
            kept.append(drawn[allowed[-count:]])
        tries = np.diff(np.flatnonzero(allowed)[size - 1 : count : size], prepend=-1)
        particles = self._weighed(np.vstack(kept)[:count])
        return particles, np.log((size - 1) / (tries - 1))  # unbiased, for a fixed number kept

    def _with_prior(self, y: np.ndarray, turns: np.ndarray) -> np.ndarray:
        priors = log_priors(self._joint, self._reference.points(y), turns, self._scale)
        return np.column_stack([y, turns, priors, priors])

    def _weighed(self, particles: np.ndarray) -> np.ndarray:
        y, is_inside = particles[:, : self._d], particles[:, -2] > -np.inf
        particles[:, -1] += log_likelihoods(self._joint, self._reference.points(y), is_inside)
        particles[:, -1] -= self._reference.log_density(y)
        self.spent += len(y) * self._joint.work
        return particles

    def _move(self, particles: np.ndarray, t: float) -> None:
        """Metropolis steps in place, until the particles have forgotten most of where they were."""
        d, forgotten, rng = self._d, 0.0, self._rng
        for _ in range(_MOST_MOVES):
            step = self._steps["points"]
            y = self._reference.near(particles[:, :d], step, rng)
            proposed = self._weighed(self._with_prior(y, particles[:, d:-2]))
            slowest = self._accept(particles, proposed, t, "points") * (1 - np.sqrt(1 - step**2))
            if self._n_turns:
                step, turns = self._steps["turns"], particles[:, d:-2]
                turns = np.sqrt(1 - step**2) * turns + step * rng.standard_normal(turns.shape)
                proposed = self._with_prior(particles[:, :d], turns)
                proposed[:, -1] += particles[:, -1] - particles[:, -2]
                self._accept(particles, proposed, t, "turns")
            if (forgotten := forgotten + slowest) > _FORGOTTEN:
                return

    def _accept(self, particles: np.ndarray, proposed: np.ndarray, t: float, kind: str) -> float:
        """The share that moved. It also tunes that `kind` of step."""
        gains = t * (proposed[:, -1] - particles[:, -1])
        moves = gains > -self._rng.standard_exponential(len(gains))
        particles[moves] = proposed[moves]
        self._steps[kind] = min(1.0, self._steps[kind] * np.exp(moves.mean() - _ACCEPTED))
        return float(moves.mean())


def _next_rise(log_weights: np.ndarray, most: float, kept: float) -> float:
    """The largest rise in t, up to `most`, that keeps that share of the effective sample size."""
    centred = log_weights[np.isfinite(log_weights)] - log_weights.max()
    rise = most
    while (weights := np.exp(rise * centred)).mean() ** 2 < kept * np.mean(weights**2):
        rise *= 0.9
    return rise


def resampled(chances: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Systematically within each island: positions among all the particles."""
    islands, size = chances.shape
    ends = np.floor(size * chances.cumsum(axis=1) + rng.uniform(size=(islands, 1))).clip(max=size)
    ends[:, -1] = size
    return np.repeat(np.arange(chances.size), np.diff(ends, prepend=0).astype(int).ravel())
