"""What a page says of the model and its estimates."""

from contextlib import suppress

import numpy as np
import pandas as pd

from latentia.errors import DataError
from latentia.plots.subsets import SALIENT_LOADING, column_note, strongest
from latentia.report.blocks import MOST_ROWS, Block, Paragraph, grid
from latentia.views import Loadings, View


def estimates(view: View) -> list[Block]:
    tables = view.tables()
    if view.measurement and view.data.n_obs:
        with suppress(DataError):  # a fit saved without the rows that its errors need
            tables |= view.measurement.listed()
    blocks = [
        _estimates_grid(view.loadings, caption, table, first=number == 0)
        for number, (caption, table) in enumerate(tables.items())
    ]
    if view.appendix:
        listed: list[Block] = [
            grid(caption, table, table.attrs.get("scales", ""), folded=True)
            for caption, table in view.appendix().items()
        ]
        blocks += listed or [Paragraph("There are too many parameters to list; run summary().")]
    return blocks


def model(view: View) -> list[Block]:
    tables = (grid(*item, prose=True) for item in view.specification.items())
    return [Paragraph(view.about), *tables]


def _estimates_grid(
    loadings: Loadings | None, caption: str, table: pd.DataFrame, first: bool
) -> Block:
    """A table with a line for each column keeps the strongest, and marks salient loadings."""
    if loadings is None:
        return grid(caption, table)
    sizes = loadings.unit_free.abs()
    q = sizes.shape[1]
    if not (q and table.index.equals(sizes.index) and table.shape[1] >= q):
        return grid(caption, table, folded=len(table) > MOST_ROWS)
    kept = strongest(sizes.to_numpy(), MOST_ROWS)
    notes, strong = column_note(len(kept), len(table)), np.zeros(table.shape, bool)
    if first:
        strong[:, :q] = sizes >= SALIENT_LOADING
        notes.insert(0, f"Loadings of {SALIENT_LOADING} or more in size are bold.")
        if loadings.zeros is not None:
            table = table.mask(np.pad(loadings.zeros, [(0, 0), (0, table.shape[1] - q)]))
            notes.insert(1, "Blank ones are fixed at zero.")
    return grid(caption, table.iloc[kept], " ".join(notes), strong=strong[kept])
