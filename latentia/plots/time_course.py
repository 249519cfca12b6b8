"""A series through time: its factors, its volatility, and forecasts with their bands."""

from typing import Literal

import numpy as np
import pandas as pd
from matplotlib import dates
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from scipy.special import ndtri

from latentia.data.keep_codes import takes_keep_codes
from latentia.data.scaling import Scaling
from latentia.data.sources import conform
from latentia.data.table import Data, Label, Table
from latentia.data.times import Timeline
from latentia.errors import DataError, check_count, check_probability, listing
from latentia.plots import canvas, subsets
from latentia.plots.names import short_names
from latentia.views import Course, View, Viewable

_WANTED = "a fit of DynamicFactorAnalysis"
_MOST_FACTORS = 8
_WIDTH = 7.2


@takes_keep_codes
def factor_series(
    fit: Viewable,
    data: Data = None,
    *,
    factors: subsets.Factors | None = None,
    method: Literal["smoothed", "filtered"] = "smoothed",
    prob: float = 0.9,
    ax: Axes | None = None,
    keep_codes: bool = False,
) -> Axes:
    """The factors through time, one above another and on one scale, each with its band.

    Args:
        fit: of `DynamicFactorAnalysis`.
        data: the series (n, p), by default the fit's own.
        factors: names or positions, by default the first 8.
        method: "smoothed" is given all rows, and "filtered" given those so far.
        prob: that a band holds.
        ax: the axes to draw on, by default those of a new figure.
        keep_codes: take numbers that look like codes for missing, such as -99, as values.
    """
    view, part = subsets.part_of(fit, lambda view: view.course, "factor_series", _WANTED)
    check_probability(prob)
    rows, timeline = _series(view, data, "factor_series")
    found = part.latent(rows, method)
    if not len(names := found.mean.columns):
        return canvas.nothing_to_draw(ax, subsets.NO_FACTORS)
    chosen = subsets.chosen_factors(names, factors, _MOST_FACTORS)
    means = found.mean.to_numpy()[timeline.order][:, chosen]
    variances = np.diagonal(found.covariance, 0, 1, 2)[timeline.order][:, chosen]
    reaches = ndtri((1 + prob) / 2) * np.sqrt(variances.clip(0))
    ax = canvas.prepared(ax, _WIDTH, 1.5 + 1.2 * len(chosen))
    times, zero, zeros = _time_axis(ax, timeline), 0.0, []
    for number, (mean, reach) in enumerate(zip(means.T, np.nan_to_num(reaches.T, posinf=0))):
        zero -= (mean + reach).max(initial=2) * bool(number)
        colour = canvas.COLOURS[number % len(canvas.COLOURS)]
        ax.axhline(zero, color=canvas.GREY, linewidth=0.5)
        ax.fill_between(times, zero + mean - reach, zero + mean + reach, fc=(colour, 0.25), lw=0)
        ax.plot(times, zero + mean, color=colour, linewidth=0.9)
        zeros.append(zero)
        zero += (mean - reach).min(initial=-2) - 0.5
    all_names = short_names(names)
    ax.set_yticks(zeros, [all_names[k] for k in chosen], **canvas.PLAIN)
    ax.set_yticks(np.add.outer(zeros, [-2, -1, 1, 2]).ravel(), minor=True)
    notes = [
        f"Bands hold {100 * prob:g}%.",
        "Grey lines are at 0, and ticks at 1 and 2 sd from it.",
    ]
    notes += [f"Showing {len(chosen)} of {len(names)} factors."] * (len(chosen) < len(names))
    return canvas.titled(ax, f"{method.capitalize()} factors", notes, _WIDTH)


@takes_keep_codes
def forecast(
    fit: Viewable,
    data: Data = None,
    *,
    steps: int = 8,
    column: Label | None = None,
    history: int | None = None,
    prob: float = 0.9,
    seed: int = 0,
    ax: Axes | None = None,
    keep_codes: bool = False,
) -> Axes:
    """One column's last values, and its forecast with central bands.

    Args:
        fit: of `DynamicFactorAnalysis`.
        data: the series so far (n, p), by default the fit's own.
        steps: how many periods ahead.
        column: its label, by default the first.
        history: how many past rows to show, by default five times `steps` and at least 40.
        prob: that the outer band holds. The inner one holds half, if that is less.
        seed: of the futures drawn, where the bands come from those.
        ax: the axes to draw on, by default those of a new figure.
        keep_codes: take numbers that look like codes for missing, such as -99, as values.
    """
    view, part = subsets.part_of(fit, lambda view: view.course, "forecast", _WANTED)
    check_probability(prob)
    columns, steps = view.data.columns, check_count("steps", steps)
    shown = max(40, 5 * steps) if history is None else check_count("history", history)
    if (place := 0 if column is None else columns.find(column)) is None:
        raise ValueError(f"There is no column {column!r}. The fit has {listing(columns.labels)}.")
    rows, timeline = _series(view, data, "forecast")
    found = part.forecast(rows, steps, seed)

    def of_column(cells: pd.DataFrame | np.ndarray) -> np.ndarray:
        return Scaling.of(columns).unscaled(np.asarray(cells))[:, place]

    ax = canvas.prepared(ax, _WIDTH, 3.2)
    times = _time_axis(ax, timeline, steps)
    past, future = times[:-steps][-shown:], times[-steps:]
    values = of_column(rows.values[timeline.order][-shown:])
    ax.plot(past, values, ".-", color=canvas.GREY, linewidth=0.9, markersize=3)
    handles, names = [Line2D([], [], color=canvas.BLUE)], ["Mean"]
    for own, alpha in [(prob, 0.2), (0.5, 0.35)][: 1 + (prob > 0.5)]:
        (lower, upper), colour = map(of_column, found.interval(own)), (canvas.BLUE, alpha)
        if steps > 1:
            ax.fill_between(future, lower, upper, facecolor=colour, linewidth=0)
        else:
            ax.vlines(future, lower, upper, color=[colour], linewidth=8)
        handles.append(Patch(facecolor=colour))  # type: ignore[arg-type]
        names.append(f"{100 * own:g}%")
    ax.plot(future, of_column(found.mean), ".-", color=canvas.BLUE, markersize=3)
    ax.margins(x=0.02)
    canvas.add_legend(ax, handles, names)
    name = short_names(columns.index)[place]
    canvas.name_axes(ax, ax.get_xlabel(), name)
    doubt = "include" if view.sampling else "leave out"
    notes = [f"The bands {doubt} the uncertainty of the parameters."]
    return canvas.titled(ax, f"Forecast of {name}", notes, _WIDTH)


@takes_keep_codes
def volatility(
    fit: Viewable, data: Data = None, *, ax: Axes | None = None, keep_codes: bool = False
) -> Axes:
    """Each period's standard deviations, given the rows before it, over their long-run values.

    Args:
        fit: of `DynamicFactorAnalysis` with `volatility=True`.
        data: the series (n, p), by default the fit's own.
        ax: the axes to draw on, by default those of a new figure.
        keep_codes: take numbers that look like codes for missing, such as -99, as values.
    """

    def pick(view: View) -> Course | None:
        return view.course if view.course and view.course.volatility else None

    view, part = subsets.part_of(fit, pick, "volatility", f"{_WANTED} with volatility=True")
    assert part.volatility is not None
    rows, timeline = _series(view, data, "volatility")
    ax = canvas.prepared(ax, _WIDTH, 2.8)
    sizes = np.sqrt(part.volatility(rows).to_numpy()[timeline.order])
    ax.axhline(1, color=canvas.GREY, linewidth=0.5)
    ax.plot(_time_axis(ax, timeline), sizes, color=canvas.BLUE, linewidth=0.9)
    ax.set_ylim(bottom=0)
    canvas.name_axes(ax, ax.get_xlabel(), "Root of the scale")
    notes = ["It multiplies every column's long-run standard deviation."]
    return canvas.titled(ax, "Volatility", notes, _WIDTH)


def _series(view: View, data: Data, plot: str) -> tuple[Table, Timeline]:
    rows = view.data.rows if data is None else conform(data, view.data.columns, f"plots.{plot}")
    if rows is None:
        raise DataError(
            f"plots.{plot} needs the series, and this fit holds none. Pass it as data, or give a "
            "saved fit its own back with lt.load(path, rows=X)."
        )
    return rows, Timeline.of(rows.index)


def _time_axis(ax: Axes, timeline: Timeline, steps: int = 0) -> np.ndarray:
    """Label the x axis, and give the places on it of the rows in order and of `steps` more."""
    times = timeline.times.append(timeline.following(steps)) if steps else timeline.times
    name = "" if timeline.times.name is None else short_names([timeline.times.name])[0]
    if isinstance(times, pd.PeriodIndex):
        times = times.to_timestamp()
    if isinstance(times, pd.DatetimeIndex):
        locator = dates.AutoDateLocator(maxticks=9)
        ax.xaxis.set(major_locator=locator, major_formatter=dates.ConciseDateFormatter(locator))
        places, name = times.tz_localize(None).to_numpy(), ""
    elif isinstance(times, pd.TimedeltaIndex):
        places, name = times.total_seconds().to_numpy(), "Seconds"
    elif (
        times.dtype.kind in "iuf" and (timeline.step or not steps) and times.is_monotonic_increasing
    ):
        places, name = times.to_numpy(), name or "Period"
    else:
        places = np.append(np.sort(timeline.positions), len(timeline) + np.arange(steps))
        name = "Period"
    ax.margins(x=0)
    canvas.name_axes(ax, name)
    return places
