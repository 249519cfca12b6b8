"""Priors as users state them. NumPyro is imported only once a distribution is in hand."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

from latentia.data.keep_codes import takes_keep_codes
from latentia.data.sources import in_memory
from latentia.data.table import Columns, Data
from latentia.errors import check_choice
from latentia.linalg.arrays import is_traced, namespace
from latentia.models.mixture.scale import RATE_SHAPE, VARIANCE_SHAPE, LearnedScale
from latentia.models.priors import (
    check_prior,
    check_prior_shape,
    describe_number,
    describe_prior,
    is_number,
    scaled_positions,
)

if TYPE_CHECKING:
    from numpyro.distributions import Distribution

MEAN_SCALE = 2.5
_UNKNOWN_STEP = 0.01  # in standard deviations
_SHORT_GAP = 0.1  # a quantile, since the least gap may be an accident of arithmetic


class Scales(NamedTuple):
    """What the default priors follow."""

    center: np.ndarray  # (d,), the column means
    sds: np.ndarray  # (d,), the column standard deviations
    steps: np.ndarray  # (d,), how finely each column is recorded

    @classmethod
    def of(cls, values: np.ndarray, counts: np.ndarray | None = None) -> "Scales":
        """With a nominal step, since reading it takes a sort. See `with_steps`."""
        counts = np.ones(len(values)) if counts is None else counts
        cells = counts @ ~np.isnan(values)
        center = counts @ np.nan_to_num(values) / cells
        sds = np.sqrt(counts @ np.nan_to_num(values - center) ** 2 / cells)
        return cls(center, sds, _UNKNOWN_STEP * sds)

    @classmethod
    def standard(cls, n_columns: int) -> "Scales":
        return cls(np.zeros(n_columns), np.ones(n_columns), np.full(n_columns, _UNKNOWN_STEP))

    def with_steps(self, values: np.ndarray) -> "Scales":
        """A column's step is a short gap between its distinct values; infinite if it has one."""
        gaps = (np.diff(np.unique(column[~np.isnan(column)])) for column in values.T)
        steps = [np.sort(x)[int(_SHORT_GAP * len(x))] if len(x) else np.inf for x in gaps]
        return self._replace(steps=np.array(steps))

    def rescaled(self, offset: np.ndarray, unit: np.ndarray) -> "Scales":
        """Those of the rows `offset` + `unit` x."""
        return Scales(offset + unit * self.center, unit * self.sds, unit * self.steps)

    def learned(self, unit_free: bool) -> LearnedScale:
        """The default prior on variances. A sphere is as fine as its finest column."""
        if unit_free:
            return LearnedScale.of(self.sds**2, self.steps)
        return LearnedScale.of(np.full(1, self.common_sd**2), self.steps.min())

    @property
    def common_sd(self) -> float:
        return float(np.sqrt(np.mean(self.sds**2)))

    def mean_spread(self, unit_free: bool) -> np.ndarray:
        """The standard deviations (d,) of the default prior on means."""
        return MEAN_SCALE * (self.sds if unit_free else np.maximum(self.sds, self.common_sd))


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class MixturePriors:
    """Priors as NumPyro distributions, the same for every cluster; any left out follows the data.

    With `units="relative"` they apply to the columns centred and divided by their standard
    deviations (for spheres, by one common one); with "absolute", to the data as they are. The
    defaults are the same for every count of clusters:

        weights    Dirichlet(1); a number is a symmetric Dirichlet's concentration
        means      Normal(column mean, 2.5 sd); for spheres, sd is at least the common one
        variances  InverseGamma(2.5, b); with factors, of the noise. The clusters share each
                   column's b ~ Gamma(0.5, mean 2.5 sd^2 / 4), cut off at the column's resolution
        loadings   Normal(0, sqrt(r noise variance)), with one r ~ InverseGamma(2, 1); another
                   must be one Normal about 0

    A full covariance is InverseWishart(d + 4, S), about a shared S that has a Wishart prior. If
    `variances` is stated, it is the inverse Wishart under which each variance has that prior.
    `sds` puts the prior on standard deviations instead. Gibbs needs a Normal on the means and an
    InverseGamma on the variances, as full covariances always do; NUTS and SVI take any others.
    """

    weights: "Distribution | float | None" = None
    means: "Distribution | None" = None
    variances: "Distribution | None" = None
    sds: "Distribution | None" = None
    loadings: "Distribution | None" = None
    units: Literal["relative", "absolute"] = "relative"
    # What `scaled_to` fixed.
    _reference: tuple[Columns, Scales] | None = None

    def __post_init__(self) -> None:
        check_choice("units", self.units, ("relative", "absolute"))
        concentration(self)
        if not self._given():
            return
        check_prior("means", self.means)
        for name in ("variances", "sds"):
            check_prior(name, getattr(self, name), positive=True)
            check_prior_shape(name, getattr(self, name), (1,))
        check_prior("loadings", prior := self.loadings)
        if prior is not None and not _is_one_normal_about_zero(prior):
            raise ValueError("The prior on loadings must be one Normal about 0, for all of them.")
        if self.variances is not None and self.sds is not None:
            raise ValueError("Give a prior on variances or on sds, not on both.")

    @takes_keep_codes
    def scaled_to(self, data: Data, *, keep_codes: bool = False) -> "MixturePriors":
        """These priors in absolute units, with the defaults scaled to the columns of `data`.

        The scales follow their columns by name, so a model may fit any of them in any order.

        Args:
            data: the rows (n, d).
            keep_codes: take numbers that look like codes for missing, such as -99, as values.
        """
        given = self._given()
        if self.units == "relative" and given:
            raise ValueError(f"State the prior on {min(given)} with units='absolute' first.")
        table = in_memory(data, "scaled_to")
        scales = Scales.of(table.values).with_steps(table.values)
        return replace(self, units="absolute", _reference=(table.columns, scales))

    def __repr__(self) -> str:
        shown = {
            "weights": f"Dirichlet({describe_number(concentration(self))})",
            "means": f"Normal(column mean, {MEAN_SCALE:g} sd)",
            "variances": f"InverseGamma({VARIANCE_SHAPE:g}, b), with b ~ Gamma({RATE_SHAPE:g}) "
            "learned from the clusters",
        }
        if self.sds is not None:
            del shown["variances"]
        for name, prior in self._given().items():
            shown[name] = f"{describe_prior(prior)}, in {self.units} units"
        lines = "".join(f"\n  {name} ~ {text}" for name, text in shown.items())
        return f"MixturePriors (sd is the column's){lines}"

    def _given(self) -> dict[str, "Distribution"]:
        priors = {"means": self.means, "variances": self.variances, "sds": self.sds}
        priors["loadings"] = self.loadings
        return {name: prior for name, prior in priors.items() if prior is not None}


def _is_one_normal_about_zero(prior: "Distribution") -> bool:
    is_one_normal = type(prior).__name__ == "Normal" and not prior.shape()
    return is_one_normal and (is_traced(prior.loc) or not np.any(np.asarray(prior.loc)))


def is_conjugate(priors: MixturePriors, means: bool = True) -> bool:
    if priors.means is priors.variances is priors.sds is None:
        return True
    import numpyro.distributions as dist

    return (
        (not means or type(priors.means) in (type(None), dist.Normal))
        and type(priors.variances) in (type(None), dist.InverseGamma)
        and priors.sds is None
    )


def for_columns(priors: MixturePriors, columns: Columns) -> MixturePriors:
    """The priors with the scales that `scaled_to` fixed for `columns`, in their order."""
    if priors._reference is None:
        return priors
    scaled, scales = priors._reference
    positions = scaled_positions(scaled, columns, {"means": priors.means})
    matched = Scales(*(part[positions] for part in scales))
    return replace(priors, _reference=(columns, matched))


def scales_followed(priors: MixturePriors, scales: Scales) -> Scales:
    """What the defaults follow: the data's `scales`, unless `scaled_to` fixed others.

    The priors must have been through `for_columns`.
    """
    return scales if priors._reference is None else priors._reference[1]


def concentration(priors: MixturePriors, n_clusters: int | None = None) -> float:
    """Of the symmetric Dirichlet on the weights, checked against `n_clusters` if that is given."""
    prior = 1.0 if priors.weights is None else priors.weights
    values: Any
    if is_number(prior):
        values = prior
    else:
        import numpyro.distributions as dist

        if isinstance(prior, dist.Beta):
            pair = prior.concentration1, prior.concentration0
            values = (namespace(*pair) if is_traced(*pair) else np).append(*pair)
        elif isinstance(prior, dist.Dirichlet):
            values = prior.concentration
        else:
            raise TypeError(
                f"The prior on weights must be a Dirichlet, a Beta or a number: {prior!r}."
            )
        if n_clusters not in (None, size := values.shape[-1]):
            raise ValueError(f"The prior on weights is for {size} clusters, not {n_clusters}.")
    if is_traced(values):  # as it stands, since nothing can be checked
        return values
    values = np.array(values, float, ndmin=1)
    if not 0 < values.min() == values.max() < np.inf:
        raise ValueError(
            "The prior on weights needs one positive concentration for all clusters, since their "
            f"labels are arbitrary; got {values.tolist()}."
        )
    return float(values.min())
