"""Which plots a page shows, each as an embedded image. pyplot is never touched."""

import base64
import io
import threading
import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.figure import Figure

from latentia.data.table import Table
from latentia.errors import DataError
from latentia.plots.canvas import detached_axes
from latentia.plots.choice import scree
from latentia.plots.cluster_map import clusters
from latentia.plots.counts import count_probabilities, similarity
from latentia.plots.diagnostics import residual_correlations, svi_loss
from latentia.plots.factor_loadings import loading_intervals, loadings
from latentia.plots.item_curves import category_curves, information_curves
from latentia.plots.names import short_names
from latentia.plots.path_drawing import path_diagram
from latentia.plots.row_scores import biplot, scores
from latentia.plots.subsets import SALIENT_LOADING
from latentia.plots.time_course import factor_series, forecast, volatility
from latentia.report.blocks import Block, Paragraph, Picture
from latentia.views import View, Viewable, view_of

_MOST_COLUMNS, _MOST_SALIENT_COLUMNS = 40, 120
_MOST_SCREE_COST, _MOST_GROUPS, _MOST_CURVES = 3e9, 6, 6
_MOST_FORECASTS, _FORECAST_STEPS = 3, 8
_PIXELS_AN_INCH = 88
# Text stays text, so the browser's fonts draw any script. The salt makes a page reproducible.
_STYLE: Any = ["default", {"svg.fonttype": "none", "svg.hashsalt": "latentia"}]
# Styles and warning filters are global while they apply, so reports take turns.
_DRAWING = threading.Lock()


def of_estimates(result: Viewable) -> list[Block]:
    view, blocks = view_of(result), []
    result = _with_scores_kept(view)
    confirmatory = view.measurement and view.measurement.scale_by
    if confirmatory:
        blocks.append(_drawn(path_diagram, result))
    if view.loadings and view.loadings.unit_free.size:
        salient = int((view.loadings.unit_free.abs() >= SALIENT_LOADING).any(axis=1).sum())
        most = min(max(salient, _MOST_COLUMNS), _MOST_SALIENT_COLUMNS)
        options: dict[str, Any] = {
            "max_columns": most,
            "sort": len(view.data.columns) > _MOST_COLUMNS / 2,
        }
        # Those of rotated loadings by maximum likelihood can take long.
        if view.loadings.intervals and (confirmatory or view.sampling):
            blocks.append(_drawn(loading_intervals, result, **options))
        blocks.append(_drawn(loadings, result, **options))
        if view.curves:
            blocks.append(_drawn(category_curves, result))
            for factor in range(min(view.curves.loadings.shape[1], _MOST_CURVES)):
                blocks.append(_drawn(information_curves, result, factor=factor))
        if view.data.items is not None:
            for label, part in list(view.groups.items())[:_MOST_GROUPS]:
                blocks.append(_drawn(information_curves, part, str(label)))
        if view.scores and view.data.rows is not None:
            if view.scores.covariances:
                blocks.append(_drawn(scores, result))
            blocks.append(_drawn(biplot, result))
    elif view.scores and view.scores.own is not None:
        blocks.append(_drawn(scores, result))
    if view.clusters:
        if view.clusters.counts is not None:
            blocks.append(_drawn(count_probabilities, result))
            blocks += [_drawn(similarity, result)] if view.data.rows is not None else []
        if view.clusters.embedding is not None and view.data.rows is not None:
            blocks.append(_drawn(clusters, result, data=view.data.rows))
        blocks.append(_drawn(clusters, result))
    if view.course and view.data.rows is not None:
        blocks += _of_series(view, result)
    return blocks


def _of_series(view: View, result: Viewable) -> list[Block]:
    assert view.course is not None and view.loadings is not None and view.data.rows is not None
    loadings = view.loadings.unit_free
    blocks = [_drawn(factor_series, result)] if loadings.size else []
    if view.course.volatility:
        blocks.append(_drawn(volatility, result))
    # Each factor's strongest column. They share one forecast, which takes a pass over the series.
    columns = loadings.abs().idxmax() if loadings.size else loadings.index
    found = view.course.forecast(view.data.rows, _FORECAST_STEPS, 0)
    kept = _Shown(replace(view, course=view.course._replace(forecast=lambda *_: found)))
    for column in list(dict.fromkeys(columns))[:_MOST_FORECASTS]:
        blocks.append(_drawn(forecast, kept, steps=_FORECAST_STEPS, column=column))
    return blocks


def of_diagnostics(result: Viewable) -> list[Block]:
    view, blocks = view_of(result), []
    n, p = view.data.n_obs, len(view.data.columns)
    if view.implied and n:
        blocks.append(_drawn(residual_correlations, result, max_columns=_MOST_COLUMNS))
    for label, part in list(view.groups.items())[:_MOST_GROUPS]:
        blocks.append(_drawn(residual_correlations, part, str(label), max_columns=_MOST_COLUMNS))
    if len(view.groups) > _MOST_GROUPS:
        text = f"Residuals are drawn for the first {_MOST_GROUPS} of {len(view.groups)} groups."
        blocks.append(Paragraph(text))
    # Eigenvalues say how many factors there are only among columns that are to measure some.
    has_outcomes = view.loadings and len(view.loadings.unit_free) < view.data.n_modelled
    if view.spectrum and n and not has_outcomes:
        cost = p * min(n, p) * (min(n, p) + n * (view.data.moments is None))
        slow = Paragraph("Parallel analysis of so large a table is slow; run lt.plots.scree(fit).")
        too_slow = view.spectrum.parallel is not None and cost > _MOST_SCREE_COST
        blocks.append(slow if too_slow else _drawn(scree, result))
    if view.sampling and view.sampling.losses is not None:
        blocks.append(_drawn(svi_loss, result))
    return blocks


class _Shown(NamedTuple):
    view: View

    def __view__(self) -> View:
        return self.view


def _with_scores_kept(view: View) -> Viewable:
    """Two plots place the same rows, and scoring those can take longer than drawing both."""
    if (part := view.scores) is None:
        return _Shown(view)
    kept: dict[str, np.ndarray] = {}

    def of(rows: Table) -> np.ndarray:
        if rows.fingerprint not in kept:
            kept[rows.fingerprint] = part.of(rows)
        return kept[rows.fingerprint]

    return _Shown(replace(view, scores=part._replace(of=of)))


def _drawn(
    plot: Callable[..., Axes], result: Viewable, group: str = "", **options: object
) -> Block:
    with _DRAWING, matplotlib.style.context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not")
        try:
            ax = plot(result, ax=detached_axes(), **options)
        except DataError as error:
            return Paragraph(f"The {plot.__name__.replace('_', ' ')} plot is left out. {error}")
        if group:
            ax.title.set_text(f"{ax.get_title()}: {short_names([group], 24)[0]}")
        figure, image = ax.figure, io.BytesIO()
        assert isinstance(figure, Figure)
        no_metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        # Left to itself, savefig draws everything once more in order to lay it out.
        figure.set_dpi(72)
        FigureCanvasSVG(figure)
        figure.get_layout_engine().execute(figure)  # type: ignore[union-attr]
        figure.set_layout_engine(None)
        figure.savefig(image, format="svg", metadata=no_metadata)
    width, height = (round(_PIXELS_AN_INCH * side) for side in figure.get_size_inches())
    source = f"data:image/svg+xml;base64,{base64.b64encode(image.getvalue()).decode()}"
    return Picture(source, ax.get_title() or "An empty plot", width, height)
