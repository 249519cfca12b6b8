"""The search for the best optimum: the projection, other starts, then split-and-merge moves."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from latentia.inference.mixture.em import Optimum
from latentia.inference.mixture.partitions import by_kmeans, project
from latentia.inference.mixture.passes import work_of_pass
from latentia.inference.mixture.problem import Problem
from latentia.models.mixture.clusters import TINY, Block, Clusters

# A round tries as many starts as fit in this much work for one pass, within these bounds.
_WORK_OF_A_ROUND, _FEWEST_STARTS, _MOST_STARTS = 2**23, 4, 48
_TRIAL_CYCLES, _LONG_CYCLES = 3, 25
# The search ends after two rounds in a row without gain, or after one if a pass is this costly.
_COSTLY_PASS = 2**26
_USUAL_SOUND_SHARE = 0.75
# Log-likelihoods closer than this, for each thousand rows, are not told apart.
_SAME_HEIGHT = 0.01
_FINALISTS = 4
# How far below the best on the sample an optimum may be, and still be tried on all rows.
_CLOSE_ON_SAMPLE = 30.0
_MOST_COLUMNS_UNPROJECTED = 64
_NARROWEST_START = 0.01


class Peaks(NamedTuple):
    """Distinct optima, best first. A height of -inf means that all collapsed."""

    clusters: Clusters
    heights: np.ndarray


def maximum_likelihood(problem: Problem, rng: np.random.Generator, max_passes: int) -> Optimum:
    """The best optimum found on all rows; a collapsed one only if there is no other."""
    em, peaks = problem.em, search(problem, rng)
    collapsed = []
    for position in range(len(peaks.heights)):
        optimum = em.finish(peaks.clusters.take(position), max_passes)
        if not em.collapsed(optimum.clusters, optimum.totals.counts.sum()).any():
            return optimum
        collapsed.append(optimum)
    return collapsed[0]


def search(problem: Problem, rng: np.random.Generator) -> Peaks:
    """The few best optima. If they were found on a sample, all rows settle a close race."""
    clusters, heights = _search_sample(problem, rng)
    clusters, heights = clusters.take(slice(_FINALISTS)), heights[:_FINALISTS]
    close = heights >= heights[0] - _CLOSE_ON_SAMPLE
    if problem.sample_is_all or close.sum() == 1:
        return Peaks(clusters, heights)
    return _distinct(*problem.em.climb(clusters.take(close), 2)[:2], _resolution(problem))


def _search_sample(problem: Problem, rng: np.random.Generator) -> Peaks:
    """Climb from many starts, then rearrange the best until that stops paying."""
    k, (n, d) = problem.n_clusters, problem.sample.values.shape
    if k == 1:
        return _round(problem, np.zeros((1, n), dtype=int))[0]
    work = work_of_pass(n, d, k)
    count = min(max(_WORK_OF_A_ROUND // work, _FEWEST_STARTS, k // 2), _MOST_STARTS)
    scores = project(problem.filled_sample, k)
    points = problem.filled_sample if d <= _MOST_COLUMNS_UNPROJECTED else scores
    starts = [by_kmeans(scores, k, rng, problem.sample_weights)]
    for i in range(1, count):
        space = points if i % 2 else scores
        starts.append(by_kmeans(space, k, rng, problem.sample_weights, n_starts=1, max_iter=0))
    peaks, _ = _round(problem, np.array(starts))
    failures = 0.0
    for _ in range(10 + 2 * k):
        moves = _rearrangements(problem, peaks.clusters.take(0), points, rng)
        found, sound_share = _round(problem, np.array([next(moves) for _ in range(count)]))
        gained = found.heights[0] > peaks.heights[0] + 10 * _resolution(problem)
        peaks = _distinct(
            Clusters.concatenate([peaks.clusters, found.clusters]),
            np.concatenate([peaks.heights, found.heights]),
            _resolution(problem),
        )
        # A round in which most starts collapsed has shown little.
        failures = 0 if gained else failures + np.clip(sound_share / _USUAL_SOUND_SHARE, 0.25, 1)
        if failures >= (2 if work < _COSTLY_PASS else 1):
            break
    return peaks


def _resolution(problem: Problem) -> float:
    weights = problem.sample_weights
    return _SAME_HEIGHT * max(1, (len(problem.sample) if weights is None else weights.sum()) / 1000)


def _round(problem: Problem, labels: np.ndarray) -> tuple[Peaks, float]:
    """A short climb from each partition in `labels` (s, n), and a long one from the promising.

    Also returns the share of the short climbs that did not collapse.
    """
    em, resolution = problem.sample_em, _resolution(problem)
    starts = problem.clusters_of(labels)
    least = _NARROWEST_START * starts.pooled_variance[:, None]
    starts = starts._replace(variances=np.maximum(starts.variances, least))
    trials, heights, _ = em.climb(starts, _TRIAL_CYCLES, resolution)
    ranked = _distinct(trials, heights, resolution).clusters
    promising = ranked.take(slice(max(2, len(labels) // 4)))
    peaks = _distinct(*em.climb(promising, _LONG_CYCLES, resolution / 10)[:2], resolution)
    return peaks, float(np.isfinite(heights).mean())


def _distinct(clusters: Clusters, heights: np.ndarray, resolution: float) -> Peaks:
    def is_new(this: int) -> bool:
        level = (other for other in kept if heights[other] - heights[this] < resolution)
        return not any(_coincide(clusters.take(this), clusters.take(other)) for other in level)

    kept: list[int] = []
    for position in np.argsort(-heights, kind="stable"):
        if not kept or (heights[position] > -np.inf and is_new(position)):
            kept.append(position)
    return Peaks(clusters.take(kept), heights[kept])


def _coincide(first: Clusters, second: Clusters) -> bool:
    """Whether each mean of `first` is within a standard deviation of a mean of `second`."""
    return bool((cdist(first.means, second.means, "sqeuclidean").min(1) < first.variances).all())


def _rearrangements(
    problem: Problem, best: Clusters, points: np.ndarray, rng: np.random.Generator
) -> Iterator[np.ndarray]:
    """Endless partitions near `best`: one cluster is merged into the rest, and made anew.

    It is made by splitting another, or from the neighbours of one row. The clusters least missed
    are the likeliest to go, and the widest the likeliest to be split.
    """
    k, n = problem.n_clusters, len(points)
    parts = [Block(problem.sample.values[part]).memberships(best) for part in best.block_slices(n)]
    shares, log_density = (np.concatenate(pieces, axis=-1) for pieces in zip(*parts))
    labels = shares.argmax(axis=0)
    members = labels == np.arange(k)[:, None]
    sizes = members.sum(axis=1)
    centres = members @ points / np.maximum(sizes, 1)[:, None]
    distances = np.array([np.sum((points - centre) ** 2, axis=1) for centre in centres])
    runner_up = np.where(members, np.inf, distances).argmin(axis=0)

    loss = -np.log(np.maximum(1 - shares, 1e-12)).sum(axis=1) - sizes
    widths = np.maximum(np.vecdot(members, distances) / np.maximum(sizes, 1), TINY)
    to_remove, to_split = _by_rank(loss), _by_rank(sizes * np.log(np.median(widths) / widths))
    poorly_fitted = _by_rank(log_density)
    while True:
        removed = rng.choice(k, p=to_remove)
        moved = np.where(members[removed], runner_up, labels)
        others = np.where(np.arange(k) == removed, 0, to_split)
        inside = np.flatnonzero(moved == rng.choice(k, p=others / others.sum()))
        if len(inside) > 1 and rng.random() < 0.5:
            moved[inside[_far_side(points[inside], rng)]] = removed
        else:
            row = rng.choice(n, p=poorly_fitted if rng.random() < 0.5 else None)
            nearest = np.argsort(np.sum((points - points[row]) ** 2, axis=1))
            fewest = 1 if problem.shared_variance else 3
            moved[nearest[: round(fewest * max(1, n / k / fewest) ** rng.random())]] = removed
        yield moved


def _by_rank(values: np.ndarray) -> np.ndarray:
    """Probabilities that fall as 1 / rank, the smallest value first."""
    odds = 1 / (1 + np.argsort(np.argsort(values)))
    return odds / odds.sum()


def _far_side(points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Which `points` lie beyond their centroid, along a direction of large spread."""
    centred = points - points.mean(axis=0)
    scores = rng.standard_normal(len(points))
    for _ in range(rng.integers(1, 8)):
        scores = centred @ (scores @ centred)
        scores /= max(np.abs(scores).max(), TINY)
    return scores > 0
