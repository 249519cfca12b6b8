"""Time a call in a process of its own, so that first calls and peak memory are real."""

import multiprocessing
import resource
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from typing import Any, NamedTuple


class Timing(NamedTuple):
    first: float
    later: float  # the median of the later calls, or the first call if there were none
    peak_mib: float | None  # of the whole process, data included
    answer: Any


class Row(NamedTuple):
    """One line of the docs' table. `ratio` above 1 means that latentia is ahead."""

    what: str
    peer: str
    ours: str
    theirs: str
    ratio: float | None
    target: str
    met: bool | None
    agreement: str


def measure(prepare, *args, repeats=3):
    """Time `call` in a fresh process, where `call, digest = prepare(*args)`.

    `prepare` is a module-level function; its imports and data are not timed. Nor is `digest`,
    which turns the call's result into a small picklable answer.
    """
    # A spawned process would inherit this one's peak memory as its own.
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
        return pool.submit(_run, prepare, args, repeats).result()


def measure_jax_once(prepare, *args):
    """For a slow JAX peer: one call, and for later ones its time without tracing and compiling."""
    timing = measure(_noting_compilation, prepare, args, repeats=0)
    seconds, answer = timing.answer
    return timing._replace(later=timing.first - seconds, answer=answer)


def _noting_compilation(prepare, args):
    import jax.monitoring

    call, digest = prepare(*args)
    spans = []

    def note(event, start, end, **details):
        if event.startswith("/jax/core/compile/"):
            spans.append((start, end))

    def with_seconds(result):
        # Traces nest, so their times cannot just be added.
        seconds = reached = 0.0
        for start, end in sorted(spans):
            seconds, reached = seconds + max(0.0, end - max(start, reached)), max(reached, end)
        return seconds, digest(result)

    jax.monitoring.register_event_time_span_listener(note)
    return call, with_seconds


def describe(timing):
    first = f"{timing.first:.3g} s"
    times = first if timing.later == timing.first else f"{first} first, {timing.later:.3g} s later"
    return times if timing.peak_mib is None else f"{times}, {timing.peak_mib:,.0f} MiB"


def speed_row(what, peer, ours, theirs, least_ratio, agreement, agrees, target=None):
    """The row for two timings of the same job, judged on later calls."""
    ratio = theirs.later / ours.later
    target = target or ("no slower" if least_ratio == 1 else f"{least_ratio} times as fast")
    met = bool(agrees and ratio >= least_ratio)
    return Row(what, peer, describe(ours), describe(theirs), ratio, target, met, agreement)


def _run(prepare, args, repeats):
    call, digest = prepare(*args)
    seconds = []
    for _ in range(1 + repeats):
        result = None
        start = time.perf_counter()
        result = call()
        seconds.append(time.perf_counter() - start)
    peak_mib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return Timing(seconds[0], statistics.median(seconds[1:] or seconds), peak_mib, digest(result))
