"""A fast path for matchings and tables: the chain of `cycles`, at a constant cost for each step.

A column has a seat for each edge that it takes, and every seat is occupied. In a step, the row that
is standing draws an arc and takes a random seat of that column, so that another row stands. This is
the worm of Sandvik and Moessner (2006). Two more rows spare it every special case. The *vacancies*
sit in the seats that are really empty, among them a private one for each row that may stay
unmatched. The *tail* may sit anywhere, and a cycle is complete whenever it stands.

Any scaling of the columns is valid. Sinkhorn's makes them equally wanted, which keeps worms short.
"""

from typing import NamedTuple

import numpy as np

from betheopt.foundations.arrays import Floats, Ints, Mask, offsets
from betheopt.foundations.kernels import kernel, leaf_kernel, vector_kernel
from betheopt.foundations.montecarlo.particles import uniform
from betheopt.foundations.simd import log
from betheopt.stable.estimates.sampling.chains import Walk, dispersed
from betheopt.stable.presolve.core import StableCore
from betheopt.stable.presolve.min_cost import FlowNetwork

_CERTAIN = 200.0  # A reduced cost is cut off here, so that the scaling cannot overflow.
_UNSEEN = -30.0  # An arc with lower log-odds would not be drawn in a day's run, so it gets no cell.
_BALANCED = 1e-3  # the relative error of a column's demand at which the scaling stops
_SCALING = 400  # arcs that a scaling may read for each seat: a small share of a usual run
_PUSH = 0.95  # how far a row leans from Gibbs's rule to Metropolis's, which repeats itself less
_CUTOFF, _CHOICE, _SEAT = 0, 1, 3  # A cell has two choices of an arc, and their seats.
_ARC, _ROW, _NEW, _TO, _CYCLES, _SWEEP, _BEGUN = range(7)
_WHOLE = 2**30  # the cutoff of a cell that needs no alias


class Seating(NamedTuple):
    """The arcs from rows to columns, row by row. The vacancies' and the tail's come last.

    A row's last arc is its *favourite*, which it has in the heaviest configuration.

    Attributes:
        starts, rows: Each row's arcs, and each arc's row.
        cells: Walker's alias tables, with a cell for each arc. They hold all that a step reads of
            an arc, since a large model spends its time waiting for memory.
        spans: How many of its cells a row's draw spreads over, as it leaves an ordinary arc or the
            favourite. What exceeds the ordinary cells goes to the favourite.
        widths: The rank of each seat's column; empty if all are 1.
        excess: Each arc's weight over its chance to be drawn; empty if every row has rank one.
    """

    starts: Ints
    rows: Ints
    cells: Ints
    spans: Floats
    widths: Ints
    excess: Floats


def worm_walk(core: StableCore, base: Mask, rng: np.random.Generator) -> Walk:
    """The chain for cardinality nodes. `base` is a valid configuration of the free edges."""
    left, right = sorted(core[:2], key=lambda side: (side.ranks.max(), len(side.ranks)))
    network, flow = FlowNetwork.of(left, right, base)
    scores = FlowNetwork.scores(left, right, core.log_weights)
    # The heaviest flow's reduced costs are a first scaling, however wide the weights.
    flow, potentials = network.heaviest(scores, flow)
    scores -= potentials[network.tails] - potentials[network.heads]
    flows = dispersed(lambda noise: network.heaviest(scores + noise, flow)[0], len(flow), rng)

    # The network's arcs, then the vacancies' to the private columns, and then the tail's.
    misses, height, width = int(left.optional.sum()), len(left.ranks), len(right.ranks)
    margins = np.append(right.ranks, np.ones(misses, np.int64))
    size, every = int(margins.sum()), np.arange(len(margins))
    private, optional = every[width:], np.flatnonzero(right.optional)
    extra = np.repeat([height, height + 1], [misses, len(every)])
    rows = np.append(network.tails.clip(0, height), extra)
    columns = np.concatenate([right.owner, private, optional, private, every])
    logs, is_best = np.append(scores, np.zeros(len(extra))), np.append(flow, extra < 0)
    is_needed = np.append(np.any([flow, *flows], axis=0), extra > 0) | (rows >= height)
    ranks = np.append(left.ranks, size - left.ranks.sum())

    shifts = np.zeros((2, height + 2 + len(every)))
    for _ in range(2):  # The scaling may bring up an arc that was too light to be worth scaling.
        scaled = (logs + shifts[0, rows] + shifts[1, columns]).clip(-_CERTAIN, _CERTAIN)
        arcs = np.flatnonzero(is_needed | (scaled > _UNSEEN))
        arcs = arcs[np.argsort(2 * rows[arcs] + is_best[arcs], kind="stable")]
        starts, odds = offsets(np.bincount(rows[arcs])), np.exp(scaled[arcs])
        rounds = 10 + _SCALING * size // len(arcs)
        chances = _balance(starts, ranks, columns[arcs], margins, odds, shifts, rounds)
    rows, columns = rows[arcs], columns[arcs]
    excess = odds / np.maximum(chances, 1e-300) if left.ranks.max() > 1 else odds[:0]
    # Worms are led to the columns that are least sure. Most draws of a private one change nothing.
    variances = np.bincount(columns, chances * np.abs(1 - chances) * (rows < height)) / margins
    chances[starts[-2] :] = margins
    chances *= (np.sqrt(variances + 0.01) * np.where(every < width, 2, 1))[columns]
    cells, spans = _tables(starts, left.ranks, chances, offsets(margins)[columns])
    widths = np.repeat(margins, margins * (size > len(every)))
    seating = Seating(starts, rows.astype(np.int32), cells, spans, widths, excess)

    def state_of(flow: Mask) -> Ints:
        held = np.flatnonzero(np.append(flow, extra < 0)[arcs])
        vacancies = np.arange(*starts[-3:-1])
        held = np.append(held, vacancies[np.isin(columns[vacancies], columns[held], invert=True)])
        return held[np.argsort(columns[held], kind="stable")]

    def run(trail: Ints, streams: Ints, cycles: int, longest: int) -> int:
        seated, tallies = np.empty((len(trail), size, 2), np.int32), np.zeros((len(trail), 8), int)
        taken = np.zeros((len(trail), len(excess)), dtype=bool)
        return _run(seating, seated, taken, tallies, trail, streams, cycles, longest)

    return Walk([*map(state_of, flows)], run, np.where(arcs < left.size, arcs, -1), size, 8.0)


@vector_kernel
def _balance(
    starts: Ints,
    ranks: Ints,
    columns: Ints,
    margins: Ints,
    odds: Floats,
    shifts: Floats,
    rounds: int,
) -> Floats:
    """Scale `odds` until the rows want each column as often as it can be had.

    Returns each arc's chance. The arcs of a row that takes several are taken to be coins. The two
    rows of `shifts` gain the logarithms of the rows' factors and of the columns'.
    """
    chances, demands = np.zeros(len(odds)), np.zeros(len(margins))
    factors, levels = np.ones(len(margins)), np.ones(len(ranks))
    for _ in range(rounds):
        for row in range(len(ranks)):
            arcs, total = slice(starts[row], starts[row + 1]), 0.0
            own, shares, ends = odds[arcs], chances[arcs], columns[arcs]
            is_plural, level = ranks[row] > 1 and row < len(ranks) - 1, levels[row]
            shifts[0, row] += log(level)
            for k in range(len(own)):
                own[k] *= level * factors[np.uint32(ends[k])]
                shares[k] = own[k] / (1 + own[k]) if is_plural else own[k]
                total += shares[k]
            level = levels[row] = ranks[row] / total if total else 1.0
            for k in range(len(own)):
                shares[k] *= level
                demands[np.uint32(ends[k])] += shares[k]
        error = 0.0
        for column in range(len(margins)):
            shifts[1, column] += log(factors[column])
            factors[column], demands[column] = margins[column] / demands[column], 0.0
            error = max(error, abs(factors[column] - 1))
        if error < _BALANCED:
            break
    return chances


@kernel
def _tables(starts: Ints, ranks: Ints, odds: Floats, seats: Ints) -> tuple[Ints, Floats]:
    """The `cells` and `spans` of a `Seating`. `ranks` are those of the real rows."""
    cells, spans = np.zeros((len(odds), 5), np.int32), np.zeros((len(starts) - 1, 2))
    for row in range(len(spans)):
        first, last = starts[row], starts[row + 1] - 1
        if last < first:
            continue
        # A row moves between its favourite and the rest at this rate times their weight.
        push = _PUSH if row < len(ranks) and ranks[row] == 1 else 0.0
        top, rest, count = odds[last], odds[first:last].sum() + 1e-300, last - first + 1e-300
        rate = (1 - push) / (top + rest) + push / max(top, rest)
        spans[row, 0] = count / max(1 - rate * top, rest / (top + rest) * (1 - push))
        spans[row, 1] = count / (rate * rest)
        shares = odds[first:last] / rest * count
        for arc in range(first, last + 1):
            cells[arc, _CUTOFF], cells[arc, _CHOICE], cells[arc, _SEAT] = _WHOLE, arc, seats[arc]
        # Each light cell is topped up from a heavy one, which may become light in its turn.
        heavy = 0
        for cell in range(len(shares)):
            light = cell
            while light <= cell and shares[light] < 1:
                while heavy < len(shares) and shares[heavy] < 1:
                    heavy += 1
                if heavy == len(shares):
                    break
                own = cells[first + light]
                own[_CUTOFF], own[_CHOICE + 1] = int(shares[light] * _WHOLE), first + heavy
                own[_SEAT + 1] = seats[first + heavy]
                shares[heavy], light = shares[heavy] - (1 - shares[light]), heavy
    return cells, spans


@leaf_kernel
def _run(
    s: Seating,
    seated: Ints,
    taken: Mask,
    tallies: Ints,
    trail: Ints,
    streams: Ints,
    cycles: int,
    longest: int,
) -> int:
    """See `Walk`. The chains step in turn, with no branch, so that the processor overlaps them."""
    tail, stride, active, turns, steps = len(s.spans) - 1, 2 / cycles, len(trail), 0, 0
    for chain in range(len(trail)):
        _seat(s, trail[chain, 0], seated[chain], taken[chain])
        tallies[chain, _ROW], tallies[chain, _CYCLES], tallies[chain, _SWEEP] = tail, cycles, 1
    while active:
        turns += 1
        for chain in range(len(trail)):
            own, stream = tallies[chain], streams[chain]
            if own[_CYCLES] == 0:
                continue
            old, row = np.uint32(own[_ARC]), np.uint32(own[_ROW])
            first, last = s.starts[row], s.starts[np.uint32(row + 1)] - 1
            # The tail goes down the columns and back, so neighbours are still in the cache. Its
            # route reads the same in reverse, as undoing a sweep requires.
            share = uniform(stream)
            share = abs((own[_CYCLES] - share) * stride - 1) if row == tail else share
            place = min(share * s.spans[row, np.uint32(old == last)], float(last - first))
            cell = s.cells[np.uint32(first + int(place))]
            alias = np.uint32((place - int(place)) * _WHOLE >= cell[_CUTOFF])
            new, seat = np.uint32(cell[_CHOICE + alias]), np.uint32(cell[_SEAT + alias])
            if len(s.excess) and row < tail - 1:
                gain = s.excess[new] * (1 - taken[chain, new])
                new = new if uniform(stream) * s.excess[old] < gain else old
                seat = np.uint32(s.cells[new, _SEAT])
            if len(s.widths):
                seat = np.uint32(seat + int(uniform(stream) * s.widths[seat]))
            own[_NEW], own[_TO] = new, seat
        for chain in range(len(trail)):
            own = tallies[chain]
            if own[_CYCLES] == 0:
                continue
            sitting, new = seated[chain, np.uint32(own[_TO])], own[_NEW]
            if len(s.excess) and own[_ROW] < tail:
                taken[chain, np.uint32(own[_ARC])], taken[chain, np.uint32(new)] = False, True
            own[_ARC], own[_ROW], sitting[0], sitting[1] = sitting[0], sitting[1], new, own[_ROW]
            own[_CYCLES] -= int(own[_ROW] == tail)
            if own[_CYCLES] == 0 or turns - own[_BEGUN] > longest:
                if own[_CYCLES]:
                    _seat(s, trail[chain, own[_SWEEP] - 1], seated[chain], taken[chain])
                for k in range(seated.shape[1]):
                    trail[chain, own[_SWEEP], k] = seated[chain, k, 0]
                steps, own[_SWEEP] = steps + turns - own[_BEGUN], own[_SWEEP] + 1
                is_done = own[_SWEEP] == trail.shape[1]
                own[_ROW], own[_CYCLES], own[_BEGUN] = tail, 0 if is_done else cycles, turns
                active -= is_done
    return steps


@leaf_kernel
def _seat(s: Seating, held: Ints, seated: Ints, taken: Mask) -> None:
    """Put one chain in the state that holds these arcs."""
    taken[:] = False
    for seat, arc in enumerate(held):
        seated[seat, 0], seated[seat, 1] = arc, s.rows[arc]
        if len(taken):
            taken[arc] = True
