"""From checked data, through Gibbs, NUTS or SVI, to a factor model's posterior."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from latentia.api.factor_fits import Setting, drawn_fit, fields, orient
from latentia.api.model import DEFAULT_DRAWS, Sampling, draws_to_keep
from latentia.checks.data import data_findings
from latentia.checks.factors import AXES_CODE, overlap_findings, rival_findings, support_findings
from latentia.checks.findings import Finding
from latentia.data.weights import require_whole
from latentia.errors import DataError
from latentia.inference.chains import Draws, Run
from latentia.inference.factor import gibbs
from latentia.inference.factor.bayes import BayesianProblem
from latentia.inference.factor.overlap import undetermined
from latentia.inference.factor.rotation import Rotation
from latentia.inference.nuts import run_nuts
from latentia.inference.standardized import Standardized
from latentia.inference.svi import run_svi
from latentia.linalg.arrays import Arrays
from latentia.models.factor.estimate import Estimate
from latentia.models.tails import DEFAULT_PRIOR
from latentia.results.factor.fit import FactorFit
from latentia.results.factor.posterior import FactorPosterior
from latentia.results.posterior import diagnosed

# Past this many rows that moments cannot stand for, SVI takes minibatches unasked.
_MOST_ROWS_A_STEP, _DEFAULT_BATCH = 2_000, 256


def markov_chains(
    setting: Setting, sampling: Sampling, seed: int, progress: bool
) -> FactorPosterior:
    problem, count, findings = _prepared(
        setting, "fit_mcmc", sampling.num_samples, sampling.num_chains
    )
    run = Run(sampling.num_chains, count, sampling.num_warmup, sampling.thin, seed, progress)
    draws, sampler = sampled(problem, sampling, run)
    return _posterior(setting, problem, draws, findings, run.num_chains, sampler=sampler)


def sampled(problem: BayesianProblem, sampling: Sampling, run: Run) -> tuple[Draws, str]:
    """With the name of the sampler that ran."""
    obstacle = gibbs.obstacle(problem.priors, problem.data.n, len(problem.structure.factors))
    sampler = sampling.sampler
    if sampler == "auto":
        sampler = "gibbs" if obstacle is None and gibbs.suits(problem.priors) else "nuts"
    elif sampler == "gibbs" and obstacle is not None:
        raise ValueError(f"The Gibbs sampler needs {obstacle}. Use sampler='nuts'.")
    if sampler == "gibbs":
        return problem.run_gibbs(run), sampler
    starts, target = problem.chain_starts(run.num_chains), sampling.target_accept
    model, start = problem.model(), problem.start()
    return run_nuts(
        model, start, chain_starts=starts, target_accept=target, **run._asdict()
    ), sampler


def variational(
    setting: Setting, batch_size: int | None, num_samples: int | None, **options: Any
) -> FactorPosterior:
    problem, count, findings = _prepared(setting, "fit_svi", num_samples, 1, 2 * DEFAULT_DRAWS)
    batch_size = batch_size_for(setting.data, batch_size)
    minibatches = None if batch_size is None else problem.minibatches(batch_size)
    draws, losses, settled = run_svi(
        problem.model(), problem.start(), num_samples=count, minibatches=minibatches, **options
    )
    return _posterior(
        setting, problem, draws, findings, 1, sampler="svi", losses=losses, _settled=settled
    )


def adopted(setting: Setting, draws: Draws, findings: list[Finding]) -> FactorPosterior:
    """Of a run made elsewhere, in the data's units."""
    chains, count = draws.parameters["mean"].shape[:2]
    problem, _, found = _prepared(setting, "from_draws", count, chains)
    problem.to_prior_units(draws.parameters)
    return _posterior(setting, problem, draws, findings + found, sampler="own")


def batch_size_for(data: Standardized, batch_size: int | None) -> int | None:
    if batch_size is not None and data.table is None:
        raise DataError(
            "batch_size needs the rows in memory. Leave it out: moments give every step all "
            "of the rows at no cost."
        )
    if batch_size is None and len(data.observation.rows) > max(_MOST_ROWS_A_STEP, data.p + 1):
        batch_size = _DEFAULT_BATCH
    return batch_size


def from_prior(setting: Setting, n_draws: int, seed: int) -> FactorFit:
    return _prior_of(BayesianProblem(setting.data, setting.structure, setting.priors))(
        n_draws, seed
    )


def _prior_of(problem: BayesianProblem) -> Callable[[int, int], FactorFit]:
    data = problem.data
    return partial(drawn_fit, problem.prior_draws, data.columns, problem.structure, data.tail_df)


def _prepared(
    setting: Setting,
    method: str,
    num_samples: int | None,
    num_chains: int,
    default: int = DEFAULT_DRAWS,
) -> tuple[BayesianProblem, int, list[Finding]]:
    data, structure = setting.data, setting.structure
    if data.stream is not None:
        raise DataError(
            f"{method} needs the table in memory if cells are missing or the tails are heavy. "
            "Load it, or a sample of it, or use fit_ml, which takes it a block at a time."
        )
    require_whole(data.table or data.n, method)
    size = data.p * (len(structure.factors) + 2)
    count, findings = draws_to_keep(num_samples, num_chains, size, default)
    problem = BayesianProblem(data, structure, setting.priors)
    return (
        problem,
        count,
        findings + data_findings(data, structure, gibbs.has_conjugate_noise(problem.priors)),
    )


def _identification(problem: BayesianProblem, parameters: Arrays) -> list[Finding]:
    data, structure = problem.data, problem.structure
    fault = structure.unidentified(data.columns)
    found = support_findings(fault, problem.rough[1], len(structure.factors))
    if not fault:
        last = {name: values[0, -1] for name, values in parameters.items()}
        at = Estimate(
            (last["mean"] - data.center) / data.scale,
            last["loadings"] * structure.free / data.scale[:, None],
            last["noise_variances"] / data.scale**2,
            np.linalg.cholesky(last.get("factor_correlations", np.eye(len(structure.factors)))),
        )
        found += overlap_findings(data.columns, undetermined(data, structure, at), True)
    return found


def aligned(
    setting: Setting, problem: BayesianProblem, draws: Draws, n_started: int
) -> tuple[Setting, Arrays, list[Finding]]:
    """The draws as they are reported. The engine began in the best `n_started` modes."""
    parameters, data = problem.in_data_units(draws.parameters), setting.data
    rivals = problem.modes.neglected(parameters["loadings"], data.scale, n_started)
    findings = rival_findings(data.columns, rivals) + _identification(problem, parameters)
    findings += orient(setting, parameters, problem.alike)
    if any(found.code == AXES_CODE for found in findings):
        setting = setting._replace(rotation=Rotation("none"))
    return setting, parameters, findings


def described(setting: Setting, problem: BayesianProblem) -> dict[str, str]:
    relative, priors = setting.priors.units == "relative", problem.priors.describe()
    units = "for standardised columns" if relative else "in the data's units"
    found = {name: f"{text}, {units}" for name, text in priors.items()}
    if setting.data.tail_df is None:
        found["tail_df"] = priors.get("tail_df", DEFAULT_PRIOR)
    return found


def _posterior(
    setting: Setting,
    problem: BayesianProblem,
    draws: Draws,
    findings: list[Finding],
    n_started: int = 0,
    **own: Any,
) -> FactorPosterior:
    setting, parameters, found = aligned(setting, problem, draws, n_started)
    return diagnosed(
        FactorPosterior(
            **fields(setting, parameters),
            **own,
            findings=findings + found,
            priors=described(setting, problem),
            _how=draws.how,
            _stats=draws.stats,
            _prior=_prior_of(problem),
        )
    )
