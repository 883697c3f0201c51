"""Tables whose lines each take between `low` and `high` cells.

Such a line has high - low spare places, which are hidden edges, and takes exactly `high` of its
cells and spare places. The other end of a spare place is a node 1 + x of its own. Every polynomial
is then stable, and the load k has the weight C(high - low, k - low), which counts the ways to fill
the spare places.
"""

from copy import copy
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.special import gammaln

from betheopt.foundations.arrays import Floats, Ints, Mask, offsets, repeats
from betheopt.stable.model.cells import Dense, Sparse
from betheopt.stable.model.stable_model import StableModel
from betheopt.stable.model.witness import Witness
from betheopt.stable.nodes.cardinality import Cardinalities
from betheopt.stable.nodes.side import Side
from betheopt.stable.presolve.intersection import Obstruction


class Margin(NamedTuple):
    """The least and the most cells that each row, or each column, may take."""

    low: Ints
    high: Ints

    @property
    def spares(self) -> Ints:
        """A line that takes at most one cell is an at-most-one node, and needs no spare place."""
        return np.where(self.high > 1, self.high - self.low, 0)


class Assignment(StableModel):
    """A table with ranges. The rows' spare places come first, line by line, then the columns'."""

    margins: tuple[Margin, Margin]
    note = "A line with the range (lo, hi) weighs its load k by C(hi - lo, k - lo)."

    @classmethod
    def of(
        cls, layout: Dense | Sparse, margins: tuple[Margin, Margin], weights: Any, log_weights: Any
    ) -> StableModel:
        """The model, which is a plain `StableModel` if no line has a spare place."""
        counts, layout = [int(margin.spares.sum()) for margin in margins], copy(layout)
        layout.hidden, layout.size = sum(counts), layout.shown + sum(counts)
        places = np.split(np.arange(layout.shown, layout.size), counts[:1])
        left, right = (_side(layout, k, margins[k], places[k], places[1 - k]) for k in (0, 1))
        if not layout.hidden:
            return StableModel.assemble(left, right, layout, weights, log_weights)
        return cls.assemble(left, right, layout, weights, log_weights).replaced(margins=margins)

    @cached_property
    def _spares(self) -> Ints:
        """The number of spare places of each row, and then of each column."""
        return np.concatenate([margin.spares for margin in self.margins])

    @cached_property
    def spare_lines(self) -> Ints:
        """The line of each spare place, where the columns are numbered after the rows."""
        return np.repeat(np.arange(len(self._spares)), self._spares)

    @property
    def spare_scores(self) -> Floats:
        """Scores on all the edges, by which a line's best s spare places total log C(spares, s)."""
        earlier, spares = repeats(self.spare_lines), self._spares[self.spare_lines]
        return np.append(np.zeros(self.layout.shown), np.log((spares - earlier) / (earlier + 1)))

    def node_count(self, number: int) -> int:
        return len(self.margins[number].low)

    def _shortfalls(self, point: Floats) -> Floats:
        """How far each row, and then each column, is below its greatest load."""
        cells = point[: self.layout.shown]
        pairs = zip((self.left, self.right), self.margins, strict=True)
        return np.concatenate(
            [high - np.bincount(s.owner[: len(cells)], cells, len(high)) for s, (_, high) in pairs]
        )

    def completed(self, point: Floats, evenly: bool = False) -> Floats:
        lines = self.spare_lines
        filled = self._shortfalls(point)[lines]
        filled = filled / self._spares[lines] if evenly else filled - repeats(lines)
        return np.append(point[: self.layout.shown], filled.clip(0, 1))

    def log_value(self, chosen: Mask) -> float:
        spares, filled = self._spares, self._shortfalls(chosen) * (self._spares > 0)
        log_counts = gammaln(spares + 1) - gammaln(filled + 1) - gammaln(spares - filled + 1)
        return super().log_value(self.completed(chosen) > 0) + float(log_counts.sum())

    def unmatched(self, number: int, marginals: Floats) -> Any:
        """None if a line may take no cell or several: its mean load does not give that chance."""
        low, high = self.margins[number]
        if ((low == 0) & (high > 1)).any():
            return None
        shortfalls = np.split(self._shortfalls(marginals), [self.node_count(0)])[number]
        return self.layout.wrap_nodes(number, (low == 0) * (1 - high + shortfalls).clip(0, 1))

    @property
    def witness(self) -> Witness | None:
        if not isinstance(found := self.presolved, Obstruction):
            return None
        sides, is_spare = (self.left, self.right), found.edges >= self.layout.shown
        takers, givers = self.node_count(found.demanding), self.node_count(1 - found.demanding)
        # A spare place of a demanding line is one less edge needed, and one less allowed.
        eased = int((sides[found.demanding].owner[found.edges[is_spare]] < takers).sum())
        if found.needed is not None and found.allowed is not None:
            found = found._replace(needed=found.needed - eased, allowed=found.allowed - eased)
        nodes = found.takers[found.takers < takers], found.givers[found.givers < givers]
        found = found._replace(takers=nodes[0], givers=nodes[1], edges=found.edges[~is_spare])
        return Witness.of(found, sides, self.layout)


def _side(layout: Dense | Sparse, axis: int, margin: Margin, own: Ints, others: Ints) -> Side:
    """Lines with their `own` spare places, and then a node for each of the `others`."""
    edges, starts = layout.lines(axis)
    if layout.hidden:
        edges = np.append(np.insert(edges, np.repeat(starts[1:], margin.spares), own), others)
    ones = np.ones(len(others), np.int64)
    degrees = np.append(np.diff(starts) + margin.spares, ones)
    empty = np.append((margin.low == 0) & (margin.high == 1), ones)
    nodes = edges, offsets(degrees), np.append(margin.high, ones)
    return Side([Cardinalities(*nodes, np.where(empty, 0.0, -np.inf), empty)])
