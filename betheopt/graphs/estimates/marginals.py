"""`true_marginals` for factor graphs: elimination where that is cheap, and sampling elsewhere."""

from collections.abc import Iterator
from functools import partial
from itertools import chain

import numpy as np

from betheopt.foundations.arrays import Floats, Ints, Seed, as_generator
from betheopt.foundations.clock import check_time, seconds_left
from betheopt.foundations.errors import ConvergenceError, ModelError, TooLargeError
from betheopt.foundations.kernels import in_threads
from betheopt.foundations.montecarlo.marginals import Method, TrueMarginals, check_options
from betheopt.foundations.montecarlo.sampler import Job
from betheopt.foundations.progress import progress
from betheopt.foundations.settings import EXACT_SECONDS
from betheopt.graphs.counting.buckets import bucket_tree
from betheopt.graphs.counting.contraction import NO_WEIGHT
from betheopt.graphs.counting.elimination import summed_out
from betheopt.graphs.estimates.modes import Guide, SamplingTask, growing_sums, modes, scattered
from betheopt.graphs.estimates.particles import Gibbs, state_type
from betheopt.graphs.model.factor_graph import FactorGraph
from betheopt.graphs.presolve.core import Core, presolved
from betheopt.graphs.presolve.support import Infeasible

_CHEAP_SECONDS = 3.0  # as predicted for the exact marginals of one part
_NARROW = 2**10  # Parts whose tables are no larger are eliminated together.
_GROUPS, _CHAINS = 4, 32  # Each group of chains takes one thread.
_FIRST_SWEEPS, _MIXING_SWEEPS = 16, 500  # Chains get at least the second number in which to mix.
_MIXING_WORK, _MOST_WORK = 4e9, 2e11  # nominal nanoseconds in one round
# Chains have forgotten their starts if two rounds' means are less correlated than this, in each
# state and in all together. Chance alone gives one state about 0.09.
_MEMORY, _POOLED_MEMORY = 0.5, 0.2

Estimates = Iterator[tuple[Floats, Floats]]  # ever better marginals, with their standard errors


def true_marginals(
    model: FactorGraph, atol: float = 0.01, rng: Seed = 0, *, method: Method | None = None
) -> TrueMarginals:
    """The true marginals of a factor graph, each with a standard error of at most `atol`.

    See `betheopt.true_marginals` for the options.
    """
    check_options(atol, method)
    task = SamplingTask(Job(atol**-2, 0.25), atol, as_generator(rng))
    marginals, stderr = np.zeros((2, model.cardinalities.sum()))

    def result() -> TrueMarginals:
        return TrueMarginals(
            marginals=model.by_variable(marginals),
            stderr=model.by_variable(stderr),
            max_stderr=float(stderr.max(initial=0)),
            method="chain" if stderr.any() else "exact",
        )

    try:
        runs = [(own, _estimates(part, task, method)) for own, part in _parts(presolved(model))]
        for states, run in runs:  # Each part has a first estimate before any is improved.
            marginals[states], stderr[states] = next(run)
    except Infeasible as reason:
        raise ModelError(f"no configuration has positive weight. {reason}") from None
    try:
        for states, run in runs:
            while stderr[states].max() > atol:
                marginals[states], stderr[states] = next(run)
    except ConvergenceError as error:
        raise ConvergenceError(str(error), result()) from None
    return result()


def _parts(core: Core) -> Iterator[tuple[Ints, Core]]:
    """The states and the model of all narrow parts together, and of each wide one."""
    part, wide = core.flat.variable_part, np.zeros(core.parts, dtype=bool)
    if core.cycles.any() and core.parts > 1:
        tree = bucket_tree(core.flat, core.order.variables, _NARROW)
        wide[part[tree.order[tree.split]]] = True
    each = (np.arange(core.parts) == number for number in np.flatnonzero(wide))
    for parts in chain([] if wide.all() else [~wide], each):
        check_time()
        variables, factors = np.flatnonzero(parts[part]), parts[core.factor_part]
        own = core if parts.all() else core.restricted(variables, factors, core.flat.unary)
        yield core.states_of(variables), own


def _estimates(core: Core, task: SamplingTask, method: Method | None) -> Estimates:
    """Chains are quickest where they mix. Only weighted particles can weigh separate modes.

    Raises:
        ConvergenceError: When there is no better estimate to be had.
    """
    if method != "chain":
        yield from _counted(core, EXACT_SECONDS if method else _CHEAP_SECONDS, insist=bool(method))
    guide, unsettled = Guide.of(core, task), core.alive & core.by_state(core.free)
    if not (guide.is_near and guide.is_quick):
        yield from ((means, errors * unsettled) for means, errors in _by_chains(guide))
        yield from () if method else _counted(core, EXACT_SECONDS)
    fewest = max(0.1 * task.job.scale, 100)  # Fewer islands could miss a mode and look sure.
    for sampler, lower in guide.improved().trusted_samplers():
        for sums in growing_sums(core, sampler):
            (shares, squares), ess = sums.moments[:, :-1], sums.ess
            if ess >= fewest and sums.limits(6)[-1] >= lower:
                variance = squares * (1 - 2 * shares) + shares**2 / ess
                # A state that few islands have, or none, is worth a couple of islands more.
                yield shares, np.sqrt(variance.clip(0) + (2 / ess) ** 2) * unsettled
    raise ConvergenceError(
        f"neither Gibbs chains nor weighted particles can reach atol={task.share:g} within their "
        "budgets; try a larger atol, or bo.solve for the Bethe marginals"
    )


def _counted(core: Core, seconds: float, insist: bool = False) -> Estimates:
    """The exact marginals, or nothing if they would take longer than this."""
    check_time()
    try:
        beliefs = summed_out(core, True, max_seconds=min(seconds, seconds_left()))[1]
    except TooLargeError:
        if insist:
            raise
        return
    if beliefs is None:
        raise Infeasible(NO_WEIGHT)
    yield beliefs, np.zeros_like(beliefs)


def _by_chains(guide: Guide) -> Estimates:
    """Gibbs chains from dispersed starts, in rounds of which each is twice as long as the last.

    A round counts if a chain's means in it owe nothing to its means in the last. Chains that are
    caught in different modes fail that test however little the modes differ.
    """
    core, task, chains = guide.core, guide.task, _GROUPS * _CHAINS
    gibbs = Gibbs(core, guide.buckets.tree, core.flat.log_tables)
    islands = guide.sampler.run(_CHAINS, 4, lambda islands: islands, record=True)
    starts = [row for one in islands for row in one.samples[one.log_z[:, 0] > -np.inf]]
    starts += [core.argmax(beliefs) for _, beliefs in modes(core, task.rng, _MIXING_WORK / 20)]
    while len(starts) < chains:
        seed = task.rng.choice(np.flatnonzero(core.alive))
        if (start := scattered(core, task.rng, seed, alike=len(starts) % 4 == 0)) is None:
            return
        starts.append(start)
    states = np.array(starts, dtype=state_type(core.cardinalities)).reshape(_GROUPS, _CHAINS, -1)
    states, sweeps, before = states.mT.copy(), _FIRST_SWEEPS, None
    with progress("Gibbs chains", "sweeps") as advance:
        while (work := sweeps * chains * gibbs.cost) < _MOST_WORK:
            jobs = zip(states, task.rng.integers(2**63, size=(_GROUPS, 1)), strict=True)
            now = np.hstack(in_threads(partial(gibbs.averages, sweeps), jobs))
            now -= (means := now.mean(axis=1, dtype=float))[:, None]
            if before is not None and _have_forgotten(before, now, task.share):
                variances = np.einsum("ij,ij->i", now, now) / (chains * (chains - 1))
                # Chains may all have missed a rare state, or a rare passage to a likelier one.
                yield means, np.sqrt(variances + (_FIRST_SWEEPS / (sweeps * chains)) ** 2)
            elif work > _MIXING_WORK / 2 and sweeps > _MIXING_SWEEPS:
                return
            advance(sweeps)
            sweeps, before = 2 * sweeps, now


def _have_forgotten(before: Floats, now: Floats, atol: float) -> bool:
    """Whether two rounds' deviations, of states by chains, are unrelated wherever they matter."""
    lasting = (before * now).max(axis=1) / atol**2
    pairs = (before, now), (before, before), (now, now)
    sums = np.array([np.einsum("ij,ij->i", *pair) for pair in pairs])
    # One brief excursion that spans both rounds can correlate a rare state, but only a small one.
    each, pooled = sums[:, lasting > 4], sums[:, lasting > 1 / 4].sum(axis=1)
    tests = (each, _MEMORY), (pooled, _POOLED_MEMORY)
    return all((both <= most * np.sqrt(one * other)).all() for (both, one, other), most in tests)
