"""The posterior of a factor model, and the faults that are particular to one."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from latentia.checks.diagnosis import Monitored
from latentia.checks.factors import misfit_findings, vanishing_noise_findings
from latentia.checks.findings import Finding
from latentia.checks.predictive import CHECKED_ROWS, checked_columns, tail_statistics
from latentia.inference.factor.alignment import uncorrelated_loadings
from latentia.inference.factor.conditional import condition_rows
from latentia.models.factor.likelihood import find_gaps
from latentia.results.factor.fit import FactorFit
from latentia.results.model_fit import Arrays
from latentia.results.posterior import Posterior
from latentia.results.storage import stored
from latentia.views import Intervals, Tables

_MONITORED_COVARIANCES = 100


@stored("factor_posterior")
@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class FactorPosterior(Posterior, FactorFit):
    """`interval` also takes "standardized_loadings", "uniquenesses" and "communalities"."""

    def _draws_of(self, name: str) -> np.ndarray:
        if name in self._draws or name not in self._dims:
            return super()._draws_of(name)
        if name == "factor_correlations":
            return np.eye(self.n_factors)[None]
        return np.concatenate([self._derived(draws)[name] for draws in self._chunks()])

    def _monitored(self) -> dict[str, Monitored]:
        """Also the implied covariance, which no alignment can make look better than it is."""
        groups, labels = super()._monitored(), self._columns.labels
        if self._shared_noise:
            groups["noise_variances"] = groups["noise_variances"]._replace(
                draws=groups["noise_variances"].draws[..., :1]
            )
        some = checked_columns(len(labels))
        first, second = some[np.array(np.triu_indices(len(some)))]
        chosen = np.random.default_rng(0).permutation(len(first))[:_MONITORED_COVARIANCES]
        first, second = first[chosen], second[chosen]
        used, places = np.unique([first, second], return_inverse=True)
        loadings = uncorrelated_loadings(
            {**self._draws, "loadings": self._draws["loadings"][:, used]}
        )
        by_column = np.ascontiguousarray(loadings.transpose(1, 2, 0))
        entries = np.array([np.einsum("qs,qs->s", by_column[i], by_column[j]) for i, j in places.T])
        entries[first == second] += self._draws["noise_variances"][:, first[first == second]].T
        groups["covariance"] = Monitored(
            entries.T.reshape(*self._parameters["mean"].shape[:2], -1),
            lambda i: f"covariance[{labels[first[i]]}, {labels[second[i]]}]",
        )
        return groups

    def _findings(self) -> list[Finding]:
        assert self._signature is not None
        shares = self._means["noise_variances"], self._signature[-len(self._columns) :]
        found = [] if self._shared_noise else vanishing_noise_findings(self._columns, *shares)
        return found + self._misfit()

    def _misfit(self) -> list[Finding]:
        some = checked_columns(len(self._columns))
        if self._moments is not None:
            n, sample = self.n_obs, self._moments.take_columns(list(some)).matrix() / self.n_obs
        else:
            values = self._rows("Misfit").sample(CHECKED_ROWS, 0).values
            filled = self._complete(self._draw(self._n_draws - 1), values, np.random.default_rng(0))
            n, sample = len(filled), np.atleast_2d(np.cov(filled[:, some].T, ddof=0))
        advice = (
            "Try more factors" if self._pattern is None else "Try cross-loadings or other factors"
        )
        columns, implied = self._columns.take(list(some)), self._covariance(some)
        return misfit_findings(columns, sample, implied, n, self.n_factors, advice)

    def _check_statistics(self, draws: Arrays, values: np.ndarray) -> dict[str, float]:
        loadings, noise = uncorrelated_loadings(draws)[0], draws["noise_variances"][0]
        gaps = find_gaps(values - draws["mean"][0])
        seen = gaps.observed[gaps.pattern]
        distances = condition_rows(gaps.values, gaps, loadings, noise).distances
        some = checked_columns(len(noise))
        spread = np.sqrt((loadings[some] ** 2).sum(axis=1) + noise[some])
        centred, standard = gaps.values[:, some] / spread, loadings[some] / spread[:, None]
        counts = seen[:, some].T @ seen[:, some]
        residuals = centred.T @ centred / np.maximum(counts, 1) - standard @ standard.T
        residuals = residuals[np.triu(counts > 0, 1)]
        return {
            "rms residual correlation": np.sqrt((residuals**2).sum() / max(1, len(residuals))),
            "largest |residual correlation|": np.abs(residuals).max(initial=0),
            **tail_statistics(values, distances),
        }

    def _intervals(self) -> Intervals:
        def ends(prob: float, standardized: bool) -> np.ndarray:
            return np.array(self.interval("standardized_" * standardized + "loadings", prob))

        return Intervals("variational" if self.sampler == "svi" else "posterior", True, ends)

    def _loading_tables(self) -> Tables:
        (table,) = super()._loading_tables().values()
        ends = zip(self.interval("standardized_loadings"), self.interval("uniquenesses"))
        lower, upper = (np.column_stack(pair) for pair in ends)
        cells = np.frompyfunc(_with_interval, 3, 1)(table.to_numpy(), lower, upper)
        shown = pd.DataFrame(cells, index=table.index, columns=table.columns)
        return {"Standardised loadings: posterior mean [90% interval]": shown}

    def _json(self) -> dict[str, object]:
        ends = dict(zip(("lower", "upper"), self.interval("loadings")))
        return {**super()._json(), "loadings_interval": {"prob": 0.9, **ends}}


def _with_interval(mean: float, lower: float, upper: float) -> str:
    return f"{mean:z5.2f} [{lower:z5.2f}, {upper:z5.2f}]" if lower or upper else ""
