"""Priors from `scaled_to` follow their columns by name."""

import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpyro import handlers

import latentia as lt
from latentia.models import factor_model, mixture_model

rng = np.random.default_rng(5)
UNITS = {"km": 0.01, "m": 1.0, "cm": 100.0, "mm": 1e4}
TABLE = pd.DataFrame(rng.normal(size=(80, 1)) + rng.normal(size=(80, 4)) + 3, columns=list(UNITS))
TABLE *= list(UNITS.values())
SHUFFLED = TABLE[["mm", "km", "cm", "m"]]
WIDER = SHUFFLED.assign(unused=rng.normal(size=80) * 1e7)

MODELS = {
    "exploratory": lambda table: lt.FactorAnalysis(1, priors=lt.FactorPriors().scaled_to(table)),
    "paths": lambda table: lt.FactorAnalysis(
        syntax="f =~ km + m + cm + mm; km ~~ m", priors=lt.FactorPriors().scaled_to(table)
    ),
    "spheres": lambda table: lt.SphericalMixture(2, priors=lt.MixturePriors().scaled_to(table)),
    "diagonal": lambda table: lt.GaussianMixture(
        2, covariance="diagonal", priors=lt.MixturePriors().scaled_to(table)
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("kind", MODELS)
def test_the_prior_is_the_same_whatever_the_order_that_it_was_scaled_in(kind):
    expected = MODELS[kind](TABLE).prior_predictive_check(TABLE, 5)
    pd.testing.assert_frame_equal(MODELS[kind](WIDER).prior_predictive_check(TABLE, 5), expected)


@pytest.mark.parametrize("kind", MODELS)
def test_a_column_that_the_priors_were_not_scaled_to_is_refused(kind):
    with pytest.raises(lt.DataError, match="no column 'cm'"):
        MODELS[kind](TABLE.rename(columns={"cm": "inch"})).fit_mcmc(TABLE)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "priors", "site", "x"),
    [
        (factor_model, lt.FactorPriors, "mean", SHUFFLED),
        (factor_model, lt.FactorPriors, "mean", lt.Moments.from_data(SHUFFLED)),
        (mixture_model, lt.MixturePriors, "means", SHUFFLED),
    ],
)
def test_numpyro_models_read_the_names_of_their_table(model, priors, site, x):
    sites = handlers.trace(handlers.seed(model, 0)).get_trace(
        x, 1, priors=priors().scaled_to(TABLE)
    )
    np.testing.assert_allclose(np.ravel(sites[site]["fn"].mean), SHUFFLED.mean(), rtol=1e-6)


def test_arrays_are_matched_by_position_and_must_be_as_wide():
    model = MODELS["exploratory"](TABLE.to_numpy())
    expected = MODELS["exploratory"](TABLE).prior_predictive_check(TABLE, 5)
    pd.testing.assert_frame_equal(model.prior_predictive_check(TABLE, 5), expected)
    with pytest.raises(lt.DataError, match="scaled to 4 columns, not 3"):
        model.fit_mcmc(TABLE.to_numpy()[:, 1:])


def test_a_prior_that_is_stated_by_position_is_not_reordered_in_silence():
    stated = lt.FactorPriors(mean=dist.Normal(TABLE.mean().to_numpy(), 1.0), units="absolute")
    with pytest.raises(lt.DataError, match="prior on mean is stated by position"):
        lt.FactorAnalysis(1, priors=stated.scaled_to(TABLE)).fit_mcmc(SHUFFLED)


@pytest.mark.slow
def test_the_codes_of_ordinal_items_set_no_scale(answers):
    items = ["y0", "y1", "y2", "y3"]

    for rows in (answers[items], 1_000 * answers[items] + 7):
        model = lt.FactorAnalysis(1, ordinal=True, priors=lt.FactorPriors().scaled_to(rows))
        shares = model._prior_fit(model._used_columns(rows, "", None), 200, 0).uniquenesses
        assert shares.between(0.5, 0.95).all()
