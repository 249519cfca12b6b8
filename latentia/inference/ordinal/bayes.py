"""The posterior of a model of ordinal items, for the sweeps on moments, for NUTS and for SVI.

Starts and rival modes come from the Gaussian fit to the polychoric correlations.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from latentia.inference.density import Density
from latentia.inference.factor.bayes import LoadingTarget
from latentia.inference.factor.log_priors import LoadingLogPriors
from latentia.inference.factor.problem import FactorProblem
from latentia.inference.ordinal.answers import distinct_rows
from latentia.inference.svi import Minibatches, compiled
from latentia.inference.whitening import Start
from latentia.linalg.arrays import Array, Arrays
from latentia.models.bound import BoundModel
from latentia.models.factor.estimate import Estimate
from latentia.models.factor.priors import given_priors
from latentia.models.ordinal.cuts import cut_sites, has_cut, threshold_prior
from latentia.models.ordinal.observation import Ordinal
from latentia.models.plain_priors import Prior, plain
from latentia.models.priors import describe_prior
from latentia.runtime import require_memory

_STANDING_IN = 5_000  # rows, from which SVI takes its coordinates
_MOST_ROWS_A_STEP, _DEFAULT_BATCH = 512, 128  # of SVI
_OF_CONTINUOUS = {"mean", "noise_variances", "noise_sds"}


class ItemLoadingTarget(LoadingTarget):
    """Items are fitted on the probit scale, and their draws come back on the unit scale."""

    def __init__(self, problem: FactorProblem) -> None:
        (answers,) = problem.answers
        self.pairs, self.sizes = answers.pairs, answers.pairs.items.sizes
        self.table = answers.table("A posterior")
        super().__init__(problem)
        if self.sizes.all():
            if unused := given_priors(problem.priors).keys() & _OF_CONTINUOUS:
                raise ValueError(f"Ordinal items have no free {min(unused)}. Leave that prior out.")
            self.described = {k: v for k, v in self.described.items() if k not in _OF_CONTINUOUS}
        self.thresholds = plain(threshold_prior(problem.priors.thresholds))
        self.priors = self.priors._replace(thresholds=self.thresholds)
        self.described = with_thresholds(self.described, self.thresholds)

    def observation(self) -> Ordinal:
        (rows,) = repeated([self._coded], [self.table.counts])
        return Ordinal(rows, self.sizes, self.pairs.thresholds, float(self.thresholds.scale) ** -2)

    def model(self) -> BoundModel:
        return self._bound(anchors=self._anchors, **distinct(self._coded, self.table.counts))

    def density(self, width: int) -> Density:
        return compiled(self.model(), self.start().values, width)

    def minibatches(self, size: int | None) -> Minibatches | None:
        return item_minibatches(self.model(), self._coded, self.table.counts, size)

    @property
    def log_priors(self) -> LoadingLogPriors:
        return replace(super().log_priors, sizes=self.sizes)

    def _simulator(self) -> BoundModel:
        return self._bound(x=None)

    def _bound(self, **arguments: object) -> BoundModel:
        options = ("structure", self.structure), ("sizes", tuple(self.sizes.tolist()))
        return BoundModel(
            _item_model, options, {"priors": self.priors, "origin": self.origin, **arguments}
        )

    @cached_property
    def _coded(self) -> np.ndarray:
        rows = self.pairs.standard(self.table)
        rows[:, : len(self.sizes)] *= np.where(self.sizes, 1, self.spread)
        return rows

    def _start(self, at: Estimate) -> Start:
        values, _, sizes = super()._start(at)
        sd, sizes = np.sqrt((at.uncorrelated**2).sum(axis=1) + at.noise), dict(sizes or {})
        for sites in (values, sizes):
            for name in sites.keys() & {"mean", "noise_variances", "noise_variances_sqrt"}:
                if (kept := sites.pop(name)[self.sizes == 0]).size:
                    sites[name] = kept
        cuts = self.pairs.thresholds * sd[has_cut(self.sizes).nonzero()[0]]
        return Start(values | cut_sites(cuts, self.sizes), self.data.n, sizes)

    def _in_prior_units(self, estimate: Estimate) -> Estimate:
        at = super()._in_prior_units(estimate)
        sd = np.where(self.sizes, np.sqrt(at.noise), 1.0)
        if at.coefficients.size:
            at = at._replace(coefficients=at.coefficients / sd[:, None])
        return at._replace(loadings=at.loadings / sd[:, None], noise=at.noise / sd**2)

    @property
    def _to_data_units(self) -> Callable[[Arrays], Arrays]:
        if (given := self.pairs.regressions) is None:
            return super()._to_data_units
        return partial(_at_zero, super()._to_data_units, self.sizes, given.mean)


def _at_zero(
    convert: Callable[[Arrays], Arrays], sizes: np.ndarray, means: np.ndarray, drawn: Arrays
) -> Arrays:
    """As in a path model, an item's response has the mean 0 where the predictors are zero."""
    parameters = convert(drawn)
    shifts = parameters["coefficients"] @ means * (sizes > 0)
    parameters["mean"] += shifts
    parameters["thresholds"] += shifts[..., has_cut(sizes).nonzero()[0]]
    return parameters


def _item_model(**arguments: Any) -> dict[str, Array]:
    """A fit keeps its simulator, and imports NumPyro only if that is run."""
    from latentia.models.ordinal.model import item_model

    return item_model(**arguments)


def with_thresholds(described: dict[str, str], prior: Prior) -> dict[str, str]:
    return described | {
        "loadings": described.get("loadings", "") + "; an item's are its slopes",
        "thresholds": f"{describe_prior(prior)} in order, on the scale of the slopes",
    }


def repeated(groups: Sequence[np.ndarray], counts: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Each copy of a row has its own responses."""
    cells = len(groups) * max(own.sum() for own in counts) * groups[0].shape[1]
    require_memory(200.0 * cells, "Sampling these items", "Use fit_svi or fit_wls.")
    return [np.repeat(rows, own.astype(int), axis=0) for rows, own in zip(groups, counts)]


def distinct(rows: np.ndarray, counts: np.ndarray, coded: bool = False) -> Arrays:
    """Padded to one of a few lengths with empty rows, so that other answers seldom compile."""
    rows, counts = distinct_rows(rows, counts)
    spare = -len(rows) % 2 ** max(4, len(rows).bit_length() - 3)
    x = np.pad(rows, [(0, spare), (0, 0)], constant_values=np.nan)
    if coded:
        x[len(rows) :, -1] = 0
    return {"x": x, "weights": np.pad(counts, (0, spare), constant_values=1)}


def item_minibatches(
    model: BoundModel, rows: np.ndarray, counts: np.ndarray, size: int | None
) -> Minibatches | None:
    if size is None and len(model.arguments["x"]) <= _MOST_ROWS_A_STEP:
        return None
    stand_in = model
    if len(model.arguments["x"]) > _STANDING_IN:
        some = np.random.default_rng(0).choice(
            len(rows), _STANDING_IN, replace=len(rows) < _STANDING_IN
        )
        weights = counts[some] * counts.sum() / counts[some].sum()
        stand_in = model.with_arguments(x=rows[some], weights=weights)
    every = model.with_arguments(x=rows, weights=None)
    size = min(size or _DEFAULT_BATCH, len(rows))
    return Minibatches(every, size, stand_in, None if (counts == 1).all() else counts)
