"""Comparisons that the tests of every source share."""

import numpy as np

from latentia import Moments


def assert_moments_of(moments, rows, tolerance=1e-12):
    """Against two passes in extended precision; errors are in units of each column's spread."""
    rows = np.asarray(rows, dtype=np.longdouble)
    shifted = rows - rows[0]
    centred = shifted - shifted.mean(axis=0)
    covariance = (centred.T @ centred / len(rows)).astype(float)
    mean = (rows[0] + shifted.mean(axis=0)).astype(float)
    spread = np.sqrt(covariance.diagonal())
    moments = moments if isinstance(moments, Moments) else Moments(moments)
    assert moments.n_obs == len(rows)
    assert (abs(moments.mean.to_numpy() - mean) <= tolerance * spread + np.spacing(abs(mean))).all()
    error = abs(moments.covariance.to_numpy() - covariance)
    assert (error <= tolerance * np.outer(spread, spread)).all()


def cut(rows, *cuts):
    """Consecutive blocks. A repeated cut makes an empty one."""
    return [rows[start:stop] for start, stop in zip((0, *cuts), (*cuts, len(rows)))]


def first_minus_last(table):
    return table.values[:, 0] - table.values[:, -1]


def first_two(table):
    return table.values[:, :2]
