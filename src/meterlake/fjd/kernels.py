"""Runs a module of sequential array code: as it stands for a little work, compiled by numba for much.

Loading numba takes about a second, which is more than a few thousand faults take in plain Python.
"""

import sys
import threading
from collections.abc import Callable
from functools import cache
from types import FunctionType
from typing import Any

COMPILE_AFTER = 20_000
"""How many items a process handles in plain Python before compiling pays."""

_lock = threading.Lock()
_handled = 0


@cache
def _register(module: str) -> None:
    from numba.extending import register_jitable

    for name, function in list(vars(sys.modules[module]).items()):
        if name.startswith("_") and isinstance(function, FunctionType):
            register_jitable(function)


@cache
def _compiled(function: Callable[..., None]) -> Callable[..., None]:
    import numba

    _register(function.__module__)
    return numba.njit(cache=True, nogil=True)(function)


def run(function: Callable[..., None], items: int, *arguments: Any) -> None:
    """Call a function that handles `items` things, and that calls only its own module's private functions."""
    global _handled
    if not items:
        return
    with _lock:
        _handled += items
        chosen = _compiled(function) if _handled > COMPILE_AFTER and (items > 500 or not COMPILE_AFTER) else function
    chosen(*arguments)
