"""Plots of fits, in matplotlib. Each takes `ax=None`, returns its axes and changes no setting."""

from latentia.analysis.plots.choice import comparison, scree
from latentia.analysis.plots.cluster_map import clusters
from latentia.analysis.plots.diagnostics import residual_correlations, svi_loss
from latentia.analysis.plots.factor_loadings import loading_intervals, loadings
from latentia.analysis.plots.row_scores import biplot, scores

__all__ = [
    "biplot",
    "clusters",
    "comparison",
    "loading_intervals",
    "loadings",
    "residual_correlations",
    "scores",
    "scree",
    "svi_loss",
]
