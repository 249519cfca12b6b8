"""Whether rows look like their clusters' shape: predictive statistics, and findings."""

from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc

from latentia.checks.findings import Finding, failure, note, warning
from latentia.checks.predictive import CHECKED_ROWS, checked_columns
from latentia.checks.serial import serial_findings
from latentia.data.table import Columns, Table
from latentia.data.weights import as_repeated
from latentia.errors import counted, listing
from latentia.inference.mixture.rivals import Rival
from latentia.models.mixture.clusters import TINY, Clusters
from latentia.models.mixture.covariance import Covariance
from latentia.models.mixture.shapes import Shape

_NEGLIGIBLE_SHARE = 1e-3
_RIVALS_DESCRIBED = 4
# Misfit is reported when it is both beyond chance and large enough to matter.
_MISFIT_P_VALUE, _MISFIT_SIZE = 1e-5, 0.15
_TAIL_SCORE, _TAIL_SIZE = 6.0, 1.3
# Ratios of the widest column's standard deviation to the narrowest's, overall and within clusters.
_UNLIKE_UNITS, _UNLIKE_WITHIN = 5.0, 2.5


class Residuals(NamedTuple):
    """Standardised residuals e, weighted by membership, set against e ~ N(0, I)."""

    # (k, d, d): each cluster's mean of e e' - I, and that mean over its standard error.
    excess: np.ndarray
    scores: np.ndarray
    # The mean of (|e|^2 - d)^2 / 2d, which is 1 for Gaussian tails, and its standard error.
    tails: float
    tails_error: float


def shape_of(form: Covariance, clusters: Clusters, values: np.ndarray) -> Residuals:
    """For rows `values` (m, p) near zero. Of a wide table, a fixed few columns are used."""
    columns = checked_columns(values.shape[1])
    all_shares, identity = form.block(values).memberships(clusters)[0], np.eye(len(columns))
    excess, scores, tails = [], [], 0.0
    for cluster, shares in enumerate(all_shares):
        members = shares >= min(_NEGLIGIBLE_SHARE, shares.max())
        shares = shares[members]
        residuals = form.standardized(clusters.take(cluster), values[members])[:, columns]
        seen = 1.0 - np.isnan(residuals)
        residuals = np.nan_to_num(residuals)
        counts = (seen.T * shares) @ seen
        surplus = (residuals.T * shares) @ residuals - identity * counts
        excess.append(surplus / np.maximum(counts, 1))
        scores.append(surplus / np.sqrt(np.maximum(counts, 1) * (1 + identity)))
        n_cells = seen.sum(axis=1)
        tails += shares @ ((np.vecdot(residuals, residuals) - n_cells) ** 2 / n_cells.clip(1)) / 2
    n_cells = (~np.isnan(values[:, columns])).sum(axis=1)
    n_cells = n_cells[n_cells > 0]
    error = np.sqrt(np.mean(2 + 12 / n_cells) / len(n_cells))
    return Residuals(np.array(excess), np.array(scores), tails / len(n_cells), float(error))


def check_statistics(form: Covariance, clusters: Clusters, values: np.ndarray) -> dict[str, float]:
    """Each is about 1 under the fitted shape, whose whitened residuals are Gaussian spheres."""
    shape = shape_of(form, clusters, values)
    above = np.triu_indices(shape.scores.shape[1], 1)
    statistics = {"sphericity: column variances": np.mean(shape.scores.diagonal(0, 1, 2) ** 2)}
    if above[0].size:
        statistics["sphericity: correlations"] = np.mean(shape.scores[:, *above] ** 2)
    return {name: float(value) for name, value in {**statistics, "tails": shape.tails}.items()}


def misfit_findings(fitted: Shape, clusters: Clusters, rows: Table) -> list[Finding]:
    """For `rows` near zero. These are notes: a rough model can still cluster well."""
    shape = shape_of(fitted.covariance, clusters, as_repeated(rows, CHECKED_ROWS, 0).values)
    upper = np.triu_indices(shape.scores.shape[1])
    scores, excess = shape.scores[:, *upper], shape.excess[:, *upper]
    cluster, entry = np.unravel_index(np.abs(scores).argmax(), scores.shape)
    largest = scores[cluster, entry]
    # Both allow for scores that are neither quite normal nor independent in small clusters.
    together = chdtrc(scores.size, np.sum(scores**2) / 1.25)
    chance = min(together, scores.size * chdtrc(1, largest**2 / 2))
    if chance < _MISFIT_P_VALUE and abs(excess[cluster, entry]) > _MISFIT_SIZE:
        one, other = upper[0][entry], upper[1][entry]
        covariance = shape.excess[cluster] + np.eye(shape.excess.shape[1])
        names = rows.columns.where(checked_columns(len(rows.columns))[np.unique([one, other])])
        what = f"column {listing(names)} has {covariance[one, one]:.2f} times the fitted variance"
        if one != other:
            sds = np.sqrt(covariance.diagonal().clip(TINY))
            correlation = np.clip(covariance[one, other] / (sds[one] * sds[other]), -1, 1)
            what = f"columns {listing(names)} correlate at {correlation:.2f}"
        is_sphere = fitted.name == "spherical"
        what += " beyond the fit" * bool(one != other and not is_sphere)
        verdict = "are not spheres" if is_sphere else f"do not have {fitted.label} covariances"
        message = (
            f"The clusters {verdict}: in cluster {cluster}, {what}. Several of them may be "
            "covering one group of another shape, so do not read their number as a count of "
            "groups. lt.select(lt.GaussianMixture, data) chooses count and shape together."
        )
        return [note("not_spherical" if is_sphere else "wrong_shape", "fit", message, names)]
    if fitted.df == np.inf and shape.tails > max(_TAIL_SIZE, 1 + _TAIL_SCORE * shape.tails_error):
        message = (
            f"The clusters have heavy tails: squared distances vary {shape.tails:.1f} times as "
            "much as Gaussian ones. Look for outliers among the lowest score_samples, or use "
            'GaussianMixture with tails="student".'
        )
        return [note("heavy_tails", "fit", message)]
    return []


def order_findings(
    form: Covariance,
    clusters: Clusters,
    rows: object,
    origin: np.ndarray,
    scale: np.ndarray | float = 1.0,
) -> list[Finding]:
    """Dependence between `rows` in memory, for `clusters` of (rows - origin) / scale."""

    def residuals(values: np.ndarray) -> np.ndarray:
        values = (values - origin) / scale
        shares = form.block(values).memberships(clusters)[0]
        return values - clusters.means[shares.argmax(axis=0)]

    return serial_findings(rows, residuals=residuals) if isinstance(rows, Table) else []


def rival_findings(rivals: list[Rival]) -> list[Finding]:
    """For modes that the draws do not weigh rightly; the best comes first."""

    def described(rival: Rival) -> str:
        sizes = ", ".join(f"{size:,.0f}" for size in sorted(rival.sizes, reverse=True))
        moved = f", {counted(round(rival.regrouped), 'row')} regrouped"
        if not rival.regrouped:
            moved = ", with other means and variances" * (rival is not rivals[0])
        return f"about {rival.share:.0%} of the mass has clusters of {sizes} rows{moved}"

    if not rivals:
        return []
    message = (
        "The draws do not cover the posterior's modes in the right proportions, so the estimates "
        f"and intervals mislead. Of the {counted(len(rivals), 'mode')} found, "
        f"{'; '.join(map(described, rivals[:_RIVALS_DESCRIBED]))}. Try another number of clusters "
        "(see lt.select), or look for outliers among the lowest score_samples."
    )
    return [failure("rival_modes", "sampling", message)]


def units_findings(form: Covariance, clusters: Clusters, rows: Table) -> list[Finding]:
    """A wide column may hold distant clusters; one that is wide within them has other units."""
    if form.unit_free:
        return []
    values = as_repeated(rows, CHECKED_ROWS, 0).values
    block = form.block(values)
    shares = block.memberships(clusters)[0]
    seen = (~np.isnan(values)).sum(axis=0)
    # With few rows, standard deviations differ widely by chance.
    usable = np.flatnonzero(seen >= 10 + len(clusters.weights))
    if len(usable) < 2:
        return []
    overall = np.nanstd(values[:, usable], axis=0)
    wide, narrow = pair = usable[[overall.argmax(), overall.argmin()]]
    squares = (values[:, pair] - clusters.means[:, None, pair]) ** 2
    within = np.sqrt(np.nanmean(np.einsum("km,kmj->mj", shares, squares), axis=0))
    if overall.max() <= _UNLIKE_UNITS * overall.min() or within[0] <= _UNLIKE_WITHIN * within[1]:
        return []
    text = _units_message(rows.columns, wide, narrow, within)
    return [warning("mixed_units", "data", text, rows.columns.where(pair))]


def _units_message(columns: Columns, wide: int, narrow: int, within: np.ndarray) -> str:
    return (
        "Spherical clusters depend on the columns' units, and these look unlike: within clusters, "
        f"{listing(columns.where([wide]))} has standard deviation {within[0]:.3g} and "
        f"{listing(columns.where([narrow]))} has {within[1]:.3g}, so the widest columns decide "
        "the clusters. Standardise the columns (--scale on the command line) if that is not meant, "
        "or let lt.select(lt.GaussianMixture, data) choose a shape that needs no units."
    )
