"""PCA, kernels, kernel PCA and spectral clustering."""
