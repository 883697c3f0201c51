"""`solve` for real-stable models: warm start, cone programs, polish and cross-check."""

from dataclasses import replace

import numpy as np

from betheopt.conic.sequence import follow
from betheopt.conic.solvers import solver_name
from betheopt.foundations.errors import ConvergenceError
from betheopt.foundations.report import Rows
from betheopt.foundations.result import Step
from betheopt.foundations.settings import Settings
from betheopt.stable.messages.certificate import Bracket, Point
from betheopt.stable.messages.polish import is_optimal
from betheopt.stable.messages.pruning import pruning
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
from betheopt.stable.programs.plain import Primal


@pruning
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
        start = warm or Point.across(core, core.log_weights)
        # Failing a feasible point, the result takes its value from one configuration.
        base = 1.0 * model.reduction.restrict(model.reduction.base)
        upper = min(start.bracket.upper, certifier.upper)
        fallback = start, start.bracket._replace(upper=upper, marginals=base, disagreement=np.inf)
        point, bracket = certifier.best_feasible(start) or fallback
        raise ConvergenceError(
            f"the gap is still {bracket.gap:.1e} after {len(history)} programs: {error}",
            result_at(point, bracket, False),
        ) from None
    assert certifier.answer
    result = result_at(*certifier.answer, True)
    if warm and is_convex:
        _cross_check(warm.bracket, certifier.answer[1], result)
    return result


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
