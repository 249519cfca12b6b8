"""Priors for the spherical mixture."""

from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import numpyro.distributions as dist

from latentia.data.table import as_table
from latentia.errors import check_choice
from latentia.models.priors import UNITS, check_prior, check_prior_shape, describe_prior

_MEAN_SCALE = 2.5
_VARIANCE_SHAPE, _VARIANCE_RATE = 1.5, 0.1


class Scales(NamedTuple):
    """What the default priors follow."""

    center: np.ndarray  # (d,), the column means
    sds: np.ndarray  # (d,), the column standard deviations
    within: float  # the variance within clusters

    @classmethod
    def of(cls, values: np.ndarray, within: float | None = None) -> "Scales":
        sds = np.nanstd(values, axis=0)
        return cls(np.nanmean(values, axis=0), sds, within or float(np.mean(sds**2)))

    @property
    def common_sd(self) -> float:
        return float(np.sqrt(np.mean(self.sds**2)))


class ResolvedPriors(NamedTuple):
    """Every prior of one model, in the units that the model is fitted in. A pytree."""

    weights: Any  # the concentration of a symmetric Dirichlet
    means: Any
    variances: Any
    sds: Any

    def describe(self) -> dict[str, str]:
        return {name: _describe(p) for name, p in self._asdict().items() if p is not None}


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class MixturePriors:
    """Priors as NumPyro distributions, the same for every cluster; any left out follows the data.

    With `units="relative"` they apply to the columns centred and divided by one common standard
    deviation, the root mean column variance; with "absolute", to the data as they are. Defaults:

        weights (k,)    Dirichlet(1); a number is a symmetric Dirichlet's concentration
        means (k, d)    Normal(column mean, 2.5 sd), for the column's sd or the common, if larger
        variances (k,)  InverseGamma(1.5, 0.1 v), for the pooled variance v within clusters

    `sds` puts the prior on standard deviations instead. The Gibbs sampler needs a Normal on the
    means and an InverseGamma on the variances; NUTS and SVI take any distribution.
    """

    weights: dist.Distribution | float | None = None
    means: dist.Distribution | None = None
    variances: dist.Distribution | None = None
    sds: dist.Distribution | None = None
    units: str = "relative"
    # What `scaled_to` fixed.
    _reference: Scales | None = None

    def __post_init__(self) -> None:
        check_choice("units", self.units, UNITS)
        check_prior("means", self.means)
        for name in ("variances", "sds"):
            check_prior(name, getattr(self, name), positive=True)
            check_prior_shape(name, getattr(self, name), (1,))
        if self.variances is not None and self.sds is not None:
            raise ValueError("Give a prior on variances or on sds, not on both.")
        _concentration(self.weights)

    def scaled_to(self, data: Any) -> "MixturePriors":
        """These priors in absolute units, with the defaults scaled to the columns of `data`.

        No clusters are known yet, so the mean column variance stands in for v.
        """
        given = set(self._given()) - {"weights"}
        if self.units == "relative" and given:
            raise ValueError(f"State the prior on {min(given)} with units='absolute' first.")
        return replace(self, units="absolute", _reference=Scales.of(as_table(data).values))

    def __repr__(self) -> str:
        shown = {
            "weights": _describe(_concentration(self.weights)),
            "means": f"Normal(column mean, {_MEAN_SCALE:g} sd)",
            "variances": f"InverseGamma({_VARIANCE_SHAPE:g}, {_VARIANCE_RATE:g} v)",
        }
        if self.sds is not None:
            del shown["variances"]
        for name, prior in self._given().items():
            if name != "weights":
                shown[name] = f"{describe_prior(prior)}, in {self.units} units"
        lines = "".join(f"\n  {name} ~ {text}" for name, text in shown.items())
        return f"MixturePriors (sd is the column's, v the variance within clusters){lines}"

    @property
    def _conjugate(self) -> bool:
        return (
            type(self.means) in (type(None), dist.Normal)
            and type(self.variances) in (type(None), dist.InverseGamma)
            and self.sds is None
        )

    def _given(self) -> dict[str, Any]:
        priors = {name: getattr(self, name) for name in ResolvedPriors._fields}
        return {name: prior for name, prior in priors.items() if prior is not None}

    def _check_model(self, n_clusters: int) -> None:
        if isinstance(self.weights, dist.Distribution):
            size = 2 if isinstance(self.weights, dist.Beta) else self.weights.shape()[-1]
            if size != n_clusters:
                raise ValueError(f"The prior on weights is for {size} clusters, not {n_clusters}.")

    def _resolve(self, scales: Scales, n_clusters: int) -> ResolvedPriors:
        """Fill in the defaults for data of these `scales`."""
        self._check_model(n_clusters)
        d = len(scales.center)
        if self._reference is not None:
            scales = self._reference
            if len(scales.center) != d:
                raise ValueError(
                    f"The priors were scaled to {len(scales.center)} columns, not {d}."
                )
        check_prior_shape("means", self.means, (1, d))
        means, variances = self.means, self.variances
        if means is None:
            spread = _MEAN_SCALE * np.maximum(scales.sds, scales.common_sd)
            means = dist.Normal(scales.center, spread, validate_args=False)
        if variances is None and self.sds is None:
            rate = _VARIANCE_RATE * scales.within
            variances = dist.InverseGamma(_VARIANCE_SHAPE, rate, validate_args=False)
        return ResolvedPriors(_concentration(self.weights), means, variances, self.sds)


def _concentration(prior: Any) -> float:
    if prior is None:
        return 1.0
    if isinstance(prior, dist.Beta):
        values = np.append(prior.concentration1, prior.concentration0)
    elif isinstance(prior, dist.Dirichlet | Real):
        values = np.array(getattr(prior, "concentration", prior), float).ravel()
    else:
        raise TypeError(f"The prior on weights must be a Dirichlet, a Beta or a number: {prior!r}.")
    if not 0 < values.min() == values.max() < np.inf:
        raise ValueError(
            "The prior on weights needs one positive concentration for all clusters, since their "
            f"labels are arbitrary; got {values.tolist()}."
        )
    return float(values[0])


def _describe(prior: Any) -> str:
    return f"Dirichlet({prior:g})" if isinstance(prior, Real) else describe_prior(prior)
