"""What `select` needs to know of a family of models, for factors and for clusters."""

from collections.abc import Collection, Mapping
from functools import partial
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np
import pandas as pd

from latentia.api.difficulty import JUDGED_ROWS, Glimpsed, item_columns, parallel_count, trait_count
from latentia.api.factor_problems import Opened, Stated
from latentia.checks import criteria, items
from latentia.checks.findings import Finding, warning
from latentia.checks.predictors import require_residuals
from latentia.data.scatter import Scatter
from latentia.data.sources import Rows
from latentia.data.table import Data, Table
from latentia.errors import counted, listing
from latentia.inference import standardized
from latentia.inference.ordinal.answers import Answers
from latentia.models.factor.exploratory import Exploratory
from latentia.results.factor.estimate import FactorEstimate
from latentia.results.maximum import MaximumLikelihood
from latentia.results.mixture.point import MixtureML

# BIC never stops adding spheres to a long table of other shapes, so the default range must.
_MOST_CLUSTERS = 50


class Criteria(NamedTuple):
    """A family's criteria."""

    table: pd.DataFrame  # by count
    choices: dict[str, int]  # the count that each picks, by name
    findings: list[Finding]


class Counting(Protocol):
    """One family of models on one table."""

    method: Literal["ml", "wls"]
    noun: str  # what is counted
    least: int
    most: int
    rule: str  # the choice that goal="structure" follows
    artefact: str | None  # what a density of these rows would count, though it is not there

    @property
    def source(self) -> Data:
        """What each fit is given."""

    def advice(self, best: int) -> str:
        """What to do about a choice at the top of the range."""

    def needs(self, counts: Collection[int]) -> set[int]:
        """The counts to fit in order to judge these."""

    def criteria(self, fits: Mapping[int, Any], shown: list[int]) -> Criteria:
        """Given all the fits made, with choices among those `shown`."""


def with_likelihoods(
    own: Criteria, fits: Mapping[int, MaximumLikelihood | FactorEstimate]
) -> Criteria:
    names, counts = ("log_likelihood", "n_parameters", "converged", "bic"), own.table.index
    table = pd.DataFrame([{x: getattr(fits[k], x) for x in names} for k in counts], counts)
    choices = {"BIC": int(table["bic"].idxmin()), **own.choices}
    return Criteria(table.join(own.table), choices, own.findings)


def more_factors(best: int, most: int) -> str:
    return "Try more." if best < most else "These data cannot identify more."


class Factors:
    method: Literal["ml", "wls"] = "ml"
    noun, least, rule = "factor", 0, "the structure rule"

    def __init__(self, opened: Opened, stated: Stated, seed: int) -> None:
        source, family = opened.source, stated.family
        stream = None if isinstance(source, Table | Scatter) else Glimpsed(source)
        data = stated.problem(opened._replace(source=stream or source)).data
        require_residuals(data)
        k, p = data.n_predictors, data.p - data.n_predictors
        held = (data.sample or data).table  # all the rows, a sample of a stream, or none
        self.source = opened._replace(source=data.complete if held is None else source)
        n_rows = data.complete.n_rows if held is None else len(held)
        self.most = min(family(p, 0).most_factors(), n_rows - k - 2)
        # Singular BIC is known only where each column has its own noise.
        self._size, self._singular = (data.n, p, k), not family.noise.tied
        # These criteria read correlations, whatever the model's tails are.
        normal = partial(standardized.standardize, method="select", common_scale=family.noise.tied)
        plain = (
            data
            if data.stream is None and data.tail_df == np.inf
            else normal(held or source, n_predictors=k)
        )
        scree = criteria.parallel_analysis(plain, seed)
        robust = plain.residuals
        if held is not None:
            robust = normal(criteria.downweighted((data.sample or data).residuals.table or held))
        count, figures = criteria.structure_rule(robust, scree["noise"], self.most, family)
        self._table = scree.rename(columns={"noise": "noise_eigenvalue"}).join(figures)
        parallel = criteria.leading(scree["eigenvalue"], scree["noise"])
        self._choices = {"parallel analysis": parallel, self.rule: count}
        self.artefact: str | None = None
        if count < 2:
            return
        if held is None and stream and stream.first:
            has_items = item_columns(stream.first.take_columns(range(p)))
            held = stream.sample(JUDGED_ROWS, seed) if has_items else None
        if held is not None:
            rows = held.sample(JUDGED_ROWS, seed).take_columns(range(p))
            self._discount_difficulty(rows, count, seed)

    def _discount_difficulty(self, rows: Table, count: int, seed: int) -> None:
        ordinal = item_columns(rows)
        if ordinal and (real := trait_count(rows, ordinal, count, seed)) < count:
            self._choices[self.rule] = real
            self.artefact = (
                f"Answers in column {listing(ordinal)} fall in few categories. As numbers they "
                f"show {counted(count, 'factor')}, but as ordinal items {real}: the rest come of "
                "the items' unlike difficulty or skew. FactorAnalysis takes them as such with "
                "ordinal=True, or a list of them."
            )

    def advice(self, best: int) -> str:
        return more_factors(best, self.most)

    def needs(self, counts: Collection[int]) -> set[int]:
        # Singular BIC builds each count's evidence on all the smaller ones.
        return {0, *counts, *range(min(max(counts), self.most) * self._singular)}

    def criteria(self, fits: Mapping[int, FactorEstimate], shown: list[int]) -> Criteria:
        table = self._table.reindex(shown)
        findings = [warning("difficulty_factors", "data", self.artefact)] if self.artefact else []
        if not self._singular:
            return with_likelihoods(Criteria(table, self._choices, findings), fits)
        likelihoods = {count: fit.log_likelihood for count, fit in fits.items()}
        table.insert(0, "sbic", pd.Series(criteria.singular_bic(likelihoods, *self._size)))
        choices = {"singular BIC": int(table["sbic"].idxmin()), **self._choices}
        return with_likelihoods(Criteria(table, choices, findings), fits)


class ItemFactors:
    """Of ordinal items. Their likelihood stops at three factors, so each count is fitted by WLS."""

    method: Literal["ml", "wls"] = "wls"
    noun, least, rule = "factor", 0, "polychoric parallel analysis"
    artefact: str | None = None

    def __init__(self, source: Answers, seed: int) -> None:
        self.source, held = source, (source.data.sample or source.data).table
        self.most = Exploratory(source.data.p, 0).most_factors()
        held = held or source.rows.sample(items.SIMULATED_ROWS, seed)
        self._scree = items.parallel_analysis(source.pairs, held, seed)

    def advice(self, best: int) -> str:
        return more_factors(best, self.most)

    def needs(self, counts: Collection[int]) -> set[int]:
        return {0, *counts}

    def criteria(self, fits: Mapping[int, FactorEstimate], shown: list[int]) -> Criteria:
        names = ["chisq_scaled", "df", "rmsea_scaled", "cfi_scaled", "srmr"]
        table = pd.DataFrame({count: fits[count].fit_indices[names] for count in shown}).T
        table = table.astype({"df": int}).assign(converged=[fits[k].converged for k in shown])
        count = parallel_count(self.source, self._scree)
        scree = self._scree.rename(columns={"noise": "noise_eigenvalue"})
        return Criteria(table.join(scree), {self.rule: min(count, self.most)}, [])


class Clusters:
    method: Literal["ml", "wls"] = "ml"
    noun, least, rule = "cluster", 1, "BIC"
    artefact: str | None = None

    def __init__(self, source: Rows | Scatter) -> None:
        self.source = source
        self.most = (
            min(len(source), _MOST_CLUSTERS) if isinstance(source, Table) else _MOST_CLUSTERS
        )

    def advice(self, best: int) -> str:
        return (
            "Try more; but if it keeps rising, the clusters probably have another shape, and "
            "extra ones only tile it."
        )

    def needs(self, counts: Collection[int]) -> set[int]:
        return set(counts)

    def criteria(self, fits: Mapping[int, MaximumLikelihood], shown: list[int]) -> Criteria:
        mixtures = {count: fit for count in shown if isinstance(fit := fits[count], MixtureML)}
        table = pd.DataFrame({"icl": {count: fit.icl for count, fit in mixtures.items()}})
        lost = {count: fit for count, fit in mixtures.items() if fit.degenerate}
        findings = [self._collapse(lost)] if lost else []
        return with_likelihoods(
            Criteria(table, {"ICL": int(table["icl"].idxmin())}, findings), fits
        )

    def _collapse(self, lost: dict[int, MixtureML]) -> Finding:
        fit, rows = lost[min(lost)], pd.Index([])
        if isinstance(self.source, Table):
            table = self.source.without_empty_rows()
            collapse = next(found for found in fit.findings if found.code == "collapsed_cluster")
            rows = table.index[np.asarray(fit.predict(table).isin(collapse.subjects))]
        text = (
            f"No fit with {listing(lost)} clusters could be judged, so the choice is among the "
            f"other counts only: each time a cluster collapsed onto an outlier, tied rows or the "
            "grid of rounded values"
            f"{f' (first, row {listing(rows)})' if len(rows) else ''}. Remove such rows, or use "
            "shared_variance=True."
        )
        return warning("counts_collapsed", "data", text, rows)
