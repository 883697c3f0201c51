"""When a program's point is the answer.

The point is the cone solver's. We mend its round-off, and Newton's method may add the last digits
to it. The upper bound may come from anywhere, and never moves the point.
"""

from dataclasses import replace

import numpy as np

from betheopt.conic.sequence import Verdict
from betheopt.conic.solvers import Run
from betheopt.foundations.clock import seconds_left
from betheopt.foundations.progress import progress
from betheopt.foundations.settings import Settings
from betheopt.stable.messages.certificate import Bracket, Point
from betheopt.stable.messages.fields import balance
from betheopt.stable.messages.matchings.sweeps import is_matching
from betheopt.stable.messages.polish import is_optimal, polish
from betheopt.stable.messages.prices import lagrangian_bound
from betheopt.stable.programs.energy import OUTSIDE
from betheopt.stable.programs.primal.term import Iterate

HANDOVER = 1e-4  # the programs' goal for the relative gap, if a polish follows
LONGEST_POLISH = 1e-3  # in a marginal
PROGRAM_COST = 2_000  # in sweeps; a warm start that would need more gives way
_NEWTON_ATTEMPTS = 4
_EXTRA_PROGRAMS = 3  # to bring a point that meets the goal within reach of the polish


def upper_bound(point: Point) -> float:
    """A bound on log Z_B from any fields, with no iteration."""
    core, upper = point.core, point.bracket.upper
    if is_matching(core):
        return min(upper, lagrangian_bound(core, point.right.log_p - 1))
    return min(upper, point.tightened().upper)


class Certifier:
    """The evidence so far, and in the end the answer.

    Attributes:
        goal: The settings that the programs must meet by themselves.
        upper: The least upper bound.
        fixed: A fixed point of the messages, if one is known. It has the last digits.
        best, values: The best of the programs' points, and the value of each.
    """

    def __init__(self, settings: Settings, warm: Point | None, is_convex: bool) -> None:
        self.settings, self.is_convex = settings, is_convex
        self.goal = replace(settings, tol=max(settings.tol, HANDOVER * settings.polish))
        self.upper = warm.bracket.upper if warm and is_convex else np.inf
        self.fixed = warm if warm and warm.bracket.is_closed(settings.tol) else None
        self.best: Iterate | None = None
        self.values: list[float] = []
        self.answer: tuple[Point, Bracket] | None = None
        self._newton_runs = 0

    @property
    def is_close(self) -> bool:
        """Whether some program's point has met the programs' goal."""
        return self.best is not None and self._meets(self.goal, -self.best.energy)

    def judge(
        self, run: Run, candidate: Iterate | None, is_settled: bool, cuts: int = 0
    ) -> Verdict:
        """Take in a program, whose candidate is None if its solution lay outside L_E.

        It `is_settled` if the next program is unlikely to gain more than its goal.
        """
        if candidate is None:
            return Verdict(run.step(-np.inf, np.inf, cuts), False, True)
        value, allowed = -candidate.energy, self.settings.allowed_gap(candidate.energy)
        self.values.append(value)
        *_, last_rise, rise = np.inf, *np.diff(np.maximum.accumulate([-np.inf, *self.values]))
        self.best = candidate if rise > 0 else self.best
        if self.is_convex and not self._meets(self.goal, value):
            self.upper = min(self.upper, upper_bound(candidate.priced))
        if self._needs_newton(candidate, is_settled, is_stalled=rise < allowed):
            point, self._newton_runs = self.converged(candidate.priced), self._newton_runs + 1
            self.fixed = point if is_optimal(point.bracket, self.settings) else self.fixed
            if self.is_convex or self.fixed is point:
                self.upper = min(self.upper, point.bracket.upper)
        self.answer = self._answer(candidate)
        gap = max(self.upper - value, 0.0) if self.is_convex else None
        # Out of a near tie, the first steps are tiny but grow.
        is_progress = rise > min(allowed / 100, 2 * last_rise or np.inf)
        return Verdict(run.step(value, gap, cuts), self.answer is not None, bool(is_progress))

    def mended(
        self, point: Point, priced: Point, is_hurried: bool = False
    ) -> tuple[Point, Bracket]:
        """An iterate with its sides made to agree, so that its value is a true lower bound."""
        if point is not self.fixed:
            point = balance(point, newton_limit=0) if is_hurried else balance(point)
        own = priced.bracket
        upper = min(self.upper, own.upper) if self.is_convex else own.upper
        return priced, point.bracket._replace(upper=upper, pseudo_dual=own.pseudo_dual)

    def best_feasible(self, start: Point | None) -> tuple[Point, Bracket] | None:
        """What a solve that was cut short has to show: a program's point, or else its start."""
        pairs = [(self.best.point, self.best.priced)] if self.best else []
        pairs += [(start, start)] if start else []
        found = (self.mended(*pair, is_hurried=seconds_left() < np.inf) for pair in pairs)
        feasible = (pair for pair in found if pair[1].feasible)
        return max(feasible, key=lambda pair: pair[1].lower, default=None)

    def _answer(self, candidate: Iterate) -> tuple[Point, Bracket] | None:
        """The candidate's polished form, or else the candidate itself, if either meets `tol`."""
        settings, fixed, value = self.settings, self.fixed, -candidate.energy
        if settings.polish and fixed and _is_near(fixed, candidate):
            is_close = fixed.bracket.lower - value <= self.goal.allowed_gap(value)
            return (fixed, fixed.bracket) if is_close else None
        good = sum(self._meets(settings, earlier) for earlier in self.values)
        may_polish = settings.polish and (fixed or self._newton_runs < _NEWTON_ATTEMPTS)
        if not self._meets(settings, value) or (may_polish and good <= _EXTRA_PROGRAMS):
            return None
        point, bracket = self.mended(candidate.point, candidate.priced)
        moved = np.abs(bracket.marginals - candidate.beta).max()
        return (point, bracket) if is_optimal(bracket, settings) and moved <= OUTSIDE else None

    def _needs_newton(self, candidate: Iterate, is_settled: bool, is_stalled: bool) -> bool:
        """For the last digits of a close point, or for the bound of one that has settled."""
        if self._newton_runs >= _NEWTON_ATTEMPTS:
            return False
        if self.fixed:  # Along a flat valley, it may be far from an equally good point.
            is_stale = is_stalled and self._meets(self.settings, -candidate.energy)
            return self.settings.polish and is_stale and not _is_near(self.fixed, candidate)
        is_close = self._meets(self.goal, -candidate.energy)
        # On a matching, it costs less than one more program.
        is_early = self.settings.polish and is_matching(candidate.point.core)
        return self.settings.polish if is_close else is_settled or is_early

    def converged(self, start: Point) -> Point:
        """The fixed point near these fields, or the nearest that Newton's method comes to it."""
        with progress("Newton", "steps") as advance:
            start = Point.across(start.core, start.left.fields)
            return polish(start, self.settings, lambda _: advance(), depth=700)

    def _meets(self, settings: Settings, value: float) -> bool:
        return self.upper - value <= settings.allowed_gap(value)


def _is_near(fixed: Point, candidate: Iterate) -> bool:
    beta = fixed.bracket.marginals
    return beta is candidate.beta or np.abs(beta - candidate.beta).max() <= LONGEST_POLISH
