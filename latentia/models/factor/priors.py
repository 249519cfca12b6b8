"""The priors that a user states for factor analysis and probabilistic PCA."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from latentia.data.items import Items
from latentia.data.keep_codes import takes_keep_codes
from latentia.data.predictors import Predictors, indicator_name
from latentia.data.sources import in_memory
from latentia.data.table import Columns, Data, as_frame, is_numeric
from latentia.errors import check_choice, listing
from latentia.linalg.arrays import is_traced
from latentia.models.priors import (
    UNITS,
    Units,
    check_prior,
    describe_number,
    describe_prior,
    is_number,
    scaled_positions,
)

if TYPE_CHECKING:
    from numpyro.distributions import Distribution

POOLED_SCALE = 0.5
MEAN_SCALE = 10.0
THRESHOLD_SCALE = 2.0
_OF_PATHS = ("regressions", "factor_variances", "factor_means", "residual_correlations")
_BY_COLUMN = ("loadings", "cross_loadings", "noise_variances", "noise_sds", "mean", "regressions")


class Reference(NamedTuple):
    """What `scaled_to` fixed."""

    columns: Columns
    means: np.ndarray  # (p,)
    sds: np.ndarray  # (p,)


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class FactorPriors:
    """Priors as NumPyro distributions; any left out follows each column's own scale.

    With `units="relative"` they apply to standardised columns; with "absolute", to the data as
    they are. For standardised columns the defaults are:

        loadings (p, q)       PooledLoadings(0.5); in a confirmatory model, Normal(0, 1)
        noise_variances (p,)  Exponential(1), which is flat at zero and hides no small variance
        mean (p,)             Normal(0, 10)
        factor_correlations   LKJ(1), in a confirmatory model; a number is LKJ's concentration
        tail_df               2 + Gamma(2, rate 0.1), for Student rows
        thresholds            Normal(0, 2) in order, for ordinal items

    An ordinal item's priors are on the scale on which its noise variance is 1.

    For what only `syntax` or `group` can free, they are:

        regressions            Normal(0, 2.5), for each `~` and each loading of a factor
        factor_variances (q,)  Exponential(1)
        factor_means (q,)      Normal(0, 10)
        residual_correlations  LKJ(1), given as its concentration

    An array of `regressions` is outcome by cause: (q, q), or if any regression has a column in it,
    over the explained columns in the table's order, the predictors in the syntax's, and then the
    factors. `mean` is on intercepts. But where columns are in regressions, no intercept is fixed,
    labelled or shared, and no factor has a mean, it is on the columns' means, which do not depend
    on their causes' origins.

    `by_label` gives single parameters their own priors, as in `{"k": Normal(0, 0.1)}` for
    "f ~ k*age". It takes effects, loadings, intercepts and variances, in `units` like the others:
    by default that k is the effect of one standard deviation of age, in units of f.

    Where factors' variances are free, as with `scale_by="marker"`, loadings are Normal(0, 2.5).
    `noise_sds` puts the noise prior on standard deviations instead. `cross_loadings` frees the
    loadings that a confirmatory model would hold at zero, such as `Normal(0, 0.1)`.
    """

    loadings: Distribution | None = None
    noise_variances: Distribution | None = None
    noise_sds: Distribution | None = None
    mean: Distribution | None = None
    factor_correlations: Distribution | float | None = None
    cross_loadings: Distribution | None = None
    tail_df: Distribution | None = None
    regressions: Distribution | None = None
    factor_variances: Distribution | None = None
    factor_means: Distribution | None = None
    residual_correlations: float | None = None
    thresholds: Distribution | None = None
    by_label: Mapping[str, Distribution] | None = None
    units: Units = "relative"
    _reference: Reference | None = None

    def __post_init__(self) -> None:
        check_choice("units", self.units, UNITS)
        for name in ("loadings", "mean", "cross_loadings", "regressions", "factor_means"):
            check_prior(name, getattr(self, name))
        for name in ("noise_variances", "noise_sds", "tail_df", "factor_variances"):
            check_prior(name, getattr(self, name), positive=True)
        check_prior("thresholds", prior := self.thresholds)
        if prior is not None and (prior.shape() or str(prior.support) != "Real()"):
            raise ValueError("The prior on thresholds must be one distribution over all numbers.")
        if self.noise_variances is not None and self.noise_sds is not None:
            raise ValueError("Give a prior on noise_variances or on noise_sds, not on both.")
        for name in ("factor_correlations", "residual_correlations"):
            if not is_number(prior := getattr(self, name)):
                check_prior(name, prior)
            elif not is_traced(prior):
                if not prior > 0:
                    raise ValueError(f"The LKJ concentration for {name} must be positive.")
                object.__setattr__(self, name, float(prior))
        if self.by_label is not None:
            object.__setattr__(self, "by_label", _checked_by_label(self.by_label))

    @takes_keep_codes
    def scaled_to(self, data: Data, *, keep_codes: bool = False) -> FactorPriors:
        """These priors in absolute units, with the defaults scaled to the columns of `data`.

        The scales follow their columns by name, so a model may fit any of them in any order.
        A text column gives the scales of its indicators.

        Args:
            data: the rows (n, p).
            keep_codes: take numbers that look like codes for missing, such as -99, as values.
        """
        given = set(given_priors(self)) - {
            "factor_correlations",
            "residual_correlations",
            "tail_df",
            "thresholds",
        }
        given |= set(self.by_label or ())
        if self.units == "relative" and given:
            raise ValueError(f"State the prior on {min(given)} with units='absolute' first.")
        table = in_memory(_with_indicators(data), "scaled_to")
        means, sds = np.nanmean(table.values, axis=0), np.nanstd(table.values, axis=0)
        reference = Reference(table.columns, means, sds)
        return replace(self, units="absolute", _reference=reference)

    def __repr__(self) -> str:
        shown = {
            "loadings": f"PooledLoadings({POOLED_SCALE} sd), or Normal(0, 1 sd) if confirmatory",
            "noise_variances": "Exponential(mean 1 sd^2)",
            "mean": f"Normal(column mean, {MEAN_SCALE:g} sd)",
        }
        if self.noise_sds is not None:
            del shown["noise_variances"]
        labelled = {label_site(label): prior for label, prior in (self.by_label or {}).items()}
        for name, prior in (given_priors(self) | labelled).items():
            text = f"LKJ({describe_number(prior)})" if is_number(prior) else describe_prior(prior)
            shown[name] = f"{text}, in {self.units} units"
        lines = "".join(f"\n  {name} ~ {text}" for name, text in shown.items())
        return f"FactorPriors (sd is the column's standard deviation){lines}"


def _with_indicators(data: Data) -> Data:
    """With a column for every label of each text column, since any may be a model's reference."""
    if (frame := as_frame(data)) is None:
        return data
    names = [name for name, cells in frame.items() if not is_numeric(cells)]
    levels = Predictors.found_in(frame, names).levels
    labels = tuple(indicator_name(name, level) for name, own in levels.items() for level in own)
    return Predictors(labels, levels).coded(frame) if levels else data


def _checked_by_label(by_label: object) -> dict[str, Distribution] | None:
    """A copy, so that the priors cannot change once they are made."""
    if not isinstance(by_label, Mapping) or not all(isinstance(x, str) and x for x in by_label):
        raise TypeError("by_label must map labels to priors, as in {'k': dist.Normal(0, 0.1)}.")
    for label, prior in by_label.items():
        if prior is None:
            raise TypeError(f"The prior on {label} must be a NumPyro distribution, not None.")
        check_prior(label, prior)
        if prior.shape():
            raise ValueError(
                f"The label {listing([label])} names one parameter, and its prior has shape "
                f"{prior.shape()}. Give a distribution of one number."
            )
    return dict(by_label) or None


def label_site(label: str) -> str:
    """The name of a labelled parameter's prior, and of its site. No family has such a name."""
    return f"by_label[{label}]"


def given_priors(priors: FactorPriors) -> dict[str, Distribution]:
    """Those of whole families."""
    others = ("by_label", "units", "_reference")
    names = [field.name for field in fields(priors) if field.name not in others]
    return {name: prior for name in names if (prior := getattr(priors, name)) is not None}


def has_path_priors(priors: FactorPriors) -> bool:
    return bool(priors.by_label) or any(name in given_priors(priors) for name in _OF_PATHS)


def for_columns(
    priors: FactorPriors, columns: Columns, items: Items | None = None, n_predictors: int = 0
) -> FactorPriors:
    """The priors with the scales that `scaled_to` fixed for `columns`, in their order.

    An item's codes say nothing of its response, which keeps the origin 0 and the scale 1.
    """
    if (reference := priors._reference) is None:
        return priors
    by_column = {name: getattr(priors, name) for name in _BY_COLUMN}
    positions = scaled_positions(reference.columns, columns, by_column, n_predictors)
    is_item = np.isin(np.arange(len(columns)), [] if items is None else items.is_item.nonzero())
    means = np.where(is_item, 0.0, reference.means[positions])
    matched = Reference(columns, means, np.where(is_item, 1.0, reference.sds[positions]))
    return replace(priors, _reference=matched)


def reference_units(
    priors: FactorPriors, center: np.ndarray, scale: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """What the defaults follow: these columns' means and spreads, unless `scaled_to` others.

    The priors must have been through `for_columns`.
    """
    if priors._reference is None:
        return center, scale
    return priors._reference.means, priors._reference.sds


def require_suitable(
    priors: FactorPriors, turns_freely: bool, tail_df: float | None, ordinal: bool = False
) -> None:
    """Refuse a prior on what the model does not have."""
    if priors.thresholds is not None and not ordinal:
        raise ValueError("A prior on thresholds needs ordinal items (ordinal=...).")
    if priors.by_label and turns_freely:
        raise ValueError("A prior by_label needs a model with labels (syntax='f ~ k*age; ...').")
    for name in ("factor_correlations", "cross_loadings", *_OF_PATHS):
        if name in given_priors(priors) and turns_freely:
            raise ValueError(f"A prior on {name} needs a confirmatory model (factors=...).")
    for prior in (priors.loadings, priors.cross_loadings):
        if not turns_freely and prior is not None and prior.event_dim:
            raise ValueError("A confirmatory model needs an elementwise prior on loadings.")
    if priors.tail_df is not None and tail_df is not None:
        raise ValueError("A prior on tail_df needs tails='student', with tail_df left out.")
