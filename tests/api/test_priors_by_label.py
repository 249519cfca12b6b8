"""Priors on single parameters, against posteriors found by quadrature."""

import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from arviz_stats.base import array_stats
from numpy.testing import assert_allclose
from scipy import stats

import latentia as lt

pytestmark = pytest.mark.filterwarnings("ignore::latentia.LatentiaWarning")

FEW = {"num_samples": 100, "num_warmup": 100, "thin": 1}
REGRESSION = "y ~ k*x + o*1; y ~~ v*y"
CHAIN = "f =~ a + l*b + c; g =~ d + e; h =~ i + j; z =~ m + n; g ~ u*f; h ~ w*g; z ~ t*h"


@pytest.fixture(scope="module")
def pairs():
    rng = np.random.default_rng(0)
    x = 5 * rng.normal(size=30) + 2
    return pd.DataFrame({"y": 100 + 4 * x + 20 * rng.normal(size=30), "x": x})


@pytest.fixture(scope="module")
def chain():
    rng = np.random.default_rng(0)
    factors = np.cumsum(rng.normal(size=(400, 4)), axis=1) / np.sqrt([1, 2, 3, 4])
    cells = np.repeat(factors, [3, 2, 2, 2], axis=1) + 0.6 * rng.normal(size=(400, 9))
    return pd.DataFrame(cells, columns=list("abcdeijmn")).assign(site=np.resize(["A", "B"], 400))


def with_priors(syntax, by_label, units="relative", **options):
    priors = lt.FactorPriors(by_label=by_label, units=units)
    return lt.FactorAnalysis(syntax=syntax, priors=priors, **options)


def drawn(post, *names):
    return post.draws["parameters"].sel(parameter=list(names)).values


def exact_moments(pairs, *laws):
    """The posterior means and sds of k, o and v, whose priors are these SciPy `laws`."""
    axes = np.linspace(-1, 8, 90), np.linspace(70, 135, 90), np.linspace(50, 2_000, 120)
    k, o, v = grid = np.meshgrid(*axes, sparse=True)
    squares = sum((y - o - k * x) ** 2 for y, x in pairs.to_numpy())
    logs = -(len(pairs) * np.log(v) + squares / v) / 2
    logs = logs + sum(law.logpdf(axis) for law, axis in zip(laws, grid))
    weights = np.exp(logs - logs.max())
    weights /= weights.sum()
    means = np.array([(weights * axis).sum() for axis in grid])
    return means, np.sqrt([(weights * axis**2).sum() for axis in grid] - means**2)


def assert_exact(post, means, sds):
    draws = drawn(post, "y ~ x", "y ~ 1", "y ~~ y")
    for values, wanted in (draws, means), ((draws - means) ** 2, sds**2):
        errors = array_stats.mcse(values, chain_axis=0, draw_axis=1, method="mean")
        assert (abs(values.mean(axis=(0, 1)) - wanted) < 4.5 * errors).all()


@pytest.mark.slow
def test_priors_are_for_standardised_columns_unless_they_are_absolute(pairs):
    center, (sd, sd_of_x) = pairs["y"].mean(), pairs.std(ddof=0)
    unit = sd / sd_of_x
    laws = stats.norm(0.2 * unit, 0.1 * unit), stats.norm(center, 0.2 * sd)
    exact = exact_moments(pairs, *laws, stats.gamma(8, scale=sd**2 / 10))
    relative = {"k": dist.Normal(0.2, 0.1), "o": dist.Normal(0, 0.2), "v": dist.Gamma(8, 10)}
    post = with_priors(REGRESSION, relative).fit_mcmc(pairs)
    assert_exact(post, *exact)
    assert post.sampler == "hmc" and list(post.priors) == [f"by_label[{x}]" for x in "kov"]
    assert post.priors["by_label[k]"] == (
        f"Normal(loc=0.2, scale=0.1) on y ~ x, for standardised columns: k is {unit:.3g} times a "
        "draw"
    )

    absolute = {name: dist.Normal(law.mean(), law.std()) for name, law in zip("ko", laws)}
    post = with_priors(REGRESSION, absolute | {"v": dist.Gamma(8, 10 / sd**2)}, "absolute")
    post = post.fit_mcmc(pairs)
    assert_exact(post, *exact)
    assert post.priors["by_label[v]"].endswith("on y ~~ y, in the data's units")


@pytest.mark.long
@pytest.mark.parametrize("engine", ["hmc", "nuts", "svi"])
def test_any_family_works_by_every_engine(pairs, engine):
    by_label = {
        "k": dist.Uniform(0.0, 3.0),  # which leaves out the likelihood's maximum
        "o": dist.StudentT(4, 95.0, 3.0),
        "v": dist.LogNormal(6.0, 0.3),
    }
    laws = stats.truncnorm(0, 3e-3, 0, 1e3), stats.t(4, 95, 3), stats.lognorm(0.3, 0, np.exp(6))
    model, (means, sds) = with_priors(REGRESSION, by_label, "absolute"), exact_moments(pairs, *laws)
    if engine == "svi":
        draws = drawn(model.fit_svi(pairs), "y ~ x", "y ~ 1", "y ~~ y")
        assert (abs(draws.mean(axis=(0, 1)) - means) < 0.2 * sds).all()
    else:
        assert_exact(model.fit_mcmc(pairs, sampler=engine), means, sds)


@pytest.mark.slow
def test_each_group_may_have_its_own_and_the_others_keep_their_familys(chain):
    by_label = {"one": dist.Normal(-2.0, 0.01)}
    priors = lt.FactorPriors(by_label=by_label, regressions=dist.Normal(3, 0.1), units="absolute")
    model = lt.FactorAnalysis(syntax="a ~ c(two, one)*b + c", group="site", priors=priors)
    prior = model.fit_mcmc(chain, **FEW).to_arviz(prior=True)["prior"]["parameters"]
    for name in ("a ~ b in B", "a ~ b in A", "a ~ c in A", "a ~ c in B"):
        law = stats.norm(-2, 0.01) if name == "a ~ b in B" else stats.norm(3, 0.1)
        assert stats.kstest(prior.sel(parameter=name).values[0], law.cdf).pvalue > 0.001


def test_a_prior_that_prefers_a_sign_keeps_it_and_the_other_signs_are_aligned(chain):
    # No single factor's turn gains anything: those of f and g, or of h and z, must go together.
    by_label = {"u": dist.HalfNormal(2.0), "w": dist.Normal(-0.5, 1.0), "t": dist.HalfNormal(2.0)}
    post = with_priors(CHAIN, by_label, scale_by="variance").fit_mcmc(chain, **FEW)
    names = "g ~ f", "h ~ g", "z ~ h", "f =~ a", "g =~ d", "h =~ i", "z =~ m"
    assert (np.sign(drawn(post, *names)) == [1, -1, 1, 1, 1, -1, -1]).all()


@pytest.mark.slow
def test_an_items_loading_has_its_prior_as_a_slope(chain):
    items = (chain[list("abcd")] > 0).astype(int)
    by_label = {"l": dist.Normal(-0.75, 0.002)}
    model = with_priors(
        "f =~ a + l*b + c + d", by_label, "absolute", ordinal=True, scale_by="variance"
    )
    post = model.fit_mcmc(items, **FEW)
    assert post.loadings.loc["b", "f"] == pytest.approx(-0.75 / np.hypot(1, 0.75), abs=0.002)
    assert (post.loadings < 0).all(axis=None) and "as a slope" in post.priors["by_label[l]"]


@pytest.mark.slow
def test_a_saved_posterior_runs_on_under_them(pairs, tmp_path):
    post = with_priors(REGRESSION, {"k": dist.Normal(-1, 0.01)}, "absolute").fit_mcmc(pairs, **FEW)
    post.save(tmp_path / "post.nc", rows=True)
    longer = lt.load(tmp_path / "post.nc").extend(50)
    assert longer.priors == post.priors
    assert_allclose(drawn(longer, "y ~ x"), drawn(post.extend(50), "y ~ x"))
    assert_allclose(drawn(longer, "y ~ x"), -1, atol=0.06)


def test_scaled_priors_keep_them_and_take_text_predictors(chain):
    by_label = {"k": dist.Normal(-1, 0.01)}
    with pytest.raises(ValueError, match="State the prior on k with units='absolute' first"):
        lt.FactorPriors(by_label=by_label).scaled_to(chain)
    by_column = dist.Exponential(np.array([1.0, 2.0]))
    priors = lt.FactorPriors(by_label=by_label, noise_variances=by_column, units="absolute")
    posts = [
        lt.FactorAnalysis(syntax="a ~ k*b + site; c ~ a", priors=own).fit_mcmc(chain, **FEW)
        for own in (priors, priors.scaled_to(chain))
    ]
    assert_allclose(
        *(drawn(post, "a ~ b", "a ~ site[B]").mean((0, 1)) for post in posts), atol=0.03
    )
    assert "by_label[k] ~ Normal(loc=-1, scale=0.01), in absolute units" in repr(priors)


@pytest.mark.parametrize(
    ("by_label", "words"),
    [
        ({"kk": dist.Normal()}, "'kk', which labels no parameter. The labels are 'one', 'k'"),
        ({"one": dist.Normal()}, "labels f =~ a, and that is fixed at 1"),
        ({"both": dist.Normal()}, r"'both', which is defined as k\*l"),
        ({"twice": dist.Normal()}, "'twice', which == makes a formula of 'k', 'l'"),
        ({"r": dist.Normal()}, "labels the covariance a ~~ b"),
        ({"k": dist.Normal(), "l": dist.Normal()}, "'k', 'l', which the model makes one parameter"),
        ({"v": dist.Normal(1, 0.1)}, r"prior on v \(c ~~ c\) must be on positive values"),
        ({"k": dist.Normal(np.zeros(2))}, r"names one parameter, and its prior has shape \(2,\)"),
        ({"k": dist.Poisson(1.0)}, "must be continuous"),
        ({"k": 0.1}, "must be a NumPyro distribution"),
        ({"k": None}, "must be a NumPyro distribution"),
        ([dist.Normal()], "must map labels to priors"),
    ],
)
def test_what_can_have_no_such_prior_is_refused_by_name(chain, by_label, words):
    syntax = (
        "f =~ one*a + k*b + l*c + twice*d; k == l; twice == 2*k; a ~~ r*b; c ~~ v*c; both := k*l"
    )
    with pytest.raises((ValueError, TypeError), match=words):
        with_priors(syntax, by_label).fit_mcmc(chain)


def test_a_model_without_labels_is_refused(chain):
    priors = lt.FactorPriors(by_label={"k": dist.Normal()})
    with pytest.raises(ValueError, match="needs a model with labels"):
        lt.FactorAnalysis(2, priors=priors)
    with pytest.raises(ValueError, match="Give one in the syntax"):
        lt.FactorAnalysis(factors={"f": list("abc")}, priors=priors).fit_mcmc(chain)
