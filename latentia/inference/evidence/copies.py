"""One copy of a posterior that reflections or rotations repeat, and the volume of them all."""

from typing import NamedTuple

import numpy as np
from scipy.special import multigammaln


class Reflections(NamedTuple):
    """m changes of sign. Each turns the coordinates in its mask, and only its own direction.

    The copy that is kept has a positive product with each direction. That is one of 2^m equal
    parts, however close to zero a factor's loadings come.
    """

    masks: np.ndarray  # (m, d)
    directions: np.ndarray  # (m, d)

    @classmethod
    def of(cls, masks: np.ndarray, points: np.ndarray) -> "Reflections":
        """For any `masks` (., d) that generate them. The directions part `points` (k, d) best."""
        spreads = np.abs(points).std(axis=0)
        masks, clarity = masks.copy(), np.abs(points).mean(axis=0) / spreads
        for k, mask in enumerate(masks):  # elimination, modulo 2
            if mask.any():
                has_pivot = masks[:, np.argmax(np.where(mask, clarity, -1))].copy()
                has_pivot[k] = False
                masks[has_pivot] ^= mask
        masks = masks[masks.any(axis=1)]
        directions = np.zeros(masks.shape)
        for direction, own in zip(directions, masks & (masks.sum(axis=0) == 1)):
            standard = points[:, own] / spreads[own]
            direction[own] = np.linalg.eigh(standard.T @ standard)[1][:, -1] / spreads[own]
        return cls(masks, directions)

    def folded(self, points: np.ndarray) -> np.ndarray:
        """Each point's image in the copy that is kept."""
        return self.turned(points, points @ self.directions.T)

    def turned(self, points: np.ndarray, turns: np.ndarray) -> np.ndarray:
        """By each reflection whose turn (k, m or 0) is negative."""
        if not turns.size:
            return points
        return np.where((turns < 0) * 1.0 @ self.masks % 2 == 1, -points, points)

    def log_volume(self, points: np.ndarray) -> np.ndarray:
        is_kept = (points @ self.directions.T >= 0).all(axis=1)
        return np.where(is_kept, len(self.masks) * np.log(2), -np.inf)


class Triangles(NamedTuple):
    """Loadings (p, q) are `basis` T Q, for an orthogonal Q and a lower triangular T.

    T has a positive diagonal, and its other entries are the coordinates. The basis holds the
    posterior's principal axes, so that T is nearly diagonal and its entries nearly independent.
    """

    basis: np.ndarray  # (p, p)
    q: int

    @classmethod
    def of(cls, loadings: np.ndarray, noise: np.ndarray) -> "Triangles":
        """From draws (k, p, q) and (k, p)."""
        sds = np.sqrt(noise.mean(axis=0))[:, None]
        stacked = (loadings / sds).transpose(1, 0, 2).reshape(len(sds), -1)
        return cls(sds * np.linalg.eigh(stacked @ stacked.T)[1][:, ::-1], loadings.shape[-1])

    @property
    def places(self) -> tuple[np.ndarray, np.ndarray]:
        return np.tril_indices(len(self.basis), 0, self.q)

    def coordinates(self, loadings: np.ndarray) -> np.ndarray:
        upper = np.asarray(np.linalg.qr((np.linalg.inv(self.basis) @ loadings).mT, mode="r"))
        return (upper.mT * np.sign(np.linalg.diagonal(upper))[:, None])[:, *self.places]

    def loadings(self, entries: np.ndarray, turns: np.ndarray | None = None) -> np.ndarray:
        """With the orthogonal factor of `turns` (k, q q) for Q, or else the identity."""
        triangles = np.zeros((len(entries), len(self.basis), self.q))
        triangles[:, *self.places] = entries
        if turns is None or not turns.size:
            return self.basis @ triangles
        left, _, right = np.linalg.svd(turns.reshape(-1, self.q, self.q))
        return self.basis @ triangles @ (left @ right)

    def log_volume(self, entries: np.ndarray) -> np.ndarray:
        """The Jacobian of all the loadings, integrated over the orthogonal group."""
        q, diagonal = self.q, entries[:, np.equal(*self.places)]
        group = q * np.log(2) + q * q / 2 * np.log(np.pi) - (multigammaln(q / 2, q) if q else 0)
        constant = group + q * np.linalg.slogdet(self.basis).logabsdet
        found = constant + np.log(np.abs(diagonal)) @ np.arange(q - 1.0, -1, -1)
        return np.where((diagonal > 0).all(axis=1), found, -np.inf)
