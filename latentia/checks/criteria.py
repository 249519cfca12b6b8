"""Criteria for the number of factors: singular BIC and parallel analysis."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from scipy.special import logsumexp

from latentia.inference.standardized import Standardized
from latentia.linalg.wishart import bartlett_factors
from latentia.runtime import blas_threads_for, progress_bar

_SIMULATIONS, _FEWEST_SIMULATIONS = 200, 20
_SIMULATION_FLOPS = 2e10


def singular_bic(log_likelihoods: Mapping[int, float], n: int, p: int) -> dict[int, float]:
    """Drton and Plummer (2017), as -2 log evidence, for factor models with 0, 1, ... factors.

    If j of k factors are real, the learning coefficient is ((k + 2) p + j (p - k + 1)) / 4. Model
    k's evidence L_k averages its evidences L_kj under the posterior over j <= k, which gives
    sum_j (L_k - L_kj) L_j = 0: a quadratic in L_k.
    """
    evidence: dict[int, float] = {}
    for k in sorted(log_likelihoods):
        given = {
            j: log_likelihoods[k] - ((k + 2) * p + j * (p - k + 1)) / 4 * np.log(n)
            for j in (*evidence, k)
        }
        if not evidence:
            evidence[k] = given[k]
            continue
        # L^2 + (S - L_kk) L - C = 0, in logarithms throughout: these numbers underflow.
        log_c = logsumexp([given[j] + evidence[j] for j in evidence])
        weights = [1] * len(evidence) + [-1]
        log_b, sign = logsumexp([*evidence.values(), given[k]], b=weights, return_sign=True)
        log_sum = np.logaddexp(log_b, np.logaddexp(2 * log_b, np.log(4) + log_c) / 2)
        evidence[k] = np.log(2) + log_c - log_sum if sign > 0 else log_sum - np.log(2)
    return {k: float(-2 * value) for k, value in evidence.items()}


def parallel_analysis(data: Standardized, seed: int = 0) -> pd.DataFrame:
    """Horn's: each eigenvalue of the correlations, and its 95th percentile for independent columns.

    With gaps the correlations are pairwise, and the simulated tables have the same gaps.
    """
    rng, root = np.random.default_rng(seed), data.rough_root[0]
    size = min(data.n - 1, data.p)
    cost = data.p * size * (size + len(data.incomplete))
    count = int(np.clip(_SIMULATION_FLOPS / cost, _FEWEST_SIMULATIONS, _SIMULATIONS))
    simulated = []
    with progress_bar(count, "Parallel analysis") as bar, blas_threads_for(size):
        for _ in range(count):
            simulated.append(_eigenvalues(_null_root(data, rng))[:size])
            bar.update()
    columns = {
        "eigenvalue": _eigenvalues(root)[:size],
        "noise": np.quantile(simulated, 0.95, axis=0),
    }
    return pd.DataFrame(columns, index=pd.RangeIndex(1, size + 1, name="factor"))


def _null_root(data: Standardized, rng: np.random.Generator) -> np.ndarray:
    rows = max(0, data.complete.n_obs - 1)
    root = (
        bartlett_factors(rng, rows, data.p, 1)[0].T
        if rows > data.p
        else rng.standard_normal((rows, data.p))
    )
    if not data.has_gaps:
        return root
    gaps = np.isnan(data.incomplete)
    root = np.vstack([root, np.where(gaps, 0.0, rng.standard_normal(gaps.shape))])
    return data.pairwise_root(root * np.sqrt(data.counts / (root**2).sum(axis=0)))[0]


def _eigenvalues(root: np.ndarray) -> np.ndarray:
    unit = root / (np.linalg.norm(root, axis=0) + 1e-300)
    return np.linalg.eigvalsh(unit @ unit.T if len(unit) < unit.shape[1] else unit.T @ unit)[::-1]
