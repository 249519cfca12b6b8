"""The posterior's best mode need not be the likelihood's, and may have equals."""

import numpy as np
import pandas as pd
import pytest
from numpyro import distributions as dist
from scipy import stats
from scipy.special import gammaln, logsumexp

import latentia as lt
from benchmarks.workloads import mixture_data

pytestmark = pytest.mark.filterwarnings("ignore::latentia.LatentiaWarning")

QUICK = {"num_samples": 300, "progress": False}
PRIORS = lt.MixturePriors(
    means=dist.Normal(0.0, 100.0), variances=dist.InverseGamma(1.5, 5.0), units="absolute"
)


def log_evidence(rows, labels, shared):
    """Of a partition in two under PRIORS: the means exactly, and the variances by quadrature."""
    logs = np.linspace(-10, 20, 3_001)
    variances, terms = np.exp(logs), np.zeros((2, len(logs)))
    for k in (0, 1):
        for column in rows[labels == k].T:
            if n := len(x := column[~np.isnan(column)]):
                within = (
                    (n - 1) * np.log(2 * np.pi * variances) + np.log(n) + n * x.var() / variances
                )
                terms[k] += (
                    stats.norm.logpdf(x.mean(), 0, np.sqrt(1e4 + variances / n)) - within / 2
                )
    prior = stats.invgamma.logpdf(variances, 1.5, scale=5) + logs + np.log(logs[1] - logs[0])
    terms = terms.sum(axis=0, keepdims=True) if shared else terms
    return logsumexp(terms + prior, axis=1).sum() + gammaln(np.bincount(labels) + 1).sum()


def found(fit, code):
    return next((finding for finding in fit.findings if finding.code == code), None)


@pytest.mark.slow(but=["far0-False-False"])
@pytest.mark.parametrize(
    ("far", "shared", "alone"),
    [
        ([20, 20], False, False),
        ([300, 300], False, True),
        ([300, np.nan], False, True),
        ([25, 25], True, False),
        ([80, 80], True, True),
    ],
)
def test_a_far_row_is_alone_where_the_exact_evidence_says_so(B, y, far, shared, alone):
    rows = np.r_[B, [far]]
    apart, joined = (log_evidence(rows, np.r_[rest, 1], shared) for rest in (0 * y, y))
    assert (apart > joined) == alone and abs(apart - joined) > 10
    model = lt.SphericalMixture(2, shared_variance=shared, priors=PRIORS)
    post = model.fit_mcmc(pd.DataFrame(rows, [*range(100), "typo"]), **QUICK)
    assert post.weights.min() == pytest.approx(2 / 103 if alone else 0.5, abs=0.02)
    named = [
        (f.code, f.subjects) for f in post.findings if f.code in ("lone_rows", "empty_cluster")
    ]
    assert named == [("lone_rows", ("typo",))] * alone


def test_a_far_row_is_found_in_a_table_too_long_to_search_whole(monkeypatch):
    monkeypatch.setattr("latentia.inference.mixture.problem._SAMPLED_ROWS", 200)
    rows = np.random.default_rng(0).normal(size=(3_000, 2)) + 3 * (np.arange(3_000) % 2)[:, None]
    rows[1_234] = 1e4
    assert found(lt.SphericalMixture(2).fit_mcmc(rows, **QUICK), "lone_rows").subjects == (1_234,)


@pytest.mark.slow(but=["1"])
@pytest.mark.parametrize("num_chains", [1, 4])
def test_equal_modes_fail_the_verdict_and_are_described(B, num_chains):
    blob = B[:50] @ [1, 1j] + 8
    corners = np.concatenate([blob * np.exp(2j * np.pi * turn / 3) for turn in range(3)])
    rows = np.c_[corners.real, corners.imag]
    post = lt.SphericalMixture(2).fit_mcmc(rows, num_chains=num_chains, **QUICK)
    text = found(post, "rival_modes").text
    assert not post.diagnose().sampled and "3 modes" in text and text.count("about 33%") == 3


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_a_sound_mixture_has_no_rival(seed):
    post = lt.SphericalMixture(3).fit_mcmc(mixture_data(300, 4, 3, 3.0, seed).rows, **QUICK)
    assert not found(post, "rival_modes") and not found(post, "lone_rows")
