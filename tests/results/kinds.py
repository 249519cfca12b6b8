"""One small result of each kind, and what it answers.

`python -m tests.results.kinds` adds a fixture for each kind that the current format lacks. It never
replaces one: they stand for the files that users already have.
"""

import json
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

import latentia as lt
from latentia.results.storage import FORMAT_VERSION

FOLDER = Path(__file__).parent
ROWS = lt.load_example("holzinger_swineford").iloc[::5, :6]
GAPPY = ROWS.mask(np.random.default_rng(0).random(ROWS.shape) < 0.1)
NEW_ROWS = lt.load_example("holzinger_swineford").iloc[1:4, :6]

_FA, _MIXTURE = lt.FactorAnalysis(2, "oblimin"), lt.SphericalMixture(2)
_CFA = lt.FactorAnalysis(factors={"visual": ["x1", "x2", "x3"], "verbal": ["x4", "x5", "x6"]})
_SHORT = {"num_chains": 2, "num_samples": 20, "thin": 1}
_STUDENT, _COUNTS = lt.FactorAnalysis(2, tails="student"), 1 + np.arange(len(ROWS)) % 3
_PATHS = lt.FactorAnalysis(
    syntax="a =~ x1 + x2 + x3; b =~ x4 + x5 + x6; b ~ a; x3 ~~ x5", scale_by="variance"
)
_GROUPED = lt.FactorAnalysis(factors=_CFA.factors, group="half", equal=["loadings", "intercepts"])
_ITEMS, _LINKED = ["x1", "x2", "x4"], "a =~ x1 + x2 + x3; b =~ x4 + x5 + x6; x1 ~~ x4"
_SERIES = lt.DynamicFactorAnalysis(2, noise_lags=1, rotation="oblimin")
KINDS = {
    "factor_given": lambda: lt.FactorAnalysis(1).with_parameters(ROWS.std().to_frame(), 0.5, 3.0),
    "factor_ml": lambda: _FA.fit_ml(GAPPY),
    "factor_ml_of_a_matrix": lambda: _FA.fit_ml(
        lt.Moments.from_covariance(ROWS.cov(), len(ROWS), mean=ROWS.mean())
    ),
    "factor_mcmc": lambda: _FA.fit_mcmc(ROWS, **_SHORT),
    "confirmatory_ml": lambda: _CFA.fit_ml(ROWS),
    "ppca_ml": lambda: lt.PPCA(2).fit_ml(ROWS),
    "gaussian_ml": lambda: lt.FullGaussian().fit_ml(ROWS),
    "gaussian_mcmc": lambda: lt.FullGaussian().fit_mcmc(ROWS, **_SHORT),
    "mixture_given": lambda: _MIXTURE.with_parameters(
        weights=[0.3, 0.7], means=ROWS[:2], variances=2.0
    ),
    "mixture_ml": lambda: _MIXTURE.fit_ml(GAPPY),
    "mixture_projection": lambda: _MIXTURE.fit_projection(ROWS),
    "mixture_mcmc": lambda: _MIXTURE.fit_mcmc(ROWS, **_SHORT),
    "mixture_svi": lambda: _MIXTURE.fit_svi(ROWS, num_samples=20, max_steps=50),
    "pca": lambda: lt.PCA(2, scale=True, whiten=True).fit(ROWS),
    "kernel_pca": lambda: lt.KernelPCA(2).fit(ROWS),
    "kernel_pca_cholesky": lambda: lt.KernelPCA(2, rank=10).fit(ROWS),
    "spectral": lambda: lt.SpectralClustering(2).fit(ROWS),
    "adequacy": lambda: lt.adequacy(ROWS),
    "reliability": lambda: lt.reliability(GAPPY, reverse=["x2"]),
    "scale_scores": lambda: lt.scale_scores(GAPPY, {"verbal": ["x4", "-x5", "x6"]}, (0, 10)),
    "posterior_that_passed": lambda: lt.PPCA(1).fit_mcmc(
        ROWS.iloc[:, 3:], num_chains=2, num_samples=400
    ),
    "posterior_unidentified": lambda: lt.FactorAnalysis(4).fit_mcmc(ROWS, **_SHORT),
    "posterior_with_a_poor_fit": lambda: lt.DiagonalGaussian().fit_mcmc(
        ROWS, num_chains=1, num_samples=700
    ),
    "posterior_with_a_spare_factor": lambda: lt.FactorAnalysis(3).fit_mcmc(ROWS, **_SHORT),
    "factor_ml_cut_short": lambda: lt.FactorAnalysis(2).fit_ml(
        ROWS.assign(x6=ROWS["x1"] + ROWS["x2"] + ROWS["x4"]), max_iter=2
    ),
    "mixture_with_a_collapse": lambda: lt.SphericalMixture(3).fit_ml(ROWS.iloc[[0, 1, 2] * 9]),
    "mixture_with_a_note": lambda: lt.SphericalMixture(1).fit_ml(ROWS),
    "student_ml": lambda: _STUDENT.fit_ml(GAPPY, weights=_COUNTS),
    "student_mcmc": lambda: _STUDENT.fit_mcmc(GAPPY, weights=_COUNTS, **_SHORT),
    "mixture_with_weights": lambda: _MIXTURE.fit_ml(ROWS, weights=_COUNTS),
    "paths_ml": lambda: _PATHS.fit_ml(GAPPY, robust=True),
    "paths_mcmc": lambda: _PATHS.fit_mcmc(ROWS, **_SHORT),
    "factor_ml_robust": lambda: _FA.fit_ml(ROWS, sampling_weights=_COUNTS / 7).rotate("geomin"),
    "grouped_ml": lambda: _GROUPED.fit_ml(_in_groups(GAPPY)),
    "grouped_mcmc": lambda: _GROUPED.fit_mcmc(_in_groups(ROWS), **_SHORT),
    "invariance": lambda: lt.invariance(_CFA, _in_groups(ROWS), "half"),
    "polychoric": lambda: lt.polychoric(_as_items(GAPPY), _ITEMS),
    "ordinal_wls": lambda: replace(_PATHS, syntax=_LINKED, ordinal=_ITEMS).fit_wls(
        _as_items(GAPPY)
    ),
    "ordinal_ml": lambda: replace(_FA, ordinal=_ITEMS).fit_ml(_as_items(GAPPY)),
    "ordinal_mcmc": lambda: replace(_CFA, ordinal=_ITEMS).fit_mcmc(_as_items(GAPPY), **_SHORT),
    "ordinal_grouped_wls": lambda: replace(
        _GROUPED, ordinal=_ITEMS, equal=["thresholds", "loadings"]
    ).fit_wls(_in_groups(_as_items(GAPPY))),
    "ordinal_grouped_mcmc": lambda: replace(
        _GROUPED, ordinal=_ITEMS, equal=["thresholds", "loadings"]
    ).fit_mcmc(_in_groups(_as_items(GAPPY)), **_SHORT),
    "mixture_full_ml": lambda: lt.GaussianMixture(2, shared=True).fit_ml(GAPPY),
    "mixture_full_mcmc": lambda: lt.GaussianMixture(2, shared=True, tails="student").fit_mcmc(
        ROWS, **_SHORT
    ),
    "mixture_over_counts": lambda: lt.GaussianMixture(range(1, 5), covariance="diagonal").fit_mcmc(
        ROWS, num_warmup=20, **_SHORT
    ),
    "mixture_diagonal_ml": lambda: lt.GaussianMixture(2, covariance="diagonal").fit_ml(ROWS),
    "mixture_factor_mcmc": lambda: lt.GaussianMixture(2, covariance="factor", n_factors=2).fit_mcmc(
        GAPPY, **_SHORT
    ),
    "series_given": lambda: _SERIES.with_parameters(
        _FA.fit_ml(ROWS).loadings, 0.5, 3.0, transition=0.6, noise_autocorrelations=0.2
    ),
    "series_volatile": lambda: lt.DynamicFactorAnalysis(
        1, lags=0, tails="student", volatility=True
    ).fit_mcmc(GAPPY, num_warmup=20, **_SHORT),
    "series_ml": lambda: _SERIES.fit_ml(GAPPY),
    "series_mcmc": lambda: _SERIES.fit_mcmc(GAPPY, num_warmup=20, **_SHORT),
    "average": lambda: lt.average(
        {"factors": _FA.fit_ml(ROWS), "spheres": _MIXTURE.fit_ml(ROWS)}, test=NEW_ROWS
    ),
    "row_means": lambda: _with_means_by_row(),
}


def _as_items(rows):
    words = pd.cut(rows["x4"], [-1, 2.5, 3.5, 9], labels=["low", "middle", "high"])
    return rows.assign(x1=(rows["x1"] // 2).clip(1, 3), x2=rows["x2"] > 6, x4=words)


def _in_groups(rows):
    return rows.assign(half=np.resize(["odd", "even"], len(rows)))


def _with_means_by_row():
    model = lt.FactorAnalysis(2)
    draws = {name: x.to_numpy() for name, x in model.fit_mcmc(ROWS, **_SHORT).draws.items()}
    trend = np.linspace(-1, 1, len(ROWS))[:, None]
    return model.from_draws(draws, ROWS, mean=draws.pop("mean")[:, :, None] + 0.01 * trend)


def build(kind):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", lt.LatentiaWarning)
        return KINDS[kind]()


def answers(result):
    """Its estimates and every prediction that it offers, as plain numbers."""
    later = ["z", "pvalue", "standardized_lower", "standardized_upper"]  # than the stored samples
    summary = result.summary()
    summary = summary.drop(columns=later) if "op" in summary else summary
    found = {"summary": summary.select_dtypes("number").fillna(-1)}
    rows = NEW_ROWS.iloc[:, 3:] if "x 3 columns" in repr(result) else NEW_ROWS
    rows = _in_groups(rows) if hasattr(result, "groups") else rows
    if hasattr(result, "categories"):
        rows = _as_items(rows)
        found |= {name: getattr(result, name)(rows) for name in ("transform", "score_samples")}
        found["impute"] = result.impute(rows.assign(x4=np.nan))["x4"].cat.codes
        return {name: np.asarray(values, float).tolist() for name, values in found.items()}
    if "The mean varies by row" in repr(result):
        return {
            "summary": found["summary"].to_numpy().tolist(),
            "scores": result.transform(ROWS).to_numpy().tolist(),
        }
    for name in ("transform", "score_samples", "predict", "predict_proba", "reconstruction_error"):
        # A factor model predicts only if it has outcomes, and then as it imputes.
        if hasattr(result, name) and not (name == "predict" and hasattr(result, "communalities")):
            found[name] = getattr(result, name)(rows)
    if hasattr(result, "impute"):
        found["impute"] = result.impute(rows.assign(**{rows.columns[1]: np.nan})).iloc[:, :6]
    return {name: np.asarray(values, float).tolist() for name, values in found.items()}


def verdicts(result):
    """What it says about itself."""
    found = {name: getattr(result, name, None) for name in ("warnings", "converged", "notes")}
    if hasattr(result, "diagnose"):
        found |= {name: getattr(result.diagnose(), name) for name in ("ok", "reasons", "notes")}
    return found


if __name__ == "__main__":
    folder = FOLDER / f"format{FORMAT_VERSION}"
    folder.mkdir(exist_ok=True)
    for kind in KINDS:
        if not (path := folder / f"{kind}.nc").exists():
            result = build(kind)
            result.save(path, rows=True)
            path.with_suffix(".json").write_text(json.dumps(answers(result)) + "\n")
        if not (said := path.with_suffix(".verdicts.json")).exists():
            said.write_text(json.dumps(verdicts(lt.load(path)), indent=1) + "\n")
