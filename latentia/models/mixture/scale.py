"""The scale of the clusters' covariances: stated, or learned from the clusters themselves.

Each variance is InverseGamma(a, rate b). A full covariance is InverseWishart(2a + d - 1, 2B), under
which that holds with b on the diagonal of B. No state is kept of a learned scale: a sweep draws it
given the clusters, and then the clusters given it.
"""

from functools import cache
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy.special import gammaln

from latentia.linalg.arrays import Array
from latentia.models.mixture.clusters import Held, Rng

VARIANCE_SHAPE, RATE_SHAPE = 2.5, 0.5
TYPICAL_SHARE = 0.25  # of a column's variance
_MOST_FLOOR, _LEAST_FLOOR = 0.1, 1e-20  # likewise


class StatedScale(NamedTuple):
    shape: float
    rate: np.ndarray  # (d or 1,)

    @property
    def floor(self) -> np.ndarray:
        return self.rate

    def in_units(self, unit: np.ndarray) -> "StatedScale":
        return self._replace(rate=self.rate * unit**2)

    def rates(self, variances: np.ndarray, rng: Rng, held: Held = None) -> np.ndarray:
        return self.rate[None]

    def root(self, precisions: np.ndarray, rng: Rng, held: Held = None) -> np.ndarray:
        return np.sqrt(self.rate) * np.eye(precisions.shape[-1])

    def log_density(self, rates: np.ndarray) -> float:
        return 0.0

    def log_density_of_root(self, root: np.ndarray) -> float:
        return 0.0

    def log_width(self, cells: np.ndarray, extra: float = 0.0) -> np.ndarray:
        return np.zeros(cells.shape[:-2] + cells.shape[-1:])


class LearnedScale(NamedTuple):
    """The hierarchical prior of Malsiner-Walli, Frühwirth-Schnatter and Grün (2016).

    Each b is Gamma(g, mean a `typical`), for a = 2.5 and g = 0.5. For full covariances B is
    Wishart, with (d - 1) / 2 added to both a and g. Both are cut off below: b, and for B = T'T the
    squared diagonal of the lower triangular T, are at least `floor`. Without that, tied rows would
    make the posterior improper.
    """

    typical: np.ndarray  # (d or 1,), a variance
    floor: np.ndarray  # (d or 1,)

    @classmethod
    def of(cls, variances: np.ndarray, steps: np.ndarray) -> "LearnedScale":
        """For columns of these `variances`, whose neighbouring values are `steps` apart."""
        floor = np.clip(steps**2, _LEAST_FLOOR * variances, _MOST_FLOOR * variances)
        return cls(TYPICAL_SHARE * variances, floor)

    @property
    def shape(self) -> float:
        return VARIANCE_SHAPE

    def in_units(self, unit: np.ndarray) -> "LearnedScale":
        return LearnedScale(self.typical * unit**2, self.floor * unit**2)

    def gamma(self, extra: float = 0.0) -> tuple[float, Array]:
        """The shape and rates of the prior on b or, with `extra` = (d - 1) / 2, on B."""
        shape = RATE_SHAPE + extra
        return shape, shape / (VARIANCE_SHAPE + extra) / self.typical

    def rates(self, variances: np.ndarray, rng: Rng, held: Held = None) -> np.ndarray:
        """b (..., 1, d) given `variances` (..., k, d); with no `rng`, the mode of its logarithm."""
        shape, rate = self.gamma()
        k, total = held_sum(1 / variances, held)
        rate = rate + total
        return gamma_above(shape + VARIANCE_SHAPE * k, self.floor * rate, rng) / rate

    def root(self, precisions: np.ndarray, rng: Rng, held: Held = None) -> np.ndarray:
        """T (..., 1, d, d) given `precisions` (..., k, d, d); with no `rng`, its mode."""
        *lead, d, _ = precisions.shape
        prior_shape, rate = self.gamma((d - 1) / 2)
        k, total = held_sum(precisions.reshape(*lead, d * d), held)
        shape = prior_shape + k * (VARIANCE_SHAPE + (d - 1) / 2)
        lower = np.linalg.cholesky(total.reshape(*lead[:-1], 1, d, d) + rate * identity(d))
        shapes = shape if rng is None else shape - later_halves(d)
        squares = gamma_above(shapes, self.floor * lower.diagonal(0, -2, -1) ** 2, rng)
        return bartlett(squares, rng) @ np.linalg.inv(lower)

    def log_density(self, rates: np.ndarray) -> np.ndarray:
        """(...): of log b, up to a constant."""
        shape, rate = self.gamma()
        return (shape * np.log(rates) - rate * rates).sum(axis=(-2, -1))

    def log_density_of_root(self, root: np.ndarray) -> np.ndarray:
        """(...): of B, up to a constant, against the measure that no linear map alters."""
        shape, rate = self.gamma((root.shape[-1] - 1) / 2)
        logs = 2 * shape * np.log(root.diagonal(0, -2, -1))
        return (logs - (root**2 * rate).sum(axis=-1)).sum(axis=(-2, -1))

    def log_width(self, cells: np.ndarray, extra: float = 0.0) -> np.ndarray:
        """(..., d): about the log of a coordinate's posterior sd, given `cells` (..., k, d).

        A cluster tells of the scale only as far as its rows tell of its covariance.
        """
        shape = VARIANCE_SHAPE + extra
        return -np.log(RATE_SHAPE + extra + (shape * cells / (cells + 2 * shape)).sum(axis=-2)) / 2


Scale: TypeAlias = StatedScale | LearnedScale


def held_sum(values: np.ndarray, held: Held) -> tuple[int | np.ndarray, np.ndarray]:
    """How many clusters count, and the sum (..., 1, d) of their `values` (..., k, d).

    A shared shape has k = 1, and always counts.
    """
    if held is None or values.shape[-2] == 1:
        return values.shape[-2], values.sum(axis=-2, keepdims=True)
    return held.sum(axis=-1)[..., None, None], held[..., None, :] @ values


def gamma_above(shape: float | np.ndarray, low: np.ndarray, rng: Rng) -> np.ndarray:
    """Gamma(shape, 1) variates of at least `low`, or with no `rng` the modes of their logs."""
    if rng is None:
        return np.maximum(shape, low)
    drawn = rng.standard_gamma(shape, low.shape)
    while (short := drawn < low).any():
        own, bound = np.broadcast_to(shape, low.shape)[short], low[short]
        # Far in the tail the proposal is an exponential that touches the density at the bound.
        is_far = bound > own + np.sqrt(own)
        slope = np.where(is_far, np.maximum(own - 1, 0) / bound, 0)
        beyond = rng.standard_exponential(len(own)) / (1 - slope)
        loss = slope * beyond - (own - 1) * np.log1p(beyond / bound)
        in_tail = np.where(loss < rng.standard_exponential(len(own)), bound + beyond, 0)
        drawn[short] = np.where(is_far, in_tail, rng.standard_gamma(own))
    return drawn


def log_inverse_gamma(
    variances: np.ndarray, shape: float | Array, rate: float | Array
) -> np.ndarray:
    """The log density of an inverse gamma's logarithm."""
    return shape * np.log(rate / variances) - rate / variances - gammaln(shape)


def bartlett(squares: np.ndarray, rng: Rng) -> np.ndarray:
    """Lower triangular A, with these `squares` (..., d) on its diagonal and N(0, 1/2) below.

    If they are Gamma(a - `later_halves`), then 2 A'A is Wishart(2a, I).
    """
    d = squares.shape[-1]
    diagonal = np.sqrt(squares)[..., None] * identity(d)
    return diagonal if rng is None else diagonal + rng.standard_normal(diagonal.shape) * _below(d)


@cache
def later_halves(d: int) -> np.ndarray:
    """(d,): half the number of columns after each."""
    return np.arange(d)[::-1] / 2


@cache
def identity(d: int) -> np.ndarray:
    return np.eye(d)


@cache
def _below(d: int) -> np.ndarray:
    return np.tri(d, k=-1) * 0.5**0.5
