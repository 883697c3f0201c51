"""The outer loop: a sequence of cone programs, with safeguarded Anderson acceleration.

Each program is set by a vector, its `term`, and its solution gives the next term. The plain
sequence of a majorise-minimise scheme descends but is slow, so we extrapolate from the last few
terms, and go back to the plain step whenever that raises the objective.
"""

from collections import deque
from collections.abc import Callable, Iterator
from typing import Protocol, TypeVar

import numpy as np

from betheopt.arrays import Floats

_MEMORY = 5


class Iterate(Protocol):
    """The solution of one program, as judged by the caller."""

    @property
    def objective(self) -> float:
        """The true objective, to be minimised; inf at a point outside its domain."""

    @property
    def next_term(self) -> Floats:
        """The term of the plain next program."""

    @property
    def importance(self) -> Floats:
        """How much an error in each entry of the term matters, such as the root of its belief."""


AnyIterate = TypeVar("AnyIterate", bound=Iterate)


def descend(
    solve_at: Callable[[Floats], AnyIterate], term: Floats, backtrack: bool = False
) -> Iterator[AnyIterate]:
    """Yield the iterate of every program, rejected ones too, until the caller stops."""
    terms: deque[Floats] = deque(maxlen=_MEMORY + 1)
    moves: deque[Floats] = deque(maxlen=_MEMORY + 1)
    reach = 2.0
    current = solve_at(term)
    yield current
    while True:
        term = getattr(current, "term", term)
        terms.append(term)
        moves.append(current.next_term - term)
        extra = _extrapolation(np.array(terms), np.array(moves), current.importance, reach)
        term = current.next_term + extra
        trial = solve_at(term)
        yield trial
        noise = 1e-9 * max(1.0, abs(current.objective))
        if extra.any() and not trial.objective <= current.objective + noise:
            terms.clear()
            moves.clear()
            reach = max(reach / 4, 1.0)
            term = current.next_term
            trial = solve_at(term)
            yield trial
        elif extra.any():
            reach = min(reach * 3, 1e6)
        while backtrack and not trial.objective <= current.objective + noise:
            term = (term + getattr(current, "term", term)) / 2
            trial = solve_at(term)
            yield trial
        current = trial


def _extrapolation(terms: Floats, moves: Floats, importance: Floats, reach: float) -> Floats:
    """What to add to the plain next term: at most `reach` times the length of the last move."""
    move = moves[-1]
    weighted = moves * importance
    length = np.linalg.norm(weighted[-1])
    if len(moves) < 2 or length == 0:
        return np.zeros_like(move)
    mix = np.linalg.lstsq(np.diff(weighted, axis=0).T, weighted[-1], rcond=1e-6)[0]
    extra = -mix @ np.diff(terms + moves, axis=0)
    steady = np.linalg.norm(weighted[-1] - weighted[-2]) < 0.02 * length
    if steady or (extra * importance) @ weighted[-1] < -(length**2):
        # The moves do not shrink: the iterates drift to a vertex or away from a saddle.
        extra = reach * move
    extra *= min(1.0, reach * length / max(float(np.linalg.norm(extra * importance)), 1e-300))
    limit = max(4.0, float(np.abs(move).max()))
    return extra * min(1.0, limit / max(float(np.abs(extra).max()), 1e-300))
