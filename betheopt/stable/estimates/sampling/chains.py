"""Independent Markov chains from dispersed starts: when they agree, and what they then say.

Each chain starts at the heaviest configuration under its own noise on the log-weights. Little noise
favours a mode of heavy configurations, and much noise a mode of many. Each noise is also used
negated, which splits the chains between modes that weigh alike. Nothing counts until they agree.

A chain is looked at after each sweep, which is a fixed number of cycles. A fixed number of steps
would favour the states that long cycles lead to.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from betheopt.foundations import kernels
from betheopt.foundations.arrays import Floats, Ints
from betheopt.foundations.clock import check_time, seconds_left
from betheopt.foundations.errors import ConvergenceError
from betheopt.foundations.kernels import vector_kernel
from betheopt.foundations.progress import progress

State = tuple[Any, ...]

# With 15 degrees of freedom, 6% of the errors exceed two standard errors. Draws need no error bar.
_ESTIMATING_CHAINS, _DRAWING_CHAINS = 16, 4
_NOISES = 0.5, 3.0, 1.0, 2.0  # standard deviations; Gumbel's, of 1.3, gives one node its own law
_AGREED = 0.2  # the variance between chains over that within, at which Gelman and Rubin's R is 1.1
_FIRST_SWEEPS = 16
# Nominal nanoseconds: between looks at the clock, and the most to spend if there is no clock.
_CHUNK_WORK, _BURN_IN_WORK, _MOST_WORK = 5e7, 2e10, 1e12
_LONGEST = 30, 1e6  # A sweep may take this many times its due, and so many nanoseconds more.
_BURN_IN_SWEEPS = 2048  # However large the model, chains get so long to agree.
_MOST_SWEEPS = 2**32 - 1  # that a count can hold


class Walk(NamedTuple):
    """A Markov chain on one model. It holds some of its *cells*: edges, and unmatched nodes.

    Attributes:
        start: The heaviest state, once `noise` has been added to `noisy` log-weights. A state is a
            tuple of arrays.
        run: `run(states, streams, cycles, sweeps, longest, counts)` sweeps the chains that its
            arrays have a row for, counts their cells after each sweep, and returns the number of
            steps. A sweep of more than `longest` steps is undone, as its reverse would be.
        held: The cells that a state holds.
        edges: The free edge of each cell, or -1.
        steps: The number of steps that could change the whole state.
        cost: Roughly the nanoseconds that a step takes.
    """

    start: Callable[[Floats], State]
    run: Callable[[State, Ints, int, int, int, Ints], int]
    held: Callable[[State], Ints]
    edges: Ints
    noisy: int
    steps: int
    cost: float


class _Chains(NamedTuple):
    """Each chain's state, its random numbers and its count of each cell; and a sweep's cycles."""

    walk: Walk
    states: State
    streams: Ints
    counts: Ints
    cycles: int

    def groups(self) -> list["_Chains"]:
        """The same chains in one group for each core. Each has its own numbers, so no matter."""
        count = len(self.streams)
        step = math.ceil(count / kernels.THREADS)
        return [
            self._replace(
                states=tuple(array[own] for array in self.states),
                streams=self.streams[own],
                counts=self.counts[own],
            )
            for own in map(slice, range(0, count, step), range(step, count + step, step))
        ]

    def sweep(self, sweeps: int, advance: Callable[[int], Any]) -> int:
        """Sweep these chains in this thread. Returns the number of steps."""
        chunk, steps = math.ceil(_CHUNK_WORK / self.work(1)), 0
        longest = _LONGEST[0] * self.walk.steps + int(_LONGEST[1] / self.walk.cost)
        for done in range(0, sweeps, chunk):
            check_time()
            length = min(chunk, sweeps - done)
            steps += self.walk.run(
                self.states, self.streams, self.cycles, length, longest, self.counts
            )
            advance(length * len(self.streams))
        return steps

    def run(self, sweeps: int, advance: Callable[[int], Any]) -> int:
        """The same on all cores."""
        return sum(kernels.in_threads(lambda group: group.sweep(sweeps, advance), self.groups()))

    def work(self, sweeps: float) -> float:
        return sweeps * len(self.streams) * self.walk.steps * self.walk.cost


def estimates(walk: Walk, atol: float, rng: np.random.Generator) -> Iterator[tuple[Floats, Floats]]:
    """Ever better marginals of the free edges with their standard errors, until those meet `atol`.

    Raises:
        ConvergenceError: If the chains disagree, or the goal is out of reach.
    """
    is_edge = walk.edges >= 0
    with progress("true marginals", "sweeps") as advance:
        chains, sweeps = _burnt_in(walk, _ESTIMATING_CHAINS, rng, advance)
        while True:
            means, variances, ratio = _moments(chains.counts, sweeps)
            variances /= _ESTIMATING_CHAINS
            # A cell that was never held may still have a chance of one in the effective size.
            effective = min(_ESTIMATING_CHAINS * sweeps, 1 / max(4 * variances.max(), 1e-300))
            errors = np.sqrt(variances + effective**-2)
            found = np.empty((2, np.count_nonzero(is_edge)))
            found[:, walk.edges[is_edge]] = means[is_edge], errors[is_edge]
            yield found[0], found[1]
            # Even if all cells are rare, take the sweeps that a fair coin would need.
            excess = max(errors.max() ** 2, 0.25 / effective) / atol**2
            if (excess := max(excess, ratio / _AGREED)) <= 1:
                return
            needed = sweeps * excess
            if needed > _MOST_SWEEPS or _is_past(chains.work(needed), _MOST_WORK):
                raise ConvergenceError(
                    f"atol={atol:g} is out of reach: it needs about {needed:.1e} sweeps of each "
                    "chain; try a larger atol, or give max_seconds"
                )
            more = math.ceil(min(1.1 * needed, 3 * sweeps, _MOST_SWEEPS)) - sweeps
            chains.run(more, advance)
            sweeps += more


def draws(
    walk: Walk, size: int, rng: np.random.Generator, keep: Callable[[Ints], Any]
) -> list[Any]:
    """`keep(free edges)` for `size` states, far enough apart to be nearly independent.

    Raises:
        ConvergenceError: If the chains disagree.
    """
    with progress("sampling", "sweeps") as advance:
        chains, sweeps = _burnt_in(walk, _DRAWING_CHAINS, rng, advance)
        means, variances, _ = _moments(chains.counts, sweeps)
        # Twice the typical autocorrelation time, or as long as the slowest cell needs to vary
        # no more than a fair coin.
        typical = variances.sum() / max(means @ (1 - means), 1e-300)
        spacing = max(math.ceil(sweeps * max(2 * typical, 4 * variances.max() / 3)), 2)

        def draw(group: _Chains) -> list[list[Any]]:
            kept: list[list[Any]] = [[] for _ in group.streams]
            for _ in range(math.ceil(size / _DRAWING_CHAINS)):
                group.sweep(spacing, advance)
                for own, state in zip(kept, zip(*group.states, strict=True), strict=True):
                    edges = walk.edges[walk.held(state)]
                    own.append(keep(edges[edges >= 0]))
            return kept

        found = kernels.in_threads(draw, chains.groups())
    return [each for kept in found for own in kept for each in own][:size]


def _burnt_in(
    walk: Walk, count: int, rng: np.random.Generator, advance: Callable[[int], Any]
) -> tuple[_Chains, int]:
    """Chains that agree over their latest sweeps, which they have counted; and how many those are.

    That run is longer than all the earlier ones together, which are discarded.
    """
    noises = [scale * rng.normal(size=walk.noisy) for scale in _NOISES[: count // 2]]
    starts = kernels.in_threads(walk.start, [sign * noise for noise in noises for sign in (1, -1)])
    states = tuple(np.array(own * (count // len(own))) for own in zip(*starts, strict=True))
    streams = rng.integers(2**64, size=(count, 16), dtype=np.uint64)  # a cache line or two apart
    chains = _Chains(walk, states, streams, np.zeros((count, len(walk.edges)), np.uint32), 1)
    sweeps, ratio = 1, math.inf
    while ratio > _AGREED:
        if sweeps > _BURN_IN_SWEEPS and _is_past(chains.work(2 * sweeps), _BURN_IN_WORK):
            raise ConvergenceError(
                f"independent chains still disagree after {sweeps:,} sweeps, so the model has "
                "modes that they cannot cross; give max_seconds to try for longer, or use bo.exact"
            )
        chains.counts[:] = 0
        shortfall = count * sweeps * walk.steps / chains.run(sweeps, advance)
        if sweeps >= _FIRST_SWEEPS and (ratio := _moments(chains.counts, sweeps)[2]) <= _AGREED:
            break
        chains = chains._replace(cycles=math.ceil(chains.cycles * min(shortfall, 8)))
        sweeps *= 2 if shortfall < 8 else 1
    return chains, sweeps


def _is_past(work: float, limit: float) -> bool:
    """Whether to give up. A user who gave `max_seconds` has said how long to try."""
    return work > limit and seconds_left() == math.inf


@vector_kernel
def _moments(counts: Ints, sweeps: int) -> tuple[Floats, Floats, float]:
    """Each cell's mean p and variance between chains, and the greatest of that over p(1 - p)."""
    (chains, cells), ratio = counts.shape, 0.0
    means, variances = np.zeros(cells), np.zeros(cells)
    for first in range(0, cells, 1024):  # in blocks that stay in the cache
        total, squares = means[first : first + 1024], variances[first : first + 1024]
        for chain in range(chains):
            own, reference = counts[chain, first:], counts[0, first:]
            for cell in range(len(total)):
                change = float(own[cell]) - float(reference[cell])
                total[cell], squares[cell] = total[cell] + change, squares[cell] + change**2
        for cell in range(len(total)):
            variance = (squares[cell] - total[cell] ** 2 / chains) / (chains - 1) / sweeps / sweeps
            mean = (counts[0, first + cell] + total[cell] / chains) / sweeps
            total[cell], squares[cell] = mean, variance
            ratio = max(ratio, variance / max(mean * (1 - mean), 1e-300))
    return means, variances, ratio
