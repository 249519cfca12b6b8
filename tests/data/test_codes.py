"""Codes for missing are refused by every call that takes a table, and ordinary tables by none."""

import pickle
import tracemalloc

import dask.array as da
import dask.dataframe as dd
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import latentia as lt
import latentia.sklearn
from latentia.cli import main
from latentia.data.codes import Ends, Verdict

pytestmark = pytest.mark.filterwarnings("ignore::latentia.LatentiaWarning")

REFUSED = r"Column 'c' holds -99, .*NaN.*keep_codes=True"
ONE_FACTOR = lt.FactorAnalysis(factors={"f": list("abcd")})


def answers(n=240):
    r = np.random.default_rng(11)
    values = (3 + r.normal(size=(n, 1)) + 0.8 * r.normal(size=(n, 4))).round().clip(1, 5)
    return pd.DataFrame(values, columns=list("abcd"))


CLEAN = answers()
CODED = CLEAN.assign(c=CLEAN.c.mask(CLEAN.index % 15 == 4, -99))


def codes_in(column):
    return Ends.of(np.asarray(column, float)[:, None]).found(Verdict.CODE).get(0, [])


@pytest.mark.parametrize(
    "rest, codes",
    [
        (CLEAN.a, [99]),
        (CLEAN.a, [9]),
        (CLEAN.a, [-1]),
        (CLEAN.a, [-9, -8]),
        (CLEAN.a, [-77, 97, 98, 99]),
        ([*CLEAN.a, 55], [99]),  # beside a slip of the finger
        ([*CLEAN.a, np.nan], [-99.9]),
        (np.arange(200) % 11, [77, 88]),
        (np.arange(200) % 2, [-9]),
        (np.arange(18, 90), [999]),
        (np.arange(200, 801, 10), [999]),
        (np.arange(1950, 2020), [99]),
        (np.arange(0, 90_000, 700), [-99]),
        (np.linspace(-3, 3, 100), [-999.25]),
        (np.linspace(-30, 40, 100), [-32768]),
    ],
)
def test_codes_are_found(rest, codes):
    assert codes_in([*rest, *codes * 12]) == codes


@pytest.mark.parametrize("n", [30, 300])
def test_ordinary_columns_hold_none(n):
    r, size = np.random.default_rng(n), (n, 100)
    some = r.random(size) < 0.05
    tables = {
        "ages": np.where(some, 99, r.integers(18, 80, size)),
        "signs": r.integers(-1, 2, size),
        "scale without zero": r.choice([-3, -2, -1, 1, 2, 3], size),
        "nine points": r.integers(1, 10, size),
        "doses": r.choice([1, 2, 4, 8], size),
        "zero-inflated": r.poisson(r.uniform(1, 100, 100), size) * (r.random(size) < 0.3),
        "bursts": r.negative_binomial(0.2, r.uniform(0.01, 0.5, 100), size),
        "top-coded": r.normal(85, 15, size).round().clip(max=99),
        "incomes": r.lognormal(10, 1.5, size).round(),
        "prices": r.choice([9, 19, 29, 49, 999], size),
        "heavy tails": r.standard_cauchy(size).round(),
        "pixels": r.integers(0, 256, size) * some,
        "temperatures": r.normal(10, 6, size).round(),
        "one gross row": np.vstack([r.normal(size=size), np.full(100, 999)]),
        "far clusters": r.normal(size=size) + 99 * (r.random((n, 1)) < 0.3),
    }
    assert not [k for k, x in tables.items() if Ends.of(x.astype(float)).found(Verdict.CODE)]


def test_a_code_elsewhere_condemns_a_lone_one_but_not_an_age():
    table = CLEAN.assign(age=np.resize([*range(18, 70), 99], 240))
    table.loc[:5, "a"] = table.loc[9, "b"] = 99
    with pytest.raises(lt.DataError, match="Column 'a', 'b' holds 99,"):
        lt.PCA().fit(table)


CALLS = {
    "fit_ml": lt.FactorAnalysis(1).fit_ml,
    "student": lt.PPCA(1, tails="student").fit_ml,
    "confirmatory": ONE_FACTOR.fit_ml,
    "fit_wls": lt.FactorAnalysis(1, ordinal=True).fit_wls,
    "full": lt.FullGaussian().fit_ml,
    "mixture": lt.SphericalMixture(2).fit_ml,
    "fit_projection": lt.SphericalMixture(2).fit_projection,
    "pca": lt.PCA().fit,
    "kernel pca": lt.KernelPCA().fit,
    "spectral": lt.SpectralClustering().fit,
    "moments": lt.Moments.from_data,
    "adequacy": lt.adequacy,
    "reliability": lt.reliability,
    "polychoric": lt.polychoric,
    "scaled_to": lt.FactorPriors().scaled_to,
    "scale_scores": lambda data, **k: lt.scale_scores(data, {"s": list("abc")}, **k),
    "select": lambda data, **k: lt.select(
        lt.SphericalMixture, data, [1], goal="prediction", folds=2, **k
    ),
    "cross_validate": lambda data, **k: lt.PPCA(1).cross_validate(data, folds=2, **k),
    "invariance": lambda data, **k: lt.invariance(
        ONE_FACTOR, data.assign(g=[0, 1] * 120), "g", **k
    ),
}


@pytest.mark.slow(but=["select"])
@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_every_call_refuses_them_unless_they_are_kept(call, tmp_path):
    with pytest.raises(lt.DataError, match=REFUSED):
        call(CODED)
    fit = call(CODED, keep_codes=True)
    if method := next((x for x in ("transform", "predict", "score_samples") if hasattr(fit, x)), 0):
        fit.save(tmp_path / "fit.nc", rows=True)
        assert len(getattr(lt.load(tmp_path / "fit.nc"), method)(CODED)) == len(CODED)


@pytest.mark.parametrize("model", [lt.FactorAnalysis(1), lt.GaussianMixture(2), ONE_FACTOR])
@pytest.mark.parametrize("method", ["fit_mcmc", "fit_svi", "prior_predictive_check"])
def test_posteriors_refuse_them(model, method):
    with pytest.raises(lt.DataError, match=REFUSED):
        getattr(model, method)(CODED)


def test_kept_codes_are_fitted_as_they_are_and_only_in_that_call():
    moments = lt.Moments.from_data(CODED, keep_codes=True)
    assert_allclose(moments.covariance, CODED.cov(ddof=0))
    assert len(lt.PCA().fit(moments).transform(CODED)) == len(CODED)
    with pytest.raises(lt.DataError, match=REFUSED):
        lt.Moments.from_data(CODED)
    with pytest.raises(ValueError, match="keep_codes must be True or False"):
        lt.adequacy(CODED, keep_codes=[-99])


def test_a_column_that_is_not_fitted_may_hold_them():
    ONE_FACTOR.fit_ml(CLEAN.assign(other=CODED.c)).transform(CLEAN.assign(other=CODED.c))


@pytest.mark.parametrize("method", ["transform", "score_samples", "impute", "latent"])
def test_new_rows_are_refused_too(method):
    score = getattr(lt.FactorAnalysis(1).fit_ml(CLEAN), method)
    with pytest.raises(lt.DataError, match=REFUSED):
        score(CODED)
    score(CODED, keep_codes=True)


def test_test_rows_are_compared_as_the_fits_were_made():
    with pytest.raises(lt.DataError, match=REFUSED):
        lt.compare({"one": lt.PPCA(1).fit_ml(CLEAN)}, test=CODED)
    lt.compare({"one": lt.PPCA(1).fit_ml(CODED, keep_codes=True)}, test=CODED)


@pytest.mark.slow(but=["csr_array", "<lambda>1"])
@pytest.mark.parametrize(
    "form",
    [
        np.ascontiguousarray,
        np.asfortranarray,
        jnp.asarray,
        sparse.csr_array,
        lambda x: iter(np.array_split(x, 120)),  # no block repeats the code
        lambda x: da.from_array(x, chunks=(120, 2)),
    ],
)
def test_any_form_of_rows(form):
    def scores(fit):
        return np.asarray(fit.transform(form(values)))

    values = CODED.to_numpy()
    for call in (lambda: lt.PCA().fit(form(values)), lambda: scores(lt.PCA().fit(CLEAN))):
        with pytest.raises(lt.DataError, match="olumn 2 holds -99"):
            call()
    kept = scores(lt.PCA().fit(form(values), keep_codes=True))
    assert_allclose(kept, lt.PCA().fit(values - 0.5).transform(values - 0.5), atol=1e-6)


def test_blocks_are_judged_together(tmp_path):
    """The first block alone would make its 99 a code."""
    ages = CLEAN.assign(age=[*[20, 21, 22, 99] * 10, *np.resize(np.arange(18, 99), 200)])
    assert lt.Moments.from_data([ages[:40], ages[40:]]).n_obs == 240
    assert lt.Moments.from_data(dd.from_pandas(ages, 6)).n_obs == 240
    CODED.to_parquet(tmp_path / "a.parquet")
    with pytest.raises(lt.DataError, match=REFUSED):
        lt.SphericalMixture(2).fit_ml(tmp_path / "a.parquet")


def test_a_few_codes_in_a_tall_table_and_no_copy_of_a_clean_one():
    rows = np.random.default_rng(0).normal(size=(100_000, 10))
    tracemalloc.start()
    Ends.of(rows), Ends.of(rows, rows[:, :1].var() * np.ones(10))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < rows.nbytes / 5
    rows[[1, 2, -1], 7] = -999
    for call in (lt.PCA().fit, lt.Moments.from_data, lt.adequacy):
        with pytest.raises(lt.DataError, match="Column 7 holds -999"):
            call(rows)


@pytest.mark.parametrize("last", [99, "Don't know", "Refused / no answer"])
def test_a_category_that_is_no_answer(last):
    order = [1, 2, 3, 4, last] if last == 99 else [*"wxyz", last]
    table = CLEAN.apply(lambda x: pd.Categorical.from_codes(x.astype(int) - 1, order, True))
    with pytest.raises(lt.DataError, match=f"holds .?{last}.*keep_codes"):
        lt.polychoric(table)
    assert lt.polychoric(table, keep_codes=True).thresholds.shape[1] == 4
    assert lt.polychoric(table.mask(table.isin([last]))).thresholds.shape[1] == 3


@pytest.mark.parametrize(
    "call",
    [
        lt.FactorAnalysis(1).fit_ml,
        lt.SphericalMixture(2).fit_ml,
        lambda data, weights: lt.PCA().fit([data[:9], data[9:]], weights=weights),
    ],
)
def test_a_population_is_no_count_of_rows(call):
    weights = np.random.default_rng(1).uniform(30, 90, 240)
    with pytest.raises(lt.DataError, match=r"240 rows.*sampling_weights.*divide them by their"):
        call(CLEAN.assign(w=weights), weights="w")
    for counts in (weights.round(), weights / weights.mean()):
        assert call(CLEAN.assign(w=counts), weights="w").n_obs == pytest.approx(counts.sum())
    assert lt.FactorAnalysis(1).fit_ml(CLEAN, sampling_weights=weights).n_obs == pytest.approx(240)


@pytest.mark.slow(but=["pca --stream"])
@pytest.mark.parametrize("line", ["pca --scale", "pca --stream", "factor --factors 1"])
def test_the_command_line(line, tmp_path, capsys):
    CODED.to_csv(file := tmp_path / "a.csv", index=False)
    command, *flags = [*line.split(), "--save", str(tmp_path / "fit.nc")]
    assert main([command, str(file), *flags]) == 1
    assert "--missing=-99 to make it missing, or --keep-codes" in capsys.readouterr().err
    assert main([command, str(file), *flags, "--keep-codes"]) == 0
    assert len(lt.load(tmp_path / "fit.nc").transform(CODED)) == 240


@pytest.mark.slow(but=["KernelPCA", "SpectralClustering"])
@pytest.mark.parametrize("name", latentia.sklearn.__all__)
def test_estimators_take_the_keyword(name):
    estimator = getattr(latentia.sklearn, name)
    with pytest.raises(lt.DataError, match=REFUSED):
        estimator(2 if "Cluster" in name else 1).fit(CODED)
    fitted = estimator(2 if "Cluster" in name else 1, keep_codes=True).fit(CODED)
    score = "transform" if hasattr(fitted, "transform") else "predict"
    assert len(getattr(pickle.loads(pickle.dumps(fitted)), score)(CODED)) == 240
