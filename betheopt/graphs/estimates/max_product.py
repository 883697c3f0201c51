"""Sequential tree-reweighted max-product for pairwise models without zeros (Kolmogorov 2006).

The variables are visited in their own order, and then in the reverse. Each edge holds one message,
which points the way that the last pass went. A pass rewrites the model as a constant plus tables
that are nowhere positive, so that constant bounds the largest log-weight. Minimum cuts then
improve the configurations that the messages suggest.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from betheopt.foundations import simd
from betheopt.foundations.arrays import Floats, Ints, offsets
from betheopt.foundations.kernels import inlined, kernel, leaf_kernel
from betheopt.graphs.counting.cuts import source_side
from betheopt.graphs.presolve.core import Core


class Edges(NamedTuple):
    """Every edge, listed at both ends. Its table has a row for each state of the end in hand."""

    start: Ints  # by variable
    other: Ints
    table_start: Ints
    turned_start: Ints  # of the table's transpose
    message_start: Ints  # of one message for both ends
    peak: Floats
    log_tables: Floats
    state_start: Ints  # by variable
    unary: Floats


def edges_of(core: Core) -> Edges:
    """The edges of a pairwise model, with shared tables still stored once each way."""
    flat, legs = core.flat, core.flat.incident
    factors, widths = flat.leg_factor[legs], core.cardinalities[flat.leg_variable]
    turned = [group.log_tables.mT.ravel() for group in core.groups if group.arity == 2]
    return Edges(
        flat.incident_start,
        flat.leg_variable[legs ^ 1],
        flat.table_start[factors] + (legs & 1) * len(flat.log_tables),
        flat.table_start[factors] + (~legs & 1) * len(flat.log_tables),
        offsets(np.maximum(widths[::2], widths[1::2]))[factors],
        flat.peak[factors],
        np.concatenate([flat.log_tables, *turned]),
        flat.state_start,
        flat.unary,
    )


def fused(edges: Edges, states: Ints, offer: Ints) -> Ints:
    """Each variable keeps its state or takes the one offered, as a minimum cut decides.

    The result is no lighter than `states` (Lempitsky, Rother, Roth and Blake 2010).
    """
    takers, *network = _fusion(edges, states, offer)
    taken, states = takers[source_side(*network)], states.copy()
    states[taken] = offer[taken]
    return states


def expanded(edges: Edges, states: Ints, rng: np.random.Generator) -> Ints:
    """Offer each state in turn to all variables at once (Boykov, Veksler and Zabih 2001)."""
    for state in rng.permutation(np.diff(edges.state_start).max()):
        states = fused(edges, states, np.full_like(states, state))
    return states


@inlined
def _gain(edges: Edges, edge: int, old: int, new: int, others: int) -> float:
    other = edges.other[edge]
    width = edges.state_start[other + 1] - edges.state_start[other]
    column = edges.log_tables[edges.table_start[edge] + others :]
    return column[new * width] - column[old * width]


@kernel
def _fusion(edges: Edges, states: Ints, offer: Ints) -> tuple[Ints, Floats, Ints, Floats]:
    """The variables that may take the offer, and their gains, arcs and capacities, as for a cut.

    An edge that rewards its ends for choosing differently loses that reward. So a move is never
    worth less than it seems, and an expansion is the best if the tables are minus a metric.
    """
    node, takers, count = np.full(len(states), -1), np.empty_like(states), 0
    for variable in range(len(states)):
        slot = edges.state_start[variable] + offer[variable]
        if states[variable] != offer[variable] and slot < edges.state_start[variable + 1]:
            node[variable], takers[count] = count if edges.unary[slot] > -np.inf else -1, variable
            count += node[variable] >= 0
    gain, arcs = np.empty(count), 0
    tails, capacity = np.empty_like(edges.other), np.empty(len(edges.other))
    for variable in takers[:count]:
        old, new, first = states[variable], offer[variable], edges.state_start[variable]
        total = edges.unary[first + new] - edges.unary[first + old]
        for edge in range(edges.start[variable], edges.start[variable + 1]):
            other, half = edges.other[edge], 0.0
            alone = _gain(edges, edge, old, new, states[other])
            if node[other] >= 0:
                half = (_gain(edges, edge, old, new, offer[other]) - alone) / 2
            if half > 0 and other > variable:
                tails[arcs], tails[arcs + 1] = node[variable], node[other]
                capacity[arcs] = capacity[arcs + 1] = half
                arcs += 2
            total += alone + half
        gain[node[variable]] = total
    return takers[:count], gain, tails[:arcs], capacity[:arcs]


def max_product(edges: Edges, rounds: int) -> Iterator[tuple[Ints, float]]:
    """After every so many rounds, a configuration and a bound on the log-weight of any."""
    sizes = np.diff(edges.state_start)
    messages = np.zeros(edges.message_start.max(initial=0) + sizes.max())
    belief, cavity = np.empty((2, sizes.max()))
    while True:
        states = np.zeros_like(sizes)
        bounds = [_sweep(edges, messages, way, belief, cavity) for way in (1, -1) * rounds]
        _decode(edges, messages, states, belief)
        yield states, min(bounds)


@inlined
def _gather(
    edges: Edges, messages: Floats, variable: int, states: Ints, known: int, out: Floats
) -> int:
    """A variable's log-belief, given the states of those below `known`. Returns its size."""
    unary = edges.unary[edges.state_start[variable] : edges.state_start[variable + 1]]
    for state in range(len(unary)):
        out[state] = unary[state]
    for edge in range(edges.start[variable], edges.start[variable + 1]):
        row = messages[edges.message_start[edge] :]
        if edges.other[edge] < known:
            first = edges.turned_start[edge] + states[edges.other[edge]] * len(unary)
            row = edges.log_tables[first:]
        for state in range(len(unary)):
            out[state] += row[state]
    return len(unary)


@leaf_kernel
def _sweep(edges: Edges, messages: Floats, way: int, belief: Floats, cavity: Floats) -> float:
    """One pass up (`way` = 1) or down (-1) the variables. Returns the bound."""
    count, bound = len(edges.start) - 1, 0.0
    for step in range(count):
        variable = step if way > 0 else count - 1 - step
        size = _gather(edges, messages, variable, edges.start, 0, belief)
        level = simd.argmax(belief, size)[1]
        bound += level
        first, last, ahead = edges.start[variable], edges.start[variable + 1], 0
        for other in edges.other[first:last]:
            ahead += (other - variable) * way > 0
        share = 1 / max(ahead, last - first - ahead, 1)
        for edge in range(first, last):
            other = edges.other[edge]
            if (other - variable) * way > 0:
                message = messages[edges.message_start[edge] :]
                for state in range(size):
                    cavity[state] = share * (belief[state] - level) - message[state]
                width = edges.state_start[other + 1] - edges.state_start[other]
                table = edges.log_tables[edges.table_start[edge] :]
                bound += _send(table, edges.peak[edge], cavity, size, message, width)
    return bound


@inlined
def _send(table: Floats, peak: float, cavity: Floats, size: int, out: Floats, width: int) -> float:
    """out[y] = max_x cavity[x] + table[x, y], less the constant that is returned.

    The best row goes first. A row that cannot reach the least entry of that one is skipped, which
    leaves few rows of a truncated table, such as Potts's.
    """
    best, top = simd.argmax(cavity, size)
    row, least = table[best * width :], simd.ordinal(np.inf)
    for state in range(width):
        out[state] = row[state] - peak
        least = min(least, simd.ordinal(out[state]))
    floor = simd.from_ordinal(least)
    for own in range(size):
        if cavity[own] - top > floor and own != best:
            row, weight = table[own * width :], cavity[own] - top - peak
            for state in range(width):
                out[state] = max(out[state], weight + row[state])
    return top + peak


@leaf_kernel
def _decode(edges: Edges, messages: Floats, states: Ints, scores: Floats) -> None:
    """Give each variable its best state, given the earlier ones and the later ones' messages."""
    for variable in range(len(states)):
        size = _gather(edges, messages, variable, states, variable, scores)
        states[variable] = simd.argmax(scores, size)[0]
