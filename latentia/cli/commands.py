"""What each command fits, and the steps that all of them share."""

from argparse import Namespace
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import latentia as lt
from latentia.api.model import Model, variants_of
from latentia.api.selection import Selection, recommendation
from latentia.checks.findings import Finding, texts, warning
from latentia.cli import series
from latentia.cli.confirmatory import read_model
from latentia.cli.inputs import Input
from latentia.cli.outputs import check_paths, to_json, writing
from latentia.cli.scales import read_scales, read_target, with_columns
from latentia.cli.usage import METHOD_OPTIONS, NEED_ROWS, SERIES_OPTIONS, UsageError, given
from latentia.cli.wording import for_terminal
from latentia.data.columns import Columns
from latentia.data.files.options import find_columns
from latentia.data.files.writing import replacing, write_csv
from latentia.data.table import Data
from latentia.errors import DataError
from latentia.inference.factor.rotation import checked_target
from latentia.results.factor.fit import FactorFit
from latentia.results.result import Result, with_scaling
from latentia.views import format_number, view_of

_SCALED = (
    "The columns were scaled (less their mean, over their standard deviation) before the fit. The "
    "estimates are in those units, and the fit scales new rows alike."
)


class Job(NamedTuple):
    data: Input
    fit: Result
    scores: Callable[[pd.DataFrame], pd.DataFrame]
    selection: Selection | None = None
    more: tuple[str, dict[str, object]] = ("", {})  # to print after the fit, and the same for JSON


def run(args: Namespace, warned: Callable[[], list[str]]) -> tuple[str, list[str]]:
    """Fit and write the files asked for. Returns the text for stdout, and each warning once."""
    check_paths(args)
    _check_row_flags(args)
    commands = {
        "factor": _factor,
        "invariance": _invariance,
        "cluster": _cluster,
        "pca": _pca,
        "kernel-pca": _kernel_pca,
        "reliability": _reliability,
    }
    data, fit, scores, selection, (more_text, more_values) = commands[args.command](args)

    def findings() -> list[Finding]:
        own = {found.text: found for found in fit.findings}
        if selection is not None:
            # What it found of other fits must not fail this one.
            own = {f.text: f for f in selection.findings if f.severity != "failure"} | own
        said = {text: warning("remark", "data", text) for text in warned()} | own
        # A selection quotes the warnings of the fit that it recommends.
        repeats = selection is not None and fit is selection.fits[selection.best]
        return [f for f in said.values() if not (repeats and f.code == "troubled_choice")]

    if args.scores:
        with writing(args, "scores") as path, replacing(path) as scratch:
            write_csv(map(scores, data.blocks()), scratch)
    if given(args, "predictions"):
        assert isinstance(fit, FactorFit)
        with writing(args, "predictions") as path, replacing(path) as scratch:
            write_csv(map(data.unscaled, map(fit.predict, data.blocks())), scratch)
    if args.save or args.report:
        # These outlive the terminal, so they also carry what was said about the file.
        kept = replace(fit, findings=findings())
        if data.scaling is not None:
            by_column = dict(zip(data.columns, map(tuple, np.transpose(data.scaling).tolist())))
            scaled = [*kept.findings, warning("scaled", "data", _SCALED)]
            kept = with_scaling(replace(kept, findings=scaled), by_column)
        if args.save:
            with writing(args, "save") as path:
                kept.save(path, rows=args.save_rows)
        if args.report:
            with writing(args, "report") as path:
                kept.report(path, row_labels=args.report_row_labels)

    notes = list(map(for_terminal, texts(findings(), "warning", "failure")))
    if args.json:
        said = [replace(found, text=for_terminal(found.text)) for found in findings()]
        values = {
            **_values(data, fit, selection),
            **more_values,
            "warnings": notes,
            "findings": said,
        }
        return to_json(values), notes
    parts = [view_of(fit).text(), *filter(None, [more_text])]
    if selection is not None:
        parts.insert(0, recommendation(selection))
    if data.scaling is not None:
        scaling = pd.DataFrame(dict(zip(["mean", "sd"], data.scaling)), data.columns)
        parts.append(
            f"Estimates are of columns scaled by\n{scaling.to_string(float_format=format_number)}"
        )
    return "\n\n".join(parts), notes


def _check_row_flags(args: Namespace) -> None:
    if args.save_rows and not args.save:
        raise UsageError("--save-rows needs --save.")
    if args.report_row_labels and not args.report:
        raise UsageError("--report-row-labels needs --report.")
    needs_rows = args.command == "kernel-pca" or getattr(args, "method", None) == "spectral"
    if needs_rows and args.save and not args.save_rows:
        raise UsageError(
            "This fit places new rows by the training rows, so its file must hold them. Add "
            "--save-rows, or leave --save out."
        )


def _values(data: Input, fit: Result, selection: Selection | None) -> dict[str, object]:
    values: dict[str, object] = {"columns": data.modelled, **view_of(fit).values()}
    if selection is not None:
        chosen = {name: getattr(selection, name) for name in ("best", "rule", "choices")}
        values["selection"] = {**chosen, "table": selection.table.reset_index().to_dict("records")}
    if data.scaling is not None:
        values["scaling"] = dict(zip(["columns", "mean", "sd"], [data.columns, *data.scaling]))
    return values


def _factor(args: Namespace) -> Job:
    if given(args, *SERIES_OPTIONS):
        return _series(args)
    streams = args.goal in (None, "structure") and not given(args, *NEED_ROWS)
    passes = {
        "can_stream": streams and (args.ordinal is None or args.method == "wls"),
        "many_passes": args.ordinal is not None,
    }
    if args.model:
        stated, data = read_model(args)
        model, selection = lt.FactorAnalysis(**stated, **_items(args, data)), None
        fit = data.fit(partial(_fit_model, args, model, **data.weights), **passes)
    else:
        data = Input(args, args.columns, args.scale, args.predictors or ())
        family, count = lt.PPCA if args.ppca else lt.FactorAnalysis, args.n_factors
        options = given(args, "rotation", "tails") | _items(args, data)
        if args.predictors:
            # An indicator, such as site[north], stays as it was typed.
            named = [x for x in args.predictors if "[" in x and x not in data.all_columns]
            whole = [x for x in data.predictors if not any(y.startswith(f"{x}[") for y in named)]
            options["predictors"] = whole + named
        if args.target:
            target, options["rotation"] = read_target(args.target), "none"
            count = target.shape[1] if count is None else count
            checked_target(target, Columns.from_labels(data.modelled), count)
        estimate = _estimator(args, family, count, options)
        fit, selection = data.fit(partial(estimate, **data.weights), **passes)
        if args.target:
            fit = fit.rotate("target", target=target)
    return Job(
        data, fit, partial(fit.transform, method=args.score_method or "regression"), selection
    )


def _series(args: Namespace) -> Job:
    data, count = Input(args, args.columns, args.scale), args.n_factors
    options = given(args, "rotation", "tails")
    if args.target:
        target, options["rotation"] = read_target(args.target), "none"
        count = target.shape[1] if count is None else count
        checked_target(target, Columns.from_labels(data.modelled), count)
    rows = series.dated(args, *data.blocks())
    fit, selection = series.fitted(args, rows, count, partial(_fit_model, args), **options)
    if args.target:
        fit = fit.rotate("target", target=target)
    job = Job(data, fit, partial(series.scores, args, fit, rows), selection)
    return job._replace(more=series.forecast(args, fit, rows, data)) if args.forecast else job


def _items(args: Namespace, data: Input) -> dict[str, Any]:
    if args.ordinal is None:
        return {}
    # A run is of the file's columns, and may span some that the model leaves out.
    named = [data.all_columns[j] for j in find_columns(args.ordinal, data.all_columns)]
    if named and not {*named} & {*data.modelled}:
        raise DataError("--ordinal names none of the columns that are fitted.")
    return {"ordinal": [name for name in named if name in data.modelled] or True}


def _invariance(args: Namespace) -> Job:
    stated, data = read_model(args)
    options = {**given(args, "robust"), **data.weights, "free": stated.pop("free", ())}
    model = lt.FactorAnalysis(**stated, **_items(args, data))
    ladder = partial(lt.invariance, model, seed=args.seed, **options)
    return Job(data, data.fit(ladder, can_stream=False), pd.DataFrame)


def _cluster(args: Namespace) -> Job:
    data = Input(args, args.columns, args.scale)
    if args.method == "spectral":
        model = lt.SpectralClustering(args.n_clusters, **given(args, *METHOD_OPTIONS["spectral"]))
        graph = data.fit(partial(model.fit, seed=args.seed), can_stream=False)
        return Job(data, graph, lambda rows: pd.concat([graph.labels, graph.embedding], axis=1))

    family: Any = lt.SphericalMixture
    options, count = {"shared_variance": args.shared}, args.n_clusters
    if args.method != "projection":
        family, options = lt.GaussianMixture, given(args, "tails")
        options |= {"n_factors": args.cluster_factors}
        if args.covariance != "auto" or args.shared:
            options["shared"] = args.shared
        if args.covariance != "auto":
            options["covariance"] = args.covariance
        elif isinstance(count, int):
            count = range(count, count + 1)
    estimate = _estimator(args, family, count, options)
    streams = args.method == "ml" and args.goal in (None, "structure")
    fit, selection = data.fit(
        partial(estimate, **data.weights), can_stream=streams, many_passes=True
    )

    def memberships(rows: pd.DataFrame) -> pd.DataFrame:
        table = fit.predict_proba(rows).add_prefix("probability_")
        table.insert(0, "cluster", fit.predict(rows).to_numpy())
        return table

    return Job(data, fit, memberships, selection)


def _pca(args: Namespace) -> Job:
    options = given(args, "n_components", "scale", "whiten", "solver")
    if args.n_components == "all":
        options["n_components"] = None
    data = Input(args, args.columns, standardize=False)
    fit = data.fit(partial(lt.PCA(**options).fit, seed=args.seed, **data.weights), can_stream=True)
    return Job(data, fit, fit.transform)


def _kernel_pca(args: Namespace) -> Job:
    names = ("kernel", "gamma", "degree", "coef0", "solver", "rank", "tolerance", "max_iter")
    data = Input(args, args.columns, args.scale)
    model = lt.KernelPCA(**given(args, "n_components", *names))
    fit = data.fit(partial(model.fit, seed=args.seed), can_stream=False)
    return Job(data, fit, lambda rows: fit.scores)


def _reliability(args: Namespace) -> Job:
    ordinal = bool(args.ordinal)
    if not args.scales:
        data = Input(args, args.columns, standardize=False)
        reverse = with_columns(args.reverse or [], data.columns)
        estimate = partial(lt.reliability, reverse=reverse, ordinal=ordinal, **data.weights)
        found = data.fit(estimate, can_stream=True, many_passes=ordinal)
        return Job(data, found, pd.DataFrame)
    typed = read_scales(args.scales)
    data = Input(args, [x.removeprefix("-") for own in typed.values() for x in own], False)
    scales = {name: with_columns(items, data.columns) for name, items in typed.items()}
    score = partial(lt.scale_scores, scales=scales, **given(args, "limits", "min_answered"))
    scored = data.fit(partial(score, ordinal=ordinal), can_stream=False)
    return Job(data, scored, lambda rows: scored.scores)


def _estimator(
    args: Namespace, family: Any, count: int | range | str | None, options: dict[str, Any]
) -> Callable[..., tuple[Any, Selection | None]]:
    """From data to a fit, and to the selection that chose its count if one was not given."""
    is_one_fit = isinstance(count, int) or given(args, "unknown_count")
    model = family(count if is_one_fit else 1, **options)  # checks the options now

    def estimate(data: Data, **weights: str) -> tuple[Result, Selection | None]:
        if is_one_fit:
            return _fit_model(args, model, data, **weights), None
        counts = count if isinstance(count, range) else None
        asked = {**given(args, "goal"), **weights, **options}
        selection = lt.select(family, data, counts, seed=args.seed, **asked)
        if args.method == ("ml" if args.ordinal is None else "wls") and not args.max_iter:
            return selection.fits[selection.best], selection
        variant = selection.table.get("shape", {}).get(selection.best, "")
        chosen = family(selection.best, **variants_of(family, options)[variant])
        return _fit_model(args, chosen, data, **weights), selection

    return estimate


def _fit_model(args: Namespace, model: Model, data: Data, **weights: str) -> Any:
    options = given(args, *METHOD_OPTIONS[args.method], "robust", "bootstrap")
    return getattr(model, f"fit_{args.method}")(data, seed=args.seed, **weights, **options)
