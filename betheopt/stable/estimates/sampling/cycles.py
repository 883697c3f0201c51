"""A Markov chain on cycles of base exchanges, for any model whose nodes are matroids.

Each edge is cut in two halves, one for each of its nodes. A cycle begins by flipping one half. Its
node makes up for that by flipping another, so that it has a base again. The twin of that half must
then flip too, and so on until the first edge is whole. A node may also refuse, and send the cycle
back. Each node's choice is reversible, so every cycle is accepted: this is the directed loop of
Syljuåsen and Sandvik (2002). Left nodes always answer the loss of an edge, and right nodes a gain.

A node that may stay empty has one more half, with no twin. A cycle that begins at such a half is a
path, and ends at another; any other cycle leaves those halves alone.

Any split of an edge's log-weight between its halves is valid. The tempered Bethe fields make each
side want an edge as much as the other does, which keeps cycles short.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit

from betheopt.foundations.arrays import Floats, Ints, offsets
from betheopt.foundations.kernels import inlined, kernel, vector_leaf_kernel
from betheopt.foundations.montecarlo.particles import pick, uniform
from betheopt.foundations.simd import exp, log
from betheopt.stable.estimates.sampling.chains import State, Walk
from betheopt.stable.messages.certificate import Point
from betheopt.stable.nodes.determinantal import Determinantal
from betheopt.stable.nodes.elimination import CANCELLED
from betheopt.stable.nodes.protocol import Node
from betheopt.stable.nodes.side import Side
from betheopt.stable.nodes.stability.exchange import hashes
from betheopt.stable.presolve.intersection import heaviest_base

# How a node values its exchanges. A determinantal node has the number of its matrix instead.
_COUNTED, _LISTED, _ASKED = -1, -2, -3
_LISTING_SECONDS = 10.0  # nominal; a chain that must ask the nodes takes about as long


class Halves(NamedTuple):
    """The left halves of the E edges, then the right ones, then those that have no twin.

    Attributes:
        size, lefts: E, and the number of left nodes, which come before the right ones.
        nodes, fields: Each half's node, and its share of the log-weight.
        beginnings: Running totals of the chances that a cycle begins at each half.
        starts, ranks, kinds: Each node's places in a state's `order`, its rank and its kind.
        keys, first_bases, bases, log_f: Each half's random number; and for listed nodes, where
            their bases start, the sums of those bases' keys in order, and their log-values.
        vectors: For each half of a determinantal node, its vector.
    """

    size: int
    lefts: int
    nodes: Ints
    fields: Floats
    beginnings: Floats
    starts: Ints
    ranks: Ints
    kinds: Ints
    keys: Ints
    first_bases: Ints
    bases: Ints
    log_f: Floats
    vectors: Floats


class Bases(NamedTuple):
    """The halves node by node, with those in the node's base first, and each half's place there.

    For each determinantal node, `inverses` inverts the matrix whose rows are its base's vectors.
    """

    order: Ints
    places: Ints
    inverses: Floats


def cycle_walk(guide: Point) -> Walk:
    """The chain for any nodes. It is compiled, unless some have too many bases to list."""
    core, responses = guide.core, (guide.left, guide.right)
    step = (
        -1
        if core.right.counters[core.right.owner].sum() > core.left.counters[core.left.owner].sum()
        else 1
    )
    (left, right), (own, _) = (core.left, core.right)[::step], responses[::step]
    halves, asked = _halves(left, right, own.fields, core.log_weights, own.logits)
    nodes, starts, ranks, size = halves.nodes, halves.starts, halves.ranks, halves.size
    matrices = np.flatnonzero(halves.kinds >= 0)
    in_base = np.arange(len(nodes)) - starts[np.sort(nodes)] < ranks[np.sort(nodes)]

    def start(noise: Floats) -> Bases:
        held = np.tile(heaviest_base(left, right, own.logits + noise), 2)
        is_empty = np.bincount(nodes[: 2 * size], held) == 0
        order = np.lexsort((~np.append(held, is_empty[nodes[2 * size :]]), nodes))
        return Bases(
            order, np.argsort(order), np.zeros((len(matrices), *halves.vectors.shape[1:] * 2))
        )

    def ask(state: Bases, half: int, others: Ints) -> Floats:
        batch, members = asked[nodes[half]]
        gains = np.empty(len(nodes))
        position = int(np.argmax(members == half))
        gains[members] = batch.exchange_gains(in_base[state.places[members]], position)
        return gains[others]

    def run(
        states: State, streams: Ints, cycles: int, sweeps: int, longest: int, counts: Ints
    ) -> int:
        loop, steps = getattr(_run, "__wrapped__", _run) if asked else _run, 0
        for state, stream, own in zip(map(Bases, *states), streams, counts, strict=True):
            for inverse, node in zip(state.inverses, matrices, strict=True):  # Round-off builds up.
                rank, base = ranks[node], state.order[starts[node] :]
                inverse[:rank, :rank] = np.linalg.inv(halves.vectors[base[:rank], :rank])
            steps += loop(
                halves, state, stream, cycles, sweeps, longest, own, ask if asked else None
            )
        return steps

    edges = np.append(np.arange(size), np.full(len(nodes) - size, -1))
    choices = size / len(left.ranks) + size / len(right.ranks) * left.ranks.sum() / size
    cost = 1e4 * choices if asked else 100 + 10 * choices + halves.vectors.shape[1] ** 2 / 4
    steps = int(ranks.sum())
    return Walk(start, run, lambda state: state[0][in_base], edges, size, steps, float(cost))


def _halves(
    left: Side, right: Side, fields: Floats, log_weights: Floats, logits: Floats
) -> tuple[Halves, dict[int, tuple[Node, Ints]]]:
    """The halves, and for each node that must be asked, its batch and that batch's halves."""
    size, lefts = left.size, len(left.ranks)
    ranks, log_empty = (
        np.append(left.ranks, right.ranks),
        np.append(left.log_empty, right.log_empty),
    )
    optional = np.flatnonzero(log_empty > -np.inf)
    nodes = np.concatenate([left.owner, lefts + right.owner, optional])
    fields = np.concatenate([fields, log_weights - fields, log_empty[optional]])
    # A cycle's reverse begins at the same edge, and a path's at another half without a twin.
    variances = expit(logits) * expit(-logits) + 0.01 * left.ranks.sum() / size
    beginnings = np.cumsum(np.concatenate([variances, variances, np.full(len(optional), 0.25)]))

    batches = [
        (b, size * k + b.edges) for k, side in enumerate((left, right)) for b in side.batches
    ]
    width = max((b.ranks[0] for b, _ in batches if isinstance(b, Determinantal)), default=0)
    kinds, keys = np.full(len(ranks), _COUNTED), hashes(len(nodes))
    vectors, listed, asked = np.zeros((len(nodes), width)), [(nodes[:0], keys[:0], fields[:0])], {}
    others = [
        b
        for b, _ in batches
        if not (b.counts_only or b.is_listable or isinstance(b, Determinantal))
    ]
    can_list = (
        sum(b.listing_cost(k)[1] for b in others for k in range(len(b.ranks))) < _LISTING_SECONDS
    )
    for batch, members in batches:
        own = nodes[members[batch.starts[:-1]]]
        if isinstance(batch, Determinantal):
            kinds[own] = max(kinds.max() + 1, 0)
            matrix = batch.tableau(logits[batch.edges]).matrix
            lengths = np.abs(matrix).max(axis=0)
            vectors[members, : len(matrix)] = (matrix / lengths).T
            fields[members] += batch.log_lengths + 2 * np.log(lengths)
        elif batch.counts_only:
            continue
        elif batch.is_listable or can_list:
            kinds[own], listing = _LISTED, batch.tabulate()
            sums = np.add.reduceat(keys[members][listing.bases.indices], listing.bases.indptr[:-1])
            listed.append((own[listing.row_owner], sums, listing.log_f))
        else:
            kinds[own] = _ASKED
            asked |= dict.fromkeys(own.tolist(), (batch, members))
    holders, bases, log_f = map(np.concatenate, zip(*listed, strict=True))
    order, first_bases = (
        np.lexsort((bases, holders)),
        offsets(np.bincount(holders, None, len(ranks))),
    )
    halves = Halves(
        *(size, lefts, nodes, fields, beginnings, offsets(np.bincount(nodes)), ranks, kinds),
        *(keys, first_bases, bases[order], log_f[order], vectors),
    )
    return halves, asked


@kernel
def _run(
    halves: Halves,
    state: Bases,
    stream: Ints,
    cycles: int,
    sweeps: int,
    longest: int,
    counts: Ints,
    ask: Callable[..., Any] | None,
) -> int:
    """See `Walk`. This sweeps one chain, and undoes single cycles."""
    nodes, starts, ranks, twins = halves.nodes, halves.starts, halves.ranks, 2 * halves.size
    gains, column = np.empty(len(nodes)), np.empty(halves.vectors.shape[1])
    trail, steps = np.empty((longest, 2), np.int64), 0
    for _ in range(sweeps):
        for _ in range(cycles):
            mass = uniform(stream) * halves.beginnings[-1]
            first = half = np.searchsorted(halves.beginnings, mass)
            if _is_held(halves, state, half) != (nodes[half] < halves.lefts):
                continue
            for length in range(len(trail)):
                node, is_held = nodes[half], _is_held(halves, state, half)
                middle = starts[node] + ranks[node]
                others = (
                    state.order[middle : starts[node + 1]]
                    if is_held
                    else state.order[starts[node] : middle]
                )
                _gains(halves, state, half, others, gains, column)
                if ask is not None:  # noqa: SIM102 (numba drops this branch only if it is alone)
                    if halves.kinds[node] == _ASKED:
                        gains[: len(others)] = ask(state, half, others)
                other = _choose(halves, half, is_held, others, gains, first >= twins, stream)
                _swap(halves, state, half, other, column)
                trail[length, 0], trail[length, 1], steps = half, other, steps + 1
                half = (other + halves.size) % twins
                if other >= twins or (first < twins and (other == first or half == first)):
                    break
            else:
                for length in range(len(trail) - 1, -1, -1):
                    _swap(halves, state, trail[length, 0], trail[length, 1], column)
        for node in range(len(ranks)):
            for place in range(starts[node], starts[node] + ranks[node]):
                counts[state.order[place]] += 1
    return max(steps, 1)


@inlined
def _is_held(halves: Halves, state: Bases, half: int) -> bool:
    node = halves.nodes[half]
    return state.places[half] < halves.starts[node] + halves.ranks[node]


@vector_leaf_kernel
def _gains(
    halves: Halves, state: Bases, half: int, others: Ints, gains: Floats, column: Floats
) -> None:
    """Fill in what the node's log-value gains if `half` is exchanged with each of the `others`."""
    node, is_held = halves.nodes[half], _is_held(halves, state, half)
    kind, first, rank = halves.kinds[node], halves.starts[node], halves.ranks[node]
    if kind == _LISTED:
        key = np.uint64(0)
        for place in range(first, first + rank):
            key += halves.keys[state.order[place]]
        now = _look_up(halves, node, key)
        for k in range(len(others)):
            change = halves.keys[others[k]] - halves.keys[half]
            gains[k] = _look_up(halves, node, key + change if is_held else key - change) - now
    elif kind >= 0:  # By Cramer's rule, the determinant is multiplied by an entry of the tableau.
        if is_held:
            for j in range(rank):
                column[j] = state.inverses[kind, j, state.places[half] - first]
            for k in range(len(others)):
                entry, vector = 0.0, halves.vectors[others[k]]
                for j in range(rank):
                    entry += column[j] * vector[j]
                gains[k] = entry
        else:
            _coordinates(state.inverses[kind], halves.vectors[half], gains[:rank])
        noise = 0.0
        for k in range(len(others)):
            noise = max(noise, CANCELLED * abs(gains[k]))
        for k in range(len(others)):
            gains[k] = 2 * log(abs(gains[k])) if abs(gains[k]) > noise else -np.inf
    else:
        gains[: len(others)] = 0.0


@inlined
def _look_up(halves: Halves, node: int, key: int) -> float:
    """The log-value of the base with this sum of keys, by bisection."""
    low, high = halves.first_bases[node], halves.first_bases[node + 1] - 1
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if halves.bases[middle] < key else (low, middle)
    return halves.log_f[low] if halves.bases[low] == key else -np.inf


@vector_leaf_kernel
def _choose(
    halves: Halves,
    half: int,
    is_held: bool,
    others: Ints,
    gains: Floats,
    is_path: bool,
    stream: Ints,
) -> int:
    """The half to exchange with, or `half` to refuse: Gibbs's rule, made keener by Liu's (1996)."""
    weights, top, total = gains[: len(others)], 0.0, 0.0
    for k in range(len(others)):
        change = halves.fields[others[k]] - halves.fields[half]
        is_open = is_path or others[k] < 2 * halves.size
        weights[k] = weights[k] + (change if is_held else -change) if is_open else -np.inf
        top = max(top, weights[k])
    for k in range(len(others)):
        weights[k] = exp(weights[k] - top)
        total += weights[k]
    k = pick(weights, uniform(stream) * total)
    return others[k] if uniform(stream) * (total - weights[k] + exp(-top)) < total else half


@vector_leaf_kernel
def _swap(halves: Halves, state: Bases, half: int, other: int, column: Floats) -> None:
    """Exchange a half that is in its node's base with one that is not, or a half with itself."""
    node, (order, places, inverses) = halves.nodes[half], state
    drop, add = (half, other) if places[half] < places[other] else (other, half)
    if halves.kinds[node] >= 0 and half != other:
        inverse, rank = inverses[halves.kinds[node]], halves.ranks[node]
        pivot = places[drop] - halves.starts[node]
        _coordinates(inverse, halves.vectors[add], column[:rank])
        scale, column[pivot] = 1 / column[pivot], column[pivot] - 1
        for j in range(rank):
            multiple = inverse[j, pivot] * scale
            for k in range(rank if multiple else 0):
                inverse[j, k] -= multiple * column[k]
    order[places[drop]], order[places[add]] = add, drop
    places[drop], places[add] = places[add], places[drop]


@vector_leaf_kernel
def _coordinates(inverse: Floats, vector: Floats, out: Floats) -> None:
    """A vector in terms of the base. A tree's vectors are sparse, so zeros are skipped."""
    out[:] = 0.0
    for j in range(len(out)):
        entry = vector[j]
        for k in range(len(out) if entry else 0):
            out[k] += entry * inverse[j, k]
