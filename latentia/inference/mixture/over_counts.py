"""The Gibbs sampler with an unknown number of components: its starts, and what it keeps."""

from functools import partial

import numpy as np

from latentia.data.table import Table
from latentia.data.weights import as_repeated
from latentia.inference.chains import Run
from latentia.inference.mixture.gibbs import ConjugatePrior, GibbsSampler, sweeps_from
from latentia.inference.mixture.partitions import by_kmeans
from latentia.inference.mixture.passes import work_of_pass
from latentia.inference.mixture.problem import Problem
from latentia.inference.mixture.telescoping import Telescope, widened
from latentia.linalg.arrays import Arrays
from latentia.models.mixture.clusters import Block, Clusters, indicators
from latentia.runtime import slices

_WARMUP = 500
# A count is slower than any parameter. Past this, only a run that fails its check is made longer.
_MOST_THINNING = 8
_ROWS_FOR_STARTS, _STEPS_FOR_STARTS = 2_000, 10
_MOST_RUNS, _FEWEST_DRAWS_A_RUN = 8, 100
_WORK_OF_RUNS = 2**19  # in a pass of one component in every run
_WATCHED_ROWS, _DRAWS_AT_ONCE = 24, 250


class CountSampler(GibbsSampler):
    """Its parameters gain `COUNTS`. Chains start at different counts, and branch once warm."""

    def __init__(
        self, rows: Table, problem: Problem, prior: ConjugatePrior, counts: range, run: Run
    ) -> None:
        rng, form = np.random.default_rng([run.seed, 1]), problem.covariance
        self._telescope = telescope = Telescope(counts, rows.n_obs, *prior, form)
        if run.resume is None:
            starts = _starts(problem, prior, starting_counts(counts, run.num_chains), rng)
            work = work_of_pass(form, round(rows.n_obs), len(rows.columns), run.num_chains)
            most = min(_WORK_OF_RUNS // work, run.num_samples // _FEWEST_DRAWS_A_RUN)
            self.runs = int(np.clip(most, 1, _MOST_RUNS))
        else:
            starts = Clusters(*(run.resume[name] for name in Clusters._fields))
            telescope.end_warm_up(run.resume)
            self.runs = len(starts.weights) // run.num_chains
        super().__init__(rows, starts, prior, form, rng, run.progress, telescope)
        self._sweeps_from = partial(sweeps_from, rows, prior=prior, covariance=form, rng=rng)
        self._watched = form.block(watched_rows(rows))
        most = min(self.pace.most_thinning, _MOST_THINNING)
        self.pace = self.pace._replace(warmup=_WARMUP, most_thinning=most)

    @property
    def state(self) -> Arrays:
        return super().state | self._telescope.state

    def warm_up(self, count: int, judged: bool) -> np.ndarray | None:
        watched = super().warm_up(count, judged)
        self._telescope.end_warm_up()
        self._last = Clusters(*(part.repeat(self.runs, axis=0) for part in self._last))
        self._sweeps = self._sweeps_from(self._last, telescope=self._telescope)
        return watched

    def watched(self, parameters: Arrays) -> np.ndarray:
        clusters = Clusters(*(parameters[name] for name in Clusters._fields))
        return label_free(clusters, parameters["n_clusters"], self._watched)

    def _kept(self) -> Arrays:
        counts = {
            "n_components": np.count_nonzero(self._last.weights, axis=1),
            "n_clusters": self._telescope.n_clusters,
        }
        return widened(self._last, self._telescope.most)._asdict() | counts


def starting_counts(counts: range, num_chains: int) -> np.ndarray:
    """From one end of the range to the other, so that chains agree only if they mix."""
    return np.array(counts)[np.linspace(len(counts) - 1, 0, num_chains).round().astype(int)]


def watched_rows(rows: Table) -> np.ndarray:
    return rows.values[:: -(-len(rows) // _WATCHED_ROWS)]


def label_free(draws: Clusters, n_clusters: np.ndarray, block: Block) -> np.ndarray:
    """(chain, draw, 2 + m): the number of clusters, the largest weight, and rows' log densities.

    R-hat and ESS go by ranks, so ties are broken at random. An ESS of 400 then leaves each count's
    probability an error of about 0.03 at most, however rare that count is.
    """
    jitter = np.random.default_rng(0).random((2, *n_clusters.shape))
    used = slice(np.count_nonzero(draws.weights.any(axis=(0, 1))))
    densities = [
        block.memberships(Clusters(*(part[:, some, used] for part in draws)))[1]
        for some in slices(n_clusters.shape[1], _DRAWS_AT_ONCE // len(n_clusters))
    ]
    largest = draws.weights.max(axis=-1) + 1e-9 * jitter[1]
    return np.dstack([n_clusters + jitter[0], largest, np.concatenate(densities, axis=1)])


def _starts(
    problem: Problem, prior: ConjugatePrior, counts: np.ndarray, rng: np.random.Generator
) -> Clusters:
    """For each chain, the clusters of a partition by k-means into one of `counts` parts."""
    form, values = problem.covariance, as_repeated(problem.sample, _ROWS_FOR_STARTS, 0).values
    points = np.where(np.isnan(values), problem.filled_sample.mean(axis=0), values)
    counts = counts.clip(max=len(np.unique(points, axis=0)))
    labels = np.array([by_kmeans(points, k, rng, n_starts=3) for k in counts])
    shares, block = indicators(labels, counts.max()), form.block(values)
    sizes = shares.sum(axis=-1)
    means = shares @ points / np.maximum(sizes, 1)[..., None]
    spreads = np.full(sizes.shape, max(points.var(axis=0).mean(), problem.floor))
    state = Clusters(sizes / len(points), means, form.spheres(spreads, points.shape[1]))
    for _ in range(_STEPS_FOR_STARTS):
        state = prior.rest.update(state, block.totals(state, shares, rng), rng, sizes > 0)
    return state
