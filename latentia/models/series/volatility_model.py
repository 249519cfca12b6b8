"""The NumPyro side of `volatility`: the weights' site, and the law of a whole series."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.distributions import constraints

from latentia.linalg.arrays import Array
from latentia.linalg.lowrank import condition_rows, find_patterns
from latentia.models.factor.distributions import FactorRows
from latentia.models.factor.estimate import Estimate
from latentia.models.factor.model import observed_model
from latentia.models.series.volatility import WEIGHTS, VolatileRows, simulated_scales
from latentia.runtime import full_precision_products


def _sample_weights() -> Array:
    return numpyro.sample(WEIGHTS, dist.Dirichlet(jnp.ones(3)))


def observed_volatile_model(x: VolatileRows, **static: Any) -> dict[str, Array]:
    """`observed_model`, for rows whose scale persists."""
    weights = _sample_weights()
    rows: Any = x._replace(weights=weights)
    return observed_model(rows, **static) | {WEIGHTS: weights}


def observe_scaled(
    sites: dict[str, Array], x: Array | None, n: int, volatility: bool, explicit_latent: bool
) -> dict[str, Array]:
    """The site "x" of n periods without lags, given the other `sites`. It returns any weights."""
    if explicit_latent:
        raise ValueError(
            "explicit_latent is for normal rows without volatility. For Student rows use "
            "factor_model; with volatility, draw the factors by a posterior's latent_draws."
        )
    found = {WEIGHTS: _sample_weights()} if volatility else {}
    mean, loadings, noise = sites["mean"], sites["loadings"], sites["noise_variances"]
    gaps = x is not None and (isinstance(x, jax.core.Tracer) or bool(np.isnan(x).any()))
    weights = found.get(WEIGHTS, jnp.eye(3)[0])
    law = VolatileSeries(mean, loadings, noise, sites.get("tail_df"), weights, n, gaps)
    numpyro.sample("x", law, obs=x)
    return found


class VolatileSeries(dist.Distribution):
    """The periods (n, p). With `gaps`, NaN cells are missing and are integrated out."""

    arg_constraints: ClassVar[dict[str, constraints.Constraint]] = {}
    pytree_data_fields = ("loc", "loadings", "noise_variances", "df", "weights")
    pytree_aux_fields = ("gaps",)
    support = constraints.real_matrix

    def __init__(
        self,
        loc: Array,
        loadings: Array,
        noise_variances: Array,
        df: Array | None,
        weights: Array,
        n: int,
        gaps: bool,
    ) -> None:
        self.loc, self.loadings, self.noise_variances = loc, loadings, noise_variances
        self.df, self.weights, self.gaps = df, weights, gaps
        super().__init__((), (n, len(loadings)), validate_args=False)

    @full_precision_products
    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        (n, p), scatter = self.event_shape, (self.loadings, self.noise_variances)
        rows = FactorRows(jnp.zeros((n, p)), *scatter, self.df, False).sample(key, sample_shape)
        distances = condition_rows(rows.reshape(-1, p), None, *scatter).distances
        distances, first = distances.reshape(rows.shape[:-1]), jnp.ones(sample_shape)
        scales = simulated_scales(distances, p, self.weights, self.df, first)
        return self.loc + jnp.sqrt(scales)[..., None] * rows

    @full_precision_products
    def log_prob(self, value: Array) -> Array:
        return jnp.vectorize(self._of_one_series, signature="(n,p)->()")(value)

    def _of_one_series(self, values: Array) -> Array:
        rows, patterns = find_patterns(values) if self.gaps else (values, None)
        df = jnp.zeros(0) if self.df is None else jnp.reshape(self.df, 1)
        root = jnp.eye(self.loadings.shape[1])
        at = Estimate._make([self.loc, self.loadings, self.noise_variances, root, df, df[:0]])
        return VolatileRows._make([rows, patterns, df, self.weights]).log_likelihood(at)
