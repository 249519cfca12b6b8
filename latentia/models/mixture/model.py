"""The spherical Gaussian mixture as a generative NumPyro model."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.distributions import constraints

from latentia.errors import check_count, warn
from latentia.linalg.compiling import require_sound_compiler
from latentia.models.gaussian import LOG_TWO_PI
from latentia.models.mixture.priors import MixturePriors, ResolvedPriors, Scales
from latentia.models.priors import sample_array, sample_variances


def mixture_model(
    x: Any = None,
    n_clusters: int | None = None,
    *,
    priors: MixturePriors | ResolvedPriors | None = None,
    explicit_latent: bool = False,
    shared_variance: bool = False,
    shape: tuple[int, int] | None = None,
    gaps: bool | None = None,
) -> dict[str, Any]:
    """c ~ Categorical(w), x | c ~ N(mu_c, s_c^2 I); so p(x) = sum_c w_c N(x; mu_c, s_c^2 I).

    Args:
        x: (n, d) rows, with NaN in missing cells; or None, with `shape=(n, d)`, to simulate.
        n_clusters: k.
        priors: taken as they stand, so the defaults suit standardised columns. For other units
            pass `MixturePriors().scaled_to(data)`.
        explicit_latent: sample the labels (n,) as the site "c". Otherwise they are summed out.
        shared_variance: one variance for all clusters.
        gaps: whether x may hold NaN. It is looked up if x is a constant and assumed if not.

    Returns the sites "weights" (k,), "means" (k, d) and "variances" (k,); a shared variance is
    one site (1,). The likelihood is the site "x". Raw draws may switch the clusters' labels.
    """
    require_sound_compiler()
    k = check_count("n_clusters", n_clusters)
    if (x is None) == (shape is None):
        raise ValueError("Give either the data x, or shape=(n, d) to simulate.")
    if x is not None:
        x = x if isinstance(x, jax.Array) else np.asarray(x, float)
        shape = x.shape
    if shape is None or len(shape) != 2:
        raise ValueError(f"Expected x of shape (n, d); got {shape}.")
    (n, d), traced = shape, isinstance(x, jax.core.Tracer)
    if not isinstance(priors, ResolvedPriors):
        priors = priors or MixturePriors()
        if priors.units == "relative" and x is not None and not traced:
            _warn_unless_standardised(Scales.of(np.asarray(x)))
        priors = priors._resolve(Scales(np.zeros(d), np.ones(d), 1.0), k)
    if gaps is None:
        gaps = x is not None and (traced or bool(np.isnan(x).any()))

    if k == 1:
        weights = numpyro.deterministic("weights", jnp.ones(1))
    else:
        weights = numpyro.sample("weights", dist.Dirichlet(priors.weights * jnp.ones(k)))
    means = jnp.asarray(sample_array("means", priors.means, (k, d)))
    stated = sample_variances(
        "variances", (1,) if shared_variance else (k,), priors.variances, priors.sds
    )
    variances = jnp.broadcast_to(stated, (k,))
    with numpyro.plate("row", n):
        if explicit_latent:
            c = numpyro.sample("c", dist.Categorical(weights))
            cells = dist.Normal(means[c], jnp.sqrt(variances[c])[..., None])
            if gaps:
                cells, x = cells.mask(~jnp.isnan(x)), jnp.where(jnp.isnan(x), 0, x)
            numpyro.sample("x", cells.to_event(1), obs=x)
        else:
            numpyro.sample("x", MixtureNormal(weights, means, variances, gaps), obs=x)
    return {"weights": weights, "means": means, "variances": variances}


def membership_probabilities(x: Any, weights: Any, means: Any, variances: Any) -> Any:
    """p(c | x) = w_c N(x; mu_c, s_c^2 I) / p(x), of shape (n, k), over each row's observed cells.

    x is (n, d), `weights` (k,), `means` (k, d) and `variances` (k,) or one number.
    """
    require_sound_compiler()
    x, weights, means, variances = map(jnp.asarray, (x, weights, means, variances))
    mixture = MixtureNormal(weights, means, jnp.broadcast_to(variances, weights.shape), gaps=True)
    return jax.nn.softmax(mixture.log_joint(x), axis=0).T


class MixtureNormal(dist.Distribution):
    """sum_c w_c N(mu_c, s_c^2 I). With `gaps`, NaN cells are missing and are integrated out."""

    arg_constraints: ClassVar[dict[str, Any]] = {}
    pytree_data_fields = ("weights", "means", "variances")
    pytree_aux_fields = ("gaps",)
    support = constraints.real_vector

    def __init__(self, weights: Any, means: Any, variances: Any, gaps: bool) -> None:
        self.weights, self.means, self.variances, self.gaps = weights, means, variances, gaps
        super().__init__(event_shape=means.shape[1:], validate_args=False)

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Any:
        for_labels, for_noise = jax.random.split(key)
        c = dist.Categorical(self.weights).sample(for_labels, sample_shape)
        noise = jax.random.normal(for_noise, (*sample_shape, *self.event_shape))
        return self.means[c] + jnp.sqrt(self.variances[c])[..., None] * noise

    def log_prob(self, value: Any) -> Any:
        joint = self.log_joint(jnp.reshape(value, (-1, value.shape[-1])))
        return jax.nn.logsumexp(joint, axis=0).reshape(value.shape[:-1])

    def log_joint(self, rows: Any) -> Any:
        """log p(c, x), of shape (k, n): the long axis is last, where XLA vectorises."""
        # Distances come from inner products, which a large offset would ruin.
        origin = jax.lax.stop_gradient(self.weights @ self.means)
        rows, means = rows - origin, self.means - origin
        if self.gaps:
            seen = ~jnp.isnan(rows)
            rows, n_cells, lengths = jnp.where(seen, rows, 0), seen.sum(1), means**2 @ seen.T
        else:
            n_cells, lengths = rows.shape[1], (means**2).sum(1, keepdims=True)
        distances = (rows**2).sum(1) - 2 * means @ rows.T + lengths
        variances = self.variances[:, None]
        log_weights = jnp.log(jnp.maximum(self.weights, jnp.finfo(means.dtype).tiny))[:, None]
        constants = n_cells * (LOG_TWO_PI + jnp.log(variances))
        return log_weights - 0.5 * (constants + distances / variances)


def _warn_unless_standardised(scales: Scales) -> None:
    if np.abs(scales.center).max() > 7.5 or not 0.2 < scales.common_sd < 7.5:
        warn(
            "mixture_model's priors are for standardised columns, and these are far from that. "
            "Standardise x, or pass priors=MixturePriors().scaled_to(x)."
        )
