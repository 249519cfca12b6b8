"""Equations and inequalities among labels."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize

import latentia as lt
from tests.api.test_against_lavaan import keyed
from tests.api.test_paths_reference import by_name
from tests.rscript import run_r

pytestmark = pytest.mark.filterwarnings("ignore::latentia.LatentiaWarning")
REGRESSION = "y ~ a*u + b*v + c*w\n"
TWO = "f =~ x1 + k*x2 + m*x3; g =~ x4 + n*x5 + o*x6\n"


@pytest.fixture(scope="module")
def rows():
    rng = np.random.default_rng(0)
    design = rng.normal(size=(200, 3)) + 0.8 * rng.normal(size=(200, 1))
    outcome = design @ [0.5, 0.3, -0.2] + rng.normal(size=200)
    return pd.DataFrame(design, columns=list("uvw")).assign(y=outcome)


def least_squares(rows, effects, size, **options):
    design, outcome = (part - part.mean() for part in (rows[list("uvw")], rows["y"]))
    best = optimize.minimize(
        lambda x: ((outcome - design @ effects(*x)) ** 2).mean(), np.full(size, 0.3), **options
    )
    return effects(*best.x)


@pytest.mark.parametrize(
    ("constraints", "effects", "size"),
    [
        ("a == 2*b", lambda b, c: [2 * b, b, c], 2),
        ("a + b + c == 1", lambda a, b: [a, b, 1 - a - b], 2),
        ("a + b == 1; b - c == a; 2*a + 2*b == 2", lambda a: [a, 1 - a, 1 - 2 * a], 1),
        ("total := a + b; total == -3*c", lambda a, b: [a, b, -(a + b) / 3], 2),
        ("(b + c)^2 == a", lambda b, c: [(b + c) ** 2, b, c], 2),
        ("a == sqrt(b); c == -a*b", lambda a: [a, a**2, -(a**3)], 1),
        ("exp(a + 2*b) == 2", lambda b, c: [np.log(2) - 2 * b, b, c], 2),
        ("1/a == 4", lambda b, c: [0.25, b, c], 2),
        ("a == b + c; b == -c", lambda b: [0, b, -b], 1),
    ],
)
def test_an_equation_gives_the_least_squares_of_what_is_left(rows, constraints, effects, size):
    fit = lt.FactorAnalysis(syntax=REGRESSION + constraints).fit_ml(rows)
    assert fit.converged and fit.fit_indices["df"] == 3 - size
    assert_allclose(fit.coefficients.loc["y"], least_squares(rows, effects, size), atol=2e-5)


def test_the_error_of_what_an_equation_gives_is_that_of_the_same_definition(rows):
    text = f"{REGRESSION}a + b + c == 1; again := 1 - b - c"
    for options in {}, {"robust": True}, {"bootstrap": 50}:
        table = lt.FactorAnalysis(syntax=text).fit_ml(rows, **options).parameter_table()
        first, again = table.set_index("label").loc[["a", "again"], ["estimate", "se"]].to_numpy()
        assert_allclose(first, again, rtol=1e-6)
        assert first[1] > 0.01


@pytest.mark.parametrize(
    ("inequalities", "binding"),
    [("a > 0", 0), ("c > 0", 1), ("a < b; c >= 0", 2), ("c > 0; b < 0.25; a + b < 5", 1)],
)
def test_inequalities_give_the_best_point_that_obeys_them(rows, inequalities, binding):
    limits = {
        "a > 0": lambda x: x[0],
        "c > 0": lambda x: x[2],
        "c >= 0": lambda x: x[2],
        "a < b": lambda x: x[1] - x[0],
        "b < 0.25": lambda x: 0.25 - x[1],
        "a + b < 5": lambda x: 5 - x[0] - x[1],
    }
    constraints = [{"type": "ineq", "fun": limits[text]} for text in inequalities.split("; ")]
    wanted = least_squares(rows, lambda *x: list(x), 3, constraints=constraints, tol=1e-14)
    fit = lt.FactorAnalysis(syntax=REGRESSION + inequalities).fit_ml(rows)
    assert_allclose(fit.coefficients.loc["y"], wanted, atol=1e-5)
    assert sum(len(x.subjects) for x in fit.findings if x.code == "binding_inequality") == binding
    assert fit.fit_indices["df"] == 0


@pytest.mark.slow
def test_a_posterior_under_an_equation_is_that_of_the_regression_that_is_left(rows):
    post = lt.FactorAnalysis(syntax=f"{REGRESSION}a + b + c == 1").fit_mcmc(rows)
    design = np.column_stack([rows[["v", "w"]].sub(rows["u"], axis=0), np.ones(200)])
    slopes, (squares,), *_ = np.linalg.lstsq(design, rows["y"] - rows["u"])
    sds = np.sqrt(np.linalg.inv(design.T @ design).diagonal() * squares / 193)[:2]
    draws, ess = post.draws["coefficients"].to_numpy().reshape(-1, 3), post.diagnose().min_ess
    assert post.diagnose().sampled
    assert_allclose(draws.sum(axis=1), 1)
    assert (np.abs(draws[:, 1:].mean(axis=0) - slopes[:2]) < 4 * sds / np.sqrt(ess)).all()
    assert_allclose(draws[:, 1:].std(axis=0), sds, rtol=4 / np.sqrt(ess))


def test_a_factor_keeps_the_signs_that_its_equations_allow(hs):
    """Turning f keeps k == 2*m, and breaks k == m + 0.1."""
    for text, gap in (
        ("k == 2*m", lambda k, m: k - 2 * m),
        ("k == m + 0.1", lambda k, m: k - m - 0.1),
    ):
        model = lt.FactorAnalysis(syntax=TWO + text, scale_by="variance")
        for fit in model.fit_ml(hs), model.fit_mcmc(hs, num_samples=100):
            assert gap(*fit.loadings["f"][["x2", "x3"]]) == pytest.approx(0, abs=1e-12)
    model = lt.FactorAnalysis(syntax=f"{TWO}k == 2*m", scale_by="variance")
    assert (model.fit_ml(hs.assign(x1=-hs["x1"])).loadings["f"][:3] * [1, -1, -1] > 0).all()


@pytest.mark.slow
def test_an_equation_across_groups_is_saved_and_holds_in_each_part(hs, tmp_path):
    grouped = hs.assign(half=np.arange(len(hs)) % 2)
    text = "f =~ x1 + c(k, m)*x2 + x3; k == 2*m"
    lt.FactorAnalysis(syntax=text, group="half").fit_ml(grouped).save(tmp_path / "fit.nc")
    first, second = lt.load(tmp_path / "fit.nc").groups.values()
    assert first.loadings["f"]["x2"] == pytest.approx(2 * second.loadings["f"]["x2"])
    assert first.covariance["x1"]["x2"] / first.covariance["x1"]["x3"] == pytest.approx(
        first.loadings["f"]["x2"] / first.loadings["f"]["x3"]
    )


@pytest.mark.parametrize(
    ("text", "engine", "message"),
    [
        ("a*b == 1", "fit_ml", "Line 2.*linear in none"),
        ("abs(a) == 1", "fit_ml", "Line 2.*linear in none"),
        ("a == b + 1\na == b", "fit_ml", "Line 3.*contradicts"),
        ("a == 1; a < 0", "fit_ml", "contradicts"),
        (f"d := {'b*' * 50}b; e := {'d*' * 50}b; a == e", "fit_ml", "too long"),
        ("a > 0", "fit_mcmc", "An inequality with"),
        ("a > 0", "fit_svi", "An inequality with"),
        ("y ~~ s*y; u ~~ t*u; s == 2*t", "fit_mcmc", "variance or covariance a formula"),
    ],
)  # fmt: skip
def test_what_is_refused(rows, text, engine, message):
    with pytest.raises(ValueError, match=message):
        getattr(lt.FactorAnalysis(syntax=REGRESSION + text), engine)(rows)


def test_invariance_drops_no_constraint_in_silence(hs):
    for text in "k == 2*m", "k > m":
        with pytest.raises(ValueError, match="invariance takes no =="):
            lt.invariance(lt.FactorAnalysis(syntax=TWO + text), hs.assign(g=hs["x9"] > 5), "g")


@pytest.mark.long
def test_constraints_against_lavaan(hs):
    table = hs.assign(half=np.arange(len(hs)) % 2, y2=1 * (hs.x2 > 6), y3=hs.x3 // 2)
    effects_coding = "f =~ NA*x1 + j*x1 + k*x2 + m*x3; x1 ~ r*1; x2 ~ s*1; x3 ~ t*1; f ~ 1\n"
    cases = [
        (TWO + "k == 2*m", {}),
        (TWO + "k + m == n + o; g ~ f + x9", {"estimator": "MLR"}),
        (TWO + "k == (n + m)^2/6", {}),
        (TWO + "x1 ~~ s*x1; x2 ~~ t*x2; s + t == 2", {}),
        (TWO + "x1 ~~ s*x1; x2 ~~ t*x2; f ~~ r*g; t == 3*s; r == s/2", {}),
        (TWO + "k > m; n < 2", {}),
        (effects_coding + "j + k + m == 3; r + s + t == 0", {}),
        ("f =~ x1 + c(k, m)*x2 + x3; k == m + 0.2", {"group": "half"}),
        ("f =~ x1 + k*y2 + m*y3 + x4; k + m == 1.2", {"ordered": ["y2", "y3"]}),
    ]
    program = """
    lapply(cases, function(text) {
      case <- jsonlite::fromJSON(text)
      fit <- suppressWarnings(do.call("sem", c(list(case[[1]], x), case[[2]])))
      list(table = parameterEstimates(fit), indices = as.list(fitMeasures(fit)))
    })"""
    texts = [json.dumps([text, {"std.lv": False, **options}]) for text, options in cases]
    answers = run_r("lavaan", program, cases=texts, x=table.to_dict("records"))
    for (text, options), wanted in zip(cases, answers, strict=True):
        ordinal = options.get("ordered", False)
        model = lt.FactorAnalysis(syntax=text, group=options.get("group"), ordinal=ordinal)
        fit = (
            model.fit_wls(table) if ordinal else model.fit_ml(table, robust="estimator" in options)
        )
        for name in ["chisq", "df", "chisq.scaled" if ordinal else "aic"] + ["chisq.scaled"] * (
            "estimator" in options
        ):
            found = fit.fit_indices[name.replace(".", "_")]
            assert found == pytest.approx(wanted["indices"][name][0], 1e-4, 1e-4), (text, name)
        ours = by_name(fit.parameter_table(), getattr(fit, "groups", [""]))
        for key, row in keyed(wanted["table"]).items():
            if ordinal and not row["label"]:
                continue
            found = ours[key].estimate, ours[key].se
            assert_allclose(found, [row["est"], row["se"]], 2e-3, 5e-4, err_msg=f"{text} {key}")
