"""A kernel run as plain Python, for a limited number of steps.

The size of the arguments does not tell how much work a call will be. So it runs on copies, which
are written back only if it ends, and a call that was abandoned can start again as machine code.
"""

import copy
import sys
from collections.abc import Callable
from contextvars import ContextVar
from types import FrameType
from typing import Any

import numpy as np

_CALL_STEPS = 500  # what it costs to look for machine code and to copy small arguments
_ENTRY_STEPS = 0.1  # The same for each entry of an array.
_LIKELY_STEPS = 3  # for each entry. A call that cannot afford these is not tried.

INTERPRETING = ContextVar("interpreting", default=False)  # If so, callees are plain Python too.


class Abandoned(Exception):
    """The call needs machine code."""


def interpret(function: Any, arguments: tuple, keywords: dict, steps: float) -> tuple[Any, float]:
    """A function's value, and how many of the `steps` are left. A step is a line of code.

    Any exception leaves the arguments as they were. Besides `Abandoned`, Python raises one where it
    would differ from machine code: on log(0), or when a narrow integer overflows.
    """
    given = {id(leaf): leaf for leaf in _leaves((*arguments, *keywords.values()))}
    arrays = [leaf for leaf in given.values() if isinstance(leaf, np.ndarray)]
    entries = sum(array.size for array in arrays)
    steps -= _CALL_STEPS + _ENTRY_STEPS * entries
    if steps < _LIKELY_STEPS * entries:
        raise Abandoned
    # NumPy's floats, unlike Python's, divide by zero as machine code does.
    copies = {k: np.float64(x) if type(x) is float else copy.deepcopy(x) for k, x in given.items()}
    before = [copies[id(array)].copy() for array in arrays]

    def own(value: Any) -> Any:
        return _mapped(value, lambda leaf: copies[id(leaf)])

    value, steps = _metered(
        function, own(arguments), {k: own(x) for k, x in keywords.items()}, steps
    )
    # Other threads may be writing the rest of an array, so only the changed entries go back.
    changes = [(a, _bits(own(a)) != _bits(old)) for a, old in zip(arrays, before, strict=True)]
    changes = [(array, where) for array, where in changes if where.any()]
    if any(a is not b and np.shares_memory(a, b) for a, _ in changes for b in arrays):
        raise Abandoned("it writes to an array that overlaps another")
    for array, where in changes:
        np.copyto(array, own(array), where=where)
    for leaf in given.values():
        if isinstance(leaf, np.random.Generator):
            leaf.bit_generator.state = own(leaf).bit_generator.state
    return _mapped(value, lambda x: x.item() if isinstance(x, np.generic) else x), steps


def _metered(function: Any, arguments: tuple, keywords: dict, steps: float) -> tuple[Any, float]:
    """Count the lines that run in the function's own package, as a debugger would follow them."""
    package = function.__module__.partition(".")[0]

    def on_call(frame: FrameType, event: str, argument: Any) -> Any:
        return on_line if frame.f_globals.get("__name__", "").startswith(package) else None

    def on_line(frame: FrameType, event: str, argument: Any) -> Any:
        nonlocal steps
        if (steps := steps - 1) < 0:
            raise Abandoned
        return on_line

    debugger, token = sys.gettrace(), INTERPRETING.set(True)
    try:
        sys.settrace(on_call)
        with np.errstate(all="ignore", over="raise"):
            return function(*arguments, **keywords), steps
    finally:
        sys.settrace(debugger)
        INTERPRETING.reset(token)


def _leaves(value: Any) -> list[Any]:
    return [x for item in value for x in _leaves(item)] if isinstance(value, tuple) else [value]


def _mapped(value: Any, change: Callable[[Any], Any]) -> Any:
    """Nested tuples, which may be named, with `change` applied to all that they hold."""
    if not isinstance(value, tuple):
        return change(value)
    return getattr(value, "_make", tuple)(_mapped(item, change) for item in value)


def _bits(array: Any) -> Any:
    """A view in which NaN equals itself."""
    return array.view(f"{'u' if array.itemsize in (1, 2, 4, 8) else 'V'}{array.itemsize}")
