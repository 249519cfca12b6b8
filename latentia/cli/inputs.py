"""From FILE and its options to what a model is fitted to: a frame, a stream or moments."""

import tempfile
from argparse import Namespace
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import IO, Any, TypeVar

import numpy as np
import pandas as pd

from latentia.cli.arguments import UsageError, given
from latentia.data.files.options import Options, find_columns
from latentia.data.files.reader import TableFile
from latentia.data.moments import Moments
from latentia.data.scatter import is_constant
from latentia.errors import DataError, listing
from latentia.runtime import usable_memory

Outcome = TypeVar("Outcome")

STREAM_ABOVE_BYTES = 2**27
_COPIES_IN_A_FIT = 4


class Input:
    """`standardize` asks for z-scores, for models that have no such option of their own."""

    def __init__(self, args: Namespace, columns: Sequence[str] | None, standardize: bool) -> None:
        self._args, self._standardize = args, standardize
        self._streamed = False
        # Each column's mean and standard deviation, once they are known and if they are used.
        self.scaling: tuple[np.ndarray, np.ndarray] | None = None
        missing: dict[str | None, list[str]] = {}
        for item in args.missing or []:
            column, _, code = item.rpartition("=")
            missing.setdefault(column or None, []).append(code)
        options = Options(
            **given(args, "row_labels", "skip", "separator", "decimal", "encoding", "sheet"),
            # A matrix is checked whole, and then loses rows and columns together.
            columns=None if args.n_obs else columns,
            missing=missing,
            header=args.header,
            matrix=bool(args.n_obs),
            command_line=True,
        )
        self._file = TableFile(args.file, options)
        if args.stream and not self._file.streams:
            raise UsageError(f"--stream is for text and Parquet files; {args.file} is read whole.")
        names = self._file.columns
        self._kept = find_columns(columns, names) if args.n_obs and columns else range(len(names))
        self.columns = [names[j] for j in self._kept]

    def fit(
        self, function: Callable[[Any], Outcome], *, can_stream: bool, many_passes: bool = False
    ) -> Outcome:
        """`function` of the data, streamed if the user asked for it or the file is large."""
        if self._args.n_obs:
            return function(self._moments())
        size, room = self._file.n_bytes, usable_memory() / _COPIES_IN_A_FIT
        stream, large = self._args.stream, size > min(STREAM_ABOVE_BYTES, room)
        if stream or (stream is None and large and can_stream and self._file.streams):
            self._streamed = True
            try:
                with self._stream(many_passes) as rows:
                    return function(rows)
            except DataError:
                # Whether missing cells rule out a stream is known only once they are met.
                if stream or size > room or not self._file.has_gaps:
                    raise
            self._streamed = False
        return function(self._whole)

    def blocks(self) -> Iterable[pd.DataFrame]:
        """The rows that were fitted, with their labels."""
        return map(self._scaled, self._file) if self._streamed else [self._whole]

    @cached_property
    def _whole(self) -> pd.DataFrame:
        frame = self._file.read()
        if getattr(self._args, "kernel", None) == "precomputed":
            return frame
        if _is_matrix(frame):
            way_out = "Give its sample size with --n-obs."
            if self._args.command not in ("factor", "pca"):
                way_out = f"latentia {self._args.command} needs the rows themselves."
            raise DataError(
                f"{self._args.file} looks like a covariance or correlation matrix. {way_out}"
            )
        self._find_scaling([frame])
        return self._scaled(frame)

    def _moments(self) -> Moments:
        frame = self._file.read()
        if len(frame) != frame.shape[1]:
            raise DataError(
                f"With --n-obs, {self._args.file} must be a square matrix, but it has "
                f"{len(frame):,} rows of {frame.shape[1]:,} numbers."
            )
        matrix = Moments.from_covariance(frame, self._args.n_obs).covariance
        matrix = matrix.iloc[self._kept, self._kept]
        if self._standardize:
            self.scaling = np.zeros(len(matrix)), np.sqrt(np.diag(matrix))
            matrix = matrix / np.outer(self.scaling[1], self.scaling[1])
        return Moments.from_covariance(matrix, self._args.n_obs)

    @contextmanager
    def _stream(self, many_passes: bool) -> Iterator[Iterable[pd.DataFrame]]:
        if not many_passes:
            self._find_scaling(self._file)
            yield _Passes(self.blocks)
            return
        # Text is parsed once, and each pass then reads plain doubles from a scratch file.
        with tempfile.TemporaryFile() as scratch:
            count = 0
            for count, frame in enumerate(self._file, 1):  # noqa: B007
                np.save(scratch, frame.to_numpy())
            self._find_scaling(self._replay(scratch, count))
            yield _Passes(lambda: map(self._scaled, self._replay(scratch, count)))

    def _replay(self, scratch: IO[bytes], count: int) -> Iterator[pd.DataFrame]:
        position, n_rows = 0, 0
        for _ in range(count):
            scratch.seek(position)  # another pass may have been started meanwhile
            values, position = np.load(scratch), scratch.tell()
            index = pd.RangeIndex(n_rows, n_rows := n_rows + len(values))
            yield pd.DataFrame(values, index, self.columns, copy=False)

    def _find_scaling(self, frames: Iterable[pd.DataFrame]) -> None:
        """Means and standard deviations (divisor n - 1) of the observed cells, in one pass."""
        if not self._standardize:
            return
        count, mean, squares = np.zeros((3, len(self.columns)))
        with np.errstate(over="ignore", invalid="ignore"):
            for frame in frames:
                more = frame.count().to_numpy()
                step = frame.mean().fillna(0).to_numpy() - mean
                share = more / np.maximum(count + more, 1)
                squares += frame.var(ddof=0).fillna(0).to_numpy() * more + step**2 * count * share
                mean += step * share
                count += more
            variances = squares / np.maximum(count - 1, 1)
        if (unusable := is_constant(variances, mean) | ~np.isfinite(variances)).any():
            names = [name for name, bad in zip(self.columns, unusable) if bad]
            raise DataError(
                f"Column {listing(names)} is constant or too large to be scaled. Leave it out."
            )
        self.scaling = mean, np.sqrt(variances)

    def _scaled(self, frame: pd.DataFrame) -> pd.DataFrame:
        return frame if self.scaling is None else (frame - self.scaling[0]) / self.scaling[1]


class _Passes:
    def __init__(self, start: Callable[[], Iterable[pd.DataFrame]]) -> None:
        self._start = start

    def __iter__(self) -> Iterator[pd.DataFrame]:
        return iter(self._start())


def _is_matrix(frame: pd.DataFrame) -> bool:
    """Fitted as if it were rows, a matrix would give a plausible and wrong answer."""
    n_rows, n_columns = frame.shape
    if n_columns < 2:
        return False
    if n_rows == n_columns:
        values = frame.to_numpy()
        values = np.where(np.isnan(values), values.T, values)
        return bool(np.allclose(values, values.T, 1e-3, 0) and (values.diagonal() > 0).all())
    return frame.index.nlevels == 1 and bool(frame.columns.isin(frame.index).all())
