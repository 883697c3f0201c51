"""A fast path for null models: two ones of a table without weights exchange their rows.

Such swaps connect all the tables with the same margins (Ryser 1957). They need no table of weights,
so a sparse table's whole state stays in the cache. Where most swaps are blocked, worms are quicker.
"""

import numpy as np

from betheopt.foundations.arrays import Floats, Ints, Mask
from betheopt.foundations.kernels import leaf_kernel
from betheopt.foundations.montecarlo.particles import uniform
from betheopt.stable.estimates.sampling.chains import Walk
from betheopt.stable.presolve.core import StableCore

_MOST_BLOCKED = 0.9  # A worm's step costs about as much as ten swaps.


def swap_walk(core: StableCore, rng: np.random.Generator) -> Walk | None:
    """The chain for cardinality nodes, if it applies and most of its time would not be wasted."""
    left, right = core.left, core.right
    if not core.is_dense or left.optional.any() or right.optional.any() or np.ptp(core.log_weights):
        return None
    height, width = len(left.ranks), len(right.ranks)
    columns = np.repeat(np.arange(width, dtype=np.int32), right.ranks)

    def start(noise: Floats) -> Ints:
        """In any order, the columns may each take the rows that need the most (Gale and Ryser)."""
        surplus, rows, ranks = np.tanh(noise[width:]) / 3 - left.ranks, {}, right.ranks.tolist()
        for column in np.argsort(noise[:width]).tolist():
            rows[column] = surplus.argpartition(ranks[column])[: ranks[column]].copy()
            surplus[rows[column]] += 1
        return width * np.concatenate([rows[column] for column in range(width)]) + columns

    def run(trail: Ints, streams: Ints, cycles: int, longest: int) -> int:
        for own, stream in zip(trail, streams, strict=True):
            _run(columns, np.zeros(left.size, dtype=bool), own, stream, cycles)
        return trail[:, 1:, 0].size * cycles

    noise = rng.normal(size=height + width)
    cells, (a, b) = start(noise), rng.integers(len(columns), size=(2, 1000))
    shifts = columns[a] - columns[b]
    if np.isin([cells[b] + shifts, cells[a] - shifts], cells).any(axis=0).mean() > _MOST_BLOCKED:
        return None
    return Walk([cells, start(-noise)], run, np.arange(left.size), len(columns), 4.0)


@leaf_kernel
def _run(columns: Ints, taken: Mask, trail: Ints, stream: Ints, swaps: int) -> None:
    """Sweep one chain. The ones take turns, each with a random partner, and keep their columns."""
    size = len(columns)
    for k in range(size):
        taken[trail[0, k]] = True
    for sweep in range(1, len(trail)):
        cells, turn = trail[sweep], int(uniform(stream) * size)
        for k in range(size):
            cells[k] = trail[sweep - 1, k]
        for _ in range(swaps):
            turn = turn + 1 if turn + 1 < size else 0
            a, b = np.uint32(turn), np.uint32(int(uniform(stream) * size))
            first, second, shift = cells[a], cells[b], columns[a] - columns[b]
            is_blocked = taken[np.uint32(second + shift)] | taken[np.uint32(first - shift)]
            change = (second + shift - first) * (1 - is_blocked)
            cells[a], cells[b] = first + change, second - change
            taken[np.uint32(first)], taken[np.uint32(second)] = False, False
            taken[np.uint32(first + change)], taken[np.uint32(second - change)] = True, True
