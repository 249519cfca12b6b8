"""What the priors of every family share: checking, printing, and the two ways to state a spread."""

from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

UNITS = ("relative", "absolute")


def check_prior(name: str, prior: Any, positive: bool = False) -> None:
    if prior is None:
        return
    if not isinstance(prior, dist.Distribution):
        raise TypeError(f"The prior on {name} must be a NumPyro distribution, not {prior!r}.")
    if prior.support.is_discrete:
        raise ValueError(f"The prior on {name} must be continuous, not {describe_prior(prior)}.")
    if positive and np.min(getattr(prior.support, "lower_bound", -np.inf)) < 0:
        raise ValueError(
            f"The prior on {name} must be on positive values; {describe_prior(prior)} is not."
        )


def check_prior_shape(name: str, prior: dist.Distribution | None, shape: tuple[int, ...]) -> None:
    if prior is None:
        return
    given = prior.shape()
    if len(given) > len(shape) or any(a not in (1, b) for a, b in zip(given[::-1], shape[::-1])):
        raise ValueError(f"The prior on {name} has shape {given}, which does not fit {shape}.")


def describe_prior(prior: dist.Distribution) -> str:
    """`Normal(loc=0, scale=1)`; a parameter that varies by entry is shown as its range."""

    def shown(value: Any) -> str:
        low, high = np.min(value), np.max(value)
        return f"{low:.3g}" if low == high else f"{low:.3g} to {high:.3g}"

    parts = [f"{name}={shown(value)}" for name, value in prior.get_args().items()]
    is_wrapper = not parts or "Truncated" in type(prior).__name__
    if is_wrapper and hasattr(prior, "base_dist"):
        parts.insert(0, describe_prior(prior.base_dist))
    return f"{type(prior).__name__}({', '.join(parts)})"


def sample_variances(
    name: str,
    shape: tuple[int, ...],
    on_variance: dist.Distribution | None,
    on_sd: dist.Distribution | None,
) -> Any:
    """The site `name`, from a prior on variances or, by way of `<name>_sqrt`, on their roots."""
    if on_sd is not None:
        return numpyro.deterministic(name, sample_array(f"{name}_sqrt", on_sd, shape) ** 2)
    return sample_array(name, on_variance, shape)


def variance_log_prior(
    variances: Any, on_variance: dist.Distribution | None, on_sd: dist.Distribution | None
) -> Any:
    """The log density of each variance, whichever way its prior was stated."""
    prior = on_variance if on_sd is None else on_sd
    assert prior is not None
    value = variances if on_sd is None else jnp.sqrt(variances)
    density = jnp.where(prior.support(value), prior.log_prob(value), -jnp.inf)
    return density if on_sd is None else density - jnp.log(2 * value)


def sample_array(name: str, prior: Any, shape: tuple[int, ...]) -> Any:
    """One site of the given shape, with `prior` broadcast to it."""
    batch = shape[: len(shape) - prior.event_dim]
    return numpyro.sample(name, prior.expand(batch).to_event(len(batch)))
