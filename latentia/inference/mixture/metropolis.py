"""Sweeps under priors on means or variances that are not conjugate.

A conjugate prior is drawn about the current value, and the Gibbs update under it is the proposal.
It is accepted by the ratio of the stated prior alone (Titsias and Papaspiliopoulos, 2018).
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from latentia.inference.evidence.priors import Entries
from latentia.models.mixture.clusters import Clusters, Held, Rng, Totals
from latentia.models.mixture.covariance import Piece
from latentia.models.mixture.full_priors import NormalWishart
from latentia.models.mixture.low_rank import errors_after, joined
from latentia.models.mixture.low_rank_priors import Regressions
from latentia.models.mixture.spherical_priors import NormalGamma
from latentia.models.plain_priors import Prior, plain

_DRAWS, _QUARTILES_APART = 1_001, 1.349  # the latter in standard deviations
_HELD = 1e-9  # of the prior's spread: a prior so narrow keeps the means where they are
_LEAST_SHAPE, _SHORTEST_STEP = 0.5, 0.2  # the latter of the prior's spread


class Stated(NamedTuple):
    """A prior on each cluster's mean (d,), or on each log variance."""

    log_density: Callable[[np.ndarray], np.ndarray]
    median: np.ndarray
    spread: np.ndarray  # about its standard deviation

    @classmethod
    def on_means(cls, prior: Prior, offset: np.ndarray, unit: np.ndarray) -> "Stated":
        """For the means `offset` + `unit` mu, where mu has this `prior`."""
        d = len(offset)
        entries = Entries(plain(prior), np.ones((1, d), bool), 0)

        def log_density(means: np.ndarray) -> np.ndarray:
            with np.errstate(invalid="ignore"):
                found = entries.log_prob((means.reshape(-1, d) - offset) / unit, 1.0)
            return found.reshape(means.shape[:-1]) - np.log(unit * np.ones(d)).sum()

        draws = entries.sample(_DRAWS, 1.0, np.random.default_rng(0)).reshape(-1, d)
        return cls(log_density, *_middle(offset + unit * draws))

    @classmethod
    def on_variances(cls, prior: Prior, power: int, unit: np.ndarray) -> "Stated":
        """For the variances `unit`^2 s^`power`, where s has this `prior`."""
        entries, shift = Entries(plain(prior), np.ones(1, bool), 0), 2 * np.log(unit)

        def log_density(logs: np.ndarray) -> np.ndarray:
            own = (logs - shift) / power
            found = entries.log_prob(np.exp(own).reshape(-1, 1), 1.0)
            return found.reshape(own.shape) + own - np.log(power)

        draws = entries.sample(_DRAWS, 1.0, np.random.default_rng(0)).clip(1e-100, 1e100)
        return cls(log_density, *_middle(power * np.log(draws) + shift))

    def accepted(self, old: np.ndarray, new: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        gain = self.log_density(new) - self.log_density(old)
        return -gain < rng.standard_exponential(gain.shape)


class _NearScale(NamedTuple):
    """A `Scale` that draws each variance's own rate, so that its inverse gamma lies about it."""

    shape: float

    def rates(
        self, variances: np.ndarray, rng: np.random.Generator, held: Held = None
    ) -> np.ndarray:
        return variances * rng.standard_gamma(self.shape, variances.shape)


class _Unmoved(Regressions):
    """Without the moves that would rest on a proposal before it is accepted."""

    def _with_factors_moved(
        self, means: np.ndarray, loadings: np.ndarray, *_: object
    ) -> tuple[np.ndarray, np.ndarray]:
        return means, loadings


class Metropolis(NamedTuple):
    """As much of a `Conjugate` as a sweep needs. `conjugate` serves for what is not stated here."""

    conjugate: NormalGamma | NormalWishart | Regressions
    means: Stated | None
    variances: Stated | None

    def refreshed(
        self, clusters: Clusters, rows: list[Piece], rng: np.random.Generator
    ) -> Clusters:
        return clusters

    def update(self, clusters: Clusters, totals: Totals, rng: Rng, held: Held = None) -> Clusters:
        assert rng is not None and held is None
        own, step = self.conjugate, _SHORTEST_STEP ** rng.random()
        own = _Unmoved(*own) if isinstance(own, Regressions) else own
        origin = np.zeros(clusters.means.shape)
        if self.means is not None:
            # An update sees the means only as distances from its prior's centre.
            own = own._replace(center=0 * own.center, spread=step * self.means.spread)
            near = clusters.means + own.spread * rng.standard_normal(origin.shape)
            new = near + own.update(clusters.shifted(-near), totals, rng).means
            moves = self.means.accepted(clusters.means, new, rng)[..., None]
            origin = np.where(moves, new, clusters.means)
            totals = _about(totals, origin - clusters.means)
            clusters = clusters._replace(means=0 * origin)
            own = own._replace(spread=_HELD * self.means.spread)
        if self.variances is None:
            return own.update(clusters, totals, rng).shifted(origin)
        shape = max(_LEAST_SHAPE, float(self.variances.spread.max()) ** -2) / step**2
        drawn = own._replace(scale=_NearScale(shape)).update(clusters, totals, rng)  # type: ignore[arg-type]
        old, new = (self._noise(x) for x in (clusters, drawn))
        moves = self.variances.accepted(np.log(old), np.log(new), rng)
        return self._with_noise(drawn, np.where(moves, new, old)).shifted(origin)

    def supported(self, clusters: Clusters) -> Clusters:
        """With the prior's median in place of any value that it rules out."""
        if self.means is not None:
            inside = np.isfinite(self.means.log_density(clusters.means))[..., None]
            clusters = clusters._replace(means=np.where(inside, clusters.means, self.means.median))
        if self.variances is None:
            return clusters
        logs = np.log(self._noise(clusters))
        inside = np.isfinite(self.variances.log_density(logs))
        return self._with_noise(clusters, np.exp(np.where(inside, logs, self.variances.median)))

    def _noise(self, clusters: Clusters) -> np.ndarray:
        """(state, k or 1, d or 1): the variances that have the prior."""
        if isinstance(own := self.conjugate, Regressions):
            return clusters.variances[:, : 1 if own.form.shared else None, :, -1]
        return clusters.variances[:, : 1 if own.shared else None, None]

    def _with_noise(self, clusters: Clusters, noise: np.ndarray) -> Clusters:
        variances = np.array(clusters.variances)
        if isinstance(self.conjugate, Regressions):
            variances[..., -1] = noise
        else:
            variances[:] = noise[..., 0]
        return clusters._replace(variances=variances)


def _middle(draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    low, median, high = np.quantile(draws, [0.25, 0.5, 0.75], axis=0)
    return median, (high - low) / _QUARTILES_APART


def _about(totals: Totals, move: np.ndarray) -> Totals:
    """`Totals.about`, for factors too."""
    if not totals.cross.ndim:
        return totals.about(move)
    cross, squares = errors_after(totals, joined(0 * totals.cross[..., :-1], move))
    return totals._replace(residuals=cross[..., -1], squares=squares, cross=cross)
