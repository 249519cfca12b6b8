"""Factor analysis and probabilistic PCA as one generative NumPyro model."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.distributions import constraints

from latentia.data.scatter import Gathered, scatter_of
from latentia.errors import warn
from latentia.linalg.compiling import require_sound_compiler
from latentia.models.factor.distributions import Entries, FactorNormal
from latentia.models.factor.likelihood import Sufficient, log_likelihood, summarize
from latentia.models.factor.priors import FactorPriors, ResolvedPriors, is_rotation_invariant
from latentia.models.priors import sample_array, sample_variances


def factor_model(
    x: Any = None,
    n_factors: int | None = None,
    *,
    priors: FactorPriors | ResolvedPriors | None = None,
    explicit_latent: bool = False,
    shared_noise: bool = False,
    pattern: Any = None,
    anchors: Any = None,
    shape: tuple[int, int] | None = None,
    gaps: bool | None = None,
) -> dict[str, Any]:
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

    Returns the sites "mean" (p,), "loadings" (p, q), "noise_variances" (p,), or () if shared, and
    with a pattern "factor_correlations" (q, q). The likelihood is the site "x".
    """
    require_sound_compiler()
    x, n, p = _as_data(x, shape)
    if (pattern is None) == (n_factors is None):
        raise ValueError("Give either n_factors or pattern.")
    pattern = None if pattern is None else np.asarray(pattern, bool)
    q = n_factors if pattern is None else pattern.shape[1]
    assert q is not None
    if not isinstance(priors, ResolvedPriors):
        priors = priors or FactorPriors()
        if priors.units == "relative":
            _warn_unless_standardised(x)
        priors = priors._resolve(np.zeros(p), np.ones(p), q, shared_noise, pattern is not None)
        if anchors is not None and not (pattern is None and is_rotation_invariant(priors.loadings)):
            raise ValueError("anchors need a prior on loadings that rotation leaves unchanged.")

    noise_shape = () if shared_noise else (p,)
    sites = {
        "mean": sample_array("mean", priors.mean, (p,)),
        "noise_variances": sample_variances(
            "noise_variances", noise_shape, priors.noise_variances, priors.noise_sds
        ),
    }
    root = jnp.eye(q)
    if pattern is not None:
        sites["loadings"] = _patterned_loadings(priors, pattern)
        sites["factor_correlations"], root = _correlations(priors.factor_correlations, q)
    elif anchors is not None:
        sites["loadings"] = _triangular_loadings(priors.loadings, jnp.asarray(anchors), p, q)
    else:
        sites["loadings"] = (
            sample_array("loadings", priors.loadings, (p, q)) if q else jnp.zeros((p, 0))
        )

    mean, loadings = sites["mean"], sites["loadings"]
    noise = jnp.broadcast_to(sites["noise_variances"], (p,))
    uncorrelated = loadings if pattern is None else loadings @ root
    if isinstance(x, Sufficient):
        if explicit_latent:
            raise ValueError("explicit_latent needs the rows themselves, not their moments.")
        numpyro.factor("x", log_likelihood(x, mean, uncorrelated, noise))
        return sites
    if gaps is None:
        gaps = x is not None and (isinstance(x, jax.core.Tracer) or bool(np.isnan(x).any()))
    with numpyro.plate("row", n):
        if explicit_latent:
            z = numpyro.sample("z", dist.MultivariateNormal(jnp.zeros(q), scale_tril=root))
            cells = dist.Normal(mean + z @ loadings.T, jnp.sqrt(noise))
            if gaps:
                cells, x = cells.mask(~jnp.isnan(x)), jnp.where(jnp.isnan(x), 0, x)
            numpyro.sample("x", cells.to_event(1), obs=x)
        else:
            numpyro.sample("x", FactorNormal(mean, uncorrelated, noise, gaps), obs=x)
    return sites


def _as_data(x: Any, shape: tuple[int, int] | None) -> tuple[Any, int, int]:
    if (x is None) == (shape is None):
        raise ValueError("Give either the data x, or shape=(n, p) to simulate.")
    if shape is not None:
        return None, *shape
    if isinstance(x, Gathered):
        x = scatter_of(x)
        p = len(x.columns)
        x = summarize(x, np.zeros((0, p)), np.zeros(p), np.ones(p))
    if isinstance(x, Sufficient):
        return x, 0, x.rows.shape[1]
    x = x if isinstance(x, jax.Array) else np.asarray(x, float)
    if x.ndim != 2:
        raise ValueError(f"Expected x of shape (n, p); got {x.shape}.")
    return x, *x.shape


def _warn_unless_standardised(x: Any) -> None:
    if x is None or any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(x)):
        return
    if isinstance(x, Sufficient):
        count = x.n_complete
        center, spread = x.rows[-1] / np.sqrt(count), np.sqrt((x.rows[:-1] ** 2).sum(0) / count)
    else:
        center, spread = np.nanmean(np.asarray(x), axis=0), np.nanstd(np.asarray(x), axis=0)
    if (np.abs(center) > 30).any() or (spread > 5).any() or (spread < 0.05).any():
        warn(
            "factor_model's priors are for standardised columns, and these are far from that. "
            "Standardise x, or pass priors=FactorPriors().scaled_to(x)."
        )


def _triangular_loadings(prior: dist.Distribution, anchors: Any, p: int, q: int) -> Any:
    below = np.tril_indices(p, -1, q)
    diagonal = numpyro.sample(
        "anchor_loadings", dist.ImproperUniform(constraints.positive, (), (q,))
    )
    free = numpyro.sample(
        "free_loadings", dist.ImproperUniform(constraints.real, (), below[0].shape)
    )
    stacked = jnp.zeros((p, q)).at[below].set(free).at[np.diag_indices(q)].set(diagonal)
    is_anchor = jnp.zeros(p, bool).at[anchors].set(True)
    place = (q - 1 + jnp.cumsum(~is_anchor)).at[anchors].set(jnp.arange(q))
    loadings = numpyro.deterministic("loadings", stacked[place])
    # The Jacobian of L = T Q (Leung and Drton): with it, the choice of anchors does not matter.
    jacobian = jnp.log(diagonal) @ jnp.arange(q - 1.0, -1, -1)
    numpyro.factor("loadings_prior", prior.log_prob(loadings).sum() + jacobian)
    return loadings


def _patterned_loadings(priors: ResolvedPriors, pattern: np.ndarray) -> Any:
    free = numpyro.sample("free_loadings", Entries(priors.loadings, pattern))
    loadings = jnp.zeros(pattern.shape).at[pattern.nonzero()].set(free)
    if priors.cross_loadings is not None and not pattern.all():
        cross = numpyro.sample("cross_loadings", Entries(priors.cross_loadings, ~pattern))
        loadings = loadings.at[(~pattern).nonzero()].set(cross)
    return numpyro.deterministic("loadings", loadings)


def _correlations(prior: Any, q: int) -> tuple[Any, Any]:
    """Phi and its Cholesky factor."""
    if isinstance(prior, dist.Distribution):
        correlations = numpyro.sample("factor_correlations", prior)
        return correlations, jnp.linalg.cholesky(correlations)
    root = jnp.eye(1)
    if q > 1:
        root = numpyro.sample("factor_correlations_root", dist.LKJCholesky(q, prior))
    return numpyro.deterministic("factor_correlations", root @ root.T), root
