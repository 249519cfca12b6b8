"""Simulation-based calibration (Talts and others, 2018), and the form of a piece of evidence.

A module of evidence has `CASES = {"name": function}`; each function returns a list of `Check`.
"""

import warnings
from typing import NamedTuple

import numpy as np
from scipy import stats

import latentia as lt

# With 99 draws a rank is one of 100 values, ten to a bin.
DRAWS = 99
BINS = 10
LEVEL = 0.01


class Check(NamedTuple):
    """One line of the docs' table."""

    what: str
    result: str
    target: str
    met: bool | None


def run(rng, num_warmup, thin, num_chains=9):
    """`fit_mcmc`'s options for one replication. Chains in step cost little more than one."""
    return {
        "num_chains": num_chains,
        "num_samples": DRAWS // num_chains,
        "num_warmup": num_warmup,
        "thin": thin,
        "seed": int(rng.integers(2**31)),
        "progress": False,
    }


def pooled(post):
    """Each parameter's draws (DRAWS, ...), from all the chains."""
    return {name: np.concatenate(draws.values) for name, draws in post.draws.items()}


def rank_p_value(replicate, replications, seed=0):
    """The p-value that ranks are uniform: the least over quantities, with Bonferroni's correction.

    `replicate(rng)` draws parameters from the prior and data from them, fits, and returns the true
    quantities (k,) and their nearly independent posterior draws (DRAWS, k).
    """
    ranks = []
    with warnings.catch_warnings():
        # Short chains always warn. No replication is left out for it.
        warnings.simplefilter("ignore", lt.LatentiaWarning)
        for rng in np.random.default_rng(seed).spawn(replications):
            truth, draws = replicate(rng)
            assert len(draws) == DRAWS
            ranks.append((draws < truth).sum(axis=0))
    bins = np.array(ranks).T * BINS // (DRAWS + 1)
    p_values = [stats.chisquare(np.bincount(row, minlength=BINS)).pvalue for row in bins]
    return min(1.0, len(p_values) * min(p_values))


def calibration(what, replicate, replications, broken=False, seed=0):
    p_value = rank_p_value(replicate, replications, seed)
    target = f"p < {LEVEL}" if broken else f"p > {LEVEL}"
    result = f"p = {p_value:.2g} over {replications} replications"
    return Check(f"Calibration: {what}", result, target, (p_value < LEVEL) == broken)
