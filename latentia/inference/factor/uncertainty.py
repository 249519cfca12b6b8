"""At a path model's optimum: the estimates' covariance, robust scalings, and score tests."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import combinations, product

import numpy as np

from latentia.inference.factor.scoring import Problem
from latentia.inference.saturated import Saturated
from latentia.inference.standardized import Standardized
from latentia.linalg.arrays import Array, Arrays
from latentia.linalg.lowrank import find_patterns
from latentia.models.factor.information import SINGULAR
from latentia.models.factor.paths import Jacobian, Paths, Term
from latentia.models.factor.reduction import reported
from latentia.runtime import blas_threads_for, require_memory, slices

_STEP = 1e-5
_REDUNDANT = 1e-8  # the share of a term's information that the free parameters leave


@dataclass(frozen=True, eq=False)
class Uncertainty:
    covariance: np.ndarray | None  # (d, d); None if the information is singular
    on_boundary: np.ndarray  # (d,)
    # tr(H^-1 B), for the curvature H and the rows' squared scores B. None unless robust.
    trace: float | None = None
    sampled: bool = False  # whether the weights are sampling weights, and not counts

    @classmethod
    def at(
        cls, problem: Problem, point: np.ndarray, robust: bool = False, sampled: bool = False
    ) -> "Uncertainty":
        """Complete Gaussian rows use the expected information, and all else the observed one."""
        paths, stuck = problem.paths, problem.on_boundary(point)
        with blas_threads_for(paths.size):
            if problem.data.is_summarised and not robust:
                matrix = paths.information(point, problem.likelihood.sizes)
            else:
                matrix = _observed(problem, point)
            inverse = _inverse(matrix, np.ones_like(stuck))
            if inverse is None and stuck.any():
                inverse = _inverse(matrix, ~stuck)
            if inverse is None or not robust:
                return cls(inverse, stuck, np.nan if robust else None, sampled)
            squares = np.zeros_like(inverse)
            for data, mean, covariance, own, slopes in zip(
                problem.groups,
                *paths.moments(point),
                paths.free_terms,
                paths.jacobians(point, paths.free_terms),
            ):
                block = _Rows(data, np.asarray(mean), np.asarray(covariance), sampled).squares(
                    slopes
                )
                squares += paths.summed(paths.summed(block, own).T, own)
            counted = (
                (paths.entries.col[paths.leaders] >= 0) | paths.has_means | problem.data.has_gaps
            )
            trace = (inverse * squares)[counted].sum()
            return cls(inverse @ squares @ inverse, stuck, float(trace), sampled)


def delta_errors(
    function: Callable[[np.ndarray], Array], point: np.ndarray, found: Uncertainty
) -> np.ndarray:
    """Standard errors of a `function` from points (k, d) to values (k, ...)."""
    if found.covariance is None:
        return np.full(function(point[None]).shape[1:], np.nan)
    # Steps stay well inside the space, even from a variance that is at its floor.
    sizes = np.where(found.on_boundary, 1e-3 * np.abs(point), np.sqrt(found.covariance.diagonal()))
    steps = (point + 1e-4 * sizes) - point
    change = np.asarray(function(point + np.diag(steps)) - function(point - np.diag(steps)))
    slopes = change.reshape(len(point), -1) / (2 * steps[:, None] + 1e-300)
    variances = (found.covariance @ slopes * slopes).sum(axis=0)
    return np.sqrt(np.maximum(variances, 0)).reshape(change.shape[1:])


def reported_errors(paths: Paths, point: np.ndarray, found: Uncertainty) -> Arrays | None:
    """Of one group's loadings, noise variances and factor correlations."""
    if found.covariance is None:
        return None
    errors, p = {}, paths.p
    for name in ("loadings", "noise_variances", "factor_correlations"):
        errors[name] = delta_errors(lambda at: reported(paths, at)[name][:, 0], point, found)  # noqa: B023
    stuck = np.abs(paths.residuals(1.0 * found.on_boundary) - paths.residuals(0 * point))[0] > 0
    errors["noise_variances"][stuck.diagonal()[:p]] = np.nan
    errors["factor_correlations"][stuck[p:, p:] & ~np.eye(len(paths.factors), dtype=bool)] = np.nan
    return errors


def reference_traces(
    data: Standardized, saturated: Saturated, sampled: bool, with_means: bool
) -> np.ndarray:
    """tr(H^-1 B) of one group's saturated model, and of its model of independent columns."""
    p, (row, col) = data.p, np.triu_indices(data.p)
    require_memory(
        8.0 * (p**4 + 5 * len(row) ** 2), f"Robust tests of {p:,} columns", "Use fewer columns."
    )
    mean = data.center + saturated.mean * data.scale
    rows = _Rows(data, mean, saturated.covariance * np.outer(data.scale, data.scale), sampled)
    own, none = np.diag(data.scale), np.zeros((p, len(row)))
    slopes = Jacobian(
        np.hstack([own[:, row], 0 * own]), np.hstack([own[:, col], 0 * own]), np.hstack([none, own])
    )
    with blas_threads_for(len(row)):
        shares = np.linalg.solve(rows.saturated_curvature(), rows.squares(slopes)).diagonal()
    assert data.table is not None
    cells = data.standard(data.table)
    terms = (cells**2 - 1) ** 2 / 2 + with_means * cells**2
    independent = rows.multiples @ np.nan_to_num(terms) @ (1 / data.counts)
    return np.array([shares[: None if with_means else len(row)].sum(), independent])


def modifications(problem: Problem, point: np.ndarray) -> list[tuple[Term, float, float]]:
    """Each fixed or absent term that could be freed, with its score statistic and its change."""
    paths, p = problem.paths, problem.paths.p
    columns, factors = range(p), range(p, p + len(paths.factors))
    order = list(dict.fromkeys(term.row for term in paths.terms if term.row in columns))
    regressed = {end for term in paths.terms if term.op == "~" for end in (term.row, term.col)}
    wanted = [
        *(Term("=~", j, k) for k, j in product(factors, order)),
        *(Term("~~", *pair) for own in (order, factors) for pair in combinations(own, 2)),
        *(Term("~", j, k) for j, k in product(sorted(regressed), repeat=2) if j != k),
    ]
    known = {(t.op == "~~", t.row, t.col) for t in paths.terms}
    known |= {(True, t.col, t.row) for t in paths.terms if t.op == "~~"}
    new = [
        replace(term, group=group, value=0.0)
        for group in range(paths.n_groups)
        for term in wanted
        if (term.op == "~~", term.row, term.col) not in known
    ]
    wider = replace(paths, terms=(*paths.terms, *new))
    fixed = np.flatnonzero(wider.entries.parameter < 0)
    found = []
    for block in slices(len(fixed), 500):
        gradient, information = _scores(problem, wider, point, fixed[block])
        found += [
            (wider.terms[place], slope**2 / left, slope / left)
            for place, slope, left in zip(fixed[block], gradient, information.diagonal())
            if left > 0
        ]
    return found


def strains(problem: Problem, point: np.ndarray) -> list[tuple[Term, float, int]]:
    """For each parameter that groups share, the score statistic of freeing it, and its df."""
    paths, (_, _, group, parameter, _, _) = problem.paths, problem.paths.entries
    copies = np.flatnonzero((parameter >= 0) & (group > group[paths.leaders[parameter]]))
    gradient, information = _scores(problem, paths, point, copies)
    found = []
    for number in np.unique(parameter[copies]):
        own = (parameter[copies] == number) & (information.diagonal() > 0)
        spread = np.sqrt(information.diagonal()[own])
        block = information[np.ix_(own, own)] / np.outer(spread, spread)
        change, _, rank, _ = np.linalg.lstsq(block, gradient[own] / spread, _REDUNDANT)
        if rank:
            statistic = float(change @ (gradient[own] / spread))
            found.append((paths.terms[paths.leaders[number]], statistic, int(rank)))
    return found


def _scores(
    problem: Problem, paths: Paths, point: np.ndarray, terms: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The gradient in some terms, and their expected information net of the free parameters."""
    group, slopes = paths.entries.group[terms], problem.slopes(point)
    apart = [terms[group == g] for g in range(paths.n_groups)]
    gradient, own = np.zeros(len(terms)), np.zeros((len(terms), len(terms)))
    free, mixed = np.zeros((paths.size, paths.size)), np.zeros((paths.size, len(terms)))
    pairs = zip(paths.jacobians(point, paths.free_terms), paths.jacobians(point, apart))
    for g, ((old, new), covariance) in enumerate(zip(pairs, paths.moments(point)[1])):
        at, numbers = group == g, paths.free_terms[g]
        gradient[at] = new.gradient(slopes.by_mean[g], slopes.by_covariance[g])
        for precision, n in zip(*_pattern_precisions(problem.groups[g], np.asarray(covariance))):
            free += n * paths.summed(paths.summed(old.information(precision), numbers).T, numbers)
            mixed[:, at] += n * paths.summed(old.information(precision, new), numbers)
            own[np.ix_(at, at)] += n * new.information(precision)
    inverse = _inverse(free, ~problem.on_boundary(point))
    if inverse is None:
        raise ValueError("Score tests need an information matrix that is not singular.")
    net = own - mixed.T @ inverse @ mixed
    return gradient, net * np.outer(*[net.diagonal() > _REDUNDANT * own.diagonal()] * 2)


def _pattern_precisions(
    data: Standardized, covariance: np.ndarray
) -> tuple[Sequence[np.ndarray], Sequence[float]]:
    precisions, sizes = [np.linalg.inv(covariance)], [data.complete.n_obs]
    if (patterns := find_patterns(data.incomplete.values)[1]) is not None:
        precisions += list(_marginal_precisions(covariance, np.asarray(patterns.observed)))
        sizes += list(np.bincount(patterns.of_row, data.incomplete.counts))
    return precisions, sizes


def _marginal_precisions(covariance: np.ndarray, observed: np.ndarray) -> np.ndarray:
    """(k, p, p): the inverse over each pattern's observed cells, and zero elsewhere."""
    both = observed[:, None] * observed[..., None]
    return np.linalg.inv(covariance * np.maximum(both, np.eye(len(covariance)))) * both


def _observed(problem: Problem, point: np.ndarray) -> np.ndarray:
    """Minus the Hessian, by differences of the gradient."""

    def slope(at: np.ndarray) -> np.ndarray:
        return problem.gradient(at, problem.slopes(at))

    steps = np.diag((point + _STEP * problem.units) - point)
    columns = np.array([(slope(point - h) - slope(point + h)) / (2 * h.max()) for h in steps])
    return (columns + columns.T).reshape(len(point), len(point)) / 2


def _inverse(matrix: np.ndarray, kept: np.ndarray) -> np.ndarray | None:
    """Of the `kept` rows and columns, with zeros in the others. None if that is singular."""
    block, inverse = matrix[np.ix_(kept, kept)], np.zeros_like(matrix)
    if not (block.diagonal() > 0).all():
        return None
    spread = np.sqrt(block.diagonal())
    values, axes = np.linalg.eigh(block / np.outer(spread, spread))
    if not (values > SINGULAR * values.max(initial=0)).all():
        return None
    inverse[np.ix_(kept, kept)] = (axes / values) @ axes.T / np.outer(spread, spread)
    return inverse


class _Rows:
    """Each Gaussian row's part in the derivatives, at some moments in the data's units."""

    def __init__(
        self, data: Standardized, mean: np.ndarray, covariance: np.ndarray, sampled: bool
    ) -> None:
        assert data.table is not None
        self.scale, self.weights = data.scale, data.table.counts
        self.multiples = self.weights ** (1 + sampled)
        centred, patterns = find_patterns((data.table.values - mean) / data.scale)
        observed = np.ones((1, data.p)) if patterns is None else np.asarray(patterns.observed)
        of_row = np.zeros(len(centred), int) if patterns is None else np.asarray(patterns.of_row)
        require_memory(40.0 * len(observed) * data.p**2, "Robust errors", "Use fewer rows.")
        standard = covariance / np.outer(data.scale, data.scale)
        self.precisions = _marginal_precisions(standard, observed)
        order = np.argsort(of_row, kind="stable")
        self.members = np.split(order, np.cumsum(np.bincount(of_row))[:-1])
        self.of_row, self.pulls = of_row, np.empty(centred.shape)
        for own, precision in zip(self.members, self.precisions):
            self.pulls[own] = centred[own] @ precision

    def squares(self, slopes: Jacobian) -> np.ndarray:
        """(t, t): the sum of the outer products of the rows' scores."""
        u, v, w = (part / self.scale[:, None] for part in slopes)
        expected = np.array([(precision @ u * v).sum(axis=0) for precision in self.precisions])
        total = np.zeros((u.shape[1], u.shape[1]))
        for block in slices(len(self.pulls), max(1, 2**20 // u.shape[1])):
            pulls = self.pulls[block]
            scores = (pulls @ u) * (pulls @ v) + pulls @ w - expected[self.of_row[block]]
            scores *= np.sqrt(self.multiples[block, None])
            total += scores.T @ scores
        return total

    def saturated_curvature(self) -> np.ndarray:
        """Minus the Hessian in the upper triangle, as e_i e_j' + e_j e_i', and then the means."""
        k, p, _ = self.precisions.shape
        (i, j), weighted = np.triu_indices(p), self.pulls * self.weights[:, None]
        sizes, flat = np.bincount(self.of_row, self.weights), self.precisions.reshape(k, -1)
        seconds = np.array([weighted[own].T @ self.pulls[own] for own in self.members])
        firsts = np.array([weighted[own].sum(axis=0) for own in self.members])
        four = (flat.T @ (seconds.reshape(k, -1) - sizes[:, None] * flat / 2)).reshape(p, p, p, p)
        ends = [(i, j), (j, i)]
        among = sum(four[a[:, None], c, b[:, None], d] for a, b in ends for c, d in ends)
        three = (firsts.T @ flat).reshape(p, p, p)
        mixed = three[i, j] + three[j, i]
        return np.block([[among, mixed], [mixed.T, (sizes @ flat).reshape(p, p)]])
