"""Which edges a program may move. The others are held, and the certificate still covers them.

An edge matters by its share of its nodes' distance from a vertex, and not by its own size. F is
homogeneous near a vertex, so a cycle of tiny edges there may still be the way down.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import scipy.sparse as sp
from scipy.special import expit

from betheopt.foundations.arrays import Floats, Ints, Mask, ranges
from betheopt.stable.messages.certificate import Point
from betheopt.stable.nodes.side import Side
from betheopt.stable.polytope.vertices import best_vertex
from betheopt.stable.presolve.core import StableCore
from betheopt.stable.presolve.min_cost import FlowNetwork
from betheopt.stable.presolve.reduction import Reduction

FEW_EDGES = 256  # A program of this size costs less than CVXPY's own overhead.
_LARGEST_DROPPED = 1e-5  # An edge of a larger share would cost a program to price in later.
_NARROW = 5.0  # Among log-weights this close together, every edge matters.
_ROUNDS = 1, 1, 2, 4, 8, 16, 32, 1, 64, 1  # of colour refinement; a lattice takes half its width
_STILL = 1e-10  # A belief that one more sweep would change by less has converged,
_LEAVING = 1e-7  # unless its logit would move away from a vertex by more than this.


@dataclass(frozen=True, eq=False)
class WorkingSet:
    """Edge e is the variable `columns[e]`, or if that is -1, is held at `feasible[e]`.

    Attributes:
        edges: The edges that are not held.
        feasible: A point of L_E, so that the program has one.
        classes: A variable for each of `edges`, if some share one.
        counts: For each side, how many interchangeable nodes each node stands for; or None.
        log_shares: A first guess at how much each edge matters, if some may yet enter. It is
            -inf where none may.
    """

    edges: Ints
    feasible: Floats
    classes: Ints | None = None
    counts: tuple[Floats | None, ...] = (None, None)
    log_shares: Floats | None = None

    @cached_property
    def columns(self) -> Ints:
        columns = np.full(len(self.feasible), -1, np.int32)
        columns[self.edges] = np.arange(len(self.edges)) if self.classes is None else self.classes
        return columns

    @cached_property
    def size(self) -> int:
        return int(self.columns[self.edges].max()) + 1

    @cached_property
    def dropped(self) -> Ints:
        """The edges that are held at 0 or 1, as too near there to matter."""
        if self.log_shares is None:
            return np.zeros(0, int)
        return np.flatnonzero((self.columns < 0) & (self.log_shares > -np.inf))

    def gather(self, values: Floats) -> Floats:
        """For each variable, the sum of its edges' values."""
        return np.bincount(self.columns[self.edges], values[self.edges])

    def spread(self, values: Floats) -> Floats:
        """For each working edge, its equal part of its variable's value."""
        columns = self.columns[self.edges]
        return (values / np.bincount(columns))[columns]

    def marginals(self, x: Floats) -> Floats:
        """β on every edge, given the variables' values. Clipping only mends round-off."""
        beta = self.feasible.astype(float)
        beta[self.edges] = x[self.columns[self.edges]].clip(0, 1)
        return beta

    def widened(self) -> Self:
        """With four times as many edges, the least costly first."""
        if self.log_shares is None:
            return self
        entering = self.dropped[np.argsort(-self.log_shares[self.dropped])[: 3 * len(self.edges)]]
        return replace(self, edges=np.union1d(self.edges, entering))

    def priced(self, point: Point, logits: Floats, part: float, goal: float) -> tuple[Self, float]:
        """With the edges that the prices ask for, and their total share.

        `point` fits the last solution, and `logits` are those that its multipliers ask for.
        """
        if not len(self.dropped):
            return self, 0.0
        sides = point.core.left, point.core.right
        log_shares = _log_shares(point, np.where(point.left.logits > 0, -logits, logits), part)
        # Poor prices ask for very many edges, so a node takes only those near its most wanted.
        tops = np.minimum(*(s.reduce(np.maximum, log_shares).clip(0)[s.owner] for s in sides))
        entering = self.dropped[_mattering((log_shares - tops)[self.dropped], goal)]
        share = float(np.exp(log_shares[entering].clip(max=0)).sum())
        return replace(self, edges=np.union1d(self.edges, entering)), share


def every_edge(reduction: Reduction) -> WorkingSet:
    """The working set that holds nothing."""
    return WorkingSet(np.arange(reduction.left.size), reduction.restrict(reduction.base))


def neighbourhood(point: Point) -> WorkingSet:
    """The edges among a few closely tied nodes, with all others held at a converged point."""
    core, beta = point.core, point.bracket.marginals
    if len(beta) <= FEW_EDGES:
        return WorkingSet(np.arange(len(beta)), beta)
    stride = len(beta) // FEW_EDGES
    nodes = core.left.owner[[stride * np.abs(beta[::stride] - 0.5).argmin()]]
    for side, other in [(core.left, core.right), (core.right, core.left)] * 3:
        edges = edges_of(side, nodes)[0]
        variances = beta[edges] * (1 - beta[edges])
        neighbours, ends = np.unique(other.owner[edges], return_inverse=True)
        closest = np.argsort(-np.bincount(ends, variances))[: int(FEW_EDGES**0.5)]
        nodes, inside = neighbours[closest], np.isin(ends, closest)
        if inside.sum() >= FEW_EDGES:
            break
    return WorkingSet(np.sort(edges[inside][np.argsort(-variances[inside])[:FEW_EDGES]]), beta)


def selected(
    reduction: Reduction, start: Point, goal: float, hold_parts: bool
) -> tuple[WorkingSet, Point | None]:
    """The edges that seem to matter at some fields, and fields that suit them better, if any.

    With `hold_parts`, the independent parts that the fields have solved are held for good.
    """
    core, logits = start.core, (start.left.logits + start.right.logits) / 2
    held = _solved_parts(reduction, start) if hold_parts else np.zeros(len(logits), bool)
    vertex, log_shares, guide = reduction.restrict(reduction.base), np.zeros(len(logits)), None
    scores = FlowNetwork.scores(core.left, core.right, core.log_weights)
    if np.ptp(scores) > _NARROW and core.left.cardinalities and core.right.cardinalities:
        vertex, log_shares, guide = _reduced_costs(core, vertex, scores)
    elif np.ptp(scores) > _NARROW:
        vertex = best_vertex(reduction, logits.clip(-1e4, 1e4))
        log_shares = _log_shares(start, -np.abs(logits), 0.5) * (vertex == (logits > 0))
    log_shares = np.where(held, -np.inf, log_shares)
    is_working = ~held & (vertex | _mattering(log_shares, goal))
    is_working[log_shares.argmax()] = True  # The heaviest matching may be empty.
    feasible = np.where(held, expit(logits), vertex)
    return WorkingSet(np.flatnonzero(is_working), feasible, log_shares=log_shares), guide


def _reduced_costs(core: StableCore, base: Mask, scores: Floats) -> tuple[Mask, Floats, Point]:
    """The heaviest configuration, minus the edges' reduced costs there, and its prices as fields.

    A cycle of exchanges costs the sum of its edges' reduced costs, so the edges with small ones
    include every cheap cycle. Sweeps would need thousands of rounds to find such prices.
    """
    network, flow = FlowNetwork.of(core.left, core.right, base)
    flow, potentials = network.heaviest(scores, flow)
    potentials, w = potentials - potentials[network.outside], core.log_weights
    left, right = potentials[network.tails[: len(w)]], -potentials[network.heads[: len(w)]]
    return flow[: len(w)], -np.abs(w - left - right), Point.at(core, w - right, w - left)


def _solved_parts(reduction: Reduction, point: Point) -> Mask:
    """The edges of the parts in which one more sweep would change nothing, unless that is all."""
    left, right = point.left.logits, point.right.logits
    restless = np.abs(right - left) * expit(-np.abs(left + right) / 2) > _STILL
    restless |= (right - left) * np.sign(left + right) < -_LEAVING
    return (np.bincount(reduction.parts, restless)[reduction.parts] == 0) & restless.any()


def _log_shares(point: Point, log_z: Floats, part: float) -> Floats:
    """log z, less the logarithm of the nodes' distance from a vertex."""
    left, right = point.core.left, point.core.right
    log_z = log_z + part * left.reduce(np.minimum, np.abs(point.left.logits))[left.owner]
    return log_z + (1 - part) * right.reduce(np.minimum, np.abs(point.right.logits))[right.owner]


def _mattering(log_shares: Floats, budget: float) -> Mask:
    """All edges but the least, whose shares add up to `budget` at most."""
    depths = np.clip(-log_shares, 0, 60).astype(np.int64)
    beyond = np.cumsum((np.bincount(depths, None, 61) * np.exp(-np.arange(61)))[::-1])[::-1]
    return depths < max((beyond > budget).sum(), -np.log(_LARGEST_DROPPED))


def merged(core: StableCore, feasible: Floats) -> WorkingSet | None:
    """All the edges, with one variable for interchangeable ones, if that halves their number.

    Colour refinement finds classes in which all nodes see each class of edges equally often, so F
    has a symmetric minimum. Only cardinality nodes treat all their edges alike.
    """
    left, right, size = core.left, core.right, core.left.size
    sample = core.log_weights[:: max(size // 2_000, 1)]  # If these differ, little would merge.
    is_varied = len(np.unique(sample)) > 0.99 * len(sample)
    if is_varied or not (left.cardinalities and right.cardinalities):
        return None
    matrix = sp.vstack([left.incidence(), right.incidence()], format="csr", dtype=np.uint64)
    empties = np.append(left.log_empty, right.log_empty).view(np.uint64)
    nodes = _hashed(_hashed(empties) + np.append(left.ranks, -1 - right.ranks).astype(np.uint64))
    edges, across, classes = _hashed(core.log_weights.view(np.uint64)), matrix.T.tocsr(), 0
    for rounds in _ROUNDS:
        for _ in range(rounds):  # A sum of hashes identifies a multiset.
            nodes = _hashed(nodes + matrix @ edges)
            edges = _hashed(edges + across @ nodes)
        last, classes = classes, 1 + int(np.count_nonzero(np.diff(np.sort(edges))))
        if classes > size / 2:
            break
        if classes == last:
            _, firsts, sizes = np.unique(nodes, return_index=True, return_counts=True)
            copies = np.split(np.bincount(firsts, sizes, len(nodes)), [len(left.ranks)])
            columns = np.unique(edges, return_inverse=True)[1]
            return WorkingSet(np.arange(size), feasible, columns, tuple(copies))
    return None


def _hashed(labels: Ints) -> Ints:
    """Labels that look random, by the two multiplications of SplitMix64."""
    labels = (labels ^ labels >> 30) * np.uint64(0xBF58476D1CE4E5B9)
    return (labels ^ labels >> 27) * np.uint64(0x94D049BB133111EB) + np.uint64(1)


def edges_of(side: Side, nodes: Ints) -> tuple[Ints, Ints]:
    """The edges of some nodes, node by node, and for each the place of its node in `nodes`."""
    degrees = side.starts[nodes + 1] - side.starts[nodes]
    return side.edges[ranges(side.starts[nodes], degrees)], np.arange(len(nodes)).repeat(degrees)
