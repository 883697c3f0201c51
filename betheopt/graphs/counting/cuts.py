"""The heaviest configuration of an attractive pairwise model, by one minimum cut.

Write each x_i as the thresholds y_ik = [x_i > k]. A table is then linear in the y, less
D/2 · [y ≠ y'] for each second difference D >= 0. SciPy's maximum flow takes only 32-bit integers,
so the cut is found here by pushing and relabelling.
"""

from collections.abc import Sequence

import numpy as np

from betheopt.foundations.arrays import Floats, Ints, Mask, offsets
from betheopt.foundations.clock import seconds_left
from betheopt.foundations.kernels import kernel
from betheopt.foundations.progress import progress
from betheopt.graphs.model.flat import Group, adjacency


def heaviest_by_cut(sizes: Ints, unary: Floats, pairs: Sequence[Group], flips: Mask) -> Ints:
    """The best state of each variable. `pairs` must be finite, and supermodular after `flips`."""
    start = offsets(sizes - 1)
    owner = np.repeat(np.arange(len(sizes)), sizes - 1)
    nodes = np.arange(start[-1])
    live = unary > -np.inf
    spread = np.abs(unary[live]).sum() + sum(len(g.scopes) * np.ptp(g.log_tables) for g in pairs)
    gain = np.diff(np.where(live, unary, -2 * spread - 1))[nodes + owner]

    # An arc costs its capacity if its tail is chosen and its head is not. These keep y sorted.
    lower = np.flatnonzero(owner[1:] == owner[:-1])
    ends = [np.column_stack([lower + 1, lower])]
    capacities = [np.where(flips[owner[lower], None], [0, np.inf], [np.inf, 0])]
    for group in pairs:
        tables = group.each_table
        rows = start[group.scopes[:, [0]]] + np.arange(tables.shape[1] - 1)
        cols = start[group.scopes[:, [1]]] + np.arange(tables.shape[2] - 1)
        for thresholds, margins in ((rows, tables[:, :, [0, -1]]), (cols, tables[:, [0, -1]].mT)):
            slopes = np.diff(margins.mean(axis=2))
            gain += np.bincount(thresholds.ravel(), slopes.ravel(), len(gain))
        signs = np.where(flips[group.scopes].sum(axis=1) == 1, -0.5, 0.5)[:, None, None]
        halves = signs * np.diff(np.diff(group.log_tables, axis=1), axis=2)
        factor, row, col = np.nonzero(halves > 0)
        ends.append(np.column_stack([rows[factor, row], cols[factor, col]]))
        capacities.append(np.repeat(halves[factor, row, col, None], 2, axis=1))
    gain[flips[owner]] *= -1
    chosen = source_side(gain, np.concatenate(ends).ravel(), np.concatenate(capacities).ravel())
    return np.bincount(owner[chosen != flips[owner]], minlength=len(sizes))


def source_side(excess: Floats, tails: Ints, capacity: Floats) -> Mask:
    """The set of nodes with the most gain less the cost of its cut. Arcs 2k, 2k + 1 are twins."""
    start, arcs = adjacency(tails, len(excess))
    place = np.empty_like(arcs)
    place[arcs] = np.arange(len(arcs))
    network = start, tails[arcs ^ 1], place[arcs ^ 1], capacity[arcs]
    height = np.empty(len(excess), dtype=np.int64)
    with progress("minimum cut", "rounds") as advance:
        while _push_round(*network, excess, height) and seconds_left() > 0:
            advance()
    return height == len(excess)


@kernel
def _push_round(
    start: Ints, head: Ints, twin: Ints, capacity: Floats, excess: Floats, height: Ints
) -> bool:
    """Find each node's distance to a deficit, then push for a while. False if nothing can move."""
    size = len(excess)
    queue, first, last = np.full(size, 0), 0, 0
    for node in range(size):
        height[node] = 0 if excess[node] < 0 else size
        if excess[node] < 0:
            queue[last] = node
            last += 1
    while first < last:
        for arc in range(start[queue[first]], start[queue[first] + 1]):
            if height[head[arc]] == size and capacity[twin[arc]] > 0:
                height[head[arc]], queue[last] = height[queue[first]] + 1, head[arc]
                last += 1
        first += 1

    first = last = 0
    for node in range(size):
        if excess[node] > 0 and height[node] < size:
            queue[last] = node
            last += 1
    while first < min(last, 2 * size):
        node = queue[first % size]
        first += 1
        while excess[node] > 0 and height[node] < size:
            lowest = size
            for arc in range(start[node], start[node + 1]):
                other = head[arc]
                if capacity[arc] > 0 and height[other] < height[node] and excess[node] > 0:
                    flow = min(excess[node], capacity[arc])
                    if excess[other] <= 0 < excess[other] + flow:
                        queue[last % size] = other
                        last += 1
                    capacity[arc] -= flow
                    capacity[twin[arc]] += flow
                    excess[node] -= flow
                    excess[other] += flow
                if capacity[arc] > 0:
                    lowest = min(lowest, height[other] + 1)
            if excess[node] > 0:
                height[node] = lowest
    return last > 0
