"""Whether the draws of a user's own run belong to the table that came with them."""

import numpy as np

from latentia.checks.findings import Finding, failure
from latentia.data.table import Columns
from latentia.errors import DataError, listing

_STANDARD_ERRORS = 4.0
# In standard deviations and log variances.
_SLACK, _ROUGH_SLACK = 0.05, 0.7


def unlike_findings(
    columns: Columns,
    counts: np.ndarray,
    seen: tuple[np.ndarray, np.ndarray],
    drawn: tuple[np.ndarray, np.ndarray],
    pooled: bool,
    rough: bool,
) -> list[Finding]:
    """Draws are in the units that the run saw, and the columns' means and variances show which.

    `seen` holds the data's, each (p,), and `drawn` the implied ones, (chain, draw, p). A `pooled`
    model matches only the average variance. Gaps and heavy tails make the data's `rough`.
    """
    center, variances = np.median(drawn, axis=(1, 2))
    reach = _STANDARD_ERRORS * np.sqrt(2 / counts) + (_ROUGH_SLACK if rough else _SLACK)

    def off(means: np.ndarray, spreads: np.ndarray) -> np.ndarray:
        ratios = variances.sum() / spreads.sum() if pooled else variances / spreads
        moved = np.abs(center - means) > reach * np.sqrt(np.maximum(spreads, variances))
        return moved | (np.abs(np.log(ratios)) > reach)

    names = columns.where(off(*seen))
    if names and not off(np.zeros(len(columns)), np.ones(len(columns))).any():
        raise DataError(
            f"The draws are of standardised columns, and column {listing(names)} is not "
            "standardised. Pass the table exactly as the run saw it."
        )
    text = (
        f"The draws do not give column {listing(names)} its mean and variance. Pass the table "
        "exactly as the run saw it; if it is, the run failed or its priors are far from the data."
    )
    return [failure("draws_unlike_data", "data", text, names)] if names else []
