"""What ten times the rows, columns or draws cost. The peer is latentia at the smaller size."""

import warnings

from benchmarks.harness import Row, describe, measure
from benchmarks.workloads import FACTOR_SHAPES, MIXTURE_SHAPES, factor_data, mixture_data

N, P, Q = FACTOR_SHAPES["FA-medium"]
WIDE = FACTOR_SHAPES["FA-wide"]
MIX = MIXTURE_SHAPES["MIX"]
MOST_MIB = 2_048
# Timings vary, and a larger problem falls out of the processor's caches.
ALLOWANCE = 1.5


def _fit(kind, shape, method, options):
    import latentia as lt

    warnings.simplefilter("ignore", lt.LatentiaWarning)
    if kind == "mixture":
        data, model = mixture_data(*shape).rows, lt.SphericalMixture(shape[2])
    else:
        data, model = factor_data(*shape).rows, lt.FactorAnalysis(shape[2])
    data = lt.Moments.from_data(data) if kind == "moments" else data
    options = {**options, "progress": False} if method == "fit_mcmc" else options
    return lambda: getattr(model, method)(data, **options), lambda fit: None


def _growth(what, *sizes):
    return growth_row(what, _fit, *sizes)


def growth_row(what, prepare, small, large, expected, repeats=2):
    before, after = (measure(prepare, *size, repeats=repeats) for size in (small, large))
    growth = after.later / before.later
    return Row(
        what,
        "latentia at a tenth of the size",
        describe(after),
        describe(before),
        None,
        "no growth" if expected == 1 else f"at most about {expected} times the time",
        bool(growth <= ALLOWANCE * expected and after.peak_mib < MOST_MIB),
        f"{growth:.2f} times the time",
    )


def rows():
    def mcmc(kind, n):
        return kind, (n, P, Q), "fit_mcmc", {}

    def em(n):
        return "mixture", (n, *MIX[1:]), "fit_ml", {}

    return [
        _growth("fit_mcmc on 25,000 x 25 rows", mcmc("rows", N), mcmc("rows", 10 * N), 1),
        _growth(
            "fit_mcmc on the moments of 2,500,000 x 25 rows",
            mcmc("moments", 100 * N),
            mcmc("moments", 1_000 * N),
            1,
        ),
        _growth("A mixture's fit_ml on MIX", em(MIX[0] // 10), em(MIX[0]), 10, 1),
    ]


def draws():
    few, many = (("rows", (N, P, Q), "fit_mcmc", {"num_samples": k}) for k in (1_000, 10_000))
    return [_growth("fit_mcmc on FA-medium, 10,000 draws a chain", few, many, 10)]


def columns():
    shapes = (WIDE[0], WIDE[1] // 10, WIDE[2]), WIDE
    # The default number of draws falls with the width, which would flatter the larger table.
    fixed = {"num_samples": 140, "thin": 1}
    return [
        _growth("fit_ml on FA-wide, in 2 GiB", *(("rows", s, "fit_ml", {}) for s in shapes), 10),
        _growth(
            "Gibbs on FA-wide, 4 chains of 140 draws, in 2 GiB",
            *(("rows", shape, "fit_mcmc", fixed) for shape in shapes),
            10,
            0,
        ),
    ]


def _wide_posterior():
    import latentia as lt

    rows = factor_data(*WIDE).rows
    return lambda: lt.FactorAnalysis(WIDE[2]).fit_mcmc(
        rows, progress=False
    ), lambda x: x.diagnose().ok


def wide():
    ours = measure(_wide_posterior, repeats=0)
    met = bool(ours.answer and ours.first < 60 and ours.peak_mib < 4_096)
    target, check = "passes, in 60 s and 4 GiB", f"diagnostics {'pass' if ours.answer else 'fail'}"
    return [
        Row("The default posterior on FA-wide", "", describe(ours), "", None, target, met, check)
    ]


CASES = {"mcmc-wide": wide, "growth-rows": rows, "growth-draws": draws, "growth-columns": columns}
