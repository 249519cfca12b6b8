"""Whether a posterior over the number of clusters can be read as it stands."""

import numpy as np
import pandas as pd

from latentia.checks.findings import Finding, failure, warning
from latentia.errors import listing

_BATCHES = 4  # of each chain
_DISAGREEMENT, _DRAWS_TO_TELL = 0.6, 100  # between two chains, on one count's probability
_AT_THE_LIMIT = 0.05


def count_error(n_clusters: np.ndarray) -> float:
    """The largest standard error of a count's probability, by batches of draws (chain, draw)."""
    batches = np.array_split(n_clusters, min(_BATCHES, n_clusters.shape[1]), axis=1)
    shares = np.concatenate([_shares(batch, n_clusters.max()) for batch in batches])
    return float(np.sqrt(shares.var(axis=0).max() / (len(shares) - 1))) if shares[1:].size else 1.0


def count_findings(
    n_clusters: np.ndarray, probabilities: pd.DataFrame, counts: tuple[int, ...]
) -> list[Finding]:
    """For draws (chain, draw), whose chains started at different `counts`."""
    found, shares, limit = [], _shares(n_clusters, n_clusters.max()), counts[-1]
    if np.ptp(shares, axis=0).max() > _DISAGREEMENT and n_clusters.shape[1] >= _DRAWS_TO_TELL:
        text = (
            "The chains started at different counts and do not mix between them: they mostly have "
            f"{listing(shares.argmax(axis=1))} clusters. So the counts' probabilities mislead. "
            'Compare fixed counts instead, with lt.select(goal="evidence"), or try another shape.'
        )
        found.append(failure("counts_unmixed", "sampling", text))
    if len(counts) > 1 and (chance := probabilities.at[limit, "components"]) > _AT_THE_LIMIT:
        text = (
            f"The count reaches its limit: {limit} components have probability {chance:.2f}, so "
            f"more may be as likely. Widen the range, such as up to {2 * limit}."
        )
        is_likeliest = probabilities["clusters"].idxmax() == limit
        found.append((failure if is_likeliest else warning)("count_at_limit", "fit", text, [limit]))
    return found


def _shares(n_clusters: np.ndarray, most: int) -> np.ndarray:
    """(chain, most + 1)."""
    return (n_clusters[..., None] == np.arange(most + 1)).mean(axis=1)
