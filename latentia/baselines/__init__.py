"""PCA, kernels and graph spectra as pure JAX functions that compose with `jit` and `vmap`.

They check no data and work in the caller's precision. For tables, use `lt.PCA`, `lt.KernelPCA` and
`lt.SpectralClustering`.
"""

from latentia.baselines.eigen import top_eigenpairs
from latentia.baselines.kernel_pca import kernel_axes
from latentia.baselines.kernels import (
    center_kernel,
    cosine_kernel,
    laplacian_kernel,
    linear_kernel,
    polynomial_kernel,
    rbf_kernel,
)
from latentia.baselines.pca import principal_axes, project, reconstruct
from latentia.baselines.spectral import laplacian_eigenpairs, normalized_affinity

__all__ = [
    "center_kernel",
    "cosine_kernel",
    "kernel_axes",
    "laplacian_eigenpairs",
    "laplacian_kernel",
    "linear_kernel",
    "normalized_affinity",
    "polynomial_kernel",
    "principal_axes",
    "project",
    "rbf_kernel",
    "reconstruct",
    "top_eigenpairs",
]
