"""Sweeps to a closed bracket in one compiled call, for a stack of weights or for just one."""

from typing import NamedTuple

import numpy as np

from betheopt.foundations.arrays import Floats, Ints, Mask
from betheopt.foundations.kernels import finite_kernel, kernel
from betheopt.foundations.settings import Settings
from betheopt.foundations.simd import from_ordinal, log
from betheopt.stable.messages.certificate import (
    AGREEMENT,
    TERM_ERROR,
    Bracket,
    assess,
    distance_to_goal,
)
from betheopt.stable.messages.matchings.sweeps import (
    LEAST_ODDS,
    ORDINAL_UNIT,
    bits,
    exponentiate,
    from_logs,
    relax,
    row_structure,
    run_sweeps,
    scale,
    to_logs,
)
from betheopt.stable.messages.sweeps import (
    RUN,
    Budget,
    SweepRun,
    compiled_first_run,
    compiled_next_run,
    ratio_sweeps,
    sweep_cardinalities,
)
from betheopt.stable.nodes.cardinality import THREADED_WORK
from betheopt.stable.nodes.side import Batch
from betheopt.stable.presolve.core import StableCore

NEWTON_COST = 600.0  # sweeps
SWEEP_LIMIT = 10_000
_UNINTERRUPTED_WORK = 2_000_000  # edges x sweeps in a compiled call, which looks at no clock
_MANY_COLUMNS = 64  # With fewer, beliefs are too large for scaling to save sweeps.
# The columns of a summary, of which the first five are a bracket's.
LOWER, UPPER, PSEUDO_DUAL, DISAGREEMENT, NOISE, DISTANCE, SWEEPS, IS_CAPPED = range(8)


class Swept(NamedTuple):
    """A stack of models after their sweeps.

    Attributes:
        by_edge: For each model, its marginals and its log-messages to the left and to the right.
            Where the sweeps give up, only the messages to the left have a meaning.
        summaries: For each model, its bracket, the distance of that from closing, the number of
            sweeps, and whether a message stopped growing. If so, marginals below 1e-30 may be too
            large.
    """

    by_edge: Floats
    summaries: Floats

    @classmethod
    def empty(cls, models: int, edges: int) -> "Swept":
        return cls(np.empty((models, 3, edges)), np.zeros((models, IS_CAPPED + 1)))

    def is_closed(self, tol: float) -> Mask:
        """The models that are done. A huge constant on a row drowns a bracket in round-off."""
        return (self.summaries[:, DISTANCE] <= 0) & (3 * self.summaries[:, NOISE] < tol)

    def bracket(self, k: int) -> Bracket:
        lower, upper, pseudo_dual, disagreement, noise, *_ = self.summaries[k].tolist()
        return Bracket(lower, upper, pseudo_dual, disagreement, self.by_edge[k, 0], noise)


def sweep_stack(
    core: StableCore,
    w: Floats,
    settings: Settings,
    constants: Floats | None = None,
    log_empty: tuple[Floats, Floats] | None = None,
    start: Floats | None = None,
    out: Swept | None = None,
) -> Swept | None:
    """Sweep with each row of `w` as the core's log-weights. None if no compiled loop applies.

    A matching needs no presolve, and may have weights of 0, a `log_empty` for each model's rows and
    columns, and left fields to `start` from. Other cardinality nodes may have none of these.
    """
    left, right, swept = core.left, core.right, out or Swept.empty(*w.shape)
    constants = np.array([core.log_constant] * len(w)) if constants is None else constants
    most = 4 * RUN + _UNINTERRUPTED_WORK // max(w.shape[1], 1)
    limits = float(settings.tol), min(most, settings.max_iters or SWEEP_LIMIT)
    if structure := row_structure(core):
        if start is not None:
            swept.by_edge[:, 1] = start - w / 2
        empty = log_empty or (left.log_empty[None], right.log_empty[None])
        solve_stack(*structure, *empty, w, constants, start is not None, *limits, *swept)
    elif left.flat and right.flat and start is None and max(left.work, right.work) < THREADED_WORK:
        solve_tables(left.flat, right.flat, w, constants, *limits, *swept)
    else:
        return None
    return swept


@kernel
def solve_tables(
    left: Batch,
    right: Batch,
    w: Floats,
    constants: Floats,
    tol: float,
    limit: int,
    by_edge: Floats,
    summaries: Floats,
) -> None:
    """As `solve_stack`, from a cold start, for any cardinality nodes that have been presolved."""
    budget, state = Budget(tol, limit, NEWTON_COST), np.empty((4, w.shape[1]))
    for k in range(len(w)):
        own, u, out, run = w[k], w[k].copy(), by_edge[k], compiled_first_run(budget)
        early = ratio_sweeps(left, right, own, u, min(2 * RUN, limit - 1), run.goal, state)
        run = SweepRun(min(RUN, limit - early), run.damping, run.goal, early, run.distance)
        while run.length:
            count, log_p, log_q = sweep_cardinalities(
                left, right, own, u, run.length, run.damping, run.goal, state
            )
            responses = state[0], state[1], log_p, state[2], state[3], log_q
            bracket = assess(own, *responses, constants[k], out[0], u[:0])
            run = _record(summaries[k], bracket, len(u), budget, run, count)
        for e in range(len(u)):
            out[1, e], out[2, e] = state[0, e] - own[e] / 2, state[2, e] - own[e] / 2


@kernel
def _record(
    summary: Floats,
    bracket: tuple[float, ...],
    edges: int,
    budget: Budget,
    last: SweepRun,
    count: int,
) -> SweepRun:
    """Fill in a model's summary after a run, and return the next run."""
    lower, upper, _, disagreement, noise = bracket
    distance = distance_to_goal(lower, upper, disagreement, noise, edges, budget.tol)
    for place, number in enumerate(bracket):
        summary[place] = number
    summary[DISTANCE], summary[SWEEPS] = distance, last.sweeps + count
    return compiled_next_run(budget, last, count, distance)


@kernel
def solve_stack(
    starts: Ints,
    columns: Ints,
    empty_rows: Floats,
    empty_columns: Floats,
    w: Floats,
    constants: Floats,
    is_warm: bool,
    tol: float,
    limit: int,
    by_edge: Floats,
    summaries: Floats,
) -> None:
    """Sweep each matching model k until its bracket closes or stalls, at most `limit` times.

    The models share their edges, but a weight may be 0, and no presolve is needed. If edges are
    fixed, or a model is infeasible, its bracket may simply stay open.

    Its log-weights are `w[k]`, and those of its nodes' staying empty are `empty_rows[k]` and
    `empty_columns[k]`. `constants[k]` is added to its value. If `is_warm`, no weight is 0, and
    `by_edge[k]` holds the first messages to the left.
    """
    budget = Budget(tol, limit, NEWTON_COST)
    for k in range(len(w)):
        size, own, out = 0, w[k], by_edge[k]
        for e in range(len(own)):
            size += own[e] > -np.inf
        live, kept = np.zeros(0, np.int64), (starts, columns, own, out)
        is_sparse = size < len(own) / 4  # Otherwise the zeros cost less than skipping them.
        if is_sparse:
            live, own_starts, own_columns = _live_edges(starts, columns, own, size)
            kept = own_starts, own_columns, np.empty(size), np.empty((3, size))
            for place in range(size):
                kept[2][place] = own[live[place]]
        empty = empty_rows[k % len(empty_rows)], empty_columns[k % len(empty_columns)]
        _solve_one(*kept, *empty, constants[k], is_warm, budget, summaries[k])
        if is_sparse:
            out[0], out[1], out[2] = 0.0, -np.inf, -np.inf
            for place in range(size):
                for row in range(3):
                    out[row, live[place]] = kept[3][row, place]


@kernel
def _live_edges(starts: Ints, columns: Ints, w: Floats, size: int) -> tuple[Ints, Ints, Ints]:
    """The edges whose weights are not 0, with their own `starts` and `columns`."""
    live, live_columns = np.empty(size, np.int64), np.empty(size, np.int64)
    live_starts, count = np.zeros(len(starts), np.int64), 0
    for row in range(len(starts) - 1):
        for e in range(starts[row], starts[row + 1]):
            if w[e] > -np.inf:
                live[count] = e
                live_columns[count] = columns[e] if len(columns) else e - starts[row]
                count += 1
        live_starts[row + 1] = count
    return live, live_starts, live_columns


@kernel
def _solve_one(
    starts: Ints,
    columns: Ints,
    w: Floats,
    out: Floats,
    empty_rows: Floats,
    empty_columns: Floats,
    constant: float,
    is_warm: bool,
    budget: Budget,
    summary: Floats,
) -> None:
    theta, next_m, m, n = np.empty(len(w)), out[0], out[1], out[2]
    rows, cols = np.empty((3, len(empty_rows))), np.empty((3, len(empty_columns)))
    exponentiate(starts, empty_rows, empty_columns, w, theta, rows, cols)
    summary[DISTANCE], is_near = np.inf, is_warm
    if not (is_warm or len(columns)) and len(empty_columns) >= _MANY_COLUMNS:
        is_near = scale(theta, m, rows, cols)
    elif not is_warm:
        m[:] = 1.0
    elif not from_logs(m, w, 0.5):
        return
    run, scales = compiled_first_run(budget), 0.0
    if is_near:  # The start may be the answer already.
        run = SweepRun(1, run.damping, run.goal, run.sweeps, run.distance)
    for row in range(len(empty_rows)):
        scales = max(scales, abs(rows[2, row]))
    while run.length:
        count = 0  # Rows of huge constants must be recentred, whatever the sweeps would find.
        if scales * TERM_ERROR < AGREEMENT:
            count = run_sweeps(starts, columns, theta, m, n, next_m, rows, cols, *run[:3])
        if count <= 0:
            summary[DISTANCE] = np.inf
            to_logs(m, w, 0.5)
            return
        bracket = _assess(theta, m, n, next_m, rows, cols, constant)
        run = _record(summary, bracket, len(w), budget, run, count)
        if run.length:
            relax(m, next_m, run.damping)
    summary[IS_CAPPED] = _finish(theta, w, m, n, next_m) > 0.5 / LEAST_ODDS
    for row in range(len(empty_rows)):
        shift = rows[2, row]
        for e in range(starts[row], starts[row + 1]):
            n[np.uint64(e)] -= shift


@finite_kernel
def _assess(
    theta: Floats, m: Floats, n: Floats, next_m: Floats, rows: Floats, cols: Floats, constant: float
) -> tuple[float, float, float, float, float]:
    """As `assess`, where the left and right odds are θ m n and θ n next_m."""
    value, size = 0.0, abs(constant) + len(m) / 4
    for row in range(rows.shape[1]):
        log_p = log(rows[1, row])
        value, size = value + log_p + rows[2, row], size + abs(log_p) + abs(rows[2, row])
    for column in range(cols.shape[1]):
        log_q = log(cols[1, column] + cols[2, column])
        value, size = value + log_q, size + abs(log_q)
    edge_terms, excess, penalty, worst, floor = 0.0, 0.0, 0.0, 0, len(m) ** -0.5
    for e in range(len(m)):
        left, right = theta[e] * n[e] * m[e], theta[e] * n[e] * next_m[e]
        residual = abs(left - right) / ((1 + left) * (1 + right))
        edge_terms += log(1 + left)
        excess += residual if right > left else residual * left
        penalty += residual * (1 + abs(bits(next_m[e]) - bits(m[e])) * ORDINAL_UNIT)
        worst = max(worst, bits(residual * (1 + left) / (left + floor * (1 + left))))
    value, noise = value - edge_terms + constant, TERM_ERROR * (size + edge_terms)
    return value - penalty - noise, value + excess + noise, -value, from_ordinal(worst), noise


@finite_kernel
def _finish(theta: Floats, w: Floats, m: Floats, n: Floats, marginals: Floats) -> float:
    """Fill in the marginals, take the logs of the messages, and return the highest odds."""
    highest = 0
    for e in range(len(m)):
        odds = theta[e] * n[e] * m[e]
        marginals[e], highest = odds / (1 + odds), max(highest, bits(odds))
        m[e], n[e] = log(m[e]) + w[e] / 2, log(n[e]) + w[e] / 2
    return from_ordinal(highest)
