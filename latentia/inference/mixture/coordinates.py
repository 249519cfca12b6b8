"""Means and shapes as one unconstrained vector, and the prior's density there, with every constant.

The coordinates are chosen so that the posterior given the labels is nearly normal. A learned scale
and the loadings' ratio are integrated out, and so are the loadings' rotations.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
from scipy.special import multigammaln

from latentia.inference.mixture.marginal_priors import (
    by_state,
    of_loadings,
    of_log_variances,
    of_precisions,
)
from latentia.inference.mixture.metropolis import Metropolis
from latentia.linalg.small import lower_inverse
from latentia.models.mixture.clusters import Clusters
from latentia.models.mixture.covariance import Conjugate
from latentia.models.mixture.full_priors import NormalWishart
from latentia.models.mixture.low_rank import joined
from latentia.models.mixture.low_rank_priors import Regressions
from latentia.models.mixture.scale import later_halves
from latentia.models.mixture.spherical_priors import NormalGamma
from latentia.models.mixture.student_priors import WithTails
from latentia.models.plain_priors import Gamma, Normal
from latentia.models.tails import PRIOR_RATE, PRIOR_SHAPE, PRIOR_SHIFT

LogDensity = Callable[[np.ndarray], np.ndarray]


class Coordinates(Protocol):
    """Of a batch of states, on the first axis. The weights are left out."""

    def of(self, states: Clusters) -> np.ndarray:
        """(state, size)."""

    def at(self, points: np.ndarray) -> tuple[Clusters, np.ndarray]:
        """The states, and the log prior density of `points`."""


def coordinates_near(states: Clusters, prior: Conjugate) -> Coordinates:
    """For the region that `states` occupy."""
    if isinstance(prior, WithTails):
        return _WithTails(coordinates_near(prior.form.apart(states)[0], prior.normal), prior)
    stated = prior if isinstance(prior, Metropolis) else None
    own = prior if stated is None else stated.conjugate
    assert isinstance(own, NormalGamma | NormalWishart | Regressions)

    def of_means(means: np.ndarray) -> np.ndarray:
        if stated is not None and stated.means is not None:
            return by_state(stated.means.log_density(means))
        return by_state(Normal(own.center, own.spread).log_prob(means))

    def of_logs(variances: np.ndarray) -> np.ndarray:
        if stated is not None and stated.variances is not None:
            return by_state(stated.variances.log_density(np.log(variances)))
        return of_log_variances(variances, own.scale)

    shared = own.form.shared if isinstance(own, Regressions) else own.shared
    shapes = states.variances[:, : 1 if shared else None]
    if isinstance(own, NormalWishart):
        return _Full(states.means.shape[1:], lower_inverse(shapes[:, :, 0].mean(0)), own, of_means)
    if isinstance(own, NormalGamma):
        return _Spheres(states.means.shape[1:], shapes.shape[1], of_means, of_logs)
    return _LowRank(states.means.shape[1:], *_axes(shapes), own, of_means, of_logs)


class _Spheres(NamedTuple):
    """The means and the log variances."""

    shape: tuple[int, ...]  # (k, d)
    n_shapes: int
    of_means: LogDensity
    of_logs: LogDensity

    def of(self, states: Clusters) -> np.ndarray:
        return _packed(states.means, np.log(states.variances[:, : self.n_shapes]))

    def at(self, points: np.ndarray) -> tuple[Clusters, np.ndarray]:
        means, logs = _unpacked(points, self.shape, (self.n_shapes,))
        variances = np.exp(logs)
        return _states(means, variances), self.of_means(means) + self.of_logs(variances[..., None])


class _Full(NamedTuple):
    """With a precision K'K, the lower triangular K K0^-1 with its diagonal in logs; and K0 mu.

    Under a Wishart those entries are independent.
    """

    shape: tuple[int, ...]
    base: np.ndarray  # K0, (k or 1, d, d)
    prior: NormalWishart
    of_means: LogDensity

    def of(self, states: Clusters) -> np.ndarray:
        ratios = states.variances[:, : len(self.base), 1] @ lower_inverse(self.base)
        return _packed(np.matvec(self.base, states.means), *_from_lower(ratios))

    def at(self, points: np.ndarray) -> tuple[Clusters, np.ndarray]:
        (k, d), n_shapes = self.shape, len(self.base)
        sizes = self.shape, (n_shapes, d), (n_shapes, d * (d - 1) // 2)
        whitened, logs, below = _unpacked(points, *sizes)
        means = np.matvec(lower_inverse(self.base), whitened)
        inverses = _to_lower(logs, below, d) @ self.base
        base_logs = np.log(self.base.diagonal(0, 1, 2))
        # P = K'K has the Jacobian 2^d prod K_jj^j, and |P|^(shape - (d + 1) / 2) is the Wishart's.
        powers = 2 * (self.prior.shape - later_halves(d)) - 1
        density = by_state(powers * (logs + base_logs) + logs + np.log(2))
        density += np.sum(base_logs * np.arange(d, 0, -1)) - base_logs.sum() * k / n_shapes
        total = (inverses.mT @ inverses).sum(axis=1)
        density += of_precisions(total, n_shapes, self.prior.shape, self.prior.scale)
        density -= n_shapes * multigammaln(self.prior.shape, d)
        variances = np.stack([lower_inverse(inverses), inverses], axis=2)
        return _states(means, variances), density + self.of_means(means)


class _LowRank(NamedTuple):
    """The means, the log noise variances, and the loadings along their own principal axes.

    There they are rotated to be lower triangular, and their positive diagonal is in logs.
    """

    shape: tuple[int, ...]
    sds: np.ndarray  # (k or 1, d, 1), of the noise
    axes: np.ndarray  # (k or 1, d, d)
    prior: Regressions
    of_means: LogDensity
    of_logs: LogDensity

    def of(self, states: Clusters) -> np.ndarray:
        own = states.variances[:, : len(self.sds)]
        parts = [states.means, np.log(own[..., -1])]
        if self.prior.form.q:
            upper = np.linalg.qr((own[..., :-1] / self.sds).mT @ self.axes, mode="r")
            lower = np.asarray(upper).mT
            parts += _from_lower(lower * np.sign(lower.diagonal(0, -2, -1))[..., None, :])
        return _packed(*parts)

    def at(self, points: np.ndarray) -> tuple[Clusters, np.ndarray]:
        (n_shapes, d, _), q = self.sds.shape, self.prior.form.q
        sizes = self.shape, (n_shapes, d), (n_shapes, q), (n_shapes, d * q - q * (q + 1) // 2)
        means, log_noise, logs, below = _unpacked(points, *sizes)
        noise, loadings = np.exp(log_noise), _to_lower(logs, below, d)
        density = self.of_means(means) + self.of_logs(noise)
        if q:
            loadings = self.sds * (self.axes @ loadings)
            rotations = q * np.log(2) + q * q / 2 * np.log(np.pi) - multigammaln(q / 2, q)
            density += by_state(logs * np.arange(q, 0, -1)) + n_shapes * rotations
            density += q * np.log(self.sds).sum() + self._of_loadings(loadings, noise[..., None])
        return _states(means, joined(loadings, noise)), density

    def _of_loadings(self, loadings: np.ndarray, noise: np.ndarray) -> np.ndarray:
        if (sds := self.prior.loading_sds) is not None:
            return by_state(Normal(0.0, sds[:, None]).log_prob(loadings))
        return of_loadings(loadings, noise)


@dataclass(frozen=True)
class _WithTails:
    """Those of the normal shape, and then log(v - 2) unless v is given."""

    normal: Coordinates
    prior: WithTails

    def of(self, states: Clusters) -> np.ndarray:
        own, df = self.prior.form.apart(states)
        points = self.normal.of(own)
        return points if self.prior.form.df else _packed(points, np.log(df[:, 0] - PRIOR_SHIFT))

    def at(self, points: np.ndarray) -> tuple[Clusters, np.ndarray]:
        form = self.prior.form
        own, density = self.normal.at(points if form.df else points[:, :-1])
        if form.df:
            return form.together(own, np.full(own.weights.shape, form.df)), density
        excess = np.exp(points[:, -1])
        density += Gamma(PRIOR_SHAPE, PRIOR_RATE).log_prob(excess) + points[:, -1]
        return form.together(own, PRIOR_SHIFT + excess[:, None] + 0 * own.weights), density


def _axes(shapes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The noise's typical sds, and the axes of the loadings over those, the longest first."""
    sds = np.sqrt(shapes[..., -1:].mean(axis=0))
    scaled = shapes[..., :-1] / sds
    if not scaled.size:
        return sds, np.zeros((*sds.shape[:2], 0))
    products = np.einsum("skja,skla->kjl", scaled, scaled, optimize=True)
    return sds, np.linalg.eigh(products)[1][..., ::-1]


def _from_lower(lower: np.ndarray) -> list[np.ndarray]:
    """The logs of the diagonal of (..., d, q), and the entries below it."""
    d, q = lower.shape[-2:]
    return [np.log(lower.diagonal(0, -2, -1)), lower[..., *np.tril_indices(d, -1, q)]]


def _to_lower(logs: np.ndarray, below: np.ndarray, d: int) -> np.ndarray:
    q = logs.shape[-1]
    lower = np.eye(d, q) * np.exp(logs)[..., None, :]
    lower[..., *np.tril_indices(d, -1, q)] = below
    return lower


def _states(means: np.ndarray, shapes: np.ndarray) -> Clusters:
    variances = np.broadcast_to(shapes, (*means.shape[:2], *shapes.shape[2:]))
    return Clusters(np.ones(means.shape[:2]), means, variances)


def _packed(*parts: np.ndarray) -> np.ndarray:
    return np.hstack([part.reshape(len(part), -1) for part in parts])


def _unpacked(points: np.ndarray, *shapes: tuple[int, ...]) -> list[np.ndarray]:
    ends = np.cumsum([np.prod(shape, dtype=int) for shape in shapes])[:-1]
    parts = np.split(points, ends, axis=1)
    return [part.reshape(len(points), *shape) for part, shape in zip(parts, shapes)]
