"""Polychoric correlations, and the engines that fit ordinal items."""
