"""Polychoric correlations as a result."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from latentia.errors import counted
from latentia.inference.ordinal.pairs import Pairs
from latentia.results.ordinal.items import threshold_table
from latentia.results.result import Result
from latentia.results.storage import stored
from latentia.views import Spectrum, Tables, Training, View


@stored("polychoric")
@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Polychoric(Result):
    """The correlations of the Gaussian responses behind ordinal items, and their thresholds."""

    _pairs: Pairs

    _exported = ("n_obs", "correlations", "thresholds")

    @property
    def n_obs(self) -> float:
        """The number of rows, or their total weight."""
        return self._pairs.n

    @property
    def correlations(self) -> pd.DataFrame:
        """(p, p), not smoothed. NaN for columns that are never observed together."""
        index = self._pairs.items.columns.index
        return pd.DataFrame(self._pairs.correlations, index, index, copy=True)

    @property
    def thresholds(self) -> pd.DataFrame:
        """(items, most categories - 1): Phi^-1 of the share of answers up to each category."""
        return threshold_table(self._pairs.items, self._pairs.thresholds)

    def summary(self) -> pd.DataFrame:
        """The `correlations`."""
        return self.correlations

    def _title(self) -> str:
        columns = counted(len(self._pairs.sd), "column")
        return f"Polychoric correlations: {counted(self.n_obs, 'row')} x {columns}"

    def _about(self) -> list[str]:
        return [
            "Each item is taken to be a standard normal response, cut at its thresholds. Each "
            "correlation maximises the likelihood of the rows that have both columns. With a "
            "continuous column it is polyserial, and between two of those it is Pearson's."
        ]

    def _tables(self) -> Tables:
        return {"Correlations": self.correlations, "Thresholds": self.thresholds}

    def _training(self) -> Training:
        return Training(self.n_obs, self._pairs.items.columns, items=self._pairs.items)

    def __view__(self) -> View:
        values = np.linalg.eigvalsh(np.nan_to_num(self._pairs.correlations))[::-1]
        return replace(super().__view__(), spectrum=Spectrum(eigenvalues=values))
