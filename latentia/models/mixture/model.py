"""The Gaussian mixture as a generative NumPyro model."""

from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax.typing import ArrayLike
from numpyro.distributions import constraints

from latentia.errors import check_count
from latentia.linalg.arrays import Array
from latentia.linalg.compiling import require_sound_compiler
from latentia.models.mixture.clusters import Clusters
from latentia.models.mixture.covariance import Covariance
from latentia.models.mixture.priors import MixturePriors, Scales, for_columns
from latentia.models.mixture.resolved import ResolvedPriors
from latentia.models.mixture.shapes import CovarianceName, Shape, clusters_from
from latentia.models.mixture.sites import sites_of
from latentia.models.mixture.spherical import Spherical
from latentia.models.plain_priors import as_numpyro
from latentia.models.priors import columns_in
from latentia.models.sites import sample_array, takes_sampled_df
from latentia.models.tails import TailName, checked_df
from latentia.runtime import full_precision_products


@full_precision_products
@takes_sampled_df
def mixture_model(
    x: ArrayLike | None = None,
    n_clusters: int | None = None,
    *,
    priors: MixturePriors | None = None,
    explicit_latent: bool = False,
    shared_variance: bool = False,
    shape: tuple[int, int] | None = None,
    gaps: bool | None = None,
    covariance: CovarianceName = "spherical",
    n_factors: int | None = None,
    tails: TailName = "normal",
    tail_df: Array | float | None = None,
) -> dict[str, Array]:
    """c ~ Categorical(w), x | c ~ N(mu_c, Sigma_c); so p(x) = sum_c w_c N(x; mu_c, Sigma_c).

    Args:
        x: (n, d) rows, with NaN in missing cells; or None, with `shape=(n, d)`, to simulate.
        n_clusters: k.
        priors: taken as they stand, so the defaults suit standardised columns. For other units
            pass `MixturePriors().scaled_to(data)`.
        explicit_latent: sample the labels (n,) as the site "c". Otherwise they are summed out.
        shared_variance: one covariance for all clusters.
        gaps: whether x may hold NaN. It is looked up if x is a constant and assumed if not.
        covariance, n_factors, tails, tail_df: as for `GaussianMixture`.

    Returns the sites "weights" (k,), "means" (k, d) and those of the shape: "variances" (k,) or
    (k, d); "covariances" (k, d, d); or "loadings" (k, d, q) and "noise_variances" (k, d). The site
    of a shared shape has 1 in place of k. With `explicit_latent` it returns "c" too. The likelihood
    is the site "x". Raw draws may switch the clusters' labels. The default priors' learned scales
    are the sites "variance_rates", "covariance_rates" and "loading_ratio".
    """
    k = check_count("n_clusters", n_clusters)
    stated = Shape.checked(covariance, bool(shared_variance), n_factors, checked_df(tails, tail_df))
    if (x is None) == (shape is None):
        raise ValueError("Give either the data x, or shape=(n, d) to simulate.")
    rows = x if x is None or isinstance(x, jax.Array) else np.asarray(x, float)
    size = shape if rows is None else rows.shape
    if size is None or len(size) != 2:
        raise ValueError(f"Expected x of shape (n, d); got {size}.")
    (n, d), traced = size, isinstance(x, jax.core.Tracer)
    priors, form = for_columns(priors or MixturePriors(), columns_in(x, d)), stated.covariance
    stated.require_suitable(priors)
    if priors.units == "relative" and rows is not None and not traced:
        _require_standardised(Scales.of(np.asarray(rows)))
    if gaps is None:
        gaps = rows is not None and (traced or bool(np.isnan(rows).any()))
    resolved = ResolvedPriors.of(priors, Scales.standard(d), k, form)
    return resolved_model(rows, resolved, k, form, gaps, explicit_latent, (n, d))


def resolved_model(
    x: "Array | None",
    priors: ResolvedPriors,
    n_clusters: int,
    covariance: Covariance,
    gaps: bool,
    explicit_latent: bool = False,
    shape: tuple[int, ...] = (),
) -> dict[str, Array]:
    """`mixture_model` for any shape of cluster, once its arguments are checked."""
    require_sound_compiler()
    k, (n, d) = n_clusters, shape if x is None else x.shape
    if k == 1:
        weights = numpyro.deterministic("weights", jnp.ones(1))
    else:
        weights = numpyro.sample("weights", dist.Dirichlet(priors.weights * jnp.ones(k)))
    means = jnp.asarray(sample_array("means", as_numpyro(priors.means), (k, d)))
    sites = {"weights": weights, "means": means, **sites_of(priors, covariance).sample(k, d)}
    with numpyro.plate("row", n):
        c = numpyro.sample("c", dist.Categorical(weights)) if explicit_latent else None
        numpyro.sample(
            "x", MixtureRows(clusters_from(covariance, sites), covariance, gaps, c), obs=x
        )
    return sites if c is None else {**sites, "c": c}


@full_precision_products
def membership_probabilities(
    x: ArrayLike, weights: ArrayLike, means: ArrayLike, variances: ArrayLike
) -> jax.Array:
    """p(c | x) = w_c N(x; mu_c, s_c^2 I) / p(x), of shape (n, k), over each row's observed cells.

    x is (n, d), `weights` (k,), `means` (k, d) and `variances` (k,) or one number.
    """
    x, weights, means, variances = map(jnp.asarray, (x, weights, means, variances))
    clusters = Clusters._make([weights, means, jnp.broadcast_to(variances, weights.shape)])
    return jax.nn.softmax(_log_joint(Spherical(False), clusters, x, True), axis=0).T


class MixtureRows(dist.Distribution):
    """Rows given their `labels`, or with those summed out. With `gaps`, NaN cells are missing."""

    arg_constraints: ClassVar[dict[str, constraints.Constraint]] = {}
    pytree_data_fields = ("clusters", "labels")
    pytree_aux_fields = ("form", "gaps")
    support = constraints.real_vector

    def __init__(
        self, clusters: Clusters, form: Covariance, gaps: bool, labels: "Array | None"
    ) -> None:
        self.clusters, self.form, self.gaps, self.labels = clusters, form, gaps, labels
        batch = () if labels is None else labels.shape
        super().__init__(batch, clusters.means.shape[1:], validate_args=False)

    @full_precision_products
    def sample(self, key: jax.Array, sample_shape: tuple[int, ...] = ()) -> jax.Array:
        (weights, means, variances), keys = self.clusters, jax.random.split(key)
        if self.labels is None:
            c = dist.Categorical(weights).sample(keys[0], sample_shape)
        else:
            c = jnp.broadcast_to(self.labels, (*sample_shape, *self.batch_shape))
        return means[c] + self.form.simulate(variances[c], keys[1], means.shape[1])

    @full_precision_products
    def log_prob(self, value: Array) -> jax.Array:
        rows, clusters = jnp.reshape(value, (-1, value.shape[-1])), self.clusters
        joint = _log_joint(self.form, clusters, rows, self.gaps)
        if self.labels is None:
            return jax.nn.logsumexp(joint, axis=0).reshape(value.shape[:-1])
        given = (joint - clusters.log_weights).T.reshape(*value.shape[:-1], -1)
        return jnp.where(self.labels[..., None] == np.arange(len(joint)), given, 0).sum(axis=-1)


def _log_joint(covariance: Covariance, clusters: Clusters, rows: Array, gaps: bool) -> Array:
    # Distances come from inner products, which a large offset would ruin.
    origin = jax.lax.stop_gradient(clusters.weights @ clusters.means)
    return covariance.block(rows - origin, gaps).log_joint(clusters.shifted(-origin))


def _require_standardised(scales: Scales) -> None:
    if np.abs(scales.center).max() > 7.5 or not 0.2 < scales.common_sd < 7.5:
        raise ValueError(
            "mixture_model's priors are for standardised columns, and these are far from that. "
            "Standardise x, or pass priors=MixturePriors().scaled_to(x). Priors with "
            "units='absolute' are taken as they stand."
        )
