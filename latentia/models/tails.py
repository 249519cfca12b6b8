"""How far rows stray: x | u ~ N(mean, Sigma / u), for a weight u of each row's own."""

from importlib import import_module
from typing import Literal, NamedTuple, Protocol, get_args

import numpy as np
from scipy.special import polygamma

from latentia.errors import check_choice
from latentia.linalg.arrays import Array, Arrays, namespace

TailName = Literal["normal", "student"]
GIVEN_DF = "given_tail_df"  # what a NumPyro model's `tail_df=` leaves in a trace
DF_RANGE = (0.5, 200.0)  # that maximum likelihood searches
# The default prior, v - 2 ~ Gamma(2, rate 0.1), under which a covariance exists.
PRIOR_SHIFT, PRIOR_SHAPE, PRIOR_RATE = 2.0, 2.0, 0.1
DEFAULT_PRIOR = f"{PRIOR_SHIFT:g} + Gamma(concentration={PRIOR_SHAPE:g}, rate={PRIOR_RATE:g})"


class Tails(Protocol):
    """Methods take rows' squared Mahalanobis `distances` and their counts of observed `cells`."""

    def log_densities(self, constants: Array, distances: Array, cells: Array) -> Array:
        """`constants` are log det(2 pi Sigma) over the observed cells."""

    def weights(self, distances: Array, cells: Array) -> Array:
        """E[u | row]."""

    def spreads(self, distances: Array, cells: Array) -> Array:
        """E[1 / u | row], which multiplies every conditional covariance. It may be infinite."""

    def draw(self, distances: Array, cells: Array, rng: np.random.Generator) -> Array:
        """u given each row."""


class NormalTails(NamedTuple):
    """u = 1."""

    def log_densities(self, constants: Array, distances: Array, cells: Array) -> Array:
        return -0.5 * (constants + distances)

    def weights(self, distances: Array, cells: Array) -> Array:
        return np.ones((1,) * distances.ndim)

    def spreads(self, distances: Array, cells: Array) -> Array:
        return self.weights(distances, cells)

    def draw(self, distances: Array, cells: Array, rng: np.random.Generator) -> Array:
        return self.weights(distances, cells)


class StudentTails(NamedTuple):
    """u ~ Gamma(v/2, rate v/2)."""

    df: Array

    def log_densities(self, constants: Array, distances: Array, cells: Array) -> Array:
        logs = namespace(distances, self.df).log1p(distances / self.df)
        return self.normaliser(cells) - (constants + (self.df + cells) * logs) / 2

    def weights(self, distances: Array, cells: Array) -> Array:
        return (self.df + cells) / (self.df + distances)

    def spreads(self, distances: Array, cells: Array) -> Array:
        with np.errstate(divide="ignore"):
            return (self.df + distances) / np.maximum(self.df + cells - 2, 0)

    def draw(self, distances: Array, cells: Array, rng: np.random.Generator) -> Array:
        return rng.gamma((self.df + cells) / 2, 2 / (self.df + distances))

    def by_log_df(self, distances: np.ndarray, cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The first two derivatives of each row's log density in log v."""
        df, (sizes, size_of) = np.asarray(self.df), np.unique(cells, return_inverse=True)
        near, u = 1 / (df + distances), self.weights(distances, cells)
        first, second = (
            (polygamma(order, (df + sizes) / 2) - polygamma(order, df / 2))[..., size_of]
            for order in (0, 1)
        )
        first = df * (first + np.log(df * near) + 1 - u) / 2
        return first, first + df**2 * (second / 2 + 1 / df + near * (u - 2)) / 2

    def normaliser(self, cells: Array) -> Array:
        xp, half = namespace(cells, self.df), self.df / 2
        gammaln = import_module("scipy.special" if xp is np else "jax.scipy.special").gammaln
        return gammaln(half + cells / 2) - gammaln(half) - cells / 2 * xp.log(half)


def tails_with(df: "Array | None") -> Tails:
    return NormalTails() if df is None else StudentTails(df)


def checked_df(tails: TailName, tail_df: Array | float | None) -> float | None:
    """Both options as one: the degrees of freedom, infinite if normal and None if estimated."""
    if check_choice("tails", tails, get_args(TailName)) == "normal":
        if tail_df is not None:
            raise ValueError("tail_df is an option of tails='student'.")
        return np.inf
    if tail_df is not None and (isinstance(tail_df, bool | str) or not 0 < tail_df < np.inf):
        raise ValueError(f"tail_df must be a positive, finite number, not {tail_df!r}.")
    return None if tail_df is None else float(tail_df)


def with_given_df(parameters: Arrays, tail_df: float | None) -> Arrays:
    if tail_df is None or tail_df == np.inf:
        return parameters
    return {**parameters, "tail_df": np.full(parameters["mean"].shape[:2], tail_df)}
