"""From a series, through its checks and an engine, to a dynamic factor model's result."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from latentia.api.model import DEFAULT_DRAWS, Sampling, draws_to_keep
from latentia.checks import factors, stationarity
from latentia.checks.data import data_findings
from latentia.checks.findings import Finding
from latentia.checks.leftover import leftover_findings
from latentia.data.table import Columns, Table
from latentia.data.times import Timeline
from latentia.errors import DataError, counted
from latentia.inference.chains import Arrays, Draws, Run
from latentia.inference.factor.rotation import Rotation
from latentia.inference.factor.search import DEFAULT_FLOOR, Plan
from latentia.inference.series import scaled_search
from latentia.inference.series.bayes import SeriesTarget
from latentia.inference.series.orientation import rotated, uncorrelated
from latentia.inference.series.problem import SeriesProblem, in_units
from latentia.inference.series.scaled_bayes import ScaledTarget
from latentia.inference.series.search import maximise
from latentia.inference.standardized import standardize
from latentia.inference.svi import run_svi
from latentia.models.factor.exploratory import Exploratory
from latentia.models.factor.priors import FactorPriors
from latentia.models.series.autoregression import autocovariances_given, transitions_of
from latentia.models.series.process import Orders, Process
from latentia.models.series.volatility import WEIGHTS
from latentia.results.continuation import Continuation, Earlier, joined
from latentia.results.evidence import Evidence, EvidenceRequest
from latentia.results.extensible import run_until_mixed
from latentia.results.factor.fit import FactorFit
from latentia.results.model_fit import data_fields, parameters_of
from latentia.results.posterior import diagnosed
from latentia.results.series.estimate import SeriesEstimate
from latentia.results.series.fit import SeriesFit
from latentia.results.series.posterior import SeriesPosterior
from latentia.views import view_of

_HEAVY_TAILS = (
    "The rows have heavier tails than normal ones, so the intervals may be too narrow. If they "
    "have no autocorrelation, as returns have none, try lags=0 with tails='student'."
)


def problem_of(
    table: Table,
    q: int,
    orders: Orders,
    priors: FactorPriors,
    rotation: Rotation,
    tail_df: float | None = np.inf,
    volatility: bool = False,
) -> SeriesProblem:
    timeline, p = Timeline.of(table.index), len(table.columns)
    if q >= p:
        raise DataError(
            f"Too many factors: {counted(p, 'column')} can identify at most {p - 1}, not {q}. Use "
            "fewer factors or more columns."
        )
    stationarity.require_length(len(table.without_empty_rows()), q, orders)
    data = standardize(table, "DynamicFactorAnalysis", tail_df=tail_df)
    return SeriesProblem(
        table, timeline, data, Exploratory(p, q), orders, priors, rotation, volatility
    )


def maximum_likelihood(
    problem: SeriesProblem, n_starts: int | None, max_iter: int, seed: int
) -> SeriesEstimate:
    if fault := _unidentified(problem):
        raise DataError(fault)
    data, findings = problem.data, _data_findings(problem)
    if problem.is_scaled:
        return _scaled_estimate(
            problem, Plan("auto", DEFAULT_FLOOR, n_starts, max_iter, seed), findings
        )
    optima = maximise(problem, n_starts, max_iter, seed)
    standard = {name: x[None] for name, x in optima.free.take(slice(1)).reported().items()}
    heywood = data.columns.where(optima.heywood)
    findings += factors.optimum_findings(optima.converged, heywood, DEFAULT_FLOOR)
    return SeriesEstimate(
        **_oriented(problem, in_units(standard, data.center, data.scale), findings),
        log_likelihood=float(optima.log_likelihoods[0] + data.log_jacobian),
        converged=optima.converged,
        n_parameters=problem.n_parameters,
        heywood=heywood,
    )


def _scaled_estimate(problem: SeriesProblem, plan: Plan, findings: list[Finding]) -> SeriesEstimate:
    found = scaled_search.maximum_likelihood(problem, plan)
    heywood = problem.data.columns.where(found.heywood)
    findings += factors.optimum_findings(found.converged, heywood, DEFAULT_FLOOR)
    if problem.data.tail_df is None:
        findings += factors.tail_findings(found.parameters["tail_df"].item())
    assert found.log_likelihood is not None
    return SeriesEstimate(
        **_oriented(problem, found.parameters, findings),
        log_likelihood=found.log_likelihood,
        converged=found.converged,
        n_parameters=problem.n_parameters,
        heywood=heywood,
    )


def markov_chains(
    problem: SeriesProblem, sampling: Sampling, seed: int, progress: bool
) -> SeriesPosterior:
    target, count, findings = _prepared(problem, sampling.num_samples, sampling.num_chains)
    run = Run(sampling.num_chains, count, sampling.num_warmup, sampling.thin, seed, progress)
    sampler = target.sampler_for(sampling.sampler)
    # No length of run mends a series that wanders, or a factor that is not there.
    is_sound = not stationarity.wandering_columns(problem.values).any()
    is_sound &= not any(found.severity == "failure" for found in findings)
    draws = target.drawn(sampler, run, sampling.target_accept, is_sound)
    posterior = _posterior(problem, target, draws, findings, sampler=sampler)
    is_default = sampling.num_samples is None and sampling.thin is None
    return run_until_mixed(posterior, progress) if is_default and is_sound else posterior


def run_on(earlier: Earlier) -> SeriesPosterior:
    """The earlier draws and new ones, which then take the way of any others."""
    problem, run = _problem_again(earlier), earlier.run
    target, _, findings = _prepared(problem, earlier.total, run.num_chains)
    earlier.require_same_priors(target.described)
    new = target.drawn(earlier.sampler, run)
    draws = new._replace(
        parameters=joined(uncorrelated(earlier.draws.parameters), new.parameters),
        stats=joined(earlier.draws.stats, new.stats),
    )
    return _posterior(problem, target, draws, findings, sampler=earlier.sampler)


def evidence_of(request: EvidenceRequest) -> list[Evidence]:
    from latentia.inference.evidence.estimate import estimates, require_few_enough
    from latentia.inference.series.joint import SeriesJoint

    if (problem := _problem_again(request)).is_scaled:
        raise ValueError(
            "A series with volatility or Student rows has no evidence(). Compare such models by "
            "cross_validate(), which scores each row from those before it."
        )
    require_few_enough(problem.n_parameters)
    joint = SeriesJoint(SeriesTarget(problem), request.parameters)
    return [Evidence(*found) for found in estimates(joint, *request.options)]


def _problem_again(kept: Earlier | EvidenceRequest) -> SeriesProblem:
    assert isinstance(kept.rows, Table)
    model = kept.model
    rest = kept.priors, model["rotation"], *model.get("scales", ())
    return problem_of(kept.rows, model["q"], Orders(*model["orders"]), *rest)


def variational(
    problem: SeriesProblem, num_samples: int | None, seed: int, **options: Any
) -> SeriesPosterior:
    target, count, findings = _prepared(problem, num_samples, 1, 2 * DEFAULT_DRAWS)
    draws, losses, settled = run_svi(
        target.density, target.start(), num_samples=count, seed=seed, **options
    )
    draws = draws._replace(parameters=target.reported(draws.parameters))
    own = {"sampler": "svi", "losses": losses, "_settled": settled}
    return _posterior(problem, target, draws, findings, **own)


def from_prior(problem: SeriesProblem, n_draws: int, seed: int) -> SeriesFit:
    draws = _target_of(problem).prior_draws(n_draws, seed)
    return SeriesFit(**_fields(problem), _parameters=draws)


def with_dynamics(
    static: FactorFit,
    orders: Orders,
    transition: ArrayLike,
    autocorrelations: ArrayLike,
    volatility: ArrayLike | None,
) -> SeriesFit:
    """Of given parameters. It refuses those that no stationary series has."""
    columns, (m, r) = view_of(static).data.columns, orders
    parameters = {name: values[0] for name, values in parameters_of(static).items()}
    p, q = static.loadings.shape
    if not np.ndim(transition):
        transition = np.multiply.outer(np.eye(1, m)[0], np.multiply(transition, np.eye(q)))
    if isinstance(autocorrelations, pd.Series | pd.DataFrame):
        given = Columns.from_labels(autocorrelations.index)
        autocorrelations = autocorrelations.iloc[columns.positions_in(given)]
    if not np.ndim(autocorrelations):
        autocorrelations = np.power(autocorrelations, np.ones((p, 1)) * np.arange(1, r + 1))
    transition = _shaped("transition", transition, (m, q, q))
    autocorrelations = _shaped("noise_autocorrelations", autocorrelations, (p, r))
    if transition.size:
        lagged = autocovariances_given(transition, static.factor_correlations.to_numpy())
        parameters |= {"transition": transition[None], "factor_autocorrelations": lagged[None, 1:]}
    if r:
        parameters["noise_autocorrelations"] = autocorrelations[None]
    if volatility is not None:
        parameters[WEIGHTS] = _volatility_weights(volatility)[None]
    process = Process.of(parameters)
    if not np.isfinite(process.noise_filters).all():
        raise DataError("No stationary noise has these noise_autocorrelations. Shrink them.")
    if not np.allclose(transitions_of(process.factor_filters), transition, atol=1e-6):
        raise DataError(
            "No stationary factors of unit variance have this transition. Shrink it, or give the "
            "factor_correlations that go with it."
        )
    return SeriesFit(
        n_obs=0,
        _columns=columns,
        _parameters={name: values[None] for name, values in parameters.items()},
        _structure=Exploratory(p, q),
        _orders=(m, r),
    )


def _volatility_weights(given: ArrayLike) -> np.ndarray:
    """From a and b, or from all three as a fit has them."""
    weights = np.array(given, float)
    if weights.shape == (2,):
        weights = np.append(1 - weights.sum(), weights)
    is_simplex = weights.shape == (3,) and weights.min() >= 0 and np.isclose(weights.sum(), 1)
    if not (is_simplex and weights[0] > 0):
        raise DataError(
            "volatility_weights must be (a, b), neither negative and with a sum below 1; got "
            f"{given!r}."
        )
    return weights


def _shaped(name: str, value: ArrayLike, shape: tuple[int, ...]) -> np.ndarray:
    array = np.array(value, float)
    is_stacked = array.shape == (shape[0] * shape[1], *shape[2:])
    if not ((array.shape == shape or is_stacked) and np.isfinite(array).all()):
        raise DataError(f"{name} must be finite, with shape {shape}; got shape {array.shape}.")
    return array.reshape(shape)


def _unidentified(problem: SeriesProblem) -> str | None:
    """Factors that persist show in the lagged covariances too, so any fewer than p will do."""
    return None if problem.orders.lags else problem.structure.unidentified(problem.data.columns)


def _data_findings(problem: SeriesProblem) -> list[Finding]:
    found = data_findings(problem.data, problem.structure, noise_kept_off_zero=False)
    found = [replace(x, text=_HEAVY_TAILS) if x.code == "heavy_tails" else x for x in found]
    if problem.volatility:  # which heavy tails may come of
        found = [x for x in found if x.code != "heavy_tails"]
    return found + stationarity.time_findings(problem.timeline)


def _target_of(problem: SeriesProblem) -> SeriesTarget:
    return ScaledTarget(problem) if problem.is_scaled else SeriesTarget(problem)


def _prepared(
    problem: SeriesProblem, num_samples: int | None, num_chains: int, default: int = DEFAULT_DRAWS
) -> tuple[SeriesTarget, int, list[Finding]]:
    """The target, how many draws each chain keeps, and the findings so far."""
    size = 2 * (problem.n_parameters + problem.structure.p)
    count, findings = draws_to_keep(num_samples, num_chains, size, default)
    findings += _data_findings(problem)
    target = _target_of(problem)
    findings += factors.unidentified_findings(_unidentified(problem)) or factors.support_findings(
        target.supported, problem.structure.q
    )
    return target, count, findings


def _posterior(
    problem: SeriesProblem, target: SeriesTarget, draws: Draws, findings: list[Finding], **own: Any
) -> SeriesPosterior:
    """The `draws` are in the data's units."""
    own |= {"priors": target.described, "_how": draws.how, "_stats": draws.stats}
    if draws.state is not None:
        scales = problem.data.tail_df, problem.volatility
        model: dict[str, Any] = {"family": "series"} | (
            {"scales": scales} if problem.is_scaled else {}
        )
        own["_continuation"] = Continuation.of(draws, run_on, problem.priors, evidence_of, **model)
    if isinstance(target, ScaledTarget):
        loadings = draws.parameters["loadings"]
        rivals = target.neglected(loadings, len(loadings))
        findings = findings + factors.rival_findings(problem.data.columns, rivals)
    template = SeriesFit(**_fields(problem), _parameters={})
    own["_log_priors"] = target.log_priors
    own["_prior"] = partial(_with_draws, template, target.prior_draws)
    return diagnosed(SeriesPosterior(**_oriented(problem, draws.parameters, findings), **own))


def _with_draws(
    template: SeriesFit, draw: Callable[[int, int], Arrays], n_draws: int, seed: int
) -> SeriesFit:
    return replace(template, _parameters=draw(n_draws, seed))


def _oriented(
    problem: SeriesProblem, parameters: Arrays, findings: list[Finding]
) -> dict[str, Any]:
    """A result's fields, with the draws aligned, and what they show of the series."""
    rotation = problem.rotation
    parameters, settled = rotated(parameters, rotation)
    typical = {name: values.mean(axis=(0, 1)) for name, values in parameters.items()}
    wanders = stationarity.wandering_columns(problem.values)
    wanders |= stationarity.wandering_in_model(typical, len(problem.values))
    findings = stationarity.wandering_findings(problem.data.columns, wanders) + findings
    if not wanders.any():
        findings += leftover_findings(
            problem, uncorrelated({k: v[0, -1:] for k, v in parameters.items()})
        )
    return _fields(problem) | {
        "_parameters": parameters,
        "rotation": rotation.label,
        "_criterion": rotation,
        "findings": findings + factors.rotation_findings(rotation.name, settled),
    }


def _fields(problem: SeriesProblem) -> dict[str, Any]:
    return data_fields(replace(problem.data, table=problem.table)) | {
        "_structure": problem.structure,
        "_orders": tuple(problem.orders),
    }
