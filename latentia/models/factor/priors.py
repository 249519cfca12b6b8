"""Priors for factor analysis and probabilistic PCA."""

from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import numpyro.distributions as dist

from latentia.data.table import as_table
from latentia.errors import check_choice
from latentia.models.factor.distributions import PooledLoadings
from latentia.models.priors import UNITS, check_prior, check_prior_shape, describe_prior

_POOLED_SCALE = 0.5
_MEAN_SCALE = 10.0


class ResolvedPriors(NamedTuple):
    """Every prior of one model, in the units that the model is fitted in. A pytree."""

    loadings: Any
    noise_variances: Any
    noise_sds: Any
    mean: Any
    factor_correlations: Any  # an LKJ concentration, a distribution, or None if uncorrelated
    cross_loadings: Any

    def describe(self) -> dict[str, str]:
        return {
            name: f"LKJ({prior:g})" if isinstance(prior, Real) else describe_prior(prior)
            for name, prior in self._asdict().items()
            if prior is not None
        }


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class FactorPriors:
    """Priors as NumPyro distributions; any left out follows each column's own scale.

    With `units="relative"` they apply to standardised columns; with "absolute", to the data as
    they are. For standardised columns the defaults are:

        loadings (p, q)       PooledLoadings(0.5); in a confirmatory model, Normal(0, 1)
        noise_variances (p,)  Exponential(1), which is flat at zero and hides no small variance
        mean (p,)             Normal(0, 10)
        factor_correlations   LKJ(1), in a confirmatory model; a number is LKJ's concentration

    `noise_sds` puts the noise prior on standard deviations instead. `cross_loadings` frees the
    loadings that a confirmatory model would hold at zero, such as `Normal(0, 0.1)`.
    """

    loadings: dist.Distribution | None = None
    noise_variances: dist.Distribution | None = None
    noise_sds: dist.Distribution | None = None
    mean: dist.Distribution | None = None
    factor_correlations: dist.Distribution | float | None = None
    cross_loadings: dist.Distribution | None = None
    units: str = "relative"
    # The means and standard deviations that `scaled_to` fixed.
    _reference: tuple[np.ndarray, np.ndarray] | None = None

    def __post_init__(self) -> None:
        check_choice("units", self.units, UNITS)
        for name in ("loadings", "mean", "cross_loadings"):
            check_prior(name, getattr(self, name))
        for name in ("noise_variances", "noise_sds"):
            check_prior(name, getattr(self, name), positive=True)
        if self.noise_variances is not None and self.noise_sds is not None:
            raise ValueError("Give a prior on noise_variances or on noise_sds, not on both.")
        if not isinstance(self.factor_correlations, Real):
            check_prior("factor_correlations", self.factor_correlations)
        elif not float(self.factor_correlations) > 0:
            raise ValueError("The LKJ concentration for factor_correlations must be positive.")

    def scaled_to(self, data: Any) -> "FactorPriors":
        """These priors in absolute units, with the defaults scaled to the columns of `data`."""
        given = set(self._given()) - {"factor_correlations"}
        if self.units == "relative" and given:
            raise ValueError(f"State the prior on {min(given)} with units='absolute' first.")
        values = as_table(data).values
        reference = np.nanmean(values, axis=0), np.nanstd(values, axis=0)
        return replace(self, units="absolute", _reference=reference)

    def __repr__(self) -> str:
        shown = {
            "loadings": f"PooledLoadings({_POOLED_SCALE} sd), or Normal(0, 1 sd) if confirmatory",
            "noise_variances": "Exponential(mean 1 sd^2)",
            "mean": f"Normal(column mean, {_MEAN_SCALE:g} sd)",
        }
        if self.noise_sds is not None:
            del shown["noise_variances"]
        for name, prior in self._given().items():
            text = f"LKJ({prior:g})" if isinstance(prior, Real) else describe_prior(prior)
            shown[name] = f"{text}, in {self.units} units"
        lines = "".join(f"\n  {name} ~ {text}" for name, text in shown.items())
        return f"FactorPriors (sd is the column's standard deviation){lines}"

    def _given(self) -> dict[str, Any]:
        priors = {name: getattr(self, name) for name in ResolvedPriors._fields}
        return {name: prior for name, prior in priors.items() if prior is not None}

    def _check_model(self, confirmatory: bool) -> None:
        for name in ("factor_correlations", "cross_loadings"):
            if name in self._given() and not confirmatory:
                raise ValueError(f"A prior on {name} needs a confirmatory model (factors=...).")
        for prior in (self.loadings, self.cross_loadings):
            if confirmatory and prior is not None and prior.event_dim:
                raise ValueError("A confirmatory model needs an elementwise prior on loadings.")

    def _resolve(
        self, center: np.ndarray, scale: np.ndarray, q: int, shared_noise: bool, confirmatory: bool
    ) -> ResolvedPriors:
        """Fill in the defaults for columns with these means and standard deviations, each (p,)."""
        self._check_model(confirmatory)
        if self._reference is not None:
            if len(self._reference[0]) != len(center):
                raise ValueError(
                    f"The priors were scaled to {len(self._reference[0])} columns, not "
                    f"{len(center)}."
                )
            center, scale = self._reference
        p = len(center)
        variance = np.mean(scale**2) if shared_noise else scale**2
        scale = np.sqrt(variance) * np.ones(p)
        priors = {
            "loadings": dist.Normal(np.zeros((p, 1)), scale[:, None])
            if confirmatory
            else PooledLoadings(_POOLED_SCALE * scale),
            "noise_variances": dist.Exponential(1 / variance) if self.noise_sds is None else None,
            "noise_sds": None,
            "mean": dist.Normal(center, _MEAN_SCALE * scale),
            "factor_correlations": 1.0 if confirmatory else None,
            "cross_loadings": None,
            **self._given(),
        }
        if isinstance(priors["loadings"], PooledLoadings):
            check_prior_shape("loadings", dist.Exponential(priors["loadings"].scale), (p,))
            priors["loadings"] = PooledLoadings(priors["loadings"].scale, (p, q))
        noise_shape = () if shared_noise else (p,)
        shapes = {"noise_variances": noise_shape, "noise_sds": noise_shape, "mean": (p,)}
        for name, shape in {**shapes, "loadings": (p, q), "cross_loadings": (p, q)}.items():
            check_prior_shape(name, priors[name], shape)
        priors["factor_correlations"] = _as_concentration(priors["factor_correlations"], q)
        return ResolvedPriors(**priors)


def is_rotation_invariant(prior: dist.Distribution) -> bool:
    """Whether L and L Q have the same density for every rotation Q."""
    if isinstance(prior, PooledLoadings):
        return True
    if type(prior) is not dist.Normal or not is_symmetric(prior):
        return False
    return not np.ptp(np.atleast_2d(prior.scale), axis=-1).any()


def is_symmetric(prior: dist.Distribution | None) -> bool:
    """Whether a loading and its negative are known to have the same density."""
    families = dist.Normal | dist.Laplace | dist.Cauchy | dist.StudentT | dist.Logistic
    return prior is None or (isinstance(prior, families) and not np.any(np.asarray(prior.loc)))


def _as_concentration(prior: Any, q: int) -> Any:
    if isinstance(prior, dist.Distribution) and prior.shape() != (q, q):
        raise ValueError(f"The prior on factor_correlations has shape {prior.shape()}, not {q, q}.")
    if isinstance(prior, dist.LKJ | dist.LKJCholesky):
        return float(prior.concentration)
    return float(prior) if isinstance(prior, Real) else prior
