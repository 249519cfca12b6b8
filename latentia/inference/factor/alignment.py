"""Give every draw of the loadings the same orientation, order and signs.

Raw draws wander through rotations and average to zero. Each is turned onto one reference by
Procrustes, then taken to its own nearest optimum of the criterion, so that intervals and factor
correlations carry the uncertainty of the rotation too. Where the model or the prior fixes the axes,
draws are moved only in the ways that leave the posterior's density as it is.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from latentia.inference.chains import Arrays
from latentia.inference.factor.rotation import Rotation
from latentia.models.factor.structure import Structure
from latentia.runtime import map_in_threads, slices

_RANDOM_STARTS = 30
_REFERENCE_DRAWS = 100
_POINT_TOLERANCE, _DRAW_TOLERANCE = 1e-9, 3e-4
_NUMBERS_A_BLOCK = 2**16


class Alike(NamedTuple):
    """Factors that can be exchanged without changing a density, and what else can be done."""

    factors: tuple[int, ...]
    flips: bool
    turns: bool


def alike_in_likelihood(structure: Structure) -> list[Alike]:
    factors, flips = tuple(range(len(structure.factors))), structure.symmetry != "none"
    if structure.symmetry == "rotation":
        return [Alike(factors, True, True)]
    return [Alike((k,), flips, flips) for k in factors]


def matching(draws: np.ndarray, reference: np.ndarray, groups: Sequence[Alike]) -> np.ndarray:
    """(draw, q, q): the allowed move of each of `draws` (draw, p, q) towards `reference`."""
    agreement = draws.mT @ reference
    moves = np.zeros_like(agreement)
    for factors, flips, turns in groups:
        block = (slice(None), *np.ix_(factors, factors))
        own = agreement[block]
        signs = _signs(own) if flips else np.ones_like(own)
        if len(factors) < 2:
            moves[block] = signs
        elif turns:
            left, _, right = np.linalg.svd(own)
            moves[block] = left @ right
        else:
            orders = [linear_sum_assignment(one, maximize=True)[1] for one in own * signs]
            moves[block] = np.eye(len(factors))[orders] * signs
    return moves


def uncorrelated_loadings(draws: Arrays) -> np.ndarray:
    """A with A A' = L Phi L'."""
    if "factor_correlations" not in draws:
        return draws["loadings"]
    return draws["loadings"] @ np.linalg.cholesky(draws["factor_correlations"])


def implied_variances(draws: Arrays) -> np.ndarray:
    loadings = uncorrelated_loadings(draws)
    return np.einsum("...q,...q->...", loadings, loadings) + draws["noise_variances"]


def rotate(parameters: Arrays, rotation: Rotation, common_scale: bool, exact: bool = False) -> bool:
    """Rotate uncorrelated "loadings" (chain, draw, p, q) in place, and say whether it converged.

    An oblique rotation adds "factor_correlations". Factors are ordered by their sum of squared
    standardised loadings (unrotated: by L' Psi^-1 L), and each one's loadings sum to a positive.
    A general factor stays first, and a target keeps its own order and signs.
    """
    *lead, p, q = parameters["loadings"].shape
    if q == 0:
        return True
    loadings = parameters["loadings"].reshape(-1, p, q)
    some = slice(None, None, -(-len(loadings) // min(_REFERENCE_DRAWS, 1 + 2**22 // (p * q))))
    noise = parameters["noise_variances"].reshape(-1, p)[some].mean(axis=0)
    variances = (loadings[some] ** 2).sum(axis=2).mean(axis=0) + noise
    scale = np.sqrt(np.full(p, variances.mean()) if common_scale else variances)[:, None]
    reference = _principal_axes(_consensus(loadings[some] / scale), noise / scale[:, 0] ** 2)
    searching = rotation.name != "none" and q > 1
    start, settled = _best_rotation(reference, rotation) if searching else (np.eye(q), True)
    tolerance = _POINT_TOLERANCE if exact or len(loadings) == 1 else _DRAW_TOLERANCE
    turns = np.empty((len(loadings), q, q))

    def turn(block: slice) -> int:
        standard = loadings[block] / scale
        turns[block] = _procrustes(standard, reference)
        unsettled = 0
        if searching:
            aligned = standard @ turns[block]
            found, _, converged = rotation.search(
                aligned, np.tile(start, (len(aligned), 1, 1)), tolerance
            )
            turns[block] = turns[block] @ rotation.finish(aligned, found)
            unsettled = int((~converged).sum())
        loadings[block] = loadings[block] @ turns[block]
        return unsettled

    blocks = slices(len(loadings), _NUMBERS_A_BLOCK // (p * q))
    unsettled = sum(map_in_threads(turn, blocks))
    convention = rotation.convention(loadings.mean(axis=0) / scale)
    for block in blocks:
        loadings[block] = loadings[block] @ convention
    parameters["loadings"] = loadings.reshape(*lead, p, q)
    if rotation.is_oblique and q > 1:
        axes = np.linalg.inv(turns @ convention)
        parameters["factor_correlations"] = _unit_diagonal(axes @ axes.mT).reshape(*lead, q, q)
    return bool(settled and unsettled <= 0.01 * len(loadings))


def rotated_exactly(draws: Arrays, rotation: Rotation, common_scale: bool) -> Arrays:
    """Of uncorrelated draws that all but coincide, each on its own standardised loadings."""
    variances = implied_variances(draws)
    if common_scale:
        variances = variances.mean(axis=1, keepdims=True)
    scale, noise = np.sqrt(variances)[..., None], draws["noise_variances"] / variances
    found = {"loadings": draws["loadings"] / scale, "noise_variances": noise}
    if rotation.name == "none" and found["loadings"].size:
        axes = np.array(list(map(_principal_axes, found["loadings"], noise)))
        return {"loadings": axes * _signs((axes * axes[0]).sum(axis=1, keepdims=True)) * scale}
    rotate(found, rotation, False, exact=True)
    del found["noise_variances"]
    return found | {"loadings": found["loadings"] * scale}


def align(
    parameters: Arrays, scale: np.ndarray, groups: Sequence[Alike], markers: tuple[int, ...] | None
) -> None:
    """Make all draws agree, in place, by the moves that `groups` allow and no others.

    Like factors are ordered by size. A sign that is free makes the loading of that factor's column
    in `markers` positive on average, or without them the sum of its loadings.
    """
    *lead, p, q = parameters["loadings"].shape
    loadings = parameters["loadings"].reshape(-1, p, q)
    some = slice(None, None, -(-len(loadings) // _REFERENCE_DRAWS))
    standard = loadings[some] / scale[:, None]
    reference = standard[0]
    for _ in range(3):
        reference = (standard @ matching(standard, reference, groups)).mean(axis=0)
    noise = parameters["noise_variances"].reshape(-1, p)[some].mean(axis=0) / scale**2
    convention = np.eye(q)
    for factors, _, turns in groups:
        own = reference[:, factors]
        axes = np.eye(len(factors))[np.argsort(-(own**2).sum(axis=0), kind="stable")]
        if turns:
            axes = np.linalg.svd(own / np.sqrt(noise)[:, None], full_matrices=len(factors) > p)[2]
        convention[np.ix_(factors, factors)] = axes.T
    shown = reference @ convention
    signs = _signs(shown.sum(axis=0) if markers is None else shown[list(markers), range(q)])
    for factors, flips, _ in groups:
        convention[:, factors] *= signs[list(factors)] if flips else 1
    moves = np.empty((len(loadings), q, q))
    for block in slices(len(loadings), max(1, _NUMBERS_A_BLOCK // (p * q))):
        moves[block] = matching(loadings[block], reference / scale[:, None], groups) @ convention
        # Adding zero turns the -0.0 of a flipped fixed loading back into 0.0.
        loadings[block] = loadings[block] @ moves[block] + 0.0
    parameters["loadings"] = loadings.reshape(*lead, p, q)
    if "factor_correlations" in parameters:
        moves = moves.reshape(*lead, q, q)
        moved = moves.mT @ parameters["factor_correlations"] @ moves
        parameters["factor_correlations"] = _unit_diagonal(moved)


def _consensus(draws: np.ndarray) -> np.ndarray:
    reference = draws[0]
    for _ in range(3 * (len(draws) > 1)):
        reference = (draws @ _procrustes(draws, reference)).mean(axis=0)
    return reference


def _procrustes(draws: np.ndarray, reference: np.ndarray) -> np.ndarray:
    left, _, right = np.linalg.svd(draws.mT @ reference)
    return left @ right


def _principal_axes(loadings: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """The orientation with L' Psi^-1 L diagonal and decreasing, which no start or order changes."""
    p, q = loadings.shape
    axes = np.linalg.svd(loadings / np.sqrt(noise)[:, None], full_matrices=q > p)[2]
    turned = loadings @ axes.T
    return turned * _signs(turned.sum(axis=0))


def _best_rotation(loadings: np.ndarray, rotation: Rotation) -> tuple[np.ndarray, bool]:
    q = loadings.shape[1]
    count = int(np.clip(2**19 // loadings.size, 2, _RANDOM_STARTS))
    random = np.linalg.qr(np.random.default_rng(0).standard_normal((count, q, q)))[0]
    starts = np.concatenate([rotation.guesses(loadings), random])
    found, values, _ = rotation.search(loadings[None], starts, 1e-5)
    found, _, converged = rotation.search(
        loadings[None], found[[values.argmin()]], _POINT_TOLERANCE
    )
    return found[0], bool(converged[0])


def _signs(values: np.ndarray) -> np.ndarray:
    return np.where(values < 0, -1.0, 1.0)


def _unit_diagonal(correlations: np.ndarray) -> np.ndarray:
    return np.where(np.eye(correlations.shape[-1], dtype=bool), 1.0, correlations)
