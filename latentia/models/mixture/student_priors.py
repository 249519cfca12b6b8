"""The prior on Student clusters: their shape's own, and v - 2 ~ Gamma(2, rate 0.1)."""

from typing import NamedTuple

import numpy as np

from latentia.models.mixture.clusters import Clusters, Held, Rng, Totals
from latentia.models.mixture.covariance import Conjugate, Piece
from latentia.models.mixture.student import Student, StudentBlock
from latentia.models.tails import PRIOR_RATE, PRIOR_SHAPE, PRIOR_SHIFT, StudentTails

_STEPS, _STRIDE, _LEAST_EXCESS = 3, 2.5, 0.01


class WithTails(NamedTuple):
    """A `Conjugate`."""

    normal: Conjugate
    form: Student

    def refreshed(
        self, clusters: Clusters, rows: list[Piece], rng: np.random.Generator
    ) -> Clusters:
        """Metropolis steps on v, given fresh labels and with u integrated out."""
        if self.form.df:
            return clusters
        (own, df), found = self.form.apart(clusters), []
        for block, _ in rows:
            assert isinstance(block, StudentBlock)
            labels, distances = block.draw_labels(clusters, rng), block.measured(clusters)[2]
            cells = np.broadcast_to(block.n_observed, labels.shape[-1:])
            found.append((np.take_along_axis(distances, labels[:, None], 1)[:, 0], cells))
        distances, cells = (np.concatenate(parts, axis=-1) for parts in zip(*found))
        (sizes, counts), d = np.unique(cells, return_counts=True), cells.mean()

        def local(logs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            """The log density of log(v - 2), and about its standard deviation."""
            v = PRIOR_SHIFT + np.exp(logs)
            height = StudentTails(v).normaliser(sizes) @ counts
            height -= np.vecdot(v + cells, np.log1p(distances / v)) / 2
            each = d * (d + 6) / (2 * (v + d) * (v + d + 6)) * (1 - PRIOR_SHIFT / v) ** 2
            return height[:, None] + _log_prior(v), _STRIDE / np.sqrt(2 + len(cells) * each)

        logs = np.log(df[:, :1] - PRIOR_SHIFT)
        height, stride = local(logs)
        for _ in range(_STEPS):
            move = stride * rng.standard_normal(logs.shape)
            new, back = local(logs + move)
            gain = new - height + np.log(stride / back) + move**2 * (stride**-2 - back**-2) / 2
            moves = -gain < rng.standard_exponential(gain.shape)
            logs, height, stride = np.where(moves, [logs + move, new, back], [logs, height, stride])
        return self.form.together(own, PRIOR_SHIFT + np.exp(logs) + 0 * df)

    def update(self, clusters: Clusters, totals: Totals, rng: Rng, held: Held = None) -> Clusters:
        own, df = self.form.apart(clusters)
        if rng is None and not self.form.df:
            excess = np.maximum(df - PRIOR_SHIFT, _LEAST_EXCESS)
            slope = df * (PRIOR_SHAPE / excess - PRIOR_RATE)
            bend = df * (PRIOR_RATE + PRIOR_SHAPE * PRIOR_SHIFT / excess**2)
            df = self.form.climbed(df, totals.tails + np.stack([slope, bend], -1) / df.shape[-1])
            df = np.maximum(df, PRIOR_SHIFT + _LEAST_EXCESS)
        return self.form.together(self.normal.update(own, totals, rng, held), df)

    def log_density(self, clusters: Clusters) -> np.ndarray:
        own, df = self.form.apart(clusters)
        return self.normal.log_density(own) + _log_prior(df[..., 0])

    def log_occam(self, clusters: Clusters, totals: Totals) -> np.ndarray:
        own, df = self.form.apart(clusters)
        return self.normal.log_occam(own, totals) + _log_prior(df[..., 0])

    def squares(self) -> float | np.ndarray:
        return self.normal.squares()


def _log_prior(df: np.ndarray) -> np.ndarray:
    """Of log(v - 2)."""
    excess = np.maximum(df - PRIOR_SHIFT, 1e-100)
    return PRIOR_SHAPE * np.log(excess) - PRIOR_RATE * excess
