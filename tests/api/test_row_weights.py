"""Whatever is computed from weighted rows is what the rows repeated would give."""

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import TimeSeriesSplit

import latentia as lt
from latentia.data import folds
from latentia.data.sources import in_memory
from tests.inference.mixture.test_samplers import assert_same_means

pytestmark = pytest.mark.filterwarnings("ignore::latentia.LatentiaWarning")

RNG = np.random.default_rng(0)
LOADINGS = np.kron(np.eye(2), [[0.8], [0.7], [0.6]])
ROWS = RNG.normal(size=(120, 2)) @ LOADINGS.T + 0.6 * RNG.normal(size=(120, 6))
ROWS += 2.5 * (np.arange(120) % 2)[:, None]
# They depend on the rows, so that a fit that ignores them is far off.
COUNTS = np.arange(120) % 3 + 3 * (ROWS[:, 0] > 2.5)
REPEATED = np.repeat(ROWS, COUNTS, axis=0)
MIXTURE = lt.SphericalMixture(2)
MODELS = [MIXTURE, lt.FactorAnalysis(2), lt.FullGaussian()]


def name_of(model):
    return type(model).__name__


@pytest.fixture(scope="module", params=MODELS, ids=name_of)
def posteriors(request):
    options = {"num_samples": 500, "progress": False}
    model = request.param
    return model.fit_mcmc(ROWS, weights=COUNTS, **options), model.fit_mcmc(REPEATED, **options)


def test_the_posterior_is_that_of_the_repeated_rows(posteriors):
    weighted, repeated = posteriors
    assert weighted.n_obs == len(REPEATED)
    for name, draws in weighted.draws.items():
        assert_same_means(draws.values, repeated.draws[name].values)
    assert_allclose(weighted.summary()["sd"], repeated.summary()["sd"], rtol=0.15)


@pytest.mark.long
@pytest.mark.parametrize(
    ("method", "options"),
    [("fit_mcmc", {"sampler": "nuts"}), ("fit_svi", {}), ("fit_svi", {"batch_size": 40})],
)
def test_a_mixture_has_it_by_any_engine(method, options):
    found = getattr(MIXTURE, method)(ROWS, weights=COUNTS, **options).summary()
    exact = MIXTURE.fit_mcmc(REPEATED).summary()
    assert (abs(found["mean"] - exact["mean"]) < 0.3 * exact["sd"]).all()
    assert_allclose(found["sd"], exact["sd"], rtol=0.2)


@pytest.mark.slow
def test_loo_leaves_out_one_copy_at_a_time(posteriors):
    weighted, repeated = (post.loo() for post in posteriors)
    assert weighted.n_obs == len(REPEATED) and len(weighted.elpd_i) == np.count_nonzero(COUNTS)
    for name in ("elpd", "se", "p"):
        assert getattr(weighted, name) == pytest.approx(getattr(repeated, name), abs=1)
    # The same draws, written out for ArviZ as the repeated rows.
    exported = posteriors[0].to_arviz(log_likelihood=True)
    assert_array_equal(exported["observed_data"]["x"], REPEATED)
    theirs = az.loo(exported, pointwise=True)
    terms = theirs.elpd_i if hasattr(theirs, "elpd_i") else theirs["loo_i"]
    assert weighted.elpd == pytest.approx(float(terms.sum()), abs=0.1)
    part = posteriors[0].loo(subsample=50)
    assert abs(part.elpd - weighted.elpd) < 4 * part.subsampling_se < 20


@pytest.mark.slow
def test_predictive_checks_see_the_repeated_rows(posteriors):
    weighted, repeated = (post.predictive_check(100)["observed"] for post in posteriors)
    assert_allclose(weighted, repeated, rtol=0.1, atol=0.02)


@pytest.mark.slow(but=["FullGaussian"])
@pytest.mark.parametrize("model", MODELS, ids=name_of)
def test_so_do_prior_checks(model):
    weighted = model.prior_predictive_check(ROWS, 5, weights=COUNTS)
    assert_allclose(weighted["observed"], model.prior_predictive_check(REPEATED, 5)["observed"])


@pytest.mark.slow
def test_a_saved_fit_keeps_its_weights(posteriors, tmp_path):
    posteriors[0].save(tmp_path / "fit.nc", rows=True)
    loaded = lt.load(tmp_path / "fit.nc")
    assert loaded.loo().elpd == posteriors[0].loo().elpd
    assert_array_equal(loaded.to_arviz()["constant_data"]["row_weight"], COUNTS[COUNTS > 0])


def test_a_plot_and_the_report_show_the_repeated_rows(tmp_path):
    fit = MIXTURE.fit_ml(ROWS, weights=COUNTS)
    points, expected = (
        np.vstack([drawn.get_offsets() for drawn in lt.plots.clusters(each).collections])
        for each in (fit, MIXTURE.fit_ml(REPEATED))
    )
    plt.close("all")
    assert_allclose(points, expected, atol=1e-3)
    fit.report(tmp_path / "fit.html")
    page = (tmp_path / "fit.html").read_text("utf-8")
    assert "a random" not in page and f"{len(REPEATED)} rows" in page
    assert all(f"{x:.3f}" in page for x in (*REPEATED.mean(axis=0), *REPEATED.std(axis=0)))


@pytest.mark.slow(but=["FullGaussian"])
@pytest.mark.parametrize("model", [*MODELS, lt.PPCA(2, tails="student")], ids=name_of)
def test_bic_and_random_folds(model):
    weighted, repeated = model.fit_ml(ROWS, weights=COUNTS), model.fit_ml(REPEATED)
    assert weighted.bic_with_means == pytest.approx(repeated.bic_with_means, abs=1e-3)
    frame = pd.DataFrame(ROWS).add_prefix("x").assign(n=COUNTS)
    weighted = model.cross_validate(frame, folds=3, weights="n")
    repeated = model.cross_validate(REPEATED, folds=3)
    assert weighted.elpd == pytest.approx(repeated.elpd, abs=0.05)
    assert weighted.se == pytest.approx(repeated.se, rel=0.03)


def test_given_folds_count_the_rows_of_no_weight_too():
    owner = np.repeat(np.arange(120), COUNTS)
    masks = [[np.isin(owner, rows) for rows in pair] for pair in TimeSeriesSplit(2).split(ROWS)]
    models = {k: lt.SphericalMixture(k) for k in (1, 2, 3)}
    weighted, repeated = (
        lt.compare({k: model.cross_validate(rows, **options) for k, model in models.items()})
        for rows, options in [
            (ROWS, {"weights": COUNTS, "folds": TimeSeriesSplit(2)}),
            (REPEATED, {"folds": masks}),
        ]
    )
    pd.testing.assert_frame_equal(weighted.iloc[:, :-1], repeated.iloc[:, :-1], atol=0.02)


@pytest.mark.parametrize("weights", [1e8 * COUNTS, 0.37 * COUNTS])
def test_vast_or_fractional_weights_are_each_held_out_once(weights):
    table = in_memory(ROWS, "test", weights=weights)
    held_out = np.zeros(len(table))
    for fold in folds.split(table, 4, 0).folds:
        both = np.bincount(np.r_[fold.train, fold.test], np.r_[fold.train_counts, fold.test_counts])
        assert_allclose(both, table.weights)
        held_out[fold.test] += fold.test_counts
    assert_allclose(held_out, table.weights)


def test_fits_with_other_weights_are_not_compared():
    fits = {"counts": MIXTURE.fit_ml(ROWS, weights=COUNTS + 1), "plain": MIXTURE.fit_ml(ROWS)}
    with pytest.raises(lt.DataError, match="different data"):
        lt.compare(fits)


@pytest.mark.slow(but=["PPCA-options4-0"])
@pytest.mark.parametrize(
    ("family", "options", "gaps"),
    [
        (lt.SphericalMixture, {}, 0.1),
        (lt.SphericalMixture, {"goal": "prediction"}, 0),
        (lt.FactorAnalysis, {}, 0),
        (lt.FactorAnalysis, {}, 0.1),
        (lt.PPCA, {"goal": "prediction"}, 0),
        (lt.PPCA, {"tails": "student"}, 0.1),
    ],
)
def test_select(family, options, gaps):
    rows = np.where(np.random.default_rng(1).random(ROWS.shape) < gaps, np.nan, ROWS)
    weighted = lt.select(family, rows, [1, 2], weights=COUNTS, **options)
    repeated = lt.select(family, np.repeat(rows, COUNTS, axis=0), [1, 2], **options)
    assert weighted.choices == repeated.choices
    exact = weighted.table.columns.difference(["warning", "dse"])
    pd.testing.assert_frame_equal(weighted.table[exact], repeated.table[exact], rtol=1e-3)


def test_select_refuses_shares_and_warns_of_small_counts():
    with pytest.raises(lt.DataError, match="multiply them"):
        lt.select(lt.SphericalMixture, ROWS, [1], weights=np.full(120, 1 / 120))
    with pytest.warns(lt.LatentiaWarning) as caught:
        lt.select(lt.SphericalMixture, ROWS, [1], weights=np.full(120, 1 / 4))
    assert any("120 rows for 30." in str(warning.message) for warning in caught)


@pytest.mark.slow
def test_select_with_fewer_distinct_rows_than_columns():
    rows, counts = np.random.default_rng(0).normal(size=(8, 12)), np.full(8, 5)
    weighted = lt.select(lt.PPCA, rows, [1, 2], weights=counts).table
    repeated = lt.select(lt.PPCA, np.repeat(rows, counts, axis=0), [1, 2]).table
    names = ["bic", "eigenvalue", "noise_eigenvalue"]
    assert_allclose(weighted[names], repeated[names])


def test_families_are_ranked_together_under_fractional_weights():
    fits = {name_of(model): model.fit_ml(ROWS, weights=0.3 * COUNTS) for model in MODELS}
    table = lt.compare(fits)
    penalty = table["n_parameters"] * np.log(0.3 * COUNTS.sum())
    assert_allclose(table["bic"], penalty - 2 * table["log_likelihood"])


@pytest.mark.parametrize("fit", [MIXTURE.fit_mcmc, MIXTURE.fit_svi, lt.FullGaussian().fit_mcmc])
def test_a_posterior_takes_whole_weights_only(fit):
    with pytest.raises(lt.DataError, match="whole numbers"):
        fit(ROWS, weights=COUNTS / 2)
