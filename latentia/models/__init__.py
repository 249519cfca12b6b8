"""Generative NumPyro models and exact Gaussian conditioning, for use in your own code.

Nothing here sets JAX's precision: call `numpyro.enable_x64()` yourself for double precision.
"""

from latentia.models.distributions import PooledLoadings
from latentia.models.factor import factor_model
from latentia.models.gaussian import Gaussian, condition, latent_posterior
from latentia.models.mixture import membership_probabilities, mixture_model

__all__ = [
    "Gaussian",
    "PooledLoadings",
    "condition",
    "factor_model",
    "latent_posterior",
    "membership_probabilities",
    "mixture_model",
]
