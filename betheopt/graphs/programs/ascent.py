"""The convex-concave procedure: cone programs from one start, until a point is stationary.

Each program maximises a concave function that lies below the Bethe objective and touches it at the
last beliefs, and the solver's beliefs are the next point. If no part has two cycles, that function
is the objective, and one program is enough. Each solution is judged by our own duality gap, and
never by the solver's status.
"""

import math
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import cvxpy as cp
import numpy as np

from betheopt.conic.sequence import Verdict
from betheopt.foundations.anderson import descend
from betheopt.foundations.arrays import Floats, Ints, Mask, ranges
from betheopt.foundations.errors import ConvergenceError
from betheopt.foundations.result import MaybeNone, Step
from betheopt.foundations.settings import Settings
from betheopt.graphs.messages import newton
from betheopt.graphs.messages.beliefs import BeliefPoint, at_messages, evaluate, upper_bound
from betheopt.graphs.messages.result import JudgedPoint, judged
from betheopt.graphs.messages.updates import log_beliefs
from betheopt.graphs.model.flat import Flat
from betheopt.graphs.presolve.core import Core
from betheopt.graphs.programs.program import MAX_CONES, TangentProgram
from betheopt.graphs.programs.side_constraints import SideConstraints

_STILL = 100  # times `tol`: beliefs that move less than this are stationary
_POLISH_REACH = 1e-3  # the most that any belief may move after the solver
_GOAL = 1e-6  # The programs themselves must get the value this near, relatively.
_ROUGH = 1e-4  # A larger relative gap, or error in a constraint, is no round-off.
_ACCURACIES = (1e-8, 1e-10, 1e-12)  # asked of the solver, each when the last gets no further
_LEAST_TANGENT = -35.0  # A lower log-belief would only spoil the scaling of the costs.
FIRST_CONES = 5_000  # So few cost hardly more than CVXPY takes over any program.
_GROWTH = 3


class SolvedProgram(NamedTuple):
    """A program, the verdict that `follow` reads, and its point if that is one of the model's."""

    problem: cp.Problem
    verdict: Verdict
    outcome: JudgedPoint | None


class _TangentStep(NamedTuple):
    """One program's solution. `descend` reads the fields from `objective` to `importance`.

    Attributes:
        solved: The point, of the tilted model if there are side constraints.
        slack: What side constraints add to that model's upper bounds.
        gap: How far the program's optimum can be above the point.
        move: How far the beliefs are from those of the tangents.
        row: Its row of the history.
    """

    solved: JudgedPoint
    slack: float
    gap: float
    move: float
    objective: float
    term: Floats
    next_term: Floats
    importance: Floats
    row: Step | MaybeNone = None


def goal(core: Core, value: float, tol: float = 0.0) -> float:
    """The error in a value that the programs may leave. A small value may have many terms."""
    return max(_GOAL, tol) * max(1.0, abs(value), len(core.degrees))


def ascend_from(
    core: Core, point: BeliefPoint, settled: bool, settings: Settings
) -> Iterator[SolvedProgram]:
    """The programs from a point of the sweeps. The solver starts there if it is a fixed point."""
    if settled:
        with suppress(ConvergenceError):  # The cold programs may still succeed.
            program = TangentProgram(core, point.cavities, prune=settings.working_set)
            step = _solve(program, point.log_beliefs, settings, _ACCURACIES[0])
            outcome, _ = _verdict(step, step.move <= _STILL * settings.tol, settings, point)
            verdict = Verdict(step.row, outcome.converged, True)
            yield SolvedProgram(program.problem, verdict, outcome)
    yield from ascend(core, point.log_beliefs, settings)


def ascend(
    core: Core, guess: Floats, settings: Settings, side: SideConstraints | None = None
) -> Iterator[SolvedProgram]:
    """The programs from the log-beliefs `guess`, ever more accurate while that is of use.

    Raises:
        ConvergenceError: If the solver fails at the last accuracy.
    """
    program, term = TangentProgram(core, side=side), core.finite(core.normalised(guess))

    def solve_at(accuracy: float, term: Floats) -> _TangentStep:
        logs = core.normalised(np.maximum(core.normalised(term), _LEAST_TANGENT))
        return _solve(program, logs, settings, accuracy)._replace(term=term)

    for accuracy in _ACCURACIES:
        within, previous, best = _POLISH_REACH, math.inf, math.inf
        try:
            for step in descend(partial(solve_at, accuracy), term):
                # The value's error is of second order in the move.
                stalled = abs(step.objective - previous) <= settings.allowed_gap(step.objective)
                limit = max(math.sqrt(settings.tol) / 10 * stalled, _STILL * settings.tol)
                still, previous = step.move <= limit, step.objective
                outcome, sharp = step.solved, False
                if still or step.move <= within:
                    within, (outcome, sharp) = step.move / 3, _verdict(step, still, settings)
                verdict = Verdict(step.row, outcome.converged and sharp, step.objective < best)
                yield SolvedProgram(program.problem, verdict, outcome)
                if verdict.is_progress or still or outcome.converged:
                    best, term = step.objective, step.next_term
                if still or outcome.converged:
                    break
        except ConvergenceError:
            if accuracy == _ACCURACIES[-1]:
                raise


def _solve(
    program: TangentProgram, logs: Floats, settings: Settings, accuracy: float
) -> _TangentStep:
    """Solve with tangents at `logs`. A point that needs more than mending is no solution."""
    polytope, side, steps = program.polytope, program.side, {}

    def step() -> _TangentStep:
        if (key := polytope.beliefs.value.tobytes()) not in steps:
            steps[key] = _measured(program, logs)
        return steps[key]

    def plausible() -> bool:
        inside = all(constraint.violation() <= _ROUGH for constraint in polytope.constraints)
        if not inside or (side and not side.form.is_met(side.x.value)):
            return False
        mended = (found := step()).solved.point.residual.max() <= _POLISH_REACH
        return mended and found.gap <= goal(program.core, found.objective, _ROUGH)

    run, found = program.solve(logs, settings, plausible, accuracy), step()
    return found._replace(row=run.step(-found.objective, found.solved.gap))


def _measured(program: TangentProgram, logs: Floats) -> _TangentStep:
    side, polytope = program.side, program.polytope
    core, multipliers, tilt, slack = side.tilted() if side else (program.core, None, None, 0.0)
    point = evaluate(core, *program.solution(core, logs), program.tables())
    beliefs, slopes = np.exp(point.log_beliefs), program.slopes(logs)
    if tilt is not None:  # Take the tilt's gain out again, so that values are the model's own.
        in_tables = point.factor_beliefs(core)[polytope.entries.number]
        gain = tilt @ np.append(beliefs[polytope.states], in_tables)
        core, slack = core.replaced(constant=core.flat.constant - gain), slack + gain
    value = point.value(core)
    with_tangents = value + beliefs @ (slopes - program.slopes(point.log_beliefs))
    gap = abs(upper_bound(core, point.cavities, slopes) + slack - with_tangents)
    solved = JudgedPoint(core, point, gap if core.convex else None, multipliers=multipliers)
    linearised = program.excess > 0
    move = float(np.abs(beliefs - np.exp(logs)).max(initial=0, where=linearised))
    terms = core.finite(logs), core.finite(point.log_beliefs), np.sqrt(beliefs) * linearised
    return _TangentStep(solved, slack, gap, move, -value, *terms)


def _verdict(
    step: _TangentStep, still: bool, settings: Settings, refined: BeliefPoint | None = None
) -> tuple[JudgedPoint, bool]:
    """The step's outcome, and False if a more accurate program would sharpen its beliefs.

    A stationary point nearby tightens the upper bound. It is also the polish, if it only adds last
    digits to the solver's point.

    Args:
        still: Whether the programs have stopped moving.
        refined: That stationary point. Newton's method looks for one if it is not given.
    """
    core, point, *_, multipliers = step.solved
    polish, found = settings.polish and not settings.constraints, refined is not None
    if refined is None and (polish or core.convex):
        parts = np.diff(core.flat.part_start) > 0
        refined, fixed = newton.polish(core, point, parts, settings.tol)
        found = bool((fixed == parts).all())
    refined, allowed = refined or point, goal(core, step.objective, settings.tol)
    own = judged(core, point, still and step.gap <= allowed, settings, [refined], step.slack)
    if not polish:
        return own._replace(multipliers=multipliers), True
    if refined.distance(point) > _POLISH_REACH or refined.value(core) > own.value + allowed:
        return own, not core.convex
    polished = judged(core, refined, found and step.gap <= allowed, settings, [point])
    return polished if polished.converged else own, True


def by_working_sets(
    core: Core, point: BeliefPoint, settled: bool, settings: Settings
) -> Iterator[SolvedProgram]:
    """The programs on ever larger sets, until one is most of the model or is not solved.

    A set has the factors that are furthest from stationary. The others enter through their
    messages, which are the multipliers of their marginal constraints, so a set is a small factor
    graph of its own. The verdict is always on the whole model.
    """
    sizes, allowed = core.flat.table_size, _STILL * settings.tol
    cones = max(FIRST_CONES, _GROWTH * int(sizes[point.errors > allowed].sum()))
    while settings.working_set and cones <= min(core.size / 2, MAX_CONES):
        seeds = np.flatnonzero(point.errors >= min(allowed, point.errors.max()))
        part, states, slots = _restricted(core, point, _around(core.flat, seeds, cones))
        messages, logs = point.messages(core), point.log_beliefs.copy()
        start = at_messages(part, messages[slots], logs[states])
        # With this constant, the history shows values of the whole model.
        part = part.replaced(constant=point.value(core) - start.values.sum())
        for problem, (row, _, is_progress), solved in ascend_from(part, start, settled, settings):
            row = row if core.convex else row._replace(gap=None)
            if solved and solved.converged:
                break
            yield SolvedProgram(problem, Verdict(row, False, is_progress), None)
        else:
            return
        messages[slots], logs[states] = solved.point.messages(part), solved.point.log_beliefs
        before, point = point, at_messages(core, messages, logs)
        outcome = judged(core, point, point.residual.max() <= allowed, settings, [before])
        yield SolvedProgram(problem, Verdict(row, outcome.converged, True), outcome)
        cones, settled = _GROWTH * cones, False


def _restricted(core: Core, point: BeliefPoint, chosen: Mask) -> tuple[Core, Ints, Ints]:
    """The model of the chosen factors, and where its states and its messages are in `core`."""
    flat, held = core.flat, point.messages(core)
    legs = np.flatnonzero(chosen[flat.leg_factor])
    slots = ranges(flat.message_start[legs], core.cardinalities[flat.leg_variable[legs]])
    variables, held[slots] = np.unique(flat.leg_variable[legs]), 0
    part = core.restricted(variables, chosen, log_beliefs(flat, held))
    return part, core.states_of(variables), slots


def _around(flat: Flat, seeds: Ints, entries: int) -> Mask:
    """The factors nearest to the seeds, breadth first, until they have this many entries."""
    chosen, ring = np.zeros(len(flat.schedule), dtype=bool), seeds
    arities, degrees = np.diff(flat.leg_start), np.diff(flat.incident_start)
    while len(ring) and entries > 0:
        ring = ring[: 1 + np.searchsorted(flat.table_size[ring].cumsum(), entries)]
        chosen[ring], entries = True, entries - flat.table_size[ring].sum()
        ends = np.unique(flat.leg_variable[ranges(flat.leg_start[ring], arities[ring])])
        near = flat.leg_factor[flat.incident[ranges(flat.incident_start[ends], degrees[ends])]]
        ring = np.unique(near[~chosen[near]])
    return chosen
