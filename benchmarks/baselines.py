"""PCA, kernel PCA and spectral clustering beside scikit-learn, in double precision."""

import numpy as np

from benchmarks.harness import Row, describe, measure, speed_row
from benchmarks.workloads import FACTOR_SHAPES, factor_data, mixture_data

COMPONENTS = 10
GAMMA = 1 / 40
LARGE_ROWS, LARGE_RANK = 1_000_000, 300
SPECTRAL_ROWS, NEIGHBOURS = 10_000, 10


def _difference(values, exact):
    return float(np.abs(values / exact - 1).max())


def _our_pca(shape, offset=0):
    from latentia import PCA

    rows = factor_data(*shape).rows
    rows += offset
    return lambda: PCA(COMPONENTS).fit(rows), lambda fit: fit.explained_variance.to_numpy()


def _their_pca(shape, solver, offset=0):
    from sklearn.decomposition import PCA

    rows = factor_data(*shape).rows
    rows += offset
    model = PCA(COMPONENTS, svd_solver=solver, random_state=0)
    return lambda: model.fit(rows), lambda fit: fit.explained_variance_


def pca_tall(shape=FACTOR_SHAPES["PCA-tall"], offset=0):
    """With an `offset`, latentia must shift the rows before it multiplies them."""
    ours, theirs = measure(_our_pca, shape, offset), measure(_their_pca, shape, "auto", offset)
    difference = _difference(ours.answer, theirs.answer)
    data_mib = 8 * shape[0] * shape[1] / 2**20
    return [
        speed_row(
            "PCA-tall, 10 components" + f", with {offset} added to every cell" * bool(offset),
            "scikit-learn PCA",
            ours,
            theirs,
            1 / 1.25,
            f"variances to {difference:.0e}; the data take {data_mib:,.0f} MiB",
            difference < 1e-9 and ours.peak_mib < 2 * data_mib,
            "at most 1.25 times the time, no second copy",
        )
    ]


def pca_wide(shape=FACTOR_SHAPES["FA-wide"]):
    ours, theirs = measure(_our_pca, shape), measure(_their_pca, shape, "auto")
    # The peer's default is randomised and inexact here, so both are held against its full SVD.
    exact = measure(_their_pca, shape, "full", repeats=0).answer
    error, their_error = _difference(ours.answer, exact), _difference(theirs.answer, exact)
    agreement = f"variances off the full SVD's by {error:.0e}; the peer's by {their_error:.0e}"
    what = "PCA of FA-wide, 10 components"
    return [speed_row(what, "scikit-learn PCA", ours, theirs, 1, agreement, error < 1e-9)]


def _kernel_rows(n):
    return factor_data(n, *FACTOR_SHAPES["KPCA"][1:]).rows


def _our_kernel_pca(n, rank=None):
    from latentia import KernelPCA

    rows, model = _kernel_rows(n), KernelPCA(COMPONENTS, gamma=GAMMA, rank=rank)
    return lambda: model.fit(rows), lambda fit: (fit.eigenvalues.to_numpy(), fit.trace_left_out)


def _their_kernel_pca(n, solver):
    from sklearn.decomposition import KernelPCA

    rows = _kernel_rows(n)
    model = KernelPCA(COMPONENTS, kernel="rbf", gamma=GAMMA, eigen_solver=solver, random_state=0)
    return lambda: model.fit(rows), lambda fit: fit.eigenvalues_


def kernel_pca(n=FACTOR_SHAPES["KPCA"][0]):
    ours = measure(_our_kernel_pca, n)
    default = measure(_their_kernel_pca, n, "auto", repeats=0)
    quick = {s: measure(_their_kernel_pca, n, s, repeats=1) for s in ("arpack", "randomized")}
    fastest = min(quick, key=lambda solver: quick[solver].later)
    difference = _difference(ours.answer[0], default.answer)
    agreement = f"eigenvalues to {difference:.0e} of the default solver's"
    return [
        speed_row(
            "KPCA", f"scikit-learn, {name}", ours, theirs, ratio, agreement, difference < 1e-6
        )
        for name, theirs, ratio in [
            (f"fastest solver ({fastest})", quick[fastest], 2),
            ("default solver", default, 30),
        ]
    ]


def _their_nystroem(n):
    from sklearn.decomposition import PCA
    from sklearn.kernel_approximation import Nystroem

    rows = _kernel_rows(n)

    def call():
        nystroem = Nystroem(gamma=GAMMA, n_components=LARGE_RANK, random_state=0)
        features, pca = nystroem.fit_transform(rows), PCA(COMPONENTS)
        pca.fit_transform(features)
        return features, pca

    def digest(result):
        features, pca = result
        return pca.singular_values_**2, 1 - np.einsum("ij,ij->", features, features) / n

    return call, digest


def kernel_pca_large(n=LARGE_ROWS):
    ours = measure(_our_kernel_pca, n, LARGE_RANK, repeats=0)
    quarter = measure(_our_kernel_pca, n // 4, LARGE_RANK, repeats=0)
    theirs = measure(_their_nystroem, n, repeats=0)
    (values, left_out), (their_values, their_left_out) = ours.answer, theirs.answer
    difference, growth = _difference(values, their_values), ours.later / quarter.later
    return [
        Row(
            f"Kernel PCA of {n:,} x 20 at rank {LARGE_RANK}",
            "scikit-learn Nystroem and PCA",
            describe(ours),
            describe(theirs),
            theirs.later / ours.later,
            "under 6 GiB, time linear in n",
            bool(ours.peak_mib < 6 * 1024 and growth < 5 and difference < 0.05),
            f"trace left out {left_out:.2%}, the peer {their_left_out:.2%}; eigenvalues to "
            f"{difference:.0e}; 4 times the rows take {growth:.1f} times as long",
        )
    ]


def _clustered_rows(name, n):
    if name == "two moons":
        from sklearn.datasets import make_moons

        return make_moons(n, noise=0.07, random_state=0)[0]
    return mixture_data(n, 20, 4, 1.0).rows


def _our_spectral(name, n, k, options):
    from latentia import SpectralClustering

    rows, model = _clustered_rows(name, n), SpectralClustering(k, **options)
    return lambda: model.fit(rows), lambda fit: fit.labels.to_numpy()


def _their_spectral(name, n, k, options):
    from sklearn.cluster import SpectralClustering

    if "n_neighbors" in options:  # It counts a row as its own neighbour.
        options = {"affinity": "nearest_neighbors", "n_neighbors": options["n_neighbors"] + 1}
    rows, model = _clustered_rows(name, n), SpectralClustering(k, random_state=0, **options)
    return lambda: model.fit(rows), lambda fit: fit.labels_


def spectral(n=SPECTRAL_ROWS):
    from sklearn.metrics import adjusted_rand_score

    rows = []
    for name, k, options, their_repeats in [
        ("two moons", 2, {"n_neighbors": NEIGHBOURS}, 3),
        ("4 clusters in 20 columns", 4, {"n_neighbors": NEIGHBOURS}, 0),
        ("4 clusters in 20 columns", 4, {"gamma": GAMMA}, 0),
    ]:
        ours = measure(_our_spectral, name, n, k, options)
        theirs = measure(_their_spectral, name, n, k, options, repeats=their_repeats)
        score = adjusted_rand_score(ours.answer, theirs.answer)
        affinity = "RBF" if "gamma" in options else f"{NEIGHBOURS} neighbours"
        what = f"Spectral clustering of {n:,} rows, {name}, {affinity}"
        agreement = f"adjusted Rand index {score:.3f}"
        rows.append(speed_row(what, "scikit-learn", ours, theirs, 1, agreement, score > 0.98))
    return rows


CASES = {
    "pca-tall": pca_tall,
    "pca-tall-shifted": lambda: pca_tall(offset=100),
    "pca-wide": pca_wide,
    "kernel-pca": kernel_pca,
    "kernel-pca-large": kernel_pca_large,
    "spectral": spectral,
}
