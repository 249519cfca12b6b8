"""Factor models on tables with gaps or heavy tails, beside lavaan and hand-written NumPyro."""

import numpy as np

from benchmarks.growth import ALLOWANCE
from benchmarks.harness import Row, describe, measure, measure_jax_once, speed_row
from benchmarks.r_peers import measure_r
from benchmarks.sampling import DRAWS, WARMUP, ess_row, summarised
from benchmarks.workloads import FACTOR_SHAPES, forms_data, gaps_data, pooled_data, tails_data
from latentia.runtime import core_count

N, P, Q = FACTOR_SHAPES["FA-medium"]
LAVAAN = 'lavaan efa, missing="ml", se="none", rotation="none"'
_EFA = f'efa(x, {Q}, missing = "ml", se = "none", rotation = "none", output = "lavaan")'
_EFA_DIGEST = 'list(logLik(result)[1], unname(diag(lavInspect(result, "est")$theta)))'


def _ours(rows, q, method, tails="normal"):
    import latentia as lt

    model = lt.FactorAnalysis(q, tails=tails)
    if method == "fit_ml":
        return lambda: ((fit := model.fit_ml(rows)).fit_indices, fit)[
            1
        ], lambda fit: fit.log_likelihood

    def digest(post):
        assert post.diagnose().ok, post.diagnose()
        return summarised(post.draws["loadings"].values, post.draws["noise_variances"].values)

    return lambda: getattr(model, method)(rows, progress=False), digest


def against_lavaan(name, n, targets):
    rows, found = gaps_data(n), []
    theirs = measure_r("lavaan", rows, _EFA, _EFA_DIGEST, repeats=int(n <= N))
    log_likelihood, noise = theirs.answer
    for method, least in targets.items():
        ours = measure(_ours, rows, Q, method, repeats=2)
        if method == "fit_ml":
            what, gain = "fit_ml and fit indices", ours.answer - log_likelihood
            check = f"our log-likelihood minus theirs: {gain:+.2g}", gain > -1e-2
        else:
            shift = np.max(np.abs(ours.answer.means[:P] - noise) / ours.answer.sds[:P])
            what = f"The default {method}"
            check = (
                f"diagnostics pass; noise variances within {shift:.2f} posterior sds",
                shift < 0.5,
            )
        found.append(speed_row(f"{what} on {name}", LAVAAN, ours, theirs, least, *check))
    return found


def _cost_row(what, peer, ours, theirs, most):
    times = ours.later / theirs.later
    target, check = (
        f"at most {most} times the time",
        f"{times:.1f} times the time; diagnostics pass",
    )
    return Row(
        what, peer, describe(ours), describe(theirs), None, target, bool(times <= most), check
    )


def patterns():
    found = []
    for name, tables, most in (("FORMS", forms_data(), 3), ("POOLED", pooled_data(), 10)):
        complete, gappy = (measure(_ours, rows, 4, "fit_mcmc") for rows in tables)
        what, peer = f"The default fit_mcmc on {name}", "latentia on the same table, complete"
        found.append(_cost_row(what, peer, gappy, complete, most))
    return found


def _marginal_numpyro(rows):
    """Our default priors, on the Student density with the factors and weights integrated out."""
    import jax
    import jax.numpy as jnp
    import numpyro
    import numpyro.distributions as dist
    from jax.scipy.special import gammaln

    from latentia.models import PooledLoadings

    numpyro.enable_x64()
    numpyro.set_host_device_count(core_count())
    center, scale = rows.mean(axis=0), rows.std(axis=0)

    def model(x):
        loadings = numpyro.sample("loadings", PooledLoadings(0.5, (P, Q)))
        noise = numpyro.sample("noise", dist.Exponential(1.0).expand([P]).to_event(1))
        mean = numpyro.sample("mean", dist.Normal(0.0, 10.0).expand([P]).to_event(1))
        df = 2 + numpyro.sample("excess_df", dist.Gamma(2.0, 0.1))
        root = jnp.linalg.cholesky(loadings @ loadings.T + jnp.diag(noise))
        # By hand, since NumPyro's MultivariateStudentT solves once for each row.
        whitener = jax.scipy.linalg.solve_triangular(root, jnp.eye(P), lower=True)
        distances = (((x - mean) @ whitener.T) ** 2).sum(axis=1)
        constant = gammaln((df + P) / 2) - gammaln(df / 2) - P / 2 * jnp.log(df * jnp.pi)
        constant -= jnp.log(root.diagonal()).sum()
        numpyro.factor("x", len(x) * constant - (df + P) / 2 * jnp.log1p(distances / df).sum())

    def call():
        sizes = {"num_warmup": WARMUP, "num_samples": DRAWS, "num_chains": core_count()}
        mcmc = numpyro.infer.MCMC(numpyro.infer.NUTS(model), progress_bar=False, **sizes)
        mcmc.run(jax.random.key(0), (rows - center) / scale)
        return jax.device_get(mcmc.get_samples(group_by_chain=True))

    return call, lambda d: summarised(d["loadings"] * scale[:, None], d["noise"] * scale**2)


def tails():
    rows = tails_data()
    ours, normal = (
        measure(_ours, rows, Q, "fit_mcmc", "student"),
        measure(_ours, gaps_data(N, 0), Q, "fit_mcmc"),
    )
    theirs, peer = measure_jax_once(_marginal_numpyro, rows), "NumPyro on the marginal density"
    return [
        ess_row("TAILS, Student rows", peer, ours, theirs, "later", 30),
        _cost_row(
            "The default fit_mcmc on TAILS",
            "latentia's Gaussian one on FA-medium",
            ours,
            normal,
            10,
        ),
    ]


def _working_memory(n, tails, method):
    """The peak of NumPy's allocations, less the draws, in copies of the table."""
    import tracemalloc

    import latentia as lt

    rows = tails_data(n) if tails == "student" else gaps_data(n)
    fit = getattr(lt.FactorAnalysis(Q, tails=tails), method)

    def digest(first):
        tracemalloc.start()
        fit(rows)
        draws = first.draws.nbytes if method == "fit_mcmc" else 0
        return (tracemalloc.get_traced_memory()[1] - draws) / rows.nbytes

    return lambda: fit(rows), digest


def growth():
    found = []
    for name, tails in (("GAPS", "normal"), ("TAILS", "student")):
        for method, n in (("fit_ml", 250_000), ("fit_mcmc", 100_000)):
            small, large = (
                measure(_working_memory, size, tails, method, repeats=0) for size in (n // 10, n)
            )
            times, copies = large.later / small.later, large.answer
            found.append(
                Row(
                    f"{method} on {n:,} rows of {name}",
                    "latentia at a tenth of the size",
                    describe(large),
                    describe(small),
                    None,
                    "at most about 10 times the time, and 3 copies of the table",
                    bool(times <= ALLOWANCE * 10 and copies <= 3),
                    f"{times:.1f} times the time; {copies:.1f} copies beside the draws",
                )
            )
    return found


CASES = {
    "gaps": lambda: against_lavaan("GAPS", N, {"fit_mcmc": 2}),
    "gaps-tall": lambda: against_lavaan(
        "GAPS-tall", 10 * N, {"fit_mcmc": 2, "fit_ml": 20, "fit_svi": 5}
    ),
    "gaps-patterns": patterns,
    "tails": tails,
    "growth-real": growth,
}
