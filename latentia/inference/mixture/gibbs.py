"""Gibbs sampling: labels, then weights, means and shapes, each from its exact conditional."""

from collections.abc import Iterator
from functools import partial, reduce
from itertools import cycle, islice
from typing import NamedTuple

import numpy as np
from scipy.special import gammaln

from latentia.data.table import Table
from latentia.data.weights import as_repeated
from latentia.errors import counted
from latentia.inference.convergence import draws_for_one
from latentia.inference.mixture.passes import task_slices
from latentia.models.mixture.clusters import Clusters, Totals
from latentia.models.mixture.covariance import Conjugate, Covariance, Piece
from latentia.runtime import map_in_threads, progress_bar, require_memory, single_threaded_blas

DEFAULT_WARMUP = 200
# Left to itself, the sampler thins until about this many draws are worth one independent draw.
_DRAWS_FOR_AN_EFFECTIVE_ONE, _MOST_THINNING, _SWEEPS_TO_JUDGE = 2.5, 30, 20
_WATCHED_COLUMNS = 10
_SURE, _TURNS = 0.9, 6


class ConjugatePrior(NamedTuple):
    """w ~ Dirichlet(concentration), joined to the prior on the means and shapes."""

    concentration: float
    rest: Conjugate

    def update(
        self, clusters: Clusters, totals: Totals, rng: np.random.Generator | None = None
    ) -> Clusters:
        """Parameters drawn from their conditionals or, with no `rng`, at their modes."""
        clusters, sizes = (
            self.rest.update(clusters, totals, rng),
            self.concentration + totals.counts,
        )
        return clusters.weighted(sizes if rng is None else rng.standard_gamma(sizes))

    def log_density(self, clusters: Clusters) -> np.ndarray:
        of_weights = self.concentration * np.log(clusters.weights).sum(axis=-1)
        return of_weights + self.rest.log_density(clusters)

    def log_mass(self, clusters: Clusters, totals: Totals) -> np.ndarray:
        """Of the posterior's mode at `clusters`, up to a constant.

        It is E[log p(x, labels)] plus the labels' entropy, with the parameters integrated out:
        exact where the clusters are well apart, and otherwise somewhat low.
        """
        terms = gammaln(self.concentration + totals.counts) - totals.counts * np.log(
            clusters.weights
        )
        return totals.log_likelihood + terms.sum(axis=-1) + self.rest.log_occam(clusters, totals)


def run_gibbs(
    rows: Table,
    starts: Clusters,
    prior: ConjugatePrior,
    covariance: Covariance,
    rng: np.random.Generator,
    *,
    num_samples: int,
    num_warmup: int | None = None,
    thin: int | None = None,
    progress: bool = True,
) -> tuple[Clusters, str]:
    """Draws (chains, num_samples, ...) given `rows` (n, d), and a sentence on how they were made.

    The chains, one for each of `starts`, are independent but move in step, to share each read of
    the rows. Threads divide the rows, which may have gaps.
    """
    num_warmup = DEFAULT_WARMUP if num_warmup is None else num_warmup
    sweeps = sweeps_from(rows, starts, prior, covariance, rng)
    draws = Clusters(*(np.empty((len(part), num_samples, *part.shape[1:])) for part in starts))
    share = len(task_slices(covariance, len(rows), starts))
    with (
        single_threaded_blas(),
        progress_bar(num_warmup + num_samples, "Sampling", progress) as bar,
    ):

        def fill(first: int, thin: int) -> None:
            for number, state in zip(
                range(first, num_samples), islice(sweeps, thin - 1, None, thin)
            ):
                for kept, value in zip(draws, state):
                    kept[:, number] = value
                bar.update()

        early = Clusters(*(np.stack(part, 1) for part in zip(starts, *islice(sweeps, num_warmup))))
        bar.update(num_warmup)
        most = thin or max(1, _MOST_THINNING // share**2)
        thin = thin or min(most, max(1, _thinning(covariance, early, num_warmup // 4 + 1) - 1))
        fill(0, thin)
        # A warm-up is too short to show slow mixing. The draws so far are thinned to match.
        while (more := min(most // thin, _thinning(covariance, draws, 0))) > 1:
            thin, count = thin * more, num_samples // more
            for kept in draws:
                kept[:, :count] = kept[:, more - 1 :: more][:, :count].copy()
            bar.reset(num_samples - count)
            fill(count, thin)
    spacing = f", {thin} sweeps apart" if thin > 1 else ""
    return draws, (
        f"Gibbs: {counted(len(starts.weights), 'chain')} run in step, each with {num_warmup:,} "
        f"warm-up sweeps and {counted(num_samples, 'draw')}{spacing}"
    )


def sweeps_from(
    rows: Table,
    state: Clusters,
    prior: ConjugatePrior,
    covariance: Covariance,
    rng: np.random.Generator,
) -> Iterator[Clusters]:
    """Endless states of a batch of chains. The rows' weights are whole numbers."""

    def pieces(part: Table) -> list[Piece]:
        blocks = map(part.take, state.block_slices(len(part)))
        return [
            (covariance.block(at.values), None if at.weights is None else at.weights.astype(int))
            for at in blocks
        ]

    if rows.is_weighted and covariance.draws_latents(rows.has_gaps):
        n_bytes = 32 * rows.n_obs * covariance.work(len(rows.columns))
        require_memory(n_bytes, "Gibbs on these rows, repeated", "Use fit_svi or fit_ml.")
        rows = as_repeated(rows, round(rows.n_obs), 0)
    sure = _sure_rows(rows, state, covariance)
    turns = [pieces(rows.take(some)) for some in np.array_split(sure, _TURNS) if len(sure)]
    rest = rows.take(np.delete(np.arange(len(rows)), sure)) if len(sure) else rows
    parts = [pieces(rest.take(some)) for some in task_slices(covariance, len(rest), state)]
    every, origin = [piece for own in parts for piece in own], state.means
    held = [_label(state, (own, rng)) for own in turns]  # about `origin`
    generators = rng.spawn(len(parts) + 1)
    for turn in cycle(range(_TURNS)):
        state = prior.rest.refreshed(state, every, rng)
        tasks = zip(parts + turns[turn : turn + 1], generators)
        found = map_in_threads(partial(_label, state), tasks)
        if turns:
            held[turn] = found.pop().about(origin - state.means)
            found.append(reduce(Totals.merge, held).about(state.means - origin))
        state = prior.update(state, reduce(Totals.merge, found), rng)
        yield state


def _sure_rows(rows: Table, starts: Clusters, covariance: Covariance) -> np.ndarray:
    """Of a long table, rows whose labels are all but certain. These take turns to be redrawn.

    Any scan that is fixed beforehand keeps the posterior, and they hardly slow its mixing.
    """
    if (
        covariance.draws_latents(rows.has_gaps)
        or len(task_slices(covariance, len(rows), starts)) == 1
    ):
        return np.zeros(0, int)
    blocks = (covariance.block(rows.values[some]) for some in starts.block_slices(len(rows)))
    chances = [block.memberships(starts)[0].min(axis=0).max(axis=0) for block in blocks]
    sure = np.flatnonzero(np.concatenate(chances)[1:] > _SURE) + 1  # some row is always redrawn
    return sure if len(sure) > max(len(rows) / 4, _TURNS) else sure[:0]


def _thinning(covariance: Covariance, draws: Clusters, first: int) -> int:
    """From the slowest of some quantities that no relabelling or rotation changes."""
    weights, means, variances = (part[:, first:] for part in draws)
    if weights.shape[1] < _SWEEPS_TO_JUDGE:
        return 1
    own, some = (
        covariance.named(variances),
        slice(None, None, -(-means.shape[-1] // _WATCHED_COLUMNS)),
    )
    spreads = [covariance.diagonal(variances), own.get("noise_variances", means[..., :0])]
    by_cluster = np.concatenate(
        [weights[..., None], means[..., some] ** 2, *(np.log(x[..., some]) for x in spreads)], -1
    )
    tails = np.log(
        own.get("tail_df", weights[..., 0, None][..., :0]).reshape(*weights.shape[:2], -1)
    )
    watched = np.concatenate(
        [np.sort(by_cluster, axis=2).reshape(*weights.shape[:2], -1), tails], -1
    )
    # Chains that sit in different modes are no reason to thin.
    time = draws_for_one(watched - watched.mean(axis=1, keepdims=True))[0]
    return max(1, int(np.ceil(time / _DRAWS_FOR_AN_EFFECTIVE_ONE)))


def _label(state: Clusters, task: tuple[list[Piece], np.random.Generator]) -> Totals:
    pieces, rng = task
    parts = (block.draw_totals(state, counts, rng) for block, counts in pieces)
    return reduce(Totals.merge, parts)
