"""A digest of all that numba copies into a kernel's machine code, the same in every process.

It reads the loaded code, not its files, which an upgrade may already have replaced.
"""

import hashlib
import inspect
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np


def digest(*values: Any) -> str:
    return hashlib.sha256(repr(values).encode()).hexdigest()


def fingerprint(kernel: Any, tools: Any) -> str:
    """It covers the `tools`, and the code, options and constants of a kernel and its callees."""
    return digest(tools, list(_contents(kernel, kernel.__module__.partition(".")[0], set())))


def _is_kernel(value: Any) -> bool:
    return callable(value) and {"options", "compiled"} <= getattr(value, "__dict__", {}).keys()


def with_callees(kernel: Any) -> set[Any]:
    """A kernel and all those that it can reach."""
    found, pending = set(), [kernel]
    while pending:
        found.add(caller := pending.pop())
        source, package = caller.__wrapped__, caller.__module__.partition(".")[0]
        used = _look_up([*_names_in(source.__code__)], source.__globals__, package, set())
        pending += {value for _, value in used if _is_kernel(value)} - found
    return found


def _contents(value: Any, package: str, seen: set[int]) -> Iterator[Any]:
    if callable(value) and not isinstance(value, type):
        if _is_kernel(value):
            yield from _contents(tuple(sorted(value.options.items())), package, seen)
        value = inspect.unwrap(value)  # Kernels and intrinsics wrap a Python function.
    if isinstance(value, FunctionType) and value.__module__.partition(".")[0] == package:
        yield value.__module__, value.__qualname__
        if id(value) not in seen:
            seen.add(id(value))
            cells = tuple(cell.cell_contents for cell in value.__closure__ or ())
            names = sorted(set(_names_in(value.__code__)))
            used = tuple(_look_up(names, value.__globals__, package, set()))
            yield from _contents((value.__code__, value.__defaults__, cells, used), package, seen)
    elif isinstance(value, CodeType):
        yield value.co_code, value.co_exceptiontable, value.co_names, value.co_varnames
        yield from _contents(value.co_consts, package, seen)
    elif isinstance(value, tuple):
        yield len(value), getattr(value, "_fields", ())
        for item in value:
            yield from _contents(item, package, seen)
    elif isinstance(value, set | frozenset):
        yield sorted(map(repr, value))
    elif isinstance(value, np.ndarray):
        yield str(value.dtype), value.shape, value.tobytes()
    elif callable(value) or isinstance(value, ModuleType):
        marks = "__module__", "__name__", "name", "_fields", "__members__"
        yield [getattr(value, mark, None) for mark in marks]
    elif not isinstance(value, list | dict):  # numba cannot read these, so the name is a namesake.
        yield repr(value)


def _names_in(code: CodeType) -> Iterator[str]:
    """The globals and attributes that some code names, in its inner functions too."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)


def _look_up(
    names: list[str], scope: dict[str, Any], package: str, seen: set[str]
) -> Iterator[tuple[str, Any]]:
    """What these names mean in a module, and in the modules of the package that they name."""
    seen.add(scope["__name__"])
    for name in filter(scope.__contains__, names):
        value = scope[name]
        yield name, value
        ours = isinstance(value, ModuleType) and value.__name__.partition(".")[0] == package
        if ours and value.__name__ not in seen:
            yield from _look_up(names, vars(value), package, seen)
