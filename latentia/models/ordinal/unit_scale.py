"""A path model of items, whose intercepts are 0 and whose noise makes their variances up to 1."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from latentia.errors import listing
from latentia.linalg.arrays import Array, namespace
from latentia.models.factor.paths import Paths

# Of an item's variance. With less noise its curve is a step, which no grid can follow.
LEAST_NOISE = 0.005


@dataclass(frozen=True)
class UnitScale:
    """`paths` is the model as if every column were continuous. `held` has only what stays free."""

    paths: Paths
    items: tuple[int, ...]
    centred: bool = False  # whether the other columns' intercepts are left out too

    @cached_property
    def kept(self) -> np.ndarray:
        """Where the parameters of `held` are among those of `paths`."""
        row, col = (part[self.paths.leaders] for part in self.paths.entries[:2])
        of_item = np.isin(row, self.items)
        return np.flatnonzero(~((of_item & (row == col)) | ((of_item | self.centred) & (col < 0))))

    @cached_property
    def held(self) -> Paths:
        """With each item's noise variance at 1, as on the probit scale."""
        places = {old: new for new, old in enumerate(self.kept.tolist())}
        terms = (
            replace(t, parameter=places[t.parameter])
            if t.parameter in places
            else replace(
                t, parameter=-1, value=1.0 * (t.op == "~~") if t.value is None else t.value
            )
            for t in self.paths.terms
        )
        return replace(self.paths, terms=tuple(terms))

    @cached_property
    def noises(self) -> np.ndarray:
        """For each item, the parameter of `paths` that is its noise variance."""
        own = {t.row: t.parameter for t in self.paths.terms if t.row == t.col}
        return np.array([own[j] for j in self.items])

    def common(self, point: Array) -> Array:
        """(..., p): the variance that the factors give each column, at a point of `held`."""
        at = self.held.matrices(point)
        return (at.loadings @ at.factor_covariance * at.loadings).sum(axis=-1)[..., 0, :]

    def full(self, point: Array) -> Array:
        """From points of `held` on the unit scale to those of `paths`. Any axes may lead."""
        noise, xp = 1 - self.common(point)[..., np.array(self.items)], namespace(point)
        places = np.full(self.paths.size, -1)
        places[np.append(self.kept, self.noises)] = np.arange(len(self.kept) + len(self.items))
        return xp.concatenate([point, noise, 0 * noise[..., :1]], axis=-1)[..., places]

    def jacobian(self, full: np.ndarray) -> np.ndarray:
        """(d of `paths`, d of `held`): that of `full`, at its result."""
        ((u, v, _),), terms = self.paths.jacobians(self.paths.matrices(full)), self.paths.free_terms
        found = np.eye(self.paths.size)
        found[self.noises] = -self.paths.summed(2 * (u * v).T, terms[0]).T[list(self.items)]
        return found[:, self.kept]

    @cached_property
    def sloped(self) -> np.ndarray:
        """For each parameter of `held`: the item whose slope it can stand for, or -1.

        An item has no slopes if one of its loadings is fixed, or is equal to another parameter.
        """
        terms, uses = self.held.terms, np.bincount(self.held.entries.parameter + 1)[1:]
        loadings = [t for t in terms if t.op == "=~" and t.row in self.items and t.value != 0]
        bound = {t.row for t in loadings if t.value is not None or uses[t.parameter] > 1}
        owners = {t.parameter: t.row for t in loadings if t.row not in bound}
        return np.array([owners.get(k, -1) for k in range(self.held.size)], int)

    def from_slopes(self, point: Array) -> Array:
        """A point of `held` on the unit scale, from one with slopes wherever there can be any."""
        shrink = (1 + self.common(point)[..., self.sloped]) ** -0.5
        return point * namespace(point).where(self.sloped < 0, 1.0, shrink)

    def to_slopes(self, point: np.ndarray) -> np.ndarray:
        return point / np.sqrt(np.where(self.sloped < 0, 1.0, 1 - self.common(point)[self.sloped]))

    def inside(self, point: np.ndarray, least: float) -> np.ndarray:
        """`point` of `held`, shrunk until every item has the noise variance `least`."""
        row, col = (part[self.held.leaders] for part in self.held.entries[:2])
        shrunk = (col >= 0) & ((row != col) | (row >= self.paths.p))
        for _ in range(100):
            if not (short := self.full(point)[self.noises] < least).any():
                return point
            point = point * np.where(shrunk, 0.97, 1)
        names = [self.paths.columns[j] for j in np.array(self.items)[short]]
        raise ValueError(
            f"The model's fixed values leave item {listing(names)} no noise, since an ordinal "
            "item's response has variance 1. Free them, or use scale_by='marker'."
        )


def require_free_items(paths: Paths, is_item: np.ndarray) -> None:
    """Refuse a model that says anything of what the unit scale settles."""
    if paths.has_means:
        raise ValueError("Ordinal items have thresholds, so the model can have no '~ 1' line.")
    for term in paths.terms:
        is_noise = term.row == term.col < paths.p and is_item[term.row]
        if is_noise and (term.value is not None or term.label):
            raise ValueError(
                f"The model sets {listing([paths.describe(term)])}, but an ordinal item's noise "
                "variance follows from its loadings. Leave that out, and give each factor more "
                "than one column."
            )
