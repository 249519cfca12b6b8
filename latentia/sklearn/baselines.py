"""PCA, kernel PCA and spectral clustering as scikit-learn estimators."""

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass
from functools import partial
from numbers import Integral
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import linalg, sparse
from sklearn import cluster, decomposition
from sklearn.base import ClusterMixin
from sklearn.exceptions import NotFittedError
from sklearn.metrics import pairwise_distances_argmin, pairwise_kernels
from sklearn.metrics.pairwise import kernel_metrics
from sklearn.utils import Tags
from sklearn.utils.validation import check_array, check_is_fitted

from latentia.data.weights import checked_weights
from latentia.errors import DataError, check_choice, check_count, collected_warnings, warn
from latentia.linalg.eigen import signs
from latentia.linalg.lowrank import condition_rows
from latentia.sklearn.base import Estimator, RandomState, Rows, Transformer, Weighted

if TYPE_CHECKING:
    from latentia.baselines.solvers import kernel_pca, pca
    from latentia.results.kernel_pca import KernelPCAFit
    from latentia.results.pca import PCAFit
    from latentia.results.spectral import SpectralFit

# scikit-learn's names for the solvers.
_SVD_SOLVERS = {"full": "svd", "covariance_eigh": "covariance", "arpack": "randomized"}
_EIGEN_SOLVERS = {"arpack": "iterative", "randomized": "iterative"}
# The kernels that latentia computes itself, and their parameters.
_KERNELS = {
    "linear": (),
    "rbf": ("gamma",),
    "laplacian": ("gamma",),
    "poly": ("gamma", "degree", "coef0"),
    "precomputed": (),
}
_ZERO_EIGENVALUE = 1e-12  # as a share of the largest; scikit-learn's limit


@dataclass(eq=False, repr=False)
class PCA(Transformer, Weighted["PCAFit"]):
    """scikit-learn's `PCA`, fitted by `lt.PCA`, whose `scale` and `solver` it also takes.

    Args:
        n_components, copy, whiten, svd_solver, tol, iterated_power, n_oversamples,
            power_iteration_normalizer, random_state: scikit-learn's.
        keep_codes: take numbers that look like codes for missing, such as -99, as values.
        scale, solver: as for `lt.PCA`.
        keep_rows: keep the training rows in a pickle.
    """

    _model_name = "PCA"
    _estimates = (
        "components",
        "explained_variance",
        "explained_variance_ratio",
        "singular_values",
        "mean",
    )
    _aliases = (("svd_solver", "solver"),)
    _unused = ("tol", "iterated_power", "n_oversamples", "power_iteration_normalizer")

    n_components: int | float | Literal["mle"] | None = None
    _: KW_ONLY
    copy: bool = True  # the rows are never changed
    whiten: bool = False
    svd_solver: str = "auto"
    tol: float = 0.0
    iterated_power: int | str = "auto"
    n_oversamples: int = 10
    power_iteration_normalizer: str = "auto"
    random_state: RandomState = None
    keep_codes: bool = False
    scale: bool = False
    solver: "pca.Solver" = "auto"
    keep_rows: bool = False

    def transform(self, X: ArrayLike) -> np.ndarray:
        """Scores (n, k) of rows X (n, p)."""
        scores = self._per_row("transform", X)[:, : self._n_fitted]
        if not len(spare := self.components_[self._n_fitted :]):
            return scores
        along = np.asarray(self._validated(X, reset=False) @ spare.T) - self.mean_ @ spare.T
        return np.hstack([scores, along * (not self.whiten)])

    def inverse_transform(self, X: ArrayLike) -> np.ndarray:
        """Rows (n, p) from their scores X (n, k)."""
        check_is_fitted(self)
        scores, along = np.split(check_array(X), [self._n_fitted], axis=1)
        scores = np.pad(scores, [(0, 0), (0, self.result_.n_components - self._n_fitted)])
        rows = np.array(self.result_.inverse_transform(scores))
        return rows + along @ self.components_[self._n_fitted :] * (not self.whiten)

    @property
    def n_components_(self) -> int:
        """k, the number of components that were kept."""
        return len(self.components_)

    @property
    def _n_features_out(self) -> int:
        return self.n_components_

    @property
    def n_samples_(self) -> float:
        """n, the number of training rows, or their total weight."""
        return self.result_.n_obs

    @property
    def noise_variance_(self) -> float:
        """The mean variance of the components that were left out."""
        fit = self.result_
        left = min(fit.n_obs, len(fit.mean)) - self.n_components_
        share = max(1 - fit.explained_variance_ratio.sum(), 0)
        total = fit.explained_variance.iloc[0] / fit.explained_variance_ratio.iloc[0]
        return float(share * total / left) if left > 0 else 0.0

    def get_covariance(self) -> np.ndarray:
        """(p, p), of the probabilistic PCA that has these components and `noise_variance_`."""
        loadings, noise = self._as_factors()
        return loadings @ loadings.T + np.diag(noise)

    def get_precision(self) -> np.ndarray:
        """The inverse of `get_covariance()`."""
        return np.linalg.inv(self.get_covariance())

    def score_samples(self, X: ArrayLike) -> np.ndarray:
        """The log density (n,) of rows X (n, p) under `get_covariance()`."""
        loadings, noise = self._as_factors()
        rows = self._validated(X, reset=False)
        centred = np.asarray(rows - self.result_.mean.to_numpy())
        if not noise.all():  # any noise below the least variance gives the same covariance
            if self.n_components_ < len(noise) or not self.explained_variance_.all():
                raise DataError(
                    "The components leave no noise, so there is no density. Keep fewer."
                )
            variances = self.explained_variance_ ** (2 if self.whiten else 1)
            scales, floor = self.result_.scales.to_numpy(), variances.min() / 2
            loadings = scales[:, None] * self.components_.T * np.sqrt(variances - floor)
            noise = floor * scales**2
        found = condition_rows(centred, None, loadings, noise)
        return -np.asarray(found.constants + found.distances) / 2

    def score(self, X: ArrayLike, y: object = None) -> float:
        """The mean log density of rows X (n, p). `y` is ignored."""
        return float(self.score_samples(X).mean())

    def _as_factors(self) -> tuple[np.ndarray, np.ndarray]:
        check_is_fitted(self)
        fit, noise = self.result_, self.noise_variance_
        lengths, scales = np.sqrt((fit.explained_variance - noise).clip(0)), fit.scales.to_numpy()
        if self.whiten:  # scikit-learn then stretches each component by its standard deviation
            lengths *= np.sqrt(fit.explained_variance)
        return scales[:, None] * (fit.components.T * lengths).to_numpy(), noise * scales**2

    def _fit(self, rows: Rows, **options: Any) -> "PCAFit":
        self._warn_of_unused()
        count: Any = self.n_components
        solver = self._options()["solver"]
        (n, p), weights = rows.shape, options.get("weights")
        counts = np.ones(n) if weights is None else checked_weights(weights, pd.RangeIndex(n))
        n_obs, n_distinct = round(counts.sum()), np.count_nonzero(counts)
        if count == "mle":
            if options or self.scale:
                raise ValueError("n_components='mle' takes neither sample_weight nor scale.")
            count = max(1, decomposition.PCA("mle").fit(rows).n_components_)
        elif count is None and (solver in ("arpack", "randomized") or sparse.issparse(rows)):
            is_arpack = solver == "arpack" or (solver == "auto" and sparse.issparse(rows))
            count = min(n_obs, p) - is_arpack
        # n centred rows span n - 1 directions, but scikit-learn gives n, the last with no variance.
        wanted = min(n_obs, p) if count is None else count
        is_short = isinstance(wanted, Integral) and 1 < n_distinct <= int(wanted) <= min(n_obs, p)
        is_wide = isinstance(wanted, Integral) and n_obs <= p
        self._padded_count = int(wanted) if (is_short or is_wide) and not self.scale else None
        count = n_distinct - 1 if is_short and not self.scale else count
        model = self._model(n_components=count, solver=_SVD_SOLVERS.get(solver, solver))
        return model.fit(rows, seed=self._fit_seed(), **options)

    def _finish(self, rows: Rows) -> None:
        axes = self.result_.components.to_numpy()
        self._n_fitted = len(axes)
        if self._padded_count is None:
            return
        self._n_fitted = int(np.count_nonzero(self.explained_variance_))
        axes, extra = axes[: self._n_fitted], self._padded_count - self._n_fitted
        spare = np.linalg.qr(np.hstack([axes.T, np.eye(axes.shape[1], extra)]))[0][:, len(axes) :]
        self.components_ = np.vstack([axes, (spare * signs(spare)).T])
        for name in ("explained_variance_", "explained_variance_ratio_", "singular_values_"):
            setattr(self, name, np.pad(getattr(self, name)[: len(axes)], (0, extra)))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


@dataclass(eq=False, repr=False)
class KernelPCA(Transformer, Estimator["KernelPCAFit"]):
    """scikit-learn's `KernelPCA`, fitted by `lt.KernelPCA`, with its `solver` and `rank` too.

    As in scikit-learn, a function as `kernel` takes two rows and returns a number.

    Args:
        n_components, kernel, gamma, degree, coef0, kernel_params, alpha, fit_inverse_transform,
            eigen_solver, tol, max_iter, iterated_power, remove_zero_eig, random_state, copy_X,
            n_jobs: scikit-learn's.
        keep_codes: take numbers that look like codes for missing, such as -99, as values.
        solver, rank, tolerance: as for `lt.KernelPCA`.
    """

    _model_name = "KernelPCA"
    _aliases = (("eigen_solver", "solver"), ("tol", "tolerance"))
    _unused = ("iterated_power",)

    n_components: int | None = None
    _: KW_ONLY
    kernel: str | Callable[..., float] = "linear"
    gamma: float | None = None
    degree: float = 3
    coef0: float = 1
    kernel_params: Mapping[str, object] | None = None
    alpha: float = 1.0
    fit_inverse_transform: bool = False
    eigen_solver: str = "auto"
    tol: float = 0
    max_iter: int | None = None
    iterated_power: int | str = "auto"
    remove_zero_eig: bool = False
    random_state: RandomState = None
    keep_codes: bool = False
    copy_X: bool = True  # the rows are always copied
    n_jobs: int | None = None
    solver: "kernel_pca.Solver" = "auto"
    rank: int | None = None
    tolerance: float | None = None

    @property
    def eigenvalues_(self) -> np.ndarray:
        """(k,), of the centred kernel."""
        return self.result_.eigenvalues.to_numpy()

    @property
    def eigenvectors_(self) -> np.ndarray:
        """(n, k), of the centred kernel; zero where the eigenvalue is."""
        fit = self.result_
        return (fit.scores / np.sqrt(fit.eigenvalues.replace(0, np.inf))).to_numpy()

    def inverse_transform(self, X: ArrayLike) -> np.ndarray:
        """Rows (n, p) from their scores X (n, k), by kernel ridge regression with `alpha`."""
        check_is_fitted(self)
        if not self.fit_inverse_transform:
            raise NotFittedError(
                "inverse_transform needs fit_inverse_transform=True. For latentia's own "
                "pre-images, use result_.inverse_transform."
            )
        return self._kernel_function(check_array(X), self.X_transformed_fit_) @ self.dual_coef_

    @property
    def _n_features_out(self) -> int:
        return self.result_.n_components

    @property
    def _kernel_options(self) -> dict[str, Any]:
        if callable(self.kernel):
            return dict(self.kernel_params or {})
        return {"gamma": self.gamma_, "degree": self.degree, "coef0": self.coef0}

    @property
    def _kernel_function(self) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
        options = {"metric": self.kernel, "filter_params": True, "n_jobs": self.n_jobs}
        return partial(pairwise_kernels, **options, **self._kernel_options)

    def _options(self) -> dict[str, Any]:
        options = super()._options() | dict.fromkeys(_KERNELS["poly"])
        solver = _EIGEN_SOLVERS.get(str(options["solver"]), options["solver"])
        options |= {"solver": solver, "tolerance": options["tolerance"] or None}
        if self.eigen_solver == "dense":
            options |= {"tolerance": None, "max_iter": None}
        if not callable(self.kernel):
            check_choice("kernel", self.kernel, (*kernel_metrics(), "precomputed"))
            is_fractional = self.kernel == "poly" and not isinstance(self.degree, Integral)
            if self.kernel in _KERNELS and not is_fractional:
                return options | {
                    name: self._kernel_options[name] for name in _KERNELS[self.kernel]
                }
        return options | {"kernel": self._kernel_function}

    def _fit(self, rows: Rows, **options: Any) -> "KernelPCAFit":
        self._warn_of_unused()
        if self.fit_inverse_transform and self.kernel == "precomputed":
            raise ValueError("A precomputed kernel has no rows for fit_inverse_transform to give.")
        (n, p), seed = rows.shape, self._fit_seed()
        self.gamma_ = 1 / p if self.gamma is None else self.gamma
        if self.n_components is None:
            count = min(n - 1, p if self.kernel == "linear" else n, self.rank or n)
        else:
            count = min(check_count("n_components", self.n_components), n)
        with collected_warnings() as messages:
            fit = self._model(n_components=count).fit(rows, seed=seed)
        positive = int((fit.eigenvalues > _ZERO_EIGENVALUE * fit.eigenvalues.max()).sum())
        if positive < count and (self.n_components is None or self.remove_zero_eig):
            return self._model(n_components=positive).fit(rows, seed=seed)
        for message in messages:
            warn(message)
        return fit

    def _finish(self, rows: Rows) -> None:
        self.X_fit_ = np.array(rows)
        if self.fit_inverse_transform:
            scores = self.X_transformed_fit_ = self.result_.scores.to_numpy()
            ridged = self._kernel_function(scores, scores) + self.alpha * np.eye(len(scores))
            self.dual_coef_ = linalg.solve(ridged, self.X_fit_, assume_a="sym")

    def _validated(self, X: ArrayLike, **options: object) -> Rows:
        return _dense(super()._validated(X, **options))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.pairwise = self.kernel == "precomputed"
        return tags


@dataclass(eq=False, repr=False)
class SpectralClustering(ClusterMixin, Estimator["SpectralFit"]):
    """scikit-learn's `SpectralClustering`, which can also place new rows.

    `lt.SpectralClustering` scales each row's embedding to unit length, and scikit-learn does not,
    so they can split one graph differently. `labels_` are therefore scikit-learn's own, and
    `result_` is latentia's fit of the same graph. With `affinity="auto"`, latentia alone chooses
    the graph and the labels.

    Args:
        n_clusters, eigen_solver, n_components, random_state, n_init, gamma, affinity, n_neighbors,
            eigen_tol, assign_labels, degree, coef0, kernel_params, n_jobs, verbose: scikit-learn's.
        keep_codes: take numbers that look like codes for missing, such as -99, as values.
    """

    _model_name = "SpectralClustering"
    _estimates = ("embedding", "eigenvalues")
    _unused = ("eigen_solver", "n_components", "n_init", "eigen_tol", "assign_labels", "n_jobs")

    n_clusters: int = 8
    _: KW_ONLY
    eigen_solver: str | None = None
    n_components: int | None = None
    random_state: RandomState = None
    keep_codes: bool = False
    n_init: int = 10
    gamma: float | None = 1.0  # for "rbf", None takes it from the data
    affinity: str | Callable[..., float] = "rbf"
    n_neighbors: int = 10
    eigen_tol: float | str = "auto"
    assign_labels: str = "kmeans"
    degree: float = 3
    coef0: float = 1
    kernel_params: Mapping[str, object] | None = None
    n_jobs: int | None = None
    verbose: bool = False

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Clusters (n,) for new rows X (n, p): those of the nearest training rows.

        With `affinity="auto"` they are placed in the embedding instead. If the affinities were
        precomputed, X holds those to the training rows.
        """
        check_is_fitted(self)
        if self.affinity == "auto":
            return self._per_row("predict", X)
        rows = self._validated(X, reset=False)
        if self.affinity == "precomputed":
            return self.labels_[np.asarray(_dense(rows)).argmax(axis=1)]
        if self.affinity == "precomputed_nearest_neighbors":
            raise ValueError("predict needs rows or affinities, not precomputed distances.")
        return self.labels_[pairwise_distances_argmin(_dense(rows), self._training_rows)]

    def _fit(self, rows: Rows, **options: Any) -> "SpectralFit":
        graph: dict[str, object] = {"gamma": None, "n_neighbors": None}
        if self.affinity == "auto":
            self._warn_of_unused()
            graph |= {name: getattr(self, name) for name in self._given(*graph)}
            fit = self._model(**graph).fit(_dense(rows), seed=self._fit_seed())
            self.labels_ = fit.labels.to_numpy()
            return fit
        # scikit-learn writes into the kernel's parameters.
        peer = self._peer(cluster.SpectralClustering, kernel_params=dict(self.kernel_params or {}))
        if self.affinity == "rbf":
            fit = self._model(n_neighbors=None).fit(_dense(rows), seed=self._fit_seed())
            peer.set_params(gamma=fit.gamma)
        self.labels_, self.affinity_matrix_ = peer.fit_predict(rows), peer.affinity_matrix_
        if not self.__sklearn_tags__().input_tags.pairwise:
            self._training_rows = np.array(_dense(rows))
        if self.affinity == "rbf":
            return fit
        if self.affinity == "nearest_neighbors":  # scikit-learn counts a row as its own neighbour
            graph["n_neighbors"] = max(1, self.n_neighbors - 1)
        else:
            graph["affinity"], rows = "precomputed", np.array(_dense(self.affinity_matrix_))
            np.fill_diagonal(rows, 0.0)
        return self._model(**graph).fit(_dense(rows), seed=self._fit_seed())

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.pairwise = self.affinity in ("precomputed", "precomputed_nearest_neighbors")
        return tags


def _dense(rows: Any) -> Rows:
    return rows.toarray() if sparse.issparse(rows) else rows
