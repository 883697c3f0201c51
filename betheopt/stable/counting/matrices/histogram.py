"""Unweighted margins, by a recursion over the histogram of what the columns still need.

Columns are exchangeable if they need as many ones and are forbidden in the same remaining rows.
A row takes j of the n columns in such a bin in C(n, j) ways, and moves them one bin down. All the
arithmetic is on Python's integers.
"""

import math
from collections.abc import Iterator
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from betheopt.foundations.arrays import Floats, Ints, Mask, offsets, owners
from betheopt.foundations.residues import product_seconds
from betheopt.stable.counting.method import (
    MEMORY,
    UNAFFORDABLE,
    Advance,
    Method,
    PricedCount,
    Sum,
    Task,
)
from betheopt.stable.counting.parts import Part

_SAMPLED_ROWS = 8  # at which the cost is predicted
_TABLE_LIMIT = 4_000_000  # the most entries that the prediction may itself fill
_STEP_SECONDS = 1e-4
_ARC_SECONDS, _DIGIT_SECONDS = 2.2e-7, 4e-9
_ONE_SECONDS = 3e-10  # The integers grow with the number of ones in the table.
_ARC_BYTES = 200

_binomial = np.frompyfunc(math.comb, 2, 1)


class _Moves(NamedTuple):
    """One step. Arcs are sorted by their heads, and state k has those from `firsts[k]` on."""

    tails: Ints
    firsts: Ints
    ways: Any
    taken: Ints
    columns: Mask | None  # those of the bin, while the first row chooses

    def forward(self, counts: Any) -> Any:
        return np.add.reduceat(counts[self.tails] * self.ways, self.firsts)


class Histogram(Method):
    """The 0/1 matrices with given margins and one weight on all their allowed cells."""

    name = "histogram recursion"

    def __init__(self, task: Task, row_side: int, limit: float) -> None:
        self.task, part = task, task.part
        assert part.cells is not None
        self.cells = part.cells.T if row_side else part.cells
        self.rows, self.columns = part.nodes[row_side].ranks, part.nodes[1 - row_side].ranks
        self.allowed = self.cells >= 0
        # Rows with forbidden cells go first, after which all the columns are alike.
        self.order = np.lexsort((-self.rows, self.allowed.all(axis=1)))
        self.pass_seconds = self.seconds = _predicted_seconds(
            self.rows[self.order], self.columns, self.allowed[self.order], limit
        )
        if task.marginals and self.seconds < limit:
            self.row_kinds = _kinds(np.column_stack([self.rows, self.allowed]))
            self.seconds *= 2 * (self.row_kinds.max() + 1)

    @staticmethod
    def applies(part: Part, log_weights: Floats) -> bool:
        """Whether the part is a matrix with exact margins and equal weights."""
        exact = not any(nodes.optional.any() for nodes in part.nodes)
        return exact and log_weights.min() == log_weights.max() and part.cells is not None

    def evaluate(self, advance: Advance) -> Sum:
        marginals = None
        if self.task.marginals:
            marginals = np.empty(len(self.task.log_weights))
            for kind in range(self.row_kinds.max() + 1):
                rows = np.flatnonzero(self.row_kinds == kind)
                tables, chances = self._first_row(rows[0], advance)
                allowed = self.allowed[rows[0]]
                marginals[self.cells[rows][:, allowed]] = chances[allowed]
        else:
            counts = np.ones(1, dtype=object)
            for arcs in self._steps(self.order, advance):
                counts = arcs.forward(counts)
            tables = counts[0]
        return Sum(math.log(tables) + self.rows.sum() * self.task.log_weights[0], marginals, tables)

    def count(self, found: Sum, limit: float) -> PricedCount:
        weights = set(self.task.rationals.weights(self.task.part.edges))
        weight, ones = Fraction(weights.pop()), int(self.rows.sum())
        if weights:  # Huge integers can differ and still have one logarithm.
            return UNAFFORDABLE
        bits = ones * math.log2(weight.numerator * weight.denominator)
        return PricedCount(product_seconds(bits), lambda _: found.configurations * weight**ones)

    def _first_row(self, row: int, advance: Advance) -> tuple[int, Floats]:
        """The number of tables and one row's marginals, by a pass that starts with that row."""
        steps = list(self._steps(np.append(row, self.order[self.order != row]), advance))
        counts = [np.ones(1, dtype=object)]
        for arcs in steps:
            if arcs.columns is not None:
                counts.append(arcs.forward(counts[-1]))
        onward, ones = np.ones(1, dtype=object), np.zeros(len(self.columns), dtype=object)
        sizes = [1] + [len(arcs.firsts) for arcs in steps]
        for step, arcs in reversed(list(enumerate(steps))):
            flows = onward[owners(np.append(arcs.firsts, len(arcs.tails)))] * arcs.ways
            if arcs.columns is not None and arcs.columns.any():
                total = (counts[step][arcs.tails] * flows * arcs.taken.astype(object)).sum()
                ones[arcs.columns] = total // int(arcs.columns.sum())
            onward = np.zeros(sizes[step], dtype=object)
            np.add.at(onward, arcs.tails, flows)
        advance(self.pass_seconds)
        return onward[0], (ones / onward[0]).astype(float)

    def _steps(self, order: Ints, advance: Advance) -> Iterator[_Moves]:
        """A state counts the columns in each bin, by what they need and then by their kind."""
        rows, allowed = self.rows[order], self.allowed[order]
        kinds = _kinds(allowed.T)
        states = np.zeros((1, self.columns.max() + 1, kinds.max() + 1), dtype=np.int32)
        np.add.at(states[0], (self.columns, kinds), 1)
        levels, left = np.arange(states.shape[1]), rows.sum()
        for row, wanted in enumerate(rows):
            left -= wanted
            open_kinds = np.bincount(kinds, allowed[row]) > 0
            # Gale and Ryser: the k largest rows to come need this much of Σ min(need, k).
            largest = offsets(np.sort(rows[row + 1 :])[::-1])
            needed = largest[np.minimum(levels, len(largest) - 1)]
            bins = states.any(axis=0) & open_kinds
            later = bins.copy()
            for level, kind in np.argwhere(bins):
                later[level, kind] = False
                needs, present = states.sum(axis=2), states[:, level, kind]
                missing = needs @ levels - left
                least = np.maximum(missing - states[:, later].sum(axis=1), 0)
                spare = needs @ np.minimum(levels, level) - needed[level]
                options = np.minimum(np.minimum(present, missing), spare) - least + 1
                starts = offsets(np.maximum(options, 0))
                tails = owners(starts)
                taken = np.arange(len(tails)) - (starts[:-1] - least)[tails]
                states = states[tails]
                states[:, level, kind] -= taken
                states[:, level - 1, kind] += taken * (level > 1)
                states, by_head, firsts = _distinct(states)
                tails, taken = tails[by_head], taken[by_head]
                columns = None if row else (self.columns == level) & (kinds == kind)
                yield _Moves(tails, firsts, _binomial(present[tails], taken), taken, columns)
            if not open_kinds.all():
                merged = _kinds(allowed[row + 1 :].T)
                joins = np.zeros((len(open_kinds), merged.max() + 1), dtype=np.int32)
                joins[kinds, merged] = 1
                # A state whose open bins were all empty has not filled the row.
                filled = np.flatnonzero(states.sum(axis=2) @ levels == left)
                kinds, (states, by_head, firsts) = merged, _distinct(states[filled] @ joins)
                yield _Moves(filled[by_head], firsts, 1, 0 * filled, None)
            advance(self.pass_seconds / len(rows))


def _kinds(rows: Any) -> Ints:
    """Numbers from 0 that equal rows share."""
    numbers: dict[bytes, int] = {}
    return np.array([numbers.setdefault(row.tobytes(), len(numbers)) for row in rows])


def _distinct(states: Ints) -> tuple[Ints, Ints, Ints]:
    """The distinct states, an order that groups their copies, and where each group starts."""
    digits = states.reshape(len(states), -1)
    keys, span = np.zeros(len(states), dtype=np.int64), 1
    radices = np.max(digits, axis=0) + 1
    for column in np.flatnonzero(radices > 1):
        if span * int(radices[column]) >= 2**63:
            keys, span = np.unique(keys, return_inverse=True)[1], len(keys)
        keys = keys * radices[column] + digits[:, column]
        span *= int(radices[column])
    order = np.argsort(keys, kind="stable")
    firsts = np.flatnonzero(np.diff(keys[order], prepend=-1))
    return states[order[firsts]], order, firsts


def _predicted_seconds(rows: Ints, columns: Ints, allowed: Mask, limit: float) -> float:
    """The nominal time of one pass over the rows in this order; infinite if far past `limit`."""
    lopsided = columns.max() > 50 + 10 * len(columns)  # The transpose has far fewer bins.
    if lopsided or len(rows) * _STEP_SECONDS > limit:
        return math.inf
    heights = np.cumsum(np.bincount(columns)[::-1])[::-1][1:]  # columns that need k or more
    gaps = np.diff(np.unique(columns), prepend=0)
    # A column stands alone from the first row until its last forbidden cell.
    alone_until = np.where(allowed.all(axis=0), 0, len(rows) - np.argmin(allowed[::-1], axis=0))
    doubling = 2 ** np.arange(len(rows).bit_length())
    samples = np.union1d(doubling, np.linspace(0, len(rows), _SAMPLED_ROWS + 1).astype(int))
    seconds = []
    for done in samples:
        alone = alone_until > done
        log_alone = _log_choices(np.minimum(columns[alone], done), rows[:done].sum())
        states = _histograms(heights, rows[done:], done) * math.exp(min(log_alone, 100))
        bins = min(np.minimum(gaps, done + 1).sum(), len(rows) - done + 1)
        # Part of the way through a row, states also differ in what it still needs.
        wanted = min(rows[min(done, len(rows) - 1)], len(columns) - rows.min())
        arcs = states * (1 + wanted / 2) * (1 + wanted / bins)
        digits = (len(heights) + 1) * (alone.sum() + 1)
        arc = _ARC_SECONDS + _DIGIT_SECONDS * digits + _ONE_SECONDS * columns.sum()
        step = _STEP_SECONDS + arcs * arc
        seconds.append((bins + alone.sum()) * step)
        if seconds[-1] > limit or arcs * (_ARC_BYTES + 12 * digits) > MEMORY:
            return math.inf
    return np.exp(np.interp(np.arange(len(rows)), samples, np.log(seconds))).sum()


def _log_choices(most: Ints, total: int) -> float:
    """A bound on the logarithm of the ways to take at most `most` each, and `total` in all."""
    return min(np.log1p(most).sum(), math.log(math.comb(len(most) + total, len(most))))


def _histograms(heights: Ints, rows: Ints, done: int) -> float:
    """How many histograms `done` rows can leave, from which the remaining `rows` can be filled.

    Each is a falling sequence under `heights`, shifted left by at most `done` places. Gale and
    Ryser's condition bounds what its first k terms may have lost.
    """
    lost = heights.sum() - rows.sum()
    lowest = np.append(heights, np.zeros(done, dtype=int))[done:]
    largest = offsets(np.sort(rows)[::-1])
    needed = largest[np.minimum(np.arange(1, len(heights) + 1), len(rows))]
    losable = np.cumsum(heights - lowest)
    most = np.minimum(np.minimum(np.cumsum(heights) - needed, losable), lost)
    least = np.maximum(lost - (losable[-1] - losable), 0)
    lowest = np.maximum(lowest, heights - most)
    if ((heights - lowest + 1.0) * (most - least + 1)).sum() > _TABLE_LIMIT:
        return math.inf
    # ways[a, b] counts the sequences whose last term is top - a and that have lost first + b.
    ways, top, first = np.ones((1, 1)), heights[0], 0
    for height, low, start, stop in zip(heights, lowest, least, most + 1, strict=True):
        drops = np.arange(height - low + 1)[:, None]
        at_least = np.zeros((len(ways), ways.shape[1] + 1))
        np.cumsum(ways, axis=0, out=at_least[:, :-1])
        before = np.clip(np.arange(start, stop) - drops - first, -1, ways.shape[1])
        ways = at_least[np.minimum(top - height + drops, len(ways) - 1), before]
        top, first = height, start
    return ways.sum()
