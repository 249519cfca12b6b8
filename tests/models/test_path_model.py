"""The public NumPyro model of a path model, against its equations and against `fit_mcmc`."""

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from numpyro import handlers
from numpyro.infer import MCMC, NUTS, SVI, Predictive, Trace_ELBO, autoguide
from numpyro.infer.util import log_density
from scipy import stats

import latentia as lt
from latentia.api.factor import stated_by
from latentia.api.factor_posteriors import target_of
from latentia.models import path_model
from latentia.models.factor.paths_priors import site_values
from latentia.runtime import double_precision
from tests.api.test_predictors import MODELLED, SYNTAX, moments, table
from tests.dense.factor import assert_same_law

pytestmark = pytest.mark.filterwarnings("ignore::latentia.LatentiaWarning")

ROWS = table(60)
PRIORS = lt.FactorPriors(by_label={"k": dist.Normal(0.05, 0.02)}, units="absolute").scaled_to(ROWS)
MEDIATION = "m ~ a*w; y ~ b*m + w; indirect := a*b"


def drawn(*arguments, **options):
    """From the prior: each site's value, and "rows", the weighted log densities of those in x."""

    def sites(key):
        trace = handlers.trace(handlers.seed(path_model, key)).get_trace(*arguments, **options)
        x, values = trace["x"], {name: site["value"] for name, site in trace.items()}
        return values | {"rows": x["scale"] * x["fn"].log_prob(x["value"])}

    return jax.device_get(jax.jit(sites)(jax.random.key(0)))


def raw(sites):
    return {name: value for name, value in sites.items() if name.startswith("raw_")}


def density(model, values, *arguments, **options):
    return float(jax.jit(lambda values: log_density(model, arguments, options, values)[0])(values))


@pytest.fixture(scope="module")
@double_precision()
def sites():
    return drawn(ROWS, SYNTAX, priors=PRIORS)


def dense_laws(sites, rows):
    """Each row's mean given its predictors, and the scatter matrix, from the named sites."""
    parameters = {("f", "=~", "a"): 1.0}
    for name, value in sites.items():
        if "~" in name:
            lhs, op, rhs = name.split()
            parameters[(lhs, "~1", "") if rhs == "1" else (lhs, op, rhs)] = float(value)
    means, scatter = moments(parameters, rows)
    return means[:, :5], scatter[:5, :5]


def assert_follows_equations(sites, rows, df=None, weights=1.0):
    (means, scatter), expected = dense_laws(sites, rows), []
    for row, mean in zip(rows[MODELLED].to_numpy(), means):
        seen = ~np.isnan(row)
        own = mean[seen], scatter[np.ix_(seen, seen)]
        law = stats.multivariate_t(*own, df) if df else stats.multivariate_normal(*own)
        expected.append(law.logpdf(row[seen]))
    assert_allclose(sites["rows"], weights * np.array(expected), 1e-5)


@pytest.mark.slow
def test_the_likelihood_is_that_of_the_equations_given_the_predictors(sites):
    assert_follows_equations(sites, ROWS)
    effects = [sites[name] for name in ("m ~ age", "f ~ m", "y ~ f")]
    assert_allclose([sites[name] for name in "kln"], effects)
    assert_allclose(sites["indirect"], np.prod(effects))


@pytest.mark.slow
@double_precision()
def test_so_is_that_of_weighted_student_rows_with_gaps_and_a_factors_intercept():
    rows, weights = table(60, gaps=True), np.arange(60) % 3 / 2
    sites = drawn(rows, SYNTAX + "a ~ 0*1; f ~ 1", priors=PRIORS, weights=weights, tails="student")
    assert_follows_equations(sites, rows, sites["tail_df"], weights)


@pytest.mark.long
@double_precision()
def test_frames_dicts_arrays_and_moments_give_one_density(sites):
    coded = ROWS[[*MODELLED, "age"]].assign(
        **{f"arm[{level}]": 1.0 * (ROWS["arm"] == level) for level in ("drug", "diet")}
    )
    columns = {name: jax.numpy.asarray(cells.to_numpy()) for name, cells in coded.items()}
    found = [
        density(path_model, raw(sites), x, SYNTAX, priors=PRIORS, predictors=known)
        for x, known in [
            (columns, None),
            (ROWS[MODELLED].to_numpy(), ROWS[["arm", "age"]]),
            (lt.Moments.from_data(coded[coded.columns[::-1]]), None),
        ]
    ]
    assert_allclose(found, found[0], 1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("extra", ["", pytest.param("b ~ o*1", marks=pytest.mark.long)])
@double_precision()
def test_the_priors_and_the_density_are_those_of_fit_mcmc(sites, extra):
    target = target_of(
        stated_by(lt.FactorAnalysis(syntax=SYNTAX + extra, priors=PRIORS)).problem(ROWS)
    )
    assert target.paths.holds_means == (not extra)
    # At the likelihood's maximum, where the priors are not lost beside it.
    values = site_values(target.paths, target.priors, target.modes.comparable[0].point)
    theirs = density(target.model().with_arguments(priors=target.priors), values)
    values = {f"raw_{name}": value for name, value in values.items()}
    ours = density(path_model, values, ROWS, SYNTAX + extra, priors=PRIORS)
    # Theirs is of standardised columns.
    assert_allclose(ours, theirs - len(ROWS) * np.log(target.data.scale[:5]).sum(), 0, 1e-4)


@pytest.mark.slow
def test_simulated_rows_follow_the_equations_at_any_predictors(sites):
    older = table(20_000, seed=1)[["age", "arm"]].assign(age=lambda rows: rows["age"] + 30)
    simulate = Predictive(path_model, {name: value[None] for name, value in raw(sites).items()})
    rows = jax.jit(lambda key: simulate(key, None, SYNTAX, predictors=older, priors=PRIORS))
    means, scatter = dense_laws(sites, older)
    white = np.linalg.solve(
        np.linalg.cholesky(scatter), (rows(jax.random.key(1))["x"][0] - means).T
    )
    assert np.abs(white.mean(axis=1)).max() < 4.5 / 20_000**0.5
    assert np.abs(np.cov(white) - np.eye(5)).max() < 4.5 * (2 / 20_000) ** 0.5


@pytest.mark.long
@pytest.mark.parametrize(("syntax", "p"), [("y ~ w", 1), ("f =~ a + b + c; a ~~ b", 3)])
def test_the_smallest_models_simulate(syntax, p):
    size = {"predictors": np.ones((7, 1))} if p == 1 else {"n_rows": 7}
    rows = Predictive(path_model, num_samples=4)(jax.random.key(0), None, syntax, **size)["x"]
    assert rows.shape == (4, 7, p) and np.isfinite(rows).all()


def mediation(n=200):
    w, first, second = np.random.default_rng(0).normal(size=(3, n))
    m = 0.6 * w + 0.8 * first
    return pd.DataFrame({"m": m, "y": 0.5 * m + 0.2 * w + 0.8 * second, "w": w})


@pytest.mark.long
def test_nuts_gives_the_posterior_of_fit_mcmc():
    rows, names = mediation(40) * [10, 1, 0.1] + 50, ["m ~ w", "y ~ m", "y ~~ y"]
    mcmc = MCMC(NUTS(path_model), num_warmup=300, num_samples=3_000, progress_bar=False)
    mcmc.run(jax.random.key(0), rows, MEDIATION, priors=lt.FactorPriors().scaled_to(rows))
    ours = mcmc.get_samples(group_by_chain=True)
    theirs = lt.FactorAnalysis(syntax=MEDIATION).fit_mcmc(rows).draws["parameters"]
    theirs = theirs.sel(parameter=names).values
    assert_same_law(
        np.stack([ours[name] for name in [*names, "indirect"]], axis=-1),
        np.dstack([theirs, theirs[..., 0] * theirs[..., 1]]),
    )


@pytest.mark.long
def test_svi_learns_a_predictor_that_the_users_model_makes():
    rows = mediation(2_000)
    dose = np.sinh(0.7 * rows["w"].to_numpy()) / 0.7

    def model():
        bend = numpyro.sample("bend", dist.LogNormal(0.0, 1.0))
        path_model(rows, MEDIATION, predictors={"w": jax.numpy.arcsinh(bend * dose) / bend})

    guide = autoguide.AutoDelta(model)
    svi = SVI(model, guide, numpyro.optim.Adam(0.02), Trace_ELBO())
    fitted = svi.run(jax.random.key(0), 2_000, progress_bar=False).params
    found = Predictive(model, guide=guide, params=fitted, num_samples=1)(jax.random.key(0))

    # The same maximum, by least squares at each bend.
    def profile(bend):
        design = np.column_stack([np.ones(2_000), np.arcsinh(bend * dose) / bend, rows["m"]])
        first, second = (
            np.linalg.lstsq(design[:, :2], rows["m"]),
            np.linalg.lstsq(design, rows["y"]),
        )
        height = stats.lognorm(1).logpdf(bend) - 1_000 * np.log(first[1] * second[1])[0]
        return height, bend, first[0][1] * second[0][2]

    _, bend, indirect = max(map(profile, np.linspace(0.1, 2, 191)))
    assert guide.median(fitted)["bend"] == pytest.approx(bend, abs=0.03)
    assert found["indirect"][0] == pytest.approx(indirect, abs=0.01)


def test_two_calls_keep_apart_in_scopes_and_a_computed_site_cannot_be_set():
    def twice():
        for name in "AB":
            with handlers.scope(prefix=name):
                path_model(mediation(20), MEDIATION)

    def names(model):
        return jax.eval_shape(
            lambda: {
                k: x["value"]
                for k, x in handlers.trace(handlers.seed(model, 0)).get_trace().items()
            }
        )

    assert {"A/indirect", "B/indirect", "A/raw_regressions", "B/x"} <= set(names(twice))
    with pytest.raises(ValueError, match="Give 'raw_regressions' instead"):
        names(handlers.condition(lambda: path_model(mediation(), MEDIATION), {"a": 0.0}))


@pytest.mark.parametrize(
    ("x", "syntax", "options", "words"),
    [
        (mediation() * 100, MEDIATION, {}, "path_model's priors are for standardised"),
        (mediation().assign(w=lambda x: x["w"] + 2_000), MEDIATION, {}, "for standardised"),
        (mediation().drop(columns="y"), MEDIATION, {}, "no column 'y'"),
        (mediation().assign(w=np.nan), MEDIATION, {}, "Predictor 'w' has gaps"),
        (mediation().to_numpy(), MEDIATION, {}, r"x of shape \(n, 2\), for 'm', 'y'"),
        (None, MEDIATION, {}, "Give predictors=, with the columns 'w'"),
        (None, "f =~ a + b + c", {}, "n_rows to simulate"),
        (mediation(), MEDIATION, {"weights": np.ones(3)}, "200 in x, 200 in predictors, 3 in"),
        (mediation(), MEDIATION, {"weights": -np.ones(200)}, "weights must be"),
        (mediation(), "m ~ x*w", {}, "has a site 'x' of its own"),
        (mediation(), "m ~ a*w; a > 0", {}, "inequality"),
        (lt.Moments.from_data(mediation()), MEDIATION, {"tails": "student"}, "rows themselves"),
    ],
)
def test_bad_input_is_refused_by_name(x, syntax, options, words):
    with pytest.raises(ValueError, match=words):
        drawn(x, syntax, **options)
