"""Mahalanobis distances that stay meaningful when the rows are few."""

from collections.abc import Callable

import numpy as np


def whitener(
    rows: np.ndarray, shares: np.ndarray, ridge: float
) -> Callable[[np.ndarray], np.ndarray]:
    """X -> X (S + ridge D)^-1/2, for S = sum_i share_i x_i x_i' over `rows` (n, p), D = diag S.

    A wide table needs only an (n, n) matrix. A column with no variance is left out.
    """
    root = rows * np.sqrt(shares)[:, None]
    spread = np.sqrt(np.einsum("ij,ij->j", root, root))
    inverse = np.divide(1, spread, np.zeros_like(spread), where=spread > 0)
    root *= inverse
    if len(root) >= root.shape[1]:
        values, vectors = np.linalg.eigh(root.T @ root)
        matrix = inverse[:, None] * vectors / np.sqrt(values.clip(0) + ridge)
        return lambda others: others @ matrix
    values, vectors = np.linalg.eigh(root @ root.T)
    # (1 / sqrt(value + ridge) - 1 / sqrt(ridge)) / value, which is finite at a value of zero.
    lengths, floor = np.sqrt(values.clip(0) + ridge), np.sqrt(ridge)
    inner = (vectors / (lengths * floor * (lengths + floor))) @ vectors.T
    return lambda others: others * inverse / floor - (others * inverse) @ root.T @ inner @ root
