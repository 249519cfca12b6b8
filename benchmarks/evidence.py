"""The evidence of a fit, over the time of that first fit and beside R's bridgesampling.

The peer is given the same draws, in the coordinates and with the correction for symmetry that a
user of it would choose.
"""

import os
import time
import warnings

import numpy as np
import pandas as pd
from scipy import linalg

from benchmarks.first import REFERENCE
from benchmarks.harness import Row, measure
from benchmarks.r_peers import measure_r

MOST_OVER_FIT, ERROR = 2, 0.1

_BRIDGE = """
{prepare}
bound <- function(values) setNames(values, colnames(x))
set.seed(1)
bridge_sampler(as.matrix(x), log_posterior, data = NULL, lb = bound({lower}),
               ub = bound(rep(Inf, ncol(x))), silent = TRUE)
"""
_DIGEST = "c(result$logml, sqrt(error_measures(result)$re2))"
# The draws are the means, the noise variances and the columns of triangular loadings.
_FACTORS = """
n <- {n}; p <- {p}; q <- {q}; S <- matrix({scatter}, p); free <- lower.tri(matrix(0, p, q), TRUE)
lmgamma <- function(a) q * (q - 1) / 4 * log(pi) + sum(lgamma(a + (1 - 1:q) / 2))
volume <- q * log(2) + q^2 / 2 * log(pi) - lmgamma(q / 2)
log_posterior <- function(s, data) {{
  mu <- s[1:p]; noise <- s[p + 1:p]; L <- matrix(0, p, q); L[free] <- s[-(1:(2 * p))]
  root <- chol(tcrossprod(L) + diag(noise))
  deviance <- p * log(2 * pi) + 2 * sum(log(diag(root))) + sum(chol2inv(root) * (S + mu %o% mu))
  -n / 2 * deviance + {prior} + volume + sum((q - 1:q) * log(diag(L))) + {jacobian}
}}
"""
_DEFAULT = """sum(dnorm(mu, 0, 10, TRUE)) - sum(noise) + lmgamma((p + q + 2) / 2) -
  lmgamma((q + 2) / 2) + p * q * log(2 / sqrt(pi)) -
  (p + q + 2) / 2 * log(det(diag(q) + 4 * crossprod(L)))"""
_STATED = "sum(dnorm(c(mu, L), log = TRUE)) - sum(3 * log(noise) + 1 / noise)"
# The draws are the means, the variances, and the logs of the weights over the last.
_CLUSTERS = """
y <- {rows}; k <- 3
log_posterior <- function(s, data) {{
  mu <- s[1:k]; v <- s[k + 1:k]; w <- exp(c(s[-(1:(2 * k))], 0)); w <- w / sum(w)
  rows <- colSums(w * dnorm(matrix(y, k, length(y), byrow = TRUE), mu, sqrt(v)))
  sum(log(rows)) + sum(dnorm(mu, 20, 10, TRUE)) + sum(dgamma(1 / v, 3, 20, log = TRUE)) -
    2 * sum(log(v)) + lgamma(k) + sum(log(w)) + lfactorial(k)
}}
"""


def _in_r(values):
    return f"c({', '.join(map(str, np.ravel(values))).replace('inf', 'Inf')})"


def _scores(stated):
    import latentia as lt

    rows = lt.load_example("holzinger_swineford")
    return ((rows - rows.mean()) / rows.std()).iloc[:, :6] if stated else rows


def _galaxies():
    return pd.read_csv(os.path.join(REFERENCE, "galaxies.csv"))


def _factor_model(q, stated):
    import latentia as lt

    if not stated:
        return lt.FactorAnalysis(q), _scores(stated)
    from numpyro.distributions import InverseGamma, Normal

    own = {"loadings": Normal(0, 1), "noise_variances": InverseGamma(2, 1), "mean": Normal(0, 1)}
    return lt.FactorAnalysis(q, priors=lt.FactorPriors(**own, units="absolute")), _scores(stated)


def _mixture():
    from numpyro.distributions import InverseGamma, Normal

    import latentia as lt

    own = {"weights": 1.0, "means": Normal(20, 10), "variances": InverseGamma(3, 20)}
    return lt.SphericalMixture(3, priors=lt.MixturePriors(**own, units="absolute")), _galaxies()


def _first_evidence(make, *options):
    """The answer holds the first fit's seconds, the evidence and its error, and the draws."""
    import latentia as lt

    warnings.simplefilter("ignore", lt.LatentiaWarning)
    model, rows = make(*options)
    start = time.perf_counter()
    post = model.fit_mcmc(rows, progress=False)
    seconds = time.perf_counter() - start

    def digest(found):
        draws = {k: x.to_numpy().reshape(-1, *x.shape[2:]) for k, x in post.draws.items()}
        return seconds, found.log_evidence, found.error, draws

    return lambda: post.evidence(error=ERROR, progress=False), digest


def _row(what, ours, points, lower, prepare):
    seconds, value, error, _ = ours.answer
    call = _BRIDGE.format(prepare=prepare, lower=_in_r(lower))
    theirs = measure_r("bridgesampling", points, call, _DIGEST)
    their_value, their_error = theirs.answer
    return [
        Row(
            f"The evidence of {what}",
            "R's bridgesampling, on the same draws",
            f"{ours.first:.3g} s, after a first fit of {seconds:.3g} s",
            f"{theirs.first:.3g} s",
            theirs.first / ours.first,
            f"an error of {ERROR} in at most {MOST_OVER_FIT} times the first fit",
            bool(error <= ERROR and ours.first <= MOST_OVER_FIT * seconds),
            f"{ours.first / seconds:.2g} times the first fit; {value:,.2f} with an error of "
            f"{error:.3f}, and the peer {their_value:,.2f} with {their_error:.3f}",
        )
    ]


def factors(q, stated=False):
    ours = measure(_first_evidence, _factor_model, q, stated, repeats=0)
    draws, rows = ours.answer[-1], _scores(stated).to_numpy()
    (n, p), sds = rows.shape, np.ones(rows.shape[1]) if stated else rows.std(axis=0)
    correlations = draws.get("factor_correlations", np.eye(q))
    loadings = draws["loadings"] @ np.linalg.cholesky(correlations) / sds[:, None]
    order = linalg.qr(loadings.mean(axis=0).T, mode="r", pivoting=True)[1]
    upper = np.linalg.qr(loadings[:, order].mT, mode="r")
    upper *= np.sign(np.linalg.diagonal(upper))[..., None]
    factor, column = np.triu_indices(q, 0, p)
    means, noise = (draws["mean"] - rows.mean(axis=0)) / sds, draws["noise_variances"] / sds**2
    points = np.hstack([means[:, order], noise[:, order], upper[:, factor, column]])
    lower = np.r_[[-np.inf] * p, [0] * p, np.where(factor == column, 0, -np.inf)]
    prepare = _FACTORS.format(
        n=n,
        p=p,
        q=q,
        scatter=_in_r(np.cov((rows / sds)[:, order].T, bias=True)),
        prior=_STATED if stated else _DEFAULT,
        jacobian=-n * np.log(sds).sum(),
    )
    table = "six of HS's columns under conjugate priors" if stated else "HS"
    return _row(f"{q} factors of {table}", ours, points, lower, prepare)


def clusters():
    ours = measure(_first_evidence, _mixture, repeats=0)
    draws = {name: values.reshape(-1, 3) for name, values in ours.answer[-1].items()}
    odds = np.log(draws["weights"][:, :-1] / draws["weights"][:, -1:])
    points, lower = np.hstack([draws["means"], draws["variances"], odds]), np.full(8, -np.inf)
    lower[3:6] = 0
    prepare = _CLUSTERS.format(rows=_in_r(_galaxies()))
    return _row("3 clusters of the galaxies", ours, points, lower, prepare)


CASES = {
    "evidence-hs": lambda: factors(3),
    "evidence-hs-surplus": lambda: factors(4),
    "evidence-hs-conjugate": lambda: factors(2, stated=True),
    "evidence-galaxies": clusters,
}
