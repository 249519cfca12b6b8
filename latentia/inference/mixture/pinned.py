"""The posterior probability of one labelling, by sequential Monte Carlo.

P(labels | x) is the product of each row's chance of its label, given the labels of the rows before
it. So rows are pinned to their labels a few at a time. Each weight is a probability, and each move
is a Gibbs sweep in which only the other rows draw labels.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp, softmax

from latentia.inference.evidence.tempering import resampled
from latentia.inference.mixture.gibbs import ConjugatePrior
from latentia.models.mixture.clusters import TINY, Block, Clusters, Totals, indicators
from latentia.models.mixture.covariance import Covariance, Piece
from latentia.models.mixture.student import Student, StudentBlock

_KEPT_SHARE = 0.7  # of the particles, effectively, after a step
_MOST_ROWS_TO_EXCHANGE = 128


class Chance(NamedTuple):
    log_probability: float  # of an estimate that is unbiased
    variance: float  # of that estimate, over its square
    particles: Clusters  # given all the labels
    ancestors: np.ndarray  # the first particle from which each descends


@dataclass(frozen=True, eq=False)
class LabelledRows:
    """Rows (n, d) with `labels` (n,). If j clusters hold rows, the first labels are 0 to j - 1."""

    values: np.ndarray
    labels: np.ndarray
    form: Covariance
    prior: ConjugatePrior

    @classmethod
    def drawn(
        cls,
        values: np.ndarray,
        at: Clusters,
        form: Covariance,
        prior: ConjugatePrior,
        rng: np.random.Generator,
    ) -> "LabelledRows":
        """Of labels drawn from each of a chain's states `at`, those that the rest agree with best.

        Probable labels are the easiest for the particles to find.
        """
        drawn, agreement = [], np.zeros(len(at.weights))
        for part in at.block_slices(len(values)):
            block = form.block(values[part])
            drawn.append(block.draw_labels(at, rng))
            usual = np.log(np.maximum(block.memberships(at)[0].mean(axis=0), TINY))
            agreement += np.take_along_axis(usual, drawn[-1], 0).sum(axis=1)
        best = np.hstack(drawn)[agreement.argmax()]
        order = rng.permutation(len(values))
        _, firsts, labels = np.unique(best[order], return_index=True, return_inverse=True)
        places = np.r_[firsts, np.delete(np.arange(len(order)), firsts)]
        return cls(values[order[places]], labels[places], form, prior)

    @property
    def sizes(self) -> np.ndarray:
        """Of the clusters that hold rows."""
        return np.bincount(self.labels)

    def chance(self, particles: Clusters, rng: np.random.Generator) -> Chance:
        """From `particles` of the posterior, whose clusters may be in any order."""
        count, n_held = len(particles.weights), len(self.sizes)
        logs, ancestors = np.zeros(count), np.arange(count)
        total, n_pinned = 0.0, 0
        while n_pinned < len(self.labels):
            if n_pinned < n_held:
                particles, gains = self._matched(particles, n_pinned, rng)
                logs, n_pinned = logs + gains, n_pinned + 1
                if n_pinned < len(self.labels) and _effective_share(logs) > _KEPT_SHARE:
                    continue
            else:
                logs, n_pinned = self._advanced(particles, logs, n_pinned)
            total += logsumexp(logs) - np.log(count)
            chosen = resampled(softmax(logs)[None], rng)
            logs, ancestors = np.zeros(count), ancestors[chosen]
            particles = self._exchanged(particles.take(chosen), n_pinned, rng)
            particles = self.sweep(particles, n_pinned, rng)
        # The spread of the families' sizes measures the estimate's (Chan and Lai, 2013).
        variance = np.sum((np.bincount(ancestors, minlength=count) - 1.0) ** 2) / count**2
        return Chance(total, variance, particles, ancestors)

    def sweep(self, state: Clusters, n_pinned: int, rng: np.random.Generator) -> Clusters:
        """One Gibbs sweep, in which the first `n_pinned` rows keep their labels."""
        pinned, free = slice(n_pinned), slice(n_pinned, None)
        if isinstance(form := self.form, Student) and form.df is None:
            pieces: list[Piece] = [(block, None) for block, _ in self._blocks(state, free)]
            pieces += [(_Pinned(form, *both), None) for both in self._blocks(state, pinned)]
            state = self.prior.rest.refreshed(state, pieces, rng)
        totals = [block.draw_totals(state, None, rng) for block, _ in self._blocks(state, free)]
        for block, labels in self._blocks(state, pinned):
            shares = indicators(labels, state.weights.shape[1])
            totals.append(block.totals(state, np.tile(shares, (len(state.weights), 1, 1)), rng))
        return self.prior.update(state, reduce(Totals.merge, totals), rng)

    def log_likelihood(self, states: Clusters) -> np.ndarray:
        """log p(rows | labels, means and shapes), for each of `states`."""
        plain, total = states._replace(weights=np.ones(states.weights.shape)), np.zeros(1)
        for block, labels in self._blocks(plain, slice(None)):
            total = total + _at_labels(block.log_joint(plain), labels).sum(axis=1)
        return total

    def _matched(
        self, particles: Clusters, row: int, rng: np.random.Generator
    ) -> tuple[Clusters, np.ndarray]:
        """Pin the first row of a cluster; returns the particles, reordered, and their log weights.

        The clusters with no pinned row are exchangeable. So the weight is averaged over them, and
        one of them takes this label. That counts the k! orders rightly at any separation.
        """
        joint = self.form.block(self.values[[row]]).log_joint(particles)[..., 0]
        count, k = joint.shape
        gains = logsumexp(joint[:, row:], axis=1) - logsumexp(joint, axis=1) - np.log(k - row)
        chosen = row + (joint[:, row:] + rng.gumbel(size=(count, k - row))).argmax(axis=1)
        order = np.tile(np.arange(k), (count, 1))
        order[np.arange(count), chosen], order[:, row] = row, chosen
        return particles.permuted(order), gains

    def _exchanged(self, particles: Clusters, n_pinned: int, rng: np.random.Generator) -> Clusters:
        """Metropolis steps that swap two clusters, which few pinned rows hardly tell apart."""
        if n_pinned > _MOST_ROWS_TO_EXCHANGE:
            return particles
        count, k = particles.weights.shape
        joint = self.form.block(self.values[:n_pinned]).log_joint(particles)
        fits = joint @ indicators(self.labels[:n_pinned], k).T  # (particle, cluster, label)
        each, order = np.arange(count), np.tile(np.arange(k), (count, 1))
        for a, b in combinations(range(k), 2):
            first, second = fits[each, order[:, a]], fits[each, order[:, b]]
            gain = first[:, b] + second[:, a] - first[:, a] - second[:, b]
            moves = np.flatnonzero(-gain < rng.standard_exponential(count))
            order[moves, a], order[moves, b] = order[moves, b], order[moves, a]
        return particles.permuted(order)

    def _advanced(
        self, particles: Clusters, logs: np.ndarray, n_pinned: int
    ) -> tuple[np.ndarray, int]:
        """The log weights, and the count of pinned rows, once the weights have grown uneven."""
        for block, labels in self._blocks(particles, slice(n_pinned, None)):
            chances = _at_labels(block.memberships(particles)[0], labels)
            running = logs[:, None] + np.log(np.maximum(chances, TINY)).cumsum(axis=1)
            if (uneven := _effective_share(running) < _KEPT_SHARE).any():
                return running[:, uneven.argmax()], n_pinned + int(uneven.argmax()) + 1
            logs, n_pinned = running[:, -1], n_pinned + len(labels)
        return logs, n_pinned

    def _blocks(self, states: Clusters, rows: slice) -> Iterator[tuple[Block, np.ndarray]]:
        """Made anew each time, since a block keeps its last distances from every particle."""
        values, labels = self.values[rows], self.labels[rows]
        for part in states.block_slices(len(values)):
            yield self.form.block(values[part]), labels[part]


class _Pinned(StudentBlock):
    """Rows that keep their labels while the tails are redrawn."""

    def __init__(self, form: Student, block: Block, labels: np.ndarray) -> None:
        assert isinstance(block, StudentBlock)
        super().__init__(form, block.normal)
        self._labels = labels

    def draw_labels(self, clusters: Clusters, rng: np.random.Generator) -> np.ndarray:
        return np.tile(self._labels, (len(clusters.weights), 1))


def _at_labels(values: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """From (particle, k, m) to (particle, m)."""
    return values[:, labels, np.arange(len(labels))]


def _effective_share(logs: np.ndarray) -> np.ndarray:
    weights = np.exp(logs - logs.max(axis=0))
    return weights.mean(axis=0) ** 2 / (weights**2).mean(axis=0)
