"""Many small positive definite systems at once.

Stacks lie along the last axes, so that every operation is a long one: LAPACK spends far longer
starting on a tiny matrix than working on it.
"""

import numpy as np

from latentia.linalg.arrays import Array, namespace


def invert(matrices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Inverses and log determinants of (q, q, ...), by the sweep operator. It overwrites them."""
    log_det = np.zeros(matrices.shape[2:])
    for k in range(len(matrices)):
        pivot, row = matrices[k, k].copy(), matrices[k].copy()
        scaled = row / pivot
        for target, entry in zip(matrices, row):
            target -= entry * scaled
        matrices[k] = matrices[:, k] = scaled
        matrices[k, k] = -1 / pivot
        log_det += np.log(pivot)
    return np.negative(matrices, out=matrices), log_det


def inverted(matrices: Array) -> tuple[Array, Array]:
    """The same for (..., r, r, n), in NumPy or JAX, without overwriting them."""
    if (xp := namespace(matrices)) is np:
        inverses, log_dets = invert(
            np.array(np.moveaxis(np.asarray(matrices), (-3, -2), (0, 1)), order="C")
        )
        return np.moveaxis(inverses, (0, 1), (-3, -2)), log_dets
    log_det = xp.zeros((*matrices.shape[:-3], matrices.shape[-1]))
    for k, is_k in enumerate(np.eye(matrices.shape[-2], dtype=bool)[..., None]):
        pivot, row = matrices[..., k : k + 1, k, :], matrices[..., k, :, :]
        edge = xp.where(is_k, -1, row) / pivot
        rest = matrices - row[..., None, :] * edge[..., None, :, :]
        rest = xp.where(is_k, edge[..., None, :], rest)
        matrices = xp.where(is_k[:, None], edge[..., None, :, :], rest)
        log_det = log_det + xp.log(pivot[..., 0, :])
    return -matrices, log_det


def factorise(systems: np.ndarray) -> None:
    """Turn [A, b] (q, q + 1, ...) into [R, R^-T b], where R is upper triangular and R'R = A."""
    for k in range(len(systems)):
        if k:
            systems[k, k:] -= np.einsum("a...,ab...->b...", systems[:k, k], systems[:k, k:])
        systems[k, k:] /= np.sqrt(systems[k, k])


def back_substitute(systems: np.ndarray, right: np.ndarray) -> np.ndarray:
    """R^-1 `right` (q, ...), in place, for the R that `factorise` left."""
    for k in reversed(range(len(right))):
        right[k] -= np.einsum("a...,a...->...", systems[k, k + 1 : len(right)], right[k + 1 :])
        right[k] /= systems[k, k]
    return right
