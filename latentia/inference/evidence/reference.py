"""A Student density fitted to a posterior's draws, from which the estimators start."""

from typing import NamedTuple

import numpy as np
from scipy.special import gammaln

_FOLDS = 4
_DF_RANGE = (5.0, 40.0)  # the upper end grows with the dimension


class Reference(NamedTuple):
    """Points are `mean` + `root` y, where y is a standard Student vector."""

    mean: np.ndarray  # (d,)
    root: np.ndarray  # (d, d), lower triangular
    df: float

    @classmethod
    def fitted(cls, points: np.ndarray) -> "Reference":
        """To `points` (m, d), in the order in which they were drawn.

        With many coordinates a sample covariance's eigenvalues are far too spread out. So each
        fold measures the variances along the other folds' axes (Lam, 2016).
        """
        (m, d), mean, sds = points.shape, points.mean(axis=0), points.std(axis=0)
        standard = (points - mean) / sds
        total, covariance, distances = standard.T @ standard, np.zeros((d, d)), []
        for fold in np.array_split(standard, _FOLDS):
            axes = np.linalg.eigh(total - fold.T @ fold)[1]
            squares = (fold @ axes) ** 2
            covariance += axes * squares.sum(axis=0) @ axes.T / m
            distances.append(squares @ (1 / squares.mean(axis=0)))
        # A Student vector's fourth moment exceeds a normal one's by the share 2 / (df - 4).
        excess = np.mean(np.concatenate(distances) ** 2) / (d * (d + 2)) - 1
        df = float(np.clip(4 + 2 / max(excess, 1e-9), _DF_RANGE[0], _DF_RANGE[1] + d))
        return cls(mean, sds[:, None] * np.linalg.cholesky(covariance * (df - 2) / df), df)

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """(count, d), of y."""
        spreads = np.sqrt(self.df / rng.chisquare(self.df, (count, 1)))
        return spreads * rng.standard_normal((count, len(self.mean)))

    def near(self, y: np.ndarray, step: float, rng: np.random.Generator) -> np.ndarray:
        """A Crank-Nicolson proposal, reversible under this density. A `step` of 1 forgets y."""
        variances = (self.df + np.vecdot(y, y)) / rng.chisquare(self.df + y.shape[1], len(y))
        fresh = np.sqrt(variances)[:, None] * rng.standard_normal(y.shape)
        return np.sqrt(1 - step**2) * y + step * fresh

    def points(self, y: np.ndarray) -> np.ndarray:
        return self.mean + y @ self.root.T

    def whitened(self, points: np.ndarray) -> np.ndarray:
        return np.linalg.solve(self.root, (points - self.mean).T).T

    def log_density(self, y: np.ndarray) -> np.ndarray:
        """(k,), of the points at y (k, d)."""
        df, d = self.df, len(self.mean)
        constant = gammaln((df + d) / 2) - gammaln(df / 2) - d / 2 * np.log(df * np.pi)
        constant -= np.log(self.root.diagonal()).sum()
        return constant - (df + d) / 2 * np.log1p(np.vecdot(y, y) / df)
