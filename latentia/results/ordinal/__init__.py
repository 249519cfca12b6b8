"""Fits of factor models to ordinal items."""
