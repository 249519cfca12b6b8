"""What a page says of the data, from as much of them as the result holds."""

import numpy as np
import pandas as pd

from latentia.data.table import sampled_rows
from latentia.errors import counted
from latentia.report.blocks import MOST_ROWS, Block, Paragraph, grid
from latentia.results.adequacy import Adequacy
from latentia.results.factor.fit import FactorFit
from latentia.results.kernel_pca import KernelPCAFit
from latentia.results.model_fit import ModelFit
from latentia.results.pca import PCAFit
from latentia.results.result import Result
from latentia.results.spectral import SpectralFit
from latentia.runtime import slices

_MOST_DESCRIBED_ROWS = 100_000


def describe_data(result: Result) -> list[Block]:
    if isinstance(result, Adequacy):
        return [Paragraph(f"{_size(result.n_obs, len(result.kmo_per_variable))}.")]
    assert isinstance(result, ModelFit | PCAFit | KernelPCAFit | SpectralFit)
    n, names, values = result.n_obs, result._columns.index, _rows_held(result)
    if not n:
        return [Paragraph("There are no data: the parameters were given.")]
    if values is None:
        if isinstance(result, KernelPCAFit | SpectralFit):
            return [Paragraph(f"A precomputed matrix for {counted(n, 'row')}.")]
        text = f"{_size(n, len(names))}. The result holds their moments, but not the rows."
        return [Paragraph(text), *_moments(result)]
    gaps = sum(int(np.isnan(values[part]).sum()) for part in slices(len(values), 10_000))
    missing = f"{counted(gaps, 'missing cell')} ({gaps / (n * len(names)):.1%})"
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


def _size(n: int, p: int) -> str:
    return f"{counted(n, 'row')} and {counted(p, 'column')}"


def _rows_held(result: ModelFit | PCAFit | KernelPCAFit | SpectralFit) -> np.ndarray | None:
    """All the training rows, or a random sample of them."""
    if isinstance(result, KernelPCAFit):
        return result._examples
    if isinstance(result, SpectralFit):
        return result._rows
    table = result._sample if isinstance(result, PCAFit) else result._data
    return None if table is None else table.values


def _moments(result: ModelFit | PCAFit) -> list[Block]:
    if isinstance(result, PCAFit):
        if not result._mean.any():  # as from a matrix without means
            return []
        return [grid("Columns", result.mean.to_frame())]
    if result._signature is None:
        return []
    means, variances = result._signature[1:].reshape(2, -1)
    table = pd.DataFrame({"mean": means, "sd": np.sqrt(variances)}, index=result._columns.index)
    if isinstance(result, FactorFit) and result._moments and not result._moments.has_mean:
        table = table[["sd"]]
    return [grid("Columns", table, "The sd has divisor n.")]
