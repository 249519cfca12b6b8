"""Dynamic factor models with both orders 1, beside statsmodels' two."""

import warnings

import numpy as np

from benchmarks.harness import Row, describe, measure, speed_row
from benchmarks.workloads import FACTOR_SHAPES, factor_data

N, P, Q = FACTOR_SHAPES["FA-medium"]
MOST_GROWTH = 12
_FACTORS = {"us_macro": 2, "SERIES": Q}


def series_data(n=N, seed=0):
    """SERIES: FA-medium with autocorrelations of 0.8 and 0.3, and 5% of the cells missing."""
    from scipy.signal import lfilter

    (_, loadings, noise), rng = factor_data(1, P, Q, seed), np.random.default_rng([seed, 2])

    def persistent(count, rho):
        shocks = rng.standard_normal((n, count))
        shocks[1:] *= np.sqrt(1 - rho**2)
        return lfilter([1], [1, -rho], shocks, axis=0)

    rows = persistent(Q, 0.8) @ loadings.T + persistent(P, 0.3) * np.sqrt(noise)
    return np.where(rng.random(rows.shape) < 0.05, np.nan, rows)


def us_macro():
    """202 quarters of growth in six US series and of changes in two rates, standardised."""
    from statsmodels.datasets import macrodata

    levels = macrodata.load_pandas().data
    logs = 100 * np.log(levels[["realcons", "realinv", "realgovt", "realdpi", "cpi", "m1"]])
    changes = logs.join(levels[["tbilrate", "unemp"]]).diff().iloc[1:]
    return ((changes - changes.mean()) / changes.std()).to_numpy()


def _rows(name, n=N):
    return us_macro() if name == "us_macro" else series_data(n)


def _ours(name, method="fit_ml", n=N):
    import latentia as lt

    warnings.simplefilter("ignore", lt.LatentiaWarning)
    rows, model = _rows(name, n), lt.DynamicFactorAnalysis(_FACTORS[name], noise_lags=1)

    def digest(fit):
        return fit.log_likelihood if method == "fit_ml" else fit.diagnose().ok

    return lambda: getattr(model, method)(rows, progress=False), digest


def _statsmodels(name, peer, only_once=False):
    """Its default fit; or `only_once`, one likelihood, and how many parameters it has."""
    from statsmodels.tsa.api import DynamicFactor, DynamicFactorMQ

    warnings.simplefilter("ignore")
    rows, q = _rows(name), _FACTORS[name]

    def model():
        if peer == "DynamicFactor":
            return DynamicFactor(rows, q, 1, exog=np.ones(len(rows)), error_order=1)
        # It has no means, so it is given centred columns.
        centred = rows - np.nanmean(rows, axis=0)
        return DynamicFactorMQ(centred, factor_multiplicities=q, standardize=False)

    if only_once:
        start = (made := model()).start_params
        return lambda: made.loglike(start), lambda _: len(start)
    return lambda: model().fit(disp=False), lambda fit: fit.llf


def _beside(name, peer, ours):
    theirs = measure(_statsmodels, name, peer, repeats=0)
    gain = ours.answer - theirs.answer
    agreement = f"first calls; our log-likelihood is {ours.answer:,.2f}, {gain:+.2f} beside theirs"
    what = f"fit_ml of {_FACTORS[name]} dynamic factors on {name}"
    return speed_row(what, f"statsmodels' {peer}", ours, theirs, 10, agreement, gain > -0.01)


def estimate():
    ours = measure(_ours, "us_macro", repeats=0)
    found = [_beside("us_macro", peer, ours) for peer in ("DynamicFactor", "DynamicFactorMQ")]
    row = _beside("SERIES", "DynamicFactorMQ", measure(_ours, "SERIES", repeats=0))
    once = measure(_statsmodels, "SERIES", "DynamicFactor", True, repeats=1)
    slower = f"; one of DynamicFactor's gradients takes over {once.later * once.answer:.0f} s"
    return [*found, row._replace(agreement=row.agreement + slower)]


def first_posterior():
    ours = measure(_ours, "us_macro", "fit_mcmc", repeats=0)
    theirs = measure(_statsmodels, "us_macro", "DynamicFactor", repeats=0)
    what, peer = "The first posterior of 2 dynamic factors on us_macro", "DynamicFactor's fit"
    agreement = f"diagnostics {'pass' if ours.answer else 'fail'}"
    return [speed_row(what, peer, ours, theirs, 1, agreement, ours.answer)]


def rows():
    before, after = (measure(_ours, "SERIES", "fit_ml", n, repeats=0) for n in (N, 10 * N))
    time, memory = after.first / before.first, after.peak_mib / before.peak_mib
    return [
        Row(
            f"fit_ml on SERIES at {10 * N:,} rows",
            "latentia at a tenth of the size",
            describe(after),
            describe(before),
            None,
            f"at most {MOST_GROWTH} times the time and memory",
            max(time, memory) <= MOST_GROWTH,
            f"{time:.1f} times the time and {memory:.1f} times the memory",
        )
    ]


CASES = {"series-ml": estimate, "series-first": first_posterior, "series-rows": rows}
