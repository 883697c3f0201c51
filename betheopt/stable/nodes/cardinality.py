"""Nodes that choose exactly r of their edges, or at most one."""

import math
from collections.abc import Sequence
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike

from betheopt.foundations.arrays import Floats, Ints, Mask, log_of_weights, offsets
from betheopt.foundations.errors import ModelError, TooLargeError
from betheopt.foundations.kernels import THREADS, in_threads
from betheopt.foundations.residues import exactly
from betheopt.stable.nodes.diagram import ARC_LIMIT, END, Diagram, stack
from betheopt.stable.nodes.listing import BASES_LIMIT, Listing, subsets
from betheopt.stable.nodes.protocol import Exchanges, Node
from betheopt.stable.nodes.symmetric import choose_largest, send

NODE_WORK_LIMIT = 10**8  # edges x rank of one node: the entries of its recursion's table
THREADED_WORK = 200_000


class Cardinalities(Node):
    """A batch of nodes, each e_rank(x), or empty + Σ x where `log_empty` is finite.

    `empty` keeps those weights as they were given, for exact counts; None if only logs are known.
    """

    counts_only = True

    def __init__(
        self,
        edges: Ints,
        starts: Ints,
        ranks: Ints,
        log_empty: Floats | None = None,
        empty: Any = None,
    ) -> None:
        self.hold(edges, starts, ranks, log_empty)
        self.given = self.empty = np.zeros(len(ranks), dtype=int) if log_empty is None else empty

    @classmethod
    def join(cls, nodes: Sequence[Any]) -> Sequence[Node]:
        exact = all(node.empty is not None for node in nodes)
        return [
            Cardinalities(
                np.concatenate([node.edges for node in nodes]),
                offsets(np.concatenate([node.starts[1:] - node.starts[:-1] for node in nodes])),
                np.concatenate([node.ranks for node in nodes]),
                np.concatenate([node.log_empty for node in nodes]),
                np.concatenate([node.empty for node in nodes], dtype=object) if exact else None,
            )
        ]

    @cached_property
    def work(self) -> Ints:
        """Running totals of the nodes' costs, edges x rank."""
        degrees = np.diff(self.starts)
        costs = degrees * np.maximum(np.minimum(self.ranks, degrees - self.ranks), 1)
        if costs.max(initial=0) > NODE_WORK_LIMIT:
            raise TooLargeError(
                f"a node's edges x rank is {costs.max():,}, and the limit is {NODE_WORK_LIMIT:,}"
            )
        return offsets(costs)

    def messages(self, fields: Floats) -> tuple[Floats, Floats]:
        return self.messages_at(np.arange(len(fields)), fields)

    def messages_at(self, positions: Ints, fields: Floats) -> tuple[Floats, Floats]:
        """`messages`, for vectors that hold our edges at `positions`."""
        messages, log_p = np.empty(len(fields)), np.empty(len(self.ranks))

        def send_from(nodes: slice) -> None:
            starts = self.starts[nodes.start : nodes.stop + 1]
            ranks, log_empty = self.ranks[nodes], self.log_empty[nodes]
            send(positions, starts, ranks, log_empty, fields, messages, log_p[nodes])

        if self.work[-1] < THREADED_WORK:
            send_from(slice(0, len(log_p)))
        else:
            cuts = [*np.searchsorted(self.work, self.work[-1] * np.arange(THREADS) / THREADS)]
            in_threads(send_from, map(slice, cuts, [*cuts[1:], len(log_p)]))
        return messages, log_p

    def counts(self, chosen: Mask) -> Ints:
        """How many of each node's edges are chosen."""
        return np.diff(np.searchsorted(np.flatnonzero(chosen), self.starts))

    def log_values(self, chosen: Mask) -> Floats:
        counts = self.counts(chosen)
        return np.where(counts == self.ranks, 0.0, np.where(counts == 0, self.log_empty, -np.inf))

    def greedy(self, scores: Floats) -> Mask:
        return choose_largest(self.starts, self.ranks, self.log_empty, scores)

    def exchanges(self, base: Mask) -> Exchanges:
        outside = len(base)
        edges, hubs = np.arange(outside), outside + 1 + self.owner
        optional = np.flatnonzero(self.log_empty > -np.inf)
        full, optional_hubs = self.counts(base)[optional] > 0, outside + 1 + optional
        return Exchanges(
            np.concatenate([np.where(base, edges, hubs), np.where(full, optional_hubs, outside)]),
            np.concatenate([np.where(base, hubs, edges), np.where(full, outside, optional_hubs)]),
            len(self.ranks),
        )

    def minors(self, base: Mask, parts: Ints, outside: int) -> Sequence[Node]:
        free = parts >= 0
        degrees = self.counts(free)
        optional = (self.log_empty > -np.inf) & (self.counts(parts == outside) > 0)
        kept = degrees > 0
        return [
            Cardinalities(
                self.edges if free.all() else self.edges[free],
                offsets(degrees[kept]),
                np.where(optional, 1, self.counts(base & free))[kept],
                np.where(optional, self.log_empty, -np.inf)[kept],
            )
        ]

    def tabulate(self) -> Listing:
        tables = []
        for edges, rank, log_empty in zip(
            np.split(self.edges, self.starts[1:-1]), self.ranks, self.log_empty, strict=False
        ):
            if math.comb(len(edges), rank) > BASES_LIMIT:
                raise TooLargeError(f"a node has more than {BASES_LIMIT:,} bases to list")
            bases = subsets(len(edges), rank)[1]
            log_f = np.zeros(len(bases))
            if log_empty > -np.inf:
                bases, log_f = np.pad(bases, ((0, 1), (0, 0))), np.append(log_f, log_empty)
            tables.append(Listing(edges, bases, log_f, self.stability))
        return Listing.join(tables)[0]

    @property
    def diagram_arcs(self) -> float:
        degrees, ranks = np.diff(self.starts), self.ranks
        return np.where(ranks == 1, degrees, 2 * (ranks + 1) * (degrees - ranks + 1)).sum()

    def diagram(self) -> Diagram:
        if (arcs := self.diagram_arcs) > ARC_LIMIT:
            raise TooLargeError(f"the trellises have {arcs:,} arcs, and the limit is {ARC_LIMIT:,}")
        degrees = np.diff(self.starts)
        shapes = list(zip(degrees, self.ranks, self.log_empty, strict=True))
        trellises = {shape: _trellis(*shape) for shape in set(shapes)}
        columns = np.split(np.arange(len(self.edges)), self.starts[1:-1])
        return stack([trellises[shape] for shape in shapes], columns, len(self.edges))

    def log_max(self, scores: Floats) -> Floats:
        full = np.add.reduceat(scores * self.greedy(scores), self.starts[:-1])
        best_one = np.maximum(np.maximum.reduceat(scores, self.starts[:-1]), self.log_empty)
        return np.where(self.log_empty > -np.inf, best_one, full)

    def soft_max(self, scores: Floats, temperature: float) -> tuple[Floats, Floats]:
        """Exact where each node's scores are equal, and no less than its `log_empty`."""
        shares = self.ranks / np.diff(self.starts)
        return self.ranks * scores[self.starts[:-1]], shares[self.owner]

    def exact_values(self, node: int, chosen: Mask) -> Any:
        return np.where(chosen.sum(axis=1) < self.ranks[node], exactly(self.empty[[node]]), 1)


class Cardinality(Cardinalities):
    """Exactly `rank` of `edges` are chosen: the elementary symmetric polynomial e_rank(x).

    Args:
        edges: The numbers of the node's edges in the model.
        rank: How many of them are chosen.

    Example:
        >>> import betheopt as bo
        >>> two = bo.Cardinality(range(4), 2)
        >>> bo.exact(bo.StableModel([two], [two])).count
        6
    """

    def __init__(self, edges: ArrayLike, rank: int) -> None:
        Node.__init__(self, edges, rank)
        self.given = self.empty = np.zeros(1, dtype=int)


class AtMostOne(Cardinalities):
    """At most one of `edges` is chosen: the polynomial empty + Σ x, with empty = 1 by default.

    Args:
        edges: The numbers of the node's edges in the model.
        empty: The value of choosing none. With 0, the node must choose one.
        log_empty: Its logarithm, in place of `empty`.

    Example:
        >>> import betheopt as bo
        >>> ends = [bo.AtMostOne([0]), bo.AtMostOne([1])]
        >>> bo.exact(bo.StableModel([bo.AtMostOne([0, 1], empty=5)], ends)).count
        7
    """

    def __init__(
        self, edges: ArrayLike, empty: float | Real | None = None, *, log_empty: float | None = None
    ) -> None:
        Node.__init__(self, edges, 1)
        given: Any = 1 if empty is None and log_empty is None else empty
        logs = log_of_weights(given, log_empty, "empty")
        if logs.ndim:
            raise ModelError("empty must be one number")
        self.log_empty = logs.reshape(1)
        self.given = self.empty = None if given is None else np.array([given])


def grouped(owners: Ints, ranks: Any, at_most: bool = False) -> Cardinalities:
    """Node k takes `ranks[k]` of the edges that it owns or, with `at_most`, one or none."""
    ranks = np.asarray(ranks, dtype=np.int64)
    starts = offsets(np.bincount(owners, None, len(ranks)))
    empty = (np.zeros(len(ranks)), np.ones(len(ranks), dtype=int)) if at_most else ()
    return Cardinalities(np.argsort(owners, kind="stable"), starts, ranks, *empty)


def _trellis(degree: int, rank: int, log_empty: float) -> Diagram:
    """State (z, k) has passed over z edges and taken k. A rank of one needs only the root."""
    if rank == 1 or degree == 0:
        log_values = np.zeros(degree)
        if log_empty > -np.inf or degree == 0:
            log_values = np.append(log_values, log_empty if rank else 0.0)
        tails = np.zeros(len(log_values), dtype=np.int64)
        choices = sp.eye_array(len(tails), degree, format="csr")
        return Diagram(np.zeros(1, dtype=np.int64), tails, tails + END, log_values, choices)
    passed, taken, takes = np.indices((degree - rank + 1, rank + 1, 2)).reshape(3, -1)
    possible = np.where(takes, taken < rank, passed < degree - rank)
    passed, taken, takes = passed[possible], taken[possible], takes[possible] == 1
    tails = passed * (rank + 1) + taken
    heads = np.where(passed + taken == degree - 1, END, tails + np.where(takes, 1, rank + 1))
    marks = np.ones(takes.sum()), (passed + taken)[takes], offsets(takes)
    choices = sp.csr_array(marks, shape=(len(tails), degree))
    return Diagram(np.zeros(1, dtype=np.int64), tails, heads, np.zeros(len(tails)), choices)
