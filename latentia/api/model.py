"""What the model objects share: the checks on their options, K-fold and prior checks."""

from dataclasses import replace
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from latentia.api.counting import Counting
from latentia.checks.findings import Finding, announced, note, warning
from latentia.checks.predictive import CHECKED_ROWS, compare_statistics, table_statistics
from latentia.data.blockwise import located
from latentia.data.folds import Fold, Folds, Split, has_known_answers, split
from latentia.data.keep_codes import takes_keep_codes
from latentia.data.scatter import Scatter
from latentia.data.sources import Rows, in_memory
from latentia.data.table import Data, Table
from latentia.data.weights import Weights, as_repeated, counted_rows
from latentia.errors import check_choice, check_count, collected_warnings, listing
from latentia.results.elpd import Elpd, weights_of
from latentia.results.model_fit import ModelFit, n_variables, replicated
from latentia.runtime import (
    counted_off,
    progress_bar,
    require_memory,
    shows_progress,
    usable_memory,
)
from latentia.views import view_of

DEFAULT_DRAWS = 1_000
DEFAULT_LEARNING_RATE = 0.05
DEFAULT_MAX_STEPS = 50_000
_DEFAULT_DRAW_BYTES = 2_600 * 2**20
_FEWEST_DEFAULT_DRAWS = 25


class Model:
    """A family's model objects are frozen dataclasses with `fit_ml`, `fit_mcmc` and `fit_svi`."""

    def _prior_fit(self, table: Table, n_draws: int, seed: int) -> ModelFit:
        """A fit whose parameters are `n_draws` draws from the prior that `table` would get."""
        raise NotImplementedError

    def _counting(self, source: Rows | Scatter, seed: int, data: Data) -> Counting:
        """What `select` needs in order to try other counts on `source`, which came of `data`."""
        raise NotImplementedError

    @classmethod
    def _variants(cls, options: dict[str, Any]) -> dict[str, dict[str, Any]]:
        """The options of each model that `select` tries at every count, by name."""
        return {"": options}

    def _in_numbers(self, data: Data) -> Data:
        """With any answers in words as numbers."""
        return data

    def _used_columns(self, data: Data, method: str, weights: Weights | None) -> Table:
        return in_memory(data, method, weights=weights)

    def _folds(self, table: Table, folds: Folds, seed: int, kept: np.ndarray | None) -> Split:
        return split(table, folds, seed, kept)

    def _training_rows(self, table: Table, fold: Fold) -> Table:
        return replace(table.take(fold.train), weights=fold.train_counts)

    def _held_out_scores(self, fit: ModelFit, table: Table, rows: np.ndarray) -> np.ndarray:
        return np.asarray(fit.score_samples(table.take(rows)))

    @shows_progress("Folds")
    @takes_keep_codes
    def cross_validate(
        self,
        data: Data,
        method: Literal["ml", "mcmc", "svi", "wls"] = "ml",
        *,
        folds: Folds = 10,
        weights: Weights | None = None,
        seed: int = 0,
        progress: bool = True,
        keep_codes: bool = False,
        **options: object,
    ) -> Elpd:
        """Held-out elpd: each test row's log density under a fit to its fold's training rows.

        Results of the same folds (for a count, the same `seed`) can be compared. A row that no fold
        tests is left out, and one that several test gets the mean of its scores.

        A series looks forward only. A count of folds divides its later half into runs; each is
        scored one step ahead, under a fit to all the rows before it.

        Args:
            data: the rows (n, p).
            method: the fit, which is "ml", "mcmc", "svi" or "wls".
            folds: a count of random folds, a splitter such as scikit-learn's `TimeSeriesSplit`, or
                (train, test) pairs of row positions.
            weights: counts (n,), or the name of their column. Random folds share out a row's
                copies.
            seed: of the random numbers.
            progress: show a bar if it takes long.
            keep_codes: take numbers that look like codes for missing, such as -99, as values.
            options: these go to the fit.
        """
        name = f"fit_{check_choice('method', method, ('ml', 'mcmc', 'svi', 'wls'))}"
        if not hasattr(self, name):
            raise ValueError(f"{type(self).__name__} has no {name}.")
        table = self._used_columns(data, "cross_validate", weights)
        kept = None if weights is None else counted_rows(data, weights)
        plan = self._folds(table, folds, seed, kept)
        totals, times, troubled = np.zeros(len(table)), np.zeros(len(table)), []
        unscored = np.zeros(len(table), bool)
        with progress_bar(len(plan.folds), "Folds") as bar:
            for number, fold in enumerate(plan.folds, 1):
                train = self._training_rows(table, fold)
                test = replace(table.take(fold.test), weights=fold.test_counts)
                with collected_warnings(), located(f"fold {number} of {len(plan.folds)}"):
                    fit = getattr(self, name)(train, seed=seed, **options)
                    known = has_known_answers(test, view_of(fit).data.items)
                    scores = self._held_out_scores(fit, table, fold.test[known])
                np.add.at(totals, fold.test[known], test.counts[known] * scores)
                np.add.at(times, fold.test[known], test.counts[known])
                unscored[fold.test[~known]] = True
                troubled += [found for found in fit.findings if found.severity != "note"][:1]
                bar.update()
        findings = [
            warning(
                "troubled_folds",
                first.area,
                f"The fit warned in {len(troubled)} of {len(plan.folds)} folds, first: "
                f"{first.text}",
                first.subjects,
            )
            for first in troubled[:1]
        ]
        tested = times > 0
        if len(left_out := table.index[unscored & ~tested]):
            text = (
                f"Row {listing(left_out)} is left out of elpd: it has an answer that no training "
                "row of its fold gave. Merge so rare an answer with a neighbour to score it."
            )
            findings.append(warning("unscored_rows", "data", text, left_out))
        pointwise = pd.Series(totals[tested] / times[tested], table.index[tested], name="elpd_i")
        fingerprint = table.take_columns(range(n_variables(fit))).without_empty_rows().fingerprint
        counts = weights_of(table.take(tested))
        found = Elpd(plan.label, pointwise, fingerprint, findings=findings, weights=counts)
        found = replace(found, _items=view_of(fit).data.item_labels)
        return announced(found)

    @shows_progress("Prior check")
    @takes_keep_codes
    def prior_predictive_check(
        self,
        data: Data,
        n_draws: int = 200,
        seed: int = 0,
        *,
        weights: Weights | None = None,
        progress: bool = True,
        keep_codes: bool = False,
    ) -> pd.DataFrame:
        """Set plain features of the data beside those of tables simulated from the prior.

        `p_value` is P(simulated >= observed); near 0 or 1, the prior all but rules the data out.

        Args:
            data: the rows (n, p).
            n_draws: the number of simulated tables.
            seed: of the random numbers.
            weights: counts (n,), or the name of their column.
            progress: show a bar if it takes long.
            keep_codes: take numbers that look like codes for missing, such as -99, as values.
        """
        table = self._used_columns(data, "prior_predictive_check", weights).without_empty_rows()
        prior = self._prior_fit(table, check_count("n_draws", n_draws), seed)
        values, rng = as_repeated(table, CHECKED_ROWS, seed).values, np.random.default_rng(seed)
        p = n_variables(prior)  # any predictors and a column of groups follow them
        values = values[:, :p]
        simulated = [
            table_statistics(replicated(prior, number, len(values), rng)[:, :p], values)
            for number in counted_off(range(n_draws), "Prior check")
        ]
        return compare_statistics([table_statistics(values, values)] * n_draws, simulated)


def counting_of(model: Model, source: Rows | Scatter, seed: int, data: Data) -> Counting:
    return model._counting(source, seed, data)


def folds_of(model: Model, table: Table, folds: Folds, seed: int, kept: np.ndarray | None) -> Split:
    return model._folds(table, folds, seed, kept)


def variants_of(family: type[Model], options: dict[str, Any]) -> dict[str, dict[str, Any]]:
    return family._variants(options)


def in_numbers_for(model: Model, data: Data) -> Data:
    return model._in_numbers(data)


class Sampling(NamedTuple):
    """The options of `fit_mcmc`. None leaves the choice to the sampler."""

    sampler: str
    num_chains: int
    num_samples: int | None
    num_warmup: int | None
    thin: int | None
    target_accept: float | None

    def checked(self, sweeps: tuple[str, ...] = ("gibbs",)) -> "Sampling":
        """`sweeps` are the family's own samplers."""
        check_choice("sampler", self.sampler, ("auto", *sweeps, "nuts"))
        check_count("num_chains", self.num_chains)
        for name, least in (("num_samples", 1), ("num_warmup", 0), ("thin", 1)):
            if getattr(self, name) is not None:
                check_count(name, getattr(self, name), least)
        if self.target_accept is None:
            return self
        if not 0 < self.target_accept < 1:
            raise ValueError(f"target_accept must be between 0 and 1, not {self.target_accept!r}.")
        if self.sampler in sweeps:
            raise ValueError(
                f"target_accept is an option of NUTS, not of sampler={self.sampler!r}."
            )
        return self._replace(sampler="nuts")


def check_svi_options(batch_size: int | None, learning_rate: float, max_steps: int) -> None:
    if batch_size is not None:
        check_count("batch_size", batch_size)
    check_count("max_steps", max_steps)
    if not 0 < learning_rate < np.inf:
        raise ValueError(f"learning_rate must be positive, not {learning_rate!r}.")


def draws_to_keep(
    requested: int | None, num_chains: int, numbers_a_draw: int, default: int = DEFAULT_DRAWS
) -> tuple[int, list[Finding]]:
    """Draws for each chain, and a warning if a very large model gets fewer than the default."""
    draw_bytes = 8 * num_chains * numbers_a_draw
    count, findings = default, []
    if requested is not None:
        count = check_count("num_samples", requested)
    elif default * draw_bytes > (room := min(_DEFAULT_DRAW_BYTES, usable_memory() / 2.2)):
        count = max(_FEWEST_DEFAULT_DRAWS, int(room // draw_bytes))
        findings.append(
            (warning if count < default / 2 else note)(
                "fewer_draws",
                "sampling",
                f"Only {count:,} draws a chain are kept, since {default:,} would take "
                f"{default * draw_bytes / 2**30:.1f} GiB. post.extend(num_samples) draws more.",
            )
        )
    require_memory(
        2 * count * draw_bytes,
        f"Keeping {num_chains * count:,} draws of {numbers_a_draw:,} parameters",
        "Lower num_samples (and raise thin), or use fit_ml.",
    )
    return count, findings
