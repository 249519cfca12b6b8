"""How latentia's functions are compiled, how much code is kept, and the compilers it distrusts.

Every jit in the package comes from here. JAX keeps a function's code for each new shape, until the
process runs out of memory maps and crashes; these keep it for the shapes last used.
"""

import inspect
import os
from collections.abc import Callable, Hashable
from functools import cache, lru_cache, wraps
from typing import ParamSpec, TypeVar

import jax
import jaxlib

from latentia.errors import FitError
from latentia.forking import require_working_jax
from latentia.runtime import full_precision_products

Arguments = ParamSpec("Arguments")
Outcome = TypeVar("Outcome")

_SHAPES_KEPT = 12  # for each function
# On a CPU, 0.10.2 gives wrong sums over a large product (jax-ml/jax#39103), and both crash in the
# same fusion (#39257). pyproject.toml excludes them too.
_FAULTY_JAXLIBS = ("0.10.2", "0.11.0")
_WITHOUT_THE_FUSION = "--xla_cpu_experimental_ynn_fusion_type="
# XLA reads its flags once, so setting them later in a running process would mend nothing.
_FLAGS_AT_IMPORT = os.environ.get("XLA_FLAGS", "").split()
# XLA renames its options between releases and refuses unknown ones, so each is tried first.
_QUICK_ON_A_CPU: dict[str, int | bool | str] = {
    "xla_backend_optimization_level": 1,
    "xla_cpu_use_fusion_emitters": False,
    "xla_cpu_opt_preset": "CPU_OPT_PRESET_FAST_COMPILE",
    # One operation after another. Sharing tiny ones between threads doubles the CPU time.
    "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
}


def require_sound_compiler() -> None:
    """The fault can strike inside a caller's own `jit`, where no option of ours reaches."""
    if jaxlib.__version__ in _FAULTY_JAXLIBS and _WITHOUT_THE_FUSION not in _FLAGS_AT_IMPORT:
        raise FitError(
            f"jaxlib {jaxlib.__version__} miscompiles large arrays, which can give wrong numbers "
            f"in silence. Install another: pip install 'jax!={jaxlib.__version__}' "
            f"'jaxlib!={jaxlib.__version__}'. Or start Python with XLA_FLAGS={_WITHOUT_THE_FUSION}"
        )


def jit(
    *static: str, quick: bool = False
) -> Callable[[Callable[Arguments, Outcome]], Callable[Arguments, Outcome]]:
    """`jax.jit` with these static arguments.

    `quick` is for where compiling takes longer than the work. Its result cannot be called inside
    another jit.
    """
    return lambda function: _compiled(function, static, quick)


def _compiled(
    function: Callable[Arguments, Outcome], static: tuple[str, ...], quick: bool
) -> Callable[Arguments, Outcome]:
    names = tuple(inspect.signature(function).parameters)

    @lru_cache(_SHAPES_KEPT)
    def program(shapes: Hashable) -> Callable[Arguments, Outcome]:
        # JAX frees code with the function it was compiled from, so each shape gets its own.
        @wraps(function)
        def traced(*arguments: Arguments.args, **options: Arguments.kwargs) -> Outcome:
            require_sound_compiler()
            return full_precision_products(function)(*arguments, **options)

        options = _quick_options() if quick else None
        return jax.jit(traced, static_argnames=static, compiler_options=options)

    @wraps(function)
    def call(*arguments: Arguments.args, **options: Arguments.kwargs) -> Outcome:
        require_working_jax()
        given = dict(zip(names, arguments), **options)
        fixed = tuple(given.pop(name, None) for name in static)
        leaves, structure = jax.tree.flatten((given, arguments[len(names) :]))
        shapes = tuple(getattr(leaf, "shape", ()) for leaf in leaves)
        return program((fixed, structure, shapes))(*arguments, **options)

    return call


@cache
def _quick_options() -> dict[str, int | bool | str]:
    options = _QUICK_ON_A_CPU if jax.default_backend() == "cpu" else {}
    return {name: value for name, value in options.items() if _is_known(name, value)}


def _is_known(name: str, value: int | bool | str) -> bool:
    try:
        jax.jit(lambda: (), compiler_options={name: value}).lower().compile()
    except jax.errors.JaxRuntimeError:
        return False
    return True
