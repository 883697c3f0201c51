"""Kernels: how they are declared, when they are compiled, and how they share the cores.

A kernel runs as machine code if the cache has it. Otherwise it runs as plain Python until its work
in this process would repay compiling it, so a small job never waits and a large one wastes little.
"""

import math
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import ContextVar, copy_context
from functools import cache, cached_property, update_wrapper
from typing import Any, TypeVar

import numba
from numba.extending import typeof_impl
from threadpoolctl import ThreadpoolController

from betheopt.foundations.clock import seconds_left
from betheopt.foundations.compiler import MAY_COMPILE, NO_REFERENCE_COUNTS, NotCompiled, dispatcher
from betheopt.foundations.fingerprint import with_callees
from betheopt.foundations.interpreter import INTERPRETING, interpret

Item = TypeVar("Item")
Value = TypeVar("Value")

THREADS: int = numba.config.NUMBA_NUM_THREADS
_BLAS_LOCK = threading.RLock()

# Costs are counted and not timed, so that a script takes the same path each time that it runs.
_BYTE_SECONDS = 4e-4  # to compile a byte of Python's bytecode
_STEP_SECONDS = 3e-7  # for a line of plain Python
_NOTICE_SECONDS = 0.6  # A shorter wait needs no explanation.
# Machine code also serves later runs, so it repays well before plain Python has cost as much.
_PATIENCE = ContextVar("patience", default=0.25)
_RUSHED = 4  # Small calls get so much more of it where compiling would overrun `max_seconds`.

# Reordered sums vectorise. Full fast-math would also assume that nothing is infinite.
_FAST_SUMS = {"reassoc", "contract", "nsz"}


class Kernel:
    """A function that Python or another kernel may call.

    One that Python calls must not return a named tuple: numba would crash on a Ctrl-C.

    Attributes:
        compiled: numba's dispatcher.
        steps: How many steps it has taken as plain Python; infinite once it has given that up.
    """

    __name__: str
    __wrapped__: Callable[..., Any]

    def __init__(self, function: Callable[..., Any], options: dict[str, Any]) -> None:
        update_wrapper(self, function)
        self.options, self.steps = options, 0.0
        self.compiled = dispatcher(self)

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        if INTERPRETING.get():
            return self.__wrapped__(*arguments, **keywords)
        try:
            return self.compiled(*arguments, **keywords)
        except SystemError as error:  # numba mistakes a pending Ctrl-C for a bug of its own.
            cause: BaseException = error
            while isinstance(cause, SystemError) and cause.__cause__ is not None:
                cause = cause.__cause__
            raise cause from None
        except NotCompiled:
            most = _PATIENCE.get() * self.compile_seconds / _STEP_SECONDS
            total = most * (_RUSHED if seconds_left() < self.compile_seconds else 1)
            allowed = min(most, total - self.steps)
        with suppress(Exception):  # If the kernel itself raised it, its machine code will too.
            value, left = interpret(self.__wrapped__, arguments, keywords, allowed)
            self.steps += allowed - left
            return value
        self.steps, context = math.inf, copy_context()
        context.run(MAY_COMPILE.set, self)
        return context.run(self, *arguments, **keywords)

    def announce(self) -> None:
        """Say why the user is about to wait."""
        if self.compile_seconds > _NOTICE_SECONDS:
            name = self.__name__.strip("_")
            print(f"betheopt: compiling the kernel {name}; later runs reuse it", file=sys.stderr)

    @cached_property
    def compile_seconds(self) -> float:
        """The nominal time to compile it and its callees."""
        return _BYTE_SECONDS * sum(len(k.__wrapped__.__code__.co_code) for k in with_callees(self))


@typeof_impl.register(Kernel)
def _type_of(kernel: Kernel, context: Any) -> Any:
    return typeof_impl(kernel.compiled, context)


@contextmanager
def patience(share: float) -> Iterator[None]:
    """Let plain Python take this share of a kernel's time to compile. 0 compiles at once."""
    token = _PATIENCE.set(share)
    try:
        yield
    finally:
        _PATIENCE.reset(token)


def kernel(function: Callable[..., Any], **options: Any) -> Any:
    """Compile on first use, cache on disk, and release the GIL."""
    usual = {"nopython": True, "nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
    return function if numba.config.DISABLE_JIT else Kernel(function, usual | options)


def vector_kernel(function: Callable[..., Any]) -> Any:
    """A kernel whose floating-point sums may be reordered into vector instructions."""
    return kernel(function, fastmath=_FAST_SUMS)


def finite_kernel(function: Callable[..., Any]) -> Any:
    """A vector kernel that never meets a NaN, so that its comparisons need not allow for one."""
    return kernel(function, fastmath=_FAST_SUMS | {"nnan"})


def leaf_kernel(function: Callable[..., Any], **options: Any) -> Any:
    """A kernel that allocates nothing, and so need not count references to its arrays.

    Counting them at each call would take longer than updating a small node or factor does.
    """
    return kernel(function, **NO_REFERENCE_COUNTS, **options)


def vector_leaf_kernel(function: Callable[..., Any], **options: Any) -> Any:
    """A leaf kernel whose sums may be reordered."""
    return leaf_kernel(function, fastmath=_FAST_SUMS, **options)


def inlined(function: Callable[..., Any]) -> Any:
    """A leaf kernel that is copied into its callers."""
    return leaf_kernel(function, forceinline=True)


def inline_kernel(function: Callable[..., Any]) -> Any:
    """A small function that is copied into the loops that call it, so that they vectorise."""
    return kernel(function, fastmath={"contract"}, forceinline=True)


def in_threads(work: Callable[[Item], Value], items: Iterable[Item]) -> list[Value]:
    """[work(item) for item in items], on all cores. Ctrl-C drops the items not yet started.

    numba's own `parallel=True` compiles slowly, and aborts the process on some platforms when
    two threads call it at once.
    """
    items = list(items)
    if len(items) < 2 or THREADS < 2:
        return [work(item) for item in items]
    with ThreadPoolExecutor(THREADS) as pool:
        context = copy_context()  # It holds the clock.
        return list(pool.map(lambda item: context.copy().run(work, item), items))


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Run small products on one thread: on a busy machine, BLAS's own take 100 times as long."""
    # The limit is the whole process's, so overlapping callers would restore each other's.
    with _BLAS_LOCK, _blas().limit(limits=1):
        yield


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")
