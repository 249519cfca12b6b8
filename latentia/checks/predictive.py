"""Predictive checks: statistics of the data beside those of simulated tables."""

import numpy as np
import pandas as pd

CHECKED_ROWS = 5_000
_CHECKED_COLUMNS = 200


def compare_statistics(
    observed: list[dict[str, float]], simulated: list[dict[str, float]]
) -> pd.DataFrame:
    """One row a statistic. The two lists pair up by draw."""
    data, replicates = pd.DataFrame(observed), pd.DataFrame(simulated)
    return pd.DataFrame(
        {
            "observed": data.mean(),
            "simulated": replicates.median(),
            "lower": replicates.quantile(0.05),
            "upper": replicates.quantile(0.95),
            "p_value": (replicates >= data).mean(),
        }
    )


def table_statistics(values: np.ndarray, reference: np.ndarray) -> dict[str, float]:
    """Plain features of a table, on the scale of the real one, for checking a prior."""
    spread = np.nanstd(reference, axis=0)
    spread = np.where(spread > 0, spread, np.sqrt(np.mean(spread**2)))
    scaled = (values - np.nanmean(reference, axis=0)) / spread
    found = {
        "mean of column means, in sds from the data's": np.nanmean(scaled, axis=0).mean(),
        "median column sd, over the data's": np.median(np.nanstd(scaled, axis=0)),
        "mean excess kurtosis": np.nanmean(excess_kurtosis(values)),
    }
    if values.shape[1] > 1:
        correlations = pd.DataFrame(values[:, checked_columns(values.shape[1])]).corr().to_numpy()
        sizes = np.abs(correlations[np.triu_indices_from(correlations, 1)])
        found["mean |correlation|"], found["largest |correlation|"] = (
            np.nanmean(sizes),
            np.nanmax(sizes),
        )
    return {name: float(value) for name, value in found.items()}


def tail_statistics(values: np.ndarray, distances: np.ndarray) -> dict[str, float]:
    """From rows (m, p) and the squared Mahalanobis distances (m,) of their observed cells."""
    per_cell = distances / (~np.isnan(values)).sum(axis=1)
    return {
        "tails: spread of row distances": per_cell.std(),
        "tails: largest row distance": per_cell.max(),
        "tails: mean excess kurtosis": np.nanmean(excess_kurtosis(values)),
    }


def excess_kurtosis(values: np.ndarray) -> np.ndarray:
    """Of each column; NaN for a constant one."""
    seen, ones = ~np.isnan(values), np.ones(len(values))
    counts, filled = ones @ seen, np.where(seen, values, 0)
    with np.errstate(invalid="ignore"):
        squares = ((filled - ones @ filled / counts) * seen) ** 2
        return counts * np.einsum("ij,ij->j", squares, squares) / (ones @ squares) ** 2 - 3


def checked_columns(p: int) -> np.ndarray:
    """All columns or, of a wide table, a fixed random few: no check forms a p x p matrix."""
    return np.sort(np.random.default_rng(0).permutation(p)[:_CHECKED_COLUMNS])
