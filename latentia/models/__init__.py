"""Generative NumPyro models and exact Gaussian conditioning, for use in your own code.

Nothing here sets JAX's precision: call `numpyro.enable_x64()` yourself for double precision.
"""

import lazy_loader

# __init__.pyi lists the names, for this loader and for type checkers alike.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
