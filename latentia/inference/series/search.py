"""Maximum likelihood of a series from several starts, and the estimate's sampling error.

A point holds the mean, the loadings, each noise's innovation sd, and the partials. The variance is
the floor plus that sd squared, so a Heywood case is an ordinary peak at 0 and no boundary.
"""

from collections.abc import Callable
from itertools import combinations
from typing import NamedTuple

import numpy as np

from latentia.errors import FitError
from latentia.inference.factor.search import DEFAULT_FLOOR, quick_optimum
from latentia.inference.series.problem import SeriesProblem
from latentia.linalg.arrays import Arrays
from latentia.linalg.bfgs import Peaks, ascend
from latentia.models.series import autoregression as ar
from latentia.models.series.process import Free
from latentia.models.series.smoothing import Series
from latentia.runtime import single_threaded_blas

NEARBY = 0.01  # in standard errors
_STARTS, _CELLS_FOR_ONE_START, _CLEAR_GAP = 8, 20_000, 2.0
_LEAST_FIRST_NOISE, _SMALL_NOISE, _STRONG_PARTIAL = 0.05, 0.1, 1.8
_SAME_HEIGHT, _TOLERANCE = 1e-3, 2e-9  # in log-likelihood; the latter for each cell
_DIFFERENCE_STEP, _SINGULAR = 1e-5, 1e-8


class Optima(NamedTuple):
    """Where each start ended, from the best down, in standard units."""

    free: Free
    log_likelihoods: np.ndarray
    converged: bool  # the best
    heywood: np.ndarray  # (p,), of the best


class Likelihood:
    """The log-likelihood of a `Series` as a function of points (k, d)."""

    def __init__(self, series: Series) -> None:
        (_, p, q), (m, r) = series.shape, series.orders
        self._series, self._shapes = series, [(p,), (p, q), (p,), (m, q, q), (p, r)]
        ends = np.cumsum([np.prod(shape, dtype=int) for shape in self._shapes])
        self._parts = list(map(slice, [0, *ends], ends))

    def __call__(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        free, sds = self.free(points), points[:, self._parts[2]]
        process, pull_back = free.process()
        heights, slopes = self._series.with_gradient(process)
        by = pull_back(slopes)
        by_partials = by.noise_partials + 2 * by.noise_variances[..., None] * np.tanh(
            free.noise_partials
        )
        by_sds = 2 * by.noise_variances * sds / (DEFAULT_FLOOR + sds**2)
        return heights, _joined(by._replace(noise_variances=by_sds, noise_partials=by_partials))

    def free(self, points: np.ndarray) -> Free:
        free = self._split(points)
        variances = (DEFAULT_FLOOR + free.noise_variances**2) * _persistence(free)
        return free._replace(noise_variances=variances)

    def points(self, free: Free) -> np.ndarray:
        squares = free.noise_variances / _persistence(free) - DEFAULT_FLOOR
        return _joined(free._replace(noise_variances=np.sqrt(squares.clip(0))))

    def is_at_floor(self, point: np.ndarray) -> np.ndarray:
        return point[self._parts[2]] ** 2 < 10 * DEFAULT_FLOOR

    def guess(self, points: np.ndarray, slopes: np.ndarray) -> np.ndarray:
        """`slopes` times a rough covariance of the estimates, for `ascend`.

        It is that of regressions on known factors, plus what the factors' own mean and covariance
        vary by.
        """
        at, by, (n, _, q) = self._split(points), self._split(slopes), self._series.shape
        loadings, noise = at.loadings, np.maximum(at.noise_variances**2, _LEAST_FIRST_NOISE)
        own = np.tanh(at.noise_partials[..., :1].sum(axis=-1)).clip(-0.95, 0.95)
        common = np.tanh(np.einsum("kmaa->k", at.factor_partials[:, :1]) / max(q, 1))
        common = common.clip(-0.95, 0.95)[:, None]
        mean = noise / (1 - own) ** 2 * by.mean
        mean += (1 + common) / (1 - common) * np.matvec(loadings, np.vecmat(by.mean, loadings))
        effects = (noise / (1 + own**2 - 2 * own * common))[..., None] * by.loadings
        spread = ((1 + common**2) / (1 - common**2))[..., None] / 2
        effects += spread * loadings @ (loadings.mT @ by.loadings)
        factors = by.factor_partials / (1 - common**2)[..., None, None]
        partials = by.noise_partials / (1 - own**2)[..., None]
        return _joined(Free(mean, effects, noise * by.noise_variances, factors, partials)) / n

    def _split(self, points: np.ndarray) -> Free:
        pairs = zip(self._parts, self._shapes)
        return Free(*(points[:, part].reshape(len(points), *shape) for part, shape in pairs))


def maximise(problem: SeriesProblem, n_starts: int | None, max_iter: int, seed: int) -> Optima:
    """Unless told how many starts, a large series with clear factors that converges has one."""
    likelihood, q = Likelihood(problem.series), problem.structure.q
    values = np.linalg.svd(problem.data.rough_root[0], compute_uv=False) ** 2
    is_clear = q < len(values) and values[q - 1] > _CLEAR_GAP * values[q]
    tolerance = _TOLERANCE * problem.values.size
    is_easy = not q or (is_clear and problem.values.size > _CELLS_FOR_ONE_START)
    with single_threaded_blas(), np.errstate(all="ignore"):
        for count in [n_starts] if n_starts else [1] * int(is_easy) + [_STARTS]:
            starts = likelihood.points(_starts(problem, count, np.random.default_rng(seed)))
            peaks = _ranked(ascend(likelihood, likelihood.guess, starts, max_iter, tolerance))
            if peaks.converged[0] and not likelihood.is_at_floor(peaks.points[0]).any():
                break
        others = _other_noises(likelihood.free(peaks.points[:1]))
        if n_starts is None and len(others.mean):
            starts = np.vstack([peaks.points[:1], likelihood.points(others)])
            more = ascend(likelihood, likelihood.guess, starts, max_iter, tolerance)
            peaks = _ranked(Peaks(*(np.concatenate([a[1:], b]) for a, b in zip(peaks, more))))
    if not np.isfinite(peaks.heights[0]):
        raise FitError("The likelihood is not finite at any start. Try fewer factors or lags.")
    heywood = likelihood.is_at_floor(peaks.points[0])
    return Optima(likelihood.free(peaks.points), peaks.heights, bool(peaks.converged[0]), heywood)


def nearby(series: Series, estimate: Arrays) -> Arrays | None:
    """Uncorrelated draws `NEARBY` to one side of an `estimate` and then to the other.

    They lie along the axes of the observed information, and there are none if that is singular.
    A noise at its floor is held there.
    """
    likelihood = Likelihood(series)
    (point,) = likelihood.points(free := Free.of(estimate))
    is_held = likelihood.is_at_floor(point)[None]
    held = Free(*(0 * values for values in free))._replace(
        noise_variances=1.0 * is_held, noise_partials=is_held[..., None] + 0 * free.noise_partials
    )
    fixed = [np.eye(len(point))[_joined(held)[0] > 0], *_rotations(free)]
    steps = nearby_steps(lambda x: likelihood(x)[1], point, np.vstack(fixed), series.shape[0])
    return None if steps is None else likelihood.free(point + steps).reported()


def nearby_steps(
    gradients: Callable[[np.ndarray], np.ndarray], point: np.ndarray, fixed: np.ndarray, n: float
) -> np.ndarray | None:
    """Those of `nearby` from `point`, at right angles to the directions `fixed` (k, d)."""
    directions = np.linalg.svd(np.vstack([fixed, 0 * point]))[2][len(fixed) :]
    with single_threaded_blas(), np.errstate(all="ignore"):
        ahead, behind = (gradients(point + way * _DIFFERENCE_STEP * directions) for way in (1, -1))
    information = (behind - ahead) @ directions.T / (2 * _DIFFERENCE_STEP)
    values, axes = np.linalg.eigh(np.nan_to_num(information + information.T) / 2)
    if values[0] <= _SINGULAR * n:
        return None
    steps = NEARBY * (axes / np.sqrt(values)).T @ directions
    return np.vstack([steps, -steps])


def _ranked(peaks: Peaks) -> Peaks:
    order = np.argsort(-peaks.heights - _SAME_HEIGHT * peaks.converged)
    return Peaks(*(values[order] for values in peaks))


def _other_noises(best: Free) -> Free:
    """A small noise can be a slow drift or a zigzag, and each is a peak of its own."""
    variances, partials = best.noise_variances[0], best.noise_partials[0]
    tries = [
        (column, partial)
        for column in np.argsort(variances)[: 2 * bool(partials.size and best.loadings.size)]
        for partial in (-_STRONG_PARTIAL, _STRONG_PARTIAL)
        if variances[column] < _SMALL_NOISE and abs(partials[column, 0] - partial) > 1
    ]
    others = best.take(np.zeros(len(tries), int))
    for number, (column, partial) in enumerate(tries):
        others.noise_variances[number, column] = _SMALL_NOISE / 2
        others.noise_partials[number, column] = partial * np.eye(partials.shape[1])[0]
    return others


def _rotations(free: Free) -> list[np.ndarray]:
    """Each (1, d): the ways to move that change no density."""
    still, q, found = Free(*(0 * values for values in free)), free.loadings.shape[-1], []
    for a, b in combinations(range(q), 2):
        turn = np.zeros((q, q))
        turn[a, b], turn[b, a] = 1, -1
        partials = free.factor_partials @ turn - turn @ free.factor_partials
        found.append(
            _joined(still._replace(loadings=free.loadings @ turn, factor_partials=partials))
        )
    return found


def _starts(problem: SeriesProblem, count: int, rng: np.random.Generator) -> Free:
    """From scores: a static fit's, the most predictable components, and then random ones."""
    (root, n), structure = problem.data.rough_root, problem.structure
    cells, q = np.nan_to_num(problem.values), structure.q
    if q <= structure.most_factors():
        static = quick_optimum(structure, root, n, 1).estimate
        loadings = static.loadings + 0.01 * rng.standard_normal(static.loadings.shape)
        weights = [loadings / np.maximum(static.noise, _LEAST_FIRST_NOISE)[:, None]]
    else:
        weights = [np.linalg.svd(root)[2][:q].T]
    if count > 1:
        weights.append(np.linalg.svd(cells[1:].T @ cells[:-1])[0][:, :q])
    for number in range(2, count):
        normals = rng.standard_normal((structure.p, q))
        weights.append(root.T @ (root @ normals) if number % 2 else normals**3)
    return _regressed(problem, cells, np.array(weights))


def _regressed(problem: SeriesProblem, cells: np.ndarray, weights: np.ndarray) -> Free:
    """The parameters if the factors were `cells` @ `weights` (k, p, q)."""
    (m, r), seen, n = problem.orders, ~np.isnan(problem.values), len(cells)
    scores = np.linalg.qr(cells @ weights)[0] * np.sqrt(n)
    loadings = cells.T @ scores / seen.sum(axis=0)[:, None]
    residuals = ((cells - scores @ loadings.mT) * seen).mT[..., None]
    noise = _autocovariances(residuals, r) * n / seen.sum(axis=0)[:, None, None, None]
    noise[:, :, 0] += _LEAST_FIRST_NOISE
    return Free(
        np.zeros(loadings.shape[:2]),
        loadings,
        noise[..., 0, 0, 0],
        ar.partials_of(_autocovariances(scores, m)),
        ar.partials_of(noise / noise[:, :, :1])[..., 0, 0],
    )


def _autocovariances(values: np.ndarray, lags: int) -> np.ndarray:
    """(..., lags + 1, q, q), of `values` (..., n, q)."""
    n = values.shape[-2]
    products = [values[..., lag:, :].mT @ values[..., : n - lag, :] for lag in range(lags + 1)]
    return np.stack(products, axis=-3) / n


def _persistence(free: Free) -> np.ndarray:
    """(k, p): each noise's variance over that of its innovations."""
    return np.cosh(free.noise_partials).prod(axis=-1) ** 2


def _joined(free: Free) -> np.ndarray:
    return np.hstack([x.reshape(len(x), np.prod(x.shape[1:], dtype=int)) for x in free])
