"""Turn the factors' dynamics with their loadings: if L becomes L T, then z becomes T^-1 z."""

import numpy as np

from latentia.inference.factor import alignment
from latentia.inference.factor.rotation import Rotation
from latentia.linalg.arrays import Arrays


def rotated(parameters: Arrays, rotation: Rotation) -> tuple[Arrays, bool]:
    """Draws (chain, draw, ...) aligned as a static model's are, and whether that converged."""
    before = uncorrelated(parameters)
    after = before | {"loadings": np.array(before["loadings"], order="C")}
    settled = alignment.rotate(after, rotation, common_scale=False)
    return following(before, after), settled


def rotated_exactly(draws: Arrays, rotation: Rotation) -> Arrays:
    """Of uncorrelated draws that all but coincide."""
    return following(draws, draws | alignment.rotated_exactly(draws, rotation, False))


def uncorrelated(parameters: Arrays) -> Arrays:
    """The same model, with factors whose covariance is I."""
    others = dict(parameters)
    if (correlations := others.pop("factor_correlations", None)) is None:
        return others
    root = np.linalg.cholesky(correlations)
    return _turned(others, root) | {"loadings": others["loadings"] @ root}


def following(before: Arrays, after: Arrays) -> Arrays:
    """`after`, with the dynamics of `before` turned as its loadings were, which have rank q."""
    if "transition" not in before:
        return after
    sds = np.sqrt(alignment.implied_variances(before))[..., None]
    basis, triangle = np.linalg.qr(before["loadings"] / sds)
    return _turned(after, np.linalg.solve(triangle, basis.mT @ (after["loadings"] / sds)))


def _turned(parameters: Arrays, turns: np.ndarray) -> Arrays:
    if "transition" not in parameters:
        return parameters
    turns = turns[..., None, :, :]
    inverses = np.linalg.inv(turns)
    return parameters | {
        "transition": inverses @ parameters["transition"] @ turns,
        "factor_autocorrelations": inverses @ parameters["factor_autocorrelations"] @ inverses.mT,
    }
