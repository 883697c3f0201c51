"""The Markov chains that a user would write in numba, as peers for ours."""

import numba
import numpy as np
import scipy.sparse as sp
from scipy.optimize import linear_sum_assignment


def worm(logs, seed, sweeps=3000):
    """A square permanent's marginals, by directed loops under Sinkhorn's scaling."""
    columns = linear_sum_assignment(logs, maximize=True)[1]
    weights = np.exp(logs - logs.max(axis=1, keepdims=True))
    weights[np.arange(len(logs)), columns] += 1e-11
    scaled = sp.csr_array(np.where(weights > 1e-12, weights, 0))
    rows, data = scaled.tocoo().row, scaled.data
    for _ in range(200):
        for lines in scaled.indices, rows:
            data /= np.bincount(lines, data)[lines]
    order = np.lexsort((-data, rows))  # so that most scans end early
    rows, cols = rows[order], scaled.indices[order]
    held = np.flatnonzero(cols == columns[rows])
    counts = _loops(scaled.indptr, cols, data[order], held, sweeps, np.random.default_rng(seed))
    return sp.csr_array((counts / sweeps, (rows, cols)), logs.shape).toarray()


@numba.njit
def _loops(starts, cols, chances, held, sweeps, rng):
    size, counts, holder = len(held), np.zeros(len(cols)), np.argsort(cols[held])
    burn_in, loops, steps = sweeps // 10, 0, 0
    while steps < burn_in * size:
        loops, steps = loops + 1, steps + _loop(starts, cols, chances, held, holder, rng)
    for _ in range(sweeps):
        for _ in range(max(loops // burn_in, 1)):
            _loop(starts, cols, chances, held, holder, rng)
        for edge in held:
            counts[edge] += 1
    return counts


@numba.njit(inline="always")
def _loop(starts, cols, chances, held, holder, rng):
    row, steps = int(rng.random() * len(held)), 0
    gap, column = cols[held[row]], -1
    while column != gap:
        rest, edge = 1 - chances[held[row]], starts[row]
        mass = rng.random() * rest
        while edge < starts[row + 1] - 1 and (edge == held[row] or mass >= chances[edge]):
            mass, edge = mass - chances[edge] * (edge != held[row]), edge + 1
        if rng.random() * (1 - chances[edge]) < rest:
            held[row] = edge
        column, steps = cols[held[row]], steps + 1
        holder[column], row = row, holder[column]
    return steps


def sparse_metropolis(weights, seed, sweeps=4000):
    """A partial matching's marginals. A random row tries one of its columns, and may swap."""
    cells, rng = sp.csr_array(weights), np.random.default_rng(seed)
    counts = _row_moves(cells.indptr, cells.indices, np.log(cells.data), sweeps, rng)
    return sp.csr_array((counts / sweeps, cells.indices, cells.indptr), cells.shape).toarray()


@numba.njit
def _row_moves(starts, cols, logs, sweeps, rng):
    degrees, logs, counts = np.diff(starts), np.append(logs, 0.0), np.zeros(len(cols) + 1)
    held, holder = np.full(len(degrees), -1), np.full(cols.max() + 1, -1)
    for sweep in range(sweeps + sweeps // 10):
        for _ in range(len(held)):
            i = int(rng.random() * len(held))
            if not degrees[i]:
                continue
            edge, given, ratio = starts[i] + int(rng.random() * degrees[i]), -1, 1.0
            k = holder[cols[edge]]
            if k == i:
                if rng.random() < np.exp(-logs[edge]):
                    held[i], holder[cols[edge]] = -1, -1
                continue
            if k >= 0 and held[i] >= 0:
                given = starts[k]
                while given < starts[k + 1] and cols[given] != cols[held[i]]:
                    given += 1
                if given == starts[k + 1]:
                    continue
            elif k >= 0:
                ratio = degrees[i] / degrees[k]
            gain = logs[edge] + logs[given] - logs[held[i]] - (logs[held[k]] if k >= 0 else 0)
            if rng.random() < ratio * np.exp(gain):
                if k >= 0:
                    held[k] = given
                if held[i] >= 0:
                    holder[cols[held[i]]] = k
                held[i], holder[cols[edge]] = edge, i
        for edge in held[: len(held) * (sweep >= sweeps // 10)]:
            counts[edge] += 1
    return counts[:-1]


def dense_metropolis(weights, seed, sweeps=6000):
    """The same from random edges, and quicker while a dense matrix of the weights fits."""
    cells, rng = sp.coo_array(weights), np.random.default_rng(seed)
    return _moves(cells.row, cells.col, weights, sweeps, rng) / sweeps


@numba.njit
def _moves(rows, cols, weights, sweeps, rng):
    partner, holder = np.full(len(weights), -1), np.full(weights.shape[1], -1)
    counts = np.zeros(weights.shape)
    for sweep in range(sweeps + sweeps // 10):
        for _ in range(len(weights)):
            edge = int(rng.random() * len(rows))
            i, j = rows[edge], cols[edge]
            k, h = holder[j], partner[i]
            if k == i:
                if rng.random() * weights[i, j] < 1:
                    partner[i], holder[j] = -1, -1
                continue
            before = (weights[i, h] if h >= 0 else 1) * (weights[k, j] if k >= 0 else 1)
            if rng.random() * before < weights[i, j] * (weights[k, h] if min(k, h) >= 0 else 1):
                if k >= 0:
                    partner[k] = h
                if h >= 0:
                    holder[h] = k
                partner[i], holder[j] = j, i
        for i in range(len(weights) if sweep >= sweeps // 10 else 0):
            counts[i, partner[i]] += partner[i] >= 0
    return counts


def curveball(table, size):
    """The ones of `size` tables with the same margins, with five trades a row between draws."""
    cells, rng = sp.csr_array(table), np.random.default_rng(0)
    return _trades(cells.indptr, cells.indices, table.shape[1], size, rng)


@numba.njit
def _trades(starts, cols, width, size, rng):
    height, draws = len(starts) - 1, np.empty((size, len(cols)), np.int32)
    owners, places = np.zeros(width, np.int8), np.empty(width + 1, np.int64)
    for draw in range(size):
        for _ in range(5 * height):
            pair, count = (int(rng.random() * height), int(rng.random() * height)), 0
            for row in pair:
                for k in range(starts[row], starts[row + 1]):
                    owners[cols[k]] += 1
            for row in pair:
                for k in range(starts[row], starts[row + 1]):
                    places[count], count = k, count + (owners[cols[k]] == 1)
                    owners[cols[k]] = 0
            for n in range(1, count):
                a, b = places[n], places[int(rng.random() * (n + 1))]
                cols[a], cols[b] = cols[b], cols[a]
        draws[draw] = cols
    return draws
