import platform
from importlib.metadata import version

import psutil

from benchmarks import (
    baselines,
    counts,
    evidence,
    first,
    growth,
    likelihood,
    measurement,
    mediation,
    mixture,
    ordinal,
    r_peers,
    reading,
    readme,
    real_tables,
    runner,
    sampling,
    scale,
    series,
    shapes,
    startup,
)
from latentia.runtime import core_count

_PACKAGES = ("jax", "numpyro", "numpy", "scipy", "scikit-learn", "pymc", "nutpie", "dask")
SECTIONS = {
    "The first answer": first.CASES,
    "Posteriors of factor models": sampling.CASES,
    "Maximum likelihood and the number of factors": likelihood.CASES,
    "Measurement models": measurement.CASES,
    "Predictors and indirect effects": mediation.CASES,
    "Gaps and heavy tails": real_tables.CASES,
    "Ordinal items": ordinal.CASES,
    "Time series": series.CASES,
    "Mixtures": mixture.CASES | shapes.CASES | counts.CASES,
    "Evidence": evidence.CASES,
    "PCA, kernel PCA and spectral clustering": baselines.CASES,
    "Starting up, reading files, and after a fit": startup.CASES | reading.CASES,
    "Large tables": growth.CASES | scale.CASES,
}
HEADINGS = ["Job", "Beside", "Speed", "Measurements"]


def cells(row):
    """A row's target is for whoever runs it, and stays off the page."""
    speed = row.agreement.partition(";")[0]
    if row.ratio is not None:
        speed = f"**{float(f'{row.ratio:.2g}'):,g}x**"
    parts = [f"latentia: {row.ours}", row.theirs and f"The peer: {row.theirs}", row.agreement]
    details = f"<details><summary>show</summary>{'<br>'.join(filter(None, parts))}</details>"
    return row.what, row.peer, speed, details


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
    try:
        runner.main(SECTIONS, "benchmarks.md", HEADINGS, cells, _footer)
    finally:  # a case that fails leaves the others' new rows in the table
        readme.rewrite()
