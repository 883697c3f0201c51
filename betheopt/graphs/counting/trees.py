"""The search for a cheap order in which to contract tables two at a time.

An elimination order gives a first tree, and simulated annealing rotates it (Kalachev, Panteleev
and Yung 2021). If its tables are still too large, some variables are sliced: held at each of their
states in turn. Costs are in nanoseconds of a nominal core, so no choice depends on the machine.
"""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from betheopt.foundations.arrays import Floats, Ints
from betheopt.foundations.kernels import inline_kernel, kernel, leaf_kernel
from betheopt.foundations.montecarlo.particles import uniform

STEP_COST = 30_000.0  # of the Python around one contraction
_ROTATION_COST, _VISIT_COST = 170.0, 8.0
_MOST_SEARCH = 1e10
_MOST_LEGS = 60
_HOTTEST = 0.2  # the first temperature, on the logarithm of a rotation's cost
_NEGLIGIBLE = 1e-6  # a share of the cost that is not worth rotating


class ContractionTree(NamedTuple):
    """The leaves are numbered first. Each later node contracts two earlier ones.

    Attributes:
        children: The pair for each node that is not a leaf.
        legs: The variables of each node's table, with those that are summed soonest first
            unless the node is a leaf.
        sliced: The variables to hold at each state in turn.
        cost: The nanoseconds that all slices take.
    """

    children: list[tuple[int, int]]
    legs: list[tuple[int, ...]]
    sliced: list[int]
    cost: float


class _Nodes(NamedTuple):
    """A tree that can be rotated. Row k of `legs` holds a count, and then the node's variables."""

    children: Ints
    legs: Ints
    entries: Floats
    costs: Floats


@inline_kernel
def step_cost(products: float, entries: float, matrices: bool) -> float:
    """The cost of one contraction, by a direct loop or else by copies and a matrix product."""
    return 0.5 * min(products, 5 * entries + products / 16 if matrices else products) + entries / 4


def _along(scopes: Sequence[Sequence[int]], sizes: Ints, order: Ints, matrices: bool) -> _Nodes:
    """The tree that joins the tables of each bucket in turn, the smallest first."""
    step_of, states = np.argsort(order).tolist(), sizes.astype(float).tolist()

    def count(variables: Iterable[int]) -> float:
        return math.prod(map(states.__getitem__, variables), start=1.0)

    total = Counter(variable for scope in scopes for variable in scope)
    held = [dict.fromkeys(scope, 1) for scope in scopes]  # how many leaves below have each leg
    entries = [*map(count, scopes)]
    children, costs = [(-1, -1)] * len(scopes), [0.0] * len(scopes)
    buckets: list[list[int]] = [[] for _ in range(len(order) + 1)]
    for leaf, scope in enumerate(scopes):
        buckets[min((step_of[v] for v in scope), default=-1)].append(leaf)
    for step, bucket in enumerate(buckets):
        if not bucket:
            continue
        node, *others = sorted(bucket, key=entries.__getitem__)
        for other in others:
            both = held[node] | {v: held[node].get(v, 0) + k for v, k in held[other].items()}
            held.append({v: k for v, k in both.items() if k < total[v]})
            entries.append(count(held[-1]))
            children.append((node, other))
            touched = entries[-1] + entries[node] + entries[other]
            costs.append(step_cost(count(both), touched, matrices))
            node = len(held) - 1
        later = (step_of[v] for v in held[node] if step_of[v] > step)
        if step < len(order):
            buckets[min(later, default=-1)].append(node)
    legs = np.zeros((len(held), 1 + _MOST_LEGS), dtype=np.uint32)
    legs[:, 0] = [*map(len, held)]
    legs[:, 1:][np.arange(_MOST_LEGS) < legs[:, :1]] = [*chain.from_iterable(held)]
    return _Nodes(np.array(children), legs, np.array(entries, float), np.array(costs, float))


def search(
    scopes: Sequence[Sequence[int]],
    sizes: Ints,
    order: Ints,
    budget: float,
    max_table: float = math.inf,
    max_kept: float = math.inf,
    matrices: bool = True,
) -> ContractionTree:
    """Anneal for a share of the time that the contraction will take, and then slice.

    Args:
        scopes: The variables of each table.
        sizes: The number of states of each variable.
        order: An elimination order that was not given up.
        budget: The cost past which the tree is of no use. The search takes a small share of it.
        max_table: The most entries in a table that is built.
        max_kept: The most entries in all tables together, for a caller who keeps them.
        matrices: Whether matrix products apply, as they do to sums but not to maxima.
    """
    best, states = _along(scopes, sizes, order, matrices), sizes.astype(float)
    stream, sweeps = np.zeros(1, dtype=np.uint64), 32
    spent = sweeps * len(scopes) * _ROTATION_COST / 4
    # Each round is twice as long as the last, so it costs about what has been spent so far.
    while 4 * spent < min(best.costs.sum(), budget / 4, _MOST_SEARCH):
        nodes = _Nodes(*(array.copy() for array in best))
        spent += _ROTATION_COST * _anneal(nodes, states, sweeps, matrices, stream)
        spent += _VISIT_COST * sweeps * len(scopes)
        best = min(best, nodes, key=lambda tree: tree.costs.sum())
        sweeps *= 2
    children, legs = _in_postorder(best, leaves := len(scopes))
    entries, work, sliced = best.entries, best.costs.sum(), list[int]()
    while True:  # Slice the variable that shrinks the largest tables most, until they fit.
        cost = (STEP_COST * leaves + 3 * entries[:leaves].sum() + work) * sizes[sliced].prod(
            dtype=float
        )
        fits = entries[leaves:].max() <= max_table and entries[leaves:].sum() <= max_kept
        if fits or cost > budget:
            return ContractionTree(children, legs, sliced, float(cost))
        gains = np.zeros(len(states))
        for own in map(list, legs[leaves:]):
            gains[own] += states[own].prod()
        sliced.append(int(np.argmax(gains * (states > 1))))
        states[sliced[-1]] = 1
        entries, work = np.array([states[[*own]].prod() for own in legs]), 0.0
        for node, (a, b) in enumerate(children, leaves):
            products = states[[*{*legs[a], *legs[b]}]].prod()
            work += step_cost(products, entries[node] + entries[a] + entries[b], matrices)


def _in_postorder(
    nodes: _Nodes, leaves: int
) -> tuple[list[tuple[int, int]], list[tuple[int, ...]]]:
    """Number the nodes so that children come first, and sort the legs by when they are summed."""
    pairs, inner, stack = nodes.children.tolist(), [], [len(nodes.costs) - 1]
    while stack:
        if (node := stack.pop()) >= leaves:
            inner.append(node)
            stack += pairs[node]
    number = {node: new for new, node in enumerate([*range(leaves), *reversed(inner)])}
    rows = nodes.legs[[*number], : 1 + nodes.legs[:, 0].max()].tolist()
    legs = [tuple(row[1 : 1 + row[0]]) for row in rows]
    children = [(number[pairs[node][0]], number[pairs[node][1]]) for node in reversed(inner)]
    summed = {v: (step, v) for step, (a, b) in enumerate(children) for v in legs[a] + legs[b]}
    legs[leaves:] = [tuple(sorted(own, key=summed.__getitem__)) for own in legs[leaves:]]
    return children, legs


@kernel
def _anneal(nodes: _Nodes, sizes: Floats, sweeps: int, matrices: bool, stream: Ints) -> int:
    """Sweep the nodes while the temperature falls. Returns the number of rotations tried."""
    marks, legs = np.zeros(len(sizes), dtype=np.uint8), nodes.legs[0].copy()
    tried = 0
    for sweep in range(sweeps):
        temperature = _HOTTEST * (1 - (sweep + 1) / sweeps)
        least = _NEGLIGIBLE * nodes.costs.sum()
        for node in range(len(nodes.costs) - 1, len(nodes.costs) // 2, -1):
            side, kept = divmod(int(4 * uniform(stream)), 2)
            if nodes.children[nodes.children[node, side], 0] < 0:
                side = 1 - side
            child = nodes.children[node, side]
            if nodes.children[child, 0] >= 0 and nodes.costs[node] + nodes.costs[child] > least:
                allowed = (1 - uniform(stream)) ** -temperature
                _rotate(nodes, sizes, node, side, kept, allowed, matrices, marks, legs)
                tried += 1
    return tried


@leaf_kernel
def _rotate(
    nodes: _Nodes,
    sizes: Floats,
    node: int,
    side: int,
    kept: int,
    allowed: float,
    matrices: bool,
    marks: Ints,
    legs: Ints,
) -> None:
    """Turn ((a, b), c) into ((a, c), b), unless its cost grows by more than `allowed` times."""
    child, c = nodes.children[node, side], nodes.children[node, 1 - side]
    a, b = nodes.children[child, kept], nodes.children[child, 1 - kept]
    in_b, in_result, seen = 1, 2, 4
    for owner, mark in ((b, in_b), (node, in_result)):
        for slot in range(1, 1 + nodes.legs[owner, 0]):
            marks[nodes.legs[owner, slot]] |= mark
    count, entries, first, second = 0, 1.0, 1.0, nodes.entries[b]
    for owner in (a, c):
        for slot in range(1, 1 + nodes.legs[owner, 0]):
            variable = nodes.legs[owner, slot]
            mark, size = marks[variable], sizes[variable]
            stays = 0 < mark < seen
            marks[variable] = seen
            legs[min(count + 1, _MOST_LEGS)] = variable
            count += stays
            first *= size if mark < seen else 1.0
            entries *= size if stays else 1.0
            second *= size if mark == in_result else 1.0
    for owner in (a, b, c):  # The result's legs are among these.
        for slot in range(1, 1 + nodes.legs[owner, 0]):
            marks[nodes.legs[owner, slot]] = 0
    first = step_cost(first, entries + nodes.entries[a] + nodes.entries[c], matrices)
    second = step_cost(second, entries + nodes.entries[b] + nodes.entries[node], matrices)
    if count < _MOST_LEGS and first + second <= allowed * (nodes.costs[child] + nodes.costs[node]):
        legs[0] = count
        for slot in range(1 + count):
            nodes.legs[child, slot] = legs[slot]
        nodes.children[child, 1 - kept], nodes.children[node, 1 - side] = c, b
        nodes.entries[child], nodes.costs[child], nodes.costs[node] = entries, first, second
