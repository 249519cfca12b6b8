"""Rank fits to the same data by one criterion."""

from collections.abc import Callable, Hashable, Mapping
from functools import partial
from operator import eq
from typing import Any, Literal, TypeVar

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.optimize import minimize
from scipy.special import softmax

from latentia.api.bayes_factors import compare_by_evidence
from latentia.api.refits import made_valid
from latentia.data.keep_codes import keeping_codes, takes_keep_codes
from latentia.data.sources import in_memory
from latentia.data.table import Data, Table
from latentia.errors import DataError, check_choice, collected_warnings, listing, warn
from latentia.results.elpd import Elpd, fingerprint_of, items_of, total_and_se
from latentia.results.model_fit import ModelFit
from latentia.results.posterior import Posterior
from latentia.results.projection import Projection
from latentia.results.result import Result
from latentia.results.series.fit import SeriesFit
from latentia.results.series.predictions import scores_after
from latentia.runtime import counted_off, shows_progress
from latentia.views import view_of

Name = TypeVar("Name", bound=Hashable)

_SAME_MOMENTS = 1e-9


@shows_progress("Comparing")
@takes_keep_codes
def compare(
    fits: Mapping[Name, Result | Elpd],
    *,
    by: Literal["evidence"] | None = None,
    test: Data = None,
    seed: int = 0,
    progress: bool = True,
    keep_codes: bool = False,
) -> pd.DataFrame:
    """One row for each fit, best first. `.attrs["criterion"]` says what ranked them.

    - Posteriors, or results of `loo` or `cross_validate`: elpd, with its standard error `se`, its
      shortfall from the best `elpd_diff` (never negative), that one's standard error `dse`, and
      stacking weights. Where a posterior's LOO is unreliable, it is refitted without each such
      row, or if those average more than 10 a fit, all are cross-validated in 10 folds. The
      column `method` then says which. What cannot be refitted is refused.
    - Maximum-likelihood fits: BIC with every parameter counted, and weights exp(-BIC / 2).
    - With held-out rows `test` (m, p): their log density, for any fits. With PCA or kernel PCA
      among them, the mean squared error of reconstructing those rows instead.
    - With `by="evidence"`, posteriors: `log_evidence`, its Monte Carlo `error`, the
      `log_bayes_factor` against the best (never positive), and each model's `probability` if all
      were equally probable beforehand. Columns that end in `_halved` and `_doubled` repeat the last
      two with every prior's scale halved and doubled.

    A series scores each `test` row given those before it, and given the fitted rows too where the
    index shows that `test` continues them. Its posteriors need `test`, or `cross_validate`.

    Unlike criteria are never mixed, and fits to different data are refused.

    Args:
        fits: the fits, or their held-out scores, by name.
        by: "evidence", or None for the criterion that suits the fits.
        test: held-out rows (m, p).
        seed: of the random numbers.
        progress: show a bar if it takes long.
        keep_codes: take numbers that look like codes for missing, such as -99, as values.
    """
    if not isinstance(fits, Mapping) or not fits:
        raise TypeError('compare takes named fits, such as {"two": fit2, "three": fit3}.')
    require_same_data(fits)
    if by is not None:
        check_choice("by", by, ("evidence",))
        if test is not None:
            raise ValueError("by='evidence' is of the rows that were fitted. Leave test= out.")
        return compare_by_evidence(fits, seed)
    notes = {name: list(fit.warnings) for name, fit in fits.items()}
    if test is not None:
        fitted = [view_of(fit).data for fit in fits.values() if not isinstance(fit, Elpd)]
        for number, training in enumerate(fitted):
            # The fits have the same items, whose words are numbers once the first has read them.
            test = (training._replace(items=None) if number else training).in_numbers(test)
        with keeping_codes(any(training.columns.keep_codes for training in fitted[:1])):
            rows = in_memory(test, "compare")
        table, criterion = _on_test_rows(fits, rows)
    elif all(_criterion_of(fit) == "BIC" for fit in fits.values()):
        table, criterion = _by_bic(fits), "bic"
    else:
        scores, how = made_valid(fits, _elpds(fits, seed), seed)
        first = next(iter(scores.values()))
        terms = {name: score.elpd_i.to_numpy() for name, score in scores.items()}
        table, criterion = _by_elpd(terms, first.weights), first.method
        if criterion == "loo":
            table["p"] = {name: score.p for name, score in scores.items()}
        if criterion == "loo" or how:
            table["max_pareto_k"] = {
                name: np.max(np.asarray(s.pareto_k)) for name, s in scores.items()
            }
        if how:
            table["method"] = how
        if any(score.subsampling_se for score in scores.values()):
            table["subsampling_se"] = {name: score.subsampling_se for name, score in scores.items()}
        for name, score in scores.items():
            if score is not fits[name]:
                notes[name] += score.warnings
                for message in score.warnings:
                    warn(f"{listing([name])}: {message}")
    table.insert(0, "rank", np.arange(len(table)))
    table["warning"] = [" ".join(notes[name]) for name in table.index]
    table.attrs["criterion"] = criterion
    return table


def require_same_data(fits: Mapping[Name, Result | Elpd]) -> None:
    for name, fit in fits.items():
        if not isinstance(fit, ModelFit | Elpd | Projection):
            raise TypeError(
                f"{listing([name])} is a {type(fit).__name__}, which compare cannot score."
            )
    items = {
        name: set(items_of(fit) if isinstance(fit, Elpd) else view_of(fit).data.item_labels)
        for name, fit in fits.items()
    }
    for name, own in items.items():
        if unlike := own ^ items[first := next(iter(items))]:
            columns = listing(sorted(unlike, key=str))
            raise DataError(
                f"Only one of {listing([first, name])} takes column {columns} as ordinal, and a "
                "probability cannot be ranked against a density. Give both the same ordinal=."
            )
    # By the rows themselves where they are known, and by their moments and count otherwise.
    marks: list[tuple[Callable, Callable]] = [
        (_fingerprint, eq),
        (_moments, _same_moments),
        (_count, eq),
    ]
    for describe, same in marks:
        known = {name: mark for name, fit in fits.items() if (mark := describe(fit)) is not None}
        for name, mark in known.items():
            first = next(iter(known))
            if not same(known[first], mark):
                raise DataError(
                    f"{listing([first])} and {listing([name])} were fitted to different data "
                    "(other rows, row order, columns or units), so their scores cannot be "
                    "compared. Fit both to the same table."
                )


def _fingerprint(fit: Result | Elpd) -> str | None:
    if isinstance(fit, Elpd):
        return fingerprint_of(fit)
    fingerprint = view_of(fit).data.fingerprint
    return fingerprint() if fingerprint else None


def _moments(fit: Result | Elpd) -> np.ndarray | None:
    return None if isinstance(fit, Elpd) else view_of(fit).data.signature


def _count(fit: Result | Elpd) -> float | None:
    if isinstance(fit, Elpd):  # folds may leave rows untested, and are compared by their label
        return None if fit.pareto_k is None else fit.n_obs
    data = view_of(fit).data
    return round(data.n_obs if data.signature is None else data.signature[0]) or None


def _same_moments(first: np.ndarray, second: np.ndarray) -> bool:
    if first.shape != second.shape or not np.isclose(first[0], second[0], 1e-12, 0):
        return False
    (means, variances), (other_means, other_variances) = (
        np.sort(signature[1:].reshape(2, -1)) for signature in (first, second)
    )
    slack = _SAME_MOMENTS * np.sqrt(variances.max())
    close = np.allclose(means, other_means, _SAME_MOMENTS, slack)
    return close and np.allclose(variances, other_variances, 1e-6, slack**2)


def _elpds(fits: Mapping[Name, Any], seed: int) -> dict[Name, Elpd]:
    kinds = {name: _criterion_of(fit) for name, fit in fits.items()}
    if len(set(kinds.values())) > 1 or not all(
        isinstance(fit, Posterior | Elpd) for fit in fits.values()
    ):
        found = "; ".join(f"{listing([name])}: {kind}" for name, kind in kinds.items())
        raise ValueError(
            f"These cannot be ranked by one criterion ({found}). Fit them the same way, pass "
            "held-out rows as test=, or compare their cross_validate results on the same folds."
        )
    scores = dict(fits)
    posteriors = [name for name, fit in fits.items() if isinstance(fit, Posterior)]
    with collected_warnings():
        for name in counted_off(posteriors, "Comparing"):
            scores[name] = fits[name].loo(seed=seed)
    return scores


def _criterion_of(fit: Result | Elpd) -> str:
    if isinstance(fit, Elpd):
        return fit.method
    if isinstance(fit, Posterior):
        return "loo"
    return "held-out rows only" if view_of(fit).n_parameters is None else "BIC"


def _by_bic(fits: Mapping[Name, Any]) -> pd.DataFrame:
    rows = {
        name: {
            "bic": fit.bic_with_means,
            "log_likelihood": fit.log_likelihood,
            "n_parameters": view_of(fit).n_parameters,
            "degenerate": view_of(fit).state == "degenerate",
        }
        for name, fit in fits.items()
    }
    # A collapsed cluster's likelihood is an artefact of the variance floor, so it never wins.
    table = pd.DataFrame.from_dict(rows, orient="index").sort_values(["degenerate", "bic"])
    eligible = table.pop("degenerate").pipe(lambda flags: ~flags | flags.all())
    table.insert(1, "bic_diff", table["bic"] - table["bic"].iloc[0])
    table.insert(2, "weight", softmax(np.where(eligible, -table["bic"] / 2, -np.inf)))
    return table


def _by_elpd(pointwise: Mapping[Name, np.ndarray], weights: ArrayLike | None) -> pd.DataFrame:
    totals = {name: total_and_se(terms, weights) for name, terms in pointwise.items()}
    names = sorted(totals, key=lambda name: -totals[name][0])
    best = pointwise[names[0]]
    rows = {name: (*totals[name], *total_and_se(best - pointwise[name], weights)) for name in names}
    table = pd.DataFrame(rows, ["elpd", "se", "elpd_diff", "dse"]).T
    terms = np.column_stack([pointwise[name] for name in names])
    return table.assign(weight=_stacking_weights(terms, weights))


def _stacking_weights(terms: np.ndarray, counts: ArrayLike | None) -> np.ndarray:
    """The mixture of the models' predictions with the best elpd (Yao and others, 2018)."""
    densities, count = softmax(terms, axis=1), terms.shape[1]
    mean = partial(np.average, axis=0, weights=None if counts is None else np.asarray(counts))

    def objective(weights: np.ndarray) -> tuple[float, np.ndarray]:
        # With the sum added as a penalty, the optimum lies on the simplex by itself.
        mixed = densities @ weights
        return weights.sum() - mean(np.log(mixed)), 1 - mean(densities / mixed[:, None])

    bounds, options = [(1e-12, None)] * count, {"ftol": 1e-15, "gtol": 1e-9}
    start = np.full(count, 1 / count)
    weights = minimize(
        objective, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options
    ).x
    return (weights / weights.sum()).round(9)


def _on_test_rows(fits: Mapping[Name, Any], given: Table) -> tuple[pd.DataFrame, str]:
    if any(isinstance(fit, Elpd) for fit in fits.values()):
        raise ValueError("With test=, pass the fits themselves, not their loo or K-fold results.")

    test = given.without_empty_rows()
    fitted = (view_of(fit).data for fit in fits.values())
    predictors = {label for own in fitted for label in own.columns.labels[own.n_modelled :]}

    def rows_for(fit: Result) -> Data:
        """A fit to scaled columns would take a `Table` for rows that are scaled already."""
        columns, own = view_of(fit).data.columns, test
        if unused := {label for label in predictors if columns.find(label) is None}:
            own = test.take_columns(
                [j for j, x in enumerate(test.columns.labels) if x not in unused]
            )
        if not columns.scaling:
            return own
        return own.frame() if own.columns.named else own.values

    densities = {
        name: scores_after(fit, given)
        if isinstance(fit, SeriesFit)
        else fit.score_samples(rows_for(fit)).to_numpy()
        for name, fit in fits.items()
        if isinstance(fit, ModelFit)
    }
    if len(densities) == len(fits):
        return _by_elpd(densities, test.weights), "held-out log density"
    test.require_complete("Reconstruction", "Compare on complete rows.")
    errors = pd.DataFrame(
        {name: np.asarray(fit.reconstruction_error(rows_for(fit))) for name, fit in fits.items()}
    )
    errors = errors[errors.mean().sort_values(kind="stable").index]
    excess = errors.sub(errors.iloc[:, 0], axis=0)
    table = {
        "error": errors.mean(),
        "se": errors.sem(),
        "error_diff": excess.mean(),
        "dse": excess.sem(),
    }
    return pd.DataFrame(table), "held-out reconstruction error"
