"""Predictions for rows that have ordinal items, with the factors integrated out."""

from collections.abc import Callable, Iterator
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from latentia.data.items import Items
from latentia.linalg.arrays import Array, Arrays
from latentia.linalg.lowrank_draws import Piece
from latentia.models.ordinal.cuts import Responses, categories_of, edges_of, has_cut
from latentia.models.ordinal.grid import MOST_FACTORS, Grid, features
from latentia.models.ordinal.propagation import TOLERANCE, Cells
from latentia.models.ordinal.quadrature import Factors, Quadrature, n_directions
from latentia.models.ordinal.remainder import log_densities_and_remainders
from latentia.models.ordinal.shared_sites import Draws, SharedSites
from latentia.results.factor.conditionals import Conditionals
from latentia.runtime import slices

_NUMBERS_A_PIECE, _CELLS_A_PIECE = 2**19, 2**14
_GIBBS_STEPS = 8
_DRAW_TOLERANCE = 0.15
_CLASSES_A_PIECE, _SYSTEMS_A_PIECE = 2**17, 2**19
# Shared sites serve a row if they are this close to its own log density: in the root mean square
# over some evenly spaced draws, and under each of the draws that lie farthest from the centre.
_USUAL_DRAWS, _USUAL_ERROR = 12, 0.001
_FAR_DRAWS, _FAR_ERROR = 4, 0.005
_FEWEST_DRAWS_TO_SHARE = 40
_RUNG = 3  # of the quadratures' ladder: 27 nodes for one direction, and 9 each for three


class _Integrated(NamedTuple):
    draws: slice
    rows: slice | np.ndarray
    log_densities: Array  # (draw, m)
    # The factors' means (draw, m, r) and covariances (draw, m, r, r), if they were asked for.
    moments: Callable[[], tuple[Array, Array]] | None


class ItemConditionals(Conditionals):
    """`values` hold items by their numbers, as a `Table` does."""

    def __init__(
        self, draws: Arrays, items: Items, predictor_means: np.ndarray | None = None
    ) -> None:
        # An item's answers depend on its thresholds only as they stand to its response's mean.
        thresholds = draws["thresholds"] - draws["mean"][:, has_cut(items.sizes).nonzero()[0]]
        super().__init__(
            draws | {"mean": np.where(items.is_item, 0.0, draws["mean"])}, predictor_means
        )
        if self.k and not self.width:  # probit regressions alone get an idle factor
            self.loadings, self.width = np.zeros((self.count, self.p, 1)), 1
        self.items, self.sizes = items, items.sizes
        # About the first draw's means, since the grid squares a continuous cell.
        edges = edges_of(thresholds, items.sizes)
        self.at = Responses(self.means - self.means[0], self.loadings, self.noise, edges)

    def log_densities(self, values: np.ndarray) -> np.ndarray:
        """(draw, m). Rows that gave the same answers share one integral."""
        rows = self._rows(values)
        patterns = np.nan_to_num(rows, nan=np.inf)
        _, first, places = np.unique(patterns, return_index=True, return_inverse=True, axis=0)
        densities = np.empty((self.count, len(rows)))
        for part in self._integrals(rows[first], with_moments=False):
            densities[part.draws, first[part.rows]] = part.log_densities
        repeats = np.flatnonzero(first[places] != np.arange(len(rows)))
        densities[:, repeats] = densities[:, first[places[repeats]]]
        return densities

    def with_remainders(self, values: np.ndarray) -> np.ndarray:
        """(2, draw, m): the log densities by propagation, and most of what those lack."""
        rows, size = self._rows(values), _CELLS_A_PIECE // self.p
        found, draws = np.empty((2, self.count, len(rows))), np.arange(self.count)
        for some in slices(len(rows), size):
            for chunk in slices(self.count, size // len(rows[some])):
                cells = self._cells(rows[some], draws[chunk])
                found[:, chunk, some] = log_densities_and_remainders(cells)
        return found

    def probabilities(self, values: np.ndarray) -> np.ndarray:
        """(m, p, k): of each category of an item, if it were asked of the row afresh."""
        total = np.zeros((len(values), self.p, self.sizes.max()))
        for piece in self._pieces(values):
            loadings, noise = self.loadings[piece.draws], self.noise[piece.draws, None]
            spread = np.einsum(
                "sja,smab,sjb->smj", loadings, piece.covariances, loadings, optimize=True
            )
            fitted = piece.scores @ loadings.mT
            fitted += self.design(values[piece.rows]) @ self.slopes[piece.draws].mT
            edges = self.at.edges[piece.draws, None] - fitted[..., None]
            total[piece.rows] += np.diff(ndtr(edges / np.sqrt(spread + noise)[..., None])).sum(0)
        return total / self.count

    def missing_moments(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For an item: its likeliest category, and the variance of its numbers."""
        shape, chances = values.shape, self.probabilities(values)
        first, second = (
            np.zeros((2, *shape)) if self.sizes.all() else super().missing_moments(values)
        )
        for j in np.flatnonzero(self.sizes):
            numbers, own = np.array(self.items.numbers[j]), chances[:, j, : self.sizes[j]]
            first[:, j] = numbers[own.argmax(axis=1)]
            second[:, j] = np.vecdot(own, (numbers - (own @ numbers)[:, None]) ** 2)
        return first, second

    def drawn_factors(self, values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        rows = self._rows(values)
        u = np.array([self._drawn(rows, draw, rng)[: self.q].T for draw in range(self.count)])
        return np.asarray(self._as_factors(u, slice(None), values))

    def complete(self, values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        at, missing = self._take(0), np.isnan(values[:, : self.p])
        loadings, sd = at.loadings, at.noise[:, None] ** 0.5
        z = self._drawn(self._rows(values), 0, rng)
        responses = self.means[0] + (loadings @ z + sd * rng.standard_normal(missing.T.shape)).T
        responses += self.design(values) @ self.slopes[0].T
        drawn = self.items.uncoded(np.asarray(categories_of(responses, at.edges, self.sizes)))
        return np.hstack([np.where(missing, drawn, values[:, : self.p]), values[:, self.p :]])

    def _drawn(self, rows: np.ndarray, draw: int, rng: np.random.Generator) -> np.ndarray:
        """u (r, m). It starts from its Gaussian approximation, which Gibbs steps then correct."""
        at, u = self._take(draw), rng.standard_normal((self.width, len(rows)))
        if np.isnan(rows[:, : self.p]).all():
            return u
        cells, sd = self._cells(rows, draw), at.noise[:, None] ** 0.5
        found, weighted = cells.settled(), at.loadings.T / at.noise
        u = found.means + np.matvec(np.linalg.cholesky(found.covariances.T), u.T).T
        covariance = np.linalg.inv(np.eye(self.width) + weighted @ at.loadings)
        gain, root = covariance @ weighted, np.linalg.cholesky(covariance)
        known = False if cells.known is None else cells.known
        for _ in range(_GIBBS_STEPS):
            fitted = at.loadings @ u
            low, high = ndtr((np.array([cells.lower, cells.upper]) - fitted) / sd)
            x = fitted + sd * ndtri(rng.uniform(size=fitted.shape) * (high - low) + low).clip(-8, 8)
            x = np.where(known, cells.lower, x.clip(cells.lower, cells.upper))
            u = gain @ x + root @ rng.standard_normal(u.shape)
        return u

    def _for_complete(self, values: np.ndarray) -> None:
        """Nothing is linear in an item's answers."""

    def _rows(self, values: np.ndarray) -> np.ndarray:
        return self.items.coded(values) - np.append(self.means[0], self.origin)

    def _cells(self, rows: np.ndarray, draws: int | np.ndarray) -> Cells:
        shifts = self.slopes[draws] @ rows[:, self.p :].T if self.k else 0.0
        return Cells.of(rows[:, : self.p], self._take(draws), self.sizes, shifts)

    def _take(self, draws: int | slice | np.ndarray) -> Responses:
        return Responses(*(part[draws] for part in self.at))

    @cached_property
    def _grid(self) -> Grid | None:
        """A grid for each draw would be too slow with several factors. Rows must share it."""
        if self.k or (self.count > 1 and self.width > 1):
            return None
        slopes = self.loadings / np.sqrt(self.noise)[..., None]
        return Grid.suiting(slopes[np.linalg.norm(slopes, axis=(1, 2)).argmax()])

    @cached_property
    def _n_directions(self) -> int:
        """That the first draw's items load on."""
        slopes = self.loadings[0] / np.sqrt(self.noise[0, :, None])
        return n_directions(slopes[self.items.is_item])

    @cached_property
    def _probit(self) -> tuple[Draws, Draws]:
        """The draws, and their centre."""
        chunks = slices(self.count, _CELLS_A_PIECE // self.p)
        parts = (Draws.of(self._take(chunk), self.sizes) for chunk in chunks)
        draws = Draws(*map(np.concatenate, zip(*parts)))
        return draws, draws.centre(self.sizes)

    @cached_property
    def _trial_draws(self) -> np.ndarray:
        """The usual ones, and then the far ones."""
        draws, centre = self._probit
        distances = sum(np.vecdot(change, change) for change in draws.changes_from(centre))
        usual = np.linspace(0, self.count - 1, _USUAL_DRAWS).astype(int)
        return np.r_[usual, np.argsort(distances)[-_FAR_DRAWS:]]

    def _pieces(self, values: np.ndarray) -> Iterator[Piece]:
        nothing = np.zeros((1, 1))
        for draws, rows, logs, moments in self._integrals(self._rows(values), with_moments=True):
            assert moments is not None
            yield Piece(draws, rows, *moments(), -2 * logs, nothing, nothing[0])

    def _integrals(self, rows: np.ndarray, with_moments: bool) -> Iterator[_Integrated]:
        if self._grid is not None:
            return self._gridded(self._grid, rows, with_moments)
        if self.k and self.count == 1 and self._n_directions <= MOST_FACTORS:
            return self._by_quadrature(rows)
        if self.k or self.count < _FEWEST_DRAWS_TO_SHARE:
            return self._propagated(rows, np.arange(len(rows)))
        return self._shared(rows)

    def _gridded(self, grid: Grid, rows: np.ndarray, with_moments: bool) -> Iterator[_Integrated]:
        nodes, size = grid.nodes, _NUMBERS_A_PIECE // len(grid.nodes)
        products = (nodes[:, None] * nodes[..., None]).reshape(len(nodes), -1)
        # A direction with no nodes keeps its prior.
        unmeasured = np.eye(self.width) - (nodes.T * np.exp(grid.log_weights) @ nodes).round(4)

        def moments(posterior: Array) -> tuple[Array, Array]:
            means, seconds = posterior @ nodes, posterior @ products
            seconds = seconds.reshape(*means.shape, self.width) + unmeasured
            return means, seconds - means[..., None] * means[..., None, :]

        for some in slices(len(rows), size):
            own = np.asarray(features(rows[some], self.sizes))
            for chunk in slices(self.count, size // max(len(own), self.p)):
                table = np.asarray(grid.table(self._take(chunk), self.sizes))
                if with_moments:
                    logs, posterior = grid.posterior(own, table)
                    yield _Integrated(chunk, some, logs, partial(moments, posterior))
                else:
                    yield _Integrated(chunk, some, grid.log_densities(own, table), None)

    def _by_quadrature(self, rows: np.ndarray) -> Iterator[_Integrated]:
        """The nodes do not depend on which rows are scored together."""
        cells, count = self._cells(rows[:1], 0), self._n_directions
        rules = list(Quadrature.ladder(self.items.is_item, cells, count, with_moments=True))
        quadrature = rules[min(len(rules) - 1, _RUNG)]

        def moments(factors: Factors, posterior: np.ndarray) -> tuple[Array, Array]:
            means, covariances = quadrature.moments(factors, posterior)
            return means[None], covariances[None]

        for some in slices(len(rows), _NUMBERS_A_PIECE // (self.p * len(quadrature.nodes))):
            cells = self._cells(rows[some], 0)
            placed, factors = quadrature.placed(cells, cells.settled().sites)
            logs, posterior = quadrature.posterior(placed)
            yield _Integrated(slice(0, 1), some, logs[None], partial(moments, factors, posterior))

    def _shared(self, rows: np.ndarray) -> Iterator[_Integrated]:
        """By the centre's sites, for each row where a trial shows that they serve."""
        draws, centre = self._probit
        for some in slices(len(rows), _CLASSES_A_PIECE // len(centre.middles)):
            places = np.arange(some.start, some.stop)
            with np.errstate(all="ignore"):  # what overflows fails the trial
                shared = SharedSites.of(rows[some], centre, self.sizes)
                errors = shared.integrals(draws.take(self._trial_draws)).log_densities
            for part in self._propagated(rows[some], places - some.start, self._trial_draws):
                errors[part.draws, part.rows] -= part.log_densities
            serves = np.mean(errors[:_USUAL_DRAWS] ** 2, axis=0) <= _USUAL_ERROR**2
            serves &= np.abs(errors[_USUAL_DRAWS:]).max(axis=0) <= _FAR_ERROR
            yield from self._propagated(rows, places[~serves])
            if not serves.any():
                continue
            shared, served = shared.take(serves), places[serves]
            numbers_a_draw = (self.width + 1) * (self.width * len(served) + len(centre.middles))
            for chunk in slices(self.count, _SYSTEMS_A_PIECE // numbers_a_draw):
                found = shared.integrals(draws.take(chunk))
                yield _Integrated(chunk, served, found.log_densities, found.moments)

    def _propagated(
        self, rows: np.ndarray, places: np.ndarray, chosen: np.ndarray | None = None
    ) -> Iterator[_Integrated]:
        """Of the `rows` at some `places`, with their own sites under every draw or the `chosen`."""
        # A trial's own error must lie far below the one that it looks for.
        tolerance = _DRAW_TOLERANCE if chosen is None and self.count > 1 else TOLERANCE
        chosen = np.arange(self.count) if chosen is None else chosen
        size = _CELLS_A_PIECE // self.p
        for some in slices(len(places), size):
            own = rows[places[some]]
            # Every draw starts from the sites of one, since sites do not depend on the rotation.
            start = self._cells(own, self.count // 2).settled().sites
            for chunk in slices(len(chosen), size // len(own)):
                found = self._cells(own, chosen[chunk]).settled(start, tolerance)
                yield _Integrated(chunk, places[some], found.log_densities, found.moments)
