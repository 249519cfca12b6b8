"""Folds and test rows of a series, which are always later than the rows that were fitted."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from latentia.data.folds import Fold, Folds, Split, Splitter, split
from latentia.data.table import Table
from latentia.data.times import Timeline, as_times
from latentia.errors import DataError, check_count, listing


def forward_split(table: Table, folds: Folds) -> Split:
    """A count divides the later half of the rows into runs, each fitted on all before it.

    A splitter sees the rows in order of time. Given pairs are positions among the rows as they are.
    """
    timeline = Timeline.of(table.index)
    order = timeline.order
    if isinstance(folds, str | bytes) or not isinstance(folds, Split | Splitter | Iterable):
        count, held = check_count("folds", folds), order[~np.isnan(table.values[order]).all(axis=1)]
        if count > len(held) // 2:
            raise DataError(f"{count} folds need twice as many rows; the series has {len(held)}.")
        runs = np.array_split(np.arange(len(held) - len(held) // 2, len(held)), count)
        made = [Fold(np.sort(held[: run[0]]), np.sort(held[run]), None, None) for run in runs]
        return Split(f"forward {count}-fold", made)
    if isinstance(folds, Splitter):
        pairs = folds.split(table.values[order])
        folds = [(order[np.asarray(train)], order[np.asarray(test)]) for train, test in pairs]
    plan = split(table, folds, 0)
    for number, fold in enumerate(plan.folds):
        if timeline.positions[fold.train].max() > timeline.positions[fold.test].min():
            raise DataError(
                f"Fold {number} trains on rows that are later than some of its test rows, and a "
                "series is judged only on its future. Give a number of folds, or scikit-learn's "
                "TimeSeriesSplit."
            )
    return plan


def training_series(table: Table, train: np.ndarray) -> Table:
    """From the first of the rows `train` to the last. Any others between them are empty."""
    times = Timeline.of(table.index).positions
    is_within = (times[train].min() <= times) & (times <= times[train].max())
    values = np.full(table.values.shape, np.nan)
    values[train] = table.values[train]
    return Table(values[is_within], table.columns, table.index[is_within])


def with_history(fitted: Table | None, test: Table) -> Table:
    """The `test` rows last, after the `fitted` ones if the labels show that they follow on."""
    if fitted is None:
        return test
    before, after = as_times(fitted.index), as_times(test.index)
    if before is not None and after is not None and before.dtype.kind == after.dtype.kind:
        if after.min() <= before.max():
            raise DataError(
                f"A series is judged only on its future, and the test row "
                f"{listing([test.index[after.argmin()]])} is not later than the last that was "
                "fitted. Fit the earlier rows, or use model.cross_validate."
            )
        index = before.append(after)
    elif all(rows.index.inferred_type == "integer" for rows in (fitted, test)):
        index = fitted.index.append(test.index)
        if len(np.unique(np.diff(index[max(0, len(fitted) - 2) :][:3]))) > 1 or not index.is_unique:
            return test
    else:
        return test
    return replace(test, values=np.vstack([fitted.values, test.values]), index=index)
