"""Gibbs sampling: labels, then weights, means and variances, each from its exact conditional."""

from collections.abc import Iterator
from functools import partial, reduce
from itertools import islice
from typing import NamedTuple

import numpy as np

from latentia.errors import counted
from latentia.inference.mixture.passes import task_slices
from latentia.models.mixture.clusters import TINY, Block, Clusters, Totals, indicators
from latentia.runtime import map_in_threads, progress_bar, single_threaded_blas

DEFAULT_WARMUP = 200
# Left to itself, the sampler thins until about this many draws are worth one independent draw.
_DRAWS_FOR_AN_EFFECTIVE_ONE, _MOST_THINNING, _SWEEPS_TO_JUDGE = 2.0, 10, 20
_WATCHED_COLUMNS, _WATCHED_LAGS = 10, 5


class ConjugatePrior(NamedTuple):
    """w ~ Dirichlet(concentration), mu_cj ~ N(center_j, spread_j^2), s_c^2 ~ IG(shape, rate)."""

    concentration: float
    center: np.ndarray  # (d,)
    spread: np.ndarray  # (d,)
    shape: float
    rate: float


def run_gibbs(
    rows: np.ndarray,
    starts: Clusters,
    prior: ConjugatePrior,
    shared_variance: bool,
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
    sweeps = _sweeps(rows, starts, prior, shared_variance, rng)
    draws = Clusters(*(np.empty((len(part), num_samples, *part.shape[1:])) for part in starts))
    with (
        single_threaded_blas(),
        progress_bar(num_warmup + num_samples, "Sampling", progress) as bar,
    ):
        trace = []
        for state in islice(sweeps, num_warmup):
            watched = state.means[..., :_WATCHED_COLUMNS].reshape(len(state.means), -1)
            trace.append(np.hstack([state.weights, np.log(state.variances), watched]))
            bar.update()
        if thin is None:
            most = max(1, _MOST_THINNING // len(task_slices(len(rows), starts)))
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


def _sweeps(
    rows: np.ndarray,
    state: Clusters,
    prior: ConjugatePrior,
    shared_variance: bool,
    rng: np.random.Generator,
) -> Iterator[Clusters]:
    parts = [rows[part] for part in task_slices(len(rows), state)]
    tasks = [
        ([Block(part[piece]) for piece in state.block_slices(len(part))], own_rng)
        for part, own_rng in zip(parts, rng.spawn(len(parts)))
    ]
    while True:
        totals = reduce(Totals.merge, map_in_threads(partial(_label, state), tasks))
        state = draw_parameters(state, totals, prior, shared_variance, rng)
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


def draw_parameters(
    state: Clusters,
    totals: Totals,
    prior: ConjugatePrior,
    shared_variance: bool,
    rng: np.random.Generator,
) -> Clusters:
    """Weights and means given the labels and variances, then variances given the means."""
    variances = state.variances[..., None]
    precision = totals.cells / variances + prior.spread**-2
    pull = totals.residuals / variances + (prior.center - state.means) / prior.spread**2
    move = (pull + rng.standard_normal(pull.shape) * np.sqrt(precision)) / precision

    squares, n_cells = totals.squares_after(move), totals.n_cells
    if shared_variance:
        squares, n_cells = squares.sum(-1, keepdims=True), n_cells.sum(-1, keepdims=True)
    # A vague prior on an empty cluster can give a gamma variate of exactly zero.
    gamma = np.maximum(rng.standard_gamma(prior.shape + n_cells / 2), 1e-100)
    drawn = (prior.rate + squares / 2) / gamma
    weights = np.maximum(rng.standard_gamma(prior.concentration + totals.counts), TINY)
    return Clusters(
        weights / weights.sum(axis=-1, keepdims=True),
        state.means + move,
        np.broadcast_to(drawn, weights.shape),
    )


def _label(state: Clusters, task: tuple[list[Block], np.random.Generator]) -> Totals:
    blocks, rng = task

    def totals(block: Block) -> Totals:
        labels = block.draw_labels(state, rng)
        return block.totals(state, indicators(labels, state.weights.shape[-1]))

    return reduce(Totals.merge, map(totals, blocks))
