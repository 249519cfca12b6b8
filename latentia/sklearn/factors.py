"""Factor analysis and PPCA as scikit-learn estimators."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn import decomposition
from sklearn.utils.validation import check_is_fitted

import latentia as lt
from latentia.data.sources import as_source, in_memory
from latentia.data.table import Label, Table
from latentia.errors import check_choice, counted, warn
from latentia.inference.factor.rotation import Rotation, RotationName
from latentia.inference.saturated import fit_saturated, sample_covariance
from latentia.inference.standardized import standardize
from latentia.linalg.eigen import signs
from latentia.models.tails import TailName
from latentia.results.factor.fit import FactorFit
from latentia.sklearn.base import ENGINES, Density, Engine, RandomState, Rows, Transformer

_SHARED_ROTATIONS = (None, "varimax", "quartimax")
_ROTATION_TOLERANCE = 1e-9


class _Factors(Transformer, Density[FactorFit]):
    _estimates = ("loadings", "noise_variances", "mean", "factor_correlations", "tail_df")
    _aliases = (("n_components", "n_factors"),)
    loadings_: np.ndarray
    noise_variances_: np.ndarray
    mean_: np.ndarray

    @property
    def components_(self) -> np.ndarray:
        """L', (q, p)."""
        return self.loadings_.T

    @property
    def noise_variance_(self) -> np.ndarray:
        """The diagonal of Psi, (p,)."""
        return self.noise_variances_

    def get_covariance(self) -> np.ndarray:
        """L Phi L' + Psi, (p, p)."""
        check_is_fitted(self)
        return self.result_.covariance.to_numpy()

    def get_precision(self) -> np.ndarray:
        """The inverse of `get_covariance()`."""
        return np.linalg.inv(self.get_covariance())

    def inverse_transform(self, X: ArrayLike) -> np.ndarray:
        """mean + L z (n, p), for scores X (n, q)."""
        check_is_fitted(self)
        if getattr(self, "ordinal", False):
            raise ValueError("inverse_transform is not defined for ordinal items.")
        return self.mean_ + np.asarray(X) @ self.components_

    def sample(self, n_samples: int = 1) -> np.ndarray:
        """`n_samples` new rows (n, p)."""
        check_is_fitted(self)
        return self.result_.sample(n_samples, self._seed()).to_numpy()

    @property
    def _n_features_out(self) -> int:
        return self.loadings_.shape[1]


@dataclass(eq=False, repr=False)
class FactorAnalysis(_Factors):
    """scikit-learn's `FactorAnalysis`, fitted by `lt.FactorAnalysis`. It accepts NaN.

    `n_components` is by default the number of columns. Where the likelihood has no unique maximum,
    as with so many factors, the answer is the one at which scikit-learn's own iteration stops.
    Signs, "varimax" and "quartimax" follow scikit-learn, and `result_` is then unrotated.

    Args:
        n_components, tol, copy, max_iter, noise_variance_init, svd_method, iterated_power,
            rotation, random_state: scikit-learn's.
        keep_codes: take numbers that look like codes for missing, such as -99, as values.
        n_factors, factors, syntax, scale_by, ordinal, priors, tails, tail_df: as for
            `lt.FactorAnalysis`. Models that scikit-learn lacks have one factor by default.
        method: the fit, which is "ml", "mcmc", "svi" or "wls". "auto" is "ml", or "mcmc" if there
            are `priors` or `ordinal` items.
        fit_options: these go to the fit.
        keep_rows: keep the training rows in a pickle.
    """

    _model_name = "FactorAnalysis"
    _unused = ("tol", "svd_method", "iterated_power", "noise_variance_init")

    n_components: int | None = None
    _: KW_ONLY
    tol: float = 1e-2
    copy: bool = True  # the rows are never changed
    max_iter: int = 1000
    noise_variance_init: ArrayLike | None = None
    svd_method: Literal["lapack", "randomized"] = "randomized"
    iterated_power: int = 3
    rotation: RotationName | None = None
    random_state: RandomState = 0
    keep_codes: bool = False
    n_factors: int | None = None
    factors: Mapping[str, Sequence[Label]] | None = None
    syntax: str | None = None
    scale_by: Literal["variance", "marker"] | None = None
    ordinal: bool | Sequence[Label] = False
    priors: "lt.FactorPriors | None" = None
    tails: TailName = "normal"
    tail_df: float | None = None
    method: Literal["auto", "wls"] | Engine = "auto"
    fit_options: dict[str, object] | None = None
    keep_rows: bool = False

    def transform(self, X: ArrayLike) -> np.ndarray:
        """Scores (n, q) of rows X (n, p)."""
        return self._per_row("transform", X) @ self._turn

    @property
    def _is_in_scikit_learn(self) -> bool:
        """Whether the model and its estimate are ones that scikit-learn has too."""
        extensions = self._given("factors", "syntax", "ordinal", "priors", "tails")
        return not extensions and self._engine() == "ml" and self.rotation in _SHARED_ROTATIONS

    def _options(self) -> dict[str, Any]:
        options = super()._options()
        if self._is_in_scikit_learn or self.rotation is None:
            options["rotation"] = "none"
        if options["n_factors"] is None and self.factors is None and self.syntax is None:
            options["n_factors"] = self.n_features_in_ if self._is_in_scikit_learn else 1
        return options

    def _engine(self) -> str:
        if check_choice("method", self.method, ("auto", "wls", *ENGINES)) != "auto":
            return self.method
        return "mcmc" if self._given("priors", "ordinal") else "ml"

    def _fit(self, rows: Rows, **options: Any) -> FactorFit:
        is_open = self._is_in_scikit_learn and self.method == "auto"
        if not (is_open and (reason := _why_no_unique_maximum(rows, self._options()["n_factors"]))):
            return super()._fit(rows, **options)
        table = in_memory(as_source(rows, **options), "FactorAnalysis")
        stand_in = _with_the_moments_of(table)
        count = min(self._options()["n_factors"], len(table.columns), round(table.n_obs))
        share = len(stand_in) / table.n_obs  # of the rows' log-likelihood that the stand-in has
        peer = self._peer(
            decomposition.FactorAnalysis,
            n_components=count,
            rotation=None,
            copy=True,
            tol=self.tol * share,
        ).fit(stand_in)
        warn(
            f"{reason}, so the likelihood has no unique maximum. These loadings are where "
            "scikit-learn's iteration stops, and should not be interpreted."
        )
        self.method_, self.n_iter_ = "ml", peer.n_iter_
        self.converged_ = peer.n_iter_ < self.max_iter
        self.loglike_ = [value / share for value in peer.loglike_]
        self.lower_bound_ = self.loglike_[-1] / table.n_obs
        loadings = peer.components_.T
        if isinstance(rows, pd.DataFrame):
            loadings = pd.DataFrame(loadings, rows.columns)
        return lt.FactorAnalysis(count, "none").with_parameters(
            loadings, peer.noise_variance_, peer.mean_
        )

    def _finish(self, rows: Rows) -> None:
        self._turn = np.eye(count := self.loadings_.shape[1])
        if not (self._is_in_scikit_learn and count):
            return
        # scikit-learn's randomised SVD makes each factor's largest score positive.
        self._turn *= signs(np.asarray(self.result_.transform(rows)))
        if self.rotation is not None and count > 1:
            # It rotates the loadings in the data's units, to the optimum nearest to them.
            rotation = Rotation(self.rotation, normalize=False)
            scaled = self.loadings_ / (np.abs(self.loadings_).max() or 1.0)
            self._turn = rotation.search(scaled[None], self._turn[None], _ROTATION_TOLERANCE)[0][0]
        self.loadings_ = self.loadings_ @ self._turn


def _why_no_unique_maximum(rows: Rows, n_factors: int) -> str | None:
    values = np.asarray(rows)
    (n, p), complete = values.shape, values[~np.isnan(values).any(axis=1)]
    if n_factors and (n_factors >= min(n - 1, p) or (p - n_factors) ** 2 < p + n_factors):
        size = f"{counted(n, 'row')} of {counted(p, 'column')}"
        return f"{size} cannot identify {counted(n_factors, 'factor')}"
    if len(complete) < n:
        return None
    if not np.ptp(values, axis=0).all():
        return "A column is constant"
    if n > p and np.linalg.matrix_rank(np.corrcoef(values.T), hermitian=True) < p:
        return "Some columns are linearly dependent"
    return None


def _with_the_moments_of(table: Table) -> np.ndarray:
    """Complete rows that count once each, with the mean and covariance of `table`."""
    if not (table.has_gaps or table.is_weighted):
        return table.values
    data = standardize(table, "FactorAnalysis")
    saturated = fit_saturated(data)
    variances, axes = np.linalg.eigh(sample_covariance(data, saturated))
    steps = (axes * np.sqrt(data.p * variances.clip(0))).T
    return data.center + (saturated.mean + np.vstack([steps, -steps])) * data.scale


@dataclass(eq=False, repr=False)
class PPCA(_Factors):
    """`lt.PPCA` as a transformer and density model. It accepts NaN.

    Args:
        n_factors, rotation, priors, tails, tail_df: as for `lt.PPCA`.
        method: the fit, which is "ml", "mcmc" or "svi".
        fit_options: these go to the fit.
        random_state: the seed.
        keep_codes: take numbers that look like codes for missing, such as -99, as values.
        keep_rows: keep the training rows in a pickle.
        n_components: scikit-learn's name for `n_factors`.
        max_iter: as for `fit_ml`.
    """

    _model_name = "PPCA"
    _fewest_columns = 2

    n_factors: int = 1
    _: KW_ONLY
    rotation: RotationName | None = None
    priors: "lt.FactorPriors | None" = None
    tails: TailName = "normal"
    tail_df: float | None = None
    method: Engine = "ml"
    fit_options: dict[str, object] | None = None
    random_state: RandomState = 0
    keep_codes: bool = False
    keep_rows: bool = False
    n_components: int | None = None
    max_iter: int | None = None
