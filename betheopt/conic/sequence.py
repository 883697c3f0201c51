"""The outer loop around a sequence of cone programs: its limits, its history and its stalls."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np

from betheopt.conic.cone_form import sense
from betheopt.conic.internals import Solution, publish, statistics
from betheopt.foundations.clock import check_time, seconds_left
from betheopt.foundations.errors import ConvergenceError
from betheopt.foundations.progress import progress
from betheopt.foundations.report import Rows
from betheopt.foundations.result import Step
from betheopt.foundations.settings import Settings

PROGRAM_LIMIT = 200
_PATIENCE = 8  # programs in a row that may make no progress


class Verdict(NamedTuple):
    """What the caller makes of one program."""

    step: Step
    is_final: bool
    is_progress: bool


def follow(
    verdicts: Iterator[Verdict],
    settings: Settings,
    history: list[Step],
    patience: int = _PATIENCE,
    limit_name: str = "max_iters",
) -> None:
    """Add each program to `history`, until one is final.

    Raises:
        ConvergenceError: At a limit, or after `patience` programs in a row without progress.
    """
    stalls = 0
    with progress("cone programs", "programs") as advance:
        for step, is_final, is_progress in verdicts:
            history.append(step)
            settings.report(step)
            advance()
            stalls = 0 if is_progress else stalls + 1
            if is_final:
                return
            if len(history) >= (settings.max_iters or PROGRAM_LIMIT):
                raise ConvergenceError(f"that is the limit; try a larger {limit_name}")
            check_time()
            if stalls >= patience:
                raise ConvergenceError(
                    "it has stopped shrinking; try a larger tol or another solver="
                )


def is_exhausted(settings: Settings, history: list[Step]) -> bool:
    """Whether the limits allow no further program."""
    return len(history) >= (settings.max_iters or PROGRAM_LIMIT) or seconds_left() <= 0


def publish_outcome(problem: cp.Problem, solution: Solution, history: list[Step]) -> None:
    """Set the problem's status and values, and its statistics over all the programs."""
    for variable in problem.variables():  # Only an atom may have held one with no entries.
        solution.primal_vars.setdefault(variable.id, np.zeros(variable.shape))
    solution.attr = statistics(history, solution.attr | {"history": Rows(history)})
    publish(problem, solution, history[-1].solver if history else "bethe")


def without_point(problem: cp.Problem, status: str, certificate: dict[int, Any]) -> Solution:
    """The solution of a problem that is infeasible or unbounded, or has reached no point."""
    value = sense(problem) * (-np.inf if status == cp.UNBOUNDED else np.inf)
    nothing = dict.fromkeys(variable.id for variable in problem.variables())
    gap = np.inf if status == cp.USER_LIMIT else 0.0
    return Solution(status, value, nothing, certificate, {"gap": gap})
