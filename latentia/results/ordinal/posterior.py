"""The posterior of a factor model of ordinal items."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from latentia.checks.factors import misfit_findings
from latentia.checks.findings import Finding
from latentia.checks.items import pair_statistics
from latentia.models.ordinal.cuts import edges_of
from latentia.results.factor.posterior import FactorPosterior
from latentia.results.model_fit import Arrays
from latentia.results.ordinal.fit import OrdinalFit
from latentia.results.storage import stored

_CHECKED_ITEMS = 40


@stored("ordinal_posterior")
@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class OrdinalPosterior(OrdinalFit, FactorPosterior):
    """`interval` also takes "thresholds". Scores and imputations average over 250 of the draws."""

    def portfolio_risk(self, w: ArrayLike) -> pd.Series:
        raise ValueError("portfolio_risk is for continuous columns, not ordinal items.")

    def _misfit(self) -> list[Finding]:
        pairs, implied = self._pairs, self._scatter(np.arange(len(self._columns)))
        sample = np.where(
            pairs.together > 0, pairs.correlations * np.outer(pairs.sd, pairs.sd), implied
        )
        n, advice = pairs.effective_n, self._misfit_advice
        return misfit_findings(self._columns, sample, implied, n, self.n_factors, advice)

    def _check_statistics(self, draws: Arrays, values: np.ndarray) -> dict[str, float]:
        items, at = self._pairs.items, self._conditionals(draws)
        loadings, rows = at.loadings[0], items.coded(values)
        some = np.random.default_rng(0).permutation(np.flatnonzero(items.is_item))[:_CHECKED_ITEMS]
        edges = np.asarray(edges_of(draws["thresholds"][0], items.sizes))
        edges = edges[some, : items.sizes[some].max() + 1]
        found = pair_statistics(
            rows[:, some], edges, loadings[some] @ loadings[some].T, items.sizes[some]
        )
        if not items.is_item.all():
            # These have no tables, so their replicates alone say what is usual.
            sizes = pd.DataFrame(rows).corr().abs().to_numpy()[~items.is_item]
            others = ~np.eye(len(items.sizes), dtype=bool)[~items.is_item]
            found["mean |correlation| of a continuous column"] = np.nanmean(sizes[others])
        return found
