"""Plots of fits, in matplotlib. A plot takes `ax=None`, returns its axes and changes no setting."""

from latentia.plots.choice import comparison, scree
from latentia.plots.cluster_map import clusters
from latentia.plots.counts import count_probabilities, similarity
from latentia.plots.diagnostics import residual_correlations, svi_loss
from latentia.plots.factor_loadings import loading_intervals, loadings
from latentia.plots.item_curves import category_curves, information_curves
from latentia.plots.palette import colours
from latentia.plots.path_drawing import path_diagram
from latentia.plots.row_scores import biplot, scores
from latentia.plots.time_course import factor_series, forecast, volatility

__all__ = [
    "biplot",
    "category_curves",
    "clusters",
    "colours",
    "comparison",
    "count_probabilities",
    "factor_series",
    "forecast",
    "information_curves",
    "loading_intervals",
    "loadings",
    "path_diagram",
    "residual_correlations",
    "scores",
    "scree",
    "similarity",
    "svi_loss",
    "volatility",
]
