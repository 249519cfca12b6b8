"""Results of mixtures."""
