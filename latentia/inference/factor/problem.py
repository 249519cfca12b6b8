"""A factor model with its data. Every engine starts from one, and every check reads one."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from latentia.data.items import Items
from latentia.data.predictors import Predictors
from latentia.data.table import Columns, Label, Table
from latentia.errors import DataError
from latentia.inference.factor.rotation import Rotation
from latentia.inference.ordinal import statistics
from latentia.inference.ordinal.answers import Answers, StandIn, stand_in
from latentia.inference.standardized import Standardized
from latentia.linalg.arrays import Arrays
from latentia.models.factor.paths import Paths
from latentia.models.factor.priors import FactorPriors
from latentia.models.factor.reduction import reported
from latentia.models.factor.structure import Structure


@dataclass(frozen=True, eq=False, kw_only=True)
class FactorProblem:
    """A structure, and the rows of each group. There is always at least one group."""

    structure: Structure | Paths  # in its simplest form
    paths: Paths | None  # the table of parameters; an exploratory model has one only at a fit
    data: Standardized  # all the rows together
    groups: tuple[Standardized, ...]
    answers: tuple[Answers, ...] = ()  # each group's, if there are ordinal items
    coded: Table | None = None  # grouped rows, with their group's code as a last column
    predictors: Predictors | None = None  # the last columns of the data
    priors: FactorPriors
    rotation: Rotation
    rotation_asked: bool = False  # or else it is only the default

    @property
    def columns(self) -> Columns:
        return self.data.columns

    @property
    def items(self) -> Items | None:
        return self.answers[0].pairs.items if self.answers else None

    @property
    def labels(self) -> tuple[Label, ...]:
        """The groups', or none if the rows are not grouped."""
        return () if self.paths is None else self.paths.groups

    @property
    def is_grouped(self) -> bool:
        return len(self.groups) > 1

    @cached_property
    def gaussian(self) -> StandIn:
        """The rows to search for optima on: these, or for items Gaussian ones like them."""
        if not self.answers:
            return StandIn(self.data, self.groups, np.zeros((len(self.groups), 0)))
        return stand_in([answers.pairs for answers in self.answers], self.paths)

    @cached_property
    def unidentified(self) -> str | None:
        """Why no data could settle the parameters, or None if data can."""
        if self.answers and self.is_grouped:
            assert self.paths is not None
            return statistics.unidentified(self.paths, [answers.pairs for answers in self.answers])
        # In one group, items have the identification of continuous columns.
        return self.structure.unidentified(self.columns)

    def require_rows_held(self, method: str) -> None:
        """Refuse rows outside memory, unless their moments are all that `method` needs."""
        for answers in self.answers:
            answers.table(method)
        if self.data.stream is not None:
            raise DataError(
                f"{method} needs the table in memory if cells are missing or the tails are heavy. "
                "Load it, or a sample of it. Only fit_ml takes it a block at a time, for loadings "
                "on correlated factors."
            )

    def reported(self, paths: Paths, drawn: Arrays) -> Arrays:
        """A result's arrays, each with (chain, draw) first and then the group if there are any.

        Args:
            drawn: "parameters" (chain, draw, d), which are points of `paths`; and perhaps
                "tail_df", and "thresholds" with each free threshold once.
        """
        by_group = reported(paths, drawn["parameters"])
        if "thresholds" in drawn:
            by_group["thresholds"] = drawn["thresholds"][..., paths.threshold_numbers]
        if not self.is_grouped:
            by_group = {name: values[:, :, 0] for name, values in by_group.items()}
        # A simpler structure keeps no points, since what it reports is all there is.
        kept = ("parameters", "tail_df") if isinstance(self.structure, Paths) else ("tail_df",)
        arrays = by_group | {name: drawn[name] for name in kept if name in drawn}
        # In one memory order, so that a saved fit sums them to the same last bit.
        return {name: np.ascontiguousarray(values) for name, values in arrays.items()}

    def as_drawn(self, paths: Paths, arrays: Arrays) -> Arrays:
        """The reverse of `reported`, for a result that keeps its points."""
        drawn: Arrays = {x: arrays[x] for x in ("parameters", "tail_df") if x in arrays}
        if "thresholds" in arrays:
            firsts = np.unique(paths.threshold_numbers, return_index=True)[1]
            flat = arrays["thresholds"].reshape(
                *arrays["thresholds"].shape[:2], paths.threshold_numbers.size
            )
            drawn["thresholds"] = flat[..., firsts]
        return drawn
