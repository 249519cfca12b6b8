"""Maximum-likelihood factor analysis and `select`, beside scikit-learn, lavaan and psych."""

import warnings

from benchmarks.harness import measure, speed_row
from benchmarks.r_peers import measure_r
from benchmarks.workloads import FACTOR_SHAPES, bfi, factor_data

WIDE_MEMORY_MIB = 2_048


def _ours(shape):
    import latentia as lt

    warnings.filterwarnings("ignore", ".*the sample covariance is singular")
    rows, model = factor_data(*shape).rows, lt.FactorAnalysis(shape[2])
    return lambda: model.fit_ml(rows), lambda fit: fit.log_likelihood


def _theirs(shape):
    from sklearn.decomposition import FactorAnalysis

    rows, model = factor_data(*shape).rows, FactorAnalysis(shape[2], rotation="varimax")
    # Its own score forms a p x p matrix; loglike_ is the same quantity, from its last step.
    return lambda: model.fit(rows), lambda fit: fit.loglike_[-1]


def against_scikit_learn(name, least_ratio):
    shape = FACTOR_SHAPES[name]
    ours, theirs = measure(_ours, shape), measure(_theirs, shape, repeats=1)
    gain = ours.answer - theirs.answer
    agrees = gain > -1e-9 * abs(ours.answer) and ours.peak_mib < WIDE_MEMORY_MIB
    agreement = f"our log-likelihood minus theirs: {gain:+.3g}"
    peer = "scikit-learn FactorAnalysis"
    return [speed_row(f"fit_ml on {name}", peer, ours, theirs, least_ratio, agreement, agrees)]


def _ours_with_gaps():
    import latentia as lt

    rows, model = bfi(), lt.FactorAnalysis(5)

    def call():
        fit = model.fit_ml(rows)
        return fit.log_likelihood, fit.fit_indices  # lavaan fits the saturated model too

    return call, lambda found: found[0]


def with_gaps():
    call = """
        factors <- paste0('efa("all")*f', 1:5, collapse = " + ")
        model <- paste(factors, "=~", paste(names(x), collapse = " + "))
        cfa(model, x, missing = "ml", rotation = "varimax", se = "none")"""
    ours, theirs = (
        measure(_ours_with_gaps),
        measure_r("lavaan", bfi(), call, "logLik(result)[1]", 1),
    )
    gain = ours.answer - theirs.answer
    what = "fit_ml and fit indices on all 2,800 rows of bfi, 5 factors"
    agreement = f"our log-likelihood minus theirs: {gain:+.2g}"
    return [speed_row(what, 'lavaan, missing="ml"', ours, theirs, 1, agreement, gain > -1e-3)]


def _our_selection(complete):
    import latentia as lt

    warnings.simplefilter("ignore", lt.LatentiaWarning)
    rows = bfi().dropna() if complete else bfi()
    select, model = lt.select, lt.FactorAnalysis  # These names import their modules.
    return lambda: select(model, rows, range(1, 9)), lambda found: found.choices


def selection():
    call = """
        parallel <- fa.parallel(x, fm = "ml", plot = FALSE)
        list(parallel$ncomp, lapply(1:8, function(k) fa(x, k, rotate = "varimax", fm = "ml")))"""
    digest = "c(result[[1]], which.min(sapply(result[[2]], function(fit) fit$BIC)))"
    found = []
    for complete, what in ((True, "the complete rows"), (False, "all rows")):
        ours = measure(_our_selection, complete, repeats=2)
        theirs = measure_r("psych", bfi().dropna() if complete else bfi(), call, digest, 2)
        picks = ours.answer["parallel analysis"], ours.answer["BIC"]
        agreement = "parallel analysis and BIC pick {} and {}; the peer's, {} and {}".format(
            *picks, *theirs.answer
        )
        peer = "psych fa.parallel and eight fa" + ("" if complete else ", on pairwise correlations")
        what = f"select over 1 to 8 factors on {what} of bfi"
        found.append(
            speed_row(what, peer, ours, theirs, 1, agreement, picks[1] == theirs.answer[1])
        )
    return found


CASES = {
    "ml-large": lambda: against_scikit_learn("FA-large", 10),
    "ml-wide": lambda: against_scikit_learn("FA-wide", 1),
    "ml-gaps": with_gaps,
    "select": selection,
}
