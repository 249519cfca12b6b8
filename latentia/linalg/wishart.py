"""Wishart draws as triangular factors, which stand in for any number of normal rows."""

import numpy as np


def bartlett_factors(
    rng: np.random.Generator, df: float | np.ndarray, q: int, count: int
) -> np.ndarray:
    """(count, q, q) lower triangular A with A A' ~ Wishart(df, I); a whole df may be below q."""
    factors = np.tril(rng.standard_normal((count, q, q)), -1)
    remaining = np.maximum(np.reshape(df, (-1, 1)) - np.arange(q), 0)
    factors[:, range(q), range(q)] = np.sqrt(2 * rng.standard_gamma(remaining / 2, (count, q)))
    return factors * (remaining[:, None] > 0)
