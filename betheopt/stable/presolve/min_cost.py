"""The heaviest choice of edges that meets each node's total: a minimum-cost flow.

A taken edge carries one unit from its left node to its right node. An at-most-one node has one
more arc, to or from the outside, which stands for taking no edge.
"""

import heapq
from typing import NamedTuple, Self

import numpy as np

from betheopt.foundations.arrays import Floats, Ints, Mask
from betheopt.foundations.clock import check_time
from betheopt.foundations.kernels import kernel
from betheopt.foundations.progress import progress
from betheopt.foundations.simd import select
from betheopt.stable.nodes.side import Side

_SCANS_AT_ONCE = 10**7  # arcs, between looks at the clock
_PRICING_ROUNDS = 4


class FlowNetwork(NamedTuple):
    """Arcs for the edges, then for the left and the right at-most-one nodes.

    The vertices are the left nodes, the right nodes and, last, the outside.
    """

    tails: Ints
    heads: Ints
    lefts: int
    outside: int

    @classmethod
    def of(cls, left: Side, right: Side, base: Mask) -> tuple[Self, Mask]:
        """The network of two sides, and the flow of a valid configuration."""
        lefts, outside = len(left.ranks), len(left.ranks) + len(right.ranks)
        rows, columns = np.flatnonzero(left.optional), lefts + np.flatnonzero(right.optional)
        tails = np.concatenate([left.owner, rows, np.full_like(columns, outside)], dtype=np.int32)
        heads = [lefts + right.owner, np.full_like(rows, outside), columns]
        is_idle = np.ones(outside, dtype=bool)
        is_idle[left.owner[base]] = is_idle[lefts + right.owner[base]] = False
        flow = np.concatenate([base, is_idle[rows], is_idle[columns]])
        return cls(tails, np.concatenate(heads, dtype=np.int32), lefts, outside), flow

    @staticmethod
    def scores(left: Side, right: Side, on_edges: Floats) -> Floats:
        """The arcs' scores: those of the edges, and then the log-values of taking none."""
        return np.concatenate([on_edges, *(s.log_empty[s.optional] for s in (left, right))])

    def only(self, kept: Mask) -> "FlowNetwork":
        return self._replace(tails=self.tails[kept], heads=self.heads[kept])

    def heaviest(self, scores: Floats, flow: Mask) -> tuple[Mask, Floats]:
        """The flow of greatest score with the totals of `flow`, and potentials π that prove it.

        Taken arcs have score >= π[tail] - π[head], and the others <=. Whole scores give whole π.
        """
        state = _start(*self, scores, flow)
        vertex = _augment(0, self.tails, self.heads, scores, *state)
        if vertex < 2 * self.outside:
            with progress("augmenting", "nodes", total=2 * self.outside) as advance:
                while (done := vertex) < 2 * self.outside:
                    check_time()
                    vertex = _augment(done, self.tails, self.heads, scores, *state)
                    advance(vertex - done)
        return state[0], state[1]


@kernel
def _start(
    tails: Ints, heads: Ints, lefts: int, outside: int, scores: Floats, given: Mask
) -> tuple[Mask, Floats, Ints, Ints, Ints]:
    """A flow that is best for its own totals, its potentials, each vertex's excess, and its arcs.

    The nodes take turns to price themselves, which leaves little excess. Ties go to `given`.
    """
    starts, ranks = np.zeros(outside + 3, np.int64), np.zeros(outside + 1, np.int64)
    for arc in range(len(tails)):
        for end in (tails[arc], heads[arc]):
            starts[end + 2] += 1
            ranks[end] += given[arc]
    largest = 0
    for vertex in range(outside + 1):
        starts[vertex + 2] += starts[vertex + 1]
        largest = max(largest, ranks[vertex] if vertex < outside else 0)
    arcs = np.empty(2 * len(tails), np.int32)
    for arc in range(len(tails)):
        for end in (tails[arc], heads[arc]):
            arcs[starts[end + 1]] = arc
            starts[end + 1] += 1
    potentials, gains = np.zeros(outside + 1), np.empty(len(tails))
    flow, excess = np.zeros(len(tails), np.bool_), np.zeros(outside + 1, np.int64)
    for rounds_left in range(_PRICING_ROUNDS if largest > 1 else 1, 0, -1):
        for vertex in range(outside - 1, -1, -1):
            own, wanted = arcs[starts[vertex] : starts[vertex + 1]], ranks[vertex]
            if len(own) and tails[own[-1]] == outside:
                potentials[vertex] = -scores[own[-1]]  # It is indifferent to staying empty.
            elif len(own):
                for k, arc in enumerate(own):
                    other = potentials[heads[arc]] if vertex < lefts else -potentials[tails[arc]]
                    gains[k] = scores[arc] + other
                price = select(gains, len(own), max(wanted, 1))
                potentials[vertex] = price if vertex < lefts else -price
                for turn in range(3 if vertex < lefts and rounds_left == 1 else 0):
                    for k, arc in enumerate(own):
                        ties = gains[k] == price and turn > 0 and given[arc] == (turn == 1)
                        if wanted and (ties or (turn == 0 and gains[k] > price)):
                            flow[arc], wanted = True, wanted - 1
                            excess[heads[arc]] += 1
    for vertex in range(lefts, outside):
        excess[vertex] -= ranks[vertex]
        if excess[vertex] < 0 and tails[arcs[starts[vertex + 1] - 1]] == outside:
            flow[arcs[starts[vertex + 1] - 1]], excess[vertex] = True, excess[vertex] + 1
    return flow, potentials, excess, starts, arcs


@kernel
def _augment(
    turn: int,
    tails: Ints,
    heads: Ints,
    scores: Floats,
    flow: Mask,
    potentials: Floats,
    excess: Ints,
    starts: Ints,
    arcs: Ints,
) -> int:
    """Send each excess along a shortest path, and then fetch what each vertex lacks.

    The outside gives or takes any amount. Each vertex has two turns; returns the next one.
    """
    outside, scans = len(potentials) - 1, 0
    distances, entries = np.full(outside + 1, np.inf), np.empty(outside + 1, np.int64)
    while turn < 2 * outside and scans < _SCANS_AT_ONCE:
        source, sign = turn % outside, 1 if turn < outside else -1
        if sign * excess[source] <= 0:
            turn += 1
            continue
        heap, settled, sink, shortest = [(np.inf, 0, source)], [(source, 0.0)], -1, np.inf
        distances[source], scanned = -np.inf, 0
        while scanned < len(settled) or heap[0][0] < shortest:
            if scanned == len(settled):
                distance, _, vertex = heapq.heappop(heap)
                if distance > distances[vertex]:
                    continue
                settled.append((vertex, distance))
                distances[vertex] = -np.inf
            vertex, distance = settled[scanned]
            scanned += 1
            if distance >= shortest:
                continue
            scans += starts[vertex + 1] - starts[vertex]
            for arc in arcs[starts[vertex] : starts[vertex + 1]]:
                if ((tails[arc] == vertex) != flow[arc]) != (sign > 0):
                    continue
                other = tails[arc] + heads[arc] - vertex
                gain = scores[arc] - (potentials[tails[arc]] - potentials[heads[arc]])
                onward = distance + max(gain if flow[arc] else -gain, 0.0)
                if onward < shortest and onward < distances[other]:
                    entries[other] = arc
                    if other == outside or sign * excess[other] < 0:
                        sink, shortest = other, onward
                    elif onward == distance:  # Ties go breadth first, which keeps paths short.
                        settled.append((other, onward))
                        distances[other] = -np.inf
                    else:
                        distances[other] = onward
                        heapq.heappush(heap, (onward, len(settled), other))
        for vertex, distance in settled:
            potentials[vertex] += sign * (distance - shortest)
            distances[vertex] = np.inf
        for _, _, vertex in heap:
            distances[vertex] = np.inf
        excess[source], excess[sink] = excess[source] - sign, excess[sink] + sign
        while sink != source:
            arc = entries[sink]
            flow[arc], sink = not flow[arc], tails[arc] + heads[arc] - sink
    return turn
