"""Reuse of compiled programs, without changing a problem that a user can still see."""

import weakref
from collections.abc import Callable
from typing import Any

import cvxpy as cp


class Lease:
    """A program from a pool of idle ones. It goes back once no result refers to it.

    Calling the lease gives the program's `problem` to the user for good.
    """

    def __init__(self, pool: list[Any], build: Callable[[], Any]) -> None:
        try:
            self.program = pool.pop()
        except IndexError:
            self.program = build()
        self._release = weakref.finalize(self, _shelve, pool, self.program)

    def __call__(self) -> cp.Problem:
        self._release.detach()
        return self.program.problem


def _shelve(pool: list[Any], program: Any) -> None:
    if len(pool) < 2:
        pool.append(program)
