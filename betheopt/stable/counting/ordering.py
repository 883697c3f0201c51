"""The search for an order of the edges that keeps the frontier small.

One side's nodes, the rows, are decided one after another. Between two rows the state is that of
the other side's open nodes, the columns. An estimate of their joint states scores that cut.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import depth_first_order, reverse_cuthill_mckee
from scipy.special import gammaln

from betheopt.arrays import Floats, Ints, offsets, owners
from betheopt.kernels import kernel
from betheopt.stable.counting.schedule import Graph, Schedule

_WIDEST_CUT = 100 * math.log(2)  # No search brings a wider one within reach.
_HOT, _COLD = 0.1, 0.002  # in units of the logarithm of the total states
_ROUND_SWEEPS = 30


class Tallies(NamedTuple):
    """What each row adds to a cut, and what each column adds after 0, 1, ... of its edges.

    A tally is (log-states, spread of the open counts, edges above their least, slack). Row r has
    the columns `columns[starts[r]:starts[r + 1]]`, and column c's tallies begin at `firsts[c]`.
    """

    starts: Ints
    columns: Ints
    firsts: Ints
    of_rows: Floats
    of_columns: Floats
    log_factorials: Floats


class Rows:
    """A graph seen from the side whose nodes are decided whole."""

    def __init__(self, graph: Graph, side: int) -> None:
        self.graph, self.own = graph, graph.part.nodes[side]
        self.sweep_seconds = len(self.own) * (3e-8 * len(self.own) + 5e-9 * len(graph.ends))
        firsts = offsets(graph.degrees + 1)
        nodes = owners(firsts)
        seen = np.arange(len(nodes)) - firsts[nodes]
        least, most = graph.window(nodes, seen)
        spread = (most - least) * (seen < graph.degrees[nodes])
        of_rows = np.zeros((len(self.own), 4))
        of_rows[:, 2], of_rows[:, 3] = self.own.ranks, self.own.optional
        self.tallies = Tallies(
            offsets(self.own.degrees),
            graph.ends[np.argsort(self.own.owner, kind="stable"), 1 - side],
            firsts,
            of_rows,
            np.column_stack([graph.log_states(nodes, seen), spread, -least, most - least - spread]),
            gammaln(np.arange(1, len(graph.ends) + 2)),
        )

    def schedule(self, order: Ints) -> Schedule:
        places = np.argsort(order)
        return Schedule(self.graph, np.argsort(places[self.own.owner], kind="stable"))

    def cuts(self, order: Ints) -> Floats:
        """The log-states of the columns before the first row and after each."""
        return _cuts(order, self.tallies, -1)

    def score(self, order: Ints) -> float:
        return np.logaddexp.reduce(self.cuts(order))

    def annealed(self, order: Ints, moves: int, seed: int) -> Ints:
        """The order after moving one random row at a time to a place drawn by its score."""
        rng, order = np.random.default_rng(seed), order.copy()
        for heats in np.array_split(np.geomspace(_HOT, _COLD, moves), 20):
            _anneal(order, self.tallies, heats, rng.random((len(heats), 2)))
        return order


def small_schedule(graph: Graph, column_side: int) -> Schedule:
    """Row by row, within each of a bundle's connected parts."""
    part = graph.part
    rows = graph.ends[:, 1 - column_side]
    return Schedule(graph, np.lexsort((rows, part.reduction.parts[part.edges])))


class Search:
    """The best schedule so far, or None. It starts from the given order and two traversals."""

    def __init__(self, graph: Graph) -> None:
        self.best: Schedule | None = None
        self.states, self.seconds = math.inf, 0.0
        self._starts: list[tuple[Rows, Ints]] = []
        for side in (0, 1):
            if _opens_too_many(graph, side):
                continue
            rows = Rows(graph, side)
            order = min(_traversals(graph, side), key=rows.score)
            if rows.cuts(order).max() < _WIDEST_CUT:
                self._starts.append((rows, order))
                self._offer(rows.schedule(order))

    def improve(self, worth: float, limit: float) -> None:
        """Anneal in ever longer rounds, while the time spent is below `worth` a state and `limit`."""
        sweeps = _ROUND_SWEEPS
        while self._starts:
            seconds = sweeps * sum(rows.sweep_seconds for rows, _ in self._starts)
            if self.seconds + seconds + 0.01 > min(worth * self.states, limit):
                return
            for rows, order in self._starts:
                self._offer(rows.schedule(rows.annealed(order, sweeps * len(order), sweeps)))
            self.seconds += seconds + 0.01
            sweeps *= 2

    def _offer(self, schedule: Schedule) -> None:
        if (states := schedule.states.sum()) < self.states:
            self.best, self.states = schedule, states


def _opens_too_many(graph: Graph, side: int) -> bool:
    """Whether some row has so many columns to share that a cut next to it must be too wide."""
    shared = graph.degrees[graph.ends[:, 1 - side]] > 1
    pattern = sp.csr_array((shared, tuple(graph.ends.T[[side, 1 - side]])))
    return pattern.count_nonzero(axis=1).max() * math.log(2) > 2 * _WIDEST_CUT


def _traversals(graph: Graph, side: int) -> Iterator[Ints]:
    """The rows as given, breadth first for lattices, and depth first for trees."""
    size, ends = len(graph.sides), graph.ends.astype(np.int32)
    links = sp.csr_array((np.ones(ends.size), (ends.ravel(), ends[:, ::-1].ravel())), (size, size))
    breadth_first = reverse_cuthill_mckee(links, symmetric_mode=True)
    depth_first = depth_first_order(links, breadth_first[0], return_predecessors=False)
    for nodes in (np.arange(size), breadth_first, depth_first):
        rows = nodes[graph.sides[nodes] == side].astype(np.int64)
        yield rows - rows.min()


@kernel
def _cuts(order: Ints, tallies: Tallies, first: int) -> Floats:
    """The cut before each row of `order` and after the last. Row `first`, if any, comes before."""
    starts, columns, firsts, of_rows, of_columns, log_factorials = tallies
    cuts, entries = np.zeros(len(order) + 1), firsts.copy()
    log_states = spread = excess = slack = 0.0
    for place in range(first < 0, len(cuts)):
        row = order[place - 1] if place else first
        excess, slack = excess + of_rows[row, 2], slack + of_rows[row, 3]
        for edge in range(starts[row], starts[row + 1]):
            old = entries[columns[edge]]
            entries[columns[edge]] = old + 1
            log_states += of_columns[old + 1, 0] - of_columns[old, 0]
            spread += of_columns[old + 1, 1] - of_columns[old, 1]
            excess += of_columns[old + 1, 2] - of_columns[old, 2]
            slack += of_columns[old + 1, 3] - of_columns[old, 3]
        # The rows so far fix the open counts' total, which for 0/1 counts leaves C(n, k) of 2^n.
        n = int(spread)
        k = min(max(min(max(n // 2, int(excess - slack)), int(excess)), 0), n)
        log_choices = log_factorials[n] - log_factorials[k] - log_factorials[n - k]
        cuts[place] = log_states * log_choices / (max(n, 1) * math.log(2))
    return cuts


@kernel
def _anneal(order: Ints, tallies: Tallies, heats: Floats, draws: Floats) -> None:
    size = len(order)
    for move, heat in enumerate(heats):
        place = int(draws[move, 0] * size)
        row = order[place]
        for k in range(place, size - 1):
            order[k] = order[k + 1]
        # With the row at place k, the cuts are those without it up to k and with it from k on.
        before, after = _cuts(order[:-1], tallies, np.int64(-1)), _cuts(order[:-1], tallies, row)
        total, lowest = 0.0, np.inf
        for k in range(size - 1, -1, -1):
            after[k] = total = total + math.exp(after[k])
        total = 0.0
        for k in range(size):
            total += math.exp(before[k])
            after[k] += total
            lowest = min(lowest, after[k])
        total = 0.0
        for k in range(size):
            after[k] = total = total + math.exp((1 - after[k] / lowest) / heat)
        place = size - 1
        while place > 0 and after[place - 1] > draws[move, 1] * total:
            order[place] = order[place - 1]
            place -= 1
        order[place] = row
