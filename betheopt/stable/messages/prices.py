"""The Lagrangian bound on log Z_B, where every node chooses one edge or at most one.

Put a price on each right node's margin. Each left node, or row, then scores its edges by
s = w - price and maximises <s, p> - Σ [p log p - (1 - p) log(1 - p)] over its own simplex. The
rows' maxima and the prices add up to an upper bound, whose error is of second order in the prices.

Let the row's best edge, its leader, have the belief t, and let r = exp(s - s_leader). If the other
ratios r add up to at most 1, then t = 1. Otherwise p (1 - p) = r t (1 - t) on every edge, and t is
the root that makes the beliefs add up to 1. Staying empty has the belief r t (1 - t), where its
score is 1 + log_empty.
"""

from typing import NamedTuple

import numpy as np

from betheopt.foundations.arrays import Floats, Ints
from betheopt.foundations.kernels import finite_kernel, inline_kernel
from betheopt.foundations.simd import argmax, exp, log
from betheopt.stable.messages.certificate import TERM_ERROR
from betheopt.stable.nodes.side import Side
from betheopt.stable.presolve.core import StableCore

_SURELY_EMPTY = 100.0  # A row whose empty score leads by more is empty, to far below round-off.
_ROOT_STEPS = 50


class PricedRows(NamedTuple):
    """The rows' best beliefs at some prices, and the bound that they give.

    Attributes:
        upper: An upper bound on log Z_B, with an allowance for round-off.
        leaders: Each row's edge of the highest score.
        rest: 1 - t for each row. It is 0 where the row's maximum is a vertex.
        log_shares: log(p / rest) for each edge, and log t at a leader. It stays finite at a vertex,
            where it still says which edges would be the first to enter.
        rows: The left side.
    """

    upper: float
    leaders: Ints
    rest: Floats
    log_shares: Floats
    rows: Side

    @property
    def log_beliefs(self) -> Floats:
        """log p on every edge, however small p is; -inf beside a vertex."""
        with np.errstate(divide="ignore"):
            logs = np.log(self.rest)[self.rows.owner]
        logs[self.leaders] = 0.0
        logs += self.log_shares
        return logs

    @property
    def beliefs(self) -> Floats:
        """p on every edge. It meets the rows' margins, and the columns' only at the best prices."""
        return np.exp(self.log_beliefs)


def lagrangian_bound(core: StableCore, prices: Floats) -> PricedRows:
    """The bound for any finite prices, one for each right node, in time linear in the edges.

    The price of an at-most-one node is the multiplier of Σ β + P(empty) = 1.
    """
    left, right = core.left, core.right
    leaders, log_shares = np.empty(len(left.ranks), np.int64), np.empty(left.size)
    rest, values = np.empty((2, len(leaders)))
    structure = left.edges, left.starts, left.log_empty, right.owner
    _maximise_rows(*structure, core.log_weights, prices, leaders, rest, log_shares, values)
    # An empty column earns the maximum of p (log_empty - price - log p) over p <= 1.
    surplus = right.log_empty - prices
    columns = np.where(surplus > 1, right.log_empty, prices + np.exp(np.minimum(surplus - 1, 0)))
    size = np.abs(values).sum() + np.abs(prices).sum() + np.abs(columns).sum() + left.size
    upper = values.sum() + columns.sum() + core.log_constant
    noise = TERM_ERROR * (size + abs(core.log_constant))
    return PricedRows(float(upper + noise), leaders, rest, log_shares, left)


@finite_kernel
def _maximise_rows(
    edges: Ints,
    starts: Ints,
    log_empty: Floats,
    columns: Ints,
    w: Floats,
    prices: Floats,
    leaders: Ints,
    rest: Floats,
    log_shares: Floats,
    values: Floats,
) -> None:
    widest = 0
    for row in range(len(leaders)):
        widest = max(widest, starts[row + 1] - starts[row])
    scores, ratios = np.empty(widest), np.empty(widest)
    for row in range(len(leaders)):
        own = edges[starts[row] : starts[row + 1]]
        s, r = scores[: len(own)], ratios[: len(own)]
        for k in range(len(own)):
            e = np.uint64(own[k])
            s[k] = w[e] - prices[np.uint64(columns[e])]
        leader, top = argmax(s, len(s))
        for k in range(len(own)):
            r[k] = exp(s[k] - top)
        r[leader] = 0.0
        second, runner_up = argmax(r, len(r))
        r[second] = 0.0
        excess = max(log_empty[row] + 1 - top - _SURELY_EMPTY, 0.0)
        empty = exp(min(log_empty[row] + 1 - top, _SURELY_EMPTY))
        t = _leading_belief(r, runner_up, empty)
        q, log_t = 1 - t, np.log(t) - excess
        r[second] = runner_up
        value = top - log_t - empty * t * q
        for k in range(len(own)):
            log_complement = log(_complement(r[k], t))
            value += log_complement
            s[k] += log_t - top - log_complement
        s[leader] = log_t
        for k in range(len(own)):
            log_shares[np.uint64(own[k])] = s[k]
        leaders[row], rest[row], values[row] = own[leader], q, value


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
