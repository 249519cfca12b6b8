"""From what a user states to every parameter of a path model, by lavaan's defaults."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter
from itertools import combinations
from typing import Literal, NamedTuple, get_args

from latentia.data.columns import Columns, Label
from latentia.errors import DataError, check_choice, counted, listing
from latentia.models.factor.paths import Paths, ScaleBy, Term
from latentia.models.factor.pattern import Pattern
from latentia.models.factor.syntax import Modifiers, Operator, Statement, parse, refusal

Equal = Literal[
    "loadings",
    "intercepts",
    "means",
    "residuals",
    "residual.covariances",
    "lv.variances",
    "lv.covariances",
    "regressions",
]


class Constraints(NamedTuple):
    """How factors get their scale, and what is the same in all groups."""

    scale_by: ScaleBy = "variance"
    equal: tuple[str, ...] = ()
    free: tuple[str, ...] = ()

    def checked(self) -> "Constraints":
        check_choice("scale_by", self.scale_by, get_args(ScaleBy))
        for kind in self.equal:
            check_choice("equal", kind, get_args(Equal))
        if any(any(found.modifiers) for text in self.free for found in parse(text)):
            raise ValueError('free names parameters, such as "x3 ~ 1", and takes no modifier.')
        return self


class Stated(NamedTuple):
    """A statement whose names are numbers: the columns first, and then the factors."""

    op: Operator
    row: int
    col: int
    modifiers: Modifiers = Modifiers()
    line: int = 0


def checked_statements(text: str) -> list[Statement]:
    """Refuses all that can be refused without the data."""
    statements = parse(text)
    factors = factors_in(statements)
    if not factors:
        raise ValueError("The model names no factor. Write one as 'name =~ column + column'.")
    seen: dict[tuple[str, ...], int] = {}
    order: dict[str, set[str]] = {}
    for found in statements:
        said, ends = listing([str(found)]), [name in factors for name in (found.lhs, found.rhs)]
        if found.key in seen:
            raise refusal(found.line, f"{said} is given twice, first on line {seen[found.key]}.")
        seen[found.key] = found.line
        if found.op == "=~" and found.lhs == found.rhs:
            raise refusal(found.line, f"factor {listing([found.lhs])} is named as its own column.")
        if (found.op == "~" and not all(ends)) or (found.op == "~~" and ends[0] != ends[1]):
            name = listing([found.lhs if ends[1] else found.rhs])
            what = "Observed predictors and outcomes" if found.op == "~" else "Such covariances"
            raise refusal(
                found.line,
                f"{said} needs factors on both sides, and {name} is not one. {what} are not built.",
            )
        if found.op == "~~" and found.lhs == found.rhs:
            if any(value is not None and value < 0 for value in found.modifiers.values):
                raise refusal(found.line, f"{said} fixes a variance below zero.")
        elif found.key[0] == "~" and all(ends):
            order.setdefault(found.key[1], set()).add(found.key[2])
            try:
                TopologicalSorter(order).prepare()
            except CycleError as error:
                loop = " -> ".join(error.args[1])
                raise refusal(found.line, f"{said} closes a loop of regressions, {loop}.") from None
    return statements


def factors_in(statements: Sequence[Statement]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(found.lhs for found in statements if found.op == "=~"))


def columns_in(statements: Sequence[Statement]) -> dict[str, int]:
    """Each name that is not a factor, with the first line that has it."""
    others = {"", *factors_in(statements)}
    lines: dict[str, int] = {}
    for found in statements:
        for name in (found.lhs, found.rhs):
            if name not in others:
                lines.setdefault(name, found.line)
    return lines


def require_columns(statements: Sequence[Statement], columns: Columns) -> None:
    """`columns` are all that the data have."""
    for found in statements:
        if found.op == "=~" and columns.find(found.lhs) is not None:
            problem = f"factor {listing([found.lhs])} is named as a column. Rename the factor."
            raise DataError(*refusal(found.line, problem).args)
    for name, line in columns_in(statements).items():
        if columns.find(name) is None:
            problem = (
                f"the data have no column {listing([name])}, and it is not a factor. The columns "
                f"are {listing(columns.labels, 20)}."
            )
            raise DataError(*refusal(line, problem).args)


def paths_from_syntax(
    statements: Sequence[Statement], columns: Columns, groups: tuple[Label, ...], how: Constraints
) -> Paths:
    factors, stated = factors_in(statements), []
    places = {name: columns.positions_of([name])[0] for name in columns_in(statements)}
    places |= {"": -1} | {name: len(columns) + k for k, name in enumerate(factors)}
    for lhs, op, rhs, modifiers, line in statements:
        row, col = (rhs, lhs) if op == "=~" else (lhs, rhs)
        stated.append(Stated(op, places[row], places[col], modifiers, line))
    loadings = [own for own in stated if own.op == "=~"]
    for own in loadings:  # a factor's only column is that factor, measured without error
        alone = sum(own.row == other.row or own.col == other.col for other in loadings) == 1
        if alone and own.row < len(columns) and ("~~", own.row, own.row) not in _keys(stated):
            stated.append(Stated("~~", own.row, own.row, Modifiers((0.0,))))
    return _completed(stated, Paths(columns.labels, factors, (), groups), how)


def paths_from_pattern(
    pattern: Pattern,
    columns: Columns,
    groups: tuple[Label, ...] = (),
    how: Constraints = Constraints(),  # noqa: B008
) -> Paths:
    stated = [
        Stated("=~", j, pattern.p + k) for k, own in enumerate(pattern.indicators) for j in own
    ]
    return _completed(stated, Paths(columns.labels, pattern.factors, (), groups), how)


def simplest(paths: Paths) -> Paths | Pattern:
    """The same model as a `Pattern`, which the Gibbs sweep and EM take, if it is one."""
    loadings = [term for term in paths.terms if term.op == "=~" and term.row < paths.p]
    own = [[t.row for t in loadings if t.col == paths.p + k] for k in range(len(paths.factors))]
    pattern = Pattern(paths.p, paths.factors, tuple(map(tuple, own)))
    plain = all(own) and paths == paths_from_pattern(pattern, Columns(paths.columns))
    return pattern if plain else paths


def _keys(stated: Sequence[Stated]) -> dict[tuple[str, int, int], Stated]:
    return {_key(own): own for own in stated}


def _key(own: Stated | Term) -> tuple[str, int, int]:
    if own.op == "~~":
        return own.op, min(own.row, own.col), max(own.row, own.col)
    return own.op, own.row, own.col


def _with_defaults(stated: Sequence[Stated], p: int, m: int) -> list[Stated]:
    """Variances, intercepts, and covariances among the first and among the last factors."""
    caused = {own.row for own in stated if own.op in ("=~", "~")}
    passed_on = {own.row if own.op == "=~" else own.col for own in stated if own.op in ("=~", "~")}
    first = [k for k in range(p, m) if k not in caused]
    last = [k for k in range(p, m) if k in caused - passed_on]
    named = [j for own in stated for j in (own.row, own.col) if 0 <= j < p]
    variables = [*dict.fromkeys(named), *range(p, m)]
    defaults = [
        *(Stated("~~", j, j) for j in variables),
        *(Stated("~~", *pair) for own in (first, last) for pair in combinations(own, 2)),
        *(Stated("~1", j, -1) for j in variables),
    ]
    known = _keys(stated)
    return [*stated, *(own for own in defaults if _key(own) not in known)]


def _kind(own: Stated, p: int) -> str:
    if own.op == "~~":
        kinds = [["residual.covariances", "residuals"], ["lv.covariances", "lv.variances"]]
        return kinds[own.row >= p][own.row == own.col]
    return {"=~": "loadings", "~": "regressions"}.get(
        own.op, "intercepts" if own.row < p else "means"
    )


def _completed(stated: Sequence[Stated], empty: Paths, how: Constraints) -> Paths:
    p, count, equal = empty.p, empty.n_groups, set(how.equal)
    every = _with_defaults(stated, p, p + len(empty.factors))
    markers = {own.col: own for own in reversed(stated) if own.op == "=~"}
    exempt = {found.key: found for text in how.free for found in parse(text)}
    unused, terms, scaled = dict(exempt), [], set()
    for group in range(count):
        for number, own in enumerate(every, 1):
            term, kind, value = Term(own.op, own.row, own.col, group), _kind(own, p), None
            if kind == "loadings" and how.scale_by == "marker" and markers[own.col] is own:
                value = 1.0
            # Equal loadings carry the first group's scale to the others, and intercepts its origin.
            if kind == "lv.variances" and how.scale_by == "variance":
                value = None if group and "loadings" in equal and kind not in equal else 1.0
            if kind == "means" and number > len(stated):
                value = None if group and "intercepts" in equal and kind not in equal else 0.0
            values, labels, starts = (_for_group(part, group, count, own) for part in own.modifiers)
            if value == 1 and not values:
                scaled.add(term)
            value, label = values[0] if values else value, "".join(labels)
            if kind in equal and value is None and not any(own.modifiers.labels):
                unused.pop(key := empty.statement(term).key, None)
                label = "" if key in exempt else f".p{number}."
            start = starts[0] if starts else None
            terms.append(replace(term, value=value, label=label, start=start))
    if unused:
        raise ValueError(
            f"free names {listing(map(str, unused.values()))}, which equal= does not hold equal: "
            "it is not in the model, is fixed or labelled, or is of another kind."
        )
    paths = replace(
        empty,
        terms=_numbered(terms),
        scale_by=how.scale_by,
        has_means=count > 1 or any(own.op == "~1" for own in stated),
    )
    return replace(paths, scaled_twice=_scaled_twice(paths, {(t.group, t.col) for t in scaled}))


def _for_group(part: tuple, group: int, count: int, own: Stated) -> tuple:
    if len(part) not in (0, 1, count):
        problem = f"c(...) has {len(part)} entries, and there is {counted(count, 'group')}."
        raise refusal(own.line, problem.replace("there is", "there are") if count > 1 else problem)
    return part[group : group + 1] if len(part) > 1 else part


def _numbered(terms: Sequence[Term]) -> tuple[Term, ...]:
    """Terms with one label are one parameter, which is fixed if any of them is."""
    fixed: dict[str, float] = {}
    for term in terms:
        label, value = term.label, term.value
        if label and value is not None and fixed.setdefault(label, value) != value:
            raise ValueError(f"The label {listing([label])} is on two fixed values.")
    numbers: dict[str | int, int] = {}
    return tuple(
        replace(term, value=value)
        if (value := fixed.get(term.label, term.value)) is not None
        else replace(term, parameter=numbers.setdefault(term.label or place, len(numbers)))
        for place, term in enumerate(terms)
    )


def _scaled_twice(paths: Paths, by_default: set[tuple[int, int]]) -> tuple[str, ...]:
    """The factors whose scale `scale_by` sets, in some group, although the syntax sets it too."""
    loadings = [term for term in paths.terms if term.op == "=~"]
    unit = {(t.group, t.col) for t in paths.terms if t.row == t.col and t.value}
    owners: Mapping[int, set[tuple[int, int]]] = {t.parameter: set() for t in loadings}
    for term in loadings:
        owners[term.parameter].add((term.group, term.col))
    twice = [
        term.col
        for term in loadings
        if (term.group, term.col) in by_default & unit
        and (term.value or (term.value is None and len(owners[term.parameter] & unit) > 1))
    ]
    return tuple(paths.factors[k - paths.p] for k in dict.fromkeys(twice))
