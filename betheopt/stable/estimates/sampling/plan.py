"""What the particles do: the order of the edges, and the chances that each step multiplies.

With P the law of a node under its fields, its value is f(x) = P(x) p(e^fields) e^-<fields,x>,
and P(x) is a product of conditional chances. A *tracked* node keeps a state that gives the next
one, so its edges still to come are summed out as the guide expects them. A cardinality node of the
leading side is instead *drawn* whole, given what its neighbours now want. Every other edge is a
step of its own, between two tracked nodes.
"""

import math
from functools import partial
from typing import TypeGuard

import numpy as np
from scipy.special import log_expit

from betheopt.foundations.arrays import Floats, Ints, Mask, has_twin, offsets
from betheopt.foundations.montecarlo.sampler import Islands, Proposal
from betheopt.stable.estimates.bethe_point import typical_messages
from betheopt.stable.estimates.parts import Parts
from betheopt.stable.estimates.sampling.automata import Automata, automata
from betheopt.stable.estimates.sampling.particles import Steps, run_islands
from betheopt.stable.estimates.sampling.samples import empty_islands
from betheopt.stable.messages.certificate import Point
from betheopt.stable.nodes.determinantal import Determinantal
from betheopt.stable.nodes.protocol import Node
from betheopt.stable.nodes.side import Side

_LARGEST_LOG_COIN = 300.0  # Only a value with a chance below e^-300 has a larger coin.


def planned_proposal(
    guide: Point, parts: Parts, leader: int, priorities: Ints
) -> tuple[Proposal, Ints]:
    """A proposal for any model, and the order of the free edges in its samples.

    The nodes of side `leader` take their turns in order of `priorities`.
    """
    core, both = guide.core, (guide.left, guide.right)
    sides = (core.right, core.left) if leader else (core.left, core.right)
    lead, responses = sides[0], both[:: 1 - 2 * leader]
    order = np.lexsort((priorities[lead.owner], parts.edges))
    drawn = _drawn_nodes(*sides)
    leaders = lead.owner[order]
    begins = np.append(True, leaders[1:] != leaders[:-1]) | ~drawn[leaders]
    turns = np.empty(len(order), np.int64)
    turns[order] = np.cumsum(begins) - 1

    # Shifting a drawn node's fields by a constant keeps its recursion within a float's range.
    tilts = np.where(drawn, typical_messages(lead, responses[0]), 0.0)
    tracked = ~drawn[lead.owner]
    log_odds = core.log_weights + tilts[lead.owner] - responses[1].fields
    log_odds -= tracked * responses[0].fields
    log_coins = np.column_stack([np.zeros(len(order)), log_odds])
    ends = [log_expit(np.multiply.outer(own.logits, [-1, 1])) for own in responses]
    log_means = np.logaddexp(*(log_coins + tracked[:, None] * ends[0] + ends[1]).T)
    coins = np.exp(np.minimum(log_coins - log_means[:, None], _LARGEST_LOG_COIN))
    log_scale = log_means.sum() - tilts @ lead.ranks + responses[1].log_p.sum()
    log_scale += responses[0].log_p[~drawn].sum() + core.log_constant

    tracker = _Tracker(order, turns, sides)
    tracker.follow(0, ~drawn, responses[0].fields)
    tracker.follow(1, np.ones(len(sides[1].ranks), dtype=bool), responses[1].fields)
    step_nodes = leaders[begins]
    program = Steps(
        offsets(np.bincount(parts.nodes[leader][step_nodes])),
        np.append(np.flatnonzero(begins), len(order)),
        (lead.ranks * drawn)[step_nodes].astype(np.int64),
        np.exp(np.where(drawn, lead.log_empty + tilts, -np.inf))[step_nodes],
        coins[order],
        *tracker.arrays(),
        # Each lone edge adds up to boost² / 4 to the weights' variance.
        boost=min(0.6, 1.5 / math.sqrt(1 + tracked.sum())),
    )
    states, matrices = program.widths
    memory = int(4 * states + 8 * matrices * program.vectors.shape[2] ** 2 + len(order))
    return Proposal(
        partial(_run, program), _cost(program), memory, float(log_scale), parts.total
    ), order


def _run(program: Steps, seeds: Ints, size: int, record: bool) -> Islands:
    islands = empty_islands(len(seeds), len(program.parts) - 1, len(program.coins) * record)
    run_islands(program, seeds, size, *islands)
    return islands


def _cost(program: Steps) -> float:
    recursions = (program.ranks + 1) @ np.diff(program.steps) / 3
    matrices = np.square(program.dimensions, dtype=float).sum() / 4
    return float(20 * len(program.ranks) + 5 * len(program.coins) + recursions + matrices)


def _is_matrix(batch: Node) -> TypeGuard[Determinantal]:
    """Whether a node is tracked by linear algebra, its bases being too many to list."""
    return isinstance(batch, Determinantal) and not batch.is_listable


def _matrix_nodes(side: Side) -> Mask:
    return np.repeat([*map(_is_matrix, side.batches)], [len(b.ranks) for b in side.batches])


def _drawn_nodes(lead: Side, follow: Side) -> Mask:
    """The cardinality nodes whose edges all go to different automata, which are independent."""
    drawn = lead.counters.copy()
    drawn[has_twin(lead.owner, follow.owner)] = False
    drawn[lead.owner[_matrix_nodes(follow)[follow.owner]]] = False
    return drawn


class _Tracker:
    """Gathers, for both ends of every edge, what the kernel needs to follow the node there."""

    def __init__(self, order: Ints, turns: Ints, sides: tuple[Side, Side]) -> None:
        self.order, self.turns, self.sides = order, turns, sides
        self.slots, self.roots = np.full((2, len(order), 2), -1, np.int32)
        self.dimensions = np.zeros((len(order), 2), np.int32)
        ranks = (side.ranks[_matrix_nodes(side)].max(initial=0) for side in sides)
        self.vectors = np.zeros((len(order), 2, max(ranks)))
        self.machines: list[Automata] = []
        self.states = 0
        self.widths = np.zeros(2, np.int64)

    def follow(self, end: int, kept: Mask, fields: Floats) -> None:
        """Track the `kept` nodes of one side."""
        if not kept.any():
            return
        side, first = self.sides[end], 0
        for batch in side.batches:
            own, first = kept[first : first + len(batch.ranks)], first + len(batch.ranks)
            edge_order = np.lexsort((self.turns[batch.edges], batch.owner))
            openers = batch.edges[edge_order[batch.starts[:-1]]]
            if _is_matrix(batch):
                self.roots[openers, end], self.dimensions[batch.edges, end] = 0, batch.ranks[0]
                self.vectors[batch.edges, end, : batch.ranks[0]] = batch.frame(
                    fields[batch.edges]
                ).T
            elif own.any():
                roots, moves, chances = automata(batch, own, edge_order, fields[batch.edges])
                moves += self.states
                self.roots[openers[own], end] = roots[own] + self.states
                self.machines.append(Automata(roots, moves, chances))
                self.states += len(moves)
        opens, closes = (side.reduce(extreme, self.turns) for extreme in (np.minimum, np.maximum))
        matrices, slots = _matrix_nodes(side), np.full(len(kept), -1)
        for pool, nodes in enumerate([kept & ~matrices, matrices]):
            slots[nodes] = self.widths[pool] + _share_slots(opens[nodes], closes[nodes])
            self.widths[pool] = slots[nodes].max(initial=self.widths[pool] - 1) + 1
        self.slots[:, end] = slots[side.owner]

    def arrays(self) -> tuple[Ints, Ints, Ints, Floats, Ints, Floats, Ints]:
        """The fields of a `Steps` from `slots` to `widths`."""
        machines = self.machines or [
            Automata(self.order, np.zeros((0, 2), np.int32), np.zeros((0, 2)))
        ]
        _, moves, chances = (
            map(np.concatenate, zip(*machines, strict=True)) if machines[1:] else machines[0]
        )
        slots, roots, dimensions, vectors = (
            values[self.order] for values in (self.slots, self.roots, self.dimensions, self.vectors)
        )
        return slots, roots, moves, chances, dimensions, vectors, self.widths


def _share_slots(opens: Ints, closes: Ints) -> Ints:
    """The fewest slots for some intervals: each takes the slot that has been free the longest."""
    by_opening, by_closing = np.argsort(opens), np.argsort(closes)
    finished = np.searchsorted(closes[by_closing], opens[by_opening])
    width = (np.arange(1, len(opens) + 1) - finished).max(initial=0)
    slots = np.empty(len(opens), np.int64)
    slots[by_opening[:width]] = np.arange(width)
    for node, predecessor in zip(by_opening[width:].tolist(), by_closing.tolist(), strict=False):
        slots[node] = slots[predecessor]
    return slots
