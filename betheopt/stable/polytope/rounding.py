"""Dependent rounding: random valid configurations whose mean is a given point of L_E.

Each step moves along a cycle of exchanges, one way or the other, at odds that keep the mean.
"""

from collections.abc import Callable, Iterator
from functools import lru_cache

import numpy as np
from numpy.random import Generator

from betheopt.foundations.arrays import Floats, Ints, Mask, offsets
from betheopt.foundations.errors import ModelError
from betheopt.foundations.kernels import inline_kernel, kernel
from betheopt.stable.nodes.side import Side
from betheopt.stable.polytope.faces import Decomposition

_ONE = 2**40  # A flow is in whole units of 1 / _ONE, so that a cycle keeps each total exactly.
_PARENTS = 8  # the configurations that swap rounding merges into one draw

Exchange = Callable[[Mask, int, list[int]], list[int] | None]


def rounded_flows(left: Side, right: Side, beta: Floats, rng: Generator) -> Iterator[Mask]:
    """Draws for counters alone, where β is a flow from left to right (Gandhi et al. 2006).

    A node whose total may vary has one more arc, to the outside, which makes that total whole.
    Dart 2a runs along arc a and dart 2a + 1 against it, each from the node `ends[dart]`.
    """
    flow = np.rint(beta.clip(0, 1) * _ONE).astype(np.int64)
    lefts, outside = len(left.ranks), len(left.ranks) + len(right.ranks)
    totals = np.concatenate([side.incidence().astype(np.int64) @ flow for side in (left, right)])
    most = np.append(left.ranks, right.ranks) * _ONE
    allowed = totals.clip(most * ~np.append(left.optional, right.optional), most)
    if np.abs(totals - allowed).sum() >= _ONE / 2:
        raise ModelError("beta misses the nodes' totals by 1/2 in all, too much to round away")
    nodes, flow = np.arange(outside), np.append(flow, -allowed % _ONE)
    chosen, arcs = flow == _ONE, np.flatnonzero(flow % _ONE)
    ends = np.empty(2 * len(arcs), np.int32)
    ends[::2] = np.append(left.owner, np.where(nodes < lefts, nodes, outside))[arcs]
    ends[1::2] = np.append(lefts + right.owner, np.where(nodes < lefts, outside, nodes))[arcs]
    while True:
        own = flow[arcs]
        darts = _push_squares(own, ends, lefts, rng.permutation(outside + 1 - lefts), rng)
        darts = rng.permutation(np.append(darts, darts + 1))
        starts = offsets(np.bincount(ends[darts], minlength=outside + 1))
        _push_cycles(own, ends, darts[np.argsort(ends[darts], kind="stable")], starts, rng)
        chosen[arcs] = own == _ONE
        yield chosen[: len(beta)]


@kernel
def _push_squares(flow: Ints, ends: Ints, lefts: int, places: Ints, rng: Generator) -> Ints:
    """Push cycles of four arcs, which settle most of a dense table. Return the darts left.

    The right nodes stand in random `places`, in blocks that double at each level. A left node
    pairs its arcs within a block, and an earlier pair with the same two heads closes a square.
    """
    darts, square = np.arange(0, len(ends), 2), np.empty(4, np.int64)
    count, pairs = len(darts), np.zeros((len(darts) + 1, 2), np.int32)
    for level in range(1, int(np.log2(len(places))) + 2):
        single = np.full((len(places) >> level) + 1, -1)
        for dart in darts[:count]:
            if ends[dart] >= lefts:
                continue
            place = places[ends[dart + 1] - lefts]
            mate, single[place >> level] = single[place >> level], dart
            if mate < 0 or ends[mate] != ends[dart]:
                continue
            single[place >> level] = -1
            slot = ((np.int64(ends[mate + 1]) << level) + place % (1 << level)) % len(pairs)
            old, old_mate = pairs[slot, 0], pairs[slot, 1]
            if ends[old + 1] == ends[dart + 1] and ends[old_mate + 1] == ends[mate + 1]:
                square[0], square[1], square[2], square[3] = dart, old + 1, old_mate, mate + 1
                if ends[old] != ends[dart]:
                    _push(flow, square, 0, 4, rng.random())
            if _is_fractional(flow, dart) and _is_fractional(flow, mate):
                pairs[slot, 0], pairs[slot, 1] = dart, mate
        listed, count = darts[:count], 0
        for dart in listed:
            darts[count] = dart
            count += _is_fractional(flow, dart)
    return darts[:count]


@kernel
def _push_cycles(flow: Ints, ends: Ints, darts: Ints, starts: Ints, rng: Generator) -> None:
    """Walk along fractional arcs, and push each cycle that closes. `darts` go node by node."""
    stops, path, depths = starts[1:].copy(), np.full(len(starts), -1), np.full(len(starts), -1)
    for root in range(len(stops)):
        node, depth = root, 0
        while depth >= 0:
            depths[node], back = depth, path[depth] ^ 1
            dart = _onward(flow, darts, starts[node], stops, node, back)
            if dart < 0:  # A node's lone fractional arc holds only the error in β.
                if depth:
                    flow[back >> 1] = _ONE * (2 * flow[back >> 1] > _ONE)
                depths[node], node, depth = -1, ends[path[depth]] if depth else root, depth - 1
                continue
            node, depth = ends[dart ^ 1], depth + 1
            path[depth] = dart
            if depths[node] >= 0:
                whole = _push(flow, path, depths[node] + 1, depth + 1, rng.random())
                for k in range(whole + 1, depth + 1):
                    depths[ends[path[k]]] = -1
                node, depth = ends[path[whole]], whole - 1


@inline_kernel
def _onward(flow: Ints, darts: Ints, start: int, stops: Ints, node: int, back: int) -> int:
    """A node's last fractional dart but `back`, or -1. The whole ones after it are dropped."""
    stop, met = stops[node], False
    while stop > start and (darts[stop - 1] == back or not _is_fractional(flow, darts[stop - 1])):
        stop, met = stop - 1, met or darts[stop - 1] == back
    if met:
        darts[stop] = back
    stops[node] = stop + met
    return darts[stop - 1] if stop > start else -1


@inline_kernel
def _push(flow: Ints, path: Ints, first: int, stop: int, uniform: float) -> int:
    """Push the cycle `path[first:stop]` until an arc is whole, and return the first such place."""
    ahead = behind = _ONE
    for k in range(first, stop):
        room = flow[path[k] >> 1] if path[k] & 1 else _ONE - flow[path[k] >> 1]
        ahead, behind = min(ahead, room), min(behind, _ONE - room)
    step, whole = ahead if uniform * (ahead + behind) < behind else -behind, stop
    for k in range(stop - 1, first - 1, -1):
        flow[path[k] >> 1] += -step if path[k] & 1 else step
        whole = whole if _is_fractional(flow, path[k]) else k
    return whole


@inline_kernel
def _is_fractional(flow: Ints, dart: int) -> bool:
    return (flow[dart >> 1] > 0) & (flow[dart >> 1] < _ONE)


def merged_bases(left: Side, right: Side, mixture: Decomposition, rng: Generator) -> Iterator[Mask]:
    """Draws for any matroids, by swap rounding (Chekuri, Vondrák and Zenklusen 2010).

    A few configurations are drawn from the mixture, and merged in pairs until one is left.
    """
    owners, exchanges = (left.owner, right.owner), (_exchange(left), _exchange(right))
    vertices = mixture.vertices.toarray() > 0

    def merged(count: int) -> Mask:
        if count == 1:
            return vertices[rng.choice(len(vertices), p=mixture.weights)]
        pair = np.array([merged(count // 2), merged(count // 2)])
        for edge in rng.permutation(np.flatnonzero(pair[0] != pair[1])).tolist():
            if pair[0, edge] != pair[1, edge]:
                # Either may give way on the cycle, so a fair coin keeps their mean.
                pair[int(rng.random() < 0.5)] ^= _cycle(pair, edge, owners, exchanges, rng)
        return pair[int(rng.random() < 0.5)]

    while True:
        yield merged(_PARENTS)


def _cycle(
    pair: Mask,
    start: int,
    owners: tuple[Ints, Ints],
    exchanges: tuple[Exchange, Exchange],
    rng: Generator,
) -> Mask:
    """Edges that two configurations can trade and both stay valid; none if the search is long.

    Each side trades on its own copy. An edge that only one side has traded is an open end, and
    the other side must trade it too, which opens another unless it closes the cycle.
    """
    differing, copies = np.flatnonzero(pair[0] != pair[1]), np.array([pair, pair])
    ends, edge, side = {start: 1}, start, 0
    for _ in range(4 * len(differing)):
        own, owner = copies[side], owners[side]
        mates = differing[(owner[differing] == owner[edge]) & (own[0, differing] != own[0, edge])]
        mates = sorted(mates.tolist(), key=lambda mate: rng.random() - (mate in ends))
        if (traded := exchanges[side](own, edge, mates)) is None:
            break
        own[:, traded] ^= True
        for mate in traded[1:]:
            if ends.pop(mate, None) is None:
                ends[mate] = 1 - side
        if not ends:
            return own[0] != pair[0]
        edge, side = ends.popitem()
    return np.zeros_like(pair[0])


def _exchange(side: Side) -> Exchange:
    """A function that finds, for an edge, the first of its mates that two bases can trade for it.

    Such a symmetric exchange exists in every matroid (Brualdi 1969). A counter takes any mate,
    and with none it trades the edge alone.
    """
    singles = dict(side.singles())

    @lru_cache(2**14)
    def is_base(node: int, chosen: bytes) -> bool:
        return singles[node].log_values(np.frombuffer(chosen, bool).copy())[0] > -np.inf

    def exchange(pair: Mask, edge: int, mates: list[int]) -> list[int] | None:
        if (node := int(side.owner[edge])) not in singles:
            return [edge, *mates[:1]]
        edges = singles[node].edges
        for mate in mates:
            traded = pair[:, edges] ^ ((edges == edge) | (edges == mate))
            if all(is_base(node, base.tobytes()) for base in traded):
                return [edge, mate]
        return None

    return exchange
