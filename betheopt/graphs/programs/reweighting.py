"""The tree-reweighted upper bound on log Z, for pairwise models.

Order the variables breadth first, and let each choose its parent at random among its earlier
neighbours. Every choice is a spanning forest, and H(x) <= Σ_i H(x_i | parent of i). The average
of these entropies is concave, so one cone program maximises it, and its dual certifies the bound.
"""

from contextlib import suppress

import numpy as np

from betheopt.foundations.arrays import offsets, ranges
from betheopt.foundations.errors import ConvergenceError
from betheopt.foundations.settings import Settings
from betheopt.graphs.messages.beliefs import upper_bound
from betheopt.graphs.messages.propagation import propagate
from betheopt.graphs.messages.updates import log_beliefs
from betheopt.graphs.presolve.core import Core

_MAX_COLD_ENTRIES = 25_000
_MAX_STARTED_ENTRIES = 250_000
_SWEEP_WORK = 200_000_000  # table entries


def reweighted_bound(core: Core) -> float:
    """The dual bound at the cone program's multipliers, or at reweighted messages if lower.

    The messages start the solver, and stand in for it if the program is too large.
    """
    core = reweighted(core)
    sweeps = int(np.clip(_SWEEP_WORK // (core.size + 1), 20, 500))
    run = propagate(core, np.zeros(core.flat.message_start[-1]), 1e-9, sweeps)
    logs = core.normalised(log_beliefs(core.flat, run.messages))
    cavities = logs[core.message_state] - run.messages
    bound = upper_bound(core, cavities)
    started = bool(run.settled.all())
    if not 0 < core.size <= (_MAX_STARTED_ENTRIES if started else _MAX_COLD_ENTRIES):
        return bound

    from betheopt.graphs.programs.program import TangentProgram  # CVXPY is slow to import.

    program = TangentProgram(core, cavities if started else None)
    with suppress(ConvergenceError):  # Any multipliers give a bound, so the messages will do.
        program.solve(logs, Settings())
        bound = min(bound, upper_bound(core, program.solution(core, logs)[1]))
    return bound


def reweighted(core: Core) -> Core:
    """The model in which a factor counts as the largest chance that one of its children chooses it.

    Each child's factors then weigh at least 1 together, so the weighted conditional entropies
    are at least H(x) whatever their arity (Madiman and Tetali 2010).
    """
    flat = core.flat
    is_child = np.ones(len(flat.leg_variable))
    is_child[flat.parent] = 0
    choices = np.bincount(flat.leg_variable, is_child)[flat.leg_variable]
    counting = np.maximum.reduceat(is_child / np.maximum(choices, 1), flat.leg_start[:-1])
    # Factors that share a table and a counting number still share.
    _, first, kind = np.unique(flat.table_start + 1j * counting, True, True)
    sizes = flat.table_size[first]
    logs = flat.log_tables[ranges(flat.table_start[first], sizes)] / counting[first].repeat(sizes)
    core = core.replaced(log_tables=logs, table_start=offsets(sizes)[kind], counting=counting)
    core.parent = flat.parent
    return core
