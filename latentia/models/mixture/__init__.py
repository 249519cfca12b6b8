"""Mixtures: their covariances, priors and NumPyro model."""
