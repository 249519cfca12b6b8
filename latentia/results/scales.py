"""The reliability of a sum of items, and scores on several such scales."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from latentia.data.table import Columns, Data, Label, Table
from latentia.data.weights import Weights
from latentia.errors import counted, listing
from latentia.results.omitted import GIVE_BACK, OmittedRows
from latentia.results.result import Result
from latentia.results.storage import stored
from latentia.views import Tables, Training

_ORDINAL = (
    "Ordinal alpha is of the normal responses behind the answers. Categorical omega is of the sum "
    "of the answers themselves."
)


@stored("reliability")
@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Reliability(Result):
    """Of the plain sum of the columns, with those in `reverse` negated. Intervals are of 95%.

    If `ordinal`, alpha and the items' statistics are of polychoric correlations, alpha has no
    interval, and omega is categorical omega.

    Attributes:
        n_obs: the number of rows, or their total weight.
        alpha, alpha_interval: Cronbach's alpha, and Feldt's interval.
        alpha_standardized: alpha of the correlations.
        alpha_if_dropped: (p,), alpha without each item.
        item_rest_correlations: (p,), of each item with the sum of the others.
        omega_total, omega_interval: McDonald's omega from one factor. It needs three items.
        reverse, ordinal: as they were given.
    """

    n_obs: float
    reverse: list[Label]
    alpha: float
    alpha_interval: tuple[float, float]
    alpha_standardized: float
    alpha_if_dropped: pd.Series
    item_rest_correlations: pd.Series
    omega_total: float
    omega_interval: tuple[float, float]
    ordinal: bool = False

    _exported = (
        "n_obs",
        "reverse",
        "ordinal",
        "alpha",
        "alpha_interval",
        "alpha_standardized",
        "alpha_if_dropped",
        "item_rest_correlations",
        "omega_total",
        "omega_interval",
    )

    def summary(self) -> pd.DataFrame:
        """For each item: its correlation with the sum of the others, and alpha without it."""
        return pd.concat([self.item_rest_correlations, self.alpha_if_dropped], axis=1)

    def _title(self) -> str:
        items = counted(len(self.alpha_if_dropped), "ordinal item" if self.ordinal else "item")
        return f"Reliability of a sum: {counted(self.n_obs, 'row')} x {items}"

    def _about(self) -> list[str]:
        if self.ordinal:
            return [
                "Ordinal alpha is Cronbach's, of the polychoric correlations. Categorical omega is "
                "Green and Yang's, from one factor fitted by WLSMV, with an interval by the delta "
                "method. With gaps, each correlation uses the rows that have both items."
            ]
        return [
            "Alpha is Cronbach's, with Feldt's interval. Omega is McDonald's, from one factor "
            "fitted by maximum likelihood, with an interval by the delta method. Both are of the "
            "plain sum of the items. With gaps, both rest on the likelihood of the observed cells."
        ]

    def _tables(self) -> Tables:
        rows = {
            "alpha": [self.alpha, *self.alpha_interval],
            "alpha_standardized": [self.alpha_standardized, np.nan, np.nan],
            "omega_total": [self.omega_total, *self.omega_interval],
        }
        if self.ordinal:
            rows = {"ordinal alpha": rows["alpha"], "categorical omega": rows["omega_total"]}
        whole = pd.DataFrame(rows, index=["estimate", "lower", "upper"]).T
        return {"The sum, with 95% intervals": whole, "Each item": self.summary()}

    def _facts(self) -> list[str]:
        reversed_items = f"Reversed: {listing(self.reverse, len(self.reverse))}."
        return [reversed_items] * bool(self.reverse) + [_ORDINAL] * self.ordinal

    def _training(self) -> Training:
        return Training(self.n_obs, Columns.as_found(self.alpha_if_dropped.index))


@stored("scale_scores")
@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ScaleScores(Result):
    """Each row's mean answer on each scale, and a `table` of the scales' reliabilities.

    Attributes:
        n_obs: the number of rows, or their total weight.
        table: by scale, n_items, n_scored, mean, sd, alpha, alpha_standardized and omega_total.
        min_answered, ordinal: as they were given.
    """

    n_obs: int
    table: pd.DataFrame
    min_answered: float
    ordinal: bool = False  # whether `table` has ordinal alpha and categorical omega
    _items: list[Label]
    _scores: pd.DataFrame | None
    # To score the rows again: what they were, and the arguments of `mean_answers`.
    _answers: OmittedRows | None = None
    _keys: dict[str, dict[Label, bool]] | None = None
    _ends: float = 0.0

    @property
    def scores(self) -> pd.DataFrame:
        """(n, scales); NaN where a row answers too few of a scale's items."""
        if self._scores is None:
            raise AttributeError(
                f"This result was saved with rows=False, and so has no scores. {GIVE_BACK}."
            )
        return self._scores.copy()

    def summary(self) -> pd.DataFrame:
        """The `table`."""
        return self.table.copy()

    def _title(self) -> str:
        return f"Scores on {counted(len(self.table), 'scale')}: {counted(self.n_obs, 'row')}"

    def _about(self) -> list[str]:
        return self._facts()

    def _facts(self) -> list[str]:
        return [
            "A score is the mean of the items that a row answers, if those are at least "
            f"{self.min_answered:.0%} of the scale's.",
            *[_ORDINAL] * self.ordinal,
        ]

    def _tables(self) -> Tables:
        return {"Each scale": self.table}

    def _training(self) -> Training:
        return Training(self.n_obs, Columns.from_labels(self._items))

    def _json(self) -> dict[str, object]:
        return {
            "n_obs": self.n_obs,
            "ordinal": self.ordinal,
            "scales": self.table.to_dict("index"),
            **super()._json(),
        }

    def _without_rows(self) -> Self:
        return replace(super()._without_rows(), _scores=None)

    def _with_rows(self, data: Data, weights: Weights | None) -> Self:
        if self._answers is None or self._keys is None:
            return super()._with_rows(data, weights)
        columns = Columns.from_labels(self._items)
        table = self._answers.found_in(data, weights, columns, lambda table: table)
        return replace(self, _scores=mean_answers(table, self._keys, self._ends, self.min_answered))


def mean_answers(
    table: Table, keys: dict[str, dict[Label, bool]], ends: float, min_answered: float
) -> pd.DataFrame:
    """(n, scales). `keys` holds each scale's items, and whether each is reversed, to `ends` - x."""
    scores = {}
    for name, key in keys.items():
        values = table.values[:, [table.columns.labels.index(label) for label in key]]
        answers = pd.DataFrame(np.where(list(key.values()), ends - values, values))
        enough = answers.notna().mean(axis=1) >= min_answered - 1e-12
        scores[name] = answers.mean(axis=1).where(enough)
    return pd.DataFrame(scores).set_axis(table.index)
