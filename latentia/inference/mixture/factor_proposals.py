"""A cluster's loadings and noise given its rows, for moves that split or merge clusters.

Their posterior has no closed form, so this is an approximation whose density is known. The noise
is drawn about its mode. Given the noise, A = Psi^-1/2 L has the likelihood of probabilistic PCA.
In the rows' leading axes U, write U'A = T R for a lower triangular T and a rotation R. Then R is
uniform, and T's entries and those of A R' across the axes are nearly independent.
"""

from typing import NamedTuple

import numpy as np

from latentia.inference.mixture.shape_proposals import Matrices, Variances
from latentia.models.mixture.full import roots_of
from latentia.models.mixture.low_rank import joined
from latentia.models.mixture.scale import identity, log_inverse_gamma

_EM_STEPS, _POWER_STEPS = 12, 2
_MOST_COLUMNS_AS_MATRIX = 64


class Factors(NamedTuple):
    """A `Proposal`. Noise is InverseGamma(shape, rate); a loading is N(0, ratio noise + stated)."""

    shape: np.ndarray  # (...)
    rate: np.ndarray  # (..., d)
    ratio: np.ndarray  # (..., 1); zero if the variance is stated
    stated: np.ndarray  # (..., d); zero if it is not
    q: int

    @property
    def allocator(self) -> Matrices | Variances:
        d = self.rate.shape[-1]
        if d > _MOST_COLUMNS_AS_MATRIX:
            return Variances(self.shape, self.rate, 1)
        # A column's variance given all the others is then about its noise, as it is here.
        shape = self.shape + (d - 1) / 2
        return Matrices(
            shape, (self.rate * (shape / self.shape)[..., None])[..., None] * identity(d)
        )

    def weighed(
        self,
        residuals: np.ndarray,
        dof: np.ndarray,
        variances: np.ndarray,
        is_new: np.ndarray,
        rng: np.random.Generator,
    ) -> tuple[np.ndarray, np.ndarray]:
        residuals, dof = residuals.mT, dof[..., None]
        best, mode, shapes = self._mode(residuals, dof, rng)
        drawn = shapes * mode / rng.standard_gamma(shapes).clip(1e-100)
        noise = np.where(is_new[..., None], drawn, variances[..., -1])
        of_noise = log_inverse_gamma(noise, self.shape[..., None], self.rate)
        of_noise -= log_inverse_gamma(noise, shapes, shapes * mode)

        sds, prior = np.sqrt(noise)[..., None], self._relative(noise)[..., None]
        scaled = residuals / sds.mT
        law = _Loadings.of(scaled, best / sds, dof, prior.mean(axis=-2))
        loadings = np.where(is_new[..., None, None], law.draw(rng), variances[..., :-1] / sds)
        of_loadings = -(loadings**2 / prior + np.log(prior)).sum(axis=(-2, -1)) / 2
        of_loadings -= law.log_density(loadings)

        inner, scores = identity(self.q) + loadings.mT @ loadings, scaled @ loadings
        log_det = np.linalg.slogdet(inner)[1] + np.log(noise).sum(axis=-1)
        explained = (np.linalg.inv(inner) * (scores.mT @ scores)).sum(axis=(-2, -1))
        misfit = dof[..., 0] * log_det + (scaled**2).sum(axis=(-2, -1)) - explained
        return joined(loadings * sds, noise), of_noise.sum(axis=-1) + of_loadings - misfit / 2

    def errors(self, variances: np.ndarray, d: int, rng: np.random.Generator) -> np.ndarray:
        normals = rng.standard_normal((*variances.shape[:-2], d + self.q))
        common = np.matvec(variances[..., :-1], normals[..., d:])
        return common + np.sqrt(variances[..., -1]) * normals[..., :d]

    def _relative(self, noise: np.ndarray) -> np.ndarray:
        """A loading's prior variance over its column's noise."""
        return self.ratio + self.stated / noise

    def _mode(
        self, residuals: np.ndarray, dof: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The loadings and noise after some EM, and the shapes of the noise's inverse gammas."""
        squares, shape = (residuals**2).sum(axis=-2), self.shape[..., None]
        noise = (self.rate + squares / 2) / (shape + dof / 2)
        loadings = np.sqrt(noise / self.q)[..., None] * rng.standard_normal((*noise.shape, self.q))
        left, eye = np.maximum(dof - self.q, 0) / 2, identity(self.q)
        ridge = eye / self._relative(noise).mean(axis=-1)[..., None, None]
        for _ in range(_EM_STEPS):
            weighted = loadings / noise[..., None]
            doubt = np.linalg.inv(eye + loadings.mT @ weighted)
            scores = residuals @ (weighted @ doubt)
            cross = residuals.mT @ scores
            loadings = cross @ np.linalg.inv(scores.mT @ scores + dof[..., None] * doubt + ridge)
            unexplained = np.maximum(squares - np.vecdot(loadings, cross), 0)
            noise = (self.rate + unexplained / 2) / (shape + left)
        weighted = loadings / noise[..., None]
        leverages = np.vecdot(weighted @ np.linalg.inv(eye + loadings.mT @ weighted), loadings)
        return loadings, noise, shape + left * (1 - leverages) ** 2


class _Loadings(NamedTuple):
    """A law of A (..., d, q), which is N(0, `variance`) in each entry if there are no rows."""

    axes: np.ndarray  # (..., d, q), U
    spreads: np.ndarray  # (..., q), the rows' sums of squares along them
    dof: np.ndarray  # (..., 1)
    variance: np.ndarray  # (..., 1)

    @classmethod
    def of(
        cls, scaled: np.ndarray, near: np.ndarray, dof: np.ndarray, variance: np.ndarray
    ) -> "_Loadings":
        axes = np.linalg.qr(near)[0]
        for _ in range(_POWER_STEPS):
            axes = np.linalg.qr(scaled.mT @ (scaled @ axes) + axes)[0]
        scores = scaled @ axes
        spreads, turn = np.linalg.eigh(scores.mT @ scores)
        return cls(axes @ turn[..., ::-1], spreads[..., ::-1].clip(0), dof, variance)

    def draw(self, rng: np.random.Generator) -> np.ndarray:
        (shapes, means), q = self._of_squares, self.axes.shape[-1]
        squares = (rng.standard_gamma(shapes) * means / shapes).clip(1e-100)
        below, across = self._precisions(squares)
        triangle = np.tril(rng.standard_normal(below.shape) / np.sqrt(below), -1)
        triangle += np.sqrt(squares)[..., None] * identity(q)
        rest = rng.standard_normal(self.axes.shape) / np.sqrt(across)[..., None, :]
        rotation = _triangle_and_rotation(rng.standard_normal(below.shape))[1]
        return (rest + self.axes @ (triangle - self.axes.mT @ rest)) @ rotation

    def log_density(self, loadings: np.ndarray) -> np.ndarray:
        """That of normal entries, times each part's density over what it has under those."""
        (d, q), variance = self.axes.shape[-2:], self.variance
        triangle, rotation = _triangle_and_rotation(self.axes.mT @ loadings)
        rest = loadings @ rotation.mT - self.axes @ triangle
        squares = triangle.diagonal(0, -2, -1) ** 2
        (shapes, means), (below, across) = self._of_squares, self._precisions(squares)
        ratios = log_inverse_gamma(1 / squares, shapes, shapes / means)
        ratios -= log_inverse_gamma(1 / squares, self._chi_dof / 2, 1 / (2 * variance))
        ratios += _normal_ratio((rest**2).sum(axis=-2), d - q, across, variance)
        ratios += np.tril(_normal_ratio(triangle**2, 1, below, variance[..., None]), -1).sum(-1)
        normal = (loadings**2).sum(axis=-2) / variance + d * np.log(variance)
        return (ratios - normal / 2).sum(axis=-1)

    @property
    def _chi_dof(self) -> np.ndarray:
        """(q,): of T's squared diagonal, if A is normal."""
        return np.arange(self.axes.shape[-1], 0, -1)

    @property
    def _of_squares(self) -> tuple[np.ndarray, np.ndarray]:
        """The shapes and means of the gammas that T's squared diagonal has."""
        signal = np.maximum(self.spreads - self.dof - self.axes.shape[-2], 0)
        means = (signal + self._chi_dof) / (self.dof + 1 / self.variance)
        # A direction that does not stand out of the noise leaves much room for a weak factor.
        means = means + np.sqrt(self.dof) / (self.dof + 1 / self.variance) / (1 + means)
        return self._chi_dof / 2 + self.dof / 3 * (means / (1 + means)) ** 2, means

    def _precisions(self, squares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Of T's entries below the diagonal (..., q, q), and of each column across the axes."""
        shares = squares / (1 + squares)
        below = (self.dof * shares)[..., None, :] / (1 + squares)[..., None]
        across = self.spreads * shares / (1 + squares)
        return below + 1 / self.variance[..., None], across + 1 / self.variance


def _triangle_and_rotation(square: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    triangle = roots_of(square @ square.mT)
    return triangle, np.linalg.solve(triangle, square)


def _normal_ratio(
    squares: np.ndarray, count: int, precision: np.ndarray, variance: np.ndarray
) -> np.ndarray:
    """log N(0, 1 / precision) - log N(0, variance), of `count` values with this sum of squares."""
    return (count * np.log(precision * variance) - squares * (precision - 1 / variance)) / 2
