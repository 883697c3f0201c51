"""The one clock. A verb starts it from `max_seconds`, and every long loop beneath reads it."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from numbers import Real
from typing import Any, ParamSpec, TypeVar

from betheopt.foundations.errors import ConvergenceError, ModelError

Arguments = ParamSpec("Arguments")
Answer = TypeVar("Answer")

_DEADLINE = ContextVar("deadline", default=math.inf)


def seconds_left() -> float:
    """What remains of the innermost limit; inf if there is none."""
    return _DEADLINE.get() - time.perf_counter()


def check_time(result: object = None) -> None:
    """Raise `ConvergenceError`, carrying the best result so far, if the time is up."""
    if seconds_left() <= 0:
        raise ConvergenceError("the time is up; try a larger max_seconds", result)


@contextmanager
def time_limit(max_seconds: float | None) -> Iterator[None]:
    """Allow the block this much time, or what an enclosing limit has left if that is less."""
    allowed = math.inf if max_seconds is None else checked_seconds(max_seconds)
    token = _DEADLINE.set(min(_DEADLINE.get(), time.perf_counter() + allowed))
    try:
        yield
    finally:
        _DEADLINE.reset(token)


def timed(verb: Callable[Arguments, Answer]) -> Callable[Arguments, Answer]:
    """Run a verb under the `time_limit` of its keyword `max_seconds`."""

    @wraps(verb)
    def limited(*arguments: Arguments.args, **options: Arguments.kwargs) -> Answer:
        max_seconds: Any = options.get("max_seconds")
        if max_seconds is None:
            return verb(*arguments, **options)
        with time_limit(max_seconds):
            return verb(*arguments, **options)

    return limited


def checked_seconds(max_seconds: float) -> float:
    """A limit on time, made finite."""
    if not (isinstance(max_seconds, Real) and max_seconds > 0):
        raise ModelError(f"max_seconds must be a positive number, not {max_seconds!r}")
    return min(float(max_seconds), 1e9)
