"""Latent Gaussian models for tables.

Names load on first use, so that `latentia --help` and Dask workers do not wait for JAX.
"""

import lazy_loader

from latentia import forking as _forking  # noqa: F401  (it must be watching before any fork)
from latentia.version import __version__ as __version__

# __init__.pyi lists the names, for this loader and for type checkers alike.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
__all__ = [name for name in __all__ if name not in ("baselines", "models", "plots", "__version__")]
