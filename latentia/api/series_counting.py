"""What `select` needs to know of a series: its counts of factors, and the lags to try at each."""

from collections.abc import Collection, Iterable, Mapping
from itertools import product
from typing import Any, Literal

import pandas as pd

from latentia.api.counting import Criteria, more_factors, with_likelihoods
from latentia.data.table import Table
from latentia.errors import check_count
from latentia.models.factor.exploratory import Exploratory

DEFAULT_ORDERS = {"lags": (0, 1, 2), "noise_lags": (0, 1)}


def order_variants(options: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """By name, the options with each pair of orders. An option may list several to try."""
    has_no_lags = options.get("volatility") or options.get("tails") == "student"
    tried = []
    for name, default in DEFAULT_ORDERS.items():
        given = options.get(name, 0 if has_no_lags else default)
        orders = given if isinstance(given, Iterable) else [given]
        if not (own := sorted({check_count(name, order, 0) for order in orders})):
            raise ValueError(f"{name} must be a number, or hold those to try, such as range(3).")
        tried.append(own)
    return {
        f"lags={m}, noise_lags={r}": options | {"lags": m, "noise_lags": r}
        for m, r in product(*tried)
    }


class SeriesFactors:
    """The likelihood is a product of densities one step ahead, so BIC too only looks forward."""

    method: Literal["ml", "wls"] = "ml"
    noun, least, rule = "factor", 0, "BIC"
    artefact: str | None = None
    first_range = 3  # surplus factors are slow to fit

    def __init__(self, source: Table) -> None:
        self.source, p = source, len(source.columns)
        self.most = min(p - 1, max(1, Exploratory(p, 0).most_factors()))

    def advice(self, best: int) -> str:
        return more_factors(best, self.most)

    def needs(self, counts: Collection[int]) -> set[int]:
        return {0, *counts}

    def criteria(self, fits: Mapping[int, Any], shown: list[int]) -> Criteria:
        orders = {name: [getattr(fits[k], name) for k in shown] for name in DEFAULT_ORDERS}
        return with_likelihoods(Criteria(pd.DataFrame(orders, shown), {}, []), fits)
