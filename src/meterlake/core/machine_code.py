"""Compiles a loop once with numba, and runs its machine code from then on without loading numba.

Loading numba takes a third of a second, even with its own cache warm. Loading the code through llvmlite takes a tenth
of that. Such a loop takes whole numbers and arrays, and returns a whole number. It sees an array as a bare pointer,
with no length and no check of bounds. It allocates nothing, and cannot raise.
"""

import ctypes
import hashlib
import inspect
import logging
import os
import sys
import threading
import uuid
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from types import FunctionType
from typing import Any

import numpy as np

_ENTRY = "meterlake_entry"
_DIGEST_BYTES = 32
_lock = threading.Lock()

log = logging.getLogger("meterlake")


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) / "meterlake"


def _machine() -> Any:
    """This processor, as LLVM knows it."""
    import llvmlite.binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    return target.create_target_machine(cpu=llvm.get_host_cpu_name(), opt=3, codemodel="jitdefault", jit=True)


class Loop:
    """`kinds` has a NumPy type for each argument that is an array, and `int` for each that is a number."""

    def __init__(self, function: Callable[..., int], kinds: Sequence[type]) -> None:
        self._function, self._kinds = function, kinds
        self._native: Callable[..., int] | None = None
        self._has_failed = False

    @cached_property
    def _path(self) -> Path:
        """Its name changes with the loop's module, this one, and the processor."""
        import llvmlite.binding as llvm

        sources = [Path(inspect.getfile(self._function)).read_bytes(), Path(__file__).read_bytes()]
        machine = f"{llvm.get_process_triple()} {llvm.get_host_cpu_name()} {llvm.llvm_version_info}"
        digest = hashlib.sha256(b"".join([*sources, machine.encode()])).hexdigest()
        return cache_folder() / f"{self._function.__name__}-{digest[:24]}.o"

    def is_ready(self, may_compile: bool) -> bool:
        """Whether it can be called. Compiling takes seconds, so ask for that only where there is much to do."""
        with _lock:
            if not self._native and not self._has_failed:
                try:
                    if code := self._saved() or (may_compile and self._save(self._compile())):
                        self._native = self._load(code)
                except Exception:  # The caller has a slower way.
                    log.debug("%s cannot be compiled", self._function.__name__, exc_info=True)
                    self._has_failed = True
            return self._native is not None

    def __call__(self, *arguments: Any) -> int:
        """Other threads run meanwhile."""
        assert self._native
        return self._native(*arguments)

    def _saved(self) -> bytes | None:
        with suppress(OSError):
            saved = self._path.read_bytes()
            if hashlib.sha256(code := saved[_DIGEST_BYTES:]).digest() == saved[:_DIGEST_BYTES]:
                return code
        return None

    def _save(self, code: bytes) -> bytes:
        with suppress(OSError):
            self._path.parent.mkdir(0o700, parents=True, exist_ok=True)
            (partial := self._path.with_suffix(f".{uuid.uuid4().hex}")).write_bytes(
                hashlib.sha256(code).digest() + code
            )
            partial.replace(self._path)
        return code

    def _compile(self) -> bytes:
        import llvmlite.binding as llvm
        import numba

        options = {"error_model": "numpy", "forceinline": True}
        names = dict(vars(sys.modules[self._function.__module__]))
        for name, value in names.items():
            if isinstance(value, FunctionType) and value.__module__ == self._function.__module__:
                names[name] = numba.njit(**options)(FunctionType(value.__code__, names, name))
        kinds = (numba.int64 if kind is int else numba.types.CPointer(numba.from_dtype(kind)) for kind in self._kinds)
        entry = numba.cfunc(numba.int64(*kinds), **options)(FunctionType(self._function.__code__, names))
        module = llvm.parse_assembly(entry.inspect_llvm())
        module.get_function(entry.native_name).name = _ENTRY
        # A call out to numba or Python could not be linked, and LLVM would end the process for it.
        if needs := [one.name for one in module.functions if one.is_declaration and not one.name.startswith("llvm.")]:
            raise TypeError(f"{self._function.__name__} calls {needs}")
        return bytes(_machine().emit_object(module))

    def _load(self, code: bytes) -> Callable[..., int]:
        import llvmlite.binding as llvm

        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _machine())
        self._engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        self._engine.finalize_object()
        kinds: Iterable[Any] = (
            ctypes.c_int64 if kind is int else np.ctypeslib.ndpointer(kind, flags="C") for kind in self._kinds
        )
        return ctypes.CFUNCTYPE(ctypes.c_int64, *kinds)(self._engine.get_function_address(_ENTRY))
