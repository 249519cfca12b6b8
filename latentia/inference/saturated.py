"""The Gaussian with an unrestricted covariance, with or without gaps, on standardised columns."""

from typing import NamedTuple

import numpy as np
from scipy import linalg
from scipy.optimize import Bounds
from scipy.special import multigammaln

from latentia.errors import DataError, counted, listing
from latentia.inference.chains import Arrays, Chain
from latentia.inference.standardized import Standardized
from latentia.linalg.arrays import LOG_TWO_PI
from latentia.linalg.minimize import descend
from latentia.linalg.wishart import bartlett_factors
from latentia.models.factor.complete import Complete
from latentia.runtime import single_threaded_blas

_MOST_EM_STEPS, _MOST_STEPS = 60, 3_000
_TOLERANCE = 1e-7
_SINGULAR = 1e-10
_RIDGE, _NEAR_RIDGE = 1e-5, 1e-4  # as shares of the covariance that EM reached
_CHI_SQUARE_LEFT = 1e-4  # about what a search that ends on the ridge may still have had to gain
_LEAST_COEFFICIENT = 1e-3
_ROWS_A_COEFFICIENT = 2  # with fewer, the error of a regression outweighs its residual variance
# The conjugate prior: covariance ~ InverseWishart(p + 2, I), mean ~ N(0, covariance / weight).
PRIOR_MEAN_WEIGHT = 0.01


class Saturated(NamedTuple):
    mean: np.ndarray
    covariance: np.ndarray
    log_likelihood: float  # NaN if the search met no maximum
    converged: bool
    degenerate: tuple[int, ...] = ()  # the columns of a combination that is left with no variance


class Block(NamedTuple):
    """Rows that miss the same number of cells, so that their small systems stack."""

    rows: np.ndarray  # (m,)
    missing: np.ndarray  # (m, k), column positions
    covariances: np.ndarray  # (m, k, k), of the missing cells given the others


def complete_rows(
    values: np.ndarray, mean: np.ndarray, covariance: np.ndarray
) -> tuple[np.ndarray, np.ndarray, list[Block]]:
    """Rows with their NaN at the conditional mean, each row's log density, and the spreads.

    With K = Sigma^-1, the missing cells have covariance K_mm^-1 and mean -K_mm^-1 K_mo x_o.
    """
    root = np.linalg.cholesky(covariance)
    inverse = linalg.lapack.dtrtri(root, lower=1)[0]
    precision = inverse.T @ inverse
    gaps = np.isnan(values)
    centred, sizes = np.where(gaps, 0.0, values - mean), gaps.sum(axis=1)
    log_dets = 2 * np.log(root.diagonal()).sum() + (len(root) - sizes) * LOG_TWO_PI
    blocks = []
    for size in np.unique(sizes[sizes > 0]):
        rows = np.flatnonzero(sizes == size)
        missing = gaps[rows].nonzero()[1].reshape(len(rows), size)
        inner = precision[missing[:, :, None], missing[:, None, :]]
        pull = np.take_along_axis(centred[rows] @ precision, missing, axis=1)
        blocks.append(Block(rows, missing, np.linalg.inv(inner)))
        centred[rows[:, None], missing] = -np.matvec(blocks[-1].covariances, pull)
        log_dets[rows] += np.linalg.slogdet(inner)[1]
    densities = -0.5 * (log_dets + (centred @ precision * centred).sum(axis=1))
    return np.where(gaps, mean + centred, values), densities, blocks


def draw_gaps(
    values: np.ndarray, mean: np.ndarray, covariance: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """`values` with its NaN drawn given each row's other cells."""
    # A fresh row plus the conditional mean of the difference from it has the conditional law.
    fresh = mean + rng.standard_normal(values.shape) @ np.linalg.cholesky(covariance).T
    gaps = np.isnan(values)
    partial = ~gaps.all(axis=1)
    fresh[partial] += complete_rows((values - fresh)[partial], 0 * mean, covariance)[0]
    return np.where(gaps, fresh, values)


def fit_saturated(data: Standardized) -> Saturated:
    """Maximum likelihood: the sample moments or, with gaps, EM and then L-BFGS.

    With gaps the likelihood is unbounded once some k columns are together in 1 to k rows. Most such
    tables still have a local maximum, which is the consistent estimate. Where the search meets
    none, the covariance is the pairwise one and the log-likelihood is NaN.
    """
    rows = _Rows(data.summary, *_incomplete(data))
    mean, root = np.zeros(data.p), data.rough_root[0]
    with single_threaded_blas():
        if not data.has_gaps:
            return _at(rows, mean, root.T @ root, converged=True)
        found = _maximise(rows, mean, root.T @ root)
    if found.converged or not found.degenerate:
        return found
    return Saturated(mean, root.T @ root, np.nan, False, found.degenerate)


def sample_covariance(data: Standardized, found: Saturated) -> np.ndarray:
    """(p, p), standardised: the maximum `found`, unless there is none or it fits noise.

    It does so if it is singular, or if it regresses a column that most rows lack on about as many
    others as that has values. The gaps are then filled, in expectation, under the fit to the rows
    and one more of independent columns: a ridge prior, under which there is always a maximum.
    """
    is_thin = data.counts.min() < min(_ROWS_A_COEFFICIENT * (data.p + 1), data.n / 2)
    if not data.has_gaps or (found.converged and not found.degenerate and not is_thin):
        return found.covariance
    rows = _Rows(data.summary, *_incomplete(data))
    with single_threaded_blas():
        steadied = _maximise(rows.with_independent_row(), np.zeros(data.p), np.eye(data.p))
        return rows.expect(steadied.mean, steadied.covariance)[2]


def why_no_maximum(data: Standardized, found: Saturated, invertible: bool = False) -> str | None:
    """A clause that says why `found` is no maximum; with `invertible`, no invertible one."""
    if len(apart := np.argwhere(data.pair_counts() == 0)):
        return f"columns {listing(data.columns.where(apart[0]))} are never observed together"
    if found.converged and not (invertible and found.degenerate):
        return None
    if not found.degenerate:
        return "the search for its maximum did not settle, since so many cells are missing"
    names, size = listing(data.columns.where(list(found.degenerate))), len(found.degenerate)
    together = _rows_with_all(data, found.degenerate)
    if together > size:
        return f"columns {names} are linearly dependent"
    if not together:
        return f"no row has all of columns {names}, and they fit best as linearly dependent"
    reason = f"the {size} columns {names} are together in only {counted(together, 'row')}"
    thinnest = min(found.degenerate, key=lambda column: data.counts[column])
    if data.counts[thinnest] <= min(size, data.n / 2):
        values = counted(round(data.counts[thinnest]), "value")
        reason += f" (column {listing(data.columns.where([thinnest]))} has {values})"
    return f"{reason}, which leaves their likelihood with no maximum"


def has_dependent_columns(data: Standardized, found: Saturated) -> bool:
    """Whether some columns lie on a plane in more rows than any columns would."""
    return 0 < len(found.degenerate) < _rows_with_all(data, found.degenerate)


def _rows_with_all(data: Standardized, columns: tuple[int, ...]) -> int:
    if data.table is None:
        return round(data.n)
    return int((~np.isnan(data.table.values[:, list(columns)])).all(axis=1).sum())


class _Rows(NamedTuple):
    complete: Complete
    incomplete: np.ndarray  # (m, p)
    weights: np.ndarray  # (m,)

    @property
    def n(self) -> float:
        return float(self.complete.n + self.weights.sum())

    def with_independent_row(self) -> "_Rows":
        """With a weight of 1 on the moments of N(0, I), which bounds the likelihood."""
        (n, rows, ones), p = self.complete[:3], self.incomplete.shape[1]
        rows = np.vstack([rows, np.eye(p + 1, p)])
        ones = np.concatenate([ones, np.zeros(p), [1.0]])
        return self._replace(complete=Complete(n + 1, rows, ones))

    def moments(self, filled: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the scatter, with `filled` in place of the incomplete rows."""
        roots = np.sqrt(self.weights)
        rows = np.vstack([self.complete.rows, filled * roots[:, None]])
        ones = np.append(self.complete.ones, roots)
        mean = ones @ rows / self.n
        centred = rows - np.outer(ones, mean)
        return mean, centred.T @ centred

    def expect(
        self, mean: np.ndarray, covariance: np.ndarray
    ) -> tuple[float, np.ndarray, np.ndarray]:
        """The log-likelihood, and the rows' expected mean and covariance: a step of EM."""
        p, root = len(mean), np.linalg.cholesky(covariance)
        filled, densities, blocks = complete_rows(self.incomplete, mean, covariance)
        expected_mean, scatter = self.moments(filled)
        for own, missing, covariances in blocks:
            cells = (missing[:, :, None] * p + missing[:, None, :]).ravel()
            weighted = covariances * self.weights[own, None, None]
            scatter += np.bincount(cells, weighted.ravel(), p**2).reshape(p, p)
        centred = self.complete.rows - np.outer(self.complete.ones, mean)
        constant = 2 * np.log(root.diagonal()).sum() + p * LOG_TWO_PI
        deviance = self.complete.n * constant + (np.linalg.solve(root, centred.T) ** 2).sum()
        return float(densities @ self.weights - deviance / 2), expected_mean, scatter / self.n


def _at(rows: _Rows, mean: np.ndarray, covariance: np.ndarray, converged: bool) -> Saturated:
    if _is_singular(covariance):
        return Saturated(mean, covariance, np.nan, False, _degenerate_columns(covariance))
    return Saturated(mean, covariance, rows.expect(mean, covariance)[0], converged)


def _is_singular(covariance: np.ndarray) -> bool:
    return bool(np.linalg.eigvalsh(covariance)[0] < _SINGULAR)


def _degenerate_columns(covariance: np.ndarray) -> tuple[int, ...]:
    """The columns in the combination that varies least."""
    sizes = np.abs(np.linalg.eigh(covariance)[1][:, 0])
    return tuple(np.flatnonzero(sizes > _LEAST_COEFFICIENT * sizes.max()).tolist())


def _maximise(rows: _Rows, mean: np.ndarray, covariance: np.ndarray) -> Saturated:
    for _ in range(_MOST_EM_STEPS):
        if _is_singular(covariance):
            break
        _, new_mean, new_covariance = rows.expect(mean, covariance)
        # Relative to the covariance, or a variance on its way to zero would pass for settled.
        change = np.linalg.solve(covariance, new_covariance - covariance)
        size = np.vdot(change, change.T) + np.abs(new_mean - mean).max() ** 2
        mean, covariance = new_mean, new_covariance
        if size < _TOLERANCE**2:
            return _at(rows, mean, covariance, converged=True)
    if _is_singular(covariance):
        return _at(rows, mean, covariance, converged=False)
    return _by_gradient(rows, mean, covariance)


def _by_gradient(rows: _Rows, start: np.ndarray, covariance: np.ndarray) -> Saturated:
    """L-BFGS over mean = start + R d and covariance = R (M M' + ridge I) R', with M triangular.

    EM crawls where a column is thinly observed, and where the maximum is a singular covariance.
    R is the Cholesky factor of `covariance` with the fullest columns first, so that row j of d and
    M moves the regression of column j on those before it. It is scaled by that column's count.
    """
    p = len(start)
    counts = rows.complete.n + rows.weights @ ~np.isnan(rows.incomplete)
    order, lower = np.argsort(-counts, kind="stable"), np.tril_indices(p)
    root = np.linalg.cholesky(covariance[np.ix_(order, order)])[np.argsort(order)]
    whitening, steps = np.linalg.inv(root), np.sqrt(rows.n / counts[order])
    units = np.append(steps, steps[lower[0]])
    # What the log-likelihood gains as the log of the ridge falls: half of the weight of the rows
    # on a plane if it is unbounded, and otherwise next to nothing.
    unbounded, gain = rows.weights.min(initial=1.0) / 4, 0.0

    def parameters(point: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        moves, factor = point * units, np.eye(p)
        factor[lower] += moves[p:]
        return start + root @ moves[:p], factor, factor @ factor.T + _RIDGE * np.eye(p)

    def objective(point: np.ndarray) -> tuple[float, np.ndarray]:
        nonlocal gain
        mean, factor, inner = parameters(point)
        value, expected_mean, expected = rows.expect(mean, root @ inner @ root.T)
        # Fisher's identity: the gradient is that of the expected complete rows.
        missed, precision = whitening @ (expected_mean - mean), np.linalg.inv(inner)
        excess = whitening @ expected @ whitening.T + np.outer(missed, missed) - inner
        by_inner = precision @ excess @ precision
        gain = -rows.n / 2 * _RIDGE * by_inner.trace()
        gradient = np.append(precision @ missed, (by_inner @ factor)[lower])
        return -2 * value / rows.n, -2 * gradient * units

    def moments(point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        mean, _, inner = parameters(point)
        return mean, root @ inner @ root.T

    def diverges(point: np.ndarray) -> bool:
        return gain > unbounded or _is_singular(moments(point)[1])

    point = np.zeros(len(units))
    try:
        point, _, converged = descend(objective, point, Bounds(), _MOST_STEPS, stop=diverges)
        gradient = objective(point)[1]
    except np.linalg.LinAlgError:  # a step to where rounding leaves no positive variance
        return Saturated(start, covariance, np.nan, False, _degenerate_columns(covariance))
    if is_on_ridge := np.linalg.eigvalsh(parameters(point)[2])[0] < _NEAR_RIDGE:
        # There rounding alone can exceed the gradient's tolerance.
        converged |= bool(rows.n * gradient @ gradient < _CHI_SQUARE_LEFT)
    found = _at(rows, *moments(point), converged=converged and not diverges(point))
    if is_on_ridge or diverges(point):
        return found._replace(degenerate=_degenerate_columns(found.covariance))
    return found


def posterior_chain(
    data: Standardized, rng: np.random.Generator, start: tuple[np.ndarray, np.ndarray] | None = None
) -> Chain:
    """Exact, independent draws for complete data; with gaps, a Gibbs sampler over them.

    That begins at `start`, a standardised mean and covariance, or else at random.
    """
    rows, weights = _incomplete(data)
    incomplete = np.repeat(rows, weights.astype(int), 0)
    if start is None:
        start = rng.standard_normal(data.p), np.eye(data.p) * rng.uniform(0.5, 2, data.p)
    mean, covariance = start
    every = _Rows(data.summary, incomplete, np.ones(len(incomplete)))
    count = 1 if data.has_gaps else max(1, 2**16 // data.p**2)
    while True:
        filled = draw_gaps(incomplete, mean, covariance, rng)
        average, scatter = every.moments(filled)
        block = conjugate_draws(data.n, average, scatter, count, rng)
        mean, covariance = block["mean"][-1], block["covariance"][-1]
        yield block


def log_priors(center: np.ndarray, scale: np.ndarray, arrays: Arrays) -> Arrays:
    """`LogPriors`, for columns with these means and standard deviations."""
    mean = (arrays["mean"][0] - center) / scale
    precision = np.linalg.inv(arrays["covariance"][0] / np.outer(scale, scale))
    log_det = np.linalg.slogdet(precision).logabsdet
    distances = PRIOR_MEAN_WEIGHT * np.vecdot(mean, np.matvec(precision, mean))
    of_covariance = (2 * len(scale) + 3) * log_det - np.linalg.trace(precision)
    return {"mean": (log_det - distances) / 2, "covariance": of_covariance / 2}


def conjugate_draws(
    n: float, average: np.ndarray, scatter: np.ndarray, count: int, rng: np.random.Generator
) -> Arrays:
    """From the posterior given n complete rows; with n = 0, from the prior."""
    p, weight = len(average), n + PRIOR_MEAN_WEIGHT
    scatter = scatter + np.eye(p) + np.outer(average, average) * n * PRIOR_MEAN_WEIGHT / weight
    factors = bartlett_factors(rng, n + p + 2, p, count)
    roots = np.linalg.solve(factors, np.linalg.cholesky(scatter).T).mT
    errors = np.matvec(roots, rng.standard_normal((count, p)))
    return {"mean": average * n / weight + errors / np.sqrt(weight), "covariance": roots @ roots.mT}


def log_evidence(data: Standardized, prior_scale: float = 1.0) -> float:
    """log p(standardised rows), all complete, if the prior's scale matrix is `prior_scale`^2 I."""
    n, p, weight = data.n, data.p, data.n + PRIOR_MEAN_WEIGHT
    average, scatter = _Rows(data.summary, *_incomplete(data)).moments(np.zeros((0, p)))
    scatter += np.outer(average, average) * n * PRIOR_MEAN_WEIGHT / weight
    log_det = np.linalg.slogdet(scatter + prior_scale**2 * np.eye(p)).logabsdet
    before = multigammaln((p + 2) / 2, p) - (p + 2) * p * np.log(prior_scale)
    after = multigammaln((n + p + 2) / 2, p) - (n + p + 2) / 2 * log_det
    return float(after - before + p / 2 * (np.log(PRIOR_MEAN_WEIGHT / weight) - n * np.log(np.pi)))


def _incomplete(data: Standardized) -> tuple[np.ndarray, np.ndarray]:
    if data.stream is not None:
        raise DataError(
            "A full covariance needs the table in memory if cells are missing. Load it, or a "
            "sample of it."
        )
    return data.standard(data.incomplete), data.incomplete.counts
