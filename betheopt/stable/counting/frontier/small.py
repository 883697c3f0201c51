"""The frontier recursion for small models of cardinality nodes, in one compiled call.

On a tracker's scene, presolve and planning would cost far more than the sum itself. So the edges
are ordered greedily, and the attempt is dropped if its states do not fit on one tape. A dense
matching with few rows needs no order.
"""

import math

import numpy as np

from betheopt.foundations.arrays import Floats, Ints, Mask
from betheopt.foundations.kernels import kernel
from betheopt.stable.counting.frontier.layers import (
    KEY_BITS,
    accumulate,
    add_flows,
    logs_of,
    trace_onto,
    wide,
)
from betheopt.stable.counting.frontier.schedule import lay_out
from betheopt.stable.counting.matrices.subsets import subset_sums
from betheopt.stable.nodes.side import Batch

FEW_ROWS = 12  # A dense matching with no more is quickest by subsets.
_EDGES = 1_000
_ARCS = 1 << 18
_LOG_RANGE = 600  # Products within e^±600, and their sums, need no scaling.


@kernel
def small_sums(
    left: Batch, right: Batch, log_weights: Floats, forced: Mask, excluded: Mask, marginals: bool
) -> tuple[float, Floats, bool]:
    """log Z or NaN, the marginals on request, and whether they came from sums over subsets."""
    lefts, nodes = len(left[2]), len(left[2]) + len(right[2])
    ranks, log_empty = np.empty(nodes, np.int64), np.empty(nodes)
    numbers, edges, size = np.empty(len(excluded), np.int64), np.empty(_EDGES, np.int64), 0
    for edge in range(len(excluded)):
        numbers[edge] = -1
        if forced[edge] or size == _EDGES:
            return np.nan, log_weights[:0], False
        if log_weights[edge] > -np.inf and not excluded[edge]:
            numbers[edge], edges[size], size = size, edge, size + 1
    ends, starts = np.empty((size, 2), np.int64), np.zeros(nodes + 1, np.int64)
    incident, degrees, log_z = np.empty(2 * size, np.int64), np.zeros(nodes, np.int64), 0.0
    for node in range(nodes):
        members, firsts, side_ranks, side_empty = left if node < lefts else right
        own = node if node < lefts else node - lefts
        for edge in members[firsts[own] : firsts[own + 1]]:
            if numbers[edge] >= 0:
                ends[numbers[edge], int(node >= lefts)] = node
                incident[starts[node] + degrees[node]] = numbers[edge]
                degrees[node] += 1
        starts[node + 1] = starts[node] + degrees[node]
        ranks[node], log_empty[node] = side_ranks[own], side_empty[own]
        if ranks[node] > degrees[node]:
            log_z += log_empty[node]
    chances, few = np.zeros(len(log_weights) if marginals else 0), min(lefts, nodes - lefts)
    if 0 < few <= FEW_ROWS and few * (nodes - few) <= 2 * size and ranks.min() == ranks.max() == 1:
        total = _by_subsets(ends, edges, log_weights, log_empty, lefts, chances)
        if total > 0:
            return math.log(total), chances, True
    order, states = _greedy_order(ends, starts, incident, ranks)
    if log_z == -np.inf or states > 4 * _ARCS:
        return np.nan, log_weights[:0], False

    optional, labels = log_empty > -np.inf, 2 * (size + np.arange(nodes))
    logs = np.zeros(2 * (size + nodes))
    for time, edge in enumerate(order):
        logs[2 * time + 1] = log_weights[edges[edge]]
    for node in range(nodes):
        logs[labels[node]] = log_empty[node] if optional[node] else 0.0
    unlisted = np.zeros(nodes, np.bool_)
    steps, slots = lay_out(ends[order], degrees, ranks, optional, unlisted, ranks + 1, labels)
    room = int(min(4 * states + 8, _ARCS))
    arcs, keys = np.empty((3, room), np.int32), np.empty(room + 1, np.int64)
    keys[0] = 0
    step, first, last, used = trace_onto(steps, slots, np.zeros(0, np.int32), 0, keys, 1, arcs)
    if step < len(steps) or first == last:
        return np.nan, log_weights[:0], False

    factors, sums, onward = wide(logs), np.zeros((last, 2)), np.zeros((last, 2))
    sums[0, 0] = onward[first, 0] = 1.0
    tails, heads, marks = arcs[0, :used], arcs[1, :used], arcs[2, :used]
    accumulate(sums, heads, sums, tails, factors, marks, np.zeros(0))
    if marginals:
        flows = np.zeros_like(factors)
        add_flows(flows, tails, heads, marks, sums, onward, factors)
        shares = logs_of(flows[: 2 * size])
        for time, edge in enumerate(order):
            chances[edges[edge]] = 1 / (1 + math.exp(shares[2 * time] - shares[2 * time + 1]))
    return log_z + logs_of(sums[first:])[0], chances, False


@kernel
def _by_subsets(
    ends: Ints, edges: Ints, log_weights: Floats, log_empty: Floats, lefts: int, chances: Floats
) -> float:
    """A matching's Z, and its marginals if `chances` has room; 0 if the weights need scaling."""
    nodes, side = len(log_empty), int(2 * lefts > len(log_empty))  # The rows are the shorter side.
    rows, first_row, first_column = (nodes - lefts, lefts, 0) if side else (lefts, 0, lefts)
    weights, given_up, widest = np.zeros((nodes - rows, rows + 1)), np.empty(rows), 0.0
    for node, log in enumerate(log_empty):
        widest = max(widest, abs(log) if log > -np.inf else 0.0)
        if 0 <= node - first_row < rows:
            given_up[node - first_row] = np.exp(log)
        else:
            weights[node - first_column, rows] = np.exp(log)
    for k in range(len(ends)):
        log = log_weights[edges[k]]
        widest = max(widest, abs(log))
        weights[ends[k, 1 - side] - first_column, ends[k, side] - first_row] += np.exp(log)
    if widest * nodes > _LOG_RANGE:
        return 0.0
    total, slopes = subset_sums(weights, given_up, len(chances) > 0)
    for k in range(len(ends) if len(chances) and total else 0):
        slope = slopes[ends[k, 1 - side] - first_column, ends[k, side] - first_row]
        chances[edges[k]] = math.exp(log_weights[edges[k]]) * slope / total
    return total


@kernel
def _greedy_order(ends: Ints, starts: Ints, incident: Ints, ranks: Ints) -> tuple[Ints, float]:
    """An order of the edges, and a bound on its states.

    Each move finishes the open node that opens the fewest others. The second try starts each part
    where the first one ended, which is on its rim.
    """
    nodes, best, fewest = len(ranks), np.empty(len(ends), np.int64), np.inf
    seeds, closed, frontier = np.arange(nodes), np.arange(nodes), np.arange(nodes)
    degrees, sizes = starts[1:] - starts[:-1], np.log2(ranks + 1)
    for _ in range(2):
        order, is_done, remaining = best.copy(), np.zeros(len(ends), np.bool_), degrees.copy()
        time = size = finished = seed = bits = 0
        states = log_states = 0.0
        while time < len(ends):
            while not size and not remaining[seeds[seed]]:
                seed += 1
            pick, least = seeds[seed], np.inf
            for node in frontier[:size]:
                growth = 0.0
                for edge in incident[starts[node] : starts[node + 1]]:
                    if not is_done[edge]:
                        other = ends[edge, 0] + ends[edge, 1] - node
                        is_new = remaining[other] == degrees[other]
                        growth += sizes[other] * (int(is_new) - int(remaining[other] == 1))
                if growth - sizes[node] < least:
                    pick, least = node, growth - sizes[node]
            for opens in (False, True):  # Edges to open nodes go first, while states are few.
                for edge in incident[starts[pick] : starts[pick + 1]]:
                    other = ends[edge, 0] + ends[edge, 1] - pick
                    if is_done[edge] or (1 < remaining[other] == degrees[other] and not opens):
                        continue
                    order[time], is_done[edge], time = edge, True, time + 1
                    for node in (pick, other):
                        if remaining[node] == degrees[node]:
                            frontier[size], size = node, size + 1
                            log_states += sizes[node]
                            bits += math.ceil(sizes[node])
                    states += 2.0**log_states if bits <= KEY_BITS else np.inf
                    before, size = size, 0
                    for node in frontier[:before]:
                        remaining[node] -= node in (pick, other)
                        frontier[size], size = node, size + (remaining[node] > 0)
                        if not remaining[node]:
                            closed[finished], finished = node, finished + 1
                            log_states -= sizes[node]
                            bits -= math.ceil(sizes[node])
        if states < fewest:
            best, fewest = order, states
        if fewest < 20 * len(ends):
            break
        seeds = closed[:finished][::-1].copy()
    return best, fewest
