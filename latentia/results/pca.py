"""The result of PCA."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
from scipy import sparse

from latentia.baselines.pca import project, reconstruct
from latentia.baselines.solvers.in_place import (
    dense_blocks,
    projected,
    require_no_codes,
    stays_in_place,
)
from latentia.baselines.solvers.pca import Decomposition, Margins
from latentia.baselines.solvers.row_factor import GAPS_WAY_OUT
from latentia.baselines.solvers.tiles import map_tiles
from latentia.checks.findings import Finding, failure, warning
from latentia.data.keep_codes import takes_keep_codes
from latentia.data.scatter import Scatter
from latentia.data.sources import Rows, map_rows
from latentia.data.table import Columns, Data, Table
from latentia.data.weights import Weights
from latentia.errors import counted, listing
from latentia.linalg.eigen import signs
from latentia.results.omitted import OmittedRows, other_rows
from latentia.results.projection import SAMPLE_ROWS, Projection, complete_scores, span
from latentia.results.result import numbered, with_scales
from latentia.results.storage import stored
from latentia.views import Loadings, Tables, Training, View

_LARGEST_QUIET_ERROR = 1e-6
_DOMINANT_VARIANCE_RATIO = 25
_ROUNDING = 1e-12


@stored("pca")
@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PCAFit(Projection):
    """Principal components: (X - mean) / scales = U S V', with scores U S.

    Each component's largest entry in absolute value is positive.
    """

    scale: bool
    whiten: bool
    _mean: np.ndarray
    _scales: np.ndarray
    _constant: np.ndarray
    _axes: np.ndarray
    _sample: Table | None
    _seed: int = 0  # that drew the sample
    _omitted: OmittedRows | None = None  # in place of the sample, once it is left out

    _exported = (
        "n_obs",
        "components",
        "explained_variance",
        "explained_variance_ratio",
        "singular_values",
        "mean",
        "scales",
        "solver",
    )

    @property
    def components(self) -> pd.DataFrame:
        """V' (k, p), with orthonormal rows."""
        return pd.DataFrame(self._axes, self._components.index, self._columns.index, copy=True)

    @property
    def singular_values(self) -> pd.Series:
        """S (k,); S^2 / (n - 1) is `explained_variance`."""
        return self._per_component(np.sqrt(self._variances * (self.n_obs - 1)), "singular_values")

    @property
    def mean(self) -> pd.Series:
        """(p,)"""
        return pd.Series(self._mean, self._columns.index, name="mean", copy=True)

    @property
    def scales(self) -> pd.Series:
        """(p,), standard deviations with divisor n - 1 if `scale`, else ones."""
        return pd.Series(self._scales, self._columns.index, name="scales", copy=True)

    @takes_keep_codes
    def transform(self, X: Data, *, keep_codes: bool = False) -> pd.DataFrame:
        """The scores (m, k) of rows (m, p), which may be sparse or on a JAX device.

        Args:
            X: the rows (m, p).
            keep_codes: take numbers that look like codes for missing, such as -99, as values.
        """
        if not stays_in_place(X):
            return super().transform(X)
        scores = projected(X, self._mean, self._projector)
        if not self._columns.keep_codes:
            require_no_codes(X)
        return pd.DataFrame(scores, columns=self._components.index)

    @takes_keep_codes
    def reconstruction_error(self, X: Data, *, keep_codes: bool = False) -> pd.Series:
        """(m,), each row's squared distance from `inverse_transform(transform(X))`.

        Args:
            X: the rows (m, p).
            keep_codes: take numbers that look like codes for missing, such as -99, as values.
        """
        if not sparse.issparse(X):
            return super().reconstruction_error(X)
        errors = list(map(super().reconstruction_error, dense_blocks(sparse.csr_array(X))))
        return pd.concat(errors, ignore_index=True)

    def inverse_transform(self, scores: Data) -> pd.DataFrame:
        """The rows (m, p), in the data's units, that lie on the subspace at `scores` (m, k)."""
        return map_rows(scores, self._components, self._rows_of, self._columns.index)

    def summary(self) -> pd.DataFrame:
        """For each component its variance, its share of the total, and the running share."""
        units = "of the standardised columns" if self.scale else "in the data's units"
        return with_scales(super().summary(), f"Variances are {units}.")

    @property
    def _score_units(self) -> np.ndarray:
        return np.sqrt(self._variances) if self.whiten else np.ones(self.n_components)

    @property
    def _projector(self) -> np.ndarray:
        units = np.where(self._score_units > 0, self._score_units, np.inf)
        return self._axes / self._scales / units[:, None]

    def _scores_of(self, table: Table) -> np.ndarray:
        table.require_complete("PCA", GAPS_WAY_OUT)
        return map_tiles(project, table.values, self._mean, self._projector)

    def _rows_for(self, scores: np.ndarray) -> np.ndarray:
        axes = self._axes * self._scales * self._score_units[:, None]
        return map_tiles(reconstruct, scores, self._mean, axes)

    def _rows_of(self, scores: Table) -> np.ndarray:
        return self._rows_for(complete_scores(scores))

    def _title(self) -> str:
        return (
            f"PCA: {counted(self.n_components, 'component')} of {counted(self.n_obs, 'row')} and "
            f"{counted(len(self._columns), 'column')}"
        )

    def _about(self) -> list[str]:
        return [
            "The components are the orthogonal directions along which the centred rows vary most. "
            "Variances have divisor n - 1. There is no probability model, so there are no "
            "intervals."
        ]

    def _without_rows(self) -> Self:
        return replace(super()._without_rows(), _sample=None, _omitted=self._known_rows)

    @property
    def _known_rows(self) -> OmittedRows | None:
        return self._omitted if self._sample is None else OmittedRows.of(self._sample)

    def _numbered(self) -> Self:
        return replace(super()._numbered(), _sample=numbered(self._sample))

    def _with_rows(self, data: Data, weights: Weights | None) -> Self:
        if (known := self._known_rows) is None:
            return super()._with_rows(data, weights)
        tables = []

        def sampled(table: Table) -> Table:
            tables.append(table)
            return table.sample(SAMPLE_ROWS, self._seed)

        sample = known.found_in(data, weights, self._columns, sampled)
        # The rows outside the sample are known by their count and their means.
        table = tables[-1]
        shift = table.counts @ (table.values - self._mean) / table.n_obs
        rounding = _ROUNDING * np.abs(table.values).max(axis=0)
        if not (np.isclose(table.n_obs, self.n_obs, 1e-12) and (np.abs(shift) <= rounding).all()):
            raise other_rows()
        return replace(self, _sample=sample.snapshot(), _omitted=None)

    def _training(self) -> Training:
        return Training(self.n_obs, self._columns, self._sample)

    def __view__(self) -> View:
        sds = self._score_units if self.whiten else None
        return replace(
            super().__view__(),
            loadings=Loadings(self.components.T, score_sds=sds),
            appendix=lambda: {"Centres and scales": pd.concat([self.mean, self.scales], axis=1)},
        )

    def _tables(self) -> Tables:
        return {"Explained variance": self.summary(), "Components": self.components.T}

    def _facts(self) -> list[str]:
        columns = "centred and scaled to unit variance" if self.scale else "centred, not scaled"
        scores = " Scores are whitened." if self.whiten else ""
        facts = [f"Columns are {columns}.{scores} Solver: {self.solver}."]
        if self._constant.any():
            names = listing(self._columns.where(self._constant))
            facts.append(f"Column {names} is constant and has no weight.")
        return facts


def pca_result(found: Decomposition, source: Rows | Scatter, whiten: bool, seed: int) -> PCAFit:
    margins = found.margins
    columns = source.columns
    squares = np.where(found.squares > 10 * found.errors, found.squares, 0.0)
    axes = found.components * signs(found.components.T)[:, None]
    axes[np.ix_(squares > 0, margins.constant)] = 0.0
    notes = [*_units_note(margins, columns), *_accuracy_notes(found, source)]
    if whiten and not squares.all():
        notes.append(
            warning(
                "empty_components",
                "identification",
                "There is no variance in "
                f"{span(int(np.count_nonzero(squares)) + 1, len(squares))}, so the whitened "
                "scores are zero there. Lower n_components.",
            )
        )
    return PCAFit(
        n_obs=margins.n_obs,
        solver=found.solver,
        converged=found.converged,
        scale=margins.standardize,
        whiten=whiten,
        findings=notes,
        _columns=columns,
        _variances=squares / (margins.n_obs - 1),
        _total_variance=float(margins.norms @ margins.norms) / (margins.n_obs - 1),
        _mean=margins.mean,
        _scales=margins.scales,
        _constant=margins.constant,
        _axes=axes,
        _seed=seed,
        # A sample of any other source would take a second pass.
        _sample=source.sample(SAMPLE_ROWS, seed).snapshot() if isinstance(source, Table) else None,
    )


def _units_note(margins: Margins, columns: Columns) -> list[Finding]:
    squares = margins.norms**2
    if np.count_nonzero(squares) < 2:
        return []
    typical = np.median(np.sort(squares[squares > 0])[:-1])
    large = squares > _DOMINANT_VARIANCE_RATIO * typical
    share = squares[large].sum() / squares.sum()
    if share < 0.5 or squares.max() < 0.25 * squares.sum():
        return []
    names = [columns.labels[j] for j in np.argsort(-squares)[: large.sum()]]
    return [
        warning(
            "mixed_units",
            "data",
            f"The components are dominated by {listing(names)}, with {share:.1%} of the variance. "
            "PCA depends on units; if the columns' units differ, use scale=True.",
            names,
        )
    ]


def _accuracy_notes(found: Decomposition, source: Rows | Scatter) -> list[Finding]:
    notes = []
    if not found.converged:
        notes.append(
            failure(
                "not_converged",
                "sampling",
                'The randomized solver did not converge. Use solver="svd".',
            )
        )
    if len(lost := np.flatnonzero(found.errors > _LARGEST_QUIET_ERROR * found.squares)):
        rows = "Fit the rows themselves with" if isinstance(source, Scatter) else "Use"
        notes.append(
            warning(
                "lost_digits",
                "sampling",
                f"The variance of {span(lost[0] + 1, lost[-1] + 1)} is zero or too small for a "
                "scatter "
                f'matrix to hold, and has lost digits. {rows} solver="svd", or lower n_components.',
            )
        )
    return notes
