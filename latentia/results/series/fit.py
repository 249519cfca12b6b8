"""A dynamic factor model whose parameters are known. Estimates and posteriors are these too."""

import hashlib
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from latentia.checks.factors import ROTATION_CODE, rotation_findings
from latentia.data.table import Data, Table
from latentia.data.times import Timeline
from latentia.data.weights import Weights
from latentia.errors import DataError, check_threshold, counted, warn
from latentia.inference.factor.rotation import Rotation, RotationName, checked_target
from latentia.inference.series.orientation import rotated
from latentia.models.series.volatility import WEIGHT_NAMES, WEIGHTS
from latentia.results.factor import printing, wording
from latentia.results.factor.parameters import EXPORTED_DIMS
from latentia.results.model_fit import Aggregate, Labelled
from latentia.results.result import with_scales
from latentia.results.series.predictions import SeriesPredictions, as_periods
from latentia.results.series.scaled import is_scaled
from latentia.results.storage import stored
from latentia.views import Course, Intervals, Tables, Training, View

_DYNAMIC_DIMS = {
    "transition": ("lag", "factor", "other_factor"),
    "factor_autocorrelations": ("lag", "factor", "other_factor"),
    "noise_autocorrelations": ("column", "noise_lag"),
    WEIGHTS: ("weight",),
}
_VOLATILITY = (
    "The rows are a series with volatility: one scale multiplies each row's whole scatter matrix. "
    "It is a weighted mean of 1, the last row's size and the last scale."
)


@stored("series")
@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class SeriesFit(SeriesPredictions):
    """x_t = mean + L z_t + e_t, with z_t = A_1 z_t-1 + ... + A_m z_t-m + innovation.

    Each column's noise e is an autoregression of its own. All are stationary from the first row.
    `factor_correlations`, `noise_variances` and `covariance` are those of z_t, e_t and x_t
    themselves, not of their innovations, so loadings read as in a static model.
    """

    _exported: ClassVar[tuple[str, ...]] = (
        *EXPORTED_DIMS,
        *("lags", "noise_lags", "transition", "noise_autocorrelations", "rotation"),
    )

    @property
    def lags(self) -> int:
        """m, the order of the factors' autoregression."""
        return self._orders[0]

    @property
    def noise_lags(self) -> int:
        """r, the order of each noise's autoregression."""
        return self._orders[1]

    @property
    def transition(self) -> pd.DataFrame:
        """A_1 (q, q): entry (i, j) is the effect of factor j on factor i a period later.

        With several lags it is (m q, q), and `.loc[h]` is A_h.
        """
        q = self.n_factors
        return self._labelled("transition", self._means.get("transition", np.zeros((0, q, q))))

    @property
    def noise_autocorrelations(self) -> pd.DataFrame:
        """Corr(e_t, e_t-h) (p, r), for h from 1 to r. With one lag it is the coefficient too."""
        empty = np.zeros((len(self._columns), 0))
        name = "noise_autocorrelations"
        return self._labelled(name, self._means.get(name, empty))

    @property
    def volatility_weights(self) -> pd.Series:
        """What the next scale takes of 1, of the last row and of the last scale.

        They are "baseline" 1 - a - b, "shock" a and "memory" b. Without volatility, 1, 0 and 0.
        """
        return self._labelled(WEIGHTS, self._means.get(WEIGHTS, np.eye(3)[0]))

    def summary(self) -> pd.DataFrame:
        """For each column: its loadings, noise, uniqueness, communality and mean.

        Uniquenesses and communalities are standardised; the rest is in the data's units.
        """
        extras = [self.noise_variances, self.uniquenesses, self.communalities, self.mean]
        table = pd.concat([self.loadings, *extras, self._noise_by_lag()], axis=1)
        return with_scales(table, wording.UNITS)

    def loading_table(self, *, sort: bool = True, threshold: float = 0.3) -> pd.DataFrame:
        """Standardised loadings (p, q), with NaN for those below `threshold` in size.

        `sort` puts each factor's columns together, strongest first.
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
        """A new fit with the same likelihood, whose loadings are L T and transitions T^-1 A T.

        Args:
            name: none, varimax, quartimax, promax, oblimin, geomin, bifactor or target.
            normalize: Kaiser's row scaling, which by default only varimax and promax use.
            delta: geomin's, by default 0.01.
            target: (p, q) standardised loadings, and NaN where any will do.
        """
        aim = None if target is None else checked_target(target, self._columns, self.n_factors)
        rotation = Rotation(name, normalize, delta, aim)
        rotation.require_factors(self.n_factors)
        parameters, converged = rotated(self._parameters, rotation)
        findings = [found for found in self.findings if found.code != ROTATION_CODE]
        turned = replace(
            self,
            _parameters=parameters,
            rotation=rotation.label,
            _criterion=rotation,
            findings=findings + rotation_findings(name, converged),
        )._diagnosed()
        for message in turned.warnings:
            if message not in self.warnings:
                warn(message)
        return turned

    def _diagnosed(self) -> Self:
        return self

    # The training rows, which are held as they were given

    def _rows(self, method: str) -> Table:
        return as_periods(super()._rows(method))

    def _aggregates(self, rows: Table) -> dict[str, Aggregate]:
        return super()._aggregates(rows) | {"times": Aggregate(lambda: _spacing_of(rows), 0)}

    def _with_rows(self, data: Data, weights: Weights | None) -> Self:
        again = super()._with_rows(data, weights)
        assert again._data is not None
        if self._kept.get("times") not in (None, _spacing_of(again._data)):
            raise DataError(
                "These are the rows that were fitted, but their index puts them in another order "
                "or spacing. Give them the index that they had."
            )
        return again

    def _as_fitted(self, rows: Table) -> Table:
        return rows

    def _training(self) -> Training:
        training, rows = super()._training(), self._data
        if rows is None:
            return training
        return training._replace(fingerprint=lambda: rows.without_empty_rows().fingerprint)

    def _numbered(self) -> Self:
        """Without their labels, rows keep their times only as consecutive periods."""
        numbered, rows = super()._numbered(), self._data
        if rows is None or (Timeline.of(rows.index).positions == np.arange(len(rows))).all():
            return numbered
        return replace(numbered, _data=as_periods(rows))

    # Labels

    @cached_property
    def _dims(self) -> dict[str, tuple[str, ...]]:
        static = {**EXPORTED_DIMS, "covariance": ("column", "other_column"), "tail_df": ()}
        return static | _DYNAMIC_DIMS

    def _coords(self) -> dict[str, pd.Index]:
        orders = zip(("lag", "noise_lag"), self._orders)
        coords = super()._coords() | {"weight": pd.Index(WEIGHT_NAMES)}
        return coords | {k: pd.RangeIndex(1, count + 1, name=k) for k, count in orders}

    def _labelled(self, name: str, values: np.ndarray | None = None) -> Labelled:
        if self._dims[name][:1] != ("lag",):
            return super()._labelled(name, values)
        values, factors = self._means[name] if values is None else values, self._axes["factor"]
        lags = self._axes["lag"][: len(values)]
        index = factors if len(lags) == 1 else pd.MultiIndex.from_product([lags, factors])
        return pd.DataFrame(values.reshape(len(index), len(factors)), index, factors, copy=True)

    # What it shows

    def _model_name(self) -> str:
        name = f"Dynamic factor analysis with {counted(self.n_factors, 'factor')}"
        name += f" ({self.rotation})" * (self.rotation != "none" and self.n_factors > 1)
        if is_scaled(self._parameters):
            kinds = ["Student rows"] * self._is_student + ["volatility"] * self._is_volatile
            return f"{name}, {' and '.join(kinds)}"
        return f"{name}, {counted(self.lags, 'lag')} and {counted(self.noise_lags, 'noise lag')}"

    def _about(self) -> list[str]:
        correlated = "factor_correlations" in self._parameters
        static = wording.model_sentences(
            self._structure, False, self._is_student, self.rotation, correlated, False
        )
        dynamics = (
            f"The rows are a stationary series: the factors follow a vector autoregression of "
            f"order {self.lags}, and each column's noise its own of order {self.noise_lags}."
        )
        return [*static, _VOLATILITY if self._is_volatile else dynamics]

    @property
    def _is_volatile(self) -> bool:
        return WEIGHTS in self._parameters

    def _facts(self) -> list[str]:
        lines = [wording.tails_line(self.tail_df, None)] * self._is_student
        if self._is_volatile:
            own = self.volatility_weights
            lines.append(
                f"Volatility: the next scale is {own['baseline']:.3f} + {own['shock']:.3f} x the "
                f"last row's size + {own['memory']:.3f} x the last scale."
            )
        return [*super()._facts(), *lines]

    def _json(self) -> dict[str, object]:
        names = ["tail_df"] * self._is_student + [WEIGHTS] * self._is_volatile
        return super()._json() | {name: getattr(self, name) for name in names}

    def _tables(self) -> Tables:
        tables = self._loading_tables() | printing.factor_tables(self, self._layout)
        if "transition" in self._parameters:
            caption = "Transition (a row's factor, from the earlier ones in the columns)"
            tables[caption] = self.transition
        if self.noise_lags:
            tables["Autocorrelations of the noise"] = self._noise_by_lag()
        return tables

    def _noise_by_lag(self) -> pd.DataFrame:
        return self.noise_autocorrelations.add_prefix("noise_lag_").rename_axis(columns=None)

    def _loading_tables(self) -> Tables:
        return printing.loading_tables(self)

    def _loading_intervals(self) -> Intervals | None:
        return None

    def __view__(self) -> View:
        return replace(
            super().__view__(),
            loadings=printing.loadings(self, self._layout, self._loading_intervals()),
            appendix=self._appendix,
            course=Course(
                self.latent,
                lambda rows, steps, seed: self.forecast(rows, steps, seed=seed),
                self.volatility if self._is_volatile else None,
            ),
        )

    def _appendix(self) -> Tables:
        return {"All estimates in the data's units": self.summary()}


def _spacing_of(rows: Table) -> str:
    """A digest of each row's period, which tells none of their labels."""
    return hashlib.sha256(Timeline.of(rows.index).positions.astype("<i8").tobytes()).hexdigest()
