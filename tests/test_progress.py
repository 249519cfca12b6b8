"""Progress, with no waiting: the delay is patched away, and stderr says that it is a terminal."""

import io
import re
import sys
import threading
from inspect import signature

import pytest

import latentia as lt
from latentia import runtime
from latentia.runtime import map_in_threads, progress_bar

pytestmark = pytest.mark.filterwarnings("ignore::latentia.LatentiaWarning")
SCALES = {"visual": ["x1", "x2", "x3"], "verbal": ["x4", "x5", "x6"]}


class Screen(io.StringIO):
    def __init__(self, is_terminal):
        super().__init__()
        self.is_terminal, self.written = is_terminal, threading.Event()

    def isatty(self):
        return self.is_terminal

    def write(self, text):
        self.written.set()
        return super().write(text)

    @property
    def drawings(self):
        return [text.strip() for text in self.getvalue().split("\r") if text.strip()]

    @property
    def labels(self):
        return {re.split(r":| \[", text)[0] for text in self.drawings}


@pytest.fixture
def watch(monkeypatch):
    def watched(is_terminal=True, delay=0):
        monkeypatch.delitem(sys.modules, "ipykernel", raising=False)
        monkeypatch.setattr(runtime, "_SECONDS_BEFORE_PROGRESS", delay)
        monkeypatch.setattr(runtime, "_SECONDS_BETWEEN_DRAWINGS", 0)
        monkeypatch.setattr(sys, "stderr", screen := Screen(is_terminal))
        return screen

    return watched


@pytest.mark.parametrize(("is_terminal", "delay"), [(False, 0), (True, 1e9)])
def test_a_log_and_a_short_wait_get_nothing(watch, is_terminal, delay):
    screen = watch(is_terminal, delay)
    with progress_bar(2, "Starts") as bar:
        bar.update()
    assert screen.getvalue() == ""


def test_nested_work_shows_the_outer_count_on_one_line_and_wipes_it(watch):
    screen = watch()

    def inner(_):
        with progress_bar(5, "Inner") as own:
            own.update()

    with progress_bar(2, "Outer") as bar:
        map_in_threads(inner, range(50))
        bar.update()
    assert screen.labels == {"Outer"}
    assert "1/2" in screen.drawings[-1]
    assert "\n" not in screen.getvalue()
    assert screen.getvalue().endswith(f"\r{' ' * len(screen.drawings[-1])}\r")


def test_the_clock_is_the_whole_calls_so_many_short_bars_show_one(watch, monkeypatch):
    screen, now = watch(delay=2), [0.0]
    monkeypatch.setattr(runtime, "time", type("Clock", (), {"monotonic": lambda: now[0]}))
    with progress_bar(None, "Fitting"):
        for _ in range(20):
            assert bool(screen.drawings) == (now[0] >= 2)
            with progress_bar(1, "Short") as bar:
                now[0] += 0.25
                bar.update()
        assert screen.labels == {"Fitting"}
        with progress_bar(4, "Long") as bar:
            now[0] += 1
            bar.update()
    assert re.match(r"Long: .*1/4", screen.drawings[-1])


def test_work_that_counts_nothing_still_shows(watch, monkeypatch):
    screen = watch()
    monkeypatch.setattr(runtime, "_SECONDS_BETWEEN_TICKS", 0.001)
    with progress_bar(None, "Fitting"):
        screen.written.clear()
        assert screen.written.wait(60)


def test_a_failure_ends_the_bar_even_if_a_loop_within_it_is_left_open(watch):
    screen, loop = watch(), runtime.counted_off([1, 2], "Abandoned")
    with pytest.raises(ZeroDivisionError), progress_bar(None, "First"):
        next(loop) / 0
    with progress_bar(1, "Second"):
        assert screen.drawings[-1].startswith("Second")


@pytest.fixture(scope="module")
def calls(tmp_path_factory):
    """Each public call that can take long, and the label that its count goes under."""
    rows = lt.load_example("holzinger_swineford")[[f"x{j}" for j in range(1, 7)]]
    model = lt.FactorAnalysis(factors=SCALES)
    post = lt.FullGaussian().fit_mcmc(rows, num_chains=2, num_samples=60)
    # With so few draws LOO is unreliable, and comparing `post` would refit it under another bar.
    longer = lt.FullGaussian().fit_mcmc(rows.iloc[:, :2], num_chains=2, num_samples=500)
    fit, page = model.fit_ml(rows), tmp_path_factory.mktemp("progress") / "page.html"
    return {
        "loo": (post.loo, (), "LOO"),
        "select": (lt.select, (lt.SphericalMixture, rows, [1, 2]), "Models"),
        "compare": (lt.compare, ({"one": longer, "other": longer},), "Comparing"),
        "cross_validate": (lt.FullGaussian().cross_validate, (rows,), "Folds"),
        "invariance": (lt.invariance, (model, rows, "school"), "Invariance"),
        "report": (post.report, (page,), "Report"),
        "predictive_check": (post.predictive_check, (10,), "Predictive check"),
        "fit_ml": (lt.GaussianMixture(2).fit_ml, (rows,), "Fitting"),
        "transform": (fit.transform, (rows,), "Rows"),
        "impute_draws": (post.impute_draws, (rows,), "Imputing"),
    }


@pytest.mark.slow(but=["report", "transform"])
@pytest.mark.parametrize(
    "name",
    [
        "loo",
        "select",
        "compare",
        "cross_validate",
        "invariance",
        "report",
        "predictive_check",
        "fit_ml",
        "transform",
        "impute_draws",
    ],
)
def test_each_long_call_shows_its_bar_and_can_be_silenced(calls, watch, name):
    call, arguments, label = calls[name]
    screen = watch()
    call(*arguments)
    counts = {text.split(":")[0] for text in screen.drawings if "%" in text}
    assert label in screen.labels
    assert counts <= {label}
    screen = watch()
    if "progress" in signature(call).parameters:
        call(*arguments, progress=False)
    else:
        with lt.no_progress():
            call(*arguments)
    assert screen.getvalue() == ""
