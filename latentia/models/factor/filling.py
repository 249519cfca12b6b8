"""Two ways to draw the missing cells of rows [X, any design, 1], for several chains at once.

Besides `rows`, pattern k of `observed` has `spare[k]` rows that are zero wherever they are seen:
what is left of its rows once a rotation has gathered their moments into the first few.
"""

from collections.abc import Iterable

import numpy as np

from latentia.linalg.lowrank import row_blocks
from latentia.linalg.small import back_substitute, factorise
from latentia.models.factor.estimate import Estimate
from latentia.models.factor.observation import Completed, Regress, Regressions

# With more of a column missing, filled cells hold its parameters nearly still.
_MOST_MISSING_TO_FILL_ONLY = 0.4
_RIDGE = 1e-13


def completed(blocks: Iterable[np.ndarray], m: int, k: int = 0) -> Completed:
    """From each chain's m filled rows, in blocks (chain, p + k + 1, some rows); k predict."""
    first = next(blocks := iter(blocks))
    if m <= first.shape[1]:
        return _split(first.mT, k)
    return from_products(sum((block @ block.mT for block in blocks), first @ first.mT), k)


class CellByCell:
    """A missing cell given the rest of its row has the variance 1 / P_jj, for the precision P.

    Each costs about p operations, and the cross-products are corrected by its change alone.
    """

    def __init__(
        self,
        rows: np.ndarray,
        rest: np.ndarray,
        missing: np.ndarray,
        known: np.ndarray,
        chains: int,
    ) -> None:
        """`rest` is [any design, 1], and `missing` covers the spare rows too.

        Every chain reads the same `rows`, and keeps only its own missing cells.
        """
        self._rows, self._rest, self._blocks = rows, rest, []
        p, width = missing.shape[1], known.shape[1]
        for some in row_blocks(missing.shape):
            column, row = (found.astype(np.int32) for found in missing[some].T.nonzero())
            gaps = np.split(row, np.searchsorted(column, np.arange(1, p)))
            self._blocks.append((some, gaps, row * width + column, np.zeros((chains, len(row)))))
        across = rows.T @ rest
        own = np.block([[rows.T @ rows, across], [across.T, rest.T @ rest]])
        self._products = np.tile(known.T @ known + own, (chains, 1, 1))

    def draw(self, state: Estimate, rng: np.random.Generator) -> Completed:
        loadings, identity = state.uncorrelated, np.eye(state.mean.shape[1])
        precision = np.linalg.inv(loadings @ loadings.mT + state.noise[:, None] * identity)
        diagonal = np.linalg.diagonal(precision)[..., None]
        # A row times line j of this is the step from cell j to its conditional mean.
        to_mean = np.concatenate([-precision, precision @ state.effects], 2) / diagonal
        spread = diagonal**-0.5
        for some, by_column, places, values in self._blocks:
            given, p = self._rows[some], len(identity)
            rows = np.zeros((len(values), some.stop - some.start, self._products.shape[1]))
            rows[:, : len(given), :p], rows[:, : len(given), p:] = given, self._rest[some]
            cells = rows.reshape(len(values), -1)
            cells[:, places] = values
            for j in np.flatnonzero(list(map(len, by_column))):
                block = rows.take(gaps := by_column[j], axis=1)
                change = rng.standard_normal((len(block), len(gaps)))
                change *= spread[:, j]
                change += (block @ to_mean[:, j, :, None])[..., 0]
                rows[:, gaps, j] = block[:, :, j] + change
                moved = (change[:, None] @ block)[:, 0]
                moved[:, j] += np.vecdot(change, change) / 2
                self._products[:, j] += moved
                self._products[:, :, j] += moved
            values[:] = cells.take(places, axis=1)
        return from_products(self._products, self._rest.shape[1] - 1)


class ThroughFactors:
    """Draw each row's factors given its observed cells, and then its gaps given those.

    A pattern's spare rows hold only noise, so one triangular Wishart factor stands for them all.
    """

    def __init__(
        self, rows: np.ndarray, seen: np.ndarray, observed: np.ndarray, spare: np.ndarray, q: int
    ) -> None:
        self._counts = seen.sum(axis=0) + spare @ observed
        self._regresses = self._counts.min() < (1 - _MOST_MISSING_TO_FILL_ONLY) * (
            len(rows) + spare.sum()
        )
        random = [np.column_stack([np.ones((len(seen), q), bool), seen == 0])]
        diagonal, degrees, masks = [np.zeros_like(random[0])], [np.zeros(0)], [seen]
        for own, count in zip(observed[spare > 0], spare[spare > 0]):
            places = np.append(np.ones(q, bool), own == 0)
            ahead = np.cumsum(places) - 1 - np.arange(min(count, places.sum()))[:, None]
            random.append(places & (ahead > 0))
            diagonal.append(places & (ahead == 0))
            degrees.append(count - np.arange(len(ahead)))
            masks.append(np.tile(own, (len(ahead), 1)))
        # Rows lie along the last axis from here on.
        self._seen = np.ascontiguousarray(np.vstack(masks).T, float)
        self._unseen = 1 - self._seen
        self._columns = np.zeros((rows.shape[1], self._seen.shape[1]))
        self._columns[:, : len(rows)] = rows.T
        self._random = np.flatnonzero(np.vstack(random).T)
        row, place = np.vstack(diagonal).nonzero()
        self._diagonal, self._degrees = place * self._seen.shape[1] + row, np.concatenate(degrees)

    def condition(self, state: Estimate) -> np.ndarray:
        """`small.factorise` of each row's law of uncorrelated factors, (q, q + 1, chain, m)."""
        loadings = state.uncorrelated.transpose(2, 0, 1)
        (q, chains, p), weighted = loadings.shape, loadings / state.noise
        with_mean = np.concatenate([loadings, -state.mean[None]])
        systems = (weighted[:, None] * with_mean).reshape(-1, p) @ self._seen
        systems = systems.reshape(q, q + 1, chains, self._seen.shape[1])
        systems[:, q] *= self._columns[-1]
        if state.coefficients.size:
            systems[:, q] += (weighted.swapaxes(0, 1) @ self._less_effects(state)).swapaxes(0, 1)
        else:
            pulls = weighted.reshape(-1, p) @ self._columns[:p]
            systems[:, q] += pulls.reshape(systems[:, q].shape)
        systems[range(q), range(q)] += 1
        factorise(systems)
        return systems

    def distances(self, state: Estimate, systems: np.ndarray) -> np.ndarray:
        """(chain, m): squared Mahalanobis distances, for rows that stand for themselves."""
        values, weights = self._columns[:-1], 1 / state.noise
        if state.coefficients.size:
            values = self._less_effects(state)
            total = np.vecmat(weights, values**2) - 2 * np.vecmat(weights * state.mean, values)
        else:
            total = weights @ values**2 - 2 * (weights * state.mean) @ values
        total += (weights * state.mean**2) @ self._seen
        return np.maximum(total - (systems[:, -1] ** 2).sum(axis=0), 0)

    def fill(
        self,
        state: Estimate,
        systems: np.ndarray,
        roots: np.ndarray | None,
        rng: np.random.Generator,
        regress: Regress,
    ) -> tuple[Estimate, Completed]:
        """Each row is first multiplied by its one of `roots` (chain, m), to make it Gaussian."""
        (chains, p, q), m = state.loadings.shape, self._seen.shape[1]
        normals = np.zeros((chains, (q + p) * m))
        normals[:, self._random] = rng.standard_normal((chains, len(self._random)))
        normals[:, self._diagonal] = np.sqrt(
            rng.chisquare(self._degrees, (chains, len(self._degrees)))
        )
        normals = normals.reshape(chains, q + p, m)
        columns = self._columns * (np.ones((chains, 1, 1)) if roots is None else roots[:, None])
        pull = systems[:, q] if roots is None else systems[:, q] * roots
        scores = back_substitute(systems, pull + normals[:, :q].transpose(1, 0, 2))
        u = np.concatenate([state.root @ scores.transpose(1, 0, 2), columns[:, p:]], axis=1)
        if self._regresses:
            state = regress(state, self._regressions(columns[:, :p], u))
        gaps = np.concatenate([state.loadings, state.effects], axis=2) @ u
        gaps *= self._unseen
        gaps += np.sqrt(state.noise)[..., None] * normals[:, q:]
        columns[:, :p] += gaps
        return state, completed([columns], m, columns.shape[1] - p - 1)

    def _less_effects(self, state: Estimate) -> np.ndarray:
        """(chain, p, m): the observed cells, less what the design adds to them."""
        p = len(self._seen)
        return self._columns[:p] - state.coefficients @ self._columns[p:-1] * self._seen

    def _regressions(self, values: np.ndarray, u: np.ndarray) -> Regressions:
        chains, size, m = u.shape
        products = self._seen @ (u[:, :, None] * u[:, None]).reshape(chains, size**2, m).mT
        return Regressions(
            products.reshape(chains, -1, size, size),
            values @ u.mT,
            np.vecdot(values, values),
            np.tile(self._counts, (chains, 1)),
        )


def from_products(products: np.ndarray, k: int = 0) -> Completed:
    # The ridge, far below any sampling error, lets dependent and constant columns through.
    ridge = _RIDGE * np.linalg.diagonal(products)[:, None] + 1e-300
    root = np.linalg.cholesky(products + ridge * np.eye(products.shape[1])).mT
    return _split(root, k)


def _split(rows: np.ndarray, k: int) -> Completed:
    design = rows[..., -1 - k : -1] if k else None
    return Completed(rows[..., : -1 - k], rows[..., -1], design=design)
