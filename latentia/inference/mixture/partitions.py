"""Clustering without a likelihood: by projection onto the best subspace, or by distances."""

import numpy as np

from latentia.linalg.eigen import krylov_eigenpairs, signs
from latentia.linalg.kmeans import kmeans, nearest_centre

# Directions that are slower to settle lie among those of the noise, and one is as good as another.
_SUBSPACE_TOLERANCE, _MOST_PRODUCTS = 1e-3, 30
_STARTS = 10
_MOST_MEDOID_STEPS = 50


def best_subspace(rows: np.ndarray, n_directions: int) -> np.ndarray:
    """The leading right singular vectors of the centred `rows` (n, d), as columns of (d, r)."""
    d, mean = rows.shape[1], rows.mean(axis=0)

    def times_scatter(vectors: np.ndarray) -> np.ndarray:
        scores = vectors @ rows.T - (vectors @ mean)[:, None]
        return scores @ rows - np.outer(scores.sum(axis=1), mean)

    directions = krylov_eigenpairs(
        times_scatter,
        d,
        min(n_directions, d),
        np.random.default_rng(0),
        tolerance=_SUBSPACE_TOLERANCE,
        max_products=_MOST_PRODUCTS,
    ).vectors
    return directions * signs(directions)


def project(rows: np.ndarray, n_clusters: int) -> np.ndarray:
    """`rows` (n, d) in the k - 1 directions that hold the k centres, about the centroid."""
    scores = rows @ best_subspace(rows, max(n_clusters - 1, 1))
    return scores - scores.mean(axis=0)


def by_kmeans(
    points: np.ndarray,
    n_clusters: int,
    rng: np.random.Generator,
    weights: np.ndarray | None = None,
    *,
    n_starts: int = _STARTS,
    max_iter: int = 100,
) -> np.ndarray:
    """Labels (n,) from k-means. Rows with `weights` take part in proportion to them."""
    used = points
    if weights is not None:
        used = points[rng.choice(len(points), len(points), p=weights / weights.sum())]
    found = kmeans(used, n_clusters, rng, n_starts=n_starts, max_iter=max_iter, tolerance=1e-4)
    return nearest_centre(points, found.centres)


def by_distances(rows: np.ndarray, n_clusters: int, rng: np.random.Generator) -> np.ndarray:
    """Labels (n,) from k-medoids: each row joins the nearest of k chosen rows.

    Every decision rests on distances between two rows, which carry the noise of all d columns.
    """
    centred = rows - rows.mean(axis=0)
    squares = np.vecdot(centred, centred)
    runs = (_medoids(centred, squares, n_clusters, rng) for _ in range(_STARTS))
    return min(runs, key=lambda run: run[0])[1]


def _medoids(
    rows: np.ndarray, squares: np.ndarray, k: int, rng: np.random.Generator
) -> tuple[float, np.ndarray]:
    def distances_to(points: np.ndarray) -> np.ndarray:
        return np.vecdot(points, points)[:, None] - 2 * points @ rows.T + squares

    medoids = kmeans(rows, k, rng, n_starts=1, max_iter=0).centres
    for _ in range(_MOST_MEDOID_STEPS):
        distances = distances_to(medoids)
        labels = distances.argmin(axis=0)
        members = labels == np.arange(k)[:, None]
        # The member with the least summed squared distance to the rest is nearest their mean.
        means = members @ rows / np.maximum(members.sum(axis=1, keepdims=True), 1)
        central = rows[np.where(members, distances_to(means), np.inf).argmin(axis=1)]
        if np.array_equal(central, medoids):
            break
        medoids = central
    return float(distances.min(axis=0).sum()), labels
