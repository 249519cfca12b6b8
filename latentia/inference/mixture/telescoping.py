"""The step that lets Gibbs draw the number of components (Frühwirth-Schnatter and others, 2021).

A mixture has K components, of which K+ are clusters: they hold rows. Given the labels, K depends on
K+ alone, and the empty components come from the prior. Each K in a range is as likely beforehand.

Chains move in step, so their arrays are as wide as the largest K. Clusters come first, then empty
components, and then padding, whose weight is zero.
"""

from collections.abc import Sequence
from functools import reduce

import numpy as np
from scipy.special import gammaln, logsumexp, softmax

from latentia.inference.mixture.split_merge import (
    Target,
    completed,
    normal_part,
    proposal_of,
    sizes_of,
    split_or_merge,
)
from latentia.linalg.arrays import Arrays
from latentia.models.mixture.clusters import TINY, Block, Clusters, Totals, indicators
from latentia.models.mixture.covariance import Conjugate, Covariance
from latentia.models.mixture.student import Student

COUNTS = ("n_components", "n_clusters")  # among the draws, each (chain, draw)
_SWEEPS_A_ROUND, _TRIES = 4, 2  # of splits and merges, in each chain
_EARLY_SWEEPS, _EARLY_TRIES = 150, 8
_ROWS_A_SPACING, _MOST_SPACING = 500, 5
_LEAST_CHANCE = 0.15


def components_given_clusters(
    counts: Sequence[int], n_obs: float, concentration: float
) -> np.ndarray:
    """(most + 1, most + 1): p(K | K+), with a row for each K+ from 0."""
    return softmax(_log_joint(counts, n_obs, concentration), axis=1)


class Telescope:
    """The counts of a batch of chains, and the steps that change them."""

    def __init__(
        self, counts: range, n_obs: float, concentration: float, prior: Conjugate, form: Covariance
    ) -> None:
        self._logs = _log_joint(counts, n_obs, concentration)
        self._log_partitions = logsumexp(self._logs, axis=1)
        self._concentration, self._prior, self._form = concentration, prior, form
        self.most, self.n_clusters, self._sweep = counts[-1], np.zeros(0, int), 0
        # On a long table a move costs many sweeps.
        self._spacing = int(np.clip(n_obs // _ROWS_A_SPACING, 1, _MOST_SPACING))
        self._is_warm, self._visits = False, np.ones(self.most + 2)

    @property
    def state(self) -> Arrays:
        return {"count_visits": self._visits}

    def end_warm_up(self, state: Arrays | None = None) -> None:
        """Moves now tend towards the counts that it visited, or that an earlier `state` did."""
        self._visits = self._visits if state is None else state["count_visits"]
        self._is_warm = True

    def is_due(self) -> bool:
        """Whether this sweep's labels should come from `moved`."""
        self._sweep += 1
        spacing = 1 if self._is_early else self._spacing
        return self.most > 1 and not self._sweep % (_SWEEPS_A_ROUND * spacing)

    def moved(
        self, state: Clusters, blocks: list[Block], rng: np.random.Generator
    ) -> tuple[Clusters, Totals]:
        """Labels are drawn for the rows in `blocks`, and then clusters are split and merged."""
        form, prior = self._form, normal_part(self._prior)
        labels, rows, u = completed(state, blocks, rng)
        n_tries = _EARLY_TRIES if self._is_early else _TRIES
        width = min(self.most, state.weights.shape[1] + n_tries)
        state = widened(state, width)
        own = form.apart(state)[0] if isinstance(form, Student) else state
        held = sizes_of(labels, width) > 0
        if not (self._is_warm or self._is_early):
            np.add.at(self._visits, held.sum(axis=1), 1)
        proposal = proposal_of(prior, own, held, rng)
        of_counts = self._concentration, self._log_partitions, self._split_chances
        target = Target(rows, u, prior, proposal, form.shared, *of_counts)
        split_or_merge(own, labels, target, n_tries, rng)
        state = form.together(own, form.apart(state)[1]) if isinstance(form, Student) else own
        ends = np.cumsum([len(block.rows) for block in blocks])[:-1]
        parts = zip(blocks, np.split(labels, ends, axis=1))
        totals = (block.totals(state, indicators(some, width), rng) for block, some in parts)
        return state, reduce(Totals.merge, totals)

    @property
    def _is_early(self) -> bool:
        """The chains start at wrong counts, and must leave them early in the warm-up."""
        return not self._is_warm and self._sweep < _EARLY_SWEEPS

    @property
    def _split_chances(self) -> np.ndarray:
        """By number of clusters, from 0."""
        visits = self._visits if self._is_warm else np.ones(self.most + 2)
        inner = visits[3:-1] / (visits[3:-1] + visits[1:-3])
        return np.r_[1, 1, inner.clip(_LEAST_CHANCE, 1 - _LEAST_CHANCE), 0]

    def update(self, state: Clusters, totals: Totals, rng: np.random.Generator) -> Clusters:
        """K given the labels; then the scale given the clusters, and all components given it."""
        held = totals.counts > 0
        self.n_clusters = held.sum(axis=1)
        odds = self._logs[self.n_clusters]
        n_components = (odds + rng.gumbel(size=odds.shape)).argmax(axis=1)
        slots = np.arange(n_components.max())
        wanted = slots < self.n_clusters[:, None]
        if not np.array_equal(held, wanted):
            order = np.argsort(~held, axis=1, kind="stable")[:, slots.clip(max=held.shape[1] - 1)]
            at = np.arange(len(order))[:, None], order
            state = Clusters(*(part[at] for part in state))
            totals = Totals(*(part[at] if part.ndim else part for part in totals))
            for part in totals:
                if part.ndim:
                    part[~wanted] = 0
        state = self._prior.update(state, totals, rng, wanted)
        sizes = np.maximum(rng.standard_gamma(self._concentration + totals.counts), 1e10 * TINY)
        sizes *= slots < n_components[:, None]
        return state._replace(weights=sizes / sizes.sum(axis=1, keepdims=True))


def widened(state: Clusters, width: int) -> Clusters:
    """A copy of `state` (chain, k, ...), padded with its first cluster at no weight."""
    slots = np.arange(width)
    is_own = slots < state.weights.shape[1]
    padded = Clusters(*(part[:, slots * is_own] for part in state))
    return padded._replace(weights=padded.weights * is_own)


def resized(draws: Arrays, width: int) -> Arrays:
    """With `width` components in each draw (chain, draw, k, ...), padded as by `widened`.

    A draw from the prior that stood in a slot of no weight could outweigh that at a far row.
    """
    slots = np.arange(width)
    is_own = slots < draws["n_components"][..., None]
    at = (*np.indices(is_own.shape, sparse=True)[:2], slots * is_own)
    found = {name: x[at] if x.ndim > 2 else x for name, x in draws.items()}
    return found | {"weights": found["weights"] * is_own}


def _log_joint(counts: Sequence[int], n_obs: float, concentration: float) -> np.ndarray:
    """By K+ and K: the factor of log p(K, a partition) that the clusters' sizes leave out."""
    components, clusters = np.array(counts), np.arange(counts[-1] + 1)[:, None]
    labellings = gammaln(components + 1) - gammaln(np.maximum(components - clusters + 1, 1))
    weights = gammaln(components * concentration) - gammaln(components * concentration + n_obs)
    logs = np.full((len(clusters), len(clusters)), -np.inf)
    logs[:, components] = np.where(clusters <= components, labellings + weights, -np.inf)
    return logs
