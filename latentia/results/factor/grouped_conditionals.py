"""Predictions for rows that carry their group's code as a last column."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from latentia.data.table import Table
from latentia.results.factor.conditionals import Conditionals


@dataclass(frozen=True, eq=False)
class GroupedConditionals:
    """It answers as `Conditionals` does, with each row under its own group's parameters."""

    members: Sequence[Conditionals]
    sizes: np.ndarray  # (group,), of the training rows
    training: Table | None

    def log_densities(self, values: np.ndarray) -> np.ndarray:
        densities = np.empty((self.members[0].count, len(values)))
        for rows, member in self._present(values):
            densities[:, rows] = member.log_densities(values[rows, :-1])
        return densities

    def weights(self, values: np.ndarray) -> np.ndarray:
        return self._gathered(values, lambda member, cells: member.weights(cells))

    def scores(self, values: np.ndarray) -> np.ndarray:
        return self._gathered(values, lambda member, cells: member.scores(cells))

    def bartlett_scores(self, measured: np.ndarray, values: np.ndarray) -> np.ndarray:
        return self._gathered(values, lambda member, cells: member.bartlett_scores(measured, cells))

    def latent_moments(self, values: np.ndarray) -> np.ndarray:
        return self._gathered(values, lambda member, cells: member.latent_moments(cells))

    def drawn_factors(self, values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        drawn = np.empty((self.members[0].count, len(values), self.members[0].q))
        for rows, member in self._present(values):
            drawn[:, rows] = member.drawn_factors(values[rows, :-1], rng)
        return drawn

    def reconstruct(self, values: np.ndarray) -> np.ndarray:
        fitted = self._gathered(values, lambda member, cells: member.reconstruct(cells))
        return np.column_stack([fitted, values[:, -1]])

    def missing_moments(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        moments = np.zeros((2, *values.shape))
        for rows, member in self._present(values):
            moments[:, rows, :-1] = member.missing_moments(values[rows, :-1])
        return moments[0], moments[1]

    def complete(self, values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Rows that have no group are given one, by the groups' shares of the training rows."""
        values = values.copy()
        if np.isnan(values[:, -1]).all():
            shares = self.sizes / self.sizes.sum()
            values[:, -1] = rng.choice(len(shares), len(values), p=shares)
            training = self.training
            if training is not None and len(training) == len(values) and not training.is_weighted:
                values[:, -1] = training.values[:, -1]  # a replicate keeps each row's group
        for rows, member in self._present(values):
            values[rows, :-1] = member.complete(values[rows, :-1], rng)
        return values

    def _present(self, values: np.ndarray) -> Iterator[tuple[np.ndarray, Conditionals]]:
        """For each group that has rows in `values`, a mask of them and its predictions."""
        for code, member in enumerate(self.members):
            if (rows := values[:, -1] == code).any():
                yield rows, member

    def _gathered(
        self, values: np.ndarray, predict: Callable[[Conditionals, np.ndarray], np.ndarray]
    ) -> np.ndarray:
        if not len(values):
            return predict(self.members[0], values[:, :-1])
        parts = [predict(member, values[rows, :-1]) for rows, member in self._present(values)]
        order = np.argsort(values[:, -1], kind="stable")
        return np.concatenate(parts)[np.argsort(order)]
