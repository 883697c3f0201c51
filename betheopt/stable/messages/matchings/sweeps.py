"""Sweeps for a matching model, on the messages themselves and not their logs.

With weights θ, a node sends each edge 1 / Σ θ m over its other edges' incoming messages m. That
takes no exp or log. The largest term is kept apart, so nothing cancels. Where a total leaves the
safe range, these kernels give up, and the sweeps in logs take over.

Edges run row by row, and `columns` is empty if they are all the cells of a matrix.
"""

import numpy as np

from betheopt.foundations.arrays import Floats, Ints
from betheopt.foundations.kernels import finite_kernel, inline_kernel, kernel
from betheopt.foundations.simd import exp, from_ordinal, log, ordinal
from betheopt.stable.messages.certificate import AGREEMENT
from betheopt.stable.model.stable_model import StableModel
from betheopt.stable.presolve.core import StableCore

DAMPING = 0.25  # Undamped messages rotate for ever around a vertex or a tie.
ALL_CELLS = np.zeros(0, np.int64)
_FAST = 3.0  # the least factor by which a round of scaling must shrink the error
_SCALED = 2e-7  # an error that the round which finds it, and one sweep, will mend
_RANGE = 1e80
_WIDEST_LOG = 250.0
# Messages stop growing at these odds, where they would run off to infinity. Any messages will do
# for the certificate, so it stays valid.
LEAST_ODDS = 1e-40
ORDINAL_UNIT = 2.0**-52  # Ordinals are a piecewise-linear logarithm, with a slope of 1 to 2.


def is_matching(core: StableCore | StableModel) -> bool:
    """Whether every node chooses one edge or at most one."""
    return core.left.is_rank_one and core.right.is_rank_one


def row_structure(core: StableCore) -> tuple[Ints, Ints] | None:
    """`starts` and `columns`, if the model is a matching whose edges run row by row."""
    if not (is_matching(core) and core.left.is_in_order):
        return None
    return core.left.starts, ALL_CELLS if core.is_dense else core.right.owner


@kernel
def advance(
    starts: Ints,
    columns: Ints,
    empty_rows: Floats,
    empty_columns: Floats,
    w: Floats,
    u: Floats,
    limit: int,
    damping: float,
    goal: float,
    scratch: Floats,
) -> int:
    """Advance the left fields `u` by at most `limit` sweeps, and return how many were run."""
    theta, n, next_m = scratch[0], scratch[1], scratch[2]
    rows, cols = np.empty((3, len(empty_rows))), np.empty((3, len(empty_columns)))
    exponentiate(starts, empty_rows, empty_columns, w, theta, rows, cols)
    if not from_logs(u, w, 1.0):
        return 0
    count = abs(run_sweeps(starts, columns, theta, u, n, next_m, rows, cols, limit, damping, goal))
    to_logs(u, w, 1.0)
    return count


@finite_kernel
def exponentiate(
    starts: Ints,
    empty_rows: Floats,
    empty_columns: Floats,
    w: Floats,
    theta: Floats,
    rows: Floats,
    cols: Floats,
) -> None:
    """Scale each row's largest weight to 1.

    A node's three numbers are the weight of staying empty, its total, and room: a row keeps the log
    of its scale there, and a column its largest term.
    """
    for row in range(len(empty_rows)):
        own, highest = range(starts[row], starts[row + 1]), ordinal(max(empty_rows[row], -1e300))
        for e in own:
            highest = max(highest, ordinal(w[np.uint64(e)]))
        rows[2, row] = shift = from_ordinal(highest)
        for e in own:
            theta[np.uint64(e)] = w[np.uint64(e)] - shift
    for e in range(len(w)):
        theta[e] = exp(theta[e])
    for row in range(len(empty_rows)):
        rows[0, row] = exp(empty_rows[row] - rows[2, row])
    for column in range(len(empty_columns)):
        cols[0, column] = exp(empty_columns[column])


@finite_kernel
def from_logs(x: Floats, w: Floats, share: float) -> bool:
    """Replace x by exp(x - share w). False, with x as it was, if that would be out of range."""
    unfit = 0
    for e in range(len(w)):
        unfit += abs(x[e] - share * w[e]) > _WIDEST_LOG
    for e in range(0 if unfit else len(w)):
        x[e] = exp(x[e] - share * w[e])
    return unfit == 0


@finite_kernel
def to_logs(x: Floats, w: Floats, share: float) -> None:
    """The inverse of `from_logs`."""
    for e in range(len(w)):
        x[e] = log(x[e]) + share * w[e]


@finite_kernel
def scale(theta: Floats, m: Floats, rows: Floats, cols: Floats) -> bool:
    """First messages for a dense matrix, by Sinkhorn's scaling for as long as that is fast.

    At the minimum β (1 - β) = θ r c and m = c / (1 - β), with factors r for the rows and c for the
    columns. Where beliefs are small, a series gives them from the factors, at a fifth of a sweep.
    Returns whether they may be final: the scaling has ended, and the series' next term is tiny.
    """
    width, change, last = cols.shape[1], 1e9, 1e18
    r, c, beta, sums = np.full(rows.shape[1], 1 / width), np.ones(width), cols[1], cols[2]
    while _SCALED < change < last / _FAST:
        for k in range(width):
            sums[k] = cols[0, k] * c[k] + 1 / _RANGE
        for row in range(len(r)):
            factor, total = r[row], rows[0, row] * r[row] + 1 / _RANGE
            for k in range(width):
                x = theta[np.uint64(row * width + k)] * factor * c[k]
                beta[k] = x * _inverse_complement(x)
                total += beta[k]
            r[row], share = factor / total, 1 / total
            for k in range(width):
                sums[k] += beta[k] * share
        last, change = change, 0.0
        for k in range(width):
            c[k], change = c[k] / sums[k], max(change, abs(sums[k] - 1))
    highest = 0
    for row in range(len(r)):
        for k in range(width):
            x = theta[np.uint64(row * width + k)] * r[row] * c[k]
            m[np.uint64(row * width + k)] = c[k] * _inverse_complement(x)
            highest = max(highest, bits(x))
    return change <= _SCALED and 42 * from_ordinal(highest) ** 5 < AGREEMENT


@inline_kernel
def _inverse_complement(x: float) -> float:
    """1 / (1 - β) for a small β (1 - β) = x, by Catalan's series."""
    x = min(x, 0.25)
    return 1 + x * (1 + x * (2 + x * (5 + 14 * x)))


@finite_kernel
def run_sweeps(
    starts: Ints,
    columns: Ints,
    theta: Floats,
    m: Floats,
    n: Floats,
    next_m: Floats,
    rows: Floats,
    cols: Floats,
    limit: int,
    damping: float,
    goal: float,
) -> int:
    """Leave the rows' answer to m in n, and the columns' answer to that in `next_m`.

    Returns the number of sweeps, as a number that is not positive if a total left the range.
    """
    last, change = 0.0, 0.0
    for count in range(1, limit + 1):
        if not (
            _from_rows(starts, theta, m, n, rows) and _from_columns(columns, theta, n, next_m, cols)
        ):
            return 1 - count
        if count == limit or (count > 1 and change * change < goal * max(last, goal)):
            return count  # At the last sweeps' rate, this one has met the goal.
        last, change = change, relax(m, next_m, damping)
    return 0


@inline_kernel
def bits(x: float) -> np.int64:
    """The ordinal of a positive number."""
    return np.float64(x).view(np.int64)


@finite_kernel
def relax(m: Floats, next_m: Floats, damping: float) -> float:
    """Move m to `next_m`, keeping about the share `damping` of its log. Returns their distance."""
    largest = 0
    for e in range(len(m)):
        change = bits(m[e]) - bits(next_m[e])
        m[e] = np.int64(bits(next_m[e]) + np.int64(damping * change)).view(np.float64)
        largest = max(largest, abs(change))
    return largest * ORDINAL_UNIT


@finite_kernel
def _from_rows(starts: Ints, theta: Floats, m: Floats, n: Floats, rows: Floats) -> bool:
    for row in range(len(starts) - 1):
        own, total, highest = range(starts[row], starts[row + 1]), rows[0, row], 0
        for e in own:
            term = theta[np.uint64(e)] * m[np.uint64(e)]
            total, highest = total + term, max(highest, bits(term))
        if not 1 / _RANGE < total < _RANGE:
            return False
        rows[1, row], top, least = total, from_ordinal(highest), 0.0
        if top > 0.9 * total:
            least = rows[0, row]
            for e in own:
                term = theta[np.uint64(e)] * m[np.uint64(e)]
                least += term if term < 0.5 * total else 0.0
            least = max(least, LEAST_ODDS * total)
        for e in own:
            term = theta[np.uint64(e)] * m[np.uint64(e)]
            n[np.uint64(e)] = 1 / (least if (least > 0) & (term > 0.5 * total) else total - term)
    return True


@finite_kernel
def _from_columns(columns: Ints, theta: Floats, n: Floats, m: Floats, cols: Floats) -> bool:
    rests, tops, width = cols[1], cols[2], cols.shape[1]
    for column in range(width):
        rests[column], tops[column] = cols[0, column], 0.0
    for e in range(len(columns)):
        place, term = np.uint64(columns[e]), theta[e] * n[e]
        rests[place], tops[place] = rests[place] + min(term, tops[place]), max(term, tops[place])
    for first in range(0, 0 if len(columns) else len(m), max(width, 1)):
        for k in range(width):
            term = theta[np.uint64(first + k)] * n[np.uint64(first + k)]
            rests[k], tops[k] = rests[k] + min(term, tops[k]), max(term, tops[k])
    unfit = 0
    for column in range(width):
        rests[column] = max(rests[column], LEAST_ODDS * tops[column])
        total = rests[column] + tops[column]
        unfit += (total < 1 / _RANGE) | (total > _RANGE)
    if unfit:
        return False
    for e in range(len(columns)):
        place = np.uint64(columns[e])
        m[e] = _message(theta[e] * n[e], tops[place], rests[place])
    for first in range(0, 0 if len(columns) else len(m), max(width, 1)):
        for k in range(width):
            cell = np.uint64(first + k)
            m[cell] = _message(theta[cell] * n[cell], tops[k], rests[k])
    return True


@inline_kernel
def _message(term: float, top: float, rest: float) -> float:
    return 1 / (top - term + rest if term < top else rest)
