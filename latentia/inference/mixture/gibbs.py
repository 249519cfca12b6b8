"""Gibbs sampling: labels, then weights, means and shapes, each from its exact conditional.

With a `Telescope` the number of components is drawn too, between the labels and the rest.
"""

from collections.abc import Iterator
from functools import partial, reduce
from itertools import cycle, islice
from typing import NamedTuple

import numpy as np
from scipy.special import gammaln

from latentia.data.table import Table
from latentia.data.weights import as_repeated
from latentia.inference.mixture.collapsed import collapsed_step, is_sticky
from latentia.inference.mixture.passes import task_slices
from latentia.inference.mixture.telescoping import Telescope
from latentia.inference.run_length import Pace
from latentia.linalg.arrays import Arrays
from latentia.models.mixture.clusters import Clusters, Totals
from latentia.models.mixture.covariance import Conjugate, Covariance, Piece
from latentia.runtime import (
    map_in_threads,
    progress_bar,
    require_memory,
    single_threaded_blas,
)

DEFAULT_WARMUP = 200
_AIMED_TIME, _MOST_THINNING, _SWEEPS_TO_JUDGE = 2.5, 30, 20
# One sticky row or minor mode makes a short run look far slower than a longer one proves to be.
_MOST_GROWTH = 3.0
_WATCHED_COLUMNS = 10
_COST_OF_COLLAPSING = 3  # in plain sweeps
_SURE, _TURNS = 0.9, 6
_USUAL_COUNT = 3  # that decides on collapsing, if the count is unknown
_COPIES_IN_A_MOVE = 20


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


class GibbsSampler:
    """A `Sampler` given `rows` (n, d), whose parameters are the fields of `Clusters`.

    The chains, one for each of `starts`, are independent but move in step, to share each read of
    the rows. Threads divide the rows, which may have gaps.
    """

    name, n_threads, can_retune = "Gibbs", 1, False
    likely_fault = "The priors are probably far from the scale of the data."

    def __init__(
        self,
        rows: Table,
        starts: Clusters,
        prior: ConjugatePrior,
        covariance: Covariance,
        rng: np.random.Generator,
        progress: bool,
        telescope: Telescope | None = None,
    ) -> None:
        self._sweeps = sweeps_from(rows, starts, prior, covariance, rng, telescope)
        self._last, self._covariance, self._progress = starts, covariance, progress
        n_tasks = len(task_slices(covariance, len(rows), starts))
        most = max(1, _MOST_THINNING // n_tasks**2)
        if _collapses(rows, starts, prior, covariance, telescope):
            most //= _COST_OF_COLLAPSING
        self.pace = Pace(DEFAULT_WARMUP, 1, most, _AIMED_TIME, _MOST_GROWTH)

    @property
    def state(self) -> Arrays:
        """Each chain's last clusters. Everything else is drawn afresh in a sweep."""
        return {name: np.array(part) for name, part in self._last._asdict().items()}

    def warm_up(self, count: int, judged: bool) -> np.ndarray | None:
        last = 3 * count // 4
        if not judged or last < _SWEEPS_TO_JUDGE:
            self.draw(1, count)
            return None
        self.draw(1, count - last)
        return self.watched(self.draw(last, 1)[0])

    def draw(self, count: int, thin: int) -> tuple[Arrays, Arrays]:
        draws: Arrays = {}
        with single_threaded_blas(), progress_bar(count * thin, "Sampling", self._progress) as bar:
            for number in range(count):
                for state in islice(self._sweeps, thin):
                    self._last = state
                    bar.update()
                for name, x in self._kept().items():
                    if not number:
                        draws[name] = np.empty((len(x), count, *x.shape[1:]), x.dtype)
                    draws[name][:, number] = x
        return draws, {}

    def watched(self, parameters: Arrays) -> np.ndarray:
        """Some quantities that no relabelling or rotation changes."""
        (weights, means, variances), form = Clusters(**parameters), self._covariance
        own, lead = form.named(variances), weights.shape[:2]
        some = slice(None, None, -(-means.shape[-1] // _WATCHED_COLUMNS))
        spreads = [form.diagonal(variances), own.get("noise_variances", means[..., :0])]
        parts = [
            weights[..., None],
            means[..., some] ** 2,
            *(np.log(x[..., some]) for x in spreads),
        ]
        watched = np.sort(np.concatenate(parts, axis=-1), axis=2).reshape(*lead, -1)
        if "tail_df" in own:
            watched = np.dstack([watched, np.log(own["tail_df"])])
        # Chains that sit in different modes are no reason to thin.
        centres = watched.mean(axis=1, keepdims=True)
        is_apart = (centres.std(axis=0) > watched.std(axis=1).max(axis=0)).any()
        return watched - centres if is_apart else watched

    def retune(self, is_slow: bool) -> int:
        return 0

    def _kept(self) -> Arrays:
        return self._last._asdict()


def sweeps_from(
    rows: Table,
    state: Clusters,
    prior: ConjugatePrior,
    covariance: Covariance,
    rng: np.random.Generator,
    telescope: Telescope | None = None,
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
    whole, copies = None, []
    if telescope is not None:
        n_bytes = 8 * rows.n_obs * (_COPIES_IN_A_MOVE + len(state.weights)) * len(rows.columns)
        require_memory(n_bytes, "Splitting clusters of these rows", "Pass a sample, or one count.")
        copies = pieces(as_repeated(rows, round(rows.n_obs), 0)) if rows.is_weighted else []
    if _collapses(rows, state, prior, covariance, telescope):
        whole = covariance.block(as_repeated(rows, round(rows.n_obs), 0).values)
    sure = _sure_rows(rows, state, covariance) if telescope is None else np.zeros(0, int)
    turns = [pieces(rows.take(some)) for some in np.array_split(sure, _TURNS) if len(sure)]
    rest = rows.take(np.delete(np.arange(len(rows)), sure)) if len(sure) else rows
    parts = [pieces(rest.take(some)) for some in task_slices(covariance, len(rest), state)]
    every, origin = [piece for own in parts for piece in own], state.means
    held = [_label(state, (own, rng)) for own in turns]  # about `origin`
    generators = rng.spawn(len(parts) + 1)
    for turn in cycle(range(_TURNS)):
        if whole is not None:
            state = collapsed_step(state, whole, prior.rest, rng)
        state = prior.rest.refreshed(state, every, rng)
        if telescope is not None and telescope.is_due():
            blocks = [block for block, _ in copies or every]
            yield (state := telescope.update(*telescope.moved(state, blocks, rng), rng))
            continue
        tasks = zip(parts + turns[turn : turn + 1], generators)
        found = map_in_threads(partial(_label, state), tasks)
        if turns:
            held[turn] = found.pop().about(origin - state.means)
            found.append(reduce(Totals.merge, held).about(state.means - origin))
        state = (telescope or prior).update(state, reduce(Totals.merge, found), rng)
        yield state


def _collapses(
    rows: Table,
    starts: Clusters,
    prior: ConjugatePrior,
    covariance: Covariance,
    telescope: Telescope | None,
) -> bool:
    """Whether sweeps have a `collapsed_step`, which holds all rows' residuals at once."""
    is_small = len(task_slices(covariance, round(rows.n_obs), starts)) == 1
    k = starts.weights.shape[-1] if telescope is None else min(telescope.most, _USUAL_COUNT)
    return is_small and is_sticky(prior.rest, rows.n_obs, k)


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


def _label(state: Clusters, task: tuple[list[Piece], np.random.Generator]) -> Totals:
    pieces, rng = task
    parts = (block.draw_totals(state, counts, rng) for block, counts in pieces)
    return reduce(Totals.merge, parts)
