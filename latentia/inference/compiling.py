"""Ask XLA for a quick compilation, where compiling takes longer than the work itself."""

from collections.abc import Callable
from functools import cache, wraps
from typing import Any

import jax

# XLA renames its options between releases and refuses unknown ones, so each is tried first.
_QUICK_ON_A_CPU = {
    "xla_backend_optimization_level": 1,
    "xla_cpu_use_fusion_emitters": False,
    "xla_cpu_opt_preset": "CPU_OPT_PRESET_FAST_COMPILE",
}


def quick_jit(function: Callable[..., Any]) -> Callable[..., Any]:
    """`jax.jit` with a static first argument. The result cannot be called inside another jit."""

    @cache
    def compiled() -> Callable[..., Any]:
        options = _QUICK_ON_A_CPU if jax.default_backend() == "cpu" else {}
        known = {name: value for name, value in options.items() if _is_known(name, value)}
        return jax.jit(function, static_argnums=0, compiler_options=known)

    return wraps(function)(lambda *arguments: compiled()(*arguments))


def _is_known(name: str, value: Any) -> bool:
    try:
        jax.jit(lambda: (), compiler_options={name: value}).lower().compile()
    except jax.errors.JaxRuntimeError:
        return False
    return True
