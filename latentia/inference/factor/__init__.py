"""Fitting factor analysis, probabilistic PCA and confirmatory models."""
