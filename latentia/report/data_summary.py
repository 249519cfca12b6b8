"""What a page says of the data, from as much of them as the result holds."""

import numpy as np
import pandas as pd

from latentia.data.table import sampled_rows
from latentia.errors import counted
from latentia.report.blocks import MOST_ROWS, Block, Paragraph, grid
from latentia.runtime import slices
from latentia.views import Training

_MOST_DESCRIBED_ROWS = 100_000


def describe_data(data: Training) -> list[Block]:
    n, names = data.n_obs, data.columns.index
    if not n:
        return [Paragraph("There are no data: the parameters were given.")]
    if data.precomputed:
        return [Paragraph(f"A precomputed matrix for {counted(n, 'row')}.")]
    if data.rows is None:
        text = f"{_size(n, len(names))}. The result does not hold the rows."
        return [Paragraph(text), *_moments(data)]
    values = data.rows.values
    gaps = sum(int(np.isnan(values[part]).sum()) for part in slices(len(values), 10_000))
    missing = f"{counted(gaps, 'missing cell')} ({gaps / values.size:.1%})"
    notes = ["The sd has divisor n."]
    if len(names) > MOST_ROWS:
        notes.append(f"Showing the first {MOST_ROWS} of {len(names):,} columns.")
    rows = sampled_rows(len(values), _MOST_DESCRIBED_ROWS, 0)
    if len(rows) < n:
        notes.append(f"These figures are of a random {len(rows):,} rows.")
    frame = pd.DataFrame(values[rows, :MOST_ROWS], columns=names[:MOST_ROWS])
    table = pd.DataFrame(
        {
            "observed": frame.count(),
            "missing": frame.isna().sum(),
            "mean": frame.mean(),
            "sd": frame.std(ddof=0),
            "min": frame.min(),
            "max": frame.max(),
        }
    )
    text = f"{_size(n, len(names))}, with {missing if gaps else 'no missing cells'}."
    return [Paragraph(text), grid("Columns", table, " ".join(notes))]


def _size(n: float, p: int) -> str:
    return f"{counted(n, 'row')} and {counted(p, 'column')}"


def _moments(data: Training) -> list[Block]:
    if data.signature is None:
        return []
    means, variances = data.signature[1:].reshape(2, -1)
    table = pd.DataFrame({"mean": means, "sd": np.sqrt(variances)}, index=data.columns.index)
    if data.moments and not data.moments.has_mean:
        table = table[["sd"]]
    return [grid("Columns", table, "The sd has divisor n.")]
