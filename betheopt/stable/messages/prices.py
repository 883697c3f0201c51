"""The Lagrangian bound on log Z_B, where every node chooses one edge or at most one.

Put a price on each right node's margin. Each left node, or row, then scores its edges by
s = w - price and maximises <s, p> - Σ [p log p - (1 - p) log(1 - p)] over its own simplex. The
rows' maxima and the prices add up to an upper bound, whose error is of second order in the prices.

Let the row's best edge, its leader, have the belief t, and let r = exp(s - s_leader). If the other
ratios r add up to at most 1, then t = 1. Otherwise p (1 - p) = r t (1 - t) on every edge, and t is
the root that makes the beliefs add up to 1. Staying empty has the belief r t (1 - t), where its
score is 1 + log_empty.
"""

import numpy as np

from betheopt.foundations.arrays import Floats, Ints
from betheopt.foundations.kernels import finite_kernel, inline_kernel
from betheopt.foundations.simd import argmax, exp, log
from betheopt.stable.messages.certificate import TERM_ERROR
from betheopt.stable.presolve.core import StableCore
from betheopt.stable.presolve.negligible import DEPTH

_SURELY_EMPTY = 100.0  # A row whose empty score leads by more is empty, to far below round-off.
_ROOT_STEPS = 50


def lagrangian_bound(core: StableCore, prices: Floats) -> float:
    """The bound for any finite prices, one for each right node, in time linear in the edges.

    The price of an at-most-one node is the multiplier of Σ β + P(empty) = 1.
    """
    left, right = core.left, core.right
    values = _row_maxima(
        left.edges, left.starts, left.log_empty, right.owner, core.log_weights, prices
    )
    # An empty column earns the maximum of p (log_empty - price - log p) over p <= 1.
    surplus = right.log_empty - prices
    columns = np.where(surplus > 1, right.log_empty, prices + np.exp(np.minimum(surplus - 1, 0)))
    size = np.abs(values).sum() + np.abs(prices).sum() + np.abs(columns).sum() + left.size
    upper = values.sum() + columns.sum() + core.log_constant
    return float(upper + TERM_ERROR * (size + abs(core.log_constant)))


@finite_kernel
def _row_maxima(
    edges: Ints, starts: Ints, log_empty: Floats, columns: Ints, w: Floats, prices: Floats
) -> Floats:
    values, ratios = np.empty(len(log_empty)), np.empty(len(edges))
    for row in range(len(values)):
        own = edges[starts[row] : starts[row + 1]]
        r = ratios[: len(own)]
        for k in range(len(own)):
            e = np.uint64(own[k])
            r[k] = w[e] - prices[np.uint64(columns[e])]
        leader, top = argmax(r, len(r))
        r[leader], count = r[0], 1
        for k in range(1, len(own)):
            if r[k] - top > -DEPTH:  # Any other edge adds less than its allowance for round-off.
                r[count], count = r[k], count + 1
        r = r[:count]
        for k in range(count):
            r[k] = exp(r[k] - top)
        r[0] = 0.0
        second, runner_up = argmax(r, len(r))
        r[second] = 0.0
        excess = max(log_empty[row] + 1 - top - _SURELY_EMPTY, 0.0)
        empty = exp(min(log_empty[row] + 1 - top, _SURELY_EMPTY))
        t = _leading_belief(r, runner_up, empty)
        r[second], value = runner_up, top + excess - np.log(t) - empty * t * (1 - t)
        for k in range(count):
            value += log(_complement(r[k], t))
        values[row] = value
    return values


@inline_kernel
def _complement(ratio: float, t: float) -> float:
    """1 - p, for the smaller root of p (1 - p) = ratio t (1 - t)."""
    return (1 + np.sqrt((1 - 2 * t) ** 2 + 4 * (1 - ratio) * t * (1 - t))) / 2


@finite_kernel
def _leading_belief(ratios: Floats, runner_up: float, empty: float) -> float:
    """t, where `ratios` leaves out the leader and the runner-up.

    Two edges alone would make the objective linear, so we eliminate the runner-up exactly: with
    S = Σ p / (t (1 - t)) over the others, (1 - t S)(1 + (1 - t) S) = runner_up. S depends only
    mildly on t, and Newton's method needs a few steps.
    """
    total = empty
    for k in range(len(ratios)):
        total += ratios[k]
    if total <= 1 - runner_up:
        return 1.0 if runner_up < 1 else 0.5
    t, slope = 0.0, 0.0
    for _ in range(_ROOT_STEPS):
        root = np.sqrt(total * total + 4 * runner_up)
        target = 2 * (1 - runner_up + total) / (total * (2 + total + root))
        pull = (1 - runner_up) / (1 - runner_up + total) + total * (1 + total / root) / (
            2 + total + root
        )
        step = (target - t) / max(1 + slope * pull * target / total, 0.25)
        t = min(t + step, 1.0)
        if abs(step) <= 1e-9 * t:  # The next step would be below round-off.
            break
        total, slope = empty, 0.0
        for k in range(len(ratios)):
            complement = _complement(ratios[k], t)
            share = ratios[k] / complement
            total += share
            slope += share * share * (1 - 2 * t) / max(2 * complement - 1, TERM_ERROR)
    return t
