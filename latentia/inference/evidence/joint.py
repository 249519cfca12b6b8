"""The Joint protocol: likelihood and prior with every constant, in coordinates that suit draws."""

from typing import NamedTuple, Protocol

import numpy as np

from latentia.runtime import slices

_MOST_POINTS_A_CALL, _NUMBERS_A_CALL = 1_024, 2**18
_CHEAP_WORK = 3e8


class Integral(NamedTuple):
    log_value: float
    error: float  # the standard error of that


class Joint(Protocol):
    """Points (k, d) cover one copy of a posterior that rotations or reflections repeat.

    The prior's density counts all the copies. Where it tells them apart, `turns` (k, h) choose one:
    standard normal turns choose uniformly. Turns of width 0 choose the points' own copy.
    """

    @property
    def draws(self) -> np.ndarray:
        """(chain, draw, d), of the posterior."""

    @property
    def n_turns(self) -> int: ...

    @property
    def work(self) -> float:
        """Roughly the operations in the likelihood at one point."""

    def log_prior(self, points: np.ndarray, turns: np.ndarray, scale: float) -> np.ndarray:
        """(k,), with the priors' scales times `scale`; not finite outside its support."""

    def log_likelihood(self, points: np.ndarray) -> np.ndarray:
        """(k,), in the data's units, at points inside the prior's support."""

    def log_mass(self, scale: float, aim: float, rng: np.random.Generator) -> Integral:
        """Of `log_prior`, which is below 0 if some of it is cut off."""


def goal_after(spent: float, aim: float) -> float:
    """The error to work for: half of the `aim`, while little work has been `spent`."""
    return aim / 2 if spent < _CHEAP_WORK else aim


def log_priors(joint: Joint, points: np.ndarray, turns: np.ndarray, scale: float) -> np.ndarray:
    """Minus infinity outside the support."""
    with np.errstate(all="ignore"):
        found = np.concatenate(
            [joint.log_prior(points[some], turns[some], scale) for some in _blocks(points)]
        )
    return np.where(np.isfinite(found), found, -np.inf)


def log_likelihoods(joint: Joint, points: np.ndarray, is_inside: np.ndarray) -> np.ndarray:
    """Minus infinity at the other points, which cost nothing."""
    found, places = np.full(len(points), -np.inf), np.flatnonzero(is_inside)
    with np.errstate(all="ignore"):
        for some in _blocks(points[places]):
            found[places[some]] = joint.log_likelihood(points[places[some]])
    return np.where(np.isfinite(found), found, -np.inf)


def _blocks(points: np.ndarray) -> list[slice]:
    """Of nearly equal lengths."""
    most = int(np.clip(_NUMBERS_A_CALL // points.shape[1], 64, _MOST_POINTS_A_CALL))
    count = max(1, -(-len(points) // most))
    return slices(len(points), max(1, -(-len(points) // count)))
