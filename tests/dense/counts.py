"""The posterior over a mixture's count, by a sum over every labelling of a few rows."""

import itertools
from typing import NamedTuple

import numpy as np
from scipy.special import gammaln


class Exact(NamedTuple):
    components: np.ndarray  # by count, from 1
    clusters: np.ndarray
    similarity: np.ndarray


def densities(rows, means, covariances, df=None):
    """(draw, k, n): normal or Student, of each row's observed cells."""
    found = []
    for row in rows:
        seen = ~np.isnan(row)
        own, residuals = covariances[..., seen, :][..., seen], row[seen] - means[..., seen]
        squares = np.vecdot(residuals, np.linalg.solve(own, residuals[..., None])[..., 0])
        logs, d = -np.linalg.slogdet(own)[1] / 2, seen.sum()
        if df is None:
            found.append(logs - squares / 2)
        else:
            level = gammaln((df + d) / 2) - gammaln(df / 2) - d / 2 * np.log(df / 2)
            found.append(logs + level - (df + d) / 2 * np.log1p(squares / df))
    return np.exp(np.stack(found, axis=-1))


def _of_subsets(by_component):
    """(k, 2^n, draw): the density of each subset of the rows."""
    subsets = np.ones((by_component.shape[1], 1, len(by_component)))
    for row in by_component.T:
        subsets = np.concatenate([subsets, subsets * row[:, None]], axis=1)
    return subsets


def over_labellings(by_component, counts, concentration=1.0, independent=False, copies=1):
    """From `densities` under draws of the prior, whose mean integrates the parameters out.

    A draw may hold several `copies` of the components, independent given what they share.
    """
    most, n = by_component.shape[1] // copies, by_component.shape[2]
    parts = np.split(by_component, copies, axis=1)
    subsets = sum(map(_of_subsets, parts)) / copies
    if independent:  # the components share nothing, so each is integrated on its own
        subsets = subsets.mean(axis=(0, 2), keepdims=True).repeat(most, axis=0)
    labellings = np.array(list(itertools.product(range(most), repeat=n)))
    members = labellings[:, None] == np.arange(most)[:, None]
    sizes, codes = members.sum(axis=-1), members @ 2 ** np.arange(n)
    likelihoods = np.array([subsets[range(most), own].prod(axis=0).mean() for own in codes])
    # Labellings of one partition are as likely, so their estimates are pooled.
    partition = np.unique(np.sort(codes), axis=0, return_inverse=True)[1]
    likelihoods = (np.bincount(partition, likelihoods) / np.bincount(partition))[partition]
    joint = np.zeros((most, len(labellings)))
    for k in counts:
        logs = (gammaln(sizes + concentration) - gammaln(concentration)).sum(axis=1)
        logs += gammaln(k * concentration) - gammaln(k * concentration + n)
        joint[k - 1] = likelihoods * np.exp(logs) * (labellings.max(axis=1) < k)
    joint /= joint.sum()
    chances = joint.sum(axis=0)
    clusters = np.bincount((sizes > 0).sum(axis=1), chances)[1:]
    together = np.tensordot(chances, labellings[:, None] == labellings[..., None], 1)
    return Exact(joint.sum(axis=1), clusters, together)
