"""A dynamic factor model with its series, in order of time and in standard units."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from latentia.data.table import Table
from latentia.data.times import Timeline
from latentia.inference.factor.problem import FactorProblem
from latentia.inference.factor.rotation import Rotation
from latentia.inference.standardized import Standardized
from latentia.linalg.arrays import Arrays
from latentia.models.factor.exploratory import Exploratory
from latentia.models.factor.priors import FactorPriors
from latentia.models.series.process import Orders
from latentia.models.series.smoothing import Series


@dataclass(frozen=True, eq=False)
class SeriesProblem:
    table: Table  # as it was given, with any empty rows
    timeline: Timeline
    data: Standardized  # the same rows, as a static model sees them
    structure: Exploratory
    orders: Orders
    priors: FactorPriors
    rotation: Rotation
    volatility: bool = False

    @property
    def is_scaled(self) -> bool:
        """Whether each row has a scale of its own. Then there are no lags."""
        return self.volatility or self.data.tail_df != np.inf

    @property
    def static(self) -> FactorProblem:
        """The same rows, taken as independent."""
        return FactorProblem(
            structure=self.structure,
            paths=None,
            data=self.data,
            groups=(self.data,),
            priors=self.priors,
            rotation=self.rotation,
        )

    @cached_property
    def values(self) -> np.ndarray:
        """(periods, p), standardised."""
        return self.timeline.spread(self.data.standard(self.table))

    @cached_property
    def series(self) -> Series:
        return Series(self.values, self.structure.q, self.orders)

    @property
    def n_parameters(self) -> int:
        """Beside the means."""
        (m, r), p, q = self.orders, self.structure.p, self.structure.q
        of_scales = 2 * self.volatility + (self.data.tail_df is None)
        return self.structure.n_parameters + m * q * q + r * p + of_scales


def in_units(parameters: Arrays, center: np.ndarray, scale: np.ndarray) -> Arrays:
    """Of center + scale x, from the `parameters` of x."""
    return parameters | {
        "loadings": parameters["loadings"] * scale[:, None],
        "noise_variances": parameters["noise_variances"] * scale**2,
        "mean": center + scale * parameters["mean"],
    }
