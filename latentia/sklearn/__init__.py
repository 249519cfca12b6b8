"""scikit-learn estimators over latentia's models. Each keeps the whole fit in `result_`."""

from importlib import import_module

try:
    import_module("sklearn.base")
except ImportError as error:
    raise ImportError(
        "latentia.sklearn needs scikit-learn: pip install 'latentia[sklearn]'"
    ) from error

from latentia.sklearn.baselines import PCA, KernelPCA, SpectralClustering
from latentia.sklearn.factors import PPCA, FactorAnalysis
from latentia.sklearn.mixtures import GaussianMixture, SphericalMixture

__all__ = [
    "PCA",
    "PPCA",
    "FactorAnalysis",
    "GaussianMixture",
    "KernelPCA",
    "SpectralClustering",
    "SphericalMixture",
]
