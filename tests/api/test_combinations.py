"""Every structure, with every kind of row, with and without groups, by every engine and method.

Each cell answers, or gives one of the refusals that the manual lists.
"""

from itertools import product
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import latentia as lt
from latentia.models.factor.refusals import REFUSALS

pytestmark = pytest.mark.filterwarnings("ignore::latentia.LatentiaWarning")
COLUMNS = ["a", "b", "c", "d", "e"]
STRUCTURES = {
    "exploratory": (lt.FactorAnalysis, {"n_factors": 1}),
    "isotropic": (lt.PPCA, {"n_factors": 1}),
    "residual": (lt.FactorAnalysis, {"n_factors": 1, "predictors": ["age", "arm"]}),
    "pattern": (lt.FactorAnalysis, {"factors": {"f": COLUMNS}}),
    "paths": (lt.FactorAnalysis, {"syntax": "f =~ a + b + c + d + e; d ~~ e"}),
    "predictors": (lt.FactorAnalysis, {"syntax": "f =~ a + b + c + d; f ~ age + arm; e ~ f + d"}),
    "regressions": (lt.FactorAnalysis, {"syntax": "a + b ~ age + arm; c + d + e ~ a + b"}),
}
ROWS = {
    "normal": {},
    "gaps": {},  # and counts
    "student": {"tails": "student"},
    "items": {"ordinal": ["a", "b", "c"]},
}
ENGINES = {
    "fit_ml": {},
    "fit_wls": {},
    "fit_mcmc": {"num_chains": 2, "num_samples": 50, "num_warmup": 30, "thin": 1},
    "fit_svi": {"num_samples": 100, "max_steps": 100},
}
REFUSED = {str(refusal.error()) for refusal in REFUSALS.values()}


def table(kind):
    rng, n = np.random.default_rng(0), 160
    rows = 0.8 * rng.normal(size=(n, 1)) + 0.6 * rng.normal(size=(n, 5))
    if kind == "student":
        rows /= np.sqrt(rng.gamma(3, 1 / 3, (n, 1)))
    if kind == "items":
        rows[:, :3] = np.digitize(rows[:, :3], [-0.5, 0.5])
    if kind != "normal":
        rows[:, 1:][rng.random((n, 4)) < 0.06] = np.nan
    predictors = {"age": rng.normal(40, 9, n), "arm": rng.choice(["drug", "diet", "none"], n)}
    return pd.DataFrame(rows, columns=COLUMNS).assign(**predictors, site=["north", "south"] * 80)


def by_row(values, X):
    assert len(values) == len(X)
    assert np.isfinite(pd.DataFrame(values).select_dtypes("number")).all(axis=None)


def finite(values):
    assert np.isfinite(np.asarray(values, float)).all()
    # A table for each factor is empty if there are none.
    assert np.size(values) or min(np.shape(values)) == 0 < np.ndim(values) - 1


def saved(fit, X, folder, weights):
    fit.save(folder / "fit.nc")
    loaded = lt.load(folder / "fit.nc")
    assert loaded.parameter_table().equals(fit.parameter_table())
    assert loaded.impute(X).equals(fit.impute(X))
    assert not fit.n_factors or loaded.transform(X).equals(fit.transform(X))
    assert repr(lt.load(folder / "fit.nc", rows=X, weights=weights)) == repr(fit)


ESTIMATES = (
    *("loadings", "standardized_loadings", "noise_variances", "uniquenesses", "communalities"),
    *("mean", "covariance", "factor_correlations", "variance_explained", "residual_correlations"),
    "coefficients",
)
BY_ROW = (
    "score_samples",
    "impute",
    "impute_sd",
    "transform",
    "reconstruction_error",
    "tail_weights",
    "predict",
)
OF_ALL = {
    **{name: lambda fit, X, name=name: finite(getattr(fit, name)) for name in ESTIMATES},
    **{name: lambda fit, X, name=name: by_row(getattr(fit, name)(X), X) for name in BY_ROW},
    "bartlett": lambda fit, X: by_row(fit.transform(X, "bartlett"), X),
    "latent": lambda fit, X: finite(fit.latent(X).covariance),
    "impute_draws": lambda fit, X: by_row(fit.impute_draws(X, 1)[0], X),
    "sample": lambda fit, X: by_row(fit.sample(len(X)), X),
    "summary": lambda fit, X: (fit.summary(), repr(fit), fit._repr_html_()),
    "rotate": lambda fit, X: finite(fit.rotate("quartimax").loadings),
    "reliability": lambda fit, X: fit.reliability(),
    "validity": lambda fit, X: finite(fit.validity().summary()),
    "loading_table": lambda fit, X: fit.loading_table(),
    "parameter_table": lambda fit, X: finite(fit.parameter_table()[["estimate", "standardized"]]),
    "fit_indices": lambda fit, X: fit.fit_indices,
    "thresholds": lambda fit, X: (finite(fit.thresholds), fit.categories),
    "item_parameters": lambda fit, X: finite(fit.item_parameters()),
}
OF_ESTIMATES = {
    "criteria": lambda fit, X: finite([fit.log_likelihood, fit.aic, fit.bic, fit.bic_with_means]),
    "standard_errors": lambda fit, X: finite(fit.standard_errors["loadings"]),
    "modification_indices": lambda fit, X: fit.modification_indices(),
}
OF_POSTERIORS = {
    "interval": lambda fit, X: [finite(fit.interval(name)) for name in ESTIMATES[:7]],
    "diagnose": lambda fit, X: fit.diagnose().verdicts,
    "loo": lambda fit, X: finite(fit.loo().elpd),
    "predictive_check": lambda fit, X: finite(fit.predictive_check(5)["p_value"]),
    "extend": lambda fit, X: finite(fit.extend(10).loadings),
    "ppp": lambda fit, X: finite(fit.predictive_check(2).ppp),
    "to_arviz": lambda fit, X: fit.to_arviz(log_likelihood=True, posterior_predictive=True),
    "log_prior": lambda fit, X: finite(fit.to_arviz(log_prior=True)["log_prior"].to_dataarray()),
    "latent_draws": lambda fit, X: finite(fit.latent_draws(X, 2)),
    "portfolio_risk": lambda fit, X: finite(fit.portfolio_risk(np.ones(5))),
}


def faults_in(calls):
    faults = {}
    for name, call in calls.items():
        try:
            call()
        except Exception as error:
            if not isinstance(error, ValueError) or str(error) not in REFUSED:
                faults[name] = repr(error)
    return faults


def cells():
    for structure, kind, grouped, engine in product(STRUCTURES, ROWS, (False, True), ENGINES):
        # PPCA has no such arguments: its one noise variance needs the columns' common unit.
        if structure == "isotropic" and (grouped or kind == "items" or engine == "fit_wls"):
            continue
        # Its samplers meet each kind of row in test_residual_factors.py.
        is_sampled = (kind, grouped, engine) == ("gaps", False, "fit_mcmc")
        if structure == "residual" and engine not in ("fit_ml", "fit_wls") and not is_sampled:
            continue
        name = "-".join([structure, kind, *["groups"] * grouped, engine])
        marks = pytest.mark.long if engine in ("fit_mcmc", "fit_svi") else ()
        yield pytest.param(structure, kind, grouped, engine, id=name, marks=marks)


@pytest.mark.slow(
    but=["residual-student-fit_ml", "residual-items-groups-fit_wls", "pattern-items-fit_ml"]
)
@pytest.mark.parametrize(("structure", "kind", "grouped", "engine"), list(cells()))
def test_each_cell_answers_or_is_refused_by_name(structure, kind, grouped, engine, tmp_path):
    family, options = STRUCTURES[structure]
    predictors = ["age", "arm"] * ("age" in str(options))
    X = table(kind)[COLUMNS + predictors + ["site"] * grouped]
    if grouped:
        shared = ["thresholds"] * (kind == "items") + ["loadings", "intercepts"]
        options = options | {"group": "site", "equal": shared}
    weights = 1 + np.arange(len(X)) % 3 if kind == "gaps" else None
    try:
        model = family(**options, **ROWS[kind])
        fit = getattr(model, engine)(X, weights=weights, **ENGINES[engine])
    except ValueError as error:
        assert str(error) in REFUSED
        has_no_groups = grouped and "n_factors" in options
        assert has_no_groups or (engine == "fit_wls" and kind != "items")
        return
    is_posterior = engine in ("fit_mcmc", "fit_svi")
    methods = OF_ALL | (OF_POSTERIORS if is_posterior else OF_ESTIMATES)
    calls = {name: lambda method=method: method(fit, X) for name, method in methods.items()}
    calls["save"] = lambda: saved(fit, X, tmp_path, weights)
    if engine == "fit_mcmc":
        calls["report"] = lambda: fit.report(tmp_path / "report.html")
        calls["prior_predictive_check"] = lambda: model.prior_predictive_check(X, 5)
    elif not is_posterior:
        method = engine.removeprefix("fit_")
        calls["cross_validate"] = lambda: finite(model.cross_validate(X, method, folds=2).elpd)
    faults = faults_in(calls)
    plt.close("all")
    assert not faults, "\n".join(f"{name}: {fault}" for name, fault in faults.items())


def test_the_manual_lists_every_refusal():
    page = (Path(__file__).parents[2] / "docs" / "limits.md").read_text("utf-8")
    listed = page.partition("| Request | Why it has no answer | Way out |\n|---|---|---|\n")[2]
    rows = [f"| {a} | {b[0].upper()}{b[1:]} | {c} |" for a, b, c in REFUSALS.values()]
    assert listed.partition("\n\n")[0] == "\n".join(rows)
