"""What the primal and the dual have in common: a step that is one cone program."""

from typing import NamedTuple, Protocol

import numpy as np

from betheopt.arrays import Floats
from betheopt.conic.pool import Lease
from betheopt.conic.solvers import Run
from betheopt.errors import ConvergenceError
from betheopt.stable.certificate import Point


class Iterate(NamedTuple):
    """A program's solution, as `conic.descent` needs it."""

    point: Point
    run: Run
    term: Floats
    next_term: Floats
    importance: Floats

    @property
    def objective(self) -> float:
        bracket = self.point.bracket
        return -bracket.lower if bracket.feasible else np.inf


class Scheme(Protocol):
    """A formulation. `lease` holds its last program."""

    lease: Lease | None

    def first_point(self) -> Point:
        """Where a cold start begins."""

    def term_after(self, point: Point) -> Floats:
        """The vector that sets the program which follows `point`."""

    def solve_at(self, term: Floats, near: Point, warm: bool = False) -> Iterate:
        """Solve that program. `near` is the last point, which a `warm` solver starts from."""


def require_solution(run: Run) -> None:
    """After presolve every program has a solution, so any other status is the solver's failure."""
    if not run.solved:
        raise ConvergenceError(
            f"{run.solver} reported a solvable program as {run.status}; try another solver="
        )
