"""Data ready for a likelihood: in standard units, and as the Observation that suits them."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from latentia.data.margins import Margins, robust_units
from latentia.data.scatter import Scatter, gather, is_constant
from latentia.data.sources import Rows, as_moments
from latentia.data.table import Columns, Table, as_count
from latentia.errors import DataError, listing
from latentia.linalg.arrays import LOG_TWO_PI
from latentia.models.factor.complete import Complete
from latentia.models.factor.estimate import Estimate
from latentia.models.factor.gaps import Gaps
from latentia.models.factor.observation import Expectations, Likelihood, Observation, merge
from latentia.models.factor.student import Student

_SAMPLED_CELLS = 500_000
_ROUGH_DF = 4.0


@dataclass(frozen=True, eq=False)
class Standardized:
    """Engines work on (x - center) / scale, so their floors and tolerances follow the data."""

    complete: Scatter
    incomplete: Table  # the rows with gaps, if they are in memory
    table: Table | None  # without empty rows; None if the rows were never in memory
    margins: Margins
    center: np.ndarray
    variances: np.ndarray
    scale: np.ndarray
    tail_df: float | None = np.inf  # infinite for normal rows; None if it is to be estimated
    # Rows outside memory that moments cannot stand for, and some of them to start from.
    stream: Rows | None = None
    sample: "Standardized | None" = None

    @property
    def columns(self) -> Columns:
        return self.complete.columns

    @property
    def n(self) -> float:
        return as_count(self.margins.n)

    @property
    def p(self) -> int:
        return len(self.center)

    @property
    def counts(self) -> np.ndarray:
        """Observed cells in each column."""
        return self.margins.counts

    @property
    def has_gaps(self) -> bool:
        return self.margins.n > self.complete.n_obs

    @property
    def is_summarised(self) -> bool:
        """Whether the moments of the complete rows are all that the likelihood needs."""
        return self.tail_df == np.inf and not self.has_gaps

    @cached_property
    def summary(self) -> Complete:
        """The complete rows, as Gaussian ones."""
        return Complete.of(self.complete, self.center, self.scale)

    @cached_property
    def observation(self) -> Observation:
        """This is where an Observation is chosen."""
        if self.tail_df != np.inf:
            assert self.table is not None
            return Student.of(self.standard(self.table), self.table.counts, self.tail_df)
        if not self.has_gaps:
            return self.summary
        return Gaps.of(self.summary, self.standard(self.incomplete), self.incomplete.counts)

    @property
    def likelihood(self) -> Likelihood:
        if self.stream is None or self.sample is None:
            return self.observation
        first_df = self.sample.observation.first_df
        return _Streamed(
            self.n, first_df, self.stream, _Units(self.center, self.scale, self.tail_df)
        )

    def standard(self, rows: Table) -> np.ndarray:
        return (rows.values - self.center) / self.scale

    @property
    def log_jacobian(self) -> float:
        """Add it to a standardised log-likelihood to get the data's own."""
        return float(-self.counts @ np.log(self.scale))

    @property
    def independent_log_likelihood(self) -> float:
        """The maximum for uncorrelated columns, each standardised by its own scale."""
        return float(-0.5 * self.counts.sum() * (LOG_TWO_PI + 1))

    @property
    def signature(self) -> np.ndarray:
        return np.concatenate([[self.n], self.margins.means, self.margins.variances])

    @cached_property
    def rough_root(self) -> tuple[np.ndarray, float]:
        """R with R'R the standardised covariance, and the number of rows it rests on.

        With gaps it is pairwise, and with heavy tails far rows are pulled in. Such an estimate is
        good enough only to start from.
        """
        if self.sample is not None:
            return self.sample.rough_root
        if self.is_summarised:
            return self.summary.rows[:-1] / np.sqrt(self.n), self.n
        rest = np.nan_to_num(self.standard(self.tamed.incomplete))
        rest *= np.sqrt(self.tamed.incomplete.counts)[:, None]
        return self.pairwise_root(np.vstack([self.tamed.summary.rows, rest]))

    @cached_property
    def tamed(self) -> "Standardized":
        """These rows as normal ones: if their tails are heavy, far rows count for less."""
        if self.tail_df == np.inf or (table := (self.sample or self).table) is None:
            return self
        sizes = np.nanmean(self.standard(table) ** 2, axis=1)
        typical = np.quantile(sizes, 0.5, weights=table.counts, method="inverted_cdf") or 1.0
        weights = table.counts * (_ROUGH_DF + self.p) / (_ROUGH_DF + self.p * sizes / typical)
        return _Units(self.center, self.scale, np.inf).of(replace(table, weights=weights))

    def pairwise_root(self, rows: np.ndarray) -> tuple[np.ndarray, float]:
        """The same for other standardised `rows`, which hold zeros where this table has gaps."""
        if len(rows) < self.p:
            return rows / np.sqrt(np.maximum(self.counts, 1)), float(
                np.mean(self.counts) ** 2 / self.n
            )
        pairs = self.pair_counts()
        values, vectors = np.linalg.eigh(rows.T @ rows / np.where(pairs > 0, pairs, 1))
        root = (vectors * np.sqrt(np.maximum(values, 0.01 * np.median(np.abs(values))))).T
        return root, float(pairs.mean())

    def pair_counts(self) -> np.ndarray:
        """(p, p): how many rows observe both columns. Of a stream, with only some gappy rows."""
        rows = (self.sample or self).incomplete
        seen = ~np.isnan(rows.values) * np.sqrt(rows.counts)[:, None]
        return self.complete.n_obs + seen.T @ seen


def standardize(
    source: Rows | Scatter, method: str, common_scale: bool = False, tail_df: float | None = np.inf
) -> Standardized:
    """With `common_scale`, all columns are divided by the same number. Moments take one pass."""
    table, normal = None, tail_df == np.inf
    incomplete = Table(np.zeros((0, len(source.columns))), source.columns, pd.RangeIndex(0))
    if isinstance(source, Table):
        source.require_observed_columns()
        table = source.without_empty_rows()
    if table is not None and table.has_gaps:
        complete, incomplete, margins = _split(table)
    elif isinstance(source, Table | Scatter):
        complete = as_moments(table or source, method)
        margins = Margins.of(complete)
    else:
        complete, margins = source.reduce_tables(_totals, _merged)
        complete = complete.without_underflow()
    _require_spread(margins, complete.columns, method, common_scale)
    stream, held = None, table
    if table is None and not (normal and margins.n == complete.n_obs):
        if isinstance(source, Scatter):
            raise DataError(
                "tails='student' needs the rows themselves; moments do not hold enough."
            )
        stream = source
        held = source.sample(
            max(2_000, _SAMPLED_CELLS // len(source.columns)), 0
        ).without_empty_rows()
    center, variances = margins.means, margins.variances
    if held is not None and not normal:
        center, variances = robust_units(held, margins)
    scale = np.sqrt(np.full_like(variances, variances.mean()) if common_scale else variances)
    data = Standardized(complete, incomplete, table, margins, center, variances, scale, tail_df)
    if stream is None or held is None:
        return data
    return replace(data, stream=stream, sample=_Units(center, scale, tail_df).of(held))


class _Units(NamedTuple):
    center: np.ndarray
    scale: np.ndarray
    tail_df: float | None

    def of(self, block: Table) -> Standardized:
        complete, incomplete, margins = _split(block := block.without_empty_rows())
        return Standardized(
            complete,
            incomplete,
            block,
            margins,
            self.center,
            self.scale**2,
            self.scale,
            self.tail_df,
        )

    def expect(self, estimate: Estimate, products: bool, block: Table) -> Expectations:
        return self.of(block).observation.expect(estimate, products)


class _Streamed(NamedTuple):
    """A likelihood that takes a pass over the rows each time."""

    n: float
    first_df: np.ndarray
    rows: Rows
    units: _Units

    def expect(self, estimate: Estimate, products: bool = False) -> Expectations:
        return self.rows.reduce_tables(partial(self.units.expect, estimate, products), merge)


def _split(table: Table) -> tuple[Scatter, Table, Margins]:
    has_gap = np.isnan(table.values).any(axis=1) if table.has_gaps else np.zeros(len(table), bool)
    whole, rest = table.take(~has_gap) if table.has_gaps else table, table.take(has_gap)
    complete = gather(whole.values, table.columns, weights=whole.weights)
    return complete, rest, Margins.of(complete).merge(Margins.of(rest))


def _totals(block: Table) -> tuple[Scatter, Margins]:
    complete, _, margins = _split(block.without_empty_rows())
    return complete, margins


def _merged(a: tuple[Scatter, Margins], b: tuple[Scatter, Margins]) -> tuple[Scatter, Margins]:
    complete = a[0].merge(b[0])
    gapless = a[1].n == a[0].n_obs and b[1].n == b[0].n_obs
    return complete, Margins.of(complete) if gapless else a[1].merge(b[1])


def _require_spread(margins: Margins, columns: Columns, method: str, common_scale: bool) -> None:
    if not margins.counts.all():
        names = listing(columns.where(margins.counts == 0))
        raise DataError(f"Column {names} has no observed value. Leave it out.")
    if margins.n < 2:
        raise DataError(f"{method} needs at least 2 rows; the data have {margins.n:g}.")
    constant = is_constant(margins.variances, margins.means)
    if constant.all() or (constant.any() and not common_scale):
        raise DataError(
            f"Column {listing(columns.where(constant))} is constant, so {method} has no "
            "variance to explain in it. Leave it out."
        )
