"""Normalised priors on some entries of an array, stretched by any factor."""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import betaln

from latentia.linalg.arrays import Array
from latentia.models import plain_priors as plain
from latentia.models import tails
from latentia.models.factor.pooled import PooledLoadings
from latentia.models.factor.sites import support_limits
from latentia.models.plain_priors import Plain, shape_of
from latentia.runtime import double_precision, slices

_BATCH = 256  # always the same, so that a prior that must be compiled is compiled once


class Entries(NamedTuple):
    """The m entries in `mask` of an array to which `prior` is broadcast.

    Under a scale c, each lies c^`power` times as far from the `centre` as a draw from `prior`.
    """

    prior: Any
    mask: np.ndarray
    power: int
    centre: np.ndarray | float = 0.0

    @classmethod
    def of_location(cls, prior: Any, mask: np.ndarray) -> "Entries":
        """It is stretched about its bound, the middle of its two bounds, or else its `loc`."""
        ends = support_limits(prior, mask.shape)
        bounds = np.isfinite(ends).sum(axis=0)
        middle = np.where(np.isfinite(ends), ends, 0).sum(axis=0) / np.maximum(bounds, 1)
        centre = np.where(bounds, middle, np.asarray(getattr(prior, "loc", 0.0), float))
        return cls(prior, mask, 1, centre[mask])

    def log_prob(self, values: np.ndarray, scale: float) -> np.ndarray:
        """(k,), of `values` (k, m)."""
        if not values.size:
            return np.zeros(len(values))
        stretch = scale**self.power
        drawn = self.centre + (values - self.centre) / stretch
        if isinstance(self.prior, Plain):
            prior = self._by_entry()
            terms = prior.log_prob(drawn)
            terms = (
                terms if isinstance(prior, plain.Normal) else np.where(drawn > 0, terms, -np.inf)
            )
        else:
            whole = np.ones((len(values), *self.mask.shape))
            whole[:, self.mask] = drawn
            terms = log_densities(self.prior, whole)
            terms = terms[:, self.mask] if terms.shape == whole.shape else terms
        return terms.reshape(len(values), -1).sum(axis=1) - values.shape[1] * np.log(stretch)

    def sample(self, count: int, scale: float, rng: np.random.Generator) -> np.ndarray:
        """(count, m), for an elementwise prior."""
        if isinstance(self.prior, Plain):
            drawn = np.asarray(_plain_draws(self._by_entry(), (count, int(self.mask.sum())), rng))
        else:
            with double_precision():
                key = rng.integers(2**32, size=2, dtype=np.uint32)
                drawn = np.asarray(self.prior.expand(self.mask.shape).sample(key, (count,)))
            drawn = drawn[:, self.mask]
        return self.centre + (drawn - self.centre) * scale**self.power

    def _by_entry(self) -> Plain:
        if not shape_of(self.prior):
            return self.prior
        return self.prior._make(np.broadcast_to(x, self.mask.shape)[self.mask] for x in self.prior)


def log_densities(prior: Any, values: np.ndarray) -> np.ndarray:
    """Of pooled loadings or any NumPyro distribution, at `values` (k, ...)."""
    if isinstance(prior, PooledLoadings):
        return np.asarray(prior.log_prob(values))
    from latentia.inference.factor.compiled_priors import CompiledPrior

    shape, compiled = (_BATCH, *values.shape[1:]), CompiledPrior(prior)
    parts = [compiled.log_prob(np.resize(values[x], shape)) for x in slices(len(values), _BATCH)]
    return np.concatenate(parts)[: len(values)]


def tail_log_prior(prior: Any, log_df: np.ndarray) -> np.ndarray:
    """(k,), of the logarithm (k, 1 or 0) of Student rows' degrees of freedom."""
    df = np.exp(log_df)
    if prior is None:
        prior, df = plain.Gamma(tails.PRIOR_SHAPE, tails.PRIOR_RATE), df - tails.PRIOR_SHIFT
    return Entries(plain.plain(prior), np.ones(1, bool), 0).log_prob(df, 1.0) + log_df.sum(axis=1)


def partials_log_prior(angles: np.ndarray, shapes: np.ndarray) -> np.ndarray:
    """(k,), if each tanh(angle) is a Beta(shape, shape) variable on (-1, 1)."""
    return -2 * np.log(np.cosh(angles)) @ shapes - betaln(0.5, shapes).sum()


def _plain_draws(prior: Plain, shape: tuple[int, int], rng: np.random.Generator) -> Array:
    match prior:
        case plain.Normal(loc, scale):
            return loc + scale * rng.standard_normal(shape)
        case plain.Exponential(rate):
            return rng.standard_exponential(shape) / rate
        case plain.Gamma(concentration, rate):
            return rng.standard_gamma(concentration, shape) / rate
        case plain.InverseGamma(concentration, rate):
            return rate / rng.standard_gamma(concentration, shape)
        case plain.HalfNormal(scale):
            return scale * np.abs(rng.standard_normal(shape))
    return prior.scale * np.abs(rng.standard_cauchy(shape))
