"""What lets one piece of algebra serve NumPy and JAX arrays alike, without importing JAX."""

import sys
from types import ModuleType
from typing import TYPE_CHECKING, TypeAlias, Union

import numpy as np
from numpy.typing import ArrayLike

if TYPE_CHECKING:
    import jax

Array: TypeAlias = Union[np.ndarray, "jax.Array"]
Arrays: TypeAlias = dict[str, np.ndarray]

LOG_TWO_PI = float(np.log(2 * np.pi))


def namespace(*values: object) -> ModuleType:
    """`jax.numpy` if any of `values` is a JAX array, and otherwise NumPy."""
    if len(values) == 1 and type(values[0]) is np.ndarray:  # samplers ask in their inner loops
        return np
    jax = sys.modules.get("jax")
    # Another thread may be halfway through importing JAX, but then no value is its array.
    if not any(isinstance(value, getattr(jax, "Array", ())) for value in values):
        return np
    from latentia.linalg.compiling import require_sound_compiler

    require_sound_compiler()
    return sys.modules["jax.numpy"]


def is_traced(*values: object) -> bool:
    """Whether any of `values` has no number yet, as one that a user's NumPyro model samples."""
    tracer = getattr(sys.modules.get("jax.core"), "Tracer", ())
    return any(isinstance(value, tracer) for value in values)


def as_floats(*values: "ArrayLike | Array") -> tuple[ModuleType, list[Array]]:
    """The `namespace` of `values`, and each of them as one of its floating-point arrays."""
    xp = namespace(*values)
    return xp, [xp.asarray(value) * 1.0 for value in values]
