"""The log likelihood of a whole table under many sets of parameters, with every constant."""

from typing import NamedTuple, cast

import numpy as np

from latentia.data.scatter import Scatter
from latentia.inference.evidence.joint import Integral
from latentia.inference.factor.problem import FactorProblem
from latentia.inference.ordinal.answers import distinct_rows
from latentia.inference.standardized import Standardized
from latentia.linalg.arrays import LOG_TWO_PI, Arrays
from latentia.linalg.small import inverse_cholesky
from latentia.models.factor.complete import Complete
from latentia.models.factor.paths import Paths
from latentia.models.ordinal.grid import MOST_FACTORS
from latentia.results.factor.group_model import GroupModel, group_models
from latentia.results.ordinal.conditionals import ItemConditionals
from latentia.runtime import slices

_NUMBERS_A_BLOCK = 2**21
# Operations for a cell and a factor, beside those of a row that stands for moments.
_OF_ROWS, _OF_ITEMS = 0.5, 3.0
_OF_ANY_POINT = 3_000
_OF_REMAINDERS = 60  # times the work
_DRAWS_A_ROUND, _DRAWS_ON_NODES = 16, 3
_BEYOND_PAIRS = 0.02  # the share of a remainder that pairs of cells typically miss


class _Rows(NamedTuple):
    """One group's."""

    complete: Scatter | None  # the complete normal rows
    values: np.ndarray  # (m, p + k): the others, each once
    counts: np.ndarray  # (m,)

    @classmethod
    def of(cls, data: Standardized, has_items: bool) -> "_Rows":
        if has_items or data.tail_df != np.inf:
            assert data.table is not None
            return cls(None, *distinct_rows(data.table.values, data.table.counts))
        rest = data.incomplete
        return cls(data.complete if data.complete.n_obs else None, rest.values, rest.counts)


class TableLikelihood:
    """Given any predictors and groups. It takes a result's arrays, each with the draw first."""

    def __init__(self, problem: FactorProblem) -> None:
        self._problem, structure = problem, problem.structure
        self._rows = [_Rows.of(data, bool(problem.answers)) for data in problem.groups]
        self._summaries = [_summary(rows.complete) for rows in self._rows]
        self._structures = []
        if isinstance(structure, Paths) and problem.coded is not None:
            self._structures = [structure.of_group(group) for group in range(structure.n_groups)]

    @property
    def work(self) -> float:
        """Roughly the operations for one draw."""
        problem, by_row = self._problem, _OF_ITEMS if self._problem.answers else _OF_ROWS
        rows = sum(by_row * len(own.values) for own in self._rows)
        rows += sum(len(own.rows) for own in self._summaries if own)
        width = len(problem.structure.factors) + problem.data.n_predictors + 4
        return len(self._rows) * _OF_ANY_POINT + rows * problem.data.p * width

    def __call__(self, draws: Arrays) -> np.ndarray:
        """(draw,)."""
        total = np.zeros(len(draws["mean"]))
        for model, rows, summary in zip(self._models(draws), self._rows, self._summaries):
            if summary is not None and rows.complete is not None:
                total += _of_moments(model, summary, rows.complete.mean)
            for some in slices(len(rows.values), _NUMBERS_A_BLOCK // len(total)):
                total += model.conditionals.log_densities(rows.values[some]) @ rows.counts[some]
        return total

    def width(self, draws: Arrays) -> int:
        """How many independent factors are integrated out, those of correlated noise included."""
        return self._models(_taken(draws, slice(1)))[0].conditionals.width

    def _models(self, draws: Arrays) -> list[GroupModel]:
        problem, df = self._problem, self._problem.data.tail_df
        if df is not None and df < np.inf:
            draws = draws | {"tail_df": np.full(len(draws["mean"]), df)}
        shared = draws, problem.items, problem.predictors
        if not self._structures:
            return [GroupModel(problem.structure, *shared)]
        assert problem.paths is not None
        return group_models(problem.paths, self._structures, *shared)


class RefinedLikelihood(TableLikelihood):
    """Of items, with the remainder that propagation leaves put back at every draw."""

    @property
    def work(self) -> float:
        return super().work * _OF_REMAINDERS

    def __call__(self, draws: Arrays) -> np.ndarray:
        return self.with_remainders(draws).sum(axis=0)

    def with_remainders(self, draws: Arrays) -> np.ndarray:
        """(2, draw): by propagation, and what to add."""
        total = np.zeros((2, len(draws["mean"])))
        for model, rows in zip(self._models(draws), self._rows):
            at = cast(ItemConditionals, model.conditionals)
            for some in slices(len(rows.values), _NUMBERS_A_BLOCK // at.count):
                total += at.with_remainders(rows.values[some]) @ rows.counts[some]
        return total


def suited_likelihood(
    problem: FactorProblem, draws: Arrays, aim: float
) -> tuple[TableLikelihood, Integral]:
    """The quickest that serves near some posterior `draws`, and what to add to its logarithm.

    Only items need anything added, where propagation stands in for the integral over their factors.
    That falls short by up to 0.02 a row. If the total hardly varies, its mean is added afterwards.
    """
    quick = TableLikelihood(problem)
    if not problem.answers or (width := quick.width(draws)) + problem.data.n_predictors <= 1:
        return quick, Integral(0.0, 0.0)
    refined, rough, terms = RefinedLikelihood(problem), quick(draws), np.zeros((2, 0))
    for some in slices(len(rough), _DRAWS_A_ROUND):
        terms = np.hstack([terms, refined.with_remainders(_taken(draws, some))])
        gaps = terms.sum(axis=0) - rough[: some.stop]
        # Their mean also differs from the log of their exponentials' mean, by half the variance.
        error = np.hypot(_mean_of(gaps).error, gaps.var(ddof=1) / 2)
        if error <= aim:
            break
    beyond = Integral(0.0, _BEYOND_PAIRS * terms[1].mean())
    if width <= MOST_FACTORS:  # a single draw is then integrated on nodes
        exact = [quick(_taken(draws, own))[0] for own in slices(_DRAWS_ON_NODES, 1)]
        beyond = _mean_of(exact - terms.sum(axis=0)[:_DRAWS_ON_NODES])
    if error > aim:
        return refined, beyond
    return quick, Integral(gaps.mean() + beyond.log_value, np.hypot(error, beyond.error))


def _taken(draws: Arrays, some: slice) -> Arrays:
    return {name: values[some] for name, values in draws.items()}


def _mean_of(values: np.ndarray) -> Integral:
    return Integral(values.mean(), values.std(ddof=1) / np.sqrt(len(values)))


def _summary(rows: Scatter | None) -> Complete | None:
    return None if rows is None else Complete.of(rows, rows.mean, np.ones(len(rows.columns)))


def _of_moments(model: GroupModel, summary: Complete, center: np.ndarray) -> np.ndarray:
    """(draw,), of the complete normal rows whose `summary` is about `center`."""
    at, ones = model.conditionals, summary.ones[:, None]
    design = summary.rows[:, at.p :] + ones * (center[at.p :] - at.origin)
    total = np.empty(at.count)
    for some in slices(at.count, _NUMBERS_A_BLOCK // 32 // summary.rows.size):
        loadings, noise = at.loadings[some], at.noise[some]
        centred = summary.rows[:, : at.p] + ones * (center[: at.p] - at.means[some, None])
        if at.k:
            centred -= design @ at.slopes[some].mT
        weighted = loadings / noise[..., None]
        root = inverse_cholesky(np.eye(at.width) + loadings.mT @ weighted)
        scores = centred @ (weighted @ (root.mT @ root))
        # A sum of squares: Woodbury's difference would cancel when a noise variance is small.
        centred -= scores @ loadings.mT
        distances = np.vecdot(np.einsum("srj,srj->sj", centred, centred), 1 / noise)
        distances += np.einsum("sra,sra->s", scores, scores)
        log_dets = np.log(noise).sum(axis=1) - 2 * np.log(np.linalg.diagonal(root)).sum(axis=1)
        total[some] = -(summary.n * (at.p * LOG_TWO_PI + log_dets) + distances) / 2
    return total
