"""What every Bayesian fit has, whatever its family: summaries, diagnostics and LOO."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Self, TypeVar

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from latentia.checks.diagnosis import (
    MIXING_CODES,
    MOST_MONITORED,
    Diagnosis,
    Lengths,
    Monitored,
    convergence_table,
    mixing_findings,
    variational_findings,
)
from latentia.checks.findings import Finding, announced, note
from latentia.checks.guide import GuideCheck, check_guide
from latentia.checks.predictive import CHECKED_ROWS, PredictiveCheck, compare_statistics
from latentia.data.columns import Columns
from latentia.data.keep_codes import takes_keep_codes
from latentia.data.table import BLOCK_CELLS, Data, Table
from latentia.data.weights import as_repeated
from latentia.errors import DataError, check_count, listing
from latentia.inference.chains import GUIDE_RATIO
from latentia.results.elpd import Elpd, Pointwise, psis_loo
from latentia.results.export import Exportable
from latentia.results.model_fit import (
    Aggregate,
    Labelled,
)
from latentia.results.result import with_scales
from latentia.runtime import (
    map_blocks,
    map_in_threads,
    progress_bar,
    shows_progress,
    slices,
)
from latentia.views import Sampling, Tables, View

_MOST_LISTED = 5_000
_MOST_REPLICATES, _CELLS_FOR_THREADS = 8, 20_000  # at a time
_ENGINES = {
    "gibbs": "Gibbs sampler",
    "hmc": "Hamiltonian Monte Carlo",
    "nuts": "NUTS",
    "svi": "variational posterior",
    "own": "your own run",
}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Posterior(Exportable):
    """Estimates are posterior means of aligned draws, and predictions average over the draws."""

    losses: np.ndarray | None = None  # SVI's, at each step
    _settled: bool = True  # whether SVI's stopping rule was met
    _convergence: pd.DataFrame | None = None  # filled in by `diagnosed`

    @property
    def converged(self) -> bool:
        """Whether the engine did its job; `diagnose()` also judges the model."""
        return self.diagnose().sampled

    def diagnose(self) -> Diagnosis:
        """Three verdicts, `.sampled`, `.identified` and `.fits`; `.ok` if all pass; `.reasons`."""
        assert self._convergence is not None
        return Diagnosis(self.findings, self._convergence, self._divergences)

    @shows_progress("Summarising")
    def summary(self, prob: float = 0.9) -> pd.DataFrame:
        """The mean, sd and central interval of probability `prob` of every parameter.

        All are in the data's units.
        """
        frames = {}
        for name, values in self._draws.items():
            if values.size:
                flat = values.reshape(self._n_draws, -1)
                lower, upper = central_interval(flat, prob)
                frames[name] = pd.DataFrame(
                    {"mean": flat.mean(0), "sd": flat.std(0), "lower": lower, "upper": upper},
                    index=[self._label(name, entry) for entry in range(flat.shape[1])],
                )
        return with_scales(pd.concat(frames.values()), "In the data's units, not standardised.")

    @shows_progress("Intervals")
    def interval(self, name: str, prob: float = 0.9) -> tuple[Labelled, Labelled]:
        """The lower and upper ends of a central interval, each labelled like the estimate.

        Args:
            name: the estimate's, such as "loadings".
            prob: the probability between the ends.
        """
        lower, upper = self._ends(name, prob)
        return self._labelled(name, lower), self._labelled(name, upper)

    @shows_progress("Drawing factors")
    @takes_keep_codes
    def latent_draws(
        self, X: Data, n_draws: int = 100, seed: int = 0, *, keep_codes: bool = False
    ) -> np.ndarray:
        """Draws of z ~ p(z | x, theta), with a draw of the parameters theta for each table of z.

        Repeat an analysis on each, and its spread carries both uncertainties. The parameters' draws
        are evenly spaced in `draws`, chain after chain; asked for as many, they match one to one.
        In a mixture of factor models, a row's z is on the axes of its cluster in `label_draws`
        with the same arguments.

        Args:
            X: (n, p) rows, with any gaps.
            n_draws: how many tables of z.
            seed: of the random numbers.
            keep_codes: take numbers that look like codes for missing, such as -99, as values.

        Returns:
            (n_draws, n, q), with the factors ordered, signed and rotated as in `loadings`.
        """
        return self._latent_draws(X, *self._spaced_draws(n_draws, seed))

    @shows_progress("Drawing labels")
    @takes_keep_codes
    def label_draws(
        self, X: Data, n_draws: int = 100, seed: int = 0, *, keep_codes: bool = False
    ) -> np.ndarray:
        """Draws of c ~ p(c | x, theta), with a draw of the parameters theta for each labelling.

        Args:
            X: the rows (n, p).
            n_draws: how many to draw.
            seed: of the random numbers.
            keep_codes: take numbers that look like codes for missing, such as -99, as values.

        Returns:
            (n_draws, n) integers, which number the clusters as `weights` and `means` do.
        """
        return self._label_draws(X, *self._spaced_draws(n_draws, seed))

    @shows_progress("LOO")
    def loo(self, subsample: int | None = None, seed: int = 0, *, progress: bool = True) -> Elpd:
        """PSIS-LOO: elpd = sum_i log p(x_i | x_-i), with z or the label integrated out.

        Args:
            subsample: a number of random rows on which it is exact. It is estimated for the rest,
                and `subsampling_se` is the error that this adds. A table of more than 10,000 rows
                is subsampled by default.
            seed: of the random numbers.
            progress: show a bar if it takes long.
        """
        found = psis_loo(self._pointwise(), subsample, seed, approximate=self.sampler == "svi")
        return announced(replace(found, _items=self._training().item_labels))

    @shows_progress("Checking the guide")
    def check_guide(self) -> GuideCheck:
        """Judge SVI's approximation by the Pareto k of p(theta, x) / guide(theta) over its draws.

        It costs a pass over the rows for each draw. `.ok` is true for a k of at most 0.7.
        """
        if GUIDE_RATIO not in self._stats:
            raise ValueError(
                "check_guide is for a fit by fit_svi; one saved in format 1 must be made again. "
                "For fit_mcmc, use diagnose()."
            )
        totals = self._kept_or("log_likelihoods", self._log_likelihoods)
        return announced(check_guide(totals + self._stats[GUIDE_RATIO].ravel()))

    def predictive_check(
        self, n_draws: int = 200, seed: int = 0, *, progress: bool = True
    ) -> PredictiveCheck:
        """Set discrepancies T(x, theta) of the data beside those of replicated tables.

        `p_value` is P(T(replicate) >= T(data)); near 0 or 1, the model misses that feature.

        Args:
            n_draws: the number of replicated tables.
            seed: of the random numbers.
            progress: show a bar if it takes long.
        """
        values = as_repeated(self._rows("predictive_check"), CHECKED_ROWS, seed).values
        rng = np.random.default_rng(seed)
        numbers = rng.integers(self._n_draws, size=check_count("n_draws", n_draws))
        gaps = np.isnan(values)
        statistics: list[dict[str, float]] = []
        # Threads gain nothing on small tables, whose work is all in Python, and large ones
        # would each hold their own copies.
        mapped = map_in_threads if _CELLS_FOR_THREADS <= values.size <= BLOCK_CELLS else map
        with progress_bar(len(numbers), "Predictive check", progress) as bar:
            for some in slices(len(numbers), min(_MOST_REPLICATES, BLOCK_CELLS // values.size)):
                tables = []
                for draw in map(self._draw, numbers[some]):
                    replicate = self._complete(draw, np.full(values.shape, np.nan), rng)
                    replicate[gaps] = np.nan
                    tables += [(draw, values), (draw, replicate)]
                statistics += mapped(lambda pair: self._check_statistics(*pair), tables)
                bar.update(len(tables) // 2)
        return compare_statistics(statistics[::2], statistics[1::2])

    @property
    def _divergences(self) -> int | None:
        if self.sampler == "own" and "diverging" not in self._stats:
            return None
        return int(np.sum(self._stats.get("diverging", 0)))

    def _aggregates(self, rows: Table) -> dict[str, Aggregate]:
        aggregates = super()._aggregates(rows)
        if GUIDE_RATIO in self._stats:
            work = rows.values.size * self._n_draws
            aggregates["log_likelihoods"] = Aggregate(self._log_likelihoods, work)
        return aggregates

    def _spaced_draws(self, count: int, seed: int) -> tuple[np.ndarray, np.random.Generator]:
        """The numbers of `count` evenly spaced draws, from a random start."""
        count, rng = check_count("n_draws", count), np.random.default_rng(seed)
        return (np.arange(count) * self._n_draws + rng.integers(self._n_draws)) // count, rng

    def _latent_draws(self, X: Data, numbers: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """(draw, n, q), under the draws of those `numbers`."""
        raise ValueError(
            f"latent_draws needs factors, and this model ({self._model_name()}) has none. A "
            "mixture has label_draws, and missing cells have impute_draws."
        )

    def _label_draws(self, X: Data, numbers: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """(draw, n), likewise."""
        raise ValueError(
            f"label_draws needs a mixture, and this model ({self._model_name()}) has no clusters. "
            "Factors have latent_draws."
        )

    def _pointwise(self) -> Pointwise:
        at_mean = {name: values[None] for name, values in self._means.items()}
        rows = self._rows("LOO")
        return Pointwise(
            rows,
            rows.values,
            self._n_draws,
            partial(self._log_densities, self._draws),
            partial(self._log_densities, at_mean),
            partial(self._in_blocks, label="LOO"),
        )

    def _diagnosed(self) -> Self:
        table = convergence_table({} if self.sampler == "svi" else self._monitored())
        kept = {found.text: found for found in self.findings if found.code not in MIXING_CODES}
        fresh = {found.text: found for found in [*self._findings(), *self._engine_findings(table)]}
        return replace(self, _convergence=table, findings=list((kept | fresh).values()))

    def _engine_findings(self, table: pd.DataFrame) -> list[Finding]:
        if self.sampler == "svi":
            return variational_findings(self._settled)
        chains, count = next(iter(self._parameters.values())).shape[:2]
        has_rivals = any(found.code == "rival_modes" for found in self.findings)
        lengths = Lengths(chains, count, self._continuation is not None, has_rivals)
        found = mixing_findings(table, self._divergences, lengths)
        if any(values[0].size > MOST_MONITORED for values in self._draws.values()):
            text = f"R-hat and ESS cover {MOST_MONITORED:,} entries of each large parameter."
            found.append(note("partly_monitored", "sampling", text))
        return found

    def _monitored(self) -> dict[str, Monitored]:
        """The quantities to check. A family adds those that alignment cannot flatter."""
        groups = {}
        for name, values in self._parameters.items():
            size = values[0, 0].size
            flat = values.reshape(*values.shape[:2], size)
            entries = np.arange(size)
            if size > MOST_MONITORED:
                entries = np.random.default_rng(0).choice(size, MOST_MONITORED, replace=False)
                flat = flat[..., entries]
            groups[name] = Monitored(flat, partial(self._chosen_label, name, entries))
        return groups

    def _chosen_label(self, name: str, entries: np.ndarray, position: int) -> str:
        return self._label(name, entries[position])

    def _label(self, name: str, entry: int) -> str:
        at = np.unravel_index(entry, self._parameters[name].shape[2:])
        axes = [self._axes[dim] for dim in self._dims[name]]
        return f"{name}[{', '.join(str(axis[i]) for axis, i in zip(axes, at))}]" if axes else name

    def _ends(self, name: str, prob: float) -> np.ndarray:
        return central_interval(self._draws_of(name), prob)

    def _log_likelihoods(self) -> np.ndarray:
        """(draw,), of all the training rows."""
        rows = self._rows("check_guide")
        blocks = slices(len(rows), 2**21 // self._n_draws)
        totals = map_blocks(
            lambda some: self._log_densities(self._draws, rows.values[some]) @ rows.counts[some],
            blocks,
            "Rows",
        )
        return np.sum(totals, axis=0)

    def _engine_name(self) -> str:
        return _ENGINES[self.sampler]

    def _facts(self) -> list[str]:
        return [*super()._facts(), f"{self._how}."]

    def __view__(self) -> View:
        view = super().__view__()
        priors = pd.Series(self.priors, dtype=object).to_frame("prior")
        return replace(
            view,
            specification={**view.specification, "Priors": priors},
            appendix=self._all_parameters,
            sampling=Sampling(
                self.diagnose(), self.predictive_check, self.losses, self._settled, self._how
            ),
        )

    def _all_parameters(self) -> Tables:
        if sum(draws[0].size for draws in self._draws.values()) > _MOST_LISTED:
            return {}
        return {"All parameters in the data's units, with 90% intervals": self.summary()}

    def _json(self) -> dict[str, object]:
        verdicts = ("ok", "sampled", "identified", "fits")
        names = (*verdicts, "reasons", "notes", "max_rhat", "min_ess", "divergences")
        return {
            "n_obs": self.n_obs,
            "sampler": self.sampler,
            "converged": self.converged,
            **super()._json(),
            "diagnosis": {name: getattr(self.diagnose(), name) for name in names},
        }


Sampled = TypeVar("Sampled", bound=Posterior)


def diagnosed(posterior: Sampled) -> Sampled:
    """With the checks of its draws and its model among its findings. Every posterior needs it."""
    return posterior._diagnosed()


def portfolio_weights(w: ArrayLike | Mapping[str, float], columns: Columns) -> np.ndarray:
    """(p,), in the order of `columns`."""
    if isinstance(w, Mapping | pd.Series):
        named = pd.Series(w)
        if set(named.index) != set(columns.labels):
            odd = listing(set(named.index) ^ set(columns.labels))
            raise DataError(f"w must name each column once, and differs from them in {odd}.")
        w = named.loc[list(columns.labels)]
    held = np.asarray(w, float)
    if held.shape != (len(columns),) or not np.isfinite(held).all():
        raise DataError(
            f"w must hold a finite number for each of the {len(columns):,} columns; "
            f"got shape {held.shape}."
        )
    return held


def central_interval(draws: np.ndarray, prob: float) -> np.ndarray:
    """The two ends, (2, ...), for draws along the first axis."""
    if not 0 < prob < 1:
        raise ValueError(f"prob must be between 0 and 1, not {prob!r}.")
    flat, tails = draws.reshape(len(draws), -1), [(1 - prob) / 2, (1 + prob) / 2]
    blocks = slices(flat.shape[1], 2**20 // len(flat)) or [slice(0)]
    ends = map_in_threads(lambda block: np.quantile(flat[:, block], tails, axis=0), blocks)
    return np.hstack(ends).reshape(2, *draws.shape[1:])
