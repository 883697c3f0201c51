"""The kernel for matchings: each particle matches the rows in turn, guided by its own messages.

A sweep of the sum-product algorithm over the rows that are left renews a particle's proposal, and
gives their Bethe value, by which particles are compared when they are resampled. Weights use the
true entries and the chances that were really used, so no error in a message can bias them. Hence
messages are float32. The last axis of every array runs over particles, for vector instructions.
"""

from typing import NamedTuple

import numpy as np

from betheopt.foundations.arrays import Floats, Ints, Mask
from betheopt.foundations.kernels import kernel
from betheopt.foundations.montecarlo.particles import DEGENERATE, resampling_step, uniform
from betheopt.foundations.simd import log

TINY, HUGE = np.float32(1e-25), np.float32(1e12)  # the range of a message
LANES = 32  # Loops over particles are quickest when this divides their length.


class OrderedRows(NamedTuple):
    """A sparse matrix with its rows in the order in which they are matched.

    Attributes:
        starts, columns: Each row's edges, and each edge's column. Columns close in order.
        closed: How many columns have no edge from each row on.
        log_weights, weights: The entries, exact and rounded.
        log_misses, misses: The same for leaving each row, and then each column, unmatched.
        messages, odds: At the start, each edge's message to its column and its odds in its row.
        parts, blocks: Where each part's blocks start, and where each block's rows start.
        leaks: For each block, the share of its own message that an edge gets back in the sweep
            before it. A share of 0 is Bethe's rule, and 1 is Sinkhorn's.
    """

    starts: Ints
    columns: Ints
    closed: Ints
    log_weights: Floats
    weights: Floats
    log_misses: Floats
    misses: Floats
    messages: Floats
    odds: Floats
    parts: Ints
    blocks: Ints
    leaks: Floats


class Particles(NamedTuple):
    """What the particles know. Edges are counted from the first one that a sweep reaches.

    Attributes:
        free, totals: Whether each column is unmatched, as 0 or 1, and the messages that it gets.
        messages, odds: As in `OrderedRows`; the odds are for the current block.
        logs, forecasts: The log-weight yet to be booked, and the Bethe value of the rows left.
        choices: The edge of each row, or -1.
    """

    free: Floats
    totals: Floats
    messages: Floats
    odds: Floats
    logs: Floats
    forecasts: Floats
    choices: Ints


@kernel
def match_islands(
    rows: OrderedRows, seeds: Ints, size: int, log_z: Floats, samples: Mask, variance: Floats
) -> None:
    """Run islands of `size` particles side by side, and fill in the fields of `Islands`."""
    count, width = len(rows.starts) - 1, rows.closed[-1]
    lanes, swept, widest = -(-len(seeds) * size // LANES) * LANES, 0, 0
    for part in range(len(rows.parts) - 1):
        for block in range(rows.parts[part] + 1, rows.parts[part + 1]):
            first = rows.starts[rows.blocks[block]]
            swept = max(swept, rows.starts[rows.blocks[rows.parts[part + 1]]] - first)
            widest = max(widest, rows.starts[rows.blocks[block + 1]] - first)
    state = Particles(
        np.ones((width, lanes), np.float32),
        np.empty((width, lanes), np.float32),
        np.empty((swept, lanes), np.float32),
        np.empty((widest, lanes), np.float32),
        np.empty(lanes),
        np.empty(lanes),
        np.empty((count * (samples.shape[1] > 0), lanes), np.int32),
    )
    streams, randoms, gains = seeds.astype(np.uint64), np.zeros(lanes), np.empty(lanes)
    weights, parents = np.empty((len(seeds), size)), np.empty(size, np.int64)
    for part in range(len(rows.parts) - 1):
        begin, end = rows.blocks[rows.parts[part]], rows.blocks[rows.parts[part + 1]]
        state.logs[:], weights[:], log_z[:, part] = 0.0, 1.0, 0.0
        for block in range(rows.parts[part], rows.parts[part + 1]):
            first, last = rows.blocks[block], rows.blocks[block + 1]
            for row in range(first, last):
                for island in range(len(seeds)):
                    stream = streams[island:]
                    for lane in range(island * size, (island + 1) * size):
                        randoms[lane] = uniform(stream)
                _match(rows, state, row, rows.starts[first] if first > begin else -1, randoms)
            if first == begin:
                _start_messages(rows, state, last, end)
            _sweep(rows, state, last, end, block + 1)
            # A weight gains the block's factors, and trades the last forecast for the new one.
            for lane in range(lanes):
                gains[lane] = state.logs[lane] + state.forecasts[lane]
                state.logs[lane] = -state.forecasts[lane]
            threshold = DEGENERATE if last < end else -1.0
            for island in range(len(seeds)):
                own, stream = island * size, streams[island:]
                log_mean, spread = resampling_step(
                    weights[island], gains[own : own + size], parents, stream, threshold
                )
                log_z[island, part] += log_mean
                if log_mean == -np.inf:
                    variance[island] += size * (last - first) / (end - begin)
                elif spread > threshold:
                    variance[island] += spread
                if last == end:
                    winner = own + parents[int(uniform(stream) * size)]
                    for row in range(begin, min(end, len(state.choices))):
                        if state.choices[row, winner] >= 0:
                            samples[island, state.choices[row, winner]] = True
                elif spread > threshold:
                    _copy(rows, state, own, parents, begin, last, end)


@kernel
def _copy(
    rows: OrderedRows, state: Particles, own: int, parents: Ints, begin: int, now: int, end: int
) -> None:
    """Replace an island's particles by their parents, `now` that a part is matched so far."""
    moved = own + np.flatnonzero(parents != np.arange(len(parents)))
    sources, columns = own + parents[moved - own], slice(rows.closed[now], rows.closed[end])
    messages = state.messages[len(state.messages) - rows.starts[end] + rows.starts[now] :]
    for k in range(len(moved)):
        state.logs[moved[k]] = state.logs[sources[k]]
        for row in range(begin, min(now, len(state.choices))):
            state.choices[row, moved[k]] = state.choices[row, sources[k]]
    for array in (state.free[columns], state.totals[columns], messages, state.odds):
        for entry in range(len(array)):
            for k in range(len(moved)):
                array[entry, moved[k]] = array[entry, sources[k]]


@kernel
def _match(rows: OrderedRows, state: Particles, row: int, base: int, randoms: Floats) -> None:
    """Match one row, by the particles' odds from edge `base` on, or shared ones if that is -1."""
    free, logs, lanes = state.free, state.logs, len(randoms)
    first, last = rows.starts[row], rows.starts[row + 1]
    odds, totals = np.empty((last - first, lanes), np.float32), np.empty(lanes)
    chosen, miss = np.empty(lanes, np.int64), np.float64(rows.misses[row])
    for p in range(lanes):
        totals[p], chosen[p] = miss, -1
    for e in range(first, last):
        column, shared = rows.columns[e], rows.odds[e]
        if base < 0:
            for p in range(lanes):
                odds[e - first, p] = shared * free[column, p]
        else:
            for p in range(lanes):
                odds[e - first, p] = state.odds[e - base, p] * free[column, p]
        for p in range(lanes):
            totals[p] += odds[e - first, p]
    for p in range(lanes):
        randoms[p] = randoms[p] * totals[p] - miss
    for e in range(first, last):
        for p in range(lanes):
            chosen[p] = e if (randoms[p] >= 0) & (odds[e - first, p] > 0) else chosen[p]
            randoms[p] -= odds[e - first, p]
    for p in range(lanes):
        e = chosen[p]
        if e >= 0:
            logs[p] += rows.log_weights[e]
            totals[p] /= odds[e - first, p]
            free[rows.columns[e], p] = 0
        else:
            logs[p] += rows.log_misses[row]
            totals[p] = totals[p] / miss if miss else 1.0
        if len(state.choices):
            state.choices[row, p] = e
    for p in range(lanes):
        logs[p] += log(totals[p])
    for column in range(rows.closed[row], rows.closed[row + 1]):
        log_miss = rows.log_misses[len(rows.starts) - 1 + column]
        for p in range(lanes):
            logs[p] += log_miss if free[column, p] else 0.0


@kernel
def _start_messages(rows: OrderedRows, state: Particles, first: int, end: int) -> None:
    """Give every particle the shared messages of the rows from `first` to `end`."""
    base = rows.starts[end] - len(state.messages)
    for column in range(rows.closed[first], rows.closed[end]):
        state.totals[column] = rows.misses[len(rows.starts) - 1 + column]
    for e in range(rows.starts[first], rows.starts[end]):
        column, message = rows.columns[e], rows.messages[e]
        for p in range(len(state.logs)):
            state.messages[e - base, p] = message
            state.totals[column, p] += message


@kernel
def _sweep(rows: OrderedRows, state: Particles, first: int, end: int, block: int) -> None:
    """Update the messages of the rows from `first` to `end`, the forecasts and the block's odds.

    The sweep runs backwards, so that a column's new total so far is that of the later rows.
    """
    free, totals, messages, forecasts = state.free, state.totals, state.messages, state.forecasts
    forecasts[:], lanes, one = 0.0, len(forecasts), np.float32(1)
    if first == end:
        return
    base, keep = rows.starts[end] - len(messages), one - rows.leaks[block]
    low, high = rows.closed[first], rows.closed[end]
    later = np.empty((high - low, lanes), np.float32)
    for column in range(low, high):
        later[column - low] = rows.misses[len(rows.starts) - 1 + column]
    sums, links, product = np.empty(lanes, np.float32), np.empty(lanes, np.float32), np.ones(lanes)
    for row in range(end - 1, first - 1, -1):
        for p in range(lanes):
            sums[p], links[p] = rows.misses[row] + TINY, one
        for e in range(rows.starts[row], rows.starts[row + 1]):
            column, weight, k = rows.columns[e], rows.weights[e], e - base
            for p in range(lanes):
                others = max(totals[column, p] - keep * messages[k, p], TINY)
                messages[k, p] = min(free[column, p] * weight / others, HUGE)
                sums[p] += messages[k, p]
        for e in range(rows.starts[row], rows.starts[row + 1]):
            column, weight, k = rows.columns[e] - low, rows.weights[e], e - base
            if row < rows.blocks[block + 1]:
                place = e - rows.starts[first]
                for p in range(lanes):
                    state.odds[place, p] = weight / (later[column, p] + TINY)
            for p in range(lanes):
                inverse = one / (sums[p] - keep * messages[k, p])
                links[p] *= one + messages[k, p] * inverse
                messages[k, p] = min(weight * inverse, HUGE)
                later[column, p] += messages[k, p]
        for p in range(lanes):
            product[p] *= sums[p] / links[p]
        if (row - first) % 8 == 0:
            _fold(product, forecasts)
    for column in range(low, high):
        for p in range(lanes):
            totals[column, p] = later[column - low, p]
        for p in range(lanes):
            product[p] *= totals[column, p] if free[column, p] else one
        if (high - 1 - column) % 8 == 0:
            _fold(product, forecasts)


@kernel
def _fold(product: Floats, logs: Floats) -> None:
    """Move a product into its logarithm. Eight float32 factors cannot leave a float's range."""
    for p in range(len(logs)):
        logs[p] += log(product[p])
        product[p] = 1.0
