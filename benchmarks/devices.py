"""Does a GPU help? Each job that reaches JAX, on the GPU and on the same machine's processor.

Run `python -m benchmarks.devices [job ...]` where JAX has a GPU.
"""

import os
import sys
from functools import partial
from importlib.metadata import version

import numpy as np

from benchmarks.harness import describe, measure
from benchmarks.workloads import FACTOR_SHAPES, factor_data, gaps_data, mixture_data
from latentia.runtime import core_count

_MEDIUM = FACTOR_SHAPES["FA-medium"]
_EXACT, _SAMPLED = 1e-6, 0.05  # the relative difference of answers that still agree


def _variances(fit):
    return np.asarray(fit.noise_variances)


def _posterior(lt, rows, n_factors=5, ordinal=False, **options):
    model = lt.FactorAnalysis(n_factors, ordinal=ordinal)
    return lambda: model.fit_mcmc(rows, **options), _variances


def _svi(lt):
    rows = gaps_data(25_000)
    return lambda: lt.FactorAnalysis(5).fit_svi(rows), _variances


def _items(lt):
    return _posterior(lt, np.digitize(factor_data(*_MEDIUM).rows, [-1, -0.3, 0.3, 1]), ordinal=True)


def _mixture(lt):
    rows, model = mixture_data(2_000, 10, 4, 2.0).rows, lt.SphericalMixture(4)
    return lambda: model.fit_mcmc(rows, sampler="nuts"), lambda fit: np.sort(fit.weights)


def _pca(lt):
    rows = factor_data(*FACTOR_SHAPES["PCA-tall"]).rows
    return lambda: lt.PCA(10).fit(rows), lambda fit: fit.explained_variance.to_numpy()


def _kernel_pca(lt, n, rank=None):
    rows, model = factor_data(n, 20, 3).rows, lt.KernelPCA(10, gamma=1 / 40, rank=rank)
    return lambda: model.fit(rows), lambda fit: fit.eigenvalues.to_numpy()


def _spectral(lt):
    rows, model = mixture_data(10_000, 20, 4, 1.0).rows, lt.SpectralClustering(4, gamma=1 / 40)
    return lambda: model.fit(rows), lambda fit: np.sort(np.bincount(fit.labels))


JOBS = {
    "kernel-pca": ("KPCA", _EXACT, partial(_kernel_pca, n=10_000)),
    "kernel-pca-large": (
        "Kernel PCA of 250,000 x 20 at rank 300",
        _EXACT,
        partial(_kernel_pca, n=250_000, rank=300),
    ),
    "spectral": ("Spectral clustering of 10,000 x 20, RBF", _EXACT, _spectral),
    "pca": ("PCA-tall", _EXACT, _pca),
    "gibbs": (
        "The default posterior of 2,500 x 100, with 10 factors",
        _SAMPLED,
        lambda lt: _posterior(lt, factor_data(2_500, 100, 10).rows, 10),
    ),
    "items": ("The default posterior of FA-medium as five-point items", _SAMPLED, _items),
    "nuts": (
        "NUTS on FA-medium",
        _SAMPLED,
        lambda lt: _posterior(lt, factor_data(*_MEDIUM).rows, sampler="nuts"),
    ),
    "nuts-mixture": ("NUTS on MIX-small", _SAMPLED, _mixture),
    "svi": ("The default fit_svi on GAPS-tall", _SAMPLED, _svi),
}


def _on(platforms, name):
    os.environ["JAX_PLATFORMS"] = platforms
    import latentia

    return JOBS[name][2](latentia)


def _card():
    import jax

    return lambda: jax.devices("gpu")[0].device_kind, str


def case(name):
    what, tolerance, _ = JOBS[name]
    gpu, cpu = (measure(_on, platforms, name, repeats=1) for platforms in ("cuda,cpu", "cpu"))
    difference = float(np.abs(gpu.answer / cpu.answer - 1).max())
    if not difference < tolerance:
        raise ValueError(f"The two devices' answers differ by {difference:.0e}.")
    times = (describe(timing._replace(peak_mib=None)) for timing in (gpu, cpu))
    ratios = (f"{ratio:.2g}x" for ratio in (cpu.first / gpu.first, cpu.later / gpu.later))
    return what, *times, *ratios, f"{difference:.0e}"


def main(names):
    packages = ", ".join(f"{name} {version(name)}" for name in ("jax", "numpyro", "numpy"))
    print(f"One {measure(_card, repeats=0).answer} and {core_count()} cores; {packages}.")
    print("Job | With the GPU | Without | First call | Later call | Answers differ by")
    for name in names or JOBS:
        print(*case(name), sep=" | ", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
