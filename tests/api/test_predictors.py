"""Columns on either side of `~`, against the equations written out densely."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import latentia as lt

pytestmark = pytest.mark.filterwarnings("ignore::latentia.LatentiaWarning")

SYNTAX = """
f =~ a + b + c
m ~ k*age + arm
f ~ l*m + arm
b ~ age
y ~ n*f + m
c ~~ m
indirect := k*l*n
"""
MODELLED, PREDICTORS = ["a", "b", "c", "m", "y"], ["age", "arm[diet]", "arm[drug]"]


def table(n=300, seed=0, df=np.inf, gaps=False):
    rng = np.random.default_rng(seed)
    age, arm = rng.gamma(4, 5, n) + 20, rng.choice(["control", "diet", "drug"], n)
    noise = 0.6 * rng.normal(size=(6, n))
    if df < np.inf:
        noise /= np.sqrt(rng.gamma(df / 2, 2 / df, n))
    m = 0.05 * age + 0.5 * (arm == "drug") + noise[0]
    f = 0.6 * m - 0.4 * (arm == "diet") + noise[1]
    cells = f + noise[2], 0.8 * f + 0.02 * age + noise[3], f + noise[4] + 0.2 * noise[0], m
    rows = pd.DataFrame(dict(zip(MODELLED, [*cells, 3 * (0.7 * f + 0.2 * m + noise[5])])))
    if gaps:
        rows[MODELLED[1:]] = rows[MODELLED[1:]].mask(rng.random((n, 4)) < 0.1)
    return rows.assign(age=age, arm=arm)


def design_of(rows):
    return np.column_stack([rows["age"], rows["arm"] == "diet", rows["arm"] == "drug"])


def moments(parameters, rows):
    """Each row's mean of the columns and then f, given its predictors; and their scatter."""
    names = [*MODELLED, "f"]
    effects, spread, direct = np.zeros((6, 6)), np.zeros((6, 6)), np.zeros((6, 4))
    for (lhs, op, rhs), value in parameters.items():
        if op == "=~":
            lhs, op, rhs = rhs, "~", lhs
        if lhs not in names:
            continue
        row = names.index(lhs)
        if op == "~~":
            spread[row, names.index(rhs)] = spread[names.index(rhs), row] = value
        elif rhs in names:
            effects[row, names.index(rhs)] = value
        else:
            direct[row, [*PREDICTORS, ""].index(rhs)] = value
    total = np.linalg.inv(np.eye(6) - effects)
    design = np.column_stack([design_of(rows), np.ones(len(rows))])
    return design @ (total @ direct).T, total @ spread @ total.T


def conditioned(parameters, rows, df=np.inf):
    """Each row's log density, and the means and variances (n, 6) given its cells."""
    means, scatter = moments(parameters, rows)
    found = []
    for cells, mean in zip(rows[MODELLED].to_numpy(), means):
        seen = np.flatnonzero(~np.isnan(cells))
        own, missed = scatter[np.ix_(seen, seen)], cells[seen] - mean[seen]
        gain = np.linalg.solve(own, scatter[seen]).T
        spread, law = 1.0, stats.multivariate_normal(cov=own)
        if df < np.inf:
            spread = (df + missed @ np.linalg.solve(own, missed)) / (df + len(seen) - 2)
            law = stats.multivariate_t(shape=own, df=df)
        variances = spread * (scatter - gain @ scatter[seen]).diagonal()
        found.append((law.logpdf(missed), mean + gain @ missed, variances))
    return map(np.array, zip(*found))


def estimates(fit):
    return fit.parameter_table().set_index(["lhs", "op", "rhs"])["estimate"]


@pytest.mark.slow
@pytest.mark.parametrize("df", [np.inf, 5.0])
@pytest.mark.parametrize("intercepts", ["a ~ 1", "a ~ i*1"])
def test_rows_are_conditioned_exactly_on_their_predictors(df, intercepts):
    rows, tails = table(df=df, gaps=True), "normal" if df == np.inf else "student"
    fit = lt.FactorAnalysis(syntax=SYNTAX + intercepts, tails=tails).fit_ml(rows)
    densities, means, variances = conditioned(estimates(fit), rows, fit.tail_df)
    assert fit.converged
    assert fit.log_likelihood == pytest.approx(densities.sum(), rel=1e-9)
    assert_allclose(fit.score_samples(rows), densities, rtol=1e-5)
    assert_allclose(fit.transform(rows)["f"], means[:, -1], atol=1e-5)
    assert_allclose(fit.latent(rows).covariance[:, 0, 0], variances[:, -1], rtol=1e-5)
    assert_allclose(fit.impute(rows)[MODELLED], means[:, :-1], atol=1e-5)
    assert_allclose(fit.impute_sd(rows) ** 2, variances[:, :-1], atol=1e-5)
    assert fit.impute(rows)["arm"].equals(rows["arm"])
    _, without_y, _ = conditioned(estimates(fit), rows.assign(y=np.nan), fit.tail_df)
    for new in rows, rows.drop(columns="y"):
        assert_allclose(fit.predict(new), without_y[:, [4]], atol=1e-5)
    prior_means = moments(estimates(fit), rows)[0][:, :-1]
    assert_allclose(fit.predict(rows[["arm", "age"]], MODELLED), prior_means, atol=1e-6)
    slopes = np.linalg.lstsq(np.column_stack([design_of(rows), np.ones(300)]), prior_means)[0]
    assert_allclose(fit.coefficients, slopes[:-1].T, atol=1e-8)
    inflated = moments(estimates(fit), rows)[1][:-1, :-1] / (1 - 2 / fit.tail_df)
    assert_allclose(fit.covariance, inflated + np.cov(prior_means.T, ddof=0), rtol=1e-5)


def test_student_regression_is_the_maximum_of_its_own_density():
    rows = table(df=3.0)
    fit = lt.FactorAnalysis(syntax="m ~ age + arm", tails="student").fit_ml(rows)
    design = np.column_stack([design_of(rows), np.ones(len(rows))])

    def loss(x):
        return -stats.t.logpdf(rows["m"], np.exp(x[5]), design @ x[:4], np.exp(x[4])).sum()

    best = optimize.minimize(loss, [0.05, 0, 0, 0, 0, 1], method="BFGS", tol=1e-9)
    assert fit.log_likelihood == pytest.approx(-best.fun, abs=1e-5)
    assert_allclose(fit.coefficients.loc["m"], best.x[:3], atol=1e-4)
    assert fit.tail_df == pytest.approx(np.exp(best.x[5]), rel=1e-3)


def test_a_regression_is_least_squares():
    rows = table()
    fit = lt.FactorAnalysis(syntax="m ~ age + arm + 1").fit_ml(rows)
    design = np.column_stack([design_of(rows), np.ones(len(rows))])
    slopes, (squares,), *_ = np.linalg.lstsq(design, rows["m"])
    errors = np.sqrt(np.linalg.inv(design.T @ design).diagonal() * squares / len(rows))
    found = fit.parameter_table().iloc[:4]
    assert list(found["rhs"]) == [*PREDICTORS, ""]
    assert_allclose(found[["estimate", "se"]].T, [slopes, errors], rtol=1e-5)
    assert fit.r_squared["m"] == pytest.approx(1 - squares / rows["m"].var(ddof=0) / len(rows))
    assert fit.n_parameters == 5 and fit.fit_indices["df"] == 0


def test_a_posterior_of_a_regression_is_students():
    """The priors are all but flat beside 300 rows."""
    rows = table()
    post = lt.FactorAnalysis(syntax="m ~ age + arm + 1").fit_mcmc(rows)
    design = np.column_stack([design_of(rows), np.ones(len(rows))])
    slopes, (squares,), *_ = np.linalg.lstsq(design, rows["m"])
    sds = np.sqrt(np.linalg.inv(design.T @ design).diagonal() * squares / (len(rows) - 8))
    found, ess = post.parameter_table().iloc[:4], post.diagnose().min_ess
    assert post.diagnose().ok
    assert (np.abs(found["estimate"] - slopes) < 4 * sds / np.sqrt(ess)).all()
    assert_allclose(found["se"], sds, rtol=4 / np.sqrt(ess))


@pytest.mark.slow(but=["5.0"])
@pytest.mark.parametrize("df", [np.inf, 5.0])
def test_a_posterior_averages_exact_conditioning_over_its_draws(df):
    rows, tails = table(60, df=df, gaps=True), "normal" if df == np.inf else "student"
    model = lt.FactorAnalysis(syntax=SYNTAX + "a ~ i*1", tails=tails)
    post = model.fit_mcmc(rows, num_chains=2, num_samples=4, num_warmup=20, thin=1)
    keys = estimates(post).index
    names = [" ".join(key).replace("~1 ", "~ 1") for key in keys]
    points = post.draws["parameters"].stack(all=["chain", "draw"]).to_pandas()
    dfs = post.draws["tail_df"].to_numpy().ravel() if df < np.inf else np.full(8, df)
    by_draw = [
        conditioned(point.reindex(names).set_axis(keys).fillna(estimates(post)), rows, own)
        for (_, point), own in zip(points.items(), dfs)
    ]
    densities, means, variances = map(np.array, zip(*by_draw))
    assert_allclose(post.score_samples(rows), np.log(np.exp(densities).mean(axis=0)), rtol=1e-5)
    assert_allclose(post.transform(rows)["f"], means.mean(axis=0)[:, -1], atol=1e-5)
    assert_allclose(post.impute(rows)[MODELLED], means.mean(axis=0)[:, :-1], atol=1e-5)
    total = variances.mean(axis=0) + means.var(axis=0)
    assert_allclose(post.impute_sd(rows) ** 2, total[:, :-1], atol=1e-5)


@pytest.mark.long
@pytest.mark.parametrize(("df", "gaps"), [(np.inf, True), (4.0, False), (4.0, True)])
def test_the_sweep_and_minibatches_agree_with_nuts(df, gaps):
    rows, tails = table(200, df=df, gaps=gaps), "normal" if df == np.inf else "student"
    model = lt.FactorAnalysis(syntax=SYNTAX, tails=tails)
    swept, nuts = model.fit_mcmc(rows), model.fit_mcmc(rows, "nuts", 2, 600)
    assert swept.sampler == "hmc" and swept.diagnose().ok
    ours, theirs = (post.summary().filter(regex="^(par|tail)", axis=0) for post in (swept, nuts))
    error = theirs["sd"] * np.hypot(*(post.diagnose().min_ess ** -0.5 for post in (swept, nuts)))
    assert (np.abs(ours["mean"] - theirs["mean"]) < 4 * error).all()
    if gaps and df < np.inf:
        rough = model.fit_svi(rows, batch_size=100).summary().loc[theirs.index]
        assert (np.abs(rough["mean"] - theirs["mean"]) < 0.6 * theirs["sd"]).all()


@pytest.mark.slow(but=["m"])
@pytest.mark.parametrize("column", ["age", "m"])
def test_an_offset_or_a_unit_moves_only_what_it_should(column):
    rows, model = table(), lt.FactorAnalysis(syntax=SYNTAX)
    moved = rows.assign(**{column: 1e3 * rows[column] + 1e11})
    for engine in "fit_ml", "fit_mcmc":
        first, second = (getattr(model, engine)(own) for own in (rows, moved))
        assert second.converged
        tables = [fit.parameter_table() for fit in (first, second)]
        slack = 1e-4 if engine == "fit_ml" else 0.3
        change = np.abs(tables[0]["standardized"] - tables[1]["standardized"])
        assert (change <= slack * tables[0]["standardized_se"] + 1e-6).all()
    with pytest.raises(lt.DataError, match=f"{column}.* from zero"):
        lt.FactorAnalysis(syntax=SYNTAX + "a ~ i*1").fit_ml(moved)


def test_text_is_its_indicators_against_a_stated_reference():
    rows = table()
    model = lt.FactorAnalysis(syntax="m ~ age + arm")
    fit = model.fit_ml(rows)
    assert "set against control" in repr(fit)
    by_hand = rows.assign(u=rows["arm"] == "diet", v=rows["arm"] == "drug")
    wanted = lt.FactorAnalysis(syntax="m ~ age + u + v").fit_ml(by_hand).coefficients
    for same in rows, rows.set_index("arm"), rows[::-1], rows.astype({"arm": "category"}):
        assert_allclose(model.fit_ml(same).coefficients, wanted, rtol=1e-6)
    ordered = rows.assign(arm=pd.Categorical(rows["arm"], ["drug", "diet", "unused", "control"]))
    assert list(model.fit_ml(ordered).coefficients) == ["age", "arm[diet]", "arm[control]"]
    named = "m ~ age + u*arm[diet] + v*arm[drug]; contrast := v - u"
    contrast = estimates(lt.FactorAnalysis(syntax=named).fit_ml(rows))["contrast"].item()
    assert contrast == pytest.approx(wanted.loc["m", "v"] - wanted.loc["m", "u"])
    # A single row has one label, and is still coded as the fit's were.
    assert fit.predict(rows[:1]).equals(fit.predict(rows)[:1])


@pytest.mark.parametrize(
    ("syntax", "change", "message"),
    [
        ("m ~ age + a", {"age": lambda x: x.age.mask(x.index == 7)}, "row 7.*'age ~ a'"),
        ("m ~ age", {"age": lambda x: x.age.mask(x.index == 7)}, "'age ~~ age'"),
        (
            "m ~ arm",
            {"arm": lambda x: x.arm.mask(x.index == 7)},
            "Row 7 has no label.*arm.*label of their own",
        ),
        ("m ~ age", {"m": lambda x: 2 * x.age + 1}, "predictors.*'m'|'m'.*predictors"),
        ("m ~ age + a", {"age": 3.0}, "'age' is constant"),
        ("m ~ age + a + b", {"b": lambda x: 1 - x.a}, "Predictors 'a', 'b' are linearly"),
        ("m ~ arm", {"arm": "drug"}, "from 2 to 50 labels"),
        ("m ~ arm", {"arm": lambda x: "id" + x.index.astype(str)}, "has 300"),
        ("m ~ arm", {"arm": lambda x: x.arm.mask(x.index == 7, "Drug")}, "differ only in how"),
        ("m ~ arm[pill]", {}, "names no label of column 'arm'"),
        ("m ~ u*arm", {}, "one label cannot name it"),
        ("arm ~ age", {}, "'arm' is not numeric"),
        ("m ~ agee", {}, "no column 'agee'.*Did you mean 'age'"),
        ("m ~ y; y ~ a; a ~ m", {}, "closes a loop"),
        ("f =~ a + b + c; f ~ a", {}, "closes a loop"),
    ],
)
def test_what_is_refused(syntax, change, message):
    with pytest.raises(ValueError, match=message):
        lt.FactorAnalysis(syntax=syntax).fit_ml(table().assign(**change))


def test_new_rows_need_their_predictors():
    rows = table()
    fit = lt.FactorAnalysis(syntax=SYNTAX).fit_ml(rows)
    for method in fit.predict, fit.transform, fit.impute, fit.score_samples, fit.impute_draws:
        with pytest.raises(lt.DataError, match="unseen label 'pill'"):
            method(rows.assign(arm="pill"))
        with pytest.raises(lt.DataError, match="predictor has no value at row 0, column 'age'"):
            method(rows.assign(age=np.nan))
        with pytest.raises(lt.DataError, match="missing: 'age'"):
            method(rows.drop(columns="age"))
        with pytest.raises(lt.DataError, match="array has no names"):
            method(np.zeros((3, 8)))


def test_a_predictor_with_gaps_can_be_modelled_as_the_refusal_says():
    rows = table().assign(age=lambda x: x.age.mask(x.index % 9 == 0))
    with pytest.raises(lt.DataError, match="adding") as refusal:
        lt.FactorAnalysis(syntax=SYNTAX).fit_ml(rows)
    fit = lt.FactorAnalysis(syntax=SYNTAX + str(refusal.value).split("'")[-2]).fit_ml(rows)
    assert fit.n_obs == 300 and list(fit.coefficients) == PREDICTORS[1:]


def test_a_row_with_only_predictors_is_an_empty_row():
    rows, model = table(), lt.FactorAnalysis(syntax=SYNTAX)
    rows.loc[:4, MODELLED] = np.nan
    assert model.fit_ml(rows.reindex(range(301))).n_obs == 295
    assert model.cross_validate(rows, folds=2).n_obs == 295
    fit, wanted = model.fit_ml(rows), model.fit_ml(rows[5:])
    assert fit.n_obs == 295 and fit.bic == pytest.approx(wanted.bic)
    assert (fit.score_samples(rows)[:5] == 0).all()


def test_counts_moments_and_blocks_give_the_fit_of_the_rows():
    rows, counts = table().drop(columns="arm"), 1 + np.arange(300) % 3
    model = lt.FactorAnalysis(syntax=SYNTAX.replace(" + arm", ""))
    repeated = rows.loc[rows.index.repeat(counts)]
    wanted = model.fit_ml(repeated)
    moments = lt.Moments.from_covariance(repeated.cov(ddof=0), len(repeated), mean=repeated.mean())
    blocks = [repeated[:250], repeated[250:]]
    for fit in model.fit_ml(rows, weights=counts), model.fit_ml(moments), model.fit_ml(blocks):
        assert_allclose(estimates(fit), estimates(wanted), rtol=1e-5)
        assert_allclose(fit.fit_indices, wanted.fit_indices, rtol=1e-6)


@pytest.mark.slow
def test_models_of_the_same_outcomes_compare_whatever_their_predictors():
    rows = table()
    models = {x: lt.FactorAnalysis(syntax=x) for x in ("m ~ age + arm", "m ~ age", "m ~ 1")}
    fits = {name: model.fit_ml(rows) for name, model in models.items()}
    posteriors = {name: model.fit_mcmc(rows, num_samples=200) for name, model in models.items()}
    folds = {name: model.cross_validate(rows, folds=3) for name, model in models.items()}
    for ranked in *map(lt.compare, (fits, posteriors, folds)), lt.compare(fits, test=table(seed=1)):
        assert list(ranked.index) == list(models)
    test = lt.likelihood_ratio_test(fits["m ~ age"], fits["m ~ age + arm"])
    ratio = fits["m ~ age"].noise_variances / fits["m ~ age + arm"].noise_variances
    assert (test.chisq, test.df) == (pytest.approx(300 * np.log(ratio.item()), rel=1e-5), 2)
    with pytest.raises(lt.DataError, match="different data"):
        lt.compare({**fits, "age too": lt.FactorAnalysis(syntax="m ~ age; age ~ 1").fit_ml(rows)})


@pytest.mark.slow
def test_new_rows_follow_the_model_and_replicates_keep_their_predictors(tmp_path):
    rows = table()
    model = lt.FactorAnalysis(syntax=SYNTAX)
    fit = model.fit_ml(rows)
    again = model.fit_ml(fit.sample(40_000))
    free = fit.parameter_table()["free"].to_numpy()
    errors = again.parameter_table()["se"].to_numpy()
    assert (np.abs(estimates(again) - estimates(fit)) < 4 * errors)[free].all()
    post = model.fit_mcmc(rows, num_samples=100)
    replicates = post.to_arviz(posterior_predictive=True).posterior_predictive["x"]
    assert (replicates.sel({replicates.dims[-1]: "age"}) == rows["age"].to_numpy()).all()
    assert 0.02 < post.predictive_check().ppp < 0.98
    fit.save(tmp_path / "fit.nc")
    with pytest.raises(lt.DataError, match="needs the rows"):
        lt.load(tmp_path / "fit.nc").sample(5)


def test_a_resample_without_a_rare_label_is_counted_as_failed():
    rows = table(100).assign(arm=lambda x: x.arm.mask(x.index == 3, "rare"))
    fit = lt.FactorAnalysis(syntax="m ~ age + arm").fit_ml(rows, bootstrap=200)
    (said,) = (found.text for found in fit.findings if "resamples" in found.text)
    assert 50 < int(next(word for word in said.split() if word.isdigit() and word != "200")) < 100
