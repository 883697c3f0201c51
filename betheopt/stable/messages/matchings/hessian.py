"""Linear systems in the Hessian of F, over the margins of a matching model.

A row's Hessian is diagonal, h = (1 + y) / β - 1 / (1 - β), where y comes from a barrier. Only
the row's leader, its largest belief, can have h < 0. Eliminating the leader leaves the inverse
diag(d) - γ d dᵀ on the others, with d = 1 / h. Eliminating all the rows leaves a graph Laplacian
on the columns, whose weights may differ by thirty orders of magnitude. We factorise it without
cancellation, by taking each pivot as the sum of its row (Grassmann, Taksar and Heyman).
"""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import reverse_cuthill_mckee

from betheopt.foundations.arrays import Floats, Ints, Mask, offsets
from betheopt.foundations.kernels import kernel, vector_kernel

_ENTRY_LIMIT, _WORK_LIMIT = 5e7, 2e10  # of a factor: its entries, and its operations
_LEAST_CURVATURE = 1e-9  # F is linear along a cycle of rows that have two edges each.
_LEAK = 1e-12  # of a column's variance: it keeps round-off from moving a loosely tied price


class MatchingPattern(NamedTuple):
    """Rows that each choose one of their entries, and columns that are each chosen once.

    An at-most-one row has one more entry, in the ground: a last column with no margin. An
    at-most-one column gets an at-most-one row of its own. Columns are ordered to keep the
    Laplacian's entries near its diagonal, and each independent part is a run of rows and columns.

    Attributes:
        starts: Where each row's entries start.
        columns: Each entry's column.
        bands: Where each column's entries start in the factor, from the one after its diagonal.
        part_rows, part_columns: Where each part's rows and columns start.
        sources: For each entry, its place in the vector that `gather` lays out.
        order: For each column, its original number.
    """

    starts: Ints
    columns: Ints
    bands: Ints
    part_rows: Ints
    part_columns: Ints
    sources: Ints
    order: Ints


def arrange(
    rows: Ints, columns: Ints, row_optional: Mask, column_optional: Mask
) -> MatchingPattern:
    """The pattern of the edges that join `rows`, which must be sorted, to `columns`."""
    height, width = len(row_optional), len(column_optional)
    by_rows = offsets(np.bincount(rows, minlength=height))
    links = sp.csr_array((np.ones(len(rows), bool), columns, by_rows), shape=(height, width))
    back = links.tocsc()
    neighbours = np.concatenate([back.indices + width, links.indices])
    firsts = np.concatenate([back.indptr, links.indptr[1:] + len(rows)])
    graph = sp.csr_array(
        (np.ones(len(neighbours), bool), neighbours, firsts), 2 * (len(firsts) - 1,)
    )
    order = reverse_cuthill_mckee(graph, symmetric_mode=True)
    order = order[order < width].astype(np.int64)
    places = np.empty(width, np.int64)
    places[order] = np.arange(width)

    slack = np.flatnonzero(column_optional)
    own_rows = height + np.arange(len(slack))
    grounded = np.concatenate([np.flatnonzero(row_optional), own_rows])
    rows = np.concatenate([rows, own_rows, grounded])
    columns = np.concatenate([places[columns], places[slack], np.full(len(grounded), width)])
    return MatchingPattern._make((*_sort_rows(rows, columns, height + len(slack), width), order))


def gather(
    pattern: MatchingPattern,
    edges: Floats,
    empty_columns: Floats,
    empty_rows: Floats,
    taken: Floats,
) -> Floats:
    """Values by entry, from those of the edges and of the at-most-one nodes' other outcomes."""
    return np.concatenate([edges, empty_columns, empty_rows, taken])[pattern.sources]


def is_affordable(pattern: MatchingPattern) -> bool:
    """Whether the factor is small enough. That of a large, sparse, random graph is not."""
    widths = np.diff(pattern.bands).astype(float)
    return bool(pattern.bands[-1] <= _ENTRY_LIMIT and widths @ widths <= _WORK_LIMIT)


def _sort_rows(rows: Ints, columns: Ints, height: int, width: int) -> tuple[Ints, ...]:
    """Sort the rows by their first columns, and drop those that have none."""
    first, reach = np.full(height, width), np.arange(width + 1)
    np.minimum.at(first, rows, columns)
    np.maximum.at(reach, first[rows], columns * (columns < width))
    widths = np.maximum.accumulate(reach[:-1]) - np.arange(width)
    part_columns = np.append(0, np.flatnonzero(widths == 0) + 1)
    order = np.argsort(first, kind="stable")[: np.count_nonzero(first < width)]
    starts = offsets(np.bincount(rows, minlength=height)[order])
    sources = np.argsort(first[rows] * height + rows, kind="stable")[: starts[-1]]
    part_rows = np.searchsorted(first[order], part_columns)
    return starts, columns[sources], offsets(widths), part_rows, part_columns, sources


@kernel
def column_bounds(pattern: MatchingPattern, part: int) -> tuple[int, int]:
    """Where a part's columns start and end."""
    return pattern.part_columns[part], pattern.part_columns[part + 1]


@kernel
def entry_bounds(pattern: MatchingPattern, part: int) -> tuple[int, int]:
    """Where a part's entries start and end."""
    return pattern.starts[pattern.part_rows[part]], pattern.starts[pattern.part_rows[part + 1]]


class HessianFactor(NamedTuple):
    """The factorised system: d by entry, a leader and γ by row, and the Laplacian's factor."""

    d: Floats
    leaders: Ints
    gamma: Floats
    upper: Floats
    pivots: Floats
    scratch: Floats


def empty_factor(pattern: MatchingPattern) -> HessianFactor:
    """Room for `factorise`."""
    height = len(pattern.starts) - 1
    by_row = np.empty(height, np.int64), np.empty(height)
    by_column = np.empty(pattern.bands[-1]), *np.zeros((2, len(pattern.bands)))
    return HessianFactor(np.empty(len(pattern.columns)), *by_row, *by_column)


@vector_kernel
def factorise(
    pattern: MatchingPattern, part: int, beta: Floats, y: Floats, factor: HessianFactor
) -> None:
    """Factorise one part's system at the beliefs `beta`."""
    starts, columns, bands = pattern.starts, pattern.columns, pattern.bands
    d, leaders, gamma, upper, pivots, _ = factor
    low, high, ground = pattern.part_columns[part], pattern.part_columns[part + 1], len(bands) - 1
    upper[bands[low] : bands[high]] = 0.0
    pivots[low:high] = _LEAK**3  # At first they hold the weights of the links to the ground.
    spread = np.zeros(high - low)
    for row in range(pattern.part_rows[part], pattern.part_rows[part + 1]):
        entries, leader = range(starts[row], starts[row + 1]), starts[row]
        for e in entries:
            leader = e if beta[e] > beta[leader] else leader
        rest, total, shortfall = 0.0, 0.0, 0.0  # Σ β, Σ d and Σ (β - d) over the others
        for e in entries:
            d[e] = 0.0
            if e != leader:
                excess = y[e] + _LEAST_CURVATURE - (columns[e] != ground) * beta[e] / (1 - beta[e])
                d[e] = beta[e] / max(1 + excess, _LEAST_CURVATURE)
                rest, total, shortfall = rest + beta[e], total + d[e], shortfall + d[e] * excess
        leaders[row], gamma[row] = leader, 0.0
        if rest == 0:
            continue
        lead, is_edge = (1 + y[leader]) / beta[leader], columns[leader] != ground
        scale = max(lead * total + (shortfall / rest if is_edge else 1.0), _LEAST_CURVATURE)
        gamma[row] = own_gamma = (lead - is_edge / rest) / scale

        # Two entries are linked by the weight γ d d', and each to the leader by d / scale.
        hub, to_ground, last = columns[leader], 0.0, low
        for e in entries:
            column = columns[e]
            if column == ground:
                to_ground += d[e]
            else:
                spread[column - low] += d[e]
                pivots[column] += _LEAK * (rest if e == leader else beta[e])
                last = max(last, column)
            near, far = min(column, hub), max(column, hub)
            if near < far == ground:
                pivots[near] += d[e] / scale
            elif near < far:
                upper[bands[near] + far - near - 1] += d[e] / scale
        for e in entries:
            column = columns[e]
            if column != ground:
                pivots[column] += own_gamma * d[e] * to_ground
                _add(
                    upper, bands[column], own_gamma * d[e], spread, column + 1 - low, last - column
                )
        for e in entries:
            if columns[e] != ground:
                spread[columns[e] - low] = 0.0

    for column in range(low, high):
        first, length = bands[column], bands[column + 1] - bands[column]
        to_ground = pivot = pivots[column]
        for k in range(length):
            pivot += upper[np.uint64(first + k)]
        pivots[column] = pivot = pivot if pivot > 0 else np.inf
        for k in range(length):
            share = upper[first + k] / pivot
            if abs(share) > 1e-100:  # Smaller ones would only lead to slow, subnormal numbers.
                pivots[column + 1 + k] += share * to_ground
                _add(upper, bands[column + 1 + k], share, upper, first + k + 1, length - k - 1)


@vector_kernel
def _add(x: Floats, x_start: int, scale: float, y: Floats, y_start: int, count: int) -> None:
    for k in range(count):
        x[np.uint64(x_start + k)] += scale * y[np.uint64(y_start + k)]


@kernel
def respond(
    pattern: MatchingPattern,
    part: int,
    factor: HessianFactor,
    force: Floats,
    excess: Floats,
    step: Floats,
    prices: Floats,
    rounds: int,
) -> None:
    """Solve H step = force - prices for a step that takes `excess` from the columns' sums.

    The rows' sums do not change. Rounds after the first refine the solution. `force` is used up.
    """
    entries, columns = range(*entry_bounds(pattern, part)), range(*column_bounds(pattern, part))
    change = factor.scratch
    for e in entries:
        step[e] = 0.0
    for column in columns:
        prices[column] = 0.0
    _add_rows(pattern, part, factor, force, step)
    for _ in range(rounds):
        for column in columns:
            change[column] = excess[column]
        for e in entries:
            change[pattern.columns[e]] += step[e]
        _substitute(pattern.bands, columns.start, columns.stop, factor.upper, factor.pivots, change)
        change[-1] = 0.0
        for column in columns:
            prices[column] += change[column]
        for e in entries:
            force[e] = -change[pattern.columns[e]]
        _add_rows(pattern, part, factor, force, step)


@vector_kernel
def _substitute(bands: Ints, low: int, high: int, upper: Floats, pivots: Floats, x: Floats) -> None:
    """Apply the inverse of the Laplacian to x[low:high]."""
    for column in range(low, high):
        length = bands[column + 1] - bands[column]
        _add(x, column + 1, x[column] / pivots[column], upper, bands[column], length)
    for column in range(high - 1, low - 1, -1):
        total = x[column]
        for k in range(bands[column + 1] - bands[column]):
            total += upper[np.uint64(bands[column] + k)] * x[np.uint64(column + 1 + k)]
        x[column] = total / pivots[column]


@kernel
def _add_rows(
    pattern: MatchingPattern, part: int, factor: HessianFactor, force: Floats, step: Floats
) -> None:
    """Add the steps with which each row alone would answer the forces."""
    starts, d = pattern.starts, factor.d
    for row in range(pattern.part_rows[part], pattern.part_rows[part + 1]):
        entries, leader = range(starts[row], starts[row + 1]), factor.leaders[row]
        mean, total = 0.0, 0.0
        for e in entries:
            mean += d[e] * (force[e] - force[leader])
        for e in entries:
            change = d[e] * (force[e] - force[leader] - factor.gamma[row] * mean)
            step[e], total = step[e] + change, total + change
        step[leader] -= total
