"""Gibbs sampling: labels, then weights, means and shapes, each from its exact conditional."""

from collections.abc import Iterator
from functools import partial, reduce
from itertools import islice
from typing import NamedTuple

import numpy as np
from scipy.special import gammaln

from latentia.data.table import Table
from latentia.data.weights import as_repeated
from latentia.errors import counted
from latentia.inference.mixture.passes import task_slices
from latentia.models.mixture.clusters import TINY, Clusters, Totals
from latentia.models.mixture.covariance import Conjugate, Covariance, Piece
from latentia.runtime import map_in_threads, progress_bar, require_memory, single_threaded_blas

DEFAULT_WARMUP = 200
# Left to itself, the sampler thins until about this many draws are worth one independent draw.
_DRAWS_FOR_AN_EFFECTIVE_ONE, _MOST_THINNING, _SWEEPS_TO_JUDGE = 2.0, 10, 20
_WATCHED_COLUMNS, _WATCHED_SHAPES, _WATCHED_LAGS = 10, 100, 5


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
    with (
        single_threaded_blas(),
        progress_bar(num_warmup + num_samples, "Sampling", progress) as bar,
    ):
        trace = []
        for state in islice(sweeps, num_warmup):
            watched = state.means[..., :_WATCHED_COLUMNS].reshape(len(state.means), -1)
            shapes = covariance.named(state.variances)
            shapes.pop("loadings", None)  # they turn freely
            own = [
                x.reshape(len(watched), -1)
                for x in (covariance.diagonal(state.variances), *shapes.values())
            ]
            some = [x[:, :: -(-x.shape[1] // _WATCHED_SHAPES)] for x in own]
            trace.append(np.hstack([state.weights, watched, *some]))
            bar.update()
        if thin is None:
            most = max(1, _MOST_THINNING // len(task_slices(covariance, len(rows), starts)))
            thin = min(most, _thinning(np.array(trace[num_warmup // 4 :])))
        for number, state in zip(range(num_samples), islice(sweeps, thin - 1, None, thin)):
            for kept, value in zip(draws, state):
                kept[:, number] = value
            bar.update()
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
    parts = [rows.take(part) for part in task_slices(covariance, len(rows), state)]
    tasks = list(zip(map(pieces, parts), rng.spawn(len(parts))))
    every = [piece for own, _ in tasks for piece in own]
    while True:
        state = prior.rest.refreshed(state, every, rng)
        totals = reduce(Totals.merge, map_in_threads(partial(_label, state), tasks))
        state = prior.update(state, totals, rng)
        yield state


def _thinning(trace: np.ndarray) -> int:
    """From the autocorrelation time of the slowest quantity in `trace` (sweep, chain, q)."""
    if len(trace) < _SWEEPS_TO_JUDGE:
        return 1
    centred = trace - trace.mean(axis=0)
    lags = range(1, _WATCHED_LAGS + 1)
    lagged = sum((centred[lag:] * centred[:-lag]).sum(axis=(0, 1)) for lag in lags)
    slowest = np.max(lagged / np.maximum((centred**2).sum(axis=(0, 1)), TINY))
    return max(1, int(np.ceil((1 + 2 * slowest) / _DRAWS_FOR_AN_EFFECTIVE_ONE)))


def _label(state: Clusters, task: tuple[list[Piece], np.random.Generator]) -> Totals:
    pieces, rng = task
    parts = (
        block.totals(state, block.draw_shares(state, counts, rng), rng) for block, counts in pieces
    )
    return reduce(Totals.merge, parts)
