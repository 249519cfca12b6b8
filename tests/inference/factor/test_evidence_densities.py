"""The joint densities that the evidence integrates, against the NumPyro models and the fits."""

import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest

import latentia as lt
from latentia.api.factor_evidence import joint_of
from latentia.api.factor_posteriors import target_of
from latentia.api.factor_problems import problem_again
from latentia.inference.evidence.estimate import estimates
from latentia.results.factor.likelihood import TableLikelihood

pytestmark = [pytest.mark.long, pytest.mark.filterwarnings("ignore::latentia.LatentiaWarning")]

FA, Priors = lt.FactorAnalysis, lt.FactorPriors
TWO = "f =~ a + b + c; g =~ d + e + h"


def table(columns, kind="normal"):
    rng = np.random.default_rng(0)
    w, z = rng.normal(3, 2, (160, 1)), rng.normal(size=(160, 2)) @ [[1, 0.4], [0, 0.9]]
    x = (z + 0.2 * (w - 3)) @ np.kron(np.eye(2), [[0.8, 0.7, 0.6]]) + rng.normal(0, 0.6, (160, 6))
    frame = pd.DataFrame(x * [1, 20, 0.1, 3, 1, 1] + 7, columns=list("abcdeh"))
    if kind == "items":
        frame[list("abcde")] = np.digitize(x[:, :5], [-0.5, 0.6])
        frame["b"] = frame["b"].clip(0, 1)
    if kind == "gaps":
        frame = frame.mask(rng.uniform(size=x.shape) < 0.05)
    return frame.assign(w=w, s=np.arange(160) % 2)[list(columns)]


STATED = Priors(
    loadings=dist.StudentT(5, 0.5, 1),
    noise_sds=dist.HalfNormal(2),
    mean=dist.Laplace(7, 2),
    tail_df=dist.Uniform(3, 30),
    units="absolute",
)
KINDS = {
    "exploratory": (FA(2, predictors=["w"], tails="student"), table("abcdehw", "gaps")),
    "isotropic": (lt.PPCA(2), table("adeh")),
    "pattern": (
        FA(
            factors={"f": list("ab"), "g": list("de"), "k": list("ch")},
            priors=Priors(cross_loadings=dist.Normal(0, 0.1), factor_correlations=2),
        ),
        table("abcdeh"),
    ),
    "stated": (FA(1, priors=STATED, tails="student"), table("adeh")),
    "paths": (
        FA(syntax="f =~ a + b + c; f ~ w; d ~ f + w; a ~~ b", scale_by="variance", tails="student"),
        table("abcdw", "gaps"),
    ),
    "ring": (
        FA(syntax="a ~~ b; b ~~ c; c ~~ d; d ~~ a", priors=Priors(noise_sds=dist.HalfNormal(1))),
        table("abcd"),
    ),
    "groups": (
        FA(syntax="f =~ a + b + c", group="s", equal=["loadings", "intercepts"]),
        table("abcs"),
    ),
    "items": (FA(1, ordinal=list("abc"), predictors=["w"]), table("abchw", "items")),
    "item paths": (
        FA(syntax="f =~ a + b + c; f ~ w; d ~ f; a ~~ c", ordinal=list("abcd")),
        table("abcdw", "items"),
    ),
    "item groups": (
        FA(
            syntax="f =~ a + c + d",
            ordinal=True,
            group="s",
            equal=["thresholds", "loadings"],
            free=["a|t1"],
        ),
        table("acds", "items"),
    ),
}


class NoRows:
    work = 10_000

    def __call__(self, draws):
        return np.zeros(len(draws["mean"]))


@pytest.fixture(scope="module", params=KINDS)
def fitted(request):
    """A few draws will do, since no test here needs them to stand for the posterior."""
    model, rows = KINDS[request.param]
    post = model.fit_mcmc(rows, num_samples=40, num_warmup=40, num_chains=2)
    asked = post._evidence_request((1.0,), 0, 0.1)
    problem = problem_again(asked.rows, asked.model, asked.priors)
    return post, problem, target_of(problem)


def test_the_likelihood_at_the_coordinates_of_the_draws_is_the_fits(fitted):
    post, problem, target = fitted
    joint = joint_of(problem, target, post._parameters, TableLikelihood(problem))
    found = joint.log_likelihood(joint.draws.reshape(80, -1))
    assert found == pytest.approx(post._log_likelihoods(), abs=0.05 if problem.answers else 1e-4)


def test_the_prior_integrates_to_one_over_the_draws_of_the_numpyro_model(fitted):
    """A bridge to the model's own prior draws gives 1 only if their density is the one written."""
    _, problem, target = fitted
    joint = joint_of(problem, target, target.prior_draws(8_000, 0), NoRows())
    (found,) = estimates(joint, [1.0], True, 0.05, 0)
    assert found.error <= 0.06
    assert abs(found.log_evidence) < 4 * found.error
