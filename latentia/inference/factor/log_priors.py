"""The `LogPriors` of factor models, whose draws have been rescaled, and rotated or reflected."""

from dataclasses import dataclass

import numpy as np

from latentia.inference.factor.alignment import uncorrelated_loadings
from latentia.inference.log_priors import of_tails, summed
from latentia.linalg.arrays import Arrays
from latentia.models.factor.paths import Paths
from latentia.models.factor.paths_priors import (
    PathPriors,
    correlation_priors,
    partials_at,
    sites_of,
)
from latentia.models.factor.sites import ResolvedPriors, is_lkj
from latentia.models.factor.structure import Structure
from latentia.models.ordinal.cuts import has_cut


@dataclass(frozen=True, eq=False)
class LoadingLogPriors:
    """Of an exploratory model or a pattern, for columns that are `shift` + `scale` the priors'."""

    structure: Structure
    priors: ResolvedPriors
    scale: np.ndarray  # (p,)
    shift: np.ndarray  # (p,)
    per_predictor: np.ndarray  # (k,): the design is this times the centred predictors
    estimates_df: bool
    sizes: np.ndarray  # (p,): each item's categories, and 0 for a continuous column

    def __call__(self, arrays: Arrays) -> Arrays:
        priors, is_item = self.priors, self.sizes > 0
        draws = self.in_prior_units({name: values[0] for name, values in arrays.items()})
        terms = self._of_factors(draws)
        if not is_item.all():
            noise, mask = self.structure.noise, None if self.structure.noise.tied else ~is_item
            variances = np.asarray(noise.free(draws["noise_variances"]))
            if priors.noise_sds is None:
                terms["noise_variances"] = summed(priors.noise_variances, variances, mask)
            else:
                terms["noise_sds"] = summed(priors.noise_sds, np.sqrt(variances), mask)
            terms["mean"] = summed(priors.mean, draws["mean"], ~is_item)
        if is_item.any():
            terms["thresholds"] = summed(priors.thresholds, draws["thresholds"])
        if priors.coefficients is not None:
            terms["regressions"] = summed(priors.coefficients.prior, draws["regressions"])
        return terms | (of_tails(priors.tail_df, draws["tail_df"]) if self.estimates_df else {})

    def in_prior_units(self, draws: Arrays) -> Arrays:
        """From a result's arrays (draw, ...). Any coefficients give the site "regressions"."""
        # An item's priors are on the scale where its noise has variance 1.
        units = np.where(self.sizes > 0, np.sqrt(draws["noise_variances"]), self.scale)
        # Draws were turned only in ways that the prior is indifferent to, obliqueness apart.
        turns = self.structure.symmetry == "rotation"
        loadings = uncorrelated_loadings(draws) if turns else draws["loadings"]
        found = {
            "loadings": loadings / units[..., None],
            "noise_variances": draws["noise_variances"] / units**2,
            "mean": (draws["mean"] - self.shift) / self.scale,
        }
        if len(owners := has_cut(self.sizes).nonzero()[0]):
            cuts = draws["thresholds"] - draws["mean"][:, owners]
            found["thresholds"] = cuts / units[:, owners]
        if self.priors.coefficients is not None:
            slopes = draws["coefficients"] / units[..., None] / self.per_predictor
            found["regressions"] = slopes / self.priors.coefficients.units
        return draws | found

    def _of_factors(self, draws: Arrays) -> Arrays:
        priors, free, loadings = self.priors, self.structure.free, draws["loadings"]
        if not free.size:
            return {}
        if self.structure.symmetry == "rotation":
            return {"loadings": summed(priors.loadings, loadings)}
        correlations = draws["factor_correlations"]
        terms = {"loadings": summed(priors.loadings, loadings, free)}
        if priors.cross_loadings is not None and not free.all():
            terms["cross_loadings"] = summed(priors.cross_loadings, loadings, ~free)
        if is_lkj(prior := priors.factor_correlations):
            terms["factor_correlations"] = (prior - 1) * np.linalg.slogdet(correlations).logabsdet
        else:
            terms["factor_correlations"] = summed(prior, correlations)
        return terms


def of_points(paths: Paths, priors: PathPriors, points: np.ndarray) -> Arrays:
    """Of `points` (draw, d) of a path model."""
    drawn, terms = (points - priors.origin) / priors.unit, {}
    for site in sites_of(paths, priors):
        whole = np.ones((len(points), *site.mask.shape))
        whole[:, site.mask] = drawn[:, site.parameters] ** (1 / site.power)
        terms[site.name if site.power == 1 else "noise_sds"] = summed(site.prior, whole, site.mask)
    names, concentrations = correlation_priors(paths, priors)
    # LKJ's density is det^(concentration - 1), and det is the product of each 1 - partial^2.
    logs = np.zeros((len(points), len(names)))
    if not np.allclose(concentrations, 1):
        logs = (concentrations - 1) * np.log1p(-(partials_at(paths, points) ** 2))
    return terms | {str(name): logs[:, names == name].sum(axis=1) for name in np.unique(names)}
