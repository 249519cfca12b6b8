"""Factor models: their structures, observations, priors and NumPyro model."""
