"""A path model of ordinal items, in one group or several, as a generative NumPyro model.

A threshold's prior is on the probit scale of the first group that has it. The prior is cut off
where a fixed or shared loading would leave an item no noise, and where a group's own threshold
would pass one that it shares.
"""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

from latentia.linalg.arrays import Array
from latentia.models.bound import AUXILIARY
from latentia.models.factor.blocks import BlockMoments, Blocks
from latentia.models.factor.paths_model import (
    RowsByGroup,
    moments_log_likelihood,
    sample_auxiliary,
    sample_point,
)
from latentia.models.factor.paths_priors import PathPriors
from latentia.models.factor.reduction import conditional
from latentia.models.ordinal.cuts import Responses, edges_of
from latentia.models.ordinal.model import ItemRows, Sizes, sample_cuts
from latentia.models.ordinal.paths_sites import (
    NO_NOISE,
    has_noise,
    is_inside,
    threshold_places,
    whole_sizes,
)
from latentia.models.ordinal.thresholds import ThresholdSets
from latentia.models.ordinal.unit_scale import UnitScale
from latentia.models.sites import sample_array


def item_paths_model(
    x: Array | None,
    scale: UnitScale,
    sizes: Sizes,
    priors: PathPriors,
    thresholds: dist.Distribution,
    units: tuple[Array, Array],
    weights: Array | None = None,
) -> dict[str, Array]:
    """Of standardised rows, each followed by its group's code; or of a new row in each group.

    Any predictors come before the code. Returns "parameters", a point of `scale.paths`, and the
    free "thresholds". Their sites are measured from the `ThresholdSets.origins`.
    """
    paths, counts, (center, sd) = scale.paths, np.array(sizes), units
    point, usable = _sample_point(scale, priors)
    at, sets, p = paths.matrices(usable), ThresholdSets.of(paths), paths.n_modelled
    whole, single = threshold_places(paths)
    cuts = [sample_cuts(thresholds, whole_sizes(paths, counts))]
    if len(single):
        cuts.append(sample_array("own_cuts", thresholds, (len(single),)))
    noise_sds = paths.residual_variances(usable)[sets.owners] ** 0.5
    free = jnp.concatenate(cuts)[np.argsort(np.append(whole, single))] * noise_sds
    numpyro.factor("inside", jnp.where(is_inside(scale, counts, point, free), 0.0, -jnp.inf))

    loadings, noise, _ = conditional(paths, usable, priors.variances)
    origins = sets.origins(paths, at.mean)
    means, sds = (at.mean - origins - center) / sd, sd[:p]
    shifts: list[Array | None] = [None] * paths.n_groups
    if x is not None and paths.n_predictors:
        slopes = paths.coefficients(at)[0] * sd[p:] / sds[:, None]
        design = jnp.nan_to_num(x[:, p:-1])  # the rows that pad a table are empty
        shifts = list((design - means[:, None, p:]) @ slopes.mT)
    edges = jnp.sort(edges_of(free[paths.threshold_numbers], counts))
    by_group = map(Responses, means[:, :p], loadings / sds[:, None], noise / sds**2, edges)
    parts = [ItemRows(own, sizes, shift) for own, shift in zip(by_group, shifts)]
    codes = jnp.arange(len(parts)) if x is None else x[:, -1].astype(int)
    counted = numpyro.handlers.scale(scale=1.0 if weights is None else weights)
    with numpyro.plate("row", len(codes)), counted:
        numpyro.sample("x", RowsByGroup(parts, codes), obs=None if x is None else x[:, :p])
    return {"parameters": point, "thresholds": free + origins[sets.owners]}


def item_moments_model(
    x: BlockMoments,
    scale: UnitScale,
    priors: PathPriors,
    thresholds: dist.Distribution,
    blocks: Blocks,
) -> dict[str, Array]:
    """The same model, given each group's responses up to the origin and scale of each item's.

    The auxiliary site holds those: each `ThresholdSets` set's mean, and then its log sd. With n
    responses and t thresholds in a set, that change of variables has the Jacobian sd^(n + t - 1).
    """
    paths, sets = scale.paths, ThresholdSets.of(scale.paths)
    point, usable = _sample_point(scale, priors)
    auxiliary = sample_auxiliary(2 * len(sets.is_member))
    center, sd = sets.by_column(auxiliary)
    assert x.thresholds is not None
    free = center[sets.owners] + sd[sets.owners] * x.thresholds
    noise_sds = paths.residual_variances(usable)[sets.owners] ** 0.5
    log_density = (thresholds.log_prob(free / noise_sds) - jnp.log(noise_sds)).sum()
    log_density += blocks.n @ jnp.log(sd).sum(axis=1)
    log_density += (sets.is_member.sum(axis=1) - 1) @ jnp.split(auxiliary, 2)[1]
    origins = sets.origins(paths, paths.matrices(usable).mean)
    center, free = center + origins, free + origins[sets.owners]
    responses = x._replace(
        mean=center + sd * x.mean, covariance=x.covariance * sd[:, None] * sd[..., None]
    )
    log_density += moments_log_likelihood(paths, usable, blocks, responses)
    numpyro.factor("x", jnp.where(has_noise(scale, point), log_density, -jnp.inf))
    return {"parameters": point, "thresholds": free, AUXILIARY: auxiliary}


def _sample_point(scale: UnitScale, priors: PathPriors) -> tuple[Array, Array]:
    """A point on the unit scale, and the nearest one at which every item has some noise."""
    point = scale.full(scale.from_probit(sample_point(scale.held, priors)))
    return point, jnp.asarray(point).at[scale.noises].max(NO_NOISE)
