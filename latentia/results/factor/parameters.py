"""A factor model's parameters, with its groups, items and tails, as labelled arrays."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from latentia.data.items import Items
from latentia.data.predictors import Predictors
from latentia.data.scatter import Scatter
from latentia.data.table import Columns, Label
from latentia.inference.factor.rotation import Rotation
from latentia.inference.ordinal.pairs import Pairs
from latentia.models.factor.paths import Paths
from latentia.models.factor.refusals import REFUSALS
from latentia.models.factor.regressed import regressed
from latentia.models.factor.structure import Outline
from latentia.results.factor import parameter_table
from latentia.results.factor.group_model import GroupModel, group_models
from latentia.results.factor.layout import Layout
from latentia.results.model_fit import Arrays, Labelled, ModelFit
from latentia.results.ordinal import items as of_items

# Of one group's arrays, in the order of `--json`.
EXPORTED_DIMS = {
    "loadings": ("column", "factor"),
    "standardized_loadings": ("column", "factor"),
    "noise_variances": ("column",),
    "uniquenesses": ("column",),
    "communalities": ("column",),
    "mean": ("column",),
    "factor_correlations": ("factor", "other_factor"),
}
# The data's columns are the model's variables, and then any predictors and the column of groups.
_OF_VARIABLES = {"column": "variable", "other_column": "other_variable"}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class FactorParameters(ModelFit):
    """What a `FactorFit` holds. Nothing here needs rows."""

    rotation: str = "none"
    _structure: Outline
    _sizes: np.ndarray | None = None  # (group,), if the rows are grouped
    _pairs: tuple[Pairs, ...] = ()  # each group's, if there are ordinal items
    # Of the training data, if they are all that the likelihood needs.
    _moments: Scatter | None = None
    _criterion: Rotation | None = None  # with its options, after `rotate`
    _predictors: Predictors | None = None

    # Estimates

    @property
    def n_factors(self) -> int:
        """q, the number of factors."""
        return len(self._structure.factors)

    @property
    def tail_df(self) -> float:
        """v, the rows' degrees of freedom. It is infinite for normal rows."""
        return float(self._means.get("tail_df", np.inf))

    @property
    def loadings(self) -> pd.DataFrame:
        """L (p, q), in the data's units. After an oblique rotation, the pattern matrix."""
        return self._labelled("loadings")

    @property
    def noise_variances(self) -> pd.Series:
        """The diagonal of Psi (p,), in the data's units."""
        return self._labelled("noise_variances")

    @property
    def mean(self) -> pd.Series:
        """E[x] (p,), in the data's units."""
        return self._labelled("mean")

    @property
    def coefficients(self) -> pd.DataFrame:
        """B (p, k) in E[x | w] = mean + B (w - the sample's mean of w), for the k predictors w.

        These are total effects, by whatever paths, in the data's units.
        """
        if self._predictors is None:
            raise REFUSALS["coefficients_without_predictors"].undefined()
        return self._labelled("coefficients")

    @property
    def factor_correlations(self) -> pd.DataFrame:
        """Phi (q, q)."""
        values = self._means.get("factor_correlations", np.eye(self.n_factors))
        return self._labelled("factor_correlations", values)

    @property
    def standardized_loadings(self) -> pd.DataFrame:
        """L (p, q), with each row divided by its column's implied standard deviation."""
        return self._standardized("standardized_loadings")

    @property
    def uniquenesses(self) -> pd.Series:
        """Each column's noise as a share of its implied variance, (p,)."""
        return self._standardized("uniquenesses")

    @property
    def communalities(self) -> pd.Series:
        """1 - uniquenesses, (p,)."""
        return self._standardized("communalities")

    @property
    def r_squared(self) -> pd.Series:
        """1 - residual variance / variance, of each column or factor that something explains."""
        if not self._n_given:
            return self._stacked(self._layout.r_squared())
        shares = 1 - self._models[0].joint.standardized_means["uniquenesses"][: -self._n_given]
        return pd.Series(shares, self._variables.index, name="r_squared")

    @property
    def variance_explained(self) -> pd.DataFrame:
        """Each factor's part of the p standardised variances: diag(Phi L'L), and shares of p."""
        tables = []
        for model in self._models:
            totals = model.standardized_means["ss_loadings"]
            shares = totals / max(1, self._structure.free.any(axis=1).sum())
            columns = {"ss_loadings": totals, "proportion": shares, "cumulative": shares.cumsum()}
            tables.append(pd.DataFrame(columns, index=self._axes["factor"]))
        return self._stacked(tables)

    @property
    def covariance(self) -> pd.DataFrame:
        """L Phi L' + Psi, (p, p); for Student rows, v / (v - 2) times that.

        That of an exploratory model is given its predictors.
        """
        return self._labelled("covariance", self._joined([m.covariance() for m in self._models]))

    @property
    def thresholds(self) -> pd.DataFrame:
        """Of ordinal items: (items, most categories - 1), with NaN where an item has fewer."""
        self._require_items()
        return self._labelled("thresholds")

    @property
    def categories(self) -> dict[Label, list[Label]]:
        """Each ordinal item's answers, from lowest to highest."""
        items = self._require_items()
        return dict(zip(items.labels, map(items.answers, np.flatnonzero(items.is_item))))

    # The groups, items and tails that it holds

    @property
    def _group_labels(self) -> tuple[Label, ...]:
        """None if the rows are not grouped."""
        return () if self._sizes is None else self._paths.groups

    @property
    def _items(self) -> Items | None:
        return self._pairs[0].items if self._pairs else None

    def _require_items(self) -> Items:
        if self._items is None:
            raise REFUSALS["continuous_thresholds"].undefined()
        return self._items

    @property
    def _definitions(self) -> tuple[tuple[str, str], ...]:
        return self._structure.definitions if isinstance(self._structure, Paths) else ()

    @property
    def _equations(self) -> tuple[str, ...]:
        return self._structure.equations if isinstance(self._structure, Paths) else ()

    @property
    def _is_student(self) -> bool:
        return self.tail_df < np.inf

    @cached_property
    def _variables(self) -> Columns:
        """The columns that the model explains: without the predictors and the groups."""
        return self._with_predictors.take(range(len(self._with_predictors) - self._n_predictors))

    @cached_property
    def _with_predictors(self) -> Columns:
        """Those and then the predictors."""
        return self._columns.take(range(len(self._columns) - (self._sizes is not None)))

    @property
    def _n_predictors(self) -> int:
        return len(self._predictors or ())

    @property
    def _n_given(self) -> int:
        """The predictors that variances and correlations are given. A path model's are totals."""
        return 0 if isinstance(self._structure, Paths) else self._n_predictors

    @cached_property
    def _paths(self) -> Paths:
        paths = parameter_table.as_paths(self._structure, self._variables, self._means, self._items)
        return paths if paths is self._structure else regressed(paths, self._predictors)

    @cached_property
    def _group_structures(self) -> list[Paths]:
        return [self._paths.of_group(group) for group in range(self._paths.n_groups)]

    @cached_property
    def _models(self) -> list[GroupModel]:
        """Each group's model under all of the draws."""
        return self._split(self._draws)

    def _models_under(self, draws: Arrays) -> list[GroupModel]:
        return self._models if draws is self._draws else self._split(draws)

    def _split(self, draws: Arrays) -> list[GroupModel]:
        if self._sizes is None:
            return [GroupModel(self._structure, draws, self._items, self._predictors)]
        return group_models(
            self._paths, self._group_structures, draws, self._items, self._predictors
        )

    @cached_property
    def _layout(self) -> Layout:
        return Layout(
            self._structure, self._variables, self._group_labels, self._draws, self.rotation
        )

    @property
    def _has_indicators(self) -> np.ndarray:
        """(q,): false for a factor that no column loads on, such as one of higher order."""
        return np.asarray(self._structure.free.any(axis=0))

    @property
    def _scale_by(self) -> str | None:
        """None for an exploratory model."""
        return self._paths.scale_by if self._structure.names_its_columns else None

    # Labels

    @cached_property
    def _dims(self) -> dict[str, tuple[str, ...]]:
        dims = {**EXPORTED_DIMS, "covariance": ("column", "other_column")}
        if self._pairs:
            dims["thresholds"] = ("cut",)
        if self._predictors:
            dims["coefficients"] = ("column", "predictor")
        if self._group_labels or self._predictors:
            first = ("group",) if self._group_labels else ()
            dims = {
                name: (*first, *(_OF_VARIABLES.get(dim, dim) for dim in of_one_group))
                for name, of_one_group in dims.items()
            }
        if self._definitions:
            dims["defined"] = ("definition",)
        return {**dims, "tail_df": (), "parameters": ("parameter",)}

    def _coords(self) -> dict[str, pd.Index]:
        coords = super()._coords()
        coords["factor"] = coords["other_factor"] = pd.Index(self._structure.factors)
        coords["other_column"] = self._columns.index
        if "parameters" in self._parameters:
            coords["parameter"] = pd.Index(self._paths.parameter_names)
        if self._definitions:
            coords["definition"] = pd.Index([name for name, _ in self._definitions])
        if self._items is not None:
            coords["cut"] = pd.Index(of_items.threshold_names(self._items))
        if self._group_labels:
            coords["group"] = pd.Index(self._group_labels, tupleize_cols=False)
        if self._predictors:
            coords["predictor"] = pd.Index(self._predictors.labels, tupleize_cols=False)
        coords["variable"] = coords["other_variable"] = self._variables.index
        return coords

    def _labelled(self, name: str, values: np.ndarray | None = None) -> Labelled:
        values = self._means[name] if values is None else values
        dims = self._dims[name]
        if name == "thresholds":
            by_group = values.reshape(-1, values.shape[-1])
            items = self._require_items()
            return self._stacked([of_items.threshold_table(items, part) for part in by_group])
        if "group" not in dims:
            return super()._labelled(name, values)
        axes = [self._axes[dim] for dim in dims[1:]]
        if len(axes) == 1:
            return self._stacked([pd.Series(part, axes[0], name=name) for part in values])
        return self._stacked([pd.DataFrame(part, *axes) for part in values])

    def _standardized(self, name: str) -> Labelled:
        by_group = [model.standardized_means[name] for model in self._models]
        return self._labelled(name, self._joined(by_group))

    def _standardized_in(self, arrays: Arrays) -> Arrays:
        """Any standardised loadings, by that name, of `arrays` (chain, draw, ...)."""
        if not self.n_factors:
            return {}
        name, shape = "standardized_loadings", arrays["loadings"].shape
        flat = {key: x.reshape(shape[0] * shape[1], *x.shape[2:]) for key, x in arrays.items()}
        by_group = [model.standardized_draws(name) for model in self._split(flat)]
        return {name: self._joined(by_group, axis=1).reshape(shape)}

    def _joined(self, by_group: list[np.ndarray], axis: int = 0) -> np.ndarray:
        """Each group's array as one, which has an `axis` of groups only if there are any."""
        return np.stack(by_group, axis) if self._group_labels else by_group[0]

    def _stacked(self, by_group: list[Labelled]) -> Labelled:
        if not self._group_labels:
            return by_group[0]
        return pd.concat(by_group, keys=self._axes["group"], names=["group", None])
