"""Newton's method for a matching model, on the edges that matter at the present prices."""

import numpy as np
from scipy.special import expit

from betheopt.foundations.arrays import Floats, Ints, Mask, owners
from betheopt.foundations.clock import seconds_left
from betheopt.foundations.kernels import kernel
from betheopt.foundations.settings import Settings
from betheopt.stable.messages.certificate import Point
from betheopt.stable.messages.matchings import barrier
from betheopt.stable.messages.matchings.hessian import empty_factor
from betheopt.stable.messages.matchings.pattern import (
    MatchingPattern,
    arrange,
    gather,
    is_affordable,
)
from betheopt.stable.presolve.core import StableCore

_NEGLIGIBLE = 30.0  # An edge that scores this far below its row's best changes no digit.
_STEPS_BETWEEN_CHECKS = 4
_LEAST_DISAGREEMENT = 1e-12  # A part whose sides agree this well is left alone.


def minimise(point: Point, settings: Settings, limit: int) -> tuple[Floats, int]:
    """The left fields at the minimum of F, from any point, and the number of steps taken.

    The working set holds the edges that score within some reach of the best in their row or their
    column. If the prices move so far that another edge matters, we start again with a longer reach.
    No step is taken if the linear systems would be too large.
    """
    core = point.core
    if len(core.right.ranks) > len(core.left.ranks):  # The linear systems are over the columns.
        transposed = core._replace(left=core.right, right=core.left)
        v, count = minimise(Point(transposed, point.right, point.left), settings, limit)
        return core.log_weights + core.right.messages(v)[0], count
    depths = _depths(core, point.right.log_p - 1, by_column=True)
    reach, count = 2 * _NEGLIGIBLE, 0
    while True:
        inside = depths < reach
        edges = core.left.edges[inside[core.left.edges]]
        ends = core.left.owner[edges], core.right.owner[edges]
        pattern = arrange(*ends, core.left.optional, core.right.optional)
        if not is_affordable(pattern):
            return point.left.fields, count
        path = _Path(point, pattern, edges, reach)
        while not (path.is_done or count == limit or seconds_left() <= 0):
            path.advance()
            count += 1
            if (path.is_done or count % _STEPS_BETWEEN_CHECKS == 0) and path.overlooks(~inside):
                break
        else:
            return path.fields(), count
        reach = max(3 * reach, 2 * depths[~inside].min())


class _Path:
    """The state of the barrier method on a working set."""

    def __init__(self, start: Point, pattern: MatchingPattern, edges: Ints, reach: float) -> None:
        core, left, right = start.core, start.core.left, start.core.right
        self.start, self.pattern, self.edges = start, pattern, edges
        self.factor = empty_factor(pattern)
        empty = right.log_empty[right.optional], left.log_empty[left.optional]
        self.w = gather(pattern, core.log_weights[edges], *empty, np.zeros(len(empty[0])))
        self.prices = np.append(start.right.log_p[pattern.order] - 1, 0.0)

        logits, across = (r.fields[edges] + r.messages[edges] for r in (start.left, start.right))
        beliefs = expit(logits)
        empty_columns = np.exp(empty[0] - start.right.log_p[right.optional])
        empty_rows = np.exp(empty[1] - start.left.log_p[left.optional])
        beta = gather(pattern, beliefs, empty_columns, empty_rows, 1 - empty_columns)
        # A belief that is leaving 1 has far to go, however well the sides agree.
        errors = np.abs(beliefs - expit(across)) + beliefs * np.clip(logits - across, 0, 1)
        errors = np.append(errors, 0.0)[np.minimum(pattern.sources, len(edges))]

        # The first barrier must be able to carry each part's error over the reach of the prices.
        firsts, rows = pattern.starts[:-1], owners(pattern.starts)
        parts, scores = (
            owners(pattern.starts[pattern.part_rows]),
            self.w - self.prices[pattern.columns],
        )
        costs = 1 + np.maximum.reduceat(scores, firsts)[rows] - scores
        errors = np.bincount(parts, errors) / np.bincount(parts, 1 / costs)
        mu = np.maximum(reach * errors, barrier.LAST_BARRIER)[parts]
        beta += mu / (costs + 10 * mu)
        self.beta = beta / np.add.reduceat(beta, firsts)[rows]
        self.y = mu / self.beta
        self.moves = errors * np.bincount(parts) > _LEAST_DISAGREEMENT
        self.steps_left = barrier.LAST_STEPS * self.moves

    @property
    def is_done(self) -> bool:
        return not self.steps_left.any()

    def advance(self) -> None:
        state = self.beta, self.y, self.prices, self.steps_left
        barrier.advance(self.pattern, self.factor, self.w, *state)

    def overlooks(self, outside: Mask) -> bool:
        """Whether one of some edges matters at the end, or leads its row on the way there."""
        if not outside.any():
            return False
        depths = _depths(self.start.core, self._by_column(self.prices[:-1]), by_column=False)
        return not depths.min(where=outside, initial=np.inf) > _NEGLIGIBLE * self.is_done

    def fields(self) -> Floats:
        """Each column sends each of its edges the message 1 / ((1 - β) exp(1 + price))."""
        core, pattern = self.start.core, self.pattern
        u = core.log_weights - self._by_column(self.prices[:-1] + 1)[core.right.owner]
        is_edge = pattern.sources < len(self.edges)
        complements = barrier.complements(pattern.starts, self.beta)[is_edge]
        u[self.edges[pattern.sources[is_edge]]] -= np.log(complements + barrier.LAST_BARRIER**3)
        rests = ~self._by_column(np.repeat(self.moves, np.diff(pattern.part_columns)))
        if rests.any():
            np.copyto(u, self.start.left.fields, where=rests[core.right.owner])
        return u

    def _by_column(self, values: Floats) -> Floats:
        return values[np.argsort(self.pattern.order)]


def _depths(core: StableCore, prices: Floats, by_column: bool) -> Floats:
    """How far each edge scores below its row's best; `by_column`, less its column's least such."""
    rows, columns = core.left.owner, core.right.owner
    return _below_best(rows, columns, core.left.log_empty, core.log_weights, prices, by_column)


@kernel
def _below_best(
    rows: Ints, columns: Ints, log_empty: Floats, w: Floats, prices: Floats, by_column: bool
) -> Floats:
    depths, best, least = np.empty(len(w)), log_empty.copy(), np.full(len(prices), np.inf)
    for e in range(len(w)):
        depths[e] = w[e] - prices[np.uint64(columns[e])]
        if depths[e] > best[np.uint64(rows[e])]:
            best[rows[e]] = depths[e]
    for e in range(len(w)):
        depths[e] = best[np.uint64(rows[e])] - depths[e]
        if depths[e] < least[np.uint64(columns[e])]:
            least[columns[e]] = depths[e]
    for e in range(len(w) if by_column else 0):
        depths[e] -= least[np.uint64(columns[e])]
    return depths
