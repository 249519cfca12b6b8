"""Open a saved result of any kind."""

import pkgutil
from importlib import import_module
from os import PathLike
from typing import Any

from latentia import results as analysis
from latentia.results import storage


def load(path: str | PathLike[str]) -> Any:
    """The result that `save` wrote to `path`. A damaged or newer file raises `DataError`."""
    # A class of result can be read once its module has been imported.
    for module in pkgutil.walk_packages(analysis.__path__, f"{analysis.__name__}."):
        import_module(module.name)
    return storage.read(path)
