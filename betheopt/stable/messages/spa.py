"""The sum-product algorithm, certified."""

import time
from collections.abc import Iterator
from itertools import repeat
from typing import Any

import numpy as np

from betheopt.foundations.arrays import Floats
from betheopt.foundations.clock import seconds_left
from betheopt.foundations.errors import ConvergenceError
from betheopt.foundations.progress import progress
from betheopt.foundations.report import Rows
from betheopt.foundations.result import Step
from betheopt.foundations.settings import Settings, check_damping
from betheopt.stable.messages.certificate import Bracket, Point
from betheopt.stable.messages.matchings.sweeps import DAMPING, is_matching
from betheopt.stable.messages.polish import certify, is_optimal, newton
from betheopt.stable.messages.pruning import pruning
from betheopt.stable.messages.result import (
    StableResult,
    answer,
    first_fields,
    recentring_minimum,
    result_of,
    settled,
)
from betheopt.stable.messages.stack import NEWTON_COST, SWEEP_LIMIT, sweep_stack
from betheopt.stable.messages.sweeps import RUN, Budget, first_run, must_stop, runs, sweep
from betheopt.stable.model.cells import Dense
from betheopt.stable.model.stable_model import StableModel
from betheopt.stable.presolve.core import StableCore

_FAR = 1e-3  # A warm start with such a gap may be stuck at another model's vertex.


@pruning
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
        accelerate: Whether Newton's method takes over where the sweeps stall. With False, the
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
    is_compiled, u, distance = accelerate and damping is None, None, np.inf
    history, options = list[Step](), {"damping": damping, "accelerate": accelerate}
    # Sweeps that close their bracket need no presolve and no recentring, which cost more.
    is_raw = is_compiled and settings.warm_start is True and _is_raw(model)
    if not is_raw and (result := _otherwise(model, settings, **options)):
        return result
    core = unreduced(model) if is_raw else model.core
    if settings.warm_start is not True:
        u = first_fields(model, core, settings.warm_start)
    began, w = time.perf_counter(), core.log_weights[None]
    if is_compiled and (swept := sweep_stack(core, w, settings, start=u)):
        bracket, (*_, distance, count, is_capped) = swept.bracket(0), swept.summaries[0].tolist()
        history += [_row("SPA", int(count), began, bracket, settings)] if count else []
        distance = np.inf if is_capped else distance  # Sweeps in logs have no cap.
        is_closed = distance <= 0 and is_optimal(bracket, settings)
        if is_closed and (3 * bracket.round_off < settings.tol or not model.recentred):
            messages = swept.by_edge[0, 1], swept.by_edge[0, 2]
            return result_of(model, bracket, *messages, history=Rows(history))
        if is_raw and (result := _otherwise(model, settings, **options)):
            return result
        u = swept.by_edge[0, 1] + core.log_weights / 2
        u = model.reduction.restrict(u) if is_raw else u
        del swept, bracket
    u = model.core.log_weights.copy() if u is None else u
    point = _propagate(model.core, u, settings, damping, accelerate, history, distance)
    bracket = certify(point)
    result = answer(model, point, bracket, is_optimal(bracket, settings), history=Rows(history))
    if result.status == "unconverged":
        advice = "max_seconds" if seconds_left() <= 0 else "max_iters or tol, or bo.solve"
        raise ConvergenceError(
            f"the sum-product algorithm left a gap of {bracket.gap:.1e} after "
            f"{sum(step.iterations for step in history)} iterations; try a larger {advice}",
            result,
        )
    return result


def sweeps(model: StableModel, settings: Settings, damping: float) -> Iterator[StableResult]:
    """See `betheopt.sweeps`."""
    if result := settled(model):
        yield from repeat(result)
    core = model.core
    u = first_fields(model, core, settings.warm_start)
    while True:
        point = sweep(core, u, 1, float(damping), 0.0)[0]
        yield answer(model, point, point.bracket, point.bracket.is_closed(settings.tol))


def unreduced(model: StableModel) -> StableCore:
    """All of a model's edges, with no presolve. Some log-weights may be -inf."""
    is_dense = isinstance(model.layout, Dense) and not model.layout.hidden
    return StableCore(model.left, model.right, model.all_log_weights, 0.0, is_dense)


def _is_raw(model: StableModel) -> bool:
    """Whether it is a matching in which presolve would seldom fix an edge: dense, or partial."""
    left, right, count = model.left, model.right, np.count_nonzero
    if not (model.layout.size and is_matching(model) and left.is_in_order):
        return False
    is_partial = count(left.optional) + count(right.optional) == len(left.ranks) + len(right.ranks)
    is_partial &= "presolved" not in vars(model)  # That may hold a constant of its own.
    is_conditioned = count(model.forced) or count(model.excluded)
    return not is_conditioned and (is_partial or isinstance(model.layout, Dense))


def _otherwise(model: StableModel, settings: Settings, **options: Any) -> StableResult | None:
    """The result of a model whose weights are huge, or that presolve settles."""
    if model.recentred:
        return recentring_minimum(spa)(model, settings, **options)
    return settled(model)


def _propagate(
    core: StableCore,
    u: Floats,
    settings: Settings,
    damping: float | None,
    accelerate: bool,
    history: list[Step],
    distance: float,
) -> Point:
    """The last point, converged or not. The sweeps in `history` have left `distance` to go."""
    limit, began = settings.max_iters or SWEEP_LIMIT, time.perf_counter()
    budget = Budget(float(settings.tol), limit, NEWTON_COST if accelerate else np.inf)
    run = first_run(budget)
    if history:
        done = history[0].iterations
        run = run._replace(length=min(RUN, limit - done), damping=DAMPING)
        run = run._replace(sweeps=done, distance=distance)
    if not run.length or seconds_left() <= 0:
        return Point.across(core, u)
    with progress("sum-product", "sweeps") as advance:

        def record(point: Point, method: str, count: int) -> None:
            nonlocal began, limit
            history.append(_row(method, count, began, point.bracket, settings))
            began, limit = time.perf_counter(), limit - count
            advance(count)

        limit -= run.sweeps
        own = (damping, None) if accelerate else (damping or 0.0, 1)
        for point, count in runs(core, u, budget, run, *own):
            record(point, "SPA", count)
        is_open = point.bracket.distance(settings.tol) > 0
        if not (accelerate and is_open and limit > 0) or must_stop(core, u):
            return point
        if not isinstance(settings.warm_start, bool) and point.bracket.gap > _FAR:
            cold, count = sweep(core, core.log_weights.copy(), min(limit, 3 * RUN), DAMPING, 0.0)
            point = cold if cold.bracket.gap < point.bracket.gap else point
            record(point, "SPA", count)
        return newton(point, settings, record, limit)


def _row(method: str, count: int, began: float, bracket: Bracket, settings: Settings) -> Step:
    """A row of the history, whose value is -F_#."""
    step = Step(method, count, 0.0, time.perf_counter() - began, -bracket.pseudo_dual, bracket.gap)
    settings.report(step)
    return step
