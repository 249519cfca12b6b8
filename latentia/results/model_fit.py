"""What every fitted model can do, written once over a few hooks that each family fills in."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self, TypeAlias, TypeVar

import numpy as np
import pandas as pd
from scipy.special import logsumexp

from latentia.checks.findings import Finding
from latentia.data.keep_codes import takes_keep_codes
from latentia.data.scaling import Scaling
from latentia.data.sources import conform, map_rows
from latentia.data.table import BLOCK_CELLS, Columns, Data, Label, Table
from latentia.data.weights import Weights
from latentia.errors import DataError, check_count, counted
from latentia.inference.standardized import Standardized
from latentia.linalg.arrays import Arrays as Arrays
from latentia.results.omitted import GIVE_BACK, OmittedRows
from latentia.results.result import Result, numbered
from latentia.runtime import counted_off, map_blocks, require_memory, shows_progress, slices
from latentia.views import Training

Labelled: TypeAlias = pd.Series | pd.DataFrame
Value = TypeVar("Value")

_ROWS_TIMES_DRAWS, _FEWEST_DRAWS = 1_500_000, 200
_MOST_WORK_TO_SAVE = 1e9


class Aggregate(NamedTuple):
    """Something small that takes the rows to find, and that a fit keeps when it drops them."""

    find: Callable[[], object]
    work: float  # roughly, in visits to a cell


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ModelFit(Result):
    """A family subclasses this; its results then mix in `MaximumLikelihood` or `Posterior`.

    Hooks take `draws`: the parameters with one leading axis, of length 1 for a point estimate.

    Attributes:
        n_obs: the number of rows, or their total weight.
    """

    n_obs: int  # rows with at least one observed cell; 0 if the parameters were given
    _columns: Columns
    # In the data's units. Arrays start with (chain, draw), which is (1, 1) for a point estimate.
    _parameters: Arrays
    # The training rows, without empty ones; None if they were moments or were never in memory.
    _data: Table | None = None
    # Tells fits to different data apart where `_data` is None: n, then means, then variances.
    _signature: np.ndarray | None = None
    # In place of `_data`, once the rows are left out: what they were, and `_aggregates` of them.
    _omitted: OmittedRows | None = None
    _kept: dict[str, Any] = field(default_factory=dict)

    @property
    def _dims(self) -> dict[str, tuple[str, ...]]:
        """The dimensions of each parameter after (chain, draw). "column" is the data's columns."""
        return {}

    def _model_name(self) -> str:
        """Such as `Factor analysis with 3 factors`."""
        raise NotImplementedError

    def _log_densities(self, draws: Arrays, values: np.ndarray) -> np.ndarray:
        """(draw, m): the log density of the observed cells of each row of `values` (m, p)."""
        raise NotImplementedError

    def _complete(self, draws: Arrays, values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """`values` (m, p) with its NaN drawn given each row's other cells, under a single draw."""
        raise NotImplementedError

    def _missing_moments(self, draws: Arrays, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each NaN cell's mean and variance, (m, p), mixed over `draws`. Other cells are unused."""
        raise NotImplementedError

    def _check_statistics(self, draws: Arrays, values: np.ndarray) -> dict[str, float]:
        """Discrepancies of rows from the model under a single draw, for predictive checks."""
        raise NotImplementedError

    def _findings(self) -> list[Finding]:
        """What is wrong with the model itself. It runs in every Bayesian fit, so it is cheap."""
        return []

    def _coords(self) -> dict[str, pd.Index]:
        return {"column": self._columns.index}

    @property
    def _takes_extra_columns(self) -> bool:
        return False

    @takes_keep_codes
    def score_samples(self, X: Data, *, keep_codes: bool = False) -> pd.Series:
        """log p(x_i) of each row of X (n, p), over its observed cells, as a series (n,).

        On a posterior it is the log of the density averaged over draws.

        Args:
            X: the rows (n, p).
            keep_codes: take numbers that look like codes for missing, such as -99, as values.
        """
        function = Scaling.of(self._columns, X).densities(self._score_table)
        return self._map_rows(X, function, "log_density")

    @shows_progress("Drawing rows")
    def sample(self, n: int, seed: int = 0) -> pd.DataFrame:
        """n new rows (n, p). On a posterior each row has its own draw of the parameters.

        Args:
            n: the number of rows.
            seed: of the random numbers.
        """
        n, p = check_count("n", n), len(self._columns)
        require_memory(3 * 8 * n * p, f"Drawing {n:,} rows", "Draw them in parts.")
        rng = np.random.default_rng(seed)
        chosen = pd.Series(rng.integers(self._n_draws, size=n))
        rows = np.empty((n, p))
        for draw, where in chosen.groupby(chosen).indices.items():
            rows[where] = self._complete(self._draw(draw), np.full((len(where), p), np.nan), rng)
        return pd.DataFrame(Scaling.of(self._columns).unscaled(rows), columns=self._columns.index)

    @takes_keep_codes
    def impute(self, X: Data, *, keep_codes: bool = False) -> pd.DataFrame:
        """X (n, p) with each missing cell replaced by E[x_missing | x_observed].

        Args:
            X: the rows (n, p).
            keep_codes: take numbers that look like codes for missing, such as -99, as values.
        """
        function = Scaling.of(self._columns, X).cells(self._imputed_means)
        return self._map_rows(X, function, self._columns.index)

    @takes_keep_codes
    def impute_sd(self, X: Data, *, keep_codes: bool = False) -> pd.DataFrame:
        """sd(x_missing | x_observed) for each cell of X (n, p); 0 where it is observed.

        Args:
            X: the rows (n, p).
            keep_codes: take numbers that look like codes for missing, such as -99, as values.
        """
        function = Scaling.of(self._columns, X).spreads(self._imputed_sds)
        return self._map_rows(X, function, self._columns.index)

    @shows_progress("Imputing")
    @takes_keep_codes
    def impute_draws(
        self, X: Data, n_draws: int = 5, seed: int = 0, *, keep_codes: bool = False
    ) -> list[pd.DataFrame]:
        """Completed copies of X (n, p), for multiple imputation.

        Only on a posterior do they also carry the uncertainty of the parameters.

        Args:
            X: the rows (n, p).
            n_draws: the number of copies.
            seed: of the random numbers.
            keep_codes: take numbers that look like codes for missing, such as -99, as values.
        """
        table, rng = self._conform(X, "impute_draws"), np.random.default_rng(seed)
        n_draws = check_count("n_draws", n_draws)
        require_memory(n_draws * table.values.nbytes, "Imputing", "Ask for fewer copies.")
        scaling = Scaling.of(self._columns, X)
        return [
            pd.DataFrame(
                scaling.unscaled(self._complete(self._draw(draw), table.values, rng)),
                index=table.index,
                columns=self._columns.index,
            )
            for draw in counted_off(rng.integers(self._n_draws, size=n_draws), "Imputing")
        ]

    def _engine_name(self) -> str:
        return "given parameters"

    def _title(self) -> str:
        rows = f"{counted(self.n_obs, 'row')} x " if self.n_obs else ""
        columns = counted(len(self._columns), "column")
        return f"{self._model_name()}, {self._engine_name()}: {rows}{columns}"

    def _training(self) -> Training:
        rows, omitted = self._data, self._omitted
        if omitted is not None:
            fingerprint = omitted.fingerprint
            return Training(
                self.n_obs,
                self._columns,
                signature=self._signature,
                fingerprint=None if fingerprint is None else lambda: fingerprint,
                extra_ok=self._takes_extra_columns,
                missing=omitted.missing,
                was_weighted=omitted.is_weighted,
            )
        return Training(
            self.n_obs,
            self._columns,
            rows,
            signature=self._signature,
            fingerprint=None if rows is None else lambda: rows.fingerprint,
            extra_ok=self._takes_extra_columns,
        )

    def _thinned(self, n_rows: int) -> Self:
        """With only as many draws as placing `n_rows` points in a plot needs."""
        step = self._n_draws // max(_FEWEST_DRAWS, _ROWS_TIMES_DRAWS // n_rows)
        if step < 2:
            return self
        return replace(self, _parameters={k: v[None, ::step] for k, v in self._draws.items()})

    @cached_property
    def _axes(self) -> dict[str, pd.Index]:
        return self._coords()

    @cached_property
    def _draws(self) -> Arrays:
        return {
            name: values.reshape(self._n_draws, *values.shape[2:])
            for name, values in self._parameters.items()
        }

    @cached_property
    def _means(self) -> Arrays:
        return {name: values.mean(axis=0) for name, values in self._draws.items()}

    @property
    def _n_draws(self) -> int:
        chains, draws = next(iter(self._parameters.values())).shape[:2]
        return chains * draws

    def _draw(self, number: int | np.integer | slice | np.ndarray) -> Arrays:
        """One draw, or those at a slice or an array of positions, with the leading axis kept."""
        chosen = slice(number, number + 1) if isinstance(number, int | np.integer) else number
        return {name: values[chosen] for name, values in self._draws.items()}

    def _draws_of(self, name: str) -> np.ndarray:
        if name not in self._draws:
            known = [other for other in self._dims if other != name]
            raise ValueError(f"There are no draws of {name!r}; try one of {', '.join(known)}.")
        return self._draws[name]

    def _labelled(self, name: str, values: np.ndarray | None = None) -> Labelled:
        """The mean of a parameter, or `values` of the same shape, as a series or a frame."""
        values = self._means[name] if values is None else values
        axes = [self._axes[dim].copy() for dim in self._dims[name]]
        if not axes:
            return float(values)
        if len(axes) == 1:
            return pd.Series(values, index=axes[0], name=name, copy=True)
        return pd.DataFrame(values, index=axes[0], columns=axes[1], copy=True)

    def _rows(self, method: str) -> Table:
        if self._omitted is not None:
            raise DataError(
                f"{method} needs the rows, and this fit was saved without them (rows=False). "
                f"{GIVE_BACK}; or save with rows=True."
            )
        if self._data is None:
            raise DataError(
                f"{method} needs the rows, and this fit holds none: it came from moments, given "
                "parameters or a table that was never in memory, or was saved with rows=False. Fit "
                "rows in memory, or judge this fit on held-out rows with score_samples."
            )
        return self._data

    def _aggregates(self, rows: Table) -> dict[str, Aggregate]:
        """What to keep of the training `rows`, by the name under which `_kept_or` reads it."""
        return {}

    def _kept_or(self, name: str, find: Callable[[], Value]) -> Value:
        return self._kept[name] if name in self._kept else find()

    def _numbered(self) -> Self:
        return replace(super()._numbered(), _data=numbered(self._data))

    def _without_rows(self) -> Self:
        if (rows := self._data) is None:
            return super()._without_rows()
        kept = {}
        for name, (find, work) in self._aggregates(rows).items():
            # What is slow, or is not defined for this fit, asks for the rows when it is wanted.
            if work <= _MOST_WORK_TO_SAVE:
                with suppress(ValueError, MemoryError):
                    kept[name] = find()
        omitted = self._omission(rows)
        return replace(super()._without_rows(), _data=None, _omitted=omitted, _kept=kept)

    def _omission(self, rows: Table) -> OmittedRows:
        fingerprint = self._training().fingerprint
        return OmittedRows.of(rows, fingerprint() if fingerprint else None)

    def _with_rows(self, data: Data, weights: Weights | None) -> Self:
        omitted = self._omitted if self._data is None else OmittedRows.of(self._data)
        if omitted is None:
            return super()._with_rows(data, weights)
        rows = omitted.found_in(self._in_numbers(data), weights, self._columns, self._as_fitted)
        if self._data is not None:
            return self
        return replace(self, _data=rows.snapshot(), _omitted=None, _kept={})

    def _in_numbers(self, data: Data) -> Data:
        """`data` with the numbers that stand for worded answers and for groups."""
        return self._training().in_numbers(data)

    def _as_fitted(self, rows: Table) -> Table:
        """What the fit made of the table that it was given."""
        return rows.without_empty_rows()

    def _conform(self, X: Data, method: str) -> Table:
        return conform(X, self._columns, method, extra_ok=self._takes_extra_columns)

    def _map_rows(
        self,
        X: Data,
        function: Callable[[Table], np.ndarray],
        output: str | Sequence[Label],
        dtype: type = float,
    ) -> Labelled:
        extra_ok = self._takes_extra_columns
        return map_rows(X, self._columns, function, output, dtype, extra_ok=extra_ok)

    def _in_blocks(
        self, function: Callable[[np.ndarray], np.ndarray], values: np.ndarray, label: str = "Rows"
    ) -> np.ndarray:
        """`function` of a few rows at a time, so that no (draw, n) array is ever whole."""
        size = BLOCK_CELLS // max(self._n_draws, values.shape[1])
        if len(values) * self._n_draws > BLOCK_CELLS // 4:  # enough for a second thread
            size = min(size, -(-len(values) // 2))
        blocks = slices(len(values), size) or [slice(0, 0)]
        return np.concatenate(map_blocks(lambda block: function(values[block]), blocks, label))

    def _score_table(self, table: Table) -> np.ndarray:
        def averaged(values: np.ndarray) -> np.ndarray:
            densities = self._log_densities(self._draws, values)
            return logsumexp(densities, axis=0) - np.log(self._n_draws)

        return self._in_blocks(averaged, table.values)

    def _imputed_means(self, table: Table) -> np.ndarray:
        return self._imputed(table.values, table.values.copy(), 0)

    def _imputed_sds(self, table: Table) -> np.ndarray:
        return np.sqrt(self._imputed(table.values, np.zeros(table.values.shape), 1))

    def _imputed(self, values: np.ndarray, filled: np.ndarray, moment: int) -> np.ndarray:
        gaps = np.isnan(values)
        rows = gaps.any(axis=1)
        if rows.any():
            found = self._in_blocks(
                lambda block: self._missing_moments(self._draws, block)[moment], values[rows]
            )
            filled[gaps] = found[gaps[rows]]
        return filled


def data_fields(data: Standardized) -> dict[str, Any]:
    """The fields of a `ModelFit` that describe its training data."""
    return {
        "n_obs": data.n,
        "_columns": data.columns,
        "_data": None if data.table is None else data.table.snapshot(),
        "_signature": data.signature,
    }


def replicated(fit: ModelFit, draw: int, n: int, rng: np.random.Generator) -> np.ndarray:
    """n new rows (n, p), all under the one draw of that number."""
    return fit._complete(fit._draw(draw), np.full((n, len(fit._columns)), np.nan), rng)


def replicated_tables(fit: ModelFit, count: int, n: int, rng: np.random.Generator) -> np.ndarray:
    """(count, n, p): a table under each of the first `count` draws."""
    tables = np.empty((count, n, len(fit._columns)))
    for draw in counted_off(range(count), "Replicated tables"):
        tables[draw] = replicated(fit, draw, n, rng)
    return tables


def n_variables(fit: ModelFit) -> int:
    """How many columns the model describes, which predictors and groups are not among."""
    training = fit._training()
    return len(training.columns) - len(training.predictors or ())


def parameters_of(fit: ModelFit) -> Arrays:
    """In the data's units, with (chain, draw) first."""
    return fit._parameters
