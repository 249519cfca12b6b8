"""Plots for choosing a model: eigenvalues against chance, and criteria side by side."""

from functools import partial
from typing import Any, Protocol, get_args, runtime_checkable

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, StrMethodFormatter
from numpy.typing import ArrayLike

from latentia.checks.criteria import leading, parallel_analysis
from latentia.data.keep_codes import takes_keep_codes
from latentia.data.sources import as_source
from latentia.data.table import Data
from latentia.errors import DataError, check_count, counted
from latentia.inference.standardized import standardize
from latentia.models.mixture.shapes import CovarianceName
from latentia.plots import canvas, subsets
from latentia.plots.names import short_names
from latentia.views import Spectrum, Viewable

_CRITERIA = {"bic": "BIC", "sbic": "singular BIC", "icl": "ICL"}
_DASHES = ("-", "--", "-.", ":")
_MOST_MODELS = 60


@runtime_checkable
class Choice(Protocol):
    """What `select` returns."""

    @property
    def best(self) -> int: ...
    @property
    def table(self) -> pd.DataFrame: ...
    @property
    def choices(self) -> dict[str, int]: ...
    @property
    def rule(self) -> str: ...


@takes_keep_codes
def scree(
    source: Viewable | Data,
    *,
    max_factors: int = 20,
    seed: int = 0,
    ax: Axes | None = None,
    keep_codes: bool = False,
) -> Axes:
    """The leading eigenvalues of the correlations, beside their 95th percentiles for pure noise.

    For PCA and kernel PCA it draws the share of the variance in each fitted component, and for
    `adequacy` the eigenvalues alone.

    Args:
        source: rows (n, p), their `Moments`, or a fit.
        max_factors: the most eigenvalues to draw.
        seed: of the tables of pure noise.
        ax: the axes to draw on, by default new ones.
        keep_codes: take numbers that look like codes for missing, such as -99, as values.
    """
    check_count("max_factors", max_factors)
    if isinstance(source, Viewable):
        wanted = "data, or the fit of a factor model, PCA or kernel PCA"
        view, spectrum = subsets.part_of(source, lambda view: view.spectrum, "scree", wanted)
        if not view.data.n_obs:
            raise DataError(
                "plots.scree needs data, and given parameters have none. Pass the data."
            )
        notes = ["Of what the predictors leave."] * bool(view.data.predictors)
    else:
        data = standardize(as_source(source), "a scree plot")
        spectrum, notes = Spectrum(parallel=partial(parallel_analysis, data)), []
    names = ("Factor", "Eigenvalue of the correlations")
    if spectrum.shares is not None:
        lines = {
            "Each component": 100 * spectrum.shares,
            "Cumulative": 100 * spectrum.shares.cumsum(),
        }
        names = ("Component", "Share of the variance (%)")
    elif spectrum.parallel is None:
        lines = {"Data": spectrum.eigenvalues}
    else:
        found = spectrum.parallel(seed)
        lines = {"Data": found["eigenvalue"], "Noise, 95th percentile": found["noise"]}
        above = leading(found["eigenvalue"], found["noise"])
        notes.append(f"Parallel analysis suggests {counted(above, 'factor')}.")
    ax = canvas.prepared(ax, 5.2, 3.7)
    for number, (name, values) in enumerate(lines.items()):
        shown = np.asarray(values)[:max_factors]
        look: dict[str, Any] = {
            "linestyle": "--" if number else "-",
            "markersize": 3 if number else 5,
        }
        ax.plot(np.arange(len(shown)) + 1, shown, label=name, **look, **canvas.style(number))
    if len(shown) < len(values):
        notes.append(f"Showing the first {len(shown)} of {len(values):,}.")
    ax.set(xlim=(0.5, len(shown) + 0.5), ylim=(0, None))
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    canvas.name_axes(ax, *names)
    if len(lines) > 1:
        canvas.add_legend(ax, *ax.get_legend_handles_labels(), loc="best")
    return canvas.titled(ax, "Scree plot", notes, 4.4)


def comparison(result: pd.DataFrame | Choice, *, ax: Axes | None = None) -> Axes:
    """How far each model falls short of the best, for a table from `compare` or from `select`.

    Bars reach two standard errors of the difference. A hollow mark is a fit with a warning.
    A choice by evidence is drawn as each count's probability.

    Args:
        result: what `compare` or `select` returned.
        ax: the axes to draw on, by default new ones.
    """
    if isinstance(result, pd.DataFrame) and "criterion" in result.attrs:
        return _ranking(result, ax)
    if isinstance(result, Choice):
        return (_probabilities if "probability" in result.table else _selection)(result, ax)
    raise TypeError(
        f"plots.comparison takes what lt.compare or lt.select returns, not this "
        f"{type(result).__name__}."
    )


def _ranking(table: pd.DataFrame, ax: Axes | None) -> Axes:
    criterion, total = table.attrs["criterion"], len(table)
    table = table.iloc[: canvas.rows_that_fit(ax, _MOST_MODELS)]
    if criterion == "bic":
        gaps, title, axis = table["bic_diff"], "BIC", "BIC above the best"
    elif criterion == "evidence":
        gaps, title, axis = 0 - table["log_bayes_factor"], criterion, "Log evidence below the best"
    elif "error_diff" in table:
        gaps, title, axis = table["error_diff"], criterion, "Mean squared error above the best"
    else:
        gaps, title, axis = (
            table["elpd_diff"],
            criterion.replace("loo", "LOO"),
            "elpd below the best",
        )
    names, rows, finite = short_names(table.index), np.arange(len(table)), np.isfinite(gaps)
    ax = canvas.prepared(ax, 5.2 + canvas.text_inches(names), 1.6 + 0.3 * len(table))
    ax.axvline(0, color=canvas.GREY, linewidth=0.8)
    notes = ["Nearer zero is better."]
    if "dse" in table:
        ax.hlines(rows, gaps - 2 * table["dse"], gaps + 2 * table["dse"], color=canvas.BLUE)
        notes.append("Bars reach two standard errors of the difference.")
    if criterion == "evidence":
        errors = 2 * np.hypot(table["error"], table["error"].iloc[0]) * (rows > 0)
        ax.hlines(rows, gaps - errors, gaps + errors, color=canvas.BLUE)
        for how, look in _rescaled():
            ax.scatter(-table[f"log_bayes_factor_{how}"], rows, **look)
        canvas.add_legend(ax, *ax.get_legend_handles_labels(), loc="best")
        notes = ["Further left is better. Bars reach two Monte Carlo errors of the difference."]
    notes += _marks(ax, gaps[finite], rows[finite], table["warning"][finite], 0)
    # One hopeless model squeezes the others together, so the numbers stand beside the marks.
    for row, gap in enumerate(gaps):
        text = f"{gap:,.0f}" if abs(gap) >= 100 else f"{gap:.3g}"
        text = text if np.isfinite(gap) else "degenerate"
        ax.text(1.02, row, text, va="center", transform=ax.get_yaxis_transform(), fontsize=8)
    notes += [f"Showing the first {len(table)} of {total:,} fits."] * (len(table) < total)
    canvas.name_rows(ax, names)
    canvas.name_axes(ax, axis)
    return canvas.titled(ax, f"Models by {title}", notes, 4.2)


def _selection(selection: Choice, ax: Axes | None) -> Axes:
    table = selection.table.replace([np.inf, -np.inf], np.nan)
    gaps = {name: table[key] - table[key].min() for key, name in _CRITERIA.items() if key in table}
    if "shape" in table:
        shapes = [name for name in table if name.split()[-1] in get_args(CovarianceName)]
        gaps = {name: table[name] - table[shapes].min(axis=None) for name in shapes}
    if "elpd_diff" in table:
        gaps[f"{selection.rule}, as -2 elpd"] = 2 * table["elpd_diff"]
    if "chisq_scaled" in table and not gaps:
        gaps["Scaled chi-square"] = table["chisq_scaled"] - table["chisq_scaled"].min()
    ax, notes = canvas.prepared(ax, 5.4 + 1.5 * ("shape" in table), 4.0), []
    for number, (name, values) in enumerate(gaps.items()):
        look = {
            "linestyle": _DASHES[number % len(_DASHES)],
            "markersize": 5,
            **canvas.style(number),
        }
        ax.plot(table.index, values, label=name, **look)
        # A count's warning is of its best shape alone.
        is_other = name in table and "shape" in table and table["shape"] != name
        notes += _marks(
            ax,
            table.index,
            values,
            table["warning"].mask(is_other & table["warning"].notna(), ""),
            number,
        )
    notes = notes[:1]
    ax.axvline(selection.best, color=canvas.GREY, linestyle=":", zorder=0)
    # Differences of 5 decide, and differences of 5,000 are common.
    ax.set_yscale("symlog", linthresh=10)
    ax.set_ylim(-1, 2 * max(10, *(values.fillna(0).max() for values in gaps.values())))
    ax.yaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    noun = str(table.index.name).removeprefix("n_")
    choice, above = counted(selection.best, noun[:-1]), "Above"
    place: dict[str, Any] = {"loc": "best"}
    if "shape" in table:
        choice, above, place = f"{choice}, {table.loc[selection.best, 'shape']}", "BIC above", {}
    canvas.name_axes(ax, f"Number of {noun}", f"{above} the lowest (log scale past 10)")
    canvas.add_legend(ax, *ax.get_legend_handles_labels(), **place)
    choice = f"Recommended: {choice}, by {selection.rule}."
    notes[:0] = _other_choices(selection)
    if "bic" in table and len(lost := table.index[table["bic"].isna()]):
        notes.append(f"Degenerate, and not drawn: {', '.join(map(str, lost))}.")
    return canvas.titled(ax, f"How many {noun}", [choice, *notes], 4.4)


def _probabilities(selection: Choice, ax: Axes | None) -> Axes:
    table, ax = selection.table, canvas.prepared(ax, 5.4, 4.0)
    warned = table["warning"].to_numpy() != ""
    faces = np.where(warned, "white", canvas.BLUE).tolist()
    ax.bar(table.index, table["probability"], 0.6, color=faces, edgecolor=canvas.BLUE)
    for (how, look), shift in zip(_rescaled(), (-0.12, 0.12)):
        ax.scatter(table.index + shift, table[f"probability_{how}"], clip_on=False, **look)
    ax.set_ylim(0, 1.02)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    noun = str(table.index.name).removeprefix("n_")
    canvas.name_axes(ax, f"Number of {noun}", "Probability")
    canvas.add_legend(ax, *ax.get_legend_handles_labels(), loc="best")
    notes = [f"Recommended: {counted(selection.best, noun[:-1])}, by {selection.rule}."]
    notes += _other_choices(selection) + ["Hollow bars: the fit has a warning."] * int(warned.any())
    return canvas.titled(ax, f"How many {noun}", notes, 4.4)


def _other_choices(selection: Choice) -> list[str]:
    others = [f"{name} {k}" for name, k in selection.choices.items() if k != selection.best]
    return [f"Other choices: {', '.join(others)}."] * bool(others)


def _rescaled() -> list[tuple[str, dict[str, Any]]]:
    """How the priors' scales were changed, and the look of what that gives."""
    return [
        (how, {"s": 24, "zorder": 2.5, "label": f"Priors' scales {how}", **canvas.style(number)})
        for number, how in enumerate(("halved", "doubled"), 1)
    ]


def _marks(ax: Axes, x: ArrayLike, y: ArrayLike, warnings: pd.Series, number: int) -> list[str]:
    look, warned = canvas.style(number), warnings.to_numpy() != ""
    faces = np.where(warned, "white", look["color"]).tolist()
    ax.scatter(
        x, y, 36, marker=look["marker"], facecolors=faces, edgecolors=look["color"], zorder=3
    )
    return ["Hollow marks: the fit has a warning."] * bool(warned.any())
