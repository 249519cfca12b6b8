"""scikit-learn estimators over latentia's models. Each keeps the whole fit in `result_`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, fields
from numbers import Integral
from typing import (
    TYPE_CHECKING,
    Any,
    ClassVar,
    Generic,
    Literal,
    Self,
    TypeAlias,
    TypeVar,
    get_args,
)

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

import latentia as lt
from latentia.data.table import Label, is_dask
from latentia.data.weights import checked_weights
from latentia.errors import DataError, check_choice, counted, warn
from latentia.inference.factor.rotation import RotationName
from latentia.models.tails import TailName

try:
    from sklearn.base import (
        BaseEstimator,
        ClassNamePrefixFeaturesOutMixin,
        ClusterMixin,
        DensityMixin,
        TransformerMixin,
    )
    from sklearn.utils import Tags, check_random_state
    from sklearn.utils.validation import check_is_fitted, validate_data
except ImportError as error:
    raise ImportError(
        "latentia.sklearn needs scikit-learn: pip install 'latentia[sklearn]'"
    ) from error

if TYPE_CHECKING:
    from latentia.api.baselines import Affinity
    from latentia.baselines.solvers import kernel_pca, pca
    from latentia.baselines.solvers.gram import KernelFunction, KernelName
    from latentia.results.factor.fit import FactorFit  # noqa: F401
    from latentia.results.kernel_pca import KernelPCAFit
    from latentia.results.mixture.fit import MixtureFit  # noqa: F401
    from latentia.results.pca import PCAFit
    from latentia.results.spectral import SpectralFit  # noqa: F401

__all__ = ["PCA", "PPCA", "FactorAnalysis", "KernelPCA", "SpectralClustering", "SphericalMixture"]

Engine = Literal["ml", "mcmc", "svi"]
RandomState = int | np.random.RandomState | None
Rows: TypeAlias = np.ndarray | pd.DataFrame
Fit = TypeVar("Fit")
Projected = TypeVar("Projected", bound="PCAFit | KernelPCAFit")

_ENGINES = get_args(Engine)


class _Estimator(BaseEstimator, Generic[Fit]):
    """Parameters are those of the latentia model that `_model_name` names."""

    result_: Fit
    random_state: RandomState
    _model_name: ClassVar[str]
    # Attributes of the result that appear here as arrays, with a trailing underscore.
    _estimates: ClassVar[tuple[str, ...]]
    _fewest_columns: ClassVar[int] = 1

    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Fit rows X (n, p). `y` is ignored."""
        return self._fitted(X, None)

    def _fitted(self, X: ArrayLike, weights: ArrayLike | None) -> Self:
        model = getattr(lt, self._model_name)(**self._options())
        rows = self._validated(
            X, reset=True, ensure_min_samples=2, ensure_min_features=self._fewest_columns
        )
        # scikit-learn matches weights to rows by position, whatever their labels.
        options = {} if weights is None else {"weights": np.asarray(weights)}
        self.result_ = self._fit(model, rows, **options)
        for name in self._estimates:
            setattr(self, f"{name}_", np.array(getattr(self.result_, name)))
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "result_")

    def _options(self) -> dict[str, object]:
        names = (f.name for f in fields(getattr(lt, self._model_name)))
        return {name: getattr(self, name) for name in names if hasattr(self, name)}

    def _fit(self, model: Any, rows: Rows, **options: object) -> Fit:
        return model.fit(rows, seed=self._seed(), **options)

    def _seed(self) -> int:
        if isinstance(self.random_state, Integral):
            return int(self.random_state)
        return int(check_random_state(self.random_state).randint(2**31 - 1))

    def _validated(self, X: ArrayLike, **options: object) -> Rows:
        # scikit-learn would gather a Dask table, and would read the values behind a mask.
        if is_dask(X):
            raise DataError(
                f"Pass Dask collections to lt.{self._model_name}, not to its estimator."
            )
        if np.ma.isMaskedArray(X) and X.dtype.kind in "fiub":
            X = np.ma.filled(X.astype(float), np.nan)
        gaps = "allow-nan" if self.__sklearn_tags__().input_tags.allow_nan else True
        rows = validate_data(self, X, dtype=np.float64, ensure_all_finite=gaps, **options)
        if not hasattr(self, "feature_names_in_"):
            return rows
        index = X.index if isinstance(X, pd.DataFrame) else None
        return pd.DataFrame(rows, index, self.feature_names_in_, copy=False)

    def _per_row(self, method: str, X: ArrayLike) -> np.ndarray:
        check_is_fitted(self)
        return np.array(getattr(self.result_, method)(self._validated(X, reset=False)))


class _Weighted(_Estimator[Fit]):
    def fit(
        self, X: ArrayLike, y: object = None, *, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Fit rows X (n, p), each counted `sample_weight` (n,) times. `y` is ignored."""
        return self._fitted(X, sample_weight)


class _Transformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin):
    _per_row: Callable[[str, ArrayLike], np.ndarray]

    def transform(self, X: ArrayLike) -> np.ndarray:
        """Scores (n, k) of rows X (n, p)."""
        return self._per_row("transform", X)


class _Density(_Weighted[Fit]):
    priors: object
    method: str
    fit_options: dict[str, object] | None

    def score_samples(self, X: ArrayLike) -> np.ndarray:
        """log p(x_i) (n,) of rows X (n, p), over their observed cells."""
        return self._per_row("score_samples", X)

    def score(
        self, X: ArrayLike, y: object = None, *, sample_weight: ArrayLike | None = None
    ) -> float:
        """The mean log density of rows X (n, p). Higher is better."""
        scores = self.score_samples(X)
        if sample_weight is None:
            return float(scores.mean())
        counts = checked_weights(np.asarray(sample_weight), pd.RangeIndex(len(scores)))
        return float(np.average(scores, weights=counts))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _fit(self, model: Any, rows: Rows, **options: object) -> Fit:
        self.method_ = self._engine(model, rows.shape[1])
        if self.method_ in ("ml", "wls") and self.priors is not None:
            raise ValueError("A point estimate uses no priors. Set method='mcmc' or 'svi'.")
        fit = getattr(model, f"fit_{self.method_}")
        return fit(rows, seed=self._seed(), **options, **(self.fit_options or {}))

    def _engine(self, model: Any, n_columns: int) -> str:
        return check_choice("method", self.method, _ENGINES)


class _Factors(_Transformer, _Density["FactorFit"]):
    _estimates = ("loadings", "noise_variances", "mean", "factor_correlations", "tail_df")
    _fewest_columns = 2
    loadings_: np.ndarray

    @property
    def _n_features_out(self) -> int:
        return self.loadings_.shape[1]


@dataclass(eq=False, repr=False)
class FactorAnalysis(_Factors):
    """`lt.FactorAnalysis` as a transformer and density model. It accepts NaN.

    `method` is "ml", "mcmc", "svi" or "wls", and `fit_options` go to that fit. "auto" is "ml"
    unless there are `priors`, `ordinal` items, or too few columns to identify the factors: then
    "mcmc", with a warning in the last case.
    With no `n_factors`, `factors` or `syntax`, there is one factor.
    """

    _model_name = "FactorAnalysis"

    n_factors: int | None = None
    _: KW_ONLY
    rotation: RotationName | None = None
    factors: Mapping[str, Sequence[Label]] | None = None
    syntax: str | None = None
    scale_by: Literal["variance", "marker"] = "variance"
    ordinal: bool | Sequence[Label] = False
    priors: "lt.FactorPriors | None" = None
    tails: TailName = "normal"
    tail_df: float | None = None
    method: Literal["auto", "wls"] | Engine = "auto"
    fit_options: dict[str, object] | None = None
    random_state: RandomState = 0

    def _options(self) -> dict[str, object]:
        unspecified = self.n_factors is None and self.factors is None and self.syntax is None
        return {**super()._options(), "n_factors": 1 if unspecified else self.n_factors}

    def _engine(self, model: Any, n_columns: int) -> str:
        if check_choice("method", self.method, ("auto", "wls", *_ENGINES)) != "auto":
            return self.method
        if self.priors is not None or model.ordinal:
            return "mcmc"
        p, q = n_columns, model.n_factors
        if self.factors or self.syntax or (q < p and (p - q) ** 2 >= p + q):
            return "ml"
        warn(
            f"{counted(p, 'column')} cannot identify {counted(q, 'factor')} by maximum likelihood, "
            "so this fit is a posterior from MCMC. Set method to choose for yourself."
        )
        return "mcmc"


@dataclass(eq=False, repr=False)
class PPCA(_Factors):
    """`lt.PPCA` as a transformer and density model. It accepts NaN.

    `method` is "ml", "mcmc" or "svi", and `fit_options` go to that fit.
    """

    _model_name = "PPCA"

    n_factors: int = 1
    _: KW_ONLY
    rotation: RotationName | None = None
    priors: "lt.FactorPriors | None" = None
    tails: TailName = "normal"
    tail_df: float | None = None
    method: Engine = "ml"
    fit_options: dict[str, object] | None = None
    random_state: RandomState = 0


@dataclass(eq=False, repr=False)
class SphericalMixture(DensityMixin, _Density["MixtureFit"]):
    """`lt.SphericalMixture` as a density model that also assigns clusters. It accepts NaN.

    `method` is "ml", "mcmc" or "svi", and `fit_options` go to that fit.
    """

    _model_name = "SphericalMixture"
    _estimates = ("weights", "means", "variances")

    n_clusters: int = 2
    _: KW_ONLY
    shared_variance: bool = False
    priors: "lt.MixturePriors | None" = None
    method: Engine = "ml"
    fit_options: dict[str, object] | None = None
    random_state: RandomState = 0

    # DensityMixin's own is an empty placeholder.
    score = _Density.score

    def predict(self, X: ArrayLike) -> np.ndarray:
        """The most probable cluster (n,) of rows X (n, p)."""
        return self._per_row("predict", X)

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """P(c | x_i) (n, k) of rows X (n, p)."""
        return self._per_row("predict_proba", X)

    def fit_predict(
        self, X: ArrayLike, y: object = None, *, sample_weight: ArrayLike | None = None
    ) -> np.ndarray:
        """Fit rows X (n, p) and give their clusters (n,)."""
        return self.fit(X, sample_weight=sample_weight).predict(X)


class _Projection(_Transformer, _Estimator[Projected]):
    def inverse_transform(self, X: ArrayLike) -> np.ndarray:
        """Rows (n, p) from their scores X (n, k)."""
        check_is_fitted(self)
        return np.array(self.result_.inverse_transform(np.asarray(X)))

    @property
    def _n_features_out(self) -> int:
        return self.result_.n_components


@dataclass(eq=False, repr=False)
class PCA(_Weighted["PCAFit"], _Projection["PCAFit"]):
    """`lt.PCA` as a transformer."""

    _model_name = "PCA"
    _estimates = (
        "components",
        "explained_variance",
        "explained_variance_ratio",
        "singular_values",
        "mean",
    )

    n_components: int | float | None = 2
    _: KW_ONLY
    scale: bool = False
    whiten: bool = False
    solver: "pca.Solver" = "auto"
    random_state: RandomState = 0


@dataclass(eq=False, repr=False)
class KernelPCA(_Projection["KernelPCAFit"]):
    """`lt.KernelPCA` as a transformer."""

    _model_name = "KernelPCA"
    _estimates = ("eigenvalues",)

    n_components: int = 2
    _: KW_ONLY
    kernel: "KernelName | KernelFunction" = "rbf"
    gamma: float | None = None
    degree: int | None = None
    coef0: float | None = None
    solver: "kernel_pca.Solver" = "auto"
    rank: int | None = None
    tolerance: float | None = None
    max_iter: int | None = None
    random_state: RandomState = 0

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == "precomputed"
        return tags


@dataclass(eq=False, repr=False)
class SpectralClustering(ClusterMixin, _Estimator["SpectralFit"]):
    """`lt.SpectralClustering` as a clusterer that can also place new rows."""

    _model_name = "SpectralClustering"
    _estimates = ("labels", "embedding", "eigenvalues")

    n_clusters: int = 2
    _: KW_ONLY
    affinity: "Affinity" = "auto"
    gamma: float | None = None
    n_neighbors: int | None = None
    random_state: RandomState = 0

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Clusters (n,) for new rows X (n, p)."""
        return self._per_row("predict", X)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.affinity == "precomputed"
        return tags
