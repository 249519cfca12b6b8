"""The path diagram of a factor model."""

from typing import Any
from unicodedata import east_asian_width

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Ellipse, FancyArrowPatch, Rectangle
from matplotlib.path import Path

from latentia.errors import DataError, check_threshold
from latentia.plots import canvas, subsets
from latentia.plots.flow_layout import FlowLayout
from latentia.plots.names import short_names
from latentia.plots.path_layout import Arrangement, Layout
from latentia.views import Diagram, Link, Viewable, view_of

_MOST_COLUMNS, _MOST_GROUPS, _MOST_CORRELATIONS = 100, 4, 15
_NUMBER_POINTS = 8.0
_INK = canvas.COLOURS[-1]


def path_diagram(
    fit: Viewable,
    *,
    standardized: bool = True,
    threshold: float | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Columns as boxes and factors as ellipses, with an arrow for each effect and covariance.

    Means are not drawn, nor are the variances and covariances of predictors. If columns are
    regressed, causes are on the left.

    Args:
        fit: the result to draw.
        standardized: False gives the data's units.
        threshold: standardised loadings below this in size are left out. By default those are the
            ones under 0.3 that the model does not list, as in an exploratory fit.
        ax: the axes to draw on, by default new ones.
    """
    own = view_of(fit) if isinstance(fit, Viewable) else None
    if own and own.loadings and not (own.loadings.unit_free.size or own.measurement):
        return canvas.nothing_to_draw(ax, subsets.NO_FACTORS)
    wanted = "a factor model's fit"
    view, part = subsets.part_of(fit, lambda view: view.measurement, "path_diagram", wanted)
    if threshold is not None:
        check_threshold(threshold)
    if (p := len(view.data.columns)) > _MOST_COLUMNS:
        raise DataError(
            f"A path diagram has room for {_MOST_COLUMNS} columns, not {p:,}. Use plots.loadings."
        )
    diagram = part.diagram()
    p = len(diagram.columns)
    links, notes = _chosen(diagram, p, threshold)
    if p < len(view.data.columns):
        notes.append("The factors are of what the predictors leave.")
    elif view.data.predictors and len(view.data.predictors) > 1:
        notes.append("The predictors' own covariances are not drawn.")

    def number(link: Link) -> str:
        values = (link.standardized if standardized else link.raw)[:_MOST_GROUPS]
        return " / ".join(_digits(value, standardized) for value in values)

    names = [*short_names(diagram.columns), *short_names(diagram.factors, 24)]
    # Standardised, the variance of what nothing explains is 1.
    explained = {link.row for link in diagram.links if link.op != "~~"}
    variances = {
        link.row: number(link)
        for link in links
        if link.row == link.col and (link.row in explained or not standardized)
    }
    widths = np.array([_width(name, canvas.LABEL_POINTS) for name in names])
    beside = np.array([_width(variances.get(j, ""), _NUMBER_POINTS) for j in range(len(names))])
    widths[p:] = max(1.15 * np.maximum(widths, beside)[p:].max(initial=0) + 14, 46)
    label = max((_width(number(a), _NUMBER_POINTS) for a in links if a.row != a.col), default=0)
    layout: Arrangement
    if diagram.factors and not any(_leaves_the_stack(link, p) for link in links):
        widths[:p] = widths[:p].max() + beside[:p].max() + 18
        layout = Layout(p, widths, links, diagram.general, label + 5)
    else:
        widths[:p] += beside[:p] + np.where(beside[:p] > 0, 18, 10)
        layout = FlowLayout(p, widths, links, label + 5)

    low, high = layout.bounds()
    inches, given = (high - low) / 72, canvas.is_given(ax)
    width = max(inches[0], 4.6)
    above = 0.6 + 0.14 * np.ceil(1.3 * sum(map(len, notes)) / (17 * width))
    ax = canvas.prepared(ax, width + 0.3, inches[1] + above)
    scale = min(1.0, *canvas.extent(ax) / (high - low)) if given else 1.0
    spare = 0 if given else 36 * (width - inches[0])
    ax.set(xlim=(low[0] - spare, high[0] + spare), ylim=(high[1], low[1]), aspect="equal")
    ax.set_axis_off()
    _draw_variables(ax, layout, names, variances, scale)
    for link, points, place in layout.arrows:
        colour = {"=~": _INK, "~": canvas.BLUE, "~~": canvas.ORANGE}[link.op]
        arrow = FancyArrowPatch(
            path=Path(points),
            arrowstyle="<|-|>" if link.op == "~~" else "-|>",
            mutation_scale=8 * scale,
            color=colour,
            linewidth=(1.2 if link.op == "~" else 0.7) * scale,
            linestyle="--" if link.fixed else "-",
        )
        ax.add_patch(arrow).set_in_layout(False)
        ground = {"facecolor": "white", "linewidth": 0, "pad": 0.8 * scale}
        _write(ax, place, number(link), _NUMBER_POINTS * scale, color=colour, bbox=ground)
    title = "Path diagram, " + ("standardised" if standardized else "in the data's units")
    return canvas.titled(ax, title, notes, width)


def _leaves_the_stack(link: Link, p: int) -> bool:
    """Whether it needs a column to stand elsewhere than in one stack beside the factors."""
    low, high = sorted([link.row, link.col])
    return low < p and (link.op == "~" or (link.op == "~~" and high >= p))


def _chosen(diagram: Diagram, p: int, threshold: float | None) -> tuple[list[Link], list[str]]:
    """The links to draw, and the notes that say how to read them and which are left out."""

    def size(link: Link) -> float:
        return np.abs(link.standardized).max()

    least = subsets.SALIENT_LOADING if threshold is None else threshold
    links = [
        link
        for link in diagram.links
        if link.op != "=~" or size(link) >= least or (link.stated and threshold is None)
    ]
    notes = ["Grey numbers are residual variances."]
    notes += ["Dashed paths are fixed."] * any(a.fixed and a.row != a.col for a in links)
    notes += [f"Loadings under {least:g} in size are left out."] * (len(links) < len(diagram.links))
    among = [a for a in links if a.op == "~~" and min(a.row, a.col) >= p and a.row != a.col]
    if weak := set(map(id, sorted(among, key=size)[:-_MOST_CORRELATIONS])):
        links = [link for link in links if id(link) not in weak]
        notes.append(
            f"Showing the {_MOST_CORRELATIONS} strongest of {len(among)} factor correlations."
        )
    if groups := short_names(diagram.groups, 24):
        notes.insert(0, f"Groups: {' / '.join(groups[:_MOST_GROUPS])}.")
        if len(groups) > _MOST_GROUPS:
            notes.append(f"Of {len(groups)} groups, draw the others from fit.groups.")
    return links, notes


def _draw_variables(
    ax: Axes, layout: Arrangement, names: list[str], variances: dict[int, str], scale: float
) -> None:
    large, small = canvas.LABEL_POINTS * scale, _NUMBER_POINTS * scale
    for j, (name, centre, half) in enumerate(zip(names, layout.centres, layout.halves)):
        look: dict[str, Any] = {"edgecolor": _INK, "linewidth": 0.8 * scale, "zorder": 2}
        if j < layout.p:
            ax.add_patch(Rectangle(centre - half, *2 * half, facecolor="#F4F6F8", **look))
            inset = np.array([half[0] - 5, 0])
            _write(ax, centre - inset, name, large, ha="left")
            _write(ax, centre + inset, variances.get(j, ""), small, ha="right", color=canvas.GREY)
            continue
        ax.add_patch(Ellipse(tuple(centre), *2 * half, facecolor="#DCECF7", **look))
        _write(ax, centre - [0, 4 * (j in variances)], name, large)
        if j in variances:
            _write(ax, centre + np.array([0, 7]), variances[j], small, color=canvas.GREY)


def _write(ax: Axes, place: np.ndarray, text: str, size: float, **look: Any) -> None:
    look = {"ha": "center", "va": "center_baseline", "color": "black", "in_layout": False, **look}
    ax.text(place[0], place[1], text, fontsize=size, **look, **canvas.PLAIN)


def _digits(value: float, standardized: bool) -> str:
    if standardized or value == 0 or 0.1 <= abs(value) < 100:
        return f"{value:z.2f}"
    return f"{value:,.0f}" if 100 <= abs(value) < 1e6 else f"{value:.2g}"


def _width(text: str, points: float) -> float:
    """A generous guess, since a report's text is set in the browser's font."""
    wide = sum(east_asian_width(c) in "WF" or c in "…@%mwMW" for c in text)
    thin = sum(c in " .,/-'ijlrtf" for c in text)
    capitals = sum(map(str.isupper, text))
    return points * (0.64 * len(text) + 0.36 * wide - 0.28 * thin + 0.08 * capitals)
