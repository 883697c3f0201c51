"""One side of a model: batches of nodes that partition the edges."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from betheopt.foundations.arrays import Floats, Ints, Mask, offsets, owners
from betheopt.stable.nodes.cardinality import Cardinalities
from betheopt.stable.nodes.diagram import Diagram, stack
from betheopt.stable.nodes.protocol import Exchanges, Node
from betheopt.stable.nodes.stability import weakest
from betheopt.stable.nodes.table import Tables

_NOBODY: Node = Cardinalities(np.zeros(0, int), np.zeros(1, int), np.zeros(0, int))


class Batch(NamedTuple):
    """Cardinality nodes as kernels read them. The fields are those of a `Node`."""

    edges: Ints
    starts: Ints
    ranks: Ints
    log_empty: Floats


class Side:
    """The node protocol for the product of a side's polynomials, on vectors in edge order.

    Nodes are numbered batch by batch, and node k has `edges[starts[k]:starts[k + 1]]`.
    """

    def __init__(self, nodes: Iterable[Node]) -> None:
        self.batches = listed = list(nodes) or [_NOBODY]
        if len(listed) > 1:
            families = np.unique([_family(node) for node in listed], return_inverse=True)[1]
            sizes = [len(node.ranks) for node in listed]
            self.numbers, self.batches = np.argsort(families.repeat(sizes), kind="stable"), []
            for _, group in groupby(sorted(listed, key=_family), key=_family):
                family = list(group)
                self.batches += type(family[0]).join(family) if len(family) > 1 else family
        only = self.batches[0] if len(self.batches) == 1 else None
        # Set where the fast paths for cardinality nodes apply.
        self.cardinalities = only if isinstance(only, Cardinalities) else None
        self.edges = self._joined(lambda batch: batch.edges)
        self.starts = only.starts if only else offsets(self._joined(lambda b: np.diff(b.starts)))
        self.ranks = self._joined(lambda batch: batch.ranks)
        self.log_empty = self._joined(lambda batch: batch.log_empty)
        self.stability = weakest({batch.stability for batch in self.batches})
        self.size = len(self.edges)
        # The arrays that kernels read, if all the nodes are cardinality nodes.
        self.flat: Batch | None = None
        if self.cardinalities:
            self.flat = Batch(self.edges, self.starts, self.ranks, self.log_empty)

    @cached_property
    def numbers(self) -> Ints:
        """Each node's place in the original list."""
        return np.arange(len(self.ranks))

    @property
    def first_edges(self) -> Ints:
        """One edge of each node."""
        return self.edges[self.starts[:-1]]

    @cached_property
    def owner(self) -> Ints:
        """The node that each edge belongs to."""
        if self.is_in_order:
            return owners(self.starts)
        owner = np.empty(self.size, np.int64)
        owner[self.edges] = owners(self.starts)
        return owner

    @cached_property
    def optional(self) -> Mask:
        """The at-most-one nodes."""
        return self.log_empty > -np.inf

    @cached_property
    def counters(self) -> Mask:
        """The nodes whose state is a count: cardinality and at-most-one nodes."""
        return self._joined(lambda batch: np.full(len(batch.ranks), batch.counts_only))

    @cached_property
    def work(self) -> int:
        """The cost of one round of cardinality nodes' messages, edges x rank."""
        return int(self.cardinalities.work[-1]) if self.cardinalities else 0

    @cached_property
    def is_rank_one(self) -> bool:
        """Whether every node chooses one edge, or at most one, as the rows of a permanent do."""
        return self.cardinalities is not None and bool((self.ranks == 1).all())

    @cached_property
    def is_in_order(self) -> bool:
        """Whether the nodes take consecutive runs of edges, as the rows of a matrix do."""
        return bool((self.edges[1:] > self.edges[:-1]).all())

    def with_empty(self, log_empty: Floats, empty: Any = None) -> "Side":
        """The same side with other values, node by node, for a counter that takes no edge."""
        batches, first = [], 0
        for batch in self.batches:
            own = slice(first, first := first + len(batch.ranks))
            if batch.counts_only:
                given = None if empty is None else empty[own]
                batch = Cardinalities(batch.edges, batch.starts, batch.ranks, log_empty[own], given)
            batches.append(batch)
        side = Side(batches)
        side.numbers = self.numbers
        return side

    def batch_of(self, node: int) -> tuple[Node, int]:
        """The batch that holds a node, and the node's number in it."""
        for batch in self.batches:
            if node < len(batch.ranks):
                break
            node -= len(batch.ranks)
        return batch, node

    def singles(self) -> Iterator[tuple[int, Node]]:
        """Each node that is not a counter, alone and with its number."""
        firsts = offsets([len(batch.ranks) for batch in self.batches]).tolist()
        for batch, first in zip(self.batches, firsts, strict=False):
            if batch.counts_only:
                continue
            if len(batch.ranks) == 1:
                yield first, batch
                continue
            listing = batch.tabulate()
            for node, (own, rows, bases) in enumerate(listing.each(), first):
                single = Tables(listing.edges[own], bases, listing.log_f[rows], batch.stability)
                single.is_matroid = batch.is_matroid
                yield node, single

    def incidence(self) -> sp.csr_array:
        """The matrix, nodes by edges, that sums each node's marginals."""
        shape = len(self.ranks), self.size
        return sp.csr_array((np.ones(self.size), self.edges, self.starts), shape=shape)

    def reduce(self, operation: np.ufunc, values: Floats) -> Floats:
        """Reduce `values` over the edges of each node. No node may be without edges."""
        return operation.reduceat(values[self.edges], self.starts[:-1])

    def messages(self, fields: Floats) -> tuple[Floats, Floats]:
        if self.cardinalities:
            return self.cardinalities.messages_at(self.edges, fields)
        messages, log_p = np.empty(self.size), []
        for batch in self.batches:
            messages[batch.edges], batch_log_p = batch.messages(fields[batch.edges])
            log_p.append(np.atleast_1d(batch_log_p))
        return messages, np.concatenate(log_p)

    def log_values(self, chosen: Mask) -> Floats:
        return self._joined(lambda batch: np.atleast_1d(batch.log_values(chosen[batch.edges])))

    def log_max(self, scores: Floats) -> Floats:
        return self._joined(lambda batch: np.atleast_1d(batch.log_max(scores[batch.edges])))

    def soft_max(self, scores: Floats, temperature: float) -> tuple[Floats, Floats]:
        values, gradient = [], np.empty(self.size)
        for batch in self.batches:
            own, gradient[batch.edges] = batch.soft_max(scores[batch.edges], temperature)
            values.append(np.atleast_1d(own))
        return np.concatenate(values), gradient

    def greedy(self, scores: Floats) -> Mask:
        chosen = np.empty(self.size, dtype=bool)
        for batch in self.batches:
            chosen[batch.edges] = batch.greedy(scores[batch.edges])
        return chosen

    def exchanges(self, base: Mask) -> Exchanges:
        drops, adds, hubs = [], [], 0
        for batch in self.batches:
            local = batch.exchanges(base[batch.edges])
            first_hub = self.size + 1 + hubs
            vertices = np.concatenate([batch.edges, [self.size], first_hub + np.arange(local.hubs)])
            vertices = vertices.astype(np.int32)
            drops.append(vertices[local.drops])
            adds.append(vertices[local.adds])
            hubs += local.hubs
        return Exchanges(np.concatenate(drops), np.concatenate(adds), hubs)

    def minors(self, base: Mask, parts: Ints, outside: int) -> list[Node]:
        return [
            minor if isinstance(minor, Node) else Tables.of(minor)
            for batch in self.batches
            for minor in batch.minors(base[batch.edges], parts[batch.edges], outside)
            if len(minor.edges)
        ]

    def diagram(self) -> Diagram:
        diagrams = [batch.diagram() for batch in self.batches]
        return stack(diagrams, [batch.edges for batch in self.batches], self.size)

    def _joined(self, part_of: Callable[[Node], Any]) -> Any:
        parts: Sequence[Any] = [part_of(batch) for batch in self.batches]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)


def _family(node: Node) -> str:
    """Nodes are of one family if they inherit `join` from the same class."""
    return type(node).join.__qualname__
