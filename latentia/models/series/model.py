"""Dynamic factor analysis as one generative NumPyro model."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpy.typing import ArrayLike

from latentia.errors import check_count
from latentia.linalg.arrays import Array
from latentia.linalg.compiling import require_sound_compiler
from latentia.models.factor.exploratory import Exploratory
from latentia.models.factor.model import require_standardised
from latentia.models.factor.priors import FactorPriors, for_columns, require_suitable
from latentia.models.factor.sites import ResolvedPriors, resolve
from latentia.models.priors import columns_in
from latentia.models.series import autoregression as ar
from latentia.models.series.distributions import Autoregression, SeriesRows
from latentia.models.series.process import Free, Orders
from latentia.models.series.volatility import require_no_lags
from latentia.models.series.volatility_model import observe_scaled
from latentia.models.sites import (
    derived,
    plate_shape,
    sample_array,
    sample_tail_df,
    sample_variances,
    takes_sampled_df,
)
from latentia.models.tails import TailName, checked_df
from latentia.runtime import full_precision_products

_SOURCES = {
    "transition": "factor_partials",
    "factor_autocorrelations": "factor_partials",
    "noise_autocorrelations": "noise_partials",
}


@full_precision_products
@takes_sampled_df
def dynamic_factor_model(
    x: ArrayLike | None = None,
    n_factors: int = 1,
    *,
    lags: int = 1,
    noise_lags: int = 0,
    tails: TailName = "normal",
    tail_df: Array | float | None = None,
    volatility: bool = False,
    priors: FactorPriors | None = None,
    explicit_latent: bool = False,
    anchors: ArrayLike | None = None,
    shape: tuple[int, int] | None = None,
) -> dict[str, Array]:
    """x_t = mean + L z_t + e_t, for stationary autoregressions z, with covariance I, and e.

    The sites "factor_partials" (lags, q, q) and "noise_partials" (p, noise_lags) are
    Normal(0, 1 / sqrt(lag)). The tanh of their singular values gives the partial autocorrelations,
    so any values are stationary.

    Args:
        x: (n, p) consecutive periods in order, with NaN in missing cells; or None, with
            `shape=(n, p)`, to simulate.
        n_factors: q.
        lags: the order of the factors' vector autoregression.
        noise_lags: the order of each noise's autoregression.
        tails: "student" needs both orders 0. It is as for `factor_model`, and so is `tail_df`.
        tail_df: v, which may be a value that you sample. If left out, it is the site "tail_df".
        volatility: as for `DynamicFactorAnalysis`; it needs both orders 0. The site
            "volatility_weights" holds 1 - a - b, a and b, and is Dirichlet(1, 1, 1).
        priors: as for `factor_model`; the defaults suit standardised columns.
        explicit_latent: sample z (n, q) as the site "z". Otherwise it is integrated out.
        anchors: q distinct column positions whose loadings are made lower triangular, which fixes
            the rotation.

    Returns:
        The sites "mean" (p,), "loadings" (p, q) and "noise_variances" (p,); with lags,
        "transition" and "factor_autocorrelations" (lags, q, q) and "noise_autocorrelations"
        (p, noise_lags); and with `explicit_latent`, "z". The likelihood is the site "x".
    """
    require_sound_compiler()
    if (x is None) == (shape is None):
        raise ValueError("Give either the data x, or shape=(n, p) to simulate.")
    if plate_shape():
        raise ValueError("dynamic_factor_model is of one series. Call it outside any plate.")
    rows = x if x is None or isinstance(x, jax.Array) else np.asarray(x, float)
    size = tuple(shape or ()) if rows is None else rows.shape
    if len(size) != 2:
        raise ValueError(f"Expected x of shape (n, p); got {size}.")
    n, p = size
    orders = Orders(check_count("lags", lags, 0), check_count("noise_lags", noise_lags, 0))
    structure = Exploratory(p, check_count("n_factors", n_factors, 0))
    priors, sites = for_columns(priors or FactorPriors(), columns_in(x, p)), structure.sites()
    df = checked_df(tails, tail_df)
    require_no_lags(orders, df, volatility)
    require_suitable(priors, True, df)
    resolved = resolve(priors, sites, structure.noise, np.zeros(p), np.ones(p))
    if anchors is not None and sites.anchors(resolved, structure.free * 1.0) is None:
        raise ValueError("anchors need a prior on loadings that rotation leaves unchanged.")
    if priors.units == "relative":
        require_standardised(rows, "dynamic_factor_model")
    free = _parameters(structure, orders, resolved, anchors)
    found = {
        name: derived(name, value, _SOURCES[name]) if name in _SOURCES else value
        for name, value in free.reported().items()
    }
    if volatility or df != np.inf:
        found |= sample_tail_df(resolved.tail_df, df)
        return found | observe_scaled(found, rows, n, volatility, explicit_latent)
    return found | _observe(free, rows, n, explicit_latent)


def series_model(
    x: Array | None,
    structure: Exploratory,
    orders: Orders,
    priors: ResolvedPriors,
    anchors: ArrayLike | None,
) -> dict[str, Array]:
    """The same for the engines. It returns the fields of `Free`, and without `x` draws no rows."""
    free = _parameters(structure, orders, priors, anchors)
    if x is not None:
        _observe(free, x, len(x), False)
    return free._asdict()


def _parameters(
    structure: Exploratory, orders: Orders, priors: ResolvedPriors, anchors: ArrayLike | None
) -> Free:
    p, q, (m, r) = structure.p, structure.q, orders
    mean = sample_array("mean", priors.mean, (p,))
    noise = sample_variances("noise_variances", (p,), priors.noise_variances, priors.noise_sds)
    own, _ = structure.sites().sample(priors, None if anchors is None else jnp.asarray(anchors))
    factors = _partials("factor_partials", ar.prior_scales(m)[:, None, None], (m, q, q))
    values = mean, own["loadings"], noise, factors
    return Free._make([*values, _partials("noise_partials", ar.prior_scales(r), (p, r))])


def _partials(name: str, scales: np.ndarray, shape: tuple[int, ...]) -> Array:
    return sample_array(name, dist.Normal(0, scales), shape) if all(shape) else jnp.zeros(shape)


def _observe(free: Free, x: Array | None, n: int, explicit_latent: bool) -> dict[str, Array]:
    mean, loadings, factor_filters, noise_filters = Free._make(map(jnp.asarray, free)).process()[0]
    loc, found = jnp.broadcast_to(mean, (n, len(mean))), {}
    if explicit_latent:
        found["z"] = numpyro.sample("z", Autoregression(factor_filters, n))
        loc = loc + found["z"] @ loadings.T
        loadings, factor_filters = loadings[:, :0], factor_filters[:1, :0, :0]
    numpyro.sample("x", SeriesRows(loc, loadings, factor_filters, noise_filters), obs=x)
    return found
