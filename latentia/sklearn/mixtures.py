"""The mixtures as scikit-learn estimators."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn import mixture
from sklearn.base import DensityMixin
from sklearn.utils.validation import check_is_fitted

import latentia as lt
from latentia.data.sources import in_memory
from latentia.errors import check_choice, check_count, collected_warnings, listing, warn
from latentia.models.mixture.shapes import CovarianceName
from latentia.models.tails import TailName
from latentia.results.mixture.fit import MixtureFit
from latentia.sklearn.base import Density, Engine, RandomState, Rows

_TYPES = {"full": "full", "tied": "full", "diag": "diagonal", "spherical": "spherical"}
_STARTS = ("weights_init", "means_init", "precisions_init")
_NEGLIGIBLE_SHARE = 1e-3  # of a cluster's least variance, for reg_covar


class _Mixture(DensityMixin, Density[MixtureFit]):
    _estimates = ("weights", "means", "variances", "tail_df")
    _aliases = (("n_components", "n_clusters"),)
    _added_variance = 0.0  # reg_covar, where `result_` is without it

    # DensityMixin's own is an empty placeholder.
    score = Density.score

    def predict(self, X: ArrayLike) -> np.ndarray:
        """The most probable cluster (n,) of rows X (n, p)."""
        return self._per_row("predict", X)

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """P(c | x_i) (n, k) of rows X (n, p)."""
        return self._per_row("predict_proba", X)

    def fit_predict(
        self, X: ArrayLike, y: object = None, *, sample_weight: ArrayLike | None = None
    ) -> np.ndarray:
        """Fit rows X (n, p) and give their clusters (n,).

        Args:
            X: the rows (n, p).
            y: is ignored.
            sample_weight: how often each row counts (n,).
        """
        return self.fit(X, sample_weight=sample_weight).predict(X)

    def sample(self, n_samples: int = 1) -> tuple[np.ndarray, np.ndarray]:
        """`n_samples` new rows (n, p) in the clusters' order, and the cluster (n,) of each."""
        check_is_fitted(self)
        rng, fit = np.random.default_rng(self._seed()), self.result_
        rows = fit.sample(check_count("n_samples", n_samples), int(rng.integers(2**31)))
        # A row and then its cluster given the row have the same joint law.
        passed = fit.predict_proba(rows).to_numpy().cumsum(axis=1) < rng.random((n_samples, 1))
        labels = passed[:, :-1].sum(axis=1)
        order = np.argsort(labels, kind="stable")
        return rows.to_numpy()[order], labels[order]

    @property
    def covariances_(self) -> np.ndarray:
        """(k,) for spheres, (k, p) if diagonal, (p, p) if tied, and otherwise (k, p, p)."""
        unit = np.eye(self.n_features_in_) if self._has_matrices else 1.0
        return self._fitted_covariances + self._added_variance * unit

    @property
    def _fitted_covariances(self) -> np.ndarray:
        fit = self.result_
        if fit.covariance_type in ("full", "factor"):
            return fit.covariances[0] if fit.shared_variance else fit.covariances
        if fit.tail_df == np.inf:
            return fit.variances.to_numpy()
        variances = fit.covariances.diagonal(0, 1, 2)
        return variances[:, 0] if fit.covariance_type == "spherical" else variances

    @property
    def precisions_(self) -> np.ndarray:
        """The inverses of `covariances_`."""
        return np.linalg.inv(self.covariances_) if self._has_matrices else 1 / self.covariances_

    @property
    def precisions_cholesky_(self) -> np.ndarray:
        """Upper triangular U with U U' = `precisions_`, or their roots."""
        if self._has_matrices:
            return np.triu(np.linalg.inv(np.linalg.cholesky(self.covariances_)).mT)
        return self.covariances_**-0.5

    @property
    def _has_matrices(self) -> bool:
        return self.result_.covariance_type in ("full", "factor")


@dataclass(eq=False, repr=False)
class GaussianMixture(_Mixture):
    """scikit-learn's `GaussianMixture`, fitted by `lt.GaussianMixture`. It accepts NaN.

    The fit is the best of many starts. scikit-learn's own EM runs instead where the arguments ask
    for something else than that maximum: a given start, or a `reg_covar` that is not negligible
    beside some cluster's variance, as with a constant column.

    Args:
        n_components, covariance_type, tol, reg_covar, max_iter, n_init, init_params, weights_init,
            means_init, precisions_init, random_state, warm_start, verbose, verbose_interval:
            scikit-learn's.
        keep_codes: take numbers that look like codes for missing, such as -99, as values.
        n_clusters, covariance, shared, n_factors, tails, tail_df, priors: as for
            `lt.GaussianMixture`. `covariance` and `shared` can stand in place of `covariance_type`.
        method: the fit, which is "ml", "mcmc" or "svi".
        fit_options: these go to the fit.
        keep_rows: keep the training rows in a pickle.
    """

    _model_name = "GaussianMixture"
    _n_parameters = None  # if `result_` does not count them
    _unused = ("n_init", "tol", "init_params", "verbose", "verbose_interval")

    n_components: int = 1
    _: KW_ONLY
    covariance_type: Literal["full", "tied", "diag", "spherical"] = "full"
    tol: float = 1e-3
    reg_covar: float = 1e-6
    max_iter: int = 100
    n_init: int = 1
    init_params: str = "kmeans"
    weights_init: ArrayLike | None = None
    means_init: ArrayLike | None = None
    precisions_init: ArrayLike | None = None
    random_state: RandomState = None
    keep_codes: bool = False
    warm_start: bool = False
    verbose: int = 0
    verbose_interval: int = 10
    n_clusters: int | None = None
    covariance: CovarianceName = "full"
    shared: bool = False
    n_factors: int | None = None
    tails: TailName = "normal"
    tail_df: float | None = None
    priors: "lt.MixturePriors | None" = None
    method: Engine = "ml"
    fit_options: dict[str, object] | None = None
    keep_rows: bool = False

    @property
    def lower_bounds_(self) -> list[float]:
        """The last `lower_bound_` alone."""
        return [self.lower_bound_]

    def _options(self) -> dict[str, Any]:
        if not self._given("covariance_type"):
            return super()._options()
        if self._given("covariance", "shared"):
            raise ValueError("Give covariance_type, or covariance and shared, but not both.")
        name = check_choice("covariance_type", self.covariance_type, tuple(_TYPES))
        return super()._options() | {"covariance": _TYPES[name], "shared": name == "tied"}

    def _fit(self, rows: Rows, **options: Any) -> MixtureFit:
        values, model = np.asarray(rows), self._model()
        is_warm = self.warm_start and hasattr(self, "result_")
        starts = self._given(*_STARTS) + ["warm_start"] * is_warm
        extensions = self._given("covariance", "shared", "tails", "priors", "method")
        if extensions or options or np.isnan(values).any():
            if asked := starts + self._given("reg_covar") * bool(self.reg_covar):
                raise ValueError(
                    f"{listing(asked)} is for what scikit-learn fits: complete rows with no "
                    "sample_weight, and none of latentia's own options. Leave it out."
                )
            self._added_variance, self._n_parameters = 0.0, None
            return super()._fit(rows, **options)
        if not 0 <= self.reg_covar < np.inf:
            raise ValueError(f"reg_covar must be 0 or more, not {self.reg_covar!r}.")
        least = self.reg_covar / _NEGLIGIBLE_SHARE
        is_full = model.covariance == "full"
        overall = np.atleast_2d(np.cov(values.T)) if is_full else values.var(axis=0)
        if not starts and _least_variance(overall, is_full) >= least:
            with collected_warnings() as messages:
                fit = super()._fit(rows)
            if _least_variance(fit.covariances if is_full else fit.variances, is_full) >= least:
                for message in messages:
                    warn(message)
                self._added_variance, self._n_parameters = self.reg_covar, None
                return fit
        return self._by_scikit_learn(model, rows, is_warm)

    def _by_scikit_learn(self, model: Any, rows: Rows, is_warm: bool) -> MixtureFit:
        last = {name: getattr(self, name.removesuffix("init")) for name in _STARTS * is_warm}
        values = in_memory(rows, "GaussianMixture").values
        peer = self._peer(mixture.GaussianMixture, n_components=model.n_clusters, **last).fit(
            values
        )
        self.method_, self.converged_, self.n_iter_ = "ml", peer.converged_, peer.n_iter_
        self.lower_bound_, self.loglike_ = peer.lower_bound_, [peer.lower_bound_ * len(values)]
        # AIC = 2 m - 2 log L is scikit-learn's only public count of the m parameters.
        self._n_parameters = round(peer.aic(values[:1]) / 2 + peer.score(values[:1]))
        self._added_variance = 0.0
        shape = "covariances" if model.covariance == "full" else "variances"
        return model.with_parameters(
            weights=peer.weights_,
            means=peer.means_,
            columns=list(rows.columns) if isinstance(rows, pd.DataFrame) else None,
            **{shape: peer.covariances_},
        )

    def _size(self) -> int:
        check_is_fitted(self)
        return self._n_parameters or super()._size()


def _least_variance(covariances: ArrayLike, are_matrices: bool) -> float:
    """In any direction."""
    values = np.asarray(covariances)
    return float((np.linalg.eigvalsh(values) if are_matrices else values).min())


@dataclass(eq=False, repr=False)
class SphericalMixture(_Mixture):
    """`lt.SphericalMixture` as a density model that also assigns clusters. It accepts NaN.

    Args:
        n_clusters, shared_variance, priors: as for `lt.SphericalMixture`.
        method: the fit, which is "ml", "mcmc" or "svi".
        fit_options: these go to the fit.
        random_state: the seed.
        keep_codes: take numbers that look like codes for missing, such as -99, as values.
        keep_rows: keep the training rows in a pickle.
        n_components: scikit-learn's name for `n_clusters`.
        max_iter: as for `fit_ml`.
    """

    _model_name = "SphericalMixture"

    n_clusters: int = 2
    _: KW_ONLY
    shared_variance: bool = False
    priors: "lt.MixturePriors | None" = None
    method: Engine = "ml"
    fit_options: dict[str, object] | None = None
    random_state: RandomState = 0
    keep_codes: bool = False
    keep_rows: bool = False
    n_components: int | None = None
    max_iter: int | None = None
