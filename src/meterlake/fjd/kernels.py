"""Runs the register rules: as plain Python for a little work, compiled by numba for much.

Loading numba takes about a second, which is more than a few thousand faults take in plain Python.
"""

import hashlib
import sys
import threading
from collections.abc import Callable
from functools import cache
from pathlib import Path
from types import FunctionType
from typing import Any

from meterlake.fjd import register_rules

COMPILE_AFTER = 20_000
"""How many items a process handles in plain Python before compiling pays. With 0, every call is compiled."""
SMALL_CALL = 500
"""A call with no more items stays in plain Python, so that a service fed small batches never waits for numba."""


def source_digest(folder: Path) -> str:
    """Changes with any edit to a module in the folder."""
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(folder.glob("*.py")))).hexdigest()[:16]


# Taken at import, so that it describes the code that this process runs even if the files are edited later.
_RULES_DIGEST = source_digest(Path(register_rules.__file__).parent)
_lock = threading.Lock()
_handled = 0


@cache
def _register_helpers(module: str) -> None:
    """Let compiled code call the functions that a module defines."""
    from numba.extending import register_jitable

    for function in list(vars(sys.modules[module]).values()):
        if isinstance(function, FunctionType) and function.__module__ == module:
            register_jitable(function)


@cache
def _compiled(function: Callable[..., None]) -> Callable[..., None]:
    import numba

    for module in list(sys.modules):
        if module.startswith(f"{register_rules.__name__}."):
            _register_helpers(module)
    # numba checks its cache on disk against the entry function's own file only, and would miss an edit to a helper.
    # It names the cache's files after the function, so compile a copy whose name changes with any of the rules.
    entry = FunctionType(function.__code__, function.__globals__)
    entry.__qualname__ = f"{function.__name__}_{_RULES_DIGEST}"
    return numba.njit(cache=True, nogil=True)(entry)


def run(function: Callable[..., None], items: int, *arguments: Any) -> None:
    """Call a function of `register_rules` that handles `items` suspect steps."""
    global _handled
    if not items:
        return
    with _lock:
        _handled += items
        worth_compiling = _handled > COMPILE_AFTER and (items > SMALL_CALL or not COMPILE_AFTER)
        chosen = _compiled(function) if worth_compiling else function
    chosen(*arguments)
