"""The densities that are written out in NumPy, against the NumPyro models that define them."""

import subprocess
import sys

import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import latentia as lt
from latentia.api.factor import stated_by
from latentia.api.factor_posteriors import target_of
from latentia.inference.chains import Run
from latentia.inference.compiled import CompiledDensity
from latentia.inference.density import flattened
from latentia.inference.factor import paths_bayes
from latentia.inference.factor.loadings_density import LoadingDensity
from latentia.inference.factor.per_sd import PerSd

THREE = "f =~ a + b + c; g =~ d + e + i; h =~ j + k + m"
STATED = lt.FactorPriors(
    loadings=dist.HalfNormal(2.0),
    noise_sds=dist.HalfCauchy(np.linspace(1, 2, 9)),
    factor_variances=dist.InverseGamma(2.0, 1.0),
    regressions=dist.Normal(0.2, 0.5),
    residual_correlations=3.0,
)
BY_LABEL = lt.FactorPriors(
    by_label={
        "u": dist.Normal(0.3, 0.1),
        "w": dist.Gamma(2.0, 2.0),
        "v": dist.HalfNormal(2.0),
        "s": dist.InverseGamma(3.0, 1.0),
        "o": dist.Normal(0.0, 0.5),
    },
    noise_sds=dist.HalfCauchy(1.0),
)
LABELLED = THREE + "; g ~ u*f + age; h =~ w*k; a ~~ v*a + d; g ~~ s*g; b ~ o*1"
# Predictors of factors and of an indicator, a column that mediates, and an outcome.
CAUSES = "f =~ a + b + c; g =~ d + e + i; j ~ age + arm; f ~ j + arm; g ~ f; b ~ age; k ~ g + j"
CAUSES += "; c ~~ j; e ~~ k"
ITEMS = list("abcdeij")
GROUPED = {"group": "site", "equal": ["loadings", "intercepts", "residual.covariances"]}
# Syntax, options, and what the table has.
CASES = {
    "a chain of effects": (THREE + "; g ~ f; h ~ g; a ~~ d", {}, ""),
    "unit variances": (THREE + "; a ~~ d + e; d ~~ e", {"scale_by": "variance"}, ""),
    "a ring": (THREE + "; a ~~ d + j; e ~~ d + j; f ~~ 0.1*g", {}, ""),
    "ties": (THREE + "; a ~~ t*d; b ~~ t*e; a ~~ j; f ~~ s*g + s*h", {}, ""),
    "only fixed": ("f =~ a + b + c; g =~ d + e + i; f ~~ 0.02*g", {}, ""),
    "stated priors": (THREE + "; h ~ f + g; a ~~ d", {"priors": STATED}, ""),
    "groups and forms": (THREE + "; h ~ f; a ~~ d", GROUPED, "forms"),
    "Student rows": (THREE + "; a ~~ d", {"tails": "student"}, "gaps"),
    "priors by label": (LABELLED, {"priors": BY_LABEL}, ""),
    "predictors": (CAUSES, {}, ""),
    "no factor": ("a ~ age + arm; b ~ a + age; c ~ a", {}, "forms"),
    "predictors, groups and forms": (CAUSES, GROUPED, "forms"),
    "predictors and Student rows": (CAUSES, {"tails": "student", "group": "site"}, "gaps"),
    "a fixed intercept and Student rows": (
        CAUSES + "; a ~ 0*1; f ~ 1",
        {"tail_df": 4.0, "tails": "student"},
        "",
    ),
    "items": (THREE + "; h ~ f + g; a ~~ d + k", {"ordinal": ITEMS}, "items"),
    "items in groups": (
        THREE + "; a ~~ d",
        {"ordinal": ITEMS, "group": "site", "equal": ["thresholds", "loadings"], "free": "b | t2"},
        "items",
    ),
    "items that mediate": (
        CAUSES + "; d ~ a; b ~~ j",
        {"ordinal": ITEMS, "group": "site", "equal": ["thresholds", "loadings", "intercepts"]},
        "items",
    ),
}
LONG = ("items that mediate", "predictors", "no factor", "a fixed intercept and Student rows")


def table(kind, n=240):
    rng = np.random.default_rng(0)
    factors = rng.normal(size=(n, 3)) + 0.6 * rng.normal(size=(n, 1))
    values = np.repeat(factors, 3, axis=1) + rng.normal(size=(n, 9))
    frame = pd.DataFrame(values * np.geomspace(0.1, 50, 9) + 20, columns=list("abcdeijkm"))
    if kind == "forms":
        frame.iloc[:80, [1, 4]] = np.nan
    if kind == "gaps":
        frame = frame.mask(rng.random(frame.shape) < 0.05)
    if kind == "items":
        frame.iloc[:, :7] = np.digitize(values[:, :7], [-1.0, 0.0, 1.2])
    age, arm = 40 + 8 * factors[:, 0] + rng.gamma(4, 3, n), rng.choice(list("xyz"), n)
    return frame.assign(site=np.resize(["north", "south"], n), age=age, arm=arm)


def both_densities(monkeypatch, syntax, options, kind):
    """As the sampler is given them."""
    model = lt.FactorAnalysis(syntax=syntax, **options)
    target = target_of(stated_by(model).problem(table(kind)))
    monkeypatch.setattr(paths_bayes, "HamiltonianSampler", lambda density, *_: density)
    for coordinates in ("per_sd", "centred"):
        monkeypatch.setattr(paths_bayes, coordinates, lambda density, *_: density)
    run = Run(3, 1, None, None, 0, False)
    written = target.sampler(run)
    monkeypatch.setattr(paths_bayes, "can_write", lambda priors: False)
    return written, target.sampler(run)


@pytest.mark.slow(but=["only fixed", "items"])
@pytest.mark.parametrize(
    "case", [pytest.param(name, marks=[pytest.mark.long] * (name in LONG)) for name in CASES]
)
def test_the_density_and_its_gradient_are_the_numpyro_models(monkeypatch, case):
    written, model = both_densities(monkeypatch, *CASES[case])
    assert isinstance(model, CompiledDensity) and not isinstance(written, CompiledDensity)
    first, ends = flattened(written.layout), np.cumsum([x.size for x in written.layout.values()])
    places = dict(zip(written.layout, np.split(np.arange(len(first)), ends[:-1])))
    order = np.concatenate([places[name] for name in model.layout])
    assert_allclose(first[order], flattened(model.layout), atol=1e-9)

    spreads = np.repeat([0.005, 0.1, 0.4], 4)[:, None]
    points = first + spreads * np.random.default_rng(1).normal(size=(12, len(first)))
    with np.errstate(all="ignore"):
        ours, alone = written.evaluate(points), written.gradient(points)
    theirs = model.evaluate(points[:, order])
    inside = np.isfinite(theirs.potential)
    assert inside[:4].all()
    assert_allclose(ours.potential, theirs.potential, rtol=1e-10)
    assert_allclose(ours.gradient[inside][:, order], theirs.gradient[inside], 1e-7, 1e-7)
    assert_allclose(alone, np.where(inside[:, None], ours.gradient, np.inf))
    for name, values in theirs.parameters.items():
        assert_allclose(ours.parameters[name][inside], values[inside], 1e-10, 1e-12)
    with np.errstate(all="ignore"):
        log_priors = written.with_prior(points)[1], model.with_prior(points[:, order])[1]
    assert_allclose(*(own[inside] for own in log_priors), rtol=1e-10)


@pytest.mark.slow
@pytest.mark.parametrize(
    "model",
    [
        lt.FactorAnalysis(3),
        lt.PPCA(2, priors=lt.FactorPriors(loadings=dist.Normal(0, 9), units="absolute")),
    ],
)
def test_so_are_those_of_an_exploratory_model(model):
    target = target_of(stated_by(model).problem(table("").iloc[:, :9]))
    written, compiled = target.density(1), CompiledDensity(target.model(), target.start().values)
    assert isinstance(written, LoadingDensity)
    first = flattened(written.layout)
    assert_allclose(first, flattened(compiled.layout))
    points = first + 0.2 * np.random.default_rng(1).normal(size=(3, len(first)))
    ours, theirs = written.evaluate(points), compiled.evaluate(points)
    assert_allclose(ours.potential, theirs.potential, rtol=1e-10)
    assert_allclose(ours.gradient, theirs.gradient, 1e-7, 1e-7)
    for name, values in theirs.parameters.items():
        assert_allclose(ours.parameters[name], values, rtol=1e-12)


@pytest.mark.slow(but=["syntax4-options4", "syntax5-options5"])
@pytest.mark.parametrize(
    ("syntax", "options"),
    [
        (THREE + "; g ~ f; h ~ g + f", {"scale_by": "variance"}),
        (THREE + "; top =~ f + g + h", {"group": "site", "equal": ["loadings"]}),
        (THREE + "; h ~ b1*g; g ~ b1*f", {}),
        (CAUSES, {}),
        (CAUSES, GROUPED),
        (LABELLED, {"priors": BY_LABEL}),
    ],
)
def test_the_samplers_coordinates_change_the_density_by_their_jacobian_alone(
    monkeypatch, syntax, options
):
    target = target_of(stated_by(lt.FactorAnalysis(syntax=syntax, **options)).problem(table("")))
    monkeypatch.setattr(paths_bayes, "HamiltonianSampler", lambda density, *_: density)
    scaled = target.sampler(Run(1, 1, None, None, 0, False))
    monkeypatch.setattr(paths_bayes, "centred", lambda density, *_: density)
    plain = target.density(1)
    assert isinstance(scaled, PerSd)
    first = flattened(scaled.layout)
    at_first = (own.evaluate(flattened(own.layout)[None]).parameters for own in (scaled, plain))
    assert_allclose(*(own["parameters"] for own in at_first), rtol=1e-10)

    point = first + 0.2 * np.random.default_rng(1).normal(size=len(first))
    steps = 1e-5 * np.eye(len(point))
    here, ahead, behind = (scaled.evaluate(point + own) for own in (0 * steps[:1], steps, -steps))
    assert_allclose((ahead.potential - behind.potential) / 2e-5, here.gradient[0], 1e-5, 1e-3)

    def sites(found):
        values = map(target._sweep_values, found.parameters["parameters"])
        return np.array(list(map(plain.unconstrained, values)))

    log_jacobian = np.linalg.slogdet((sites(ahead) - sites(behind)) / 2e-5).logabsdet
    assert_allclose(here.potential, plain.evaluate(sites(here)).potential - log_jacobian, 0, 1e-4)


@pytest.mark.slow
def test_default_path_posteriors_and_svi_import_neither_jax_nor_numpyro(tmp_path):
    code = f"""
import sys, latentia as lt
rows = lt.load_example("holzinger_swineford").iloc[:, :6]
syntax, few = "f =~ x1 + x2 + x3; g =~ x4 + x5 + x6; g ~ f; x1 ~~ x4", dict(num_samples=20)
for options, data in [
    (dict(), rows),
    (dict(group="site", equal="loadings"), rows.assign(site=[k % 2 for k in range(301)])),
    (dict(tails="student"), rows.mask(rows.round(1) == 5)),
    (dict(ordinal=True), rows.rank(pct=True) // 0.34),
]:
    post = lt.FactorAnalysis(syntax=syntax, **options).fit_mcmc(data, num_warmup=20, thin=1, **few)
    post.save({str(tmp_path / "post.nc")!r}, rows=True)
    print(post, lt.load({str(tmp_path / "post.nc")!r}).extend(10))
print(lt.FactorAnalysis(2).fit_svi(rows, **few))
print(lt.FactorAnalysis(syntax=syntax).fit_svi(rows, **few))
assert not {{"jax", "jaxlib", "numpyro"}} & set(sys.modules)"""
    command = [sys.executable, "-W", "ignore", "-c", code]
    ran = subprocess.run(command, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    assert ran.stdout.count("Hamiltonian Monte Carlo") == 8
