"""Compiles functions with numba, without making a run wait for the compiler.

A function that numba's cache lacks is compiled into it by a second process, and the caller takes a slower way until
that has ended. A thread would not do: numba's compiler is mostly Python, and would lose its work when the run ends.
"""

import atexit
import fcntl
import hashlib
import logging
import os
import pickle
import pkgutil
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from inspect import isfunction
from pathlib import Path
from types import ModuleType
from typing import Any

Function = Callable[..., Any]
Signature = tuple[Any, ...]

_lock = threading.RLock()
_compilers: list[subprocess.Popen[bytes]] = []
log = logging.getLogger("meterlake")


class _NotCachedError(Exception):
    pass


def _remove(folder: str) -> None:
    for compiler in _compilers:
        compiler.kill()
        compiler.wait()
    shutil.rmtree(folder, ignore_errors=True)


@cache
def _cache_root() -> Path | None:
    """The user's cache folder if it is writable, or else a temporary one that lasts as long as this process."""
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    root = Path(os.environ.get("NUMBA_CACHE_DIR") or home, "meterlake").absolute()
    with suppress(OSError):
        root.mkdir(0o700, parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=root).close()
        return root
    with suppress(OSError):
        atexit.register(_remove, folder := tempfile.mkdtemp(prefix="meterlake-"))
        return Path(folder)
    return None


class Compiled:
    """A function, the modules whose functions it calls, and those that it takes constants or types from.

    Make it when its modules are imported, so that its digest is of the code that runs even if an upgrade follows.
    `name` is where the second process finds this object, as `module:variable`. `seconds` is about how long the function
    takes to compile, and `options` are numba's.
    """

    def __init__(
        self,
        name: str,
        function: Function,
        modules: Sequence[ModuleType],
        constants: Sequence[ModuleType] = (),
        *,
        seconds: float,
        **options: Any,
    ) -> None:
        self._name, self._function, self._modules = name, function, modules
        self._seconds, self._options = seconds, options
        self.sources = (*modules, *constants, sys.modules[__name__])
        texts = (Path(str(module.__file__)).read_bytes() for module in self.sources)
        self._digest = hashlib.sha256(b"".join(texts)).hexdigest()[:16]
        self._has_helpers = False
        self._ready: dict[Signature, Function] = {}
        self._asked: dict[Signature, tuple[float, subprocess.Popen[bytes] | None]] = {}
        """For what the cache lacked: when that was found, and the process that compiles it, until that has ended."""

    def get(self, arguments: Sequence[Any], wait: bool = False) -> Function | None:
        """The function compiled for arguments like these. Unless told to wait, it is None while being compiled.

        Where no second process can compile it, this one does, once the caller has done without for as long as that
        takes.
        """
        with _lock:
            import numba

            if numba.config.DISABLE_JIT:
                return None
            signature = tuple(map(numba.typeof, arguments))
            if signature not in self._ready and (found := self._find(signature, wait)):
                self._ready[signature] = found
            return self._ready.get(signature)

    def _find(self, signature: Signature, wait: bool) -> Function | None:
        if signature not in self._asked:
            if found := self._from_cache(signature):
                return found
            self._asked[signature] = time.monotonic(), self._start_compiler(signature)
        since, compiler = self._asked[signature]
        if compiler:
            if not wait and compiler.poll() is None:
                return None
            compiler.wait()
            self._asked[signature] = since, None
            if found := self._from_cache(signature):
                return found
        return self._jit(signature, None) if wait or time.monotonic() > since + self._seconds else None

    def _folder(self, root: Path) -> Path:
        """numba's cache sees neither an edit to a helper in another file nor NUMBA_BOUNDSCHECK, so this name does."""
        import numba

        checks = "-checked" if numba.config.BOUNDSCHECK else ""
        return root / f"{self._function.__name__}-{self._digest}-numba{numba.__version__}{checks}"

    def _jit(self, signature: Signature, folder: Path | None) -> Function:
        import numba
        from numba.extending import register_jitable

        if not self._has_helpers:
            for module in self._modules:
                for helper in vars(module).values():
                    if isfunction(helper) and helper.__module__ == module.__name__:
                        register_jitable(nogil=True, **self._options)(helper)
            self._has_helpers = True
        # numba settles a function's cache folder as it decorates it. The caller's own functions keep theirs.
        before, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(folder or "")
        try:
            function = numba.njit(cache=bool(folder), nogil=True, **self._options)(self._function)
        finally:
            numba.config.CACHE_DIR = before
        if folder and not Path(function.stats.cache_path).is_relative_to(folder):
            raise PermissionError(f"numba cannot write to {folder}")
        function.compile(signature)
        return function

    def _from_cache(self, signature: Signature) -> Function | None:
        from numba.core import event

        wanted = self._function

        class Refusal(event.Listener):
            def on_start(self, started: event.Event) -> None:
                if started.data["dispatcher"].py_func is wanted:
                    raise _NotCachedError

            def on_end(self, ended: event.Event) -> None:
                pass

        if root := _cache_root():
            try:
                with event.install_listener("numba:compile", Refusal()):
                    return self._jit(signature, self._folder(root))
            except Exception:  # A damaged file can raise anything.
                log.debug("%s is not in numba's cache", wanted.__name__, exc_info=True)
        return None

    def _start_compiler(self, signature: Signature) -> subprocess.Popen[bytes] | None:
        """It goes on if this process ends first, so that the next run finds the cache filled."""
        if not (root := _cache_root()) or not sys.executable:
            return None
        with suppress(OSError):
            compiler = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                cwd=root,
                env=os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
            )
            _compilers.append(compiler)
            assert compiler.stdin
            with compiler.stdin:
                pickle.dump((self._name, signature, root), compiler.stdin)
            return compiler
        return None

    def fill_cache(self, signature: Signature, root: Path) -> None:
        """One process at a time writes to a folder, since numba's index of it takes no lock."""
        (folder := self._folder(root)).mkdir(exist_ok=True)
        fcntl.flock(os.open(folder, os.O_RDONLY), fcntl.LOCK_EX)
        try:
            self._jit(signature, folder)
        except Exception:  # A damaged file can raise anything.
            for damaged in folder.iterdir():
                shutil.rmtree(damaged)
            self._jit(signature, folder)


if __name__ == "__main__":
    name, signature, root = pickle.load(sys.stdin.buffer)
    pkgutil.resolve_name(name).fill_cache(signature, root)
