"""NumPyro sites that every family shares, and the two ways to state a prior on a spread."""

from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from importlib import import_module
from typing import Any, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro import handlers, primitives

from latentia.linalg.arrays import Array, is_traced
from latentia.models import plain_priors
from latentia.models.plain_priors import Prior, as_numpyro
from latentia.models.tails import GIVEN_DF, PRIOR_RATE, PRIOR_SHAPE, PRIOR_SHIFT, checked_df

Model = TypeVar("Model", bound=Callable[..., Any])

# ArviZ 1.x leaves a lazy stand-in for NumPyro. A subpackage imported through it is run twice, and
# the second copy lacks this attribute, which `numpyro.factor` needs.
dist.distribution = import_module("numpyro.distributions.distribution")


def sample_variances(
    name: str,
    shape: tuple[int, ...],
    on_variance: dist.Distribution | None,
    on_sd: dist.Distribution | None,
) -> Array:
    """The site `name`, from a prior on variances or, by way of `<name>_sqrt`, on their roots."""
    if on_sd is not None:
        return derived(name, sample_array(f"{name}_sqrt", on_sd, shape) ** 2, f"{name}_sqrt")
    assert on_variance is not None
    return sample_array(name, on_variance, shape)


def variance_log_prior(
    variances: Array, on_variance: dist.Distribution | None, on_sd: dist.Distribution | None
) -> Array:
    """The log density of each variance, and minus infinity outside its NumPyro prior's support."""
    prior = on_variance if on_sd is None else on_sd
    assert prior is not None
    value = variances if on_sd is None else jnp.sqrt(variances)
    density = plain_priors.variance_log_prior(variances, on_variance, on_sd)
    return jnp.where(prior.support(value), density, -jnp.inf)


def sample_array(name: str, prior: Prior, shape: tuple[int, ...]) -> Array:
    """One site of the given shape, with `prior` broadcast to it."""
    prior = as_numpyro(prior)
    batch = shape[: len(shape) - prior.event_dim]
    return numpyro.sample(name, prior.expand(batch).to_event(len(batch)))


def derived(name: str, value: Array, *sources: str) -> Array:
    """The deterministic site `name`, computed from the sample sites `sources`.

    `condition`, `do` and `Predictive` pass over such a site in silence, so a value given for it
    alone is refused.
    """
    found = numpyro.deterministic(name, value)
    if found is value and sources and _is_given(name) and not any(map(_is_given, sources)):
        raise ValueError(
            f"The site {name!r} is computed here, not sampled, so the value given for it would be "
            f"ignored. Give {' and '.join(map(repr, sources))} instead."
        )
    return found


def plate_shape() -> tuple[int | None, ...]:
    """The batch shape of the plates that enclose the caller, with None where there is no plate."""
    plates = [found for found in primitives._PYRO_STACK if isinstance(found, numpyro.plate)]
    sizes = {plate.dim: plate.subsample_size for plate in plates}
    return tuple(sizes.get(dim) for dim in range(min(sizes, default=0), 0))


def _is_given(name: str) -> bool:
    """Whether a handler would set a sample site of this name. No trace sees the question."""
    site = {"type": "sample", "name": name, "value": None, "is_observed": True}
    for handler in reversed(primitives._PYRO_STACK):
        if isinstance(handler, handlers.scope | handlers.condition | handlers.substitute):
            # A function of sites may expect a distribution, which this one lacks.
            with suppress(KeyError):
                handler.process_message(site)
        elif isinstance(handler, handlers.do) and site["name"] in (handler.data or {}):
            return True
    return site["value"] is not None


def takes_sampled_df(model: Model) -> Model:
    """Let a public `model` take as `tail_df` a value that the user's own model has drawn.

    Its degrees of freedom are then a site, as if to be estimated, that is held and hidden.
    """

    @wraps(model)
    def call(*arguments: Any, **options: Any) -> Any:
        if not isinstance(df := options.get("tail_df"), jax.Array):
            return model(*arguments, **options)
        if df.ndim > len(plate_shape()):
            raise ValueError(f"tail_df must be one number for a table; got shape {df.shape}.")
        for value in [1.0] if is_traced(df) else np.ravel(np.asarray(df)).tolist():
            checked_df(options.get("tails", "normal"), value)
        if getattr(options.get("priors"), "tail_df", None) is not None:
            raise ValueError("A prior on tail_df needs tails='student', with tail_df left out.")
        held = {"tail_df": numpyro.deterministic(GIVEN_DF, df * 1.0)}
        with handlers.block(hide=["tail_df"]), handlers.substitute(data=held):
            return model(*arguments, **options | {"tail_df": None})

    return cast(Model, call)


def sample_tail_df(prior: dist.Distribution | None, given: float | None) -> dict[str, Array]:
    """The site "tail_df" if none is `given`, and nothing for normal rows."""
    if given is not None:
        return {"tail_df": jnp.asarray(given)} if given < jnp.inf else {}
    shift = dist.transforms.AffineTransform(PRIOR_SHIFT, 1.0, dist.constraints.positive)
    default = dist.TransformedDistribution(dist.Gamma(PRIOR_SHAPE, PRIOR_RATE), shift)
    return {"tail_df": numpyro.sample("tail_df", default if prior is None else as_numpyro(prior))}
