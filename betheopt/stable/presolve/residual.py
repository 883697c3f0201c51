"""Presolve for cardinality nodes alone, in the residual graph of a flow.

Its vertices are the left nodes, the right nodes and, last, the outside. An edge leads to the right
if the flow leaves it out, and back if it takes it. The graph is never stored.
"""

import numpy as np

from betheopt.foundations.arrays import Floats, Ints, Mask
from betheopt.foundations.kernels import kernel
from betheopt.stable.nodes.side import Batch

_Arrays = tuple[Ints, Ints, Ints, Floats]  # those of a `Batch`


@kernel
def flow_minors(
    left: Batch, right: Batch, rows: Ints, columns: Ints, base: Mask, pinned: Mask
) -> tuple[Ints, _Arrays, _Arrays, float]:
    """The free edges, the nodes that they leave on each side, and the others' log-values.

    An edge is free if it lies on a cycle. `rows` and `columns` give each edge's two nodes.
    """
    lefts, taken = len(left.ranks), np.zeros(len(left.ranks) + len(right.ranks), np.int64)
    for edge in range(len(base)):
        if base[edge]:
            taken[rows[edge]] += 1
            taken[lefts + columns[edge]] += 1
    labels = _strong_components(left, right, rows, columns, base, pinned, taken)
    numbers, free, count = np.empty(len(base), np.int32), np.empty(len(base), np.int64), 0
    for edge in range(len(base)):
        is_free = not pinned[edge] and labels[rows[edge]] == labels[lefts + columns[edge]]
        numbers[edge], free[count] = count if is_free else -1, edge
        count += is_free
    rows_left, left_logs = _minor(left, numbers, count, base, labels[:lefts], labels[-1])
    columns_left, right_logs = _minor(right, numbers, count, base, labels[lefts:], labels[-1])
    return free[:count], rows_left, columns_left, left_logs + right_logs


@kernel
def _minor(
    side: Batch, numbers: Ints, count: int, base: Mask, labels: Ints, outside: int
) -> tuple[_Arrays, float]:
    """The nodes that have free edges. Those on no cycle through the outside keep their count."""
    edges, starts, ranks, log_empty = side
    is_whole = count == len(base)
    kept_edges = edges if is_whole else np.empty(count, np.int64)
    kept_starts, kept_ranks = np.zeros(len(ranks) + 1, np.int64), np.empty(len(ranks), np.int64)
    kept_empty, nodes, place, log_value = np.empty(len(ranks)), 0, 0, 0.0
    for node in range(len(ranks)):
        own, rank, is_idle = edges[starts[node] : starts[node + 1]], 0, True
        if is_whole and log_empty[node] == -np.inf:
            place, rank = place + len(own), ranks[node]
        else:
            for edge in own:
                is_idle &= not base[edge]
                if numbers[edge] >= 0:
                    if not is_whole:
                        kept_edges[place] = numbers[edge]
                    place, rank = place + 1, rank + base[edge]
        if place > kept_starts[nodes]:
            is_optional = log_empty[node] > -np.inf and labels[node] == outside
            kept_starts[nodes + 1], kept_ranks[nodes] = place, 1 if is_optional else rank
            kept_empty[nodes] = log_empty[node] if is_optional else -np.inf
            nodes += 1
        elif is_idle and ranks[node] and log_empty[node] > -np.inf:
            log_value += log_empty[node]
    return (kept_edges, kept_starts[: nodes + 1], kept_ranks[:nodes], kept_empty[:nodes]), log_value


@kernel
def _strong_components(
    left: Batch, right: Batch, rows: Ints, columns: Ints, base: Mask, pinned: Mask, taken: Ints
) -> Ints:
    """Tarjan's algorithm. Each component is labelled by its first vertex."""
    lefts, outside = len(left.ranks), len(taken)
    # An at-most-one node has an arc to the outside, or else from it.
    to_outside, from_outside = np.zeros(outside, np.bool_), np.zeros(outside, np.bool_)
    for node in range(outside):
        if (left.log_empty[node] if node < lefts else right.log_empty[node - lefts]) > -np.inf:
            to_outside[node] = (taken[node] > 0) == (node < lefts)
            from_outside[node] = not to_outside[node]
    state = np.zeros((6, outside + 1), np.int64)
    labels, times, lows = state[0], state[1], state[2]
    scanned, path, waiting = state[3], state[4], state[5]
    labels[:] = -1
    clock = count = 0
    for root in range(outside + 1):
        depth, path[0] = -1 if times[root] else 0, root
        while depth >= 0:
            vertex = path[depth]
            if not times[vertex]:
                clock, waiting[count], count = clock + 1, vertex, count + 1
                times[vertex] = lows[vertex] = clock
            is_left, child = vertex < lefts, -1
            edges, starts = (left.edges, left.starts) if is_left else (right.edges, right.starts)
            node = vertex if is_left else vertex - lefts
            first = 0 if vertex == outside else starts[node]
            degree = outside - 1 if vertex == outside else starts[node + 1] - first
            while child < 0 and scanned[vertex] <= degree:
                k, other = scanned[vertex], -1
                scanned[vertex] += 1
                if vertex == outside:
                    other = k if from_outside[k] else -1
                elif k == degree:
                    other = outside if to_outside[vertex] else -1
                else:
                    edge = edges[first + k]
                    if base[edge] != is_left and not pinned[edge]:
                        other = lefts + columns[edge] if is_left else rows[edge]
                if other >= 0 and not times[other]:
                    child = other
                elif other >= 0 and labels[other] < 0:
                    lows[vertex] = min(lows[vertex], times[other])
            if child >= 0:
                depth += 1
                path[depth] = child
                continue
            while lows[vertex] == times[vertex] and labels[vertex] < 0:
                count -= 1
                labels[waiting[count]] = vertex
            depth -= 1
            if depth >= 0:
                lows[path[depth]] = min(lows[path[depth]], lows[vertex])
    return labels


@kernel
def connected_parts(rows: Ints, columns: Ints, lefts: int, rights: int) -> Ints:
    """Each edge's connected part, numbered by first left node.

    On a small model, SciPy's routine would cost more than all the rest of presolve.
    """
    leaders = np.arange(lefts + rights)
    for edge in range(len(rows)):
        a, b = rows[edge], lefts + columns[edge]
        while a != leaders[a] or b != leaders[b]:
            leaders[a], leaders[b] = leaders[leaders[a]], leaders[leaders[b]]
            a, b = leaders[a], leaders[b]
        leaders[max(a, b)] = min(a, b)
    labels, count = np.empty(lefts, np.int64), 0
    for node in range(lefts):
        labels[node] = count if leaders[node] == node else labels[leaders[node]]
        count += leaders[node] == node
    return labels[rows]
