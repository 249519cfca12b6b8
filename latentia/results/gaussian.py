"""Results of the Gaussian with an unrestricted covariance."""

from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from latentia.checks.predictive import tail_statistics
from latentia.data.scatter import Scatter
from latentia.data.table import Table
from latentia.inference.saturated import complete_rows, draw_gaps
from latentia.results.maximum import MaximumLikelihood
from latentia.results.model_fit import Arrays, ModelFit
from latentia.results.posterior import Posterior, portfolio_weights
from latentia.results.storage import stored
from latentia.views import Tables


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class GaussianFit(ModelFit):
    """x ~ N(mean, covariance)."""

    _dims: ClassVar[dict[str, tuple[str, ...]]] = {
        "mean": ("column",),
        "covariance": ("column", "other_column"),
    }
    _exported: ClassVar[tuple[str, ...]] = tuple(_dims)

    @property
    def mean(self) -> pd.Series:
        """The mean (p,), in the data's units."""
        return self._labelled("mean")

    @property
    def covariance(self) -> pd.DataFrame:
        """Sigma (p, p), in the data's units."""
        return self._labelled("covariance")

    def summary(self) -> pd.DataFrame:
        """For each column: its covariances and its mean."""
        return pd.concat([self.covariance, self.mean], axis=1)

    def _tables(self) -> Tables:
        return {"Covariance and mean": GaussianFit.summary(self)}

    def _about(self) -> list[str]:
        return ["Each row is normal, with a mean and an unrestricted covariance."]

    def _model_name(self) -> str:
        return "Gaussian with a full covariance"

    def _coords(self) -> dict[str, pd.Index]:
        return dict.fromkeys(("column", "other_column"), self._columns.index)

    def _log_densities(self, draws: Arrays, values: np.ndarray) -> np.ndarray:
        pairs = zip(draws["mean"], draws["covariance"])
        return np.array([complete_rows(values, *pair)[1] for pair in pairs])

    def _complete(self, draws: Arrays, values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return draw_gaps(values, draws["mean"][0], draws["covariance"][0], rng)

    def _missing_moments(self, draws: Arrays, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        origin, count = draws["mean"][0], len(draws["mean"])
        first, second = np.zeros(values.shape), np.zeros(values.shape)
        for mean, covariance in zip(draws["mean"], draws["covariance"]):
            filled, _, blocks = complete_rows(values - origin, mean - origin, covariance)
            first += filled / count
            second += filled**2 / count
            for rows, missing, covariances in blocks:
                second[rows[:, None], missing] += np.linalg.diagonal(covariances) / count
        return origin + first, np.maximum(second - first**2, 0)

    def _check_statistics(self, draws: Arrays, values: np.ndarray) -> dict[str, float]:
        mean, covariance = draws["mean"][0], draws["covariance"][0]
        centred = complete_rows(values, mean, covariance)[0] - mean
        distances = (np.linalg.solve(covariance, centred.T).T * centred).sum(axis=1)
        return tail_statistics(values, distances)


@stored("gaussian_ml")
@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class GaussianMLFit(MaximumLikelihood, GaussianFit):
    """The saturated model. As for factor models, `n_parameters` does not count the means."""

    @property
    def _uncounted_means(self) -> int:
        return len(self._columns)


@stored("gaussian_posterior")
@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class GaussianPosterior(Posterior, GaussianFit):
    """Draws under the conjugate normal-inverse-Wishart prior."""

    _moments: Scatter | None = None  # for `extend`, if the rows were never in memory

    def portfolio_risk(self, w: ArrayLike) -> pd.Series:
        """Draws of sd(w'x) = sqrt(w' covariance w), for holdings `w` (p,), one for each draw."""
        held = portfolio_weights(w, self._columns)
        return pd.Series(np.sqrt(self._draws["covariance"] @ held @ held), name="portfolio_risk")

    def _sampled_rows(self, method: str) -> Table | Scatter:
        if self._moments is None:
            return super()._sampled_rows(method)
        return self._moments.anonymous() or self._moments

    def _without_rows(self) -> Self:
        return replace(
            super()._without_rows(), _moments=self._moments and self._moments.anonymous()
        )
