"""`extend` runs the same chains on, in memory and from a file."""

import pickle
import re
from dataclasses import replace
from functools import partial

import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import latentia as lt
from latentia.inference.convergence import rhat_and_ess
from latentia.models import PooledLoadings
from latentia.results.result import with_scaling
from latentia.results.stored_priors import as_plain, from_plain
from tests.results.kinds import FOLDER

pytestmark = pytest.mark.filterwarnings("ignore::latentia.LatentiaWarning")
ROWS = lt.load_example("holzinger_swineford").iloc[::2, :6].reset_index(drop=True)
GAPPY = ROWS.mask(np.random.default_rng(0).random(ROWS.shape) < 0.08)
SITES = GAPPY.assign(site=np.resize(["south", "north"], len(ROWS)))
ITEMS = SITES.assign(
    x1=(GAPPY["x1"] // 2).clip(1, 3), x4=pd.cut(GAPPY["x4"], [-1, 2.5, 3.5, 9], labels=[*"lmh"])
)
MATRIX = lt.Moments.from_data(ROWS)
COUNTS = 1 + np.arange(len(ROWS)) % 3
IRIS = lt.load_example("iris")
TWO = lt.FactorAnalysis(2)
PATTERN = lt.FactorAnalysis(factors={"a": ["x1", "x2", "x3"], "b": ["x4", "x5", "x6"]})
PATHS = lt.FactorAnalysis(syntax="a =~ x1 + x2 + x3; b =~ x4 + x5 + x6; b ~ a", scale_by="variance")
STATED = lt.FactorPriors(noise_variances=dist.InverseGamma(2.0, 1.0), units="absolute")
SHORT = {"num_chains": 2, "num_samples": 40}

QUICK = {
    "exploratory": (replace(TWO, rotation="oblimin"), ROWS, {}),
    "matrix": (TWO, MATRIX, {}),
    "priors": (replace(TWO, priors=STATED.scaled_to(ROWS)), ROWS, {}),
    "paths": (PATHS, ROWS, {}),
    "diagonal": (lt.DiagonalGaussian(), ROWS, {}),
    "full": (lt.FullGaussian(), GAPPY, {"weights": COUNTS}),
    "full_of_a_matrix": (lt.FullGaussian(), MATRIX, {}),
    "clusters": (
        lt.GaussianMixture(3, priors=lt.MixturePriors(weights=2).scaled_to(IRIS)),
        IRIS,
        {"seed": 5},
    ),
    "spheres": (lt.SphericalMixture(2, shared_variance=True), IRIS, {"weights": COUNTS[1:]}),
}
SLOW = {
    "factor_clusters": (lt.GaussianMixture(2, covariance="factor", n_factors=1), IRIS, {}),
    "student_clusters": (lt.GaussianMixture(2, tails="student", shared=True), IRIS, {}),
    "clusters_by_nuts": (
        lt.SphericalMixture(2, priors=lt.MixturePriors(sds=dist.HalfNormal(1.0))),
        IRIS,
        {},
    ),
    "isotropic": (lt.PPCA(2), GAPPY, {}),
    "student": (replace(TWO, tails="student"), GAPPY, {"weights": COUNTS}),
    "student_with_given_df": (replace(PATHS, tails="student", tail_df=5.0), ROWS, {}),
    "pattern": (PATTERN, GAPPY, {}),
    "pattern_by_hmc": (PATTERN, ROWS, {"sampler": "hmc"}),
    "groups": (replace(PATHS, group="site", equal=["loadings"]), SITES, {"weights": COUNTS}),
    "items": (replace(PATTERN, ordinal=["x1", "x4"]), ITEMS, {}),
    "items_in_groups": (
        replace(PATHS, ordinal=["x1", "x4"], group="site", equal=["thresholds", "loadings"]),
        ITEMS,
        {},
    ),
    "nuts": (TWO, ROWS, {"sampler": "nuts"}),
    "isotropic_by_nuts": (lt.PPCA(1), ROWS, {"sampler": "nuts", "thin": 2}),
    "paths_by_nuts": (PATHS, ROWS, {"target_accept": 0.95}),
}
CASES = QUICK | SLOW
NAMES = [*QUICK, *(pytest.param(name, marks=pytest.mark.long) for name in SLOW)]


def unaligned(post):
    """Draws (chain, draw, k) of what no rotation or relabelling changes."""
    draws = post.draws
    if "weights" in draws:
        return np.sort(draws["weights"].to_numpy(), axis=-1)
    kept = draws["noise_variances" if "noise_variances" in draws else "covariance"].to_numpy()
    kept = kept.reshape(*kept.shape[:2], -1)
    return np.concatenate([kept, draws["mean"].to_numpy().reshape(*kept.shape[:2], -1)], axis=-1)


def reloaded(post, data, folder, **options):
    post.save(folder / "fit.nc")
    return lt.load(folder / "fit.nc", rows=None if data is MATRIX else data, **options)


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_the_chains_go_on_alike_in_memory_and_from_a_file(name, tmp_path):
    model, data, options = CASES[name]
    post = model.fit_mcmc(data, **SHORT, **options)
    before = post.draws.copy(deep=True)
    longer = post.extend(25)
    assert post.draws.identical(before)
    assert type(longer) is type(post) and longer.draws.sizes["draw"] == 65
    assert (longer.sampler, longer.priors) == (post.sampler, post.priors)
    assert repr(longer).splitlines()[0] == repr(post).splitlines()[0] and "65 draws" in repr(longer)
    assert list(longer.summary().index) == list(post.summary().index)
    assert_allclose(unaligned(longer)[:, :40], unaligned(post), rtol=1e-12)

    loaded = reloaded(post, data, tmp_path, weights=options.get("weights"))
    with xr.open_datatree(tmp_path / "fit.nc") as tree:
        assert not {len(ROWS), len(IRIS)} & set(tree["latentia"].sizes.values())
    assert loaded.extend(25).draws.identical(longer.draws)
    longer.save(tmp_path / "whole.nc", rows=True)
    longest = lt.load(tmp_path / "whole.nc").extend(25)
    assert longest.draws.identical(longer.extend(25).draws)
    assert longest.findings == longer.extend(25).findings


@pytest.mark.long
@pytest.mark.parametrize("name", CASES)
def test_short_stretches_end_to_end_are_draws_from_the_same_posterior(name):
    """Chains that lost their tuning or reused their random numbers would not be."""
    model, data, options = CASES[name]
    post = model.fit_mcmc(data, num_samples=250, **options)
    longer = post
    for _ in range(4):
        longer = longer.extend(25)
    first, later = unaligned(post), unaligned(longer)[:, 250:]
    varies = np.ptp(first, axis=(0, 1)) > 1e-9
    scores = ((later - first.mean(axis=(0, 1))) / first.std(axis=(0, 1)).clip(1e-9))[..., varies]
    error = np.sqrt(3.5 / rhat_and_ess(first[..., varies])[1])
    assert (np.abs(scores.mean(axis=(0, 1))) < 4.5 * error).all()
    assert 0.5 < np.mean(scores[:, ::25] ** 2) < 2
    stretches = scores.reshape(4, 4, 25, -1)[:, :, 5:]
    assert abs(np.mean(stretches[:, 1:] * stretches[:, :-1])) < 0.3


@pytest.mark.long
@pytest.mark.parametrize("model", [lt.FullGaussian(), lt.GaussianMixture(2)])
def test_each_chain_goes_on_from_its_own_last_draw(model):
    """Chains that began anew would have no correlation with it, give or take 0.13."""
    rows = ROWS[["x4", "x5"]].assign(x5=ROWS["x5"][:30])
    draws = model.fit_mcmc(rows, num_chains=60, num_samples=1, thin=1).extend(1).draws
    means = (
        (draws["weights"] * draws["means"]).sum("cluster") if "means" in draws else draws["mean"]
    )
    last, first = means.sel(column="x5").to_numpy().T
    assert np.corrcoef(last, first)[0, 1] > 0.45


def test_new_draws_follow_the_seed_and_share_no_random_numbers():
    """A full Gaussian's draws are a function of their random numbers alone."""
    post = lt.FullGaussian().fit_mcmc(ROWS, **SHORT)
    means = [x.draws["mean"][..., 0] for x in (post.extend(40).extend(40), post.extend(40, seed=1))]
    assert len(np.unique(means[0])) == 240 and len(np.intersect1d(*means)) == 80


def test_nuts_keeps_its_tuning_and_compiles_nothing_more(compilations):
    post = lt.DiagonalGaussian().fit_mcmc(ROWS[["x1", "x2"]], "nuts", num_warmup=100, **SHORT)
    compilations.clear()
    steps = post.extend(20).to_arviz()["sample_stats"]["step_size"].to_numpy()
    assert steps.shape == (2, 60) and (steps == steps[:, :1]).all() and not compilations


@pytest.mark.slow
@pytest.mark.parametrize(
    "turn",
    [
        lambda post: post.rotate("geomin", delta=0.1),
        lambda post: post.rotate("target", target=np.where(np.eye(2).repeat(3, 0), np.nan, 0)),
        lambda post: post.rotate("promax").rotate("none"),
    ],
)
def test_the_last_rotation_holds_for_all_the_draws(turn, tmp_path):
    post = TWO.fit_mcmc(ROWS, **SHORT)
    found, expected = reloaded(turn(post), ROWS, tmp_path).extend(30), turn(post.extend(30))
    assert found.rotation == expected.rotation == found.extend(10).rotation
    assert set(found.draws) == set(expected.draws)
    assert_allclose(found.draws["loadings"], expected.draws["loadings"], atol=0.01)


def test_axes_that_the_prior_fixed_stay_fixed_or_stay_left():
    prior = dist.Normal(0.6 * np.eye(2).repeat(3, 0), 0.2)
    post = replace(TWO, priors=lt.FactorPriors(loadings=prior)).fit_mcmc(ROWS, **SHORT)
    for each in post, post.rotate("quartimax"):
        longer = each.extend(30)
        said = [[x for x in fit.findings if x.area == "identification"] for fit in (each, longer)]
        assert longer.rotation == each.rotation and said[0] == said[1] != []
    assert_array_equal(post.extend(30).draws["loadings"][:, :40], post.draws["loadings"])


@pytest.mark.slow
@pytest.mark.parametrize("count", [4, 30])
def test_the_advice_to_draw_more_is_enough(count):
    post = lt.FactorAnalysis(1).fit_mcmc(ROWS.iloc[:, 3:], num_samples=count, thin=1)
    (more,) = set(re.findall(r"post\.extend\((\d+)\)", " ".join(post.diagnose().reasons)))
    longer = post.extend(int(more))
    assert not post.converged and longer.converged and "extend" not in repr(longer)


@pytest.mark.slow
def test_a_default_run_that_would_fail_for_its_length_alone_goes_on_further_apart():
    """A column that half the rows lack makes a full Gaussian's chain slow."""
    rows = ROWS[["x4", "x5"]].assign(x5=ROWS["x5"][:70])
    fit = partial(lt.FullGaussian().fit_mcmc, rows, num_chains=1)
    asked, default = fit(num_samples=1000), fit()
    assert not asked.converged and default.converged and default.draws.sizes["draw"] == 1000
    spacing = int(re.search(r"one every (\d+)", repr(default))[1])
    kept = np.isin(asked.draws["mean"][0, :, 0], default.draws["mean"][0, :, 0])
    assert set(np.diff(np.flatnonzero(kept))) == {spacing} and kept[-1]


@pytest.mark.slow
def test_a_fit_of_scaled_columns_still_takes_rows_in_their_own_units(tmp_path):
    scaled = TWO.fit_mcmc((ROWS - 1) / 2, **SHORT)
    post = with_scaling(scaled, dict.fromkeys(ROWS, (1.0, 2.0)))
    found = reloaded(post, ROWS, tmp_path).extend(10).transform(ROWS)
    assert_allclose(found, scaled.extend(10).transform((ROWS - 1) / 2))


def test_a_pickled_posterior_goes_on():
    post = lt.FullGaussian().fit_mcmc(ROWS, **SHORT)
    assert pickle.loads(pickle.dumps(post)).extend(5).draws.identical(post.extend(5).draws)


@pytest.mark.slow
@pytest.mark.parametrize(
    "make",
    [
        lambda: dist.Normal(np.arange(2.0), 3.0),
        lambda: dist.StudentT(4.0, 1.0, 2.0).expand((3, 2)).to_event(2),
        lambda: dist.LogNormal(0.5, 2.0),
        lambda: dist.Uniform(0.1, 3.0),
        lambda: dist.TruncatedNormal(1.0, 2.0, low=0.0),
        lambda: dist.TruncatedCauchy(1.0, 2.0, low=0.0, high=4.0),
        lambda: dist.MultivariateNormal(np.zeros(2), np.array([[2.0, 1.0], [1.0, 2.0]])),
        lambda: dist.LKJ(2, 3.0),
        lambda: PooledLoadings(0.7, (3, 2)),
    ],
)
def test_a_prior_comes_back_from_plain_data_with_the_same_density(make):
    prior = make()
    again = from_plain(as_plain(lt.FactorPriors(loadings=prior))).loadings
    at = np.array([[1, 0.3], [0.3, 1]]) if type(prior) is dist.LKJ else np.full(prior.shape(), 0.7)
    assert type(again) is type(prior)
    assert_allclose(again.log_prob(at), prior.log_prob(at), rtol=1e-6)


def test_a_file_can_name_nothing_but_a_distribution():
    with pytest.raises(lt.DataError, match="no distribution kl_divergence"):
        from_plain({"class": "kl_divergence", "arguments": {}})


class Exponential(dist.Exponential):
    """A user's own, under a name that NumPyro has too."""


@pytest.mark.long
def test_a_prior_that_no_file_can_hold_is_asked_for(tmp_path):
    model = replace(TWO, priors=lt.FactorPriors(noise_variances=Exponential(2.0)))
    post = model.fit_mcmc(ROWS, **SHORT)
    loaded = reloaded(post, ROWS, tmp_path)
    with pytest.raises(ValueError, match=r"priors=model\.priors"):
        loaded.extend(10)
    with pytest.raises(ValueError, match="not the priors of the earlier draws"):
        loaded.extend(10, priors=lt.FactorPriors(noise_variances=Exponential(3.0)))
    with pytest.raises(TypeError, match="FactorPriors"):
        loaded.extend(10, priors=lt.MixturePriors())
    with pytest.raises(ValueError, match="Leave priors out"):
        post.extend(10, priors=model.priors)
    again = loaded.extend(10, priors=model.priors).extend(10)
    assert again.draws.identical(post.extend(10).extend(10).draws)


@pytest.mark.slow
def test_what_cannot_go_on_says_why_and_what_to_do(tmp_path):
    post = TWO.fit_mcmc(ROWS, **SHORT)
    for count in (0, 2.5, True, None):
        with pytest.raises((ValueError, TypeError), match="num_samples"):
            post.extend(count)
    with pytest.raises(lt.DataError, match="GiB of memory"):
        post.extend(10**12)
    with pytest.raises(lt.DataError, match=r"extend needs the rows.*lt\.load\(path, rows=X\)"):
        reloaded(post, None, tmp_path).extend(10)
    with pytest.raises(ValueError, match=r"fit_svi.*Use fit_mcmc"):
        lt.load(FOLDER / "format3" / "mixture_svi.nc").extend(10)
    own = TWO.from_draws({name: x.to_numpy() for name, x in post.draws.items()}, ROWS)
    old = [lt.load(FOLDER / f"format{number}" / "factor_mcmc.nc") for number in (1, 2)]
    for each in own, *old:
        with pytest.raises(ValueError, match="does not hold the state of its chains"):
            each.extend(10)
        assert "extend" not in repr(each.rotate("quartimax"))


@pytest.mark.slow(but=["clusters", "items_in_groups", "paths"])
@pytest.mark.parametrize("path", sorted((FOLDER / "chains3").glob("*.nc")), ids=lambda x: x.stem)
def test_chains_that_format_3_saved_run_on(path):
    """A sampler's state is part of the file format, so these files are never replaced."""
    _, rows, options = CASES[path.stem]
    saved = lt.load(path, rows=rows, weights=options.get("weights"))
    longer = saved.extend(10)
    assert longer.draws.sizes["draw"] == 20
    name = "means" if path.stem == "clusters" else "noise_variances"
    earlier, later = (np.sort(own, axis=2) for own in np.split(longer.draws[name].values, 2, 1))
    assert_allclose(earlier, np.sort(saved.draws[name].values, axis=2))
    assert np.abs((later - earlier).mean((0, 1)) / earlier.std((0, 1))).mean() < 1
