"""Whole series as NumPyro distributions, for the filters of `autoregression`."""

from typing import ClassVar

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax.scipy.linalg import block_diag, solve_triangular
from numpyro.distributions import constraints

from latentia.linalg.arrays import LOG_TWO_PI, Array
from latentia.models.series import autoregression as ar
from latentia.runtime import full_precision_products


class Autoregression(dist.Distribution):
    """n periods (n, q) of a stationary vector autoregression."""

    arg_constraints: ClassVar[dict[str, constraints.Constraint]] = {}
    pytree_data_fields = ("filters",)
    support = constraints.real_matrix

    def __init__(self, filters: Array, n: int) -> None:
        self.filters = filters
        super().__init__(event_shape=(n, filters.shape[-2]), validate_args=False)

    @full_precision_products
    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        return ar.simulate(self.filters, jax.random.normal(key, sample_shape + self.event_shape))

    @full_precision_products
    def log_prob(self, value: Array) -> Array:
        (n, q), count = self.event_shape, len(self.filters)
        orders = jnp.minimum(jnp.arange(n), count - 1)
        # What a roll brings round from the end meets only the zeros of a filter of lower order.
        windows = jnp.concatenate([jnp.roll(value, lag, -2) for lag in range(count)], axis=-1)
        innovations = jnp.einsum("tab,...tb->...ta", jnp.asarray(self.filters)[orders], windows)
        log_dets = jnp.linalg.slogdet(self.filters[..., :q])[1][orders].sum()
        return log_dets - (innovations**2 + LOG_TWO_PI).sum(axis=(-2, -1)) / 2


class SeriesRows(dist.Distribution):
    """x_t = loc_t + L z_t + e_t, as (n, p), with z and any NaN cells integrated out.

    The density is the plain Kalman filter's, whose state holds the lags of z and of every noise.
    """

    arg_constraints: ClassVar[dict[str, constraints.Constraint]] = {}
    pytree_data_fields = ("loc", "loadings", "factor_filters", "noise_filters")
    support = constraints.real_matrix

    def __init__(
        self, loc: Array, loadings: Array, factor_filters: Array, noise_filters: Array
    ) -> None:
        self.loc, self.loadings = loc, loadings
        self.factor_filters, self.noise_filters = factor_filters, noise_filters
        super().__init__(event_shape=loc.shape, validate_args=False)

    @full_precision_products
    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        (n, p), q = self.event_shape, self.loadings.shape[1]
        normals = jax.random.normal(key, (*sample_shape, n, p + q))
        factors = ar.simulate(self.factor_filters, normals[..., :q])
        noise = ar.simulate(self.noise_filters, normals[..., q:].mT[..., None])
        return self.loc + factors @ self.loadings.T + noise[..., 0].mT

    @full_precision_products
    def log_prob(self, value: Array) -> Array:
        return jnp.vectorize(self._of_one, signature="(n,p)->()")(jnp.asarray(value) - self.loc)

    def _of_one(self, centred: Array) -> Array:
        (p, q), m = self.loadings.shape, len(self.factor_filters) - 1
        r = self.noise_filters.shape[1] - 1
        # For each order, (z_t, x_t - loc_t) and the next state are linear in the earlier lags of z
        # and e, and in this period's standard normal innovations.
        size, maps = m * q + r * p, []
        transitions, roots = ar.regressions_of(self.factor_filters)
        coefficients, sds = ar.regressions_of(self.noise_filters)
        for order in range(max(m, r) + 1):
            own = coefficients[:, min(order, r), 0, :]
            by_lag = (jnp.eye(p)[:, None, :] * own[:, :, None]).reshape(p, r * p)
            scales = block_diag(roots[min(order, m)], jnp.diag(sds[:, min(order, r), 0, 0]))
            latest = jnp.hstack([block_diag(transitions[min(order, m)], by_lag), scales])
            factors, noise, earlier = latest[:q], latest[q:], jnp.eye(size, size + q + p)
            state = [jnp.vstack([factors, earlier])[: m * q]]
            state.append(jnp.vstack([noise, earlier[m * q :]])[: r * p])
            maps.append(jnp.vstack([self.loadings @ factors + noise, *state]))
        stacked = jnp.stack(maps)

        def step(carried: tuple[Array, Array], period: tuple[Array, Array]) -> tuple[tuple, Array]:
            (mean, covariance), (row, order) = carried, period
            seen = ~jnp.isnan(row)
            weights = stacked[order] * jnp.append(seen, jnp.ones(size))[:, None]
            carry, shocks = weights[:, :size], weights[:, size:]
            mean, joint = carry @ mean, carry @ covariance @ carry.T + shocks @ shocks.T
            root = jnp.linalg.cholesky(joint[:p, :p] + jnp.diag(1.0 - seen))
            sides = jnp.column_stack([jnp.where(seen, row, 0.0) - mean[:p], joint[:p, p:]])
            solved = solve_triangular(root, sides, lower=True)
            errors, gains = solved[:, 0], solved[:, 1:]
            density = -(errors @ errors + LOG_TWO_PI * seen.sum()) / 2
            carried = mean[p:] + errors @ gains, joint[p:, p:] - gains.T @ gains
            return carried, density - jnp.log(root.diagonal()).sum()

        orders = jnp.minimum(jnp.arange(len(centred)), max(m, r))
        first = jnp.zeros(size), jnp.zeros((size, size))
        return jax.lax.scan(step, first, (centred, orders))[1].sum()
