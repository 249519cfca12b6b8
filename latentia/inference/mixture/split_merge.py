"""Metropolis moves that split one cluster in two, or merge two into one.

They act on the partition, with the weights, the number of components and the empty ones integrated
out. They are given the prior's learned scale, the missing cells and a Student row's precision u.

A split starts its two parts from two anchor rows. The other rows join one or the other by its
predictive density, in batches that double. That can give any partition, and suits clusters that
overlap. In some rounds all rows are then placed again a few times, each given the others,
which suits clusters that lie apart in many dimensions. A merge is judged by the chance that a split
would undo it. The new clusters' parameters come from their posterior, or from something near it.
"""

from typing import NamedTuple, TypeVar

import numpy as np
from scipy.special import expit, gammaln, log_expit, log_softmax

from latentia.inference.mixture.factor_proposals import Factors
from latentia.inference.mixture.shape_proposals import Matrices, Proposal, Variances
from latentia.models.mixture.clusters import Block, Clusters, indicators, pooled
from latentia.models.mixture.covariance import Conjugate
from latentia.models.mixture.full_priors import NormalWishart
from latentia.models.mixture.low_rank_priors import Regressions, loading_ratio
from latentia.models.mixture.spherical_priors import NormalGamma
from latentia.models.mixture.student import StudentBlock
from latentia.models.mixture.student_priors import WithTails

_CELLS_AT_ONCE = 2**20
_REFINEMENTS, _REFINED_SHARE = 3, 0.25
_NEARNESS = 2  # a merge's partner is chosen by its squared distance to minus this power
_LEAST = 1e-12

Normal = NormalWishart | NormalGamma | Regressions
Law = TypeVar("Law", bound=Proposal)


class Target(NamedTuple):
    """What a round of moves leaves alone."""

    rows: np.ndarray  # (chain, n, d), with the gaps drawn
    u: np.ndarray  # (chain, n)
    prior: Normal
    proposal: Proposal  # with a try for each chain
    shared: bool
    concentration: float
    log_partitions: np.ndarray  # by number of clusters: its factor in a partition's probability
    split_chances: np.ndarray  # likewise: the chance that a move is a split


class _Tries(NamedTuple):
    """Each has the rows of two clusters, or of one that is to be two. The anchors are first."""

    chains: np.ndarray  # (t,)
    is_split: np.ndarray  # (t,)
    slots: np.ndarray  # (t, 2): the two clusters. A split's second is a free one
    places: np.ndarray  # (t, m): the rows' positions in the table
    is_member: np.ndarray  # (t, m); the rest only pad


def split_or_merge(
    clusters: Clusters,
    labels: np.ndarray,
    target: Target,
    n_tries: int,
    rng: np.random.Generator,
) -> None:
    """Change `clusters` (chain, k, ...) and `labels` (chain, n) in place, by `n_tries` moves each.

    Most moves are refused. So all are tried at once, and those after a chain's first success again.
    There must be a free cluster for each split that the prior allows.
    """
    left, refines = np.full(len(labels), n_tries), rng.random() < _REFINED_SHARE
    while left.any():
        chains = np.repeat(np.arange(len(left)), left)
        chains = chains[: max(1, _CELLS_AT_ONCE // target.rows[0].size)]
        sizes = sizes_of(labels, clusters.weights.shape[1])
        is_split, slots = _chosen(clusters.means[chains], sizes[chains], target, rng)
        # One row cannot be split.
        usable = np.flatnonzero(np.take_along_axis(sizes[chains], slots, 1).sum(axis=1) > 1)
        left -= np.bincount(chains, minlength=len(left))
        if not len(usable):
            continue
        inside = (labels[chains[usable], None] == slots[usable, :, None]).any(axis=1)
        places = np.argsort(~inside, axis=1, kind="stable")[:, : inside.sum(axis=1).max()]
        is_member = np.take_along_axis(inside, places, 1)
        tries = _Tries(chains[usable], is_split[usable], slots[usable], places, is_member)
        tries, sides, new, gains = _proposed(clusters, labels, sizes, tries, target, refines, rng)
        taken = np.flatnonzero(-gains < rng.standard_exponential(len(gains)))
        for at in taken[np.unique(tries.chains[taken], return_index=True)[1]]:
            chain, own, members = tries.chains[at], tries.slots[at], tries.is_member[at]
            which = [0, 1] if tries.is_split[at] else [2, 2]
            labels[chain, tries.places[at, members]] = own[sides[at, members] * tries.is_split[at]]
            clusters.means[chain, own] = new.means[at, which]
            clusters.variances[chain, own] = new.variances[at, which]
            if target.shared:
                clusters.variances[chain] = new.variances[at, which[0]]
            left[chain] += np.count_nonzero(chains[usable[at] + 1 :] == chain)


def completed(
    clusters: Clusters, blocks: list[Block], rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Drawn labels (chain, n), rows (chain, n, d) with their gaps drawn, and precisions u."""
    found = []
    for block in blocks:
        labels, own = block.draw_labels(clusters, rng), clusters
        u, rows = np.ones(labels.shape), np.asarray(block.rows)[None]
        if isinstance(block, StudentBlock):
            tails, _, distances, own = block.measured(clusters)
            distances = np.take_along_axis(distances, labels[:, None], 1)
            u = np.asarray(tails.draw(distances, block.n_observed, rng))[:, 0].clip(1e-100)
            block = block.normal
        if block.observed is not None:
            rows = block.draw_rows(own, labels, rng, u)
        found.append((labels, rows, u))
    labels, rows, u = (np.concatenate(parts, axis=1) for parts in zip(*found))
    return labels, np.broadcast_to(rows, (len(u), *rows.shape[1:])), u


def sizes_of(labels: np.ndarray, k: int) -> np.ndarray:
    """(chain, k), from `labels` (chain, n)."""
    apart = labels + k * np.arange(len(labels))[:, None]
    return np.bincount(apart.ravel(), minlength=k * len(labels)).reshape(-1, k)


def normal_part(prior: Conjugate) -> Normal:
    own = prior.normal if isinstance(prior, WithTails) else prior
    assert isinstance(own, Normal)
    return own


def proposal_of(
    prior: Normal, clusters: Clusters, held: np.ndarray, rng: np.random.Generator
) -> Proposal:
    """With the prior's scale drawn given the `held` clusters."""
    ones, d = np.ones((len(held), 1)), len(prior.center)
    if isinstance(prior, NormalWishart):
        rate = prior.scale_matrix(clusters, rng, held) * ones[..., None, None]
        return Matrices(prior.shape * ones, rate, prior)
    shared = prior.shared if isinstance(prior, NormalGamma) else prior.form.shared
    own, shape = clusters.variances[:, : 1 if shared else None], prior.scale.shape * ones
    if isinstance(prior, NormalGamma):
        return Variances(shape, prior.scale.rates(own[..., None], rng, held) * ones[..., None], d)
    zeros = np.zeros((*ones.shape, d))
    rate = prior.scale.rates(own[..., -1], rng, held) + zeros
    if not (q := prior.form.q):
        return Variances(shape, rate, 1)
    if prior.loading_sds is not None:
        return Factors(shape, rate, zeros[..., :1], prior.loading_sds**2 + zeros, q)
    return Factors(shape, rate, loading_ratio(own[..., :-1], own[..., -1], rng, held), zeros, q)


def _chosen(
    means: np.ndarray, sizes: np.ndarray, target: Target, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Whether each try splits, and its two clusters (t, 2)."""
    held = sizes > 0
    is_split = rng.random(len(held)) < target.split_chances[held.sum(axis=1)]
    first = (rng.random(held.shape) + held).argmax(axis=1)
    partner = (_log_partners(means, held, first) + rng.gumbel(size=held.shape)).argmax(axis=1)
    return is_split, np.column_stack([first, np.where(is_split, held.argmin(axis=1), partner)])


def _log_partners(means: np.ndarray, held: np.ndarray, first: np.ndarray) -> np.ndarray:
    """(t, k): the log chance that each cluster is the one to be merged with `first`."""
    each = np.arange(len(first))
    squares = ((means - means[each, first, None]) ** 2).sum(axis=-1)
    is_other = held & (np.arange(held.shape[1]) != first[:, None])
    return log_softmax(np.where(is_other, -_NEARNESS * np.log(squares + 1e-300), -1e9), axis=1)


def _proposed(
    clusters: Clusters,
    labels: np.ndarray,
    sizes: np.ndarray,
    tries: _Tries,
    target: Target,
    refines: bool,
    rng: np.random.Generator,
) -> tuple[_Tries, np.ndarray, Clusters, np.ndarray]:
    """The tries, anchors first; each row's side; both parts and the whole; the log acceptance."""
    chains, is_split, slots = tries[:3]
    each, proposal = np.arange(len(chains)), _taken(target.proposal, chains)
    allocator, others = proposal.allocator, None
    if target.shared:
        others = _others(clusters, labels, tries, target)
        allocator = allocator.after(allocator.squares(others[0]), others[1])
    tries, of_anchors = _anchored(labels, tries, allocator, target, rng)
    rows, u, sides = _gathered(labels, tries, target)
    sides[:, 1] = True
    sides, of_sides = _allocated(rows, u, sides, tries, allocator, target, refines, rng)

    members = np.stack([~sides, sides, sides | True], axis=1) & tries.is_member[:, None]
    now = Clusters(*(part[chains[:, None], slots[:, [0, 1, 0]]] for part in clusters))
    is_new = np.column_stack([is_split, is_split, ~is_split])
    new, of_rows = _weighed(rows, u, members, now, is_new, others, proposal, target.prior, rng)

    means, held = clusters.means[chains], sizes[chains] > 0
    means[each[:, None], slots], held[each[:, None], slots] = new.means[:, :2], True
    fewer, counts = held.sum(axis=1) - 1, members.sum(axis=-1)
    of_partition = gammaln(target.concentration + counts) @ [1, 1, -1]
    of_partition += np.diff(target.log_partitions)[fewer] - gammaln(target.concentration)
    merging = np.log((1 - target.split_chances[fewer + 1]) / (fewer + 1) / counts[:, :2].prod(1))
    merging += _log_partners(means, held, slots[:, 0])[each, slots[:, 1]]
    splitting = np.log(target.split_chances[fewer] / fewer) + of_anchors + of_sides
    gains = of_partition + of_rows + merging - splitting
    return tries, sides.astype(int), new, np.where(is_split, gains, -gains)


def _taken(proposal: Law, chains: np.ndarray) -> Law:
    assert isinstance(proposal, tuple)
    return type(proposal)(*(x[chains] if isinstance(x, np.ndarray) else x for x in proposal))


def _gathered(labels: np.ndarray, tries: _Tries, target: Target) -> tuple[np.ndarray, ...]:
    """The rows (t, d, m), their u (t, m), and which are in the second cluster.

    The long axis is last, where loops vectorise.
    """
    at = tries.chains[:, None], tries.places
    return np.ascontiguousarray(target.rows[at].mT), target.u[at], labels[at] == tries.slots[:, 1:]


def _others(
    clusters: Clusters, labels: np.ndarray, tries: _Tries, target: Target
) -> tuple[np.ndarray, np.ndarray]:
    """The other clusters' residuals (t, 1, d, n) and their number, which a shared shape needs."""
    own = labels[tries.chains]
    outside = (own[:, None] != tries.slots[..., None]).all(axis=1)
    residuals = target.rows[tries.chains] - clusters.means[tries.chains[:, None], own]
    residuals *= np.sqrt(target.u[tries.chains] * outside)[..., None]
    return residuals.mT[:, None], outside.sum(axis=1, keepdims=True)


def _anchored(
    labels: np.ndarray,
    tries: _Tries,
    allocator: Matrices | Variances,
    target: Target,
    rng: np.random.Generator,
) -> tuple[_Tries, np.ndarray]:
    """With two anchors first and the rest shuffled; and the log chance that a split has those.

    A split's first anchor tends to be a row that fits badly. A merge has one from each cluster.
    """
    rows, u, is_second = _gathered(labels, tries, target)
    each = np.arange(len(rows))
    is_member, is_split = tries.is_member, tries.is_split[:, None]
    fits = _log_odds(rows, u, is_member[:, None], 0, allocator, target)[:, 0]
    ranks = np.empty(fits.shape)
    ranks[each[:, None], np.where(is_member, fits, np.inf).argsort()] = 1 + np.arange(fits.shape[1])
    chances = is_member / ranks
    odds = np.where(is_split, chances, is_member & ~is_second).cumsum(axis=1)
    first = (odds < odds[:, -1:] * (1 - rng.random((len(odds), 1)))).sum(axis=1)
    is_eligible = is_member & (is_split | is_second)
    is_eligible[each, first] = False
    second = (rng.random(odds.shape) + is_eligible).argmax(axis=1)
    keys = rng.random(odds.shape) + ~is_member
    keys[each, first], keys[each, second] = -2, -1
    places = np.take_along_axis(tries.places, keys.argsort(axis=1), 1)
    chance = chances[each, first] / chances.sum(axis=1) / (is_member.sum(axis=1) - 1)
    return tries._replace(places=places), np.log(chance)


def _allocated(
    rows: np.ndarray,
    u: np.ndarray,
    sides: np.ndarray,
    tries: _Tries,
    allocator: Matrices | Variances,
    target: Target,
    refines: bool,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's side (t, m), drawn for a split and as it is for a merge; and their log chance."""
    length, found, signed = sides.shape[1], sides.copy(), np.full(sides.shape, np.inf)
    # The rows that are known, and the first and the end of those to be placed.
    steps = [(2**i, 2**i, min(2 ** (i + 1), length)) for i in range(1, (length - 1).bit_length())]
    steps += [(length, 2, length)] * (_REFINEMENTS * refines)
    for number, (known, start, stop) in enumerate(steps):
        members = indicators(found[:, :known], 2, bool) & tries.is_member[:, None, :known]
        odds = _log_odds(rows[..., :stop], u[:, :stop], members, start, allocator, target)
        odds = odds[:, 1] - odds[:, 0]
        drawn = rng.random(odds.shape) < expit(odds)
        if not refines or number == len(steps) - 1:
            drawn = np.where(tries.is_split[:, None], drawn, sides[:, start:stop])
            signed[:, start:stop] = np.where(drawn, odds, -odds)
        found[:, start:stop] = drawn
    return found, log_expit(np.where(tries.is_member, signed, np.inf)).sum(axis=1)


def _log_odds(
    rows: np.ndarray,
    u: np.ndarray,
    members: np.ndarray,
    start: int,
    allocator: Matrices | Variances,
    target: Target,
) -> np.ndarray:
    """(t, k, m - start): of each row from `start` on, in each cluster of `members` but for it.

    `members` (t, k, known) are of all the rows, or of those before `start`.
    """
    known, counts = members.shape[-1], members.sum(axis=-1)
    centroids, residuals, mass = _centred(rows[..., :known], u[:, :known], members)
    squares = pooled(allocator.squares(residuals), target.shared, 1)
    law = allocator.after(squares, pooled(counts - 1, target.shared, 1))
    own = members[..., start:] if start < known else np.zeros(1)
    residuals, u = rows[:, None, :, start:] - centroids[..., None], u[:, None, start:]
    signs = 1.0 - 2 * own
    shrinkage = mass / np.maximum(mass + signs * u, _LEAST * mass)
    logs = law.log_predictive(residuals, u * shrinkage, signs)
    logs += signs * rows.shape[1] / 2 * np.log(shrinkage)
    return logs + np.log(counts[..., None] - own + target.concentration)


def _centred(rows: np.ndarray, u: np.ndarray, members: np.ndarray) -> tuple[np.ndarray, ...]:
    """Centroids (t, k, d), members' residuals times the root of u, and the sums of u."""
    weights = members * u[:, None]
    mass = weights.sum(axis=-1, keepdims=True)
    centroids = weights @ rows.mT / mass
    residuals = rows[:, None] - centroids[..., None]
    residuals *= np.sqrt(weights)[:, :, None]
    return centroids, residuals, mass


def _weighed(
    rows: np.ndarray,
    u: np.ndarray,
    members: np.ndarray,
    now: Clusters,
    is_new: np.ndarray,
    others: tuple[np.ndarray, np.ndarray] | None,
    proposal: Proposal,
    prior: Normal,
    rng: np.random.Generator,
) -> tuple[Clusters, np.ndarray]:
    """Both parts and the whole (t, 3, ...), drawn where `is_new`; and the parts' gain over it.

    A mean is drawn as if its prior were flat, so that prior's density is all that it weighs.
    """
    centroids, residuals, mass = _centred(rows, u, members)
    dof, d = members.sum(axis=-1) - 1, rows.shape[1]
    if others is None:
        variances, logs = proposal.weighed(residuals, dof, now.variances, is_new, rng)
        gain = logs @ [1, 1, -1]
    else:
        residuals[:, 1] += residuals[:, 0]
        residuals = np.concatenate([residuals[:, 1:], others[0].repeat(2, axis=1)], axis=-1)
        dof = dof[:, 2:] - [1, 0] + others[1]
        variances, logs = proposal.weighed(residuals, dof, now.variances[:, 1:], is_new[:, 1:], rng)
        variances, gain = variances[:, [0, 0, 1]], logs @ [1, -1]
    drawn = centroids + proposal.errors(variances, d, rng) / np.sqrt(mass)
    means = np.where(is_new[..., None], drawn, now.means)
    misses = ((means - prior.center) / prior.spread) ** 2 + np.log(mass * prior.spread**2)
    return Clusters(now.weights, means, variances), gain - misses.sum(axis=-1) @ [1, 1, -1] / 2
