"""Undo label switching, within and across chains, by assignment on membership probabilities."""

import numpy as np
from scipy.optimize import linear_sum_assignment

from latentia.inference.factor.alignment import rotate
from latentia.inference.factor.rotation import Rotation
from latentia.linalg.arrays import Arrays
from latentia.models.mixture.clusters import Block, Clusters, standard_order
from latentia.models.mixture.covariance import Covariance
from latentia.runtime import slices

_PROBE_ROWS_PER_CLUSTER = 40
_MEMBERSHIPS_AT_ONCE = 2**17
_MOST_ROUNDS = 5
_ROWS_FOR_REFERENCE, _DRAWS_FOR_REFERENCE = 500, 50
_SETTLED_SHARE = 0.99


def relabel(
    draws: Clusters, rows: np.ndarray, reference: Clusters, covariance: Covariance
) -> Clusters:
    """`draws` (chains, samples, ...), each permuted to share out the rows as the others do.

    A draw is only ever permuted, whole, so chains in different modes still disagree afterwards.
    The clusters end in `standard_order` of their posterior means.
    """
    shape = draws.weights.shape
    flat = Clusters(*(part.reshape(-1, *part.shape[2:]) for part in draws))
    probe = covariance.block(rows[probe_rows(rows, reference, covariance)])
    target = probe.memberships(reference)[0]
    orders = np.full(flat.weights.shape, -1)
    for _ in range(_MOST_ROUNDS):
        previous = orders
        orders, target = _assign(flat, probe, target)
        # Chains that each keep one labelling need no second look.
        by_chain = orders.reshape(shape)
        steady = (by_chain == by_chain[:, :1]).all()
        if steady or (orders == previous).all(axis=1).mean() >= _SETTLED_SHARE:
            break
    final = standard_order(flat.permuted(orders).means.mean(axis=0))
    return draws.permuted(orders[:, final].reshape(shape))


def relabel_by_count(
    draws: Clusters, n_clusters: np.ndarray, rows: np.ndarray, covariance: Covariance
) -> None:
    """Relabel in place the clusters of those `draws` that have the same number of them."""
    probe = covariance.block(rows[:: -(-len(rows) // _ROWS_FOR_REFERENCE)])
    for k in np.unique(n_clusters[n_clusters > 1]):
        own = Clusters(*(part[:, :, :k][n_clusters == k] for part in draws))
        some = own.take(slice(None, None, -(-len(own.weights) // _DRAWS_FOR_REFERENCE)))
        best = some.take(probe.memberships(some)[1].sum(axis=1).argmax())
        for whole, part in zip(draws, relabel(own.take(None), rows, best, covariance)):
            whole[:, :, :k][n_clusters == k] = part[0]


def rotated(parameters: Arrays, shared: bool) -> Arrays:
    """With any "loadings" (chain, draw, k, d, q) aligned and rotated, a cluster at a time."""
    if (loadings := parameters.get("loadings")) is None:
        return parameters
    turned = np.empty(loadings.shape)
    for c in range(1 if shared else loadings.shape[2]):
        own = {name: parameters[name][:, :, c].copy() for name in ("loadings", "noise_variances")}
        rotate(own, Rotation("varimax"), False)
        turned[:, :, c : None if shared else c + 1] = own["loadings"][:, :, None]
    return parameters | {"loadings": turned}


def probe_rows(rows: np.ndarray, reference: Clusters, covariance: Covariance) -> np.ndarray:
    """Positions of some rows of each cluster, so that a small one tells as much as a large."""
    labels = np.concatenate(
        [
            covariance.block(rows[part]).memberships(reference)[0].argmax(axis=0)
            for part in reference.block_slices(len(rows))
        ]
    )
    groups = (np.flatnonzero(labels == c) for c in np.unique(labels))
    spaced = [group[:: -(-len(group) // _PROBE_ROWS_PER_CLUSTER)] for group in groups]
    return np.concatenate(spaced)


def _assign(flat: Clusters, probe: Block, target: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each draw's order nearest to `target` (k, m) in squared error, and the new mean target."""
    orders, total = np.empty(flat.weights.shape, dtype=int), np.zeros_like(target)
    for part in slices(len(orders), _MEMBERSHIPS_AT_ONCE // target.size):
        shares = probe.memberships(flat.take(part))[0]
        agreement = target @ shares.mT
        orders[part] = [linear_sum_assignment(matrix, maximize=True)[1] for matrix in agreement]
        total += shares[np.arange(len(shares))[:, None], orders[part]].sum(axis=0)
    return orders, total / len(orders)
