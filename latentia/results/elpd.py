"""Expected log predictive density, by Pareto-smoothed importance sampling or held-out folds."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from latentia.checks.findings import Checked, Finding, warning
from latentia.checks.pareto import left_out
from latentia.data.table import Label, Table, as_count
from latentia.errors import check_count, counted, listing
from latentia.runtime import slices

_MOST_ROWS_IN_FULL = 10_000
_DEFAULT_SUBSAMPLE = 4_000
_FEWEST_DRAWS, _NUMBERS_IN_CACHE = 100, 2**18


@dataclass(frozen=True, eq=False, repr=False)
class Elpd(Checked):
    """elpd = sum_i log p(x_i | rows that exclude i). Higher is better.

    `elpd_i` (n,) holds the terms. LOO also has `p`, the effective number of parameters, and
    `pareto_k` for each row it was run on; above `good_k`, that row's term is unreliable.
    With row `weights` (n,), a term is that of one copy of its row, and counts that many times.
    """

    method: str
    elpd_i: pd.Series
    _fingerprint: str
    p: float = np.nan
    pareto_k: pd.Series | None = None
    good_k: float = np.nan
    subsampling_se: float = 0.0
    findings: list[Finding] = field(default_factory=list)
    weights: pd.Series | None = None
    _items: tuple[Label, ...] = ()  # the columns that have probabilities, and not densities
    _chosen: np.ndarray | None = None  # the positions of the rows that have a `pareto_k`

    @property
    def n_obs(self) -> float:
        """How many rows were scored, each by its weight."""
        return len(self.elpd_i) if self.weights is None else as_count(self.weights.sum())

    @property
    def elpd(self) -> float:
        """The sum over rows of their held-out log densities. Higher is better."""
        return total_and_se(self.elpd_i, self.weights)[0]

    @property
    def se(self) -> float:
        """sqrt(n var(elpd_i))."""
        return total_and_se(self.elpd_i, self.weights)[1]

    def __repr__(self) -> str:
        rows = counted(self.n_obs, "row")
        lines = [f"elpd by {self.method}: {self.elpd:,.1f} (se {self.se:,.1f}) over {rows}"]
        if self.pareto_k is not None:
            lines.append(
                f"{self.p:,.1f} effective parameters; largest Pareto k {self.pareto_k.max():.2f}"
            )
        if self.subsampling_se and self.pareto_k is not None:
            lines.append(f"Subsample of {len(self.pareto_k):,}, with se {self.subsampling_se:.1f}")
        return "\n".join([*lines, *(f"Warning: {message}" for message in self.warnings)])


def weights_of(table: Table) -> pd.Series | None:
    return None if table.weights is None else pd.Series(table.weights, table.index, name="weight")


def total_and_se(terms: ArrayLike, weights: ArrayLike | None) -> tuple[float, float]:
    """The sum of independent `terms` (n,), each repeated by its weight, and its standard error."""
    values = np.asarray(terms, float)
    counts = np.ones(len(values)) if weights is None else np.asarray(weights, float)
    total = counts @ values
    return float(total), float(np.sqrt(counts @ (values - total / counts.sum()) ** 2))


def fingerprint_of(score: Elpd) -> str:
    """Of the rows that were scored."""
    return score._fingerprint


def items_of(score: Elpd) -> tuple[Label, ...]:
    return score._items


def unreliable_rows(score: Elpd) -> np.ndarray:
    """The positions of the rows whose Pareto k is too high. Folds have none."""
    if score.pareto_k is None or score._chosen is None:
        return np.zeros(0, int)
    return score._chosen[~(score.pareto_k.to_numpy() <= score.good_k)]


def with_exact_terms(score: Elpd, exact: np.ndarray) -> Elpd:
    """With these terms for its `unreliable_rows`. NaN marks one that has none."""
    assert score._chosen is not None
    rows, terms = unreliable_rows(score), score.elpd_i.to_numpy(copy=True)
    counts = np.ones(len(terms)) if score.weights is None else score.weights.to_numpy()
    # Rows outside a subsample were shifted by its average term.
    shift = np.nansum(counts[rows] * (exact - terms[rows])) / counts[score._chosen].sum()
    terms[np.setdiff1d(np.arange(len(terms)), score._chosen)] += shift
    terms[rows] = exact
    return replace(
        score,
        elpd_i=pd.Series(terms, score.elpd_i.index, name="elpd_i"),
        p=float(score.p - shift * counts.sum()),
        findings=[found for found in score.findings if found.code != "high_pareto_k"],
    )


OfRows = Callable[[np.ndarray], np.ndarray]


class Pointwise(NamedTuple):
    """What LOO needs of a posterior."""

    table: Table
    rows: np.ndarray  # (n, ...), as the functions below take them
    n_draws: int
    log_densities: OfRows  # (draw, m)
    at_mean: OfRows  # (1, m), under the posterior mean
    in_blocks: Callable[[OfRows, np.ndarray], np.ndarray]


def psis_loo(fit: Pointwise, subsample: int | None, seed: int, approximate: bool) -> Elpd:
    table = fit.table
    if fit.n_draws < _FEWEST_DRAWS:
        raise ValueError(f"LOO needs at least {_FEWEST_DRAWS} draws; this fit has {fit.n_draws}.")
    n = len(table)
    if subsample is None:
        subsample = n if n <= _MOST_ROWS_IN_FULL else _DEFAULT_SUBSAMPLE
    size = min(n, check_count("subsample", subsample, min(2, n)))
    chosen = np.sort(np.random.default_rng(seed).choice(n, size, replace=False))
    terms, within, pareto_k = fit.in_blocks(partial(_smoothed_terms, fit), fit.rows[chosen]).T
    counts = table.counts[chosen]
    effective = float(np.average(within - terms, weights=counts) * table.n_obs)
    subsampling_se = 0.0
    if size < n:
        # The difference estimator (Magnusson and others, 2020), about the posterior mean's density.
        rough = fit.in_blocks(lambda block: fit.at_mean(block)[0], fit.rows)
        errors = terms - rough[chosen]
        shift = np.average(errors, weights=counts)
        spread = (counts * (errors - shift)).std(ddof=1)
        subsampling_se = float(n * spread * np.sqrt((1 - size / n) / size))
        rough += shift
        rough[chosen] = terms
        terms = rough
    good_k = min(0.7, 1 - 1 / np.log10(fit.n_draws))
    k = pd.Series(pareto_k, index=table.index[chosen], name="pareto_k")
    found = []
    if len(poor := k[~(k <= good_k)]):
        found.append(
            warning(
                "high_pareto_k",
                "fit",
                f"LOO is unreliable for {counted(len(poor), 'row')} with Pareto k above "
                f"{good_k:.2f} ({listing(poor.index)}). Look at them for outliers. "
                "lt.compare refits the model without them.",
                poor.index,
            )
        )
    if approximate:
        found.append(
            warning(
                "approximate_loo",
                "sampling",
                "LOO on an SVI fit is unreliable: it treats the approximation as the posterior. "
                "Use fit_mcmc, or model.cross_validate.",
            )
        )
    pointwise = pd.Series(terms, index=table.index, name="elpd_i")
    return Elpd(
        "loo",
        pointwise,
        table.fingerprint,
        effective,
        k,
        good_k,
        subsampling_se,
        found,
        weights_of(table),
        _chosen=chosen,
    )


def _smoothed_terms(fit: Pointwise, values: np.ndarray) -> np.ndarray:
    """For each row: its LOO density, its density within the sample, and Pareto k."""
    densities = fit.log_densities(values).T
    parts = slices(len(densities), _NUMBERS_IN_CACHE // fit.n_draws)
    return np.concatenate([left_out(np.ascontiguousarray(densities[some])) for some in parts])
