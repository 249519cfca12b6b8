"""What a result can show. Plots, the report and the command line read this, never its class.

A part that a result lacks is None. What costs time is a function, and runs only if it is shown.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from html import escape
from typing import Any, Literal, NamedTuple, Protocol, runtime_checkable

import numpy as np
import pandas as pd

from latentia.checks.diagnosis import Diagnosis
from latentia.checks.findings import Finding, texts
from latentia.checks.predictive import PredictiveCheck
from latentia.data.items import Items
from latentia.data.predictors import Predictors
from latentia.data.scatter import Scatter
from latentia.data.table import Columns, Data, Label, Table
from latentia.models.gaussian import Gaussian

Tables = dict[str, pd.DataFrame]  # by caption
State = Literal["converged", "not converged", "degenerate", "given", "exact"]

_MOST_ROWS_SHOWN = 60


class Training(NamedTuple):
    """As much of the fitted data as a result holds."""

    n_obs: float  # a total weight need not be whole; 0 if the parameters were given
    columns: Columns
    rows: Table | None = None  # all of them, or a random sample
    moments: Scatter | None = None
    signature: np.ndarray | None = None  # n, then means, then variances with divisor n
    fingerprint: Callable[[], str] | None = None  # of all the rows
    precomputed: bool = False  # whether they were a matrix of rows by rows
    extra_ok: bool = False  # whether new rows may have other columns too
    items: Items | None = None  # if some columns are ordinal
    # Of rows that were left out: each column's missing cells (p,), and whether they had weights.
    missing: np.ndarray | None = None
    was_weighted: bool = False
    # The last of the `columns`. The `signature` and the `fingerprint` are of the others.
    predictors: Predictors | None = None

    @property
    def item_labels(self) -> tuple[Label, ...]:
        return () if self.items is None else tuple(self.items.labels)

    @property
    def n_modelled(self) -> int:
        """How many columns are not predictors."""
        return len(self.columns) - len(self.predictors or ())

    @property
    def is_weighted(self) -> bool:
        return self.was_weighted if self.rows is None else self.rows.is_weighted

    def missing_share(self) -> float:
        """Of the modelled cells, with rows counted by their weights; 0 if it is not known."""
        if self.rows is not None and self.rows.has_gaps:
            shares = np.isnan(self.rows.values[:, : self.n_modelled]).mean(axis=1)
            return float(np.average(shares, weights=self.rows.counts))
        if self.missing is None:
            return 0.0
        return float(self.missing[: self.n_modelled].mean() / self.n_obs)

    def in_numbers(self, data: Data) -> Data:
        data = data if self.predictors is None else self.predictors.coded(data)
        return data if self.items is None else self.items.in_numbers(data)


class Sampling(NamedTuple):
    diagnosis: Diagnosis
    predictive_check: Callable[[int], PredictiveCheck]  # from a number of replicates
    losses: np.ndarray | None
    settled: bool
    how: str  # the engine, and the length of its run


class Intervals(NamedTuple):
    kind: str  # "posterior", "variational" or "confidence"
    standardized: bool  # whether standardised loadings have them too
    ends: Callable[[float, bool], np.ndarray]  # (2, p, q), from prob and standardized


class Loadings(NamedTuple):
    """Of factors. Components have no `raw`, being unit vectors."""

    unit_free: pd.DataFrame  # (p, q)
    raw: pd.DataFrame | None = None
    zeros: np.ndarray | None = None  # (p, q), true where a loading is held at zero
    intervals: Intervals | None = None
    score_sds: np.ndarray | None = None  # (q,), by which whitened scores were divided


class Scores(NamedTuple):
    names: pd.Index
    of: Callable[[Table], np.ndarray]  # (m, q)
    covariances: Callable[[Table], np.ndarray] | None = None  # (m, q, q) or (q, q)
    own: np.ndarray | None = None  # (n, q), of the training rows


class Gaussians(NamedTuple):
    means: np.ndarray  # (k, p)
    along: Callable[[np.ndarray], np.ndarray]  # covariances (k, r, r) along directions (p, r)
    scale: np.ndarray | None = None  # (p,), if each column has its own
    tail_df: float = np.inf


class Clustering(NamedTuple):
    shares: np.ndarray  # (k,)
    place: Callable[[Table], tuple[np.ndarray, np.ndarray]]  # rows with gaps filled, and labels
    labels: np.ndarray | None = None  # (n,), of the training rows, if `place` could differ
    gaussians: Gaussians | None = None
    embedding: pd.DataFrame | None = None  # (n, k)
    similarity: Callable[[Table], np.ndarray] | None = None  # (m, m): that two rows share a cluster
    counts: pd.DataFrame | None = None  # each count's probability, if their number is unknown


class Spectrum(NamedTuple):
    """One of: components' shares of the variance, eigenvalues, or a way to parallel analysis."""

    shares: np.ndarray | None = None
    eigenvalues: np.ndarray | None = None
    parallel: Callable[[int], pd.DataFrame] | None = None  # from a seed


class Implied(NamedTuple):
    covariance: Callable[[np.ndarray], np.ndarray]  # (r, r), of the columns at r positions
    residuals: Callable[[], pd.DataFrame]  # (p, p), as correlations
    adjusted: Callable[[Table], Table] | None = None  # rows less what their own means explain
    n_given: int = 0  # the data's last columns, predictors, if all the above are given them


class Link(NamedTuple):
    """An effect of `col` on `row` (=~, ~), or their covariance (~~). Columns precede factors."""

    op: str
    row: int
    col: int
    raw: np.ndarray  # (group,)
    standardized: np.ndarray  # (group,)
    fixed: bool = False
    stated: bool = True  # whether the model lists it, as an exploratory one does not


class Diagram(NamedTuple):
    columns: tuple[Label, ...]  # ending with any predictors that the links join
    factors: tuple[str, ...]
    groups: tuple[Label, ...]
    links: list[Link]
    general: int | None  # the factor that every column measures


class Tests(NamedTuple):
    """Of a factor model fitted by maximum likelihood."""

    indices: Callable[[], pd.Series | None]  # None if they would be slow
    modifications: Callable[[], pd.DataFrame]
    robust: bool
    sampled: bool  # whether the rows have sampling weights
    n_clusters: int = 0  # of rows that may depend on each other
    n_resamples: int = 0  # of a bootstrap, that converged
    n_failed: int = 0  # that did not


class Curves(NamedTuple):
    """Of ordinal items, on the unit scale, for factors with variance 1."""

    loadings: pd.DataFrame  # (p, q)
    noise: np.ndarray  # (p,)
    edges: np.ndarray  # (p, k + 1)


class Course(NamedTuple):
    """Of a time series. Each function takes all its rows."""

    latent: Callable[[Table, Any], Gaussian]  # "smoothed" or "filtered"
    forecast: Callable[[Table, int, int], Any]  # from steps and a seed
    volatility: Callable[[Table], pd.Series] | None


class Measurement(NamedTuple):
    name: str  # of the kind of model
    engine: str
    factors: tuple[str, ...]
    rotation: str
    scale_by: str | None  # None if it is exploratory
    tail_df: float
    diagram: Callable[[], Diagram]
    parameters: Callable[[], pd.DataFrame]
    listed: Callable[[], Tables]  # the same, to be read; none if the model is exploratory
    reliability: Callable[[], tuple[pd.DataFrame, list[Finding]]]
    validity: Callable[[], pd.DataFrame]
    ppp: Callable[[], float] | None = None  # of a posterior; NaN if it would be slow
    definitions: tuple[tuple[str, str], ...] = ()  # each a name, and arithmetic on labels
    equations: tuple[str, ...] = ()  # between labels


@dataclass(frozen=True, eq=False, kw_only=True)
class View:
    title: str
    about: str  # the model, in words
    state: State
    findings: list[Finding]
    data: Training
    facts: Callable[[], list[str]]
    tables: Callable[[], Tables]
    values: Callable[[], dict[str, object]]  # for JSON, still as pandas and NumPy objects
    specification: Tables = field(default_factory=dict)  # in words: priors, factors
    appendix: Callable[[], Tables] | None = None  # every estimate; none if there are too many
    n_parameters: int | None = None  # with the means; None unless a likelihood was maximised
    sampling: Sampling | None = None
    loadings: Loadings | None = None
    scores: Scores | None = None
    clusters: Clustering | None = None
    spectrum: Spectrum | None = None
    implied: Implied | None = None
    measurement: Measurement | None = None
    tests: Tests | None = None
    curves: Curves | None = None
    course: Course | None = None
    groups: Mapping[Label, "Viewable"] = field(default_factory=dict)  # each one's part of the fit

    @property
    def notes(self) -> list[str]:
        return [f"Note: {text}" for text in texts(self.findings, "note")]

    def text(self, most_rows: int | None = None) -> str:
        """All but the warnings."""
        parts = [self.title]
        for caption, table in self.tables().items():
            body = table.to_string(float_format=format_number, max_rows=most_rows, na_rep="")
            parts.append(f"{caption}\n{body}")
        return "\n\n".join(filter(None, [*parts, "\n".join(self._lines())]))

    def __repr__(self) -> str:
        return "\n".join([self.text(_MOST_ROWS_SHOWN), *self._warnings()])

    def html(self) -> str:
        parts = [f"<p><strong>{escape(self.title)}</strong></p>"]
        for caption, table in self.tables().items():
            body = table.to_html(float_format=format_number, max_rows=_MOST_ROWS_SHOWN, na_rep="")
            parts.append(f"<p>{escape(caption)}</p>{body}")
        parts.append(f"<p>{'<br>'.join(map(escape, self._lines() + self._warnings()))}</p>")
        # The classes keep a notebook from reading a dollar sign in a name as mathematics.
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'

    def _lines(self) -> list[str]:
        verdicts = self.sampling.diagnosis.verdicts if self.sampling else []
        return [*self.facts(), *verdicts, *self.notes]

    def _warnings(self) -> list[str]:
        return [f"Warning: {text}" for text in texts(self.findings, "warning", "failure")]


@runtime_checkable
class Viewable(Protocol):
    def __view__(self) -> View: ...


def view_of(result: Viewable) -> View:
    return result.__view__()


def format_number(value: float) -> str:
    """Three decimals, except where that would hide a small number or sprawl a large one."""
    return f"{value:.3f}" if value == 0 or 1e-4 <= abs(value) < 1e7 else f"{value:.2e}"
