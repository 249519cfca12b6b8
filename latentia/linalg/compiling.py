"""How latentia's functions are compiled, and the compilers that it will not trust."""

import os
from collections.abc import Callable
from functools import cache, wraps
from typing import ParamSpec, TypeVar, cast

import jax
import jaxlib

from latentia.errors import FitError

Arguments = ParamSpec("Arguments")
Outcome = TypeVar("Outcome")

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
}


def require_sound_compiler() -> None:
    """The fault can strike inside a caller's own `jit`, where no option of ours reaches."""
    if jaxlib.__version__ in _FAULTY_JAXLIBS and _WITHOUT_THE_FUSION not in _FLAGS_AT_IMPORT:
        raise FitError(
            f"jaxlib {jaxlib.__version__} miscompiles large arrays, which can give wrong numbers "
            f"in silence. Install another: pip install 'jax!={jaxlib.__version__}' "
            f"'jaxlib!={jaxlib.__version__}'. Or start Python with XLA_FLAGS={_WITHOUT_THE_FUSION}"
        )


def jit(*static: str) -> Callable[[Callable[Arguments, Outcome]], Callable[Arguments, Outcome]]:
    """`jax.jit` with these static arguments, on a sound compiler only."""

    def compiled(function: Callable[Arguments, Outcome]) -> Callable[Arguments, Outcome]:
        jitted = jax.jit(_checked(function), static_argnames=static)
        return cast(Callable[Arguments, Outcome], jitted)

    return compiled


def quick_jit(function: Callable[Arguments, Outcome]) -> Callable[Arguments, Outcome]:
    """`jax.jit` with a static first argument, where compiling takes longer than the work itself.

    The result cannot be called inside another jit.
    """

    @cache
    def compiled() -> Callable[..., Outcome]:
        options = _QUICK_ON_A_CPU if jax.default_backend() == "cpu" else {}
        known = {name: value for name, value in options.items() if _is_known(name, value)}
        return jax.jit(_checked(function), static_argnums=0, compiler_options=known)

    return lambda *arguments, **options: compiled()(*arguments, **options)


def _checked(function: Callable[Arguments, Outcome]) -> Callable[Arguments, Outcome]:
    @wraps(function)
    def traced(*arguments: Arguments.args, **options: Arguments.kwargs) -> Outcome:
        require_sound_compiler()
        return function(*arguments, **options)

    return traced


def _is_known(name: str, value: int | bool | str) -> bool:
    try:
        jax.jit(lambda: (), compiler_options={name: value}).lower().compile()
    except jax.errors.JaxRuntimeError:
        return False
    return True
