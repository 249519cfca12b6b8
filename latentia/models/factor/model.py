"""Factor analysis and probabilistic PCA as one generative NumPyro model."""

from contextlib import nullcontext

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpy.typing import ArrayLike

from latentia.data.scatter import Gathered, scatter_of
from latentia.linalg.arrays import Array
from latentia.linalg.compiling import require_sound_compiler
from latentia.models.factor.complete import Complete
from latentia.models.factor.distributions import FactorRows
from latentia.models.factor.estimate import Estimate
from latentia.models.factor.exploratory import Exploratory
from latentia.models.factor.isotropic import Isotropic
from latentia.models.factor.noise import SHARED
from latentia.models.factor.observation import Observation
from latentia.models.factor.pattern import Pattern
from latentia.models.factor.priors import FactorPriors, for_columns, require_suitable
from latentia.models.factor.sites import ResolvedPriors, resolve
from latentia.models.factor.structure import Structure
from latentia.models.priors import columns_in
from latentia.models.sites import (
    plate_shape,
    sample_array,
    sample_tail_df,
    sample_variances,
    takes_sampled_df,
)
from latentia.models.tails import GIVEN_DF, TailName, checked_df
from latentia.runtime import full_precision_products

# What `mean=` leaves in a trace, each (p,): itself, or if it varies by row, its average.
GIVEN_MEAN, MEAN_OVER_ROWS = "given_mean", "mean_over_rows"


@full_precision_products
@takes_sampled_df
def factor_model(
    x: ArrayLike | Gathered | None = None,
    n_factors: int | None = None,
    *,
    priors: FactorPriors | None = None,
    explicit_latent: bool = False,
    shared_noise: bool = False,
    pattern: ArrayLike | None = None,
    anchors: ArrayLike | None = None,
    shape: tuple[int, int] | None = None,
    gaps: bool | None = None,
    tails: TailName = "normal",
    tail_df: Array | float | None = None,
    mean: ArrayLike | None = None,
) -> dict[str, Array]:
    """z ~ N(0, Phi), x | z ~ N(mean + L z, Psi); so x ~ N(mean, L Phi L' + Psi).

    Args:
        x: (n, p) rows, with NaN in missing cells; `Moments`, for a cost that does not grow with
            n; or None, with `shape=(n, p)`, to simulate.
        n_factors: q. A confirmatory model gives `pattern` instead.
        priors: taken as they stand, so the defaults suit standardised columns. For other units
            pass `FactorPriors().scaled_to(data)`.
        explicit_latent: sample z (n, q) as the site "z". Otherwise it is integrated out.
        shared_noise: one noise variance for all columns, which is probabilistic PCA.
        pattern: constant (p, q) booleans, True where a loading is free. Factors then correlate.
        anchors: q distinct column positions whose loadings are made lower triangular. This fixes
            the rotation, speeds NUTS up and leaves the posterior of L L' as it was.
        gaps: whether x may hold NaN. It is looked up if x is a constant and assumed if not.
        tails: "student" divides each row's covariance by its own u ~ Gamma(v/2, rate v/2).
        tail_df: v, which may be a value that you sample. If left out, it is the site "tail_df".
        mean: (p,), or (n, p) for a mean for each row, in place of the site "mean".

    Returns the sites "mean" (p,), "loadings" (p, q), "noise_variances" (p,), or () if shared, and
    with a pattern "factor_correlations" (q, q). The likelihood is the site "x". With
    `explicit_latent`, "z" is returned too.

    Inside a plate each member has its own parameters and table. The plate's axes come first in
    every site, and may in x and `mean`, which then is (..., n, p) or (..., 1, p).
    """
    require_sound_compiler()
    data, n, p = _as_data(x, shape)
    structure, df = (
        chosen_structure(p, n_factors, pattern, shared_noise),
        checked_df(tails, tail_df),
    )
    priors, sites = for_columns(priors or FactorPriors(), columns_in(x, p)), structure.sites()
    require_suitable(priors, structure.symmetry == "rotation", df)
    resolved = resolve(priors, sites, structure.noise, np.zeros(p), np.ones(p))
    if anchors is not None and sites.anchors(resolved, structure.free * 1.0) is None:
        raise ValueError("anchors need a prior on loadings that rotation leaves unchanged.")
    if tail_df is not None:
        numpyro.deterministic(GIVEN_DF, jnp.asarray(df))
    given = None if mean is None else _given_mean(mean, n, p, priors)
    if priors.units == "relative":
        require_standardised(data, "factor_model", given)
    if isinstance(data, Complete):
        by_row = given is not None and given.ndim > 1
        needs = {"explicit_latent": explicit_latent, "tails='student'": df != np.inf}
        for option in (name for name, asked in {**needs, "A mean by row": by_row}.items() if asked):
            raise ValueError(f"{option} needs the rows themselves, not their moments.")
        return observed_model(data, structure, resolved, df, anchors, mean=given)
    if gaps is None:
        gaps = data is not None and (
            isinstance(data, jax.core.Tracer) or bool(np.isnan(data).any())
        )
    return rows_model(
        data,
        structure,
        resolved,
        df,
        anchors,
        n=n,
        gaps=gaps,
        explicit_latent=explicit_latent,
        mean=given,
    )


def observed_model(
    x: Observation,
    structure: Structure,
    priors: ResolvedPriors,
    tail_df: float | None,
    anchors: ArrayLike | None = None,
    origin: Array | float = 0.0,
    mean: Array | None = None,
) -> dict[str, Array]:
    """The model of an observation of the rows less `origin`, which costs less than the rows."""
    sites, at = _parameters(structure, priors, tail_df, anchors, mean)
    if plate_shape():
        raise ValueError("Inside a plate, x must be the rows themselves, not their moments.")
    numpyro.factor("x", x.log_likelihood(at._replace(mean=at.mean - origin)))
    return sites


def rows_model(
    x: Array | None,
    structure: Structure,
    priors: ResolvedPriors,
    tail_df: float | None,
    anchors: ArrayLike | None = None,
    origin: Array | float = 0.0,
    *,
    n: int = 1,
    gaps: bool = False,
    explicit_latent: bool = False,
    mean: Array | None = None,
) -> dict[str, Array]:
    """The generative model of the rows x + `origin`, or of n rows to simulate.

    With a prior on coefficients, each row ends with its design.
    """
    sites, at = _parameters(structure, priors, tail_df, anchors, mean)
    p, plates = len(structure.free), plate_shape()
    n, df = n if x is None else x.shape[-2], sites.get("tail_df")
    # The rows are the last plate, unless the user's has that place. Then a table is one event.
    events = int(plates[-1:] not in ((), (None,)))
    batch = tuple(size or 1 for size in plates)
    tables = batch if events else batch[:-1]

    def by_table(value: Array, axes: int) -> Array:
        own = jnp.shape(value)[jnp.ndim(value) - axes :]
        return jnp.broadcast_to(value, (*batch, *own)).reshape((*tables, *own)) if plates else value

    loc = by_table(at.mean, 1)[..., None, :] if mean is None else mean
    if x is not None and priors.coefficients is not None:
        x, loc = x[:, :p], loc + x[:, p:] @ sites["coefficients"].T
    whole = (*tables, n, p)
    for name, value in (("x", x), ("mean", loc)):
        if value is not None and not _fits_in(value.shape, whole):
            raise ValueError(f"Expected {name} of shape {whole}; got {value.shape}.")
    loc, noise = loc - origin, by_table(at.noise, 1)
    loc = jnp.broadcast_to(loc, whole) if events else loc
    df = None if df is None else by_table(df, 0)
    loadings, root = by_table(at.loadings, 2), by_table(at.root, 2)

    def sample(name: str, law: dist.Distribution, obs: Array | None = None) -> Array:
        return numpyro.sample(name, law.expand(whole[:-1]).to_event(events), obs=obs)

    with nullcontext() if events else numpyro.plate("row", n, dim=-1):
        if not explicit_latent:
            sample("x", FactorRows(loc, loadings @ root, noise, df, gaps), x)
            return sites
        half = None if df is None else df[..., None] / 2
        u = jnp.ones(1) if half is None else sample("u", dist.Gamma(half, half))
        spread = u[..., None] ** -0.5
        tril = spread[..., None] * root[..., None, :, :]
        z = sample("z", dist.MultivariateNormal(jnp.zeros(root.shape[-1]), scale_tril=tril))
        cells = dist.Normal(loc + z @ loadings.mT, spread * jnp.sqrt(noise)[..., None, :])
        if gaps and x is not None:
            cells, x = cells.mask(~jnp.isnan(x)), jnp.where(jnp.isnan(x), 0, x)
        sample("x", cells.to_event(1), x)
    return {**sites, "z": z}


def _fits_in(shape: tuple[int, ...], whole: tuple[int, ...]) -> bool:
    sizes = zip(shape[::-1], whole[::-1])
    return len(shape) <= len(whole) and all(size in (1, full) for size, full in sizes)


def _given_mean(mean: ArrayLike, n: int, p: int, priors: FactorPriors) -> Array:
    """It leaves a site, so that `from_draws` can tell what the run's mean was."""
    if priors.mean is not None:
        raise ValueError("mean= takes the place of the site, so a prior on mean would go unused.")
    values = jnp.asarray(mean if isinstance(mean, jax.Array) else np.asarray(mean, float))
    if not _fits_in(values.shape[-2:], (max(n, 1), p)):
        raise ValueError(f"mean must have shape ({p},) or (n, {p}); got {values.shape}.")
    values = jnp.broadcast_to(values, (*values.shape[:-1], p))
    if values.ndim == 1:
        return numpyro.deterministic(GIVEN_MEAN, values)
    numpyro.deterministic(MEAN_OVER_ROWS if values.shape[-2] > 1 else GIVEN_MEAN, values.mean(-2))
    return values


def _parameters(
    structure: Structure,
    priors: ResolvedPriors,
    tail_df: float | None,
    anchors: ArrayLike | None,
    mean: Array | None = None,
) -> tuple[dict[str, Array], Estimate]:
    p, stated = len(structure.free), (priors.noise_variances, priors.noise_sds)
    mean = sample_array("mean", priors.mean, (p,)) if mean is None else mean
    noise = sample_variances("noise_variances", structure.noise.shape(p), *stated)
    own, root = structure.sites().sample(priors, None if anchors is None else jnp.asarray(anchors))
    sites = {"mean": mean, "noise_variances": noise, **own}
    by_column = jnp.asarray(noise)[..., None] if structure.noise.tied else noise
    sites |= sample_tail_df(priors.tail_df, tail_df)
    df = sites["tail_df"] * np.ones(1) if tail_df is None else np.zeros(0)
    if priors.coefficients is not None:
        prior, units = priors.coefficients
        sites["coefficients"] = sample_array("regressions", prior, units.shape) * units
    parts = mean, own["loadings"], by_column * jnp.ones(p), root, df
    return sites, Estimate._make([*parts, sites.get("coefficients", np.zeros(0))])


def chosen_structure(
    p: int, q: int | None, pattern: ArrayLike | None, shared_noise: bool
) -> Structure:
    if q is not None and pattern is None:
        return Isotropic(p, q) if shared_noise else Exploratory(p, q)
    if q is not None or pattern is None:
        raise ValueError("Give either n_factors or pattern.")
    return (_SharedPattern if shared_noise else Pattern).of(np.asarray(pattern, bool))


class _SharedPattern(Pattern):
    noise = SHARED


def _as_data(
    x: ArrayLike | Gathered | None, shape: tuple[int, int] | None
) -> tuple[Complete | Array | None, int, int]:
    if (x is None) == (shape is None):
        raise ValueError("Give either the data x, or shape=(n, p) to simulate.")
    if shape is not None:
        return None, *shape
    if isinstance(x, Gathered):
        p = len(scatter_of(x).columns)
        return Complete.of(scatter_of(x), np.zeros(p), np.ones(p)), 0, p
    rows = x if isinstance(x, jax.Array) else np.asarray(x, float)
    if rows.ndim < 2:
        raise ValueError(f"Expected x of shape (n, p); got {rows.shape}.")
    return rows, rows.shape[-2], rows.shape[-1]


def require_standardised(x: Complete | Array | None, model: str, mean: Array | None = None) -> None:
    if x is None or isinstance(x, jax.core.Tracer):
        return
    if isinstance(x, Complete):
        center, spread = x.rows[-1] / np.sqrt(x.n), np.sqrt((x.rows[:-1] ** 2).sum(0) / x.n)
    else:
        center, spread = np.nanmean(np.asarray(x), axis=-2), np.nanstd(np.asarray(x), axis=-2)
    if (
        (mean is None and (np.abs(center) > 30).any())
        or (spread > 5).any()
        or (spread < 0.05).any()
    ):
        raise ValueError(
            f"{model}'s priors are for standardised columns, and these are far from that. "
            "Standardise x, or pass priors=FactorPriors().scaled_to(x). Priors with "
            "units='absolute' are taken as they stand."
        )
