"""The proposal for any model: the order of the edges, and the chances that each step multiplies.

With P the law of a node under its fields, its value is f(x) = P(x) p(e^fields) e^-<fields,x>,
and P(x) is a product of conditional chances. A *tracked* node keeps a state that gives the next
one, so its edges still to come are summed out as the guide expects them. A cardinality node of the
leading side is instead *drawn* whole, given what its neighbours now want. Every other edge is a
step of its own, between two tracked nodes.
"""

import math
from functools import partial
from typing import NamedTuple, TypeGuard

import numpy as np
from scipy.special import log_expit

from betheopt.foundations.arrays import Floats, Ints, Mask, has_twin, offsets
from betheopt.foundations.kernels import inline_kernel, kernel, leaf_kernel, vector_kernel
from betheopt.foundations.montecarlo.particles import DEGENERATE, resampling_step, uniform
from betheopt.foundations.montecarlo.sampler import Proposal, filled_islands
from betheopt.stable.estimates.bethe_point import typical_messages
from betheopt.stable.estimates.parts import Parts
from betheopt.stable.estimates.sampling.automata import automata
from betheopt.stable.messages.certificate import Point
from betheopt.stable.nodes.determinantal import Determinantal
from betheopt.stable.nodes.protocol import Node
from betheopt.stable.nodes.side import Side

_LARGEST_LOG_COIN = 300.0  # Only a value with a chance below e^-300 has a larger coin.
_CHANCE_ERROR = 1e-12  # the round-off in a determinantal chance, before small pivots magnify it


class Steps(NamedTuple):
    """The arrays that the kernel reads. Edges are in the order in which they are sampled.

    Attributes:
        parts, steps: Where each part's steps start, and where each step's edges start.
        ranks, empty: A drawn node's rank and its value for taking nothing; rank 0 is a lone edge.
        coins: The factor for each value of an edge, besides the chances at its tracked ends.
        slots: Where a particle keeps the state of each end. End 1 is at the side that follows.
        roots: An automaton's first state, 0 for a determinantal node, or -1 if it is under way.
        moves, chances: All the automata.
        dimensions, vectors: The rank of a determinantal end, else 0, and its whitened column.
        widths: How many slots there are for automata, and how many for determinantal nodes.
        boost: A lone edge's value of chance q is tried with a chance of at least boost·√q.
    """

    parts: Ints
    steps: Ints
    ranks: Ints
    empty: Floats
    coins: Floats
    slots: Ints
    roots: Ints
    moves: Ints
    chances: Floats
    dimensions: Ints
    vectors: Floats
    widths: Ints
    boost: float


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

    step_nodes = leaders[begins]
    program = Steps(
        offsets(np.bincount(parts.nodes[leader][step_nodes])),
        np.append(np.flatnonzero(begins), len(order)),
        (lead.ranks * drawn)[step_nodes].astype(np.int64),
        np.exp(np.where(drawn, lead.log_empty + tilts, -np.inf))[step_nodes],
        coins[order],
        *_tracking(sides, drawn, [own.fields for own in responses], turns, order),
        # Each lone edge adds up to boost² / 4 to the weights' variance.
        boost=min(0.6, 1.5 / math.sqrt(1 + tracked.sum())),
    )
    states, matrices = program.widths
    memory = int(4 * states + 8 * matrices * program.vectors.shape[2] ** 2 + len(order))
    cost = 20 * len(step_nodes) + 5 * len(order) + (program.ranks + 1) @ np.diff(program.steps) / 3
    cost += np.square(program.dimensions, dtype=float).sum() / 4
    run = partial(filled_islands, partial(_run_islands, program), parts.total, len(order))
    return Proposal(run, cost, memory, float(log_scale), parts.total), order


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


def _tracking(
    sides: tuple[Side, Side], drawn: Mask, fields: list[Floats], turns: Ints, order: Ints
) -> tuple[Ints, Ints, Ints, Floats, Ints, Floats, Ints]:
    """The fields of a `Steps` from `slots` to `widths`: how to follow the tracked nodes."""
    slots, dimensions = np.zeros((2, len(order), 2), np.int32)
    roots = np.full_like(slots, -1)
    rank = max(side.ranks[_matrix_nodes(side)].max(initial=0) for side in sides)
    vectors, widths = np.zeros((len(order), 2, rank)), np.zeros(2, np.int64)
    moves, chances = [np.zeros((0, 2), np.int32)], [np.zeros((0, 2))]
    for end, side in enumerate(sides):
        kept = np.ones(len(side.ranks), dtype=bool) if end else ~drawn
        for batch in side.batches if kept.any() else ():
            own, heard = kept[side.owner[batch.edges[batch.starts[:-1]]]], fields[end][batch.edges]
            edge_order = np.lexsort((turns[batch.edges], batch.owner))
            openers = batch.edges[edge_order[batch.starts[:-1]]]
            if _is_matrix(batch):
                roots[openers, end], dimensions[batch.edges, end] = 0, batch.ranks[0]
                vectors[batch.edges, end, : batch.ranks[0]] = batch.frame(heard).T
            elif own.any():
                found, earlier = automata(batch, own, edge_order, heard), sum(map(len, moves))
                roots[openers[own], end] = found.roots[own] + earlier
                moves.append(found.moves + earlier)
                chances.append(found.chances)
        opens, closes = (side.reduce(extreme, turns) for extreme in (np.minimum, np.maximum))
        matrices, places = _matrix_nodes(side), np.full(len(kept), -1)
        for pool, nodes in enumerate([kept & ~matrices, matrices]):
            places[nodes] = widths[pool] + _share_slots(opens[nodes], closes[nodes])
            widths[pool] = places[nodes].max(initial=widths[pool] - 1) + 1
        slots[:, end] = places[side.owner]
    joined = np.concatenate(moves), np.concatenate(chances)
    return slots[order], roots[order], *joined, dimensions[order], vectors[order], widths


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


@kernel
def _run_islands(
    program: Steps, seeds: Ints, size: int, log_z: Floats, samples: Mask, variance: Floats
) -> None:
    """Run one island of `size` particles for each seed.

    Fills in each island's estimate for each part, its sample if `samples` has any columns, and its
    `variance`: the weights' relative variance, added up over the resamplings.
    """
    p, rank, cells = program, program.vectors.shape[2], 0
    for step in range(len(p.ranks)):
        cells = max(cells, (p.steps[step + 1] - p.steps[step] + 1) * (p.ranks[step] + 4))
    weights, no_gains, scratch = np.empty(size), np.empty(0), np.empty(cells + 2 * rank)
    parents, stream = np.empty(size, np.int64), np.empty(1, np.uint64)
    states = np.empty((size, p.widths[0]), np.int32)
    matrices = np.empty((size, p.widths[1], rank * rank + 1))
    values = np.empty((size, samples.shape[1]), np.bool_)
    for island in range(len(seeds)):
        stream[0], variance[island] = seeds[island], 0.0
        for part in range(len(p.parts) - 1):
            first, last = p.steps[p.parts[part]], p.steps[p.parts[part + 1]]
            weights[:], log_z[island, part] = 1.0, 0.0
            for step in range(p.parts[part], p.parts[part + 1]):
                _open_nodes(p, step, states, matrices)
                if p.ranks[step]:
                    _draw_node(p, step, weights, states, values, scratch, stream)
                else:
                    _draw_edge(p, p.steps[step], weights, states, matrices, values, scratch, stream)
                threshold = DEGENERATE if p.steps[step + 1] < last else -1.0
                log_mean, spread = resampling_step(weights, no_gains, parents, stream, threshold)
                log_z[island, part] += log_mean
                if log_mean == -np.inf:
                    variance[island] += size * (2 - p.steps[step] / last)  # the sooner, the worse
                    break
                if spread > threshold:
                    variance[island] += spread
                    _copy(parents, states, matrices, values[:, first : p.steps[step + 1]])
            winner = int(uniform(stream) * size)
            for edge in range(first, min(last, samples.shape[1])):
                samples[island, edge] = values[winner, edge]


@inline_kernel
def _open_nodes(p: Steps, step: int, states: Ints, matrices: Floats) -> None:
    """Start the tracked nodes that this step is the first to meet."""
    for edge in range(p.steps[step], p.steps[step + 1]):
        for end in range(2):
            slot, root, rank = p.slots[edge, end], p.roots[edge, end], p.dimensions[edge, end]
            for particle in range(len(states) if root >= 0 else 0):
                if rank == 0:
                    states[particle, slot] = root
                    continue
                for cell in range(rank * rank):
                    matrices[particle, slot, cell] = cell % (rank + 1) == 0
                matrices[particle, slot, -1] = _CHANCE_ERROR


@vector_kernel
def _draw_node(
    p: Steps,
    step: int,
    weights: Floats,
    states: Ints,
    values: Mask,
    scratch: Floats,
    stream: Ints,
) -> None:
    """Toss a coin for each edge of a cardinality node, conditioned on the number of heads."""
    first, degree = p.steps[step], p.steps[step + 1] - p.steps[step]
    coins, slots, taken = p.coins[first:], p.slots[first:], np.empty(degree, np.bool_)
    tails, heads, laws = scratch[:degree], scratch[degree : 2 * degree], scratch[2 * degree :]
    for particle in range(len(weights)):
        if weights[particle] == 0:
            continue
        for k in range(degree):
            state = np.uint32(states[particle, np.uint32(slots[k, 1])])
            tails[k], heads[k] = (
                coins[k, 0] * p.chances[state, 0],
                coins[k, 1] * p.chances[state, 1],
            )
        weights[particle] *= toss(tails, heads, p.ranks[step], p.empty[step], laws, stream, taken)
        for k in range(degree if weights[particle] > 0 else 0):
            slot = np.uint32(slots[k, 1])
            states[particle, slot] = p.moves[np.uint32(states[particle, slot]), np.uint8(taken[k])]
            if values.shape[1]:
                values[particle, np.uint64(first + k)] = taken[k]


@vector_kernel
def _draw_edge(
    p: Steps,
    edge: int,
    weights: Floats,
    states: Ints,
    matrices: Floats,
    values: Mask,
    scratch: Floats,
    stream: Ints,
) -> None:
    """Toss one edge's coin, weighted by the chances at both its ends.

    A determinantal node's state is a matrix M, which gives the edge with column q the chance
    q'Mq, and changes by rank one. Its last cell is the round-off in such a chance.
    """
    rank = p.vectors.shape[2]
    images, pivots = scratch[: 2 * rank].reshape(2, rank), scratch[2 * rank :]
    for particle in range(len(weights)):
        if weights[particle] == 0:
            continue
        tail, head = p.coins[edge, 0], p.coins[edge, 1]
        for end in range(2):
            slot, size = p.slots[edge, end], np.uint64(p.dimensions[edge, end])
            if size == 0:
                tail *= p.chances[states[particle, slot], 0]
                head *= p.chances[states[particle, slot], 1]
                continue
            chance, noise = 0.0, matrices[particle, slot, -1]
            for i in range(size):
                entry = 0.0
                for j in range(size):
                    entry += matrices[particle, slot, i * size + j] * p.vectors[edge, end, j]
                images[end, i], chance = entry, chance + entry * p.vectors[edge, end, i]
            pivots[end] = chance
            tail *= 1 - chance if chance < 1 - noise else 0.0
            head *= chance if chance > noise else 0.0
        if not tail + head > 0:
            weights[particle] = 0.0
            continue
        # Both ends may count the same evidence against a rare value, so we try it more often.
        rare = min(tail, head) / (tail + head)
        boosted = max(rare, p.boost * math.sqrt(rare))
        surprise = uniform(stream) < boosted
        taken = surprise == (head < tail)
        weights[particle] *= head if taken else tail
        weights[particle] /= boosted if surprise else 1 - boosted
        if values.shape[1]:
            values[particle, edge] = taken
        for end in range(2):
            slot, size = p.slots[edge, end], np.uint64(p.dimensions[edge, end])
            if size == 0:
                states[particle, slot] = p.moves[states[particle, slot], int(taken)]
                continue
            pivot = pivots[end] if taken else pivots[end] - 1
            matrices[particle, slot, -1] += _CHANCE_ERROR / abs(pivot)
            for i in range(size):
                multiple = images[end, i] / pivot
                for j in range(size):
                    matrices[particle, slot, i * size + j] -= multiple * images[end, j]


@kernel
def _copy(parents: Ints, states: Ints, matrices: Floats, values: Mask) -> None:
    for particle, parent in enumerate(parents):
        if parent != particle:
            for slot in range(states.shape[1]):
                states[particle, slot] = states[parent, slot]
            for slot in range(matrices.shape[1]):
                for cell in range(matrices.shape[2]):
                    matrices[particle, slot, cell] = matrices[parent, slot, cell]
            for edge in range(values.shape[1]):
                values[particle, edge] = values[parent, edge]


@leaf_kernel
def toss(
    tails: Floats, heads: Floats, rank: int, empty: float, laws: Floats, stream: Ints, taken: Mask
) -> float:
    """Fill in `taken`, and return the total weight of the outcomes with `rank` heads.

    With a rank of one, no heads at all counts too, by the factor `empty`. `laws` is room for
    (coins + 1) x (rank + 2) numbers: entry (k, c + 1) is the weight with which the coins from k on
    show c heads. Indices are unsigned to spare numba its test for negative ones.
    """
    degree, one, width = len(tails), np.uint64(1), np.uint64(rank + 2)
    last = np.uint64(degree) * width
    for c in range(width):
        laws[last + c] = 0.0
    laws[last + one], laws[last + one + one] = 1.0, empty
    none, single = 1.0, empty
    for back in range(degree):
        k = np.uint64(degree - 1 - back)
        tail, head, here, later = tails[k], heads[k], k * width, (k + one) * width
        none, single = tail * none, tail * single + head * none
        laws[here], laws[here + one], laws[here + one + one] = 0.0, none, single
        for c in range(one + one, width - one):
            laws[here + c + one] = tail * laws[later + c + one] + head * laws[later + c]
    # One random number decides how many tails come before the next head.
    total, needed, run = laws[width - one], np.uint64(rank), 1.0
    threshold = uniform(stream) * total
    for index in range(degree):
        k = np.uint64(index)
        run *= tails[k]
        onward = (k + one) * width + needed
        taken[k] = run * laws[onward + one] <= threshold and heads[k] * laws[onward] > 0
        if taken[k]:
            threshold = uniform(stream) * laws[onward]
            needed, run = needed - one, 1.0
    return total
