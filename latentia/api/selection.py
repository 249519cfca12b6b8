"""How many factors or clusters: fit each count, score it several ways, and recommend one."""

from collections.abc import Iterable
from dataclasses import dataclass
from html import escape
from typing import Any

import pandas as pd

from latentia.api.comparison import compare
from latentia.api.factor import PPCA, FactorAnalysis
from latentia.api.mixture import SphericalMixture
from latentia.checks.criteria import parallel_analysis, singular_bic
from latentia.checks.findings import Checked, Finding, announced, warning
from latentia.data.sources import as_moments, as_source, in_memory
from latentia.data.table import Table
from latentia.errors import DataError, check_count, collected_warnings, counted
from latentia.inference.factor.structure import Structure
from latentia.inference.standardized import standardize
from latentia.runtime import progress_bar

_MOST_BY_DEFAULT = 8
_CRITERIA = {"bic": "BIC", "sbic": "singular BIC", "icl": "ICL"}


@dataclass(frozen=True, eq=False, repr=False)
class Selection(Checked):
    """`best` is the recommended count, and `choices` what each criterion picks.

    `table` has a row for each count, and `fits` its maximum-likelihood fit.
    """

    best: int
    table: pd.DataFrame
    fits: dict[int, Any]
    choices: dict[str, int]
    rule: str
    findings: list[Finding]

    def __repr__(self) -> str:
        return "\n".join([self._text(), *(f"Warning: {message}" for message in self.warnings)])

    def _text(self) -> str:
        table = self.table.drop(columns="warning").to_string(
            float_format="{:.2f}".format, na_rep=""
        )
        noun = str(self.table.index.name).removeprefix("n_").removesuffix("s")
        return f"{table}\n\nRecommended: {counted(self.best, noun)}, by {self.rule}."

    def _repr_html_(self) -> str:
        return f"<pre>{escape(repr(self))}</pre>"


def select(
    model: type,
    data: Any,
    counts: Iterable[int] | None = None,
    *,
    loo: bool = False,
    seed: int = 0,
    **options: Any,
) -> Selection:
    """Fit `model(count, **options)` to `data` (n, p) for each of `counts`, by default up to 8.

    `model` is `FactorAnalysis`, `PPCA` or `SphericalMixture`. The recommendation is the lowest
    singular BIC for factor analysis and the lowest BIC otherwise. With `loo`, each count is also
    fitted by MCMC, and it is the smallest count whose elpd is within two standard errors of the
    best. Factor models are always set beside the model with no factors, which may win.
    """
    if model not in (FactorAnalysis, PPCA, SphericalMixture):
        raise TypeError("select takes the class lt.FactorAnalysis, lt.PPCA or lt.SphericalMixture.")
    source = in_memory(data, "select with loo=True") if loo else as_source(data)
    of_factors = model is not SphericalMixture
    if of_factors and not isinstance(source, Table):
        source = as_moments(source, "select on streamed rows", "Load the table, or a sample of it.")
    if of_factors:
        standardized = standardize(source, model.__name__, model is PPCA)
        limit = min(Structure((), model is PPCA).most_factors(standardized.p), standardized.n - 2)
        least = 0
    else:
        least, limit = 1, len(source) if isinstance(source, Table) else _MOST_BY_DEFAULT
    asked = _checked_counts(counts, least, limit)
    # Singular BIC builds each count's evidence on all the smaller ones.
    needed = range(min(asked[-1], limit) + 1) if model is FactorAnalysis else [0] * of_factors
    fits, refused = _fit_each(
        lambda k: model(k, **options).fit_ml(source, seed=seed), {*asked, *needed}
    )
    shown = [k for k in sorted({*asked, *[0] * of_factors}) if k in fits]
    if not set(asked) & set(fits):
        raise DataError(refused[asked[0]])

    table = _table({k: fits[k] for k in shown}, "n_factors" if of_factors else "n_clusters")
    if model is FactorAnalysis:
        likelihoods = {k: fit.log_likelihood for k, fit in fits.items()}
        table["sbic"] = pd.Series(singular_bic(likelihoods, standardized.n, standardized.p))
    eligible = [k for k in shown if not getattr(fits[k], "degenerate", False)] or shown
    choices = {
        name: int(table.loc[eligible, key].idxmin())
        for key, name in _CRITERIA.items()
        if key in table
    }
    rule = "singular BIC" if model is FactorAnalysis else "BIC"
    if model is FactorAnalysis:
        scree = parallel_analysis(standardized, seed)
        table = table.join(scree.rename(columns={"noise": "noise_eigenvalue"}))
        choices["parallel analysis"] = int((scree["eigenvalue"] > scree["noise"]).cummin().sum())
    if loo:
        with collected_warnings():
            ranking = compare(
                {k: model(k, **options).fit_mcmc(source, seed=seed) for k in eligible}, seed=seed
            )
        table = table.join(ranking[["elpd", "elpd_diff", "dse", "max_pareto_k"]])
        table["warning"] = (
            table["warning"] + " " + ranking["warning"].reindex(table.index).fillna("")
        ).str.strip()
        rule, choices["LOO"] = (
            "LOO",
            int(ranking.index[ranking["elpd_diff"] <= 2 * ranking["dse"]].min()),
        )
    table["warning"] = table.pop("warning")
    best = choices[rule]
    if best == 0 and 0 not in asked:
        asked = [0, *asked]
    table = table.loc[[k for k in shown if k in asked]]
    findings = _cautions(
        table, choices, best, (least, limit), {k: refused[k] for k in asked if k in refused}
    )
    fits = {k: fits[k] for k in table.index}
    return announced(Selection(best, table, fits, choices, rule, findings))


def _checked_counts(counts: Iterable[int] | None, least: int, limit: int) -> list[int]:
    if counts is None:
        return list(range(least, max(least, min(limit, _MOST_BY_DEFAULT)) + 1))
    if not isinstance(counts, Iterable) or not (counts := list(counts)):
        raise ValueError("counts must hold the numbers to try, such as range(1, 7).")
    return sorted({check_count("Each count", count, least) for count in counts})


def _fit_each(fit: Any, counts: set[int]) -> tuple[dict[int, Any], dict[int, str]]:
    fits, refused = {}, {}
    with collected_warnings(), progress_bar(len(counts), "Models") as bar:
        for count in sorted(counts):
            try:
                fits[count] = fit(count)
            except DataError as error:
                refused[count] = str(error)
            bar.update()
    return fits, refused


def _table(fits: dict[int, Any], name: str) -> pd.DataFrame:
    names = ("log_likelihood", "n_parameters", "converged", "bic", "icl")
    rows = [
        {
            **{key: getattr(fit, key) for key in names if hasattr(fit, key)},
            "warning": " ".join(fit.warnings),
        }
        for fit in fits.values()
    ]
    return pd.DataFrame(rows, index=pd.Index(list(fits), name=name))


def _cautions(
    table: pd.DataFrame,
    choices: dict[str, int],
    best: int,
    possible: tuple[int, int],
    refused: dict[int, str],
) -> list[Finding]:
    found = []
    if refused:
        which = (
            f"counts {sorted(refused)} were" if len(refused) > 1 else f"count {min(refused)} was"
        )
        text = f"The {which} not fitted. {refused[min(refused)]}"
        found.append(warning("counts_refused", "identification", text, refused))
    if len(set(choices.values())) > 1:
        picks = ", ".join(f"{name} picks {count}" for name, count in choices.items())
        found.append(
            warning(
                "criteria_disagree",
                "fit",
                f"The criteria disagree: {picks}. Look at those solutions before you choose.",
            )
        )
    of_clusters = table.index.name == "n_clusters"
    if best == table.index.max() and best > possible[0]:
        if of_clusters:
            why = (
                "Try more; but if it keeps rising, the clusters are probably not spheres, and "
                "extra ones only tile their shape."
            )
        else:
            why = "Try more." if best < possible[1] else "These columns cannot identify more."
        found.append(
            warning(
                "edge_of_range",
                "fit",
                f"The choice, {best}, lies at the upper edge of the range tried. {why}",
            )
        )
    elif best == table.index.min() and best > 1:
        found.append(
            warning(
                "edge_of_range",
                "fit",
                f"The choice, {best}, lies at the lower edge of the range tried. Try fewer.",
            )
        )
    if table.loc[best, "warning"]:
        found.append(
            warning(
                "troubled_choice",
                "fit",
                f"The recommended fit has a warning of its own: {table.loc[best, 'warning']}",
            )
        )
    return found
