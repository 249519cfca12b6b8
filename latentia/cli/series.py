"""`latentia factor --lags`: the file as a dated series, its fit, and its forecast."""

from argparse import Namespace
from collections.abc import Callable
from typing import Any

import pandas as pd

import latentia as lt
from latentia.api.selection import Selection
from latentia.api.series_counting import DEFAULT_ORDERS
from latentia.cli.inputs import Input
from latentia.cli.usage import given
from latentia.data.files.dates import times_in
from latentia.errors import listing, warn
from latentia.results.series.fit import SeriesFit
from latentia.views import format_number

_PROB = 0.9


def dated(args: Namespace, frame: pd.DataFrame) -> pd.DataFrame:
    """With its times as its index; or, if it has none, with its rows numbered from 1."""
    if (times := times_in(frame.index, args.date_format)) is not None:
        return frame.set_axis(times)
    if frame.index.inferred_type != "integer":
        warn(
            f"The row labels, such as {listing(frame.index[:1])}, are not read as times, so the "
            "rows are taken as consecutive, from the first line down. If they are dates, say how "
            "they are written with --date-format."
        )
    return frame.set_axis(pd.RangeIndex(1, len(frame) + 1, name="period"))


def fitted(
    args: Namespace, series: pd.DataFrame, count: object, fit: Callable[..., Any], **options: Any
) -> tuple[SeriesFit, Selection | None]:
    """`fit` takes a model and the series. What is not given as a number is chosen first."""
    lags = (0 if args.volatility else 1) if args.lags is None else args.lags
    noise_lags = ("auto" if lags == "auto" else 0) if args.noise_lags is None else args.noise_lags
    options |= given(args, "volatility")
    orders: dict[str, Any] = {"lags": lags, "noise_lags": noise_lags}
    if isinstance(count, int) and all(isinstance(order, int) for order in orders.values()):
        return fit(lt.DynamicFactorAnalysis(count, **orders, **options), series), None
    counts = [count] if isinstance(count, int) else count if isinstance(count, range) else None
    asked = {name: order for name, order in orders.items() if order != "auto"} | given(args, "goal")
    selection = lt.select(
        lt.DynamicFactorAnalysis, series, counts, seed=args.seed, **asked, **options
    )
    best = selection.fits[selection.best]
    if args.method == "ml" and not args.max_iter:
        return best, selection
    orders = {name: getattr(best, name) for name in DEFAULT_ORDERS}
    return fit(lt.DynamicFactorAnalysis(selection.best, **orders, **options), series), selection


def scores(
    args: Namespace, fit: SeriesFit, series: pd.DataFrame, rows: pd.DataFrame
) -> pd.DataFrame:
    """Labelled like the file's own `rows`."""
    table = fit.transform(series, args.score_method or "smoothed")
    if args.volatility:
        table["volatility"] = fit.volatility(series)
    return table.set_axis(rows.index)


def forecast(
    args: Namespace, fit: SeriesFit, series: pd.DataFrame, data: Input
) -> tuple[str, dict[str, object]]:
    """In the file's own units: as text, and for JSON."""
    found = fit.forecast(series, args.forecast, seed=args.seed)
    mean, lower, upper = map(data.unscaled, (found.mean, *found.interval(_PROB)))
    times = mean.index.astype(str)
    middle, low, high = (part.set_axis(times).T.map(format_number) for part in (mean, lower, upper))
    table = (middle + " [" + low + ", " + high + "]").rename_axis(columns=None)
    values = {"times": times, "prob": _PROB, "mean": mean, "lower": lower, "upper": upper}
    return f"Forecast: mean [{_PROB:.0%} interval]\n{table.to_string()}", {"forecast": values}
