"""A fast path for matchings and tables: the chain of `cycles`, at a constant cost for each step.

A column has a seat for each edge that it takes, and every seat is occupied. In a step, the row that
is standing draws a column and takes one of its seats at random, so that another row stands. This is
the worm of Sandvik and Moessner (2006). Two more rows spare it every special case. The *vacancies*
sit in the seats that are really empty, among them a private one for each row that may stay
unmatched. The *tail* may sit anywhere, and a cycle is complete whenever it stands.

Any scaling of the columns is valid. Sinkhorn's makes them equally wanted, which keeps cycles short.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from betheopt.foundations.arrays import Floats, Ints, Mask, offsets
from betheopt.foundations.kernels import inlined, kernel, leaf_kernel, vector_kernel
from betheopt.foundations.montecarlo.particles import uniform
from betheopt.stable.estimates.sampling.chains import Walk
from betheopt.stable.presolve.core import StableCore
from betheopt.stable.presolve.min_cost import FlowNetwork

_CERTAIN = 200.0  # A reduced cost is cut off here, so that the scaling cannot overflow.
_BALANCED = 1e-3  # the relative error of a column's demand at which the scaling stops
_PUSH = 0.95  # how far a row leans from Gibbs's rule to Metropolis's, which repeats itself less
_REDRAWS = 6  # after which a scan of the row is likely to be quicker
_SHORTLIST = 5.0  # arcs for each seat, among which a start is sought
_STANDING, _CYCLES, _SWEEPS, _BEGUN, _SEAT = range(5)


class Seating(NamedTuple):
    """The arcs from rows to columns, row by row. The vacancies' and the tail's come last.

    Attributes:
        starts, is_plural: Each row's arcs, and whether it takes several, which must then differ.
        odds, seats, widths: Each arc's scaled weight, and its column's first seat and rank.
        laws: For each arc, twice its row, plus 1 if it is the row's favourite, its heaviest.
        spans: By that number, how many cells of the row a draw spreads over. It may exceed the
            number that there are, and the excess goes to the last, which is the favourite.
        cutoffs, choices: Walker's alias tables. A cell gives its first arc below its cutoff.
    """

    starts: Ints
    is_plural: Mask
    odds: Floats
    seats: Ints
    widths: Ints
    laws: Ints
    spans: Floats
    cutoffs: Floats
    choices: Ints


def worm_walk(core: StableCore, base: Mask, rng: np.random.Generator) -> Walk:
    """The chain for cardinality nodes. `base` is a valid configuration of the free edges."""
    left, right = core.left, core.right
    if (left.ranks.sum(), -len(left.ranks)) > (right.ranks.sum(), -len(right.ranks)):
        left, right = right, left
    network, flow = FlowNetwork.of(left, right, base)
    scores = FlowNetwork.scores(left, right, core.log_weights)
    # The heaviest flow's reduced costs are a first scaling, however wide the weights.
    flow, potentials = network.heaviest(scores, flow)
    scores -= potentials[network.tails] - potentials[network.heads]

    # The network's arcs, then the vacancies' to the private columns, and then the tail's.
    misses, height = int(left.optional.sum()), len(left.ranks)
    margins = np.append(right.ranks, np.ones(misses, np.int64))
    private, every = np.arange(len(right.ranks), len(margins)), np.arange(len(margins))
    rows = np.append(
        np.minimum(network.tails, height), height + np.repeat([0, 1], [misses, len(every)])
    )
    columns = np.concatenate([right.owner, private, np.flatnonzero(right.optional), private, every])
    odds = np.append(np.exp(scores.clip(-_CERTAIN, _CERTAIN)), np.ones(misses + len(every)))
    arcs, starts = np.argsort(rows, kind="stable"), offsets(np.bincount(rows))
    columns, odds, firsts = columns[arcs].astype(np.int32), odds[arcs], offsets(margins)
    size, is_plural = int(firsts[-1]), np.append(left.ranks > 1, [False, False])
    ranks, rounds = (
        np.append(left.ranks, size - left.ranks.sum()),
        int(20 + 1000 * size / len(arcs)),
    )
    chances = _balance(starts, ranks, is_plural, columns, margins, odds, rounds)
    # Cycles begin where the rows are least sure.
    real = slice(starts[height])
    variances = np.bincount(columns[real], chances[real] * np.abs(1 - chances[real]), len(every))
    odds[starts[-2] :] = margins * (variances / margins + 1e-3) ** 0.5
    seats, widths = (
        firsts.astype(np.int32)[columns],
        margins.astype(np.int32)[columns[: len(arcs) * (size > len(every))]],
    )
    seating = Seating(starts, is_plural, odds, seats, widths, *_tables(starts, is_plural, odds))

    places = np.flatnonzero(arcs < len(scores))
    is_kept = rng.random(len(places)) < _SHORTLIST * (chances[places] + size / len(arcs))
    places = places[is_kept | flow[arcs[places]]]
    kept = np.sort(arcs[places])
    places, shortlist, scores, flow = (
        places[np.argsort(arcs[places])],
        network.only(kept),
        scores[kept],
        flow[kept],
    )

    def start(noise: Floats) -> tuple[Ints, Ints, Mask]:
        held = places[shortlist.heaviest(scores + noise, flow)[0]]
        held = held[np.argsort(seats[held], kind="stable")]
        # Private seats are vacant until their rows take them.
        occupants = (starts[-2] + np.arange(-size, 0)).astype(np.int32)
        occupants[
            seats[held] + np.arange(len(held)) - np.searchsorted(seats[held], seats[held])
        ] = held
        taken = np.zeros(len(arcs) * is_plural.any(), dtype=bool)
        taken[held[: len(taken)]] = True
        return occupants, occupants, taken, np.zeros(16, np.int64)

    edges = np.where(arcs < left.size, arcs, -1)
    return Walk(start, partial(_run, seating), lambda state: state[0], edges, len(kept), size, 8.0)


@vector_kernel
def _balance(
    starts: Ints,
    ranks: Ints,
    is_plural: Mask,
    columns: Ints,
    margins: Ints,
    odds: Floats,
    rounds: int,
) -> Floats:
    """Scale `odds` until the rows want each column as often as it can be had.

    Returns each arc's chance. A plural row's arcs are taken to be independent coins.
    """
    chances, demands = np.zeros(len(odds)), np.zeros(len(margins))
    factors, levels = np.ones(len(margins)), np.ones(len(ranks))
    for _ in range(rounds):
        for row in range(len(ranks)):
            arcs, total = slice(starts[row], starts[row + 1]), 0.0
            own, shares, ends = odds[arcs], chances[arcs], columns[arcs]
            for k in range(len(own)):
                own[k] *= levels[row] * factors[np.uint32(ends[k])]
                shares[k] = own[k] / (1 + own[k]) if is_plural[row] else own[k]
                total += shares[k]
            levels[row] = ranks[row] / total
            for k in range(len(own)):
                shares[k] *= levels[row]
                demands[np.uint32(ends[k])] += shares[k]
        error = 0.0
        for column in range(len(margins)):
            factors[column], demands[column] = margins[column] / demands[column], 0.0
            error = max(error, abs(factors[column] - 1))
        if error < _BALANCED:
            break
    return chances


@kernel
def _tables(starts: Ints, is_plural: Mask, odds: Floats) -> tuple[Ints, Floats, Floats, Ints]:
    """The last four fields of a `Seating`."""
    laws, spans = np.empty(len(odds), np.int32), np.empty(2 * len(is_plural))
    cutoffs, choices = np.empty(len(odds)), np.empty((len(odds), 2), np.int32)
    for row in range(len(is_plural)):
        first, last = starts[row], starts[row + 1] - 1
        top, rest = first, 0.0
        for arc in range(first, last + 1):
            top = arc if odds[arc] > odds[top] else top
        for cell in range(first, last + 1):
            arc = top if cell == last else cell + int(cell >= top)
            choices[cell, 0], choices[cell, 1], laws[arc] = arc, arc, 2 * row + int(arc == top)
            rest += odds[arc] if cell < last else 0.0
        if last < first:
            continue
        # A row moves between its favourite and the rest at this rate times their weight.
        push = 0.0 if is_plural[row] or row == len(is_plural) - 1 else _PUSH
        rate = (1 - push) / (odds[top] + rest) + push / max(odds[top], rest)
        spans[2 * row] = (last - first) / max(
            1 - rate * odds[top], rest / (odds[top] + rest) * (1 - push)
        )
        spans[2 * row + 1] = (last - first) / (rate * rest)
        for cell in range(first, last + 1):
            cutoffs[cell] = odds[choices[cell, 0]] / rest * (last - first)
        # Each light cell is topped up from a heavy one, which may become light in its turn.
        heavy = first
        for cell in range(first, last):
            light = cell
            while light <= cell and cutoffs[light] < 1:
                while heavy < last and cutoffs[heavy] < 1:
                    heavy += 1
                if heavy == last:
                    break
                choices[light, 1], cutoffs[heavy] = (
                    choices[heavy, 0],
                    cutoffs[heavy] - (1 - cutoffs[light]),
                )
                light = heavy
    return laws, spans, cutoffs, choices


@leaf_kernel
def _run(
    seating: Seating,
    state: tuple[Ints, Ints, Mask, Ints],
    streams: Ints,
    cycles: int,
    sweeps: int,
    longest: int,
    counts: Ints,
) -> int:
    """See `Walk`. The chains step in turn, with no branch, so that the processor overlaps them."""
    (occupants, earlier, taken, tallies), tail = state, seating.starts[-2]
    active, turns, steps = len(streams), 0, 0
    for own in tallies:
        own[_STANDING], own[_CYCLES], own[_SWEEPS], own[_BEGUN] = tail, cycles, sweeps, 0
    while active:
        turns += 1
        for chain in range(len(streams)):
            own, stream = tallies[chain], streams[chain]
            if own[_SWEEPS] == 0:
                continue
            old = np.uint32(own[_STANDING])
            new = _draw(seating, old, stream)
            if taken.shape[1] and seating.is_plural[np.uint32(seating.laws[old] >> 1)]:
                new = _draw_another(seating, old, new, taken[chain], stream)
            seat = np.uint32(seating.seats[new])
            if len(seating.widths):
                seat = np.uint32(seat + int(uniform(stream) * seating.widths[new]))
            own[_STANDING], own[_SEAT] = new, seat
        for chain in range(len(streams)):
            own, seated = tallies[chain], occupants[chain]
            if own[_SWEEPS] == 0:
                continue
            seat = np.uint32(own[_SEAT])
            standing, seated[seat] = seated[seat], own[_STANDING]
            due = own[_CYCLES] - int(standing >= tail)
            own[_STANDING], own[_CYCLES] = standing, due
            if due == 0 or turns - own[_BEGUN] > longest:
                _end_sweep(seated, earlier[chain], taken[chain], due > 0, counts[chain])
                steps, active = steps + turns - own[_BEGUN], active - int(own[_SWEEPS] == 1)
                own[_STANDING], own[_CYCLES], own[_BEGUN] = tail, cycles, turns
                own[_SWEEPS] -= 1
    return steps


@leaf_kernel
def _end_sweep(seated: Ints, earlier: Ints, taken: Mask, is_undone: bool, counts: Ints) -> None:
    """Count the seated arcs and remember them, after going back to the earlier ones if need be."""
    if is_undone:
        taken[:] = False
        for seat in range(len(seated)):
            seated[seat] = earlier[seat]
            if len(taken):
                taken[earlier[seat]] = True
    for seat in range(len(seated)):
        earlier[seat] = seated[seat]
        counts[np.uint32(seated[seat])] += 1


@inlined
def _draw(seating: Seating, old: int, stream: Ints) -> int:
    """An arc of the row that has left `old`."""
    law = np.uint32(seating.laws[old])
    row = np.uint32(law >> 1)
    first, end = seating.starts[row], seating.starts[np.uint32(row + 1)]
    place = min(uniform(stream) * seating.spans[law], end - first - 1.0)
    cell = np.uint32(first + int(place))
    return np.uint32(seating.choices[cell, np.uint32(place - int(place) >= seating.cutoffs[cell])])


@inlined
def _draw_another(seating: Seating, old: int, new: int, taken: Mask, stream: Ints) -> int:
    """The same, given a first draw, among the arcs that a plural row does not hold."""
    taken[old], row = False, seating.laws[old] >> 1
    for _ in range(_REDRAWS):
        if not taken[new]:
            break
        new = _draw(seating, old, stream)
    if taken[new]:
        mass = 0.0
        for arc in range(seating.starts[row], seating.starts[row + 1]):
            mass += 0.0 if taken[arc] else seating.odds[arc]
        mass *= uniform(stream)
        for arc in range(seating.starts[row], seating.starts[row + 1]):
            if mass >= 0 and not taken[arc]:
                new, mass = np.uint32(arc), mass - seating.odds[arc]
    taken[new] = True
    return new
