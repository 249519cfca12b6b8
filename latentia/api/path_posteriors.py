"""From checked data, through HMC, NUTS or SVI, to a path model's posterior."""

from functools import partial
from typing import Any

from latentia.api.factor_posteriors import batch_size_for
from latentia.api.model import DEFAULT_DRAWS, Sampling, draws_to_keep
from latentia.api.path_fits import Study
from latentia.checks.factors import support_findings
from latentia.checks.findings import Finding
from latentia.data.weights import require_whole
from latentia.errors import FitError
from latentia.inference.chains import Draws, Run
from latentia.inference.factor.paths_bayes import PathProblem
from latentia.inference.hmc import run_hmc
from latentia.inference.nuts import run_nuts
from latentia.inference.svi import run_svi
from latentia.models.priors import describe_prior
from latentia.models.tails import DEFAULT_PRIOR
from latentia.results.factor.fit import FactorFit
from latentia.results.factor.grouped import GroupedFit, GroupedPosterior
from latentia.results.factor.posterior import FactorPosterior
from latentia.results.posterior import diagnosed


def markov_chains(
    study: Study, sampling: Sampling, seed: int, progress: bool
) -> FactorPosterior | GroupedPosterior:
    problem, count, findings = _prepared(
        study, "fit_mcmc", sampling.num_samples, sampling.num_chains
    )
    run = Run(sampling.num_chains, count, sampling.num_warmup, sampling.thin, seed, progress)
    draws, sampler = sampled(problem, sampling, run, findings)
    return _posterior(study, problem, draws, findings, sampler=sampler)


def sampled(
    problem: PathProblem, sampling: Sampling, run: Run, findings: list[Finding]
) -> tuple[Draws, str]:
    """With signs that agree, and the name of the sampler that ran."""
    if sampling.sampler == "gibbs":
        raise ValueError(
            "The Gibbs sampler takes loadings and correlated factors only, with no other syntax, "
            "groups or scale_by='marker'. Leave sampler out."
        )
    model, start, starts = problem.model(), problem.start(), problem.chain_starts(run.num_chains)
    if sampling.sampler == "auto":
        patient = not any(found.code == "unidentified" for found in findings)
        return run_hmc(model, start, run, starts, problem.aligned, patient), "hmc"
    draws = run_nuts(
        model, start, chain_starts=starts, target_accept=sampling.target_accept, **run._asdict()
    )
    return draws._replace(parameters=problem.aligned(draws.parameters)), "nuts"


def from_guide(problem: PathProblem, draws: Draws) -> Draws:
    if not problem.is_proper(draws.parameters["parameters"]).all():
        raise FitError(
            "SVI's normal guide reaches values at which the covariances make no valid matrix, "
            "given those that are fixed or held equal. Use fit_mcmc."
        )
    return draws._replace(parameters=problem.aligned(draws.parameters))


def variational(
    study: Study, batch_size: int | None, num_samples: int | None, **options: Any
) -> FactorPosterior | GroupedPosterior:
    problem, count, findings = _prepared(study, "fit_svi", num_samples, 1, 2 * DEFAULT_DRAWS)
    size = batch_size_for(study.data, batch_size)
    minibatches = None if size is None else problem.minibatches(size)
    draws, losses, settled = run_svi(
        problem.model(), problem.start(), num_samples=count, minibatches=minibatches, **options
    )
    draws = from_guide(problem, draws)
    return _posterior(
        study, problem, draws, findings, sampler="svi", losses=losses, _settled=settled
    )


def from_prior(study: Study, n_draws: int, seed: int) -> FactorFit | GroupedFit:
    problem = PathProblem(study.paths, study.data, study.groups, study.priors)
    fields = study.fields(study.arrays(problem.prior_draws(n_draws, seed)))
    return GroupedFit(**fields) if study.paths.groups else FactorFit(**fields)


def _prepared(
    study: Study, method: str, num_samples: int | None, chains: int, default: int = DEFAULT_DRAWS
) -> tuple[PathProblem, int, list[Finding]]:
    data, paths, q = study.data, study.paths, len(study.paths.factors)
    study.require_rows_held(method)
    require_whole(data.table or data.n, method)
    size = paths.size + paths.n_groups * paths.p * (q + 2)
    count, findings = draws_to_keep(num_samples, chains, size, default)
    findings += study.findings()
    findings += support_findings(paths.unidentified(data.columns), q, q)
    return PathProblem(paths, data, study.groups, study.priors), count, findings


def _posterior(
    study: Study, problem: PathProblem, draws: Draws, findings: list[Finding], **own: Any
) -> FactorPosterior | GroupedPosterior:
    priors, described = study.priors, dict(problem.described)
    if study.data.tail_df is None:
        described["tail_df"] = describe_prior(priors.tail_df) if priors.tail_df else DEFAULT_PRIOR
    family = GroupedPosterior if study.paths.groups else FactorPosterior
    return diagnosed(
        family(
            **study.fields(study.arrays(draws.parameters)),
            **own,
            findings=findings,
            priors=described,
            _how=draws.how,
            _stats=draws.stats,
            _prior=partial(from_prior, study),
        )
    )
