"""`solve` for real-stable models: warm start, cone programs, polish and cross-check."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import Self

import cvxpy as cp
import numpy as np

from betheopt.conic.sequence import Verdict, follow
from betheopt.conic.solvers import solver_name
from betheopt.foundations.arrays import Floats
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
from betheopt.stable.messages.sweeps import converge
from betheopt.stable.model.stable_model import StableModel
from betheopt.stable.programs.answer import PROGRAM_COST, Certifier
from betheopt.stable.programs.constrained import solve_constrained
from betheopt.stable.programs.dual import Dual, DualResult
from betheopt.stable.programs.energy import OUTSIDE
from betheopt.stable.programs.fitting import Fitter
from betheopt.stable.programs.primal.engine import Engine
from betheopt.stable.programs.primal.surrogate import Minimand, Surrogate
from betheopt.stable.programs.primal.term import Iterate, Piece, Term
from betheopt.stable.programs.primal.working_set import FEW_EDGES, every_edge, merged, neighbourhood

_WIDE = 100.0  # Log-weights further apart would drown the costs of the edges that matter.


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
        warm = converge(
            core, first_fields(model, core, settings.warm_start), settings.tol, PROGRAM_COST
        )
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


class Descent(Term):
    """F as the whole objective, from a cold start or from sweeps that have not converged."""

    is_alone = True

    @classmethod
    def first(cls, model: StableModel, warm: Point | None, goal: float, select: bool) -> Self:
        term, is_small = cls.of(model, warm), model.core.left.size <= FEW_EDGES
        if not select or model.stability == "unchecked":
            return term
        if not is_small and (working := merged(model.core, term.working.feasible)):
            return replace(term, working=working)
        if is_small and np.ptp(model.core.log_weights) <= _WIDE:
            return term
        return term.selected(warm, goal, hold_parts=True)

    def write(self, surrogate: Surrogate, x: cp.Variable, first: int) -> Piece:
        # At a near tie all the costs are tiny, and a solver would take them for round-off.
        scale, w = 1 / min(surrogate.cones.weights.max(), 1.0), self.model.core.log_weights
        own = Minimand(surrogate, x, np.arange(x.size), self.working.gather(w), scale)
        return Piece(own.cost, own.constraints, own)

    def read(self, piece: Piece, prices: Floats, goal: float) -> tuple[Iterate | None, Self]:
        own, w = piece.written, self.model.core.log_weights
        return self.advance(own.surrogate, own.value, own.slopes(), w, goal)


class Confirmation(Descent):
    """F from sweeps that have converged. The solver only has to confirm their point."""

    @classmethod
    def at(cls, model: StableModel, warm: Point, select: bool) -> Self:
        working = neighbourhood(warm) if select else every_edge(model.reduction)
        fitters = Fitter(model.core.left), Fitter(model.core.right)
        return cls(model=model, fitters=fitters, working=working, tangent=warm)

    def surrogate(self, floor: float, with_cuts: bool = False) -> Surrogate:
        """The start is the solution, whatever the surrogate's curvature."""
        return super().surrogate(1 / 2, with_cuts)

    def write(self, surrogate: Surrogate, x: cp.Variable, first: int) -> Piece:
        piece = super().write(surrogate, x, first)
        return piece._replace(start=piece.written.start())

    def read(self, piece: Piece, prices: Floats, goal: float) -> tuple[Iterate | None, Self]:
        surrogate, bracket = piece.written.surrogate, self.tangent.bracket
        if np.abs(piece.written.value - surrogate.origin)[: surrogate.width].max() < OUTSIDE / 2:
            # The start is the solver's point with its round-off mended.
            return Iterate(bracket.marginals, self.tangent, self.tangent, -bracket.lower), self
        return super().read(piece, prices, goal)[0], self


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
            term = Confirmation.at(model, warm, select)
            # At a vertex of a matroid's polytope, the surrogate needs its cuts to stay there.
            programs = self._run(term, goal, certifier, is_warm=True)
            yield from islice(programs, 1 if term.is_curved else None)
        for start in [warm, None] if warm else [None]:
            descent = Descent.first(model, start, goal, select)
            yield from self._run(descent, goal, certifier, is_warm=bool(start))

    def _run(
        self, term: Term, goal: float, certifier: Certifier, is_warm: bool
    ) -> Iterator[Verdict]:
        engine = Engine([term], self.settings, goal)
        while True:
            solved, self.problem = engine.step(), engine.problem
            candidate = next(iter(solved.iterates), None)
            verdict = certifier.judge(solved.run, candidate, solved.is_settled, solved.cuts)
            # Steps that overshoot still move the tangent point down.
            is_falling = not isinstance(term, Confirmation) and solved.gain > self.settings.tol
            yield verdict._replace(is_progress=verdict.is_progress or is_falling)
            if is_warm and not (verdict.is_progress or is_falling or certifier.is_close):
                return  # The sweeps' fields may be so large that the solver cannot leave them.


def _best_feasible(
    certifier: Certifier, warm: Point | None, model: StableModel
) -> tuple[Point, Bracket]:
    """What a solve that was cut short has to show: a program's point, or else its start."""
    start = warm or Point.across(model.core, model.core.log_weights)
    found = [certifier.mended(certifier.best)] if certifier.best else []
    found.append((start, certify(start)._replace(upper=min(start.bracket.upper, certifier.upper))))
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
