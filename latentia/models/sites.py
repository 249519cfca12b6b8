"""NumPyro sites that every family shares, and the two ways to state a prior on a spread."""

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist

from latentia.linalg.arrays import Array


def sample_variances(
    name: str,
    shape: tuple[int, ...],
    on_variance: dist.Distribution | None,
    on_sd: dist.Distribution | None,
) -> Array:
    """The site `name`, from a prior on variances or, by way of `<name>_sqrt`, on their roots."""
    if on_sd is not None:
        return numpyro.deterministic(name, sample_array(f"{name}_sqrt", on_sd, shape) ** 2)
    assert on_variance is not None
    return sample_array(name, on_variance, shape)


def variance_log_prior(
    variances: Array, on_variance: dist.Distribution | None, on_sd: dist.Distribution | None
) -> Array:
    """The log density of each variance, whichever way its prior was stated."""
    prior = on_variance if on_sd is None else on_sd
    assert prior is not None
    value = variances if on_sd is None else jnp.sqrt(variances)
    density = jnp.where(prior.support(value), prior.log_prob(value), -jnp.inf)
    return density if on_sd is None else density - jnp.log(2 * value)


def sample_array(name: str, prior: dist.Distribution, shape: tuple[int, ...]) -> Array:
    """One site of the given shape, with `prior` broadcast to it."""
    batch = shape[: len(shape) - prior.event_dim]
    return numpyro.sample(name, prior.expand(batch).to_event(len(batch)))
