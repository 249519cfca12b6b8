"""The ladder of models that compares groups."""

from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Self

import pandas as pd

from latentia.data.table import Data, Label
from latentia.data.weights import Weights
from latentia.errors import listing, p_value_cell, p_value_text
from latentia.results.factor.estimate import FactorEstimate
from latentia.results.result import (
    Result,
    with_its_rows,
    with_row_numbers,
    with_scaling,
    without_its_rows,
)
from latentia.results.storage import stored
from latentia.views import Tables, Training, view_of

_FIT = ["chisq", "df", "pvalue", "cfi", "tli", "rmsea", "srmr", "aic", "bic"]
_CHANGE = ["chisq_diff", "df_diff", "pvalue_diff", "cfi_diff", "rmsea_diff"]
_COINCIDES = {
    "thresholds": "an item's first two equal thresholds only set its origin and scale",
    "metric": "binary items' thresholds, loadings and intercepts are tested together, as scalar",
}


@stored("invariance")
@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Invariance(Result):
    """The steps of measurement invariance, from `lt.invariance`.

    `table` has a row for each step, and `fits` its fit. Differences are from the step before.

    `strained` is the step's new equality with the largest score statistic, `strain`. For items,
    `deferred` lists by step what stays free because the item has no scale common to the groups.
    """

    table: pd.DataFrame
    fits: dict[str, FactorEstimate]
    deferred: dict[str, list[str]] = field(default_factory=dict)

    @property
    def n_obs(self) -> float:
        """The number of rows, or their total weight."""
        return self._first.n_obs

    @property
    def converged(self) -> bool:
        """Whether the fit of every step converged."""
        return all(fit.converged for fit in self.fits.values())

    def summary(self) -> pd.DataFrame:
        """The `table`."""
        return self.table.copy()

    @property
    def _first(self) -> FactorEstimate:
        return self.fits["configural"]

    @property
    def _is_of_items(self) -> bool:
        return "thresholds" in self.fits

    def _title(self) -> str:
        sizes = (f"{label} ({own.n_obs:,g})" for label, own in self._first.groups.items())
        return f"Measurement invariance across {', '.join(sizes)}"

    def _about(self) -> list[str]:
        if self._is_of_items:
            return [
                "One model is fitted to all groups five times, by weighted least squares (WLSMV): "
                "with nothing equal (configural), and then with equal thresholds, loadings too "
                "(metric), intercepts too (scalar) and residual variances too (strict). Each step "
                "is tested against the one before, by Satorra's scaled difference."
            ]
        return [
            "One model is fitted to all groups four times, by maximum likelihood: with nothing "
            "equal (configural), and then with equal loadings (metric), intercepts too (scalar) "
            "and residual variances too (strict). Each step is tested against the one before."
        ]

    def _tables(self) -> Tables:
        table = self.table.rename_axis(None)
        for name in ("pvalue", "pvalue_diff"):
            table[name] = table[name].map(p_value_cell)
        return {
            "Each model": table.filter(_FIT).astype({"df": int}),
            "Its change from the one before": table[_CHANGE].iloc[1:].astype({"df_diff": int}),
        }

    def _facts(self) -> list[str]:
        tests = view_of(self._first).tests
        scaled = ["Chi-squares, their differences, CFI and RMSEA are scaled (robust)."]
        strains = [
            f"In the {step} model, {row.strained} strains most (score {row.strain:.1f}, "
            f"{p_value_text(row.strain_pvalue, 2)}, not corrected for the search)."
            for step, row in self.table.iterrows()
            if row.strained
        ]
        if self._is_of_items:
            return scaled + self._untested() + strains
        return scaled * bool(tests and tests.robust) + strains

    def _untested(self) -> list[str]:
        """What items of few categories keep the steps from testing."""
        lines = []
        for before, step in pairwise(self.fits):
            if not self.table.loc[step, "df_diff"]:
                reason = _COINCIDES.get(step, "it holds nothing more equal")
                lines.append(f"The {step} model fits as the {before} one does: {reason}.")
            elif step in self.deferred:
                lines.append(
                    f"The {step} model leaves {listing(self.deferred[step])} free. An item is "
                    "compared once it has two equal thresholds, or one and an equal intercept."
                )
        return lines

    def _training(self) -> Training:
        return view_of(self._first).data

    def _json(self) -> dict[str, object]:
        about = {
            "n_obs": self.n_obs,
            "converged": self.converged,
            "groups": list(self._first.groups),
        }
        steps = {"table": self.table.reset_index().to_dict("records"), "deferred": self.deferred}
        return {**about, **steps, **super()._json()}

    def _numbered(self) -> Self:
        fits = {step: with_row_numbers(fit) for step, fit in self.fits.items()}
        return replace(super()._numbered(), fits=fits)

    def _with_rows(self, data: Data, weights: Weights | None) -> Self:
        fits = {step: with_its_rows(fit, data, weights) for step, fit in self.fits.items()}
        return replace(self, fits=fits)

    def _with_scaling(self, scaling: dict[Label, tuple[float, float]]) -> Self:
        fits = {step: with_scaling(fit, scaling) for step, fit in self.fits.items()}
        return replace(self, fits=fits)

    def _without_rows(self) -> Self:
        fits = {step: without_its_rows(fit) for step, fit in self.fits.items()}
        return replace(super()._without_rows(), fits=fits)
