"""Settings for a process that runs nothing but a command. The Python interface leaves its caller's process alone."""

import gc
import os
import signal
import sys


def _report_unraisable(unraisable: "sys.UnraisableHookArgs") -> None:
    """Ctrl-C within a finalizer or a callback cannot be raised there. `core.interrupts` raises it later."""
    if not isinstance(unraisable.exc_value, KeyboardInterrupt):
        sys.__unraisablehook__(unraisable)


def wind_down() -> None:
    """The command is over. Ctrl-C now ends the process at once, where it would print a traceback as threads end."""
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)


def tune() -> None:
    # Nothing here multiplies large matrices, and starting OpenBLAS's threads costs time.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Arrow and NumPy then reuse each other's freed memory, which lowers the peak by a fifth.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    sys.unraisablehook = _report_unraisable
    gc.set_threshold(50_000)
