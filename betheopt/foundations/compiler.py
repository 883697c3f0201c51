"""Every use of numba's internals. pyproject.toml caps numba at the versions that the tests passed.

numba's own cache looks only at a function's file, although the machine code also holds copies of
its callees and of the constants that it reads. It fails on a full disk, and two processes that
write at once can leave its index pointing at the wrong code. So we give a dispatcher another.
"""

import pickle
import sys
import uuid
from contextlib import suppress
from contextvars import ContextVar
from functools import cached_property
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba.core import caching, serialize, sigutils

from betheopt.foundations.fingerprint import digest, fingerprint

NO_REFERENCE_COUNTS = {"_nrt": False}
# The kernel that may be compiled, with its callees.
MAY_COMPILE: ContextVar[Any] = ContextVar("may_compile", default=None)


class NotCompiled(Exception):
    """The cache has no machine code for a call, and `MAY_COMPILE` is not set."""


def dispatcher(kernel: Any) -> Any:
    """`numba.njit(cache=True)` of a kernel, which may raise `NotCompiled`."""
    jitted = numba.jit(kernel.__wrapped__, **kernel.options)
    jitted._cache = _Cache(kernel)
    return jitted


class _Cache(caching.NullCache):
    """One file for each signature and processor: a fingerprint, and then the machine code."""

    def __init__(self, kernel: Any) -> None:
        self.kernel = kernel

    @cached_property
    def _store(self) -> Any:
        """numba's choice of a folder and its way to pickle code; None if no folder is writable."""
        with suppress(RuntimeError):
            return caching.CompileResultCacheImpl(self.kernel.__wrapped__)

    @cached_property
    def _fingerprint(self) -> bytes:
        tools = numba.__version__, np.__version__, numba.config.BOUNDSCHECK, numba.config.OPT
        return fingerprint(self.kernel, tools).encode()

    def load_overload(self, signature: Any, context: Any) -> Any:
        stored = self._read(self._file(signature, context.codegen())) if self._store else None
        if stored is None and not MAY_COMPILE.get():
            raise NotCompiled
        if stored is None and MAY_COMPILE.get() is self.kernel:
            self.kernel.announce()  # Of the threads that want it, only one gets here.
        context.refresh()
        return stored and self._store.rebuild(context, stored)

    def save_overload(self, signature: Any, result: Any) -> None:
        # A large constant array is compiled as an address, which holds only in this process.
        if not self._store or result.library.has_dynamic_globals:
            return
        file = self._file(signature, result.codegen)
        draft = file.with_suffix(f".{uuid.uuid4().hex[:16]}")
        try:
            draft.write_bytes(self._fingerprint + serialize.dumps(self._store.reduce(result)))
            draft.replace(file)
        except OSError:  # A full disk only costs the next run a compilation.
            with suppress(OSError):
                draft.unlink()

    def _read(self, file: Path) -> Any:
        """None if the file is missing, stale, cut short, or names a class that has moved."""
        damage = OSError, EOFError, ImportError, AttributeError, pickle.UnpicklingError
        with suppress(*damage), file.open("rb") as stream:
            if stream.read(len(self._fingerprint)) == self._fingerprint:
                return pickle.load(stream)
        return None

    def _file(self, signature: Any, codegen: Any) -> Path:
        layouts = [_layout(argument) for argument in sigutils.normalize_signature(signature)[0]]
        variant = digest(layouts, codegen.magic_tuple(), sys.implementation.cache_tag)
        name = f"{self.kernel.__module__.rpartition('.')[2]}.{self.kernel.__name__.strip('<>')}"
        return Path(self._store.locator.get_cache_path(), f"{name}-{variant[:16]}.nbc")


def _layout(kind: Any) -> Any:
    """An argument's numba type in full. Its own name leaves out the fields of a named tuple."""
    if isinstance(kind, numba.types.BaseTuple):
        return str(kind), getattr(kind, "fields", ()), [_layout(item) for item in kind]
    if isinstance(kind, numba.types.Dispatcher):
        return kind.dispatcher._cache._fingerprint
    return str(kind)
