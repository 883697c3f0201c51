"""Which sampler to trust, when particles can miss a whole mode and leave no sign of it.

Guided weights never exceed the mini-bucket bound, so if that is near, enough particles rule this
out. If it is far, we collect floors under Z P(x_i = s) for every state: from mean field at many
modes, from what guided and annealed particles have each seen, and from clamping what they have not.
A sampler must reach them all.
"""

import math
from collections.abc import Iterator
from contextlib import suppress
from functools import reduce
from itertools import chain
from typing import NamedTuple

import numpy as np

from betheopt.foundations.arrays import Floats, Ints, as_count, owners
from betheopt.foundations.clock import check_time
from betheopt.foundations.errors import ConvergenceError
from betheopt.foundations.montecarlo.sampler import Islands, Job, Proposal, Sampler
from betheopt.graphs.counting.contraction import MAX_KEPT, MAX_TABLE, NO_WEIGHT
from betheopt.graphs.counting.passes import Elimination
from betheopt.graphs.estimates.bounds import lower_end
from betheopt.graphs.estimates.mini_buckets import mini_buckets
from betheopt.graphs.estimates.particles import guided, tempered
from betheopt.graphs.messages.starts import mean_field, point_mass
from betheopt.graphs.presolve.core import Core
from betheopt.graphs.presolve.support import Infeasible

_LEAST_WORK, _MOST_WORK = 1e8, 2e9  # nominal nanoseconds for a guide, or for one check
_MODES, _MODE_SWEEPS = 48, 10  # how many to seek, and the sweeps that bring each near its optimum
_MODE_COST = 300.0  # nominal nanoseconds for each table entry
_ISLANDS = 32  # the fewest that give an error bar
_NEAR = 7.0  # a gap below the upper bound that enough particles can make up for
_SIGHTINGS = 5  # expected of any region that matters
_SURE = 4.0  # standard errors
_PROBES, _LIKELY = 4, 0.05  # how many unseen states to clamp, and their least belief
_APART = 1e-3  # the overlap of two modes below which their weights add up


class StateSums(NamedTuple):
    """Logarithms of the sums of some islands' weights, and of their squares.

    Each has an entry for every state, over the islands whose sample has it, and last the total.
    """

    islands: int
    size: int
    logs: Floats

    @classmethod
    def run(cls, core: Core, sampler: Sampler, count: int, size: int) -> "StateSums":
        def digest(islands: Islands) -> "StateSums":
            logs, places = islands.log_z[:, 0], (islands.samples + core.first_state).ravel()
            sums, peak = np.empty((2, len(core.alive) + 1)), np.nan_to_num(logs.max(), neginf=0)
            for row, weights in zip(sums, np.exp(np.outer([1, 2], logs - peak)), strict=True):
                row[:-1] = np.bincount(places, weights.repeat(len(core.free)), len(core.alive))
                row[-1] = weights.sum()
            with np.errstate(divide="ignore"):
                shift = (peak + sampler.proposal.log_scale) * np.array([[1], [2]])
                return cls(len(logs), size, np.log(sums) + shift)

        return reduce(cls.merged, sampler.run(count, size, digest, record=True))

    def merged(self, other: "StateSums") -> "StateSums":
        logs = np.logaddexp(self.logs, other.logs)
        return StateSums(self.islands + other.islands, self.size, logs)

    @property
    def log_z(self) -> float:
        return float(self.logs[0, -1]) - math.log(self.islands)

    @property
    def moments(self) -> Floats:
        """The same sums, with the weights scaled to add up to 1."""
        return np.exp(self.logs - np.nan_to_num(self.logs[0, -1], neginf=0) * np.array([[1], [2]]))

    @property
    def ess(self) -> float:
        """The effective number of islands; 1 if all died."""
        return float(1 / (self.moments[1, -1] or 1))

    def limits(self, errors: float) -> Floats:
        """log Z P(x_i = s) and log Z, moved by so many standard errors."""
        shares, squares = self.moments
        spread = np.sqrt(np.maximum(squares - shares**2 / self.islands, 0))
        with np.errstate(divide="ignore"):
            return self.log_z + np.log(np.maximum(shares + errors * spread, 0))

    @property
    def floors(self) -> Floats:
        """What those surely exceed. A few islands prove little, as they may agree by chance."""
        share = 1 - 2 * _SURE / self.ess
        return self.limits(-_SURE) + (math.log(share) if share > 0 else -math.inf)


class SamplingTask(NamedTuple):
    """A job for a sampler, which may miss no region whose `share` of Z is larger than this."""

    job: Job
    share: float
    rng: np.random.Generator
    max_particles: float | None = None

    def sampler(self, proposal: Proposal) -> Sampler:
        return Sampler([proposal], self.rng, self.max_particles, self.job)


class Guide(NamedTuple):
    """Mini-buckets, a sampler that follows them, and whether their bound is near its estimate."""

    core: Core
    task: SamplingTask
    buckets: Elimination
    sampler: Sampler
    is_near: bool
    is_best: bool

    @classmethod
    def of(
        cls, core: Core, task: SamplingTask, max_table: int | None = None, is_best: bool = False
    ) -> "Guide":
        """A quick guide, unless the best is asked for or is exact.

        Raises:
            Infeasible: If the bound shows that Z = 0.
        """
        room = MAX_TABLE if max_table is None else min(as_count(max_table, "max_table"), MAX_TABLE)
        is_best |= max_table is not None or core.order.work <= MAX_KEPT
        work = _MOST_WORK if is_best else _LEAST_WORK
        buckets, upper = mini_buckets(core, room, work, fill=max_table is not None)
        if upper == -math.inf:
            raise Infeasible(NO_WEIGHT)
        sampler, gap = task.sampler(guided(buckets)), -math.inf
        if not sampler.proposal.is_exact:
            gap = upper - _trial(core, sampler, _LEAST_WORK / 2).log_z
        if gap < _NEAR:
            sampler.variance = max(sampler.variance, _SIGHTINGS * task.share * math.exp(gap))
        return cls(core, task, buckets, sampler, gap < _NEAR, is_best)

    @property
    def work(self) -> float:
        """The nominal nanoseconds that the task would take."""
        job, sampler = self.task.job, self.sampler
        work = job.scale * (sampler.variance + job.floor) * sampler.proposal.cost
        return work if sampler.is_measured else math.inf

    @property
    def is_quick(self) -> bool:
        """Whether the task would end before a better guide had been found."""
        return self.work < _MOST_WORK

    def improved(self) -> "Guide":
        """The best guide, if that would repay."""
        return self if self.is_best or self.is_quick else self.of(self.core, self.task, None, True)

    def trusted_samplers(self) -> Iterator[tuple[Sampler, float]]:
        """The samplers that miss no known mode, the quickest first, each with a floor under log Z.

        Raises:
            ConvergenceError: If there is none.
        """
        core, task, buckets, first, *_ = self
        lower = -math.inf if first.proposal.is_exact else lower_end(core, buckets, _LEAST_WORK)[0]
        if self.is_near:
            yield first, lower
            return
        work = float(np.clip(self.work, 2 * _LEAST_WORK, _MOST_WORK))
        second = tempered(core, buckets.tree, _MOST_WORK)
        samplers = [first, *([task.sampler(second)] if second else [])]
        trials = {sampler: _trial(core, sampler, work / 2) for sampler in samplers}
        floors, is_trusted = _mean_field_floors(core, task.rng, work / 2), False
        for sampler, sums in trials.items():
            sampler.variance = max(sampler.variance, sums.size * math.log(sums.islands / sums.ess))
            floors = np.maximum(floors, sums.floors)
        if not (second and trials[samplers[1]].floors[-1] > -math.inf):
            floors = np.maximum(floors, self._floors_of_unseen(trials[first]))
        for sampler in sorted(trials, key=lambda one: (one.variance + 1) * one.proposal.cost):
            if _reaches(core, sampler, trials[sampler], floors, task.share):
                is_trusted = True
                yield sampler, max(lower, floors[-1])
        if not is_trusted:
            raise ConvergenceError(
                "the particles missed a mode that holds much of the weight; try a larger "
                "max_table, condition on a variable that tells the modes apart, or use bo.bounds"
            )

    def _floors_of_unseen(self, sums: StateSums) -> Floats:
        """Floors from clamping some states that the bound finds likely, and that no island has."""
        core, beliefs = self.core, self.buckets.downward()[0]
        whole = np.arange(len(core.free)), np.ones(len(core.flat.parent), dtype=bool)
        floors = np.full(len(beliefs) + 1, -np.inf)
        for _ in range(_PROBES):
            beliefs *= sums.logs[0, :-1] == -np.inf
            if beliefs[state := int(beliefs.argmax())] < _LIKELY:
                break
            beliefs[state] = 0
            with suppress(Infeasible):
                probe = self.of(core.restricted(*whole, _held(core, state)), self.task)
                sums = _trial(probe.core, probe.sampler, _LEAST_WORK)
                floors = np.maximum(floors, sums.floors)
        return floors


def growing_sums(core: Core, sampler: Sampler) -> Iterator[StateSums]:
    """Ever more islands within the budget, begun anew and larger if their weights are uneven."""
    sums, size = None, min(1 + int(2 * sampler.variance), sampler.largest)
    while 3 * size * (count := sums.islands // 2 if sums else 2 * _ISLANDS) < sampler.budget:
        more = StateSums.run(core, sampler, count, size)
        yield (sums := sums.merged(more) if sums else more)
        if sums.ess < sums.islands / 8 and size < sampler.largest:
            sums, size = None, min(4 * size, sampler.largest)


def scattered(core: Core, rng: np.random.Generator, seed: int, alike: bool) -> Ints | None:
    """A random valid configuration with the state `seed` if it can. None if the search gives up.

    If `alike` is set, the other variables lean to the state of the same number.
    """
    check_time()
    variable = owners(core.flat.state_start)
    number = np.arange(len(variable)) - core.first_state[variable]
    preference, turn = rng.random(len(variable)), rng.random(len(core.free))
    preference += alike * (number == number[seed])
    preference[seed], turn[variable[seed]] = np.inf, -1
    return core.round(preference, order=np.argsort(turn))


def modes(core: Core, rng: np.random.Generator, work: float) -> Iterator[tuple[float, Floats]]:
    """Optima of mean field with their bounds, each grown from a state that the others neglect."""
    seen = np.where(core.alive, 0.0, np.inf)
    for attempt in range(int(min(work / (_MODE_COST * (core.size + len(seen))), _MODES))):
        seed = int(np.argmin(seen + rng.random(len(seen)) / 10))
        if (states := scattered(core, rng, seed, alike=attempt % 2 == 1)) is None:
            return
        beliefs = point_mass(core, states)
        if beliefs[seed]:  # It is held at first, or a larger basin would swallow its mode.
            mean_field(core.replaced(unary=_held(core, seed)), beliefs, _MODE_SWEEPS // 2)
        yield mean_field(core, beliefs, _MODE_SWEEPS), beliefs
        seen = np.maximum(seen, beliefs)
        seen[seed] += 1


def _held(core: Core, state: int) -> Floats:
    """The log-tables of the variables, with the other states of this state's variable dead."""
    variable = owners(core.flat.state_start)
    is_rival = (variable == variable[state]) & (np.arange(len(variable)) != state)
    return np.where(is_rival, -np.inf, core.flat.unary)


def _mean_field_floors(core: Core, rng: np.random.Generator, work: float) -> Floats:
    """At an optimum q with the bound L, clamping x_i = s leaves the bound L + log q_i(s)."""
    floors, roots = np.full(len(core.alive) + 1, -np.inf), list[Floats]()
    for bound, beliefs in sorted(modes(core, rng, work), key=lambda mode: -mode[0]):
        root = np.sqrt(beliefs)
        is_new = all(core.sum_by_variable(root * other).prod() < _APART for other in roots)
        roots += [root] * is_new
        with np.errstate(divide="ignore"):
            own = bound + np.log(np.append(beliefs, 1))
        floors = np.logaddexp(floors, own) if is_new else np.maximum(floors, own)
    return floors


def _trial(core: Core, sampler: Sampler, work: float) -> StateSums:
    size = np.clip(work / (_ISLANDS * sampler.proposal.cost), 1, sampler.largest)
    return StateSums.run(core, sampler, _ISLANDS, int(size))


def _reaches(core: Core, sampler: Sampler, trial: StateSums, floors: Floats, share: float) -> bool:
    """Whether no floor is out of reach by over a `share` of Z. Islands are added while in doubt."""
    for sums in chain([trial], growing_sums(core, sampler)):
        scale = max(sums.log_z, floors.max(), -1e300)
        deficit = (np.exp(floors - scale) - np.exp(sums.limits(_SURE) - scale)).max()
        if deficit <= share or deficit * sums.ess > 3 * _SIGHTINGS:
            return bool(deficit <= share)
    return False
