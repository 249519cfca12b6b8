"""A path model as a generative NumPyro model."""

from collections.abc import Sequence
from typing import ClassVar

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.distributions import constraints

from latentia.linalg.arrays import Array
from latentia.models.factor.distributions import FactorRows
from latentia.models.factor.estimate import Estimate
from latentia.models.factor.observation import Observation
from latentia.models.factor.paths import Paths
from latentia.models.factor.paths_priors import PathPriors, sample_point
from latentia.models.factor.reduction import low_rank
from latentia.models.sites import sample_tail_df

Units = tuple[Array, Array]  # each group's centres and scales, (group, p)


def observed_model(
    x: Sequence[Observation], paths: Paths, priors: PathPriors, tail_df: float | None, units: Units
) -> dict[str, Array]:
    """The model of each group's observation of its standardised rows."""
    sites, estimates = _parameters(paths, priors, tail_df, units)
    numpyro.factor("x", sum(own.log_likelihood(at) for own, at in zip(x, estimates)))
    return sites


def rows_model(
    x: Array | None,
    paths: Paths,
    priors: PathPriors,
    tail_df: float | None,
    units: Units,
    *,
    gaps: bool = False,
) -> dict[str, Array]:
    """Of standardised rows, each followed by its group's code; or of a new row in each group."""
    sites, estimates = _parameters(paths, priors, tail_df, units)
    parts = [
        FactorRows(at.mean, at.loadings, at.noise, sites.get("tail_df"), gaps) for at in estimates
    ]
    codes = jnp.arange(len(parts)) if x is None else x[:, -1].astype(int)
    with numpyro.plate("row", len(codes)):
        numpyro.sample("x", _RowsByGroup(parts, codes), obs=None if x is None else x[:, :-1])
    return sites


def _parameters(
    paths: Paths, priors: PathPriors, tail_df: float | None, units: Units
) -> tuple[dict[str, Array], list[Estimate]]:
    sites = {"parameters": sample_point(paths, priors), **sample_tail_df(priors.tail_df, tail_df)}
    at, (center, scale) = paths.matrices(sites["parameters"]), units
    loadings, noise, _ = low_rank(paths, at, priors.variances)
    df = np.ones(1) * sites["tail_df"] if tail_df is None else np.zeros(0)
    parts = zip((at.mean - center) / scale, loadings / scale[..., None], noise / scale**2)
    return sites, [Estimate._make([*own, np.eye(loadings.shape[-1]), df]) for own in parts]


class _RowsByGroup(dist.Distribution):
    """Row i follows `parts[codes[i]]`."""

    arg_constraints: ClassVar[dict[str, constraints.Constraint]] = {}
    pytree_data_fields = ("parts", "codes")
    support = constraints.real_vector

    def __init__(self, parts: list[FactorRows], codes: Array) -> None:
        self.parts, self.codes = parts, codes
        super().__init__(codes.shape, parts[0].event_shape, validate_args=False)

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        rows = [part.sample(key, (*sample_shape, len(self.codes))) for part in self.parts]
        return jnp.select([self.codes[:, None] == g for g in range(len(rows))], rows)

    def log_prob(self, value: Array) -> Array:
        densities = [part.log_prob(value) for part in self.parts]
        return jnp.select([self.codes == g for g in range(len(densities))], densities)
