"""Whether each factor's columns agree with each other, and differ from other factors' columns."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from latentia.checks.keying import item_signs
from latentia.data.table import Label
from latentia.inference.factor.alignment import implied_variances, uncorrelated_loadings
from latentia.linalg.arrays import Arrays
from latentia.models.factor.refusals import REFUSALS
from latentia.results.factor.group_model import GroupModel
from latentia.results.factor.layout import Layout
from latentia.results.factor.reliability import Evaluation
from latentia.views import format_number


@dataclass(frozen=True, eq=False, repr=False)
class Validity:
    """Of the k factors that have two columns or more. Groups stand one below another.

    Attributes:
        ave: (k,), the share of its columns' summed variances that a factor explains.
        composite_reliability: (k,), its share in the variance of their sum.
        htmt, htmt2: (k, k), the heterotrait-monotrait ratios of arithmetic and geometric means.
    """

    ave: pd.Series  # (k,), the average variance extracted
    composite_reliability: pd.Series  # (k,)
    htmt: pd.DataFrame  # (k, k), the heterotrait-monotrait ratio
    htmt2: pd.DataFrame  # the same from geometric means

    def summary(self) -> pd.DataFrame:
        """`ave`, `composite_reliability` and `htmt`, side by side."""
        parts = [self.ave, self.composite_reliability, self.htmt.add_prefix("htmt ")]
        return pd.concat(parts, axis=1)

    def __repr__(self) -> str:
        return self.summary().to_string(float_format=format_number)


def measured_factors(layout: Layout) -> np.ndarray:
    """The places of the factors that a `Validity` is of. It refuses a model that has none."""
    factors = np.flatnonzero(layout.structure.free.sum(axis=0) > 1)
    if not (layout.structure.names_its_columns and len(factors)):
        raise REFUSALS["validity_without_scales"].error()
    return factors


def validity_of(
    layout: Layout,
    evaluation: Evaluation,
    correlations: Sequence[np.ndarray],
    reverse: Sequence[Label],
    standardized: bool,
) -> Validity:
    """From each group's `correlations` (p, p). The other arguments are as for `fit.validity`."""
    factors = measured_factors(layout)
    members = layout.structure.free.T[factors]
    sums = members * item_signs(layout.columns, reverse)

    def shares(draws: Arrays) -> np.ndarray:
        by_group = [_shares(x, factors, sums, standardized) for x in evaluation.models(draws)]
        return np.concatenate(by_group, axis=-1)

    ave, composite = evaluation.draws_of(shares).mean(axis=0)
    names = pd.Index([layout.structure.factors[k] for k in factors])
    index = names
    if layout.groups:
        index = pd.MultiIndex.from_product([layout.groups, names], names=["group", "factor"])
    arithmetic, geometric = (
        pd.DataFrame(np.vstack([_ratios(x, members, in_logs) for x in correlations]), index, names)
        for in_logs in (False, True)
    )
    return Validity(
        pd.Series(ave, index, name="ave"),
        pd.Series(composite, index, name="composite_reliability"),
        arithmetic,
        geometric,
    )


def _shares(
    model: GroupModel, factors: np.ndarray, sums: np.ndarray, standardized: bool
) -> np.ndarray:
    """(draw, 2, k): each factor's share in its columns' variances, and in that of their sum."""
    sds = np.sqrt(implied_variances(model.plain))[:, None]
    weights = sums / sds if standardized else np.broadcast_to(sums, (len(sds), *sums.shape))
    loadings = model.standardized()["standardized_loadings"].mT[:, factors] * sds * weights
    extracted = (loadings**2).sum(axis=-1) / ((weights * sds) ** 2).sum(axis=-1)
    common = ((weights @ uncorrelated_loadings(model.plain)) ** 2).sum(axis=-1)
    total = common + np.matvec(weights**2, model.plain["noise_variances"])
    return np.stack([extracted, loadings.sum(axis=-1) ** 2 / total], axis=1)


def _ratios(correlations: np.ndarray, members: np.ndarray, in_logs: bool) -> np.ndarray:
    """(k, k): the mean |correlation| between two factors' columns, over those within each."""
    is_pair = ~np.isnan(correlations) & ~np.eye(len(correlations), dtype=bool)
    sizes = np.abs(correlations).clip(1e-300)
    sizes = np.where(is_pair, np.log(sizes) if in_logs else sizes, 0)
    with np.errstate(invalid="ignore"):  # no two of the columns may have been seen together
        means = (members @ sizes @ members.T) / (members @ (1.0 * is_pair) @ members.T)
    means = np.exp(means) if in_logs else means
    within = np.sqrt(means.diagonal())
    return means / np.outer(within, within)
