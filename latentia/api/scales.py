"""Scales that are sums of items: their reliability, and each row's score."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.special import fdtri

from latentia.api.factor import FactorAnalysis
from latentia.api.item_estimates import polychoric
from latentia.checks.findings import Finding, announced, note, warning
from latentia.checks.keying import against_the_rest, item_signs, keying_findings
from latentia.data.items import in_numbers, words_in
from latentia.data.keep_codes import takes_keep_codes
from latentia.data.scatter import Scatter
from latentia.data.sources import Rows, as_source, in_memory
from latentia.data.table import Columns, Data, Label, Table, as_cells, columns_of
from latentia.data.weights import Weights
from latentia.errors import DataError, collected_warnings, counted, listing
from latentia.inference.saturated import fit_saturated, sample_covariance
from latentia.inference.standardized import Standardized, standardize
from latentia.results.omitted import OmittedRows
from latentia.results.scales import Reliability, ScaleScores, mean_answers
from latentia.runtime import shows_progress

_TAILS = np.array([0.975, 0.025])
# What a one-factor fit may find that omega's reader must know.
_TROUBLE = ("identification", "sampling")


@shows_progress("Scales")
@takes_keep_codes
def reliability(
    data: Data,
    reverse: Sequence[Label] = (),
    *,
    ordinal: bool = False,
    weights: Weights | None = None,
    keep_codes: bool = False,
) -> Reliability:
    """Of the sum of the columns of rows (n, p) or `Moments`, with covariance S:

        alpha = p / (p - 1) (1 - trace(S) / sum(S))
        omega_total = sum(L)^2 / (sum(L)^2 + sum(Psi)), for one factor

    With gaps, S is the maximum-likelihood estimate.

    Args:
        data: the rows (n, p), or their `Moments`.
        reverse: the columns to negate first. No others are.
        ordinal: the columns are ordered categories. S is then their polychoric correlations, which
            gives ordinal alpha. Omega is Green and Yang's categorical omega: the correlation of the
            sum of the answers with a parallel sum, under one factor fitted by WLSMV.
        weights: counts (n,), or the name of their column.
        keep_codes: take numbers that look like codes for missing, such as -99, as values.
    """
    if _checked_flag(ordinal):
        data = in_numbers(data, words_in(data, True))
    source = as_source(data, weights=weights)
    return announced(_reliability(source, reverse, "name it in reverse=", bool(ordinal)))


@takes_keep_codes
def scale_scores(
    data: Data,
    scales: Mapping[str, Sequence[Label]],
    limits: tuple[float, float] | None = None,
    *,
    min_answered: float = 0.5,
    ordinal: bool = False,
    keep_codes: bool = False,
) -> ScaleScores:
    """Each row's mean answer on each of `scales`, such as {"agreeable": ["-A1", "A2", "A3"]}.

    Args:
        data: the answers (n, p).
        scales: the items of each scale. A minus sign reverses an item, to low + high - x.
        limits: (low, high) of the answer scale, which reversing needs.
        min_answered: a row that answers less than this share of a scale's items has no score on it.
        ordinal: as for `reliability`. It leaves the scores as they are.
        keep_codes: take numbers that look like codes for missing, such as -99, as values.
    """
    if not isinstance(scales, Mapping) or not scales:
        raise ValueError('scales must map names to items, such as {"calm": ["-q1", "q2", "q3"]}.')
    if not 0 <= min_answered <= 1:
        raise ValueError(f"min_answered is a share from 0 to 1, not {min_answered!r}.")
    ordinal = _checked_flag(ordinal)
    known = columns_of(as_cells(data))
    keys = {name: _key(name, items, known) for name, items in scales.items()}
    used = list(dict.fromkeys(label for key in keys.values() for label in key))
    table = in_memory(as_source(data, used), "scale_scores")
    ends = _checked_limits(limits, table, [x for key in keys.values() for x in key if key[x]])

    in_order = table.take_columns([table.columns.labels.index(label) for label in used])
    scores = mean_answers(table, keys, ends, min_answered)
    rows, findings = {}, []
    for name, key in keys.items():
        items = table.take_columns([table.columns.labels.index(label) for label in key])
        score = scores[name]
        found, own = _described(items, [label for label in key if key[label]], ordinal)
        rows[name] = {"n_items": len(key), "n_scored": score.count(), "mean": score.mean()}
        rows[name] |= {"sd": score.std(), **found}
        findings += [replace(f, text=f"Scale {listing([name])}: {f.text}") for f in own]
    return announced(
        ScaleScores(
            n_obs=len(table),
            table=pd.DataFrame.from_dict(rows, orient="index"),
            min_answered=min_answered,
            ordinal=ordinal,
            findings=findings,
            _items=used,
            _scores=scores,
            _answers=OmittedRows.of(in_order),
            _keys=keys,
            _ends=ends,
        )
    )


def _checked_flag(ordinal: object) -> bool:
    if not isinstance(ordinal, bool | np.bool_):
        raise ValueError(f"ordinal must be True or False, for all of the items, not {ordinal!r}.")
    return bool(ordinal)


def _reliability(
    source: Rows | Scatter, reverse: Sequence[Label], remedy: str, ordinal: bool
) -> Reliability:
    signs, columns, p = item_signs(source.columns, reverse), source.columns, len(source.columns)
    if p < 2:
        raise DataError("Reliability needs 2 or more items.")
    data = standardize(source, "reliability")
    covariance, findings = _polychoric(source) if ordinal else (_covariance(data), [])
    if len(apart := np.argwhere(np.isnan(covariance))):
        pair = listing(columns.where(apart[0]))
        raise DataError(f"Items {pair} are never answered together, so alpha is not defined.")
    turns, reverse = np.outer(signs, signs), columns.where(signs < 0)
    covariance = covariance * turns
    own, with_sum = covariance.diagonal(), covariance.sum(axis=1)
    findings += keying_findings(columns.where(against_the_rest(covariance)), remedy)
    # Across gaps, only the complete rows can show that a sum is constant.
    seen = data.complete.matrix() * turns if data.complete.n_obs > p else covariance
    if seen.sum() < 1e-12 * seen.trace() or covariance.sum() <= 0:
        raise DataError(
            "The sum of these items is the same in every row, so it has no reliability. "
            + "".join(found.text for found in findings)
        )
    rest = covariance.sum() - 2 * with_sum + own
    rest = np.where(rest > 1e-12 * own.sum(), rest, np.nan)
    alpha, n = _alpha(p, own.sum(), covariance.sum()), data.counts.mean()
    lower, upper = 1 - (1 - alpha) * fdtri(n - 1, (n - 1) * (p - 1), _TAILS)
    if ordinal:  # Feldt's interval is too narrow for polychoric correlations
        lower = upper = np.nan
    fitted = data.complete if data.is_summarised and not ordinal else source
    omega, trouble = _omega(fitted, reverse, ordinal)
    said = {found.code for found in findings}
    return Reliability(
        n_obs=data.n,
        reverse=reverse,
        ordinal=ordinal,
        alpha=float(alpha),
        alpha_interval=(float(lower), float(upper)),
        alpha_standardized=float(_alpha(p, p, own**-0.5 @ covariance @ own**-0.5)),
        alpha_if_dropped=pd.Series(
            _alpha(p - 1, own.sum() - own, rest), columns.index, name="alpha_if_dropped"
        ),
        item_rest_correlations=pd.Series(
            (with_sum - own) / np.sqrt(own * rest), columns.index, name="item_rest_correlation"
        ),
        omega_total=omega[0],
        omega_interval=(omega[1], omega[2]),
        findings=findings + [found for found in trouble if found.code not in said],
    )


def _alpha(p: int, trace: np.ndarray | float, total: np.ndarray | float) -> np.ndarray:
    return (p / (p - 1) if p > 1 else np.nan) * (1 - np.divide(trace, total))


def _covariance(data: Standardized) -> np.ndarray:
    """NaN for items that are never answered together."""
    if not data.has_gaps:
        return data.complete.matrix() / data.n
    covariance = sample_covariance(data, fit_saturated(data)) * np.outer(data.scale, data.scale)
    return np.where(data.pair_counts() > 0, covariance, np.nan)


def _polychoric(source: Rows | Scatter) -> tuple[np.ndarray, list[Finding]]:
    with collected_warnings():
        found = polychoric(source)
    return found.correlations.to_numpy(), list(found.findings)


def _omega(
    source: Rows | Scatter, reverse: list[Label], ordinal: bool
) -> tuple[list[float], list[Finding]]:
    """The estimate and the ends of its interval."""
    if len(source.columns) < 3:
        return [np.nan] * 3, [note("no_omega", "identification", "Omega needs 3 or more items.")]
    try:
        with collected_warnings():
            model = FactorAnalysis(1, ordinal=ordinal)
            fit = model.fit_wls(source) if ordinal else model.fit_ml(source)
            total = fit.reliability(reverse=reverse).iloc[-1]
    except DataError as error:
        return [np.nan] * 3, [warning("no_omega", "identification", f"There is no omega. {error}")]
    trouble = [
        replace(found, text=f"In the one-factor fit behind omega: {found.text}")
        for found in fit.findings
        if found.area in _TROUBLE
    ]
    return [
        float(total.get(f"omega_total{end}", np.nan)) for end in ("", "_lower", "_upper")
    ], trouble


def _described(
    items: Table, reverse: list[Label], ordinal: bool
) -> tuple[dict[str, float], list[Finding]]:
    """Scores do not need a reliability, so one that cannot be had is only a finding."""
    names = ("alpha", "alpha_standardized", "omega_total")
    try:
        found = _reliability(items, reverse, "add or remove its minus sign", ordinal)
    except DataError as error:
        say = note if len(items.columns) == 1 else warning
        return dict.fromkeys(names, np.nan), [say("no_reliability", "data", str(error))]
    return {name: getattr(found, name) for name in names}, found.findings


def _key(name: str, items: Sequence[Label], known: Columns) -> dict[Label, bool]:
    """For each item's column, whether it is reversed. A column's own name comes first."""
    if isinstance(items, str) or not hasattr(items, "__len__") or not len(items):
        raise ValueError(f"Scale {listing([name])} needs a list of items, not {items!r}.")
    by_text, key = {f"-{label}": label for label in known.labels}, {}
    for item in items:
        turned = item not in known.labels
        if turned and item not in by_text:
            raise DataError(f"Scale {listing([name])} lists {listing([item])}, which is no column.")
        if (label := by_text[str(item)] if turned else item) in key:
            raise DataError(f"Scale {listing([name])} lists {listing([label])} twice.")
        key[label] = turned
    return key


def _checked_limits(limits: tuple[float, float] | None, table: Table, turned: list[Label]) -> float:
    """low + high."""
    if limits is None:
        if turned:
            raise ValueError(
                f"Reversing {listing(turned)} needs limits=(low, high), the ends of the answer "
                "scale. The observed range may be narrower, so it is not used."
            )
        return 0.0
    ends = np.asarray(limits, float)
    if ends.shape != (2,) or not -np.inf < ends[0] < ends[1] < np.inf:
        raise ValueError(f"limits must be (low, high), not {limits!r}.")
    if (outside := (table.values < ends[0]) | (table.values > ends[1])).any():
        raise DataError(
            f"The limits {ends[0]:g} to {ends[1]:g} leave out {counted(outside.sum(), 'answer')}, "
            f"first in {table.describe_cell(outside)}. If that is a code for a gap, make it NaN."
        )
    return float(ends.sum())
