"""A table larger than the workers' memory, against Dask's own X.T @ X on the same array."""

import resource

import numpy as np

import latentia as lt
from benchmarks import harness, workloads

N_ROWS, N_COLUMNS, N_FACTORS, N_PREDICTORS = 100_000_000, 50, 5, 2
CHUNK_ROWS = 250_000
HELD_CHUNKS = 8
MEMORY_LIMIT = 2 * 10**9
MOST_RATIO = 1.5


def local_cluster(memory_limit=MEMORY_LIMIT):
    """Two worker processes that listen on the loopback interface only, with no dashboard."""
    from distributed import LocalCluster

    return LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        memory_limit=memory_limit,
        host="127.0.0.1",
        dashboard_address=None,
        # Its health routes would otherwise take port 8787.
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
    )


def generated(n_rows, chunk_rows):
    """Rows of one factor model, made afresh on the workers in every pass."""
    import dask.array as da

    truth = workloads.factor_data(1, N_COLUMNS, N_FACTORS)

    def chunk(block_id=None):
        rng = np.random.default_rng([1, block_id[0]])
        rows = rng.standard_normal((chunk_rows, N_COLUMNS))
        rows *= np.sqrt(truth.noise_variances)
        rows += rng.standard_normal((chunk_rows, N_FACTORS)) @ truth.loadings.T
        return rows

    chunks = ((chunk_rows,) * (n_rows // chunk_rows), (N_COLUMNS,))
    return da.map_blocks(chunk, chunks=chunks, meta=np.empty((0, 0)), dtype=float)


def prepare(side, n_rows, chunk_rows, held):
    from distributed import Client, wait

    cluster = local_cluster()
    client = Client(cluster)
    rows = generated(n_rows, chunk_rows)
    if held:
        rows = rows.persist()
        wait(rows)
    model = lt.FactorAnalysis(N_FACTORS)
    conditional = lt.FactorAnalysis(N_FACTORS, predictors=list(range(N_PREDICTORS)))
    calls = {
        "posterior": lambda: model.fit_mcmc(rows, seed=0),
        "predictors": lambda: conditional.fit_mcmc(rows, seed=0),
        "moments": lambda: lt.Moments.from_data(rows),
        "product": lambda: (rows.T @ rows).compute(),
    }

    def digest(result):
        with cluster, client:
            peak_mib = max(client.run(_peak_mib).values())
        if side == "product":
            return result / n_rows, peak_mib
        if side == "predictors":
            return np.asarray(result.covariance), peak_mib
        return np.asarray(result.covariance) + np.outer(result.mean, result.mean), peak_mib

    return calls[side], digest


def posterior_past_memory(n_rows=N_ROWS, chunk_rows=CHUNK_ROWS):
    """Both sides' times include generating the rows, which costs more than multiplying them."""
    size = f"{n_rows:,} x {N_COLUMNS} generated rows, two workers of 2 GB"
    jobs = {
        "posterior": f"Posterior, {size}",
        "predictors": f"Posterior with {N_PREDICTORS} predictors, {size}",
    }
    # The model's covariance differs from the sample's by sampling error.
    tolerance = 10 / np.sqrt(n_rows)
    return _rows(jobs, (n_rows, chunk_rows, False), 0, tolerance, MOST_RATIO)


def moments_of_held_rows(chunk_rows=CHUNK_ROWS):
    """The pass alone, with no cost of making rows to hide behind."""
    n_rows = HELD_CHUNKS * chunk_rows
    what = f"Moments, {n_rows:,} x {N_COLUMNS} rows held by two workers"
    return _rows({"moments": what}, (n_rows, chunk_rows, True), 5, 1e-9, None)


def _rows(jobs, data, repeats, tolerance, most_ratio):
    times = {side: harness.measure(prepare, side, *data, repeats=repeats) for side in jobs}
    theirs = harness.measure(prepare, "product", *data, repeats=repeats)
    return [_row(jobs[side], times[side], theirs, tolerance, most_ratio) for side in jobs]


def _row(what, ours, theirs, tolerance, most_ratio):
    # With predictors, which come first, the fit's moments are those of the rest given them.
    kept = len(ours.answer[0])
    expected = np.linalg.inv(np.linalg.inv(theirs.answer[0])[-kept:, -kept:])
    difference = np.abs(ours.answer[0] - expected).max()
    if not difference < tolerance:
        raise AssertionError(f"{what}: second moments differ by {difference:.1e}")
    within_memory = ours.answer[1] * 2**20 < MEMORY_LIMIT
    return harness.Row(
        what=what,
        peer="Dask `X.T @ X`",
        ours=_describe(ours),
        theirs=_describe(theirs),
        ratio=theirs.later / ours.later,
        target=f"at most {most_ratio} times the peer's time" if most_ratio else "",
        met=ours.later <= most_ratio * theirs.later and within_memory if most_ratio else None,
        agreement=f"second moments within {difference:.0e}",
    )


def _describe(timing):
    return f"{harness.describe(timing)}; largest worker {timing.answer[1]:,.0f} MiB"


def _peak_mib():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


CASES = {"past-memory": posterior_past_memory, "distributed-moments": moments_of_held_rows}
