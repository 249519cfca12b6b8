"""Checking and printing priors. NumPyro is loaded only once one is given."""

from __future__ import annotations

from collections.abc import Mapping
from numbers import Real
from typing import TYPE_CHECKING, Any, Literal, get_args

import numpy as np

from latentia.data.scatter import Gathered, scatter_of
from latentia.data.table import Columns, as_frame
from latentia.errors import DataError, listing
from latentia.linalg.arrays import is_traced
from latentia.models.plain_priors import Prior, shape_of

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
    least = getattr(prior.support, "lower_bound", -np.inf)
    if positive and not is_traced(least) and np.min(least) < 0:
        raise ValueError(
            f"The prior on {name} must be on positive values; {describe_prior(prior)} is not."
        )


def is_number(value: Any) -> bool:
    """Whether a prior is given as one number, a concentration, which may be a sampled one."""
    return isinstance(value, Real) or getattr(value, "shape", None) == ()


def as_number(value: Any) -> Any:
    """A float, unless it is being traced."""
    return value if is_traced(value) else float(value)


def describe_number(value: Any) -> str:
    return "sampled" if is_traced(value) else f"{value:g}"


def check_prior_shape(name: str, prior: Prior | None, shape: tuple[int, ...]) -> None:
    if prior is None:
        return
    given = shape_of(prior)
    if len(given) > len(shape) or any(a not in (1, b) for a, b in zip(given[::-1], shape[::-1])):
        raise ValueError(f"The prior on {name} has shape {given}, which does not fit {shape}.")


def scaled_positions(
    scaled: Columns,
    fitted: Columns,
    by_column: Mapping[str, Distribution | None],
    n_predictors: int = 0,
) -> list[int]:
    """Where each `fitted` column stands among those that priors were `scaled` to.

    Columns are matched by name if both have names. `by_column` holds the stated priors that can
    have an entry for each column; those entries have no names, so they cannot be reordered.
    Predictors come last, wherever a table has them.
    """
    if not (scaled.named and fitted.named) and len(scaled) == len(fitted):
        return list(range(len(fitted)))
    places = [scaled.find(label) for label in fitted.labels]
    # An array's numbers name its columns only where a model has picked some of them.
    is_whole_array = not fitted.named and fitted.labels == tuple(range(len(fitted)))
    if scaled.named != fitted.named or is_whole_array:
        raise DataError(
            f"The priors were scaled to {len(scaled)} columns, not {len(fitted)}. Scale them to "
            "the columns that are fitted, or give both tables column names."
        )
    if absent := fitted.where([place is None for place in places]):
        raise DataError(
            f"The priors were scaled to a table with no column {listing(absent)}. Scale them to "
            "a table that has every column that is fitted."
        )
    positions = [place for place in places if place is not None]
    ordered = positions[: len(positions) - n_predictors]
    for name, prior in by_column.items():
        if ordered != sorted(ordered) and prior is not None and np.prod(prior.shape()) > 1:
            raise DataError(
                f"The prior on {name} is stated by position, and the columns are not in the "
                f"order that the priors were scaled to. Put them in that order: "
                f"{listing(scaled.where(sorted(ordered)))}."
            )
    return positions


def columns_in(x: object, count: int) -> Columns:
    """The labels of the `count` columns that a NumPyro model was given, if `x` has any."""
    if (frame := as_frame(x)) is not None:
        return Columns.as_found(frame.columns)
    return scatter_of(x).columns if isinstance(x, Gathered) else Columns.numbered(count)


def describe_prior(prior: Any) -> str:
    """`Normal(loc=0, scale=1)`; a parameter that varies by entry is shown as its range."""

    def shown(value: np.ndarray) -> str:
        if is_traced(value):
            return "sampled"
        low, high = np.min(value), np.max(value)
        return f"{low:.3g}" if low == high else f"{low:.3g} to {high:.3g}"

    arguments = prior.get_args() if hasattr(prior, "get_args") else prior._asdict()
    parts = [f"{name}={shown(value)}" for name, value in arguments.items()]
    is_wrapper = not parts or "Truncated" in type(prior).__name__
    if is_wrapper and hasattr(prior, "base_dist"):
        parts.insert(0, describe_prior(prior.base_dist))
    return f"{type(prior).__name__}({', '.join(parts)})"
