"""The public NumPyro model of a path model: its text and columns, given to `paths_model`."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import pandas as pd
from numpy.typing import ArrayLike
from numpyro import handlers

from latentia.data.columns import Columns, Label
from latentia.data.predictors import Predictors, indicators_among
from latentia.data.scatter import Gathered, Scatter, scatter_of
from latentia.data.table import as_frame
from latentia.errors import DataError, check_count, listing
from latentia.linalg.arrays import Array, is_traced, namespace
from latentia.linalg.compiling import require_sound_compiler
from latentia.models.factor import specification as spec
from latentia.models.factor.blocks import BlockMoments, Blocks
from latentia.models.factor.complete import Complete
from latentia.models.factor.definitions import named_values
from latentia.models.factor.labels import stated_labels
from latentia.models.factor.model import require_standardised
from latentia.models.factor.paths import Paths
from latentia.models.factor.paths_model import moments_log_likelihood, row_laws, sample_point
from latentia.models.factor.paths_priors import (
    PathPriors,
    is_proper,
    plan_of,
    require_priors_exist,
    resolve,
    sites_of,
)
from latentia.models.factor.priors import (
    FactorPriors,
    for_columns,
    reference_units,
    require_suitable,
)
from latentia.models.factor.syntax import Statement
from latentia.models.factor.terms import ScaleBy
from latentia.models.sites import derived, plate_shape, sample_tail_df, takes_sampled_df
from latentia.models.tails import TailName, checked_df
from latentia.runtime import full_precision_products

Cells: TypeAlias = pd.DataFrame | Mapping[str, ArrayLike] | ArrayLike

_RAW = "raw"  # the sample sites' prefix, since they hold no parameter in its own units
_SITES = ("x", "row", "tail_df", "inside")


@full_precision_products
@takes_sampled_df
def path_model(
    x: Cells | Gathered | None,
    syntax: str,
    *,
    predictors: Cells | None = None,
    priors: FactorPriors | None = None,
    scale_by: ScaleBy = "marker",
    growth: bool = False,
    orthogonal: bool = False,
    n_rows: int | None = None,
    gaps: bool | None = None,
    tails: TailName = "normal",
    tail_df: Array | float | None = None,
    weights: ArrayLike | None = None,
) -> dict[str, Array]:
    """v = a + A v + G w + e with e ~ N(0, S), for explained columns and factors v, predictors w.

    The factors are integrated out, and the predictors are conditioned on.

    Args:
        x: the p explained columns, with NaN in missing cells: a frame, a dict of (n,) arrays, or
            an array (n, p) in the order in which `syntax` first names them. `Moments` of them and
            the predictors cost the same for any n. None simulates.
        syntax: the model, as for `FactorAnalysis`. So are `scale_by`, `growth` and `orthogonal`.
        predictors: the k columns that only predict, in any of the first three forms. By default
            they are looked up in x. They may be values that your own model has drawn.
        priors: taken as they stand, so the defaults suit standardised columns. For other units
            pass `FactorPriors().scaled_to(data)`, which gives the priors of `fit_mcmc(data)`.
        n_rows: how many to simulate, if there are no predictors to tell.
        gaps: whether x may hold NaN. It is looked up if x is a constant and assumed if not.
        tails: "student" divides each row's S by its own u ~ Gamma(v/2, rate v/2).
        tail_df: v, which may be a value that you sample. If left out, it is the site "tail_df".
        weights: (n,), how many times each row counts.

    Returns a deterministic site for each parameter that is not fixed, such as "f =~ b", "y ~ w" and
    "y ~ 1", and one for each label and each `:=`. They are in the data's units. The sample sites
    begin with "raw_", and are on the sampler's scale. The likelihood is the site "x", (n, p).
    """
    require_sound_compiler()
    statements, df = _statements(syntax), checked_df(tails, tail_df)
    priors, how = priors or FactorPriors(), spec.Constraints(scale_by, (), (), orthogonal, growth)
    require_suitable(priors, False, df)
    if plate_shape():
        raise ValueError("path_model takes no plate. Give each call its own handlers.scope.")
    data = _read(statements, x, predictors)
    paths, resolved, (center, scale) = _with_priors(syntax, data.columns, how.checked(), priors)
    if priors.units == "relative" and x is not None:
        _require_standardised(data)
    if isinstance(data.x, Scatter) and (df != np.inf or weights is not None):
        raise ValueError("Student rows and weights need the rows themselves, not their moments.")
    counts = np.ones(()) if weights is None else _checked_weights(weights)
    n = _row_count(data, n_rows, weights)

    with handlers.scope(prefix=_RAW, divider="_"):
        point = sample_point(paths, resolved)
    sites = _named_sites(paths, resolved, point) | sample_tail_df(resolved.tail_df, df)
    if plan_of(paths).is_cut:
        numpyro.factor("inside", jnp.where(is_proper(paths, point), 0.0, -jnp.inf))
    if isinstance(data.x, Scatter):
        numpyro.factor("x", _of_moments(paths, point, data.x, center, scale))
        return sites

    if gaps is None:
        gaps = data.x is not None and (is_traced(data.x) or bool(np.isnan(data.x).any()))
    as_given = np.zeros((1, paths.p)), np.ones((1, paths.p))
    (law,) = row_laws(paths, point, resolved, as_given, data.predictors, sites.get("tail_df"), gaps)
    # NumPyro takes no scale of 0, so such rows are masked.
    counted = handlers.scale(scale=namespace(counts).where(counts > 0, counts, 1.0))
    with numpyro.plate("row", n), counted:
        numpyro.sample("x", law if weights is None else law.mask(counts > 0), obs=data.x)
    return sites


class _Data(NamedTuple):
    columns: Columns  # the explained ones, and then the predictors
    x: Scatter | Array | None
    predictors: Array | None


@lru_cache(maxsize=32)
def _statements(syntax: str) -> list[Statement]:
    if not isinstance(syntax, str):
        raise TypeError(f"syntax must be a model's text, not {type(syntax).__name__}.")
    return spec.checked_statements(syntax)


def _with_priors(
    syntax: str, columns: Columns, how: spec.Constraints, priors: FactorPriors
) -> tuple[Paths, PathPriors, tuple[np.ndarray, np.ndarray]]:
    """Also the columns' means and spreads, as the priors take them to be.

    Those stand for the predictors' moments, and not the given rows' own. So a site means the same
    in a call that fits and in one that predicts for other rows.
    """
    paths = spec.paths_from_syntax(_statements(syntax), columns, (), how)
    require_priors_exist(paths)
    names = [*stated_labels(paths), *dict(paths.definitions)]
    if taken := [name for name in names if name in _SITES or name.startswith(f"{_RAW}_")]:
        raise ValueError(f"path_model has a site {listing(taken)} of its own. Rename that label.")
    if not paths.size:
        raise ValueError("The model fixes every parameter. Free one, such as an intercept.")
    priors, first = for_columns(priors, columns, None, paths.n_predictors), paths.n_modelled
    center, scale = reference_units(priors, np.zeros(paths.p), np.ones(paths.p))
    paths = spec.with_moments(paths, center[None, first:], np.diag(scale[first:] ** 2)[None])
    return paths, resolve(priors, paths, center, scale)[0], (center, scale)


def _named_sites(paths: Paths, priors: PathPriors, point: Array) -> dict[str, Array]:
    values = paths.values(point)
    named, labels = named_values(paths, values), stated_labels(paths)
    raw = {k: f"{_RAW}_{x.name}" for x in sites_of(paths, priors) for k in x.parameters.tolist()}
    raw |= dict.fromkeys(plan_of(paths).covariances.tolist(), f"{_RAW}_partials")
    every, sites = sorted(set(raw.values())), dict[str, Array]()
    for place, term in enumerate(paths.terms):
        names = [paths.describe(term)] * (term.value is None) + [term.label] * (
            term.label in labels
        )
        sources = [raw[term.parameter]] if term.parameter in raw else every
        sites |= {x: derived(x, values[place], *sources) for x in names if x not in sites}
    return sites | {name: derived(name, named[name], *every) for name, _ in paths.definitions}


def _of_moments(
    paths: Paths, point: Array, x: Scatter, center: np.ndarray, scale: np.ndarray
) -> Array:
    """The log likelihood of the explained columns given the predictors, in the data's units."""
    if paths.has_means and not x.has_mean:
        raise DataError("The model has intercepts. Pass mean= to Moments.from_covariance.")
    n, covariance = np.array([x.n_obs], float), x.matrix() / x.n_obs / np.outer(scale, scale)
    moments = BlockMoments(n, ((x.mean - center) / scale)[None], covariance[None])
    standard = moments_log_likelihood(paths, point, Blocks(n, center[None], scale[None]), moments)
    return standard - x.n_obs * np.log(scale[: paths.n_modelled]).sum()


def _read(statements: Sequence[Statement], x: Any, predictors: Any) -> _Data:
    causes = spec.predictors_in(statements)
    explained = [name for name in spec.columns_in(statements) if name not in causes]
    if predictors is not None and (isinstance(x, Gathered) or not causes):
        raise ValueError("Leave predictors out: the model has none, or they are in the moments.")
    if isinstance(x, Gathered):
        found = scatter_of(x)
        labels, places = _found(found.columns, [*explained, *causes], causes)
        return _Data(Columns(labels), found.take_columns(places), None)
    rows = None if x is None else _cells(x, explained, "x")[1]
    if not causes:
        return _Data(Columns(tuple(explained)), rows, None)
    if predictors is None and not isinstance(x, Mapping) and as_frame(x) is None:
        raise ValueError(f"Give predictors=, with the columns {listing(causes)}.")
    labels, known = _cells(x if predictors is None else predictors, causes, "predictors")
    if not is_traced(known) and (absent := np.isnan(known).any(axis=0)).any():
        raise DataError(
            f"Predictor {listing(Columns(labels).where(absent))} has gaps, and predictors are "
            "taken as known. Leave those rows out, or let the model explain the column."
        )
    return _Data(Columns((*explained, *labels)), rows, known)


def _cells(table: Any, names: list[str], role: str) -> tuple[tuple[Label, ...], Array]:
    """The columns that have these `names`, with indicators in place of a predictor's text."""
    coded = names if role == "predictors" else []
    is_drawn = isinstance(table, Mapping) and namespace(*table.values()) is not np
    if not is_drawn and (frame := as_frame(table)) is not None:
        table = Predictors.found_in(frame, coded).coded(frame)
    elif not isinstance(table, Mapping):
        if (values := _floats(table)).shape[1:] != (len(names),):
            raise ValueError(
                f"Expected {role} of shape (n, {len(names)}), for {listing(names)}; got "
                f"{values.shape}."
            )
        return tuple(names), values
    keys = list(table)
    labels, places = _found(Columns.as_found(keys), names, coded)
    columns = [_floats(table[keys[place]]) for place in places]
    if len({own.shape for own in columns}) > 1 or columns[0].ndim != 1:
        raise ValueError(f"The columns of {role} must each have shape (n,).")
    return labels, namespace(*columns).stack(columns, axis=-1)


def _found(
    columns: Columns, names: list[str], coded: list[str]
) -> tuple[tuple[Label, ...], list[int]]:
    """Their labels and places. One that is `coded` may stand for its indicators.

    No order depends on the table's, so draws from one table suit any other.
    """
    labels: list[Label] = []
    for name in names:
        is_text = name in coded and columns.find(name) is None
        labels += (is_text and sorted(indicators_among(columns, name), key=str)) or [name]
    labels = list(dict.fromkeys(labels))
    return tuple(labels), [columns.positions_of([label])[0] for label in labels]


def _checked_weights(weights: ArrayLike) -> Array:
    counts = _floats(weights)
    if counts.ndim != 1 or not (is_traced(counts) or np.all(np.isfinite(counts) & (counts >= 0))):
        raise ValueError("weights must be a finite number for each row, and none below zero.")
    return counts


def _row_count(data: _Data, n_rows: int | None, weights: Any) -> int:
    if isinstance(data.x, Scatter):
        return data.x.n_rows
    given = {"x": data.x, "predictors": data.predictors, "weights": weights}
    counts = {name: len(own) for name, own in given.items() if own is not None}
    counts |= {} if n_rows is None else {"n_rows": check_count("n_rows", n_rows)}
    if not counts:
        raise ValueError("Give the data x, or n_rows to simulate.")
    if len(set(counts.values())) > 1:
        said = ", ".join(f"{count} in {name}" for name, count in counts.items())
        raise ValueError(f"The numbers of rows differ: {said}.")
    return max(counts.values())


def _require_standardised(data: _Data) -> None:
    if isinstance(data.x, Scatter):
        p = len(data.columns)
        return require_standardised(Complete.of(data.x, np.zeros(p), np.ones(p)), "path_model")
    for own in (data.x, data.predictors):
        require_standardised(own, "path_model")


def _floats(values: Any) -> Array:
    return values if isinstance(values, jax.Array) else np.asarray(values, float)
