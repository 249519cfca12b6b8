"""Factor analysis and probabilistic PCA as one generative NumPyro model."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpy.typing import ArrayLike
from numpyro.distributions import constraints

from latentia.data.scatter import Gathered, scatter_of
from latentia.errors import warn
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
from latentia.models.factor.priors import FactorPriors, require_suitable
from latentia.models.factor.sites import ResolvedPriors, resolve
from latentia.models.factor.structure import Structure
from latentia.models.sites import sample_array, sample_variances
from latentia.models.tails import PRIOR_RATE, PRIOR_SHAPE, PRIOR_SHIFT, TailName, checked_df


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
    tail_df: float | None = None,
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
        tail_df: v. If left out, it is the site "tail_df".

    Returns the sites "mean" (p,), "loadings" (p, q), "noise_variances" (p,), or () if shared, and
    with a pattern "factor_correlations" (q, q). The likelihood is the site "x".
    """
    require_sound_compiler()
    data, n, p = _as_data(x, shape)
    structure, df = _structure(p, n_factors, pattern, shared_noise), checked_df(tails, tail_df)
    priors, sites = priors or FactorPriors(), structure.sites()
    require_suitable(priors, structure.symmetry == "rotation", df)
    if priors.units == "relative":
        _warn_unless_standardised(data)
    resolved = resolve(priors, sites, structure.noise, np.zeros(p), np.ones(p))
    if anchors is not None and sites.anchors(resolved, structure.free * 1.0) is None:
        raise ValueError("anchors need a prior on loadings that rotation leaves unchanged.")
    if isinstance(data, Complete):
        if explicit_latent or df != np.inf:
            option = "explicit_latent" if explicit_latent else "tails='student'"
            raise ValueError(f"{option} needs the rows themselves, not their moments.")
        return observed_model(data, structure, resolved, df, anchors)
    if gaps is None:
        gaps = data is not None and (
            isinstance(data, jax.core.Tracer) or bool(np.isnan(data).any())
        )
    return rows_model(
        data, structure, resolved, df, anchors, n=n, gaps=gaps, explicit_latent=explicit_latent
    )


def observed_model(
    x: Observation,
    structure: Structure,
    priors: ResolvedPriors,
    tail_df: float | None,
    anchors: ArrayLike | None = None,
    origin: Array | float = 0.0,
) -> dict[str, Array]:
    """The model of an observation of the rows less `origin`, which costs less than the rows."""
    sites, at = _parameters(structure, priors, tail_df, anchors)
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
) -> dict[str, Array]:
    """The generative model of the rows x + `origin`, or of n rows to simulate."""
    sites, at = _parameters(structure, priors, tail_df, anchors)
    mean, df = at.mean - origin, sites.get("tail_df")
    with numpyro.plate("row", n if x is None else len(x)):
        if not explicit_latent:
            numpyro.sample("x", FactorRows(mean, at.uncorrelated, at.noise, df, gaps), obs=x)
            return sites
        u = jnp.ones(()) if df is None else numpyro.sample("u", dist.Gamma(df / 2, df / 2))
        spread = u[..., None] ** -0.5
        factors = dist.MultivariateNormal(
            jnp.zeros(len(at.root)), scale_tril=spread[..., None] * at.root
        )
        z = numpyro.sample("z", factors)
        cells = dist.Normal(mean + z @ at.loadings.T, spread * jnp.sqrt(at.noise))
        if gaps and x is not None:
            cells, x = cells.mask(~jnp.isnan(x)), jnp.where(jnp.isnan(x), 0, x)
        numpyro.sample("x", cells.to_event(1), obs=x)
    return {**sites, "z": z}


def _parameters(
    structure: Structure, priors: ResolvedPriors, tail_df: float | None, anchors: ArrayLike | None
) -> tuple[dict[str, Array], Estimate]:
    p, stated = len(structure.free), (priors.noise_variances, priors.noise_sds)
    mean = sample_array("mean", priors.mean, (p,))
    noise = sample_variances("noise_variances", structure.noise.shape(p), *stated)
    own, root = structure.sites().sample(priors, None if anchors is None else jnp.asarray(anchors))
    sites = {"mean": mean, "noise_variances": noise, **own}
    at = Estimate._make([mean, own["loadings"], jnp.broadcast_to(noise, (p,)), root, np.zeros(0)])
    if tail_df is None:
        shift = dist.transforms.AffineTransform(PRIOR_SHIFT, 1.0, constraints.positive)
        default = dist.TransformedDistribution(dist.Gamma(PRIOR_SHAPE, PRIOR_RATE), shift)
        sites["tail_df"] = numpyro.sample(
            "tail_df", default if priors.tail_df is None else priors.tail_df
        )
        at = at._replace(tail_df=np.ones(1) * sites["tail_df"])
    elif tail_df < np.inf:
        sites["tail_df"] = jnp.asarray(tail_df)
    return sites, at


def _structure(p: int, q: int | None, pattern: ArrayLike | None, shared_noise: bool) -> Structure:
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
    if rows.ndim != 2:
        raise ValueError(f"Expected x of shape (n, p); got {rows.shape}.")
    return rows, len(rows), rows.shape[1]


def _warn_unless_standardised(x: Complete | Array | None) -> None:
    if x is None or isinstance(x, jax.core.Tracer):
        return
    if isinstance(x, Complete):
        center, spread = x.rows[-1] / np.sqrt(x.n), np.sqrt((x.rows[:-1] ** 2).sum(0) / x.n)
    else:
        center, spread = np.nanmean(np.asarray(x), axis=0), np.nanstd(np.asarray(x), axis=0)
    if (np.abs(center) > 30).any() or (spread > 5).any() or (spread < 0.05).any():
        warn(
            "factor_model's priors are for standardised columns, and these are far from that. "
            "Standardise x, or pass priors=FactorPriors().scaled_to(x)."
        )
