"""The `LogPriors` of mixtures. No relabelling or rotation of the draws changes them."""

import numpy as np
from scipy.special import xlogy

from latentia.inference.log_priors import of_tails, summed
from latentia.inference.mixture.marginal_priors import (
    by_state,
    of_loadings,
    of_log_variances,
    of_precisions,
)
from latentia.linalg.arrays import Arrays
from latentia.models.mixture.resolved import ResolvedPriors
from latentia.models.mixture.scale import LearnedScale
from latentia.models.mixture.shapes import Shape, rescaled
from latentia.models.plain_priors import InverseGamma, Normal, plain


def mixture_log_priors(
    shape: Shape, priors: ResolvedPriors, center: np.ndarray, unit: np.ndarray, arrays: Arrays
) -> Arrays:
    """For `priors` on (x - `center`) / `unit`."""
    draws = {name: x[0] for name, x in rescaled(arrays, -center / unit, 1 / unit).items()}
    terms = {
        "weights": xlogy(priors.weights - 1, draws["weights"]).sum(axis=1),
        "means": summed(priors.means, draws["means"]),
    }
    own = {name: draws[name][:, : 1 if shape.shared else None] for name in shape.sites(0)}
    for name, values in own.items():
        if name == "loadings":
            terms[name] = _of_loadings(priors, values, own["noise_variances"])
        elif shape.name == "full":
            terms["covariances"] = _of_covariances(priors, values)
        elif priors.sds is not None:
            terms["sds"] = summed(priors.sds, np.sqrt(values))
        else:
            terms[name] = _of_variances(priors, np.atleast_3d(values))
    return terms | (of_tails(None, draws["tail_df"]) if shape.df is None else {})


def _of_variances(priors: ResolvedPriors, variances: np.ndarray) -> np.ndarray:
    """(draw,), from (draw, k, d)."""
    if not isinstance(scale := priors.variances, LearnedScale):
        return summed(scale, variances)
    return of_log_variances(variances, scale) - by_state(np.log(variances))


def _of_covariances(priors: ResolvedPriors, covariances: np.ndarray) -> np.ndarray:
    """(draw,), from (draw, k, d, d)."""
    scale, (k, d) = plain(priors.variances), covariances.shape[1:3]
    precision = np.linalg.inv(covariances).sum(axis=1)
    log_det = np.linalg.slogdet(covariances).logabsdet.sum(axis=1)
    if isinstance(scale, InverseGamma):
        traces = (scale.rate * np.linalg.diagonal(precision)).sum(axis=1)
        return -(np.max(scale.concentration) + d) * log_det - traces
    of_scale = of_precisions(precision, k, scale.shape + (d - 1) / 2, scale)
    return of_scale - (scale.shape + d) * log_det


def _of_loadings(priors: ResolvedPriors, loadings: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """(draw,), given the noise variances."""
    if priors.loading_sd is not None:
        return summed(Normal(0.0, np.asarray(priors.loading_sd, float)), loadings)
    return of_loadings(loadings, noise[..., None])
