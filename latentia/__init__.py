"""Latent Gaussian models for tables.

Names load on first use, so that `latentia --help` and Dask workers do not wait for JAX.
"""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

_HOMES = {
    "DataError": "errors",
    "FitError": "errors",
    "LatentiaWarning": "errors",
    "Moments": "data.moments",
    "load_example": "data.datasets",
    "read_table": "data.files",
    "FactorPriors": "models.factor_priors",
    "MixturePriors": "models.mixture_priors",
    "FactorAnalysis": "_factor",
    "PPCA": "_factor",
    "DiagonalGaussian": "_gaussian",
    "FullGaussian": "_gaussian",
    "SphericalMixture": "_mixture",
    "PCA": "_baselines",
    "KernelPCA": "_baselines",
    "SpectralClustering": "_baselines",
    "adequacy": "analysis.adequacy_fit",
    "compare": "analysis.comparison",
    "load": "analysis.loading",
    "select": "_selection",
}
_MODULES = ("baselines", "models", "plots")

__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(f"latentia.{name}")
    if name in _HOMES:
        return getattr(import_module(f"latentia.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'latentia' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, *_MODULES]
