"""A kernel run as plain Python, for a limited number of steps.

The size of the arguments does not tell how much work a call will be. So it runs on copies, which
are written back only if it ends, and a call that was abandoned can start again as machine code.
"""

import builtins
import copy
import threading
from collections.abc import Callable, Iterator
from functools import cache
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from betheopt.foundations.fingerprint import is_kernel, names_in

_CALL_STEPS = 200  # what it costs to look for machine code and to copy small arguments
_ENTRY_STEPS = 0.02  # The same for each entry of an array.
_MOST_ENTRIES = 500_000  # Loops over arrays are not counted, so their length is limited.

_meter = threading.local()


class Abandoned(Exception):
    """The call needs machine code."""


def interpret(kernel: Any, arguments: tuple, keywords: dict, steps: float) -> tuple[Any, float]:
    """A kernel's value, and how many of the `steps` are left. A step is a call or a turn of a loop.

    Any exception leaves the arguments as they were. Besides `Abandoned`, Python raises one where it
    would differ from machine code: on log(0), or when a narrow integer overflows.
    """
    given = {id(leaf): leaf for leaf in _leaves((*arguments, *keywords.values()))}
    arrays = [leaf for leaf in given.values() if isinstance(leaf, np.ndarray)]
    entries = sum(array.size for array in arrays)
    if entries > _MOST_ENTRIES:
        raise Abandoned("the arguments are large")
    _meter.steps = steps - _CALL_STEPS - _ENTRY_STEPS * entries
    copies = {key: _copied(leaf) for key, leaf in given.items()}
    before = [copies[id(array)].copy() for array in arrays]

    def own(value: Any) -> Any:
        return _mapped(value, lambda leaf: copies[id(leaf)])

    with np.errstate(all="ignore", over="raise"):
        value = _plain(kernel)(*own(arguments), **{key: own(keywords[key]) for key in keywords})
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
    return _mapped(value, lambda x: x.item() if isinstance(x, np.generic) else x), _meter.steps


def _leaves(value: Any) -> list[Any]:
    return [x for item in value for x in _leaves(item)] if isinstance(value, tuple) else [value]


def _mapped(value: Any, change: Callable[[Any], Any]) -> Any:
    """Nested tuples, which may be named, with `change` applied to all that they hold."""
    if not isinstance(value, tuple):
        return change(value)
    return getattr(value, "_make", tuple)(_mapped(item, change) for item in value)


def _copied(leaf: Any) -> Any:
    """NumPy's floats, unlike Python's, divide by zero as machine code does."""
    return np.float64(leaf) if isinstance(leaf, float) else copy.deepcopy(leaf)


def _bits(array: Any) -> Any:
    """A view in which NaN equals itself."""
    return array.view(f"{'u' if array.itemsize in (1, 2, 4, 8) else 'V'}{array.itemsize}")


@cache
def _plain(kernel: Any) -> Callable[..., Any]:
    """A kernel's function, in a scope where callees are plain too and loops count their turns."""
    source = kernel.__wrapped__
    names = set(names_in(source.__code__))

    def plain(value: Any) -> Any:
        if isinstance(value, ModuleType) and any(map(is_kernel, vars(value).values())):
            return SimpleNamespace(**{k: plain(v) for k, v in vars(value).items() if k in names})
        return call if value is kernel else _plain(value) if is_kernel(value) else value

    def call(*arguments: Any, **keywords: Any) -> Any:
        _spend(1)
        return function(*arguments, **keywords)

    scope = {name: plain(value) for name, value in source.__globals__.items() if name in names}
    scope |= {"__builtins__": builtins, "range": _Range}
    function = FunctionType(source.__code__, scope, None, source.__defaults__, source.__closure__)
    return call


class _Range:
    """A range that pays for its turns in batches, since a long loop may end early."""

    def __init__(self, *limits: int) -> None:
        self.turns = turns = range(*map(int, limits))
        self.start, self.stop, self.step = turns.start, turns.stop, turns.step

    def __len__(self) -> int:
        return len(self.turns)

    def __iter__(self) -> Iterator[int]:
        for first in range(0, len(self.turns) + 1, 64):
            batch = self.turns[first : first + 64]
            _spend(1 + len(batch))
            yield from batch


def _spend(steps: int) -> None:
    _meter.steps -= steps
    if _meter.steps < 0:
        raise Abandoned("compiling it would now be repaid")
