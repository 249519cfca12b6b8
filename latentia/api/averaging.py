"""Combine fits to the same data into one that predicts better than any of them."""

from collections.abc import Hashable, Mapping
from typing import TypeVar

import numpy as np

from latentia.api.comparison import compare, require_same_data
from latentia.checks.findings import announced, warning
from latentia.data.keep_codes import takes_keep_codes
from latentia.data.table import Data, Label
from latentia.errors import DataError, collected_warnings, listing
from latentia.results.average import Average, modelled_columns
from latentia.results.model_fit import ModelFit
from latentia.results.posterior import Posterior
from latentia.results.series.fit import SeriesFit
from latentia.runtime import shows_progress
from latentia.views import view_of

Name = TypeVar("Name", bound=Hashable)


@shows_progress("Averaging")
@takes_keep_codes
def average(
    fits: Mapping[Name, ModelFit],
    *,
    test: Data = None,
    seed: int = 0,
    progress: bool = True,
    keep_codes: bool = False,
) -> Average:
    """Stack fits: the weights w maximise sum_i log sum_m w_m p_m(x_i | rows that exclude i).

    They are those of `compare`, so they rest on LOO, or on refits where that is unreliable. They
    are not the models' probabilities: two fits that predict alike share one weight.

    Args:
        fits: posteriors of the same table, by name. With `test`, point estimates too.
        test: (m, p) held-out rows, whose densities set the weights in place of LOO.
        seed: of any subsample, folds and refits.
        progress: show a bar if it takes long.
        keep_codes: take numbers that look like codes for missing, such as -99, as values.

    Returns:
        A result with `.weights`, `score_samples`, `sample` and `impute`.
    """
    if not isinstance(fits, Mapping) or not fits:
        raise TypeError('average takes named fits, such as {"two": fit2, "three": fit3}.')
    for name, fit in fits.items():
        if not isinstance(fit, ModelFit):
            kind = type(fit).__name__
            raise TypeError(f"{listing([name])} is a {kind}, which has no density to average.")
        if isinstance(fit, SeriesFit):
            raise ValueError(
                f"{listing([name])} is a time series, whose rows cannot each be given to another "
                "fit. Rank such fits with lt.compare, and forecast with the best."
            )
        if test is None and not isinstance(fit, Posterior):
            raise ValueError(
                f"{listing([name])} is no posterior, so it has no LOO to stack by. Use fit_mcmc, "
                "or pass held-out rows as test=."
            )
    require_same_data(fits)
    _require_same_columns(fits)
    with collected_warnings() as said:
        ranking = compare(fits, test=test, seed=seed)
    findings = [warning("troubled_weights", "fit", text) for text in said]
    # Those of the fits were raised when they were made, and may name rows.
    ranking, criterion = ranking.drop(columns="warning"), ranking.attrs["criterion"]
    used = {name for name, weight in ranking["weight"].items() if weight > 0}
    if doubted := [name for name, fit in fits.items() if name in used and fit.warnings]:
        text = f"The fit {listing(doubted)} has weight, and warnings of its own."
        findings.append(warning("troubled_choice", "fit", text, doubted))
    own: dict[Hashable, ModelFit] = dict(fits.items())
    return announced(Average(fits=own, criterion=criterion, _ranking=ranking, findings=findings))


def _require_same_columns(fits: Mapping[Name, ModelFit]) -> None:
    """A ranking needs only the same cells. Predictions also need them under the same names."""
    (first, expected), *others = ((name, _moments(fit)) for name, fit in fits.items())
    for name, own in others:
        if own.keys() != expected.keys() or not all(_agree(own[x], expected[x]) for x in own):
            raise DataError(
                f"{listing([first])} and {listing([name])} do not give the same columns the same "
                "names or places, so their predictions cannot be mixed. Fit both to one table."
            )


def _moments(fit: ModelFit) -> dict[Label, np.ndarray | None]:
    """Each modelled column's mean and variance, where the fit has any data."""
    training = view_of(fit).data
    labels = modelled_columns(training)
    if training.signature is None:
        return dict.fromkeys(labels)
    return dict(zip(labels, training.signature[1:].reshape(2, -1).T))


def _agree(one: np.ndarray | None, other: np.ndarray | None) -> bool:
    if one is None or other is None:
        return True
    return bool(np.allclose(one, other, 1e-6, [1e-6 * np.sqrt(one[1]), 0]))
