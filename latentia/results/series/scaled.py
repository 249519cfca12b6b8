"""What a model without lags says of a series whose rows are Student, or have a persistent scale.

Given its scale, a row is that of a static model. No later row says more about its factors or its
gaps, so smoothing is filtering.
"""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from latentia.inference.factor.alignment import implied_variances, uncorrelated_loadings
from latentia.linalg.arrays import Arrays
from latentia.linalg.lowrank import condition_rows
from latentia.linalg.lowrank_draws import condition_draws
from latentia.models.series import volatility
from latentia.models.series.filtering import Filtered
from latentia.models.series.smoothing import Smoothed
from latentia.models.series.volatility import WEIGHTS
from latentia.models.tails import tails_with
from latentia.results.factor.conditionals import Conditionals
from latentia.runtime import slices

_NUMBERS_AT_ONCE = 2**22


def is_scaled(draws: Arrays) -> bool:
    return "tail_df" in draws or WEIGHTS in draws


def ahead_of(
    draws: Arrays, values: np.ndarray, steps: int, numbers: np.ndarray, rng: np.random.Generator
) -> list[np.ndarray]:
    """Each draw's means and variances (k, steps, p), and a path for each of `numbers`, sorted."""
    firsts, future = (
        next_scales(draws, values),
        Scaled(draws, np.full((1, values.shape[1]), np.nan)),
    )
    paths = [
        future.simulated(draw, (count, steps), firsts[draw], rng)
        for draw, count in zip(*np.unique(numbers, return_counts=True))
    ]
    variances = future.variances(volatility.expected_scales(firsts, future.weights, steps))
    means = np.broadcast_to(draws["mean"][:, None], variances.shape)
    return [means, variances, np.concatenate(paths)]


def next_scales(draws: Arrays, values: np.ndarray) -> np.ndarray:
    """(k,): s of the period after the last of `values` (n, p)."""
    return np.concatenate([part.scales[:, -1] for part in Scaled.in_parts(draws, values)])


class Scaled:
    """The periods `values` (n, p) under k `draws`."""

    def __init__(self, draws: Arrays, values: np.ndarray) -> None:
        self._draws, self._values = draws, values
        self._loadings, self._df = uncorrelated_loadings(draws), draws.get("tail_df")
        (k, _, q), n = self._loadings.shape, len(values)
        self.weights = draws.get(WEIGHTS, np.eye(1, 3).repeat(k, axis=0))
        self._tails = tails_with(None if self._df is None else self._df[:, None])
        self._cells = (~np.isnan(values)).sum(axis=1)
        self._scores, self._covariances = np.empty((k, n, q)), np.empty((k, n, q, q))
        self._constants, self._distances = np.empty((2, k, n))
        own = draws["mean"], self._loadings, draws["noise_variances"]
        for piece in condition_draws(values, *own):
            at = piece.draws, piece.rows
            self._scores[at], self._covariances[at] = piece.scores, piece.covariances
            self._constants[at], self._distances[at] = piece.constants, piece.distances

    @classmethod
    def in_parts(cls, draws: Arrays, values: np.ndarray) -> Iterator["Scaled"]:
        """A few draws at a time."""
        k, p, q = draws["loadings"].shape
        parts = slices(k, max(1, _NUMBERS_AT_ONCE // (len(values) * (p + q * q))))
        return (cls({name: own[some] for name, own in draws.items()}, values) for some in parts)

    @cached_property
    def scales(self) -> np.ndarray:
        """(k, n + 1): s_t, which ends with the next period's."""
        p = self._values.shape[1]
        return np.asarray(
            volatility.scales_of(self._distances, self._cells, p, self.weights, self._df)
        )

    @property
    def log_densities(self) -> np.ndarray:
        df = None if self._df is None else self._df[:, None]
        own = self._constants, self._distances, self._cells, self.scales[:, :-1], df
        return np.asarray(volatility.scaled_log_densities(*own))

    def steady_rows(self) -> np.ndarray:
        """(n, p): the rows as they would be at a scale of 1, under the first draw."""
        mean = self._draws["mean"][0]
        return mean + (self._values - mean) / np.sqrt(self.scales[0, :-1, None])

    def weighted_errors(self) -> np.ndarray:
        """(n, p): the rows less the mean, shrunk so that their covariance is the scatter matrix."""
        weights = self._tails.weights(self._relative, self._cells) / self.scales[:, :-1]
        return (self._values - self._draws["mean"][0]) * np.sqrt(weights[0, :, None])

    def filtered(self) -> Filtered:
        variances = self.variances(self.scales[:, :-1])
        means = np.broadcast_to(self._draws["mean"][:, None], variances.shape)
        return Filtered(self.log_densities, means, variances, *self._factors())

    def smoothed(self) -> Smoothed:
        means = self._draws["mean"][:, None] + self._scores @ self._loadings.mT
        spread = np.einsum("kja,knab,kjb->knj", self._loadings, self._covariances, self._loadings)
        variances = (spread + self._draws["noise_variances"][:, None]) * self._spreads[..., None]
        return Smoothed(*self._factors(), means, variances)

    def factor_draws(self, rng: np.random.Generator) -> np.ndarray:
        """(k, n, q)."""
        variances, axes = np.linalg.eigh(self._covariances)
        errors = np.matvec(axes, np.sqrt(variances.clip(0)) * rng.normal(size=variances.shape))
        sizes = self.scales[:, :-1] / self._tails.draw(self._relative, self._cells, rng)
        return (self._scores + np.sqrt(sizes)[..., None] * errors) @ self._roots.mT

    def completed(self, rng: np.random.Generator) -> np.ndarray:
        """(n, p), with the gaps drawn under the first draw. With no cell, it is a new series."""
        if not self._cells.any():
            return self.simulated(0, len(self._values), 1.0, rng)
        mean, steady = self._draws["mean"][0], self.steady_rows()
        drawn = Conditionals(self._draws).complete(steady, rng) - mean
        drawn = mean + drawn * np.sqrt(self.scales[0, :-1, None])
        return np.where(np.isnan(self._values), drawn, self._values)

    def simulated(
        self, draw: int, shape: int | tuple[int, int], first: float, rng: np.random.Generator
    ) -> np.ndarray:
        """(*shape, p): series that begin at the scale `first`."""
        loadings, noise = self._loadings[draw], self._draws["noise_variances"][draw]
        (p, q), count = loadings.shape, int(np.prod(shape))
        df = None if self._df is None else self._df[draw]
        rows = rng.normal(size=(count, q)) @ loadings.T + rng.normal(size=(count, p)) * noise**0.5
        rows /= np.sqrt(tails_with(df).draw(np.zeros((count, 1)), np.zeros(1), rng))
        distances = condition_rows(rows, None, loadings, noise).distances.reshape(shape)
        firsts = np.full(distances.shape[:-1], first)
        scales = volatility.simulated_scales(distances, p, self.weights[draw], df, firsts)
        return self._draws["mean"][draw] + np.sqrt(scales)[..., None] * rows.reshape(
            *scales.shape, p
        )

    def variances(self, scales: np.ndarray) -> np.ndarray:
        """(k, m, p), of rows not yet seen, whose expected scales are these (k, m)."""
        scales = scales * self._tails.spreads(np.zeros((1, 1)), np.zeros(1))
        return scales[..., None] * implied_variances(self._draws)[:, None]

    def _factors(self) -> tuple[np.ndarray, np.ndarray]:
        covariances = self._roots[:, None] @ self._covariances @ self._roots.mT[:, None]
        return self._scores @ self._roots.mT, covariances * self._spreads[..., None, None]

    @property
    def _relative(self) -> np.ndarray:
        return self._distances / self.scales[:, :-1]

    @property
    def _spreads(self) -> np.ndarray:
        """(k, n): what multiplies each covariance given the row."""
        return self.scales[:, :-1] * self._tails.spreads(self._relative, self._cells)

    @property
    def _roots(self) -> np.ndarray:
        identity = np.eye(self._loadings.shape[2])[None]
        return np.linalg.cholesky(self._draws.get("factor_correlations", identity))
