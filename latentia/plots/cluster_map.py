"""Clusters, seen in the plane that separates them best."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from scipy.special import beta, chdtri, fdtri

from latentia.data.keep_codes import takes_keep_codes
from latentia.data.table import Columns, Data, sampled_rows
from latentia.errors import check_count, check_probability
from latentia.linalg.eigen import signs
from latentia.linalg.normal import density as normal_density
from latentia.plots import canvas, subsets
from latentia.plots.names import short_names
from latentia.views import Gaussians, Viewable

_MOST_IN_LEGEND = 16
_ROWS_FOR_DIRECTIONS = 300
# The weight of a direction that only fills up the plane, against one that the centres ask for.
_TIE_BREAK = 1e-5


@takes_keep_codes
def clusters(
    fit: Viewable,
    data: Data = None,
    *,
    prob: float = 0.9,
    max_rows: int = subsets.MOST_ROWS,
    seed: int = 0,
    ax: Axes | None = None,
    keep_codes: bool = False,
) -> Axes:
    """The rows `data` (n, d), by default the fit's own, coloured by cluster.

    A mixture is projected on the top two eigenvectors of its covariance, which lie among the
    centres. Unless its clusters are spheres, each column is first divided by its standard deviation
    within them. A projected Gaussian is Gaussian, and an outline holds `prob` of each cluster.
    Spectral clustering is drawn in its embedding or, given `data`, in their principal plane.

    Args:
        fit: a mixture, or a spectral clustering.
        data: the rows (n, d).
        prob: what an outline holds.
        max_rows: of more rows than this, a random sample is drawn.
        seed: of the random numbers.
        ax: the axes to draw on, by default new ones.
        keep_codes: take numbers that look like codes for missing, such as -99, as values.
    """
    wanted = "the fit of a mixture or of spectral clustering"
    view, part = subsets.part_of(fit, lambda view: view.clusters, "clusters", wanted)
    check_probability(prob)
    check_count("max_rows", max_rows)
    columns, embedded = view.data.columns, data is None and part.embedding is not None
    if embedded and part.embedding is not None and part.labels is not None:
        rows = sampled_rows(len(part.labels), max_rows, seed)
        values, labels = part.embedding.to_numpy()[rows], part.labels[rows]
        columns = Columns(tuple(part.embedding.columns))
        notes = ["Rows of a clear cluster all but coincide."]
        notes += subsets.row_note(len(rows), len(part.labels))
    elif data is None and view.data.rows is None:
        values, labels = np.empty((0, len(columns))), np.empty(0, int)
        notes = ["The fit holds no rows; pass some as data."]
    else:
        table, notes = subsets.rows_to_show(view.data, data, "clusters", max_rows, seed)
        values, labels = part.place(table)
        if data is None and part.labels is not None:
            labels = part.labels[sampled_rows(len(part.labels), max_rows, seed)]
        notes += ["Missing cells are imputed."] * table.has_gaps
    if part.gaussians:
        ax, how = _with_gaussians(ax, values, labels, columns, part.shares, part.gaussians, prob)
        title = "Clusters" + " in the spectral projection" * (len(columns) > 2)
        return _finished(ax, title, part.shares, [how, *notes])
    if len(columns) == 1:
        ax = _histogram(ax, values[:, 0], labels, columns)
    else:
        origin, directions, names = _plane(values.mean(axis=0), _some_centred(values), columns)
        xy = (values - origin) @ directions
        ax = _scatter(ax, xy, labels, names)
        for k in np.unique(labels):
            own = xy[labels == k]
            _number(ax, k, own[own[:, 1].argmax()])
    where = " in the principal plane" * (len(columns) > 2)
    title = "Clusters" + (" in the spectral embedding" if embedded else where)
    return _finished(ax, title, part.shares, notes)


def _with_gaussians(
    ax: Axes | None,
    values: np.ndarray,
    labels: np.ndarray,
    columns: Columns,
    weights: np.ndarray,
    gaussians: Gaussians,
    prob: float,
) -> tuple[Axes, str]:
    """The rows with each cluster's density or outline, and how to read those."""
    (means, along, scale, df), middle = gaussians, weights @ gaussians.means
    if len(columns) == 1:
        ax = _histogram(ax, values[:, 0], labels, columns)
        z, sds = np.linspace(-4, 4, 101), np.sqrt(along(np.eye(1))[:, 0, 0])
        for k, (weight, mean, sd) in enumerate(zip(weights, means[:, 0], sds)):
            density = weight * _student_density(z, df) / sd
            ax.plot(mean + sd * z, density, color=canvas.style(k)["color"])
        return ax, "Curves are the fitted densities."
    between = np.sqrt(weights)[:, None] * (means - middle)
    leading = np.vstack([between, _TIE_BREAK * _some_centred(values)])
    origin, directions, names = _plane(middle, leading, columns, scale)
    ax = _scatter(ax, (values - origin) @ directions, labels, names)
    if scale is not None and len(columns) == 2:
        ax.set_aspect("auto")
    centres = (means - origin) @ directions
    shapes = along(directions) * (chdtri(2, 1 - prob) if df == np.inf else 2 * fdtri(2, df, prob))
    for k, (centre, shape) in enumerate(zip(centres, shapes)):
        canvas.add_ellipse(ax, centre, shape, fill=False, edgecolor=canvas.style(k)["color"])
        _number(ax, k, centre + shape[1] / np.sqrt(shape[1, 1]))
    ax.plot(*centres.T, "+", color="black")
    ax.autoscale_view()
    outline = "A circle" if np.allclose(shapes / shapes[:, :1, :1], np.eye(2)) else "An ellipse"
    return ax, f"{outline} holds {100 * prob:g}% of a cluster."


def _some_centred(values: np.ndarray) -> np.ndarray:
    if not len(values):
        return values
    some = values[sampled_rows(len(values), _ROWS_FOR_DIRECTIONS, 0)]
    return (some - some.mean(axis=0)) / np.sqrt(len(some))


def _plane(
    origin: np.ndarray, leading: np.ndarray, columns: Columns, scale: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray, list[str]]:
    """An origin, the top right singular vectors (p, 2) of `leading`, and the axes' names."""
    if len(columns) == 2:
        return np.zeros(2), np.eye(2), _axis_names(columns)
    scale = np.ones(1) if scale is None else scale
    padded = np.vstack([leading / scale, np.zeros(len(columns))])
    directions = np.linalg.svd(padded, full_matrices=False)[2][:2].T
    return origin, directions * signs(directions) / scale[:, None], ["Direction 1", "Direction 2"]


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


def _number(ax: Axes, k: int, top: np.ndarray) -> None:
    """Above the cluster, because on its centre the number would hide a tight one."""
    colour = canvas.style(k)["color"]
    disc = {"boxstyle": "circle,pad=0.2", "facecolor": "white", "edgecolor": colour}
    look: Any = {"ha": "center", "va": "center", "fontsize": 8, "color": "black", "bbox": disc}
    ax.annotate(str(k), (top[0], top[1]), (0, 10), textcoords="offset points", **look)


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


def _student_density(z: np.ndarray, df: float) -> np.ndarray:
    """Written out, since importing scipy.stats takes longer than a plot does."""
    if df == np.inf:
        return np.asarray(normal_density(z))
    return (1 + z**2 / df) ** (-(df + 1) / 2) / (np.sqrt(df) * beta(df / 2, 0.5))
