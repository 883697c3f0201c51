"""Equations for the fields: given marginals, agreement of the sides, and stationarity."""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.special import expit

from betheopt.foundations.anderson import MEMORY, descend
from betheopt.foundations.arrays import Floats, Ints, Mask, offsets
from betheopt.foundations.clock import seconds_left
from betheopt.stable.messages.certificate import AT_REST, NEGLIGIBLE, Point, Response
from betheopt.stable.messages.matchings.sweeps import DAMPING
from betheopt.stable.messages.newton import Equation, newton_steps, sensitivity
from betheopt.stable.messages.sweeps import LAST_DIGITS, sweep
from betheopt.stable.nodes.cardinality import Cardinalities
from betheopt.stable.nodes.side import Side
from betheopt.stable.presolve.core import StableCore
from betheopt.stable.presolve.flows import connected_parts

LEAST_MASS = 1e-30
_LONGEST_MOVE = 6.0
_RELAXATION = 2 / 3  # A node's correlations have their eigenvalues near 1, and none above 2.
_NEWTON_LIMIT = 100
_GRACE = 0.1  # seconds past the limit, in which to make an unfinished point feasible
_SMOOTHING = 20  # sweeps after each step
_TOO_FEW = 300  # edges, for leaving some out to pay


class Fit(NamedTuple):
    """One iterate of `scaling`, whose `misfit` is the total error of its marginals."""

    response: Response
    misfit: float
    objective: float
    term: Floats
    next_term: Floats
    importance: Floats


def scaling(
    side: Side,
    logits: Floats,
    guess: Floats,
    slow_modes: Callable[[Floats], Floats | float] = lambda marginals: 0.0,
    memory: int = MEMORY,
) -> Iterator[Fit]:
    """Fields whose marginals tend to σ(logits): iterative scaling, with Anderson's acceleration.

    They minimise log p(e^x) - <x, σ(logits)>. Each nearly tight rank inequality is a slow mode. It
    needs a place in `memory`, or a move of its own, which `slow_modes` gives from the marginals.
    """
    wanted = expit(logits)
    variances = wanted * expit(-logits) + LEAST_MASS
    totals, importance = side.reduce(np.add, variances), np.sqrt(variances)

    def centred(values: Floats) -> Floats:
        """Less the constant at each node that its fixed total makes irrelevant."""
        means = side.reduce(np.add, variances * values) / totals
        return values - np.where(side.optional, 0.0, means)[side.owner]

    def step(fields: Floats) -> Fit:
        response = Response.of(side, fields)
        found = expit(response.logits)
        move = centred(slow_modes(found) + logits - response.logits)
        excess = np.maximum(side.reduce(np.maximum, np.abs(move)) / _LONGEST_MOVE, 1)
        move *= _RELAXATION / excess[side.owner]
        misfit = variances @ np.abs(centred((found - wanted) / variances))
        objective = response.log_p.sum() - fields @ wanted
        return Fit(response, misfit, objective, fields, fields + move, importance)

    return descend(step, guess, backtrack=True, memory=memory)


def balance(point: Point, newton_limit: int = _NEWTON_LIMIT) -> Point:
    """Trade fields between the sides, at a constant sum, until their marginals agree.

    This is the Bregman projection onto L_E. Its result is feasible, so it bounds log Z_B.
    """
    core, total = point.core, point.left.fields + point.right.fields

    def residual_at(u: Floats) -> Floats:
        trial = Point.at(core, u, total - u)
        return (trial.right.logits - trial.left.logits) / 2

    def jacobian_at(u: Floats) -> sp.csr_array:
        return (sensitivity(core.left, u) + sensitivity(core.right, total - u)) / 2

    def iterates(u: Floats) -> Iterator[tuple[Floats, Floats]]:
        """Plain steps while eight of them gain a factor of 3, and then Newton's."""
        sizes = [np.inf] * 8
        while len(sizes) == 8 or sizes[-1] < sizes[-9] / 3:
            yield u, (residual := residual_at(u))
            sizes.append(np.abs(residual).max())
            u = u + 0.9 * residual
        for step in islice(newton_steps(Equation(residual_at, jacobian_at), u), newton_limit):
            yield step, residual_at(step)

    least, stalls = np.inf, 0
    for u, residual in iterates(point.left.fields):
        error = np.abs(residual).max()
        least, stalls = (error, 0) if error < least / 2 else (least, stalls + 1)
        if seconds_left() < -_GRACE:
            break
        # The logits of negligible beliefs may be slow to agree, and the bound does not need them.
        if error < 1e-10 + 1e-14 * np.abs(u).max() or (
            stalls > 8 and Point.at(core, u, total - u).bracket.feasible
        ):
            break
    return Point.at(core, u, total - u)


def fixed_point_equation(core: StableCore) -> Equation:
    """∇F = 0, written as u = w + the right's messages at w + the left's messages at u."""
    w = core.log_weights

    def residual_at(u: Floats) -> Floats:
        return w + Point.across(core, u).right.messages - u

    def jacobian_at(u: Floats) -> sp.csr_array:
        v = w + core.left.messages(u)[0]
        return sensitivity(core.right, v) @ sensitivity(core.left, u)

    return Equation(residual_at, jacobian_at)


def stationary_points(core: StableCore, u: Floats, depth: float) -> Iterator[Point]:
    """Newton's iterates for the fixed point of the messages."""

    def focus(u: Floats) -> tuple[Floats, Ints | slice, Equation]:
        """A belief whose logit is past `depth` need not run any further towards 0 or 1."""
        point = Point.across(core, u)
        logits, residual = point.left.logits, core.log_weights + point.right.messages - u
        residual[(np.abs(logits) > depth) & (logits * residual > 0)] = 0.0
        edges, narrow = narrowed(point, depth)
        return residual, edges, fixed_point_equation(narrow)

    for iterate in newton_steps(fixed_point_equation(core), u, focus):
        # Sweeps soon mend the local errors that a long step leaves.
        edges, narrow = narrowed(sweep(core, iterate, 1, DAMPING, 0.0)[0], depth)
        own = iterate[edges].copy()
        sweep(narrow, own, _SMOOTHING, DAMPING, LAST_DIGITS)
        iterate[edges] = own
        if narrow is not core:
            followed = core.log_weights + Point.across(core, iterate).right.messages
            followed[edges] = own
            iterate[:] = followed
        yield Point.across(core, iterate)


def narrowed(point: Point, depth: float) -> tuple[Ints | slice, StableCore]:
    """Some edges, and the model on them alone, which passes the same messages to round-off.

    It leaves out the negligible edges and the parts that are at rest. A belief whose logit is past
    `depth`, and moving on, counts as at rest. Only cardinality nodes can be cut down in this way.
    """
    core, left, right = point.core, point.core.left, point.core.right
    if not (left.cardinalities and right.cardinalities and left.size > _TOO_FEW):
        return slice(None), core
    logits, across = point.left.logits, point.right.logits
    drift = across - logits
    moves = (np.abs(drift) > AT_REST) & ((np.abs(logits) < depth) | (logits * drift < 0))
    parts = connected_parts(left.owner, right.owner)
    is_kept = np.bincount(parts, moves).astype(bool)[parts]
    is_kept &= _matters(left, logits) | _matters(right, across)
    if not 0 < is_kept.sum() < 0.8 * left.size:
        return slice(None), core
    edges = np.flatnonzero(is_kept)
    return edges, StableCore(
        _cut(left, is_kept), _cut(right, is_kept), core.log_weights[edges], 0.0
    )


def _matters(side: Side, logits: np.ndarray) -> Mask:
    best = side.reduce(np.maximum, np.where(logits < 0, logits, -np.inf))
    return logits > best[side.owner] - NEGLIGIBLE


def _cut(side: Side, is_kept: Mask) -> Side:
    degrees = np.bincount(side.owner[is_kept], minlength=len(side.ranks))
    edges, nodes = (np.cumsum(is_kept) - 1)[side.edges[is_kept[side.edges]]], degrees > 0
    return Side(
        [Cardinalities(edges, offsets(degrees[nodes]), side.ranks[nodes], side.log_empty[nodes])]
    )
