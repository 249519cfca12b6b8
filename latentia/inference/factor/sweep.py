"""Gibbs sweeps on the moments of complete rows, as pure JAX functions of ready-made variates.

Their cost does not depend on the number of rows. docs/methods.md derives each step.
"""

from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpyro.distributions as dist

from latentia.inference.factor.floating import Floating
from latentia.inference.factor.ridge import along_ridges
from latentia.linalg.arrays import Array
from latentia.linalg.cholesky_jax import cholesky, inverse_cholesky
from latentia.linalg.compiling import quick_jit
from latentia.models.factor.noise import Noise
from latentia.models.factor.observation import Completed, Regressions
from latentia.models.factor.sites import PriorForm
from latentia.models.sites import variance_log_prior

_WIDE, _LEAST_SHARE = 2, 1e-8

Variates = Mapping[str, Array]
Given = TypeVar("Given")
Found = TypeVar("Found")


class Kind(NamedTuple):
    """What decides which steps are compiled."""

    loadings: PriorForm
    correlated: bool
    noise: Noise
    conjugate_noise: bool


class Constants(NamedTuple):
    loading_mean: Array  # (p, q)
    loading_precision: Array  # (p, q)
    free: Array  # (p, q), 1.0 or 0.0
    pool_df: Array  # of a pooled prior's Wishart, given the loadings
    mean_loc: Array  # (p,)
    mean_variance: Array  # (p,)
    # On variances and on standard deviations; one is None.
    noise_priors: tuple[dist.Distribution | None, dist.Distribution | None]
    noise_shape: Array  # of a conjugate prior, else 0
    noise_rate: Array  # likewise
    concentration: Array  # of the LKJ prior
    n: Array
    variances: Array  # (p,), of the columns
    collapsed_steps: Array
    relaxation: Array  # (2, p), from -1 to 0: for each column's loadings, and for its noise
    items: Floating | None = None

    def given(self, noise: Array) -> "Constants":
        """With the priors that ordinal items have at these noise variances."""
        if self.items is None:
            return self
        sd = self.items.sd(noise)
        loc, variance = self.items.mean_prior(noise, self.mean_loc, self.mean_variance)
        return self._replace(
            loading_mean=self.loading_mean * sd,
            loading_precision=self.loading_precision / sd**2,
            mean_loc=loc,
            mean_variance=variance,
        )


class State(NamedTuple):
    mean: Array
    loadings: Array
    noise: Array
    correlations: Array


class _Rows(NamedTuple):
    """Summary rows. They are never centred, since a copy of wide ones costs most of a sweep."""

    values: Array  # (r, p)
    ones: Array  # (r,)
    sums: Array  # (p,)
    squares: Array  # (p,)

    def times(self, mean: Array, matrix: Array) -> Array:
        return self.values @ matrix - self.ones[:, None] * (mean @ matrix)


@quick_jit
def run_sweeps(
    kind: Kind, fixed: Constants, moments: Completed, states: State, variates: Variates, number: int
) -> tuple[State, Array]:
    """For each chain, the state after each sweep, and its share of accepted noise proposals.

    `variates` start with (pass, chain, sweep), and this is pass `number`.
    """

    def chain(own: tuple[Completed, State, Variates]) -> tuple[State, Array]:
        rows: Array
        ones: Array
        (rows, ones, stretch, cuts), state, variates = own
        stated = fixed
        if fixed.items is not None and cuts is not None:
            stated = fixed._replace(items=fixed.items._replace(cuts=cuts))
        if stretch is not None:
            state, root = _stretch(kind, fixed, state, stretch, variates["stretch_slack"][0])
            rows, ones = root * rows, root * ones

        held = _Rows(rows, ones, ones @ rows, (rows**2).sum(0))

        def step(state: State, variates: Variates) -> tuple[State, tuple[State, Array]]:
            state, accepted = _sweep(kind, stated, held, state, variates)
            return state, (state, accepted)

        return jax.lax.scan(step, state, variates)[1]

    return _for_each(chain, (moments, states, {k: v[number] for k, v in variates.items()}))


@quick_jit
def regress(
    kind: Kind, fixed: Constants, sums: Regressions, states: State, variates: Variates
) -> State:
    """Each column's mean, loadings and noise, given the factors and its observed cells alone."""

    def chain(own: tuple[Regressions, State, Variates]) -> State:
        (products, cross, squares, counts), state, variates = own
        p, q = state.loadings.shape
        own_prior = _pool(kind, fixed, state.loadings, variates) * fixed.loading_precision[:, None]
        prior = (
            jnp.pad(own_prior, ((0, 0), (0, 1), (0, 1))).at[:, q, q].set(1 / fixed.mean_variance)
        )
        pull = jnp.column_stack(
            [fixed.loading_precision * fixed.loading_mean, fixed.mean_loc / fixed.mean_variance]
        )
        free, noise = jnp.column_stack([fixed.free, jnp.ones(p)]), state.noise[:, None]
        drawn = _draw_rows(
            products / noise[..., None], prior, cross / noise + pull, free, variates
        ).sum(0)
        left = squares + (drawn * ((products * drawn[:, None]).sum(2) - 2 * cross)).sum(1)
        noise, _ = _draw_noise(kind, fixed, left, counts, state.noise, jnp.zeros(p), variates)
        return State(drawn[:, q], drawn[:, :q], noise, state.correlations)

    return _for_each(chain, (sums, states, variates))


def _for_each(chain: Callable[[Given], Found], given: Given) -> Found:
    """Several chains share each small operation's overhead. One compiles sooner unbatched."""
    several = len(jax.tree.leaves(given)[0]) > 1
    return jax.vmap(chain)(given) if several else jax.lax.map(chain, given)


def _sweep(
    kind: Kind, stated: Constants, rows: _Rows, state: State, variates: Variates
) -> tuple[State, Array]:
    (p, q), fixed = state.loadings.shape, stated.given(state.noise)
    factor_precision = (
        _gram(inverse_cholesky(state.correlations)) if kind.correlated else jnp.eye(q)
    )
    weight = rows.ones @ rows.ones
    mean = _draw_mean(fixed, state, factor_precision, rows.sums / weight, weight, variates["mean"])
    pool = _pool(kind, fixed, state.loadings, variates)
    loadings, noise = state.loadings, state.noise
    if "column" in variates:
        update = partial(
            _collapsed_update, kind, fixed, rows, mean, factor_precision, pool, variates
        )
        loadings, noise = jax.lax.fori_loop(0, fixed.collapsed_steps, update, (loadings, noise))

    # Factor scores for the summary rows, and the Wishart part that stands for all other rows.
    weighted = loadings / noise[:, None]
    spread = inverse_cholesky(factor_precision + loadings.T @ weighted)
    scores = (rows.times(mean, weighted) @ spread.T + variates["scores"]) @ spread
    hidden = variates["hidden"].T @ spread
    products = _gram(scores) + _gram(hidden)
    sums = (scores.T @ rows.values).T - mean[:, None] * (rows.ones @ scores)
    cross = sums / noise[:, None]

    if kind.loadings == "entrywise":
        prior = fixed.loading_precision
        centre, error = _draw_rows(
            products / noise[:, None, None],
            jnp.eye(q) * prior[:, None],
            cross + prior * fixed.loading_mean,
            fixed.free,
            variates,
        )
    else:
        root = cholesky(products + pool)
        centre, error = _draw_invariant(fixed, root, pool, cross, noise, variates["loadings"])
    of_loadings, of_noise = fixed.relaxation * variates["relax"]
    loadings = _relaxed(loadings, centre, error, of_loadings[:, None])
    squares = rows.squares + mean * (weight * mean - 2 * rows.sums)
    squares += (loadings * (loadings @ products - 2 * sums)).sum(1)

    def exactly() -> Array:
        errors = rows.values - rows.ones[:, None] * mean - scores @ loadings.T
        return (errors**2).sum(0) + ((hidden @ loadings.T) ** 2).sum(0)

    # The difference loses digits where a column has next to no noise.
    is_wide, is_sound = p > _WIDE * len(scores), (squares > _LEAST_SHARE * rows.squares).all()
    squares = (
        jax.lax.cond(is_sound, jnp.copy, lambda _: exactly(), squares) if is_wide else exactly()
    )
    counts, lean = jnp.full(p, fixed.n), None
    if (items := stated.items) is not None:
        pulls = loadings @ pool * stated.loading_precision * items.is_item[:, None]
        more = items.scatter(mean)
        squares += (pulls * loadings).sum(1) + more[0]
        counts += fixed.free.sum(1) * items.is_item + more[1]
        lean = (pulls * stated.loading_mean).sum(1)
    noise, accepted = _draw_noise(kind, fixed, squares, counts, noise, of_noise, variates, lean)

    state, fixed = State(mean, loadings, noise, state.correlations), stated.given(noise)
    if kind.loadings == "pooled":
        state = state._replace(loadings=loadings @ (root @ variates["move"]))
    elif "move" in variates:
        state = _rescale(kind, fixed, state, cholesky(products) @ variates["move"], variates)
    priors = fixed.loading_mean, fixed.loading_precision, fixed.concentration
    loadings, correlations = along_ridges(state.loadings, state.correlations, *priors, variates)
    return state._replace(loadings=loadings, correlations=correlations), accepted


def _stretch(
    kind: Kind, fixed: Constants, state: State, by: Array, slack: Array
) -> tuple[State, Array]:
    """Multiply the covariance `by` a number that the rows leave to the priors. Also its root."""

    def log_prior(loadings: Array, noise: Array) -> Array:
        total = variance_log_prior(kind.noise.free(noise), *fixed.noise_priors).sum()
        if kind.loadings == "pooled":
            return total - fixed.pool_df * _log_det(cholesky(_pool_scatter(fixed, loadings))) / 2
        return total + _normal_log_prior(fixed, loadings)

    gain = log_prior(jnp.sqrt(by) * state.loadings, by * state.noise)
    gain -= log_prior(state.loadings, state.noise)
    gain += (fixed.free.sum() / 2 + kind.noise.free(state.noise).size) * jnp.log(by)
    by = jnp.where(-gain < slack, by, 1.0)
    root = jnp.sqrt(by)
    return state._replace(loadings=root * state.loadings, noise=by * state.noise), root


def _draw_mean(
    fixed: Constants,
    state: State,
    factor_precision: Array,
    average: Array,
    weight: Array,
    normals: Array,
) -> Array:
    """The mean with z integrated out: first the average of z, then the mean given that."""
    p = len(average)
    error = state.noise / weight
    total = error + fixed.mean_variance
    weighted = state.loadings / total[:, None]
    spread = inverse_cholesky(weight * factor_precision + state.loadings.T @ weighted)
    scores = (spread @ ((average - fixed.mean_loc) @ weighted) + normals[p:]) @ spread
    target = average - state.loadings @ scores
    centre = target + (fixed.mean_loc - target) * error / total
    return centre + jnp.sqrt(error * fixed.mean_variance / total) * normals[:p]


def _pool(kind: Kind, fixed: Constants, loadings: Array, variates: Variates) -> Array:
    """Omega^-1 of a pooled prior: Wishart, with scale (I + L'L)^-1 in the prior's own units."""
    if kind.loadings != "pooled":
        return jnp.eye(loadings.shape[1])
    return _gram(variates["pool"].T @ inverse_cholesky(_pool_scatter(fixed, loadings)))


def _pool_scatter(fixed: Constants, loadings: Array) -> Array:
    return jnp.eye(loadings.shape[1]) + loadings.T @ (loadings * fixed.loading_precision)


def _normal_log_prior(fixed: Constants, loadings: Array) -> Array:
    return -(fixed.loading_precision * fixed.free * (loadings - fixed.loading_mean) ** 2).sum() / 2


def _collapsed_update(
    kind: Kind,
    fixed: Constants,
    rows: _Rows,
    mean: Array,
    factor_precision: Array,
    pool: Array,
    variates: Variates,
    step: Array,
    current: tuple[Array, Array],
) -> tuple[Array, Array]:
    """Redraw one column's loadings and noise with z integrated out.

    Given the other columns, x_j ~ N(L_j m, t) with t = psi_j + L_j V L_j': a regression, whose
    posterior is the proposal. Plain Gibbs crawls where psi_j is small beside t.
    """
    loadings, noise = current
    p = len(loadings)
    j = variates["column"][step]
    is_j, free, column = jnp.arange(p) == j, fixed.free[j], rows.values[:, j] - rows.ones * mean[j]
    weighted = jnp.where(is_j[:, None], 0.0, loadings / noise[:, None])
    covariance = _gram(inverse_cholesky(factor_precision + loadings.T @ weighted))
    scores = rows.times(mean, weighted @ covariance * free)
    precision = pool * fixed.loading_precision[j]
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


def _relaxed(current: Array, centre: Array, error: Array, relaxation: Array) -> Array:
    """Adler's over-relaxation: a draw from a normal that leans away from the current value."""
    return centre + relaxation * (current - centre) + jnp.sqrt(1 - relaxation**2) * error


def _draw_invariant(
    fixed: Constants, root: Array, pool: Array, cross: Array, noise: Array, normals: Array
) -> Array:
    """The loadings' conditional mean, and a draw of the error about it.

    Row j has precision Z'Z / psi_j + pool / scale_j^2. One basis makes all of them diagonal.
    """
    inverse = jax.scipy.linalg.solve_triangular(root, jnp.eye(len(root)), lower=True)
    axes, shares = jax.lax.linalg.eigh(inverse @ pool @ inverse.T, symmetrize_input=False)
    basis = axes.T @ inverse
    precision = jnp.maximum(1 - shares, 0) / noise[:, None] + shares * fixed.loading_precision
    return jnp.stack([cross @ basis.T / precision, normals / jnp.sqrt(precision)]) @ basis


def _draw_rows(
    from_data: Array, prior: Array, pull: Array, free: Array, variates: Variates
) -> Array:
    """The same for rows that each have their own precision, `from_data` + `prior` (p, k, k)."""
    spread = inverse_cholesky(from_data * free[:, None] * free[..., None] + prior)
    whitened = (spread * (pull * free)[:, None]).sum(2)
    return (spread * jnp.stack([whitened, variates["loadings"]])[..., None]).sum(2) * free


def _draw_noise(
    kind: Kind,
    fixed: Constants,
    squares: Array,
    counts: Array,
    noise: Array,
    relaxation: Array,
    variates: Variates,
    lean: Array | None = None,
) -> tuple[Array, Array]:
    """The likelihood makes 1 / psi a gamma, whose cube root is all but normal.

    That normal proposes, with over-relaxation. A Metropolis step corrects for it and for the prior.
    An item's noise has no prior but exp(`lean` / sd), from its slopes' prior mean.
    """
    current, squares = kind.noise.free(noise), kind.noise.summed(squares)
    shape = kind.noise.summed(counts) / 2 + fixed.noise_shape
    relaxation = kind.noise.free(relaxation)
    typical, variance = (squares / 2 + fixed.noise_rate) / shape, 1 / (9 * shape)
    root = jnp.cbrt(typical / current)
    moved = _relaxed(root, 1 - variance, jnp.sqrt(variance) * variates["noise"], relaxation)
    roots = jnp.stack([root, jnp.where(moved > 0, moved, root)])
    log_weights = (3 * shape - 1) * jnp.log(roots) - shape * roots**3
    log_weights += (roots - 1 + variance) ** 2 / (2 * variance)
    pair = typical / roots**3
    prior: Array = jnp.zeros(())
    if not kind.conjugate_noise:
        prior = variance_log_prior(pair, *fixed.noise_priors) + jnp.log(pair)
    if fixed.items is not None and lean is not None:
        prior = jnp.where(fixed.items.is_item, lean / jnp.sqrt(pair), prior)
    log_weights += prior
    loss = log_weights[0] - log_weights[1]
    accept = (moved > 0) & ~(loss > variates["noise_slack"]) & (log_weights[1] > -jnp.inf)
    return jnp.broadcast_to(jnp.where(accept, pair[1], current), noise.shape), accept.mean()


def _rescale(
    kind: Kind, fixed: Constants, state: State, stretch: Array, variates: Variates
) -> State:
    """Trade scale between the factors and the loadings, which alternating draws do only slowly."""

    def log_weight(loadings: Array, log_det: Array | float) -> Array:
        power = fixed.concentration - 1 + (len(stretch) + 1) / 2
        return power * log_det + _normal_log_prior(fixed, loadings)

    if kind.correlated:
        lengths = jnp.linalg.norm(stretch, axis=1)
        root = stretch / lengths[:, None]
        proposed = state._replace(loadings=state.loadings * lengths, correlations=root @ root.T)
        gain = (
            log_weight(proposed.loadings, _log_det(root))
            - log_weight(state.loadings, _log_det(cholesky(state.correlations)))
            + fixed.free.sum(0) @ jnp.log(lengths)
        )
    else:
        proposed = state._replace(loadings=state.loadings @ stretch)
        gain = log_weight(proposed.loadings, 0.0) - log_weight(state.loadings, 0.0)
    return jax.tree.map(partial(jnp.where, -gain < variates["move_slack"]), proposed, state)


def _gram(matrix: Array) -> Array:
    return matrix.T @ matrix


def _log_det(root: Array) -> Array:
    return 2 * jnp.log(root.diagonal()).sum()
