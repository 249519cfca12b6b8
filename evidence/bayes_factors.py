"""Whether the error of a factor model's evidence is honest, and what the evidence then chooses."""

import warnings

import numpy as np
from scipy.stats import chi2

import latentia as lt
from benchmarks.first import HS
from benchmarks.workloads import factor_data
from evidence.calibration import Check

# An error that is estimated from 16 stretches or islands is itself a little noisy.
_SLACK = 1.15


def _models():
    scores = lt.load_example("holzinger_swineford")
    gaps = scores.mask(np.random.default_rng(0).uniform(size=scores.shape) < 0.05)
    items = (scores.iloc[:, 3:7].rank(pct=True) * 2.99).astype(int)
    return {
        "3 factors": (lt.FactorAnalysis(3), scores),
        "4 factors, one of them surplus": (lt.FactorAnalysis(4), scores),
        "paths": (lt.FactorAnalysis(syntax=f"{HS}; x7 ~~ x8; speed ~ visual + verbal"), scores),
        "Student rows with gaps": (lt.FactorAnalysis(3, tails="student"), gaps),
        "ordinal items": (lt.FactorAnalysis(1, ordinal=True), items),
    }


def _check(what, found):
    values, errors = np.transpose([(own.log_evidence, own.error) for own in found])
    spread, error, df = values.std(ddof=1), np.sqrt(np.mean(errors**2)), len(values) - 1
    low, high = np.sqrt(chi2.ppf([0.001, 0.999], df) / df) * [1 / _SLACK, _SLACK]
    return Check(
        f"The evidence of HS: {what}, {len(values)} times",
        f"spread {spread:.3f}, stated error {error:.3f}, by {found[0].method}",
        f"a ratio of {low:.2f} to {high:.2f}",
        bool(low <= spread / error <= high),
    )


def over_seeds(count=40):
    """Of the estimator, on one posterior. Doubled priors go by tempering."""
    checks = []
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", lt.LatentiaWarning)
        for name, (model, rows) in _models().items():
            post = model.fit_mcmc(rows)
            for scale, words in {1: "", 2: ", under doubled priors"}.items():
                found = [post.evidence(seed, prior_scale=scale) for seed in range(count)]
                checks.append(_check(name + words, found))
    return checks


def over_fits(count=30):
    """Of the sampler too."""
    checks = []
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", lt.LatentiaWarning)
        for name, (model, rows) in _models().items():
            fits = ((seed, model.fit_mcmc(rows, seed=seed)) for seed in range(count))
            found = [post.evidence(seed) for seed, post in fits if post.converged]
            checks.append(_check(f"{name}, fitted anew", found))
    return checks


def true_count(count=20):
    tables = (factor_data(300, 9, 2, seed).rows for seed in range(count))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", lt.LatentiaWarning)
        found = [lt.select(lt.FactorAnalysis, x, range(1, 4), goal="evidence") for x in tables]
    right = np.mean([own.best == 2 for own in found])
    chance = np.median([own.table.loc[2, "probability"] for own in found])
    result = f"right for {right:.0%}, with a median probability of {chance:.2f}"
    return [Check(f"The evidence's choice for {count} tables of 2 factors", result, "", None)]


CASES = {
    "evidence-seeds": over_seeds,
    "evidence-fits": over_fits,
    "evidence-count": true_count,
}
