"""The shape of a factor model and its parameters."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np


@dataclass(frozen=True, eq=False)
class Structure:
    factors: tuple[str, ...]
    shared_noise: bool = False
    pattern: np.ndarray | None = None  # (p, q), True where a confirmatory loading is free

    @property
    def q(self) -> int:
        return len(self.factors)

    def parameter_count(self, p: int) -> int:
        """Free parameters of the covariance; the p means are not counted."""
        q, noise = self.q, 1 if self.shared_noise else p
        if self.pattern is None:
            return p * q - q * (q - 1) // 2 + noise
        return int(self.pattern.sum()) + q * (q - 1) // 2 + noise

    def most_factors(self, p: int) -> int:
        """The most exploratory factors that p columns identify."""
        if self.shared_noise:
            return p - 1
        return max(k for k in range(p) if (p - k) ** 2 >= p + k)


class Estimate(NamedTuple):
    """One set of parameters for standardised columns."""

    mean: np.ndarray  # (p,)
    loadings: np.ndarray  # (p, q)
    noise: np.ndarray  # (p,)
    root: np.ndarray  # (q, q), the Cholesky factor of the factors' correlations


class Optimum(NamedTuple):
    estimate: Estimate
    log_likelihood: float  # of the standardised data
    converged: bool
