"""Linear side constraints as prices on the edges, and sweeps that seek those prices.

For multipliers y of the right signs, adding y'(b - Aβ) to the objective only tilts the log-weights.
So the tilted model, with no constraints, bounds the constrained optimum from above. Its fixed point
is that optimum if it meets the constraints, and tightly wherever they have a price.
"""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property
from itertools import chain, islice
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.special import expit, logit

from betheopt.conic.linear import MET, LinearConstraints
from betheopt.foundations.anderson import MEMORY, descend
from betheopt.foundations.arrays import Floats, Ints
from betheopt.foundations.clock import seconds_left
from betheopt.foundations.progress import progress
from betheopt.foundations.sparse import selection
from betheopt.stable.messages.certificate import AGREEMENT, Bracket, Point, Response
from betheopt.stable.messages.fields import narrowed
from betheopt.stable.messages.sweeps import RUN, Budget, first_run, next_run
from betheopt.stable.nodes.side import Side
from betheopt.stable.presolve.core import StableCore

CERTAIN = 36.0  # A bound of 0 or 1 is met to round-off at this logit.
_BLUR = 0.2  # the share of even marginals in a cold start; a tenth of it triples some iterations
_PROGRAMS_COST = 4_000  # in sweeps
_FIRST_RUNS = 3  # After these it is clear which edges are negligible.
_OVERRELAXED = 1.7  # Longer steps in a node's prices than this would oscillate.


class Clash(Exception):
    """The sum of the rows with these `multipliers` fails everywhere in L_E."""

    def __init__(self, multipliers: Floats) -> None:
        self.multipliers = multipliers


class PricedPoint(Point):
    """Fields of a model that is tilted by some rows. Its bracket is on the constrained optimum."""

    def __init__(
        self, core: StableCore, left: Response, right: Response, rows: LinearConstraints, y: Floats
    ) -> None:
        w, constant = core.log_weights - y @ rows.A, core.log_constant + y @ rows.b
        super().__init__(core._replace(log_weights=w, log_constant=constant), left, right)
        self.untilted, self.rows, self.multipliers = core, rows, y

    @cached_property
    def bracket(self) -> Bracket:
        own = super().bracket
        slacks = self.rows.b - self.rows.A @ own.marginals
        return self.charged(own._replace(lower=own.lower - self.multipliers @ slacks))

    def charged(self, bracket: Bracket) -> Bracket:
        """A bracket from the untilted model, whose point pays for any row that it breaks."""
        violations = self.rows.violations(bracket.marginals)
        broken = np.flatnonzero(violations > MET / 100)
        error = self.rows.only(broken).errors(bracket.marginals, 0 * broken).max(initial=0)
        lower = bracket.lower - 2 * np.abs(self.multipliers) @ violations
        return bracket._replace(
            lower=lower, disagreement=max(bracket.disagreement, error * AGREEMENT / MET)
        )


class _EdgeLimits(NamedTuple):
    """Each edge's least and greatest logit, and the rows on that edge alone that say so."""

    limits: Floats
    rows: Ints

    @classmethod
    def of(cls, linear: LinearConstraints) -> Self:
        """Raises `Clash` if some bounds leave no room between 0 and 1."""
        A, single = linear.A, np.flatnonzero(np.diff(linear.A.indptr) == 1)
        edges, signs = A.indices[A.indptr[single]], A.data[A.indptr[single]]
        limits, rows = np.zeros((2, A.shape[1])), np.full((2, A.shape[1]), -1)
        for k, sign in enumerate((-1, 1)):  # sign · β <= limits[k]
            own = linear.equal[single] | (signs * sign > 0)
            bounds, limits[k] = sign * linear.b[single[own]] / signs[own], k
            np.minimum.at(limits[k], edges[own], bounds)
            is_tightest = bounds == limits[k, edges[own]]
            rows[k, edges[own][is_tightest]] = single[own][is_tightest]
        found, is_empty = cls(limits, rows), np.diff(A.indptr) == 0
        if (is_broken := is_empty & (linear.violations(limits[0]) > MET)).any():
            raise Clash(-np.sign(linear.b) * is_broken)
        if (is_crossed := limits.sum(axis=0) < -MET).any():
            lowers, uppers = (found.multipliers(linear, s * is_crossed) for s in (-1.0, 1.0))
            raise Clash(lowers + uppers)
        least, most = logit(np.abs(limits.clip([[-1], [0]], [[0], [1]])))
        return cls(np.array([np.minimum(least, CERTAIN), np.maximum(most, -CERTAIN)]), rows)

    def multipliers(self, linear: LinearConstraints, prices: Floats) -> Floats:
        """Those that put these prices on the edges."""
        y, edges = np.zeros(len(linear.b)), np.flatnonzero(prices)
        rows = self.rows[(prices[edges] > 0).astype(int), edges]
        edges, rows = edges[rows >= 0], rows[rows >= 0]
        y[rows] = prices[edges] / linear.A.data[linear.A.indptr[rows]]
        return y


def priced_sweeps(
    core: StableCore,
    linear: LinearConstraints,
    u: Floats,
    y: Floats,
    tol: float,
    extrapolate: bool = False,
) -> PricedPoint:
    """Where sweeps from the left fields u converge or crawl, if they move the multipliers y too.

    A bound on one marginal costs nothing: its price is whatever keeps that edge's belief within
    it, and follows from the edge's two messages. The other rows take Newton's steps between sweeps.
    A polish may `extrapolate` where they crawl, and a warm start may not.

    Raises:
        Clash: If the prices run off in a direction which proves that no marginals meet the rows.
    """
    patience = min(200 + core.left.size, _PROGRAMS_COST)  # Small programs are all overhead.
    for count, point in enumerate(_runs(core, linear, u, y, tol, patience)):
        if count == _FIRST_RUNS and (narrow := narrowed(point, CERTAIN))[1] is not point.core:
            with suppress(Clash):  # It would prove nothing about the edges that are left out.
                return _resumed(point, *narrow, tol, extrapolate)
    return _extrapolated(point, tol, patience // (3 * RUN)) if extrapolate else point


class _Leap(NamedTuple):
    """One run of sweeps, as `descend` needs it. A term is the left fields and the multipliers."""

    point: PricedPoint
    objective: float
    term: Floats
    next_term: Floats
    importance: Floats


def _extrapolated(start: PricedPoint, tol: float, limit: int) -> PricedPoint:
    """The first point that closes the bracket under Anderson's acceleration, or else the start."""
    core, rows = start.untilted, start.rows

    def leap(term: Floats) -> _Leap:
        u, y = np.split(term.copy(), [core.left.size])
        point = next(_runs(core, rows, u, np.where(rows.equal, y, y.clip(0)), tol, RUN))
        found = np.append(point.left.fields, point.multipliers)
        importance = np.append(expit(-np.abs(point.left.logits)) ** 0.5, 0 * y)
        return _Leap(point, point.bracket.upper, term, found, importance)

    leaps = descend(leap, np.append(start.left.fields, start.multipliers), memory=2 * MEMORY)
    points = chain([start], (each.point for each in islice(leaps, limit)))
    return next((p for p in points if p.bracket.distance(tol) <= 0 or seconds_left() <= 0), start)


def _resumed(
    point: PricedPoint, edges: Any, narrow: StableCore, tol: float, extrapolate: bool
) -> PricedPoint:
    """Sweeps on some edges alone, and then a few on all of them."""
    core, (A, b, equal), y = point.untilted, point.rows, point.multipliers.copy()
    others, own = point.bracket.marginals.copy(), A[:, edges]
    others[edges], kept = 0, np.diff(own.indptr) > 0
    rows, u = LinearConstraints(own, b - A @ others, equal).only(kept), point.left.fields.copy()
    narrow = narrow._replace(log_weights=core.log_weights[edges])
    inner = priced_sweeps(narrow, rows, u[edges], y[kept], tol, extrapolate)
    u[edges], y[kept] = inner.left.fields, inner.multipliers
    w = core.log_weights - y @ A
    u = w + Point.across(core._replace(log_weights=w), u).right.messages
    u[edges] = inner.left.fields
    return deque(_runs(core, point.rows, u, y, tol, _FIRST_RUNS * RUN), 1)[0]


def _runs(
    core: StableCore, linear: LinearConstraints, u: Floats, y: Floats, tol: float, patience: int
) -> Iterator[PricedPoint]:
    """The point after each run of sweeps."""
    bounds, is_joint = _EdgeLimits.of(linear), np.diff(linear.A.indptr) > 1
    from_right, joint, y = u - core.log_weights + y @ linear.A, linear.only(is_joint), y[is_joint]
    nodes = selection(core.left.owner, len(core.left.ranks)) if len(y) else None
    w, budget = core.log_weights - y @ joint.A, Budget(tol / 10, patience, float(patience))
    run = first_run(budget)._replace(distance=-np.log(AGREEMENT))  # as if the sides differed by 1
    last = step = None
    with progress("sum-product", "sweeps") as advance:
        while not last or (run.length and seconds_left() > 0):
            for remaining in reversed(range(run.length)):
                left, is_last = Response.of(core.left, u), not remaining or seconds_left() <= 0
                if nodes is not None and remaining % 2:
                    logits = np.clip(w + left.messages + from_right, *bounds.limits)
                    y, step = joint.moved(y, step, *_independent(logits), nodes)
                    w = core.log_weights - y @ joint.A
                v, from_left = _bounded(core.left, left, from_right, w, bounds.limits, is_last)
                right = Response.of(core.right, v)
                if is_last:
                    break
                fields, from_right = _bounded(core.right, right, from_left, w, bounds.limits, False)
                u = fields + run.damping * (u - fields) if run.damping else fields
                advance()
            multipliers = bounds.multipliers(linear, w + from_left - v)
            multipliers[is_joint] = y
            yield (point := PricedPoint(core, left, right, linear, multipliers))
            distance = min(float(point.bracket.distance(budget.tol)), run.distance)
            if (fall := run.distance - distance) < 0.1 and last:
                _check_drift(last, point)
            enough = int(run.length * distance / max(fall, 0.1)) + 2  # at the present rate
            last, run = point, next_run(budget, run, run.length, distance)
            run = run._replace(length=min(run.length, enough))


def cold_tangent(core: StableCore, rows: LinearConstraints) -> Point:
    """Fields for the first program of a cold start: each side alone, within the bounds and blurred.

    A surrogate made near a vertex is almost linear, and its cones are scaled for tiny masses. Where
    constraints force the solution far from that vertex, a solver takes hundreds of iterations.
    """
    limits, w, responses = _EdgeLimits.of(rows).limits, core.log_weights, []
    for side in core.left, core.right:
        even, own = Response.of(side, 0 * w), Response.of(side, w)
        for _ in range(5):
            own = Response.of(side, np.clip(w + own.messages, *limits) - own.messages)
        beta = (1 - _BLUR) * expit(own.logits.clip(*limits)) + _BLUR * expit(even.logits)
        responses.append(Response.of(side, logit(beta).clip(-CERTAIN, CERTAIN) - even.messages))
    return Point(core, *responses)


def _independent(logits: Floats) -> tuple[Floats, Floats, Callable[[Floats], float]]:
    """The means and variances of independent edges, and their log Z above its tangent at a tilt."""
    beta, log_z = expit(logits), np.logaddexp(0, logits)
    variances = beta * expit(-logits)
    return (
        beta,
        variances,
        lambda tilt: (np.logaddexp(0, logits - tilt) - log_z + beta * tilt).sum(),
    )


def _check_drift(last: PricedPoint, point: PricedPoint) -> None:
    """Raise `Clash` if the last move of the multipliers is a proof (Farkas).

    The fields' moves split its prices between the sides, whose greedy bases bound the parts.
    """
    rows, y = point.rows, point.multipliers - last.multipliers
    y = np.where(rows.equal | (y > 0), y, 0.0) * (np.abs(y) > np.abs(y).max(initial=0) / 1000)
    gains, skew = -y @ rows.A, point.left.fields - last.left.fields
    skew -= point.right.fields - last.right.fields
    parts = (point.core.left, (gains + skew) / 2), (point.core.right, (gains - skew) / 2)
    most = y @ rows.b + sum(scores[side.greedy(scores)].sum() for side, scores in parts)
    if most < -MET * np.abs(y) @ (abs(rows.A).sum(axis=1) + np.abs(rows.b)):
        raise Clash(y)


def _bounded(
    side: Side, own: Response, other: Floats, w: Floats, limits: Floats, is_last: bool
) -> tuple[Floats, Floats]:
    """The other side's next fields, priced to keep the bounds, and the messages that give them.

    If a node's bounded edges use up nearly all its rank, lowering their prices together hardly
    changes their beliefs, and edge by edge it would take millions of sweeps. So that common price
    takes a Newton step: what those edges lack, over the mass of the rest. To the other side, it
    is a shift of the node's messages.
    """
    fields, messages, count = w + own.messages, own.messages, len(side.ranks)
    logits = fields + other
    held = np.flatnonzero((logits < limits[0]) | (logits > limits[1]))
    bounds = logits[held].clip(*limits[:, held])
    if len(held) > 1 and not is_last:
        nodes, beta = side.owner[held], expit(own.fields[held] + messages[held])
        parts = expit(bounds) - beta, beta, beta * (1 - beta), None
        lacking, mass, variance, number = (np.bincount(nodes, part, count) for part in parts)
        gains = _OVERRELAXED / np.maximum(side.ranks - mass, 1e-12) - 1 / (variance + 1e-12)
        shifts = (lacking * gains.clip(0) * (number > 1)).clip(-2, 2)
        # Only the price of an equation may change its sign.
        prices = np.where(limits[0, held] < limits[1, held], logits[held] - bounds, np.inf)
        np.minimum.at(shifts, nodes[prices > 0], prices[prices > 0])
        np.maximum.at(shifts, nodes[prices < 0], prices[prices < 0])
        messages = messages - shifts[side.owner]
        fields = w + messages
    fields[held] = bounds - other[held]
    return fields, messages
