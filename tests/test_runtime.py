"""The process: threads, forks, logs and a container's limits."""

import subprocess
import sys

import pytest

import latentia as lt
from latentia import container, runtime

# The first thread leaves first and lives on, as in a pool.
OVERLAPPING = """
from concurrent.futures import ThreadPoolExecutor
import scipy.linalg
from threadpoolctl import threadpool_info
from latentia.runtime import single_threaded_blas
def counts(): return {p["num_threads"] for p in threadpool_info() if p["user_api"] == "blas"}
before = counts()
fits = [(ThreadPoolExecutor(1), single_threaded_blas()) for _ in range(2)]
for thread, limit in fits:
    thread.submit(limit.__enter__).result()
    assert thread.submit(counts).result() == {1}
for thread, limit in fits:
    thread.submit(limit.__exit__, None, None, None).result()
assert counts() == before
"""


@pytest.mark.slow
def test_overlapping_fits_leave_blas_as_they_found_it(monkeypatch):
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "2")
    subprocess.run([sys.executable, "-c", OVERLAPPING], check=True)


FORKING = """
import lazy_loader, multiprocessing, numpy as np, latentia as lt
X = np.random.default_rng(0).normal(size=(50, 3))
def variance(): return lt.PCA(1).fit(X).explained_variance.iloc[0]
def count(): return lt.Moments.from_data([X, X]).n_obs
def forked(work):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        try:
            return pool.apply_async(work).get(120)
        except lt.FitError as error:
            return str(error)
lazy_loader.load("jax")  # as ArviZ 1.x does
assert forked(variance) > 0
import jax.numpy
lt.PCA
assert forked(variance) == variance()
assert "spawn" in forked(variance)
assert forked(count) == 100
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
def test_a_forked_worker_gets_a_result_or_is_told_to_spawn():
    subprocess.run([sys.executable, "-c", FORKING], check=True)


# What `import arviz` does from version 1 on.
STAND_INS = """
import lazy_loader
lazy_loader.load("jax"), lazy_loader.load("numpyro")
import numpyro.distributions
from numpyro import handlers
import latentia.models.factor.model
import numpyro
with handlers.seed(rng_seed=0), handlers.trace() as sites:
    numpyro.factor("x", 2.0)
assert sites["x"]["fn"].log_factor == 2
"""


@pytest.mark.slow
def test_lazy_stand_ins_for_jax_and_numpyro_do_no_harm():
    subprocess.run([sys.executable, "-c", STAND_INS], check=True)


# Each allows half a core and 1,000 bytes, of which 700 are used, 200 of those by cached files.
GROUPS = {
    "version 2, limited above the process's own group": {
        "membership": "0::/job/step\n",
        "job/step/memory.max": "max",
        "job/step/cpu.max": "max 100000",
        "job/cpu.max": "50000 100000",
        "job/memory.max": "1000",
        "job/memory.current": "700",
        "job/memory.stat": "anon 500\nactive_file 50\ninactive_file 150",
    },
    "version 1, with the container's group as the root": {
        "membership": "4:memory:/docker/1f\n2:cpu,cpuacct:/docker/1f\n",
        "cpu,cpuacct/cpu.cfs_quota_us": "50000",
        "cpu,cpuacct/cpu.cfs_period_us": "100000",
        "memory/memory.limit_in_bytes": "1000",
        "memory/memory.usage_in_bytes": "700",
        "memory/memory.stat": "inactive_file 1\ntotal_active_file 50\ntotal_inactive_file 150",
    },
}


@pytest.mark.parametrize("kind", GROUPS)
def test_a_containers_limits_bound_cores_and_memory(kind, X, tmp_path, monkeypatch, request):
    for name, text in GROUPS[kind].items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(container, "_ROOT", tmp_path)
    monkeypatch.setattr(container, "_MEMBERSHIP", tmp_path / "membership")
    for remembered in (container.most_cores, container._memory_limits):
        remembered.cache_clear()
        request.addfinalizer(remembered.cache_clear)
    assert runtime.core_count() == 1
    assert runtime.usable_memory() == 0.8 * 500
    with pytest.raises(lt.DataError, match="GiB of memory"):
        lt.Moments.from_data(X)


@pytest.mark.parametrize(
    ("name", "most"),
    [
        ("FactorAnalysis", 1_000),
        ("PPCA", 1_000),
        ("SphericalMixture", 10_000),
        ("SpectralClustering", 10_000),
    ],
)
def test_an_absurd_count_is_refused_when_the_model_is_built(name, most):
    getattr(lt, name)(most)
    with pytest.raises(ValueError, match=f"at most {most:,}, not {most + 1:,}"):
        getattr(lt, name)(most + 1)
