"""log Z_B of a factor graph by cone programs: where they start, and which answer is kept."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from betheopt.conic.solvers import solver_name
from betheopt.foundations.arrays import Floats
from betheopt.foundations.clock import seconds_left
from betheopt.foundations.errors import ConvergenceError, TooLargeError
from betheopt.foundations.report import counted
from betheopt.foundations.settings import Settings
from betheopt.graphs.messages.beliefs import evaluate, made_feasible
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
from betheopt.graphs.presolve.core import Core
from betheopt.graphs.presolve.padding import without_padding
from betheopt.graphs.presolve.support import Infeasible
from betheopt.graphs.programs.ascent import Ascent, ProgramLog
from betheopt.graphs.programs.pricing import by_multipliers
from betheopt.graphs.programs.program import MAX_CONES
from betheopt.graphs.programs.side_constraints import SideConstraints, TiltedCore
from betheopt.graphs.programs.step import goal
from betheopt.graphs.programs.working_set import by_working_sets

_LEANING = 5.0  # how much a start prefers its configuration, as a log-weight
_MAX_DOUBTED_ENTRIES = 12_000  # In a larger model, a stationary point ends the search.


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
        core = side.core if side else without_padding(model)
        settings = settings if side else replace(settings, constraints=None)
        if settings.warm_start is False or (side and not side.linear) or not settings.working_set:
            check_size(core.flat.table_size.sum(), MAX_ENTRIES if core.has_zeros else MAX_CONES)
        core.check_feasible()
        ascent = Ascent(core, settings, log := ProgramLog(core.convex), side)
        outcomes: list[JudgedPoint | None] = []
        for found in _outcomes(ascent):
            if side and not (outcomes or found or ascent.highest or ascent.spent):
                side.check_feasible(settings)  # Further starts would fail as slowly as the first.
            outcomes.append(found)
        outcome = _best(ascent, [found for found in outcomes if found])
    except Infeasible as reason:
        return infeasible(model, reason)
    if side and outcome and isinstance(outcome.core, TiltedCore):
        side.publish(outcome.core)
    problem = log.problem
    result = outcome and report(outcome, log.history, side is not None, lambda: problem)
    if result is None or result.status == "unconverged":
        raise ConvergenceError(_complaint(ascent), result)
    return result


def _side_constraints(model: FactorGraph, settings: Settings) -> SideConstraints | None:
    if settings.constraints is None:
        return None
    given = settings.side_constraints(beliefs := Beliefs.new(model, nonneg=False))
    # They may call for any entry, however light, so padding stays.
    return SideConstraints(Core(model), beliefs, given) if given else None


def _outcomes(ascent: Ascent) -> Iterator[JudgedPoint | None]:
    """What each start leads to. The cold ones are tried only if the warm one fails."""
    core, settings = ascent.core, ascent.settings
    if not (core.free.any() or ascent.side):
        point = evaluate(core, core.normalised(core.flat.unary), np.empty(0))
        yield judged(core, point, True, settings, point.value(core))
        return
    try:
        if settings.warm_start is not False:
            runs = Multistart(core, replace(settings, polish=False), SWEEPS)
            found = False
            for outcome in _from_messages(ascent, runs):
                found |= outcome is not None
                yield outcome
            # Constraints move the maxima, so the messages may lead to a poor one.
            doubted = ascent.side and core.flat.table_size.sum() <= SMALL_ENTRIES
            if ascent.spent and not (found or ascent.side or runs.settled.all()):
                _remember_sweeps(ascent)
            if core.convex or ascent.spent or (found and not doubted):
                return
        yield from map(ascent.climb, _cold_guesses(core))
    except TooLargeError as error:
        if ascent.highest is None:
            raise
        ascent.log.failure = ascent.log.failure or (
            f"the messages did not settle, and {str(error).partition(';')[0]}"
        )


def _from_messages(ascent: Ascent, runs: Multistart) -> Iterator[JudgedPoint | None]:
    core, settled = ascent.core, bool(runs.settled.all())
    point = runs.point if settled else runs.highest
    if ascent.side:
        priced = by_multipliers(ascent, linear, point) if (linear := ascent.side.linear) else None
        yield priced or ascent.climb(np.maximum(point.log_beliefs, -_LEANING))
        return
    for start in [point] if point is runs.highest else [point, runs.highest]:
        if feasible := made_feasible(core, start):
            ascent.remember(core, feasible)
    yield (
        (by_working_sets(ascent, point, settled) if ascent.settings.working_set else None)
        or (ascent.confirm(point) if settled else None)
        or ascent.climb(point.log_beliefs)
    )
    value = point.value(core)
    if core.convex or core.flat.table_size.sum() > _MAX_DOUBTED_ENTRIES:
        return
    if not settled and core.flat.table_size.sum() <= SMALL_ENTRIES:
        yield ascent.climb(np.zeros(len(core.alive)))
    elif runs.highest.value(core) > value + goal(core, value):
        # These messages never settle, but their beliefs already beat the fixed point.
        yield ascent.climb(runs.highest.log_beliefs)
    if (guess := second_opinion(core, point, _LEANING)) is not None:
        yield ascent.climb(guess)


def _remember_sweeps(ascent: Ascent) -> None:
    """Let a solve that is cut short carry no less than `spa` would. That is never its answer."""
    if seconds_left() > 0:
        runs = Multistart(ascent.core, replace(ascent.settings, polish=True), SWEEPS)
        ascent.remember(ascent.core, runs.point)


def _cold_guesses(core: Core) -> Iterator[Floats]:
    guesses = other_guesses(core, core.flat.unary, _LEANING)
    yield next(guesses)
    if not core.convex:
        yield from guesses
        yield from (leaning_to(core, states, _LEANING) for states in extreme_states(core))


def _best(ascent: Ascent, outcomes: list[JudgedPoint]) -> JudgedPoint | None:
    """The best stationary point, part by part, or else the best feasible point met."""
    highest = ascent.highest
    if not outcomes:
        return highest
    best = max(outcomes, key=lambda outcome: outcome.value)
    for other in outcomes if ascent.side is None else ():
        better = other.point.values > best.point.values
        best = best._replace(point=best.point.merged(best.core, other.point, better))
    beaten = highest and highest.value > best.value + goal(best.core, best.value)
    return highest if beaten and ascent.spent and not ascent.core.convex else best


def _complaint(ascent: Ascent) -> str:
    """Why the solve stopped short, and what has not been tried."""
    settings, log = ascent.settings, ascent.log
    untried = {
        "a larger tol": True,
        "a larger max_iters": len(log.history) == settings.max_iters,
        "a larger max_seconds": seconds_left() <= 0,
        "the default solver": settings.solver is not None,
        "warm_start=True": settings.warm_start is not True,
        "polish=True": not settings.polish and ascent.side is None,
    }
    advice = ", ".join(option for option, applies in untried.items() if applies)
    cause = f" ({log.failure})" if log.failure and not ascent.spent else ""
    programs = counted(len(log.history), "cone program")
    return (
        f"{programs} did not reach tol={settings.tol:g}{cause}; "
        f"try {advice} or {'better scaled constraints' if ascent.side else 'bo.spa'}"
    )
