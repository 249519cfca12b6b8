"""Checking and printing priors. NumPyro is loaded only once one is given."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal, get_args

import numpy as np

if TYPE_CHECKING:
    from numpyro.distributions import Distribution

Units = Literal["relative", "absolute"]
UNITS = get_args(Units)


def check_prior(name: str, prior: object, positive: bool = False) -> None:
    if prior is None:
        return
    from numpyro.distributions import Distribution

    if not isinstance(prior, Distribution):
        raise TypeError(f"The prior on {name} must be a NumPyro distribution, not {prior!r}.")
    if prior.support.is_discrete:
        raise ValueError(f"The prior on {name} must be continuous, not {describe_prior(prior)}.")
    if positive and np.min(getattr(prior.support, "lower_bound", -np.inf)) < 0:
        raise ValueError(
            f"The prior on {name} must be on positive values; {describe_prior(prior)} is not."
        )


def check_prior_shape(name: str, prior: Distribution | None, shape: tuple[int, ...]) -> None:
    if prior is None:
        return
    given = prior.shape()
    if len(given) > len(shape) or any(a not in (1, b) for a, b in zip(given[::-1], shape[::-1])):
        raise ValueError(f"The prior on {name} has shape {given}, which does not fit {shape}.")


def describe_prior(prior: Distribution) -> str:
    """`Normal(loc=0, scale=1)`; a parameter that varies by entry is shown as its range."""

    def shown(value: np.ndarray) -> str:
        low, high = np.min(value), np.max(value)
        return f"{low:.3g}" if low == high else f"{low:.3g} to {high:.3g}"

    parts = [f"{name}={shown(value)}" for name, value in prior.get_args().items()]
    is_wrapper = not parts or "Truncated" in type(prior).__name__
    if is_wrapper and hasattr(prior, "base_dist"):
        parts.insert(0, describe_prior(prior.base_dist))
    return f"{type(prior).__name__}({', '.join(parts)})"
