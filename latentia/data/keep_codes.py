"""`keep_codes=True`, with which a call says that numbers such as -99 are values, not gaps.

It holds for all that the call does, its inner fits included. Tables opened meanwhile carry it in
their `Columns`, and so does any fit to them.
"""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from functools import wraps
from typing import ParamSpec, TypeVar

import numpy as np

from latentia.data.scatter import Scatter
from latentia.data.table import Table

Arguments = ParamSpec("Arguments")
Outcome = TypeVar("Outcome")
Source = TypeVar("Source", Table, Scatter)

_KEPT = ContextVar("keep_codes", default=False)
_DOC = "Codes for missing, such as -99 among answers from 1 to 5, are refused unless `keep_codes`."


def codes_are_kept() -> bool:
    return _KEPT.get()


def with_codes_kept(source: Source) -> Source:
    if source.columns.keep_codes:
        return source
    return replace(source, columns=replace(source.columns, keep_codes=True))


@contextmanager
def keeping_codes(keep: object = True) -> Iterator[None]:
    """False leaves what an outer call has said."""
    if not isinstance(keep, bool | np.bool_):
        raise ValueError(f"keep_codes must be True or False, not {keep!r}.")
    token = _KEPT.set(bool(keep) or _KEPT.get())
    try:
        yield
    finally:
        _KEPT.reset(token)


def takes_keep_codes(function: Callable[Arguments, Outcome]) -> Callable[Arguments, Outcome]:
    """Put a public call's keyword-only `keep_codes` into effect, and into its docstring."""

    @wraps(function)
    def call(*arguments: Arguments.args, **options: Arguments.kwargs) -> Outcome:
        with keeping_codes(options.get("keep_codes", False)):
            return function(*arguments, **options)

    if function.__doc__ and "keep_codes:" not in function.__doc__:
        call.__doc__ = f"{inspect.cleandoc(function.__doc__)}\n\n{_DOC}"
    return call
