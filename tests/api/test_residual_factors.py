"""`predictors=`: the factors of what predictors leave, against dense algebra, syntax and lavaan."""

from dataclasses import replace

import dask.array as da
import dask.dataframe as dd
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import latentia as lt
from latentia.api.factor import stated_by
from latentia.api.factor_posteriors import target_of
from latentia.inference.compiled import CompiledDensity
from latentia.inference.factor import sweeper
from latentia.inference.factor.effects import Effects
from latentia.inference.factor.loadings_density import LoadingDensity
from tests.dense import factor as dense
from tests.rscript import run_r

pytestmark = pytest.mark.filterwarnings("ignore::latentia.LatentiaWarning")

COLUMNS, PREDICTORS, CODED = list("abcdef"), ["age", "site"], ["age", "site[B]", "site[C]"]
ITEMS = list("abdef")
LOADINGS = np.array([[0.9, 0], [0.8, 0.1], [0.7, 0.2], [0, 0.8], [0.1, 0.7], [0.3, 0.9]])
REGRESSIONS = f"{' + '.join(COLUMNS)} ~ age + site"
# The same models with their rotation fixed, as the path engines fit them.
ECHELON = f"g =~ a + b + c + d + e + f; h =~ d + b + c + e + f; g ~~ 0*h; {REGRESSIONS}"
ONE_NOISE = ECHELON + "".join(f"; {name} ~~ noise*{name}" for name in COLUMNS)
MODEL = lt.FactorAnalysis(2, predictors=PREDICTORS)
SHORT = {"num_chains": 2, "num_samples": 50, "num_warmup": 30, "thin": 1}


def table(n=250, df=np.inf, gaps=0.0, strength=1.0, seed=0):
    """Whether a cell is missing depends on the first column, so gaps are not completely random."""
    rng = np.random.default_rng(seed)
    site = rng.choice(list("ABC"), n)
    age = rng.gamma(4, 5, n) + 20 + 9 * (site == "B")
    left = rng.normal(size=(n, 2)) @ LOADINGS.T + 0.6 * rng.normal(size=(n, 6))
    if df < np.inf:
        left /= np.sqrt(rng.gamma(df / 2, 2 / df, (n, 1)))
    effects = np.outer(age, rng.normal(0, 0.08, 6)) + np.outer(site == "B", rng.normal(size=6))
    cells = (left + strength * effects) * [1, 2, 1.5, 1, 0.7, 1]
    cells[:, 1:][rng.random((n, 5)) < 2 * gaps * (left[:, :1] > 0)] = np.nan
    return pd.DataFrame({"age": age, **dict(zip(COLUMNS, cells.T)), "site": site})


def as_items(rows):
    """Column c stays continuous."""
    sizes = dict(zip(ITEMS, [2, 3, 4, 2, 3]))
    return rows.assign(**{x: pd.qcut(rows[x], size, labels=False) for x, size in sizes.items()})


def coded(rows):
    indicators = {f"site[{x}]": 1.0 * (rows["site"] == x) for x in "BC"}
    return rows.drop(columns="site").assign(**indicators)


def residuals(rows):
    """By least squares, about the columns' means; and the slopes (p, k)."""
    design = (design := coded(rows)[CODED]) - design.mean()
    slopes = np.linalg.lstsq(design, rows[COLUMNS] - rows[COLUMNS].mean())[0]
    return rows[COLUMNS] - design.to_numpy() @ slopes, slopes.T


def effects_of(fit):
    return fit.parameter_table().query("op == '~'").set_index(["lhs", "rhs"]).sort_index()


def invariants(post):
    coefficients = post.draws["coefficients"].values
    flat = coefficients.reshape(*coefficients.shape[:2], -1)
    cuts = [post.draws["thresholds"]] if "thresholds" in post.draws else []
    found = np.concatenate([dense.invariants(post.draws), flat, *cuts], axis=-1)
    return found[..., found.std(axis=(0, 1)) > 1e-9]  # an item's variance is 1


# Maximum likelihood


@pytest.mark.parametrize("family", [lt.FactorAnalysis, lt.PPCA])
def test_complete_rows_give_least_squares_and_the_factors_of_its_residuals(family):
    left, slopes = residuals(rows := table())
    fit, plain = family(2, "oblimin", predictors=PREDICTORS).fit_ml(rows), family(2, "oblimin")
    plain = plain.fit_ml(left)
    assert list(fit.coefficients.columns) == CODED and list(fit.coefficients.index) == COLUMNS
    assert_allclose(fit.coefficients, slopes, rtol=1e-10)
    names = ["loadings", "uniquenesses", "mean", "covariance", "factor_correlations"]
    for name in [*names, "residual_correlations", "log_likelihood"]:
        assert_allclose(getattr(fit, name), getattr(plain, name), atol=1e-7, err_msg=name)
    assert fit.n_parameters == plain.n_parameters + slopes.size
    assert_allclose(fit.fit_indices[["chisq", "df"]], plain.fit_indices[["chisq", "df"]])
    assert_allclose(fit.standard_errors["loadings"], plain.standard_errors["loadings"], rtol=1e-4)
    assert_allclose(fit.transform(rows), plain.transform(left), atol=1e-7)
    assert_allclose(fit.reliability(observed=True), plain.reliability(observed=True), atol=1e-7)
    assert_allclose(fit.predict(rows[PREDICTORS]), rows[COLUMNS] - left + fit.mean)
    explained = (rows[COLUMNS] - left).var(ddof=0) + np.diag(fit.covariance)
    assert_allclose(fit.r_squared, 1 - fit.noise_variances / explained)
    target = np.where(LOADINGS < 0.5, 0, np.nan)
    turned = [one.rotate("target", target=target) for one in (fit, plain)]
    assert_allclose(turned[0].loadings, turned[1].loadings, atol=1e-6)
    assert turned[0].coefficients.equals(fit.coefficients)
    changes = [x.modification_indices().query("op == '~~'")["mi"] for x in (fit, plain)]
    assert_allclose(*changes, atol=1e-5)
    assert "~" not in set(fit.modification_indices()["op"])


@pytest.mark.slow(but=["sampled"])
@pytest.mark.parametrize(
    ("family", "rows", "model", "options"),
    [
        (lt.FactorAnalysis, {"gaps": 0.2}, {}, {"weights": 1 + np.arange(250) % 3}),
        (lt.FactorAnalysis, {"df": 4, "gaps": 0.1}, {"tails": "student"}, {}),
        (lt.PPCA, {"df": 4}, {"tails": "student", "tail_df": 5}, {}),
        (lt.PPCA, {"gaps": 0.2}, {}, {"cluster": np.arange(250) // 5}),
        (lt.FactorAnalysis, {}, {}, {"sampling_weights": 1 + np.arange(250) % 3}),
    ],
    ids=["gaps", "student", "isotropic", "clusters", "sampled"],
)
def test_it_is_the_same_model_as_a_syntax(family, rows, model, options):
    rows, ours = table(**rows), family(2, predictors=PREDICTORS, **model)
    syntax = ONE_NOISE if family is lt.PPCA else ECHELON
    fit, other = ours.fit_ml(rows, **options), lt.FactorAnalysis(syntax=syntax, **model)
    other = other.fit_ml(rows, **options)
    assert fit.converged and fit.n_parameters == other.n_parameters
    assert_allclose(fit.log_likelihood, other.log_likelihood, atol=1e-6)
    assert_allclose(fit.mean, other.mean, atol=1e-5)
    numbers = ["estimate", "se", "standardized", "standardized_se"]
    assert_allclose(effects_of(fit)[numbers], effects_of(other)[numbers], atol=2e-5)
    if not model:
        ours_alone = ["chisq_bartlett"]
        assert_allclose(*(x.fit_indices.drop(ours_alone) for x in (fit, other)), atol=1e-4)
    by_em = ours.fit_ml(rows, method="em", **options)
    assert_allclose(by_em.coefficients, fit.coefficients, atol=1e-4)

    design = (design := coded(rows)[CODED]) - np.average(
        design, 0, options.get("weights", options.get("sampling_weights"))
    )
    scatter = fit.loadings @ fit.loadings.T + np.diag(fit.noise_variances)
    left = rows[COLUMNS] - design @ fit.coefficients.T
    assert_allclose(
        fit.score_samples(rows), dense.log_densities(left, fit.mean, scatter, fit.tail_df)
    )


def test_items_are_the_same_model_as_a_syntax_too():
    rows = as_items(table(gaps=0.05))
    ours = lt.FactorAnalysis(2, predictors=PREDICTORS, ordinal=ITEMS)
    theirs = lt.FactorAnalysis(syntax=ECHELON, ordinal=ITEMS, scale_by="variance")
    fit, other = ours.fit_wls(rows), theirs.fit_wls(rows)
    numbers = ["estimate", "se", "standardized"]
    assert_allclose(effects_of(fit)[numbers], effects_of(other)[numbers], atol=2e-5)
    assert_allclose(fit.thresholds, other.thresholds, atol=1e-4)
    assert_allclose(fit.fit_indices, other.fit_indices, atol=1e-5)
    # The quadrature's nodes turn with the factors, so its error shows.
    assert_allclose(fit.score_samples(rows), other.score_samples(rows), atol=1e-3)
    assert_allclose(np.diag(fit.covariance.loc[ITEMS, ITEMS]), 1)
    # lavaan's SRMR counts 15 pairs and 9 variances.
    squares = np.tril(fit.residual_correlations, -1) ** 2
    assert_allclose(np.sqrt(squares.sum() / 24), other.fit_indices["srmr"], rtol=1e-4)
    with pytest.raises(ValueError, match="Fit each count"):
        lt.select(lt.FactorAnalysis, rows, predictors=PREDICTORS, ordinal=ITEMS)


@pytest.mark.long
def test_it_agrees_with_lavaan_with_gaps():
    rows = table(gaps=0.15)
    numbers = coded(rows).set_axis(["age", *COLUMNS, "B", "C"], axis=1)
    indices = ["chisq", "df", "cfi", "tli", "rmsea", "logl"]
    theirs = run_r(
        "lavaan",
        """fit <- sem(model, as.data.frame(rows), missing = "ml", rotation = "varimax",
                      rotation.args = list(orthogonal = TRUE))
        list(indices = unname(c(fitMeasures(fit, indices))),
             effects = subset(parameterEstimates(fit), op == "~"))""",
        model=f"efa('e')*g + efa('e')*h =~ {' + '.join(COLUMNS)}\n"
        + REGRESSIONS.replace("site", "B + C"),
        rows={name: [None if np.isnan(x) else x for x in own] for name, own in numbers.items()},
        indices=indices,
    )
    fit = MODEL.fit_ml(rows)
    assert_allclose(
        [*fit.fit_indices[indices[:-1]], fit.log_likelihood], theirs["indices"], atol=1e-4
    )
    effects = pd.DataFrame(theirs["effects"])[["est", "se"]]
    assert_allclose(effects_of(fit)[["estimate", "se"]], effects, atol=1e-4)


def test_no_factors_is_a_regression_with_independent_noise():
    left, _ = residuals(rows := table())
    fit = lt.FactorAnalysis(0, predictors=PREDICTORS).fit_ml(rows)
    design = (design := coded(rows)[CODED]) - design.mean()
    variances = np.outer(left.var(ddof=0), np.linalg.inv(design.T @ design).diagonal())
    assert_allclose(effects_of(fit)["se"], np.sqrt(variances).ravel(), rtol=1e-6)
    assert fit.fit_indices["df"] == 15


def test_listed_factors_regress_every_column():
    rows, factors = table(), {"g": ["a", "b", "c"], "h": ["d", "e", "f"]}
    fit = lt.FactorAnalysis(factors=factors, predictors=PREDICTORS).fit_ml(rows)
    plain = lt.FactorAnalysis(factors=factors).fit_ml((found := residuals(rows))[0])
    assert_allclose(fit.coefficients, found[1], atol=1e-6)
    assert_allclose(fit.loadings, plain.loadings, atol=1e-5)
    assert_allclose(fit.log_likelihood, plain.log_likelihood)


# Kinds of data


class Blocks:
    def __init__(self, rows):
        self.rows, self.passes = rows, 0

    def __iter__(self):
        self.passes += 1
        return (self.rows[start : start + 90] for start in range(0, len(self.rows), 90))


@pytest.mark.slow
def test_moments_streams_and_dask_give_what_memory_does():
    rows, model = coded(table()), lt.FactorAnalysis(2, predictors=CODED)
    fit = model.fit_ml(rows)
    for data in lt.Moments.from_data(rows), iter(Blocks(rows)), dd.from_pandas(rows, 3):
        other = model.fit_ml(data)
        assert_allclose(other.loadings, fit.loadings, atol=1e-8)
        assert_allclose(effects_of(other)[["estimate", "se"]], effects_of(fit)[["estimate", "se"]])
        assert_allclose(other.fit_indices, fit.fit_indices)
    lazy = fit.transform(dd.from_pandas(rows, 3))
    assert_allclose(lazy.compute(), fit.transform(rows))
    draws = [model.fit_mcmc(data, **SHORT).coefficients for data in (rows, iter(Blocks(rows)))]
    assert_allclose(*draws, atol=1e-6)


def test_predictions_of_streams_and_dask_are_those_of_memory():
    rows = coded(table(gaps=0.2))
    fit = lt.FactorAnalysis(syntax="g =~ a + b + c; g ~ age; d ~ g; e ~ age").fit_ml(rows)
    for given in rows, rows[["age", "b"]]:
        lazy = fit.predict(dd.from_pandas(given, 3))
        assert isinstance(lazy, dd.DataFrame)
        for found in lazy.compute(), fit.predict(iter(Blocks(given))):
            pd.testing.assert_frame_equal(found, fit.predict(given))
    with pytest.raises(lt.DataError, match="missing: 'age'"):
        fit.predict(dd.from_pandas(rows[COLUMNS], 3))

    cells = rows.to_numpy()
    fit = lt.FactorAnalysis(2, predictors=[0, 7, 8]).fit_ml(cells)
    lazy = fit.predict(da.from_array(cells, chunks=(90, -1)), [2, 5])
    assert_allclose(lazy.compute(), fit.predict(cells, [2, 5]))


def test_lazy_predictions_of_items_are_in_their_words():
    rows = table().drop(columns="site")
    rows[ITEMS] = rows[ITEMS].apply(pd.qcut, q=3, labels=["low", "middle", "high"])
    fit = lt.FactorAnalysis(syntax="g =~ d + e + f; a ~ g + age", ordinal=True).fit_wls(rows)
    for given in rows, rows[["age", "d"]]:
        found = fit.predict(dd.from_pandas(given, 3)).compute()
        assert found["a"].tolist() == fit.predict(given)["a"].tolist()


def test_blocks_without_names_are_refused_where_predictors_have_them():
    rows = coded(table())
    fit, cells = lt.FactorAnalysis(2, predictors=CODED).fit_ml(rows), rows.to_numpy()
    for method in fit.transform, fit.predict, fit.score_samples:
        for given in da.from_array(cells, chunks=(90, -1)), iter(Blocks(cells)):
            with pytest.raises(lt.DataError, match="finds its predictors by name"):
                method(given)


@pytest.mark.slow
@pytest.mark.parametrize("tails", ["normal", "student"])
def test_a_stream_with_gaps_is_fitted_a_block_at_a_time(tails):
    rows = coded(table(df=5, gaps=0.2))
    model = lt.FactorAnalysis(2, predictors=CODED, tails=tails)
    fit, streamed = model.fit_ml(rows), model.fit_ml(Blocks(rows))
    assert_allclose(streamed.log_likelihood, fit.log_likelihood, atol=1e-6)
    assert_allclose(streamed.score_samples(rows), fit.score_samples(rows), atol=1e-4)
    assert_allclose(streamed.mean, fit.mean, atol=1e-5)


def test_an_array_keeps_its_numbers_when_a_predictor_comes_first():
    rows = table().drop(columns="site")
    named, values = lt.PPCA(2, predictors="age").fit_ml(rows), rows.to_numpy()
    fit = lt.PPCA(2, predictors=0).fit_ml(values)
    assert list(fit.coefficients.index) == [1, 2, 3, 4, 5, 6]
    assert_allclose(fit.transform(values), named.transform(rows))
    assert_allclose(fit.predict(values), named.predict(rows))
    assert_allclose(fit.score_samples(fit.impute(values)), named.score_samples(rows))
    for method in named.transform, named.predict:
        with pytest.raises(lt.DataError, match="by name"):
            method(values)


def test_a_wide_table():
    rng = np.random.default_rng(0)
    age = rng.normal(size=(30, 1))
    cells = age * rng.normal(size=80) + rng.normal(size=(30, 1)) + rng.normal(size=(30, 80))
    slopes = np.polyfit(age[:, 0], cells, 1)[0]
    plain = lt.FactorAnalysis(1).fit_ml(cells - (age - age.mean()) * slopes)
    for data in (whole := np.hstack([cells, age])), lt.Moments.from_data(whole):
        fit = lt.FactorAnalysis(1, predictors=80).fit_ml(data)
        assert_allclose(fit.loadings, plain.loadings, atol=1e-6)
        assert [x.code for x in fit.findings] == [x.code for x in plain.findings]


@pytest.mark.slow(but=["fit_ml", "fit_svi"])
@pytest.mark.parametrize("engine", ["fit_ml", "fit_mcmc", "fit_svi"])
def test_a_predictors_origin_and_unit_do_not_matter(engine):
    rows = table(gaps=0.1 * (engine == "fit_ml"))
    options = {"fit_mcmc": SHORT, "fit_svi": {"max_steps": 100, "num_samples": 100}}.get(engine, {})
    moved = rows.assign(age=1e9 + 1e4 * rows["age"])
    fit, other = (getattr(MODEL, engine)(data, **options) for data in (rows, moved))
    assert_allclose(other.coefficients * [1e4, 1, 1], fit.coefficients, atol=1e-5)
    assert_allclose(other.score_samples(moved), fit.score_samples(rows), atol=1e-4)


@pytest.mark.parametrize(
    ("change", "predictors", "message"),
    [
        (lambda x: x.assign(age=x["age"].mask(x.index == 3)), PREDICTORS, "'age'.* fill those"),
        (lambda x: x.assign(twice=2 * x["age"]), [*PREDICTORS, "twice"], "linearly dependent"),
        (lambda x: x.assign(born=2020 - x["age"]), PREDICTORS, "'born' is"),
        (lambda x: x.assign(zero=x["age"] - x["age"].mean()), PREDICTORS, "'zero' is"),
        (
            lambda x: x.assign(b=x["b"].mask(x["site"] == "C")),
            PREDICTORS,
            r"'b', predictor 'site.C",
        ),
        (lambda x: Blocks(coded(x.assign(b=x["b"].mask(x["site"] == "A")))), CODED, "column 'b'"),
        (lambda x: x[["age", "site"]], PREDICTORS, "Every column is a predictor"),
        (lambda x: x, ["aeg", "site"], "no column 'aeg'"),
        (lambda x: x[:6], PREDICTORS, "rank 2"),
        (
            lambda x: Blocks(coded(x).assign(age=x["age"].mask(x.index == 3))),
            CODED,
            "missing cells",
        ),
    ],
)
def test_what_has_no_answer_is_refused(change, predictors, message):
    with pytest.raises(lt.DataError, match=message):
        lt.FactorAnalysis(2, predictors=predictors).fit_ml(change(table()))


def test_options_that_do_not_combine():
    for options, message in [
        ({"syntax": "g =~ a + b + c"}, "Write the regressions"),
        ({"factors": {"g": ["a", "b", "age"]}}, "'age' is both a predictor and in factors"),
    ]:
        with pytest.raises(ValueError, match=message):
            lt.FactorAnalysis(predictors="age", **options)
    for predictors in (True, table(), [["age"]], {"age"}):
        with pytest.raises(ValueError, match="predictors must name columns"):
            lt.PPCA(1, predictors=predictors)
    for call in (
        lambda: MODEL.with_parameters(LOADINGS, 1.0),
        lambda: MODEL.from_draws({}, table()),
    ):
        with pytest.raises(ValueError, match="take no coefficients"):
            call()


# Posteriors


def test_the_sweep_draws_effects_from_their_exact_conditional():
    rng, (n, p, q, d) = np.random.default_rng(0), (9, 4, 2, 3)
    rows, design = rng.normal(size=(n, p)), rng.normal(size=(n, d)) + rng.normal(size=(n, 1))
    loadings, noise, among = rng.normal(size=(p, q)), rng.gamma(2, size=p), np.eye(2) + 0.4
    loc, variance = rng.normal(size=(d, p)), 10 ** rng.uniform(-6, 3, (d, p))
    inverse = np.linalg.inv(loadings @ among @ loadings.T + np.diag(noise))
    covariance = np.linalg.inv(np.kron(design.T @ design, inverse) + np.diag(1 / variance.ravel()))
    mean = covariance @ (design.T @ rows @ inverse + loc / variance).ravel()
    # A draw is linear in its normals, so zero and the unit vectors give its whole law.
    normals = np.eye(d * (p + q) + 1, d * (p + q), -1).reshape(-1, d, p + q)
    state = (np.tile(x, (len(normals), 1, 1)) for x in (loadings.T, noise))
    drawn = Effects(rows[None], design[None], variance).draw(
        *state, np.linalg.inv(among), loc, np.ones((1, p)), normals
    )
    first, *rest = drawn.reshape(len(normals), -1)
    assert_allclose(first, mean, atol=1e-10)
    assert_allclose((rest - first).T @ (rest - first), covariance, atol=1e-10)


LEANING = lt.FactorPriors(
    regressions=dist.Normal(np.array([0.1, 0, -0.2]), np.array([0.1, 1, 0.05]))
)


@pytest.mark.long
@pytest.mark.parametrize(
    ("model", "rows"),
    [
        (lt.PPCA(1, predictors=PREDICTORS, tails="student"), {"df": 4, "gaps": 0.45}),
        (lt.FactorAnalysis(1, predictors=PREDICTORS, priors=LEANING, ordinal=ITEMS), {}),
    ],
    ids=["student with gaps", "items"],
)
def test_gibbs_and_nuts_agree(model, rows):
    rows = as_items(table(60)) if model.ordinal else table(60, **rows)
    gibbs = model.fit_mcmc(rows, num_samples=500, num_warmup=1500, thin=20 if model.ordinal else 6)
    nuts = model.fit_mcmc(rows, "nuts", 1, 600, num_warmup=200)
    assert gibbs.sampler == "gibbs"
    dense.assert_same_law(invariants(gibbs), invariants(nuts))


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["fit_mcmc", "fit_svi"])
def test_a_posterior_carries_the_coefficients_uncertainty_however_strong_they_are(engine):
    rows = table(1000, strength=100, gaps=0.05 * (engine == "fit_mcmc"))
    post, expected = getattr(MODEL, engine)(rows), effects_of(MODEL.fit_ml(rows))
    found = effects_of(post)
    assert post.diagnose().ok
    assert ((found["estimate"] - expected["estimate"]) / expected["se"]).abs().max() < 0.15
    assert_allclose(found["se"], expected["se"], rtol=0.06 if engine == "fit_mcmc" else 0.15)
    assert (post.draws["coefficients"].dims[2:], post.mean.shape) == (
        ("variable", "predictor"),
        (6,),
    )


@pytest.mark.long
def test_the_written_density_is_the_numpyro_models():
    target = target_of(stated_by(replace(MODEL, priors=LEANING)).problem(table()))
    values = target.start().values
    written, compiled = target.density(1), CompiledDensity(target.model(), values, 1)
    assert isinstance(written, LoadingDensity)
    point = written.unconstrained(values)
    points = point + np.random.default_rng(0).normal(0, 0.1, (2, len(point)))
    (ours, slopes, found), (theirs, expected, sites) = (
        x.evaluate(points) for x in (written, compiled)
    )
    assert_allclose(np.diff(ours), np.diff(theirs))
    assert_allclose(slopes, expected, atol=1e-8)
    assert_allclose(found["coefficients"], sites["coefficients"])


def test_strong_effects_do_not_hide_a_missing_factor():
    model = lt.FactorAnalysis(1, predictors=PREDICTORS)
    for gaps in (0, 0.1):
        post = model.fit_mcmc(table(strength=30, gaps=gaps), **SHORT)
        assert "poor_fit" in [finding.code for finding in post.findings]


@pytest.mark.slow(but=["absolute"])
@pytest.mark.parametrize("units", ["relative", "absolute"])
def test_a_tight_prior_on_regressions_has_the_units_that_it_says(units):
    rows, priors = table(), lt.FactorPriors(regressions=dist.Normal(0.3, 1e-6), units=units)
    post = lt.FactorAnalysis(1, predictors=PREDICTORS, priors=priors).fit_mcmc(rows, **SHORT)
    sds = coded(rows).std()
    scale = np.outer(sds[COLUMNS], 1 / sds[CODED]) if units == "relative" else 1
    assert_allclose(post.coefficients, 0.3 * scale * np.ones((6, 3)), rtol=1e-4)


@pytest.mark.slow
def test_a_saved_posterior_runs_on_and_compares(tmp_path):
    rows = table()
    post = MODEL.fit_mcmc(rows, **SHORT)
    post.save(tmp_path / "fit.nc")
    loaded = lt.load(tmp_path / "fit.nc", rows=rows)
    assert loaded.extend(10).draws.equals(post.extend(10).draws)
    without = lt.FactorAnalysis(2).fit_mcmc(rows[COLUMNS], **SHORT)
    assert list(lt.compare({"without": without, "with": post}).index) == ["with", "without"]


@pytest.mark.long
def test_compiled_sweeps_draw_the_same(monkeypatch):
    rows, options = table(df=5), SHORT | {"num_samples": 200}
    model = lt.FactorAnalysis(2, predictors=PREDICTORS, tails="student")
    plain = model.fit_mcmc(rows, **options)
    monkeypatch.setattr(sweeper, "_MOST_SWEEP_WORK", 0)
    dense.assert_same_law(invariants(model.fit_mcmc(rows, **options)), invariants(plain))


# How many factors


@pytest.mark.slow
def test_select_counts_the_factors_that_the_predictors_leave():
    left, _ = residuals(rows := table(strength=3))
    found = lt.select(lt.FactorAnalysis, rows, predictors=PREDICTORS)
    plain = lt.select(lt.FactorAnalysis, left)
    assert set(found.choices.values()) == {2}
    names = ["log_likelihood", "eigenvalue"]
    assert_allclose(found.table[names], plain.table[names], rtol=1e-7)
    assert_allclose(found.table["sbic"] - plain.table["sbic"], 18 * np.log(250), atol=1e-4)
    assert_allclose(found.fits[2].transform(rows), MODEL.fit_ml(rows).transform(rows), atol=1e-7)
    streamed = lt.select(lt.FactorAnalysis, iter(Blocks(coded(rows))), [1, 2], predictors=CODED)
    assert_allclose(streamed.table[names], found.table.loc[[1, 2], names])
    by_folds = {"goal": "prediction", "folds": 2, "predictors": PREDICTORS}
    assert lt.select(lt.FactorAnalysis, table(gaps=0.1), [1, 2], **by_folds).best == 2


def test_parallel_analysis_allows_for_the_degrees_of_freedom_that_predictors_take():
    rows = np.random.default_rng(0).normal(size=(40, 30))
    found = lt.select(lt.PPCA, rows, [1], predictors=range(20)).table
    alike = lt.select(lt.PPCA, rows[:20, 20:], [1]).table
    assert_allclose(found.loc[1, "noise_eigenvalue"], alike.loc[1, "noise_eigenvalue"])
