"""The convex-concave procedure: cone programs from one start, until a point is stationary.

Each program maximises a concave function that lies below the Bethe objective and touches it at the
last beliefs, and the solver's beliefs are the next point. If no part has two cycles, that function
is the objective, and one program is enough.
"""

import math
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice

import cvxpy as cp
import numpy as np

from betheopt.foundations.anderson import descend
from betheopt.foundations.arrays import Floats
from betheopt.foundations.clock import seconds_left
from betheopt.foundations.errors import ConvergenceError
from betheopt.foundations.progress import progress
from betheopt.foundations.result import Step
from betheopt.foundations.settings import Settings
from betheopt.graphs.messages.beliefs import BeliefPoint
from betheopt.graphs.messages.factor_beliefs import FEASIBLE
from betheopt.graphs.messages.result import JudgedPoint
from betheopt.graphs.presolve.core import Core
from betheopt.graphs.programs.program import TangentProgram
from betheopt.graphs.programs.side_constraints import SideConstraints
from betheopt.graphs.programs.step import POLISH_REACH, TangentStep, take_step, verdict

STILL = 100  # times `tol`: beliefs that move less than this are stationary
_ACCURACIES = (1e-8, 1e-10, 1e-12)  # asked of the solver, each when the last gets no further
_PROGRAMS = 500  # from one start
_LEAST_TANGENT = -35.0  # A lower log-belief would only spoil the scaling of the costs.


@dataclass
class ProgramLog:
    """What the programs of one solve leave behind. Only a convex model's steps have a gap."""

    convex: bool
    history: list[Step] = field(default_factory=list)
    problem: cp.Problem | None = None
    failure: str = ""


class Ascent:
    """Cone programs on one model. `highest` is the best feasible point that they have met."""

    def __init__(
        self, core: Core, settings: Settings, log: ProgramLog, side: SideConstraints | None = None
    ) -> None:
        self.core, self.settings, self.log, self.side = core, settings, log, side
        self.highest: JudgedPoint | None = None

    @property
    def spent(self) -> bool:
        """Whether `max_iters` or `max_seconds` has run out."""
        return len(self.log.history) == self.settings.max_iters or seconds_left() <= 0

    def remember(self, core: Core, point: BeliefPoint, gap: float | None = None) -> None:
        better = self.highest is None or point.value(core) > self.highest.value
        if better and point.violation.max(initial=0) <= FEASIBLE:
            self.highest = JudgedPoint(core, point, gap, "unconverged")

    def confirm(self, fixed: BeliefPoint) -> JudgedPoint | None:
        """One program that starts at a fixed point of the messages. None if it does not pass."""
        core, settings = self.core, self.settings
        if self.spent:
            return None
        prune = settings.working_set
        program = TangentProgram(core, core.flat, core.parent, fixed.cavities, prune=prune)
        try:
            step = self._step(program, fixed.log_beliefs, _ACCURACIES[0])
        except ConvergenceError as error:
            self.log.failure = str(error)
            return None
        outcome, _ = verdict(step, step.move <= STILL * settings.tol, settings, fixed)
        return outcome if outcome.converged else None

    def climb(self, guess: Floats) -> JudgedPoint | None:
        """Programs from the log-beliefs `guess` until one passes. None if none does."""
        term, passed = self.core.finite(self.core.normalised(guess)), None
        for accuracy in _ACCURACIES:
            if self.spent:
                break
            outcome, final, term = self._climb(term, accuracy)
            passed = outcome or passed
            if final:
                break
        return passed

    @cached_property
    def _program(self) -> TangentProgram:
        core, side = self.core, self.side.on if self.side else None
        return TangentProgram(core, core.flat, core.parent, side=side)

    def _climb(self, term: Floats, accuracy: float) -> tuple[JudgedPoint | None, bool, Floats]:
        """At one accuracy: what passed, whether more accuracy is useless, and where it ended."""
        core, settings, program = self.core, self.settings, self._program

        def solve_at(term: Floats) -> TangentStep:
            logs = core.normalised(np.maximum(core.normalised(term), _LEAST_TANGENT))
            return self._step(program, logs, accuracy)._replace(term=term)

        within, previous, best = POLISH_REACH, math.inf, math.inf
        try:
            with progress("cone programs", "programs") as advance:
                for step in islice(descend(solve_at, term), _PROGRAMS):
                    advance()
                    if step.objective < best:
                        best, term = step.objective, step.next_term
                    # The value's error is of second order in the move.
                    stalled = abs(step.objective - previous) <= settings.allowed_gap(step.objective)
                    limit = max(math.sqrt(settings.tol) / 10 * stalled, STILL * settings.tol)
                    still, previous = step.move <= limit, step.objective
                    if still or step.move <= within:
                        within = step.move / 3
                        outcome, sharp = verdict(step, still, settings)
                        if outcome.converged:
                            return outcome, sharp, step.next_term
                    if still or self.spent:
                        return None, False, step.next_term
        except ConvergenceError as error:
            self.log.failure = str(error)
            return None, False, term
        return None, True, term

    def _step(self, program: TangentProgram, logs: Floats, accuracy: float) -> TangentStep:
        step, run = take_step(program, self.side, logs, self.settings, accuracy)
        gap = step.gap if self.log.convex else None
        self.log.problem = program.problem
        self.log.history.append(run.step(-step.objective, gap))
        self.settings.report(self.log.history[-1])
        self.remember(step.core, step.point, gap)
        return step
