"""The outer loop around a sequence of cone programs: its limits, its history and its stalls."""

from collections.abc import Iterator
from typing import NamedTuple

from betheopt.foundations.clock import check_time
from betheopt.foundations.errors import ConvergenceError
from betheopt.foundations.progress import progress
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
