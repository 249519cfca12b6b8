"""Rows in the space of the factors: with their uncertainty, or with the columns as arrows."""

from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from scipy.special import chdtri

from latentia.data.keep_codes import takes_keep_codes
from latentia.data.table import Data, Table, sampled_rows
from latentia.errors import check_count, check_probability
from latentia.plots import canvas, subsets
from latentia.plots.names import short_names
from latentia.views import View, Viewable

_LONGEST_AT_ARROW = 22


class _Points(NamedTuple):
    factors: list[int]  # one or two
    names: list[str]
    scores: np.ndarray  # (m, 1 or 2)
    table: Table | None
    notes: list[str]


@takes_keep_codes
def scores(
    fit: Viewable,
    data: Data = None,
    *,
    factors: subsets.Factors | None = None,
    prob: float = 0.9,
    max_ellipses: int = 7,
    max_rows: int = subsets.MOST_ROWS,
    seed: int = 0,
    ax: Axes | None = None,
    keep_codes: bool = False,
) -> Axes:
    """The scores of the rows `data` (n, p), by default the fit's own, on two `factors`.

    For a factor model, some rows also get the ellipse that holds `prob` of z given x. One factor
    is drawn against its rank, with intervals. PCA and kernel PCA have no uncertainty to show.

    Args:
        fit: the result to draw.
        data: the rows (n, p).
        factors: the two to draw, by name or position.
        prob: what an ellipse or interval holds.
        max_ellipses: the most rows that get one.
        max_rows: of more rows than this, a random sample is drawn.
        seed: of the random numbers.
        ax: the axes to draw on, by default new ones.
        keep_codes: take numbers that look like codes for missing, such as -99, as values.
    """
    wanted = "the fit of a factor model, PCA or kernel PCA"
    view, part = subsets.part_of(fit, lambda view: view.scores, "scores", wanted)
    check_probability(prob)
    check_count("max_ellipses", max_ellipses, 0)
    if part.names.empty:
        return canvas.nothing_to_draw(ax, subsets.NO_FACTORS)
    points = _points(view, data, "scores", factors, max_rows, seed)
    flat, notes = len(points.factors) == 1, []
    xy = points.scores
    if flat:
        xy = np.column_stack([np.argsort(np.argsort(xy[:, 0])) + 1, xy[:, 0]])
    ax = canvas.prepared(ax, 5.2, 4.0 if flat else 5.0)
    _scatter(ax, xy, canvas.BLUE)
    if part.covariances and points.table is not None and max_ellipses:
        marked = _spread_out(xy, max_ellipses)
        found = part.covariances(points.table.take(marked))[..., points.factors, :]
        size = len(points.factors)
        covariances = np.broadcast_to(found[..., points.factors], (len(marked), size, size))
        reach = np.sqrt(chdtri(size, 1 - prob))
        _uncertainty(ax, xy[marked], covariances * reach**2)
        shapes = "Bars" if flat else "Ellipses"
        notes = [f"{shapes} hold {100 * prob:g}% of the probability for the marked rows."]
    if flat:
        canvas.name_axes(ax, "Rows, from the lowest score", points.names[0])
    else:
        canvas.name_axes(ax, *points.names)
        ax.set_aspect("equal", adjustable="datalim")
    title = "Factor scores" if part.covariances else "Component scores"
    return canvas.titled(ax, title, notes + points.notes, 4.4)


@takes_keep_codes
def biplot(
    fit: Viewable,
    data: Data = None,
    *,
    factors: subsets.Factors | None = None,
    max_columns: int = 15,
    max_rows: int = subsets.MOST_ROWS,
    seed: int = 0,
    ax: Axes | None = None,
    keep_codes: bool = False,
) -> Axes:
    """The rows' scores on two `factors`, and an arrow for each of the strongest columns.

    A row's inner product with an arrow is proportional to the part of that column which these
    factors give. All arrows are stretched by one number, which the plot states.

    Args:
        fit: the result to draw.
        data: the rows (n, p), by default the fit's own.
        factors: the two to draw, by name or position.
        max_columns: the most arrows.
        max_rows: of more rows than this, a random sample is drawn.
        seed: of the random numbers.
        ax: the axes to draw on, by default new ones.
        keep_codes: take numbers that look like codes for missing, such as -99, as values.
    """
    wanted = "a factor model's fit or PCA's"
    view, part = subsets.part_of(
        fit, lambda view: view.loadings if view.scores else None, "biplot", wanted
    )
    if not part.unit_free.size:
        return canvas.nothing_to_draw(ax, subsets.NO_FACTORS)
    points = _points(view, data, "biplot", factors, max_rows, seed)
    table, what = part.unit_free, "components" if part.raw is None else "standardised loadings"
    if part.score_sds is not None:
        table, what = table * part.score_sds, f"{what} times their sd"
    arrows = table.to_numpy()[:, points.factors]
    shown = subsets.strongest(arrows, check_count("max_columns", max_columns))
    if arrows.any():  # columns held at zero would only pile their names on the origin
        shown = shown[arrows[shown].any(axis=1)]
    reach = np.abs(points.scores).max() or 1.0
    stretch = float(f"{0.75 * reach / (np.abs(arrows).max() or 1.0):.2g}")
    all_names = short_names(table.index)
    names, tips = [all_names[j] for j in shown], stretch * arrows[shown]
    if len(points.factors) == 1:
        ax = _biplot_on_a_line(ax, points, tips[:, 0], names)
    else:
        ax = _biplot_in_a_plane(ax, points, tips, names, 1.08 * reach)
    notes = [f"Arrows are {what}, times {stretch:g}.", *subsets.column_note(len(shown), len(table))]
    return canvas.titled(ax, "Biplot", notes + points.notes, 4.0)


def _points(
    view: View, data: Data, plot: str, factors: subsets.Factors | None, max_rows: int, seed: int
) -> _Points:
    part, n = view.scores, view.data.n_obs
    assert part is not None
    chosen, names = subsets.chosen_factors(part.names, factors, 2), short_names(part.names)
    if view.spectrum and (shares := view.spectrum.shares) is not None:
        names = [f"{name} ({share:.1%} of the variance)" for name, share in zip(names, shares)]
    if part.own is not None and data is None:
        rows = sampled_rows(len(part.own), check_count("max_rows", max_rows), seed)
        table, values, notes = None, part.own[rows], subsets.row_note(len(rows), n)
    else:
        table, notes = subsets.rows_to_show(view.data, data, plot, max_rows, seed)
        values = part.of(table)
    return _Points(chosen, [names[k] for k in chosen], values[:, chosen], table, notes)


def _scatter(ax: Axes, xy: np.ndarray, colour: str) -> None:
    few = len(xy) <= 500
    size, alpha = (14, 0.5) if few else (7, 0.35)
    ax.scatter(xy[:, 0], xy[:, 1], size, colour, alpha=alpha, linewidths=0)


def _spread_out(xy: np.ndarray, count: int) -> np.ndarray:
    """The most central row, then each time the row farthest from those taken."""
    xy = (xy - xy.mean(axis=0)) / np.where(np.ptp(xy, axis=0) > 0, np.ptp(xy, axis=0), 1)
    taken, distances = [np.linalg.norm(xy, axis=1).argmin()], np.full(len(xy), np.inf)
    while len(taken) < min(count, len(xy)):
        distances = np.minimum(distances, np.linalg.norm(xy - xy[taken[-1]], axis=1))
        distances[taken[-1]] = -1
        taken.append(distances.argmax())
    return np.array(taken)


def _uncertainty(ax: Axes, xy: np.ndarray, shapes: np.ndarray) -> None:
    """The regions (z - xy)' shape^-1 (z - xy) <= 1."""
    ax.scatter(xy[:, 0], xy[:, 1], 16, canvas.ORANGE, linewidths=0, zorder=3)
    if shapes.shape[1] == 1:
        reach = np.sqrt(shapes[:, 0, 0])
        ax.vlines(xy[:, 0], xy[:, 1] - reach, xy[:, 1] + reach, color=canvas.ORANGE, linewidth=1)
        return
    for centre, shape in zip(xy, shapes):
        canvas.add_ellipse(ax, centre, shape, fc=(canvas.ORANGE, 0.07), ec=canvas.ORANGE, lw=0.9)


def _arrow(ax: Axes, start: tuple[float, float], tip: tuple[float, float]) -> None:
    look = {"arrowstyle": "-|>", "color": canvas.ORANGE, "shrinkA": 0, "shrinkB": 0}
    ax.annotate("", tip, start, arrowprops=look, in_layout=False)


def _biplot_on_a_line(ax: Axes | None, points: _Points, tips: np.ndarray, names: list[str]) -> Axes:
    ax = canvas.prepared(ax, 4.8 + canvas.text_inches(names), 1.7 + 0.25 * len(names))
    heights = len(names) + np.linspace(-0.3, 0.3, len(points.scores))
    _scatter(ax, np.column_stack([points.scores[:, 0], heights]), canvas.BLUE)
    for row, tip in enumerate(tips):
        _arrow(ax, (0, row), (tip, row))
    ax.update_datalim([(tips.min(), 0), (tips.max(), 0)])
    ax.axvline(0, color=canvas.GREY, linewidth=0.8)
    ax.autoscale_view()
    canvas.name_rows(ax, [*names, "(rows)"])
    canvas.name_axes(ax, points.names[0])
    return ax


def _biplot_in_a_plane(
    ax: Axes | None, points: _Points, tips: np.ndarray, names: list[str], limit: float
) -> Axes:
    keyed = max(map(len, names)) > _LONGEST_AT_ARROW
    ax = canvas.prepared(ax, 5.2 + keyed * (0.6 + canvas.text_inches(names)), 5.4)
    _scatter(ax, points.scores, canvas.COLOURS[5])
    ax.set(xlim=(-limit, limit), ylim=(-limit, limit), aspect="equal")
    if keyed:
        ax.set_anchor("W")
        key = [f"{number}: {name}" for number, name in enumerate(names, 1)]
        blanks = [Line2D([], [], linestyle="")] * len(key)
        canvas.add_legend(ax, blanks, key, handlelength=0, handletextpad=0)
        names = [str(number) for number in range(1, len(names) + 1)]
    unit = 2 * limit / canvas.extent(ax).min()
    for tip, name, place in zip(tips, names, _label_places(tips / unit, names, limit / unit)):
        _arrow(ax, (0, 0), tip)
        ax.annotate(
            name,
            tip,
            place * unit,
            ha="center",
            va="center",
            fontsize=canvas.LABEL_POINTS - 1,
            color="black",
            bbox={"facecolor": "white", "alpha": 0.7, "linewidth": 0, "pad": 0.5},
            arrowprops={"arrowstyle": "-", "color": canvas.GREY, "lw": 0.5, "shrinkA": 0},
            zorder=4,
            **canvas.PLAIN,
        )
    canvas.name_axes(ax, *points.names)
    return ax


def _label_places(tips: np.ndarray, names: list[str], limit: float) -> np.ndarray:
    """Centres, in points: for each name, the nearest spot that is free of names and arrowheads."""
    halves = np.array([(36 * canvas.text_inches([name]) + 1.5, 5.5) for name in names])
    steps = np.mgrid[-120:121:3, -120:121:3].reshape(2, -1).T
    centres, sizes = list(tips), [np.full(2, 2.0)] * len(tips)
    for tip, half in zip(tips, halves):
        wish = tip + half * tip / (np.linalg.norm(tip) or 1.0)
        spots = wish + steps
        clashes = (np.abs(spots[:, None] - centres) < half + sizes).all(axis=2).sum(axis=1)
        clashes += (np.abs(spots) + half > limit).any(axis=1)
        centres.append(spots[np.argmin(1e6 * clashes + (steps**2).sum(axis=1))])
        sizes.append(half)
    return np.array(centres[len(tips) :])
