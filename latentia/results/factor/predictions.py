"""What a factor model says of rows: their scores, densities and missing cells."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import numpy as np
import pandas as pd

from latentia.checks.data import require_centred
from latentia.data.blockwise import Blockwise
from latentia.data.groups import Grouping, is_held
from latentia.data.keep_codes import takes_keep_codes
from latentia.data.scaling import Scaling
from latentia.data.scatter import Scatter
from latentia.data.sources import Rows, as_source, map_rows
from latentia.data.table import Data, Label, Table, as_cells, columns_of
from latentia.errors import (
    DataError,
    check_choice,
    counted,
)
from latentia.inference.factor import alignment
from latentia.models.factor.refusals import REFUSALS
from latentia.models.gaussian import Gaussian
from latentia.results.factor.conditionals import Conditionals
from latentia.results.factor.group_model import GroupModel
from latentia.results.factor.grouped_conditionals import GroupedConditionals
from latentia.results.factor.parameters import FactorParameters
from latentia.results.model_fit import Arrays, Labelled

_DRAWS_TO_SCORE_ITEMS = 250


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class FactorPredictions(FactorParameters):
    """The methods of a `FactorFit` that take or make rows."""

    @takes_keep_codes
    def latent(self, X: Data, *, keep_codes: bool = False) -> Gaussian:
        """z given each row of X (n, p): V = (Phi^-1 + L' Psi^-1 L)^-1, mean V L' Psi^-1 (x - mean).

        `.mean` is (n, q). `.covariance` is the (q, q) frame V if all rows share it. With gaps,
        groups, items, Student rows or a posterior (whose uncertainty it includes), it is an array
        (n, q, q).

        Args:
            X: the rows (n, p).
            keep_codes: take numbers that look like codes for missing, such as -99, as values.
        """
        self._require_factors()
        table = self._conform(X, "latent")
        factors = self._axes["factor"]
        moments = self._in_blocks(self._scorer.latent_moments, table.values)
        mean = pd.DataFrame(moments[:, 0], index=table.index, columns=factors)
        is_one_gaussian = not (self._group_labels or self._pairs or self._is_student)
        if self._n_draws > 1 or table.has_gaps or not is_one_gaussian:
            return Gaussian(mean, moments[:, 1:])
        return Gaussian(mean, pd.DataFrame(moments[0, 1:], index=factors, columns=factors))

    @takes_keep_codes
    def transform(
        self,
        X: Data,
        method: Literal["regression", "bartlett"] = "regression",
        *,
        keep_codes: bool = False,
    ) -> pd.DataFrame:
        """Factor scores (n, q) of the rows X (n, p), from their observed cells.

        Args:
            X: the rows (n, p).
            method: "regression" is E[z | x]. "bartlett" is (L' Psi^-1 L)^-1 L' Psi^-1 (x - mean),
                which is unbiased for z, and leaves out any factor that only other factors measure.
            keep_codes: take numbers that look like codes for missing, such as -99, as values.
        """
        self._require_factors()
        factors = self._axes["factor"]
        if check_choice("method", method, ("regression", "bartlett")) == "regression":
            return self._map_rows(X, self._regression_scores, factors)
        if self._pairs:
            raise REFUSALS["bartlett_items"].error()
        return self._map_rows(X, self._bartlett_scores, factors[self._has_indicators])

    @takes_keep_codes
    def predict(
        self, X: Data, columns: Sequence[Label] | None = None, *, keep_codes: bool = False
    ) -> pd.DataFrame:
        """E[outcomes | the other columns] (n, r) for each row of X, as `impute` gives it.

        X must have the predictors. Its outcomes play no part, and any other column that it lacks is
        taken as missing.

        Args:
            columns: the r outcomes. By default they are the columns that regressions explain and
                that explain nothing, or without any such, all but the predictors.
            X: the rows (n, p), which may be a stream or a Dask collection.
            keep_codes: take numbers that look like codes for missing, such as -99, as values.
        """
        if columns is None and not (self._layout.outcomes or self._predictors):
            raise REFUSALS["predict_without_outcomes"].error()
        if columns is None:
            columns = self._layout.outcomes or self._variables.labels
        places = self._variables.positions_of([columns] if isinstance(columns, str) else columns)
        if not is_held(X):
            return self._predicted_in_blocks(X, places)
        outcomes, cells = self._variables.where(places), as_cells(X)
        found = columns_of(cells)
        frame = cells.frame() if isinstance(cells, Table) else pd.DataFrame(cells).copy(deep=False)
        if not (found.named and self._columns.named) and len(found) == len(self._columns):
            self._require_names(X)
            frame = frame.iloc[:, self._columns.positions_in(found)].copy(deep=False)
            frame.columns, found = self._columns.index, self._columns
        for label in self._variables.labels:
            if (place := found.find(label)) is None or label in outcomes:
                frame[label if place is None else found.labels[place]] = np.nan
        return self.impute(frame)[outcomes]

    @takes_keep_codes
    def reconstruction_error(self, X: Data, *, keep_codes: bool = False) -> pd.Series:
        """|x - mean - L E[z | x]|^2 over the observed cells of each row of X (n, p).

        Args:
            X: the rows (n, p).
            keep_codes: take numbers that look like codes for missing, such as -99, as values.
        """
        if self._pairs:
            raise REFUSALS["distances_of_items"].error()
        return self._map_rows(X, self._reconstruction_errors, "reconstruction_error")

    @takes_keep_codes
    def tail_weights(self, X: Data, *, keep_codes: bool = False) -> pd.Series:
        """E[u | row] = (v + k) / (v + d^2) for each row of X (n, p), small for an outlier.

        d is the Mahalanobis distance of the row's k observed cells.

        Args:
            X: the rows (n, p).
            keep_codes: take numbers that look like codes for missing, such as -99, as values.
        """
        if not self._is_student:
            raise REFUSALS["normal_tail_weights"].error()
        return self._map_rows(X, self._tail_weights, "tail_weight")

    def sample(self, n: int, seed: int = 0) -> pd.DataFrame:
        """n new rows (n, p). On a posterior each row has its own draw of the parameters.

        Groups are drawn by their shares of the training rows, and predictors from those rows.

        Args:
            n: the number of rows.
            seed: of the random numbers.
        """
        return self._in_words(super().sample(n, seed))

    @takes_keep_codes
    def impute(self, X: Data, *, keep_codes: bool = False) -> pd.DataFrame:
        """X (n, p) with each missing cell replaced by E[x_missing | x_observed].

        A missing answer to an ordinal item is replaced by its likeliest category.

        Args:
            X: the rows (n, p).
            keep_codes: take numbers that look like codes for missing, such as -99, as values.
        """
        return self._in_words(super().impute(X))

    @takes_keep_codes
    def impute_sd(self, X: Data, *, keep_codes: bool = False) -> pd.DataFrame:
        """sd(x_missing | x_observed) for each cell of X (n, p); 0 where it is observed.

        Args:
            X: the rows (n, p).
            keep_codes: take numbers that look like codes for missing, such as -99, as values.
        """
        sds = super().impute_sd(X)
        p = len(self._variables)
        return sds if p == len(self._columns) else sds.iloc[:, :p]

    @takes_keep_codes
    def impute_draws(
        self, X: Data, n_draws: int = 5, seed: int = 0, *, keep_codes: bool = False
    ) -> list[pd.DataFrame]:
        """`n_draws` completed copies of X (n, p), for multiple imputation.

        Only on a posterior do they also carry the uncertainty of the parameters.

        Args:
            X: the rows (n, p).
            n_draws: the number of copies.
            seed: of the random numbers.
            keep_codes: take numbers that look like codes for missing, such as -99, as values.
        """
        return list(map(self._in_words, super().impute_draws(X, n_draws, seed)))

    def _predicted_in_blocks(self, X: Data, places: list[int]) -> pd.DataFrame:
        source = self._conform(X, "predict") if self._predicts_in_memory else self._opened(X)
        every, found = self._columns, source.columns
        read = list(range(len(every)))
        if found.named and every.named:
            absent = [j for j, x in enumerate(self._variables.labels) if found.find(x) is None]
            read = [j for j in read if j not in {*absent, *places}]
        function = partial(self._predicted, read, places)
        rows = map_rows(source, every.take(read), function, every.where(places), extra_ok=True)
        return rows if self._items is None else self._items.in_words(rows)

    def _predicted(self, read: list[int], places: list[int], table: Table) -> np.ndarray:
        values = np.full((len(table), len(self._columns)), np.nan)
        values[:, read] = table.values
        values[:, places] = np.nan
        rows = self._checked(replace(table, values=values, columns=self._columns))
        return Scaling.of(self._columns).unscaled(self._imputed_means(rows))[:, places]

    def _regression_scores(self, table: Table) -> np.ndarray:
        return self._in_blocks(self._scorer.scores, table.values)

    def _bartlett_scores(self, table: Table) -> np.ndarray:
        scorer = partial(self._scorer.bartlett_scores, self._has_indicators)
        scores = self._in_blocks(scorer, table.values)
        if (undefined := np.isnan(scores).any(axis=1)).any():
            raise DataError(
                f"Bartlett scores do not exist for {counted(undefined.sum(), 'row')}, first "
                f"{table.index[undefined.argmax()]}: the observed cells do not measure every "
                "factor. Use method='regression'."
            )
        return scores

    def _tail_weights(self, table: Table) -> np.ndarray:
        return self._in_blocks(self._scorer.weights, table.values)

    def _weighted_by_tails(self, rows: Table) -> Table:
        return replace(rows, weights=rows.counts * self._thinned(len(rows))._tail_weights(rows))

    def _reconstruction_errors(self, table: Table) -> np.ndarray:
        fitted = self._in_blocks(self._scorer.reconstruct, table.values)
        return np.nansum((table.values - fitted) ** 2, axis=1)

    def _log_densities(self, draws: Arrays, values: np.ndarray) -> np.ndarray:
        return self._conditionals(self._models_under(draws)).log_densities(values)

    def _complete(self, draws: Arrays, values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        if self._predictors and np.isnan(values).all():
            values = self._with_training_predictors(values, rng)
        return self._conditionals(self._models_under(draws)).complete(values, rng)

    def _with_training_predictors(self, values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """A replicate keeps each row's predictors and group. Other new rows draw a row's."""
        rows, count = self._rows("Drawing rows with predictors"), len(values)
        if count == round(rows.n_obs) and not (rows.counts % 1).any():
            chosen = np.repeat(np.arange(len(rows)), rows.counts.astype(int))
        else:
            chosen = rng.choice(len(rows), count, p=rows.counts / rows.counts.sum())
        p = len(self._variables)
        return np.hstack([values[:, :p], rows.values[chosen, p:]])

    def _without_predictors(self, rows: Table) -> Table:
        return rows.take_columns(range(len(self._variables)))

    def _require_factors(self) -> None:
        if not self.n_factors and self._structure.names_its_columns:
            raise REFUSALS["scores_without_factors"].error()

    def _missing_moments(self, draws: Arrays, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self._scorer_of(self._models_under(draws)).missing_moments(values)

    def _imputed(self, values: np.ndarray, filled: np.ndarray, moment: int) -> np.ndarray:
        if self._items is not None:
            # Even a complete row may hold an unseen answer.
            self._items.coded(values[:, : len(self._variables)])
        return super()._imputed(values, filled, moment)

    def _conditionals(self, models: list[GroupModel]) -> Conditionals | GroupedConditionals:
        members = [model.conditionals for model in models]
        if self._sizes is None:
            return members[0]
        return GroupedConditionals(members, self._sizes, self._data)

    def _scorer_of(self, models: list[GroupModel]) -> Conditionals | GroupedConditionals:
        """Scores of items need an integral for each draw, so they average over fewer draws."""
        if self._pairs:
            models = [model.thinned(_DRAWS_TO_SCORE_ITEMS) for model in models]
        return self._conditionals(models)

    @property
    def _scorer(self) -> Conditionals | GroupedConditionals:
        return self._scorer_of(self._models)

    # New rows

    @property
    def _takes_extra_columns(self) -> bool:
        return self._structure.names_its_columns

    def _require_names(self, data: Data) -> None:
        """The fit has moved its predictors to the end, so an array's order would be a guess."""
        if not (self._predictors and self._columns.named):
            return
        is_array = is_held(data) and isinstance(as_cells(data), np.ndarray)
        if is_array or (isinstance(data, Blockwise) and not data.columns.named):
            raise DataError(
                "This fit finds its predictors by name, and an array has no names. Pass a data "
                "frame."
            )

    def _in_numbers(self, data: Data) -> Data:
        self._require_names(data)
        if self._items is not None:
            data = self._items.in_numbers(data)
        if self._predictors is not None:
            data = self._predictors.coded(data)
        if self._group_labels:
            data = Grouping(self._columns.labels[-1], self._group_labels).coded(data)
        return data

    def _opened(self, data: Data) -> Rows | Scatter:
        """Rows that are not in memory, with their columns known."""
        self._require_names(source := as_source(self._in_numbers(data)))
        return source

    def _in_words(self, rows: pd.DataFrame) -> pd.DataFrame:
        """The inverse of `_in_numbers`."""
        if self._items is not None:
            rows = self._items.in_words(rows)
        if self._predictors is not None:
            rows = self._predictors.in_words(rows)
        if not self._group_labels:
            return rows
        if self._columns.labels[-1] in rows.index.names:
            return rows.iloc[:, :-1]
        rows.isetitem(rows.shape[1] - 1, self._axes["group"][rows.iloc[:, -1].astype(int)])
        return rows

    def _conform(self, X: Data, method: str) -> Table:
        return self._checked(super()._conform(self._in_numbers(X), method))

    def _map_rows(
        self,
        X: Data,
        function: Callable[[Table], np.ndarray],
        output: str | Sequence[Label],
        dtype: type = float,
    ) -> Labelled:
        if self._predicts_in_memory:
            rows: Data = self._conform(X, "Prediction")
        else:
            rows = self._opened(X) if self._predictors and not is_held(X) else self._in_numbers(X)
        has_checks = self._lacks_means or self._predictors
        checked = partial(self._of_checked, function) if has_checks else function
        return super()._map_rows(rows, checked, output, dtype)

    def _of_checked(self, function: Callable[[Table], np.ndarray], rows: Table) -> np.ndarray:
        return function(self._checked(rows))

    def _checked(self, rows: Table) -> Table:
        if self._predictors is not None:
            self._predictors.require_observed(rows, "Fill those cells, or leave those rows out.")
        if self._lacks_means:
            model = self._models[0].thinned(1).joint
            require_centred(rows, np.sqrt(alignment.implied_variances(model.plain)[0]))
        return rows

    @property
    def _predicts_in_memory(self) -> bool:
        return bool(self._group_labels or (self._predictors and self._predictors.levels))

    @property
    def _lacks_means(self) -> bool:
        return self._moments is not None and not self._moments.has_mean
