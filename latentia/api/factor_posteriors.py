"""From a factor problem, through a sampler or SVI, to its posterior."""

import sys
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any

from latentia.api.factor_problems import problem_again
from latentia.api.factor_results import posterior_result, prior_result
from latentia.api.model import DEFAULT_DRAWS, Sampling, draws_to_keep
from latentia.checks.factor_list import Engine, Outcome, check_problem
from latentia.checks.findings import Finding
from latentia.data.weights import require_whole
from latentia.inference.chains import Arrays, Draws, Run
from latentia.inference.factor.alignment import uncorrelated_loadings
from latentia.inference.factor.bayes import LoadingTarget
from latentia.inference.factor.paths_bayes import PathTarget
from latentia.inference.factor.problem import FactorProblem
from latentia.inference.factor.rivals import Rival
from latentia.inference.factor.target import Target
from latentia.inference.ordinal.bayes import ItemLoadingTarget
from latentia.inference.ordinal.paths_bayes import ItemPathTarget
from latentia.inference.run_length import run_chains
from latentia.models.factor.paths import Paths
from latentia.models.factor.paths_priors import require_priors_exist
from latentia.models.factor.priors import has_path_priors
from latentia.models.factor.refusals import REFUSALS
from latentia.results.continuation import Continuation, Earlier, joined
from latentia.results.evidence import Evidence, EvidenceRequest
from latentia.results.extensible import run_until_mixed
from latentia.results.factor.fit import FactorFit
from latentia.results.factor.posterior import FactorPosterior
from latentia.runtime import double_precision

_SWEEPS = {"gibbs": "The Gibbs sampler", "hmc": "sampler='hmc'"}


def markov_chains(
    problem: FactorProblem, sampling: Sampling, seed: int, progress: bool
) -> FactorPosterior:
    with _precision():
        problem = _for_priors(problem, sampling.sampler)
        target, count, findings = _prepared(
            problem, "fit_mcmc", sampling.num_samples, sampling.num_chains
        )
        run = Run(sampling.num_chains, count, sampling.num_warmup, sampling.thin, seed, progress)
        sampler = _sampler(target, sampling.sampler)
        draws = _drawn(target, sampler, run, sampling.target_accept)
        reported = target.reported(draws.parameters, run.num_chains)
        posterior = _posterior(problem, target, draws, reported, findings, sampler=sampler)
    is_default = sampling.num_samples is None and sampling.thin is None
    return run_until_mixed(posterior, progress) if is_default else posterior


def run_on(earlier: Earlier) -> FactorPosterior:
    """The earlier draws and new ones, which then take the way of any others."""
    with _precision():
        problem, run = problem_again(earlier.rows, earlier.model, earlier.priors), earlier.run
        target, _, findings = _prepared(problem, "extend", earlier.total, run.num_chains)
        earlier.require_same_priors(target.described)
        draws = _drawn(target, earlier.sampler, run)
        draws = draws._replace(stats=joined(earlier.draws.stats, draws.stats))
        reported = _reported_together(problem, target, earlier.draws.parameters, draws.parameters)
        own = {"sampler": earlier.sampler, "criterion": earlier.model["criterion"]}
        return _posterior(problem, target, draws, reported, findings, **own)


def evidence_of(request: EvidenceRequest) -> list[Evidence]:
    from latentia.api.factor_evidence import evidences

    with _precision():
        problem = problem_again(request.rows, request.model, request.priors)
        return evidences(problem, target_of(problem), request)


def _precision() -> AbstractContextManager[None]:
    """A stated prior computes in JAX, which is then loaded. A default posterior needs none."""
    return double_precision() if "jaxlib" in sys.modules else nullcontext()


def _drawn(target: Target, sampler: str, run: Run, target_accept: float | None = None) -> Draws:
    if sampler == "nuts":
        return _by_nuts(target, run, target_accept)
    return run_chains(target.sampler(run), run)


def _reported_together(
    problem: FactorProblem, target: Target, earlier: Arrays, drawn: Arrays
) -> tuple[Arrays, list[Rival]]:
    """As `target.reported`, of a result's `earlier` arrays and what an engine has `drawn` since."""
    chains = len(earlier["mean"])
    if isinstance(problem.structure, Paths):
        return target.reported(joined(problem.as_drawn(problem.structure, earlier), drawn), chains)
    assert isinstance(target, LoadingTarget)
    if problem.structure.symmetry == "rotation":
        earlier = earlier | {"loadings": uncorrelated_loadings(earlier)}
    new = target.reported(drawn, chains)[0]
    drawn.clear()
    parameters = joined(earlier, new)
    return parameters, target.neglected(parameters["loadings"], chains)


@double_precision()
def _by_nuts(target: Target, run: Run, target_accept: float | None) -> Draws:
    from latentia.inference.nuts import run_nuts

    return run_nuts(
        target.model(),
        target.start(),
        chain_starts=target.chain_starts(run.num_chains),
        target_accept=target_accept,
        **run._asdict(),
    )


def variational(
    problem: FactorProblem, batch_size: int | None, num_samples: int | None, **options: Any
) -> FactorPosterior:
    from latentia.inference.svi import run_svi

    problem = _for_priors(problem)
    target, count, findings = _prepared(problem, "fit_svi", num_samples, 1, 2 * DEFAULT_DRAWS)
    minibatches = target.minibatches(batch_size)
    draws, losses, settled = run_svi(
        target.density, target.start(), num_samples=count, minibatches=minibatches, **options
    )
    own = {"sampler": "svi", "losses": losses, "_settled": settled}
    return _posterior(problem, target, draws, target.reported(draws.parameters, 1), findings, **own)


def adopted(problem: FactorProblem, draws: Draws, findings: list[Finding]) -> FactorPosterior:
    """Of a run of `factor_model` that was made elsewhere, in the data's units."""
    chains, count = draws.parameters["mean"].shape[:2]
    target, _, found = _prepared(problem, "from_draws", count, chains)
    assert isinstance(target, LoadingTarget)
    target.to_prior_units(draws.parameters)
    reported = target.reported(draws.parameters, 0)
    return _posterior(problem, target, draws, reported, findings + found, sampler="own")


def from_prior(problem: FactorProblem, n_draws: int, seed: int) -> FactorFit:
    problem = _for_priors(problem)
    return prior_result(problem, target_of(problem).prior_draws(n_draws, seed))


def target_of(problem: FactorProblem) -> Target:
    if isinstance(paths := problem.structure, Paths):
        require_priors_exist(paths)
        return ItemPathTarget(problem) if problem.answers else PathTarget(problem)
    return ItemLoadingTarget(problem) if problem.answers else LoadingTarget(problem)


def _for_priors(problem: FactorProblem, sampler: str = "auto") -> FactorProblem:
    """A pattern of loadings is taken as paths for priors, or a sampler, that only those have."""
    if problem.paths is not None and (sampler == "hmc" or has_path_priors(problem.priors)):
        return replace(problem, structure=problem.paths)
    return problem


def _sampler(target: Target, asked: str) -> str:
    if asked == "auto":
        return target.sweep if target.obstacle() is None and target.suits_sweeps() else "nuts"
    if asked in _SWEEPS and asked != target.sweep:
        raise REFUSALS["paths_gibbs" if asked == "gibbs" else "exploratory_hmc"].error()
    if asked in _SWEEPS and (obstacle := target.obstacle()) is not None:
        raise ValueError(f"{_SWEEPS[asked]} needs {obstacle}. Use sampler='nuts'.")
    return asked


def _prepared(
    problem: FactorProblem,
    method: str,
    num_samples: int | None,
    num_chains: int,
    default: int = DEFAULT_DRAWS,
) -> tuple[Target, int, list[Finding]]:
    """The target, how many draws each chain keeps, and the findings so far."""
    data, structure = problem.data, problem.structure
    problem.require_rows_held(method)
    require_whole(data.table or data.n, method)
    size = len(problem.groups) * data.p * (len(structure.factors) + data.n_predictors + 2)
    size += problem.gaussian.thresholds.size + (
        structure.size if isinstance(structure, Paths) else 0
    )
    count, findings = draws_to_keep(num_samples, num_chains, size, default)
    target = target_of(problem)
    engine = Engine(is_bayesian=True, keeps_noise_off_zero=target.keeps_noise_off_zero)
    return target, count, findings + check_problem(problem, engine)


def _posterior(
    problem: FactorProblem,
    target: Target,
    draws: Draws,
    reported: tuple[Arrays, list[Rival]],
    findings: list[Finding],
    **of_engine: Any,
) -> FactorPosterior:
    parameters, rivals = reported
    outcome = Outcome(parameters, rivals=rivals, supported=target.supported)
    of_engine |= {"priors": target.described, "_how": draws.how, "_stats": draws.stats}
    of_engine["_log_priors"] = target.log_priors
    if draws.state is not None:
        of_engine["_continuation"] = Continuation.of(
            draws,
            run_on,
            problem.priors,
            evidence_of,
            family="factor",
            tail_df=problem.data.tail_df,
            rotation=problem.rotation,
            rotation_asked=problem.rotation_asked,
        )
    return posterior_result(
        problem, outcome, target.alike, target.prior_draws, findings, **of_engine
    )
