"""Plots for doubting a fit: what the factors leave unexplained, and whether SVI settled."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from latentia.checks.predictive import checked_columns
from latentia.checks.predictors import partial_covariance
from latentia.data.keep_codes import takes_keep_codes
from latentia.data.scatter import Gathered, scatter_of
from latentia.data.table import Data
from latentia.errors import check_count, counted
from latentia.plots import canvas, subsets
from latentia.plots.names import short_names
from latentia.views import Implied, Training, Viewable

_MOST_COLUMNS = 100
# Past these sizes the unrestricted covariance is too large, or with gaps too slow, to estimate.
_MOST_EXACT_COLUMNS, _MOST_EXACT_GAP_CELLS = 500, 10**5
_MOST_PAIRWISE_ROWS = 100_000
_NOTABLE_RESIDUAL = 0.2


@takes_keep_codes
def residual_correlations(
    fit: Viewable,
    data: Data = None,
    *,
    max_columns: int | None = None,
    ax: Axes | None = None,
    keep_codes: bool = False,
) -> Axes:
    """(sample - implied covariance) / sample sds for each pair of columns, as a heat map.

    Args:
        fit: the result to draw.
        data: the sample (n, p), by default the fit's own rows.
        max_columns: of more columns than this (100, or what `ax` has room for), those with the
            largest residuals are shown.
        ax: the axes to draw on, by default new ones.
        keep_codes: take numbers that look like codes for missing, such as -99, as values.
    """
    view, implied = subsets.part_of(
        fit, lambda view: view.implied, "residual_correlations", "a factor model's fit"
    )
    if max_columns is None:
        max_columns = canvas.rows_that_fit(ax, _MOST_COLUMNS)
    check_count("max_columns", max_columns, 2)
    if len(view.data.columns) - implied.n_given < 2:
        return canvas.nothing_to_draw(ax, "One column has no correlations.")
    columns, residuals, notes = _residuals(view.data, implied, data)
    sizes = np.nan_to_num(np.abs(residuals - np.diag(residuals.diagonal())))
    kept = np.sort(np.argsort(-sizes.max(axis=0), kind="stable")[:max_columns])
    if len(kept) < len(columns):
        notes.append(
            f"Showing the {len(kept)} of {len(columns)} columns with the largest residuals."
        )
    lower = np.where(np.tri(len(kept), k=-1, dtype=bool), residuals[np.ix_(kept, kept)], np.nan)
    all_names = short_names(view.data.columns.labels, 32)
    names, count = [all_names[j] for j in columns[kept]], len(kept) - 1
    inches = max(3.0, 0.45 * count if count <= 12 else 3.5 + 0.075 * count)
    margin = canvas.text_inches(names) * min(1, 8 * inches / count)
    ax = canvas.prepared(ax, 1.3 + inches + margin, 1.0 + 0.9 * inches + margin)
    canvas.heat_map(ax, lower[1:, :-1], names[1:], names[:-1], max(_NOTABLE_RESIDUAL, sizes.max()))
    notes.insert(0, f"Observed less implied; the largest is {sizes.max():.2f} in size.")
    return canvas.titled(ax, "Residual correlations", notes, inches)


def svi_loss(fit: Viewable, *, ax: Axes | None = None) -> Axes:
    """Minus the ELBO at each step of `fit_svi`, up to a constant, and its running mean.

    Args:
        fit: what `fit_svi` returned.
        ax: the axes to draw on, by default new ones.
    """
    _, run = subsets.part_of(fit, lambda view: view.sampling, "svi_loss", "a fit from fit_svi")
    if run.losses is None:
        raise ValueError("Only a fit from fit_svi has a loss; this one came from MCMC.")
    losses, window = run.losses, max(1, len(run.losses) // 25)
    steps = np.arange(1, len(losses) + 1)
    smooth = pd.Series(losses).rolling(window, center=True, min_periods=1).mean()
    ax = canvas.prepared(ax, 5.2, 3.7)
    ax.plot(steps, losses, color=canvas.COLOURS[5], linewidth=0.5, label="Each step")
    ax.plot(steps, smooth, color=canvas.ORANGE, label=f"Mean of {counted(window, 'step')}")
    notes = ["SVI converged." if run.settled else "SVI did NOT converge."]
    # A few huge losses would flatten the rest, which is the part that shows convergence.
    low, high = losses.min(), np.quantile(losses, 0.9)
    top = low + 4 * (high - low)
    if high > low and losses.max() > top:
        ax.set_ylim(low - 0.05 * (top - low), top)
        notes.append(f"Above the top of the plot: {counted(int((losses > top).sum()), 'step')}.")
    ax.ticklabel_format(axis="y", useOffset=False)
    canvas.name_axes(ax, "Step", "Minus the ELBO")
    canvas.add_legend(ax, *ax.get_legend_handles_labels(), loc="upper right")
    return canvas.titled(ax, "SVI's loss", notes, 4.4)


def _residuals(
    fitted: Training, implied: Implied, data: Data
) -> tuple[np.ndarray, np.ndarray, list[str]]:
    """The positions of the columns looked at, their residuals, and what was approximated."""
    p, notes = len(fitted.columns) - implied.n_given, []
    if fitted.items is not None:
        if data is not None:
            raise ValueError(
                "For ordinal items the residuals are the fitted rows'. Leave data out."
            )
        return np.arange(p), implied.residuals().to_numpy(), ["The correlations are polychoric."]
    moments = fitted.moments if data is None else None
    if isinstance(data, Gathered):
        moments = scatter_of(data)
    columns = np.arange(p) if p <= _MOST_EXACT_COLUMNS else checked_columns(p)
    if len(columns) < p:
        notes.append(f"From a random {len(columns)} of {p:,} columns.")
    used = np.append(columns, np.arange(p, len(fitted.columns)))
    notes += ["They are of what the predictors leave."] * bool(implied.n_given)
    if moments is not None:
        places = fitted.columns.positions_in(moments.columns, extra_ok=fitted.extra_ok)
        sample = moments.take_columns([places[j] for j in used]).matrix() / moments.n_obs
    elif data is None and len(columns) == p and 0 < fitted.n_obs * p <= _MOST_EXACT_GAP_CELLS:
        return columns, implied.residuals().to_numpy(), notes
    else:
        table, sampled = subsets.rows_to_show(
            fitted, data, "residual_correlations", _MOST_PAIRWISE_ROWS, 0
        )
        table = implied.adjusted(table) if implied.adjusted else table
        sample = _pairwise_covariance(table.values[:, used])
        notes += sampled + ["Each pair uses the rows that have both."] * table.has_gaps
    sample = partial_covariance(sample, implied.n_given)
    sds = np.sqrt(np.where(sample.diagonal() > 0, sample.diagonal(), np.nan))
    return columns, (sample - implied.covariance(columns)) / np.outer(sds, sds), notes


def _pairwise_covariance(values: np.ndarray) -> np.ndarray:
    """With divisor n; NaN for columns that are never observed together."""
    seen = 1.0 - np.isnan(values)
    centred = np.nan_to_num(values - np.nansum(values, axis=0) / seen.sum(axis=0).clip(1))
    counts = seen.T @ seen
    return centred.T @ centred / np.where(counts > 0, counts, np.nan)
