"""The search for an elimination order with small tables.

Eliminating a variable builds a table over it and its neighbours, and joins those neighbours to
each other. The new edges are its fill. Greedy min-fill suits most graphs, and a sweep from one
side to the other suits lattices.
"""

import heapq
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from betheopt.foundations.arrays import Floats, Ints
from betheopt.foundations.kernels import kernel

_HOPELESS = 2.0**50  # entries in one table, at which an order is given up
_SAMPLE = 3_000  # variables of a large model to try first, so that giving up is quick
_TRIES = 16
_ENTRIES_PER_EDGE = 4_000  # eliminated in the time that one try spends on an edge


class Order(NamedTuple):
    """`work` counts the entries of every table built. It is inf if the order was given up."""

    variables: Ints
    work: float


def _sweep(graph: sp.csr_array) -> Ints:
    """A breadth-first order reversed, which takes a forest from its leaves and so has no fill."""
    if not graph.nnz:
        return np.arange(graph.shape[0])
    return sp.csgraph.reverse_cuthill_mckee(graph, symmetric_mode=True).astype(np.int64)


def elimination_order(graph: sp.csr_array, sizes: Ints) -> Order:
    """The best of a sweep and some min-fill orders, or the sweep if all are given up.

    The search stops when it has cost about as much as the elimination will.
    """
    start = _sweep(graph)
    if len(start) > 2 * _SAMPLE:
        ball = start[-_SAMPLE:]
        if _best(graph[ball][:, ball], sizes[ball], np.arange(_SAMPLE)).work == math.inf:
            return Order(start, math.inf)
    return _best(graph, sizes, start)


def other_orders(graph: sp.csr_array, sizes: Ints) -> Iterator[Ints]:
    """Other orders, for a caller that judges them by more than their tables."""
    start, edges, rng = _sweep(graph), _edges(graph), np.random.default_rng(1)
    yield from (np.arange(len(sizes))[::-1].copy(), start, start[::-1].copy())
    while not _too_dense(edges, sizes):
        first = _eliminate(edges, sizes, rng.random(len(sizes)), True)[0]
        yield np.concatenate([first, start[~np.isin(start, first)]])


def min_fill(edges: Ints, sizes: Ints) -> Order:
    """One greedy order, for a graph so small that a search would cost more than it could save."""
    return Order(*_eliminate(edges, sizes, np.arange(len(sizes)) / len(sizes), True))


def _edges(graph: sp.csr_array) -> Ints:
    return np.column_stack(sp.triu(graph, 1).coords).astype(np.int64)


def _too_dense(edges: Ints, sizes: Ints) -> bool:
    """Whether in every order some variable has more neighbours than a table can hold."""
    return len(edges) > math.log2(_HOPELESS) * len(sizes)


def _best(graph: sp.csr_array, sizes: Ints, start: Ints) -> Order:
    if _too_dense(edges := _edges(graph), sizes):
        return Order(start, math.inf)
    best = Order(start, _eliminate(edges, sizes, np.argsort(start).astype(float), False)[1])
    rng = np.random.default_rng(0)
    for attempt in range(_TRIES):
        if best.work < (attempt + 0.1) * _ENTRIES_PER_EDGE * (len(edges) + len(sizes)):
            break
        order = Order(*_eliminate(edges, sizes, rng.random(len(sizes)), True))
        best = order if order.work < best.work else best
        if len(sizes) - len(order.variables) > 150:  # Other ties would not close such a gap.
            break
    return best


@kernel
def _eliminate(edges: Ints, sizes: Ints, ties: Floats, greedy: bool) -> tuple[Ints, float]:
    """Take the variables by `ties`, or if `greedy` by fill and then by `ties`. Returns an `Order`.

    An edge of fill counts as the product of its ends' sizes. Each variable's fill is kept up to
    date as edges come and go, so a step costs nothing away from its own neighbourhood.
    """
    count = len(sizes)
    joined = {np.int64(-1)}  # holds one * count + other for every edge, with one < other
    latest, links = np.full(count, -1), [(-1, -1)]  # linked lists of (neighbour, earlier link)
    fill, reach = np.zeros(count), np.zeros(count)  # `reach` adds up the neighbours' sizes.
    changed, stamp = list(range(count)), np.full(count, -1)
    pairs = [(edges[edge, 0], edges[edge, 1]) for edge in range(len(edges))]
    order, around, work = np.full(count, 0), np.full(count, 0), 0.0
    heap, degree, variable = [(np.inf, 0)], 0, 0
    for step in range(count):
        while pairs:
            one, other = pairs.pop()
            if min(one, other) * count + max(one, other) in joined:
                continue
            few, many = (one, other) if reach[one] < reach[other] else (other, one)
            shared, link = 0, latest[few] if greedy else -1
            while link >= 0:
                third, link = links[link]
                if min(third, many) * count + max(third, many) in joined:
                    shared += sizes[third]
                    fill[third] -= sizes[one] * sizes[other]
                    changed.append(third)
            joined.add(min(one, other) * count + max(one, other))
            for end, far in ((one, other), (other, one)):
                fill[end] += greedy * sizes[far] * (reach[end] - shared)
                reach[end] += sizes[far]
                links.append((far, latest[end]))
                latest[end] = len(links) - 1
        for one in around[: degree * greedy]:  # They lose the variable that was last taken.
            reach[one] -= sizes[variable]
            fill[one] -= sizes[variable] * (reach[one] + sizes[one] - reach[variable])
            changed.append(one)
        while changed:
            one = changed.pop()
            if stamp[one] < step:
                stamp[one] = step
                heapq.heappush(heap, (fill[one] + ties[one], one))
        key, variable = heapq.heappop(heap)
        while stamp[variable] == count or key != fill[variable] + ties[variable]:
            key, variable = heapq.heappop(heap)
        degree, table, link = 0, float(sizes[variable]), latest[variable]
        while link >= 0:
            one, link = links[link]
            if stamp[one] < count:
                table *= sizes[one]
                if table > _HOPELESS:
                    return order[:step], np.inf
                for other in around[:degree]:
                    pairs.append((one, other))
                around[degree] = one
                degree += 1
        order[step], stamp[variable], work = variable, count, work + table
    return order, work
