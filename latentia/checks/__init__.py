"""Checks on the data, the sampling, the identification and the fit. Each returns findings."""
