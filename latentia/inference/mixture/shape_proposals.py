"""Each shape's parameters given a cluster's rows, for moves that split or merge clusters.

Everything is given the prior's learned scale, and the cluster's mean is integrated out under a flat
prior. Arrays start with (try, cluster). `residuals` (..., d, m) are zero where a row is elsewhere,
and have `dof` degrees of freedom. Powers of 2 pi are left out, since they cancel in every move.
"""

from typing import NamedTuple, Protocol

import numpy as np
from scipy.special import gammaln

from latentia.linalg.small import inverse_cholesky
from latentia.models.mixture.full import roots_of
from latentia.models.mixture.full_priors import NormalWishart
from latentia.models.mixture.scale import later_halves

_LEAST_LEFT = 1e-15


class Proposal(Protocol):
    """A NamedTuple, whose arrays each start with (try, 1)."""

    def weighed(
        self,
        residuals: np.ndarray,
        dof: np.ndarray,
        variances: np.ndarray,
        is_new: np.ndarray,
        rng: np.random.Generator,
    ) -> tuple[np.ndarray, np.ndarray]:
        """`variances`, drawn afresh where `is_new`; and log(prior x likelihood / proposal)."""

    def errors(self, variances: np.ndarray, d: int, rng: np.random.Generator) -> np.ndarray:
        """(..., d), from N(0, Sigma)."""

    @property
    def allocator(self) -> "Matrices | Variances":
        """A conjugate law, this one or one like it, whose predictions share out the rows."""


class Matrices(NamedTuple):
    """A `Proposal`: Sigma ~ InverseWishart(2 shape, 2 rate). It is the exact posterior."""

    shape: np.ndarray  # (...)
    rate: np.ndarray  # (..., d, d)
    prior: NormalWishart | None = None  # which draws them

    @property
    def allocator(self) -> "Matrices":
        return self

    def squares(self, residuals: np.ndarray) -> np.ndarray:
        return residuals @ residuals.mT / 2

    def after(self, squares: np.ndarray, dof: np.ndarray) -> "Matrices":
        return Matrices(self.shape + dof / 2, self.rate + squares)

    def log_predictive(
        self, residuals: np.ndarray, factors: np.ndarray, signs: np.ndarray
    ) -> np.ndarray:
        """(..., m): of each row given the others. Its square counts `factors` times.

        `signs` are -1 for the rows that this law has seen, and else 1.
        """
        inverses = inverse_cholesky(self.rate)
        whitened = inverses @ residuals
        distances = np.einsum("...dm,...dm->...m", whitened, whitened)
        logs = np.log(np.maximum(1 + signs * factors / 2 * distances, _LEAST_LEFT))
        ends, d = self.shape[..., None] + [0, 0.5], residuals.shape[-2]
        levels = gammaln(ends) - gammaln(ends - d / 2)
        levels += np.log(inverses.diagonal(0, -2, -1)).sum(axis=-1, keepdims=True)
        return np.where(signs < 0, levels[..., :1], levels[..., 1:]) - logs * (
            signs * self.shape[..., None] + 0.5
        )

    def weighed(
        self,
        residuals: np.ndarray,
        dof: np.ndarray,
        variances: np.ndarray,
        is_new: np.ndarray,
        rng: np.random.Generator,
    ) -> tuple[np.ndarray, np.ndarray]:
        def log_integral(shape: np.ndarray, root: np.ndarray) -> np.ndarray:
            logs = 2 * shape[..., None] * np.log(root.diagonal(0, -2, -1))
            return (gammaln(shape[..., None] - later_halves(root.shape[-1])) - logs).sum(axis=-1)

        assert self.prior is not None
        shape, rate, _ = self.after(self.squares(residuals), dof)
        root, variances = roots_of(rate), variances.copy()
        variances[is_new] = self.prior.drawn(shape[is_new], root[is_new], rng)
        return variances, log_integral(shape, root) - log_integral(self.shape, roots_of(self.rate))

    def errors(self, variances: np.ndarray, d: int, rng: np.random.Generator) -> np.ndarray:
        roots = variances[..., 0, :, :]
        return np.matvec(roots, rng.standard_normal(roots.shape[:-1]))


class Variances(NamedTuple):
    """A `Proposal`: each is InverseGamma(shape, rate). It is the exact posterior."""

    shape: np.ndarray  # (...)
    rate: np.ndarray  # (..., d), or (..., 1) for spheres
    cells: int  # of a row, that share a variance

    @property
    def allocator(self) -> "Variances":
        return self

    def squares(self, residuals: np.ndarray) -> np.ndarray:
        return self._by_variance(np.vecdot(residuals, residuals)[..., None])[..., 0] / 2

    def after(self, squares: np.ndarray, dof: np.ndarray) -> "Variances":
        return Variances(self.shape + self.cells * dof / 2, self.rate + squares, self.cells)

    def log_predictive(
        self, residuals: np.ndarray, factors: np.ndarray, signs: np.ndarray
    ) -> np.ndarray:
        """As for `Matrices`."""
        half, shape = self.cells / 2, self.shape[..., None]
        distances = self._by_variance(residuals**2) / self.rate[..., None]
        growth = np.maximum(1 + (signs * factors / 2)[..., None, :] * distances, _LEAST_LEFT)
        # No row is predicted from fewer than none, where the shape could be negative.
        ends = np.maximum(shape + half * np.arange(-1, 2), _LEAST_LEFT)
        levels = np.diff(gammaln(ends)) * self.rate.shape[-1]
        levels -= half * np.log(self.rate).sum(axis=-1, keepdims=True)
        logs = np.log(growth).sum(axis=-2)
        return np.where(signs < 0, levels[..., :1], levels[..., 1:]) - logs * (signs * shape + half)

    def weighed(
        self,
        residuals: np.ndarray,
        dof: np.ndarray,
        variances: np.ndarray,
        is_new: np.ndarray,
        rng: np.random.Generator,
    ) -> tuple[np.ndarray, np.ndarray]:
        posterior = self.after(self.squares(residuals), dof)
        gammas = rng.standard_gamma(posterior.shape[..., None], posterior.rate.shape).clip(1e-100)
        variances = variances.copy()
        variances[is_new] = (posterior.rate / gammas).reshape(variances.shape)[is_new]
        return variances, posterior._log_integral - self._log_integral

    def errors(self, variances: np.ndarray, d: int, rng: np.random.Generator) -> np.ndarray:
        lead = variances.shape[:2]
        return np.sqrt(variances).reshape(*lead, -1) * rng.standard_normal((*lead, d))

    @property
    def _log_integral(self) -> np.ndarray:
        shape = self.shape[..., None]
        return (gammaln(shape) - shape * np.log(self.rate)).sum(axis=-1)

    def _by_variance(self, squares: np.ndarray) -> np.ndarray:
        return squares if self.cells == 1 else squares.sum(axis=-2, keepdims=True)
