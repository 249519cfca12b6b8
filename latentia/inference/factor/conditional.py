"""z given the observed cells of each row, in NumPy, for one set of parameters or for many draws."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from latentia.models.factor.likelihood import Gaps, find_gaps, pattern_precisions
from latentia.models.gaussian import LOG_TWO_PI, stable_conditioning
from latentia.runtime import slices

# Past this signal-to-noise ratio in any column, only the QR form keeps enough digits.
_STIFF_FOR_ONE, _STIFF_FOR_DRAWS = 1e3, 1e6
_NUMBERS_A_CHUNK = 2**21


class Conditioned(NamedTuple):
    scores: np.ndarray  # (m, q), E[z | x]
    covariances: np.ndarray  # (k, q, q), for each pattern
    residuals: np.ndarray  # (m, p), x - mean - L E[z | x]; 0 in missing cells
    constants: np.ndarray  # (k,), log det(2 pi Sigma) over each pattern's cells
    distances: np.ndarray  # (m,), squared Mahalanobis


def condition_rows(
    centred: np.ndarray, gaps: Gaps | None, loadings: np.ndarray, noise: np.ndarray
) -> Conditioned:
    """For uncorrelated factors. Of `gaps`, only the patterns are used."""
    p, q = loadings.shape
    observed = np.ones((1, p)) if gaps is None else gaps.observed
    seen = observed if len(observed) == 1 or gaps is None else observed[gaps.pattern]
    pattern = np.zeros(1, int) if len(observed) == 1 or gaps is None else gaps.pattern
    centred = centred if gaps is None else centred * seen
    if _stiffness(loadings, noise) < _STIFF_FOR_ONE:
        precisions = np.eye(q) + pattern_precisions(loadings, observed / noise)
        covariances, log_dets = np.linalg.inv(precisions), np.linalg.slogdet(precisions)[1]
        scores = _apply(covariances, pattern, centred @ (loadings / noise[:, None]))
    else:
        gains, covariances, log_dets = stable_conditioning(loadings, observed / noise)
        scores = _apply(gains, pattern, centred)
    residuals = centred - scores @ loadings.T
    if gaps is not None:
        residuals *= seen
    constants = observed @ (LOG_TWO_PI + np.log(noise)) + log_dets
    distances = residuals**2 @ (1 / noise) + (scores**2).sum(axis=1)
    return Conditioned(scores, covariances, residuals, constants, distances)


class Piece(NamedTuple):
    """Some rows under some draws, for uncorrelated factors."""

    draws: slice
    rows: Any
    scores: np.ndarray  # (draw, row, q)
    covariances: np.ndarray  # (draw, row or 1, q, q)
    log_densities: np.ndarray  # (draw, row)


def condition_draws(
    values: np.ndarray, means: np.ndarray, loadings: np.ndarray, noise: np.ndarray
) -> Iterator[Piece]:
    """Every row of `values` (m, p; NaN in gaps) under every draw, with no (draw, m, p) array."""
    count, p, q = loadings.shape
    origin = means[0]
    gaps = find_gaps(values - origin)
    for chunk in slices(count, _NUMBERS_A_CHUNK // (p * max(1, q))):
        if count > 1 and _stiffness(loadings[chunk], noise[chunk]) < _STIFF_FOR_DRAWS:
            yield from _many_draws(
                gaps, chunk, means[chunk] - origin, loadings[chunk], noise[chunk]
            )
            continue
        for i in range(chunk.start, chunk.stop):
            found = condition_rows(gaps.values - (means[i] - origin), gaps, loadings[i], noise[i])
            densities = -0.5 * (found.constants[gaps.pattern] + found.distances)
            covariances = found.covariances[gaps.pattern if len(gaps.observed) != 1 else [0]]
            yield Piece(
                slice(i, i + 1), slice(None), found.scores[None], covariances[None], densities[None]
            )


def _many_draws(
    gaps: Gaps, chunk: slice, means: np.ndarray, loadings: np.ndarray, noise: np.ndarray
) -> Iterator[Piece]:
    """Woodbury's identity, with draws on the last axis so that every operation is a long one."""
    q = loadings.shape[-1]
    weights, means = (1 / noise).T, means.T
    own = np.ascontiguousarray(loadings.transpose(1, 2, 0))
    weighted = own * weights[:, None]
    shifts, weighted_means = weighted * means[:, None], weights * means
    constants = LOG_TWO_PI + np.log(noise).T + weighted_means * means
    full = np.eye(q)[..., None] + np.einsum("jas,jbs->abs", own, weighted)
    for number, rows in pd.Series(gaps.pattern).groupby(gaps.pattern).indices.items():
        seen, x = gaps.observed[number], gaps.values[rows]
        missing = seen == 0
        precision = full - np.einsum("jas,jbs->abs", own[missing], weighted[missing])
        covariance, log_det = _invert(precision)
        pull = np.tensordot(x, weighted, 1) - np.tensordot(seen, shifts, 1)
        scores = np.einsum("abs,mbs->mas", covariance, pull)
        total = x**2 @ weights - 2 * x @ weighted_means - np.einsum("mas,mas->ms", pull, scores)
        densities = -0.5 * (total + seen @ constants + log_det)
        covariances = covariance.transpose(2, 0, 1)[:, None]
        yield Piece(chunk, rows, scores.transpose(2, 0, 1), covariances, densities.T)


def _invert(matrices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Inverses and log determinants of positive definite (q, q, draw), by the sweep operator."""
    log_det = np.zeros(matrices.shape[-1])
    for k in range(len(matrices)):
        pivot, row = matrices[k, k].copy(), matrices[k].copy()
        matrices -= row[:, None] * (row / pivot)
        matrices[k] = matrices[:, k] = row / pivot
        matrices[k, k] = -1 / pivot
        log_det += np.log(pivot)
    return -matrices, log_det


def _apply(matrices: np.ndarray, pattern: np.ndarray, rows: np.ndarray) -> np.ndarray:
    if len(matrices) == 1:
        return rows @ matrices[0]
    return np.einsum("ma,mab->mb", rows, matrices[pattern])


def _stiffness(loadings: np.ndarray, noise: np.ndarray) -> float:
    return float((np.einsum("...a,...a->...", loadings, loadings) / noise).max())
