"""A path model's priors and the sites that hold them, under which S is always positive definite.

Covariances come from partial correlations, whose Beta priors give each block of S the LKJ density
on the entries that are free. Where fixed values, equalities or a ring of covariances leave some
of their values no valid matrix, the prior is cut off.
"""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse.csgraph import connected_components

from latentia.linalg.arrays import Array, Arrays, namespace
from latentia.models.factor.labels import labelled_terms
from latentia.models.factor.partials import Cholesky, partials_of
from latentia.models.factor.paths import Paths
from latentia.models.factor.priors import (
    MEAN_SCALE,
    FactorPriors,
    given_priors,
    label_site,
    reference_units,
)
from latentia.models.factor.reduction import JITTER, reflections
from latentia.models.factor.refusals import REFUSALS
from latentia.models.factor.sites import typical_size
from latentia.models.factor.terms import Term
from latentia.models.plain_priors import Exponential, Normal, Plain, Prior, as_numpyro, plain
from latentia.models.priors import (
    as_number,
    check_prior,
    check_prior_shape,
    describe_number,
    describe_prior,
    is_number,
)
from latentia.runtime import double_precision

_CORRELATIONS = ("residual_correlations", "factor_correlations")
_RELATIVE, _ABSOLUTE = "for standardised columns", "in the data's units"
_VARIANCES = ("noise_variances", "factor_variances")
# Of an effect whose cause or outcome has no known spread. A standardised 0.9 is then 2 or more.
_WIDE = 2.5
_MOST_JOINT_REFLECTIONS = 10


class PathPriors(NamedTuple):
    """A parameter is `origin` + `unit` times a draw from its site's prior. A pytree."""

    families: dict[str, Prior]
    by_label: dict[str, Prior]
    shapes: np.ndarray  # of each partial correlation's symmetric Beta
    origin: np.ndarray  # (d,)
    unit: np.ndarray  # (d,)
    variances: np.ndarray  # (m,), typical
    tail_df: Prior | None
    # (d,), in `unit`s. A variance's site is like its logarithm below this, and linear above.
    knee: np.ndarray


class Site(NamedTuple):
    """Parameters of one family that share a prior."""

    name: str
    family: str
    prior: Prior
    mask: np.ndarray  # over the array to which the prior is broadcast
    parameters: np.ndarray
    power: int = 1  # a parameter is this power of its draw

    @property
    def is_variance(self) -> bool:
        return self.family in _VARIANCES

    @property
    def is_bent(self) -> bool:
        """On a log scale, a variance that may be zero makes a long ridge with its loading."""
        if not self.is_variance or self.power != 1:
            return False
        if isinstance(self.prior, Plain):
            return True
        from numpyro.distributions import constraints

        support = self.prior.support
        return support is constraints.positive or support is constraints.nonnegative


class Plan(NamedTuple):
    """Covariances lie in b blocks of k connected variables; the smaller blocks are padded."""

    families: dict[str, np.ndarray]  # each one's array in each group: the parameter there, or -1
    covariances: np.ndarray  # the parameters that have a partial correlation
    tied: np.ndarray  # for each of them: it is in several places, and so is a plain correlation
    group: np.ndarray  # (b,)
    members: np.ndarray  # (b, k), -1 in padding
    places: np.ndarray  # (b, k, k), in `covariances`, of untied ones below the diagonal; or -1
    entries: np.ndarray  # for each of `covariances`: where it is among those (b k k), if untied
    cholesky: Cholesky
    is_cut: bool  # whether the sites can give an S that is not positive definite


def require_priors_exist(paths: Paths) -> None:
    """Refuse the constraints that these priors cannot keep to."""
    if paths.has_inequalities:
        raise REFUSALS["inequalities"].error()
    if paths.entries.is_covariance[paths.derived].any():
        raise REFUSALS["formula_of_variance"].error()


def resolve(
    priors: FactorPriors, paths: Paths, center: np.ndarray, scale: np.ndarray
) -> tuple[PathPriors, dict[str, str]]:
    """For columns with these means and spreads. Also each prior in words."""
    center, scale = reference_units(priors, center, scale)
    given, unit, origin = given_priors(priors), paths.units(scale), np.zeros(paths.size)
    defaults, families, words = _defaults(paths, center, scale), {}, {}
    stated, is_absolute = priors.by_label or {}, priors.units == "absolute"
    terms = labelled_terms(paths, stated)
    for family, numbers in _unlabelled(paths, terms).items():
        name = "noise_sds" if family == "noise_variances" and "noise_sds" in given else family
        families[name] = prior = plain(given.get(name, defaults[family]))
        check_prior_shape(name, prior, numbers.shape[1:])
        own, words[name] = numbers[numbers >= 0], f"{describe_prior(prior)}, {_RELATIVE}"
        if name in given and is_absolute:
            unit[own], words[name] = 1.0, f"{describe_prior(prior)}, {_ABSOLUTE}"
        elif family == "mean":
            origin[own] = center[(numbers >= 0).nonzero()[1]]
    for label, term in terms.items():
        family, place = _family(term, paths)[0], term.parameter
        check_prior(f"{label} ({paths.describe(term)})", stated[label], family in _VARIANCES)
        if is_absolute:
            unit[place], in_units = 1.0, _ABSOLUTE
        else:
            origin[place] = center[term.row] if family == "mean" else 0.0
            shift = f"{origin[place]:.3g} + " if family == "mean" else ""
            in_units = f"{_RELATIVE}: {label} is {shift}{unit[place]:.3g} times a draw"
        said = f"{describe_prior(stated[label])} on {paths.describe(term)}"
        words[label_site(label)] = f"{said}, {in_units}"
    check_prior_shape("tail_df", priors.tail_df, ())
    is_factors = _is_of_factors(paths)
    concentrations = [_concentration(name, given.get(name, 1.0)) for name in _CORRELATIONS]
    for k in np.unique(is_factors * 1):
        words[_CORRELATIONS[k]] = f"LKJ({describe_number(concentrations[k])})"
    if "cross_loadings" in given:
        raise ValueError(
            "A prior on cross_loadings needs a model of loadings and correlated factors alone. "
            "List them in the syntax instead, and give loadings a (p, q) prior."
        )
    if unused := set(given) - {*words, "tail_df", "thresholds"}:
        raise ValueError(
            f"This model has no free parameter for the prior on {min(unused)}. Leave it out."
        )
    by_partial = namespace(*concentrations).array(concentrations)[is_factors * 1]
    shapes = by_partial + _extra_shapes(plan_of(paths))
    variances = paths.variable_units(scale) ** 2
    knee = paths.units(scale) / unit
    by_label = {label: plain(prior) for label, prior in stated.items()}
    resolved = PathPriors(families, by_label, shapes, origin, unit, variances, priors.tail_df, knee)
    return resolved, words


def sites_of(paths: Paths, priors: PathPriors) -> list[Site]:
    """Those of all parameters but the covariances."""
    # In one order, whether or not JAX has sorted the dict's keys.
    terms = labelled_terms(paths, sorted(priors.by_label))
    sites = []
    for family, numbers in _unlabelled(paths, terms).items():
        prior, power = priors.families.get(family), 1
        if prior is None:
            prior, power = priors.families["noise_sds"], 2
        sites.append(Site(family, family, prior, numbers >= 0, numbers[numbers >= 0], power))
    for label, term in terms.items():
        own = priors.by_label[label], np.ones(1, bool), np.array([term.parameter])
        sites.append(Site(label_site(label), _family(term, paths)[0], *own))
    return sites


def correlation_priors(paths: Paths, priors: PathPriors) -> tuple[np.ndarray, np.ndarray]:
    """For each partial correlation: the name of its LKJ prior, and that one's concentration."""
    names = np.array(_CORRELATIONS)[_is_of_factors(paths) * 1]
    return names, priors.shapes - _extra_shapes(plan_of(paths))


def correlations(plan: Plan, matrix: Array, partials: Array) -> Array:
    """Those of the `covariances`, from their partials and an S that has all its other entries."""
    is_drawn = plan.places >= 0
    if plan.members.shape[1] <= 2 or not is_drawn.any():
        return partials
    z = plan.cholesky.completed(partials[..., plan.places] * is_drawn, _blocks(plan, matrix))
    root = plan.cholesky.factor(z)[0]
    found = (root @ root.mT).reshape(*partials.shape[:-1], plan.places.size)[..., plan.entries]
    return namespace(z).where(plan.tied, partials, found)


def with_covariances(paths: Paths, points: np.ndarray, partials: np.ndarray) -> np.ndarray:
    """`points` (k, d), with the covariances that `partials` and their other entries give."""
    plan, points = plan_of(paths), points.copy()
    if len(plan.covariances):
        spreads = _spreads(paths, points)
        points[:, plan.covariances] = partials * spreads
        points[:, plan.covariances] = (
            correlations(plan, paths.residuals(points), partials) * spreads
        )
    return points


def partials_at(paths: Paths, point: np.ndarray) -> np.ndarray:
    """The reverse, for any leading axes."""
    plan = plan_of(paths)
    partials, own = point[..., plan.covariances] / _spreads(paths, point), plan.places >= 0
    if own.any():
        blocks = _blocks(plan, paths.residuals(point)) + JITTER * plan.cholesky.identity
        partials[..., plan.places[own]] = partials_of(np.linalg.cholesky(blocks))[..., own]
    return partials


def _spreads(paths: Paths, point: np.ndarray) -> np.ndarray:
    """For each of the `Plan.covariances`, the product of its two ends' standard deviations."""
    row, col, group = (
        part[paths.leaders[plan_of(paths).covariances]] for part in paths.entries[:3]
    )
    variances = paths.residual_variances(point)
    return np.sqrt(variances[..., group, row] * variances[..., group, col])


def is_proper(paths: Paths, point: Array) -> Array:
    """Whether S is positive semidefinite at each of the points (..., d), in NumPy or JAX."""
    plan, xp = plan_of(paths), namespace(point)
    if not plan.is_cut:
        return np.ones(point.shape[:-1], bool)
    blocks = _blocks(plan, paths.residuals(point))
    least = xp.linalg.eigvalsh(xp.nan_to_num(blocks, nan=-2.0))[..., 0]
    return (least > -JITTER).all(axis=-1)


def site_values(paths: Paths, priors: PathPriors, point: np.ndarray) -> Arrays:
    """The inverse of `sample_point`."""
    drawn, values = (point - priors.origin) / priors.unit, {}
    for site in sites_of(paths, priors):
        values[site.name] = drawn[site.parameters] ** (1 / site.power)
        if site.is_bent:
            knees = (drawn / priors.knee)[site.parameters]
            values[site.name] = knees + np.log(-np.expm1(-knees))
    if len(plan_of(paths).covariances):
        values["partials"] = (1 + partials_at(paths, point)) / 2
    return values


def site_sizes(paths: Paths, priors: PathPriors, scale: np.ndarray) -> Arrays:
    """The typical sizes of the sites on the whole line, for columns with these spreads."""
    sizes, found = paths.units(scale) / priors.unit, {}
    for site in sites_of(paths, priors):
        if site.is_bent:
            found[site.name] = (sizes / priors.knee)[site.parameters]
        elif site.family not in _VARIANCES:
            found |= typical_size(site.name, site.prior, sizes[site.parameters])
    return found


def sign_gains(paths: Paths, priors: PathPriors, point: np.ndarray) -> np.ndarray:
    """(d,): what each parameter's log prior gains if its sign is turned. It is always finite."""
    drawn, gains = point / priors.unit, np.zeros(paths.size)
    for _, family, prior, mask, own, _ in sites_of(paths, priors):
        if family in ("loadings", "regressions", "factor_means"):
            whole = np.zeros(mask.shape)
            whole[mask] = drawn[own]
            gains[own] = (_finite_log_prob(prior, -whole) - _finite_log_prob(prior, whole))[mask]
    return np.where(np.abs(gains) > 1e-9, gains, 0.0)


def best_reflection(paths: Paths, gains: np.ndarray) -> np.ndarray:
    """(d,): which parameters to turn for the most gain, among the turns that keep the moments.

    Turning one factor of a chain can gain nothing unless the next turns too, so several are tried
    together.
    """
    turns = np.array([own for own in reflections(paths).values() if gains[own].any()], int)
    turned, size = np.zeros(paths.size, int), min(len(turns), _MOST_JOINT_REFLECTIONS)
    subsets = np.arange(2**size)[:, None] >> np.arange(size) & 1
    for first in range(len(turns) - size + 1 if size else 0):
        tried = (turned + subsets @ turns[first : first + size]) % 2
        turned = tried[np.argmax(np.round(tried @ gains, 6))]
    return turned == 1


def _finite_log_prob(prior: Prior, values: np.ndarray) -> np.ndarray:
    if isinstance(prior, Normal):
        return np.asarray(prior.log_prob(values))
    with double_precision():
        law = as_numpyro(prior)
        inside = np.asarray(law.support(values))
        safe = np.where(inside, values, law.support.feasible_like(values))
        return np.where(inside, np.maximum(law.log_prob(safe), -1e6), -1e6)


def _defaults(paths: Paths, center: np.ndarray, scale: np.ndarray) -> dict[str, Prior]:
    # A fixed intercept or factor mean far from the data leaves it to the free ones to reach them.
    centres, units = np.pad(center, (0, len(paths.factors))), paths.variable_units(scale)
    fixed = [(t.row, t.value) for t in paths.terms if t.op == "~1" and t.value is not None]
    # An intercept must also make up for the effects of columns that lie far from zero.
    fixed += [(row, 0.0) for row in paths.structural if not paths.holds_means]
    reach = max([1.0, *(abs(centres[row] - value) / units[row] for row, value in fixed)])
    marked = any(t.row == t.col >= paths.p and t.value is None for t in paths.of_group(0).terms)
    return {
        "loadings": Normal(0.0, _WIDE if marked else 1.0),
        "regressions": Normal(0.0, _WIDE),
        **dict.fromkeys(_VARIANCES, Exponential(1.0)),
        **dict.fromkeys(("mean", "factor_means"), Normal(0.0, MEAN_SCALE * reach)),
    }


def _blocks(plan: Plan, matrix: Array) -> Array:
    """(..., b, k, k): the blocks of S as correlations, and the identity in their padding."""
    members, real = plan.members, plan.members >= 0
    both, identity = real[:, None] & real[..., None], np.eye(real.shape[1])
    blocks = matrix[..., plan.group[:, None, None], members[..., None], members[:, None]]
    blocks = blocks * both + identity * ~both
    spread = (blocks * identity).sum(axis=-1) ** 0.5
    return blocks / (spread[..., None, :] * spread[..., None])


def _is_of_factors(paths: Paths) -> np.ndarray:
    """For each of the plan's `covariances`."""
    return paths.entries.row[paths.leaders[plan_of(paths).covariances]] >= paths.p


def _extra_shapes(plan: Plan) -> np.ndarray:
    """What each partial's Beta has beyond LKJ's concentration, so that the density is LKJ's."""
    extra, own = np.zeros(len(plan.covariances)), plan.places >= 0
    # A partial correlation narrows the later entries of its row, and those of that row's column.
    narrowed = own.sum(2, keepdims=True) - own.cumsum(2) + own.sum(1)[..., None]
    extra[plan.places[own]] = narrowed[own] / 2
    return extra


def _concentration(name: str, prior: Any) -> float:
    if is_number(prior):
        return as_number(prior)
    import numpyro.distributions as dist

    if not isinstance(prior, dist.LKJ | dist.LKJCholesky):
        raise ValueError(f"In this model the prior on {name} must be LKJ, or its concentration.")
    return as_number(prior.concentration)


def _unlabelled(paths: Paths, terms: dict[str, Term]) -> dict[str, np.ndarray]:
    """`Plan.families`, without the parameters of these `terms`, which have their own priors."""
    apart = [term.parameter for term in terms.values()]
    left = {k: np.where(np.isin(own, apart), -1, own) for k, own in plan_of(paths).families.items()}
    return {family: own for family, own in left.items() if (own >= 0).any()}


def _family(
    term: Term, paths: Paths, first: int = 0
) -> tuple[str, tuple[int, ...], tuple[int, ...]]:
    """Its name, the shape of its array, and the term's place in that.

    Regressions are among the variables from the `first` on.
    """
    p, q = paths.p, len(paths.factors)
    if term.op == "=~" and term.row < p:
        return "loadings", (paths.n_modelled, q), (term.row, term.col - p)
    if term.op in ("=~", "~"):
        return "regressions", (p + q - first,) * 2, (term.row - first, term.col - first)
    if term.row < p:
        return "mean" if term.op == "~1" else "noise_variances", (paths.n_modelled,), (term.row,)
    return "factor_means" if term.op == "~1" else "factor_variances", (q,), (term.row - p,)


def _least_fill(links: np.ndarray, left: np.ndarray) -> list[int]:
    """An order in which the Cholesky factor has few entries but the links: none without a ring."""
    order = []
    while len(left):
        around = [np.ix_(*[left[links[k, left]]] * 2) for k in left]
        best = int(np.argmin([(~links[pairs]).sum() for pairs in around]))
        links[around[best]] = True
        order.append(left[best])
        left = np.delete(left, best)
    return order


@lru_cache(maxsize=32)
def plan_of(paths: Paths) -> Plan:
    found: dict[str, np.ndarray] = {}
    covariances = []
    of_columns = any(t.op == "~" and min(t.row, t.col) < paths.p for t in paths.terms)
    for term in (paths.terms[leader] for leader in paths.leaders):
        if term.op == "~~" and term.row != term.col:
            covariances.append(term.parameter)
            continue
        family, shape, place = _family(term, paths, 0 if of_columns else paths.p)
        own = found.setdefault(family, np.full((paths.n_groups, *shape), -1))
        own[term.group, *place] = term.parameter
    tied = np.bincount(paths.entries.parameter + 1)[1:][covariances] > 1
    numbers = np.zeros(paths.size)
    numbers[covariances] = np.where(tied, 0, 1 + np.arange(len(tied)))
    places = np.rint(paths.residuals(numbers) - paths.residuals(0 * numbers)).astype(int) - 1
    blocks, links_of = [], np.asarray(paths.residuals(np.ones(paths.size))) != 0
    links_of[:, paths.n_modelled : paths.p] = False  # the predictors' block is the sample's
    for group, links in enumerate(links_of):
        component = connected_components(links)[1]
        for k in np.flatnonzero(np.bincount(component) > 1):
            blocks.append((group, _least_fill(links.copy(), np.flatnonzero(component == k))))
    members = np.full((len(blocks), max((len(own) for _, own in blocks), default=0)), -1)
    for line, (_, order) in zip(members, blocks):
        line[: len(order)] = order
    groups = np.array([group for group, _ in blocks], int)
    below = np.tri(members.shape[1], k=-1, dtype=bool) & (members >= 0)[..., None]
    places = np.where(
        below, places[groups[:, None, None], members[..., None], members[:, None]], -1
    )
    # Nothing is cut if every link is drawn, and the Cholesky factor has no entry but the links.
    drawn = places >= 0
    links = below & (links_of[groups[:, None, None], members[..., None], members[:, None]])
    for j in range(members.shape[1]):
        links[..., j] |= below[..., j] & (links[..., :j] & links[:, j : j + 1, :j]).any(axis=-1)
    solved, entries = links & ~drawn, np.zeros(len(tied), int)
    entries[places[drawn]] = np.flatnonzero(drawn)
    own, cholesky = np.array(covariances, int), Cholesky(solved)
    return Plan(found, own, tied, groups, members, places, entries, cholesky, bool(solved.any()))
