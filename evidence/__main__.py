from importlib.metadata import version

from benchmarks import runner
from evidence import alarms, factor, measurement, mixture, ordinal, selection, shapes

_MODULES = (factor, measurement, ordinal, mixture, shapes, selection, alarms)

runner.main(
    {name: case for module in _MODULES for name, case in module.CASES.items()},
    "evidence.md",
    ["Check", "Result", "Target", "Met"],
    lambda: "Run with " + ", ".join(f"{n} {version(n)}" for n in ("jax", "numpyro", "numpy")) + ".",
)
