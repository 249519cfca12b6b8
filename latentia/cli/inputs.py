"""From FILE and its options to what a model is fitted to: a frame, a stream or moments."""

import tempfile
from argparse import Namespace
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from typing import IO, Any, TypeAlias, TypeVar

import numpy as np
import pandas as pd

from latentia.cli.usage import UsageError, given
from latentia.data.files.matrix import matrix_moments
from latentia.data.files.options import Options, find_columns, find_predictors
from latentia.data.files.reader import TableFile
from latentia.data.moments import Moments
from latentia.data.scatter import is_constant
from latentia.data.square import looks_like_matrix
from latentia.data.table import Table, as_table
from latentia.data.weights import split_weights
from latentia.errors import DataError, listing
from latentia.runtime import usable_memory

Outcome = TypeVar("Outcome")
Data: TypeAlias = pd.DataFrame | Iterable[pd.DataFrame] | Moments

STREAM_ABOVE_BYTES = 2**27
_COPIES_IN_A_FIT = 4


class Input:
    """`standardize` asks for z-scores, for models that have no such option of their own."""

    def __init__(
        self,
        args: Namespace,
        columns: Sequence[str] | None,
        standardize: bool,
        predictors: Sequence[str] = (),
    ) -> None:
        self._args, self._standardize = args, standardize
        self._streamed = False
        # Each column's mean and standard deviation, once they are known and if they are used.
        self.scaling: tuple[np.ndarray, np.ndarray] | None = None
        # The options that name a column of weights or of clusters, which is no variable.
        self.weights: dict[str, Any] = {}
        self.group: str | None = None
        self.cluster: str | None = None
        weights = given(args, "weights", "sampling_weights")
        options = _options(args, columns and [*columns, *weights.values()])
        if args.n_obs:
            options = replace(options, columns=columns and [*columns, *predictors])
            self._matrix = matrix_moments(args.file, args.n_obs, options)
            self.columns = self.all_columns = list(self._matrix.columns)
            self.predictors = self._found(predictors)
            return
        options = replace(options, predictors=predictors)
        self._file = TableFile(args.file, options)
        if args.stream and not self._file.streams:
            raise UsageError(f"--stream is for text and Parquet files; {args.file} is read whole.")
        self.columns, self.all_columns = self._file.columns, self._file.all_columns
        for option, name in weights.items():
            self._set_weights_apart(option, name, options)
        for position in find_columns(args.group, self.all_columns):
            self.group = self.all_columns[position]
        for position in find_columns(options.cluster, self.all_columns):
            self.cluster = self.weights["cluster"] = self.all_columns[position]
        # The `columns` are all that hold numbers, so they may or may not have these.
        self.predictors = self._found(predictors)
        self._in_words = [name for name in self.predictors if name not in self._file.columns]
        if args.stream and self._in_words:
            raise UsageError(
                f"Predictor {listing(self._in_words)} is in words, which needs all rows in memory, "
                "and so not --stream."
            )

    @property
    def modelled(self) -> list[str]:
        return [name for name in self.columns if name not in self.predictors]

    def _found(self, predictors: Sequence[str]) -> list[str]:
        return [self.all_columns[j] for j in find_predictors(predictors, self.all_columns)]

    def _set_weights_apart(self, option: str, name: str, options: Options) -> None:
        if name.casefold() not in map(str.casefold, self.columns):
            # Counts can pass for identifiers, which are read only if they are asked for.
            self._file = TableFile(self._args.file, replace(options, columns=[*self.columns, name]))
        names = self._file.columns
        if len(found := find_columns(name, names)) > 1:
            flag = f"--{option.replace('_', '-')}"
            raise UsageError(f"{flag} takes one column, and {name} is a run of them.")
        self.weights = {option: names[found[0]]}
        self.columns = [other for other in names if other != names[found[0]]]

    def fit(
        self, function: Callable[[Data], Outcome], *, can_stream: bool, many_passes: bool = False
    ) -> Outcome:
        """`function` of the data, streamed if the user asked for it or the file is large."""
        if self._args.n_obs:
            return function(self._moments())
        size, room = self._file.n_bytes, usable_memory() / _COPIES_IN_A_FIT
        stream, large = self._args.stream, size > min(STREAM_ABOVE_BYTES, room)
        can_stream &= not self._in_words
        if stream or (stream is None and large and can_stream and self._file.streams):
            self._streamed = True
            try:
                with self._stream(many_passes, must=bool(stream) or size > room) as rows:
                    return function(rows)
            except DataError:
                # Whether missing cells rule out a stream is known only once they are met.
                if stream or size > room or not self._needs_rows:
                    raise
            self._streamed = False
        return function(self._whole)

    def blocks(self) -> Iterable[pd.DataFrame]:
        """The rows that were fitted, with their labels and without their weights or clusters."""
        frames = map(self._scaled, self._file) if self._streamed else [self._whole]
        return (frame.drop(columns=list(self.weights.values())) for frame in frames)

    @cached_property
    def _whole(self) -> pd.DataFrame:
        frame = self._file.read()
        if getattr(self._args, "kernel", None) == "precomputed":
            return frame
        if looks_like_matrix(frame.to_numpy(), frame.index, self._file.columns):
            way_out = "Give its sample size with --n-obs."
            if self._args.command not in ("factor", "pca", "reliability"):
                way_out = f"latentia {self._args.command} needs the rows themselves."
            raise DataError(
                f"{self._args.file} looks like a covariance or correlation matrix. {way_out}"
            )
        self._find_scaling([frame])
        return self._file.with_label_columns(self._scaled(frame))

    def _moments(self) -> Moments:
        if not self._standardize:
            return self._matrix
        matrix = self._matrix.covariance
        self.scaling = self._matrix.mean.to_numpy(), np.sqrt(np.diag(matrix))
        correlations = matrix / np.outer(self.scaling[1], self.scaling[1])
        return Moments.from_covariance(correlations, self._args.n_obs)

    @property
    def _needs_rows(self) -> bool:
        """Whether moments are known not to be enough."""
        return self._file.has_gaps or getattr(self._args, "tails", None) == "student"

    @contextmanager
    def _stream(self, many_passes: bool, must: bool) -> Iterator[Iterable[pd.DataFrame]]:
        """For many passes text is parsed once more at most, into a scratch file of doubles."""
        count = 0

        def frames() -> Iterable[pd.DataFrame]:
            nonlocal count
            if not (many_passes or self._needs_rows):
                return self._file
            if not (many_passes or must):
                raise DataError("These rows are fitted sooner in memory.")
            if not count:
                for count, frame in enumerate(self._file, 1):  # noqa: B007
                    np.save(scratch, frame.to_numpy())
            return self._replay(scratch, count)

        with tempfile.TemporaryFile() as scratch:
            self._find_scaling(frames())
            yield _Passes(lambda: map(self._scaled, frames()))

    def _replay(self, scratch: IO[bytes], count: int) -> Iterator[pd.DataFrame]:
        position, n_rows = 0, 0
        for _ in range(count):
            scratch.seek(position)  # another pass may have been started meanwhile
            values, position = np.load(scratch), scratch.tell()
            index = pd.RangeIndex(n_rows, n_rows := n_rows + len(values))
            yield pd.DataFrame(values, index, self._file.columns, copy=False)

    def _find_scaling(self, frames: Iterable[pd.DataFrame]) -> None:
        """Means and standard deviations (divisor n - 1) of the observed cells, in one pass."""
        if not self._standardize:
            return
        count, mean, squares = np.zeros((3, len(self.columns)))
        with np.errstate(over="ignore", invalid="ignore"):
            for frame in frames:
                rows = self._counted(frame)
                more = rows.counts @ ~np.isnan(rows.values)
                own = np.divide(
                    rows.counts @ np.nan_to_num(rows.values), more, mean.copy(), where=more > 0
                )
                step, share = own - mean, more / np.maximum(count + more, np.finfo(float).tiny)
                squares += (
                    rows.counts @ np.fmax((rows.values - own) ** 2, 0) + step**2 * count * share
                )
                mean += step * share
                count += more
            variances = squares / np.maximum(count - 1, 1)
        if (unusable := is_constant(variances, mean) | ~np.isfinite(variances)).any():
            names = [name for name, bad in zip(self.columns, unusable) if bad]
            raise DataError(
                f"Column {listing(names)} is constant or too large to be scaled. Leave it out."
            )
        self.scaling = mean, np.sqrt(variances)

    def _counted(self, frame: pd.DataFrame) -> Table:
        weights = [name for name in self.weights.values() if name != self.cluster]
        if not weights:
            return as_table(frame)
        return split_weights(as_table(frame[[*self.columns, *weights]]))

    def unscaled(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Some of the columns, in the file's own units."""
        if self.scaling is None:
            return frame
        mean, sd = (pd.Series(values, self.columns)[frame.columns] for values in self.scaling)
        return mean + sd * frame

    def _scaled(self, frame: pd.DataFrame) -> pd.DataFrame:
        if self.scaling is None:
            return frame
        mean, sd = (pd.Series(values, self.columns) for values in self.scaling)
        names = frame.columns  # the weights among them stay as they are
        return (frame - mean.reindex(names, fill_value=0)) / sd.reindex(names, fill_value=1)


class _Passes:
    def __init__(self, start: Callable[[], Iterable[pd.DataFrame]]) -> None:
        self._start = start

    def __iter__(self) -> Iterator[pd.DataFrame]:
        return iter(self._start())


def _options(args: Namespace, columns: Sequence[str] | None) -> Options:
    missing: dict[str | None, list[str]] = {}
    for item in args.missing or []:
        column, _, code = item.rpartition("=")
        missing.setdefault(column or None, []).append(code)
    names = (
        "row_labels",
        "levels",
        "diagonal",
        "skip",
        "separator",
        "decimal",
        "encoding",
        "sheet",
        "group",
        "cluster",
    )
    return Options(
        **given(args, *names),
        columns=columns,
        missing=missing,
        header=args.header,
        matrix=bool(args.n_obs),
        command_line=True,
    )
