"""The pages of the API reference. No name is listed here.

Names come from each public module's `__all__`, and results from what those return and from what
a saved file opens as.
"""

import contextlib
import inspect
import io
import re
import sys
import textwrap
import typing
from functools import cache, cached_property
from importlib import import_module

from latentia.cli.arguments import parse
from latentia.results.loading import CLASSES, class_of
from latentia.results.result import Result

MODULES = (
    "latentia",
    "latentia.plots",
    "latentia.models",
    "latentia.baselines",
    "latentia.sklearn",
)
# What scikit-learn's base classes add is described in its own manual.
_SKLEARN_PLUMBING = re.compile(r"set_\w+_request")


def is_ours(thing):
    return getattr(thing, "__module__", "").startswith("latentia.")


def public(module):
    """By full name."""
    loaded = import_module(module)
    return {f"{module}.{name}": getattr(loaded, name) for name in loaded.__all__}


def members(cls):
    """The public methods, properties and fields that latentia gives a class, by any ancestor."""
    if any(base.__module__.startswith("numpyro") for base in cls.__mro__):
        return []  # it has those of any distribution
    names = {
        name
        for base in filter(is_ours, cls.__mro__)
        for name in (*vars(base), *inspect.get_annotations(base))
    }
    return sorted(
        name
        for name in names
        if not name.startswith(("_", "pytree_")) and not _SKLEARN_PLUMBING.fullmatch(name)
    )


def returned(thing):
    """latentia's classes in the return annotation of a function or a property."""
    if isinstance(thing, property | cached_property):
        thing = thing.fget if isinstance(thing, property) else thing.func
    if not inspect.isfunction(function := inspect.unwrap(thing) if callable(thing) else None):
        return []
    return _classes_in(function.__annotations__.get("return"), function.__module__)


def _classes_in(hint, module):
    if isinstance(hint, str):
        # A name that is imported only for type checkers is found among the saved classes.
        known = {cls.__name__: cls for cls in _saved()} | vars(sys.modules[module])
        hints = [known.get(word) for word in re.findall(r"\w+", hint)]
    else:
        hints = [typing.get_origin(hint) or hint]
        hints += [cls for part in typing.get_args(hint) for cls in _classes_in(part, module)]
    return [cls for cls in hints if isinstance(cls, type) and is_ours(cls)]


def _saved():
    return [cls for cls in map(class_of, CLASSES) if issubclass(cls, Result)]


@cache
def results():
    """By full name, the classes that users are handed and do not import."""
    named = [thing for module in MODULES for thing in public(module).values()]
    found, waiting = set(), named + _saved()
    while waiting:
        if (thing := waiting.pop()) in found:
            continue
        found.add(thing)
        if isinstance(thing, type):
            for name in members(thing):
                waiting += returned(inspect.getattr_static(thing, name, None))
        else:
            waiting += returned(thing)
    classes = sorted(found.difference(named), key=lambda cls: cls.__name__)
    return {f"{cls.__module__}.{cls.__name__}": cls for cls in classes}


def sections():
    return ["latentia", "results", *MODULES[1:], "commands"]


def pages():
    """reStructuredText by page name: a list for each section, and a page for each name."""
    found = {"commands": _commands()}
    for section, things in [*((name, public(name)) for name in MODULES), ("results", results())]:
        if section == "results":
            lines = [_heading("Results"), "Fits and functions return these. None is built by hand."]
        else:
            lines = [_heading(section), f".. automodule:: {section}"]
        # Some file systems cannot tell two names apart by their case.
        names = {full: full + "-class" * isinstance(x, type) for full, x in things.items()}
        lines += ["", ".. toctree::", "   :hidden:", ""]
        lines += [f"   {name}" for name in names.values()]
        lines += ["", ".. list-table::", ""]
        for full, thing in things.items():
            lines += [f"   * - :doc:`{names[full]}`", f"     - {_first_sentence(thing)}"]
            found[names[full]] = _page(full, thing)
        found[section] = "\n".join([*lines, ""])
    return found


def _heading(text, rule="="):
    return f"{text}\n{rule * len(text)}\n"


def _first_sentence(thing):
    line = " ".join((inspect.getdoc(thing) or "").partition("\n\n")[0].split())
    return escaped(re.split(r"(?<=\.) (?=[A-Z`])", line)[0])


def escaped(text):
    """Outside backticks, a docstring's `*`, `|` and `_` are no markup, and "v." starts no list."""

    def replace(match):
        if not match[1]:
            return f"\\{match[0]}"
        # Markup must be set apart from a word by a space, which a backslash hides.
        before, after = text[: match.start()][-1:], text[match.end() :][:1]
        return "\\ " * bool(before.strip()) + f"``{match[1]}``" + "\\ " * bool(after.strip())

    return re.sub(r"`([^`]+)`|[*|\\]|_(?!\w)|(?<=\b\w)\.(?!\S)", replace, text)


def _page(full, thing):
    module, _, name = full.rpartition(".")
    lines = [_heading(name), f".. currentmodule:: {module}", ""]
    if not isinstance(thing, type):
        return "\n".join([*lines, f".. autofunction:: {name}", ""])
    lines += [f".. autoclass:: {name}", ""]
    entries = sorted(filter(None, (_member(thing, member) for member in members(thing))))
    return "\n".join([*lines, *(textwrap.indent(entry, "   ") for _, entry in entries), ""])


def _member(cls, name):
    """Its place in the order of the page, and its directive. None if the class itself shows it."""
    member = inspect.getattr_static(cls, name, None)
    if isinstance(member, property | cached_property):
        return (0, name), f".. autoproperty:: {name}\n"
    if inspect.isfunction(member) or isinstance(member, classmethod | staticmethod):
        return (1, name), f".. automethod:: {name}\n"
    is_argument = cls not in results().values() and name in inspect.signature(cls).parameters
    if is_argument or name in _attributes(cls):
        return None
    bases = list(filter(is_ours, cls.__mro__))
    texts = [_attributes(base).get(name) for base in bases] + [_comment(x, name) for x in bases]
    return (0, name), f".. attribute:: {name}\n\n   {escaped(next(filter(None, texts), ''))}\n"


_source = cache(inspect.getsource)


def _comment(cls, field):
    """What stands beside a field in the source."""
    if field in inspect.get_annotations(cls):
        found = re.search(rf"^    {field}: .*?  # (?!type:|noqa)(.*)", _source(cls), re.MULTILINE)
        return found and found[1]


def _attributes(cls):
    """What the section `Attributes:` of its own docstring says, by name."""
    section = inspect.cleandoc(cls.__doc__ or "").partition("Attributes:\n")[2].partition("\n\n")[0]
    entries = re.findall(r"^    (\w[\w, ]*): (.*(?:\n     +.*)*)", section, re.MULTILINE)
    return {name: " ".join(text.split()) for names, text in entries for name in names.split(", ")}


def _help(*words):
    with contextlib.redirect_stdout(io.StringIO()) as text, contextlib.suppress(SystemExit):
        parse([*words, "--help"])
    return text.getvalue()


def _commands():
    lines = [_heading("Commands"), "This is what `latentia COMMAND --help` prints.", ""]
    for command in re.findall(r"^    ([a-z-]+)\s", _help(), re.MULTILINE):
        lines += [_heading(f"latentia {command}", "-"), "::", ""]
        lines.append(textwrap.indent(_help(command), "   "))
    return "\n".join(lines)
