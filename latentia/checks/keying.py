"""Whether the items of a sum all point the same way."""

from collections.abc import Sequence

import numpy as np
from pandas.api.types import is_list_like

from latentia.checks.findings import Finding, warning
from latentia.data.table import Columns, Label
from latentia.errors import DataError, listing


def item_signs(columns: Columns, reverse: Sequence[Label]) -> np.ndarray:
    """(p,): -1 for the columns to `reverse`, and otherwise 1."""
    names = list(reverse) if is_list_like(reverse) else [reverse] * (reverse is not None)
    if unknown := [name for name in names if name not in columns.labels]:
        raise DataError(f"reverse names {listing(unknown)}, which is not among the columns.")
    return np.array([-1.0 if label in names else 1.0 for label in columns.labels])


def against_the_rest(covariance: np.ndarray) -> np.ndarray:
    """(p,) booleans: the fewer items, by their signs on the first principal component.

    Correlations with the rest's sum would blame the wrong items once several are turned.
    """
    spread = np.sqrt(covariance.diagonal())
    signs = np.sign(np.linalg.eigh(covariance / np.outer(spread, spread))[1][:, -1])
    return signs * (signs.sum() or signs[0]) < 0


def keying_findings(names: Sequence[Label], remedy: str) -> list[Finding]:
    text = (
        f"Item {listing(names, 30)} runs against the other items of its scale, which lowers the "
        f"reliability. Nothing was reversed unasked: if it is worded the other way, {remedy}."
    )
    return [warning("reversed_item", "data", text, names)] if names else []
