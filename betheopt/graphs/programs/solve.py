"""log Z_B of a factor graph by cone programs: where they start, and which answer is kept."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import takewhile

import cvxpy as cp
import numpy as np

from betheopt.conic.linear import LinearConstraints
from betheopt.conic.sequence import Verdict, follow
from betheopt.conic.solvers import solver_name
from betheopt.foundations.arrays import Floats
from betheopt.foundations.clock import seconds_left
from betheopt.foundations.errors import ConvergenceError, TooLargeError
from betheopt.foundations.report import counted
from betheopt.foundations.result import Step
from betheopt.foundations.settings import Settings
from betheopt.graphs.messages.beliefs import FEASIBLE, BeliefPoint, evaluate, made_feasible
from betheopt.graphs.messages.multistart import SWEEPS, Multistart
from betheopt.graphs.messages.result import (
    FactorGraphResult,
    JudgedPoint,
    infeasible,
    judged,
    report,
)
from betheopt.graphs.messages.starts import (
    SMALL_ENTRIES,
    extreme_states,
    leaning_to,
    other_guesses,
    second_opinion,
)
from betheopt.graphs.model.beliefs import MAX_ENTRIES, Beliefs, check_size
from betheopt.graphs.model.factor_graph import FactorGraph
from betheopt.graphs.presolve.core import Core, presolved
from betheopt.graphs.presolve.support import Infeasible
from betheopt.graphs.programs.ascent import (
    FIRST_CONES,
    SolvedProgram,
    ascend,
    ascend_from,
    by_working_sets,
    goal,
)
from betheopt.graphs.programs.pricing import by_multipliers, priced
from betheopt.graphs.programs.program import MAX_CONES
from betheopt.graphs.programs.side_constraints import SideConstraints

_LEANING = 5.0  # how much a start prefers its configuration, as a log-weight
_MAX_DOUBTED_ENTRIES = 12_000  # In a larger model, a stationary point ends the search.
_PROGRAMS, _PATIENCE = 500, 50  # from one start: in all, and in a row without a higher value


def solve(model: FactorGraph, settings: Settings) -> FactorGraphResult:
    """Maximise the Bethe objective of a factor graph over the local polytope.

    The status is "optimal" if no connected part has two cycles, and "stationary" otherwise.
    `settings.constraints` is called with the `Beliefs` that `model.variable()` would give.

    Raises:
        TooLargeError: If one program would have to hold too many table entries.
        ConvergenceError: If no point passes. It carries the best feasible one.
    """
    solver_name(settings)
    try:
        side = _side_constraints(model, settings)
        core = side.core if side else presolved(model)
        settings = settings if side else replace(settings, constraints=None)
        core.check_feasible()
        search = _Search(core, side, settings)
        search.run()
    except Infeasible as reason:
        return infeasible(model, reason)
    outcome, problem = search.best(), search.problem
    if side and outcome:
        side.form.set_dual_values(outcome.multipliers)
    result = outcome and report(outcome, search.history, side is not None, lambda: problem)
    if result is None or result.status == "unconverged":
        raise ConvergenceError(search.complaint(), result)
    return result


def _side_constraints(model: FactorGraph, settings: Settings) -> SideConstraints | None:
    if settings.constraints is None:
        return None
    given = settings.side_constraints(beliefs := Beliefs.new(model, nonneg=False))
    # They may call for any entry, however light, so padding stays.
    return SideConstraints(Core(model), beliefs, given) if given else None


@dataclass
class _Search:
    """The programs of one solve, from as many starts as it needs.

    Attributes:
        passed: The stationary points found.
        highest: The best feasible point met.
        failure: Why the last programs that failed did so.
    """

    core: Core
    side: SideConstraints | None
    settings: Settings
    history: list[Step] = field(default_factory=list)
    passed: list[JudgedPoint] = field(default_factory=list)
    highest: JudgedPoint | None = None
    problem: cp.Problem | None = None
    failure: str = ""

    @property
    def spent(self) -> bool:
        return len(self.history) == self.settings.max_iters or seconds_left() <= 0

    def run(self) -> None:
        """Try the warm start, and then the cold ones if it fails."""
        core, side, settings = self.core, self.side, self.settings
        linear = LinearConstraints.of(side.form, side.beliefs.states) if side else None
        if settings.warm_start is False or (side and not linear) or not settings.working_set:
            check_size(core.size, MAX_ENTRIES if core.has_zeros else MAX_CONES)
        if not (core.free.any() or side):
            point = evaluate(core, core.normalised(core.flat.unary), np.empty(0))
            self.passed.append(judged(core, point, True, settings))
            return
        if settings.warm_start is not False:
            runs = Multistart(core, replace(settings, polish=False), SWEEPS)
            point = runs.point if runs.settled.all() else runs.highest
            if side:
                self._from_prices(side, linear, point)
            else:
                self._from_sweeps(runs, point)
            # Constraints move the maxima, so the messages may lead to a poor one.
            if core.convex or (self.passed and not (side and core.size <= SMALL_ENTRIES)):
                return
        for guess in takewhile(lambda _: not self.spent, _cold_guesses(core)):
            self._climb(guess)

    def best(self) -> JudgedPoint | None:
        """The best stationary point, part by part, or else the best feasible point met."""
        if not self.passed:
            return self.highest
        best, highest = max(self.passed, key=lambda outcome: outcome.value), self.highest
        for other in () if self.side else self.passed:
            better = other.point.values > best.point.values
            best = best._replace(point=best.point.merged(best.core, other.point, better))
        beaten = highest and highest.value > best.value + goal(best.core, best.value)
        return highest if beaten and self.spent and not self.core.convex else best

    def complaint(self) -> str:
        """Why the solve stopped short, and what has not been tried."""
        untried = {
            "a larger tol": True,
            "a larger max_iters": len(self.history) == self.settings.max_iters,
            "a larger max_seconds": seconds_left() <= 0,
            "the default solver": self.settings.solver is not None,
            "warm_start=True": self.settings.warm_start is not True,
            "polish=True": not (self.settings.polish or self.side),
        }
        advice = ", ".join(option for option, applies in untried.items() if applies)
        cause = f" ({self.failure})" if self.failure and not self.spent else ""
        return (
            f"{counted(len(self.history), 'cone program')} did not reach tol={self.settings.tol:g}"
            f"{cause}; try {advice} or {'better scaled constraints' if self.side else 'bo.spa'}"
        )

    def _from_sweeps(self, runs: Multistart, point: BeliefPoint) -> None:
        core, settings, settled = self.core, self.settings, bool(runs.settled.all())
        for start in [point] if point is runs.highest else [point, runs.highest]:
            self._remember(JudgedPoint(core, made_feasible(core, start) or start))
        if not self._follow(by_working_sets(core, point, settled, settings)):
            self._follow(ascend_from(core, point, settled, settings))
        if not (core.convex or self.spent) and core.size <= _MAX_DOUBTED_ENTRIES:
            if not settled and core.size <= SMALL_ENTRIES:
                self._climb(np.zeros(len(core.alive)))
            elif runs.highest.value(core) > (value := point.value(core)) + goal(core, value):
                # These messages never settle, but their beliefs already beat the fixed point.
                self._climb(runs.highest.log_beliefs)
            if (guess := second_opinion(core, point, _LEANING)) is not None:
                self._climb(guess)
        if len(self.history) == settings.max_iters and not (self.passed or settled):
            # Carry no less than `spa` would give. That is never the answer.
            point = Multistart(core, replace(settings, polish=True), SWEEPS).point
            self._remember(JudgedPoint(core, point))

    def _from_prices(
        self, side: SideConstraints, linear: LinearConstraints | None, point: BeliefPoint
    ) -> None:
        core, settings = self.core, self.settings
        is_large = core.size > (2 * FIRST_CONES if core.convex else SMALL_ENTRIES)
        if linear and is_large and (start := priced(side, linear, point, settings.tol)):
            self._remember(start)
            if self._follow(by_multipliers(linear, start, settings)):
                return
            self._climb(start.point.log_beliefs)
        if not self.passed:
            self._climb(np.maximum(point.log_beliefs, -_LEANING))

    def _climb(self, guess: Floats) -> None:
        for side in self.side.relaxations() if self.side else [None]:
            is_first = not self.failure
            if self._follow(ascend(self.core, guess, self.settings, side)):
                return
            if side and is_first and not (self.passed or self.highest or self.spent):
                side.check_feasible(self.settings)  # Further starts would fail as slowly.

    def _follow(self, programs: Iterator[SolvedProgram]) -> bool:
        """Run programs until one is final, and say whether any passed."""
        passed: list[JudgedPoint] = []

        def verdicts() -> Iterator[Verdict]:
            for problem, verdict, outcome in () if self.spent else programs:
                self.problem = problem
                if outcome:
                    self._remember(outcome)
                    passed.extend([outcome] * outcome.converged)
                yield verdict

        limit = self.settings.max_iters or len(self.history) + _PROGRAMS
        try:
            follow(verdicts(), replace(self.settings, max_iters=limit), self.history, _PATIENCE)
        except ConvergenceError as error:
            self.failure = str(error)
        except TooLargeError as error:
            if self.highest is None:
                raise
            self.failure = f"the messages did not settle, and {str(error).partition(';')[0]}"
        self.passed += passed[-1:]
        return bool(passed)

    def _remember(self, outcome: JudgedPoint) -> None:
        is_higher = self.highest is None or outcome.value > self.highest.value
        if is_higher and outcome.point.violation.max(initial=0) <= FEASIBLE:
            self.highest = outcome._replace(status="unconverged")


def _cold_guesses(core: Core) -> Iterator[Floats]:
    guesses = other_guesses(core, core.flat.unary, _LEANING)
    yield next(guesses)
    if not core.convex:
        yield from guesses
        yield from (leaning_to(core, states, _LEANING) for states in extreme_states(core))
