import platform
from importlib.metadata import version

import psutil

from benchmarks import (
    baselines,
    growth,
    likelihood,
    measurement,
    mixture,
    ordinal,
    r_peers,
    reading,
    real_tables,
    runner,
    sampling,
    scale,
    shapes,
    startup,
)
from latentia.runtime import core_count

_PACKAGES = ("jax", "numpyro", "numpy", "scipy", "scikit-learn", "pymc", "nutpie", "dask")
_MODULES = (
    sampling,
    measurement,
    likelihood,
    real_tables,
    ordinal,
    startup,
    mixture,
    shapes,
    baselines,
    growth,
    scale,
    reading,
)


def _footer():
    import cpuinfo

    memory = psutil.virtual_memory().total / 2**30
    packages = ", ".join(f"{name} {version(name)}" for name in _PACKAGES)
    return (
        f"Run on {core_count()} cores of {cpuinfo.get_cpu_info()['brand_raw']} with "
        f"{memory:.0f} GiB of memory, under {platform.system()}. Python "
        f"{platform.python_version()}, {packages}; {r_peers.versions()}."
    )


if __name__ == "__main__":
    runner.main(
        {name: case for module in _MODULES for name, case in module.CASES.items()},
        "benchmarks.md",
        ["Job", "Peer", "latentia", "The peer", "Ratio", "Target", "Met", "Check"],
        _footer,
    )
