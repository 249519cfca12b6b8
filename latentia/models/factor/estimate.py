"""One set of a factor model's parameters."""

from typing import NamedTuple

import numpy as np


class Estimate(NamedTuple):
    """For standardised columns. A sampler's chains add a leading axis; NUTS holds JAX arrays."""

    mean: np.ndarray  # (p,)
    loadings: np.ndarray  # (p, q)
    noise: np.ndarray  # (p,)
    root: np.ndarray  # (q, q), the Cholesky factor of the factors' correlations
    tail_df: np.ndarray = np.zeros(0)  # (1,) if the rows' degrees of freedom are estimated

    @property
    def uncorrelated(self) -> np.ndarray:
        """A with A A' = L Phi L'."""
        return self.loadings @ self.root


class Optimum(NamedTuple):
    estimate: Estimate
    log_likelihood: float  # of the standardised data
    converged: bool
