"""Labels drawn with the clusters' full covariances integrated out.

A row raises its own cluster's density at itself by about d^2 / 2n nats, for a cluster of n rows.
Where that is large, plain Gibbs leaves an outlying row in one cluster for hundreds of sweeps. This
step judges each row by the covariances that the other rows give.
"""

import numpy as np
from scipy.special import gammaln

from latentia.models.mixture.clusters import Block, Clusters, flattened, indicators
from latentia.models.mixture.covariance import Conjugate
from latentia.models.mixture.full import FullBlock, roots_of, with_inverses
from latentia.models.mixture.full_priors import NormalWishart
from latentia.models.mixture.student import StudentBlock
from latentia.models.mixture.student_priors import WithTails

_MOST_ROWS = 256  # that one step redraws
_LEAST_LEFT = 1e-15


def is_sticky(prior: Conjugate, n_obs: float, n_clusters: int) -> bool:
    """Whether the clusters have their own full covariances, and under d^2 rows each."""
    own = prior.normal if isinstance(prior, WithTails) else prior
    if not isinstance(own, NormalWishart) or own.shared or n_clusters == 1:
        return False
    return n_obs < n_clusters * len(own.center) ** 2


def collapsed_step(
    clusters: Clusters, block: Block, prior: Conjugate, rng: np.random.Generator
) -> Clusters:
    """New covariances (chain, k, ...), given the weights, the means and all rows in `block`."""
    labels = block.draw_labels(clusters, rng)
    if not isinstance(prior, WithTails):
        return _given_tails(clusters, block, prior, labels, np.ones(labels.shape), rng)
    assert isinstance(block, StudentBlock)
    tails, _, distances, own = block.measured(clusters)
    u = tails.draw(np.take_along_axis(distances, labels[:, None], 1), block.n_observed, rng)
    own = _given_tails(own, block.normal, prior.normal, labels, np.asarray(u)[:, 0], rng)
    return prior.form.together(own, prior.form.apart(clusters)[1])


def _given_tails(
    clusters: Clusters,
    block: Block,
    prior: Conjugate,
    labels: np.ndarray,
    u: np.ndarray,
    rng: np.random.Generator,
) -> Clusters:
    """`labels` and the rows' precisions `u` are (chain, m)."""
    assert isinstance(block, FullBlock) and isinstance(prior, NormalWishart)
    k, means = clusters.weights.shape[1], clusters.means[..., None]
    rows = np.asarray(block.rows).T
    if block.observed is not None:
        drawn = block.residuals(flattened(clusters), rng, 1 / u.repeat(k, axis=0)[:, None])
        filled = means + drawn.reshape(*clusters.means.shape, -1)
        rows = np.take_along_axis(filled, labels[:, None, None], 1)
    # Halved, like the prior's scale.
    residuals = (rows - means) * np.sqrt(u / 2)[:, None, None]
    scale = prior.scale_matrix(
        clusters, rng, None if clusters.weights.all() else clusters.weights > 0
    )

    def posterior() -> tuple[np.ndarray, np.ndarray]:
        members = indicators(labels, k)
        scatter = scale + (residuals * members[:, :, None]) @ residuals.mT
        return prior.shape + members.sum(axis=-1) / 2, roots_of(scatter)

    some = rng.permutation(labels.shape[1])[:_MOST_ROWS]
    shapes, roots = posterior()
    whitened = with_inverses(roots)[:, :, 1] @ residuals[..., some]
    levels = clusters.log_weights[..., 0] - np.log(roots.diagonal(0, -2, -1)).sum(axis=-1)
    labels[:, some] = _scan(labels[:, some], whitened, shapes, levels, rng)
    return clusters._replace(variances=prior.drawn(*posterior(), rng))


def _scan(
    labels: np.ndarray,
    whitened: np.ndarray,
    shapes: np.ndarray,
    levels: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """Redraw `labels` (chain, m) one after another, each from Student densities given the others.

    `whitened` (chain, k, d, m) are the residuals over the root of each cluster's scatter, `shapes`
    (chain, k) half its degrees of freedom, and `levels` log w - log det(scatter) / 2.

    Most rows stay where they are. So all are tried at once, and only a chain's first row to move
    calls for an update, which is of rank one.
    """
    n_chains, k, d, m = whitened.shape
    chains, order = np.arange(n_chains), np.arange(m)
    signs = 1 - 2 * indicators(labels, k)  # -1 where a row is a member
    distances = np.einsum("ckdm,ckdm->ckm", whitened, whitened)
    noise, inverses = rng.gumbel(size=distances.shape), np.eye(d) + np.zeros((n_chains, k, 1, 1))
    found, done = labels.copy(), np.full((n_chains, 1), -1)
    while True:
        # The shapes once a row has left, and once one has joined.
        ends = shapes[..., None] + [0, 0.5]
        constants = levels[..., None] + gammaln(ends) - gammaln(ends - d / 2)
        logs = np.log(np.maximum(1 + signs * distances, _LEAST_LEFT))
        odds = np.where(signs < 0, constants[..., :1], constants[..., 1:]) + noise
        odds -= (signs * shapes[..., None] + 0.5) * logs
        wanted = odds.argmax(axis=1)
        moves = (wanted != labels) & (order > done)
        if not (is_moving := moves.any(axis=1)).any():
            return found
        row = moves.argmax(axis=1)
        done[:, 0] = np.where(is_moving, row, m)
        new = np.where(is_moving, wanted[chains, row], labels[chains, row])
        change = (new[:, None] == np.arange(k)) - 1.0 * (signs[chains, :, row] < 0)
        found[chains[is_moving], row[is_moving]] = new[is_moving]
        growth = np.maximum(1 + change * distances[chains, :, row], _LEAST_LEFT)
        pull, gain = np.matvec(inverses, whitened[chains, :, :, row]), (change / growth)[..., None]
        distances -= gain * np.vecmat(pull, whitened) ** 2
        inverses -= (gain * pull)[..., None] * pull[..., None, :]
        shapes, levels = shapes + change / 2, levels - np.log(growth) / 2
