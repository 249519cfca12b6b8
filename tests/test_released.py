"""A program written against a release keeps working. released.json is the surface of bc04508."""

import json
from pathlib import Path

import pytest

from tests.surface import surface

RELEASED = json.loads((Path(__file__).parent / "released.json").read_text())


@pytest.fixture(scope="module")
def current():
    return surface()


def accepts(now, then):
    """Whether every call that suited the parameters `then` means the same under `now`."""
    positional = [parameter for parameter in then if "POSITIONAL" in parameter[1]]
    added = [parameter for parameter in now if parameter not in then]
    return (
        now[: len(positional)] == positional
        and all(parameter in now for parameter in then)
        and all(parameter[1] == "KEYWORD_ONLY" and len(parameter) == 3 for parameter in added)
    )


def test_released_names_arguments_and_flags_stay(current):
    broken = []
    for owner, members in RELEASED.items():
        for name, then in members.items():
            now = current.get(owner, {}).get(name, "gone")
            if now == "gone" or (now is None) != (then is None):
                broken.append((owner, name))
            elif owner.startswith("command."):
                broken += [(owner, name)] * bool(now and not set(then or [0]) <= set(now))
            elif then is not None and not accepts(now, then):
                broken.append((owner, name))
    assert broken == []


def test_the_guard_notices_a_changed_signature():
    data, seed = ["data", "POSITIONAL_OR_KEYWORD"], ["seed", "POSITIONAL_OR_KEYWORD", "0"]
    assert accepts([data, seed, ["new", "KEYWORD_ONLY", "None"]], [data, seed])
    for changed in (
        [data],
        [seed, data],
        [data, [*seed[:2], "1"]],
        [data, seed, ["new", "KEYWORD_ONLY"]],
    ):
        assert not accepts(changed, [data, seed])
