"""Clusters, seen in the plane that separates them best."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Circle
from scipy.special import chdtri

from latentia.data.table import Columns, Table, sampled_rows
from latentia.errors import check_count
from latentia.linalg.eigen import signs
from latentia.plots import canvas, subsets
from latentia.plots.names import short_names
from latentia.results.mixture.fit import MixtureFit
from latentia.results.spectral import SpectralFit

_MOST_IN_LEGEND = 16
_ROWS_FOR_DIRECTIONS = 300
# The weight of a direction that only fills up the plane, against one that the centres ask for.
_TIE_BREAK = 1e-5


def clusters(
    fit: MixtureFit | SpectralFit,
    data: Any = None,
    *,
    prob: float = 0.9,
    max_rows: int = subsets.MOST_ROWS,
    seed: int = 0,
    ax: Axes | None = None,
) -> Axes:
    """The rows `data` (n, d), by default the fit's own, coloured by cluster.

    A mixture is projected on the top two eigenvectors of its covariance, which lie among the
    centres. A projected sphere keeps its variance, so a circle holds `prob` of each cluster.
    Spectral clustering is drawn in its embedding or, given `data`, in their principal plane.
    """
    wanted = "the fit of a mixture or of spectral clustering"
    subsets.require_kind(fit, MixtureFit | SpectralFit, "clusters", wanted)
    subsets.check_probability(prob)
    check_count("max_rows", max_rows)
    if isinstance(fit, SpectralFit):
        return _graph_clusters(fit, data, max_rows, seed, ax)
    if data is None and fit._data is None:
        values, labels = np.empty((0, len(fit._columns))), np.empty(0, int)
        notes = ["The fit holds no rows; pass some as data."]
    else:
        table, notes = subsets.rows_to_show(fit, data, "clusters", max_rows, seed)
        values, labels = _filled_and_labelled(fit, table, data is None, max_rows, seed)
        notes += ["Missing cells are imputed."] * table.has_gaps
    means, sds = fit.means.to_numpy(), np.sqrt(fit.variances.to_numpy())
    weights = fit.weights.to_numpy()
    if len(fit._columns) == 1:
        ax = _histogram(ax, values[:, 0], labels, fit._columns)
        for k, (weight, mean, sd) in enumerate(zip(weights, means[:, 0], sds)):
            z = np.linspace(-4, 4, 101)
            density = weight * np.exp(-(z**2) / 2) / (sd * np.sqrt(2 * np.pi))
            ax.plot(mean + sd * z, density, color=canvas.style(k)["color"])
        return _finished(ax, "Clusters", weights, ["Curves are the fitted densities.", *notes])
    between = np.sqrt(weights)[:, None] * (means - fit._origin) / sds.max()
    leading = np.vstack([between, _TIE_BREAK * _some_centred(values) / sds.max()])
    xy, names = _in_a_plane(np.vstack([means, values]), fit._origin, leading, fit._columns)
    centres = xy[: len(means)]
    ax = _scatter(ax, xy[len(means) :], labels, names)
    for k, (centre, radius) in enumerate(zip(centres, sds * np.sqrt(chdtri(2, 1 - prob)))):
        ax.add_patch(Circle(centre, radius, fill=False, edgecolor=canvas.style(k)["color"]))
        _number(ax, k, (centre[0], centre[1] + radius))
    ax.plot(*centres.T, "+", color="black")
    ax.autoscale_view()
    title = "Clusters" + " in the spectral projection" * (len(fit._columns) > 2)
    return _finished(ax, title, weights, [f"A circle holds {100 * prob:g}% of a cluster.", *notes])


def _filled_and_labelled(
    fit: MixtureFit, table: Table, own_rows: bool, max_rows: int, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    # A partition's labels need not be the most probable ones under its Gaussians.
    if own_rows and (labels := getattr(fit, "labels", None)) is not None:
        return table.values, labels.to_numpy()[sampled_rows(len(labels), max_rows, seed)]
    quick = subsets.thinned(fit, len(table))
    return quick._imputed_means(table), quick._most_probable(table)


def _graph_clusters(fit: SpectralFit, data: Any, max_rows: int, seed: int, ax: Axes | None) -> Axes:
    if data is None:
        rows = sampled_rows(fit.n_obs, max_rows, seed)
        values, labels = fit._embedding[rows], fit._labels[rows]
        columns, title = Columns(tuple(fit.embedding.columns)), "Clusters in the spectral embedding"
        notes = [
            "Rows of a clear cluster all but coincide.",
            *subsets.row_note(len(rows), fit.n_obs),
        ]
    else:
        table, notes = subsets.rows_to_show(fit, data, "clusters", max_rows, seed)
        values, labels, columns = table.values, fit._labels_of(table), fit._columns
        title = "Clusters" + " in the principal plane" * (len(columns) > 2)
    if len(columns) == 1:
        ax = _histogram(ax, values[:, 0], labels, columns)
    else:
        xy, names = _in_a_plane(values, values.mean(axis=0), _some_centred(values), columns)
        ax = _scatter(ax, xy, labels, names)
        for k in np.unique(labels):
            own = xy[labels == k]
            _number(ax, k, own[own[:, 1].argmax()])
    return _finished(ax, title, fit.summary()["share"].to_numpy(), notes)


def _some_centred(values: np.ndarray) -> np.ndarray:
    if not len(values):
        return values
    some = values[sampled_rows(len(values), _ROWS_FOR_DIRECTIONS, 0)]
    return (some - some.mean(axis=0)) / np.sqrt(len(some))


def _in_a_plane(
    values: np.ndarray, origin: np.ndarray, leading: np.ndarray, columns: Columns
) -> tuple[np.ndarray, list[str]]:
    """Coordinates along the top right singular vectors of `leading`, and the axes' names."""
    if len(columns) == 2:
        return values, _axis_names(columns)
    padded = np.vstack([leading, np.zeros(len(columns))])
    directions = np.linalg.svd(padded, full_matrices=False)[2][:2].T
    return (values - origin) @ (directions * signs(directions)), ["Direction 1", "Direction 2"]


def _axis_names(columns: Columns) -> list[str]:
    return short_names(columns.labels if columns.named else (f"Column {j}" for j in columns.labels))


def _scatter(ax: Axes | None, xy: np.ndarray, labels: np.ndarray, names: list[str]) -> Axes:
    ax = canvas.prepared(ax, 6.0, 4.8)
    size, alpha = (18, 0.7) if len(xy) <= 500 else (8, 0.5)
    for k in np.unique(labels):
        x, y = xy[labels == k].T
        ax.scatter(x, y, size, alpha=alpha, linewidths=0, **canvas.style(k))
    ax.margins(0.09)
    ax.set_aspect("equal", adjustable="datalim")
    canvas.name_axes(ax, *names)
    return ax


def _number(ax: Axes, k: int, top: Any) -> None:
    """Above the cluster, because on its centre the number would hide a tight one."""
    colour = canvas.style(k)["color"]
    disc = {"boxstyle": "circle,pad=0.2", "facecolor": "white", "edgecolor": colour}
    look: Any = {"ha": "center", "va": "center", "fontsize": 8, "color": "black", "bbox": disc}
    ax.annotate(str(k), top, (0, 10), textcoords="offset points", **look)


def _histogram(ax: Axes | None, values: np.ndarray, labels: np.ndarray, columns: Columns) -> Axes:
    ax, present = canvas.prepared(ax, 6.0, 3.8), np.unique(labels)
    if len(values):
        parts, colours = [values[labels == k] for k in present], map(canvas.style, present)
        ax.hist(
            parts, 40, density=True, stacked=True, alpha=0.4, color=[c["color"] for c in colours]
        )
    canvas.name_axes(ax, _axis_names(columns)[0], "Density")
    return ax


def _finished(ax: Axes, title: str, shares: np.ndarray, notes: list[str]) -> Axes:
    if len(shares) <= _MOST_IN_LEGEND:
        handles = [Line2D([], [], linestyle="", **canvas.style(k)) for k in range(len(shares))]
        names = [f"{k} ({share:.1%})" for k, share in enumerate(shares)]
        canvas.add_legend(ax, handles, names, title="Cluster", title_fontsize=9, handletextpad=0.1)
    return canvas.titled(ax, title, notes, 4.2)
