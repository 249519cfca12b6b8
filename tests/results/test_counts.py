"""A posterior over the number of clusters, as users meet it."""

import pickle

import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import stats
from scipy.special import logsumexp

import latentia as lt
from latentia.checks.counts import count_findings
from latentia.data.table import as_table
from latentia.inference.mixture import telescoping
from latentia.results.extensible import held_out_scores
from latentia.results.mixture.posterior import MixturePosterior
from latentia.results.model_fit import parameters_of

pytestmark = pytest.mark.filterwarnings("ignore::latentia.LatentiaWarning")

_RNG = np.random.default_rng(0)
ROWS = pd.DataFrame(
    _RNG.standard_normal((45, 2)) + np.repeat([[0, 50], [4, 50], [20, 56]], 15, axis=0),
    [f"name{i}" for i in range(45)],
    ["a", "b"],
)
MODEL = lt.SphericalMixture(range(1, 7))
SHORT = {"num_samples": 10, "num_warmup": 10, "thin": 1}


@pytest.fixture(scope="module")
def post():
    return MODEL.fit_mcmc(ROWS, num_samples=200, num_warmup=100, thin=2)


def codes(result):
    return {found.code: found for found in result.findings}


def test_estimates_are_for_the_likeliest_number_of_clusters(post):
    table = post.count_probabilities
    assert list(table) == ["components", "clusters"] and list(table.index) == [1, 2, 3, 4, 5, 6]
    np.testing.assert_allclose(table.sum(), 1)
    assert post.n_clusters == table["clusters"].idxmax() == 3
    three = post.given(3)
    assert type(three) is MixturePosterior
    np.testing.assert_allclose(three.means, [[0, 50], [4, 50], [20, 56]], atol=0.8)
    for name in ("weights", "means", "variances", "covariances", "separation"):
        np.testing.assert_allclose(getattr(post, name), getattr(three, name))
    pd.testing.assert_frame_equal(post.summary(), three.summary())
    pd.testing.assert_frame_equal(post.predict_proba(ROWS), three.predict_proba(ROWS))
    pd.testing.assert_frame_equal(post.interval("means")[0], three.interval("means")[0])
    assert "Probability of each count" in repr(post) and "1 to 6 components" in repr(post)


def test_one_counts_draws_are_those_of_a_fixed_count(post):
    fixed = lt.SphericalMixture(3).fit_mcmc(ROWS, num_samples=200, thin=1).summary()
    three = post.given(3)
    error = fixed["sd"] * np.sqrt(2 / three.diagnose().min_ess)
    assert (abs(three.summary()["mean"] - fixed["mean"]) < 4 * error).all()
    assert post.given(4).means.shape == (4, 2)
    with pytest.raises(ValueError, match=r"0 draws of 800 had 7 clusters.*count_probabilities"):
        post.given(7)
    with pytest.raises(ValueError, match=r"post.extend\(num_samples\).given\(3\)"):
        three.extend(5)


@pytest.mark.long
def test_one_counts_draws_have_that_counts_evidence():
    post = lt.SphericalMixture(range(2, 5)).fit_mcmc(ROWS)
    fixed, found = (x.evidence() for x in (lt.SphericalMixture(3).fit_mcmc(ROWS), post.given(3)))
    assert abs(found.log_evidence - fixed.log_evidence) < 4 * np.hypot(found.error, fixed.error)


def test_densities_and_similarity_average_over_all_counts(post):
    draws = {name: x.reshape(800, *x.shape[2:]) for name, x in parameters_of(post).items()}
    rows = np.vstack([ROWS.to_numpy()[::5], [[900, -700]]])
    sds = np.sqrt(draws["variances"])[..., None, None]
    logs = stats.norm.logpdf(rows, draws["means"][:, :, None], sds).sum(axis=-1)
    with np.errstate(divide="ignore"):
        logs += np.log(draws["weights"])[..., None]
    densities = logsumexp(logs, axis=1)
    np.testing.assert_allclose(post.score_samples(rows), logsumexp(densities, 0) - np.log(800))
    shares = np.exp(logs - densities[:, None])
    together = np.einsum("ski,skj->ij", shares, shares) / 800
    np.fill_diagonal(together, 1)
    np.testing.assert_allclose(post.similarity(rows), together, atol=1e-9)
    labels = post.label_draws(rows, 800)
    np.testing.assert_allclose((labels[:, None] == labels[..., None]).mean(0), together, atol=0.08)
    assert post.loo().elpd < post.score_samples(ROWS).sum()
    assert abs((post.sample(400)["a"] > 12).mean() - 1 / 3) < 0.1
    assert post.impute(ROWS.assign(b=np.nan))["b"].iloc[-1] == pytest.approx(56, abs=1)
    assert post.predictive_check(30)["p_value"].min() > 0.01


def test_similarity_is_labelled_and_refuses_a_table_too_long_for_memory():
    fixed = lt.SphericalMixture(3).fit_mcmc(ROWS, **SHORT)
    found = fixed.similarity(ROWS)
    assert found.index.equals(ROWS.index) and found.columns.equals(ROWS.index)
    assert found.iat[30, 44] > 0.99 and found.iat[0, 44] < 0.01
    with pytest.raises(lt.DataError, match=r"similarity of 1,000,000 rows needs.*Pass a sample"):
        fixed.similarity(np.random.default_rng(0).random((1_000_000, 2)))


def test_a_file_holds_no_rows_and_its_chains_run_on(post, tmp_path):
    post.save(path := tmp_path / "post.nc")
    assert b"name44" not in path.read_bytes()
    loaded = lt.load(path)
    pd.testing.assert_frame_equal(loaded.count_probabilities, post.count_probabilities)
    pd.testing.assert_frame_equal(loaded.given(4).means, post.given(4).means)
    pd.testing.assert_frame_equal(loaded.similarity(ROWS), post.similarity(ROWS))
    assert repr(pickle.loads(pickle.dumps(post))) == repr(post)
    longer = lt.load(path, rows=ROWS).extend(21)
    np.testing.assert_array_equal(longer.draws["n_clusters"][:, :200], post.draws["n_clusters"])
    pd.testing.assert_frame_equal(longer.means, post.extend(21).means)
    assert longer.draws.sizes["draw"] == 221
    post.given(3).save(path)
    pd.testing.assert_frame_equal(lt.load(path).means, post.means)


def test_it_can_be_fitted_again_to_other_rows_as_a_comparison_needs():
    short, (train, test) = MODEL.fit_mcmc(ROWS, **SHORT), map(as_table, (ROWS[::2], ROWS[1::2]))
    for fit in (short, short.given(short.n_clusters)):
        assert -7 < held_out_scores(fit, train, test, 0)[0].mean() < -3


def test_arviz_gets_what_no_labelling_changes(post):
    exported = post.to_arviz(log_likelihood=True)
    draws = exported["posterior"]
    assert {*draws.data_vars} == {"n_components", "n_clusters", "weights"}
    assert (draws["n_clusters"] <= draws["n_components"]).all()
    np.testing.assert_array_equal((draws["weights"] > 0).sum("rank"), draws["n_components"])
    assert exported["log_likelihood"]["x"].shape == (4, 200, 45)
    with pytest.raises(ValueError, match=r"needs one count.*post.given\(3\)"):
        post.to_arviz(log_prior=True)
    with pytest.raises(ValueError, match=r"evidence needs one count.*post.given\(3\)"):
        post.evidence()


@pytest.mark.long
def test_the_prior_has_every_count(post):
    prior = post.to_arviz(prior=True)["prior"]
    assert stats.chisquare(np.bincount(prior["n_components"][0])[1:]).pvalue > 1e-3
    np.testing.assert_array_equal((prior["weights"] > 0).sum("rank"), prior["n_components"])
    assert post.given(3).to_arviz(prior=True)["prior"]["means"].shape == (1, 500, 3, 2)
    assert len(MODEL.prior_predictive_check(ROWS, 500))


def test_the_plots_show_the_probabilities_and_the_similarity_in_blocks(post):
    bars = lt.plots.count_probabilities(post, ax=Figure().add_subplot()).containers
    for bar in bars:
        column = post.count_probabilities[bar.get_label().lower()]
        np.testing.assert_array_equal(bar.datavalues, column)
    shuffled = ROWS.sample(frac=1, random_state=0)
    image = lt.plots.similarity(post, shuffled, ax=Figure().add_subplot()).images[0].get_array()
    assert (image.diagonal(1) < 0.1).sum() <= 2 and image.shape == (45, 45)
    with pytest.raises(TypeError, match="a range for its count"):
        lt.plots.count_probabilities(post.given(3))


@pytest.mark.long
def test_the_report_has_the_counts_and_no_rows_label(post, tmp_path):
    post.report(path := tmp_path / "post.html")
    page = path.read_text()
    assert all(x in page for x in ("Probability of each count", "How many clusters", "two rows"))
    assert "name44" not in page


def test_a_limit_that_is_reached_says_to_widen_the_range(post):
    narrow = lt.SphericalMixture(range(1, 3)).fit_mcmc(ROWS, **SHORT)
    found = codes(narrow)["count_at_limit"]
    assert found.severity == "failure" and "Widen the range, such as up to 4" in found.text
    table = pd.DataFrame({"components": [0.99, 0.01], "clusters": [1.0, 0.0]}, [1, 2])
    assert not count_findings(np.ones((4, 200), int), table, (1, 2))


def test_chains_that_stay_at_their_own_counts_fail_the_verdict(monkeypatch):
    """Plain telescoping, in so many dimensions that no component from the prior takes a row."""
    monkeypatch.setattr(telescoping.Telescope, "is_due", lambda self: False)
    rows = _RNG.standard_normal((90, 40)) + 3 * np.eye(3, 40).repeat(30, axis=0)
    stuck = lt.SphericalMixture(range(1, 5)).fit_mcmc(rows, num_samples=100, num_warmup=20, thin=1)
    assert not stuck.converged and {"counts_unmixed", "high_rhat"} <= {*codes(stuck)}
    assert stuck.diagnose().table.at["n_clusters", "max_rhat"] > 1.1


@pytest.mark.parametrize(
    ("options", "rows"),
    [
        (
            {"covariance": "factor", "n_factors": 1, "tails": "student"},
            ROWS.assign(c=ROWS["a"] % 1),
        ),
        ({"shared": True}, ROWS.mask(np.eye(45, 2, dtype=bool))),
        ({"covariance": "diagonal"}, ROWS.iloc[[0, 20, 40]]),
    ],
)
def test_every_shape_has_its_estimates(options, rows):
    found = lt.GaussianMixture(range(2, 6), **options).fit_mcmc(rows, **SHORT)
    d = rows.shape[1]
    assert found.covariances.shape == (found.n_clusters, d, d)
    assert np.isfinite(found.score_samples(rows)).all() and "Means" in repr(found)


def test_what_needs_one_count_is_refused_with_the_way_out():
    heavy = lt.SphericalMixture(range(1, 4), priors=lt.MixturePriors(sds=dist.HalfNormal(1.0)))
    surplus = lt.GaussianMixture(range(1, 4), covariance="factor", n_factors=3)
    calls = {
        "fit_ml": lambda: MODEL.fit_ml(ROWS),
        "fit_svi": lambda: MODEL.fit_svi(ROWS),
        "NUTS": lambda: MODEL.fit_mcmc(ROWS, sampler="nuts"),
        "projection": lambda: MODEL.fit_projection(ROWS),
        "from_draws": lambda: MODEL.from_draws({}, ROWS),
        "with_parameters": lambda: MODEL.with_parameters(weights=[1], means=[[0]], variances=1),
        "more factors": lambda: surplus.fit_mcmc(ROWS),
        "prior": lambda: heavy.fit_mcmc(ROWS),
    }
    for name, call in calls.items():
        with pytest.raises(ValueError, match=rf"{name}.* needs one count.*Give a number.*fit_mcmc"):
            call()
    for counts in (range(5), range(3, 3), range(5, 1, -1), range(1, 10**9)):
        with pytest.raises(ValueError, match="must rise from at least 1"):
            lt.GaussianMixture(counts)
