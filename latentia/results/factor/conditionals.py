"""Predictions of a factor model for rows with any gaps, averaged over draws of its parameters."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Protocol

import numpy as np

from latentia.inference.factor.alignment import uncorrelated_loadings
from latentia.linalg.arrays import Array, Arrays
from latentia.linalg.lowrank import condition_rows, find_patterns
from latentia.linalg.lowrank_draws import Piece, Whitened, condition_draws
from latentia.models.factor.paths import Paths
from latentia.models.factor.reduction import conditional, low_rank
from latentia.models.factor.structure import Outline
from latentia.models.tails import Tails, tails_with
from latentia.runtime import counted_off, require_memory, slices

_UNMEASURED = 1e-10
_DRAWS_AT_ONCE, _CELLS_AT_ONCE = 100, 2**18


def plain(structure: Outline, draws: Arrays, given_predictors: bool = False) -> Arrays:
    """A path model's draws as those of a model with diagonal noise, and some unreported factors.

    Predictors add to its variances, unless they are `given_predictors`.
    """
    if not isinstance(structure, Paths):
        return draws
    at, p = structure.matrices(draws["parameters"]), structure.n_modelled
    kept = {name: draws[name] for name in ("mean", "tail_df", "thresholds") if name in draws}
    own = {"factor_means": at.factor_means[..., : at.q]}
    if given_predictors:
        loadings, noise, roots = conditional(structure, draws["parameters"], at.variances)
        own["coefficients"], own["factor_coefficients"] = structure.coefficients(at)
    else:
        loadings, noise, roots = low_rank(structure, at, at.variances)
    own |= {
        "loadings": loadings[:, :, :p],
        "noise_variances": noise[..., :p],
        "factor_roots": roots,
    }
    return kept | {name: np.asarray(values)[:, 0] for name, values in own.items()}


class Conditionals:
    """The work is done on uncorrelated factors u; the q reported are z = centre + root @ u[:q].

    Rows end with any k predictors. Those less `predictor_means` move the columns' means by
    "coefficients" (draw, p, k), and the factors' by any "factor_coefficients" (draw, q, k).
    """

    def __init__(self, draws: Arrays, predictor_means: np.ndarray | None = None) -> None:
        self.means, self.noise = draws["mean"], draws["noise_variances"]
        self.loadings = uncorrelated_loadings(draws)
        self.count, self.p, self.width = self.loadings.shape
        self.df = draws.get("tail_df")
        correlations = draws.get("factor_correlations")
        self.roots = draws.get("factor_roots")
        if correlations is not None:
            self.roots = np.linalg.cholesky(correlations)
        self.q = self.width if self.roots is None else self.roots.shape[-1]
        self.centres = draws.get("factor_means", np.zeros((self.count, self.q)))
        self.origin = np.zeros(0) if predictor_means is None else predictor_means
        self.k = len(self.origin)
        self.slopes = draws.get("coefficients", np.zeros((self.count, self.p, 0)))
        self.factor_slopes = draws.get("factor_coefficients")

    def design(self, values: np.ndarray) -> np.ndarray:
        """(m, k): the predictors, less their means."""
        return values[:, self.p :] - self.origin

    def residuals(self, values: np.ndarray) -> np.ndarray:
        """(m, p): the other columns less the predictors' effects, under the first draw."""
        return values[:, : self.p] - self.design(values) @ self.slopes[0].T if self.k else values

    def log_densities(self, values: np.ndarray) -> np.ndarray:
        """(draw, m)."""
        if (whitened := self._for_complete(values)) is not None:
            own = whitened.constants, whitened.distances(values), np.array([self.p])
            return np.asarray(self._tails(slice(None)).log_densities(*own))
        densities = np.empty((self.count, len(values)))
        for piece in self._pieces(values):
            densities[piece.draws, piece.rows] = self._tails(piece.draws).log_densities(
                piece.constants, piece.distances, piece.cells
            )
        return densities

    def weights(self, values: np.ndarray) -> np.ndarray:
        """(m,): E[u | row]."""
        total = np.zeros(len(values))
        for piece in self._pieces(values):
            total[piece.rows] += (
                self._tails(piece.draws).weights(piece.distances, piece.cells).sum(0)
            )
        return total / self.count

    def scores(self, values: np.ndarray) -> np.ndarray:
        """(m, q): E[z | x]."""
        if (whitened := self._for_complete(values)) is not None:
            gain = whitened.gain[:, : self.q]
            gain = gain if self.roots is None else self.roots @ gain
            shifts = self.centres - np.matvec(gain, self.means - whitened.origin)
            return (values - whitened.origin) @ gain.mean(axis=0).T + shifts.mean(axis=0)
        total = np.zeros((len(values), self.q))
        for piece in self._pieces(values):
            total[piece.rows] += self._reported(piece, self._leading(piece)[0], values).sum(axis=0)
        return total / self.count

    def bartlett_scores(self, measured: np.ndarray, values: np.ndarray) -> np.ndarray:
        """(m, r), of the r factors in the mask `measured`, which are all that columns load on.

        They undo the shrinkage I - V, and are NaN where that is singular.
        """
        total = np.zeros((len(values), measured.sum()))
        for piece in self._pieces(values):
            scores, covariances = self._leading(piece)
            shrinkage = np.eye(self.q) - covariances
            if not measured.all():
                # Directions of u that leave the measured factors at 0 are not undone, nor reported.
                roots = np.eye(self.q)[None] if self.roots is None else self.roots[piece.draws]
                unseen = np.linalg.qr(roots[:, measured].mT, "complete").Q[..., measured.sum() :]
                shrinkage = shrinkage + (unseen @ unseen.mT)[:, None]
            shares, axes = np.linalg.eigh(shrinkage)
            shares = np.where(shares > _UNMEASURED, shares, np.nan)
            scores = np.matvec(axes / shares[..., None, :] @ axes.mT, scores)
            total[piece.rows] += self._reported(piece, scores, values)[..., measured].sum(axis=0)
        return total / self.count

    def reconstruct(self, values: np.ndarray) -> np.ndarray:
        """(m, p + k): mean + L E[z | x], and the predictors as they are."""
        total = np.zeros((len(values), self.p))
        for piece in self._pieces(values):
            total[piece.rows] += np.tensordot(
                self._leading(piece)[0], self.loadings[piece.draws, :, : self.q], ([0, 2], [0, 2])
            )
        means = self.means.mean(axis=0) + self.design(values) @ self.slopes.mean(axis=0).T
        return np.hstack([means + total / self.count, values[:, self.p :]])

    def latent_moments(self, values: np.ndarray) -> np.ndarray:
        """(m, 1 + q, q): for each row, the mean of z above its covariance."""
        first, second = np.zeros((len(values), self.q)), np.zeros((len(values), self.q, self.q))
        for piece in self._pieces(values):
            scores, covariances = self._leading(piece)
            scores = self._reported(piece, scores, values)
            covariances = covariances * self._spreads(piece)[..., None, None]
            if self.roots is not None:
                roots = self.roots[piece.draws, None]
                covariances = roots @ covariances @ roots.mT
            first[piece.rows] += scores.sum(axis=0) / self.count
            second[piece.rows] += covariances.sum(axis=0) / self.count
            if self.count > 1:
                second[piece.rows] += np.einsum("sma,smb->mab", scores, scores) / self.count
        if self.count > 1:
            second -= first[:, :, None] * first[:, None]
        return np.concatenate([first[:, None], second], axis=1)

    def drawn_factors(self, values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """(draw, m, q): z given each row, once under each draw."""
        drawn = np.empty((self.count, len(values), self.q))
        for piece in self._pieces(values):
            scores, covariances = self._leading(piece)
            # A column without noise makes the covariance singular, so no Cholesky factor.
            variances, axes = np.linalg.eigh(covariances)
            errors = np.matvec(axes, variances.clip(0) ** 0.5 * rng.standard_normal(scores.shape))
            u = self._tails(piece.draws).draw(piece.distances, piece.cells, rng)
            own = scores + errors / np.sqrt(u)[..., None]
            drawn[piece.draws, piece.rows] = self._reported(piece, own, values)
        return drawn

    def missing_moments(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean and variance (m, p) of each missing cell."""
        first, second, gaps = np.zeros(values.shape), np.zeros(values.shape), np.isnan(values)
        design = self.design(values)
        for piece in self._pieces(values):
            rows, spreads = np.arange(len(values))[piece.rows], self._spreads(piece)
            for j in np.flatnonzero(gaps[rows].any(axis=0)):
                own = self.loadings[piece.draws, j]
                # About the first draw's mean, so that a large offset does not swamp the variance.
                cells = np.matvec(piece.scores, own) + (
                    self.means[piece.draws, j, None] - self.means[0, j]
                )
                if self.k:
                    cells += (self.slopes[piece.draws, j] - self.slopes[0, j]) @ design[rows].T
                spread = np.einsum("sa,smab,sb->sm", own, piece.covariances, own)
                spread = ((spread + self.noise[piece.draws, j, None]) * spreads).sum(axis=0)
                first[rows, j] += cells.sum(axis=0) / self.count
                second[rows, j] += ((cells**2).sum(axis=0) + spread) / self.count
        variances = np.maximum(second - first**2, 0)
        first[:, : self.p] += self.means[0] + design @ self.slopes[0].T
        return first, variances

    def complete(self, values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Draw the missing cells under the first draw."""
        if not self.k:
            return self._completed(values, rng)
        effects = self.design(values) @ self.slopes[0].T
        drawn = self._completed(self.residuals(values), rng) + effects
        return np.where(np.isnan(values), np.pad(drawn, ((0, 0), (0, self.k))), values)

    def _completed(self, values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        mean, loadings, noise = self.means[0], self.loadings[0], self.noise[0]
        fresh = rng.standard_normal((len(values), self.width)) @ loadings.T
        fresh += np.sqrt(noise) * rng.standard_normal(values.shape)
        missing, distances, cells = np.isnan(values), np.zeros((1, len(values))), np.zeros(1)
        if not missing.all():
            # A fresh row less its own conditional mean has the law of the missing cells' error.
            centred, patterns = find_patterns(values - mean)
            given, own = (condition_rows(x, patterns, loadings, noise) for x in (centred, fresh))
            mean, fresh = mean + given.scores @ loadings.T, fresh - own.scores @ loadings.T
            distances, cells = np.array([given.distances]), (~missing).sum(axis=1)
        u = self._tails(slice(1)).draw(distances, cells, rng)
        return np.where(missing, mean + fresh / np.sqrt(u.T), values)

    def _for_complete(self, values: np.ndarray) -> Whitened | None:
        return None if self.count == 1 or self.k or np.isnan(values).any() else self._whitened

    @cached_property
    def _whitened(self) -> Whitened | None:
        return Whitened.of(self.means, self.loadings, self.noise)

    def _tails(self, draws: slice) -> Tails:
        return tails_with(None if self.df is None else self.df[draws, None])

    def _spreads(self, piece: Piece) -> np.ndarray:
        return np.asarray(self._tails(piece.draws).spreads(piece.distances, piece.cells))

    def _pieces(self, values: np.ndarray) -> Iterator[Piece]:
        if self.k:
            values = np.hstack([values[:, : self.p], self.design(values)])
        return condition_draws(values, self.means, self.loadings, self.noise, self.slopes)

    def _leading(self, piece: Piece) -> tuple[Array, Array]:
        return piece.scores[..., : self.q], piece.covariances[..., : self.q, : self.q]

    def _reported(self, piece: Piece, scores: Array, values: np.ndarray) -> Array:
        return self._as_factors(scores, piece.draws, values, piece.rows)

    def _as_factors(
        self, u: Array, draws: slice, values: np.ndarray, rows: slice | np.ndarray = slice(None)
    ) -> Array:
        """z, from u (draw, m, q) of some `rows` of `values`."""
        if self.roots is None:
            return u
        z = u @ self.roots[draws].mT + self.centres[draws, None]
        if self.factor_slopes is None:
            return z
        return z + self.design(values[rows]) @ self.factor_slopes[draws].mT


class FactorDrawer(Protocol):
    def drawn_factors(self, values: np.ndarray, rng: np.random.Generator) -> np.ndarray: ...


def factors_in_blocks(
    under: Callable[[slice], FactorDrawer],
    count: int,
    values: np.ndarray,
    q: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """z (count, n, q), a few draws and rows at a time. `under` gives the model of some draws."""
    n, size = len(values), _CELLS_AT_ONCE // values.shape[1]
    require_memory(
        2 * 8 * count * n * q, "Drawing z so often", "Ask for fewer, or pass fewer rows."
    )
    drawn, at_once = np.empty((count, n, q)), min(_DRAWS_AT_ONCE, size // max(1, n))
    for some in counted_off(slices(count, at_once), "Drawing factors"):
        model = under(some)
        for rows in slices(n, size):
            drawn[some, rows] = model.drawn_factors(values[rows], rng)
    return drawn
