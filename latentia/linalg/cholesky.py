"""K ~ G G' by randomly pivoted Cholesky, which reads only the pivots' rows of K.

Pivots are drawn in proportion to the diagonal of K - G G', a block at a time and thinned by
rejection, so that they have the law of drawing them one by one while the work is matrix products.
"""

from functools import partial
from typing import NamedTuple, Protocol

import numpy as np
from scipy.linalg import blas

from latentia.runtime import map_in_threads, require_memory, slices

_PIVOTS_AT_ONCE, _COLUMNS_AT_ONCE = 64, 4096
_PROPOSALS = 3 * _PIVOTS_AT_ONCE
# A row whose residual is below this share of its own diagonal entry is explained but for rounding.
_EXHAUSTED = 1e-12


class Gram(Protocol):
    """A symmetric matrix K (n, n) that is read a block at a time."""

    @property
    def diagonal(self) -> np.ndarray: ...

    def block(self, rows: np.ndarray | slice, columns: np.ndarray | slice) -> np.ndarray: ...


class Factor(NamedTuple):
    rows: np.ndarray  # G (n, r); G[pivots] is lower triangular
    pivots: np.ndarray  # (r,)
    left_out: float  # trace(K - G G') / trace(K)


def pivoted_cholesky(
    gram: Gram, rank: int, rng: np.random.Generator, *, threaded: bool, tolerance: float | None
) -> Factor:
    """At most `rank` columns; fewer if they already give K exactly.

    A residual below -`tolerance` times K's largest entry raises `LinAlgError`. None trusts K.
    """
    n = len(gram.diagonal)
    rank = min(rank, n)
    require_memory(8 * n * (rank + 4), f"A factor of {n:,} rows and rank {rank:,}", "Lower rank.")
    transposed = np.empty((rank, n))
    residual = gram.diagonal.copy()
    pivots: list[int] = []
    while True:
        if tolerance is not None and residual.min() < -tolerance * np.abs(gram.diagonal).max():
            raise np.linalg.LinAlgError("The matrix is not positive semidefinite.")
        residual[residual <= _EXHAUSTED * np.abs(gram.diagonal)] = 0.0
        if len(pivots) == rank or not residual.any():
            break
        known = transposed[: len(pivots)]
        chosen, lower = _draw_pivots(
            gram, known, residual, min(_PIVOTS_AT_ONCE, rank - len(pivots)), rng
        )
        if len(chosen):
            extend = partial(_extend, gram, transposed, len(pivots), chosen, lower, residual)
            parts = slices(n, _COLUMNS_AT_ONCE)
            list(map_in_threads(extend, parts) if threaded else map(extend, parts))
            residual[chosen] = 0.0
            pivots.extend(chosen)
    left_out = float(residual.sum() / gram.diagonal.sum()) if pivots else 0.0
    return Factor(transposed[: len(pivots)].T, np.array(pivots, dtype=int), left_out)


def _draw_pivots(
    gram: Gram, known: np.ndarray, residual: np.ndarray, most: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """New pivots, and the Cholesky factor of their block of the residual matrix."""
    drawn = rng.choice(len(residual), _PROPOSALS, p=residual / residual.sum())
    block = gram.block(drawn, drawn) - known[:, drawn].T @ known[:, drawn]
    floors = _EXHAUSTED * gram.diagonal[drawn]
    # Fresh values replace the running ones, so a row left with only rounding is not drawn for ever.
    residual[drawn] = block.diagonal()
    hurdles = np.maximum(rng.random(_PROPOSALS) * residual[drawn], floors)
    accepted: list[int] = []
    columns = []
    for i in range(_PROPOSALS):
        if block[i, i] > hurdles[i] and len(accepted) < most:
            accepted.append(i)
            columns.append(block[i] / np.sqrt(block[i, i]))
            block -= np.outer(columns[-1], columns[-1])
    lower = np.reshape(columns, (len(accepted), _PROPOSALS)).T[accepted]
    return drawn[accepted], np.tril(lower)


def _extend(
    gram: Gram,
    transposed: np.ndarray,
    done: int,
    chosen: np.ndarray,
    lower: np.ndarray,
    residual: np.ndarray,
    part: slice,
) -> None:
    block = gram.block(chosen, part)
    block -= transposed[:done, chosen].T @ transposed[:done, part]
    block = blas.dtrsm(1.0, lower, block.T, side=1, lower=1, trans_a=1, overwrite_b=1).T
    transposed[done : done + len(chosen), part] = block
    residual[part] -= np.einsum("ij,ij->j", block, block)
