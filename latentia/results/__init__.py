"""Frozen fits: their estimates, predictions, ArviZ export and files."""
