"""What the estimators share: scikit-learn's checks and names, and one latentia fit."""

from collections.abc import Callable
from dataclasses import fields
from numbers import Integral
from typing import Any, ClassVar, Generic, Literal, Self, TypeAlias, TypeVar, get_args

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

import latentia as lt
from latentia.data.keep_codes import keeping_codes
from latentia.data.table import is_dask
from latentia.data.weights import checked_weights
from latentia.errors import DataError, check_choice, listing, warn
from latentia.results.result import with_row_numbers, without_its_rows
from latentia.views import view_of

Engine = Literal["ml", "mcmc", "svi"]
RandomState = int | np.random.RandomState | None
Rows: TypeAlias = np.ndarray | pd.DataFrame
Fit = TypeVar("Fit")

ENGINES = get_args(Engine)


class Estimator(BaseEstimator, Generic[Fit]):
    """Parameters are those of the latentia model that `_model_name` names."""

    result_: Fit
    random_state: RandomState
    keep_codes: bool
    _model_name: ClassVar[str]
    # Attributes of the result that appear here as arrays, with a trailing underscore.
    _estimates: ClassVar[tuple[str, ...]] = ()
    _fewest_columns: ClassVar[int] = 1
    # scikit-learn's name for a parameter, and ours.
    _aliases: ClassVar[tuple[tuple[str, str], ...]] = ()
    # Options that only steer scikit-learn's algorithm, where latentia runs its own.
    _unused: ClassVar[tuple[str, ...]] = ()

    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Fit rows X (n, p). `y` is ignored."""
        return self._fitted(X, None)

    def _fitted(self, X: ArrayLike, weights: ArrayLike | None) -> Self:
        rows = self._validated(
            X, reset=True, ensure_min_samples=2, ensure_min_features=self._fewest_columns
        )
        # scikit-learn matches weights to rows by position, whatever their labels.
        options = {} if weights is None else {"weights": np.asarray(weights)}
        with keeping_codes(self.keep_codes):
            self.result_ = self._fit(rows, **options)
        for name in self._estimates:
            setattr(self, f"{name}_", np.array(getattr(self.result_, name)))
        self._finish(rows)
        return self

    def _finish(self, rows: Rows) -> None:
        """Set the attributes that follow scikit-learn's conventions, not those of `result_`."""

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds no rows unless `keep_rows` is set, or it predicts from them."""
        state = dict(super().__getstate__())
        if "result_" in state and not getattr(self, "keep_rows", False):
            needs_rows = not hasattr(self, "keep_rows")
            shared = with_row_numbers if needs_rows else without_its_rows
            state["result_"] = shared(state["result_"])
        return state

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "result_")

    def _options(self) -> dict[str, Any]:
        names = (f.name for f in fields(getattr(lt, self._model_name)))
        options = {name: getattr(self, name) for name in names if hasattr(self, name)}
        for theirs, ours in self._aliases:
            given = self._given(theirs, ours)
            if len(given) == 2 and getattr(self, theirs) != options[ours]:
                raise ValueError(f"{theirs} is another name for {ours}. Give only one.")
            if theirs in given or options[ours] is None:
                options[ours] = getattr(self, theirs)
        return options

    def _given(self, *names: str) -> list[str]:
        """Those of these parameters that are not at their defaults."""
        values = ((name, getattr(self, name), getattr(type(self), name)) for name in names)
        return [name for name, value, default in values if np.ndim(value) or value != default]

    def _model(self, **changes: object) -> Any:
        return getattr(lt, self._model_name)(**self._options() | changes)

    def _peer(self, peer: type[BaseEstimator], **changes: object) -> Any:
        """scikit-learn's own estimator, with this one's parameters."""
        return peer(**{name: getattr(self, name) for name in peer().get_params()} | changes)

    def _warn_of_unused(self) -> None:
        if unused := self._given(*self._unused):
            warn(f"{listing(unused)} has no effect: latentia's algorithm takes no such option.")

    def _fit(self, rows: Rows, **options: Any) -> Fit:
        self._warn_of_unused()
        return self._model().fit(rows, seed=self._fit_seed(), **options)

    def _fit_seed(self) -> int:
        """A fit can be repeated even with no `random_state`."""
        return 0 if self.random_state is None else self._seed()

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
        takes = self.__sklearn_tags__().input_tags
        options["ensure_all_finite"] = "allow-nan" if takes.allow_nan else True
        rows = validate_data(
            self, X, dtype=np.float64, accept_sparse=takes.sparse and "csr", **options
        )
        if sparse.issparse(rows) or not hasattr(self, "feature_names_in_"):
            return rows
        index = X.index if isinstance(X, pd.DataFrame) else None
        return pd.DataFrame(rows, index, self.feature_names_in_, copy=False)

    def _per_row(self, method: str, X: ArrayLike) -> np.ndarray:
        check_is_fitted(self)
        return np.array(getattr(self.result_, method)(self._validated(X, reset=False)))


class Weighted(Estimator[Fit]):
    def fit(
        self, X: ArrayLike, y: object = None, *, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Fit rows X (n, p), each counted `sample_weight` (n,) times. `y` is ignored."""
        return self._fitted(X, sample_weight)


class Transformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin):
    _per_row: Callable[[str, ArrayLike], np.ndarray]

    def transform(self, X: ArrayLike) -> np.ndarray:
        """Scores (n, k) of rows X (n, p)."""
        return self._per_row("transform", X)


class Density(Weighted[Fit]):
    priors: object
    method: str
    fit_options: dict[str, object] | None
    max_iter: int | None

    def score_samples(self, X: ArrayLike) -> np.ndarray:
        """log p(x_i) (n,) of rows X (n, p), over their observed cells."""
        return self._per_row("score_samples", X)

    def score(
        self, X: ArrayLike, y: object = None, *, sample_weight: ArrayLike | None = None
    ) -> float:
        """The mean log density of rows X (n, p). Higher is better.

        Args:
            X: the rows (n, p).
            y: is ignored.
            sample_weight: how often each row counts (n,).
        """
        scores = self.score_samples(X)
        if sample_weight is None:
            return float(scores.mean())
        counts = checked_weights(np.asarray(sample_weight), pd.RangeIndex(len(scores)))
        return float(np.average(scores, weights=counts))

    def aic(self, X: ArrayLike) -> float:
        """-2 log L + 2 m on rows X (n, p), for m parameters with the means. Lower is better."""
        return float(2 * self._size() - 2 * self.score_samples(X).sum())

    def bic(self, X: ArrayLike) -> float:
        """-2 log L + m log n on rows X (n, p). Lower is better."""
        scores = self.score_samples(X)
        return float(self._size() * np.log(len(scores)) - 2 * scores.sum())

    def _size(self) -> int:
        check_is_fitted(self)
        if (count := view_of(self.result_).n_parameters) is None:  # type: ignore[arg-type]
            raise ValueError(
                "aic and bic need a unique maximum of the likelihood. For a posterior, use "
                "result_.loo()."
            )
        return count

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _fit(self, rows: Rows, **options: Any) -> Fit:
        self._warn_of_unused()
        model, self.method_ = self._model(), self._engine()
        if self.method_ in ("ml", "wls") and self.priors is not None:
            raise ValueError("A point estimate uses no priors. Set method='mcmc' or 'svi'.")
        fit = getattr(model, f"fit_{self.method_}")
        if self._given("max_iter") and self.max_iter is not None:
            if self.method_ not in ("ml", "wls"):
                raise ValueError(f"max_iter is for a point estimate, not method={self.method_!r}.")
            options["max_iter"] = self.max_iter
        found = fit(rows, seed=self._fit_seed(), **options, **(self.fit_options or {}))
        self.converged_, self.n_iter_ = found.converged, getattr(found, "n_passes", 1)
        if hasattr(found, "log_likelihood"):
            self.loglike_ = [found.log_likelihood]
            self.lower_bound_ = found.log_likelihood / found.n_obs
        return found

    def _engine(self) -> str:
        return check_choice("method", self.method, ENGINES)
