"""Valid held-out scores where PSIS-LOO has none: by refitting, a row or a fold at a time."""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import NamedTuple, TypeVar
from weakref import WeakKeyDictionary

import numpy as np

from latentia.checks.findings import Finding, warning
from latentia.data.blockwise import located
from latentia.data.folds import Fold, split
from latentia.data.table import Table
from latentia.errors import DataError, collected_warnings, counted, listing, warn
from latentia.results.elpd import Elpd, unreliable_rows, with_exact_terms
from latentia.results.extensible import held_out_scores, refittable_rows
from latentia.results.posterior import Posterior
from latentia.runtime import counted_off
from latentia.views import view_of

Name = TypeVar("Name", bound=Hashable)

FOLDS = 10


class _HeldOut(NamedTuple):
    scores: np.ndarray  # of a fold's test rows; NaN for one that the other rows cannot predict
    converged: bool


# `select` ranks again as its range grows, and `average` may follow `compare`.
_DONE: WeakKeyDictionary[Posterior, dict[Hashable, _HeldOut]] = WeakKeyDictionary()


def made_valid(
    fits: Mapping[Name, object], scores: Mapping[Name, Elpd], seed: int
) -> tuple[dict[Name, Elpd], dict[Name, str]]:
    """`scores` with no term whose Pareto k is too high, and how each came about if any had one.

    Each such row is left out and its model refitted. If that takes more fits than cross-validating
    every model does, they are all cross-validated, since a fold's smaller table scores lower.
    """
    poor = {name: unreliable_rows(score) for name, score in scores.items()}
    if not (troubled := [name for name, rows in poor.items() if len(rows)]):
        return dict(scores), {}
    total = sum(map(len, poor.values()))
    why = f"LOO is unreliable for {counted(total, 'row')} of {listing(troubled)}"
    by_folds = total > FOLDS * len(scores)
    posteriors = {
        name: _checked(name, fits[name], why) for name in (fits if by_folds else troubled)
    }
    found, how = dict(scores), dict.fromkeys(scores, "loo")
    for name, (posterior, rows) in posteriors.items():
        with collected_warnings():
            if by_folds:
                found[name] = _cross_validated(name, posterior, rows, scores[name], seed)
                how[name] = found[name].method
            else:
                found[name] = _refitted(posterior, rows, scores[name], seed)
                how[name] = f"loo, {counted(len(poor[name]), 'row')} refitted"
    if by_folds:
        warn(f"{why}, so all the fits are ranked by {FOLDS}-fold cross-validation instead.")
    return _on_common_rows(found), how


def _checked(name: Hashable, fit: object, why: str) -> tuple[Posterior, Table]:
    if isinstance(fit, Posterior) and (rows := refittable_rows(fit)) is not None:
        return fit, rows
    if isinstance(fit, Posterior):
        fault = "it is by from_draws, a loaded SVI fit, or from a file without its model"
        way_out = "Compare the results of model.cross_validate, or pass held-out rows as test="
    else:
        fault, way_out = "it is only a result of loo", "Pass the posteriors themselves"
    raise ValueError(
        f"{why}, whose Pareto k is too high, and {listing([name])} cannot be refitted: {fault}. "
        f"{way_out}."
    )


def _refitted(posterior: Posterior, rows: Table, score: Elpd, seed: int) -> Elpd:
    found = []
    for row in counted_off(unreliable_rows(score), "Refitting rows"):
        counts = rows.counts - (np.arange(len(rows)) == row)
        train = np.flatnonzero(counts > 0)
        fold = Fold(train, np.array([row]), counts[train] if rows.is_weighted else None, None)
        try:
            found.append(_held_out(posterior, rows, fold, seed, ("row", row)))
        except DataError:  # the model needs this row, such as the only one of a predictor's level
            found.append(_HeldOut(np.full(1, np.nan), True))
    exact = with_exact_terms(score, np.concatenate([own.scores for own in found]))
    return replace(exact, findings=exact.findings + _unconverged(found))


def _cross_validated(
    name: Hashable, posterior: Posterior, rows: Table, score: Elpd, seed: int
) -> Elpd:
    plan, totals, found = split(rows, FOLDS, seed), np.zeros(len(rows)), []
    for number, fold in enumerate(counted_off(plan.folds, "Folds"), 1):
        with located(f"fold {number} of {FOLDS} for {listing([name])}, whose LOO compare replaces"):
            found.append(_held_out(posterior, rows, fold, seed, ("fold", number)))
        totals[fold.test] += found[-1].scores * (
            1 if fold.test_counts is None else fold.test_counts
        )
    terms = score.elpd_i.copy()
    terms[:] = totals / rows.counts
    own = {"p": np.nan, "subsampling_se": 0.0, "findings": _unconverged(found)}
    return replace(score, method=plan.label, elpd_i=terms, **own)  # type: ignore[arg-type]


def _held_out(posterior: Posterior, rows: Table, fold: Fold, seed: int, key: Hashable) -> _HeldOut:
    done = _DONE.setdefault(posterior, {})
    if (key, seed) not in done:
        counts = np.zeros(len(rows))
        counts[fold.train] = 1 if fold.train_counts is None else fold.train_counts
        # An item must keep its categories, so rows with an answer that no other gave stay in.
        stays = _has_unseen_answer(posterior, rows, fold)
        counts[fold.test[stays]] = rows.counts[fold.test[stays]]
        scores, converged = np.full(len(fold.test), np.nan), True
        if not stays.all():
            weights = counts[counts > 0] if rows.is_weighted else None
            train, test = replace(rows.take(counts > 0), weights=weights), fold.test[~stays]
            scores[~stays], converged = held_out_scores(posterior, train, rows.take(test), seed)
        done[key, seed] = _HeldOut(scores, converged)
    return done[key, seed]


def _has_unseen_answer(posterior: Posterior, rows: Table, fold: Fold) -> np.ndarray:
    """For each test row: whether no training row of its group gave one of its answers."""
    training, unseen = view_of(posterior).data, np.zeros(len(fold.test), bool)
    groups = rows.values[:, len(training.columns) :].sum(axis=1)
    for label in training.item_labels:
        answers = rows.values[:, rows.columns.find(label)] + 1j * groups
        unseen |= ~np.isin(answers[fold.test], answers[fold.train]) & ~np.isnan(answers[fold.test])
    return unseen


def _unconverged(refits: list[_HeldOut]) -> list[Finding]:
    if not (count := sum(not own.converged for own in refits)):
        return []
    text = (
        f"Sampling did not converge in {count} of {counted(len(refits), 'refit')}, each as long as "
        "the first fit. Fit with more draws."
    )
    return [warning("troubled_folds", "sampling", text)]


def _on_common_rows(scores: dict[Name, Elpd]) -> dict[Name, Elpd]:
    kept = ~np.isnan([score.elpd_i.to_numpy() for score in scores.values()]).any(axis=0)
    if kept.all():
        return scores
    labels = next(iter(scores.values())).elpd_i.index[~kept]
    if not kept.any():
        raise DataError("LOO is unreliable for every row, and no refit succeeds. Use more rows.")
    warn(
        f"Row {listing(labels)} is left out of every elpd, since a model cannot be fitted without "
        "it: it may alone have some answer or level. Merge so rare a one with another to score it."
    )
    return {
        name: replace(
            score,
            elpd_i=score.elpd_i[kept],
            weights=None if score.weights is None else score.weights[kept],
        )
        for name, score in scores.items()
    }
