"""Maximum likelihood from several starts, by whichever method suits the data and the model."""

from collections.abc import Callable
from functools import partial

import numpy as np

from latentia.inference.factor import em
from latentia.inference.factor.direct import Likelihood
from latentia.inference.factor.profile import Profile, principal_optimum
from latentia.inference.factor.structure import Estimate, Optimum, Structure
from latentia.inference.standardized import Standardized
from latentia.runtime import blas_threads_for, progress_bar

DEFAULT_FLOOR = 1e-6
DEFAULT_MAX_ITER = 2_000
_SHARED_NOISE_FLOOR = 1e-16
_SAME_OPTIMUM = 1e-6  # in log-likelihood a row
_CHEAP_COLUMNS = 200
_MANY_GAPS = 0.1
_EM_TRIAL_STEPS = 80
_START_FLOOR = 0.005
_TRACY_WIDOM_99 = 2.02


def maximise(
    data: Standardized,
    structure: Structure,
    *,
    method: str,
    floor: float,
    n_starts: int | None,
    max_iter: int,
    seed: int,
) -> Optimum:
    """The best start's optimum. Unless told how many, try more when the first few disagree."""
    floor = _SHARED_NOISE_FLOOR if structure.shared_noise else floor
    (root, n), rng = data.rough_root, np.random.default_rng(seed)
    by_profile = method == "auto" and structure.pattern is None and not data.has_gaps
    if by_profile and structure.shared_noise:
        return principal_optimum(root, n, structure.q)
    profile = Profile(root, n, structure.q, floor)
    likelihood = Likelihood(data, structure, floor)
    climb = partial(em.climb, likelihood) if method == "em" else likelihood.climb
    # EM can crawl for thousands of steps, so only its best start is run to the end.
    remaining = max(0, max_iter - _EM_TRIAL_STEPS) if method == "em" else 0
    max_iter -= remaining
    tried: list[float] = []

    def attempt(number: int) -> Optimum | None:
        if by_profile:
            return profile.climb(profile.start(number, rng), max_iter)
        if structure.pattern is not None:
            return climb(_confirmatory_start(root, structure.pattern, number, rng), max_iter)
        if structure.shared_noise:
            start = principal_optimum(root, n, structure.q).estimate
            return climb(scattered(start, rng, 0.3 * bool(number), True), max_iter)
        noise = profile.start(number, rng)
        if method == "em" or (number % 2 and data.counts.mean() < (1 - _MANY_GAPS) * data.n):
            return climb(scattered(profile.estimate(noise), rng, 0.02), max_iter)
        # With gaps, climb the cheap pairwise likelihood first, and go on only from a new summit.
        rough = profile.climb(noise, max_iter)
        if any(abs(rough.log_likelihood - other) < _SAME_OPTIMUM * n for other in tried):
            return None
        tried.append(rough.log_likelihood)
        return climb(scattered(rough.estimate, rng, 0.001), max_iter)

    fewest, most = (10, 30) if data.p <= _CHEAP_COLUMNS else (2, 6)
    if structure.pattern is not None or structure.shared_noise:
        fewest, most = min(fewest, 3), min(most, 12)
    if n_starts is not None or structure.q == 0:
        fewest = most = n_starts or 1
    with blas_threads_for(data.p):
        best = _best(attempt, fewest, most, floor, data.n)
        if by_profile:
            return profile.polished(best)
        return climb(best.estimate, remaining) if remaining and not best.converged else best


def _best(
    attempt: Callable[[int], Optimum | None], fewest: int, most: int, floor: float, n: int
) -> Optimum:
    found: list[Optimum] = []
    with progress_bar(most, "Starts") as bar:
        for number in range(most):
            found += filter(None, [attempt(number)])
            bar.update()
            top = max(optimum.log_likelihood for optimum in found)
            level = [
                optimum for optimum in found if top - optimum.log_likelihood < _SAME_OPTIMUM * n
            ]
            interior = not on_boundary(level[0].estimate, floor).any()
            if number + 1 >= fewest and len(level) == len(found) and interior:
                break
    return max(level, key=lambda optimum: (optimum.converged, optimum.log_likelihood))


def on_boundary(estimate: Estimate, floor: float) -> np.ndarray:
    return estimate.noise <= 1.001 * floor


def rough_estimate(data: Standardized, structure: Structure) -> tuple[Estimate, int]:
    """A quick optimum for a Bayesian fit to start from, and how many factors the data support.

    A factor is supported if it adds more likelihood than the strongest direction of pure noise
    would, 99 times in 100.
    """
    (root, n), q, rng = data.rough_root, structure.q, np.random.default_rng(0)
    with blas_threads_for(data.p):
        if structure.pattern is not None:
            start = _confirmatory_start(root, structure.pattern, 0, rng)
            return Likelihood(data, structure, _START_FLOOR).climb(start, 200).estimate, q

        def quick(k: int) -> Optimum:
            if structure.shared_noise:
                return principal_optimum(root, n, k)
            profile = Profile(root, n, k, _START_FLOOR)
            return _best(
                lambda i: profile.climb(profile.start(i, rng), 100), 1, 4, _START_FLOOR, data.n
            )

        supported = min(q, structure.most_factors(data.p), max(0, len(root) - 1))
        best = current = quick(supported)
        while supported > 0:
            fewer = quick(supported - 1)
            gain = 2 * (current.log_likelihood - fewer.log_likelihood)
            if gain > gain_from_noise(n, data.p - supported + 1):
                break
            supported, current = supported - 1, fewer
    loadings = np.pad(best.estimate.loadings, ((0, 0), (0, q - len(best.estimate.root))))
    return best.estimate._replace(loadings=loadings, root=np.eye(q)), supported


def scattered(
    estimate: Estimate, rng: np.random.Generator, spread: float, shared_noise: bool = False
) -> Estimate:
    """`estimate` moved at random, by `spread` in standardised units."""
    p, q = estimate.loadings.shape
    noise = estimate.noise * np.exp(2 * spread * rng.standard_normal(1 if shared_noise else p))
    loadings = estimate.loadings + spread * rng.standard_normal((p, q))
    return estimate._replace(loadings=loadings, noise=noise)


def gain_from_noise(n: float, p: int) -> float:
    edge = np.sqrt(n) + np.sqrt(p)
    eigenvalue = (edge**2 + _TRACY_WIDOM_99 * edge * (n**-0.5 + p**-0.5) ** (1 / 3)) / n
    return float(n * (eigenvalue - 1 - np.log(eigenvalue)))


def _confirmatory_start(
    root: np.ndarray, pattern: np.ndarray, number: int, rng: np.random.Generator
) -> Estimate:
    """Each factor begins as the first principal component of its own columns."""
    p, q = pattern.shape
    loadings, scores = np.zeros((p, q)), np.zeros((len(root), q))
    for k, own in enumerate(pattern.T):
        left, singular, right = np.linalg.svd(root[:, own], full_matrices=False)
        sign = np.copysign(1, right[0].sum())
        loadings[own, k], scores[:, k] = 0.8 * sign * singular[0] * right[0], sign * left[:, 0]
    loadings /= np.maximum(1, pattern.sum(axis=1, keepdims=True))
    correlations = 0.8 * scores.T @ scores + 0.2 * np.eye(q)
    start = Estimate(np.zeros(p), loadings, np.full(p, 0.5), np.linalg.cholesky(correlations))
    start = scattered(start, rng, 0.3 if number else 0.02)
    return start._replace(loadings=start.loadings * pattern)
