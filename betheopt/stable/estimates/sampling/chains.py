"""Independent Markov chains from dispersed starts: when they agree, and what they then say.

Each chain starts at the heaviest configuration under its own noise on the log-weights. Little noise
favours a mode of heavy configurations, and much noise a mode of many. Each noise is also used
negated, which splits the chains between modes that weigh alike. Nothing counts until they agree.

A chain is looked at after each sweep, which is a fixed number of cycles. A fixed number of steps
would favour the states that long cycles lead to.
"""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from betheopt.foundations import kernels
from betheopt.foundations.arrays import Floats, Ints, Mask
from betheopt.foundations.clock import check_time, seconds_left
from betheopt.foundations.errors import ConvergenceError
from betheopt.foundations.kernels import in_threads, kernel
from betheopt.foundations.progress import progress

# With 15 degrees of freedom, 6% of the errors exceed two standard errors. Draws need no error bar.
_ESTIMATING_CHAINS, _DRAWING_CHAINS = 16, 8
_NOISES = 0.5, 3.0, 1.0, 2.0  # standard deviations; Gumbel's, of 1.3, gives one node its own law
_AGREED, _STUCK = 0.04, 1 / 16  # variances of the chains' means; one stuck in 16 gives the second
_FIRST_SWEEPS = 32
_CHUNK_SWEEPS = 8  # In fewer, some chains end early, and the rest cannot overlap waits for memory.
_SPACING = 2.5  # autocorrelation times between draws, which leave a correlation of a few percent
_BURN_IN_SWEEPS = 2048  # However large the model, chains get so long to agree.
_MOST_SWEEPS = 2**32 - 1  # that a count can hold
# Work is in nominal nanoseconds, so that no result depends on the machine.
_CHUNK_WORK, _THREAD_WORK = 1e7, 2e8  # between looks at the clock, and between chances for Ctrl-C
_BURN_IN_WORK, _MOST_WORK = 5e9, 1e12  # without max_seconds: for agreeing, and for the whole job
_LONGEST = 30, 1e6  # A sweep may take this many times its due, and so many nanoseconds more.


class Walk(NamedTuple):
    """A Markov chain on one model. A state lists the *cells* that it holds: edges and vacancies.

    Attributes:
        starts: Some states that lie far apart.
        run: `run(trail, streams, cycles, longest)` fills each chain's row of `trail` with its state
            after each sweep, beginning from the first entry, and returns the number of steps. It
            undoes what takes more than `longest` steps, as it would undo the reverse.
        edges: The free edge of each cell, or -1.
        steps: The number of steps that could change the whole state.
        cost: Roughly the nanoseconds that a step takes.
    """

    starts: list[Ints]
    run: Callable[[Ints, Ints, int, int], int]
    edges: Ints
    steps: int
    cost: float


def dispersed(
    heaviest: Callable[[Floats], Mask], size: int, rng: np.random.Generator
) -> list[Mask]:
    """`heaviest(noise)` for some noises on `size` log-weights."""
    seeds = dict(zip(_NOISES, rng.integers(2**63, size=len(_NOISES)), strict=True))

    def start(scale: float) -> Mask:
        check_time()
        return heaviest(scale * np.random.default_rng(seeds[abs(scale)]).normal(size=size))

    return in_threads(start, [sign * scale for scale in _NOISES for sign in (1, -1)])


class _Chains(NamedTuple):
    """Each chain's state, its random numbers and its count of each cell; and a sweep's cycles."""

    walk: Walk
    states: Ints
    streams: Ints
    counts: Ints
    cycles: int

    def run(self, sweeps: int, record: Callable[[slice, int, Ints], Any] | None = None) -> int:
        """Sweep on all cores, and return the number of steps.

        The states are counted, unless `record(chains, first sweep, their states)` takes them.
        """
        walk, count, width = self.walk, *self.states.shape
        chunk = _CHUNK_SWEEPS + int(_CHUNK_WORK / self.work(1))
        group = math.ceil(count / kernels.THREADS)
        longest, steps = _LONGEST[0] * walk.steps + int(_LONGEST[1] / walk.cost), 0

        def run_group(chunks: range, first: int) -> int:
            own, steps = slice(first, first + group), 0
            for done in chunks:
                check_time()
                length = 1 + min(chunk, sweeps - done)
                trail = np.empty((min(group, count - first), length, width), np.int32)
                trail[:, 0] = self.states[own]
                steps += walk.run(trail, self.streams[own], self.cycles, longest)
                self.states[own] = trail[:, -1]
                record(own, done, trail) if record else _count(trail, self.counts[own])
            return steps

        stride = chunk * math.ceil(_THREAD_WORK / self.work(chunk))
        with progress("Markov chains", "sweeps", sweeps) as advance:
            for done in range(0, sweeps, stride):
                chunks = range(done, min(done + stride, sweeps), chunk)
                steps += sum(in_threads(partial(run_group, chunks), range(0, count, group)))
                advance(chunks.stop - done)
        return steps

    def work(self, sweeps: float) -> float:
        return sweeps * len(self.states) * self.walk.steps * self.walk.cost

    def is_hopeless(self, sweeps: float, limit: float) -> bool:
        """A user who gave `max_seconds` has said how long to try."""
        return sweeps > _MOST_SWEEPS or (self.work(sweeps) > limit and seconds_left() == math.inf)


def estimates(
    walk: Walk, atol: float, rng: np.random.Generator
) -> Iterator[tuple[Floats, Floats, float]]:
    """Ever better marginals of the cells with their standard errors, until those meet `atol`.

    The third item is the standard error of an edge that no chain has held.

    Raises:
        ConvergenceError: If the chains disagree, or the goal is out of reach.
    """
    count = _ESTIMATING_CHAINS
    chains, sweeps, (means, variances) = _burnt_in(walk, count, rng)
    while True:
        # The effective sample size is that of the worst cell, had it been a fair coin. A cell that
        # was never held may still have a chance of one in so many.
        effective = count / max(4 * variances.max(), 1 / sweeps)
        # Few visits understate a rare cell's variance. Wilson's interval allows for two more.
        visit = variances / np.maximum(count * means * (1 - means), 1 / sweeps)
        squares = variances / count + (2 * np.maximum(visit, 1 / effective)) ** 2
        yield means, np.sqrt(squares), 2 / effective
        worst = max(0.25 / effective + 4 / effective**2, squares.max())
        needed = sweeps * max(worst / atol**2, variances.max() / _AGREED)
        if needed <= sweeps:
            return
        if chains.is_hopeless(needed, _MOST_WORK):
            raise ConvergenceError(
                f"atol={atol:g} is out of reach: it needs about {needed:.1e} sweeps of each "
                "chain; try a larger atol, or give max_seconds"
            )
        more = math.ceil(min(1.1 * needed, 3 * sweeps, _MOST_SWEEPS)) - sweeps
        chains.run(more)
        means, variances = _moments(chains.counts, sweeps := sweeps + more)


def draws(walk: Walk, size: int, rng: np.random.Generator, places: Ints, fixed: Ints) -> Ints:
    """`size` states, far enough apart to be nearly independent, as rows of packed bits.

    Each row begins as `fixed`, and gains the bit `places[e]` for each free edge e, unless -1.

    Raises:
        ConvergenceError: If the chains disagree.
    """
    chains, sweeps, (means, variances) = _burnt_in(walk, _DRAWING_CHAINS, rng)
    # The integrated autocorrelation time of a typical cell, and of the slowest. The second is some
    # three times too long, since it is the greatest of many noisy ones.
    typical = sweeps * variances.sum() / max(means @ (1 - means), 1)
    slowest = 4 * sweeps * variances.max()
    spacing = _SPACING * max(typical, slowest / 6, 1)
    walk = walk._replace(steps=math.ceil(spacing * walk.steps))
    chains = chains._replace(walk=walk, cycles=math.ceil(spacing * chains.cycles))
    bits = np.empty((math.ceil(size / _DRAWING_CHAINS), _DRAWING_CHAINS, len(fixed)), np.uint8)
    places = np.append(places, -1).astype(np.int32)[walk.edges]
    chains.run(
        len(bits), lambda own, done, trail: _mark(trail, places, fixed, bits[done:], own.start)
    )
    return bits.reshape(len(bits) * _DRAWING_CHAINS, -1)[:size]


def _burnt_in(
    walk: Walk, count: int, rng: np.random.Generator
) -> tuple[_Chains, int, tuple[Floats, Floats]]:
    """Chains that agree over their latest sweeps, how many those are, and their `_moments`.

    That run is as long as all the earlier ones together, which are discarded. The worst of many
    cells often misses narrowly by chance, and then the run is extended, to at most twice that.
    """
    streams = rng.integers(2**64, size=(count, 16), dtype=np.uint64)  # a cache line or two apart
    counts = np.zeros((count, len(walk.edges)), np.uint32)
    states = np.array(walk.starts * (count // len(walk.starts)), np.int32)
    chains, sweeps = _Chains(walk, states, streams, counts, 1), 1
    while sweeps <= _BURN_IN_SWEEPS or not chains.is_hopeless(2 * sweeps, _BURN_IN_WORK):
        counts[:] = 0
        shortfall = count * sweeps * walk.steps / chains.run(sweeps)
        if (kept := sweeps) >= _FIRST_SWEEPS:
            moments = _moments(counts, kept)
            while _AGREED < moments[1].max() < _STUCK and kept < 2 * sweeps:
                chains.run(sweeps // 4)
                moments = _moments(counts, kept := kept + sweeps // 4)
            if moments[1].max() <= _AGREED:
                return chains, kept, moments
        # A few cycles say little about the long ones, so their number grows by stages.
        chains = chains._replace(cycles=math.ceil(chains.cycles * min(shortfall, 16)))
        sweeps *= 2 if shortfall < 16 else 1
    raise ConvergenceError(
        f"independent chains still disagree after {sweeps:,} sweeps, so the model has modes that "
        "they cannot cross; give max_seconds to try for longer, or use bo.exact"
    )


def _moments(counts: Ints, sweeps: int) -> tuple[Floats, Floats]:
    """The mean and the variance, over the chains, of the share of sweeps that held each cell."""
    means = counts.mean(axis=0) / sweeps
    squares = np.einsum("ij,ij->j", counts, counts, dtype=float) / sweeps**2
    return means, np.maximum(squares - len(counts) * means**2, 0) / (len(counts) - 1)


@kernel
def _count(trail: Ints, counts: Ints) -> None:
    for chain in range(len(trail)):
        for sweep in range(1, trail.shape[1]):
            for k in range(trail.shape[2]):
                counts[chain, np.uint32(trail[chain, sweep, k])] += 1


@kernel
def _mark(trail: Ints, places: Ints, fixed: Ints, bits: Ints, first: int) -> None:
    for chain in range(len(trail)):
        for sweep in range(1, trail.shape[1]):
            row = bits[sweep - 1, first + chain]
            for k in range(len(row)):
                row[k] = fixed[k]
            for k in range(trail.shape[2]):
                place = places[np.uint32(trail[chain, sweep, k])]
                if place >= 0:
                    row[place >> 3] |= 128 >> (place & 7)
