"""`solve` for real-stable models: warm start, cone programs, polish and cross-check."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

import numpy as np

from betheopt.arrays import Floats
from betheopt.conic.descent import descend
from betheopt.conic.solvers import solver_name
from betheopt.errors import ConvergenceError
from betheopt.progress import progress
from betheopt.report import Rows
from betheopt.result import Step
from betheopt.settings import Settings
from betheopt.stable.answer import StableResult, answer, core_of, reduction_of, settled
from betheopt.stable.certificate import Bracket, Point
from betheopt.stable.dual import Dual, DualResult
from betheopt.stable.fields import regauged
from betheopt.stable.model import StableModel
from betheopt.stable.polish import NEWTON_LIMIT, is_optimal, polish
from betheopt.stable.primal import Primal
from betheopt.stable.scheme import Iterate, Scheme
from betheopt.stable.spa import propagate

_PROGRAM_LIMIT = 200
_POLISH_FROM = 1e-4  # the relative gap at which the cone programs hand over
_PATIENCE = 8  # programs that may fail to narrow the bracket


def solve(model: StableModel, settings: Settings) -> StableResult:
    """The minimum of the Bethe free energy, with its certified gap. See `betheopt.solve`."""
    settings = replace(settings, solver=solver_name(settings))
    if result := settled(model):
        return result
    formulation = Dual if settings.method == "dual" else Primal
    scheme: Scheme = formulation(reduction_of(model), core_of(model), settings)
    warm = None
    if settings.warm_start is not False and settings.warm_start is not None:
        warm, _ = propagate(model, replace(settings, max_iters=None, verbose=False))
    history: list[Step] = []
    point, bracket, failure = _run_programs(scheme, warm, settings, history)
    if settings.polish and not failure and not is_optimal(bracket, settings):
        with progress("polish", "steps") as advance:
            polished = polish(point, settings, lambda _: advance(), NEWTON_LIMIT)
        if is_optimal(polished.bracket, settings):
            point, bracket = polished, polished.bracket
    converged = is_optimal(bracket, settings)
    kind = DualResult if settings.method == "dual" else StableResult
    fields = {"history": Rows(history), "get_problem": scheme.lease}
    result = answer(model, point, bracket, converged, kind, **fields)
    if not converged:
        reason = failure or "try a larger tol, another solver=, or the default polish and start"
        message = f"the gap is still {bracket.gap:.1e} after {len(history)} programs; {reason}"
        raise ConvergenceError(message, result)
    if warm and model.stability != "unchecked":
        _cross_check(warm.bracket, bracket, result)
    return result


def _run_programs(
    scheme: Scheme, warm: Point | None, settings: Settings, history: list[Step]
) -> tuple[Point, Bracket, str | None]:
    """The point with the narrowest bracket, and why the programs broke off, if they did."""
    goal = replace(settings, tol=max(settings.tol, _POLISH_FROM)) if settings.polish else settings
    best: tuple[Point, Bracket] | None = None
    highest, stalls, failure = -np.inf, 0, "try a larger max_iters"
    with progress("cone programs", "programs") as advance:
        try:
            for iterate in islice(_iterates(scheme, warm), settings.max_iters or _PROGRAM_LIMIT):
                point, bracket = _certified(iterate.point, settings)
                history.append(iterate.run.step(bracket.lower, bracket.gap))
                settings.report(history[-1])
                advance()
                narrower = best is None or _width(bracket) < 0.99 * _width(best[1])
                rose = -iterate.objective > highest + 0.01 * goal.allowed_gap(bracket.lower)
                highest = max(highest, -iterate.objective)
                stalls = 0 if narrower or rose else stalls + 1
                if best is None or narrower or is_optimal(bracket, goal):
                    best = point, bracket
                if is_optimal(bracket, goal) or stalls >= _PATIENCE:
                    return *best, None
        except ConvergenceError as error:
            if best is None:
                raise
            failure = str(error)
    assert best is not None
    return *best, failure


def _iterates(scheme: Scheme, warm: Point | None) -> Iterator[Iterate]:
    """The accelerated sequence of programs. Only the first starts the solver from `warm`."""
    first = near = warm or scheme.first_point()

    def solve_at(term: Floats) -> Iterate:
        nonlocal near
        iterate = scheme.solve_at(term, near, warm=near is warm)
        near = iterate.point
        return iterate

    return descend(solve_at, scheme.term_after(first))


def _certified(point: Point, settings: Settings) -> tuple[Point, Bracket]:
    """The tightest bracket that a point gives, trying the cheap ones first."""
    if is_optimal(point.bracket, settings):
        return point, point.bracket
    bracket = point.tightened()
    if is_optimal(bracket, settings):
        return point, bracket
    shifted = regauged(point)
    return min((point, bracket), (shifted, shifted.tightened()), key=lambda pair: pair[1].gap)


def _width(bracket: Bracket) -> float:
    return bracket.gap if bracket.feasible else np.inf


def _cross_check(messages: Bracket, cones: Bracket, result: StableResult) -> None:
    """Both brackets hold log Z_B, so they must meet."""
    excess = max(
        cones.lower - messages.upper, messages.lower - cones.upper if messages.feasible else 0
    )
    if excess > 1e-11 * max(1.0, abs(cones.lower)):
        raise ConvergenceError(
            f"the cone programs give {cones.lower:.12g} and the sum-product algorithm gives "
            f"{messages.lower:.12g}, which differ by more than both gaps; "
            "check that every node's polynomial is real stable",
            replace(result, status="unconverged"),
        )
