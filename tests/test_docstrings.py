"""Whatever the manual's reference lists has a docstring, and that names each of its arguments."""

import inspect
import re
from functools import cached_property

from manual import reference


def public():
    """By name: each function, class and member, and whether users pass it arguments."""
    named = {}
    for module in reference.MODULES:
        named |= reference.public(module)
    for name, thing in (named | reference.results()).items():
        is_class = isinstance(thing, type)
        yield name, thing, name in named and not (is_class and issubclass(thing, Exception))
        for member in reference.members(thing) if is_class else ():
            found = inspect.getattr_static(thing, member, None)
            if isinstance(found, property | cached_property):
                yield f"{name}.{member}", found, False
            elif inspect.isfunction(found) or isinstance(found, classmethod | staticmethod):
                yield f"{name}.{member}", getattr(thing, member), True


def unnamed(thing):
    words = re.findall(r"\w+", inspect.getdoc(thing) or "")
    names = inspect.signature(thing).parameters
    return [name for name in names if name not in (*words, "self") and not name.startswith("_")]


def test_every_public_name_has_a_docstring():
    found = {name: inspect.getdoc(thing) for name, thing, _ in public()}
    assert "latentia.FactorAnalysis.fit_ml" in found
    assert [name for name, text in found.items() if not text] == []


def test_every_argument_is_named_in_its_docstring():
    found = {name: unnamed(thing) for name, thing, is_called in public() if is_called}
    assert {name: missing for name, missing in found.items() if missing} == {}
