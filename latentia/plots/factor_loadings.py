"""Loadings, as a heat map and with intervals."""

from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from latentia.errors import check_count, check_probability
from latentia.plots import canvas, subsets
from latentia.plots.names import short_names
from latentia.views import Loadings, View, Viewable

_MOST_COLUMNS = 120
_MOST_FACTORS = 60


class _Shown(NamedTuple):
    cells: tuple[np.ndarray, ...]  # indexes a (p, q) array
    columns: list[str]
    factors: list[str]
    notes: list[str]


def loadings(
    fit: Viewable,
    *,
    standardized: bool = True,
    factors: subsets.Factors | None = None,
    sort: bool = False,
    max_columns: int | None = None,
    ax: Axes | None = None,
) -> Axes:
    """A heat map of a factor model's loadings (p, q), or of PCA's components.

    Fixed zeros are blank.

    Args:
        fit: the result to draw.
        standardized: False gives the data's units.
        factors: those to draw, by name or position.
        sort: group the columns by the factor on which they load most.
        max_columns: of more columns than this (120, or what `ax` has room for), the strongest are
            shown.
        ax: the axes to draw on, by default new ones.
    """
    wanted = "a factor model's fit or PCA's"
    _, part = subsets.part_of(fit, lambda view: view.loadings, "loadings", wanted)
    if part.raw is None and not standardized:
        raise ValueError("PCA's components are unit vectors; standardized does not apply.")
    if not part.unit_free.size:
        return canvas.nothing_to_draw(ax, subsets.NO_FACTORS)
    title = "Principal components" if part.raw is None else _title(standardized)
    shown = _choose(part, factors, sort, max_columns, ax)
    values = _estimates(part, standardized)[shown.cells]
    limit = np.nanmax(np.abs(values), initial=float(standardized and part.raw is not None))
    p, q = values.shape
    inches = max(3.0, min(0.55 * q, 8 + 0.15 * q))
    below = canvas.text_inches(shown.factors)
    height = 1.3 + p * (0.27 if p <= 30 else 0.16) + below * (below > 0.8 * inches / q)
    ax = canvas.prepared(ax, 1.3 + inches + canvas.text_inches(shown.columns), height)
    canvas.heat_map(ax, values, shown.columns, shown.factors, limit or 1.0)
    return canvas.titled(ax, title, shown.notes, inches)


def loading_intervals(
    fit: Viewable,
    *,
    prob: float = 0.9,
    standardized: bool | None = None,
    factors: subsets.Factors | None = None,
    sort: bool = False,
    max_columns: int | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Each loading with its interval of probability `prob`; hollow if that includes zero.

    A posterior gives central intervals. A confirmatory maximum-likelihood fit gives estimate +- z
    se.

    Args:
        fit: the result to draw.
        prob: what an interval holds.
        standardized: by default True for a posterior or with groups. Otherwise loadings are in the
            data's units.
        factors, sort, max_columns: as for `loadings`.
        ax: the axes to draw on, by default new ones.
    """
    wanted = "a factor model's fit"
    _, part = subsets.part_of(fit, _of_factors, "loading_intervals", wanted)
    check_probability(prob)
    if not part.unit_free.size:
        return canvas.nothing_to_draw(ax, subsets.NO_FACTORS)
    if (intervals := part.intervals) is None:
        raise ValueError(
            "Intervals need a posterior, or a fit with standard errors. Use fit_mcmc, "
            "or plots.loadings."
        )
    standardized = intervals.standardized if standardized is None else standardized
    if standardized and not intervals.standardized:
        raise ValueError("Standard errors are in the data's units, so standardized must be False.")
    shown = _choose(part, factors, sort, max_columns, ax)
    estimates, ends = _estimates(part, standardized), intervals.ends(prob, standardized)
    centres, lower, upper = (values[shown.cells] for values in (estimates, *ends))
    drawn = ~np.isnan(centres)
    # A row's intervals sit side by side, however many of its loadings are free.
    counts = drawn.sum(axis=1, keepdims=True)
    places = (drawn.cumsum(axis=1) - (counts + 1) / 2) * 0.8 / max(1, counts.max())
    heights = np.arange(len(centres))[:, None] + places
    row_inches = max(0.2, min(0.14 + 0.085 * counts.max(), 12 / len(centres)))
    width = 5.3 + canvas.text_inches(shown.columns) + canvas.text_inches(shown.factors)
    ax = canvas.prepared(ax, width, 1.3 + max(row_inches * len(centres), 0.2 * centres.shape[1]))
    for row in range(0, len(centres), 2):
        ax.axhspan(row - 0.5, row + 0.5, color=canvas.GREY, alpha=0.08, linewidth=0)
    ax.axvline(0, color=canvas.GREY, linewidth=0.8)
    size = np.clip(canvas.extent(ax)[1] / len(centres) / max(1, counts.max()) * 0.6, 3.5, 5.5)
    handles = []
    for k, own in enumerate(drawn.T):
        look = canvas.style(k)
        x, y, left, right = (values[own, k] for values in (centres, heights, lower, upper))
        ax.hlines(y, left, right, color=look["color"], linewidth=size / 3.5)
        faces = np.where((left > 0) | (right < 0), look["color"], "white")
        ax.scatter(x, y, size**2, faces, marker=look["marker"], edgecolors=look["color"], zorder=3)
        handles.append(Line2D([], [], markersize=5, **look))
    canvas.name_rows(ax, shown.columns)
    canvas.add_legend(ax, handles, shown.factors)
    ax.spines["left"].set_visible(False)
    hollow = ["Hollow marks: the interval includes zero."] * bool(
        ((lower <= 0) & (upper >= 0) & drawn).any()
    )
    notes = [f"{100 * prob:g}% {intervals.kind} intervals.", *hollow, *shown.notes]
    return canvas.titled(ax, _title(standardized), notes, 4.4)


def _title(standardized: bool) -> str:
    return "Standardised loadings" if standardized else "Loadings in the data's units"


def _of_factors(view: View) -> Loadings | None:
    return view.loadings if view.loadings and view.loadings.raw is not None else None


def _estimates(part: Loadings, standardized: bool) -> np.ndarray:
    """(p, q), with NaN for a loading held at zero."""
    values = np.asarray(part.unit_free if standardized else part.raw)
    return values if part.zeros is None else np.where(part.zeros, np.nan, values)


def _choose(
    part: Loadings,
    factors: subsets.Factors | None,
    sort: bool,
    max_columns: int | None,
    ax: Axes | None,
) -> _Shown:
    table = part.unit_free
    across = subsets.chosen_factors(table.columns, factors, _MOST_FACTORS)
    first, higher = len(across), []
    if factors is None and part.zeros is not None:
        higher = [k for k in across if part.zeros[:, k].all()]
        across = [k for k in across if k not in higher]
    values = table.to_numpy()[:, across]
    if max_columns is None:
        max_columns = canvas.rows_that_fit(ax, _MOST_COLUMNS)
    down = subsets.strongest(values, check_count("max_columns", max_columns))
    if sort:
        sizes = np.abs(values[down])
        down = down[np.lexsort((-sizes.max(axis=1), sizes.argmax(axis=1)))]
    notes = subsets.column_note(len(down), len(table))
    if notes:
        notes.append(f"The others reach {np.abs(np.delete(values, down, axis=0)).max():.2f}.")
    if factors is None and first < table.shape[1]:
        noun = "components" if part.raw is None else "factors"
        notes.append(f"Showing the first {first} of {table.shape[1]:,} {noun}.")
    columns, names = short_names(table.index), short_names(table.columns, 24)
    if higher:
        notes.append(f"The path diagram has the loadings on {', '.join(names[k] for k in higher)}.")
    cells = np.ix_(np.array(down), np.array(across))
    return _Shown(cells, [columns[j] for j in down], [names[k] for k in across], notes)
