"""Choose a proposal by trial, and run its islands on all cores within a budget."""

import math
from collections.abc import Callable, Iterable
from numbers import Real
from typing import NamedTuple, TypeVar

import numpy as np

from betheopt.foundations.arrays import Floats, Ints, Seed, as_generator
from betheopt.foundations.clock import check_time
from betheopt.foundations.errors import ModelError, TooLargeError
from betheopt.foundations.kernels import in_threads
from betheopt.foundations.progress import progress

Digest = TypeVar("Digest")

# Even weights do not rule out a configuration that no particle met, so no error bar assumes less
# than this relative variance per particle.
LEAST_VARIANCE = 0.05
# Work is counted in the units of `Proposal.cost`, so that no result depends on the machine.
_ISLAND_WORK = 3e9  # An island cannot be interrupted.
_ISLAND_BYTES = 3e8
_ISLAND_SIZE = 2**17
_CHUNK_WORK = 2e6, 2e8  # enough to be worth a thread, and little enough for Ctrl-C
_TRIAL_SIZE = 12, 64
_TRIAL_WORK = 2e7, 2e8  # for many small islands, and for one large one
_PATIENCE = 4  # Trials end when the job would take less than so many times their work.


class Islands(NamedTuple):
    """The outcome of some independent runs of sequential Monte Carlo, with one row for each.

    Attributes:
        log_z: The logarithm of an unbiased estimate for each independent part; -inf if every
            particle died.
        samples: One particle, picked by weight and stored as the model's `Samples` store it.
        variance: The weights' relative variance, added up over the resamplings and the end.
    """

    log_z: Floats
    samples: Ints
    variance: Floats


def filled_islands(
    fill: Callable[..., None], parts: int, edges: int, seeds: Ints, size: int, record: bool
) -> Islands:
    """The islands that a kernel fills in, with a mark for each edge of each sample."""
    marks = np.zeros((len(seeds), edges * record), dtype=bool)
    islands = Islands(np.empty((len(seeds), parts)), marks, np.zeros(len(seeds)))
    fill(seeds, size, *islands)
    return islands


class Proposal(NamedTuple):
    """A way to run islands on one model.

    Attributes:
        run: `run(seeds, size, record)` runs an island of `size` particles for each seed, and may
            leave out the samples unless `record` is set. Threads call it at once.
        cost: Roughly the nanoseconds that one particle takes, from a formula and not a clock.
        memory: The bytes that one particle needs.
        log_scale: Z is exp(`log_scale`) times the product of the parts' mean estimates.
        parts: The number of independent parts.
        lanes: The fewest particles that a call of `run` needs to reach that cost.
        is_exact: Whether every particle is known to have the same weight.
    """

    run: Callable[[Ints, int, bool], Islands]
    cost: float
    memory: int
    log_scale: float = 0.0
    parts: int = 1
    lanes: int = 1
    is_exact: bool = False


class Job(NamedTuple):
    """Work that needs `scale` x (their relative variance + `floor`) particles, and `fewest`.

    Unless the user sets `max_particles`, it may take `budget`.
    """

    scale: float = 1e4
    floor: float = LEAST_VARIANCE
    fewest: int = 1000
    budget: float = 1e11

    @classmethod
    def estimating(cls, rtol: float) -> "Job":
        return cls(rtol**-2)

    @classmethod
    def drawing(cls, size: int) -> "Job":
        return cls(2 * size, 0.5, size + 100)


class Sampler:
    """The best of some proposals, which are tried one at a time for as long as that may pay.

    Args:
        proposals: The most promising first. Those that are not reached are not built.
        rng, max_particles: As `estimate` and `sample` take them.
        job: What the sampler is for.
        setup: Roughly the nanoseconds that building one more proposal takes.

    Attributes:
        variance: A first guess at the relative variance that one particle contributes.
        is_measured: Whether the trial had enough particles for that guess to be a fair one.
        budget: The most particles for one run.
        largest: The most particles on one island.

    Raises:
        TooLargeError: If no proposal can run even the fewest particles within the default budget.
    """

    def __init__(
        self,
        proposals: Iterable[Proposal],
        rng: Seed,
        max_particles: float | None,
        job: Job = Job(),  # noqa: B008
        setup: float = 0.0,
    ) -> None:
        self.rng, trials, spent = generator(rng, max_particles), [], 0.0
        for proposal in proposals:
            check_time()
            fewest = max(job.fewest, 4 * proposal.lanes)
            if max_particles is None and fewest * proposal.cost > job.budget:
                break
            trials.append(_trial(proposal, job, self.rng))
            spent += setup + trials[-1].spent
            best = min(trials, key=lambda trial: trial.work)
            enough = min(best.work if best.is_measured else math.inf, job.budget / 4)
            if proposal.is_exact or _PATIENCE * spent > enough:
                break
        if not trials:
            raise TooLargeError(
                "the job is too large for the default budget; "
                "set max_particles, draw fewer samples at a time, or use bo.bounds for Z and "
                "bo.true_marginals for the marginals"
            )
        self.proposal, self.variance, self.is_measured = best[:3]
        self.budget = int(max_particles or job.budget / self.proposal.cost)
        self.largest = _largest_island(self.proposal)

    def run(
        self, count: int, size: int, digest: Callable[[Islands], Digest], record: bool = False
    ) -> list[Digest]:
        """Run `count` new islands of `size` particles, and digest them chunk by chunk."""
        return _run(self.proposal, self.rng.integers(2**63, size=count), size, digest, record)


class _Rehearsal(NamedTuple):
    """What a short run says of a proposal: the `work` that the job would take, and its own."""

    proposal: Proposal
    variance: float
    is_measured: bool
    work: float
    spent: float


def _trial(proposal: Proposal, job: Job, rng: np.random.Generator) -> _Rehearsal:
    cost, lanes = proposal.cost, proposal.lanes
    if proposal.is_exact:
        return _Rehearsal(proposal, 0.0, True, job.scale * job.floor * cost, 0.0)
    size = min(_TRIAL_WORK[1] / cost, job.fewest / 4)  # A small job gets a small trial.
    size = int(np.clip(size, max(_TRIAL_SIZE[0], lanes / 2), _TRIAL_SIZE[1]))
    size = min(size, _largest_island(proposal))
    count = int(np.clip(min(_TRIAL_WORK[0] / (size * cost), job.fewest / 100), 1, 8))
    seeds = rng.integers(2**63, size=count)
    variances = _run(proposal, seeds, size, lambda islands: islands.variance, False)
    variance = max(float(np.concatenate(variances).mean()), 0.0)
    work = job.scale * (variance + job.floor) * cost
    return _Rehearsal(proposal, variance, 4 * variance < size, work, len(seeds) * size * cost)


def _run(
    proposal: Proposal, seeds: Ints, size: int, digest: Callable[[Islands], Digest], record: bool
) -> list[Digest]:
    work, group = size * proposal.cost, max(proposal.lanes // size, 1)
    chunk = math.ceil(np.clip(len(seeds) * work / 16, *_CHUNK_WORK) / work / group) * group
    with progress("sampling", "particles", len(seeds) * size) as advance:

        def run_chunk(own: Ints) -> Digest:
            check_time()
            islands = proposal.run(own, size, record)
            advance(len(own) * size)
            return digest(islands)

        return in_threads(run_chunk, np.split(seeds, range(chunk, len(seeds), chunk)))


def generator(rng: Seed, max_particles: float | None, rtol: float = 0.5) -> np.random.Generator:
    """The random generator, after checking the options of `estimate` or `sample`."""
    if not (isinstance(rtol, Real) and 0 < rtol < 1):
        raise ModelError(f"rtol must lie between 0 and 1, not {rtol!r}")
    given = max_particles is not None
    if given and not (isinstance(max_particles, Real) and 1 <= float(max_particles) < math.inf):
        raise ModelError(f"max_particles must be a positive number, not {max_particles!r}")
    return as_generator(rng)


def _largest_island(proposal: Proposal) -> int:
    sizes = _ISLAND_WORK / proposal.cost, _ISLAND_BYTES / proposal.memory, _ISLAND_SIZE
    return max(int(min(sizes)), 1)
