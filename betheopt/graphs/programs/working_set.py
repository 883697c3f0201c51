"""Cone programs on the factors that are furthest from stationary, with the rest held.

A held factor enters through its messages, which are the multipliers of its marginal constraints,
so the working set is a small factor graph of its own. The verdict is always on the whole model.
"""

from collections.abc import Iterator

import numpy as np

from betheopt.conic.sequence import Verdict
from betheopt.foundations.arrays import Floats, Ints, Mask, offsets, ranges
from betheopt.foundations.kernels import kernel
from betheopt.foundations.settings import Settings
from betheopt.graphs.messages.beliefs import BeliefPoint, at_messages
from betheopt.graphs.messages.result import judged
from betheopt.graphs.messages.updates import log_beliefs
from betheopt.graphs.model.factor_graph import FactorGraph
from betheopt.graphs.model.flat import Flat, enqueue
from betheopt.graphs.presolve.core import Core
from betheopt.graphs.programs.ascent import STILL, SolvedProgram, ascend_from
from betheopt.graphs.programs.program import MAX_CONES

FIRST_CONES = 5_000  # So few cost hardly more than CVXPY takes over any program.
_GROWTH = 3


def by_working_sets(
    core: Core, point: BeliefPoint, settled: bool, settings: Settings
) -> Iterator[SolvedProgram]:
    """The programs on ever larger sets, until one is most of the model or is not solved."""
    sizes, allowed = core.flat.table_size, STILL * settings.tol
    cones = max(FIRST_CONES, _GROWTH * int(sizes[point.errors > allowed].sum()))
    while settings.working_set and cones <= min(core.size / 2, MAX_CONES):
        seeds = np.flatnonzero(point.errors >= min(allowed, point.errors.max()))
        part, states, slots = _restricted(core, point, _around(core.flat, seeds, cones))
        messages, logs = point.messages(core), point.log_beliefs.copy()
        start = at_messages(part, messages[slots], logs[states])
        # With this constant, the history shows values of the whole model.
        part = part.replaced(constant=point.value(core) - start.values.sum())
        for problem, (row, _, is_progress), solved in ascend_from(part, start, settled, settings):
            row = row if core.convex else row._replace(gap=None)
            if solved and solved.converged:
                break
            yield SolvedProgram(problem, Verdict(row, False, is_progress), None)
        else:
            return
        messages[slots], logs[states] = solved.point.messages(part), solved.point.log_beliefs
        before, point = point, at_messages(core, messages, logs)
        outcome = judged(core, point, point.residual.max() <= allowed, settings, [before])
        yield SolvedProgram(problem, Verdict(row, outcome.converged, True), outcome)
        cones, settled = _GROWTH * cones, False


def _restricted(core: Core, point: BeliefPoint, chosen: Mask) -> tuple[Core, Ints, Ints]:
    """The model of the chosen factors, and where its states and its messages are in `core`."""
    flat = core.flat
    legs = np.flatnonzero(chosen[flat.leg_factor])
    slots = ranges(flat.message_start[legs], core.cardinalities[flat.leg_variable[legs]])
    variables = np.unique(flat.leg_variable[legs])
    sizes = core.cardinalities[variables]
    states = ranges(core.first_state[variables], sizes)

    held = point.messages(core)
    held[slots] = 0
    fields: Floats = log_beliefs(flat, held)[states]
    factors, first = [], offsets(sizes)
    for size in np.unique(sizes):
        own = np.flatnonzero(sizes == size)[:, None]
        factors.append((own, fields[first[own] + np.arange(size)]))
    joint = [group for group in core.groups if group.arity > 1]
    for group, start in zip(joint, offsets([len(g.scopes) for g in joint]), strict=False):
        if len(rows := np.flatnonzero(chosen[start : start + len(group.scopes)])):
            scopes, tables = group.take(rows)
            factors.append((np.searchsorted(variables, scopes), tables))
    return Core(FactorGraph(sizes, log_factors=factors)), states, slots


@kernel
def _around(flat: Flat, seeds: Ints, entries: int) -> Mask:
    """The factors nearest to the seeds, breadth first, until they have this many entries."""
    factors = len(flat.schedule)
    queued, chosen = np.zeros(factors, dtype=np.bool_), np.zeros(factors, dtype=np.bool_)
    reached = np.zeros(len(flat.variable_part), dtype=np.bool_)
    queue, tail = np.empty(factors, dtype=np.int64), 0
    for seed in seeds:
        queued[seed], queue[tail] = True, seed
        tail += 1
    for head in range(factors):
        if head == tail or entries <= 0:
            break
        factor = queue[head]
        chosen[factor] = True
        entries -= flat.table_size[factor]
        for leg in range(flat.leg_start[factor], flat.leg_start[factor + 1]):
            variable = flat.leg_variable[leg]
            if not reached[variable]:
                reached[variable] = True
                tail = enqueue(flat, variable, queue, tail, queued)
    return chosen
