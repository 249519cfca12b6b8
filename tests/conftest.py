import os
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import settings

pytest_plugins = ["tests.fitted"]

os.environ.setdefault("MPLBACKEND", "Agg")
settings.register_profile("quick", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("quick")

_LIGHTLY = (
    "--xla_cpu_use_fusion_emitters=false --xla_backend_optimization_level=0 "
    "--xla_llvm_disable_expensive_passes=true --xla_cpu_parallel_codegen_split_count=1"
)


def pytest_addoption(parser):
    parser.addoption(
        "--compile-lightly",
        action="store_true",
        help="skip XLA's optimisations, which take longer than the small tests' own work",
    )


def pytest_configure(config):
    if config.getoption("--compile-lightly") and not hasattr(config, "workerinput"):
        # XLA ends a process that has a flag it does not know, so another process tries them.
        trial = [sys.executable, "-c", "import jax; jax.numpy.ones(1) + 1"]
        flags = {"XLA_FLAGS": f"{os.environ.get('XLA_FLAGS', '')} {_LIGHTLY}".strip()}
        if subprocess.run(trial, env=os.environ | flags, capture_output=True).returncode == 0:
            os.environ.update(flags)


@pytest.hookimpl(wrapper=True)
def pytest_pycollect_makeitem(name, obj):
    """The cases that `slow(but=[...])` lists by id stay among the quick tests."""
    made = yield
    for mark in getattr(obj, "pytestmark", []) if isinstance(made, list) else []:
        if mark.name == "slow" and mark.kwargs:
            cases = {item.callspec.id: item for item in made}
            for case in mark.kwargs["but"]:
                assert case in cases, f"slow(but=...) lists {case!r}, which is no case of {name}."
                cases[case].own_markers.remove(mark)
    return made


@pytest.fixture
def X():
    """200 rows of two factors with three columns each."""
    rng = np.random.default_rng(0)
    loadings = np.kron(np.eye(2), [[0.8], [0.7], [0.6]])
    return rng.normal(size=(200, 2)) @ loadings.T + 0.6 * rng.normal(size=(200, 6))


@pytest.fixture
def y():
    """The clusters of `B`."""
    return np.repeat([0, 1], 50)


@pytest.fixture
def B(y):
    """Two distant clusters of 50 rows in the plane."""
    return np.random.default_rng(1).normal(size=(100, 2)) + 8 * y[:, None]


@pytest.fixture
def compilations():
    """A list that gains an entry whenever JAX compiles something, in any thread."""
    import jax.monitoring

    events = []

    def record(event, duration, **details):
        if event.endswith("backend_compile_duration"):
            events.append(details)

    jax.monitoring.register_event_duration_secs_listener(record)
    yield events
    jax.monitoring.unregister_event_duration_listener(record)
