"""The algebra of dynamic factor models equals that of one dense Gaussian."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from latentia.linalg import banded
from latentia.models.series import autoregression as ar
from latentia.models.series.filtering import Filter
from latentia.models.series.process import Free, Orders, Process
from latentia.models.series.smoothing import Series
from tests.dense.series import Joint

# Factors, lags and the noise's lags.
SHAPES = [(1, 1, 0), (2, 1, 1), (3, 1, 0), (2, 3, 1), (1, 1, 3), (2, 0, 0), (2, 0, 2), (0, 1, 1)]


def random_case(q, m, r, gaps=True, n=13, p=4, k=2):
    rng = np.random.default_rng([q, m, r])
    shapes = (p,), (p, q), (p,), (m, q, q), (p, r)
    free = Free(*(0.6 * rng.standard_normal((k, *shape)) for shape in shapes))
    rows = rng.standard_normal((n, p))
    if gaps:
        rows[rng.random((n, p)) < 0.2] = rows[:3, 0] = rows[-2:, 1:3] = rows[n // 2] = np.nan
    return free._replace(noise_variances=np.exp(free.noise_variances)), rows


def dense(free, n):
    return Joint({name: values[-1] for name, values in free.reported().items()}, n)


@pytest.mark.parametrize("gaps", [False, True])
@pytest.mark.parametrize(("q", "m", "r"), SHAPES)
def test_the_likelihood_and_the_smoother_are_dense_conditioning(q, m, r, gaps):
    free, rows = random_case(q, m, r, gaps)
    joint = dense(free, len(rows))
    for process, every_gap in (free.process()[0], False), (Process.of(free.reported()), True):
        series = Series(rows, q, process.orders, every_gap)
        assert_allclose(series.log_likelihood(process)[-1], joint.log_density(rows), rtol=1e-10)
        found, wanted = series.smoothed(process), joint.given(rows)
        for ours, theirs in zip(found[:2], wanted):
            assert_allclose(ours[-1], theirs, atol=1e-9)
    for ours, theirs in zip(found[2:], wanted[2:]):
        assert_allclose(ours[-1][np.isnan(rows)], theirs[np.isnan(rows)], atol=1e-9)


def test_stretches_of_blocks_join(monkeypatch):
    free, rows = random_case(2, 2, 1, n=40)
    monkeypatch.setattr(banded, "_NUMBERS", 1)
    monkeypatch.setattr(banded, "_FEWEST_BLOCKS", 3)
    found = Series(rows, 2, Orders(2, 1)).smoothed(free.process()[0])
    assert_allclose(found.factor_covariances[-1], dense(free, 40).given(rows)[1], atol=1e-9)


@pytest.mark.parametrize("n", [1, 2, 3])
def test_a_series_may_be_shorter_than_its_lags(n):
    free, rows = random_case(2, 3, 3, False, n)
    rows[0, 1] = np.nan
    found = Series(rows, 2, Orders(3, 3), True).log_likelihood(free.process()[0])
    assert_allclose(found[-1], dense(free, n).log_density(rows))


@pytest.mark.parametrize(("q", "m", "r"), SHAPES)
def test_the_filter_conditions_on_the_rows_so_far(q, m, r):
    free, rows = random_case(q, m, r)
    joint, found = dense(free, len(rows)), Filter(free.process()[0]).run(rows)
    totals = [joint.log_density(rows[: t + 1]) for t in range(len(rows))]
    assert_allclose(found.log_densities[-1].cumsum(), totals, atol=1e-9)
    for t in range(len(rows)):
        wanted = *joint.given(rows[:t])[2:], *joint.given(rows[: t + 1])[:2]
        for ours, theirs in zip(found[1:], wanted):
            assert_allclose(ours[-1, t], theirs[t], atol=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize(("q", "m", "r"), SHAPES)
def test_runs_of_complete_rows_are_filtered_as_they_are_one_by_one(q, m, r, monkeypatch):
    free, rows = random_case(q, m, r, False, n=300)
    rows[[140, 290], [1, 2]] = np.nan
    process, steps, advance = free.process()[0], [], Filter._advance
    single = Filter(process)
    wanted = zip(*(single.run(row[None]) for row in rows))
    monkeypatch.setattr(Filter, "_advance", lambda *x: steps.append(1) or advance(*x))
    found = Filter(process).run(rows)
    for ours, theirs in zip(found, wanted):
        assert_allclose(ours, np.concatenate(theirs, axis=1), atol=1e-9)
    assert len(steps) < 250
    total = Series(rows, q, (m, r)).log_likelihood(process)
    assert_allclose(found.log_densities.sum(axis=1), total)


@pytest.mark.parametrize("gaps", [False, True])
@pytest.mark.parametrize(("q", "m", "r"), SHAPES)
def test_the_gradient_is_that_of_the_likelihood(q, m, r, gaps):
    free, rows = random_case(q, m, r, gaps)
    series, (process, pull_back) = Series(rows, q, Orders(m, r)), free.process()
    slopes = pull_back(series.with_gradient(process)[1])
    slopes = slopes._replace(noise_variances=slopes.noise_variances / free.noise_variances)
    for name, values in free._asdict().items():
        step = 1e-6 * np.random.default_rng(0).standard_normal(values.shape)
        ahead, behind = (
            series.log_likelihood(free._replace(**{name: values + way}).process()[0])
            for way in (step, -step)
        )
        found = (getattr(slopes, name) * step).reshape(2, -1).sum(axis=1)
        assert_allclose(found, (ahead - behind) / 2, rtol=1e-5, atol=1e-12, err_msg=name)


def assert_drawn_from(draws, mean, covariance):
    sds, count = np.sqrt(covariance.diagonal()), len(draws)
    assert np.abs((draws.mean(axis=0) - mean) / sds).max() < 4.5 / np.sqrt(count)
    misses = (np.cov(draws.T) - covariance) / np.outer(sds, sds)
    assert np.abs(misses).max() < 4.5 * np.sqrt(2 / count)


@pytest.mark.slow(but=["1-1-0"])
@pytest.mark.parametrize(("q", "m", "r"), [(2, 2, 2), (1, 1, 0)])
def test_draws_have_the_dense_moments(q, m, r):
    (free, rows), count, rng = random_case(q, m, r, n=7, k=1), 6_000, np.random.default_rng(0)
    process, joint = free.process()[0], dense(free, 7)
    many, cells = process.take(np.zeros(count, int)), np.arange(7 * q, 7 * (q + 4))

    def check(draws, places, given):
        mean, covariance = joint.conditioned(given)
        assert_drawn_from(
            draws.reshape(count, -1), mean[places], covariance[np.ix_(places, places)]
        )

    series = Series(rows, q, process.orders, True)
    check(many.simulate(7, rng), cells, rows[:0])
    check(series.factor_draws(process, count, rng), np.arange(7 * q), rows)
    check(series.completed(many, rng)[:, np.isnan(rows)], cells[np.isnan(rows).ravel()], rows)
    (kalman := Filter(process)).run(rows[:4])
    check(kalman.paths(np.zeros(count, int), 3, rng), cells[-12:], rows[:4])


def test_partials_map_one_to_one_onto_stationary_processes_and_turn_with_them():
    rng = np.random.default_rng(0)
    partials, turn = rng.standard_normal((3, 2, 2)), np.linalg.qr(rng.standard_normal((2, 2)))[0]
    filters = ar.filters_of(partials)[0]
    lagged, transitions = ar.autocovariances_of(filters), ar.transitions_of(filters)
    assert np.abs(np.linalg.eigvals(ar.companion_of(np.hstack(transitions)))).max() < 1
    assert_allclose(ar.partials_of(lagged), partials, atol=1e-8)
    assert_allclose(ar.autocovariances_given(transitions, np.eye(2)), lagged, atol=1e-8)
    turned = ar.transitions_of(ar.filters_of(turn.T @ partials @ turn)[0])
    assert_allclose(turned, turn.T @ transitions @ turn, atol=1e-10)
