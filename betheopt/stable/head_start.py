"""A fast path for permanents and matchings: the first sweeps, on ratios in place of their logs.

A rank-one node sends 1 / (its total - x), which needs no exp or log. That can overflow or cancel,
so these sweeps stop at the first sign of either, and only ever give the exact ones their start.
"""

import numpy as np

from betheopt.arrays import Floats, Ints
from betheopt.kernels import finite_kernel
from betheopt.simd import exp, from_ordinal, log, ordinal
from betheopt.stable.certificate import Core

_WIDEST_LOG = 100.0
_LEAST_REMAINDER = 1e-5  # of a node's total, once one term is taken away


def head_start(core: Core, u: Floats, limit: int, goal: float, scratch: Floats) -> int:
    """Advance `u` by undamped sweeps, if the model allows it. Returns how many were run."""
    left, right = core.left, core.right
    if not (left.is_rank_one and right.is_rank_one and left.is_in_order):
        return 0
    columns = right.owner[:0] if core.is_dense else right.owner
    empties = left.log_empty, right.log_empty
    return _sweep_ratios(left.starts, columns, *empties, core.log_weights, u, limit, goal, scratch)


@finite_kernel
def _sweep_ratios(
    starts: Ints,
    columns: Ints,
    left_log_empty: Floats,
    right_log_empty: Floats,
    w: Floats,
    u: Floats,
    limit: int,
    goal: float,
    scratch: Floats,
) -> int:
    """With no `columns` the matrix is dense, and the column sums vectorise."""
    too_wide = 0
    for logs in (w, u, left_log_empty, right_log_empty):
        for k in range(len(logs)):
            too_wide += (abs(logs[k]) > _WIDEST_LOG) & (logs[k] > -np.inf)
    if too_wide:
        return 0
    weights, x, y = scratch[0], scratch[1], scratch[2]
    for e in range(len(w)):
        weights[e] = exp(w[e])
    for e in range(len(w)):
        x[e] = exp(u[e])
    totals, count, change = np.empty(len(right_log_empty)), 0, 0.0
    while count < limit:
        for column in range(len(totals)):
            totals[column] = exp(right_log_empty[column])
        if not _from_rows(starts, columns, left_log_empty, weights, x, y, totals):
            break
        last_change, change = change, _from_columns(columns, totals, weights, x, y)
        count += 1
        if change * change <= goal / 10 * max(last_change, goal):  # The next will meet the goal.
            break
    for e in range(len(w)):
        u[e] = log(x[e])
    return count


@finite_kernel
def _from_rows(
    starts: Ints,
    columns: Ints,
    log_empty: Floats,
    weights: Floats,
    x: Floats,
    y: Floats,
    totals: Floats,
) -> bool:
    """Fill in y, and add it to the columns' totals. False if a subtraction would cancel."""
    for row in range(len(log_empty)):
        own = slice(starts[row], starts[row + 1])
        incoming, outgoing, own_weights = x[own], y[own], weights[own]
        total, largest = exp(log_empty[row]), 0
        for k in range(len(incoming)):
            total, largest = total + incoming[k], max(largest, ordinal(incoming[k]))
        if total - from_ordinal(largest) < _LEAST_REMAINDER * total:
            return False
        for k in range(len(incoming)):
            outgoing[k] = own_weights[k] / (total - incoming[k])
        for k in range(0 if len(columns) else len(totals)):
            totals[k] += outgoing[k]
    for e in range(len(columns)):
        totals[np.uint64(columns[e])] += y[e]
    return True


@finite_kernel
def _from_columns(columns: Ints, totals: Floats, weights: Floats, x: Floats, y: Floats) -> float:
    """Update x, and return its largest relative change."""
    for first in range(0, 0 if len(columns) else len(y), len(totals)):
        incoming = y[first : first + len(totals)]
        for k in range(len(totals)):
            incoming[k] = max(totals[k] - incoming[k], 1e-16 * totals[k])
    for e in range(len(columns)):
        total = totals[np.uint64(columns[e])]
        y[e] = max(total - y[e], 1e-16 * total)
    change = 0
    for e in range(len(x)):
        updated = weights[e] / y[e]
        change, x[e] = max(change, ordinal(abs(updated / x[e] - 1))), updated
    return from_ordinal(change)
