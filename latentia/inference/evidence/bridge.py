"""Bridge sampling (Meng and Wong, 1996), between a posterior and a density fitted to its draws."""

import numpy as np
from scipy.optimize import brentq
from scipy.special import log_expit, logsumexp

from latentia.inference.evidence.joint import (
    Integral,
    Joint,
    goal_after,
    log_likelihoods,
    log_priors,
)
from latentia.inference.evidence.reference import Reference
from latentia.runtime import counted_off

_STRETCHES, _FOLDS = 64, 4
_MOST_PROPOSALS = 32  # for each draw
# With a larger error in one fold the two densities hardly meet, and the error itself is too low.
_MOST_TRUSTED = 0.4
_FAILED = Integral(np.nan, np.inf)


def bridged(joint: Joint, aim: float, most_work: float, rng: np.random.Generator) -> Integral:
    """For a prior that is the same on every copy. The error is infinite if the bridge fails.

    The chains are cut into stretches. A random quarter of them stands for the posterior, and the
    rest give the density. The other quarters take their turns only while the error is too large.
    """
    chains, count, d = joint.draws.shape
    length = max(1, count // -(-_STRETCHES // chains))
    stretches = joint.draws[:, : count // length * length].reshape(-1, length, d)
    folds = np.array_split(rng.permutation(len(stretches)), _FOLDS)
    estimates, spent = list[Integral](), 0.0
    for fold in counted_off(folds, "Bridge sampling"):
        reference = Reference.fitted(np.delete(stretches, fold, axis=0).reshape(-1, d))
        held = reference.whitened(stretches[fold].reshape(-1, d))
        of_draws = _log_ratios(joint, reference, held).reshape(len(fold), length)
        of_proposals = np.zeros(0)
        while len(of_proposals) < _MOST_PROPOSALS * len(held):
            proposals = reference.draw(max(len(held), len(of_proposals)), rng)
            of_proposals = np.append(of_proposals, _log_ratios(joint, reference, proposals))
            spent += len(proposals) * joint.work
            estimate = solved(of_draws, of_proposals)
            goal = goal_after(spent, aim)
            if estimate.error <= goal * np.sqrt(len(estimates) + 1) or spent > most_work:
                break
        if estimate.error > _MOST_TRUSTED:
            return _FAILED
        estimates.append(estimate)
        values, errors = np.transpose(estimates)
        found = Integral(values.mean(), float(np.linalg.norm(errors)) / len(errors))
        if found.error <= goal or spent > most_work:
            break
    return found


def _log_ratios(joint: Joint, reference: Reference, y: np.ndarray) -> np.ndarray:
    points = reference.points(y)
    priors = log_priors(joint, points, points[:, :0], 1.0)
    return priors + log_likelihoods(joint, points, priors > -np.inf) - reference.log_density(y)


def solved(of_draws: np.ndarray, of_proposals: np.ndarray) -> Integral:
    """From log(joint / reference) at draws (stretch, length) and at independent proposals."""
    finite = [values[np.isfinite(values)] for values in (of_draws, of_proposals)]
    if finite[0].size < 0.99 * of_draws.size or finite[1].size < 2:
        return _FAILED
    # A draw on the edge of the support can be rounded off it.
    of_draws = np.maximum(of_draws, finite[0].min())
    log_odds = np.log(of_draws.size / len(of_proposals))

    def terms(log_value: float) -> tuple[np.ndarray, np.ndarray]:
        """The log chance that each point came from the other density."""
        shift = log_odds - log_value
        return log_expit(-of_draws - shift), log_expit(of_proposals + shift)

    def imbalance(log_value: float) -> float:
        first, second = terms(log_value)
        return float(logsumexp(first) - logsumexp(second))

    ends = np.median(finite[0]), finite[1].max(), finite[0].min(), finite[0].max()
    log_value = brentq(imbalance, min(ends) - 50, max(ends) + 50, xtol=1e-6)
    first, second = (np.exp(own - own.max()) for own in terms(log_value))
    # Frühwirth-Schnatter's (2004) error, with the stretches' means for the autocorrelation.
    variances = (own.var(ddof=1) / len(own) / own.mean() ** 2 for own in (first.mean(1), second))
    return Integral(log_value, float(np.sqrt(sum(variances))))
