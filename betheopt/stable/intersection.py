"""Matroid intersection: a base common to both sides, or a proof that there is none.

Each side keeps a base of its own. Their difference is an excess of +1 or -1 on some edges, and an
exchange at either side moves one unit of it. Shortest paths from + to - cancel it (Edmonds).
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import breadth_first_order, maximum_flow

from betheopt.arrays import Ints, Mask
from betheopt.stable.side import Side


class Matroids(NamedTuple):
    """The two sides, with the edges that every configuration must take or must avoid."""

    left: Side
    right: Side
    forced: Mask
    forbidden: Mask

    def exchange_graph(self, left_base: Mask, right_base: Mask) -> sp.csr_array:
        """Arcs f → e where the left can swap f for e, and e → f where the right can.

        An arc's entry has bit 1 set for the left and bit 2 for the right. Vertices are numbered
        as in `Exchanges`, and one more, the last, is left for a source.
        """
        size = self.left.size
        left, right = self.left.exchanges(left_base), self.right.exchanges(right_base)
        for ends in (right.drops, right.adds):
            ends[ends > size] += left.hubs
        tails = np.concatenate([left.drops, right.adds])
        heads = np.concatenate([left.adds, right.drops])
        sides = np.repeat(np.array([1, 2], np.int8), [len(left.drops), len(right.drops)])
        vertices = size + 2 + left.hubs + right.hubs
        pinned = np.zeros(vertices, dtype=bool)
        pinned[:size] = self.forced | self.forbidden
        if pinned.any():
            open_arcs = ~(pinned[tails] | pinned[heads])
            tails, heads, sides = tails[open_arcs], heads[open_arcs], sides[open_arcs]
        return sp.csr_array((sides, (tails, heads)), shape=(vertices, vertices))


class Obstruction(NamedTuple):
    """The `demanding` side (0 left, 1 right) takes at least `needed` of `edges`, through its nodes
    `takers`. The other side's nodes `givers` allow at most `allowed`, which is fewer.

    With no givers and no count, the one taker has no valid choice at all.
    """

    demanding: int
    takers: Ints
    givers: Ints
    edges: Ints
    needed: int | None = None
    allowed: int | None = None


def common_base(matroids: Matroids) -> Mask | Obstruction:
    """A valid configuration, or the reason why none exists."""
    left, right, forced, forbidden = matroids
    if (forced & forbidden).any():
        return _stuck_node(0, left, left.owner[np.argmax(forced & forbidden)])
    pins = 4.0 * forced - 4.0 * forbidden - 1.0
    hint = (
        _flow(matroids) if left.cardinalities and right.cardinalities else _overlap(matroids, pins)
    )
    bases = [side.greedy(pins + 2.0 * hint) for side in (left, right)]
    for number, (side, base) in enumerate(zip((left, right), bases, strict=True)):
        stuck = side.log_values(base) == -np.inf
        stuck[side.owner[np.where(base, forbidden, forced)]] = True
        if stuck.any():
            return _stuck_node(number, side, np.argmax(stuck))
    while not np.array_equal(*bases):
        excess = bases[0].astype(np.int64) - bases[1]
        excess = np.append(excess, -excess.sum())
        graph = matroids.exchange_graph(*bases)
        source, starts = graph.shape[0] - 1, np.flatnonzero(excess > 0)
        graph += sp.csr_array((starts >= 0, (np.full(len(starts), source), starts)), graph.shape)
        order, previous = breadth_first_order(graph, source)
        reached = order[order < len(excess)]
        if not (excess[reached] < 0).any():
            return _obstruction(matroids, bases, reached)
        _augment(matroids, bases, graph, previous, reached[excess[reached] < 0])
    return bases[0]


def _augment(
    matroids: Matroids, bases: list[Mask], graph: sp.csr_array, previous: Ints, ends: Ints
) -> None:
    """Exchange along the shortest paths to `ends`, as many as share no node."""
    size, sides = matroids.left.size, matroids[:2]
    used: set[tuple[int, int]] = set()
    for end in ends:
        path = [end]
        while previous[previous[path[-1]]] >= 0:
            path.append(previous[path[-1]])
        stops = [vertex for vertex in path if vertex <= size]
        nodes = {(k, sides[k].owner[e]) if e < size else (2, 0) for e in stops for k in (0, 1)}
        if nodes & used:
            continue
        used |= nodes
        for head, tail in pairwise(path):
            base = bases[0] if graph[tail, head] & 1 else bases[1]
            base[[edge for edge in (tail, head) if edge < size]] ^= True


def _overlap(matroids: Matroids, pins: Ints) -> Mask:
    """A first guess: each side in turn copies as much of the other's base as it can."""
    rng, guess = np.random.default_rng(0), np.zeros(len(pins), dtype=bool)
    for side in (matroids.left, matroids.right) * 4:
        guess = side.greedy(pins + 2.0 * guess + 0.5 * rng.random(len(pins)))
    return guess


def _flow(matroids: Matroids) -> Mask:
    """Cardinality nodes alone are a maximum flow. A dummy node on each side absorbs the slack."""
    left, right, forced, forbidden = matroids
    free = np.flatnonzero(~(forced | forbidden))
    supply, demand = (
        np.clip(
            side.ranks - np.bincount(side.owner[forced], minlength=len(side.ranks)),
            0,
            left.size + 1,
        )
        for side in (left, right)
    )
    rows, columns = np.arange(len(supply)), len(supply) + np.arange(len(demand))
    source, sink, giver, taker = len(rows) + len(columns) + np.arange(4)
    tails, heads = left.owner[free], columns[right.owner[free]]
    arcs = [
        (tails, heads, 1),
        (source, rows, supply),
        (columns, sink, demand),
        (rows[left.optional], taker, 1),
        (giver, columns[right.optional], 1),
        ([source, giver, taker], [giver, taker, sink], [demand.sum(), len(free), supply.sum()]),
    ]
    *ends, capacities = np.hstack([np.array(np.broadcast_arrays(*arc), np.int32) for arc in arcs])
    network = sp.csr_array((capacities, ends), shape=(taker + 1, taker + 1))
    parallel = network.nnz < len(capacities)
    flows = sp.csr_array(maximum_flow(network, source, sink).flow)
    chosen = np.zeros(left.size, dtype=bool)
    if len(free):
        chosen[free] = flows[tails, heads] > (_repeats(tails * taker + heads) if parallel else 0)
    return chosen


def _repeats(keys: Ints) -> Ints:
    """How many earlier entries have the same key."""
    order = np.argsort(keys, kind="stable")
    repeats = np.empty_like(order)
    repeats[order] = np.arange(len(keys)) - np.searchsorted(keys[order], keys[order])
    return repeats


def _stuck_node(number: int, side: Side, node: np.integer) -> Obstruction:
    nobody = np.zeros(0, dtype=np.int64)
    return Obstruction(number, np.array([node]), nobody, np.flatnonzero(side.owner == node))


def _obstruction(matroids: Matroids, bases: list[Mask], reached: Ints) -> Obstruction:
    """No exchange leaves the reached set, so there the left is at its least, the right its most."""
    inside = np.zeros(matroids.left.size + 1, dtype=bool)
    inside[reached] = True
    demanding = int(inside[-1])  # With the outside reached, the complement says the reverse.
    edges = np.flatnonzero(inside != inside[-1])
    edges = edges[~(matroids.forced | matroids.forbidden)[edges]]
    taking, giving = matroids[demanding], matroids[1 - demanding]
    taken, given = edges[bases[demanding][edges]], edges[bases[1 - demanding][edges]]
    takers, givers = np.unique(taking.owner[taken]), np.unique(giving.owner[edges])
    return Obstruction(demanding, takers, givers, edges, len(taken), len(given))
