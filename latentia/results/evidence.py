"""The evidence log p(table): what a family is asked for it, what it answers, and the result."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from latentia.checks.diagnosis import Diagnosis
from latentia.checks.findings import Checked, Finding, warning
from latentia.data.scatter import Scatter
from latentia.data.table import Table
from latentia.errors import FitError, listing
from latentia.linalg.arrays import Arrays

AIMED_ERROR = 0.1
_LARGE_ERROR = 3  # times the aim
_NOT_FOUND = (
    "The evidence could not be found in the work allowed: the draws are too few for so many "
    "parameters, or the priors allow too little of what the data do. Draw more with "
    "post.extend, or compare by loo()."
)


class EvidenceRequest(NamedTuple):
    """What a family's `evidence_of` is given. It returns an `Evidence` for each prior scale.

    A scale c stretches the prior of each mean, loading or path about its centre by c, and makes
    standard deviations c times, and variances c^2 times, as large. Correlations, cluster weights
    and tails have no scale.
    """

    rows: Table | Scatter
    model: dict[str, Any]  # as `Earlier` has it
    priors: Any  # all proper
    parameters: Arrays  # (chain, draw, ...), as the result holds them; they must not be changed
    has_mixed: bool  # if not, the answer must not rest on `parameters`
    prior_scales: tuple[float, ...]
    aimed_error: float
    seed: int

    @property
    def options(self) -> tuple[tuple[float, ...], bool, float, int]:
        """As `inference.evidence.estimate.estimates` takes them."""
        return self.prior_scales, self.has_mixed, self.aimed_error, self.seed


@dataclass(frozen=True, eq=False, repr=False)
class Evidence(Checked):
    """log p(table) = log of the integral of p(table | theta) p(theta), in the data's units.

    Attributes:
        log_evidence: with every constant. Predictors and group codes are conditioned on.
        error: its Monte Carlo standard error; 0 if it is exact.
        method: how it was found.
        findings: what to know before relying on it.
        prior_scale: the factor on the priors' scales.
    """

    log_evidence: float
    error: float
    method: str
    findings: list[Finding] = field(default_factory=list)
    prior_scale: float = 1.0

    def __repr__(self) -> str:
        error = f"Monte Carlo error {self.error:.2g}" if self.error else "exact"
        lines = [f"Log evidence {self.log_evidence:,.2f} ({error}), by {self.method}"]
        if self.prior_scale != 1:
            lines.append(f"With the priors' scales times {self.prior_scale:g}.")
        lines += [found.text for found in self.findings if found.severity == "note"]
        return "\n".join([*lines, *(f"Warning: {message}" for message in self.warnings)])


EvidenceOf = Callable[[EvidenceRequest], Sequence[Evidence]]


def checked_positive(name: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) < np.inf:
        raise ValueError(f"{name} must be a positive number, not {value!r}.")
    return float(value)


def require_mixed(diagnosis: Diagnosis) -> None:
    """A surplus factor or a poor fit leaves the evidence defined, so only sampling is judged."""
    if not diagnosis.sampled:
        failed = [x for x in diagnosis.findings if (x.area, x.severity) == ("sampling", "failure")]
        raise FitError(
            "No evidence is given for draws that failed diagnose(), since they may not stand for "
            f"the posterior. {failed[0].text}"
        )


def require_found(evidence: Evidence) -> Evidence:
    if np.isnan(evidence.log_evidence):
        raise FitError(_NOT_FOUND)
    return evidence


def require_proper(priors: Any) -> None:
    names = [x.name for x in dataclasses.fields(priors)] if priors is not None else []
    if improper := [name for name in names if _is_improper(getattr(priors, name))]:
        raise ValueError(
            f"The prior on {listing(improper)} is improper, so the evidence has an arbitrary "
            "constant and does not exist. State a proper prior, or compare by loo()."
        )


def _is_improper(prior: Any) -> bool:
    if isinstance(prior, Mapping):
        return any(map(_is_improper, prior.values()))
    if prior is None:
        return False
    kinds = {kind.__name__ for kind in type(prior).__mro__}
    is_flat = bool(kinds & {"ImproperUniform", "MaskedDistribution"})
    return is_flat or _is_improper(getattr(prior, "base_dist", None))


def finished(found: Evidence, request: EvidenceRequest, scale: float, shift: float) -> Evidence:
    """A family's answer, moved by `shift` to the table's own units, and judged by its error."""
    if not np.isfinite([found.log_evidence, found.error]).all():
        findings = [warning("no_evidence", "sampling", _NOT_FOUND)]
        return Evidence(np.nan, np.nan, found.method, findings, scale)
    findings = list(found.findings)
    if found.error > _LARGE_ERROR * request.aimed_error:
        text = (
            f"The log evidence has a Monte Carlo error of {found.error:.2g}, and the work allowed "
            f"did not bring it to {request.aimed_error:g}. Rely only on far larger differences."
        )
        findings.append(warning("imprecise_evidence", "sampling", text))
    return Evidence(
        float(found.log_evidence + shift), float(found.error), found.method, findings, scale
    )
