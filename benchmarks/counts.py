"""A posterior over the number of clusters, beside one fit with that number fixed."""

import os
import warnings
from functools import partial

from benchmarks.first import REFERENCE
from benchmarks.harness import Row, describe, measure

COUNTS, FIXED, MOST = range(1, 11), 3, 5


def _fit(table, count):
    import pandas as pd

    import latentia as lt

    warnings.simplefilter("ignore", lt.LatentiaWarning)
    if table == "galaxies":
        model, rows = (
            lt.SphericalMixture(count),
            pd.read_csv(os.path.join(REFERENCE, "galaxies.csv")),
        )
    else:
        model, rows = lt.GaussianMixture(count), lt.load_example(table)

    def digest(post):
        return post.converged, post.diagnose().verdicts[0], post.n_clusters

    return partial(model.fit_mcmc, rows, progress=False), digest


def unknown_count(table):
    ours, fixed = (measure(_fit, table, count, repeats=0) for count in (COUNTS, FIXED))
    times, (converged, verdict, likeliest) = ours.later / fixed.later, ours.answer
    return [
        Row(
            f"A posterior over 1 to {COUNTS[-1]} clusters of {table}",
            f"latentia, with {FIXED} clusters",
            describe(ours),
            describe(fixed),
            1 / times,
            f"at most {MOST} times the time",
            bool(times <= MOST and converged),
            f"{times:.1f} times the time; {likeliest} clusters are likeliest. {verdict}",
        )
    ]


CASES = {
    f"unknown-count-{name}": partial(unknown_count, name) for name in ("iris", "wine", "galaxies")
}
