"""Fit results, and what is done with them: export, diagnosis, comparison, plots, storage."""
