"""Newton's method for a matching model, on the beliefs and the prices together.

We minimise F - μ Σ log β by Mehrotra's predictor and corrector, with multipliers y = μ / β. Under
the barrier, vertices, ties and weights of any range all look alike. Each part has its own μ, takes
its own steps, and drops out when it is done. Only the edges that matter at the prices take part.
"""

import numpy as np
from scipy.special import expit

from betheopt.foundations.arrays import Floats, Ints, Mask, owners
from betheopt.foundations.clock import seconds_left
from betheopt.foundations.kernels import kernel
from betheopt.foundations.simd import log
from betheopt.stable.messages.certificate import AT_REST, Point
from betheopt.stable.messages.matchings.hessian import (
    HessianFactor,
    MatchingPattern,
    arrange,
    column_bounds,
    empty_factor,
    entry_bounds,
    factorise,
    gather,
    is_affordable,
    respond,
)
from betheopt.stable.presolve.core import StableCore

_STEPS_BETWEEN_CHECKS = 4
_LAST_BARRIER = 1e-14
_LAST_STEPS = 30  # the most that a part may take once its barrier has come down
_TO_BOUNDARY = 0.99
_DEPTH = 20.0  # An edge this far below its row's best has a belief below `AGREEMENT`.
_REACH = 45.0  # It leaves the prices room to move.
_NEARLY_ALL = 0.9  # of the edges. The rest cost less than the risk of starting again.


def minimise(point: Point, limit: int) -> tuple[Floats, int]:
    """The left fields at the minimum of F, from any point, and the number of steps taken.

    The working set holds the edges that score within some reach of the best in their row or their
    column. If the prices move so far that another edge matters, we go on from there with more.
    No step is taken if the linear systems would be too large.
    """
    core = point.core
    if len(core.right.ranks) > len(core.left.ranks):  # The linear systems are over the columns.
        transposed = core._replace(left=core.right, right=core.left)
        v, count = minimise(Point(transposed, point.right, point.left), limit)
        return core.log_weights + core.right.messages(v)[0], count
    inside, reach, count = np.zeros(core.left.size, dtype=bool), _REACH, 0
    while True:
        depths = _depths(core, point.right.log_p - 1)
        depths -= core.right.reduce(np.minimum, depths)[core.right.owner]
        inside |= depths < reach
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
        if path.is_done:
            point, reach = Point.across(core, path.fields()), 1.5 * reach
        else:  # The set may hold no configuration, and then its prices mean nothing.
            reach = max(3 * reach, 2 * depths[~inside].min())
            inside |= np.mean(depths < reach) > _NEARLY_ALL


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
        mu = np.maximum(reach * errors, _LAST_BARRIER)[parts]
        beta += mu / (costs + 10 * mu)
        self.beta = beta / np.add.reduceat(beta, firsts)[rows]
        self.y = mu / self.beta
        self.moves = errors * np.bincount(parts) > AT_REST
        self.steps_left = _LAST_STEPS * self.moves

    @property
    def is_done(self) -> bool:
        return not self.steps_left.any()

    def advance(self) -> None:
        state = self.beta, self.y, self.prices, self.steps_left
        _step(self.pattern, self.factor, self.w, *state)

    def overlooks(self, outside: Mask) -> bool:
        """Whether one of some edges matters at the end, or leads its row on the way there."""
        if not outside.any():
            return False
        depths = _depths(self.start.core, self._by_column(self.prices[:-1]))
        return not depths.min(where=outside, initial=np.inf) > _DEPTH * self.is_done

    def fields(self) -> Floats:
        """Each column sends each of its edges the message 1 / ((1 - β) exp(1 + price))."""
        core, pattern = self.start.core, self.pattern
        u = core.log_weights - self._by_column(self.prices[:-1] + 1)[core.right.owner]
        is_edge = pattern.sources < len(self.edges)
        complements = _complements(pattern.starts, self.beta)[is_edge]
        u[self.edges[pattern.sources[is_edge]]] -= np.log(complements + _LAST_BARRIER**3)
        rests = ~self._by_column(np.repeat(self.moves, np.diff(pattern.part_columns)))
        if rests.any():
            np.copyto(u, self.start.left.fields, where=rests[core.right.owner])
        return u

    def _by_column(self, values: Floats) -> Floats:
        return values[np.argsort(self.pattern.order)]


def _depths(core: StableCore, prices: Floats) -> Floats:
    """How far each edge scores below its row's best."""
    scores, rows = core.log_weights - prices[core.right.owner], core.left
    return np.maximum(rows.reduce(np.maximum, scores), rows.log_empty)[rows.owner] - scores


@kernel
def _step(
    pattern: MatchingPattern,
    factor: HessianFactor,
    w: Floats,
    beta: Floats,
    y: Floats,
    prices: Floats,
    steps_left: Ints,
) -> None:
    """Take one step in each part that has steps left. A part that is done gives up the rest."""
    gradient, force, step, y_step = np.empty((4, len(beta)))
    excess, price_step = np.zeros((2, len(prices)))
    for part in range(len(steps_left)):
        if steps_left[part] == 0:
            continue
        if _residuals(pattern, part, w, beta, prices, gradient, excess) <= AT_REST:
            steps_left[part] = 0
            continue
        factorise(pattern, part, beta, y, factor)
        entries, mu = range(*entry_bounds(pattern, part)), 0.0
        for e in entries:
            mu += beta[e] * y[e] / len(entries)
            step[e] = y_step[e] = 0.0
        is_last = mu < 2 * _LAST_BARRIER
        steps_left[part] -= is_last
        target, length = _LAST_BARRIER, 1.0
        for is_corrector in range(int(is_last), 2):
            for e in entries:
                y_step[e] = max(target - length * step[e] * y_step[e], target / 10) / beta[e]
                force[e] = y_step[e] - gradient[e]
            respond(pattern, part, factor, force, excess, step, price_step, 1 + is_corrector)
            fall = _TO_BOUNDARY
            for e in entries:
                y_step[e] -= y[e] * (1 + step[e] / beta[e])
                fall = max(fall, -step[e] / beta[e], -y_step[e] / y[e])
            length, predicted = _TO_BOUNDARY / fall, 0.0
            for e in entries:
                predicted += (beta[e] + length * step[e]) * (y[e] + length * y_step[e])
            target = max(mu * min(predicted / len(entries) / mu, 1.0) ** 3, _LAST_BARRIER)
        for e in entries:
            beta[e] += length * step[e]
            y[e] += length * y_step[e]
        for column in range(*column_bounds(pattern, part)):
            prices[column] += length * price_step[column]


@kernel
def _residuals(
    pattern: MatchingPattern,
    part: int,
    w: Floats,
    beta: Floats,
    prices: Floats,
    gradient: Floats,
    excess: Floats,
) -> float:
    """Fill in the priced gradient of F, less its leader's, and each column's sum less 1.

    Returns the largest term that these would add to the certified gap.
    """
    starts, columns, ground = pattern.starts, pattern.columns, len(prices) - 1
    rows = range(pattern.part_rows[part], pattern.part_rows[part + 1])
    for column in range(*column_bounds(pattern, part)):
        excess[column] = -1.0
    # Whole numbers are added first, so that the small terms keep their digits at a vertex.
    for row in rows:
        excess[columns[_leader(starts, row, beta)[0]]] += 1.0
    error = 0.0
    for row in rows:
        entries, (leader, rest) = range(starts[row], starts[row + 1]), _leader(starts, row, beta)
        for e in entries:
            complement = max(rest, 1e-300) if e == leader else 1 - beta[e]
            entropic = log(beta[e]) if columns[e] == ground else log(beta[e] * complement) + 1
            gradient[e] = entropic - w[e] + prices[columns[e]]
            excess[columns[e]] += -rest if e == leader else beta[e]
    for row in rows:
        entries, (leader, rest) = range(starts[row], starts[row + 1]), _leader(starts, row, beta)
        level, slope, column = gradient[leader], 0.0, columns[leader]
        noise = 1e-15 * (abs(w[leader]) + abs(prices[column]) + abs(level))
        for e in entries:
            gradient[e] -= level
            slope += beta[e] * gradient[e]
            error = max(error, beta[e] * (gradient[e] - noise), -gradient[e] - noise)
        if column != ground:
            error = max(error, (excess[column] - slope) / max(rest, 1e-300) - noise)
    for column in range(*column_bounds(pattern, part)):
        error = max(error, abs(excess[column]))
    return error


@kernel
def _leader(starts: Ints, row: int, beta: Floats) -> tuple[int, float]:
    """A row's largest entry, and the sum of the others."""
    leader, rest = starts[row], 0.0
    for e in range(starts[row] + 1, starts[row + 1]):
        rest += min(beta[e], beta[leader])
        leader = e if beta[e] > beta[leader] else leader
    return leader, rest


@kernel
def _complements(starts: Ints, beta: Floats) -> Floats:
    """1 - β, to full relative accuracy."""
    values = 1 - beta
    for row in range(len(starts) - 1):
        leader, rest = _leader(starts, row, beta)
        values[leader] = rest
    return values
