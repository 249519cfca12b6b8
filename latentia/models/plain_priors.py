"""The common priors as plain arrays, so that a default posterior never imports NumPyro.

Each has the name and the arguments of its NumPyro twin, takes NumPy or JAX arrays, and is a pytree.
`log_prob` and its derivative `slope` are elementwise, and hold inside the support.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, Union

import numpy as np
from scipy.special import gammaln

from latentia.linalg.arrays import LOG_TWO_PI, Array, is_traced, namespace

if TYPE_CHECKING:
    from numpyro.distributions import Distribution


class Normal(NamedTuple):
    loc: Array | float
    scale: Array | float

    def log_prob(self, x: Array) -> Array:
        log_scale = namespace(self.scale).log(self.scale)
        return -(((x - self.loc) / self.scale) ** 2 + LOG_TWO_PI) / 2 - log_scale

    def slope(self, x: Array) -> Array:
        return (self.loc - x) / self.scale**2


class Exponential(NamedTuple):
    rate: Array | float

    def log_prob(self, x: Array) -> Array:
        return namespace(self.rate).log(self.rate) - self.rate * x

    def slope(self, x: Array) -> Array:
        return 0 * x - self.rate


class Gamma(NamedTuple):
    concentration: Array | float
    rate: Array | float

    def log_prob(self, x: Array) -> Array:
        log_x = namespace(x).log(x)
        return _gamma_constant(*self) + (self.concentration - 1) * log_x - self.rate * x

    def slope(self, x: Array) -> Array:
        return (self.concentration - 1) / x - self.rate


class InverseGamma(NamedTuple):
    concentration: Array | float
    rate: Array | float

    def log_prob(self, x: Array) -> Array:
        log_x = namespace(x).log(x)
        return _gamma_constant(*self) - (self.concentration + 1) * log_x - self.rate / x

    def slope(self, x: Array) -> Array:
        return (self.rate / x - self.concentration - 1) / x


class HalfNormal(NamedTuple):
    scale: Array | float

    def log_prob(self, x: Array) -> Array:
        return np.log(2) + Normal(0.0, self.scale).log_prob(x)

    def slope(self, x: Array) -> Array:
        return -x / self.scale**2


class HalfCauchy(NamedTuple):
    scale: Array | float

    def log_prob(self, x: Array) -> Array:
        xp = namespace(x, self.scale)
        return -xp.log(np.pi / 2 * self.scale) - xp.log1p((x / self.scale) ** 2)

    def slope(self, x: Array) -> Array:
        return -2 * x / (self.scale**2 + x**2)


Plain: TypeAlias = Normal | Exponential | Gamma | InverseGamma | HalfNormal | HalfCauchy
Prior: TypeAlias = Union[Plain, "Distribution"]

_BY_NAME = {
    kind.__name__: kind
    for kind in (Normal, Exponential, Gamma, InverseGamma, HalfNormal, HalfCauchy)
}


def plain(prior: Any) -> Any:
    """The plain twin of a NumPyro prior that has one. Anything else is returned as it is."""
    kind = _BY_NAME.get(type(prior).__name__)
    if kind is None or not type(prior).__module__.startswith("numpyro."):
        return prior
    arguments = (getattr(prior, name) for name in kind._fields)
    return kind._make(x if is_traced(x) else np.asarray(x, float) for x in arguments)


def as_numpyro(prior: Any) -> Any:
    """The reverse of `plain`."""
    if not isinstance(prior, Plain):
        return prior
    import numpyro.distributions as dist

    return getattr(dist, type(prior).__name__)(*prior)


def shape_of(prior: Prior) -> tuple[int, ...]:
    """Of one draw."""
    return np.broadcast_shapes(*map(np.shape, prior)) if isinstance(prior, Plain) else prior.shape()


def variance_log_prior(variances: Array, on_variance: Any, on_sd: Any) -> Array:
    """The log density of each positive variance, under a prior on it or else on its root."""
    if on_sd is None:
        return on_variance.log_prob(variances)
    sds = variances**0.5
    return on_sd.log_prob(sds) - namespace(sds).log(2 * sds)


def variance_prior_slope(variances: Array, on_variance: Any, on_sd: Any) -> Array:
    """The derivative of `variance_log_prior`."""
    if on_sd is None:
        return on_variance.slope(variances)
    sds = variances**0.5
    return (sds * on_sd.slope(sds) - 1) / (2 * variances)


def _gamma_constant(concentration: Array | float, rate: Array | float) -> Array:
    if (xp := namespace(concentration, rate)) is np:
        return concentration * np.log(rate) - gammaln(concentration)
    from jax.scipy import special

    return concentration * xp.log(rate) - special.gammaln(concentration)
