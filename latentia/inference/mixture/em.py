"""Accelerated EM: SQUAREM for many starts at once, and quasi-Newton steps where EM crawls."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from latentia.models.mixture.clusters import TINY, Clusters, Totals

# A step's length is its Fisher norm for one row, so these hold in any units.
_FINAL_STEP = 1e-10
_STEP_LOST_IN_ROUNDING = 1e-6
# EM's next gain in log-likelihood. Even at a rate of 0.99999 less than 0.01 is then left.
_CONVERGED_GAIN = 1e-7
_CYCLES_BEFORE_QUASI_NEWTON = 10
_PASSES_OF_A_CYCLE = 3
_PASSES_BETWEEN_RESCALINGS = 150
_LONGEST_LEAP_IN_LOGS = 3.0
_COLLAPSED_SHARE_OF_POOLED = 1e-12
_FEW_ROWS, _NARROW_SHARE_OF_POOLED = 5.0, 1e-2


class Optimum(NamedTuple):
    clusters: Clusters
    totals: Totals  # at `clusters`
    converged: bool
    n_passes: int


@dataclass(frozen=True)
class EM:
    """EM over the rows behind `expect`, with variances held at or above `floor`."""

    expect: Callable[[Clusters], Totals]
    shared_variance: bool
    floor: float

    def maximize(self, clusters: Clusters, totals: Totals) -> Clusters:
        """The M-step. A mean that no row informs stays where it is."""
        move = totals.residuals / np.maximum(totals.cells, TINY)
        squares, n_cells = self._tied(totals.squares_after(move)), self._tied(totals.n_cells)
        counts = np.maximum(totals.counts, TINY)
        return Clusters(
            counts / counts.sum(axis=-1, keepdims=True),
            clusters.means + move,
            np.maximum(squares / np.maximum(n_cells, TINY), self.floor),
        )

    def collapsed(self, clusters: Clusters, n_rows: float) -> np.ndarray:
        """Which clusters (..., k) have shrunk onto tied rows, or onto a handful of close ones."""
        share = clusters.variances / clusters.pooled_variance[..., None]
        spurious = (clusters.weights * n_rows < _FEW_ROWS) & (share < _NARROW_SHARE_OF_POOLED)
        at_floor = clusters.variances <= self.floor * (1 + 1e-9)
        return at_floor | (share < _COLLAPSED_SHARE_OF_POOLED) | spurious

    def climb(
        self, starts: Clusters, max_cycles: int, least_gain: float = -np.inf
    ) -> tuple[Clusters, np.ndarray, int]:
        """SQUAREM (Varadhan and Roland 2008) from each of a batch of starts.

        Returns where each ended; a close lower bound on its log-likelihood, -inf if it collapsed;
        and the passes made. A start leaves the batch once a cycle gains under `least_gain`.
        """
        ends = Clusters(*(part.copy() for part in starts))
        heights = np.full(len(starts.weights), -np.inf)
        reach, active = np.full(len(heights), 4.0), np.arange(len(heights))
        n_passes = 0
        while len(active) and n_passes < _PASSES_OF_A_CYCLE * max_cycles:
            first = ends.take(active)
            at_first = self.expect(first)
            second = self.maximize(first, at_first)
            at_second = self.expect(second)
            third = self.maximize(second, at_second)

            information = self._information(at_first, second)
            step = _pack(second) - _pack(first)
            bend = _pack(third) - _pack(second) - step
            length = _norm(step, information)
            ratio = length / np.maximum(_norm(bend, information), _FINAL_STEP**2)
            stretch = np.clip(ratio, 1, reach[active])[:, None, None]
            leap = self._moved(first, 2 * stretch * step + stretch**2 * bend)
            at_leap = self.expect(leap)
            landed = self.maximize(leap, at_leap)
            n_passes += _PASSES_OF_A_CYCLE

            n_rows = at_first.counts[0].sum()
            # Near the top the two heights differ only by rounding, and the leap is the better bet.
            slack = 1e-14 * (np.abs(at_second.log_likelihood) + at_first.n_cells[0].sum())
            better = at_leap.log_likelihood >= at_second.log_likelihood - slack
            better &= ~self.collapsed(landed, n_rows).any(axis=-1)
            for end, safe, bold in zip(ends, third, landed):
                end[active] = safe
                end[active[better]] = bold[better]
            grown = np.where(ratio > reach[active], 4, 1)
            reach[active] = np.maximum(reach[active] * np.where(better, grown, 0.25), 2)

            height = np.where(better, at_leap.log_likelihood, at_second.log_likelihood)
            fallen = self.collapsed(ends.take(active), n_rows).any(axis=-1)
            heights[active] = np.where(fallen, -np.inf, height)
            arrived = (height - at_first.log_likelihood < least_gain) | (length < _FINAL_STEP)
            active = active[~(fallen | arrived)]
        return ends, heights, n_passes

    def finish(self, start: Clusters, max_passes: int) -> Optimum:
        """The optimum above one start, in about `max_passes` passes at most."""
        cycles = min(_CYCLES_BEFORE_QUASI_NEWTON, (max_passes - 1) // _PASSES_OF_A_CYCLE)
        ends, _, n_passes = self.climb(start.take(None), cycles)
        clusters, shortest = ends.take(0), 0.0
        while True:
            totals = self.expect(clusters)
            n_passes, n_rows = n_passes + 1, totals.counts.sum()
            following = self.maximize(clusters, totals)
            if self.collapsed(clusters, n_rows).any():
                return Optimum(clusters, totals, False, n_passes)
            length = _norm(_pack(following) - _pack(clusters), self._information(totals, following))
            converged = n_rows * length**2 / 2 < _CONVERGED_GAIN or length < shortest
            if converged or n_passes >= max_passes:
                return Optimum(clusters, totals, bool(converged), n_passes)
            allowed = min(_PASSES_BETWEEN_RESCALINGS, max_passes - n_passes)
            clusters, used = self._quasi_newton(following, totals, allowed)
            n_passes, shortest = n_passes + used, _STEP_LOST_IN_ROUNDING

    def _quasi_newton(self, start: Clusters, near: Totals, max_passes: int) -> tuple[Clusters, int]:
        """L-BFGS in units of standard errors. EM's own sums give the exact gradient."""
        unit = 1 / np.sqrt(np.maximum(self._information(near, start) * near.counts.sum(), TINY))
        unit = np.minimum(unit, _spans(start))

        def loss(position: np.ndarray) -> tuple[float, np.ndarray]:
            clusters = self._moved(start, position.reshape(unit.shape) * unit)
            totals = self.expect(clusters)
            gradient = np.column_stack(
                [
                    totals.counts - totals.counts.sum() * clusters.weights,
                    self._tied(totals.squares / clusters.variances - totals.n_cells) / 2,
                    totals.residuals / clusters.variances[:, None],
                ]
            )
            return near.log_likelihood - totals.log_likelihood, -(gradient * unit).ravel()

        options = {"maxfun": max_passes, "maxcor": 30, "ftol": 0.0, "gtol": 1e-6, "maxls": 10}
        found = minimize(loss, np.zeros(unit.size), jac=True, method="L-BFGS-B", options=options)
        return self._moved(start, found.x.reshape(unit.shape) * unit), found.nfev

    def _moved(self, clusters: Clusters, move: np.ndarray) -> Clusters:
        logs = np.clip(move[..., :2], -_LONGEST_LEAP_IN_LOGS, _LONGEST_LEAP_IN_LOGS)
        weights = np.maximum(clusters.weights * np.exp(logs[..., 0]), TINY)
        return Clusters(
            weights / weights.sum(axis=-1, keepdims=True),
            clusters.means + move[..., 2:],
            np.maximum(clusters.variances * np.exp(self._tied(logs[..., 1])), self.floor),
        )

    def _information(self, totals: Totals, clusters: Clusters) -> np.ndarray:
        """One row's Fisher information if labels were known: diagonal, laid out as by `_pack`."""
        information = np.empty((*totals.counts.shape, 2 + clusters.means.shape[-1]))
        information[..., 0] = totals.counts
        information[..., 1] = self._tied(totals.n_cells) / 2
        information[..., 2:] = totals.cells / clusters.variances[..., None]
        return information / totals.counts.sum(axis=-1)[..., None, None]

    def _tied(self, values: np.ndarray) -> np.ndarray:
        if not self.shared_variance:
            return values
        return np.repeat(values.mean(axis=-1, keepdims=True), values.shape[-1], axis=-1)


def _pack(clusters: Clusters) -> np.ndarray:
    """(..., k, 2 + d): each cluster's log weight, log variance and mean."""
    logs = np.log(np.stack([clusters.weights, clusters.variances], axis=-1))
    return np.concatenate([logs, clusters.means], axis=-1)


def _spans(clusters: Clusters) -> np.ndarray:
    """A long but sane move in each packed parameter, for those that few rows inform."""
    spans = np.ones((len(clusters.weights), 2 + clusters.means.shape[-1]))
    spans[:, 2:] = np.sqrt(clusters.variances)[:, None]
    return spans


def _norm(move: np.ndarray, information: np.ndarray) -> np.ndarray:
    return np.sqrt((information * move**2).sum(axis=(-2, -1)))
