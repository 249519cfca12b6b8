"""The E step. It gives EM its update and, by Fisher's identity, the likelihood's gradient."""

from typing import Any, NamedTuple

import numpy as np

from latentia.inference.factor.conditional import condition_rows
from latentia.inference.factor.structure import Estimate
from latentia.models.factor.likelihood import Sufficient


class Expectations(NamedTuple):
    """Sums over the rows that observe column j, with u = [uncorrelated factors, 1].

    e_j is that column's noise, x_j - mean_j - L_j z.
    """

    log_likelihood: float
    counts: np.ndarray  # (p,)
    cross: np.ndarray  # (p, q + 1), sum E[e_j u]
    squares: np.ndarray  # (p,), sum E[e_j^2]
    explained: np.ndarray  # (p,), the part of `squares` due to the factors' uncertainty
    products: np.ndarray  # (p or 1, q + 1, q + 1), sum E[u u']
    total: np.ndarray  # (q + 1, q + 1), sum E[u u'] over all rows


def expectations(data: Sufficient, estimate: Estimate) -> Expectations:
    mean, loadings, noise = estimate.mean, estimate.loadings @ estimate.root, estimate.noise
    p, q = loadings.shape
    blocks: list[Any] = [(data.rows, data.ones, None, np.array([data.n_complete]))]
    if data.gaps is not None:
        sizes = np.bincount(data.gaps.pattern)
        blocks.append((data.gaps.values, np.ones(len(data.gaps.values)), data.gaps, sizes))
    sums = []
    for rows, ones, gaps, sizes in blocks:
        found = condition_rows(rows - np.outer(ones, mean), gaps, loadings, noise)
        u = np.column_stack([found.scores, ones])
        spread = np.zeros((len(sizes), q + 1, q + 1))
        spread[:, :q, :q] = sizes[:, None, None] * found.covariances
        total = u.T @ u + spread.sum(axis=0)
        if gaps is None:
            counts, products = np.full(p, sizes[0]), total[None]
            pulled = loadings @ spread[0, :q]
        else:
            counts = sizes @ gaps.observed
            spread = np.tensordot(gaps.observed.T, spread, 1)
            outer = u[:, :, None] * u[:, None, :]
            products = spread + np.tensordot(gaps.observed[gaps.pattern].T, outer, 1)
            pulled = np.einsum("ja,jab->jb", loadings, spread[:, :q])
        explained = (pulled[:, :q] * loadings).sum(axis=1)
        squares = np.einsum("ij,ij->j", found.residuals, found.residuals) + explained
        value = -0.5 * (sizes @ found.constants + found.distances.sum())
        cross = found.residuals.T @ u - pulled
        sums.append((value, counts, cross, squares, explained, products, total))
    return Expectations._make(map(sum, zip(*sums)))


def gradient(estimate: Estimate, sums: Expectations) -> Estimate:
    """d log L with respect to each field of `estimate`."""
    weighted = sums.cross / estimate.noise[:, None]
    return Estimate(
        mean=weighted[:, -1],
        loadings=weighted[:, :-1] @ estimate.root.T,
        noise=(sums.squares / estimate.noise - sums.counts) / (2 * estimate.noise),
        root=estimate.loadings.T @ weighted[:, :-1],
    )
