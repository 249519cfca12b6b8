"""A file as numeric frames: whole, or a block at a time with the same values."""

from collections.abc import Iterator
from os import PathLike

import numpy as np
import pandas as pd

from latentia.data.files import cells
from latentia.data.files.codes import CodeWatch
from latentia.data.files.formats import naming, open_file
from latentia.data.files.labels import label_index, typed_index
from latentia.data.files.layout import table_in
from latentia.data.files.numbers import Notation
from latentia.data.files.options import Header, Levels, Lines, Mark, Missing, Names, Options
from latentia.data.files.source import Block, Grid
from latentia.data.files.survey import survey
from latentia.data.files.totals import Totals, names_a_summary
from latentia.data.keep_codes import takes_keep_codes
from latentia.errors import DataError, listing, warn
from latentia.runtime import progress_bar, require_memory, shows_progress


@takes_keep_codes
@shows_progress("Reading")
def read_table(
    path: str | PathLike[str],
    *,
    columns: Names | None = None,
    row_labels: Names | None = None,
    missing: Missing | None = None,
    levels: Levels | None = None,
    separator: str | None = None,
    decimal: Mark | None = None,
    encoding: str | None = None,
    header: Header = "auto",
    skip: Lines | None = None,
    sheet: str | int | None = None,
    keep_codes: bool = False,
) -> pd.DataFrame:
    """Read CSV, TSV, Excel, Parquet, SPSS or Stata as a float64 frame (n, p), ready to fit.

    Missing cells are NaN. Text, date and identifier columns are named in a warning, and the first
    three become the index. Whatever cannot be read one way only raises `DataError`, which names
    the option that settles it.

    Args:
        path: the file.
        columns: the columns to keep, in any letter case. "x1:x9" is a run of them.
        row_labels: the columns that make the index, or [] for none.
        missing: further words or numbers that mean missing, or a dict of them by column.
        levels: answers in words, as a list that becomes 1, 2, 3, or a dict from word to number; or
            a dict of either by column.
        separator, decimal, encoding: of text. They are found from the file when not given.
        header: the line or lines with the names, counted from 1, or None if there is none.
        skip: lines to leave out, counted from 1.
        sheet: a workbook's sheet, by name or by number from 1.
        keep_codes: take numbers that look like codes for missing, such as -99, as values.
    """
    options = Options(
        columns=columns,
        row_labels=row_labels,
        missing=missing,
        levels=levels,
        separator=separator,
        decimal=decimal,
        encoding=encoding,
        header=header,
        skip=skip,
        sheet=sheet,
    )
    file = TableFile(path, options)
    return file.with_own_labels(file.read())


class TableFile:
    """An opened file. Each iteration over it is a new pass, in frames of bounded size."""

    def __init__(self, path: str | PathLike[str], options: Options) -> None:
        self._path, self._options = path, options
        self._said: set[str] = set()
        self.has_gaps = False  # among the rows read so far
        with naming(path):
            found = open_file(path, options)
            self._source = table_in(found, options) if isinstance(found, Grid) else found
            self._plan = survey(self._source, options)
        self.columns = [self._plan.names[j] for j in self._plan.numbers]
        self.all_columns = self._plan.names
        self.streams = self._source.streams

    @property
    def n_bytes(self) -> int:
        """About what the whole table takes in memory."""
        return self._source.n_rows * (8 * len(self.columns) + 64 * len(self._plan.labels))

    def read(self) -> pd.DataFrame:
        way_out = "Choose fewer columns, or use a method that can stream the file."
        require_memory(2 * self.n_bytes, f"Reading all of {self._path}", way_out)
        numbered = not (self._plan.labels or self._options.command_line)
        return pd.concat(self, ignore_index=numbered)

    def with_label_columns(self, frame: pd.DataFrame) -> pd.DataFrame:
        """The whole table with its own index. Groups, clusters and words become its columns."""
        by_column: dict[str, pd.Index] = {}
        for place in reversed(self._plan.group):
            labels = frame.index.get_level_values(-1)
            by_column = {self.all_columns[place]: self._typed_labels(labels, place), **by_column}
            frame = frame.droplevel(-1)
        return frame.assign(**by_column) if by_column else frame

    def _typed_labels(self, labels: pd.Index, place: int) -> pd.Index:
        """With NaN for those that are missing."""
        gaps = Notation(self._options.missing_codes(self._plan.names)[place])
        known = labels.dropna().unique()
        known = known[[not gaps.is_gap(cells.tidy(label)) for label in known]]
        return labels.map(dict(zip(known, typed_index(known, [False]))))

    def with_own_labels(self, frame: pd.DataFrame) -> pd.DataFrame:
        """The whole table, with labels that are numbers or dates no longer as text."""
        plan, source = self._plan, self._source
        if (saved := source.saved_names) is not None and plan.numbers.keys() <= set(saved):
            frame.columns = saved.index[pd.Index(saved).get_indexer(list(plan.numbers))]
        if plan.labels:
            frame.index = typed_index(frame.index, [j in source.labels for j in plan.labels])
        return frame

    def __iter__(self) -> Iterator[pd.DataFrame]:
        plan, held, totals = self._plan, None, Totals()
        labels = [self._source.value_labels.get(j, {}) for j in plan.numbers]
        watch, notations = CodeWatch(self.columns, labels, self._options), [*plan.numbers.values()]
        with naming(self._path), progress_bar(self._source.n_rows, "Reading rows") as bar:
            for block in self._source.blocks(plan.request):
                if held is not None:
                    watch.add(held.to_numpy())
                    yield held
                totals.add(held := self._frame(block), block.places)
                bar.update(len(held))
            answers = self._options.answers
            if answers and all(answers.keys().isdisjoint(own.words) for own in notations):
                raise DataError(f"No fitted cell holds any of the levels {listing(answers)}.")
            assert held is not None
            notes = [*self._source.notes, *plan.notes]
            if totals.ends_with_total:
                held, last = held.iloc[:-1], f"{self._source.place.capitalize()} {block.places[-1]}"
                notes.append(f"{last} holds the totals of the rows above it, so it is left out.")
            elif summaries := totals.summaries():
                raise self._not_data(summaries)
            if len(held):
                watch.add(held.to_numpy())
            notes += watch.notes(notations)
        # Only now, so that a file that is refused does not also draw warnings.
        for note in notes:
            self._warn(note)
        if len(held):
            yield held

    def _frame(self, block: Block) -> pd.DataFrame:
        plan = self._plan
        values = np.empty((len(plan.numbers), len(block.places))).T
        for column, (j, notation) in enumerate(plan.numbers.items()):
            values[:, column] = notation.read(
                block.numbers[j] if j in block.numbers else block.columns[j]
            )
        if not np.isfinite(values).all():
            if np.isinf(values).any():
                raise self._bad_cell(block, values)
            self.has_gaps = True
        if plan.labels:
            names = [self._source.names[j] or None for j in plan.labels]
            index = label_index([block.columns[j] for j in plan.labels], names)
        else:
            index = pd.Index(block.places, name=self._source.place)
        for j in plan.group:
            groups = label_index([block.columns[j]], [plan.names[j]])
            index = pd.MultiIndex.from_arrays(
                [*map(index.get_level_values, range(index.nlevels)), groups]
            )
        return pd.DataFrame(values, index=index, columns=self.columns, copy=False)

    def _bad_cell(self, block: Block, values: np.ndarray) -> DataError:
        spell, by_hand = self._options.spell, self._source.top is not None
        row, column = np.argwhere(np.isinf(values))[0]
        position, notation = list(self._plan.numbers.items())[column]
        name, number = self.columns[column], block.places[row]
        cell = cells.tidy(list(block.columns[position])[row])
        shown = cell[:60]
        where = f"{self._source.place.capitalize()} {number}, column {name!r} holds {shown!r}"
        skip = f"leave the row out with {spell('skip', [number])}"
        unfit = spell("row_labels", [name])
        if notation.scale.closed:
            return DataError(
                f"{where}, which is not among its levels. Add it to them in its place, or pass "
                f"{spell('missing', [shown])} if it means missing. Levels can be given by column."
            )
        if cells.is_starred(cell):
            return DataError(
                f"{where}, a number with stars. {self._options.matrix_advice} Otherwise remove "
                f"them, or pass {unfit}."
            )
        if (
            not np.isfinite(values[:, column]).any()
            and len(values) > 1
            and not cells.any_number(cell)
        ):
            return DataError(
                f"{where}, and the column has no numbers. Leave it out, or pass {unfit}; or list "
                f"its answers from lowest to highest, as in {spell('levels', ['Never', 'Often'])}."
            )
        reading = cells.to_number(cell, notation.decimal)
        if reading and np.isinf(reading.value):
            return DataError(f"{where}, which is infinite. Correct it, or empty it if missing.")
        if reading and reading.unit != notation.unit:
            return DataError(f"{where}, unlike the rest of the column. Give them all one unit.")
        if cells.any_number(cell):
            other = "," if notation.decimal == "." else "."
            return DataError(
                f"{where}, but the decimal mark elsewhere is {notation.decimal!r}. Use one mark "
                f"throughout, or give the right one, as with {spell('decimal', other)}; or leave "
                "the column out if it lists ticked boxes."
            )
        if by_hand and values.shape[1] > 1 and not np.isfinite(values[row]).any():
            return DataError(
                f"{where}, in a row of no numbers. If it is units or a note, {skip}. If another "
                "table starts there, put a blank line above it."
            )
        if by_hand and names_a_summary(cell):
            return DataError(f"{where}. If it sums up the table, {skip}.")
        return DataError(
            f"{where}, which is not a number. Correct it; or pass {spell('missing', [shown])} if "
            f"it means missing, {spell('levels', {shown: 'NUMBER'})} if it stands for a number, "
            f"or {unfit} if the column is not to be fitted."
        )

    def _not_data(self, places: list[int]) -> DataError:
        skip = self._options.spell("skip", sorted({*self._options.skipped, *places[:100]}))
        way_out = "Remove it" if self._source.top is None else f"Leave it out with {skip}"
        return DataError(
            f"{self._source.place.capitalize()} {listing(places)} sums up the other rows, as a "
            f"total or a mean does. {way_out}; or, if it is data, rename it and move it up."
        )

    def _warn(self, message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            warn(message)
