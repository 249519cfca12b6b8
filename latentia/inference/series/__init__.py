"""Maximum likelihood and the posterior of a factor model of time series."""
