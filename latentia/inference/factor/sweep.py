"""One Gibbs sweep on sufficient statistics, as a pure JAX function of ready-made variates.

Its cost does not depend on the number of complete rows. docs/methods.md derives each step.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from latentia.linalg.compiling import quick_jit
from latentia.models.factor.likelihood import Sufficient, inverse_cholesky, pattern_precisions
from latentia.models.priors import variance_log_prior


class Kind(NamedTuple):
    loadings: str  # "pooled" and "isotropic" are unchanged by rotation; "entrywise" need not be
    correlated: bool
    shared_noise: bool
    conjugate_noise: bool


class Constants(NamedTuple):
    data: Sufficient
    n: Any
    missing: Any  # positions of the missing cells among the incomplete rows' cells, or None
    loading_mean: Any  # (p, q)
    loading_precision: Any  # (p, q)
    free: Any  # (p, q), 1.0 or 0.0
    mean_loc: Any  # (p,)
    mean_variance: Any  # (p,)
    noise_priors: Any  # on variances and on standard deviations; one is None
    noise_rate: Any  # of a conjugate prior, else 0
    concentration: Any  # of the LKJ prior
    variances: Any  # (p,), of the columns
    noise_shape: Any  # of the gamma that the likelihood and a conjugate prior give to 1 / noise
    collapsed_steps: Any
    relaxation: Any  # (2, p), from -1 to 0: for each column's loadings, and for its noise


class State(NamedTuple):
    mean: Any
    loadings: Any
    noise: Any
    correlations: Any


@quick_jit
def run_sweeps(kind: Kind, constants: Constants, state: State, variates: dict[str, Any]) -> Any:
    """The state after each sweep, and the share of its noise proposals that were accepted."""

    def step(state: State, variates: dict[str, Any]) -> Any:
        state, accepted = _sweep(kind, constants, state, variates)
        return state, (state, accepted)

    return jax.lax.scan(step, state, variates)[1]


def _sweep(kind: Kind, fixed: Constants, state: State, variates: dict[str, Any]) -> Any:
    q = state.loadings.shape[1]
    factor_precision = (
        _gram(inverse_cholesky(state.correlations)) if kind.correlated else jnp.eye(q)
    )
    rows, ones = _completed_rows(fixed, state, factor_precision, variates)
    mean = _draw_mean(fixed, state, factor_precision, ones @ rows / fixed.n, variates["mean"])
    rows = rows - ones[:, None] * mean
    pool = (
        _draw_pool(fixed, state.loadings, variates["pool"])
        if kind.loadings == "pooled"
        else jnp.eye(q)
    )
    loadings, noise = state.loadings, state.noise
    if "column" in variates:
        update = partial(_collapsed_update, kind, fixed, rows, factor_precision, pool, variates)
        loadings, noise = jax.lax.fori_loop(0, fixed.collapsed_steps, update, (loadings, noise))

    # Factor scores for the summary rows, and the Wishart part that stands for all other rows.
    weighted = loadings / noise[:, None]
    spread = inverse_cholesky(factor_precision + loadings.T @ weighted)
    scores = (rows @ weighted @ spread.T + variates["scores"]) @ spread
    hidden = variates["hidden"].T @ spread
    products = _gram(scores) + _gram(hidden)
    cross = rows.T @ scores / noise[:, None]

    if kind.loadings == "entrywise":
        centre, error = _draw_entrywise(fixed, products, cross, noise, variates["loadings"])
    else:
        root = _cholesky(products + pool)
        centre, error = _draw_invariant(fixed, root, pool, cross, noise, variates["loadings"])
    of_loadings, of_noise = fixed.relaxation * variates["relax"]
    loadings = _relaxed(loadings, centre, error, of_loadings[:, None])
    squares = ((rows - scores @ loadings.T) ** 2).sum(0) + ((hidden @ loadings.T) ** 2).sum(0)
    noise, accepted = _draw_noise(kind, fixed, squares, noise, of_noise, variates)

    state = State(mean, loadings, noise, state.correlations)
    if kind.loadings == "pooled":
        state = state._replace(loadings=loadings @ (root @ variates["move"]))
    elif "move" in variates:
        state = _rescale(kind, fixed, state, _cholesky(products) @ variates["move"], variates)
    return state, accepted


def _completed_rows(
    fixed: Constants, state: State, factor_precision: Any, variates: dict[str, Any]
) -> tuple[Any, Any]:
    """The summary rows, with the incomplete rows below them and their gaps drawn."""
    data, gaps = fixed.data, fixed.data.gaps
    if gaps is None:
        return data.rows, data.ones
    weights = gaps.observed / state.noise
    spread = inverse_cholesky(factor_precision + pattern_precisions(state.loadings, weights))
    spread = spread[gaps.pattern]
    pull = ((gaps.values - state.mean) * weights[gaps.pattern]) @ state.loadings
    scores = (spread * ((spread * pull[:, None]).sum(2) + variates["gap_scores"])[..., None]).sum(1)
    row, column = fixed.missing
    cells = state.mean[column] + (scores[row] * state.loadings[column]).sum(1)
    cells += jnp.sqrt(state.noise[column]) * variates["gap_cells"]
    filled = gaps.values.at[row, column].set(cells, indices_are_sorted=True, unique_indices=True)
    return jnp.vstack([data.rows, filled]), jnp.concatenate([data.ones, jnp.ones(len(filled))])


def _draw_mean(
    fixed: Constants, state: State, factor_precision: Any, average: Any, normals: Any
) -> Any:
    """The mean with z integrated out: first the average of z, then the mean given that."""
    p = len(average)
    error = state.noise / fixed.n
    total = error + fixed.mean_variance
    weighted = state.loadings / total[:, None]
    spread = inverse_cholesky(fixed.n * factor_precision + state.loadings.T @ weighted)
    scores = (spread @ ((average - fixed.mean_loc) @ weighted) + normals[p:]) @ spread
    target = average - state.loadings @ scores
    centre = target + (fixed.mean_loc - target) * error / total
    return centre + jnp.sqrt(error * fixed.mean_variance / total) * normals[:p]


def _draw_pool(fixed: Constants, loadings: Any, bartlett: Any) -> Any:
    """Omega^-1 of the pooled prior: Wishart, with scale (I + L'L)^-1 in the prior's own units."""
    scatter = jnp.eye(loadings.shape[1]) + loadings.T @ (loadings * fixed.loading_precision)
    return _gram(bartlett.T @ inverse_cholesky(scatter))


def _collapsed_update(
    kind: Kind,
    fixed: Constants,
    rows: Any,
    factor_precision: Any,
    pool: Any,
    variates: dict[str, Any],
    step: Any,
    current: tuple[Any, Any],
) -> tuple[Any, Any]:
    """Redraw one column's loadings and noise with z integrated out.

    Given the other columns, x_j ~ N(L_j m, t) with t = psi_j + L_j V L_j': a regression, whose
    posterior is the proposal. Plain Gibbs crawls where psi_j is small beside t.
    """
    loadings, noise = current
    p = len(loadings)
    j = variates["column"][step]
    is_j, free, column = jnp.arange(p) == j, fixed.free[j], rows[:, j]
    weighted = jnp.where(is_j[:, None], 0.0, loadings / noise[:, None])
    covariance = _gram(inverse_cholesky(factor_precision + loadings.T @ weighted))
    scores = rows @ (weighted @ covariance * free)
    precision = (
        pool * fixed.loading_precision[j]
        if kind.loadings == "pooled"
        else jnp.diag(fixed.loading_precision[j])
    )
    ridge = precision * fixed.variances[j] / 2
    spread = inverse_cholesky(_gram(scores) + ridge)
    whitened = spread @ (column @ scores)
    total = (column @ column - whitened @ whitened) / 2 / variates["column_gamma"][step]
    proposed = (whitened + jnp.sqrt(total) * variates["column_normals"][step]) @ spread * free

    pair = jnp.stack([loadings[j], proposed])
    common = (pair @ covariance * pair).sum(1)
    variances = jnp.stack([noise[j], total - common[1]])
    totals, shifted = variances + common, pair - fixed.loading_mean[j]
    positive = jnp.where(variances > 0, variances, noise[j])
    log_weights = (
        variance_log_prior(jnp.where(is_j, positive[:, None], noise), *fixed.noise_priors)[:, j]
        - (shifted @ precision * shifted).sum(1) / 2
        + (1 + free.sum() / 2) * jnp.log(totals)
        + (pair @ ridge * pair).sum(1) / (2 * totals)
    )
    change = (
        is_j
        & (variances[1] > 0)
        & (log_weights[0] - log_weights[1] < variates["column_slack"][step])
    )
    return jnp.where(change[:, None], proposed, loadings), jnp.where(change, variances[1], noise)


def _relaxed(current: Any, centre: Any, error: Any, relaxation: Any) -> Any:
    """Adler's over-relaxation: a draw from a normal that leans away from the current value."""
    return centre + relaxation * (current - centre) + jnp.sqrt(1 - relaxation**2) * error


def _draw_invariant(
    fixed: Constants, root: Any, pool: Any, cross: Any, noise: Any, normals: Any
) -> Any:
    """The loadings' conditional mean, and a draw of the error about it.

    Row j has precision Z'Z / psi_j + pool / scale_j^2. One basis makes all of them diagonal.
    """
    inverse = jax.scipy.linalg.solve_triangular(root, jnp.eye(len(root)), lower=True)
    axes, shares = jax.lax.linalg.eigh(inverse @ pool @ inverse.T, symmetrize_input=False)
    basis = axes.T @ inverse
    precision = jnp.maximum(1 - shares, 0) / noise[:, None] + shares * fixed.loading_precision
    return jnp.stack([cross @ basis.T / precision, normals / jnp.sqrt(precision)]) @ basis


def _draw_entrywise(fixed: Constants, products: Any, cross: Any, noise: Any, normals: Any) -> Any:
    free, prior = fixed.free, fixed.loading_precision
    from_data = products / noise[:, None, None] * free[:, None] * free[..., None]
    spread = inverse_cholesky(from_data + jnp.eye(len(products)) * prior[:, None])
    whitened = (spread * ((cross + prior * fixed.loading_mean) * free)[:, None]).sum(2)
    return (spread * jnp.stack([whitened, normals])[..., None]).sum(2) * free


def _draw_noise(
    kind: Kind,
    fixed: Constants,
    squares: Any,
    noise: Any,
    relaxation: Any,
    variates: dict[str, Any],
) -> tuple[Any, Any]:
    """The likelihood makes 1 / psi a gamma, whose cube root is all but normal.

    That normal proposes, with over-relaxation. A Metropolis step corrects for it and for the prior.
    """
    current, shape = noise, fixed.noise_shape
    if kind.shared_noise:
        current, squares, relaxation = noise[0], squares.sum(), 0.0
    typical, variance = (squares / 2 + fixed.noise_rate) / shape, 1 / (9 * shape)
    root = jnp.cbrt(typical / current)
    moved = _relaxed(root, 1 - variance, jnp.sqrt(variance) * variates["noise"], relaxation)
    roots = jnp.stack([root, jnp.where(moved > 0, moved, root)])
    log_weights = (3 * shape - 1) * jnp.log(roots) - shape * roots**3
    log_weights += (roots - 1 + variance) ** 2 / (2 * variance)
    pair = typical / roots**3
    if not kind.conjugate_noise:
        log_weights += variance_log_prior(pair, *fixed.noise_priors) + jnp.log(pair)
    loss = log_weights[0] - log_weights[1]
    accept = (moved > 0) & ~(loss > variates["noise_slack"]) & (log_weights[1] > -jnp.inf)
    return jnp.broadcast_to(jnp.where(accept, pair[1], current), noise.shape), accept.mean()


def _rescale(
    kind: Kind, fixed: Constants, state: State, stretch: Any, variates: dict[str, Any]
) -> State:
    """Trade scale between the factors and the loadings, which alternating draws do only slowly."""

    def log_weight(loadings: Any, log_det: Any) -> Any:
        squares = fixed.loading_precision * fixed.free * (loadings - fixed.loading_mean) ** 2
        return (fixed.concentration - 1 + (len(stretch) + 1) / 2) * log_det - squares.sum() / 2

    if kind.correlated:
        lengths = jnp.linalg.norm(stretch, axis=1)
        root = stretch / lengths[:, None]
        proposed = state._replace(loadings=state.loadings * lengths, correlations=root @ root.T)
        gain = (
            log_weight(proposed.loadings, _log_det(root))
            - log_weight(state.loadings, _log_det(_cholesky(state.correlations)))
            + fixed.free.sum(0) @ jnp.log(lengths)
        )
    else:
        proposed = state._replace(loadings=state.loadings @ stretch)
        gain = log_weight(proposed.loadings, 0.0) - log_weight(state.loadings, 0.0)
    return jax.tree.map(partial(jnp.where, -gain < variates["move_slack"]), proposed, state)


def _gram(matrix: Any) -> Any:
    return matrix.T @ matrix


def _cholesky(matrix: Any) -> Any:
    return jax.lax.linalg.cholesky(matrix, symmetrize_input=False)


def _log_det(root: Any) -> Any:
    return 2 * jnp.log(root.diagonal()).sum()
