"""A mixture's evidence at each scale of its priors, and whether it can be trusted."""

from typing import TYPE_CHECKING

from latentia.checks.findings import Finding, failure, note
from latentia.results.evidence import Evidence, EvidenceRequest

if TYPE_CHECKING:
    from latentia.inference.mixture.bayes import Bayes
    from latentia.inference.mixture.evidence import Estimate

_METHOD = "sequential Monte Carlo on the labels, and bridge sampling given them"
_OF_COMPONENTS = (
    "This is the evidence of {k} components, of which some may be empty, as a fit with that count "
    'has it. It goes with the column "components" of count_probabilities.'
)
_MOST_LONE_SHARE, _MOST_NOISE, _MOST_ERROR = 0.15, 0.5, 0.5


def evidences(bayes: "Bayes", request: EvidenceRequest) -> list[Evidence]:
    """What `evidence_of` answers, for one count of clusters."""
    from latentia.inference.evidence.estimate import require_few_enough
    from latentia.inference.mixture.evidence import estimate

    form, (k, d) = bayes.problem.covariance, request.parameters["means"].shape[-2:]
    loadings = request.parameters.get("loadings")
    if loadings is not None and loadings.shape[-1] > d:
        raise ValueError("No evidence is given for more factors than columns. Ask for fewer.")
    require_few_enough(form.n_parameters(k, d) + k * d)
    # The draws of `given(k)` leave no component empty, so they are not of the whole posterior.
    is_given = request.model.get("is_given", False)
    notes = [note("evidence_of_components", "fit", _OF_COMPONENTS.format(k=k))] * is_given
    draws, has_mixed = request.parameters, request.has_mixed and not is_given
    found = [
        estimate(bayes, draws, has_mixed, scale, request.aimed_error, request.seed)
        for scale in request.prior_scales
    ]
    return [Evidence(x.log_evidence, x.error, _METHOD, _findings(x) + notes) for x in found]


def _findings(found: "Estimate") -> list[Finding]:
    if found.lone_share > _MOST_LONE_SHARE:
        fault = (
            f"{found.lone_share:.0%} of it comes from modes that only one chain found, so others "
            "were probably missed and it is too low"
        )
    elif found.noise > _MOST_NOISE or found.error > _MOST_ERROR:
        fault = "it rests on a few particles or chains, so even its error is uncertain"
    else:
        return []
    text = (
        f"This log evidence cannot be trusted: {fault}. The posterior has many ways to group the "
        "rows. Try fewer clusters or a simpler covariance."
    )
    return [failure("unreliable_evidence", "sampling", text)]
