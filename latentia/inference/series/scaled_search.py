"""Maximum likelihood without lags, for rows that are Student or have a persistent scale."""

from dataclasses import replace

import numpy as np
from scipy.optimize import Bounds

from latentia.inference.factor import point_estimate, search
from latentia.inference.factor.direct import Objective
from latentia.inference.factor.point_estimate import Errors, PointEstimate
from latentia.inference.series.problem import SeriesProblem, in_units
from latentia.inference.series.search import nearby_steps
from latentia.inference.series.sticks import by_sticks, first_sticks, weights_of
from latentia.linalg.arrays import Arrays
from latentia.linalg.minimize import GRADIENT_TOLERANCE, descend
from latentia.models.factor.estimate import Estimate
from latentia.models.series.volatility import WEIGHTS, VolatileRows
from latentia.models.tails import with_given_df
from latentia.runtime import blas_threads_for

_LEAST_BASELINE, _ON_BOUND = 1e-6, 1e-8


def maximum_likelihood(problem: SeriesProblem, plan: search.Plan) -> PointEstimate:
    """With volatility, it climbs on from the best optimum of the model without."""
    data = problem.data
    if not problem.volatility:
        found = point_estimate.maximum_likelihood(problem.static, plan, Errors())
        return replace(found, parameters=with_given_df(found.parameters, data.tail_df))
    first, objective = search.maximise(data, problem.structure, plan).estimate, _Objective(problem)
    with blas_threads_for(data.p):
        start = objective.pack(first, first_sticks(objective.rows, first))
        point, value, converged = descend(
            objective, start, objective.bounds, plan.max_iter, GRADIENT_TOLERANCE / 20
        )
    if not point[-1] or not point[-2]:
        point[-2:] = 0.0  # with no shock the scale stays at 1, whatever its memory
    draws = {name: values[None] for name, values in objective.draws(point[None]).items()}
    return PointEstimate(
        parameters=with_given_df(draws, data.tail_df),
        converged=bool(converged),
        n_parameters=problem.n_parameters,
        floor=plan.floor,
        heywood=np.flatnonzero(search.on_boundary(objective.unpack(point)[0], plan.floor)).tolist(),
        log_likelihood=float(-data.n / 2 * value + data.log_jacobian),
    )


def nearby(problem: SeriesProblem, estimate: Arrays) -> Arrays | None:
    """As `search.nearby`, in the data's units. What is on a bound is held there."""
    data, objective, q = problem.data, _Objective(problem), problem.structure.q
    draw = in_units(estimate, -data.center / data.scale, 1 / data.scale)
    df = draw["tail_df"] if data.tail_df is None else np.zeros(0)
    at = Estimate(draw["mean"][0], draw["loadings"][0], draw["noise_variances"][0], np.eye(q), df)
    baseline, shock, _ = draw[WEIGHTS][0] if problem.volatility else (1.0, 0.0, 0.0)
    point = objective.pack(at, np.array([baseline, shock and shock / (1 - baseline)]))
    is_held = np.minimum(point - objective.bounds.lb, objective.bounds.ub - point) < _ON_BOUND
    fixed = [np.eye(len(point))[is_held]]
    for one, other in zip(*np.triu_indices(q, 1)):
        turn = np.zeros((q, q))
        turn[one, other], turn[other, one] = 1, -1
        moved = at._replace(loadings=at.loadings + at.loadings @ turn)
        fixed.append(np.append(objective.static.pack(moved) - point[:-2], [0, 0])[None])

    def gradients(points: np.ndarray) -> np.ndarray:
        return np.array([-data.n / 2 * objective(own)[1] for own in points])

    steps = nearby_steps(gradients, point, np.vstack(fixed), data.n)
    return None if steps is None else objective.draws(point + steps)


class _Objective:
    """-2 log L / n. A point is the static model's, and then the `sticks` as log c and r."""

    def __init__(self, problem: SeriesProblem) -> None:
        self._problem, data = problem, problem.data
        self.rows = VolatileRows.of(problem.values, data.tail_df)
        self.static = Objective(data.likelihood, problem.structure, search.DEFAULT_FLOOR)
        lower, upper = self.static.bounds.lb, self.static.bounds.ub
        self.bounds = Bounds(np.r_[lower, np.log(_LEAST_BASELINE), 0], np.r_[upper, 0, 1])

    def __call__(self, point: np.ndarray) -> tuple[float, np.ndarray]:
        (at, sticks), unit = self.unpack(point), -2 / self._problem.data.n
        found = self.rows._replace(weights=weights_of(sticks)).slopes(at)
        by_static = self.static.chained(point[:-2], at, found.by_estimate)
        by_own = unit * by_sticks(sticks, found.by_weights) * [sticks[0], 1]
        return unit * found.log_likelihood, np.append(by_static, by_own)

    def pack(self, at: Estimate, sticks: np.ndarray) -> np.ndarray:
        return np.append(self.static.pack(at), [np.log(sticks[0]), sticks[1]])

    def unpack(self, point: np.ndarray) -> tuple[Estimate, np.ndarray]:
        return self.static.unpack(point[:-2]), np.array([np.exp(point[-2]), point[-1]])

    def draws(self, points: np.ndarray) -> Arrays:
        """A result's arrays, each (k, ...)."""
        data, (estimates, sticks) = self._problem.data, zip(*map(self.unpack, points))
        at = Estimate(*map(np.array, zip(*estimates)))
        draws = {"loadings": at.loadings, "noise_variances": at.noise, "mean": at.mean}
        if data.tail_df is None:
            draws["tail_df"] = at.tail_df[:, 0]
        if self._problem.volatility:
            draws[WEIGHTS] = weights_of(np.array(sticks))
        return in_units(draws, data.center, data.scale)
