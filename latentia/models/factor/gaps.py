"""Gaussian rows with missing cells. Rows that share a pattern cost what their moments cost."""

from typing import NamedTuple

import numpy as np

from latentia.linalg.arrays import Array
from latentia.linalg.lowrank import (
    Conditioned,
    Patterns,
    condition_rows,
    patterns_in,
    patterns_of,
    row_blocks,
)
from latentia.models.factor.complete import Complete
from latentia.models.factor.estimate import Estimate
from latentia.models.factor.filling import CellByCell, ThroughFactors
from latentia.models.factor.observation import (
    DrawMoments,
    Expectations,
    Regress,
    merge,
    sum_up,
    with_design,
)


class Gaps(NamedTuple):
    """`rows` and `ones` have, for each pattern, the cross-products of its `sizes` rows [X, 1]."""

    complete: Complete
    rows: np.ndarray  # (m, p), 0 in missing cells
    ones: np.ndarray  # (m,)
    patterns: Patterns
    sizes: np.ndarray  # (k,)
    design: np.ndarray | None = None  # (m, predictors)

    @classmethod
    def of(cls, complete: Complete, incomplete: np.ndarray, weights: np.ndarray) -> "Gaps":
        """From standardised rows (m, p) that each have a NaN, and their `weights` (m,)."""
        of_row, observed, _ = map(np.asarray, patterns_of(~np.isnan(incomplete)))
        heights, order = np.bincount(of_row), np.argsort(of_row, kind="stable")
        needed, starts = np.minimum(heights, observed.sum(axis=1) + 1), np.cumsum(heights) - heights
        kept = order[np.arange(len(order)) < (starts + needed)[of_row[order]]]
        ones, rows = np.sqrt(weights[kept]), incomplete[kept]
        np.copyto(rows, 0.0, where=np.isnan(rows))
        rows *= ones[:, None]
        for k, end in zip(np.flatnonzero(needed < heights), np.cumsum(needed)[needed < heights]):
            own = order[starts[k] : starts[k] + heights[k]]
            whole = np.column_stack([incomplete[np.ix_(own, observed[k])], np.ones(len(own))])
            triangle = np.asarray(np.linalg.qr(whole * np.sqrt(weights[own, None]), mode="r"))
            place = slice(end - needed[k], end)
            rows[place, observed[k]], ones[place] = triangle[:, :-1], triangle[:, -1]
        patterns = Patterns(of_row[kept], observed, observed[of_row[kept]])
        return cls(complete, rows, ones, patterns, np.bincount(of_row, weights))

    def given(self, turn: np.ndarray) -> "Gaps":
        """As `Complete.given`. Those columns have no gaps."""
        k, (of_row, observed, seen) = len(turn), self.patterns
        return self._replace(
            complete=self.complete.given(turn),
            rows=self.rows[:, :-k],
            patterns=Patterns(of_row, observed[:, :-k], seen[:, :-k]),
            design=self.rows[:, -k:] @ turn.T,
        )

    @property
    def n(self) -> float:
        return self.complete.n + self.sizes.sum()

    @property
    def first_df(self) -> np.ndarray:
        return np.zeros(0)

    def log_likelihood(self, estimate: Estimate) -> Array:
        found = self._conditioned(estimate)
        own = -0.5 * (self.sizes @ found.constants + found.distances.sum())
        return self.complete.log_likelihood(estimate) + own

    def expect(self, estimate: Estimate, products: bool = False) -> Expectations:
        parts, loadings = [self.complete.expect(estimate)], estimate.uncorrelated
        shares = self.sizes / np.bincount(self.patterns.of_row)
        for some in row_blocks(self.rows.shape):
            patterns, used = patterns_in(self.patterns, some)
            sizes = shares[used] * np.bincount(patterns.of_row)
            ones, design = self.ones[some], None if self.design is None else self.design[some]
            block = Gaps(self.complete, self.rows[some], ones, patterns, sizes, design)
            found = block._conditioned(estimate)
            parts.append(sum_up(found, patterns, ones, sizes, loadings, products, design))
        return merge(*parts)

    def pass_work(self, q: int) -> float:
        return min(self._costs(q).values())

    def moment_draws(
        self, start: Estimate, rng: np.random.Generator, regress: Regress
    ) -> DrawMoments:
        known = with_design(self.complete.rows, self.complete.design, self.complete.ones)
        rest = with_design(self.rows[:, :0], self.design, self.ones)
        q = start.root.shape[-1]
        seen, observed = np.asarray(self.patterns.seen), np.asarray(self.patterns.observed)
        # The rest of a pattern's rows are zero in every observed cell, and in the column of ones.
        spare = np.round(self.sizes - np.bincount(self.patterns.of_row)).astype(int)
        if (costs := self._costs(q))["cells"] < costs["factors"]:
            missing = ~np.vstack([seen, np.repeat(observed, spare, axis=0)])
            cells = CellByCell(self.rows, rest, missing, known, len(start.mean))
            return lambda state: (state, cells.draw(state, rng))
        factors = ThroughFactors(
            np.vstack([known, np.hstack([self.rows, rest])]),
            np.vstack([np.ones_like(self.complete.rows), seen]),
            np.vstack([np.ones(seen.shape[1]), observed]),
            np.append(round(self.complete.n) - len(known), spare),
            q,
        )
        return lambda state: factors.fill(state, factors.condition(state), None, rng, regress)

    def _costs(self, q: int) -> dict[str, float]:
        """Of one pass by each method. Cell by cell mixes poorly where much of a row is missing."""
        (m, p), missing = self.rows.shape, np.einsum("k,kj->j", self.sizes, ~self.patterns.observed)
        spare = self.sizes - np.bincount(self.patterns.of_row)
        height = len(self.complete.rows) + m + np.minimum(spare, q + p / 2).sum()
        scattered = missing.sum() < 0.35 * self.sizes.sum() * p and missing.max() < 0.4 * self.n
        by_cells = missing.sum() * (2 * p + 30) + p**3 + 2e4 * np.count_nonzero(missing)
        return {
            "cells": by_cells if scattered and self.n > p + 1 else np.inf,
            "factors": height * (p * (q * q + min(p, height) / 2 + 30) + 4 * q**3),
        }

    def _conditioned(self, estimate: Estimate) -> Conditioned:
        centred = estimate.less_effects(self.rows, self.design) - self.ones[:, None] * estimate.mean
        return condition_rows(centred, self.patterns, estimate.uncorrelated, estimate.noise)
