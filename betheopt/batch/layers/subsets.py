"""Exact log-marginals of a stack of small matchings, and their derivatives, by sums over subsets.

A matching is a path. At step i, row i adds a column to the set S of those taken, or takes none.
After the rows, each column in turn is added if it is still free, at the price of staying unmatched.
With forward sums F and backward sums B over the paths, a step S -> T with the weight W gives

    F(T) += F(S) W,    B(S) += W B(T),    ∂Z/∂W += F(S) B(T).

All three have one form, so one kernel sums them and another differentiates them. The models lie
along the last axis, where the loops vectorise.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from betheopt.foundations.arrays import Floats, Ints, offsets
from betheopt.foundations.kernels import in_threads, kernel
from betheopt.foundations.simd import exp, log

_FEW = 8  # With so few columns, it is not worth taking out the padding.
_MOST_COLUMNS = 15, 20  # `bo.exact` is quicker past the first, but loses the logs of rare events.
_MOST_SETS = 24 << 20  # rows x 2^columns. Past this, one model may need a gigabyte.
_TASK = 1 << 23, 256  # the most sets x models, and the most models, that a thread takes at a time
_HUGE = 1e6  # Sums of logs this large keep only ten decimals.
UNDERFLOW = -650.0  # If a path can weigh less than e to this power, the sums are taken in logs.
_LEAST = 1e-300  # No sum outside logs is smaller, unless it is 0.
_LOG_ZERO = -1e300  # It stands for -inf, whose differences would be NaN.


def by_subsets(
    theta: Floats, shape: tuple[int, ...], log: bool, x: Floats | None, transposed: bool
) -> tuple[Floats, Floats]:
    """What `exact` returns, with NaN for log Z if a model is large, invalid or infeasible.

    A row of `theta` holds the log-weights of the cells, and of the unmatched rows and columns.
    """
    log_z, found, size = np.full(len(theta), np.nan), np.zeros(theta.shape), shape[0] * shape[1]
    is_live = theta != -np.inf
    cells = is_live[:, :size].reshape(len(theta), *shape)
    if min(shape) > _FEW and not (used := np.hstack([cells.any(2), cells.any(1)])).all():
        # Lines without a cell are padding, and stay unmatched. The rest are a smaller matrix.
        if x is None:
            found = np.where(is_live, 0.0, -np.inf) if log else is_live.astype(float)
        for lines in np.unique(used, axis=0):
            own, (rows, columns) = (used == lines).all(axis=1), np.split(lines, shape[:1])
            kept = np.ix_(own, np.append(np.outer(rows, columns), lines))
            along, inner = x if x is None else x[kept], (int(rows.sum()), int(columns.sum()))
            log_z[own], found[kept] = by_subsets(theta[kept], inner, log, along, transposed)
        log_z += theta[:, size:].sum(axis=1, where=~used)
        return np.where(np.isfinite(log_z), log_z, np.nan), found
    # How many lines of each side may stay unmatched.
    sides = np.split(is_live[:, size:], shape[:1], axis=1)[:: -1 if shape[0] < shape[1] else 1]
    longer, shorter = (int(side.sum(axis=1).max()) for side in sides)
    if 0 < min(shape) <= _MOST_COLUMNS[log] and max(shape) << min(shape) <= _MOST_SETS:
        paths = _paths(*shape, min(longer, shorter), shorter > 0)

        def run(own: slice) -> None:
            along = x if x is None else x[own].T
            log_z[own], found[own].T[:] = _evaluate(paths, theta[own].T, log, along, transposed)

        count = min(_TASK[0] // len(paths.sets), _TASK[1])
        tasks = (slice(k, k + max(count, 1)) for k in range(0, len(theta), max(count, 1)))
        list((in_threads if count else map)(run, tasks))  # The largest tables must take turns.
    return log_z, found


class _Paths(NamedTuple):
    """The paths for a shape, whose longer side we call the rows.

    Attributes:
        sets: Those that a path can have before each step and at the end, as bit masks.
        starts: Where the sets of each step start.
        places: Where each entry of theta lies among the weights, which run by step and by choice.
    """

    rows: int
    columns: int
    sets: Ints
    starts: Ints
    places: Ints


@lru_cache(4)
def _paths(height: int, width: int, misses: int, closes: bool) -> _Paths:
    """At most `misses` of the columns stay unmatched, and they take steps only if `closes`."""
    rows, columns = max(height, width), min(height, width)
    every = np.arange(1 << columns, dtype=np.int32)
    sizes, spare = np.bitwise_count(every).astype(np.int32), rows - columns + misses
    sets = [every[(sizes <= i) & (sizes >= i - spare)] for i in range(rows + 1)]
    sets += [every[(2 << j) - 1 :: 2 << j] for j in range(columns * closes)]
    grid, each = np.arange(len(sets) * (columns + 1)).reshape(len(sets), -1), np.arange(columns)
    cells, lines = grid[:rows, :-1], [grid[:rows, -1], grid[rows + each * closes, each]]
    cells, lines = (cells.T, lines[::-1]) if height < width else (cells, lines)
    places = np.concatenate([cells.ravel(), *lines])
    return _Paths(rows, columns, np.concatenate(sets), offsets(list(map(len, sets))), places)


def _evaluate(
    paths: _Paths, theta: Floats, log: bool, x: Floats | None, transposed: bool
) -> tuple[Floats, Floats]:
    """`by_subsets`, with a column for each model. One table holds W, ∂Z/∂W, F and B."""
    (w, offset), sets = _centred(paths, theta), len(paths.sets)
    in_logs = bool(w.min(axis=1, where=w > _LOG_ZERO, initial=0).sum(axis=0).min() < UNDERFLOW)
    w, size = w.reshape(-1, len(offset)), w.size // len(offset)
    table, changes = np.empty((2, 2 * (size + sets), len(offset)))  # One block saves page faults.
    table[:size], table[size:] = (w, _LOG_ZERO) if in_logs else (np.exp(w), 0.0)
    table[[2 * size, -1]] = not in_logs  # F of the empty set and B of the full one are 1.
    _sweep(paths, table, table[:0], in_logs, False)
    weights, slopes, z = paths.places, paths.places + size, 2 * size + sets
    with np.errstate(divide="ignore", invalid="ignore"):
        log_slopes, log_z = (v if in_logs else np.log(v) for v in (table[slopes], table[z]))
        logs = np.minimum(w[weights] + log_slopes - log_z, 0)
    log_z, is_live = np.where(log_z > -_HUGE, log_z + offset, np.nan), logs > _LOG_ZERO / 2
    if x is None:
        return log_z, np.where(is_live, logs, -np.inf) if log else np.exp(logs)
    changes[:], transposed = 0.0, transposed and log  # The marginals' own Jacobian is symmetric.
    changes[weights] = x
    if transposed:
        changes[slopes], changes[z] = x, -x.sum(axis=0)
    _sweep(paths, table, changes, in_logs, transposed)
    product = changes[weights] if transposed else x + changes[slopes] - changes[z]
    return log_z, product * (is_live if log else np.exp(logs))


def _centred(paths: _Paths, theta: Floats) -> tuple[Floats, Floats]:
    """The log-weights by step and choice with each line's largest at 0, and the loss to log Z."""
    rows, columns, _, starts, places = paths
    w = np.full((len(starts) - 1, columns + 1, theta.shape[1]), -np.inf)
    w.reshape(-1, theta.shape[1])[places], w[rows:, -1] = theta, 0.0
    is_valid = theta.max(axis=0) < _HUGE
    w[..., ~is_valid], offset = 0.0, np.where(is_valid, 0.0, np.nan)
    for least in _HUGE, 0:  # A huge constant would swallow a smaller shift, so it goes first.
        for lines, axis in (w[:rows], 1), (w[:, :columns], 0):
            tops = lines.max(axis=axis, keepdims=True)
            if (shifts := np.where((abs(tops) >= least) & (tops > _LOG_ZERO), tops, 0.0)).any():
                lines -= shifts
                offset += shifts.sum(axis=(0, 1))
    return np.maximum(w, _LOG_ZERO), offset


@kernel
def _sweep(paths: _Paths, table: Floats, changes: Floats, in_logs: bool, transposed: bool) -> None:
    """Take all the sums in turn; or, if there are `changes` of their logs, differentiate them."""
    steps, size = len(paths.starts) - 2, (len(paths.starts) - 1) * (paths.columns + 1)
    places, to_b = np.full(1 << paths.columns, -1, np.int32), np.uint32(len(paths.sets))
    for count in range(2 * steps):
        turn = 2 * steps - 1 - count if transposed else count
        tails, choices, heads = _arcs(paths, min(turn, 2 * steps - 1 - turn), 2 * size, places)
        sums = [(heads, tails, choices)]
        if turn >= steps:
            onward = heads + to_b
            sums = [(tails + to_b, choices, onward), (choices + np.uint32(size), tails, onward)]
        for s, a, b in sums:
            if len(changes):
                _differentiate(table, changes, s, a, b, in_logs, transposed)
            else:
                _add_up(table, s, a, b, in_logs)


@kernel
def _arcs(paths: _Paths, step: int, first: int, places: Ints) -> tuple[Ints, Ints, Ints]:
    """The rows in the table of each move's F(S), W and F(T), if those of F start at `first`."""
    _, columns, sets, starts, _ = paths
    for k in range(starts[step + 1], starts[step + 2]):
        places[sets[k]] = k
    arcs, count = np.empty((3, (starts[step + 1] - starts[step]) * (columns + 1)), np.uint32), 0
    for k in range(starts[step], starts[step + 1]):
        for choice in range(columns + 1):
            bit = (1 << choice) & (len(places) - 1)  # The last choice is to take no column.
            head = places[np.uint32(sets[k] | bit)]
            arcs[0, count], arcs[1, count] = first + k, step * (columns + 1) + choice
            arcs[2, count] = first + head
            count += int(sets[k] & bit == 0) & int(starts[step + 1] <= head < starts[step + 2])
    return arcs[0, :count], arcs[1, :count], arcs[2, :count]


@kernel
def _add_up(x: Floats, sums: Ints, lefts: Ints, rights: Ints, in_logs: bool) -> None:
    """x[sums] += x[lefts] x[rights], or the same on logarithms."""
    models = x.shape[1]
    for term in range(len(sums)):
        s, a, b = sums[term], lefts[term], rights[term]
        for m in range(models):
            x[s, m] = max(x[s, m], x[a, m] + x[b, m]) if in_logs else x[s, m] + x[a, m] * x[b, m]
    if in_logs:
        first = sums.min()
        totals = np.zeros((np.int64(sums.max() - first) + 1, models))
        for term in range(len(sums)):
            s, a, b = sums[term], lefts[term], rights[term]
            for m in range(models):
                totals[s - first, m] += exp(x[a, m] + x[b, m] - x[s, m])
        for row in range(len(totals)):
            for m in range(models):
                x[first + row, m] += log(max(totals[row, m], 1.0))


@kernel
def _differentiate(
    x: Floats, dx: Floats, sums: Ints, lefts: Ints, rights: Ints, in_logs: bool, transposed: bool
) -> None:
    """A sum's log changes by the mean change of its terms' logs, which count by their shares."""
    shares, models = np.empty(x.shape[1]), range(x.shape[1])
    for term in range(len(sums)):
        s, a, b = sums[term], lefts[term], rights[term]
        if in_logs:
            for m in models:
                shares[m] = exp(x[a, m] + x[b, m] - x[s, m])
        else:
            for m in models:
                shares[m] = x[a, m] * x[b, m] / max(x[s, m], _LEAST)
        if transposed:
            for m in models:
                flow = shares[m] * dx[s, m]
                dx[a, m] += flow
                dx[b, m] += flow
        else:
            for m in models:
                dx[s, m] += shares[m] * (dx[a, m] + dx[b, m])
