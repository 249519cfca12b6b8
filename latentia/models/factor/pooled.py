"""The density of the pooled prior on loadings, as a plain twin of `models.PooledLoadings`."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.special import multigammaln

from latentia.linalg.arrays import Array, namespace


class PooledLoadings(NamedTuple):
    """Omega ~ InverseWishart(q + 2, I), and row j | Omega ~ N(0, scale_j^2 Omega).

    Its methods take loadings (..., p, q), in NumPy or JAX.
    """

    scale: Array | float  # a number, or (p,)

    @staticmethod
    def df(q: int) -> int:
        return q + 2

    def log_prob(self, x: Array) -> Array:
        xp, (p, q) = namespace(x, self.scale), x.shape[-2:]
        df, scale = self.df(q), xp.broadcast_to(self.scale, (p,))
        unit = x / scale[:, None]
        root = xp.linalg.cholesky(xp.eye(q) + unit.mT @ unit)
        return (
            _log_constant(df, p, q)
            - q * xp.log(scale).sum()
            - (df + p) * xp.log(xp.linalg.diagonal(root)).sum(-1)
        )

    def slope(self, x: Array) -> Array:
        xp, (p, q) = namespace(x, self.scale), x.shape[-2:]
        weighted = x / xp.reshape(self.scale, (-1, 1)) ** 2
        return -(self.df(q) + p) * weighted @ xp.linalg.inv(xp.eye(q) + x.mT @ weighted)


@lru_cache
def _log_constant(df: int, p: int, q: int) -> float:
    ratio = multigammaln((df + p) / 2, q) - multigammaln(df / 2, q)
    return float(ratio - p * q / 2 * np.log(np.pi))
