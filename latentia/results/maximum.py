"""What a fit at the likelihood's maximum adds: its value there, AIC and BIC."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from latentia.errors import counted
from latentia.linalg.arrays import Arrays as Arrays
from latentia.results.model_fit import ModelFit
from latentia.views import View


class InformationCriteria(ModelFit):
    """Of a point estimate, which has `log_likelihood` and `n_parameters`."""

    if TYPE_CHECKING:

        @property
        def log_likelihood(self) -> float: ...

        @property
        def n_parameters(self) -> int: ...

    @property
    def _uncounted_means(self) -> int:
        """How many means `n_parameters` leaves out, as factor analysts do."""
        return 0

    @property
    def aic(self) -> float:
        """-2 log L + 2 k, for k = `n_parameters`. Lower is better."""
        return -2 * self.log_likelihood + 2 * self.n_parameters

    @property
    def bic(self) -> float:
        """-2 log L + k log n, for k = `n_parameters`. Lower is better."""
        return float(-2 * self.log_likelihood + self.n_parameters * np.log(self.n_obs))

    @property
    def bic_with_means(self) -> float:
        """BIC with every parameter counted, which is comparable across families."""
        return float(self.bic + self._uncounted_means * np.log(self.n_obs))


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class MaximumLikelihood(InformationCriteria):
    """`log_likelihood` is the total over rows, with constants, in the data's units.

    Attributes:
        log_likelihood: the total over rows.
        converged: whether the search ended at an optimum.
        n_parameters: how many are free.
    """

    log_likelihood: float
    converged: bool
    n_parameters: int

    def _engine_name(self) -> str:
        return "maximum likelihood"

    def _about(self) -> list[str]:
        count = parameter_count_sentence(self.n_parameters, bool(self._uncounted_means))
        return [*super()._about(), count]

    def __view__(self) -> View:
        return replace(super().__view__(), n_parameters=self.n_parameters + self._uncounted_means)

    def _facts(self) -> list[str]:
        verdict = likelihood_line(self.converged, self.log_likelihood, self.aic, self.bic)
        return [verdict, *super()._facts()]

    def _json(self) -> dict[str, object]:
        names = ("n_obs", "log_likelihood", "converged", "n_parameters", "aic", "bic")
        return {**{name: getattr(self, name) for name in names}, **super()._json()}


def parameter_count_sentence(count: int, beside_means: bool) -> str:
    parameters = counted(count, "free parameter") + " beside the means" * beside_means
    return f"The model has {parameters}. Priors play no part in this fit."


def likelihood_line(converged: bool, log_likelihood: float, aic: float, bic: float) -> str:
    verdict = "Converged" if converged else "Did NOT converge"
    return f"{verdict}. Log-likelihood {log_likelihood:,.3f}, AIC {aic:,.1f}, BIC {bic:,.1f}."
