"""Results of a factor model of time series."""
