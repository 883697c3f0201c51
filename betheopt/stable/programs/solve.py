"""`solve` for real-stable models: warm start, cone programs, polish and cross-check."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

import cvxpy as cp
import numpy as np

from betheopt.conic.sequence import Verdict, follow
from betheopt.conic.solvers import solver_name
from betheopt.foundations.errors import ConvergenceError
from betheopt.foundations.report import Rows
from betheopt.foundations.result import Step
from betheopt.foundations.settings import Settings
from betheopt.stable.messages.certificate import Bracket, Point
from betheopt.stable.messages.polish import certify, is_optimal
from betheopt.stable.messages.result import (
    StableResult,
    answer,
    first_fields,
    recentring_minimum,
    settled,
)
from betheopt.stable.model.stable_model import StableModel
from betheopt.stable.programs.answer import Candidate, Certifier
from betheopt.stable.programs.constrained import solve_constrained
from betheopt.stable.programs.dual import Dual, DualResult
from betheopt.stable.programs.primal.engine import Engine
from betheopt.stable.programs.primal.plain import Confirmation, Descent
from betheopt.stable.programs.primal.term import Term
from betheopt.stable.programs.warm_start import warm_start


@recentring_minimum
def solve(model: StableModel, settings: Settings) -> StableResult:
    """The minimum of the Bethe free energy, with its certified gap. See `betheopt.solve`."""
    settings = replace(settings, solver=solver_name(settings))
    if settings.constraints:
        return solve_constrained(model, settings)
    formulation, kind = (Dual, DualResult) if settings.method == "dual" else (Primal, StableResult)
    if result := settled(model, kind):
        return result
    core, is_convex, warm = model.core, model.stability != "unchecked", None
    if settings.warm_start is not False:
        warm = warm_start(core, first_fields(model, core, settings.warm_start), settings)
        if not (is_convex or is_optimal(warm.bracket, settings)):
            warm = None
    certifier, programs = Certifier(settings, warm, is_convex), formulation(model, warm, settings)
    history: list[Step] = []

    def result_at(point: Point, bracket: Bracket, converged: bool) -> StableResult:
        problem, result = programs.problem, answer(model, point, bracket, converged, kind)
        return replace(result, history=Rows(history), get_problem=lambda: problem)

    try:
        follow(programs.verdicts(certifier), settings, history, programs.patience)
    except ConvergenceError as error:
        point, bracket = _best_feasible(certifier, warm, model)
        raise ConvergenceError(
            f"the gap is still {bracket.gap:.1e} after {len(history)} programs: {error}",
            result_at(point, bracket, False),
        ) from None
    assert certifier.answer
    result = result_at(*certifier.answer, True)
    if warm and is_convex:
        _cross_check(warm.bracket, certifier.answer[1], result)
    return result


class Primal:
    """The engine on one free energy, with no side constraints."""

    patience = 8  # programs in a row that may fail to raise the value

    def __init__(self, model: StableModel, warm: Point | None, settings: Settings) -> None:
        self.model, self.warm, self.settings = model, warm, settings
        self.problem: cp.Problem | None = None

    def verdicts(self, certifier: Certifier) -> Iterator[Verdict]:
        model, warm, select = self.model, self.warm, self.settings.working_set
        goal = certifier.goal.allowed_gap(model.core.left.ranks.sum()) / 3
        if warm and certifier.fixed:
            term = Confirmation(model, warm, select)
            # At a vertex of a matroid's polytope, the surrogate needs its cuts to stay there.
            programs = self._run(term, goal, certifier, is_warm=True)
            yield from islice(programs, 1 if term.is_curved else None)
        if warm:
            yield from self._run(Descent(model, warm, goal, select), goal, certifier, is_warm=True)
        yield from self._run(Descent(model, None, goal, select), goal, certifier, is_warm=False)

    def _run(
        self, term: Term, goal: float, certifier: Certifier, is_warm: bool
    ) -> Iterator[Verdict]:
        engine = Engine([term], self.settings, goal)
        while True:
            solved, candidate = engine.step(), None
            self.problem = engine.problem
            for beta, point, priced, energy, *_ in solved.visits:
                candidate = Candidate(beta, -energy, point, priced, solved.is_settled)
            verdict = certifier.judge(solved.run, candidate, solved.cuts)
            # Steps that overshoot still move the tangent point down.
            is_falling = isinstance(term, Descent) and solved.error > self.settings.tol
            yield verdict._replace(is_progress=verdict.is_progress or is_falling)
            if is_warm and not (verdict.is_progress or is_falling or certifier.is_close):
                return  # The sweeps' fields may be so large that the solver cannot leave them.


def _best_feasible(
    certifier: Certifier, warm: Point | None, model: StableModel
) -> tuple[Point, Bracket]:
    """What a solve that was cut short has to show: a program's point, or else its start."""
    found = [certifier.mended(certifier.best)] if certifier.best else []
    if warm or not found:
        start = warm or Point.across(model.core, model.core.log_weights)
        bracket = certify(start)
        found.append((start, bracket._replace(upper=min(bracket.upper, certifier.upper))))
    point, bracket = max(found, key=lambda pair: pair[1].lower if pair[1].feasible else -np.inf)
    if not bracket.feasible:  # The result then takes its value from this configuration too.
        bracket = bracket._replace(marginals=1.0 * model.reduction.restrict(model.reduction.base))
    return point, bracket


def _cross_check(messages: Bracket, cones: Bracket, result: StableResult) -> None:
    """Both brackets hold log Z_B, so they must meet."""
    lower = max(cones.lower, messages.lower if messages.feasible else -np.inf)
    if lower - min(cones.upper, messages.upper) > 1e-11 * max(1.0, abs(lower)):
        raise ConvergenceError(
            f"the cone programs give {cones.lower:.12g} and the sum-product algorithm gives "
            f"{messages.lower:.12g}, which differ by more than both gaps; "
            "check that every node's polynomial is real stable",
            replace(result, status="unconverged"),
        )
