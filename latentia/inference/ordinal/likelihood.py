"""Full-information maximum likelihood for items, with the factors integrated out on a grid."""

from functools import partial
from typing import NamedTuple

import numpy as np

from latentia.data.table import Table
from latentia.inference.factor.uncertainty import Uncertainty
from latentia.inference.ordinal.climbing import Climber, Height
from latentia.models.factor.paths import Paths
from latentia.models.factor.reduction import JITTER, low_rank
from latentia.models.ordinal.cuts import Responses, edges_of, has_cut
from latentia.models.ordinal.grid import Grid, features
from latentia.runtime import map_in_threads, single_threaded_blas, slices

# In the log-likelihood of a row: how far a grid shifted by half a step may differ.
GRID_TOLERANCE = 1e-5
_MOST_GRIDS, _STEP, _NUMBERS_A_BLOCK = 4, 1e-5, 2**19


class Fitted(NamedTuple):
    point: np.ndarray  # of the path model
    thresholds: np.ndarray
    converged: bool
    uncertainty: Uncertainty
    log_likelihood: float
    grid_error: float  # in the log-likelihood


def integrated_factors(paths: Paths) -> int:
    """Higher-order factors are not integrated over, and each residual covariance's column is."""
    return int(paths.free.any(axis=0).sum()) + len(paths.linked)


def distinct_rows(rows: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each of `rows` once, with its total weight."""
    keys = np.ascontiguousarray(rows + 0.0).view(f"V{8 * rows.shape[1]}").ravel()
    _, first, which = np.unique(keys, return_index=True, return_inverse=True)
    return rows[first], np.bincount(which, weights)


def maximise(climber: Climber, table: Table, max_iter: int) -> Fitted:
    """The grid follows the slopes, so it is laid anew until they no longer outgrow it."""
    likelihood, point = (
        _Likelihood(climber, table),
        np.append(climber.start, climber.pairs.thresholds),
    )
    with single_threaded_blas():
        for _ in range(_MOST_GRIDS):
            height = partial(likelihood.height, likelihood.grid(point))
            summit, converged = climber.climb(height, point, max_iter)
            point = summit.point
            checks = [likelihood.height(likelihood.grid(point, x), point) for x in (0.0, 0.5)]
            exact, shifted = (np.nan if found is None else found[0] for found in checks)
            if abs(exact - summit.height) < GRID_TOLERANCE:
                break
        point = climber.turned(point)
        found = likelihood.height(likelihood.grid(point), point)
        information = found and found[1](True)[1]
    assert information is not None
    n, error = climber.pairs.n, max(abs(exact - shifted) / 2, abs(exact - summit.height))
    uncertainty = climber.uncertainty(point, climber.inverse(n * information, point))
    total = n * exact - likelihood.log_scale
    thresholds = point[climber.size :]
    return Fitted(climber.full(point), thresholds, converged, uncertainty, total, n * error)


class _Likelihood:
    """Of standardised continuous columns. Its information is the rows' squared scores."""

    def __init__(self, climber: Climber, table: Table) -> None:
        self.climber, pairs = climber, climber.pairs
        self.sizes, self.log_scale = pairs.items.sizes, pairs.together.diagonal() @ np.log(pairs.sd)
        self.rows, counts = distinct_rows(pairs.standard(table), table.counts)
        self.shares = counts / pairs.n

    def responses(self, points: np.ndarray) -> Responses:
        paths, pairs = self.climber.paths, self.climber.pairs
        at, direct = paths.matrices(self.climber.full(points)), np.flatnonzero(paths.free.any(0))
        wide, noise, _ = low_rank(paths, at, at.variances)
        among = at.factor_covariance[..., direct[:, None], direct] * (
            1 + JITTER * np.eye(len(direct))
        )
        parts = [
            at.loadings[..., direct] @ np.linalg.cholesky(among),
            wide[..., len(paths.factors) :],
        ]
        return Responses(
            (at.mean[..., 0, :] - pairs.mean) / pairs.sd,
            np.concatenate(parts, axis=-1)[..., 0, :, :] / pairs.sd[:, None],
            noise[..., 0, :] / pairs.sd**2,
            edges_of(points[..., self.climber.size :], self.sizes),
        )

    def grid(self, point: np.ndarray, offset: float = 0.0) -> Grid:
        at = self.responses(point)
        grid = Grid.suiting(np.asarray(at.loadings / at.noise[:, None] ** 0.5), offset)
        assert grid is not None
        return grid

    def height(self, grid: Grid, point: np.ndarray) -> Height[None] | None:
        at = self.responses(point)
        if (np.diff(at.edges)[:, :-1][has_cut(self.sizes)] <= 0).any():
            return None
        table = grid.table(at, self.sizes)
        blocks = slices(
            len(self.rows), _NUMBERS_A_BLOCK // max(len(grid.nodes), table[..., 0].size)
        )
        halves = [blocks[0::2], blocks[1::2]] if len(blocks) > 1 else [blocks]

        def summed(by_node: np.ndarray | None, some: list[slice]) -> list[np.ndarray]:
            """The height and each feature's expected count at each node; or the squared scores."""
            total = [np.zeros(()), np.zeros(())]
            for block in some:
                own, shares = np.asarray(features(self.rows[block], self.sizes)), self.shares[block]
                (logs, posterior), own = grid.posterior(own, table), own.reshape(len(own), -1)
                if by_node is None:
                    total = [total[0] + shares @ logs, total[1] + own.T * shares @ posterior]
                    continue
                scores = (posterior @ by_node.T).reshape(*own.shape, -1) * own[..., None]
                scores = scores.reshape(len(own), -1) @ chain.T * np.sqrt(shares)[:, None]
                total[0] = total[0] + scores.T @ scores
            return total

        height, expected = (
            np.sum(parts, axis=0) for parts in zip(*map_in_threads(partial(summed, None), halves))
        )
        chain = self._chain(point, table.shape[1])

        def slopes(fresh: bool) -> tuple[np.ndarray, np.ndarray | None]:
            by_node = grid.slopes(at, self.sizes).reshape(len(expected), -1, len(grid.nodes))
            gradient = chain @ np.matvec(by_node, expected).ravel()
            if not fresh:
                return gradient, None
            squares = map_in_threads(partial(summed, by_node.reshape(-1, len(grid.nodes))), halves)
            return gradient, np.sum([own[0] for own in squares], axis=0)

        return float(height), slopes, None

    def _chain(self, point: np.ndarray, k: int) -> np.ndarray:
        """(d, p k (r + 4)): the Jacobian of what `Grid.slopes` are in, by differences."""
        steps = _STEP * self.climber.units(point)
        # At a singular S, a step could leave the space.
        stuck = self.climber.on_boundary(point)[self.climber.scale.kept].any()
        steps *= 1e-3 if stuck else 1
        at = self.responses(point + np.concatenate([np.diag(steps), -np.diag(steps)]))
        edges = at.edges[..., np.arange(k + 1).clip(max=self.sizes.max())]
        parts = [*at.loadings.transpose(2, 0, 1), at.mean, at.noise]
        parts = [*(own[..., None] for own in parts), edges[..., :-1], edges[..., 1:]]
        above, below = np.stack(np.broadcast_arrays(*parts), axis=-1).reshape(2, len(point), -1)
        return (above - below) / (2 * steps[:, None])
