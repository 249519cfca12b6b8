"""How an ordinal item's answers, and what they tell, change along one factor."""

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes

from latentia.data.items import Items
from latentia.data.table import Label
from latentia.errors import listing
from latentia.linalg.normal import interval
from latentia.plots import canvas, subsets
from latentia.plots.names import short_names
from latentia.views import Curves, Viewable

_ALONG = np.linspace(-4, 4, 321)
_MOST_NAMED = len(canvas.COLOURS) - 1


def category_curves(
    fit: Viewable,
    item: Label | None = None,
    *,
    factor: str | int | None = None,
    ax: Axes | None = None,
) -> Axes:
    """P(y = c | z) for each category c of `item`, along `factor`, with any others at 0.

    By default, the item with the largest loading, along the factor on which it loads most.

    Args:
        fit: a factor model with ordinal items.
        item: its column's name.
        factor: by name or position.
        ax: the axes to draw on, by default new ones.
    """
    items, curves = _parts(fit, "category_curves")
    if item is not None and item not in items.labels:
        raise ValueError(f"There is no ordinal item {item!r}. There are {listing(items.labels)}.")
    if not curves.loadings.size:
        return canvas.nothing_to_draw(ax, subsets.NO_FACTORS)
    sizes = curves.loadings.abs().to_numpy() * items.is_item[:, None]
    column = int(sizes.max(axis=1).argmax()) if item is None else items.columns.labels.index(item)
    along = _position(curves, int(sizes[column].argmax()) if factor is None else factor)
    chances, answers = _along(curves, along)[0][column], items.answers(column)
    ax = canvas.prepared(ax, 5.0 + canvas.text_inches(short_names(answers, 24)), 3.7)
    for own, shade in zip(chances, np.linspace(0, 0.85, len(answers))):
        ax.plot(_ALONG, own, color=colormaps["viridis"](shade))
    canvas.add_legend(ax, ax.lines[-len(answers) :], short_names(answers, 24))
    ax.set_ylim(0, 1)
    name = short_names([items.columns.labels[column]], 40)[0]
    return _finished(ax, curves, along, "Probability of the answer", f"Answers to {name}", [])


def information_curves(fit: Viewable, factor: str | int = 0, *, ax: Axes | None = None) -> Axes:
    """Each column's Fisher information about `factor`, with any others at 0, and their total.

    That of an item is the sum over its categories of (dP / dz)^2 / P. A row's score there has a
    standard error of about 1 / sqrt(1 + total).

    Args:
        fit: a factor model with ordinal items.
        factor: by name or position.
        ax: the axes to draw on, by default new ones.
    """
    items, curves = _parts(fit, "information_curves")
    if not curves.loadings.size:
        return canvas.nothing_to_draw(ax, subsets.NO_FACTORS)
    along = _position(curves, factor)
    squares = (curves.loadings.to_numpy()[:, along] ** 2 / curves.noise)[:, None]
    each = squares * np.where(items.is_item[:, None], _along(curves, along)[1], 1.0)
    order = np.argsort(-each.max(axis=1), kind="stable")[: np.count_nonzero(squares)]
    names = short_names([items.columns.labels[j] for j in order[:_MOST_NAMED]], 24)
    ax = canvas.prepared(ax, 5.0 + canvas.text_inches(names), 3.7)
    lines = ax.plot(_ALONG, each.sum(axis=0), color="black", linewidth=2.2)
    for j, colour in zip(order[:_MOST_NAMED], canvas.COLOURS):
        lines += ax.plot(_ALONG, each[j], color=colour)
    rest = order[_MOST_NAMED:]
    ax.plot(_ALONG, each[rest].T, color=canvas.GREY, linewidth=0.5, zorder=1)
    canvas.add_legend(ax, lines, ["Total", *names])
    ax.set_ylim(0, None)
    notes = [f"Grey: the other {len(rest):,}."] * bool(len(rest))
    return _finished(ax, curves, along, "Information", "Information curves", notes)


def _parts(fit: Viewable, plot: str) -> tuple[Items, Curves]:
    view, curves = subsets.part_of(fit, lambda view: view.curves, plot, "a fit to ordinal items")
    assert view.data.items is not None
    return view.data.items, curves


def _position(curves: Curves, factor: str | int) -> int:
    return subsets.chosen_factors(curves.loadings.columns, factor, 1)[0]


def _along(curves: Curves, factor: int) -> tuple[np.ndarray, np.ndarray]:
    """The categories' probabilities (p, k, m), and the information (p, m) at a slope of 1."""
    fitted = curves.loadings.to_numpy()[:, factor, None, None] * _ALONG
    edges = (curves.edges[..., None] - fitted) / np.sqrt(curves.noise)[:, None, None]
    logs, by_lower, by_upper = interval(edges[:, :-1], edges[:, 1:])
    chances = np.exp(logs)
    return chances, (chances * (by_lower + by_upper) ** 2).sum(axis=1)


def _finished(ax: Axes, curves: Curves, factor: int, y: str, title: str, notes: list[str]) -> Axes:
    name = short_names([curves.loadings.columns[factor]], 30)[0]
    ax.set_xlim(_ALONG[0], _ALONG[-1])
    canvas.name_axes(ax, f"{name}, in standard deviations", y)
    others = ["The other factors are held at 0."] * (curves.loadings.shape[1] > 1)
    return canvas.titled(ax, title, notes + others)
