"""A program that follows the manual of 3b72b1d keeps working, or the changelog has its step.

released.json holds the names that this manual shows, as `python -m tests.surface` prints them.
"""

import json
import re
from fnmatch import fnmatchcase

import pytest

from tests.surface import ROOT, surface

RELEASED = json.loads((ROOT / "tests" / "released.json").read_text())
AS_IN_SCIKIT_LEARN = """
affinity alpha assign_labels coef0 covariance_type degree eigen_solver fit_inverse_transform gamma
init_params iterated_power kernel max_iter n_clusters n_components n_factors n_init n_neighbors
random_state reg_covar svd_method svd_solver tol
"""
# What was changed on purpose, as patterns for "owner name word".
CHANGED = [
    *(f"sklearn.* () {name}" for name in AS_IN_SCIKIT_LEARN.split()),
    "*.FactorAnalysis () scale_by",
    "command.cluster * --shared-variance",
    "result.* save rows",
    "result.row_means of of",  # a private constructor, listed only because the manual has that word
    "sklearn.* () keep_rows",
]


def differences(now, then):
    """The parameters for which a call that suited `then` may mean something else under `now`."""
    positional = [parameter for parameter in then if "POSITIONAL" in parameter[1]]
    moved = [old for old, new in zip(positional, now) if old != new]
    gone = [parameter for parameter in then if parameter not in now]
    needed = [new for new in now if new not in then and (new[1] != "KEYWORD_ONLY" or len(new) < 3)]
    return sorted({parameter[0] for parameter in moved + gone + needed})


def breaks(current):
    for owner, members in RELEASED.items():
        for name, then in members.items():
            now = current.get(owner, {}).get(name, "gone")
            if now == "gone" or (now is None) != (then is None):
                words = [name]
            elif owner.startswith("command."):
                words = sorted(set(then or [name]) - set(now)) if now else []
            else:
                words = differences(now or [], then or [])
            yield from (f"{owner} {name} {word}" for word in words)


@pytest.mark.slow
def test_released_names_arguments_and_flags_stay():
    broken = list(breaks(surface()))
    assert [own for own in broken if not any(fnmatchcase(own, x) for x in CHANGED)] == []
    assert [x for x in CHANGED if not any(fnmatchcase(own, x) for own in broken)] == []


@pytest.mark.parametrize("change", CHANGED)
def test_a_change_has_its_upgrade_step(change):
    steps = (ROOT / "CHANGELOG.md").read_text("utf-8").partition("### Upgrading")[2]
    assert change.split()[-1] in re.findall(r"[\w-]+", steps)


def test_the_guard_notices_a_changed_signature():
    data, seed = ["data", "POSITIONAL_OR_KEYWORD"], ["seed", "POSITIONAL_OR_KEYWORD", "0"]
    for now, changed in (
        ([data, seed, ["new", "KEYWORD_ONLY", "None"]], []),
        ([data], ["seed"]),
        ([seed, data], ["data", "seed"]),
        ([data, [*seed[:2], "1"]], ["seed"]),
        ([data, seed, ["new", "KEYWORD_ONLY"]], ["new"]),
    ):
        assert differences(now, [data, seed]) == changed
