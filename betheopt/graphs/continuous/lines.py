"""Adaptive integration of exp f along many lines at once.

A panel is split while its error is too large, or while the curvature of f could hide a peak
in it. So a narrow mode is found from far away, by the parabola of its logarithm.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from betheopt.foundations.arrays import Floats, Ints, offsets
from betheopt.foundations.kernels import kernel

PLACES = np.linspace(0, 1, 5)  # of a panel's samples
BOOLE = np.array([7, 32, 12, 32, 7]) / 90  # their weights
_FOURTH = np.array([1.0, -4, 6, -4, 1])
DEPTH = 46.0  # log 1e20: a mass this far below the total is negligible
RESOLUTION = 1e-14  # the relative difference in f or in x that floats still resolve
_ROUNDS = 60
_SEARCH_ROUNDS = 24  # for hidden peaks. A step looks like one at every scale.
_SPLIT_PANELS = 2_000  # on one line, which only noise or a fractal needs
_BATCH = 2**14  # panels in one call

# While they are being split, panels are rows of a table, after their line and their cell.
_LOW, _WIDTH, _LOGS, _MASS, _ERROR, _HIDDEN, _COLUMNS = 2, 3, slice(4, 9), 9, 10, 11, 12

# f(lines, x), where x has a column for each entry of `lines`.
LineFunction = Callable[[Ints, Floats], Floats]


class Panels(NamedTuple):
    """Intervals that tile each line. `logs` has a column of five values of f for each.

    Attributes:
        cell: Between which two of the line's given edges the panel lies.
        share: Its share of its line's integral.
        totals: For each line, the logarithm of the integral.
        errors: For each line, the relative error of the panels that could not be split further.
    """

    line: Ints
    cell: Ints
    low: Floats
    width: Floats
    logs: Floats
    log_mass: Floats
    share: Floats
    totals: Floats
    errors: Floats

    @property
    def points(self) -> Floats:
        return self.low + self.width * PLACES[:, None]

    def in_order(self) -> "Panels":
        """The same, line by line from left to right."""
        order = np.lexsort((self.low, self.line))
        return Panels._make([*(field[..., order] for field in self[:-2]), *self[-2:]])

    def quantiles(self, shares: Floats) -> Floats:
        """A row for each line, of panels in order. A negative share is measured from the right."""
        return _quantiles(offsets(np.bincount(self.line)), self.low, self.width, self.share, shares)

    def moments(self, points: Floats) -> tuple[Floats, Floats]:
        """Each line's mean and variance of a function, given at the panels' `points`."""
        masses = np.exp(self.logs - self.totals[self.line]) * self.width
        means = np.bincount(self.line, BOOLE @ (masses * points))
        return means, np.bincount(self.line, BOOLE @ (masses * (points - means[self.line]) ** 2))


def integrate(
    f: LineFunction,
    edges: Floats,
    tol: float,
    hints: Floats | None = None,
    depth: float = DEPTH,
    references: Floats | None = None,
) -> Panels:
    """Panels that each err by under `tol` of their line's integral.

    Args:
        edges: A rising row for each line.
        hints: A row of more points to sample on each line. NaN is no point.
        depth: How far below the logarithm of the integral a hidden peak is still pursued.
        references: A logarithm for each line. One that is far below it needs only three digits.
    """
    lines, given = edges.shape
    if hints is not None:
        edges = np.hstack([edges, np.fmin(np.fmax(hints, edges[:, :1]), edges[:, -1:])])
    order = np.argsort(edges, axis=1, kind="stable")
    edges, cells = np.take_along_axis(edges, order, axis=1), np.cumsum(order < given, axis=1) - 1
    at = np.nonzero(np.diff(edges) > 0)
    references = np.full(lines, -np.inf) if references is None else references
    totals, errors, room = np.full(lines, -np.inf), np.zeros(lines), np.full(lines, _SPLIT_PANELS)
    fresh = np.column_stack([at[0], cells[at], edges[at], np.diff(edges)[at]])
    live, finished = np.empty((0, _COLUMNS)), []
    for turn in range(1, _ROUNDS + 1):
        live = np.concatenate([live, _sampled(f, fresh)])
        room, depth = room * (turn < _ROUNDS), depth if turn < _SEARCH_ROUNDS else -np.inf
        done, live, fresh = _sorted_out(live, np.log(tol), depth, references, room, totals, errors)
        finished.append(done)
        if not len(fresh):
            break
    table = np.concatenate(finished).T
    (line, cell), logs, log_mass = table[:2].astype(np.int64), table[_LOGS], table[_MASS]
    share = np.exp(log_mass - np.maximum(totals, -1e300)[line])
    return Panels(line, cell, table[_LOW], table[_WIDTH], logs, log_mass, share, totals, errors)


def _sampled(f: LineFunction, fresh: Floats) -> Floats:
    table = np.empty((len(fresh), _COLUMNS))
    table[:, : _LOGS.start] = fresh
    for start in range(0, len(table), _BATCH):
        batch = table[start : start + _BATCH].T
        batch[_LOGS] = f(batch[0].astype(np.int64), batch[_LOW] + batch[_WIDTH] * PLACES[:, None])
    _judge(table)
    return table


@kernel
def _sorted_out(
    table: Floats,
    log_tol: float,
    depth: float,
    references: Floats,
    room: Ints,
    totals: Floats,
    errors: Floats,
) -> tuple[Floats, Floats, Floats]:
    """The panels of finished lines, the others that stay, and the pieces of the split ones."""
    line = table[:, 0].astype(np.int64)
    sums = log_sums(line, table[:, _MASS].copy(), len(totals))
    split, busy = np.zeros(len(table), np.bool_), np.zeros(len(totals), np.bool_)
    for i in line:
        totals[i], errors[i] = sums[i], 0.0
    for row, i in enumerate(line):
        panel, level = table[row], max(sums[i], -1e300)
        level += max(0.0, references[i] - level) / 1000
        inexact = panel[_ERROR] > level + log_tol
        errors[i] += np.exp(panel[_ERROR] - level) if inexact else 0.0
        wide = panel[_WIDTH] > RESOLUTION * abs(panel[_LOW])
        if (inexact or panel[_HIDDEN] > level - depth) and wide and room[i] > 0:
            split[row] = busy[i] = True
    parts = min(16, max(4, 1024 // max(1, split.sum())))  # A few panels go deeper at once.
    fresh = np.empty((split.sum() * parts, _WIDTH + 1))
    for index, whole in enumerate(np.flatnonzero(split)):
        room[line[whole]] -= parts
        width = table[whole, _WIDTH] / parts
        for part in range(parts):
            piece = fresh[index * parts + part]
            piece[0], piece[1] = table[whole, 0], table[whole, 1]
            piece[_LOW], piece[_WIDTH] = table[whole, _LOW] + part * width, width
    return table[~busy[line]], table[busy[line] & ~split], fresh


@kernel
def _judge(table: Floats) -> None:
    """Fill in the logarithms of each panel's mass, its error, and the mass that it may hide."""
    for panel in table:
        f = panel[_WIDTH + 1 : _MASS]
        panel[_MASS] = panel[_ERROR] = panel[_HIDDEN] = -np.inf
        top = max(f[0], f[1], f[2], f[3], f[4])
        if top == -np.inf:
            continue
        mass = difference = rise = sharpest = 0.0
        for k in range(5):
            value = np.exp(f[k] - top) if f[k] > top - 40 else 0.0
            mass += BOOLE[k] * value
            difference += _FOURTH[k] * value
        previous = np.nan
        for k in range(1, 4):
            bend, slope = 2 * f[k] - f[k - 1] - f[k + 1], (f[k + 1] - f[k - 1]) / 2
            if not np.isfinite(bend):
                continue
            # The top of the parabola through three samples, and twice its change to the next.
            at = min(max(slope / bend, -1.0), 1.0) if bend > 0 else 0.0
            rise = max(rise, f[k] + at * (slope - at * bend / 2) - top)
            if np.isfinite(previous):
                rise = max(rise, 2 * abs(bend - previous))
            previous, sharpest = bend, max(sharpest, abs(bend))
        scale = top + np.log(panel[_WIDTH])
        panel[_MASS] = scale + np.log(mass)
        # A step of height J has a fourth difference of at least J, and costs at most J / 6.
        if abs(difference) > RESOLUTION * abs(top):
            panel[_ERROR] = scale + np.log(abs(difference) / 6)
        if sharpest > 0.5 + RESOLUTION * abs(top):
            panel[_HIDDEN] = scale + rise


@kernel
def log_sums(places: Ints, logs: Floats, size: int) -> Floats:
    """log Σ exp of the `logs` at each of `size` places."""
    tops, sums = np.full(size, -1e300), np.zeros(size)
    for index, place in enumerate(places):
        tops[place] = max(tops[place], logs[index])
    for index, place in enumerate(places):
        if logs[index] > tops[place] - 40:
            sums[place] += np.exp(logs[index] - tops[place])
    return tops + np.log(sums)


@kernel
def _quantiles(starts: Ints, low: Floats, width: Floats, mass: Floats, shares: Floats) -> Floats:
    found = np.empty((len(starts) - 1, len(shares)))
    for line, column in np.ndindex(found.shape):
        first, last, left = starts[line], starts[line + 1] - 1, abs(shares[column])
        panel, end, step = (first, last, 1) if shares[column] > 0 else (last, first, -1)
        while panel != end and mass[panel] < left:
            left -= mass[panel]
            panel += step
        within = min(left / mass[panel], 1.0)
        found[line, column] = low[panel] + width[panel] * (within if step > 0 else 1 - within)
    return found
