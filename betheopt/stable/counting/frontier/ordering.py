"""The search for an order of the edges that keeps the frontier small.

One side's nodes, the rows, are decided one after another. Between two rows the state is that of
the other side's open nodes, the columns. An estimate of their joint states scores that cut.
"""

import math
from itertools import chain, repeat
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import breadth_first_order, depth_first_order, reverse_cuthill_mckee
from scipy.special import gammaln

from betheopt.foundations.arrays import Floats, Ints, offsets, owners
from betheopt.foundations.clock import check_time
from betheopt.foundations.kernels import kernel
from betheopt.foundations.sparse import links
from betheopt.stable.counting.frontier.recursion import STATE_SECONDS
from betheopt.stable.counting.frontier.schedule import NodeGraph, Schedule

_WIDEST_CUT = 100 * math.log(2)  # No search brings a wider one within reach.
_HOT, _COLD = 0.1, 0.002  # in units of the logarithm of the total states
_FIRST_SWEEPS = 15
_SEARCH_SHARE = 0.3  # of the time that the best method so far would take
_GAINS = 2.5, 1.3, 1.15  # the most that the rounds still to come may divide the log-states by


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


class RowOrders:
    """A graph seen from the side whose nodes are decided whole."""

    def __init__(self, graph: NodeGraph, side: int) -> None:
        self.graph, self.side, self.own = graph, side, graph.part.nodes[side]
        self.sweep_seconds = len(self.own) * (3e-8 * len(self.own) + 5e-9 * len(graph.ends))
        firsts = offsets(graph.degrees + 1)
        nodes = owners(firsts)
        logs, least, most, spread = graph.tallies(nodes, np.arange(len(nodes)) - firsts[nodes])
        of_rows = np.zeros((len(self.own), 4))
        of_rows[:, 2], of_rows[:, 3] = self.own.ranks, self.own.optional
        self.tallies = Tallies(
            offsets(self.own.degrees),
            graph.ends[np.argsort(self.own.owner, kind="stable"), 1 - side],
            firsts,
            of_rows,
            np.column_stack([logs, spread, -least, most - least - spread]),
            gammaln(np.arange(1, len(graph.ends) + 2)),
        )

    def among(self, nodes: Ints) -> Ints:
        """The rows, in the order in which they come among all the nodes."""
        is_row = self.graph.sides == self.side
        return nodes[is_row[nodes]] - np.argmax(is_row)

    def schedule(self, order: Ints) -> Schedule:
        places = np.argsort(order)
        return Schedule(self.graph, np.argsort(places[self.own.owner], kind="stable"))

    def score(self, order: Ints) -> float:
        """The logarithm of the states at all the cuts."""
        return np.logaddexp.reduce(_cuts(order, self.tallies, -1))

    def annealed(self, order: Ints, sweeps: int) -> Ints:
        """The order after moving one random row at a time to a place drawn by its score."""
        rng, order = np.random.default_rng(sweeps), order.copy()
        for heats in np.array_split(np.geomspace(_HOT, _COLD, sweeps * len(order)), 20):
            check_time()
            _anneal(order, self.tallies, heats, rng.random((len(heats), 2)))
        return order


def small_schedule(graph: NodeGraph, column_side: int) -> Schedule:
    """Row by row, within each of a bundle's connected parts."""
    part = graph.part
    rows = graph.ends[:, 1 - column_side]
    return Schedule(graph, np.lexsort((rows, part.reduction.parts[part.edges])))


def best_schedule(graph: NodeGraph, rival: float, limit: float) -> Schedule | None:
    """The best of the given order and two traversals, annealed in ever longer rounds.

    An order is of use only if its recursion takes less than `rival` seconds. Annealing goes on
    while it may bring that about, and has cost less than `limit`.
    """
    size, ends = len(graph.sides), np.vstack([graph.ends, graph.ends[:, ::-1]])
    adjacency = links(ends[:, 0], ends[:, 1], size).tocsr()
    # Whatever the order, some cut has as many open nodes as there are linked pairs to a node.
    if adjacency.nnz / 2 / size > math.log2(rival / STATE_SECONDS):
        return None
    sides, traversals = (RowOrders(graph, 0), RowOrders(graph, 1)), _traversals(adjacency)
    starts = [(rows, min(map(rows.among, traversals), key=rows.score)) for rows in sides]
    starts = [(rows, order) for rows, order in starts if rows.score(order) < _WIDEST_CUT]
    complete = len(graph.ends) == math.prod(map(len, graph.part.nodes))
    best, states, sweeps, spent = None, math.inf, _FIRST_SWEEPS, 0.0
    for gain in chain(_GAINS, repeat(_GAINS[-1])):
        for schedule in (rows.schedule(order) for rows, order in starts):
            if schedule.states.sum() < states:
                best, states = schedule, schedule.states.sum()
        reach = gain * math.log(rival / STATE_SECONDS)
        starts = [(rows, order) for rows, order in starts if rows.score(order) < reach]
        spent += 0.005 + sweeps * sum(rows.sweep_seconds for rows, _ in starts)
        worth = min(_SEARCH_SHARE * STATE_SECONDS * states, _SEARCH_SHARE * rival, limit)
        if not starts or complete or graph.listing_seconds > rival or spent > worth:
            break
        starts = [(rows, rows.annealed(order, sweeps)) for rows, order in starts]
        sweeps *= 2
    return best


def _traversals(adjacency: sp.csr_array) -> list[Ints]:
    """The nodes as given, breadth first for lattices, and depth first for trees."""
    size = adjacency.shape[0]
    breadth_first = reverse_cuthill_mckee(adjacency, symmetric_mode=True)
    # Entering the largest subtree last keeps only log(size) ancestors open.
    order, parents = breadth_first_order(adjacency, breadth_first[0])
    descendants = [1] * size
    for node, parent in zip(order[:0:-1].tolist(), parents[order[:0:-1]].tolist(), strict=True):
        descendants[parent] += descendants[node]
    by_size = np.argsort(descendants)
    depth_first = depth_first_order(adjacency[by_size][:, by_size].sorted_indices(), size - 1)[0]
    return [np.arange(size), breadth_first.astype(np.int64), by_size[depth_first]]


@kernel
def _cuts(order: Ints, tallies: Tallies, first: int) -> Floats:
    """The cut before each row of `order` and after the last. Row `first`, if any, comes before."""
    starts, columns, firsts, of_rows, of_columns, log_factorials = tallies
    cuts, entries = np.zeros(len(order) + 1), firsts.copy()
    log_states = spread = excess = slack = 0.0
    for place in range(int(first < 0), len(cuts)):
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
        states = np.cumsum(np.exp(before)) + np.cumsum(np.exp(after)[::-1])[::-1]
        odds = np.cumsum(np.exp((1 - states / states.min()) / heat))
        place = size - 1
        while place > 0 and odds[place - 1] > draws[move, 1] * odds[-1]:
            order[place] = order[place - 1]
            place -= 1
        order[place] = row
