"""The log prior density of a result's draws, for sensitivity checks by power-scaling.

p(theta)^alpha depends on the coordinates of theta. So each term is the density of the quantity
that its prior is stated on, such as a standard deviation or an item's slope, with no Jacobian of
any sampler's. Scales that a prior learns are integrated out, and constants may be left out.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from latentia.linalg.arrays import Arrays
from latentia.models.plain_priors import Gamma, plain
from latentia.models.tails import PRIOR_RATE, PRIOR_SHAPE, PRIOR_SHIFT

# From a result's arrays (1, draw, ...), in the data's units, to each prior's term (draw,).
LogPriors = Callable[[Arrays], Arrays]


def summed(prior: Any, values: np.ndarray, mask: np.ndarray | None = None) -> np.ndarray:
    """(draw,): the log density of `values` (draw, ...), or of their entries in `mask`."""
    if not isinstance(prior := plain(prior), tuple):
        from latentia.inference.factor.compiled_priors import CompiledPrior

        prior = CompiledPrior(prior)
    terms = np.asarray(prior.log_prob(values))
    terms = terms if mask is None or mask.all() else terms[:, mask]
    return terms.reshape(len(values), -1).sum(axis=1)


def of_tails(prior: Any, df: np.ndarray) -> Arrays:
    """Of estimated degrees of freedom (draw,). A `prior` of None is the default."""
    if prior is None:
        prior, df = Gamma(PRIOR_SHAPE, PRIOR_RATE), df - PRIOR_SHIFT
    return {"tail_df": summed(prior, df)}
