"""What users do with `to_arviz`, on whichever line of ArviZ is installed."""

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import ndtr, softmax

import latentia as lt
from tests.results.workflow_kinds import ROWS, fitted, flat_draws, quietly, short_fit

IS_OLD = az.__version__.startswith("0.")
EVERYTHING = {"log_likelihood": True, "posterior_predictive": True, "log_prior": True}
pytestmark = [
    pytest.mark.filterwarnings("ignore::UserWarning:arviz"),
    pytest.mark.filterwarnings("ignore::RuntimeWarning"),  # of entries that are fixed
]


@pytest.fixture(autouse=True)
def no_open_figures():
    yield
    plt.close("all")


def loo_pit(data):
    return np.asarray(az.loo_pit(data, y="x") if IS_OLD else az.loo_pit(data)["x"])


def sensitivity(data, name, part):
    if IS_OLD:
        return az.psens(data, var_names=[name], component=part).to_numpy()
    return az.psense(data, var_names=[name], group=part)[name].to_numpy()


def elpd(data):
    found = az.loo(data)
    return found.elpd_loo if IS_OLD else found.elpd


def lines_drawn():
    return sum(len(ax.lines) + len(ax.collections) for ax in plt.gcf().axes)


@pytest.mark.slow(but=["paths"])
@pytest.mark.parametrize(
    "kind",
    [
        kind if kind in ("paths", "diagonal") else pytest.param(kind, marks=pytest.mark.long)
        for kind in ("paths", "diagonal", "student", "groups", "items", "factor_mixture", "svi")
    ],
)
def test_one_export_serves_loo_its_pit_and_sensitivity(kind):
    post, table = fitted(kind)
    data = post.to_arviz(**EVERYTHING)
    assert elpd(data) == pytest.approx(quietly(post.loo).elpd, abs=1.5)
    pit = loo_pit(data)
    assert pit.size == table.filter(like="x").count().sum()
    if not (IS_OLD and kind == "items"):  # the older line does not break ties
        assert abs(pit.mean() - 0.5) < 0.04 and abs(pit.std() - 12**-0.5) < 0.03
    name = "means" if "means" in post.draws else "mean"
    prior, likelihood = (sensitivity(data, name, part) for part in ("prior", "likelihood"))
    assert np.nanmedian(prior) >= 0 and np.nanmedian(likelihood) > 0.01
    assert len(az.summary(data, var_names=[name])) == post.draws[name][0, 0].size


@pytest.mark.slow
def test_a_cells_pit_is_under_the_posterior_without_its_row():
    rows = ROWS[:25].iloc[:, 3:]
    post = quietly(lt.FullGaussian().fit_mcmc, rows, num_samples=500)
    at, pit = flat_draws(post), loo_pit(post.to_arviz(**EVERYTHING))
    logs = post.to_arviz(log_likelihood=True)["log_likelihood"]["x"].to_numpy().reshape(-1, 25)
    sds = np.sqrt(np.linalg.diagonal(at["covariance"]))[:, None]
    levels = ndtr((rows.to_numpy() - at["mean"][:, None]) / sds)
    assert_allclose(pit, np.einsum("sn,snp->np", softmax(-logs, axis=0), levels), atol=0.05)


def test_sensitivity_finds_a_prior_that_fights_the_data():
    def of_means(priors):
        post = short_fit(lt.DiagonalGaussian(priors=priors), ROWS, num_samples=300)
        return sensitivity(post.to_arviz(log_prior=True), "mean", "prior")

    tight = lt.FactorPriors(mean=dist.Normal(np.array([0.6, 0, 0, 0, 0, 0]), np.r_[0.1, [10] * 5]))
    assert of_means(None)[0] < 0.05 < 0.2 < of_means(tight)[0]


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["exploratory", pytest.param("paths", marks=pytest.mark.long)])
def test_the_usual_plots_are_drawn(kind):
    data = fitted(kind)[0].to_arviz(**EVERYTHING)
    plots = [
        lambda: az.plot_trace(data, var_names=["noise_variances"]),
        lambda: az.plot_forest(data, var_names=["standardized_loadings"]),
        lambda: (
            az.plot_ppc(data, num_pp_samples=6) if IS_OLD else az.plot_ppc_dist(data, num_samples=6)
        ),
        lambda: az.plot_loo_pit(data, y="x", n_unif=6) if IS_OLD else az.plot_loo_pit(data),
    ]
    if not IS_OLD:
        plots += [lambda: az.plot_psense_dist(data, var_names=["mean"], coords={"feature": ["x1"]})]
    for plot, least in zip(plots, (6, 6, 6, 1, 1)):
        plt.close("all")
        plot()
        assert lines_drawn() >= least


@pytest.mark.slow
def test_arviz_ranks_exports_of_either_layout_as_compare_does():
    posts = {kind: fitted(kind)[0] for kind in ("exploratory", "diagonal")}
    theirs = az.compare(
        {
            "exploratory": posts["exploratory"].to_arviz(**EVERYTHING),
            "diagonal": posts["diagonal"].to_arviz(log_likelihood=True),
        }
    )
    assert list(theirs.index) == list(quietly(lt.compare, posts).index)


@pytest.mark.slow(but=["item_paths", "factor_mixture"])
@pytest.mark.parametrize("kind", ["exploratory", "groups", "item_paths", "factor_mixture"])
def test_the_posterior_has_standardised_loadings(kind):
    post = fitted(kind)[0]
    exported = post.to_arviz()["posterior"]
    drawn = exported["standardized_loadings"]
    assert drawn.dims == exported["loadings"].dims
    assert drawn.shape == post.draws["loadings"].shape
    if kind == "factor_mixture":
        expected = [post.factor_model(c).standardized_loadings for c in range(2)]
    else:
        expected = post.standardized_loadings
    assert_allclose(drawn.mean(["chain", "draw"]).to_numpy().ravel(), np.ravel(expected))


@pytest.mark.slow
def test_rows_have_their_labels_but_no_file_does(tmp_path):
    labels = [f"person {k}" for k in range(len(ROWS))]
    post = short_fit(lt.FullGaussian(), ROWS.set_axis(labels))
    data = post.to_arviz(**EVERYTHING, prior=True)
    for group in ("observed_data", "log_likelihood", "posterior_predictive", "prior_predictive"):
        assert list(data[group]["row"].to_numpy()) == labels
    assert list(az.loo(data, pointwise=True).pareto_k["row"].to_numpy()) == labels
    post.save(tmp_path / "fit.nc")
    for encoding in ("utf-8", "utf-32-le"):
        assert "person".encode(encoding) not in (tmp_path / "fit.nc").read_bytes()
    assert "observed_data" not in lt.load(tmp_path / "fit.nc").to_arviz()
    again = lt.load(tmp_path / "fit.nc", rows=ROWS.set_axis(labels)).to_arviz()
    assert list(again["observed_data"]["row"].to_numpy()) == labels


def test_labels_that_repeat_are_told_apart():
    rows = ROWS[:20].iloc[:, :2].set_axis(["a", "b", "a", *range(17)])
    post = short_fit(lt.FullGaussian(), rows, weights=np.r_[1, 2, [1] * 18])
    data = post.to_arviz(**EVERYTHING)
    assert list(data["observed_data"]["row"].to_numpy()[:5]) == [
        "a #1",
        "b #1",
        "b #2",
        "a #2",
        "0",
    ]
    assert loo_pit(data).shape == (21, 2)
    days = pd.date_range("2030-01-01", periods=20)
    dated = short_fit(lt.FullGaussian(), rows.set_axis(days)).to_arviz(log_likelihood=True)
    assert_array_equal(dated["log_likelihood"]["row"], days)
