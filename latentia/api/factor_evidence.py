"""The evidence of a factor model, from its problem and its posterior's draws."""

import numpy as np

from latentia.inference.evidence.estimate import estimates, require_few_enough
from latentia.inference.evidence.joint import Joint
from latentia.inference.evidence.loadings import LoadingJoint
from latentia.inference.evidence.paths import ItemPathJoint, PathJoint
from latentia.inference.factor.bayes import LoadingTarget
from latentia.inference.factor.paths_bayes import PathTarget
from latentia.inference.factor.problem import FactorProblem
from latentia.inference.factor.target import Target
from latentia.inference.ordinal.paths_bayes import ItemPathTarget
from latentia.linalg.arrays import Arrays
from latentia.results.evidence import Evidence, EvidenceRequest
from latentia.results.factor.likelihood import TableLikelihood, suited_likelihood

_SOME = 64  # draws


def evidences(problem: FactorProblem, target: Target, request: EvidenceRequest) -> list[Evidence]:
    lead = request.parameters["mean"].shape[:2]
    chosen = np.random.default_rng(request.seed).integers(lead, size=(_SOME, 2))
    some = {name: values[*chosen.T] for name, values in request.parameters.items()}
    likelihood, shortfall = suited_likelihood(problem, some, 0.6 * request.aimed_error)
    joint = joint_of(problem, target, request.parameters, likelihood)
    return [
        Evidence(value + shortfall.log_value, np.hypot(error, shortfall.error), method)
        for value, error, method in estimates(joint, *request.options)
    ]


def joint_of(
    problem: FactorProblem, target: Target, parameters: Arrays, likelihood: TableLikelihood
) -> Joint:
    own = parameters, likelihood, likelihood.work
    if isinstance(target, PathTarget):
        require_few_enough(target.paths.size)
        if isinstance(target, ItemPathTarget):
            return ItemPathJoint(target, *own)
        return PathJoint(target, *own)
    assert isinstance(target, LoadingTarget)
    require_few_enough(target.prior.free.sum() + 2 * target.data.p)
    return LoadingJoint(target, *own)
