"""The two end points of model comparison: no correlations at all, and every correlation free."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from latentia.api.factor import FactorAnalysis
from latentia.api.model import Model, draws_to_keep
from latentia.checks.findings import Finding, announced, failure
from latentia.checks.gaussian import fixed_prior_findings, row_findings
from latentia.checks.serial import serial_findings
from latentia.data.keep_codes import takes_keep_codes
from latentia.data.sources import as_source
from latentia.data.table import Columns, Data, Table
from latentia.data.weights import Weights, require_whole
from latentia.errors import DataError, check_count
from latentia.inference import saturated
from latentia.inference.chains import Arrays, Draws, Length, Run, collect, describe_run
from latentia.inference.evidence.estimate import estimates, require_few_enough
from latentia.inference.evidence.saturated import SaturatedJoint
from latentia.inference.standardized import Standardized, standardize
from latentia.models.factor.priors import FactorPriors
from latentia.results.continuation import Continuation, Earlier, joined
from latentia.results.evidence import Evidence, EvidenceRequest
from latentia.results.extensible import run_until_mixed
from latentia.results.gaussian import GaussianFit, GaussianMLFit, GaussianPosterior
from latentia.results.model_fit import data_fields
from latentia.results.posterior import diagnosed
from latentia.runtime import require_memory, shows_progress

_WARMUP_WITH_GAPS = 200


class DiagonalGaussian(FactorAnalysis):
    """x ~ N(mean, Psi) with independent columns: factor analysis with no factors.

    Args:
        priors: of the mean and the noise variances, for `fit_mcmc` and `fit_svi`.
    """

    def __init__(self, *, priors: FactorPriors | None = None) -> None:
        super().__init__(0, priors=priors)


@dataclass(frozen=True)
class FullGaussian(Model):
    """x ~ N(mean, Sigma) with any covariance.

    For standardised columns the prior is conjugate: Sigma ~ InverseWishart(p + 2, I) and
    mean ~ N(0, 100 Sigma).
    """

    @shows_progress("Fitting")
    @takes_keep_codes
    def fit_ml(
        self,
        data: Data,
        seed: int = 0,
        *,
        weights: Weights | None = None,
        progress: bool = True,
        keep_codes: bool = False,
    ) -> GaussianMLFit:
        """The sample moments of `data` (n, p) or, with gaps, EM. Nothing in it is random.

        Args:
            data: the rows (n, p).
            seed: plays no part.
            weights: counts (n,), or the name of their column.
            progress: show a bar if it takes long.
            keep_codes: take numbers that look like codes for missing, such as -99, as values.
        """
        standardized = _standardized(data, weights)
        p, n = standardized.p, standardized.n
        found = saturated.fit_saturated(standardized) if n > p else None
        if found is None or found.degenerate or not standardized.pair_counts().all():
            reason = found and saturated.why_no_maximum(standardized, found, invertible=True)
            raise DataError(
                f"A full covariance of {p:,} columns cannot be estimated from these {n:,} rows: "
                f"{reason or 'there are too few'}. Use fit_mcmc."
            )
        estimate = {"mean": found.mean[None, None], "covariance": found.covariance[None, None]}
        findings = row_findings(standardized) + serial_findings(standardized.table)
        if not found.converged:
            text = "The search did not converge: too many cells are missing."
            findings.insert(0, failure("not_converged", "sampling", text))
        return announced(
            GaussianMLFit(
                **_fields(standardized, estimate),
                findings=findings,
                log_likelihood=found.log_likelihood + standardized.log_jacobian,
                converged=found.converged,
                n_parameters=p * (p + 1) // 2,
            )
        )

    @shows_progress("Fitting")
    @takes_keep_codes
    def fit_mcmc(
        self,
        data: Data,
        *,
        weights: Weights | None = None,
        num_chains: int = 4,
        num_samples: int | None = None,
        seed: int = 0,
        thin: int = 1,
        progress: bool = True,
        keep_codes: bool = False,
    ) -> GaussianPosterior:
        """Exact draws given `data` (n, p); with gaps, a Gibbs sampler over the missing cells.

        Args:
            data: the rows (n, p).
            weights: whole numbers (n,), or the name of their column. They give the posterior of the
                rows repeated.
            num_chains: the number of chains.
            num_samples: the draws that each chain keeps. By default 1,000, or fewer if they would
                not fit in memory.
            seed: of the random numbers.
            thin: keep one sweep in so many.
            progress: show a bar if it takes long.
            keep_codes: take numbers that look like codes for missing, such as -99, as values.
        """
        standardized = _standardized(data, weights)
        require_whole(standardized.table or standardized.n, "fit_mcmc")
        num_chains, p = check_count("num_chains", num_chains), standardized.p
        count, findings = draws_to_keep(num_samples, num_chains, p * (p + 1))
        run = Run(num_chains, count, None, check_count("thin", thin), seed, progress)
        posterior = _posterior(standardized, _drawn(standardized, run), findings)
        is_default = num_samples is None and thin == 1
        return announced(run_until_mixed(posterior, progress) if is_default else posterior)

    def _prior_fit(self, table: Table, n_draws: int, seed: int) -> GaussianFit:
        return _prior_of(_standardized(table))(n_draws, seed)


def run_on(earlier: Earlier) -> GaussianPosterior:
    """The earlier draws and new ones."""
    data = standardize(earlier.rows, "extend")
    _, findings = draws_to_keep(earlier.total, earlier.run.num_chains, data.p * (data.p + 1))
    draws = _drawn(data, earlier.run)
    draws = draws._replace(parameters=joined(earlier.draws.parameters, draws.parameters))
    return _posterior(data, draws, findings)


def evidence_of(request: EvidenceRequest) -> list[Evidence]:
    data = standardize(request.rows, "evidence")
    if data.has_gaps:
        require_few_enough(data.p * (data.p + 3) // 2)
        joint = SaturatedJoint(data, request.parameters)
        return [Evidence(*found) for found in estimates(joint, *request.options)]
    return [
        Evidence(saturated.log_evidence(data, scale) + data.log_jacobian, 0.0, "the closed form")
        for scale in request.prior_scales
    ]


def _drawn(data: Standardized, run: Run) -> Draws:
    """In the data's units. A chain's state is its last draw."""
    generators = np.random.default_rng(run.seed).spawn(run.num_chains)
    if run.resume is None:
        length = Length(_WARMUP_WITH_GAPS * data.has_gaps, run.thin or 1, run.num_samples)
        chains = [saturated.posterior_chain(data, rng) for rng in generators]
    else:
        length = Length.after(run.resume, run.num_samples)
        starts = zip(run.resume["mean"], run.resume["covariance"])
        chains = [saturated.posterior_chain(data, *own) for own in zip(generators, starts)]
    discard = length.warmup if run.resume is None else 0
    drawn = collect(
        chains, run.num_samples, discard=discard, thin=length.thin, progress=run.progress
    )
    state = length.state | {name: values[:, -1].copy() for name, values in drawn.items()}
    how = describe_run("Gibbs", run.num_chains, length)
    return Draws(_in_units(drawn, data.center, data.scale), {}, how, state)


def _posterior(data: Standardized, draws: Draws, findings: list[Finding]) -> GaussianPosterior:
    units = "for standardised columns"
    findings = findings + fixed_prior_findings(data) + row_findings(data)
    posterior = GaussianPosterior(
        **data_fields(data),
        findings=findings + serial_findings(data.table),
        sampler="gibbs",
        priors={
            "covariance": f"InverseWishart({data.p + 2}, I), {units}",
            "mean": f"Normal(0, 100 covariance), {units}",
        },
        _parameters=draws.parameters,
        _moments=data.complete if data.table is None else None,
        _how=draws.how,
        _stats={},
        _prior=_prior_of(data),
        _log_priors=partial(saturated.log_priors, data.center, data.scale),
        _continuation=Continuation.of(draws, run_on, None, evidence_of, family="gaussian"),
    )
    return diagnosed(posterior)


def _prior_of(data: Standardized) -> Callable[[int, int], GaussianFit]:
    return partial(_prior_fit, data.columns, data.center, data.scale)


def _prior_fit(
    columns: Columns, center: np.ndarray, scale: np.ndarray, n_draws: int, seed: int
) -> GaussianFit:
    p, rng = len(columns), np.random.default_rng(seed)
    require_memory(
        3 * 8 * n_draws * p**2, f"Drawing {n_draws:,} covariances", "Use FactorAnalysis."
    )
    draws = saturated.conjugate_draws(0, np.zeros(p), np.zeros(1), n_draws, rng)
    parameters = _in_units({name: values[None] for name, values in draws.items()}, center, scale)
    return GaussianFit(n_obs=0, _columns=columns, _parameters=parameters)


def _standardized(data: Data, weights: Weights | None = None) -> Standardized:
    standardized = standardize(as_source(data, weights=weights), "FullGaussian")
    what = f"A full covariance of {standardized.p:,} columns"
    require_memory(10 * 8 * standardized.p**2, what, "Use FactorAnalysis.")
    return standardized


def _fields(data: Standardized, draws: Arrays) -> dict[str, Any]:
    return {**data_fields(data), "_parameters": _in_units(draws, data.center, data.scale)}


def _in_units(draws: Arrays, center: np.ndarray, scale: np.ndarray) -> Arrays:
    covariances = draws["covariance"] * np.outer(scale, scale)
    return {"mean": center + scale * draws["mean"], "covariance": covariances}
