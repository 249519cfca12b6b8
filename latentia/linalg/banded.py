"""Gaussians whose precision is a band: means, determinants, draws and the covariances in the band.

The Cholesky factor L is LAPACK's. Cut into blocks it has D_t on the diagonal and C_t below, so that

    Sigma_t = D_t^-T D_t^-1 + G_t Sigma_t+1 G_t',    Sigma_t,t+1 = G_t Sigma_t+1,

with G_t = -D_t^-T C_t' (Takahashi's equations). Python loops only over long stretches of blocks.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from latentia.linalg.small import lower_inverse
from latentia.runtime import slices

# Up to this size a block is too small for BLAS, and the stack of blocks is the inner loop.
_TINY = 3
_NUMBERS, _FEWEST_BLOCKS = 2**16, 16  # in a stretch


class Band:
    """Where the entries of a symmetric matrix of `size` rows lie. Negative `rows` are left out."""

    def __init__(self, size: int, rows: np.ndarray, columns: np.ndarray) -> None:
        used = np.flatnonzero(rows >= 0)
        later, earlier = np.maximum(rows, columns)[used], np.minimum(rows, columns)[used]
        self.size, self.width = size, int((later - earlier).max(initial=0)) + 1
        self.block = block = next(
            side
            for side in range((self.width + 1) // 2, self.width + 1)
            if (later // side - earlier // side <= 1).all()
        )
        self.n_blocks = max(1, -(-size // block))
        self.padded = self.n_blocks * block
        # The entries are followed by a zero and a one, and the band by a zero, which a place beyond
        # its end is clipped to.
        self.sources = np.full(self.padded * self.width + 1, len(rows))
        self.sources[np.arange(size, self.padded) * self.width] = len(rows) + 1
        self.sources[earlier * self.width + later - earlier] = used
        # Where the first D above C lies in the band, or if they are tiny, where each does.
        below, across = np.ogrid[: 2 * block, :block]
        is_inside = (below >= across) & (below - across < self.width)
        self.blocks = np.where(is_inside, across * self.width + below - across, len(self.sources))
        if block <= _TINY:
            self.blocks = self.blocks[..., None] + np.arange(self.n_blocks) * block * self.width

    def places(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Of these entries in `Factored.covariances`. Those of negative `rows` are arbitrary."""
        later, earlier = np.maximum(rows, columns), np.minimum(rows, columns)
        number, within = np.divmod(earlier, self.block)
        across, side = later - number * self.block, 2 * self.block
        if self.block <= _TINY:
            places = (within * side + across) * self.n_blocks + number
        else:
            places = (number * self.block + within) * side + across
        return np.where(rows >= 0, places, 0)

    def solve(self, entries: list[np.ndarray], right: np.ndarray) -> "Factored":
        """Of k matrices, from their `entries`, each (k, ...), and the right sides (k, size)."""
        k = len(right)
        flat = [part.reshape(k, -1) for part in entries]
        roots = np.concatenate([*flat, np.zeros((k, 1)), np.ones((k, 1))], axis=1)
        roots = roots.take(self.sources, axis=1)
        means = np.zeros((k, self.padded))
        means[:, : self.size] = right
        for root, mean in zip(roots[:, :-1].reshape(k, -1, self.width), means):
            if lapack.dpbsv(root.T, mean, lower=1, overwrite_ab=1, overwrite_b=1)[2]:
                root[:] = mean[:] = np.nan
        return Factored(self, roots, means[:, : self.size])


class Factored(NamedTuple):
    """k Gaussians. All is NaN for one whose precision is not positive definite."""

    band: Band
    roots: np.ndarray  # (k, padded x width + 1): L, by columns
    means: np.ndarray  # (k, size)

    @property
    def log_dets(self) -> np.ndarray:
        """(k,), of the precisions."""
        return 2 * np.log(self.roots[:, : -1 : self.band.width]).sum(axis=1)

    def draws(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """(k, count, size)."""
        band, k = self.band, len(self.means)
        normals = rng.standard_normal((k, count, band.padded))
        for root, own in zip(self.roots[:, :-1].reshape(k, -1, band.width), normals):
            own[:] = lapack.dtbtrs(root.T, own.T, uplo="L", trans="T")[0].T
        return self.means[:, None] + normals[..., : band.size]

    def covariances(self) -> np.ndarray:
        """(k, many), to be read at `Band.places`."""
        band, k = self.band, len(self.roots)
        if band.block <= _TINY:
            return _of_tiny_blocks(self.roots.take(band.blocks, axis=1, mode="clip")).reshape(k, -1)
        side = band.block
        found = np.zeros((k, band.n_blocks + 1, side, 2 * side))
        # From the last stretch of blocks to the first, so that each stays in the cache.
        for some in slices(band.n_blocks, max(_FEWEST_BLOCKS, _NUMBERS // (k * side**2)))[::-1]:
            places = (
                band.blocks + np.arange(some.start, some.stop)[:, None, None] * side * band.width
            )
            blocks = self.roots.take(places, axis=1, mode="clip")
            _fill(found[:, some.start : some.stop + 1], blocks)
        return found.reshape(k, -1)


def _fill(found: np.ndarray, blocks: np.ndarray) -> None:
    """[Sigma_t, Sigma_t,t+1] (k, t + 1, b, 2 b), from its last and D_t above C_t (k, t, 2 b, b)."""
    side = blocks.shape[-1]
    inverses = lower_inverse(blocks[..., :side, :])
    transposed = np.ascontiguousarray(inverses.mT)
    gains, sums = -(transposed @ blocks[..., side:, :].mT), transposed @ inverses
    sums[:, -1] += gains[:, -1] @ found[:, -1, :, :side] @ gains[:, -1].mT
    found[:, :-1, :, :side] = _recurrence(gains, sums)
    found[:, :-1, :, side:] = gains @ found[:, 1:, :, :side]


def _recurrence(gains: np.ndarray, sums: np.ndarray) -> np.ndarray:
    """S_t = sums_t + G_t S_t+1 G_t' in place of `sums`, by odd-even reduction."""
    if (count := sums.shape[1]) == 1:
        return sums
    pairs = count // 2
    even, odd = gains[:, ::2], gains[:, 1::2]
    sums[:, : 2 * pairs : 2] += even[:, :pairs] @ sums[:, 1::2] @ even[:, :pairs].mT
    joined = np.zeros(even.shape)
    joined[:, :pairs] = even[:, :pairs] @ odd
    later = _recurrence(joined, sums[:, ::2])[:, 1:]
    odd = odd[:, : later.shape[1]]
    sums[:, 1 : count - 1 : 2] += odd @ later @ odd.mT
    return sums


def _of_tiny_blocks(blocks: np.ndarray) -> np.ndarray:
    """As `_fill` finds, with t last. The recurrence is one triangular system in the entries."""
    k, _, side, count = blocks.shape
    inverses = np.zeros((k, side, side, count))
    for i in range(side):
        inverses[:, i, i] = 1
        for j in range(i):
            inverses[:, i] -= blocks[:, i, j, None] * inverses[:, j]
        inverses[:, i] /= blocks[:, i, i, None]
    gains = -np.einsum("kait,kjat->kijt", inverses, blocks[:, side:])
    sums = np.einsum("kait,kajt->kijt", inverses, inverses)
    pairs = [(i, j) for i in range(side) for j in range(i + 1)]
    size = len(pairs)
    system, right = np.zeros((k, count, size, 2 * size)), np.empty((k, count, size))
    for row, (i, j) in enumerate(pairs):
        right[..., row] = sums[:, i, j]
        for column, (a, b) in enumerate(pairs):
            weight = gains[:, i, a] * gains[:, j, b]
            if a != b:
                weight += gains[:, i, b] * gains[:, j, a]
            np.negative(weight, out=system[..., row, size + column - row])
    for own, solved in zip(system.reshape(k, -1, 2 * size), right.reshape(k, -1)):
        lapack.dtbtrs(own.T, solved, uplo="L", trans="T", diag="U", overwrite_b=1)
    found = np.zeros((k, side, 2 * side, count))
    for row, (i, j) in enumerate(pairs):
        found[:, i, j] = found[:, j, i] = right[..., row]
    found[:, :, side:, :-1] = np.einsum("kiat,kajt->kijt", gains[..., :-1], found[:, :, :side, 1:])
    return found
