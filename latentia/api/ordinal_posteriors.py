"""From ordinal items, through Gibbs, HMC, NUTS or SVI, to a posterior."""

from functools import partial
from typing import Any

from latentia.api import factor_posteriors, path_posteriors
from latentia.api.model import DEFAULT_DRAWS, Sampling, draws_to_keep
from latentia.api.ordinal_fits import Survey
from latentia.checks.factors import support_findings
from latentia.checks.findings import Finding
from latentia.data.weights import require_whole
from latentia.inference.chains import Draws, Run
from latentia.inference.ordinal.bayes import ItemPathProblem, ItemProblem
from latentia.inference.svi import run_svi
from latentia.models.factor.paths import Paths
from latentia.models.factor.priors import given_priors
from latentia.models.ordinal.model import threshold_prior
from latentia.models.priors import describe_prior
from latentia.results.ordinal.fit import OrdinalFit
from latentia.results.ordinal.posterior import OrdinalPosterior
from latentia.results.posterior import diagnosed

Problem = ItemProblem | ItemPathProblem

_MOST_ROWS_A_STEP, _DEFAULT_BATCH = 512, 128
_OF_CONTINUOUS = {"mean", "noise_variances", "noise_sds"}


def markov_chains(
    survey: Survey, sampling: Sampling, seed: int, progress: bool
) -> OrdinalPosterior:
    problem, count, findings = _prepared(
        survey, "fit_mcmc", sampling.num_samples, sampling.num_chains
    )
    run = Run(sampling.num_chains, count, sampling.num_warmup, sampling.thin, seed, progress)
    if isinstance(problem, ItemPathProblem):
        draws, sampler = path_posteriors.sampled(problem, sampling, run, findings)
    else:
        draws, sampler = factor_posteriors.sampled(problem, sampling, run)
    return _posterior(survey, problem, draws, findings, run.num_chains, sampler=sampler)


def variational(
    survey: Survey, batch_size: int | None, num_samples: int | None, **options: Any
) -> OrdinalPosterior:
    problem, count, findings = _prepared(survey, "fit_svi", num_samples, 1, 2 * DEFAULT_DRAWS)
    model = problem.model()
    if batch_size is None and len(model.arguments["x"]) > _MOST_ROWS_A_STEP:
        batch_size = _DEFAULT_BATCH
    minibatches = None if batch_size is None else problem.minibatches(batch_size)
    draws, losses, settled = run_svi(
        model, problem.start(), num_samples=count, minibatches=minibatches, **options
    )
    if isinstance(problem, ItemPathProblem):
        draws = path_posteriors.from_guide(problem, draws)
    return _posterior(
        survey, problem, draws, findings, 1, sampler="svi", losses=losses, _settled=settled
    )


def from_prior(survey: Survey, n_draws: int, seed: int) -> OrdinalFit:
    problem = _problem(survey, "A prior check")
    drawn = problem.prior_draws(n_draws, seed)
    return OrdinalFit(
        **survey.fields(drawn if isinstance(problem, ItemProblem) else survey.arrays(drawn))
    )


def _problem(survey: Survey, method: str) -> Problem:
    table, pairs = survey.answers.table(method), survey.answers.pairs
    survey.require_unlinked(method)
    require_whole(table, method)
    if pairs.items.is_item.all() and (
        unused := given_priors(survey.priors).keys() & _OF_CONTINUOUS
    ):
        raise ValueError(f"Ordinal items have no free {min(unused)}. Leave that prior out.")
    if isinstance(survey.structure, Paths):
        return ItemPathProblem(pairs, table, survey.structure, survey.priors)
    return ItemProblem(pairs, table, survey.structure, survey.priors)


def _prepared(
    survey: Survey, method: str, num_samples: int | None, chains: int, default: int = DEFAULT_DRAWS
) -> tuple[Problem, int, list[Finding]]:
    problem, pairs, q = (
        _problem(survey, method),
        survey.answers.pairs,
        len(survey.structure.factors),
    )
    size = len(pairs.sd) * (q + 2) + len(pairs.thresholds)
    count, findings = draws_to_keep(num_samples, chains, size, default)
    if isinstance(problem, ItemPathProblem):
        findings += support_findings(problem.paths.unidentified(pairs.items.columns), q, q)
    return problem, count, findings + survey.findings(uses_correlations=False)


def _posterior(
    survey: Survey,
    problem: Problem,
    draws: Draws,
    findings: list[Finding],
    started: int,
    **own: Any,
) -> OrdinalPosterior:
    if isinstance(problem, ItemPathProblem):
        parameters, described = survey.arrays(draws.parameters), problem.described
    else:
        setting = survey.setting(problem.structure)
        setting, parameters, found = factor_posteriors.aligned(setting, problem, draws, started)
        survey, findings = survey._replace(rotation=setting.rotation), findings + found
        described = factor_posteriors.described(setting, problem)
    if survey.answers.pairs.items.is_item.all():
        described = {name: text for name, text in described.items() if name not in _OF_CONTINUOUS}
    described["loadings"] = described.get("loadings", "") + "; an item's are its slopes"
    prior = describe_prior(threshold_prior(survey.priors.thresholds))
    return diagnosed(
        OrdinalPosterior(
            **survey.fields(parameters),
            **own,
            findings=findings,
            priors=described | {"thresholds": f"{prior} in order, on the scale of the slopes"},
            _how=draws.how,
            _stats=draws.stats,
            _prior=partial(from_prior, survey),
        )
    )
