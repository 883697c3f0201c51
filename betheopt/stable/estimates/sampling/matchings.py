"""A fast path for permanents and matchings, whose particles each run the sum-product algorithm.

Fixed messages go stale as the columns are used up. On a sparse or uneven matrix the weights'
variance then grows exponentially with the number of rows, while with fresh ones it hardly grows.
"""

import math
from functools import partial

import numpy as np

from betheopt.foundations.arrays import Floats, Ints, offsets, owners
from betheopt.foundations.kernels import kernel
from betheopt.foundations.montecarlo.sampler import Islands, Proposal
from betheopt.stable.estimates.parts import Parts
from betheopt.stable.estimates.sampling.decimation import LANES, TINY, OrderedRows, match_islands
from betheopt.stable.estimates.sampling.orders import orders
from betheopt.stable.estimates.sampling.samples import empty_islands
from betheopt.stable.messages.certificate import Point

_LEAST = 1e-12  # of a rounded entry or a first message
_STALENESS = 5.0  # the forecast variance that stale messages may add
_LEAK = 3.0  # over the number of undecided columns


def matching_proposal(guide: Point, parts: Parts) -> tuple[Proposal, Ints]:
    """A proposal for nodes of rank one, and the order of the free edges in its samples."""
    core = guide.core
    leader = int(len(core.left.ranks) > len(core.right.ranks))
    lead, follow = (core.left, core.right)[:: 1 - 2 * leader]
    heard = (guide.right, guide.left)[leader]
    turns = np.lexsort((next(orders(guide, leader)), parts.nodes[leader]))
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
    proposal = Proposal(
        partial(_run, rows),
        cost=float(0.4 * (lead.size + sweeps.sum()) + 20 * len(turns)),
        memory=int(8 * sweeps.max(initial=0) + 16 * len(closing)),
        log_scale=float(core.log_constant + row_scales.sum() + column_scales.sum()),
        parts=parts.total,
        lanes=2 * LANES,
    )
    return proposal, order


def _run(rows: OrderedRows, seeds: Ints, size: int, record: bool) -> Islands:
    islands = empty_islands(len(seeds), len(rows.parts) - 1, len(rows.columns) * record)
    group = max(2 * LANES // size, 1)
    for first in range(0, len(seeds), group):
        own = slice(first, first + group)
        match_islands(rows, seeds[own], size, *(field[own] for field in islands))
    return islands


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
            odds[e] = weights[e] / (free[j] + TINY)
            span -= squares[j] / (free[j] + TINY)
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
