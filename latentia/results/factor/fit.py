"""A factor model whose parameters are known. Estimates and posteriors are these too."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from latentia.checks.factors import AXES_CODE, ROTATION_CODE, left_axes_findings, rotation_findings
from latentia.data.groups import apart
from latentia.data.sources import as_moments
from latentia.data.table import Data, Label, Table
from latentia.data.weights import Weights
from latentia.errors import check_threshold, counted, warn
from latentia.inference.factor import alignment
from latentia.inference.factor.rotation import Rotation, RotationName, checked_target
from latentia.inference.standardized import standardize
from latentia.models.factor.refusals import REFUSALS
from latentia.results.factor import parameter_table, printing, wording
from latentia.results.factor.group_model import group_arrays
from latentia.results.factor.sum_scores import FactorSums
from latentia.results.model_fit import Aggregate, Arrays
from latentia.results.ordinal import items as of_items
from latentia.results.result import with_scales, without_its_rows
from latentia.results.storage import stored
from latentia.views import (
    Implied,
    Intervals,
    Loadings,
    Measurement,
    Scores,
    Spectrum,
    Tables,
    View,
)

_OUTLIERS_NAMED = 3
_SATURATED_PASSES = 50  # about as many as the saturated model of a table with gaps takes


@stored("factor")
@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class FactorFit(FactorSums):
    """z ~ N(0, Phi), x | z ~ N(mean + L z, Psi), with p columns and q factors.

    For Student rows both covariances are divided by u ~ Gamma(v/2, rate v/2), with v = `tail_df`.

    Ordinal item j shows category c where t_j,c-1 < x_j <= t_j,c. Loadings, noise and `covariance`
    are those of x, and a row's "density" is the probability of its answers times the density of
    any continuous cells.

    With groups, each array holds the groups one below another. Methods that take rows need the
    column of groups among them, and densities are given the group.
    """

    @property
    def residual_correlations(self) -> pd.DataFrame:
        """(sample - implied covariance) over the sample standard deviations, (p, p).

        For Student rows these are scatters, with each row counted by its `tail_weights`. For
        ordinal items they are the polychoric correlations less those of the model. For an
        exploratory model with predictors, both covariances are given them.
        """
        if self._group_labels:
            return self._stacked([part.residual_correlations for part in self.groups.values()])
        index = (self._variables if self._n_given else self._columns).index
        return pd.DataFrame(self._kept_or("residuals", self._residuals), index, index, copy=True)

    @cached_property
    def groups(self) -> dict[Label, "FactorFit"]:
        """Each group's own part of the fit, with its loadings, scores, residuals and plots."""
        if self._sizes is None:
            raise REFUSALS["groups_of_one"].undefined()
        count = len(self._sizes)
        if self._data is None:
            data_fields = self._kept.get("groups", [{}] * count)
        else:
            data_fields = [
                {"_data": rows, "_signature": standardize(rows, "A group").signature}
                for rows in apart(self._data, count)
            ]
        return {
            label: self._group_part(
                n_obs=self._sizes[code].item(),
                _columns=self._with_predictors,
                _predictors=self._predictors and self._predictors.of_group(code),
                _parameters=group_arrays(self._paths, self._parameters, code, 2),
                _structure=self._group_structures[code],
                _pairs=self._pairs[code : code + 1],
                **data_fields[code],
            )
            for code, label in enumerate(self._group_labels)
        }

    def _group_part(self, **fields: Any) -> "FactorFit":
        return FactorFit(**fields)

    # Tables

    def summary(self) -> pd.DataFrame:
        """For each column: its loadings, noise variance, uniqueness, communality and mean.

        Uniquenesses and communalities are standardised; the rest is in the data's units.
        """
        extras = [self.noise_variances, self.uniquenesses, self.communalities, self.mean]
        return with_scales(pd.concat([self.loadings, *extras], axis=1), wording.UNITS)

    def parameter_table(self, prob: float = 0.95) -> pd.DataFrame:
        """Refused at any `prob`, since given parameters have no errors. Fits to data have it.

        Args:
            prob: the probability that an interval holds.
        """
        raise REFUSALS["given_errors"].error()

    def item_parameters(self) -> pd.DataFrame:
        """Normal-ogive "slopes" and "difficulties": P(y > c | z) = Phi(slope (z - difficulty_c)).

        z has mean 0 and variance 1, within each group; a logistic slope is about 1.702 times as
        large. For an item with several loadings, difficulties are along its own weighted sum of the
        factors. On a posterior these are medians.
        """
        if self._items is None:
            raise REFUSALS["continuous_thresholds"].error()
        return self._stacked([of_items.item_parameters(m, self._items) for m in self._models])

    def loading_table(self, *, sort: bool = True, threshold: float = 0.3) -> pd.DataFrame:
        """Standardised loadings, with NaN for those fixed at zero or below `threshold` in size.

        `sort` puts each factor's columns together, strongest first. Factors that measure another
        follow the p columns. With groups, the frame's columns are (factor, group).
        """
        check_threshold(threshold)
        return self._layout.loading_table(sort, threshold)

    def rotate(
        self,
        name: RotationName,
        *,
        normalize: bool | None = None,
        delta: float | None = None,
        target: ArrayLike | None = None,
    ) -> Self:
        """A new fit with the same covariance and likelihood, and its factors rotated.

        If the prior fixed the axes, "none" keeps them, and any other rotation warns.

        Args:
            name: none, varimax, quartimax, promax, oblimin, geomin, bifactor or target.
            normalize: Kaiser's row scaling, which by default only varimax and promax use.
            delta: geomin's, by default 0.01.
            target: (p, q) standardised loadings, and NaN where any will do.
        """
        if self._structure.symmetry != "rotation":
            raise REFUSALS["confirmatory_rotation"].error()
        aim = None if target is None else checked_target(target, self._variables, self.n_factors)
        rotation = Rotation(name, normalize, delta, aim)
        rotation.require_factors(self.n_factors)
        prior_fixed_axes = any(finding.code == AXES_CODE for finding in self.findings)
        if prior_fixed_axes and (self.n_factors == 1 or name == self.rotation == "none"):
            return self
        parameters = {**self._parameters}
        parameters["loadings"] = np.array(alignment.uncorrelated_loadings(parameters), order="C")
        parameters.pop("factor_correlations", None)
        converged = alignment.rotate(parameters, rotation, self._structure.noise.tied)
        findings = [x for x in self.findings if x.code not in (ROTATION_CODE, AXES_CODE)]
        findings += rotation_findings(rotation.name, converged)
        findings += left_axes_findings() * prior_fixed_axes
        rotated = replace(
            self,
            _parameters=parameters,
            rotation=rotation.label,
            _criterion=rotation,
            findings=findings,
        )._diagnosed()
        for message in rotated.warnings:
            if message not in self.warnings:
                warn(message)
        return rotated

    def _diagnosed(self) -> Self:
        return self

    # Uncertainty

    def _loading_intervals(self) -> Intervals | None:
        return None

    def _intervals_side_by_side(self, kind: str) -> Intervals:
        """Of the groups' loadings (p, q x group)."""
        paths = self._paths

        def ends(prob: float, standardized: bool) -> np.ndarray:
            by_row = self._interval_of(
                lambda draws: parameter_table.row_values(paths, draws)[:, int(standardized)], prob
            )
            assert by_row is not None
            loadings = parameter_table.as_matrices(paths, by_row)[0][..., : paths.n_modelled, :]
            return np.moveaxis(loadings, 1, -1).reshape(2, paths.n_modelled, -1)

        return Intervals(kind, True, ends)

    def _table_of(self, numbers: Arrays) -> pd.DataFrame:
        """As in lavaan, it lists means if the model or the gaps make them more than averages."""
        if self._omitted is not None:
            has_gaps = bool(self._omitted.missing.any())
        else:
            has_gaps = self._data is not None and self._data.has_gaps
        with_means = self._paths.has_means or (has_gaps and not self._pairs)
        with_means |= bool(self._pairs) and self._paths.holds_means  # they go with the thresholds
        return parameter_table.table_of(self._paths, numbers, with_means)

    # Saving without the rows

    def _aggregates(self, rows: Table) -> dict[str, Aggregate]:
        aggregates = super()._aggregates(rows)
        if self._group_labels:
            aggregates["groups"] = Aggregate(self._groups_without_rows, 0)
        # Moments, or polychoric correlations, stand for the rows.
        if self._moments is None and not self._pairs and self._has_enough_rows(rows):
            work = self._saturated_work(rows)
            aggregates["sample_covariances"] = Aggregate(self._sample_covariances, work)
            if not self._group_labels:
                aggregates["residuals"] = Aggregate(self._residuals, work)
                if self._structure.names_its_columns:
                    aggregates["correlations"] = Aggregate(self._sample_correlations, work)
        return aggregates

    def _groups_without_rows(self) -> list[dict[str, Any]]:
        parts = [vars(without_its_rows(part)) for part in self.groups.values()]
        names = ("_signature", "_omitted", "_kept")
        return [{name: part[name] for name in names} for part in parts]

    def _saturated_work(self, rows: Table) -> float:
        """Of finding `_samples`."""
        passes = _SATURATED_PASSES if rows.has_gaps else 1
        return passes * (rows.values.size + len(rows.columns) ** 3 / 100)

    def _has_enough_rows(self, rows: Table) -> bool:
        """Whether each group has more rows than columns. If not, covariances give them away."""
        sizes = np.bincount(rows.values[:, -1].astype(int)) if self._group_labels else len(rows)
        return bool(np.min(sizes) > len(self._with_predictors))

    def _without_rows(self) -> Self:
        moments = None if self._moments is None else self._moments.anonymous()
        return replace(super()._without_rows(), _moments=moments)

    def _with_rows(self, data: Data, weights: Weights | None) -> Self:
        return super()._with_rows(data, weights)._with_moments()

    def _with_moments(self) -> Self:
        """With its rows' moments, if those are all that the likelihood needs."""
        rows = self._rows("Loading")
        needs_rows = self._group_labels or self._pairs or self._is_student or rows.has_gaps
        return replace(self, _moments=None if needs_rows else as_moments(rows, "Loading"))

    def _as_fitted(self, rows: Table) -> Table:
        return rows.without_empty_rows(len(self._variables))

    # What it shows

    def _model_name(self) -> str:
        return wording.model_name(
            self._structure, self._items, self._is_student, self.rotation, len(self._group_labels)
        )

    def _title(self) -> str:
        rows = f"{counted(self.n_obs, 'row')} x " if self.n_obs else ""
        columns = counted(len(self._variables), "column")
        return f"{self._model_name()}, {self._engine_name()}: {rows}{columns}"

    def _about(self) -> list[str]:
        correlated = "factor_correlations" in self._parameters
        return wording.model_sentences(
            self._structure,
            bool(self._pairs),
            self._is_student,
            self.rotation,
            correlated,
            bool(self._predictors),
        )

    def _facts(self) -> list[str]:
        lines = []
        if self._sizes is not None:
            column = self._columns.labels[-1]
            lines.append(wording.groups_line(column, self._group_labels, self._sizes))
        if self._predictors is not None:
            lines.append(wording.predictors_line(self._predictors))
        if self._scale_by is not None and self.n_factors:
            lines.append(wording.scale_line(self._scale_by))
        if self._equations:
            lines.append(f"Constraints: {'; '.join(self._equations)}.")
        if self._is_student:
            lines.append(wording.tails_line(self.tail_df, self._lowest_weights))
        return lines

    @cached_property
    def _lowest_weights(self) -> pd.Series | None:
        if (rows := self._data) is None or self._group_labels:
            return None
        at_mean = self._split({name: values[None] for name, values in self._means.items()})
        weights = self._in_blocks(self._conditionals(at_mean).weights, rows.values)
        return pd.Series(weights, rows.index).nsmallest(_OUTLIERS_NAMED)

    def _tables(self) -> Tables:
        if self._structure.names_its_columns and not self.n_factors:
            tables = {}
        elif self._group_labels:
            loadings = self._loadings_view()
            tables = {"Standardised loadings": loadings.unit_free.mask(loadings.zeros)}
        else:
            kept = self._layout.measures
            tables = {caption: table[kept] for caption, table in self._loading_tables().items()}
            tables |= printing.factor_tables(self, self._layout)
        if self._n_given:
            tables |= self._coefficient_tables()
        tables |= self._printed_parameters()
        if self._pairs:
            tables["Thresholds"] = self.thresholds
        return tables

    def _loading_tables(self) -> Tables:
        """Of rows that are not grouped."""
        return printing.loading_tables(self)

    def _coefficient_tables(self) -> Tables:
        return {"Coefficients in the data's units": self.coefficients.map("{:.4g}".format)}

    def _printed_parameters(self) -> Tables:
        return {}

    def _listed_parameters(self, caption: str = "Parameters") -> Tables:
        return printing.listed_parameters(self._layout, self.parameter_table, caption)

    def _json(self) -> dict[str, object]:
        return printing.exported(self, self._layout, self._sizes, self._predictors, super()._json())

    def __view__(self) -> View:
        view = replace(
            super().__view__(),
            loadings=self._loadings_view(),
            measurement=self._measurement_view() if self.n_factors or self._scale_by else None,
        )
        if self._group_labels:
            return replace(view, groups=self.groups)
        return replace(
            view,
            data=view.data._replace(moments=self._moments),
            specification=printing.specification(self._layout),
            appendix=self._appendix if self._layout.measures.any() else None,
            scores=Scores(
                self._axes["factor"],
                lambda rows: self._thinned(len(rows)).transform(rows).to_numpy(),
                lambda rows: np.asarray(self._thinned(len(rows)).latent(rows).covariance),
            ),
            spectrum=Spectrum(parallel=self._parallel_analysis),
            implied=Implied(
                lambda columns: self._compared.scatter(columns),
                lambda: self.residual_correlations,
                n_given=self._n_given,
            ),
            curves=printing.curves(self, self._models[0]),
        )

    def _appendix(self) -> Tables:
        return {"All estimates in the data's units": self.summary()}

    def _loadings_view(self) -> Loadings:
        intervals = self._loading_intervals()
        if self._group_labels:
            return printing.loadings_side_by_side(self.groups, self._layout, intervals)
        return printing.loadings(self, self._layout, intervals)

    def _measurement_view(self) -> Measurement:
        return Measurement(
            name=self._structure.name,
            engine=self._engine_name(),
            factors=self._structure.factors,
            rotation=self.rotation,
            scale_by=self._scale_by,
            tail_df=self.tail_df,
            diagram=self._layout.diagram,
            parameters=self.parameter_table,
            listed=self._listed_parameters,
            reliability=self._reliability,
            validity=lambda: self._validity().summary(),
            definitions=self._definitions,
            equations=self._equations,
        )
