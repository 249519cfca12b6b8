"""What a factor posterior does with rows, each of which may have a mean of its own."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Self

import numpy as np
import pandas as pd
from scipy.special import logsumexp

from latentia.data.keep_codes import takes_keep_codes
from latentia.data.table import Data, Table
from latentia.data.weights import Weights
from latentia.errors import DataError
from latentia.models.factor.refusals import REFUSALS
from latentia.results.elpd import Pointwise
from latentia.results.factor.conditionals import FactorDrawer, factors_in_blocks
from latentia.results.factor.fit import FactorFit
from latentia.results.factor.row_means import RowMeans
from latentia.results.omitted import OmittedRows
from latentia.results.posterior import Posterior
from latentia.views import Training, View

if TYPE_CHECKING:
    import xarray as xr


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PosteriorOfRows(Posterior, FactorFit):
    """The part of `FactorPosterior` that scores, completes and keeps rows."""

    _row_means: RowMeans | None = None

    @takes_keep_codes
    def score_samples(self, X: Data, *, keep_codes: bool = False) -> pd.Series:
        """log p(x_i) of each row of X (n, p), over its observed cells, averaged over the draws.

        Args:
            X: the rows (n, p).
            keep_codes: take numbers that look like codes for missing, such as -99, as values.
        """
        if self._row_means is None:
            return super().score_samples(X)
        table = super()._conform(X, "score_samples")
        total = logsumexp(self._densities_by_row[:, self._row_means.places(table)], axis=0)
        return pd.Series(total - np.log(self._n_draws), table.index, name="log_density")

    def sample(self, n: int, seed: int = 0) -> pd.DataFrame:
        """n new rows (n, p), each under its own draw of the parameters.

        Args:
            n: the number of rows.
            seed: of the random numbers.
        """
        if self._row_means is not None:
            raise DataError(*REFUSALS["new_row_means"].error().args)
        return super().sample(n, seed)

    @takes_keep_codes
    def impute(self, X: Data, *, keep_codes: bool = False) -> pd.DataFrame:
        """X (n, p) with each missing cell replaced by E[x_missing | x_observed].

        A missing answer to an ordinal item is replaced by its likeliest category.

        Args:
            X: the rows (n, p).
            keep_codes: take numbers that look like codes for missing, such as -99, as values.
        """
        return self._with_row_means(X, super().impute(X))

    @takes_keep_codes
    def impute_draws(
        self, X: Data, n_draws: int = 5, seed: int = 0, *, keep_codes: bool = False
    ) -> list[pd.DataFrame]:
        """`n_draws` completed copies of X (n, p), each under its own draw of the parameters.

        Args:
            X: the rows (n, p).
            n_draws: the number of copies.
            seed: of the random numbers.
            keep_codes: take numbers that look like codes for missing, such as -99, as values.
        """
        return [self._with_row_means(X, copy) for copy in super().impute_draws(X, n_draws, seed)]

    def _with_row_means(self, X: Data, imputed: pd.DataFrame) -> pd.DataFrame:
        if self._row_means is None:
            return imputed
        return self._row_means.restored_to(imputed, super()._conform(X, "impute"))

    def _conform(self, X: Data, method: str) -> Table:
        table = super()._conform(X, method)
        return table if self._row_means is None else self._row_means.removed_from(table)

    @property
    def _predicts_in_memory(self) -> bool:
        return self._row_means is not None or super()._predicts_in_memory

    def _rows(self, method: str) -> Table:
        if self._row_means is not None:
            self._row_means.require()
        return super()._rows(method)

    @cached_property
    def _densities_by_row(self) -> np.ndarray:
        """(draw, n), of the fitted rows, each about its own mean."""
        assert self._row_means is not None
        rows, offsets = self._row_means.require()
        if len(offsets) == 1:
            return super()._pointwise_log_likelihood()
        return np.vstack(
            [
                self._log_densities(self._draw(number), rows.values - offset)
                for number, offset in enumerate(offsets)
            ]
        )

    def _pointwise(self) -> Pointwise:
        pointwise = super()._pointwise()
        if self._predictors:
            return pointwise._replace(table=self._without_predictors(pointwise.table))
        if self._row_means is None:
            return pointwise
        densities = self._densities_by_row
        return pointwise._replace(
            table=self._row_means.require()[0],
            rows=np.arange(densities.shape[1])[:, None],
            log_densities=lambda places: densities[:, places[:, 0]],
            at_mean=lambda places: pointwise.at_mean(pointwise.rows[places[:, 0]]),
        )

    def _pointwise_log_likelihood(self) -> np.ndarray:
        if self._row_means is None:
            return super()._pointwise_log_likelihood()
        return self._densities_by_row

    def _replicates(self, seed: int) -> np.ndarray:
        tables = super()._replicates(seed)
        return tables if self._row_means is None else tables + self._row_means.require()[1]

    def _prior_groups(self, seed: int) -> dict[str, "xr.Dataset"]:
        if self._row_means is not None:
            raise REFUSALS["new_row_means"].error()
        return super()._prior_groups(seed)

    def _data_groups(self, rows: Table) -> dict[str, "xr.Dataset"]:
        observed = rows if self._row_means is None else self._row_means.require()[0]
        return super()._data_groups(observed)

    def _training(self) -> Training:
        if self._row_means is None or (rows := self._row_means.observed) is None:
            return super()._training()
        return super()._training()._replace(rows=rows, fingerprint=lambda: rows.fingerprint)

    def _latent_draws(self, X: Data, numbers: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        self._require_factors()
        table = super()._conform(X, "latent_draws")
        if self._row_means is None:
            return self._drawn_factors(numbers, table.values, rng)
        places, offsets = self._row_means.places(table), self._row_means.require()[1]
        tables = (table.values - offsets[number % len(offsets), places] for number in numbers)
        drawn = map(partial(self._drawn_factors, rng=rng), numbers[:, None], tables)
        return np.concatenate(list(drawn))

    def _drawn_factors(
        self, numbers: np.ndarray, values: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        def under(some: slice) -> FactorDrawer:
            return self._conditionals(self._split(self._draw(numbers[some])))

        return factors_in_blocks(under, len(numbers), values, self.n_factors, rng)

    @cached_property
    def _why_no_indices(self) -> str | None:
        if self._row_means is not None:
            return "they are for rows that share a mean. Use loo()"
        return super()._why_no_indices

    def _numbered(self) -> Self:
        row_means = None if self._row_means is None else self._row_means.numbered()
        return replace(super()._numbered(), _row_means=row_means)

    def _without_rows(self) -> Self:
        row_means = None if self._row_means is None else RowMeans()
        return replace(super()._without_rows(), _row_means=row_means)

    def _with_rows(self, data: Data, weights: Weights | None) -> Self:
        if self._row_means is None:
            return super()._with_rows(data, weights)
        observed = OmittedRows.of(self._row_means.require()[0])
        observed.found_in(data, weights, self._columns, self._as_fitted)
        return self

    def _about(self) -> list[str]:
        sentences = super()._about()
        if self._row_means is not None:
            sentences.append("Each row has its own mean, and `mean` is their average.")
        return sentences

    def __view__(self) -> View:
        view = super().__view__()
        if self._row_means is None or view.implied is None:
            return view
        adjusted = partial(self._conform, method="residual_correlations")
        return replace(view, implied=view.implied._replace(adjusted=adjusted))
