"""A path model's priors and NumPyro sites, under which S is always positive definite.

Covariances come from partial correlations, whose Beta priors make a full block LKJ. Where zeros
or equalities leave some of their values no valid matrix, the prior is cut off.
"""

from functools import lru_cache
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from scipy.sparse.csgraph import connected_components

from latentia.linalg.arrays import Array, Arrays
from latentia.models.factor.distributions import Entries
from latentia.models.factor.paths import Paths, Term
from latentia.models.factor.priors import MEAN_SCALE, FactorPriors, given_priors, reference_units
from latentia.models.priors import check_prior_shape, describe_prior

_CORRELATIONS = ("residual_correlations", "factor_correlations")


class PathPriors(NamedTuple):
    """A parameter is `origin` + `unit` times a draw from its family's prior. A pytree."""

    families: dict[str, dist.Distribution]
    shapes: np.ndarray  # of each partial correlation's symmetric Beta
    origin: np.ndarray  # (d,)
    unit: np.ndarray  # (d,)
    variances: np.ndarray  # (m,), typical
    tail_df: dist.Distribution | None


class _Site(NamedTuple):
    family: str
    mask: np.ndarray  # over the family's array in one group
    parameters: np.ndarray


class _Plan(NamedTuple):
    """Covariances lie in b blocks of k connected variables; the smaller blocks are padded."""

    sites: dict[str, _Site]
    covariances: np.ndarray  # the parameters that have a partial correlation
    tied: np.ndarray  # for each of them: it is in several places, and so is a plain correlation
    group: np.ndarray  # (b,)
    members: np.ndarray  # (b, k), -1 in padding
    places: np.ndarray  # (b, k, k), in `covariances`, of untied ones below the diagonal; or -1


def resolve(
    priors: FactorPriors, paths: Paths, center: np.ndarray, scale: np.ndarray
) -> tuple[PathPriors, dict[str, str]]:
    """For columns with these means and spreads. Also each prior in words."""
    (center, scale), plan = reference_units(priors, center, scale), _plan(paths)
    given, unit, origin = given_priors(priors), paths.units(scale), np.zeros(paths.size)
    # Fixed intercepts leave it to the factors' means to reach the columns' means.
    fixed = [t for t in paths.terms if t.op == "~1" and t.row < paths.p and t.value is not None]
    reach = max([1.0, *(abs(center[t.row] - t.value) / scale[t.row] for t in fixed)])
    defaults = {
        **dict.fromkeys(("loadings", "regressions"), dist.Normal(0.0, 1.0)),
        **dict.fromkeys(("noise_variances", "factor_variances"), dist.Exponential(1.0)),
        "mean": dist.Normal(0.0, MEAN_SCALE),
        "factor_means": dist.Normal(0.0, MEAN_SCALE * reach),
    }
    families, words = {}, {}
    for family, mask, own in plan.sites.values():
        name = "noise_sds" if family == "noise_variances" and "noise_sds" in given else family
        families[name] = prior = given.get(name, defaults[family])
        check_prior_shape(name, prior, mask.shape[family not in ("loadings", "regressions") :])
        words[name] = f"{describe_prior(prior)}, for standardised columns"
        if name in given and priors.units == "absolute":
            unit[own], words[name] = 1.0, f"{describe_prior(prior)}, in the data's units"
        elif family == "mean":
            origin[own] = center[mask[0]]
    is_factors = paths.entries.row[paths.leaders[plan.covariances]] >= paths.p
    concentrations = [_concentration(name, given.get(name, 1.0)) for name in _CORRELATIONS]
    words |= {_CORRELATIONS[k]: f"LKJ({concentrations[k]:g})" for k in set(is_factors * 1)}
    if unused := set(given) - {*words, "tail_df"}:
        raise ValueError(
            f"This model has no free parameter for the prior on {min(unused)}. Leave it out; "
            "cross_loadings needs a model of loadings and correlated factors alone."
        )
    shapes, own = np.array(concentrations)[is_factors * 1], plan.places >= 0
    shapes[plan.places[own]] += np.broadcast_to(own.sum(1, keepdims=True) - 1, own.shape)[own] / 2
    variances = paths.variable_units(scale) ** 2
    return PathPriors(families, shapes, origin, unit, variances, priors.tail_df), words


def sample_point(paths: Paths, priors: PathPriors) -> Array:
    """The free parameters (d,), in the data's units."""
    plan, parts = _plan(paths), []
    for name, (family, mask, own) in plan.sites.items():
        roots = family not in priors.families
        prior = priors.families["noise_sds" if roots else family]
        every = Entries(prior, mask) if prior.batch_shape else prior.expand([len(own)]).to_event(1)
        parts.append(numpyro.sample(name, every) ** (1 + roots))
    own, (row, col, group, *_) = plan.covariances, paths.entries
    order = np.argsort(np.concatenate([*(site.parameters for site in plan.sites.values()), own]))
    point = priors.origin + priors.unit * jnp.concatenate([*parts, jnp.zeros(len(own))])[order]
    if not len(own):
        return point
    partials = (
        2 * numpyro.sample("partials", dist.Beta(priors.shapes, priors.shapes).to_event(1)) - 1
    )
    first, matrix = paths.leaders[own], paths.residuals(point)
    ends = (matrix[group[first], end[first], end[first]] for end in (row, col))
    spreads = jnp.sqrt(next(ends) * next(ends))
    if plan.tied.any():
        matrix = paths.residuals(point.at[own].set(partials * spreads))
    if plan.members.shape[1] > 2:
        partials = _correlations(plan, _blocks(plan, matrix), partials)
    return point.at[own].set(partials * spreads)


def site_values(paths: Paths, priors: PathPriors, point: np.ndarray) -> Arrays:
    """The inverse of `sample_point`."""
    plan, (row, col, group, *_) = _plan(paths), paths.entries
    drawn, matrix = (point - priors.origin) / priors.unit, np.asarray(paths.residuals(point))
    values = {
        name: drawn[own] if family in priors.families else np.sqrt(drawn[own])
        for name, (family, _, own) in plan.sites.items()
    }
    if len(plan.covariances):
        first, own = paths.leaders[plan.covariances], plan.places >= 0
        ends = [matrix[group[first], end[first], end[first]] for end in (row, col)]
        partials = point[plan.covariances] / np.sqrt(ends[0] * ends[1])
        root = np.linalg.cholesky(_blocks(plan, matrix))
        left = 1 - np.cumsum(root**2, axis=-1) + root**2
        partials[plan.places[own]] = root[own] / np.sqrt(left[own])
        values["partials"] = (1 + partials) / 2
    return values


def signed_log_prior(paths: Paths, priors: PathPriors, point: np.ndarray) -> float:
    """The part of the log density that a change of signs can alter. It is always finite."""
    values, total = site_values(paths, priors, point), 0.0
    for name, (family, mask, _) in _plan(paths).sites.items():
        if family in ("loadings", "regressions", "factor_means"):
            prior, whole = priors.families[family], np.zeros(mask.shape)
            whole[mask] = values[name]
            inside = np.asarray(prior.support(whole))
            safe = np.where(inside, whole, prior.support.feasible_like(whole))
            total += np.where(inside, prior.log_prob(safe), -1e6)[mask].sum()
    return total


def _blocks(plan: _Plan, matrix: Array) -> Array:
    """(b, k, k): the blocks of S as correlations, and the identity in their padding."""
    members, real = plan.members, plan.members >= 0
    both, identity = real[:, None] & real[..., None], np.eye(real.shape[1])
    blocks = matrix[plan.group[:, None, None], members[..., None], members[:, None]]
    blocks = blocks * both + identity * ~both
    spread = (blocks * identity).sum(axis=-1) ** 0.5
    return blocks / (spread[:, None] * spread[..., None])


def _correlations(plan: _Plan, given: Array, partials: Array) -> Array:
    """Build each block's Cholesky factor a column at a time, solving for the entries `given`."""
    own, size = plan.places >= 0, plan.members.shape[1]
    drawn, left, found = partials[plan.places], jnp.ones(own.shape[:2]), []
    columns: list[Array] = []
    for j in range(size - 1):
        pivot = jnp.sqrt(left[:, j, None])
        known = sum(column * column[:, j, None] for column in columns)
        column = jnp.where(
            own[..., j], drawn[..., j] * jnp.sqrt(left), (given[..., j] - known) / pivot
        )
        found.append(known + column * pivot)
        columns.append(column * (np.arange(size) > j))
        left = left - columns[-1] ** 2
    block, later, earlier = own.nonzero()
    return jnp.asarray(partials).at[plan.places[own]].set(jnp.stack(found)[earlier, block, later])


def _concentration(name: str, prior: dist.Distribution | float) -> float:
    if isinstance(prior, dist.LKJ | dist.LKJCholesky):
        return float(prior.concentration)
    if isinstance(prior, dist.Distribution):
        raise ValueError(f"In this model the prior on {name} must be LKJ, or its concentration.")
    return float(prior)


def _family(term: Term, p: int, q: int) -> tuple[str, tuple[int, int], tuple[int, int]]:
    """Its name, the shape of its array, and the term's place in that."""
    if term.op in ("=~", "~"):
        if term.row < p:
            return "loadings", (p, q), (term.row, term.col - p)
        return "regressions", (q, q), (term.row - p, term.col - p)
    if term.row < p:
        return "mean" if term.op == "~1" else "noise_variances", (1, p), (0, term.row)
    return "factor_means" if term.op == "~1" else "factor_variances", (1, q), (0, term.row - p)


@lru_cache(maxsize=32)
def _plan(paths: Paths) -> _Plan:
    found: dict[tuple[str, int], np.ndarray] = {}
    covariances = []
    for term in (paths.terms[leader] for leader in paths.leaders):
        if term.op == "~~" and term.row != term.col:
            covariances.append(term.parameter)
            continue
        family, shape, place = _family(term, paths.p, len(paths.factors))
        found.setdefault((family, term.group), np.full(shape, -1))[place] = term.parameter
    sites = {f"{k}_{g}": _Site(k, own >= 0, own[own >= 0]) for (k, g), own in found.items()}
    tied = np.bincount(paths.entries.parameter + 1)[1:][covariances] > 1
    numbers = np.zeros(paths.size)
    numbers[covariances] = np.where(tied, 0, 1 + np.arange(len(tied)))
    places = np.rint(paths.residuals(numbers) - paths.residuals(0 * numbers)).astype(int) - 1
    blocks = []
    for group, links in enumerate(np.asarray(paths.residuals(np.ones(paths.size))) != 0):
        # With the best connected variables last, stars and full blocks are never cut off.
        order, component = np.argsort(links.sum(0), kind="stable"), connected_components(links)[1]
        large = np.flatnonzero(np.bincount(component) > 1)
        blocks += [(group, order[component[order] == k]) for k in large]
    members = np.full((len(blocks), max((len(own) for _, own in blocks), default=0)), -1)
    for line, (_, own) in zip(members, blocks):
        line[: len(own)] = own
    groups = np.array([group for group, _ in blocks], int)
    below = np.tri(members.shape[1], k=-1, dtype=bool) & (members >= 0)[..., None]
    places = np.where(
        below, places[groups[:, None, None], members[..., None], members[:, None]], -1
    )
    return _Plan(sites, np.array(covariances, int), tied, groups, members, places)
