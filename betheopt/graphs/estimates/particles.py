"""Sequential Monte Carlo on a factor graph: particles that follow mini-buckets, or are annealed.

Arrays have a column for each particle. The islands of one call lie side by side, so that even those
of one particle fill the vector lanes. They share nothing but a stream of random numbers.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from betheopt.foundations import simd
from betheopt.foundations.arrays import Floats, Ints, offsets, owners
from betheopt.foundations.clock import check_time
from betheopt.foundations.kernels import inlined, kernel, leaf_kernel
from betheopt.foundations.montecarlo.particles import DEGENERATE, resampling_step, uniform
from betheopt.foundations.montecarlo.sampler import Islands, Proposal
from betheopt.graphs.counting.buckets import BucketTree
from betheopt.graphs.counting.passes import LOWEST, TINY, Elimination, locate
from betheopt.graphs.model.flat import Group
from betheopt.graphs.presolve.core import Core

_LANES = 64
_SPREAD = 0.2  # the standard deviation of the log-weights that one rise is to cause
_LARGEST = 1e7  # a log-weight whose round-off would spoil the running sums of log f
_PENALTY = 10.0  # by how much a zero is worse than any other entry, while it is only a penalty


class Population(NamedTuple):
    """Some islands of particles, and the room to move them."""

    states: Ints  # variables x particles
    weights: Floats  # of mean 1 on each island that is alive
    log_z: Floats  # by island
    variance: Floats  # by island
    scores: Floats  # states x particles: the log-weights of one variable's states
    logs: Floats  # by particle: what its log-weight is about to gain
    totals: Floats
    places: Ints
    parents: Ints  # by particle, its parent in the last resampling
    stream: Ints

    def islands(self, record: bool) -> Islands:
        """Each island's estimate, and if `record` is set one of its particles, picked by weight."""
        weights = self.weights.reshape(len(self.log_z), -1)
        size, totals = weights.shape[1], weights.cumsum(axis=1)
        variance = self.variance + np.where(totals[:, -1] > 0, weights.var(axis=1), size)
        masses = np.random.default_rng(self.stream).random((len(totals), 1)) * totals[:, -1:]
        picks = size * np.arange(len(totals)) + (totals[:, :-1] <= masses).sum(axis=1)
        return Islands(self.log_z[:, None], self.states.T[picks if record else []], variance)


def state_type(sizes: Ints) -> np.dtype:
    """The narrowest integer that holds every state."""
    return np.min_scalar_type(sizes.max(initial=1) - 1)


def _particle_bytes(sizes: Ints) -> int:
    """The memory that one particle takes."""
    return len(sizes) * state_type(sizes).itemsize + 8 * int(sizes.max(initial=1)) + 48


def _population(sizes: Ints, seeds: Ints, size: int) -> Population:
    """An island of `size` particles for each seed."""
    count = len(seeds) * size
    return Population(
        np.zeros((len(sizes), count), dtype=state_type(sizes)),
        np.ones(count),
        np.zeros(len(seeds)),
        np.zeros(len(seeds)),
        np.empty((sizes.max(initial=1), count)),
        np.zeros(count),
        np.zeros(count),
        np.empty(count, dtype=np.uint32),
        np.arange(count),
        seeds[:1].astype(np.uint64),
    )


@inlined
def _score(
    tree: BucketTree, values: Floats, tables: Ints, variable: int, particles: Population
) -> None:
    """Set `particles.scores` to the sum of some log-tables, at each state of `variable`."""
    particles.scores[: tree.sizes[variable]] = 0.0
    for table in tables:
        step = locate(tree, table, variable, particles.states, particles.places)
        for state in range(tree.sizes[variable]):
            source, row = values[tree.value_start[table] + state * step :], particles.scores[state]
            for particle in range(len(row)):
                row[particle] += source[particles.places[particle]]


@leaf_kernel
def _accumulate(scores: Floats, power: float, out: Floats, peaks: Floats) -> None:
    """Fill `out` with running totals of exp(power x (scores - peaks)), down each column."""
    peaks[:] = LOWEST
    for row in scores:
        for particle in range(len(row)):
            peaks[particle] = max(peaks[particle], row[particle])
    for state in range(len(scores)):
        row, total, before = scores[state], out[state], out[max(state - 1, 0)]
        for particle in range(len(row)):
            total[particle] = simd.exp(power * (row[particle] - peaks[particle]))
        for particle in range(len(row) if state else 0):
            total[particle] += before[particle]


@leaf_kernel
def _choose(totals: Floats, parents: Ints, states: Ints, masses: Floats, stream: Ints) -> None:
    """Draw each particle's state from the running totals in its parent's column."""
    for particle in range(len(states)):
        masses[particle] = uniform(stream) * totals[-1, np.uint64(parents[particle])]
    states[:] = 0
    for row in totals[:-1]:
        for particle in range(len(states)):
            states[particle] += row[np.uint64(parents[particle])] <= masses[particle]


@inlined
def _reweigh(particles: Population, rows: Ints) -> None:
    """Add `particles.logs` to the log-weights. Islands that degenerate resample these variables."""
    size = len(particles.weights) // len(particles.log_z)
    for island in range(len(particles.log_z)):
        own = slice(island * size, (island + 1) * size)
        weights, logs, parents = particles.weights[own], particles.logs[own], particles.parents[own]
        log_mean, variance = resampling_step(weights, logs, parents, particles.stream, DEGENERATE)
        particles.log_z[island] += log_mean
        if variance > DEGENERATE:
            particles.variance[island] += variance
            for variable in rows:
                row = particles.states[variable, own]
                for child in range(size):
                    row[child] = row[parents[child]]
        for particle in range(size):
            parents[particle] += island * size


def guided(buckets: Elimination) -> Proposal:
    """Particles that follow the messages now in `buckets`.

    Each draws the variables in the reverse of the elimination order, each from the product of its
    bucket's tables. At a split bucket, its weight gains the true sum of that product and loses the
    messages that stood in for it. So the estimate is unbiased whatever the messages are. Those of
    the mini-bucket bound also keep every weight below that bound, which Bethe messages do not.
    """
    tree, steps = buckets.tree, owners(buckets.tree.bucket_start)
    # The shifts shape the messages, but are no part of the model.
    kept = (tree.terms < tree.first_message) | ((tree.terms - tree.first_message) % 2 == 0)
    tables = tree.terms[kept]
    start = offsets(kept)[tree.term_start[tree.bucket_start]]

    def run(seeds: Ints, size: int, record: bool) -> Islands:
        particles = _population(tree.sizes, seeds, size)
        _descend(tree, buckets.values, start, tables, record, particles)
        return particles.islands(record)

    reads = (tree.scope_end - tree.scope_start)[tables].sum()
    cost = 0.3 * reads + (0.7 * np.diff(start) + 3) @ tree.sizes[tree.order] + 12 * tree.split.sum()
    return Proposal(
        run,
        cost=float(cost) + 10,
        memory=_particle_bytes(tree.sizes),
        log_scale=buckets.constant + float(buckets.levels[~tree.split[steps]].sum()),
        lanes=_LANES,
        is_exact=not tree.split.any(),
    )


@kernel
def _descend(
    tree: BucketTree,
    values: Floats,
    start: Ints,
    tables: Ints,
    record: bool,
    particles: Population,
) -> None:
    """Unless `record` is set, a variable is copied in resampling only while some table needs it."""
    last_use = np.full(len(tree.order), -1 if record else len(tree.order))
    for step in range(0 if record else len(tree.order)):
        for cluster in range(tree.bucket_start[step], tree.bucket_start[step + 1]):
            message = tree.first_message + 2 * cluster
            for other in tree.variables[tree.scope_start[message] : tree.scope_end[message]]:
                last_use[other] = min(last_use[other], step)
    in_use, count = np.empty_like(tree.order), 0
    sums, themselves = np.empty_like(particles.scores), particles.parents.copy()
    for step in range(len(tree.order) - 1, -1, -1):
        variable, parents = tree.order[step], themselves
        _score(tree, values, tables[start[step] : start[step + 1]], variable, particles)
        totals = sums[: tree.sizes[variable]]
        _accumulate(particles.scores[: len(totals)], 1.0, totals, particles.logs)
        first, last = tree.bucket_start[step], tree.bucket_start[step + 1]
        if last - first > 1:
            logs, total = particles.logs, totals[-1]
            for particle in range(len(logs)):
                logs[particle] += simd.log(total[particle]) if total[particle] else -np.inf
            for cluster in range(first, last):
                message = tree.first_message + 2 * cluster
                locate(tree, message, variable, particles.states, particles.places)
                source = values[tree.value_start[message] :]
                for particle in range(len(logs)):
                    logs[particle] -= max(source[particles.places[particle]], LOWEST)
            before, count = in_use[:count], 0
            for other in before:
                in_use[count] = other
                count += last_use[other] < step
            _reweigh(particles, in_use[:count])
            parents = particles.parents
        _choose(totals, parents, particles.states[variable], particles.totals, particles.stream)
        in_use[count] = variable
        count += 1


class Gibbs:
    """Sweeps that draw each variable afresh given the others, in many particles at once.

    Attributes:
        cost: The nominal nanoseconds of one sweep of one particle.
    """

    def __init__(self, core: Core, tree: BucketTree, log_tables: Floats) -> None:
        flat, variables = core.flat, np.arange(len(core.free) + 1)
        tables = variables[-1] + flat.leg_factor[flat.incident]
        tables = np.insert(tables, flat.incident_start[:-1], variables[:-1])
        values = np.append(flat.unary, log_tables)
        self.arrays = tree, values, flat.incident_start + variables, tables
        reads = np.square(np.diff(flat.leg_start)).sum()
        self.cost = float(0.3 * reads + (0.7 * core.degrees + 5) @ tree.sizes)

    def averages(self, sweeps: int, job: tuple[Ints, Ints]) -> Floats:
        """Each chain's mean chance of each state. `job` has a column for each, and a seed."""
        states, seed = job
        sizes, chains = self.arrays[0].sizes, states.shape[1]
        particles = _population(sizes, seed, chains)._replace(states=states)
        chances = np.zeros((sizes.sum(), chains))
        for _ in range(sweeps):
            check_time()
            _sweep(*self.arrays, 1.0, particles, np.zeros(chains), chances)
        return np.divide(chances, sweeps, dtype=np.float32)


def tempered(core: Core, tree: BucketTree, work: float) -> Proposal | None:
    """Particles that follow f^β by Gibbs sampling while β rises from 0 to 1.

    At each rise a weight gains f^Δβ (Neal 2001; Hukushima and Iba 2003). This needs no small
    tables, so it suits dense models. A zero counts as a penalty until the end, so that it parts no
    modes while β is small. A pilot fixes the temperatures. None if that would take over `work`.
    """
    zeros = np.flatnonzero(core.flat.spread == np.inf) + len(core.free)
    penalty, lowest = -3 * core.magnitude - _PENALTY, core.argmax(core.flat.unary)
    gibbs, unrecorded = Gibbs(core, tree, core.flat.log_tables.clip(penalty)), np.empty((0, 0))
    # A model of n variables needs at least about √n / _SPREAD temperatures.
    if core.magnitude > _LARGEST or _LANES * gibbs.cost * np.sqrt(len(lowest)) / _SPREAD > work:
        return None
    soft = (Group(s, logs.clip(penalty) if s.shape[1] > 1 else logs) for s, logs in core.groups)
    first = sum(group.log_weight(lowest) for group in soft)

    def begin(seeds: Ints, size: int) -> tuple[Population, Floats]:
        particles = _population(tree.sizes, seeds, size)
        particles.states[:] = lowest[:, None]
        energies = np.full(len(particles.weights), first)
        # Unlike 0, this power keeps dead states dead.
        _sweep(*gibbs.arrays, TINY, particles, energies, unrecorded)
        return particles, energies

    (pilot, energies), powers = begin(np.zeros(1, dtype=np.int64), _LANES), [0.0]
    while powers[-1] < 1:
        check_time()
        if _LANES * len(powers) * gibbs.cost > work:
            return None
        powers.append(min(powers[-1] + _SPREAD / max(energies.std(), 1.0), 1.0))
        _sweep(*gibbs.arrays, powers[-1], pilot, energies, unrecorded)

    def run(seeds: Ints, size: int, record: bool) -> Islands:
        particles, energies = begin(seeds, size)
        for before, power in pairwise(powers):
            check_time()
            np.multiply(energies, power - before, out=particles.logs)
            _reweigh(particles, tree.order)
            energies = energies[particles.parents]
            _sweep(*gibbs.arrays, power, particles, energies, unrecorded)
        _kill(tree, gibbs.arrays[1], zeros, penalty, particles)
        return particles.islands(record)

    log_count = float(np.log(core.sum_by_variable(core.alive.astype(float))).sum())
    cost = len(powers) * gibbs.cost
    return Proposal(run, cost, _particle_bytes(tree.sizes), log_count, lanes=_LANES)


@kernel
def _sweep(
    tree: BucketTree,
    values: Floats,
    start: Ints,
    tables: Ints,
    power: float,
    particles: Population,
    energies: Floats,
    chances: Floats,
) -> None:
    """One Gibbs sweep. It keeps each particle's log f up to date, and adds to any `chances`."""
    sums, themselves = np.empty_like(particles.scores), np.arange(len(energies))
    for variable in range(len(tree.order)):
        _score(tree, values, tables[start[variable] : start[variable + 1]], variable, particles)
        totals, states = sums[: tree.sizes[variable]], particles.states[variable]
        _accumulate(particles.scores[: len(totals)], power, totals, particles.logs)
        for state in range(len(totals) if len(chances) else 0):
            row, before = chances[tree.belief_start[variable] + state], totals[state - 1]
            for particle in range(len(row)):
                own = totals[state, particle] - (before[particle] if state else 0.0)
                row[particle] += own / totals[-1, particle]
        for particle in range(len(states)):
            energies[particle] -= particles.scores[states[particle], particle]
        _choose(totals, themselves, states, particles.totals, particles.stream)
        for particle in range(len(states)):
            energies[particle] += particles.scores[states[particle], particle]


@kernel
def _kill(
    tree: BucketTree, values: Floats, tables: Ints, penalty: float, particles: Population
) -> None:
    """Give no weight to the particles that still meet a `penalty` in one of some tables."""
    particles.logs[:] = 0.0
    for table in tables:
        locate(tree, table, -1, particles.states, particles.places)
        for particle in range(len(particles.logs)):
            if values[tree.value_start[table] + particles.places[particle]] == penalty:
                particles.logs[particle] = -np.inf
    _reweigh(particles, tree.order)
