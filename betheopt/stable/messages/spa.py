"""The sum-product algorithm, certified."""

import math
import time

import numpy as np

from betheopt.foundations.arrays import Floats, Ints
from betheopt.foundations.clock import seconds_left
from betheopt.foundations.errors import ConvergenceError
from betheopt.foundations.progress import progress
from betheopt.foundations.report import Rows
from betheopt.foundations.result import Step
from betheopt.foundations.settings import Settings, check_damping
from betheopt.stable.messages.certificate import AGREEMENT, Bracket, Point, crawls
from betheopt.stable.messages.matchings.stack import Swept, solve_stack
from betheopt.stable.messages.matchings.sweeps import DAMPING, row_structure
from betheopt.stable.messages.polish import NEWTON_LIMIT, certify, is_optimal, newton
from betheopt.stable.messages.result import (
    StableResult,
    answer,
    first_fields,
    recentring_minimum,
    result_of,
    settled,
)
from betheopt.stable.messages.sweeps import RUN, sweep
from betheopt.stable.model.cells import Dense
from betheopt.stable.model.stable_model import StableModel
from betheopt.stable.presolve.core import StableCore

_SWEEP_LIMIT = 10_000
_DIVERGED = 1e4  # Without stability, log-messages may grow exponentially.
_FAR = 1e-3  # A warm start with such a gap may be stuck at another model's vertex.
_UNINTERRUPTED_WORK = 2_000_000  # edges x sweeps


@recentring_minimum
def spa(
    model: StableModel, settings: Settings, damping: float | None = None, accelerate: bool = True
) -> StableResult:
    """Pass messages until the certificate closes. No cone solver takes part.

    Each node sends each of its edges the log-odds that it would give that edge from the other
    edges' messages (Lemma 18). F is convex, so a fixed point is its minimum (Theorem 22).

    Args:
        model: A real-stable model.
        settings: See `betheopt.spa`.
        damping: The share of each old log-message that is kept. None damps only when needed.
        accelerate: Whether Newton's method takes over where the sweeps crawl. With False, the
            history has a row for every sweep.

    Returns:
        A result whose `gap` is certified by its own messages.

    Raises:
        ConvergenceError: If `max_iters` or `max_seconds` runs out. It carries the best result.

    Example:
        >>> import betheopt as bo
        >>> result = bo.spa(bo.models.permanent([[1, 1, 1]] * 3), damping=0.5)
        >>> result.status, round(result.log_z_bethe, 6)
        ('optimal', 0.863046)
    """
    check_damping(damping)
    history: list[Step] = []
    is_compiled, u, distance = accelerate and damping is None, None, math.inf
    # Where every node may stay empty, presolve has nothing to find, and costs more than the sweeps.
    is_raw = is_compiled and settings.warm_start is True and _is_partial_matching(model)
    if not is_raw and (result := settled(model)):
        return result
    core = unreduced(model) if is_raw else model.core
    if settings.warm_start is not True:
        u = first_fields(model, core, settings.warm_start)
    if is_compiled and (structure := row_structure(core)):
        swept, distance = _sweep_matching(core, structure, u, settings, history)
        bracket = swept.bracket(0)
        if distance <= 0 and bracket.gap <= settings.allowed_gap(bracket.lower):
            messages = swept.by_edge[0, 1], swept.by_edge[0, 2]
            return result_of(model, bracket, *messages, history=Rows(history))
        if is_raw and (result := settled(model)):
            return result
        u = swept.by_edge[0, 1] + core.log_weights / 2
        u = model.reduction.restrict(u) if is_raw else u
        del swept, bracket
    u = model.core.log_weights.copy() if u is None else u
    point = _propagate(model, u, settings, damping, accelerate, history, distance)
    bracket = certify(point)
    is_done = bracket.distance(settings.tol) <= 0 or is_optimal(bracket, settings)
    is_done = is_done and bracket.gap <= settings.allowed_gap(bracket.lower)
    result = answer(model, point, bracket, is_done, history=Rows(history))
    if result.status == "unconverged":
        advice = "max_seconds" if seconds_left() <= 0 else "max_iters or tol, or bo.solve"
        raise ConvergenceError(
            f"the sum-product algorithm left a gap of {bracket.gap:.1e} after "
            f"{sum(step.iterations for step in history)} iterations; try a larger {advice}",
            result,
        )
    return result


def compiled_sweeps(edges: int, settings: Settings) -> int:
    """How many sweeps to try in one compiled call, which looks at no clock."""
    return min(RUN + _UNINTERRUPTED_WORK // max(edges, 1), settings.max_iters or _SWEEP_LIMIT)


def unreduced(model: StableModel) -> StableCore:
    """All of a model's edges, with no presolve. Some log-weights may be -inf."""
    is_dense = isinstance(model.layout, Dense)
    return StableCore(model.left, model.right, model.all_log_weights, 0.0, is_dense)


def _is_partial_matching(model: StableModel) -> bool:
    left, right, count = model.left, model.right, np.count_nonzero
    may_stay_empty = count(left.optional) + count(right.optional) == len(left.ranks) + len(
        right.ranks
    )
    is_conditioned = count(model.forced) or count(model.excluded)
    return bool(
        may_stay_empty
        and not is_conditioned
        and left.is_rank_one
        and left.is_in_order
        and right.is_rank_one
    )


def _sweep_matching(
    core: StableCore,
    structure: tuple[Ints, Ints],
    u: Floats | None,
    settings: Settings,
    history: list[Step],
) -> tuple[Swept, float]:
    """A stack of one, and how far its bracket is from closing."""
    w, began = core.log_weights, time.perf_counter()
    swept = Swept.empty(1, len(w))
    if u is not None:
        swept.by_edge[0, 1] = u - w / 2
    weights = core.left.log_empty[None], core.right.log_empty[None], w[None]
    limits = float(settings.tol), compiled_sweeps(len(w), settings)
    solve_stack(*structure, *weights, np.array([core.log_constant]), u is not None, *limits, *swept)
    *_, distance, count, is_capped = swept.summaries[0].tolist()
    if count:
        seconds = time.perf_counter() - began
        history.append(_row("SPA", int(count), seconds, swept.bracket(0), settings))
    return swept, math.inf if is_capped else distance  # Sweeps in logs have no cap.


def _propagate(
    model: StableModel,
    u: Floats,
    settings: Settings,
    damping: float | None,
    accelerate: bool,
    history: list[Step],
    distance: float,
) -> Point:
    """The last point, converged or not.

    The certificate is tried after each run of sweeps, or once the messages have all but stopped.
    `distance` is how far the last one was from closing.
    """
    core, goal = model.core, min(AGREEMENT / 2, settings.tol / 4)
    budget = (settings.max_iters or _SWEEP_LIMIT) - sum(step.iterations for step in history)
    clock = time.perf_counter()
    with progress("sum-product", "sweeps") as advance:

        def record(point: Point, method: str, count: int) -> None:
            nonlocal clock
            began, clock = clock, time.perf_counter()
            history.append(_row(method, count, clock - began, point.bracket, settings))
            advance(count)

        if budget <= 0 or seconds_left() <= 0:
            return Point.across(core, u)
        while True:
            run = min(budget, RUN if accelerate else 1)
            needed = DAMPING if history and accelerate else 0.0
            point, count = sweep(core, u, run, needed if damping is None else float(damping), goal)
            record(point, "SPA", count)
            budget, bracket = budget - count, point.bracket
            if bracket.distance(settings.tol) <= 0 or budget <= 0 or seconds_left() <= 0:
                return point
            if model.stability == "unchecked" and np.abs(u).max() > _DIVERGED:
                return point
            last, distance = distance, bracket.distance(settings.tol)
            if accelerate and crawls(last, distance, count):
                if not isinstance(settings.warm_start, bool) and bracket.gap > _FAR:
                    cold, count = sweep(core, core.log_weights.copy(), run, DAMPING, goal)
                    point = cold if cold.bracket.gap < bracket.gap else point
                    record(point, "SPA", count)
                return newton(point, settings, record, min(budget, NEWTON_LIMIT))
            goal = goal / 10 if count < run else goal


def _row(method: str, count: int, seconds: float, bracket: Bracket, settings: Settings) -> Step:
    """A row of the history, whose value is -F_#."""
    step = Step(method, count, 0.0, seconds, -bracket.pseudo_dual, bracket.gap)
    settings.report(step)
    return step
