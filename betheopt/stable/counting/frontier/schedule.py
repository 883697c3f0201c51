"""From an order of the edges to the steps of the frontier recursion, and how many states it has."""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from betheopt.foundations.arrays import Floats, Ints, Mask, offsets
from betheopt.foundations.kernels import kernel
from betheopt.stable.counting.frontier.layers import KEY_BITS, SLOT, STEP
from betheopt.stable.counting.parts import Part, log_binomial
from betheopt.stable.nodes.diagram import trie
from betheopt.stable.nodes.side import Side


class Bases(NamedTuple):
    """One node's bases, as rows over its `edges`, with their log-values.

    Once they are sorted, a state of their trie is the first row with its prefix. Entry (k, state)
    of `jumps` is the state after taking edge k, or -1 if no base goes on that way. Leaving the
    edge keeps the state, and is allowed unless taking it does.
    """

    edges: Ints
    bases: Mask
    log_f: Floats
    jumps: Ints = np.zeros(0, np.int32)

    @classmethod
    def of(cls, side: Side, node: int) -> "Bases":
        batch, number = side.batch_of(node)
        listing = batch.tabulate()
        rows, bases = listing.rows_of(number)
        edges = listing.edges[slice(*listing.starts[number : number + 2])]
        return cls(edges, bases, listing.log_f[rows])

    def sorted_along(self, times: Ints) -> "Bases":
        """The edges in the order of their `times`, and the bases in lexicographic order."""
        columns = np.argsort(times)
        rows, is_new = trie(self.bases[:, columns], np.zeros(len(self.bases), int))
        bases = self.bases[rows][:, columns]
        states = np.maximum.accumulate(is_new * np.arange(len(rows), dtype=np.int32), axis=1)
        edge, row = np.nonzero(is_new[1:] & bases.T)
        jumps = np.full(bases.T.shape, -1, dtype=np.int32)
        jumps[edge, states[edge, row]] = row
        return Bases(self.edges[columns], bases, self.log_f[rows], jumps)


class NodeGraph:
    """A part's nodes in one numbering, the left ones first.

    Attributes:
        ends: The left node and the right node of each edge.
        listed: The nodes whose state is a row of a list of bases, and not a count.
        digits: How many values each node's state can take.
    """

    def __init__(self, part: Part) -> None:
        left, right = part.nodes
        self.part, self.sides = part, np.repeat([0, 1], [len(left), len(right)])
        self.ends = np.stack([left.owner, len(left) + right.owner], axis=1)
        self.numbers, self.degrees, self.ranks, self.log_empty, counters = (
            np.concatenate([getattr(left, name), getattr(right, name)])
            for name in ("numbers", "degrees", "ranks", "log_empty", "counters")
        )
        self.listed, self.optional = ~counters, self.log_empty > -np.inf
        self.digits, self.listing_seconds = self.ranks + 1.0, 0.0
        for node in np.flatnonzero(self.listed):
            batch, number = part.sides[self.sides[node]].batch_of(self.numbers[node])
            self.digits[node], seconds = batch.listing_cost(number)
            self.listing_seconds += seconds

    @cached_property
    def listings(self) -> dict[int, Bases]:
        return {
            node: Bases.of(self.part.sides[self.sides[node]], self.numbers[node])
            for node in np.flatnonzero(self.listed).tolist()
        }

    def tallies(self, nodes: Ints, seen: Ints) -> Floats:
        """Rows that describe some nodes after `seen` of their edges.

        They are a bound on the log-states, the fewest and the most edges that a node can have
        taken, and the difference of those two. The first and the last are 0 once it is closed.
        """
        ranks, unseen, listed = self.ranks[nodes], self.degrees[nodes] - seen, self.listed[nodes]
        least = np.where(self.optional[nodes], 0, np.maximum(ranks - unseen, 0))
        most = np.minimum(seen, ranks)
        prefixes = np.minimum(seen * math.log(2), np.log(self.digits[nodes]))
        logs = np.where(listed, prefixes, np.log(most - least + 1))
        return np.array([logs * (unseen > 0), least, most, (most - least) * (unseen > 0)])


class Schedule:
    """The recursion that decides a part's edges in the given `order`.

    Each step multiplies by one factor, which a label names. The t-th edge has the labels 2t and
    2t + 1, for leaving and taking it. Each `weighed` node then has one for each final digit.

    Attributes:
        states: The predicted number of states after each edge; infinite if keys would overflow.
    """

    def __init__(self, graph: NodeGraph, order: Ints) -> None:
        self.graph, self.order, self.ends = graph, order, graph.ends[order]
        by_node, starts = np.argsort(self.ends, axis=None, kind="stable"), offsets(graph.degrees)
        seen = np.empty(self.ends.size, dtype=np.int64)
        seen[by_node] = np.arange(1, len(seen) + 1) - np.repeat(starts[:-1], graph.degrees)
        self.seen = seen.reshape(-1, 2)
        self.weighed = graph.listed | graph.optional
        self.states = self._predicted_states()

    def _predicted_states(self) -> Floats:
        graph, ends = self.graph, self.ends
        opens, closes = self.seen == 1, self.seen == graph.degrees[ends]
        widths = np.ceil(np.log2(graph.digits))[ends]
        freed = (widths * closes).sum(axis=1)
        if (np.cumsum((widths * opens).sum(axis=1) - freed) + freed).max() > KEY_BITS:
            return np.full(len(ends), np.inf)
        changes = self._tallies(self.seen) - self._tallies(self.seen - 1)
        log_product, excess, spans, counted, variance = changes.sum(axis=2).cumsum(axis=1)
        # Both sides have taken as many edges. So the open counts, measured from the bottom of their
        # windows on the left and from the top on the right, add up to `excess`, less at most the
        # other nodes' slack. A sum of uniform counts is nearly normal.
        top, deviation = excess - counted / 2, np.sqrt(np.maximum(variance, 0) + 1e-9)
        share = ndtr((top + 0.5) / deviation) - ndtr((top - spans + counted - 0.5) / deviation)
        states = np.exp(log_product) * share
        # States are also no more numerous than the choices of either side alone.
        log_bases = log_binomial(graph.degrees + graph.optional, graph.ranks)
        log_bases = np.where(graph.listed, np.log(graph.digits), log_bases)
        log_choices = np.cumsum(log_bases[ends] * opens, axis=0).min(axis=1)
        return np.clip(states, 1, np.exp(np.minimum(log_choices, KEY_BITS)))

    def _tallies(self, seen: Ints) -> Floats:
        """What each edge's two nodes add to the sums above, after `seen` of their own edges."""
        logs, least, most, spread = self.graph.tallies(self.ends, seen)
        counted, excess = spread * ~self.graph.listed[self.ends], np.where([0, 1], most, -least)
        return np.array([logs, excess, most - least, counted, counted * (counted + 2) / 12])

    @cached_property
    def listings(self) -> dict[int, Bases]:
        """The listed nodes' bases, sorted as their digits number them."""
        edges = self.graph.part.edges[self.order]
        sorter = np.argsort(edges)
        return {
            node: own.sorted_along(sorter[np.searchsorted(edges, own.edges, sorter=sorter)])
            for node, own in self.graph.listings.items()
        }

    @cached_property
    def digits(self) -> Ints:
        digits = self.graph.ranks + 1
        digits[self.graph.listed] = [len(own.bases) for own in self.listings.values()]
        return digits

    @cached_property
    def first_labels(self) -> Ints:
        """Where each node's labels start, and then where the last ones end."""
        return 2 * len(self.order) + offsets(self.digits * self.weighed)

    @cached_property
    def program(self) -> tuple[Ints, Ints, Ints]:
        """The steps, their slots and the tries, as `layers.trace_onto` takes them."""
        graph = self.graph
        kinds = graph.degrees, graph.ranks, graph.optional, graph.listed
        steps, slots = lay_out(self.ends, *kinds, self.digits, self.first_labels)
        tries = [own.jumps.ravel() for own in self.listings.values()]
        return steps, slots, np.concatenate([np.zeros(0, np.int32), *tries])


@kernel
def lay_out(
    ends: Ints,
    degrees: Ints,
    ranks: Ints,
    optional: Mask,
    listed: Mask,
    digits: Ints,
    labels: Ints,
) -> tuple[Ints, Ints]:
    """A step for each edge and for the closing of each weighed node, with their slots."""
    state, jumps = np.zeros((5, len(ranks)), np.int64), 0
    closing, widths, seen, first_jumps, frontier = state[0], state[1], state[2], state[3], state[4]
    for node in range(len(ranks)):
        while 1 << widths[node] < digits[node]:
            widths[node] += 1
        first_jumps[node], jumps = jumps, jumps + listed[node] * digits[node] * degrees[node]
    for time in range(len(ends)):
        for side in range(2):
            node = ends[time, side]
            closing[node] = 4 * time + 2 * (listed[node] or optional[node]) + side
    steps = np.zeros(len(ends) + len(ranks), STEP)
    slots = np.zeros((len(steps), 2), SLOT)
    step = size = 0
    for time in range(len(ends)):
        for node in ends[time]:
            if not seen[node] and widths[node]:
                frontier[size], size = node, size + 1
        steps[step]["label"] = 2 * time
        for side, node in enumerate(ends[time]):
            slot = slots[step, int(closing[node] > closing[ends[time, 1 - side]])]
            for other in frontier[:size]:
                slot["shift"] += widths[other] * (closing[other] < closing[node])
            slot["width"], slot["opened"] = widths[node], 0 if seen[node] else widths[node]
            slot["jumps"] = first_jumps[node] + seen[node] * digits[node] if listed[node] else -1
            seen[node] += 1
            slot["least"] = max(ranks[node] - degrees[node] + seen[node], 0) * (not optional[node])
            slot["most"] = min(seen[node], ranks[node])
            steps[step]["dropped"] += widths[node] * (closing[node] == 4 * time + side)
        step += 1
        for side, node in enumerate(ends[time]):
            if closing[node] == 4 * time + 2 + side:
                steps[step]["label"], steps[step]["dropped"] = labels[node], widths[node]
                steps[step]["closes"] = 1
                slots[step, 0]["jumps"] = slots[step, 1]["jumps"] = -1
                step += 1
        before, size = size, 0
        for node in frontier[:before]:
            frontier[size], size = node, size + (closing[node] // 4 > time)
    return steps[:step], slots[:step]
