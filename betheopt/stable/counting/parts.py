"""The independent parts of a presolved model."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import gammaln

from betheopt.foundations.arrays import Floats, Ints, offsets
from betheopt.stable.nodes.cardinality import Cardinalities
from betheopt.stable.nodes.side import Side
from betheopt.stable.presolve.reduction import Reduction

_SMALL_STATES = 300  # A part with no more joint states on one side needs no search for a method.
_BUNDLE_EDGES = 2000  # enough to outweigh Python's cost for a bundle


class PartNodes:
    """The nodes of one side that meet a part, numbered from 0.

    Attributes:
        numbers: Their numbers in the presolved side.
        owner: The node of each of the part's edges.
        counters: The cardinality nodes, whose state is a count.
    """

    def __init__(self, side: Side, edges: Ints) -> None:
        self.numbers, self.owner, self.degrees = np.unique(
            side.owner[edges], return_inverse=True, return_counts=True
        )
        self.ranks, self.log_empty = side.ranks[self.numbers], side.log_empty[self.numbers]
        self.optional, self.counters = side.optional[self.numbers], side.counters[self.numbers]

    def __len__(self) -> int:
        return len(self.numbers)


@dataclass(frozen=True, eq=False)
class Part:
    """Free edges that share no node with the others: one connected part, or several small ones.

    Attributes:
        edges: Their numbers among the free edges. Each connected part's are consecutive.
        small_side: For small parts, a side whose nodes have few joint states.
    """

    reduction: Reduction
    edges: Ints
    small_side: int | None

    @property
    def sides(self) -> tuple[Side, Side]:
        return self.reduction.left, self.reduction.right

    @property
    def connected(self) -> bool:
        return self.reduction.parts[self.edges[0]] == self.reduction.parts[self.edges[-1]]

    @cached_property
    def nodes(self) -> tuple[PartNodes, ...]:
        """The left nodes and the right nodes."""
        return tuple(PartNodes(side, self.edges) for side in self.sides)

    @cached_property
    def cells(self) -> Ints | None:
        """If the part is a matrix of cardinality nodes, the edge in each cell, or -1 for none."""
        rows, columns = self.nodes
        too_sparse = len(rows) * len(columns) > 50 * len(self.edges)
        if too_sparse or not (rows.counters.all() and columns.counters.all()):
            return None
        cells = np.full((len(rows), len(columns)), -1)
        cells[rows.owner, columns.owner] = np.arange(len(self.edges))
        return cells if np.count_nonzero(cells >= 0) == len(self.edges) else None


def parts_of(reduction: Reduction) -> tuple[Reduction, list[Part]]:
    """An equivalent reduction that falls into as many parts as it can, and those parts."""
    if not len(reduction.free):
        return reduction, []
    left, right, labels = reduction.left, reduction.right, reduction.parts
    sides = _untied(left, right, labels), _untied(right, left, labels)
    if sides != (left, right):
        reduction = replace(reduction, left=sides[0], right=sides[1])
    return reduction, _bundled(reduction)


def _untied(side: Side, other: Side, labels: Ints) -> Side:
    """Cut up each counter that only adds up the ranks of all the other side's nodes in its part."""
    own, others = (labels[nodes.first_edges] for nodes in (side, other))
    ties = (np.bincount(own) == 1) & (np.bincount(others) > 1)
    ties &= np.bincount(others, other.optional) == 0
    cut = ties[own] & side.counters & ~side.optional
    if not cut.any():
        return side
    edges = np.flatnonzero(side.counters[side.owner])
    nodes = np.where(cut[side.owner], len(cut) + other.owner, side.owner)[edges]
    kept, degrees = np.unique(nodes, return_counts=True)
    counters = Cardinalities(
        edges[np.argsort(nodes, kind="stable")],
        offsets(degrees),
        np.append(side.ranks, other.ranks)[kept],
        np.append(side.log_empty, other.log_empty)[kept],
    )
    return Side([counters, *(b for b in side.batches if not b.counts_only)])


def _bundled(reduction: Reduction) -> list[Part]:
    """The parts, with the small ones in bundles so that Python does not visit each."""
    labels, sides = reduction.parts, (reduction.left, reduction.right)
    log_states = np.array([_log_states(side, labels) for side in sides])
    small = log_states.min(axis=0) <= math.log(_SMALL_STATES)
    for side in sides:
        unlistable = ~side.counters & (_log_bases(side) > math.log(_SMALL_STATES))
        small[labels[side.edges[side.starts[:-1][unlistable]]]] = False
    small_sides = np.where(small, log_states.argmin(axis=0), -1)
    order = np.argsort(small_sides, kind="stable")
    starts, small_sides = offsets(np.bincount(labels)[order])[:-1], small_sides[order]
    begins = (small_sides < 0) | (np.diff(small_sides, prepend=-1) > 0)
    begins |= np.diff(starts // _BUNDLE_EDGES, prepend=-1) > 0
    groups = np.split(np.argsort(np.argsort(order)[labels], kind="stable"), starts[begins][1:])
    return [
        Part(reduction, edges, None if side < 0 else side)
        for edges, side in zip(groups, small_sides[begins].tolist(), strict=True)
    ]


def log_binomial(n: Any, k: Any) -> Floats:
    return gammaln(n + 1) - gammaln(k + 1) - gammaln(n - k + 1)


def _log_bases(side: Side) -> Floats:
    return log_binomial(np.diff(side.starts), side.ranks)


def _log_states(side: Side, labels: Ints) -> Floats:
    """For each connected part, a bound on the joint states of its nodes on one side."""
    logs = np.where(side.counters, np.log1p(side.ranks), _log_bases(side))
    return np.bincount(labels[side.first_edges], logs)
