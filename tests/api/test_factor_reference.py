"""Against the answers of established tools, at default settings."""

import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import linalg

import latentia as lt
from tests import reference
from tests.dense import factor as dense
from tests.reference import assert_matches

pytestmark = pytest.mark.filterwarnings("ignore:The uniqueness of column")
INDICES = ["df", "chisq", "pvalue", "rmsea", "tli", "cfi", "srmr", "aic", "bic"]


def data_of(case):
    table = reference.frame(case)
    if case["data"]["input"] == "rows":
        return table
    return lt.Moments.from_covariance(table, case["data"]["n_obs"])


def assert_indices(case, fit, expected):
    indices = fit.fit_indices
    assert fit.converged and fit.n_parameters == expected["n_params"]
    assert_matches(case, "loglik", fit.log_likelihood, expected["loglik"])
    assert_matches(
        case, "rmsea_ci90", indices[["rmsea_lower", "rmsea_upper"]], expected["rmsea_ci90"]
    )
    for name in INDICES:
        assert_matches(case, name, indices[name], expected[name])


@pytest.mark.slow
@pytest.mark.parametrize("name", ["hs", "bfi", "dow30", "swiss_heywood", "ability", "harman74"])
def test_maximum_likelihood(name):
    case = reference.case(f"{name}_fa_ml")
    data = data_of(case)
    for expected in case["expected"]["fits"]:
        model = lt.FactorAnalysis(expected["n_factors"], "none")
        free, fit = model.fit_ml(data), model.fit_ml(data, min_uniqueness=0.005)
        assert free.converged
        assert_matches(case, "loglik_no_floor", free.log_likelihood, expected["loglik_no_floor"])
        assert_matches(
            case, "uniquenesses_no_floor", free.uniquenesses, expected["uniquenesses_no_floor"]
        )
        assert_indices(case, fit, expected)
        assert_matches(case, "uniquenesses", fit.uniquenesses, expected["uniquenesses"])
        assert_matches(case, "loadings", fit.standardized_loadings, expected["loadings"])
        assert_matches(case, "bic_with_means", fit.bic_with_means, expected["bic_with_means"])
        assert_matches(
            case, "chisq_bartlett", fit.fit_indices.chisq_bartlett, expected["chisq_bartlett"]
        )
        assert fit.heywood == [case["data"]["columns"][j] for j in expected["heywood"]]


@pytest.mark.parametrize("name", ["hs", "bfi"])
def test_rotations_and_scores(name):
    case = reference.case(f"{name}_rotation")
    rows = reference.frame(case)
    unrotated = lt.FactorAnalysis(case["params"]["n_factors"]).fit_ml(rows)
    options = {
        "unrotated": {"name": "none"},
        "varimax_raw": {"name": "varimax", "normalize": False},
        "geomin_0.001": {"name": "geomin", "delta": 0.001},
    }
    for rotation, expected in case["expected"]["rotations"].items():
        fit = unrotated.rotate(**options.get(rotation, {"name": rotation}))
        assert_matches(case, "loadings", fit.standardized_loadings, expected["loadings"])
        assert_matches(
            case, "factor_correlations", fit.factor_correlations, expected["factor_correlations"]
        )
        for method in ("regression", "bartlett"):
            scores = fit.transform(rows[:5], method) * np.sqrt(1 - 1 / len(rows))
            assert_matches(case, f"scores_{method}", scores, expected[f"scores_{method}"])


@pytest.mark.parametrize("name", ["dow30_pca", "usarrests_pca_scaled", "usarrests_pca_unscaled"])
@pytest.mark.filterwarnings("ignore:PPCA depends on the columns' units")
def test_ppca(name):
    case = reference.case(name)
    for expected in case["expected"]["ppca"]:
        fit = lt.PPCA(expected["n_components"]).fit_ml(reference.frame(case))
        assert_matches(case, "loglik", fit.log_likelihood, expected["loglik"])
        assert_matches(case, "noise_variance", fit.noise_variances, expected["noise_variance"])


@pytest.mark.parametrize("method", ["auto", "em"])
def test_full_information_likelihood(method):
    case = reference.case("bfi_fiml")
    fit = lt.FactorAnalysis(5).fit_ml(
        reference.frame(case), method=method, n_starts=None if method == "auto" else 1
    )
    found = {
        "loglik": fit.log_likelihood,
        "means": fit.mean,
        "residual_variances": fit.noise_variances,
        "uniquenesses": fit.uniquenesses,
        "implied_covariance": fit.covariance,
        "saturated_loglik": lt.FullGaussian().fit_ml(reference.frame(case)).log_likelihood,
        **fit.fit_indices[["chisq", "df"]],
    }
    assert fit.converged and fit.n_obs == 2800
    for name, value in found.items():
        assert_matches(case, name, value, case["expected"][name])


@pytest.mark.parametrize("method", ["auto", "em"])
def test_confirmatory(method):
    case = reference.case("hs_cfa")
    whole_file = pd.read_csv(reference.path(case["data"]["file"]))
    fit = lt.FactorAnalysis(factors=case["params"]["factors"]).fit_ml(whole_file, method=method)
    expected = case["expected"]
    assert_indices(case, fit, expected)
    assert_matches(
        case, "loadings_standardized", fit.standardized_loadings, expected["loadings_standardized"]
    )
    for ours, errors in fit.standard_errors.items():
        theirs = ours.replace("noise", "residual")
        assert_matches(case, theirs, getattr(fit, ours), expected[theirs])
        assert_matches(case, f"{theirs}_se", errors, expected[f"{theirs}_se"])


def test_adequacy():
    case = reference.case("hs_adequacy")
    found = lt.adequacy(reference.frame(case))
    for name, expected in case["expected"].items():
        assert_matches(case, name, getattr(found, name), expected)


@pytest.mark.parametrize("sampler", ["gibbs", "nuts"])
@pytest.mark.long
def test_mcmcpack_posterior(sampler):
    case = reference.case("hs_bayes")
    priors = lt.FactorPriors(
        loadings=dist.Normal(0.0, 1.0),
        noise_variances=dist.InverseGamma(1.0, 0.5),
        units="absolute",
    )
    post = lt.FactorAnalysis(3, priors=priors).fit_mcmc(reference.frame(case), sampler)
    draws = post.draws["noise_variances"].values.reshape(-1, 9)
    lower, upper = post.interval("noise_variances", 0.9)
    for name, value in {
        "mean": draws.mean(0),
        "sd": draws.std(0),
        "q05": lower,
        "q95": upper,
    }.items():
        assert_matches(case, f"uniqueness_{name}", value, case["expected"][f"uniqueness_{name}"])


@pytest.mark.slow
def test_default_sampler_converges_on_bfi():
    post = lt.FactorAnalysis(5).fit_mcmc(reference.frame(reference.case("bfi_fa_ml")))
    diagnosis = post.diagnose()
    assert diagnosis.ok and diagnosis.max_rhat < 1.01 and diagnosis.min_ess > 400


@pytest.mark.parametrize(
    ("name", "sampler"), [("simple", "gibbs"), ("cross", "gibbs"), ("cross", "nuts")]
)
@pytest.mark.long
def test_blavaan_posteriors(name, sampler):
    published = pd.read_csv(reference.path("published/holzinger_swineford_reference.csv"))
    priors = lt.FactorPriors(
        loadings=dist.Normal(0.0, 10.0),
        mean=dist.Normal(0.0, 32.0),
        noise_sds=dist.Gamma(1.0, 0.5),
        factor_correlations=1.0,
        cross_loadings=dist.Normal(0.0, 0.08) if name == "cross" else None,
        units="absolute",
    )
    rows = pd.read_csv(reference.path("published/holzinger_swineford.csv"))
    ours = (
        lt.FactorAnalysis(factors=dense.HS_FACTORS, priors=priors).fit_mcmc(rows, sampler).summary()
    )
    names = {
        "loading": "loadings[{}, {}]",
        "factor_correlation": "factor_correlations[{}, {}]",
        "intercept": "mean[{}]",
        "residual_variance": "noise_variances[{}]",
    }
    for row in published[published.model == name].itertuples():
        found = ours.loc[names[row.kind].format(row.row, row.column)]
        # The published run's own allowance of 0.1 sd, and three of our errors at an ESS of 1,000.
        assert abs(found["mean"] - row.mean) < (0.1 + 3 / np.sqrt(1000)) * row.sd, row
        assert abs(found["sd"] / row.sd - 1) < 0.15, row


@pytest.fixture
def exchange_rates():
    levels = pd.read_csv(reference.path("published/exchange_rates.csv"))
    changes = levels.drop(columns=["year", "month"]).diff().dropna()
    return (changes - changes.mean()) / changes.std()


def test_exchange_rate_solution(exchange_rates):
    fit = lt.FactorAnalysis(2).fit_ml(exchange_rates, min_uniqueness=0.005)
    published = [
        [0.216, 0.250, 0.503, 0.976, 0.829, 0.826],
        [0.974, 0.881, 0.354, 0.177, 0.229, 0.229],
    ]
    # R's varimax stopped 0.004 radians short of its optimum; with eps = 1e-14 it gives ours.
    turn, _ = linalg.orthogonal_procrustes(fit.standardized_loadings, np.transpose(published))
    assert_allclose((fit.standardized_loadings @ turn).T, published, atol=1e-3)
    converged = [0.2195, 0.2535, 0.5047, 0.9768, 0.8299, 0.8268]
    assert_allclose(fit.standardized_loadings["F1"], converged, atol=1e-4)
    assert_allclose(fit.uniquenesses, [0.005, 0.162, 0.621, 0.016, 0.260, 0.266], atol=1e-3)
    assert fit.heywood == ["usd"]
    assert_allclose(fit.fit_indices[["chisq_bartlett", "df"]], [2.05, 4], atol=0.005)


@pytest.mark.slow
def test_exchange_rate_criteria(exchange_rates):
    from latentia.checks.criteria import singular_bic

    n, p = exchange_rates.shape
    matrix = lt.Moments.from_covariance(exchange_rates.corr(), n)
    fits = [lt.FactorAnalysis(k).fit_ml(matrix, min_uniqueness=0.005) for k in range(4)]
    constant = n * p / 2 * np.log(2 * np.pi)
    assert fits[2].log_likelihood + constant == pytest.approx(-69.999, abs=2e-3)
    # The published values take tr(Sigma^-1 S) to be p, which is not so on the bound.
    published = [-n / 2 * (np.linalg.slogdet(fit.covariance)[1] + p) for fit in fits]
    assert_allclose(published[:3], [-429.000, -191.611, -70.044], atol=2e-3)
    penalties = [fit.bic / 2 + fit.log_likelihood for fit in fits]
    published[3] = -68.938  # three factors fit on a ridge, along which that expression varies
    assert_allclose(
        np.subtract(published, penalties), [-443.889, -221.388, -112.228, -121.048], atol=2e-3
    )
    singular = np.array(list(singular_bic(dict(enumerate(published)), n, p).values())) / -2
    assert_allclose(singular, [-443.889, -221.388, -112.228, -116.106], atol=2e-3)
    with pytest.warns(lt.LatentiaWarning):
        selection = lt.select(lt.FactorAnalysis, matrix, range(4))
    assert selection.best == selection.choices["BIC"] == 2
    assert_allclose(selection.table["sbic"] / -2 + constant, singular, atol=0.2)
