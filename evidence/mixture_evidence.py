"""Whether a mixture's evidence is right, and its Monte Carlo error honest."""

import warnings

import numpy as np
import numpyro.distributions as dist
from scipy import stats

import latentia as lt
from evidence.calibration import Check
from latentia.results.extensible import evidence_by_scale
from tests.dense.mixture_evidence import by_bridge, by_collapsing, by_every_labelling


def honesty(what, model, rows, seeds, exact=None, scale=1.0, **options):
    """Each seed fits anew, since the fit's draws are part of the error."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", lt.LatentiaWarning)
        fits = (model.fit_mcmc(rows, seed=seed, **options) for seed in range(seeds))
        found = [evidence_by_scale(post, (scale,), seed)[0] for seed, post in enumerate(fits)]
    values, errors = np.array([(x.log_evidence, x.error) for x in found]).T
    misses, df = (values - values.mean(), seeds - 1) if exact is None else (values - exact, seeds)
    ratio = np.sqrt(np.sum((misses / errors) ** 2) / df)
    result = f"{values.mean():.2f}" + ("" if exact is None else f" against the exact {exact:.2f}")
    result += f"; the misses are {ratio:.2f} times the errors, of about {np.median(errors):.2f}"
    most = np.sqrt(stats.chi2.ppf(0.995, df) / df)
    what = f"Error of the evidence: {what}"
    return Check(what, f"{result} ({seeds} seeds)", f"0.5 to {most:.2f}", bool(0.5 < ratio < most))


def errors(seeds=20):
    rng, iris = np.random.default_rng(0), lt.load_example("iris")
    rows = np.repeat([-3.0, 0.0, 4.0], [4, 5, 3]) + rng.standard_normal(12)
    stated = {"means": dist.Normal(0.0, 4.0), "variances": dist.InverseGamma(3.0, 2.0)}
    surplus = lt.SphericalMixture(5, priors=lt.MixturePriors(units="absolute", **stated))
    exact, short = by_every_labelling(rows, 5, 4.0, 3.0, 2.0), {"num_samples": 20, "thin": 1}
    return [
        honesty("5 clusters of 12 rows", surplus, rows[:, None], seeds, exact),
        honesty("iris, 3 full clusters", lt.GaussianMixture(3), iris, seeds),
        honesty(
            "iris, 4 diagonal clusters, priors twice as wide, from a run that has not mixed",
            lt.GaussianMixture(4, covariance="diagonal"),
            iris,
            seeds,
            scale=2.0,
            **short,
        ),
    ]


def against(name, method, how):
    rows = lt.load_example(name).to_numpy()
    post = lt.GaussianMixture(3).fit_mcmc(rows)
    found, (other, error) = post.evidence(), method(post, rows)
    what = f"Evidence of 3 full clusters of {name}, against {how}"
    result = f"{found.log_evidence:.2f} (error {found.error:.2f}) and {other:.2f} ({error:.2f})"
    met = abs(found.log_evidence - other) < 3 * np.hypot(found.error, error)
    return Check(what, result, "within 3 errors", bool(met))


CASES = {
    "mixture-evidence-errors": errors,
    "mixture-evidence-full": lambda: [
        against("iris", by_bridge, "a bridge on the NumPyro model"),
        against("wine", by_collapsing, "Chib's method with the covariances integrated out"),
    ],
}
