"""One run from start to end: its exit status, its messages and its cache of compiled code."""

import gc
import io
import os
import sys
import tempfile
import warnings
from collections.abc import Sequence
from contextlib import suppress
from typing import NoReturn

from latentia.cli.arguments import parse
from latentia.cli.usage import UsageError
from latentia.cli.wording import for_terminal
from latentia.errors import FitError, LatentiaWarning

_FAILED, _MISUSED, _INTERRUPTED, _PIPE_CLOSED = 1, 2, 130, 141
_OBJECTS_BETWEEN_COLLECTIONS = 500_000


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command and return its exit status. Given `argv`, it changes no global setting."""
    try:
        try:
            args = parse(sys.argv[1:] if argv is None else argv)
        except SystemExit:  # --help or --version
            return 0
        if argv is None:
            _set_up_own_process()
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", LatentiaWarning)
            warnings.filterwarnings("ignore", ".*persistent compilation cache")
            from latentia.cli.commands import run
            from latentia.data.keep_codes import keeping_codes

            with keeping_codes(args.keep_codes):
                text, notes = run(args, lambda: [str(warning.message) for warning in caught])
        try:
            print(text, flush=True)
        finally:
            # Last, where they are seen; and never beside the one line of a failure.
            for note in notes:
                print(f"latentia: warning: {note}", file=sys.stderr)
        return 0
    except KeyboardInterrupt:
        return _fail("interrupted", _INTERRUPTED)
    except BrokenPipeError:
        # Or Python complains when it flushes stdout on the way out.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _PIPE_CLOSED
    except Exception as error:
        if os.environ.get("LATENTIA_TRACEBACK"):
            raise
        return _fail(_explain(error), _MISUSED if isinstance(error, UsageError) else _FAILED)


def program() -> NoReturn:
    """`main` as a whole process, which is too short to gain from tidying its memory."""
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    status = main()
    gc.freeze()
    raise SystemExit(status)


def _explain(error: Exception) -> str:
    if isinstance(error, MemoryError):
        return "Out of memory. Use fewer columns or rows, or --stream."
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename or 'Input or output failed'}: {error.strerror}."
    if isinstance(error, ValueError | FitError | OSError | ImportError):
        return str(error)
    return (
        f"{type(error).__name__}: {error}. This is a fault in latentia; set LATENTIA_TRACEBACK=1 "
        "to see where."
    )


def _fail(message: str, status: int) -> int:
    print(f"latentia: error: {for_terminal(message)}", file=sys.stderr)
    return status


def _set_up_own_process() -> None:
    """JAX reads these variables when it is first imported; a user's own settings win."""
    from platformdirs import user_cache_path

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    # XLA logs a false alarm about the processor whenever it loads cached code. Errors still raise.
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        with suppress(OSError):  # without a cache, runs are only slower
            folder = user_cache_path("latentia", appauthor=False) / "compiled"
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
            os.environ["JAX_COMPILATION_CACHE_DIR"] = str(folder)
