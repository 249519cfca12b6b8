"""A path model of items, with the intercepts and noise variances that their scale settles.

Where an item's response has no scale of its own, its intercept is 0 and its noise makes its
variance up to 1. That is the unit scale. On the probit scale its noise variance is 1 instead.
With predictors, the variance that is 1 is the one that they leave.

An intercept depends on the origins of its item's causes. So where a point holds means, engines keep
the item's mean at 0 instead, and `at_zero` moves it and its thresholds afterwards.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from latentia.errors import listing
from latentia.linalg.arrays import Array, namespace
from latentia.models.factor.matrices import Matrices
from latentia.models.factor.paths import Paths

# Of an item's variance. With less noise its curve is a step, which no grid can follow.
LEAST_NOISE = 0.005


def given_predictors(paths: Paths, at: Matrices) -> Matrices:
    """With predictors that do not vary, so that covariances are those given them."""
    if not paths.n_predictors:
        return at
    varies = np.arange(at.effects.shape[-1])[::-1] >= paths.n_predictors
    return at._replace(disturbances=at.disturbances * np.outer(varies, varies))


class Level(NamedTuple):
    """Items that are settled together, since the noises of all items before them are known.

    The matrices are (noise, d of `paths`), with zeros for the noises of other levels.
    """

    has_noise: np.ndarray  # (noise,)
    shrinks: np.ndarray  # how often a parameter is divided by that item's sd on the probit scale
    ends: np.ndarray  # the same for covariances whose item has no slopes, and its noise's sd


@dataclass(frozen=True)
class UnitScale:
    """`paths` has the parameters that are `settled` among its own. `held` has only the others."""

    paths: Paths

    @cached_property
    def kept(self) -> np.ndarray:
        """Where the parameters of `held` are among those of `paths`."""
        return np.delete(np.arange(self.paths.size), np.array(self.paths.settled, int))

    @cached_property
    def held(self) -> Paths:
        """With each settled noise variance at 1, as on the probit scale."""
        places = {old: new for new, old in enumerate(self.kept.tolist())}
        terms = []
        for term in self.paths.terms:
            if term.parameter in places or term.formula:
                terms.append(term.renumbered(places))
            elif term.value is None:
                terms.append(replace(term, parameter=-1, value=1.0 if term.op == "~~" else 0.0))
            else:
                terms.append(term)
        return replace(self.paths, terms=tuple(terms), settled=())

    @cached_property
    def noises(self) -> np.ndarray:
        """The parameters of `paths` that are settled noise variances."""
        settled = np.array(self.paths.settled, int)
        return settled[self.paths.entries.is_covariance[self.paths.leaders[settled]]]

    @cached_property
    def owners(self) -> tuple[np.ndarray, np.ndarray]:
        """For each of the `noises`: the group and the item whose variance it makes up to 1."""
        leaders = self.paths.leaders[self.noises]
        return self.paths.entries.group[leaders], self.paths.entries.row[leaders]

    @cached_property
    def means(self) -> np.ndarray:
        """The parameters of `paths` that are settled means, if it holds any means."""
        settled = np.setdiff1d(self.paths.settled, self.noises).astype(int)
        return settled if self.paths.holds_means else settled[:0]

    def common(self, full: Array) -> Array:
        """For each of the `noises`: the rest of its item's variance, at a point of `paths`."""
        at = given_predictors(self.paths, self.paths.matrices(full))
        variances = (at.loadings @ at.factor_covariance * at.loadings).sum(axis=-1)
        # A structural item's noise is among its factors'.
        is_structural = np.isin(self.owners[1], self.paths.structural)
        return variances[..., *self.owners] - full[..., self.noises] * is_structural

    def placed(self, point: Array, noise: Array | float = 1.0) -> Array:
        """A point of `paths`, from one of `held` and the values of the `noises`."""
        xp, places = namespace(point), np.full(self.paths.size, -1)
        places[np.append(self.kept, self.noises)] = np.arange(len(self.kept) + len(self.noises))
        noise = noise + xp.zeros((*point.shape[:-1], len(self.noises)))
        return xp.concatenate([point, noise, 0 * noise[..., :1]], axis=-1)[..., places]

    def full(self, point: Array) -> Array:
        """From points of `held` on the unit scale to those of `paths`. Any axes may lead."""
        full = self.placed(point)
        for _ in self.levels:
            full = self.placed(point, 1 - self.common(full))
        return full

    def jacobian(self, full: np.ndarray) -> np.ndarray:
        """(d of `paths`, d of `held`): that of `full`, at its result."""
        paths, (groups, items) = self.paths, self.owners
        found, gains = np.eye(paths.size), np.zeros((len(items), paths.size))
        at = given_predictors(paths, paths.matrices(full))
        for group, (u, v, _) in enumerate(paths.jacobians(at)):
            by_variance = paths.summed(2 * (u * v).T, paths.free_terms[group]).T
            gains[groups == group] = by_variance[items[groups == group]]
        found[self.noises] = -np.linalg.solve(gains[:, self.noises], gains)
        return found[:, self.kept]

    def from_probit(self, point: Array) -> Array:
        """A point of `held` on the unit scale, from one on the probit scale.

        There the effects on an item are slopes wherever they can be, and a residual covariance is
        that of noises of variance 1.
        """
        xp, full = namespace(point), self.placed(point)
        for has_noise, shrinks, ends in self.levels:
            full = full * xp.exp(xp.log1p(self.common(full) * has_noise) @ shrinks / -2)
            noise = xp.where(has_noise, 1 - self.common(full), full[..., self.noises])
            full = full * xp.exp(xp.log(xp.maximum(noise, 1e-12)) @ ends / 2)
            full = self.placed(full[..., self.kept], noise)
        return full[..., self.kept]

    def to_probit(self, point: np.ndarray) -> np.ndarray:
        """The inverse of `from_probit`."""
        powers = sum(level.shrinks + level.ends for level in self.levels)
        logs = np.log(self.full(point)[..., self.noises])
        return point * np.exp(logs @ powers / -2)[..., self.kept]

    def at_zero(self, point: np.ndarray) -> np.ndarray:
        """Points of `paths` followed by their thresholds, with the settled intercepts made 0."""
        paths = self.paths
        for _ in range(len(self.levels) if len(self.means) else 0):
            intercepts = paths.values(point[..., : paths.size])[..., paths.leaders[self.means]]
            point = point - intercepts @ self._moves
        return point

    @cached_property
    def centring(self) -> np.ndarray:
        """The matrix that undoes `at_zero`."""
        identity = np.eye(self._moves.shape[1])
        return identity - self._moves.T @ identity[self.means]

    def inside(self, point: np.ndarray, least: float) -> np.ndarray:
        """`point` of `held`, shrunk until each item has the noise variance `least` to itself."""
        paths, (groups, items) = self.paths, self.owners
        row, col = (part[self.held.leaders] for part in self.held.entries[:2])
        is_shrunk = (col >= 0) & ((row != col) | (row >= paths.p))
        is_shrunk &= (col < paths.n_modelled) | (col >= paths.p)  # predictors take no noise
        linked = np.union1d(paths.linked, paths.structural[paths.structural < paths.n_modelled])
        for _ in range(100):
            residuals = np.array(paths.residuals(self.full(point)))[:, : paths.p, : paths.p]
            residuals[groups, items, items] -= least
            short = residuals[groups, items, items] < 0
            block = residuals[:, linked[:, None], linked]
            # A continuous column's variance may be fixed at zero.
            block = block + np.eye(len(linked)) * (np.linalg.diagonal(block) == 0)[:, None]
            if not short.any() and (np.linalg.eigvalsh(block) > 0).all():
                return point
            point = point * np.where(is_shrunk, 0.97, 1)
        names = [paths.columns[j] for j in (items[short] if short.any() else linked)]
        raise ValueError(
            f"The model's fixed values leave item {listing(names)} no noise, since an ordinal "
            "item's response has variance 1. Free them, or use scale_by='marker'."
        )

    @cached_property
    def levels(self) -> list[Level]:
        """There is only one, unless some items have effects on others."""
        is_item = np.isin(np.arange(len(self._reach)), self.owners[1])
        depths = np.zeros(len(is_item), int)
        for _ in range(np.count_nonzero(self._reach[:, is_item].any(axis=0))):
            depths = ((depths + 1) * is_item * self._reach).max(axis=1)
        slopes, has_slopes = self._slopes
        shrinks, ends = slopes + self._ends * has_slopes[:, None], self._ends * ~has_slopes[:, None]
        masks = (depths[self.owners[1]] == depth for depth in np.unique(depths[is_item]))
        return [Level(own, shrinks * own[:, None], ends * own[:, None]) for own in masks]

    def require_probit_scale(self) -> None:
        """Refuse the one model whose points on the probit scale `from_probit` cannot place."""
        paths, (row, col, *_) = self.paths, self.paths.entries
        for noise, parameter in np.argwhere(sum(level.ends for level in self.levels)):
            item, term = self.owners[1][noise], paths.leaders[parameter]
            if self._reach[item, row[term] + col[term] - item]:
                raise ValueError(
                    f"The model frees {listing([paths.describe(paths.terms[term])])}, between item "
                    f"{listing([paths.columns[item]])} and one of its causes, and also fixes or "
                    "shares an effect on that item. The priors of a posterior cannot keep such a "
                    "covariance valid. Free that effect, or use fit_wls."
                )

    @property
    def _zeros(self) -> list[int]:
        return [place for place, term in enumerate(self.paths.terms) if term.value == 0]

    @cached_property
    def _reach(self) -> np.ndarray:
        """(m, m): whether the column's variable has an effect on the row's, by any path."""
        (row, col, _, _, is_effect, _), m = self.paths.entries, len(self.paths.places) - 1
        is_effect = is_effect & ~np.isin(np.arange(len(row)), self._zeros)
        reach = np.zeros((m, m), bool)
        reach[row[is_effect], col[is_effect]] = True
        for cause in np.flatnonzero(reach.any(axis=0)):
            reach |= reach[:, cause, None] & reach[cause]
        return reach

    @cached_property
    def _slopes(self) -> tuple[np.ndarray, np.ndarray]:
        """(noise, d of `paths`): which effects are its item's slopes; and whether it has slopes.

        It has none if an effect that adds to its variance is fixed, or is also another item's.
        """
        paths, (row, col, group, parameter, is_effect, _) = self.paths, self.paths.reaches
        found, has_slopes = np.zeros((len(self.noises), paths.size)), []
        counts = is_effect & ~np.isin(np.arange(len(row)), self._zeros)
        adds = (col < paths.n_modelled) | (col >= paths.p)
        for slopes, first, item in zip(found, *self.owners):
            own = counts & (group == first) & (row == item)
            elsewhere = parameter[(row != item) | (group < first) | ~is_effect]
            is_slope = (parameter[own] >= 0) & ~np.isin(parameter[own], elsewhere)
            has_slopes.append(is_slope[adds[own]].all())
            slopes[parameter[own][is_slope]] = has_slopes[-1]
        return found, np.array(has_slopes, bool)

    @cached_property
    def _ends(self) -> np.ndarray:
        """(noise, d of `paths`): whether it is at an end of that residual covariance."""
        paths, found = self.paths, np.zeros((len(self.noises), self.paths.size))
        places = {parameter: place for place, parameter in enumerate(self.noises.tolist())}
        noises = {
            (t.group, t.row): places[t.parameter] for t in paths.terms if t.parameter in places
        }
        for term in (paths.terms[leader] for leader in paths.leaders):
            if term.op == "~~" and term.row != term.col:
                for end in {(term.group, term.row), (term.group, term.col)} & noises.keys():
                    found[noises[end], term.parameter] = 1
        return found

    @cached_property
    def _moves(self) -> np.ndarray:
        """(mean, d + t): what moves with each of the `means`, and leaves all answers as likely.

        That is its thresholds, and those and the means of the groups that share any of them.
        """
        paths = self.paths
        found = np.zeros((len(self.means), paths.size + paths.threshold_numbers.max() + 1))
        shared = {term.row for term in paths.thresholds if term.label}
        for moves, mean in zip(found, (paths.terms[k] for k in paths.leaders[self.means])):
            for term in (*paths.terms, *paths.thresholds):
                is_linked = term.row == mean.row and (
                    term.group == mean.group or term.row in shared
                )
                if is_linked and term.op in ("~1", "|"):
                    moves[term.parameter + paths.size * (term.op == "|")] = 1
        return found
