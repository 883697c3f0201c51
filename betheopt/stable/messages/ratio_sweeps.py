"""A fast path for cardinality nodes of low rank: the first sweeps, on ratios in place of logs.

Without edge i, e_k is e_k(x) - x_i e_{k-1}(x without i), with no exp or log. That can overflow
or cancel, so these sweeps stop at the first sign of either, and only give the exact ones a start.
"""

import numpy as np

from betheopt.foundations.arrays import Floats
from betheopt.foundations.kernels import finite_kernel
from betheopt.foundations.simd import exp, from_ordinal, log, ordinal
from betheopt.stable.nodes.side import Batch

_WIDEST_LOG = 30.0
_HIGHEST_RANK = 6
_LEAST_REMAINDER = 1e-5  # of a node's total, once one term is taken away


@finite_kernel
def ratio_sweeps(
    left: Batch, right: Batch, w: Floats, u: Floats, limit: int, goal: float, scratch: Floats
) -> int:
    """Advance `u` by undamped sweeps, if the model allows it. Returns how many were run."""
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
