"""Results of factor models."""
