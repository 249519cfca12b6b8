"""How many clusters there are, and which rows share one."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from scipy.cluster.hierarchy import leaves_list, linkage
from scipy.spatial.distance import squareform

from latentia.data.keep_codes import takes_keep_codes
from latentia.data.table import Data
from latentia.plots import canvas, subsets
from latentia.plots.names import short_names
from latentia.views import Viewable

_MOST_ROWS, _MOST_NAMED, _MOST_TICKS = 400, 40, 20


def count_probabilities(post: Viewable, *, ax: Axes | None = None) -> Axes:
    """The probability of each number of clusters, beside that of so many components.

    Args:
        post: the posterior of a mixture with a range for its count.
        ax: the axes to draw on.
    """
    wanted = "the posterior of a mixture with a range for its count"
    _, table = subsets.part_of(
        post,
        lambda view: view.clusters.counts if view.clusters else None,
        "count_probabilities",
        wanted,
    )
    ax = canvas.prepared(ax, 5.2, 3.7)
    ax.bar(table.index - 0.2, table["clusters"], 0.4, color=canvas.BLUE, label="Clusters")
    hollow: dict[str, Any] = {"facecolor": "white", "edgecolor": canvas.ORANGE, "hatch": "////"}
    ax.bar(table.index + 0.2, table["components"], 0.4, label="Components", **hollow)
    ax.set_xlim(table.index[0] - 0.6, table.index[-1] + 0.6)
    ax.xaxis.set_major_locator(MaxNLocator(_MOST_TICKS, integer=True, min_n_ticks=1))
    canvas.name_axes(ax, "Count", "Posterior probability")
    canvas.add_legend(ax, *ax.get_legend_handles_labels(), loc="best")
    return canvas.titled(ax, "How many clusters", ["Clusters are components that hold rows."], 4.4)


@takes_keep_codes
def similarity(
    fit: Viewable,
    data: Data = None,
    *,
    max_rows: int = _MOST_ROWS,
    seed: int = 0,
    ax: Axes | None = None,
    keep_codes: bool = False,
) -> Axes:
    """The probability that two rows share a cluster, with alike rows side by side.

    Args:
        fit: of a mixture.
        data: (n, d) rows; by default the fit's own.
        max_rows: of a longer table, a random sample of so many rows is drawn.
        seed: of that sample.
        ax: the axes to draw on.
        keep_codes: take numbers that look like codes for missing, such as -99, as values.
    """
    view, of = subsets.part_of(
        fit,
        lambda view: view.clusters and view.clusters.similarity,
        "similarity",
        "a mixture's fit",
    )
    table, notes = subsets.rows_to_show(view.data, data, "similarity", max_rows, seed)
    matrix, order = of(table), np.zeros(1, int)
    if len(table) > 1:
        order = leaves_list(linkage(squareform(1 - matrix, checks=False), "average"))
    ax = canvas.prepared(ax, 5.2, 4.7)
    image = ax.imshow(matrix[np.ix_(order, order)], "Blues", vmin=0, vmax=1, interpolation="none")
    ax.set(xticks=[], yticks=[])
    ax.spines[:].set_visible(True)
    if len(table) <= canvas.rows_that_fit(ax, _MOST_NAMED):
        canvas.name_rows(ax, short_names(table.index[order]))
    canvas.name_axes(ax, "Rows, ordered by average linkage")
    bar = ax.figure.colorbar(image, ax=ax, fraction=0.045, pad=0.03)
    bar.ax.tick_params(labelsize=canvas.LABEL_POINTS)
    return canvas.titled(ax, "Probability that two rows share a cluster", notes, 4.0)
