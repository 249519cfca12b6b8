from importlib.metadata import version

from benchmarks import runner
from evidence import factor, mixture, selection

runner.main(
    {**factor.CASES, **mixture.CASES, **selection.CASES},
    "evidence.md",
    ["Check", "Result", "Target", "Met"],
    lambda: "Run with " + ", ".join(f"{n} {version(n)}" for n in ("jax", "numpyro", "numpy")) + ".",
)
