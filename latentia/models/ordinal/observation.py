"""The ordinal Observation's half of a Gibbs step: factors, then thresholds, then responses.

Thresholds that are drawn given the responses barely move. Here each response keeps its relative
place in its category while they do, which makes their conditional nearly normal at any n.

Cells lie in blocks that each hold one category of one column, or its gaps, so that a block shares
its edges and sums by category are cheap. They are in single precision; all that is summed is not.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from latentia.linalg.arrays import Array
from latentia.linalg.cholesky_jax import cholesky, inverse_cholesky
from latentia.linalg.compiling import jit
from latentia.linalg.normal import FAR, interval
from latentia.models.factor.estimate import Estimate
from latentia.models.factor.observation import Completed, DrawMoments, Regress
from latentia.models.ordinal.cuts import edges_of, has_cut

_WORK_A_CELL = 60  # in multiplications
_ROWS_A_SUM = 4_096
_QUANTILE = (
    (0.453642210148e-4, 0.0204231210245, 0.342242088547, 1.0, 0.322232431088),
    (0.0038560700634, 0.10353775285, 0.531103462366, 0.588581570495, 0.099348462606),
)


class _Layout(NamedTuple):
    """Groups are each column's categories and then its gaps; there are b blocks of w cells."""

    places: Array  # (b, w): where in (p, n) each cell is, or -1 in padding
    group: Array  # (b,)
    known: Array  # (p, n), the continuous cells
    counts: Array  # (p, k)
    has_cut: Array  # (p, k - 1)
    precision: Array  # of the thresholds' prior


class _Held(NamedTuple):
    """What a chain keeps between passes, on the probit scale of the last one."""

    responses: Array  # (p, n)
    cells: Array  # (b, w), the same
    cuts: Array  # (p, k - 1), 0 where there is none


class Ordinal(NamedTuple):
    rows: np.ndarray  # (n, p): items as categories from 0, other columns centred, NaN in gaps
    sizes: np.ndarray
    thresholds: np.ndarray  # of the margins, on the unit scale
    precision: float  # of the thresholds' normal prior

    @property
    def n(self) -> float:
        return len(self.rows)

    def pass_work(self, q: int) -> float:
        return self.rows.size * (_WORK_A_CELL + len(self.sizes) + 2 * q)

    def moment_draws(
        self, start: Estimate, rng: np.random.Generator, regress: Regress
    ) -> DrawMoments:
        (chains, p, q), layout = start.loadings.shape, self._layout()
        held, on_device = jax.device_put((self._first(layout, start), layout))

        def draw(state: Estimate) -> tuple[Estimate, Completed]:
            nonlocal held
            bits = rng.bit_generator.random_raw(chains * layout.places.size // 2).view(np.uint32)
            variates = (
                rng.standard_normal((chains, q, len(self.rows)), np.float32),
                bits.reshape(chains, *layout.places.shape),
                rng.standard_normal((chains, *layout.has_cut.shape)),
                rng.standard_exponential((chains, p)),
            )
            at = state.mean, state.uncorrelated, state.noise
            held, rows, ones = _passes(on_device, held, at, variates)
            sd = np.where(self.sizes, np.sqrt(state.noise), 1.0)
            state = state._replace(
                mean=np.where(self.sizes, 0.0, state.mean),
                loadings=state.loadings / sd[..., None],
                noise=state.noise / sd**2,
            )
            return state, Completed(rows, ones, cuts=held.cuts)

        return draw

    def _groups(self) -> np.ndarray:
        """(p, n), or -1 for a known cell."""
        k, own = self.sizes.max(), self.rows.T
        first = (k + 1) * np.arange(len(own))[:, None]
        of_items = np.where((self.sizes > 0)[:, None], first + np.nan_to_num(own), -1)
        return np.where(np.isnan(own), first + k, of_items).astype(int)

    def _layout(self) -> _Layout:
        (n, p), k, groups = self.rows.shape, self.sizes.max(), self._groups().ravel()
        width = 32 if n > 100 * k else 8
        order = np.argsort(groups, kind="stable")[(groups < 0).sum() :]
        counts = np.bincount(groups[order], minlength=p * (k + 1))
        blocks = -(-counts // width)
        shift = width * (blocks.cumsum() - blocks) - (counts.cumsum() - counts)
        # The most that such a table can need, so that other answers compile nothing.
        most = p * (n // width + 1) + self.sizes.sum()
        places = np.full(most * width, -1, np.int32)
        places[np.arange(len(order)) + shift[groups[order]]] = order
        group = np.pad(np.repeat(np.arange(len(counts)), blocks), (0, most - blocks.sum()), "edge")
        return _Layout(
            places.reshape(most, width),
            group.astype(np.int32),
            np.nan_to_num(self.rows.T).astype(np.float32, order="C"),
            counts.reshape(p, -1)[:, :-1] * 1.0,
            has_cut(self.sizes),
            np.array(self.precision),
        )

    def _first(self, layout: _Layout, start: Estimate) -> _Held:
        """Each response at the mean of its category."""
        edges, groups = np.asarray(edges_of(self.thresholds, self.sizes)), self._groups()
        found = interval(edges[:, :-1], edges[:, 1:])
        means = np.pad(-found.by_lower - found.by_upper, [(0, 0), (0, 1)]).ravel()[groups]
        sd, mean = np.sqrt((start.uncorrelated**2).sum(axis=2) + start.noise), start.mean
        responses = np.where(groups < 0, layout.known, mean[..., None] + sd[..., None] * means)
        responses = responses.astype(np.float32)
        cuts = (mean[..., None] + sd[..., None] * edges[:, 1:-1]) * layout.has_cut
        return _Held(responses, responses.reshape(len(sd), -1)[:, layout.places], cuts)


Variates = tuple[Array, Array, Array, Array]


@jit()
def _passes(
    layout: _Layout, held: _Held, at: tuple[Array, Array, Array], variates: Variates
) -> tuple[_Held, Array, Array]:
    return jax.lax.map(lambda own: _pass(layout, *own), (held, at, variates))


def _pass(
    layout: _Layout, held: _Held, at: tuple[Array, Array, Array], variates: Variates
) -> tuple[_Held, Array, Array]:
    """All of it on the probit scale of the parameters `at`. Also the rows' `Completed` moments."""
    (mean, loadings, noise), (normals, bits, *of_cuts), single = at, variates, jnp.float32
    (p, k), sd, weighted = layout.counts.shape, jnp.sqrt(noise), loadings.T / noise
    spread = inverse_cholesky(jnp.eye(len(weighted)) + weighted @ loadings)
    gain = spread.T @ spread @ weighted
    z = gain.astype(single) @ held.responses + spread.T.astype(single) @ normals
    z -= (gain @ mean).astype(single)[:, None]
    fitted, n = jnp.ravel((loadings / sd[:, None]).astype(single) @ z), z.shape[1]
    fitted = fitted.at[jnp.maximum(layout.places, 0)].get(mode="promise_in_bounds")

    def by_block(values: Array) -> Array:
        """From (p, k + 1), or (p, 1)."""
        return jnp.broadcast_to(values, (p, k + 1)).astype(single).ravel()[layout.group, None]

    def ends(cuts: Array) -> tuple[Array, Array]:
        inner, far = jnp.where(layout.has_cut, cuts, FAR), jnp.full((p, 1), FAR)
        return jnp.hstack([-far, inner, -far]), jnp.hstack([inner, far, far])

    cuts = (held.cuts - mean[:, None]) / sd[:, None] * layout.has_cut
    cells = (held.cells - by_block(mean[:, None])) * by_block(1 / sd[:, None])
    # In the first and the last category a response moves with the one threshold that it has.
    lower, upper = ends(cuts)
    slope = jnp.where((lower > -FAR) & (upper < FAR), 1 / (upper - lower), 0.0)
    level = jnp.where(lower > -FAR, -lower * slope, 1.0)
    real = layout.places >= 0
    place = jnp.where(real, cells * by_block(slope) + by_block(level), 0)
    residual = jnp.where(real, cells - fitted, 0)
    sums = jnp.stack([x.sum(axis=1) for x in (place, place**2, residual, place * residual)], 1)
    sums = jax.ops.segment_sum(sums.astype(float), layout.group, p * (k + 1), True)
    cuts = _moved_cuts(layout, cuts, sums.T.reshape(4, p, k + 1)[..., :k], *of_cuts)

    lower, upper = (by_block(end) - fitted for end in ends(cuts))
    cells = fitted + _truncated(lower, upper, ((bits >> 9) + single(0.5)) * single(2.0**-23))
    is_item = layout.has_cut[:, :1]
    origin, unit = jnp.where(is_item, 0, mean[:, None]), jnp.where(is_item, 1, sd[:, None])
    drawn, places = by_block(origin) + by_block(unit) * cells, jnp.where(real, layout.places, p * n)
    responses = jnp.ravel(layout.known).at[places].set(drawn, mode="drop").reshape(p, -1)
    return _Held(responses, cells, cuts), *_moments(responses)


def _truncated(lower: Array, upper: Array, uniforms: Array) -> Array:
    """Standard normals between the ends, drawn in the lower tail, where Phi keeps its digits."""
    mirrored = lower + upper > 0
    a, b = jnp.where(mirrored, -upper, lower), jnp.where(mirrored, -lower, upper)
    below, above = (jax.lax.erfc(end * -(0.5**0.5)) / 2 for end in (a, b))
    share = below + uniforms * (above - below)
    drawn = jnp.where(share > 1e-35, _quantile(share), b)
    return jnp.where(mirrored, -1, 1) * jnp.clip(drawn, a, b)


def _quantile(share: Array) -> Array:
    """Phi^-1 to single precision (Odeh and Evans, 1974), in a quarter of the time of `ndtri`."""
    t = jnp.sqrt(-2 * jnp.log(jnp.minimum(share, jnp.maximum(1 - share, 2.0**-24))))
    above, below = (jnp.polyval(jnp.array(own, t.dtype), t) for own in _QUANTILE)
    return jnp.where(share < 0.5, -1, 1) * (t - above / below)


def _moved_cuts(layout: _Layout, cuts: Array, sums: Array, normals: Array, slacks: Array) -> Array:
    """A Metropolis step for each item, whose proposal is a Newton step.

    A response at the relative place u moves by (1 - u) times its lower threshold's change and u
    times its upper one's. `sums` are those of u, u^2, its residual r and u r, by category.
    """
    (u, uu, r, ur), n, own, size = sums, layout.counts, layout.has_cut, cuts.shape[1]
    eye, inner = jnp.eye(size), own[:, 1:]

    def banded(diagonal: Array, beside: Array) -> Array:
        above = jnp.pad(beside * inner, [(0, 0), (0, 1)])[..., None] * jnp.eye(size, k=1)
        return diagonal[..., None] * eye + above + above.mT

    squares = uu[:, :-1] + (n - 2 * u + uu)[:, 1:] + layout.precision
    bend = banded(jnp.where(own, squares, 1), (u - uu)[:, 1:-1])
    pull = -(ur[:, :-1] + (r - ur)[:, 1:] + layout.precision * cuts) * own

    def local(move: Array) -> tuple[Array, Array, Array]:
        """The log density, and a proposal's mean and inverse Cholesky factor from there."""
        widths, bent = jnp.where(inner, jnp.diff(cuts + move), 1), (bend * move[:, None]).sum(2)
        counts = n[:, 1:-1] * inner
        height = (counts * jnp.log(widths)).sum(1) + (move * (pull - bent / 2)).sum(1)
        stiff, push = (jnp.pad(counts / widths**power, [(0, 0), (1, 1)]) for power in (2, 1))
        root = inverse_cholesky(bend + banded(stiff[:, 1:] + stiff[:, :-1], -stiff[:, 1:-1]))
        whitened = (root * (pull - bent - jnp.diff(push))[:, None]).sum(2)
        return height, move + (root * whitened[..., None]).sum(1), root

    height, centre, root = local(jnp.zeros_like(cuts))
    move = (centre + (root * normals[..., None]).sum(1)) * own
    new_height, new_centre, new_root = local(move)
    back = jax.scipy.linalg.solve_triangular(new_root.mT, -new_centre[..., None])[..., 0]
    logs = jnp.log(jnp.linalg.diagonal(root) / jnp.linalg.diagonal(new_root))
    gain = new_height - height + ((logs + (normals**2 - back**2) / 2) * own).sum(1)
    return jnp.where((-gain < slacks)[:, None], cuts + move, cuts)


def _moments(responses: Array) -> tuple[Array, Array]:
    (p, n), columns = responses.shape, jnp.vstack([responses, jnp.ones_like(responses[:1])])
    if n <= p + 1:
        return responses.T.astype(float), jnp.ones(n)
    parts = -(-n // _ROWS_A_SUM)
    columns = jnp.pad(columns, [(0, 0), (0, -n % parts)]).reshape(p + 1, parts, -1)
    products = jnp.einsum("ibn,jbn->bij", columns, columns).astype(float).sum(axis=0)
    root = cholesky(products * (1 + 1e-6 * jnp.eye(p + 1))).T
    return root[:, :-1], root[:, -1]
