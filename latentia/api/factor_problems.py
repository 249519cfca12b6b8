"""A factor model as it was stated, and the problem that it makes with a table."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from latentia.checks.predictors import require_separable
from latentia.data.groups import Grouping, apart, as_sampled_by_group, without_codes
from latentia.data.items import Items, Ordinal, in_numbers, require_modelled, words_in
from latentia.data.predictors import Predictors
from latentia.data.scatter import Scatter
from latentia.data.sources import Rows, as_source, in_memory
from latentia.data.table import Columns, Data, Label, Table
from latentia.data.weights import Weights, as_sampled
from latentia.errors import DataError, counted, listing
from latentia.inference.factor.problem import FactorProblem
from latentia.inference.factor.rotation import Rotation
from latentia.inference.ordinal.answers import Answers, as_rows
from latentia.inference.standardized import Standardized, standardize
from latentia.models.factor import specification as spec
from latentia.models.factor.exploratory import Exploratory
from latentia.models.factor.paths import Paths
from latentia.models.factor.pattern import Pattern
from latentia.models.factor.priors import FactorPriors
from latentia.models.factor.syntax import INEQUALITIES, Statement, refusal
from latentia.models.ordinal.specification import with_items


class Confirmatory(NamedTuple):
    """It has either `factors` or `statements`."""

    factors: Mapping[str, Sequence[Label]]
    statements: Sequence[Statement]
    how: spec.Constraints
    regressors: tuple[Label, ...] = ()  # with `factors`, the predictors of every column
    binding: tuple[int, ...] = ()  # those of the `inequalities` that are taken as equations

    @property
    def inequalities(self) -> list[int]:
        """Their places among the statements."""
        return [place for place, found in enumerate(self.statements) if found.op in INEQUALITIES]

    @property
    def columns(self) -> list[Label]:
        """Those that the model explains."""
        listed = (label for own in self.factors.values() for label in own)
        named, predictors = spec.columns_in(self.statements), self.predictors
        return list(dict.fromkeys([*listed, *(x for x in named if x not in predictors)]))

    @property
    def predictors(self) -> list[Label]:
        return [*self.regressors, *spec.predictors_in(self.statements)]

    def paths(self, columns: Columns, groups: tuple[Label, ...] = ()) -> Paths:
        """With every column taken as continuous."""
        if self.statements:
            return spec.paths_from_syntax(self.statements, columns, groups, self.how, self.binding)
        places = {label: columns.find(label) for label in self.columns}
        listed = [[places[label] for label in labels] for labels in self.factors.values()]
        indicators = tuple(tuple(j for j in some if j is not None) for some in listed)
        pattern = Pattern(len(columns), tuple(self.factors), indicators)
        return spec.paths_from_pattern(
            pattern, columns, groups, self.how, len(columns) - len(places)
        )

    def with_items(self, paths: Paths, items: Items) -> Paths:
        def label_of(name: str) -> Label:
            place = items.columns.find(name)
            return name if place is None else items.columns.labels[place]

        for found in self.statements:
            is_own = found.op == "~1" or (found.op == "~~" and found.lhs == found.rhs)
            if is_own and label_of(found.lhs) in items.labels:
                raise refusal(
                    found.line,
                    f"{listing([str(found)])} is of an ordinal item, whose intercept and noise "
                    "variance follow from its thresholds and loadings. Leave it out.",
                )
        exempt = [(str(label_of(x.lhs)), x.rhs) for x in self.how.exceptions if x.op == "|"]
        return with_items(paths, items.sizes, "thresholds" in self.how.equal, exempt)

    def require_columns(self, data: Data) -> None:
        if (names := getattr(data, "column_names", None)) is None:
            names = getattr(data, "columns", None)
        if self.statements and names is not None:
            columns = names if isinstance(names, Columns) else Columns.as_found(names)
            spec.require_columns(self.statements, columns)


class Opened(NamedTuple):
    source: Rows | Scatter  # the model's columns, then any predictors, then any groups' codes
    labels: tuple[Label, ...]  # of the groups
    predictors: Predictors | None


class Stated(NamedTuple):
    """All that a model object says, with its defaults filled in."""

    name: str  # of the model object, for messages
    family: type[Exploratory]  # of an exploratory model
    n_factors: int
    confirmatory: Confirmatory | None
    group: Label | None
    ordinal: Ordinal
    tail_df: float | None
    priors: FactorPriors
    rotation: Rotation
    rotation_asked: bool
    predictors: tuple[Label, ...] = ()  # on which every other column is regressed

    def in_numbers(self, data: Data) -> Data:
        """With any items' answers in words as numbers."""
        return in_numbers(data, self._words(data)) if self.ordinal else data

    def opened(self, data: Data, weights: Weights | None) -> Opened:
        if isinstance(data, Opened):  # `select` opens the rows once for all its counts
            return data
        data, model = self.in_numbers(data), self.confirmatory
        if model is not None and self.group in model.predictors:
            raise DataError(f"Column {listing([self.group])} is both the group and a predictor.")
        predictors = Predictors.found_in(data, (model or self).predictors)
        data, last = predictors.coded(data), predictors.labels
        use = None  # an exploratory model explains every column that is no predictor
        if model is not None:
            use = model.columns
            model.require_columns(data)
        if self.group is None or use is None:
            source, labels = as_source(data, use, weights=weights, last=last), tuple[Label, ...]()
        else:
            grouping = Grouping.found_in(data, self.group)
            source, labels = grouping.table(data, use, weights, last), grouping.labels
        if not predictors:
            return Opened(source, labels, None)
        end = len(source.columns) - bool(labels)
        if end == len(predictors):
            raise DataError("Every column is a predictor, which leaves none to explain.")
        found = source.columns.labels[end - len(predictors) : end]
        return Opened(source, labels, replace(predictors, labels=found))

    def reopened(self, source: Rows | Scatter, data: Data) -> Opened:
        """`source` holds the rows of `data`, with any text as indicators."""
        if not self.predictors:
            return Opened(source, (), None)
        opened, levels = (
            self.opened(source, None),
            Predictors.found_in(data, self.predictors).levels,
        )
        assert opened.predictors is not None
        return opened._replace(predictors=replace(opened.predictors, levels=levels))

    def standardized(self, source: Rows | Scatter, n_predictors: int = 0) -> Standardized:
        return standardize(source, self.name, self.family.noise.tied, self.tail_df, n_predictors)

    def problem(
        self, data: Data, weights: Weights | None = None, sampled: bool = False
    ) -> FactorProblem:
        """With `sampled`, the weights are a survey's, and are scaled to each group's rows."""
        if isinstance(data, Answers):  # `select` passes over the rows once for all its counts
            return self._assembled(data.data, (data.data,), (data,))
        source, labels, predictors = self.opened(data, weights)
        coded, k = None, len(predictors or ())
        if isinstance(source, Table) and (labels or predictors):
            source = source.without_empty_rows(len(source.columns) - k - bool(labels))
            if predictors:
                way_out = "Leave those rows out, or fill those cells."
                if not self.predictors:
                    way_out = _way_to_model(predictors, source)
                predictors.require_observed(source, way_out)
        if labels:
            coded = in_memory(source, "group")
            coded = as_sampled_by_group(coded) if sampled else coded
            source = without_codes(coded)
        elif sampled:
            source = as_sampled(in_memory(source, "sampling_weights").without_empty_rows())
        items = None
        if self.ordinal:
            items = Items.found_in(as_rows(source), self.ordinal, self._words(data), k)
        observed = _observed(
            source, coded, labels, items, partial(self.standardized, n_predictors=k)
        )
        return self._assembled(*observed, labels, coded, _with_moments(predictors, observed[1]))

    def on_rows_of(self, other: FactorProblem) -> FactorProblem:
        """This model with the rows of another problem, which has the same columns and groups."""
        rows = other.data, other.groups, other.answers, other.labels, other.coded
        return self._assembled(*rows, other.predictors)

    def _words(self, data: Data) -> dict[Label, tuple[Label, ...]]:
        predictors = (self.confirmatory or self).predictors
        require_modelled(self.ordinal, predictors)
        words = words_in(data, self.ordinal, predictors)
        return {label: own for label, own in words.items() if label != self.group}

    def _assembled(
        self,
        data: Standardized,
        groups: tuple[Standardized, ...],
        answers: tuple[Answers, ...],
        labels: tuple[Label, ...] = (),
        coded: Table | None = None,
        predictors: Predictors | None = None,
    ) -> FactorProblem:
        structure: Exploratory | Pattern | Paths = self.family(
            data.p - data.n_predictors, self.n_factors
        )
        paths = None
        if self.confirmatory is not None:
            paths = self.confirmatory.paths(data.columns, labels)
            if predictors:
                paths = spec.with_moments(paths, predictors.means, predictors.covariances)
            structure = spec.simplest(paths)
            if answers:
                paths = self.confirmatory.with_items(paths, answers[0].pairs.items)
                structure = paths if isinstance(structure, Paths) else structure
            if paths.has_means and not data.complete.has_mean:
                raise DataError(
                    "The model has intercepts (~ 1), and the matrix has no means. Pass mean= to "
                    "Moments.from_covariance, or leave those lines out."
                )
        return FactorProblem(
            structure=structure,
            paths=paths,
            data=data,
            groups=groups,
            answers=answers,
            coded=coded,
            predictors=predictors,
            priors=self.priors,
            rotation=self.rotation,
            rotation_asked=self.rotation_asked,
        )


def problem_again(
    rows: Table | Scatter, model: Mapping[str, Any], priors: FactorPriors
) -> FactorProblem:
    """Of a posterior, from the `rows` that it holds and what it knows of its `model`."""
    structure = model["structure"]
    paths = structure if isinstance(structure, Paths) else None
    labels = () if paths is None else paths.groups
    coded = rows if labels and isinstance(rows, Table) else None
    standardized = partial(
        standardize,
        method="extend",
        common_scale=structure.noise.tied,
        tail_df=model["tail_df"],
        n_predictors=len(model["predictors"] or ()),
    )
    source = rows if coded is None else without_codes(coded)
    data, groups, answers = _observed(source, coded, labels, model["items"], standardized)
    return FactorProblem(
        structure=structure,
        paths=paths,
        data=data,
        groups=groups,
        answers=answers,
        coded=coded,
        # The rows may be fewer than before. A path model's own terms fix its predictors' origin.
        predictors=model["predictors"] if paths else _with_moments(model["predictors"], groups),
        priors=priors,
        rotation=model["rotation"],
        rotation_asked=model["rotation_asked"],
    )


def _way_to_model(predictors: Predictors, rows: Table) -> str:
    """What to do about gaps in predictors."""
    has_gaps = {x: np.isnan(rows.values[:, rows.columns.find(x)]).any() for x in predictors.labels}
    first = max(has_gaps, key=has_gaps.__getitem__)
    others = " + ".join(str(label) for label, own in has_gaps.items() if not own)
    line = f"{first} ~ {others}" if others else f"{first} ~~ {first}"
    return f"Leave those rows out, or model the column too, by adding {line!r} to the syntax."


def _with_moments(
    predictors: Predictors | None, groups: Sequence[Standardized]
) -> Predictors | None:
    if predictors is None:
        return None
    means = np.array([data.predictors.mean for data in groups])
    covariances = np.array([data.predictors.matrix() / data.n for data in groups])
    return replace(predictors, means=means, covariances=covariances)


def _observed(
    source: Rows | Scatter,
    coded: Table | None,
    labels: tuple[Label, ...],
    items: Items | None,
    standardized: Callable[[Rows | Scatter], Standardized],
) -> tuple[Standardized, tuple[Standardized, ...], tuple[Answers, ...]]:
    """All the rows, each group's, and each group's answers to any items."""

    def group(label: Label, rows: Rows | Scatter) -> Standardized:
        assert isinstance(rows, Table)
        try:
            if len(rows) <= len(rows.columns):
                raise DataError(
                    f"It has {counted(len(rows), 'row')}, and needs more than there are columns "
                    f"({len(rows.columns)}). Merge it with another, or leave it out."
                )
            require_separable(data := standardized(rows))
            return data
        except DataError as error:
            raise DataError(f"Group {listing([label])}: {error}") from None

    require_separable(whole := standardized(source))
    parts = [source] if coded is None else apart(coded, len(labels))
    groups = tuple(map(group, labels, parts)) or (whole,)
    answers = [Answers.counted(as_rows(a), b, items) for a, b in zip(parts, groups) if items]
    return whole, groups, tuple(answers)
