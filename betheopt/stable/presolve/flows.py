"""Presolve for cardinality nodes alone, whose valid configurations are flows in a bipartite graph.

The residual graph's vertices are the left nodes, the right nodes and, last, the outside. An edge
leads to the right if the flow leaves it out, and back if it takes it. That graph is never stored.
"""

from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import maximum_flow

from betheopt.foundations.arrays import Floats, Ints, Mask, repeats
from betheopt.foundations.kernels import kernel
from betheopt.foundations.simd import select
from betheopt.foundations.sparse import components
from betheopt.stable.nodes.side import Batch, Side

_Arrays = tuple[Ints, Ints, Ints, Floats]  # those of a `Batch`


@kernel
def fill(
    left: Batch, right: Batch, columns: Ints, forced: Mask, forbidden: Mask
) -> tuple[Mask, bool]:
    """A first guess, and whether it is valid.

    Each row takes the columns of most unmet demand, which solves a complete table (Ryser).
    """
    edges, starts, ranks, log_empty = left
    chosen, unmet, is_valid, widest = forced.copy(), right.ranks.copy(), True, 0
    for edge in np.flatnonzero(forced):
        unmet[columns[edge]] -= 1
        is_valid &= not forbidden[edge]
    for row in range(len(ranks)):
        widest = max(widest, starts[row + 1] - starts[row])
    needs, must = np.empty(widest), right.log_empty == -np.inf
    for row in range(len(ranks)):
        own, wanted = edges[starts[row] : starts[row + 1]], ranks[row]
        is_optional = log_empty[row] > -np.inf
        for k in range(len(own)):
            e = np.uint64(own[k])
            wanted, place = wanted - forced[e], np.uint64(columns[e])
            usable = (must[place] or not is_optional) and not (forced[e] or forbidden[e])
            needs[k] = unmet[place] + must[place] / 2 if usable else 0.0
        if 0 < wanted <= len(own):
            least = select(needs, len(own), wanted)
            for ties in (False, True):
                for k, edge in enumerate(own):
                    if not wanted:
                        break
                    fits = needs[k] == least if ties else needs[k] > least
                    if fits and needs[k] > 0 and unmet[columns[edge]] > 0:
                        chosen[edge], wanted = True, wanted - 1
                        unmet[columns[edge]] -= 1
        is_valid &= wanted == 0 or (wanted > 0 and is_optional)
    for column in range(len(unmet)):
        is_valid &= unmet[column] == 0 or (unmet[column] > 0 and right.log_empty[column] > -np.inf)
    return chosen, is_valid


def largest_flow(left: Side, right: Side, forced: Mask, forbidden: Mask) -> Mask:
    """As many unpinned edges as the nodes' ranks allow, beside the forced ones.

    This is Dinic's algorithm, with a dummy node on each side to absorb the slack. SciPy's bipartite
    matching would take less memory, but minutes on a large lattice.
    """
    free = np.flatnonzero(~(forced | forbidden))
    supply, demand = (
        (side.ranks - np.bincount(side.owner[forced], None, len(side.ranks))).clip(0, side.size + 1)
        for side in (left, right)
    )
    rows, columns = np.arange(len(supply)), len(supply) + np.arange(len(demand))
    source, sink, giver, taker = len(rows) + len(columns) + np.arange(4)
    tails, heads = left.owner[free], columns[right.owner[free]]
    arcs: list[tuple[Any, Any, Any]] = [
        (tails, heads, 1),
        (source, rows, supply),
        (columns, sink, demand),
        (rows[left.optional], taker, 1),
        (giver, columns[right.optional], 1),
        ([source, giver, taker], [giver, taker, sink], [demand.sum(), len(free), supply.sum()]),
    ]
    *ends, capacities = np.hstack([np.array(np.broadcast_arrays(*arc), np.int32) for arc in arcs])
    network = sp.csr_array((capacities, ends), shape=(taker + 1, taker + 1))
    parallel = network.nnz < len(capacities)
    flows = sp.csr_array(maximum_flow(network, source, sink).flow)
    chosen = np.zeros(left.size, dtype=bool)
    if len(free):
        chosen[free] = flows[tails, heads] > (repeats(tails * taker + heads) if parallel else 0)
    return chosen


@kernel
def flow_minors(
    left: Batch, right: Batch, rows: Ints, columns: Ints, base: Mask, pinned: Mask
) -> tuple[Ints, _Arrays, _Arrays, float]:
    """The free edges, the nodes that they leave on each side, and the others' log-values.

    An edge is free if it lies on a cycle. `rows` and `columns` give each edge's two nodes.
    """
    lefts, labels = len(left.ranks), _strong_components(left, right, rows, columns, base, pinned)
    numbers, free, count = np.empty(len(base), np.int32), np.empty(len(base), np.int64), 0
    is_in_order = (left.edges[1:] > left.edges[:-1]).all()
    if is_in_order and (labels[:-1] == labels[0]).all() and not pinned.any():
        free, count = left.edges, len(base)  # A dense matrix then touches no fresh memory.
    for edge in range(count, len(base)):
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
                if is_whole or numbers[edge] >= 0:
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
    left: Batch, right: Batch, rows: Ints, columns: Ints, base: Mask, pinned: Mask
) -> Ints:
    """Tarjan's algorithm. Each component is labelled by its first vertex."""
    lefts, outside = len(left.ranks), len(left.ranks) + len(right.ranks)
    taken, loads = np.flatnonzero(base), np.zeros(outside, np.int64)
    for edge in taken:
        loads[rows[edge]] += 1
        loads[lefts + columns[edge]] += 1
    # Only the edges that are taken lead out of a right node.
    back, back_starts = np.empty_like(taken), np.zeros(len(right.starts), np.int64)
    back_starts[:-1], back_starts[-1] = loads[lefts:].cumsum(), len(taken)
    for edge in taken:
        back_starts[columns[edge]] -= 1
        back[back_starts[columns[edge]]] = edge
    # An at-most-one node has an arc to the outside, or else from it.
    to_outside, from_outside = np.zeros(outside, np.bool_), np.zeros(outside, np.bool_)
    for node in range(outside):
        if (left.log_empty[node] if node < lefts else right.log_empty[node - lefts]) > -np.inf:
            to_outside[node] = (loads[node] > 0) == (node < lefts)
            from_outside[node] = not to_outside[node]
    state = np.zeros((6, outside + 1), np.int64)
    labels, times, lows = state[0], state[1], state[2]
    scanned, path, waiting = state[3], state[4], state[5]
    clock, count, reachable = 0, 0, outside + to_outside.any()
    for root in range(outside + 1):
        depth, path[0] = -1 if times[root] else 0, root
        while depth >= 0:
            vertex = path[depth]
            if not times[vertex]:
                clock, waiting[count], count = clock + 1, vertex, count + 1
                times[vertex] = lows[vertex] = clock
            is_left, child = vertex < lefts, -1
            edges, starts = (left.edges, left.starts) if is_left else (back, back_starts)
            node = vertex if is_left else vertex - lefts
            first = 0 if vertex == outside else starts[node]
            degree = outside - 1 if vertex == outside else starts[node + 1] - first
            # Each vertex starts at its own place, so a dense graph is seen whole after few arcs.
            k, low, turn = scanned[vertex], lows[vertex], vertex % max(degree, 1)
            while child < 0 and k <= degree and (clock < reachable or low > times[waiting[0]]):
                other = -1
                if vertex == outside:
                    other = k if from_outside[k] else -1
                elif k == degree:
                    other = outside if to_outside[vertex] else -1
                else:
                    e = np.uint64(edges[first + turn + k - degree * (turn + k >= degree)])
                    if base[e] != is_left and not pinned[e]:
                        other = lefts + columns[e] if is_left else rows[e]
                if other >= 0:
                    time = times[np.uint64(other)]
                    child, low = (-1, min(low, time)) if time else (other, low)
                k += 1
            scanned[vertex], lows[vertex] = k, low
            if child >= 0:
                depth += 1
                path[depth] = child
                continue
            while low == times[vertex]:  # A labelled vertex gets a time too late to lower any.
                count -= 1
                labels[waiting[count]], times[waiting[count]] = vertex, outside + 2
            depth -= 1
            if depth >= 0:
                lows[path[depth]] = min(lows[path[depth]], lows[vertex])
    return labels


def connected_parts(rows: Ints, columns: Ints) -> Ints:
    """The connected part of each edge from `rows` to `columns`, numbered by first row."""
    lefts = rows.max(initial=0) + 1
    labels = components(rows, lefts + columns, lefts + columns.max(initial=0) + 1)
    return labels[rows].astype(np.int64)
