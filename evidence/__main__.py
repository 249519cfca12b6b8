from importlib.metadata import version

from benchmarks import runner
from evidence import (
    alarms,
    bayes_factors,
    counts,
    factor,
    item_paths,
    measurement,
    mediation,
    mixture,
    mixture_evidence,
    ordinal,
    selection,
    series,
    shapes,
    volatility,
)

SECTIONS = {
    "Factor models": factor.CASES
    | measurement.CASES
    | mediation.CASES
    | ordinal.CASES
    | item_paths.CASES,
    "Time series": series.CASES | volatility.CASES,
    "Mixtures": mixture.CASES | shapes.CASES | mixture_evidence.CASES | counts.CASES,
    "Counts and warnings": selection.CASES | bayes_factors.CASES | alarms.CASES,
}


def _footer():
    return f"Run with {', '.join(f'{n} {version(n)}' for n in ('jax', 'numpyro', 'numpy'))}."


if __name__ == "__main__":
    runner.main(SECTIONS, "evidence.md", ["Check", "Result", "Target", "Met"], tuple, _footer)
