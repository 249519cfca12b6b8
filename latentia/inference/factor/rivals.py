"""The posterior's modes of comparable mass, and whether a run's draws do them justice.

Candidates come from a covariance, at no cost in rows. Under the default priors, which are mild, a
summit that stands alone there is taken as it is. Otherwise each is climbed under the posterior.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from latentia.inference.factor.alignment import Alike, alike_in_likelihood, matching
from latentia.inference.factor.density import Prior, signed_exchanges
from latentia.inference.factor.direct import Objective
from latentia.inference.factor.overlap import mirror_images
from latentia.inference.factor.ridge import plane_turns
from latentia.inference.factor.search import START_FLOOR, gain_from_noise, quick_summit
from latentia.inference.standardized import Standardized
from latentia.linalg.minimize import descend
from latentia.models.factor.complete import Complete
from latentia.models.factor.estimate import Estimate, Optimum
from latentia.models.factor.observation import Likelihood, gradient
from latentia.models.factor.structure import Structure, scattered
from latentia.runtime import blas_threads_for

_COMPARABLE = 4.0  # in log mass: a fiftieth of the best mode's
# In log density: what a mode's width and a mild prior could make up, and for each row what a
# pairwise or tamed covariance could get wrong.
_WITHIN_REACH, _ROUGHNESS = 15.0, 0.05
_APART = 16.0  # n times the squared distance between standardised loadings
_MOST_CANDIDATES, _GUESSES, _ORIENTATIONS = 12, 3, 3
_MOST_STEPS, _TOLERANCE = 300, 1e-2
_MOST_CURVATURE_WORK, _MOST_CURVED = 3e7, 800  # cells visited, and parameters
_DRAWS_PLACED = 200  # of each chain
# Shares of the draws. Chains that mix agree on a mode's share to well within the first.
_DISAGREEMENT, _MUCH_MISSED, _HARDLY_VISITED = 0.3, 0.1, 0.05


class Rival(NamedTuple):
    """A mode beside the best one. The masks are of the columns."""

    share: float  # of the posterior's mass, roughly
    gained: np.ndarray  # the factors explain more of these
    lost: np.ndarray
    moved: np.ndarray  # these have other loadings


@dataclass(frozen=True, eq=False)
class Modes:
    """Best first, and standardised. They are told apart by loadings, after the allowed moves."""

    estimates: list[Estimate]
    log_masses: np.ndarray
    groups: Sequence[Alike]

    @property
    def comparable(self) -> list[Estimate]:
        return self.estimates[: np.sum(self.log_masses >= self.log_masses[0] - _COMPARABLE)]

    def visits(self, loadings: np.ndarray, scale: np.ndarray) -> np.ndarray:
        """(chain, mode): the share of `loadings` (chain, draw, p, q) nearest to each mode."""
        placed = int(np.clip(2**20 // loadings[0, 0].size, 10, _DRAWS_PLACED))
        some = loadings[:, :: -(-loadings.shape[1] // placed)] / scale[:, None]
        draws = some.reshape(-1, *some.shape[2:])
        nearest = np.argmin([_distances(draws, at, self.groups) for at in self.estimates], axis=0)
        return np.eye(len(self.estimates))[nearest.reshape(some.shape[:2])].mean(axis=1)

    def neglected(self, loadings: np.ndarray, scale: np.ndarray, n_started: int) -> list[Rival]:
        """The modes, unless draws move between them. Chains began in the first `n_started`.

        A chain that leaves its mode for good shows that the mode holds little. Of a mode that had
        no chain, the draws must show that they can reach it.
        """
        if len(self.estimates) == 1:
            return []
        visits, shares = self.visits(loadings, scale), softmax(self.log_masses)
        missed = visits.mean(axis=0) < _HARDLY_VISITED * shares
        missed[: min(n_started, len(self.comparable))] = False
        if np.ptp(visits, axis=0).max() <= _DISAGREEMENT and shares @ missed < _MUCH_MISSED:
            return []
        shown = (np.arange(len(shares)) < len(self.comparable)) | (visits.max(0) > _DISAGREEMENT)
        return [self._beside_best(self.estimates[at], shares[at]) for at in np.flatnonzero(shown)]

    def _beside_best(self, at: Estimate, share: float) -> Rival:
        best = self.estimates[0]
        matched = at.loadings @ matching(at.loadings[None], best.loadings, self.groups)[0]
        shift = np.linalg.norm(matched - best.loadings, axis=1)
        gain = (at.uncorrelated**2).sum(axis=1) - (best.uncorrelated**2).sum(axis=1)
        notable = np.abs(gain) > max(np.abs(gain).max() / 5, shift.max() ** 2 / 10)
        return Rival(share, notable & (gain > 0), notable & (gain < 0), shift > shift.max() / 3)


def find_modes(
    data: Standardized, rough: Estimate, prior: Prior, groups: Sequence[Alike], stated: bool
) -> Modes:
    """Beginning at `rough`. A prior that the user `stated` may be strong enough to make modes."""
    structure, (root, n), rng = prior.structure, data.rough_root, np.random.default_rng(0)
    summary = Complete.of_root(root, n)
    reach = _WITHIN_REACH + (not data.is_summarised) * (_ROUGHNESS * n + np.sqrt(n))

    def distinct(found: Sequence[Optimum], reach: float, alike: Sequence[Alike]) -> list[Optimum]:
        found = sorted(found, key=lambda optimum: -optimum.log_likelihood)
        kept: list[Optimum] = []
        for optimum in found:
            own = optimum.estimate.loadings[None]
            new = all(n * _distances(own, other.estimate, alike)[0] > _APART for other in kept)
            if new and found[0].log_likelihood - optimum.log_likelihood <= reach:
                kept.append(optimum)
        return kept[:_MOST_CANDIDATES]

    with blas_threads_for(data.p):
        rough = rough._replace(tail_df=np.zeros(0))
        found = distinct(
            _summits(structure, root, n, rough), np.inf, alike_in_likelihood(structure)
        )
        if stated:
            posterior = _Posterior(summary, prior)
            starts = [optimum.estimate for optimum in found]
            guesses = structure.starts(root, n, START_FLOOR)
            for number in range(1, 1 + min(_GUESSES, guesses.counts[0])):
                starts.append(scattered(guesses.guess(number, rng), structure, rng, 0.1))
            if list(groups) != alike_in_likelihood(structure):
                turned = [
                    Optimum(one, height + float(summary.log_likelihood(at)), True)
                    for at in starts
                    for one, height in _orientations(at, prior, n, rng)
                ]
                starts = [optimum.estimate for optimum in distinct(turned, np.inf, groups)]
            found = distinct(posterior.summits(starts, groups), np.inf, groups)
        near = distinct(found, reach, groups)
        far = [optimum.estimate for optimum in found[len(near) :]]
        # A pairwise covariance knows nothing of the pairs that no row holds.
        images = mirror_images(data, structure, near[0].estimate)
        masses = np.zeros(1)
        if len(near) > 1 or images:
            posterior = _Posterior(data.observation, prior)
            starts = [optimum.estimate for optimum in near] + images
            near = distinct(posterior.summits(starts, groups), np.inf, groups)
            masses = posterior.log_masses(near, data.observation.rows.size, groups)
    order = np.argsort(-masses, kind="stable")
    estimates = [near[at].estimate for at in order]
    # Those out of reach are kept so that a chain which is stuck in one can be told.
    far = [
        at
        for at in far
        if all(n * _distances(at.loadings[None], other, groups)[0] > _APART for other in estimates)
    ]
    return Modes(estimates + far, np.r_[masses[order], np.full(len(far), -np.inf)], groups)


def _distances(loadings: np.ndarray, at: Estimate, groups: Sequence[Alike]) -> np.ndarray:
    return ((loadings @ matching(loadings, at.loadings, groups) - at.loadings) ** 2).sum(
        axis=(1, 2)
    )


def _summits(structure: Structure, root: np.ndarray, n: float, rough: Estimate) -> list[Optimum]:
    """The likelihood's: from random starts, and with a factor moved to what the best leaves."""
    floor, rng = structure.noise.floor(START_FLOOR), np.random.default_rng(1)
    starts, objective = (
        structure.starts(root, n, floor),
        Objective(Complete.of_root(root, n), structure, floor),
    )
    found = [Optimum(rough, float(Complete.of_root(root, n).log_likelihood(rough)), True)]
    fewest, most = starts.counts
    for number in range(1, most):
        found.append(quick_summit(starts, objective, number, rng))
        heights = [optimum.log_likelihood for optimum in found]
        if number + 1 >= fewest and np.ptp(heights[1:]) < 0.1:
            break
    best = max(found, key=lambda optimum: optimum.log_likelihood).estimate
    return found + [objective.climb(at, _MOST_STEPS) for at in _exchanged(best, structure, root, n)]


def _exchanged(
    at: Estimate, structure: Structure, root: np.ndarray, n: float
) -> Iterator[Estimate]:
    """With each factor in turn put on the strongest direction that is left among its columns."""
    weighted = at.uncorrelated / at.noise[:, None]
    gain = np.linalg.solve(np.eye(len(at.root)) + at.uncorrelated.T @ weighted, weighted.T)
    residuals = (root - root @ gain.T @ at.uncorrelated.T) / np.sqrt(at.noise)
    leading: dict[bytes, tuple[float, np.ndarray]] = {}
    for k, own in enumerate(structure.free.T):
        if (key := own.tobytes()) not in leading:
            left = residuals * own
            values, vectors = np.linalg.eigh(left @ left.T)
            leading[key] = max(values[-1], 1.0), vectors[:, -1] @ left
        value, direction = leading[key]
        column = np.sqrt(at.noise * (1 - 1 / value)) * direction
        beyond_chance = n * (value - 1 - np.log(value)) > gain_from_noise(n, own.sum())
        if beyond_chance and column @ column > 0.1 * at.loadings[:, k] @ at.loadings[:, k]:
            moved = at._replace(loadings=at.loadings.copy())
            moved.loadings[:, k] = column
            lost = (at.uncorrelated**2 - moved.uncorrelated**2).sum(axis=1)
            noise = np.maximum(at.noise + lost, at.noise / 10)
            yield moved._replace(noise=noise.mean() + 0 * noise if structure.noise.tied else noise)


def _orientations(
    start: Estimate, prior: Prior, n: float, rng: np.random.Generator
) -> Iterator[tuple[Estimate, float]]:
    """The same covariance on the axes that the prior likes best, and the flips that rival those."""
    exchanges, q = signed_exchanges(prior.structure), len(start.root)
    turning = prior.structure.symmetry == "rotation" and q > 1

    def heights(at: Estimate, moves: np.ndarray) -> np.ndarray:
        density, excess = prior.after(at, moves)
        return np.nan_to_num(density - n * excess / 2, nan=-np.inf)

    def moved(at: Estimate, move: np.ndarray) -> Estimate:
        root = at.root if turning else move @ at.root @ move
        return at._replace(loadings=at.loadings @ move, root=root)

    for _ in range(_ORIENTATIONS if turning else 1):
        at = moved(start, np.linalg.qr(rng.standard_normal((q, q)))[0]) if turning else start
        for size in np.geomspace(1, 0.03, 4 * q * turning + q):
            moves = exchanges
            if turning:
                moves = np.concatenate([moves, plane_turns(rng, np.full(25 + q * q, size), q)])
            at = moved(at, moves[heights(at, moves).argmax()])
        found = heights(at, exchanges)
        for move in np.flatnonzero(found >= found.max() - _WITHIN_REACH):
            yield moved(at, exchanges[move]), found[move]


class _Posterior(Objective):
    """The posterior's density in log noise and slants, which keeps each mode off the boundary."""

    def __init__(self, likelihood: Likelihood, prior: Prior) -> None:
        structure = prior.structure
        super().__init__(likelihood, structure, structure.noise.floor(1e-6), prior.free)
        self.prior = prior
        own, noise = slice(*self.splits[:2]), slice(*self.splits[1:3])
        self.bounds.lb[own], self.bounds.ub[own] = prior.limits[:, prior.free]
        ends = np.clip(self.noise.free(prior.noise_limits), self.floor, self.noise.largest)
        self.bounds.lb[noise], self.bounds.ub[noise] = self.noise.encode(ends)

    def __call__(self, point: np.ndarray) -> tuple[float, np.ndarray]:
        at = self.unpack(point)
        sums, (height, of_prior) = self.likelihood.expect(at), self.prior.height_and_slope(at)
        power, pivots = len(at.root) + 1, at.root.diagonal()
        height += np.log(self.noise.free(at.noise)).sum() + power * np.log(pivots).sum()
        slope = Estimate._make(map(np.add, gradient(at, sums), of_prior))
        slope = slope._replace(
            noise=slope.noise + 1 / at.noise / self.noise.summed(np.ones(len(at.noise))),
            root=slope.root + np.diag(power / pivots),
        )
        value = -2 * (sums.log_likelihood + height) / self.likelihood.n
        if not np.isfinite(value):
            return np.inf, np.zeros_like(point)
        return value, np.nan_to_num(self.chained(point, at, slope))

    def summits(self, starts: Sequence[Estimate], groups: Sequence[Alike]) -> list[Optimum]:
        """A climb is dropped as soon as it comes to a summit that an earlier one found."""
        n, found = self.likelihood.n, list[Optimum]()

        def is_known(point: np.ndarray) -> bool:
            at = self.unpack(point).loadings[None]
            return any(n * _distances(at, own.estimate, groups)[0] <= _APART for own in found)

        for start in starts:
            point, value, converged = descend(
                self, self.pack(start), self.bounds, _MOST_STEPS, _TOLERANCE / n, is_known, 1
            )
            if not is_known(point):
                found.append(Optimum(self.unpack(point), -n / 2 * value, converged))
        return found

    def log_masses(
        self, modes: Sequence[Optimum], cells: int, groups: Sequence[Alike]
    ) -> np.ndarray:
        """By Laplace's method. Where that would be costly, the modes count as equally wide."""
        heights, size = np.array([mode.log_likelihood for mode in modes]), len(self.bounds.lb)
        near = np.flatnonzero(heights >= heights.max() - _WITHIN_REACH)
        if len(near) > 1 and size <= _MOST_CURVED and size * cells <= _MOST_CURVATURE_WORK:
            widths = np.array([self._log_width(modes[at].estimate, groups) for at in near.tolist()])
            heights[near] += widths - widths[0]
        return heights

    def _log_width(self, at: Estimate, groups: Sequence[Alike]) -> float:
        point, n = self.pack(at), self.likelihood.n
        step = min(0.1 / np.sqrt(n), 1e-3)
        shifts = step * np.eye(len(point))
        hessian = np.array([self(point + h)[1] - self(point - h)[1] for h in shifts]) * n / step / 4
        # No direction is wider than the standardised parameters' own range.
        total = -np.log(np.linalg.eigvalsh((hessian + hessian.T) / 2).clip(1)).sum() / 2
        for factors in (group.factors for group in groups if group.turns):
            # The length of the orbit in each plane that the factors are free to turn in.
            squares = np.linalg.eigvalsh(at.loadings[:, factors].T @ at.loadings[:, factors])
            total += (
                np.log(np.add.outer(squares, squares)[np.tri(len(factors), k=-1) > 0] + 1 / n).sum()
                / 2
            )
        return total + np.log1p(self.noise.offset / self.noise.free(at.noise)).sum()
