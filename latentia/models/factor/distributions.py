"""The NumPyro distributions that the factor model needs and NumPyro lacks."""

from collections.abc import Callable
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax.typing import ArrayLike
from numpyro.distributions import constraints

from latentia.linalg.arrays import Array
from latentia.linalg.compiling import require_sound_compiler
from latentia.linalg.lowrank import cell_counts, condition_rows, find_patterns
from latentia.models.factor import pooled
from latentia.models.tails import tails_with
from latentia.runtime import full_precision_products


class PooledLoadings(dist.Distribution):
    """A prior on (p, q) loadings that learns how strong each factor is: a matrix t.

        Omega ~ InverseWishart(q + 2, I),    row j | Omega ~ N(0, scale_j^2 Omega)

    Each loading has mean 0 and standard deviation `scale` (a number, or (p,)), with heavy tails.
    Rotation leaves it unchanged. Independent normal loadings instead inflate every factor's
    variance by about p / n, which swamps the data in a wide table.

    Args:
        scale: a number, or (p,).
        shape: (p, q). A model sets it to that of its loadings.
    """

    arg_constraints: ClassVar[dict[str, constraints.Constraint]] = {"scale": constraints.positive}
    support = constraints.real_matrix

    def __init__(self, scale: ArrayLike = 0.5, shape: tuple[int, int] = (1, 1)) -> None:
        self.scale = scale
        super().__init__(event_shape=shape)

    @property
    def df(self) -> int:
        """The degrees of freedom of Omega's inverse Wishart prior."""
        return self.plain.df(self.event_shape[1])

    @property
    def plain(self) -> pooled.PooledLoadings:
        """This prior in plain arrays, for code that does not import NumPyro."""
        return pooled.PooledLoadings._make([self.scale])

    @full_precision_products
    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        """Loadings (*sample_shape, p, q), drawn with the JAX `key`."""
        p, q = self.event_shape
        normals = jax.random.normal(key, (*sample_shape, self.df + p, q))
        pool, rows = normals[..., : self.df, :], normals[..., self.df :, :]
        root = jnp.linalg.cholesky(pool.mT @ pool)
        return rows @ jnp.linalg.inv(root) * jnp.reshape(self.scale, (-1, 1))

    @full_precision_products
    def log_prob(self, value: Array) -> Array:
        """The log density (...) of loadings `value` (..., p, q)."""
        require_sound_compiler()
        return self.plain.log_prob(jnp.asarray(value))


class Entries(dist.Distribution):
    """The entries marked in a constant boolean `mask` of an array whose prior is elementwise."""

    arg_constraints: ClassVar[dict[str, constraints.Constraint]] = {}
    pytree_data_fields = ("base_dist",)
    pytree_aux_fields = ("mask_shape", "positions")

    def __init__(self, base_dist: dist.Distribution, mask: np.ndarray) -> None:
        self.base_dist = base_dist
        self.mask_shape, self.positions = mask.shape, tuple(np.flatnonzero(mask).tolist())
        super().__init__(event_shape=(len(self.positions),))

    @property
    def support(self) -> constraints.Constraint:
        def marked(bound: Array) -> Array:
            return self._marked(jnp.broadcast_to(bound, self.mask_shape))

        return constraints.independent(jax.tree.map(marked, self.base_dist.support), 1)

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        return self._marked(self.base_dist.expand(self.mask_shape).sample(key, sample_shape))

    def log_prob(self, value: Array) -> Array:
        batch = value.shape[:-1]
        whole = self.base_dist.support.feasible_like(jnp.zeros((*batch, *self.mask_shape)))
        whole = whole.reshape(*batch, -1).at[..., np.array(self.positions, int)].set(value)
        densities = self.base_dist.log_prob(whole.reshape(*batch, *self.mask_shape))
        return self._marked(densities).sum(-1)

    def _marked(self, array: Array) -> Array:
        flat = array.reshape(*array.shape[: -len(self.mask_shape)], -1)
        return flat[..., np.array(self.positions, int)]


class Flat(dist.ImproperUniform):
    """A vector whose density comes from a `numpyro.factor`, and whose samples from `draw`."""

    pytree_aux_fields = ("draw",)

    def __init__(
        self,
        support: constraints.Constraint,
        size: int,
        draw: Callable[[Array, tuple[int, ...]], Array],
    ) -> None:
        self.draw = draw
        super().__init__(support, (), (size,))

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        return self.draw(key, sample_shape)


class FactorRows(dist.Distribution):
    """x ~ N(mean, L L' + Psi), or Student with that scatter if `df` is given.

    With `gaps`, NaN cells are missing and are integrated out. For several tables, each with its
    own parameters, `loc` is (..., n, p), `loadings` (..., p, q) and `df` (...).
    """

    arg_constraints: ClassVar[dict[str, constraints.Constraint]] = {}
    pytree_data_fields = ("loc", "loadings", "noise_variances", "df")
    pytree_aux_fields = ("gaps",)
    support = constraints.real_vector

    def __init__(
        self, loc: Array, loadings: Array, noise_variances: Array, df: Array | None, gaps: bool
    ) -> None:
        self.loc, self.loadings, self.noise_variances = loc, loadings, noise_variances
        self.df, self.gaps = df, gaps
        super().__init__(jnp.shape(loc)[:-1], loadings.shape[-2:-1], validate_args=False)

    @full_precision_products
    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        (p, q), shape = self.loadings.shape[-2:], (*sample_shape, *self.batch_shape)
        normals = jax.random.normal(key, (*shape, p + q))
        if self.df is not None:
            half = jnp.asarray(self.df)[..., None, None] / 2
            gammas = jax.random.gamma(jax.random.fold_in(key, 1), half, (*shape, 1))
            normals *= jnp.sqrt(half / gammas)
        noise = normals[..., q:] * jnp.sqrt(self.noise_variances)[..., None, :]
        return self.loc + normals[..., :q] @ self.loadings.mT + noise

    @full_precision_products
    def log_prob(self, value: Array) -> Array:
        centred: Array = jnp.asarray(value) - self.loc
        densities = self._of_one_table
        for _ in self.loadings.shape[:-2]:
            densities = jax.vmap(densities, (-3, -3, -2, -1), -2)
        return densities(centred, self.loadings, self.noise_variances, self.df)

    def _of_one_table(
        self, centred: Array, loadings: Array, noise: Array, df: Array | None
    ) -> Array:
        rows = centred.reshape(-1, centred.shape[-1])
        rows, patterns = find_patterns(rows) if self.gaps else (rows, None)
        found = condition_rows(rows, patterns, loadings, noise)
        densities = tails_with(df).log_densities(
            found.constants, found.distances, cell_counts(rows, patterns)
        )
        return jnp.reshape(densities, centred.shape[:-1])
