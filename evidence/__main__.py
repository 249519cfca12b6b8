from importlib.metadata import version

from benchmarks import runner
from evidence import alarms, factor, measurement, mixture, selection

runner.main(
    {**factor.CASES, **measurement.CASES, **mixture.CASES, **selection.CASES, **alarms.CASES},
    "evidence.md",
    ["Check", "Result", "Target", "Met"],
    lambda: "Run with " + ", ".join(f"{n} {version(n)}" for n in ("jax", "numpyro", "numpy")) + ".",
)
