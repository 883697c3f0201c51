"""Matroid intersection: a base common to both sides, or a proof that there is none.

Each side keeps a base of its own. Their difference is an excess of +1 or -1 on some edges, and an
exchange at either side moves one unit of it. Shortest paths from + to - cancel it (Edmonds).
"""

import math
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import breadth_first_order, connected_components, dijkstra

from betheopt.foundations.arrays import Floats, Ints, Mask
from betheopt.foundations.clock import check_time
from betheopt.foundations.progress import progress
from betheopt.stable.nodes.side import Side
from betheopt.stable.presolve.flows import fill, largest_flow


class Arcs(NamedTuple):
    """Arcs f → e where the left can swap f for e, and e → f where the right can.

    `sides` is 1 for the left and 2 for the right. Vertices are numbered as in `Exchanges`, and
    one more, the last, is left for a source.
    """

    tails: Ints
    heads: Ints
    sides: Ints
    vertices: int

    def only(self, kept: Mask) -> "Arcs":
        return Arcs(self.tails[kept], self.heads[kept], self.sides[kept], self.vertices)

    def graph(self) -> sp.csr_array:
        """An entry is 3 where both sides have the arc."""
        return sp.csr_array((self.sides, (self.tails, self.heads)), shape=(self.vertices,) * 2)


class Matroids(NamedTuple):
    """The two sides, with the edges that every configuration must take or must avoid."""

    left: Side
    right: Side
    forced: Mask
    forbidden: Mask

    @classmethod
    def unpinned(cls, left: Side, right: Side) -> "Matroids":
        return cls(left, right, *np.zeros((2, left.size), dtype=bool))

    def arcs(self, left_base: Mask, right_base: Mask) -> Arcs:
        """The exchanges that leave the forced and forbidden edges alone."""
        size = self.left.size
        left, right = self.left.exchanges(left_base), self.right.exchanges(right_base)
        for ends in (right.drops, right.adds):
            ends[ends > size] += left.hubs
        arcs = Arcs(
            np.concatenate([left.drops, right.adds]),
            np.concatenate([left.adds, right.drops]),
            np.repeat(np.array([1, 2], np.int8), [len(left.drops), len(right.drops)]),
            size + 2 + left.hubs + right.hubs,
        )
        pinned = np.zeros(arcs.vertices, dtype=bool)
        pinned[:size] = self.forced | self.forbidden
        return arcs.only(~(pinned[arcs.tails] | pinned[arcs.heads])) if pinned.any() else arcs

    def exchange_graph(self, left_base: Mask, right_base: Mask) -> sp.csr_array:
        """The pattern of `arcs`, as a sparse matrix."""
        graph = self.arcs(left_base, right_base).graph()
        graph.data = np.broadcast_to(1.0, graph.nnz)  # SciPy's searches would copy to floats.
        return graph

    def parts(self, base: Mask) -> tuple[Ints, int]:
        """Strong components at a common base: each edge's (-1 if alone), and the outside's."""
        labels = connected_components(self.exchange_graph(base, base), connection="strong")[1]
        parts = labels[: len(base)]
        return np.where(np.bincount(labels)[parts] > 1, parts, -1), labels[len(base)]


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


def common_base(matroids: Matroids, guess: Mask | None = None) -> Mask | Obstruction:
    """A valid configuration, which is `guess` if that is one, or the reason why none exists."""
    left, right, forced, forbidden = matroids
    if guess is not None:
        is_base = all((side.log_values(guess) > -np.inf).all() for side in (left, right))
        if is_base and not np.where(guess, forbidden, forced).any():
            return guess
    if is_flow := left.flat and right.flat:
        for first, second in (left, right), (right, left):
            filled, is_valid = fill(first.flat, second.flat, second.owner, forced, forbidden)
            if is_valid:
                return filled
    if (forced & forbidden).any():
        return _stuck_node(0, left, left.owner[np.argmax(forced & forbidden)])
    pins = 4.0 * forced - 4.0 * forbidden - 1.0
    scores = pins + 2.0 * (largest_flow(*matroids) if is_flow else _overlap(matroids, pins))
    bases = [left.greedy(scores), right.greedy(scores)]
    for number, (side, base) in enumerate(zip((left, right), bases, strict=True)):
        stuck = side.log_values(base) == -np.inf
        stuck[side.owner[np.where(base, forbidden, forced)]] = True
        if stuck.any():
            return _stuck_node(number, side, np.argmax(stuck))
    reached = _reconcile(matroids, bases, lambda arcs, sources: arcs)
    return bases[0] if reached is None else _obstruction(matroids, bases, reached)


def heaviest_base(left: Side, right: Side, scores: Floats) -> Mask:
    """The common base of greatest total score, for two sides that have a common base.

    The scores are split between the sides so that each side's base is the best for its share
    (Frank). Dijkstra's distances move the split until some paths from + to - cost nothing.
    """
    size = left.size
    unit = whole_unit(np.abs(scores).max(initial=0), int(left.ranks.sum()))
    whole = np.append(np.round(scores / unit), 0.0)  # The outside scores 0.
    share = np.round(whole / 2)

    def costless(arcs: Arcs, sources: Ints) -> Arcs:
        costs = _costs(arcs, share, share - whole)
        # Columns number the arcs at first, so that the two sides' parallel arcs stay apart.
        shape = arcs.vertices, len(costs)
        rows = sp.csr_array((costs, (arcs.tails, np.arange(len(costs)))), shape=shape)
        graph = sp.csr_array((rows.data, arcs.heads[rows.indices], rows.indptr), shape[:1] * 2)
        distances = dijkstra(graph, indices=sources, min_only=True)
        ours = distances[: size + 1]
        np.minimum(distances, ours[ours < np.inf].max(), out=distances)
        share[:] += ours
        return arcs.only(costs + distances[arcs.tails] == distances[arcs.heads])

    bases = [left.greedy(share[:size]), right.greedy((whole - share)[:size])]
    _reconcile(Matroids.unpinned(left, right), bases, costless)
    return bases[0]


def whole_unit(largest: float, terms: int) -> float:
    """The least power of two in whose multiples sums of `terms` scores stay exact.

    Exchanges along a path are valid only if ties between path costs are recognised exactly.
    """
    return math.ldexp(1, max(math.frexp(largest)[1] + (terms + 1).bit_length() - 49, -1074))


def _costs(arcs: Arcs, left_levels: Floats, right_levels: Floats) -> Floats:
    """How far each arc descends on its own side's levels. A hub is level with its highest head."""
    costs, first_hub = np.empty(len(arcs.tails)), len(left_levels)
    for side, levels in (1, left_levels), (2, right_levels):
        own = arcs.sides == side
        tails, heads = arcs.tails[own], arcs.heads[own]
        levels = np.append(levels, np.full(arcs.vertices - first_hub, levels.min()))
        from_hub = tails >= first_hub
        np.maximum.at(levels, tails[from_hub], levels[heads[from_hub]])
        costs[own] = levels[tails] - levels[heads]
    return costs


def _reconcile(
    matroids: Matroids, bases: list[Mask], usable: Callable[[Arcs, Ints], Arcs]
) -> Ints | None:
    """Make the two bases equal. If no path leads to a -, return the vertices that a + reaches."""
    with progress("intersecting matroids", "paths") as advance:
        while not np.array_equal(bases[0], bases[1]):
            check_time()
            excess = bases[0].astype(np.int32) - bases[1]
            excess = np.append(excess, -excess.sum())
            sources = np.flatnonzero(excess > 0)
            graph = usable(matroids.arcs(*bases), sources).graph()
            root = graph.shape[0] - 1
            graph += sp.csr_array(
                (sources >= 0, (np.full_like(sources, root), sources)), graph.shape
            )
            order, previous = breadth_first_order(graph, root)
            reached = order[order < len(excess)]
            if not (excess[reached] < 0).any():
                return reached
            paths = list(_disjoint_paths(graph, previous, reached[excess[reached] < 0], excess))
            advance(_exchange(matroids, bases, graph, paths))
    return None


def _disjoint_paths(
    graph: sp.csr_array, previous: Ints, sinks: Ints, excess: Ints
) -> Iterator[list[int]]:
    """Paths of a search tree that share no vertex, but for the outside as its excess allows."""
    outside, root = len(excess) - 1, len(previous) - 1
    spare, used = abs(excess[outside]), {root}
    last_arcs = [(previous[sink], sink) for sink in sinks if sink != outside]
    if excess[outside] < 0:
        used.add(outside)
        hubs = graph[:, [outside]].nonzero()[0]
        last_arcs += [(hub, outside) for hub in hubs[previous[hubs] >= 0]]
    for vertex, sink in last_arcs:
        path = [sink]
        while vertex not in used:
            path.append(vertex)
            used.add(vertex)
            vertex = previous[vertex]
        if vertex != root or (sink == outside and not spare):
            continue
        if outside in (sink, path[-1]):
            spare -= 1
            if spare and sink != outside:
                used.remove(outside)
        yield path[::-1]


def _exchange(
    matroids: Matroids, bases: list[Mask], graph: sp.csr_array, paths: list[list[int]]
) -> int:
    """Exchange along those paths that never meet one node at one depth, and count them.

    No arc skips a depth, so such exchanges form a triangular system, and are valid together.
    """
    size, owners = matroids.left.size, (matroids.left.owner, matroids.right.owner)
    tails, heads = np.array([arc for path in paths for arc in pairwise(path)]).T
    sides = iter((1 - graph[tails, heads] % 2).tolist())
    visited: set[tuple[int, int, int]] = set()
    count = 0
    for path in paths:
        steps = [(next(sides), *arc) for arc in pairwise(path)]
        visits = {(k, owners[k][e], depth) for depth, (k, e, _) in enumerate(steps) if e < size}
        if visits.isdisjoint(visited):
            visited |= visits
            count += 1
            for side, *ends in steps:
                for edge in ends:
                    if edge < size:
                        bases[side][edge] ^= True
    return count


def _overlap(matroids: Matroids, pins: Ints) -> Mask:
    """A first guess: each side in turn copies as much of the other's base as it can."""
    rng, guess = np.random.default_rng(0), np.zeros(len(pins), dtype=bool)
    for side in (matroids.left, matroids.right) * 4:
        check_time()
        guess = side.greedy(pins + 2.0 * guess + 0.5 * rng.random(len(pins)))
    return guess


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
    taking, giving = matroids[:2][demanding], matroids[:2][1 - demanding]
    taken, given = edges[bases[demanding][edges]], edges[bases[1 - demanding][edges]]
    takers, givers = np.unique(taking.owner[taken]), np.unique(giving.owner[edges])
    return Obstruction(demanding, takers, givers, edges, len(taken), len(given))
