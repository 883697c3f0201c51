"""Compiled kernels: how they are declared, and how they share the cores."""

import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import copy_context
from functools import cache
from typing import Any, TypeVar

import numba
from threadpoolctl import ThreadpoolController

from betheopt.foundations.compiler import compiled

Item = TypeVar("Item")
Value = TypeVar("Value")

THREADS: int = numba.config.NUMBA_NUM_THREADS
_BLAS_LOCK = threading.RLock()

# Reordered sums vectorise. Full fast-math would also assume that nothing is infinite.
_FAST_SUMS = {"reassoc", "contract", "nsz"}


def kernel(function: Callable[..., Any], **options: Any) -> Any:
    """Compile on first use, cache on disk, and release the GIL."""
    options = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True} | options
    return compiled(function, **options)


def vector_kernel(function: Callable[..., Any]) -> Any:
    """A kernel whose floating-point sums may be reordered into vector instructions."""
    return kernel(function, fastmath=_FAST_SUMS)


def finite_kernel(function: Callable[..., Any]) -> Any:
    """A vector kernel that never meets a NaN, so that its comparisons need not allow for one."""
    return kernel(function, fastmath=_FAST_SUMS | {"nnan"})


def leaf_kernel(function: Callable[..., Any]) -> Any:
    """A kernel that allocates nothing, and so need not count references to its arrays.

    Counting them at each call would take longer than updating a small node or factor does.
    """
    return kernel(function, _nrt=False)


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
