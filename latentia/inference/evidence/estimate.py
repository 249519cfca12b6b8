"""Which estimator integrates a joint density: bridge sampling where it serves, else tempering."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from latentia.errors import DataError
from latentia.inference.evidence.bridge import bridged
from latentia.inference.evidence.joint import Joint, log_priors
from latentia.inference.evidence.reference import Reference
from latentia.inference.evidence.tempering import tempered
from latentia.runtime import single_threaded_blas

BRIDGE, TEMPERING = "bridge sampling", "tempered sequential Monte Carlo"

_MOST_WORK = 2e10  # operations, for the default error of 0.1
_MOST_PARAMETERS = 3_000
_PROBES = 64
_MOST_TILT = 3.0  # in each coordinate's standard deviations


class Estimate(NamedTuple):
    log_evidence: float  # NaN if it could not be found
    error: float
    method: str


def require_few_enough(n_parameters: int) -> None:
    if n_parameters > _MOST_PARAMETERS:
        raise DataError(
            f"The evidence is an integral over about {n_parameters:,} parameters here, and can be "
            f"found for at most {_MOST_PARAMETERS:,}. Compare by loo() or cross_validate()."
        )


def estimates(
    joint: Joint, scales: Sequence[float], has_mixed: bool, aim: float, seed: int
) -> list[Estimate]:
    """One for each factor on the priors' scales.

    A bridge needs draws of the very density that it integrates. Tempering only starts from them.
    """
    draws = joint.draws.reshape(-1, joint.draws.shape[-1])
    most_work, found = _MOST_WORK * max(1.0, (0.1 / aim) ** 2), []
    with single_threaded_blas():
        for scale in scales:
            rng = np.random.default_rng([seed, *float(scale).as_integer_ratio()])
            n_turns = joint.n_turns * _tells_copies_apart(joint, draws, scale, rng)
            tried = []
            if has_mixed and scale == 1 and not n_turns:
                tried.append(Estimate(*bridged(joint, aim, most_work, rng), BRIDGE))
            if not tried or tried[0].error > aim:
                start = Reference.fitted(draws)
                start = start if n_turns else _tilted(start, joint, draws, scale)
                run = tempered(joint, start, n_turns, scale, aim, most_work, rng)
                tried.append(Estimate(*run, TEMPERING))
            value, error, method = min(tried, key=lambda estimate: estimate.error)
            mass = joint.log_mass(scale, aim / 3, rng)
            found.append(Estimate(value - mass.log_value, np.hypot(error, mass.error), method))
    return found


def _tells_copies_apart(
    joint: Joint, draws: np.ndarray, scale: float, rng: np.random.Generator
) -> bool:
    """Whether the prior changes when the factors are turned or reflected."""
    if not joint.n_turns:
        return False
    some = draws[rng.integers(len(draws), size=_PROBES)]
    own = log_priors(joint, some, some[:, :0], scale)
    turned = log_priors(joint, some, rng.standard_normal((_PROBES, joint.n_turns)), scale)
    return not (np.isfinite(own).any() and np.allclose(own, turned, rtol=0, atol=1e-6))


def _tilted(reference: Reference, joint: Joint, draws: np.ndarray, scale: float) -> Reference:
    """With its mean moved, to first order, as the rescaled prior moves the posterior's."""
    if scale == 1:
        return reference
    before, after = (log_priors(joint, draws, draws[:, :0], own) for own in (1.0, scale))
    if not np.isfinite([before, after]).all():
        return reference
    gains, centred = after - before, draws - reference.mean
    slopes = np.linalg.lstsq(centred / centred.std(axis=0), gains - gains.mean())[0]
    # The covariance of the draws with the gains, but with the reference's steadier covariance.
    shift = reference.root @ (reference.root.T @ (slopes / centred.std(axis=0)))
    excess = np.abs(shift / centred.std(axis=0)).max() / _MOST_TILT
    return reference._replace(mean=reference.mean + shift / max(1.0, excess))
