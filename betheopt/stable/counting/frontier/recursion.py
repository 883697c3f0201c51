"""The frontier recursion: decide one edge at a time, and remember only the unfinished nodes.

Every term is positive, so nothing cancels. The same recursion runs on floats and on residues.
"""

import math
from collections import deque
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit

from betheopt.foundations import residues
from betheopt.foundations.arrays import Floats, Ints
from betheopt.stable.counting.frontier import layers
from betheopt.stable.counting.frontier.schedule import Schedule
from betheopt.stable.counting.method import (
    MEMORY,
    UNAFFORDABLE,
    Advance,
    Method,
    PricedCount,
    Sum,
    Task,
    modular_count,
)

STATE_SECONDS = 1.5e-8
EDGE_SECONDS = 1e-6
_LANE_SECONDS = 1.5e-9
_MARGINALS_COST = 4
_STATE_BYTES = 150
_TAPE_ARCS = 1 << 16  # the fewest that are traced at once, if there are so many
_MOST_LANES = 64  # primes in one pass


class _Layer(NamedTuple):
    """The states before a step, each with the sum over the paths that reach it."""

    step: int
    keys: Ints
    sums: Floats


class Frontier(Method):
    """Z as a sum over paths through layers of states, for any nodes and any weights."""

    name = "frontier recursion"

    def __init__(self, task: Task, schedule: Schedule) -> None:
        _, self.log_weights, self.rationals, self.marginals = task
        self.schedule, states = schedule, schedule.states
        self.states, self.widest = states.sum(), states.max()
        self.pass_seconds = STATE_SECONDS * self.states + EDGE_SECONDS * len(states)
        self.seconds = self.pass_seconds * (_MARGINALS_COST if task.marginals else 1)
        self.seconds += schedule.graph.listing_seconds
        # Marginals keep about the geometric mean of one layer and all of them.
        kept = math.sqrt(self.states * self.widest) / 2 if task.marginals else 0
        if (self.widest + kept) * _STATE_BYTES > MEMORY:
            self.seconds = math.inf

    def evaluate(self, advance: Advance) -> Sum:
        graph, listings = self.schedule.graph, self.schedule.listings
        log_f = {node: own.log_f for node, own in listings.items()}
        factors = layers.wide(
            self._factors(0.0, self.log_weights, graph.log_empty[graph.optional], log_f)
        )
        one = np.array([[1.0, 0.0]])
        layer = _Layer(0, np.zeros(1, np.int64), one)
        checkpoints, spacing = [layer], 1
        for count, (_, _, layer) in enumerate(self._onward(checkpoints[0], factors, advance), 1):
            if self.marginals and count % spacing == 0:
                checkpoints.append(layer)
                if len(checkpoints) > 4 * spacing:
                    checkpoints, spacing = checkpoints[::2], 2 * spacing
        if not len(layer.keys):
            return Sum(-math.inf)
        log_z = float(layers.logs_of(layer.sums)[0])
        if not self.marginals:
            return Sum(log_z)
        flows, onward = np.zeros_like(factors), one
        for checkpoint in reversed(checkpoints):
            tapes = list(islice(self._onward(checkpoint, factors, advance), spacing))
            for arcs, sums, layer in reversed(tapes):
                last, onward = onward[: len(layer.keys)], np.zeros_like(sums)
                onward[len(sums) - len(last) :] = last
                layers.add_flows(flows, *arcs, sums, onward, factors)
        left, taken = layers.logs_of(flows[: 2 * len(self.log_weights)]).reshape(-1, 2).T
        return Sum(log_z, expit(taken - left)[np.argsort(self.schedule.order)])

    def count(self, found: Sum, limit: float) -> PricedCount:
        schedule, graph, rationals = self.schedule, self.schedule.graph, self.rationals
        listing_seconds = sum(
            rationals.values_seconds(graph.sides[node], graph.numbers[node], len(own.bases))
            for node, own in schedule.listings.items()
        )
        if listing_seconds > limit:
            return UNAFFORDABLE
        empties = [
            rationals.empties(side, nodes.numbers[nodes.optional])
            for side, nodes in enumerate(graph.part.nodes)
        ]
        values = {
            node: rationals.values(graph.sides[node], graph.numbers[node], own.edges, own.bases)
            for node, own in schedule.listings.items()
        }
        factors = self._factors(
            1, rationals.weights(graph.part.edges), np.concatenate(empties), values
        )
        # Every path takes one factor from each step, so each step may be scaled on its own.
        starts = np.append(np.sort(schedule.program[0]["label"]), len(factors))
        integers, scale = residues.cleared(factors, starts)
        # Presolve's minors differ from their exact values by a factor each.
        log_z = found.log_z + sum(
            residues.logarithm(values[node][0]) - own.log_f[0]
            for node, own in schedule.listings.items()
        )
        room = MEMORY / 4 / (24 * self.widest + 8 * len(integers))
        width = max(min(int(room), _MOST_LANES), 1)

        def remainders(primes: list[int], advance: Advance) -> Iterator[float]:
            for lanes in np.array_split(primes, math.ceil(len(primes) / width)):
                layer = _Layer(0, np.zeros(1, np.int64), np.ones((1, len(lanes))))
                reduced = residues.reduced(integers, lanes.tolist())
                tapes = self._onward(layer, reduced, advance, lanes)
                yield from deque(tapes, maxlen=1).pop()[2].sums[0]

        per_prime = self.pass_seconds / width + self.states * _LANE_SECONDS
        seconds, run = modular_count(remainders, per_prime, log_z, integers, scale)
        return PricedCount(seconds + listing_seconds + self.pass_seconds, run)

    def _factors(self, one: Any, weights: Any, empties: Any, values: dict[int, Any]) -> Any:
        """The factor of each label, as logarithms or as exact numbers."""
        schedule, firsts = self.schedule, self.schedule.first_labels
        factors = np.full(firsts[-1], one, dtype=weights.dtype)
        factors[1 : firsts[0] : 2] = weights[schedule.order]
        factors[firsts[:-1][schedule.graph.optional]] = empties
        for node, own in values.items():
            factors[firsts[node] : firsts[node + 1]] = own
        return factors

    def _onward(
        self, layer: _Layer, factors: Floats, advance: Advance, primes: Any = ()
    ) -> Iterator[tuple[Ints, Floats, _Layer]]:
        """Each tape of arcs from `layer` on, with the sums at its states and its last layer."""
        program, primes = self.schedule.program, np.array(primes, dtype=float)
        while layer.step < len(program[0]):
            size = len(layer.keys)
            room = max(2 * size, int(min(4 * self.states, _TAPE_ARCS))) + 1
            arcs, keys = np.empty((3, room), np.int32), np.empty(size + room, np.int64)
            keys[:size] = layer.keys
            step, first, last, used = layers.trace_onto(*program, layer.step, keys, size, arcs)
            (tails, heads, labels), sums = arcs[:, :used], np.zeros((last, factors.shape[1]))
            sums[:size] = layer.sums
            layers.accumulate(sums, heads, sums, tails, factors, labels, primes)
            advance(self.pass_seconds * (step - layer.step) / len(program[0]))
            layer = _Layer(step, keys[first:last], sums[first:])
            yield arcs[:, :used], sums, layer
