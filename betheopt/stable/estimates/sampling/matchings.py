"""A fast path for permanents and matchings, whose particles each run the sum-product algorithm.

Fixed messages go stale as the columns are used up. On a sparse or uneven matrix the weights'
variance then grows exponentially with the number of rows, while with fresh ones it hardly grows.

A sweep over the rows that are left renews a particle's proposal, and gives their Bethe value, by
which particles are compared when they are resampled. Weights use the true entries and the chances
that were really used, so no error in a message can bias them. Hence messages are float32. The last
axis of every array runs over particles, for vector instructions.
"""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from betheopt.foundations.arrays import Floats, Ints, Mask, offsets, owners
from betheopt.foundations.kernels import kernel
from betheopt.foundations.montecarlo.particles import DEGENERATE, resampling_step, uniform
from betheopt.foundations.montecarlo.sampler import Proposal, filled_islands
from betheopt.foundations.simd import log
from betheopt.stable.estimates.parts import Parts
from betheopt.stable.messages.certificate import Point

_LEAST = 1e-12  # of a rounded entry or a first message
_STALENESS = 5.0  # the forecast variance that stale messages may add
_LEAK = 3.0  # over the number of undecided columns
_TINY, _HUGE = np.float32(1e-25), np.float32(1e12)  # the range of a message
_VECTOR, _LANES = 8, 64  # particles in one vector instruction, and in a loop at full speed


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


def matching_proposal(
    guide: Point, parts: Parts, leader: int, priorities: Ints
) -> tuple[Proposal, Ints]:
    """A proposal for nodes of rank one, and the order of the free edges in its samples."""
    core = guide.core
    lead, follow = (core.left, core.right)[:: 1 - 2 * leader]
    heard = (guide.right, guide.left)[leader]
    turns = np.lexsort((priorities, parts.nodes[leader]))
    edge_turns = np.argsort(turns)[lead.owner]
    starts, order = offsets(np.diff(lead.starts)[turns]), np.argsort(edge_turns, kind="stable")
    last_rows = follow.reduce(np.maximum, edge_turns)
    closing = np.argsort(last_rows, kind="stable")
    columns = np.argsort(closing)[follow.owner[order]]

    # Scale each column so that its messages add up to 1, and each row by its largest entry.
    column_scales = heard.log_p[closing]
    log_weights = core.log_weights[order] - column_scales[columns]
    row_scales = np.maximum(np.maximum.reduceat(log_weights, starts[:-1]), lead.log_empty[turns])
    log_weights -= row_scales[owners(starts)]
    log_misses = np.append(lead.log_empty[turns], follow.log_empty[closing])
    log_misses -= np.append(row_scales, column_scales)
    weights, misses = _rounded(log_weights), _rounded(log_misses)
    messages = _rounded(heard.fields[order] - column_scales[columns])
    odds, spans, variances = _first_odds(starts, columns, weights, messages, misses[len(turns) :])

    ends = offsets(np.bincount(parts.nodes[leader]))
    part_ends = ends[1:][owners(ends)]
    rest, work = part_ends - np.arange(len(turns)), starts[part_ends] - starts[:-1]
    blocks = _blocks(rest, work, spans)
    leaks = np.clip(_LEAK / variances[blocks[:-1]], 1e-4, 1).astype(np.float32)
    closed = offsets(np.bincount(last_rows, minlength=len(turns)))
    rows = OrderedRows(
        *(starts, columns, closed, log_weights, weights, log_misses, misses, messages, odds),
        *(np.searchsorted(blocks, ends), blocks, leaks),
    )
    sweeps = work[np.setdiff1d(blocks, ends)]

    def run(seeds: Ints, size: int, *islands: Floats) -> None:
        for first in range(0, len(seeds), group := max(_LANES // size, 1)):
            own = slice(first, first + group)
            _match_islands(rows, seeds[own], size, *(field[own] for field in islands))

    proposal = Proposal(
        partial(filled_islands, run, parts.total, len(order)),
        cost=float(0.4 * (lead.size + sweeps.sum()) + 20 * len(turns)),
        memory=int(8 * sweeps.max(initial=0) + 16 * len(closing)),
        log_scale=float(core.log_constant + row_scales.sum() + column_scales.sum()),
        parts=parts.total,
        lanes=_LANES,
    )
    return proposal, order


def _rounded(logs: Floats) -> Floats:
    return (np.maximum(np.exp(logs), _LEAST) * (logs > -np.inf)).astype(np.float32)


@kernel
def _first_odds(
    starts: Ints, columns: Ints, weights: Floats, messages: Floats, misses: Floats
) -> tuple[Floats, Floats, Floats]:
    """Each edge's odds against the later rows, and two measures of what is left at each turn.

    With f a column's chance to be free, and β its later edges' chances, they are Σ Σβ² / f, which
    counts the free columns that have one choice left, and Σ 4 f (1 - f), the undecided columns.
    """
    free, squares = misses.astype(np.float64), np.zeros(len(misses))
    odds = np.empty(len(columns), np.float32)
    spans, variances = np.empty(len(starts) - 1), np.empty(len(starts) - 1)
    span = variance = 0.0
    for row in range(len(starts) - 2, -1, -1):
        for e in range(starts[row], starts[row + 1]):
            j, beta = columns[e], messages[e]
            odds[e] = weights[e] / (free[j] + _TINY)
            span -= squares[j] / (free[j] + _TINY)
            variance += 4 * beta * (1 - 2 * free[j] - beta)
            free[j], squares[j] = free[j] + beta, squares[j] + beta * beta
            span += squares[j] / free[j]
        spans[row], variances[row] = span, max(variance, _LEAK)
    return odds, spans, variances


def _blocks(rest: Ints, work: Ints, spans: Floats) -> Ints:
    """Where each run of rows between two sweeps starts, and where the last one ends.

    With m rows left, a row in a block of B adds a variance of about B g / m, where g grows as the
    columns run out of choices. A sweep costs W, so the cheapest blocks have B ∝ sqrt(W m / g).
    """
    scarcity = np.clip((spans - np.append(spans, 0)[np.arange(len(rest)) + rest]) / rest, 1e-9, 0.8)
    risks = np.square(scarcity / (1 - scarcity)) / rest
    lengths = np.sqrt(work / risks)
    lengths *= _STALENESS / (lengths @ risks)
    blocks, due = [0], math.inf
    for row, (length, left) in enumerate(zip(lengths.tolist(), rest.tolist(), strict=True)):
        due = min(due, row + length)
        if row + 2 > due or left == 1:
            blocks.append(row + 1)
            due = math.inf
    return np.array(blocks)


@kernel
def _match_islands(
    rows: OrderedRows, seeds: Ints, size: int, log_z: Floats, samples: Mask, variance: Floats
) -> None:
    """Run islands of `size` particles side by side, and fill in the fields of `Islands`."""
    count, width = len(rows.starts) - 1, rows.closed[-1]
    lanes, swept, widest = -(-len(seeds) * size // _VECTOR) * _VECTOR, 0, 0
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


@partial(kernel, fastmath={"nnan"})  # Clipped messages are never NaN. Round-off is unchanged.
def _sweep(rows: OrderedRows, state: Particles, first: int, end: int, block: int) -> None:
    """Update the messages of the rows from `first` to `end`, the forecasts and the block's odds.

    The sweep runs backwards, so that a column's new total so far is that of the later rows. Indices
    are unsigned to spare numba its test for negative ones.
    """
    free, totals, messages, forecasts = state.free, state.totals, state.messages, state.forecasts
    forecasts[:], lanes, one = 0.0, len(forecasts), np.float32(1)
    if first == end:
        return
    base, keep = rows.starts[end] - len(messages), one - rows.leaks[block]
    low, high, columns, weights = rows.closed[first], rows.closed[end], rows.columns, rows.weights
    later = np.empty((high - low, lanes), np.float32)
    for j in range(low, high):
        later[j - low] = rows.misses[len(rows.starts) - 1 + j]
    sums, links, product = np.empty(lanes, np.float32), np.empty(lanes, np.float32), np.ones(lanes)
    for row in range(end - 1, first - 1, -1):
        for p in range(lanes):
            sums[p], links[p] = rows.misses[row] + _TINY, one
        for e in range(rows.starts[row], rows.starts[row + 1]):
            column, weight, k = np.uint64(columns[e]), weights[e], np.uint64(e - base)
            for p in range(lanes):
                others = max(totals[column, p] - keep * messages[k, p], _TINY)
                messages[k, p] = min(free[column, p] * weight / others, _HUGE)
                sums[p] += messages[k, p]
        for e in range(rows.starts[row], rows.starts[row + 1]):
            column, weight, k = np.uint64(columns[e] - low), weights[e], np.uint64(e - base)
            if row < rows.blocks[block + 1]:
                place = e - rows.starts[first]
                for p in range(lanes):
                    state.odds[place, p] = weight / (later[column, p] + _TINY)
            for p in range(lanes):
                inverse = one / (sums[p] - keep * messages[k, p])
                links[p] *= one + messages[k, p] * inverse
                messages[k, p] = min(weight * inverse, _HUGE)
                later[column, p] += messages[k, p]
        for p in range(lanes):
            product[p] *= sums[p] / links[p]
        if (row - first) % 8 == 0:
            _fold(product, forecasts)
    for j in range(low, high):
        for p in range(lanes):
            totals[j, p] = later[j - low, p]
        for p in range(lanes):
            product[p] *= totals[j, p] if free[j, p] else one
        if (high - 1 - j) % 8 == 0:
            _fold(product, forecasts)


@kernel
def _fold(product: Floats, logs: Floats) -> None:
    """Move a product into its logarithm. Eight float32 factors cannot leave a float's range."""
    for p in range(len(logs)):
        logs[p] += log(product[p])
        product[p] = 1.0
