"""A mixture's evidence the plain way: by prior draws, every labelling, or a posterior's draws."""

from functools import partial

import numpy as np
from scipy import stats
from scipy.optimize import brentq
from scipy.special import expit, gammaln, logsumexp, multigammaln, softmax

import latentia as lt
from latentia.models.mixture.priors import Scales


def learned_scales(rows, count, rng, block, pooled=False):
    """B (count, d, d) of the default prior, by rejection. `block` columns share a Wishart."""
    variances = np.nanvar(rows, axis=0)
    gaps = [np.diff(np.unique(column[~np.isnan(column)])) for column in rows.T]
    steps = np.array([np.sort(own)[len(own) // 10] for own in gaps])
    if pooled:
        variances, steps = variances.mean(keepdims=True), steps.min(keepdims=True)
    floors, found = np.minimum(steps**2, 0.1 * variances), np.zeros((count, *[len(steps)] * 2))
    for at in np.arange(len(steps)).reshape(-1, block):
        law = stats.wishart(block, np.diag(variances[at]) * (block + 4) / 8 / block)
        drawn = law.rvs(4 * count, rng).reshape(-1, block, block)
        # Each column given those after it.
        pivots = np.linalg.cholesky(drawn[:, ::-1, ::-1]).diagonal(0, 1, 2)[:, ::-1] ** 2
        found[:, at[:, None], at] = drawn[(pivots > floors[at]).all(axis=1)][:count]
    return found * np.eye(rows.shape[1]) if pooled else found


def default_scatters(rows, count, k, rng, covariance, shared=False, n_factors=0):
    """(count, k, d, d), from the default prior."""
    d, own = rows.shape[1], 1 if shared else k
    is_full, is_sphere = covariance == "full", covariance == "spherical"
    scales = learned_scales(rows, count, rng, d if is_full else 1, is_sphere)[:, None]
    if is_full:
        roots = np.linalg.cholesky(2 * scales)
        unit = stats.wishart(d + 4, np.eye(d)).rvs(count * own, rng).reshape(count, own, d, d)
        return (roots @ np.linalg.inv(unit) @ roots.mT).repeat(k // own, axis=1)
    noise = scales / rng.gamma(2.5, size=(count, own, 1 if is_sphere else d, 1))
    ratios = 1 / rng.gamma(2.0, size=(count, 1, 1, 1))
    loadings = np.sqrt(ratios * noise) @ rng.standard_normal((count, own, d, n_factors))
    return (noise + loadings @ loadings.mT).repeat(k // own, axis=1)


def averaged(rows, scatters, centres, spreads, rng, concentration=1.0, df=None):
    """log p(rows) and its error, over `scatters` (count, k, d, d) drawn from their prior.

    Labels and tails are drawn too. Means are N(`centres`, `spreads`^2), and integrated out.
    """
    (n, d), (count, k) = rows.shape, scatters.shape[:2]
    bounds = rng.dirichlet(np.full(k, concentration), count).cumsum(axis=1)
    labels = (rng.random((count, n, 1)) > bounds[:, None, :-1]).sum(axis=2)
    at = np.arange(count)[:, None], labels
    u = np.ones((count, n)) if df is None else rng.gamma(df / 2, 2 / df, (count, n))
    together = labels[:, :, None] == labels[:, None, :]
    of_means = np.broadcast_to(spreads**2, (count, k, d))[at]
    whole = np.einsum("sij,sia,ab->siajb", together, of_means, np.eye(d))
    whole += np.einsum("ij,siab->siajb", np.eye(n), scatters[at] / u[..., None, None])
    seen = ~np.isnan(rows.ravel())
    roots = np.linalg.cholesky(whole.reshape(count, n * d, n * d)[:, seen][:, :, seen])
    residuals = (rows - np.broadcast_to(centres, (count, k, d))[at]).reshape(count, -1)[:, seen]
    whitened = np.linalg.solve(roots, residuals[..., None])[..., 0]
    logs = (stats.norm.logpdf(whitened) - np.log(roots.diagonal(0, 1, 2))).sum(axis=1)
    total = logsumexp(logs) - np.log(count)
    return total, np.exp(logs - total).std() / np.sqrt(count)


def by_default_prior(rows, k, count, scale=1.0, tails="normal", tail_df=None, **shape):
    rng, sds = np.random.default_rng(0), np.nanstd(rows, axis=0)
    if shape["covariance"] == "spherical":
        sds = np.maximum(sds, np.sqrt(np.mean(sds**2)))
    if tails == "student" and tail_df is None:
        tail_df = 2 + rng.gamma(2, 10, (count, 1))
    scatters = scale**2 * default_scatters(rows, count, k, rng, **shape)
    return averaged(rows, scatters, np.nanmean(rows, axis=0), scale * 2.5 * sds, rng, df=tail_df)


def by_every_labelling(x, k, spread, shape, rate):
    """The exact log p(x) of a few numbers, for means ~ N(0, spread^2), variances ~
    InverseGamma(shape, rate) and flat weights. It sums over subsets, one cluster at a time.
    """
    n, logs = len(x), np.linspace(-8, 8, 401)[:, None]
    subsets, v = np.arange(2**n), np.exp(logs)
    members = subsets[:, None] >> np.arange(n) & 1
    sizes, sums, squares = members.sum(axis=1), members @ x, members @ x**2
    misfit = sizes * np.log(2 * np.pi * v) + np.log1p(sizes * spread**2 / v)
    misfit += (squares - sums**2 / (sizes + v / spread**2)) / v
    heights = stats.invgamma.pdf(v, shape, scale=rate) * v * np.exp(gammaln(sizes + 1) - misfit / 2)
    totals = one = np.trapezoid(heights, logs, axis=0)
    for _ in range(k - 1):
        parts = (subsets[subsets & whole == subsets] for whole in subsets)
        totals = np.array([one[own] @ totals[own[-1] - own] for own in parts])
    return np.log(totals[-1]) + gammaln(k) - gammaln(k + n)


def by_collapsing(post, rows, count=10_000):
    """Of full clusters that are well apart, under the default prior: log p(rows) and its error.

    It is Chib's identity at the likeliest labels. Their probability is averaged over the draws.
    Given them the covariances are integrated out, and the scale matrix B by importance sampling.
    """
    rng, (n, d), k = np.random.default_rng(0), rows.shape, post.n_clusters
    x, draws = standardised(post, rows)
    each = zip(draws["weights"], draws["means"], np.linalg.cholesky(draws["covariances"]))
    joints = [
        np.log(w / roots.diagonal(0, 1, 2).prod(axis=1))[:, None]
        - ((np.linalg.inv(roots) @ (x - means[:, None]).mT) ** 2).sum(axis=1) / 2
        for w, means, roots in each
    ]
    shares = softmax(joints, axis=1)
    labels = shares.mean(axis=0).argmax(axis=0)
    chances = shares[:, labels, np.arange(n)].prod(axis=1).reshape(25, -1).mean(axis=1)

    below, scale = np.tril_indices(d), Scales.of(x).with_steps(x).learned(True)
    drawn = scale.root(np.linalg.inv(draws["covariances"]), rng)[:, 0]
    points = np.linalg.cholesky(drawn.mT @ drawn)[:, *below]
    proposal = stats.multivariate_t(points.mean(axis=0), np.cov(points.T), df=200)
    roots = np.zeros((count, d, d))
    roots[:, *below] = points = proposal.rvs(count, rng)
    scales, prior = roots @ roots.mT, stats.wishart(d, np.eye(d) * (d + 4) / 8 / d)

    def is_allowed(matrices):
        pivots = np.linalg.cholesky(matrices[:, ::-1, ::-1]).diagonal(0, 1, 2)[:, ::-1]
        return (pivots**2 > scale.floor).all(axis=1)

    logs = prior.logpdf(scales.T) - np.log(is_allowed(prior.rvs(count, rng)).mean())
    logs += np.log(2 * roots.diagonal(0, 1, 2) ** np.arange(d, 0, -1)).sum(axis=1)
    logs += gammaln(k) - gammaln(k + n) - proposal.logpdf(points)
    for own in (x[labels == c] for c in range(k)):
        m, before, after = len(own), d + 4, d + 3 + len(own)
        scatters = 2 * scales + m * np.cov(own.T, ddof=0)
        logs += gammaln(m + 1) - d / 2 * ((m - 1) * np.log(np.pi) + np.log(m))
        logs += multigammaln(after / 2, d) - after / 2 * np.linalg.slogdet(scatters)[1]
        logs -= multigammaln(before / 2, d) - before / 2 * np.linalg.slogdet(2 * scales)[1]
        # That is under a flat prior on the mean, so the stated one is averaged over its posterior.
        errors = np.matvec(np.linalg.cholesky(scatters), rng.standard_normal((count, d)))
        means = own.mean(axis=0) + errors / np.sqrt(m * rng.chisquare(after - d + 1, (count, 1)))
        logs += stats.norm.logpdf(means, 0, 2.5).sum(axis=1)
    terms = np.exp(logs - logs.max()) * is_allowed(scales), chances
    error = np.sqrt(sum(t.var() / t.mean() ** 2 / len(t) for t in terms))
    total = logs.max() + np.log(terms[0].mean() / chances.mean()) + gammaln(k + 1)
    return total - n * np.log(rows.std(axis=0)).sum(), error


def standardised(post, rows):
    """The rows, and the draws of full clusters with their chains end to end."""
    centre, sds = rows.mean(axis=0), rows.std(axis=0)
    draws = {name: np.concatenate(post.draws[name].to_numpy()) for name in post.draws}
    draws["means"] = (draws["means"] - centre) / sds
    draws["covariances"] = draws["covariances"] / sds / sds[:, None]
    return (rows - centre) / sds, draws


def by_bridge(post, rows):
    """Of full clusters that are well apart, under the default prior: log p(rows) and its error.

    It bridges NumPyro's own log density, with the labels summed out and the scale matrix sampled,
    and adds log k!.
    """
    import jax
    from numpyro import handlers
    from numpyro.distributions.transforms import biject_to
    from numpyro.infer.util import potential_energy

    from latentia.models import mixture_model

    rng, (n, d), k = np.random.default_rng(0), rows.shape, post.n_clusters
    x, draws = standardised(post, rows)
    precisions = np.linalg.inv(draws["covariances"])
    root = Scales.of(x).with_steps(x).learned(True).root(precisions, rng)[:, 0]
    values = {
        "weights": draws["weights"],
        "means": draws["means"],
        "precision_roots": np.linalg.cholesky(precisions),
        "variance_rates": root.diagonal(0, 1, 2) ** 2,
        "covariance_rates": root[:, *np.tril_indices(d, -1)],
    }
    priors = lt.MixturePriors().scaled_to(x)

    def model():
        mixture_model(x, k, priors=priors, covariance="full")

    with jax.enable_x64(True):
        sites = handlers.trace(handlers.seed(model, 0)).get_trace()
        free = {name: biject_to(sites[name]["fn"].support).inv(v) for name, v in values.items()}
        unravel = jax.flatten_util.ravel_pytree({name: v[0] for name, v in free.items()})[1]
        points = np.hstack([np.reshape(free[name], (len(root), -1)) for name in sorted(free)])
        # One point at a time: with vmap, many large triangular solves at once never returned.
        of_point = partial(potential_energy, model, (), {})
        energy = jax.jit(partial(jax.lax.map, lambda z: of_point(unravel(z))))
        fitted, held = np.array_split(points, [3 * len(points) // 4])
        normal = stats.multivariate_normal(fitted.mean(axis=0), np.cov(fitted.T))
        batches = held, *normal.rvs((16, len(held)), rng)
        own, *others = (-np.asarray(energy(z)) - normal.logpdf(z) for z in batches)
    own, others = own - np.log(16), np.concatenate(others) - np.log(16)
    level = brentq(lambda c: expit(others - c).sum() - expit(c - own).sum(), -1e6, 1e6)
    terms = expit(level - own).reshape(25, -1).mean(axis=1), expit(others - level)
    error = np.sqrt(sum(t.var() / t.mean() ** 2 / len(t) for t in terms))
    return level + gammaln(k + 1) - n * np.log(rows.std(axis=0)).sum(), error
