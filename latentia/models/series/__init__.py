"""Factor models of time series: autoregressions, conditioning and the NumPyro model."""
