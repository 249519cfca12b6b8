"""The exploratory structure: every loading free, uncorrelated factors, each column's own noise."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from latentia.data.columns import Columns
from latentia.errors import counted
from latentia.models.factor.noise import BY_COLUMN, Noise
from latentia.models.factor.profile import Profile
from latentia.models.factor.structure import Starts, Structure, Symmetry

if TYPE_CHECKING:
    from latentia.models.factor.sites import LoadingSites


@dataclass(frozen=True)
class Exploratory:
    p: int
    q: int

    name: ClassVar[str] = "Factor analysis"
    noise: ClassVar[Noise] = BY_COLUMN
    symmetry: ClassVar[Symmetry] = "rotation"
    markers: ClassVar[None] = None
    names_its_columns: ClassVar[bool] = False

    @property
    def factors(self) -> tuple[str, ...]:
        return tuple(f"F{k + 1}" for k in range(self.q))

    @property
    def free(self) -> np.ndarray:
        return np.ones((self.p, self.q), bool)

    @property
    def correlated(self) -> np.ndarray:
        return np.zeros((self.q, self.q), bool)

    @property
    def n_parameters(self) -> int:
        variances = int(np.prod(self.noise.shape(self.p)))
        return self.p * self.q - self.q * (self.q - 1) // 2 + variances

    def most_factors(self) -> int:
        """The most that p columns identify."""
        return max(k for k in range(self.p) if (self.p - k) ** 2 >= self.p + k)

    def unidentified(self, columns: Columns) -> str | None:
        if self.q <= (most := self.most_factors()):
            return None
        return (
            f"Too many factors: {counted(self.p, 'column')} can identify at most {most}, not "
            f"{self.q}. Use fewer factors or more columns."
        )

    def nested(self) -> list[Structure]:
        return [replace(self, q=k) for k in range(min(self.q, self.most_factors()), -1, -1)]

    def starts(self, root: np.ndarray, n: float, floor: float) -> Starts:
        return Profile(root, n, self.q, floor)

    def absorb(self, loadings: np.ndarray, root: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return loadings @ root, np.eye(self.q)

    def sites(self) -> "LoadingSites":
        from latentia.models.factor.exploratory_sites import ExploratorySites

        return ExploratorySites(self.p, self.q)
