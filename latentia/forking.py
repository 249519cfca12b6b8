"""JAX's threads do not survive a fork: in the child, work that is sent to them waits for ever."""

import os
import sys

from latentia.errors import FitError

_has_lost_jax = False


def has_imported_jax() -> bool:
    # "jax" itself may be a lazy stand-in, which ArviZ 1.x leaves there.
    return "jax.numpy" in sys.modules


def has_lost_jax() -> bool:
    """Whether this process was forked from one in which JAX had started."""
    return _has_lost_jax


def require_working_jax() -> None:
    if _has_lost_jax:
        raise FitError(
            "This process was forked after JAX had started, and JAX would hang in it. Start "
            'workers with multiprocessing.get_context("spawn").'
        )


def _note_fork() -> None:
    global _has_lost_jax
    # JAX has no public way to ask without starting. Should the name go, assume the worst.
    bridge = sys.modules.get("jax._src.xla_bridge")
    _has_lost_jax = has_imported_jax() and bool(getattr(bridge, "_backends", True))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)
