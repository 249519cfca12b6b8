"""Which plots a page shows, each as an embedded image. pyplot is never touched."""

import base64
import io
import threading
import warnings
from collections.abc import Callable
from typing import Any

import matplotlib.style
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from latentia.errors import DataError
from latentia.plots.canvas import detached_axes
from latentia.plots.choice import scree
from latentia.plots.cluster_map import clusters
from latentia.plots.diagnostics import residual_correlations, svi_loss
from latentia.plots.factor_loadings import loading_intervals, loadings
from latentia.plots.row_scores import biplot, scores
from latentia.report.blocks import Block, Paragraph, Picture
from latentia.results.adequacy import Adequacy
from latentia.results.factor.fit import FactorFit
from latentia.results.mixture.fit import MixtureFit
from latentia.results.pca import PCAFit
from latentia.results.posterior import Posterior
from latentia.results.projection import Projection
from latentia.results.result import Result
from latentia.results.spectral import SpectralFit

_MOST_COLUMNS = 40
_MOST_SCREE_COST = 3e9
_PIXELS_AN_INCH = 88
# Text stays text, so the browser's fonts draw any script. The salt makes a page reproducible.
_STYLE: Any = ["default", {"svg.fonttype": "none", "svg.hashsalt": "latentia"}]
# Styles and warning filters are global while they apply, so reports take turns.
_DRAWING = threading.Lock()


def of_estimates(result: Result) -> list[Block]:
    blocks = []
    if isinstance(result, PCAFit) or (isinstance(result, FactorFit) and result.n_factors):
        options = {"max_columns": _MOST_COLUMNS, "sort": len(result._columns) > _MOST_COLUMNS / 2}
        if isinstance(result, Posterior) or getattr(result, "_errors", None) is not None:
            blocks.append(_drawn(loading_intervals, result, **options))
        blocks.append(_drawn(loadings, result, **options))
        if (result._sample if isinstance(result, PCAFit) else result._data) is not None:
            if isinstance(result, FactorFit):
                blocks.append(_drawn(scores, result))
            blocks.append(_drawn(biplot, result))
    elif isinstance(result, Projection):
        blocks.append(_drawn(scores, result))
    elif isinstance(result, MixtureFit | SpectralFit):
        if isinstance(result, SpectralFit) and result._rows is not None:
            rows = pd.DataFrame(result._rows, columns=result._columns.index)
            blocks.append(_drawn(clusters, result, data=rows))
        blocks.append(_drawn(clusters, result))
    return blocks


def of_diagnostics(result: Result) -> list[Block]:
    blocks = []
    if isinstance(result, FactorFit) and result.n_obs:
        blocks.append(_drawn(residual_correlations, result, max_columns=_MOST_COLUMNS))
        n, p = result.n_obs, len(result._columns)
        cost = p * min(n, p) * (min(n, p) + n * (result._moments is None))
        slow = Paragraph("Parallel analysis of so large a table is slow; run lt.plots.scree(fit).")
        blocks.append(_drawn(scree, result) if cost <= _MOST_SCREE_COST else slow)
    elif isinstance(result, Projection | Adequacy):
        blocks.append(_drawn(scree, result))
    if isinstance(result, Posterior) and result.losses is not None:
        blocks.append(_drawn(svi_loss, result))
    return blocks


def _drawn(plot: Callable[..., Axes], result: Result, **options: Any) -> Block:
    with _DRAWING, matplotlib.style.context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not")
        try:
            ax = plot(result, ax=detached_axes(), **options)
        except DataError as error:
            return Paragraph(f"The {plot.__name__.replace('_', ' ')} plot is left out. {error}")
        figure, image = ax.figure, io.BytesIO()
        assert isinstance(figure, Figure)
        no_metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        figure.savefig(image, format="svg", metadata=no_metadata)
    width, height = (round(_PIXELS_AN_INCH * side) for side in figure.get_size_inches())
    source = f"data:image/svg+xml;base64,{base64.b64encode(image.getvalue()).decode()}"
    return Picture(source, ax.get_title() or "An empty plot", width, height)
