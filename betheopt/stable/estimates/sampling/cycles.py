"""A Markov chain on cycles of base exchanges, for any model whose nodes are matroids.

Each edge is cut in two halves, one for each of its nodes. A cycle begins by flipping one half. Its
node makes up for that by flipping another, so that it has a base again. The twin of that half must
then flip too, and so on until the first edge is whole. A node may also refuse, and send the cycle
back. Each node's choice is reversible, so every cycle is accepted: this is the directed loop of
Syljuåsen and Sandvik (2002). Left nodes always answer the loss of an edge, and right nodes a gain.

A node that may stay empty has one more half, its *vacancy*, with no twin. A cycle that begins at a
vacancy is a path, and ends at another; any other cycle leaves the vacancies alone.

Any split of an edge's log-weight between its halves is valid. One that follows the tempered Bethe
fields makes each side want an edge as much as the other does, which keeps cycles short.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit

from betheopt.foundations.arrays import Floats, Ints, offsets, owners
from betheopt.foundations.clock import check_time
from betheopt.foundations.kernels import kernel, vector_leaf_kernel
from betheopt.foundations.montecarlo.particles import pick, uniform
from betheopt.foundations.simd import exp, log
from betheopt.stable.estimates.sampling.chains import Walk, dispersed
from betheopt.stable.messages.certificate import Point
from betheopt.stable.nodes.determinantal import Determinantal
from betheopt.stable.nodes.protocol import Node
from betheopt.stable.nodes.stability.exchange import hashes
from betheopt.stable.presolve.intersection import heaviest_base

_COUNTED, _LISTED, _PIVOTED, _ASKED = range(4)  # how a node values its exchanges
_LISTING_SECONDS = 10.0  # nominal; a chain that must ask the nodes takes about as long
_CANCELLED = 1e-9  # Looser than in one elimination, since round-off builds up over many pivots.


class Halves(NamedTuple):
    """The halves node by node, the left nodes first. A node's vacancy is its last half.

    Attributes:
        lefts: The number of left nodes.
        nodes, twins, fields: Each half's node, its twin or -1, and its share of the log-weight.
        beginnings: Running totals of the chances that a cycle begins at each half.
        starts, firsts, kinds: Each node's halves, its places in a state, and its kind.
        blocks: Two rows: where each node's listed bases start, and where its tableau does.
        keys, bases, log_f: A random number for each half; their sum over each listed base, in
            order within a node; and that base's log-value.
    """

    lefts: int
    nodes: Ints
    twins: Ints
    fields: Floats
    beginnings: Floats
    starts: Ints
    firsts: Ints
    kinds: Ints
    blocks: Ints
    keys: Ints
    bases: Ints
    log_f: Floats


class Holdings(NamedTuple):
    """The halves that are `held`, each half's place among them or -1, and the nodes' tableaus."""

    held: Ints
    places: Ints
    tableaus: Floats


def cycle_walk(guide: Point, rng: np.random.Generator) -> Walk:
    """The chain for any nodes. It is compiled, unless some have too many bases to list."""
    left, right, log_weights = guide.core[:3]
    logits, share = guide.left.logits, (log_weights + guide.left.fields - guide.right.fields) / 2
    ranks, size = np.append(left.ranks, right.ranks), left.size
    log_empty = np.append(left.log_empty, right.log_empty)
    optional = np.flatnonzero(log_empty > -np.inf)
    nodes = np.concatenate([owners(left.starts), len(left.ranks) + owners(right.starts), optional])
    # Entry e of `order` stands for edge e's left half, E + e for its right one, then the vacancies.
    order = np.concatenate([left.edges, size + right.edges, 2 * size + np.arange(len(optional))])
    order, nodes = order[np.argsort(nodes, kind="stable")], np.sort(nodes)
    twins = np.where(order < 2 * size, np.argsort(order)[(order + size) % (2 * size)], -1)
    fields = np.concatenate([share, log_weights - share, log_empty[optional]])
    # A cycle's reverse begins at the same edge, and a path's at another vacancy.
    variances = expit(logits) * expit(-logits) + 0.01 * left.ranks.sum() / size
    beginnings = np.concatenate([variances, variances, np.full(len(optional), 0.25)])[
        order
    ].cumsum()
    fields, starts, firsts = fields[order], offsets(np.bincount(nodes)), offsets(ranks)

    batches, keys = left.batches + right.batches, hashes(len(nodes))
    leaders, kinds = offsets([len(batch.ranks) for batch in batches]), _kinds(batches)
    spans = [slice(a, b) for a, b in zip(starts[leaders], starts[leaders[1:]], strict=False)]
    listed, pivoted = [(nodes[:0], keys[:0], fields[:0])], []
    for batch, kind, node, span in zip(batches, kinds, leaders, spans, strict=False):
        if isinstance(batch, Determinantal):
            fields[span] += batch.log_lengths
            pivoted.append((batch, span, slice(firsts[node], firsts[node + 1])))
        elif kind == _LISTED:
            listing = batch.tabulate()
            sums = np.add.reduceat(keys[span][listing.bases.indices], listing.bases.indptr[:-1])
            listed.append((node + listing.row_owner, sums, listing.log_f))
    holders, bases, log_f = map(np.concatenate, zip(*listed, strict=True))
    kinds, by_key = kinds[owners(leaders)], np.lexsort((bases, holders))
    cells = (kinds == _PIVOTED) * ranks * np.diff(starts)
    blocks = np.array([offsets(np.bincount(holders, None, len(ranks))), offsets(cells)])
    halves = Halves(
        *(len(left.ranks), nodes, twins, fields, beginnings, starts, firsts, kinds, blocks),
        *(keys, bases[by_key], log_f[by_key]),
    )

    def start(noise: Floats) -> Ints:
        is_held = heaviest_base(left, right, logits + noise)[order % size] & (twins >= 0)
        return np.flatnonzero(is_held | (np.bincount(nodes, is_held) == 0)[nodes] & (twins < 0))

    def ask(state: Holdings, half: int) -> Floats:
        check_time()
        node, number = nodes[half], np.searchsorted(starts[leaders], half, "right") - 1
        first, base = spans[number].start, state.places[spans[number]] >= 0
        gains = batches[number].exchange_gains(base, half - first)
        return gains[starts[node] - first : starts[node + 1] - first]

    def run(trail: Ints, streams: Ints, cycles: int, longest: int) -> int:
        steps, is_asking = 0, _ASKED in kinds
        for own, stream in zip(trail, streams, strict=True):
            check_time()
            held, places, tableaus = own[0].copy(), np.full(len(nodes), -1), [np.zeros(0)]
            places[held] = 0
            for batch, span, rows in pivoted:
                matrix, pivots, _ = batch.tableau_at(places[span] == 0)
                held[rows] = span.start + pivots
                tableaus.append(matrix.ravel())
            places[held] = np.arange(len(held))
            state = Holdings(held, places, np.concatenate(tableaus))
            loop = getattr(_run, "__wrapped__", _run) if is_asking else _run
            steps += loop(halves, state, own, stream, cycles, longest, ask if is_asking else None)
        return steps

    choices = np.diff(starts) @ ranks / ranks.sum()
    cost = 1e4 * choices if _ASKED in kinds else 50 + 5 * choices + cells @ ranks / ranks.sum() / 8
    edges = np.where(order < size, order, -1)
    return Walk(dispersed(start, size, rng), run, edges, int(ranks.sum()), float(cost))


def _kinds(batches: list[Node]) -> Ints:
    """How each batch values its exchanges. A user's family is listed if that is affordable."""
    kinds = np.array([_PIVOTED if isinstance(b, Determinantal) else _LISTED for b in batches])
    kinds[[batch.counts_only for batch in batches]] = _COUNTED
    large = [k for k, b in enumerate(batches) if kinds[k] == _LISTED and not b.is_listable]
    costs = [
        batches[k].listing_cost(node)[1] for k in large for node in range(len(batches[k].ranks))
    ]
    kinds[large] = _LISTED if sum(costs) < _LISTING_SECONDS else _ASKED
    return kinds


@kernel
def _run(
    h: Halves,
    state: Holdings,
    trail: Ints,
    stream: Ints,
    cycles: int,
    longest: int,
    ask: Callable[..., Any] | None,
) -> int:
    """See `Walk`. This sweeps one chain, and undoes single cycles."""
    room, path, steps = np.empty(len(h.nodes)), np.empty((longest, 2), np.int64), 0
    for sweep in range(1, len(trail)):
        for _ in range(cycles):
            first = half = np.searchsorted(h.beginnings, uniform(stream) * h.beginnings[-1])
            steps += 1
            if (state.places[half] >= 0) != (h.nodes[half] < h.lefts):
                continue
            for length in range(longest):
                node = h.nodes[half]
                gains = room[h.starts[node] : h.starts[node + 1]]
                _gains(h, state, half, gains)
                if ask is not None:  # noqa: SIM102 (numba drops this branch only if it is alone)
                    if h.kinds[node] == _ASKED:
                        gains[:] = ask(state, half)
                other = _choose(h, state, half, gains, h.twins[first] < 0, stream)
                _exchange(h, state, half, other)
                path[length, 0], path[length, 1], half = half, other, h.twins[other]
                steps += 1
                if half < 0 or other == first or half == first:
                    break
            else:
                for length in range(longest - 1, -1, -1):
                    _exchange(h, state, path[length, 0], path[length, 1])
        for k in range(trail.shape[1]):
            trail[sweep, k] = state.held[k]
    return steps


@vector_leaf_kernel
def _gains(h: Halves, state: Holdings, half: int, gains: Floats) -> None:
    """`Node.exchange_gains`, for those of the node's halves that could be exchanged with `half`."""
    node, place = h.nodes[half], state.places[half]
    first, held = h.starts[node], state.held[h.firsts[node] : h.firsts[node + 1]]
    gains[:] = 0.0
    if h.kinds[node] == _LISTED:
        rows, key = slice(h.blocks[0, node], h.blocks[0, node + 1]), np.uint64(0)
        bases, log_f = h.bases[rows], h.log_f[rows]
        for other in held:
            key = np.add(key, h.keys[other])
        now = log_f[np.searchsorted(bases, key)]
        for k in range(len(gains)):
            if (state.places[first + k] < 0) != (place < 0):
                add, drop = (half, first + k) if place < 0 else (first + k, half)
                sought = np.subtract(np.add(key, h.keys[add]), h.keys[drop])
                row = min(np.searchsorted(bases, sought), len(bases) - 1)
                gains[k] = log_f[row] - now if bases[row] == sought else -np.inf
    elif h.kinds[node] == _PIVOTED:  # By Cramer's rule, an entry multiplies the determinant.
        tableau = state.tableaus[h.blocks[1, node] :]
        if place >= 0:
            entries = tableau[(place - h.firsts[node]) * len(gains) :]
            for k in range(len(gains)):
                gains[k] = 2 * log(abs(entries[k])) if entries[k] else -np.inf
        for row in range(len(held) if place < 0 else 0):
            entry = tableau[row * len(gains) + half - first]
            gains[held[row] - first] = 2 * log(abs(entry)) if entry else -np.inf


@vector_leaf_kernel
def _choose(
    h: Halves, state: Holdings, half: int, gains: Floats, is_path: bool, stream: Ints
) -> int:
    """The half to exchange with, or `half` to refuse: Gibbs's rule, made keener by Liu's (1996)."""
    first, is_held = h.starts[h.nodes[half]], state.places[half] >= 0
    fields, places, twins = h.fields[first:], state.places[first:], h.twins[first:]
    sign, own, top, total = 1.0 if is_held else -1.0, h.fields[half], 0.0, 0.0
    for k in range(len(gains)):
        is_open = ((places[k] >= 0) != is_held) & (is_path | (twins[k] >= 0))
        gains[k] = gains[k] + sign * (fields[k] - own) if is_open else -np.inf
        top = max(top, gains[k])
    for k in range(len(gains)):
        gains[k] = exp(gains[k] - top)
        total += gains[k]
    k = pick(gains, uniform(stream) * total)
    return first + k if uniform(stream) * (total - gains[k] + exp(-top)) < total else half


@vector_leaf_kernel
def _exchange(h: Halves, state: Holdings, half: int, other: int) -> None:
    """Exchange a half that is in its node's base with one that is not, or a half with itself."""
    if half == other:
        return
    drop, add = (half, other) if state.places[half] >= 0 else (other, half)
    node, place = h.nodes[half], state.places[drop]
    state.held[place], state.places[add], state.places[drop] = add, place, -1
    tableau = state.tableaus[h.blocks[1, node] : h.blocks[1, node + 1]]
    width, column = h.starts[node + 1] - h.starts[node], add - h.starts[node]
    if len(tableau):
        top = (place - h.firsts[node]) * width
        pivots, scale = tableau[top : top + width], 1 / tableau[top + column]
        for k in range(width):
            pivots[k] *= scale
        for begin in range(0, len(tableau), width):
            row, multiple = tableau[begin:], tableau[begin + column] * (begin != top)
            for k in range(width if multiple else 0):
                entry = row[k] - multiple * pivots[k]
                row[k] = entry if abs(entry) > _CANCELLED * abs(row[k]) else 0.0
