"""Sweeps of the sum-product algorithm (Lemma 18) on log-messages, and when to stop them."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from betheopt.foundations.arrays import Floats
from betheopt.foundations.clock import seconds_left
from betheopt.foundations.kernels import finite_kernel, kernel
from betheopt.foundations.simd import exp, from_ordinal, log, ordinal
from betheopt.stable.messages.certificate import AGREEMENT, Point, Response
from betheopt.stable.messages.matchings.sweeps import DAMPING, advance, row_structure
from betheopt.stable.nodes.cardinality import THREADED_WORK
from betheopt.stable.nodes.side import Batch
from betheopt.stable.nodes.symmetric import send
from betheopt.stable.presolve.core import StableCore
from betheopt.stable.presolve.recentring import WIDE

LAST_DIGITS = 1e-11  # a change of the log-messages that is no longer worth a sweep
RUN = 16  # the fewest sweeps between certificates, each of which costs a few sweeps
_WIDEST_LOG = 30.0
_HIGHEST_RANK = 6
_LEAST_REMAINDER = 1e-5  # of a node's total, once one term is taken away


class Budget(NamedTuple):
    """Sweeps go on until the bracket closes to `tol`, at most `limit` times.

    They have stalled if, at their present rate, they will need more than `patience` in all.
    That is the cost of whatever takes over.
    """

    tol: float
    limit: int
    patience: float


class SweepRun(NamedTuple):
    """The next `length` sweeps, which end early if no message moves by `goal`. With 0, we stop.

    So far there have been `sweeps`, which have left the bracket at `distance` from closing.
    """

    length: int
    damping: float
    goal: float
    sweeps: int
    distance: float


def first_run(budget: Budget) -> SweepRun:
    return SweepRun(min(RUN, budget.limit), 0.0, min(budget.tol / 2, AGREEMENT), 0, np.inf)


def next_run(budget: Budget, last: SweepRun, count: int, distance: float) -> SweepRun:
    """What follows a run that took `count` sweeps. Every loop of sweeps goes by this rule."""
    sweeps, rate = last.sweeps + count, (last.distance - distance) / count
    # The first sweeps say little of the rate, so they get a tenth of the patience on trust.
    left = budget.patience - sweeps
    is_stalled = sweeps >= budget.patience / 10 and not distance <= rate * max(left, 0)
    length = min(max(sweeps // 3, RUN), 4 * RUN, budget.limit - sweeps)
    damping = DAMPING if rate < DAMPING else last.damping  # It would slow faster sweeps down.
    goal = last.goal / 10 if count < last.length else last.goal
    return SweepRun(0 if distance <= 0 or is_stalled else length, damping, goal, sweeps, distance)


# The same rule for the compiled loops.
compiled_first_run, compiled_next_run = kernel(first_run), kernel(next_run)


def runs(
    core: StableCore,
    u: Floats,
    budget: Budget,
    run: SweepRun,
    damping: float | None = None,
    longest: int | None = None,
) -> Iterator[tuple[Point, int]]:
    """The point after each run from the left fields `u`, and its number of sweeps.

    `damping` and `longest` override the runs' own.
    """
    while run.length:
        kept = run.damping if damping is None else float(damping)
        point, count = sweep(core, u, longest or run.length, kept, run.goal)
        yield point, count
        run = next_run(budget, run, count, float(point.bracket.distance(budget.tol)))
        if run.length and must_stop(core, u):
            return


def must_stop(core: StableCore, u: Floats) -> bool:
    """Whether the time is up or, for want of stability, the log-messages grow exponentially."""
    is_unchecked = "unchecked" in (core.left.stability, core.right.stability)
    return seconds_left() <= 0 or (is_unchecked and not np.abs(u).max() < WIDE)


def converge(core: StableCore, u: Floats, tol: float, patience: int) -> Point:
    """The last point of at most `patience` sweeps, which aim three digits beyond `tol`."""
    budget = Budget(tol / 1000, patience, float(patience))
    for point, _ in runs(core, u, budget, first_run(budget)):  # noqa: B007
        pass
    return point


def sweep(
    core: StableCore, u: Floats, limit: int, damping: float, goal: float
) -> tuple[Point, int]:
    """Sweep from the left fields `u` until no message moves by `goal`, at most `limit` times.

    Returns the last point and the number of sweeps, and leaves the next fields in `u`.
    """
    state = np.empty((4, len(u)))  # One block, since fresh pages cost as much as a sweep.
    left, right, w, early = core.left.flat, core.right.flat, core.log_weights, 0
    if left and right:
        if limit > 1 and (structure := row_structure(core)):
            empty = core.left.log_empty, core.right.log_empty
            early = advance(*structure, *empty, w, u, limit - 1, damping, goal, state)
        elif limit > 1 and damping == 0:
            early = ratio_sweeps(left, right, w, u, limit - 1, goal, state)
        if max(core.left.work, core.right.work) < THREADED_WORK:
            count, log_p, log_q = sweep_cardinalities(
                left, right, w, u, limit - early, damping, goal, state
            )
            responses = Response(state[0], state[1], log_p), Response(state[2], state[3], log_q)
            return Point(core, *responses), early + count
    del state
    for count in range(early + 1, limit + 1):  # noqa: B007
        point = Point.across(core, u.copy())
        if _relax(u, w, point.right.messages, damping) < goal or must_stop(core, u):
            break
    return point, count


@finite_kernel
def _relax(u: Floats, w: Floats, from_right: Floats, damping: float) -> float:
    largest = 0
    for e in range(len(u)):
        change = w[e] + from_right[e] - u[e]
        largest = max(largest, ordinal(abs(change)))
        u[e] += (1 - damping) * change
    return from_ordinal(largest)


@kernel
def sweep_cardinalities(
    left: Batch,
    right: Batch,
    w: Floats,
    u: Floats,
    limit: int,
    damping: float,
    goal: float,
    state: Floats,
) -> tuple[int, Floats, Floats]:
    """The same loop, compiled: on a small model, Python's overhead would exceed the work."""
    last_u, from_left, v, from_right = state[0], state[1], state[2], state[3]
    log_p, log_q = np.empty(len(left.ranks)), np.empty(len(right.ranks))
    count, change = 0, np.inf
    while count < limit and change >= goal:
        send(left.edges, left.starts, left.ranks, left.log_empty, u, from_left, log_p)
        for e in range(len(w)):
            last_u[e], v[e] = u[e], w[e] + from_left[e]
        send(right.edges, right.starts, right.ranks, right.log_empty, v, from_right, log_q)
        count, change = count + 1, _relax(u, w, from_right, damping)
    return count, log_p, log_q


@finite_kernel
def ratio_sweeps(
    left: Batch, right: Batch, w: Floats, u: Floats, limit: int, goal: float, scratch: Floats
) -> int:
    """Advance `u` by undamped sweeps, if the model allows it. Returns how many were run.

    They work on ratios: without edge i, e_k is e_k(x) - x_i e_{k-1}(x without i), with no exp or
    log. That can overflow or cancel, so they stop at the first sign of either.
    """
    unfit = 0
    for logs in (w, u, left.log_empty, right.log_empty):
        for k in range(len(logs)):
            unfit += (abs(logs[k]) > _WIDEST_LOG) & (logs[k] > -np.inf)
    for ranks in (left.ranks, right.ranks):
        for k in range(len(ranks)):
            unfit += ranks[k] > _HIGHEST_RANK
    if unfit:
        return 0
    weights, x, y, updated = scratch[0], scratch[1], scratch[2], scratch[3]
    for e in range(len(w)):
        weights[e] = exp(w[e])
    for e in range(len(w)):
        x[e] = exp(u[e])
    count, change = 0, 0.0
    while count < limit:
        if not (_send(left, weights, x, y) and _send(right, weights, y, updated)):
            break
        largest = 0
        for e in range(len(x)):
            largest = max(largest, ordinal(abs(updated[e] / x[e] - 1)))
        x, updated, count = updated, x, count + 1
        last_change, change = change, from_ordinal(largest)
        if change * change <= goal / 10 * max(last_change, goal):  # The next will meet the goal.
            break
    for e in range(len(w)):
        u[e] = log(x[e])
    return count


@finite_kernel
def _send(side: Batch, weights: Floats, x: Floats, y: Floats) -> bool:
    """y = weights times the messages. False if a subtraction would cancel or leave the range."""
    edges, starts, ranks, log_empty = side
    for node in range(len(ranks)):
        own = edges[starts[node] : starts[node + 1]]
        total, faults = exp(log_empty[node]), 0
        for e in own:
            total, y[np.uint64(e)] = total + x[np.uint64(e)], 1.0
        for k in range(2, ranks[node] + 1):
            next_total = 0.0
            for e in own:
                y[np.uint64(e)] = total - x[np.uint64(e)] * y[np.uint64(e)]
                next_total += x[np.uint64(e)] * y[np.uint64(e)]
            total = next_total / k
        for e in own:
            fewer = y[np.uint64(e)]
            rest = total - x[np.uint64(e)] * fewer
            faults += (rest < _LEAST_REMAINDER * total) | (fewer <= 0)
            y[np.uint64(e)] = weights[np.uint64(e)] * fewer / rest
        if faults or not 1e-200 < total < 1e200:
            return False
    return True
