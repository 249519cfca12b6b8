"""The periods to come, given a series so far."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri

from latentia.errors import check_probability, counted
from latentia.results.posterior import central_interval

_BISECTIONS = 40


@dataclass(frozen=True, eq=False, repr=False)
class Forecast:
    """Of each column in each period ahead. A posterior's carries the parameters' uncertainty.

    Attributes:
        mean: (steps, p), with an index that continues the series' own.
        sd: (steps, p), likewise.
        draws: (n_draws, steps, p) whole futures, for sums, ratios and joint events.
    """

    mean: pd.DataFrame
    sd: pd.DataFrame
    draws: np.ndarray
    # Means and sds (2, k, steps, p), if each cell is an equal mixture of k normal laws.
    _normals: np.ndarray | None = None

    def interval(self, prob: float = 0.9) -> tuple[pd.DataFrame, pd.DataFrame]:
        """The lower and upper ends (steps, p) of each cell's central interval of `prob`."""
        check_probability(prob)
        if self._normals is None:
            ends = central_interval(self.draws, prob)
        else:
            means, sds = self._normals
            ends = np.array([_quantile(means, sds, (1 + way * prob) / 2) for way in (-1, 1)])
        lower, upper = (pd.DataFrame(end, self.mean.index, self.mean.columns) for end in ends)
        return lower, upper

    def __repr__(self) -> str:
        cells = self.mean.map("{:.4g}".format) + self.sd.map(" ({:.2g})".format)
        return f"Forecast of {counted(len(cells), 'period')}: mean (sd)\n{cells!r}"


def _quantile(means: np.ndarray, sds: np.ndarray, share: float) -> np.ndarray:
    """Of the mixture, which lies between those of its parts."""
    own = means + ndtri(share) * sds
    low, high = own.min(axis=0), own.max(axis=0)
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        is_below = ndtr((middle - means) / sds).mean(axis=0) < share
        low, high = np.where(is_below, middle, low), np.where(is_below, high, middle)
    return (low + high) / 2
