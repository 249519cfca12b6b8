"""What all plots share: the axes and their size, colours, and text that stays text."""

import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.patches import Ellipse

from latentia.plots.palette import COLOURS as COLOURS
from latentia.plots.palette import colours

BLUE, ORANGE = COLOURS[:2]
GREY = "#6B6B6B"
_MARKERS = "os^DvP<X>"

# Without these, matplotlib reads a name with dollar signs as mathematics.
PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}
LABEL_POINTS = 9.0
_SMALLEST_ROW_POINTS = 6.5
_NOTE_POINTS = 8.0
_LETTER_WIDTH = 0.58  # of the font size, on average


class _OwnFigure(Figure):
    """A figure whose size the plot may choose."""


def _layout() -> ConstrainedLayoutEngine:
    # The margin also absorbs a browser's font being wider than the one that was measured.
    return ConstrainedLayoutEngine(w_pad=0.1, h_pad=0.08)


def detached_axes() -> Axes:
    """Axes that pyplot knows nothing of, and that a plot sizes as if it had made them."""
    return _OwnFigure(layout=_layout()).add_subplot()


def is_given(ax: Axes | None) -> bool:
    return ax is not None and not isinstance(ax.figure, _OwnFigure)


def prepared(ax: Axes | None, width: float, height: float) -> Axes:
    """The caller's axes as they are, or a new figure of this size in inches."""
    if ax is None:
        import matplotlib.pyplot as plt

        ax = plt.figure(layout=_layout()).add_subplot()
    elif is_given(ax):
        return ax
    assert isinstance(ax.figure, Figure)
    ax.figure.set_size_inches(width, height)
    ax.spines[["top", "right"]].set_visible(False)
    ax.tick_params(labelsize=LABEL_POINTS)
    return ax


def extent(ax: Axes) -> np.ndarray:
    """The width and height of the axes in points, before any layout."""
    pixels = np.multiply(ax.get_position(original=True).size, ax.figure.bbox.size)
    return pixels * 72 / ax.figure.dpi


def rows_that_fit(ax: Axes | None, most: int) -> int:
    """How many labelled rows can be read. A new figure grows to hold `most`."""
    if ax is None or not is_given(ax):
        return most
    return int(np.clip(extent(ax)[1] // _SMALLEST_ROW_POINTS, 2, most))


def text_inches(names: Sequence[str]) -> float:
    return max(map(len, names), default=0) * _LETTER_WIDTH * LABEL_POINTS / 72


def style(number: int) -> dict[str, Any]:
    """No two numbers share a colour. Markers repeat the distinction."""
    colour = COLOURS[number] if number < len(COLOURS) else colours(number + 1)[-1]
    return {"color": colour, "marker": _MARKERS[number % len(_MARKERS)]}


def name_axes(ax: Axes, x: str = "", y: str = "") -> None:
    ax.set_xlabel(x, fontsize=LABEL_POINTS, **PLAIN)
    ax.set_ylabel(y, fontsize=LABEL_POINTS, **PLAIN)


def name_rows(ax: Axes, names: Sequence[str]) -> None:
    """Label y = 0, 1, ... from the top down."""
    size = min(LABEL_POINTS, 0.9 * extent(ax)[1] / len(names))
    ax.set_yticks(range(len(names)), names, fontsize=size, **PLAIN)
    ax.set_ylim(len(names) - 0.5, -0.5)
    ax.tick_params(axis="y", length=0)


def add_legend(ax: Axes, handles: Sequence[Artist], names: Sequence[str], **options: Any) -> None:
    """Beside the axes, unless `options` place it."""
    if "loc" not in options:
        options.update(loc="upper left", bbox_to_anchor=(1.0, 1.0))
    legend = ax.legend(handles, names, frameon=False, fontsize=LABEL_POINTS, **options)
    for text in legend.get_texts():
        text.set(**PLAIN)


def titled(ax: Axes, title: str, notes: Sequence[str] = (), inches: float = 3.6) -> Axes:
    """Under the title, `notes` say how to read the plot and what it leaves out."""
    width = int(min(inches * 72, extent(ax)[0]) / (0.52 * _NOTE_POINTS))
    lines = _wrapped(notes, max(width, 20))
    if lines:
        ax.annotate(
            "\n".join(lines),
            (0.5, 1),
            (0, 5),
            xycoords="axes fraction",
            textcoords="offset points",
            ha="center",
            va="bottom",
            fontsize=_NOTE_POINTS,
            color=GREY,
            **PLAIN,
        )
    ax.set_title(title, y=1.0, fontsize=11, pad=8 + 1.25 * _NOTE_POINTS * len(lines), **PLAIN)
    return ax


def _wrapped(notes: Sequence[str], width: int) -> list[str]:
    """Notes share a line only if both fit on it whole."""
    lines: list[str] = []
    for note in notes:
        if lines and len(lines[-1]) + len(note) < width:
            lines[-1] += f" {note}"
        else:
            lines += textwrap.wrap(note, width, break_on_hyphens=False)
    return lines


def add_ellipse(ax: Axes, centre: np.ndarray, shape: np.ndarray, **look: Any) -> None:
    """The outline of (x - centre)' shape^-1 (x - centre) = 1."""
    squares, axes = np.linalg.eigh(shape)
    width, height = 2 * np.sqrt(squares.clip(0))
    angle = np.degrees(np.arctan2(axes[1, 0], axes[0, 0]))
    ax.add_patch(Ellipse((centre[0], centre[1]), width, height, angle=angle, **look))


def nothing_to_draw(ax: Axes | None, reason: str) -> Axes:
    ax = prepared(ax, 4.0, 1.0)
    ax.text(0.5, 0.5, reason, ha="center", va="center", color=GREY, transform=ax.transAxes)
    ax.set_axis_off()
    return ax


def heat_map(
    ax: Axes, values: np.ndarray, rows: Sequence[str], columns: Sequence[str], limit: float
) -> None:
    """Blue below zero and red above, to `limit`; NaN is blank. Cells with room show their value."""
    image = ax.imshow(
        values, colormaps["RdBu_r"], vmin=-limit, vmax=limit, aspect="auto", interpolation="none"
    )
    name_rows(ax, rows)
    width, height = extent(ax)
    if not is_given(ax):
        width = max(width / 2, width - 72 * text_inches(rows))
    cell = width / len(columns)
    slant: dict[str, Any] = {"rotation": 90} if 72 * text_inches(columns) > 0.9 * cell else {}
    size = min(LABEL_POINTS, 0.9 * cell)
    ax.set_xticks(range(len(columns)), columns, fontsize=size, **slant, **PLAIN)
    ax.tick_params(length=0)
    ax.grid(False)
    ax.spines[:].set_visible(False)
    shrink = min(1.0, 170 / height)
    bar = ax.figure.colorbar(image, ax=ax, shrink=shrink, anchor=(0, 1), fraction=0.05, pad=0.03)
    bar.ax.tick_params(labelsize=_NOTE_POINTS)
    if cell < 25 or height / len(rows) < 9:
        return
    for row, column in np.argwhere(~np.isnan(values)):
        value = values[row, column]
        ax.text(
            column,
            row,
            _cell_text(value, limit),
            ha="center",
            va="center",
            fontsize=_NOTE_POINTS,
            color="white" if abs(value) > 0.6 * limit else "black",
            in_layout=False,
        )


def _cell_text(value: float, limit: float) -> str:
    if 0.05 <= limit < 10:
        return f"{value:z.2f}"
    return f"{value:,.0f}" if 10 <= abs(value) < 1e5 else f"{value:z.2g}"
