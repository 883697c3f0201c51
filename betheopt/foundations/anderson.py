"""Safeguarded Anderson acceleration, for a sequence of cone programs or of scaling steps.

Each program is set by a vector, its `term`, and its solution gives the next term. The plain
sequence of a majorise-minimise scheme descends but is slow, so we extrapolate from the last few
terms, and go back to the plain step whenever that raises the objective.
"""

from collections import deque
from collections.abc import Callable, Iterator
from typing import Protocol, TypeVar

import numpy as np

from betheopt.foundations.arrays import Floats

MEMORY = 5


class Candidate(Protocol):
    """The solution of one program, as judged by the caller."""

    @property
    def objective(self) -> float:
        """The true objective, to be minimised; inf at a point outside its domain."""

    @property
    def term(self) -> Floats:
        """The term that gives this solution."""

    @property
    def next_term(self) -> Floats:
        """The term of the plain next program."""

    @property
    def importance(self) -> Floats:
        """How much an error in each entry of the term matters, such as the root of its belief."""


AnyCandidate = TypeVar("AnyCandidate", bound=Candidate)


def improves(trial: Candidate, current: Candidate) -> bool:
    """Whether `trial` is no worse than `current`, but for a solver's noise."""
    return trial.objective <= current.objective + 1e-9 * max(1.0, abs(current.objective))


def descend(
    solve_at: Callable[[Floats], AnyCandidate],
    term: Floats,
    backtrack: bool = False,
    memory: int = MEMORY,
) -> Iterator[AnyCandidate]:
    """Yield the iterate of every program, rejected ones too, until the caller stops.

    With `backtrack`, a plain step that raises the objective is halved until it does not.
    """
    terms: deque[Floats] = deque(maxlen=memory + 1)
    moves: deque[Floats] = deque(maxlen=memory + 1)
    reach = 2.0
    yield (current := solve_at(term))
    while True:
        terms.append(current.term)
        moves.append(current.next_term - current.term)
        extra = _extrapolation(np.array(terms), np.array(moves), current.importance, reach)
        yield (trial := solve_at(current.next_term + extra))
        if extra.any() and improves(trial, current):
            reach = min(reach * 3, 1e6)
        elif extra.any():
            terms.clear()
            moves.clear()
            reach = max(reach / 4, 1.0)
            yield (trial := solve_at(current.next_term))
        term = current.next_term
        while backtrack and not improves(trial, current):
            term = (term + current.term) / 2
            yield (trial := solve_at(term))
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
