"""Several fits to one table, predicting as one."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from scipy.special import logsumexp, softmax

from latentia.data.keep_codes import takes_keep_codes
from latentia.data.table import Data, Label, as_frame
from latentia.data.weights import Weights
from latentia.errors import DataError, check_count, counted
from latentia.results.model_fit import ModelFit
from latentia.results.result import Result, with_its_rows, without_its_rows
from latentia.results.storage import stored
from latentia.runtime import shows_progress
from latentia.views import Tables, Training, view_of


@stored("average")
@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Average(Result):
    """p(x) = sum_m w_m p_m(x), over the `fits` m. `criterion` names the scores that set w."""

    fits: dict[Hashable, ModelFit]
    criterion: str
    _ranking: pd.DataFrame

    _exported: ClassVar[tuple[str, ...]] = ("weights", "criterion")

    @property
    def weights(self) -> pd.Series:
        """w, by the fits' names and in their order. They are not negative, and sum to 1."""
        weights = dict(zip(self._ranking.index, self._ranking["weight"]))
        return pd.Series({name: weights[name] for name in self.fits}, name="weight")

    def summary(self) -> pd.DataFrame:
        """The ranking that `lt.compare` gives, with the weights."""
        return self._ranking.copy()

    @takes_keep_codes
    def score_samples(self, X: Data, *, keep_codes: bool = False) -> pd.Series:
        """log sum_m w_m p_m(x_i) of each row of X (n, p), over its observed cells: (n,).

        Args:
            X: the rows (n, p).
            keep_codes: take numbers that look like codes for missing, such as -99, as values.
        """
        joint = self._log_joint(X)
        return pd.Series(logsumexp(joint, axis=1), joint.index, name="log_density")

    @shows_progress("Drawing rows")
    def sample(self, n: int, seed: int = 0) -> pd.DataFrame:
        """n new rows, each from a fit drawn by its weight, in the columns that all fits have.

        Args:
            n: the number of rows.
            seed: of the random numbers.
        """
        rng, (fits, weights) = np.random.default_rng(seed), zip(*self._used)
        counts = rng.multinomial(check_count("n", n), np.divide(weights, sum(weights)))
        seeds = rng.integers(2**32, size=len(fits)).tolist()
        # Every fit draws a row at least, so that the columns do not depend on the seed.
        parts = [fit.sample(max(k, 1), own)[:k] for fit, k, own in zip(fits, counts, seeds)]
        return pd.concat(parts, join="inner").iloc[rng.permutation(n)].reset_index(drop=True)

    @takes_keep_codes
    def impute(self, X: Data, *, keep_codes: bool = False) -> pd.DataFrame:
        """X (n, p) with each missing cell replaced by E[x_missing | x_observed].

        A row weighs the fits by w_m p_m(x_observed). A missing answer to an ordinal item is the
        fits' likeliest category that has the most of that weight.

        Args:
            X: the rows (n, p).
            keep_codes: take numbers that look like codes for missing, such as -99, as values.
        """
        shares = softmax(self._log_joint(X).to_numpy(), axis=1)
        frames = [fit.impute(_own_columns(fit, X)) for fit, _ in self._used]
        training, filled = self._training(), frames[0].copy()
        for label in modelled_columns(training):
            cells = np.column_stack([frame[label].to_numpy() for frame in frames])
            if label in training.item_labels:
                votes = np.matvec(cells[:, None] == cells[..., None], shares)
                for number, frame in enumerate(frames):
                    filled[label] = filled[label].mask(votes.argmax(axis=1) == number, frame[label])
            else:
                # About the first fit's, so that an observed cell stays the same to the last bit.
                filled[label] = cells[:, 0] + np.vecdot(cells - cells[:, :1], shares)
        return filled[[label for label in filled if all(label in frame for frame in frames)]]

    @property
    def _used(self) -> list[tuple[ModelFit, float]]:
        return [(fit, w) for fit, w in zip(self.fits.values(), self.weights) if w > 0]

    def _log_joint(self, X: Data) -> pd.DataFrame:
        """(n, fits with any weight): log w_m p_m(x)."""
        if isinstance(X, Iterator):
            raise DataError(
                "Each fit reads the rows, and an iterator ends. Pass a table or a list."
            )
        parts = [fit.score_samples(_own_columns(fit, X)) + np.log(w) for fit, w in self._used]
        return pd.DataFrame(np.column_stack(parts), parts[0].index)

    def _training(self) -> Training:
        return view_of(self._used[0][0]).data

    def _title(self) -> str:
        return f"Average of {counted(len(self.fits), 'fit')}, stacked by {self.criterion}"

    def _about(self) -> list[str]:
        return ["The fits' densities are mixed, with the weights that best predict held-out rows."]

    def _tables(self) -> Tables:
        return {"Weights": self._ranking[["weight", "elpd", "elpd_diff", "dse"]]}

    def _without_rows(self) -> Self:
        fits = {name: without_its_rows(fit) for name, fit in self.fits.items()}
        return replace(super()._without_rows(), fits=fits)

    def _with_rows(self, data: Data, weights: Weights | None) -> Self:
        fits = {name: with_its_rows(fit, data, weights) for name, fit in self.fits.items()}
        return replace(self, fits=fits)


def modelled_columns(training: Training) -> tuple[Label, ...]:
    return training.columns.labels[: training.n_modelled]


def _own_columns(fit: ModelFit, X: Data) -> Any:
    """Without the predictors and groups that only other fits have, if this one would mind them."""
    training = view_of(fit).data
    if training.extra_ok or not training.columns.named or (frame := as_frame(X)) is None:
        return X
    texts = training.predictors.levels if training.predictors else {}
    own = [training.columns.find(label) is not None or label in texts for label in frame]
    return frame.loc[:, own] if any(own) else X
