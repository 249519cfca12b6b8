"""Gibbs in NumPy: what it imports, and that the same source gives the same numbers compiled."""

import subprocess
import sys

import jax
import numpy as np
import numpyro.distributions as dist
import pytest
from numpy.testing import assert_allclose
from numpyro.infer.util import log_density

import latentia as lt
from benchmarks.workloads import factor_data
from latentia.api.factor_posteriors import target_of
from latentia.inference.factor import sweeper
from latentia.linalg.loops import runner
from latentia.models import PooledLoadings
from latentia.models.factor.structure import scattered
from latentia.models.ordinal import observation
from latentia.runtime import double_precision
from tests.dense import factor as dense
from tests.dense.ordinal import answers

pytestmark = pytest.mark.filterwarnings("ignore::latentia.LatentiaWarning")
FA, Priors, LONG = lt.FactorAnalysis, lt.FactorPriors, pytest.mark.long
ROWS = lt.load_example("holzinger_swineford").iloc[:, :6]
GAPPY = ROWS.mask(np.random.default_rng(0).random(ROWS.shape) < 0.5)
SCALES = {"a": ["x1", "x2", "x3"], "b": ["x4", "x5", "x6", "x1"]}
LEANING = Priors(loadings=dist.Normal(0.5, 1.0), cross_loadings=dist.Normal(0.0, 0.1))
ITEMS = answers(300, [2, 4, 0, 3, 5, 0], gaps=0.1)


@pytest.mark.slow
def test_default_posteriors_import_neither_jax_nor_numpyro():
    code = f"""
import sys, latentia as lt
rows = lt.load_example("holzinger_swineford").iloc[:, :6]
gappy = rows.mask(rows.round(1) == 5)
for model, data in [
    (lt.FactorAnalysis(2), rows),
    (lt.FactorAnalysis(2), gappy),
    (lt.PPCA(2), rows),
    (lt.FactorAnalysis(2, tails="student"), gappy),
    (lt.FactorAnalysis(2, ordinal=True), rows.rank(pct=True) // 0.34),
    (lt.FactorAnalysis(factors={SCALES}), rows),
]:
    post = model.fit_mcmc(data, num_samples=20, num_warmup=20, thin=1)
    print(post, post.extend(10))
    assert not {{"jax", "jaxlib", "numpyro"}} & set(sys.modules), model"""
    ran = subprocess.run(
        [sys.executable, "-W", "ignore", "-c", code], capture_output=True, text=True
    )
    assert ran.returncode == 0, ran.stderr
    assert ran.stdout.count("Gibbs sampler") == 12


@pytest.fixture
def compared(monkeypatch):
    """Each sweep and each pass over items runs both ways, and the names of those that did."""
    names = set()

    def both_ways(function, compiled, *static, **options):
        def call(*arguments):
            fixed, given = arguments[: len(static)], arguments[len(static) :]
            given = jax.tree.map(np.asarray, given)
            if function.__name__ == "run_sweeps" and fixed[0].loadings != "entrywise":
                # These multiply eigenvectors, whose signs each LAPACK chooses for itself.
                given[3]["loadings"] = 0 * given[3]["loadings"]
            found, expected = (
                runner(function, way, *static, **options)(*fixed, *given) for way in (False, True)
            )
            error = 1e-7 if static else 5e-3  # a pass is in single precision
            for ours, theirs in zip(*map(jax.tree.leaves, (found, expected)), strict=True):
                assert isinstance(ours, np.ndarray) and isinstance(theirs, jax.Array)
                assert ours.dtype == theirs.dtype
                # Far in the upper tail, one rounding of a probability moves a response visibly.
                is_apart = ~np.isclose(ours, theirs, rtol=error, atol=error)
                assert is_apart.mean() <= (0 if static else 1e-4)
            names.add(function.__name__)
            return found

        return call

    for module in (sweeper, observation):
        monkeypatch.setattr(module, "runner", both_ways)
    return names


@pytest.mark.slow(but=["model0-data0-steps0"])
@pytest.mark.parametrize(
    ("model", "data", "steps"),
    [
        (FA(2, tails="student"), GAPPY, {"regress"}),
        (FA(2, ordinal=["y0", "y1", "y3", "y4"]), ITEMS, {"_pass"}),
        pytest.param(FA(factors=SCALES), GAPPY, {"regress"}, marks=LONG),
        pytest.param(FA(factors=SCALES, priors=LEANING), ROWS, set(), marks=LONG),
        pytest.param(FA(2, priors=Priors(loadings=dist.Normal(0.5, 1.0))), ROWS, set(), marks=LONG),
        pytest.param(
            lt.PPCA(2, priors=Priors(noise_sds=dist.LogNormal())), ROWS, set(), marks=LONG
        ),
        pytest.param(FA(5), factor_data(150, 3_000, 5).rows, set(), marks=LONG),
        pytest.param(FA(10), factor_data(2_000, 150, 10).rows, set(), marks=LONG),
        pytest.param(FA(1, ordinal=True), answers(20_000, [2] * 10, q=1), {"_pass"}, marks=LONG),
        pytest.param(
            FA(2, ordinal=True), answers(9_001, [5] * 20, gaps=0.1), {"_pass"}, marks=LONG
        ),
    ],
)
def test_numpy_and_jax_take_the_same_steps(model, data, steps, compared):
    model.fit_mcmc(data, "gibbs", num_chains=2, num_samples=10, num_warmup=10, thin=1)
    assert compared == {"run_sweeps", *steps}


@LONG
def test_numpy_and_jax_take_the_same_pass_where_groups_share_thresholds(compared):
    model = FA(
        syntax="f =~ y0 + y1 + y2 + y3 + y4",
        ordinal=["y0", "y1", "y3", "y4"],
        group="site",
        equal=["thresholds", "loadings"],
    )
    rows = answers(400, [3, 4, 0, 3, 5], q=1, gaps=0.1).assign(site=np.arange(400) % 3 // 2)
    model.fit_mcmc(rows, num_chains=2, num_samples=10, num_warmup=10, thin=1)
    assert compared == {"_pass"}


@pytest.mark.slow(but=["model1", "model3"])
@pytest.mark.parametrize(
    "model",
    [
        FA(2, priors=Priors(loadings=PooledLoadings(np.linspace(0.5, 2, 6)), units="absolute")),
        lt.PPCA(2, priors=Priors(noise_sds=dist.HalfCauchy(2.0), mean=dist.StudentT(4.0))),
        FA(2, priors=Priors(loadings=dist.Laplace(0.2), noise_variances=dist.Gamma(3.0, 2.0))),
        FA(factors=SCALES, priors=Priors(cross_loadings=dist.Normal(), factor_correlations=3.0)),
    ],
)
@double_precision()
def test_the_search_climbs_the_numpyro_models_prior(model):
    target = target_of(model._stated.problem(ROWS))
    target.__dict__["_anchors"] = None
    prior, rng = target.prior, np.random.default_rng(0)
    points = [scattered(target.rough[0], target.structure, rng, 0.3) for _ in range(2)]
    points = [at._replace(mean=rng.normal(size=6), noise=at.noise + 0.1) for at in points]

    def by_numpyro(at):
        scaled = target._in_prior_units(at)
        values = target._start(scaled).values
        if "cross_loadings" in values:
            values["cross_loadings"] = scaled.loadings[~target.structure.free]
        whole, sites = log_density(target.model(), (), {}, values)
        roots = values.get("noise_variances_sqrt", np.ones(1))
        return whole - sites["x"]["fn"].log_prob(sites["x"]["value"]) - np.log(roots).sum()

    (first, slope), (second, _) = map(prior.height_and_slope, points)
    assert_allclose(first - second, by_numpyro(points[0]) - by_numpyro(points[1]), rtol=1e-9)
    for name in ("mean", "loadings", "noise", "root"):
        value = getattr(points[0], name)
        step = 1e-6 * rng.normal(size=value.shape) * (prior.free if name == "loadings" else 1)
        up, down = (points[0]._replace(**{name: value + way * step}) for way in (1, -1))
        change = prior.height_and_slope(up)[0] - prior.height_and_slope(down)[0]
        assert_allclose(change / 2, (getattr(slope, name) * step).sum(), rtol=1e-5, atol=1e-13)


@pytest.mark.slow
def test_branched_chains_have_the_law_of_whole_ones_and_their_runs_are_independent(monkeypatch):
    model = FA(factors=SCALES)
    branched = model.fit_mcmc(ROWS, num_samples=1_003)
    monkeypatch.setattr(sweeper.Sweeper, "most_in_step", 1)
    whole = model.fit_mcmc(ROWS, num_samples=500, seed=1)
    assert "branched into 10 runs" in repr(branched) and "branched" not in repr(whole)
    assert dict(branched.draws["mean"].sizes) == {"chain": 4, "draw": 1_003, "column": 6}
    dense.assert_same_law(dense.invariants(branched.draws), dense.invariants(whole.draws))
    noise = branched.draws["noise_variances"].to_numpy()
    runs = ((noise - noise.mean((0, 1))) / noise.std((0, 1)))[:, :909].reshape(4, 9, 101, 6)
    assert abs(np.mean(runs[:, 1:] * runs[:, :-1])) < 0.05
