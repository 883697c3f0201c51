"""Lower and upper bounds on the true log Z of a factor graph."""

import math
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from operator import call
from typing import Any, Literal

import numpy as np

from betheopt.foundations.arrays import Floats, as_count
from betheopt.foundations.clock import checked_seconds
from betheopt.foundations.errors import ConvergenceError, ModelError, TooLargeError
from betheopt.foundations.kernels import in_threads
from betheopt.foundations.result import Bounds
from betheopt.foundations.settings import Settings
from betheopt.graphs.counting.buckets import bucket_tree
from betheopt.graphs.counting.contraction import MAX_TABLE
from betheopt.graphs.counting.elimination import summed_out
from betheopt.graphs.counting.passes import Elimination
from betheopt.graphs.estimates.mini_buckets import ascend, mini_buckets, round_cost, until_settled
from betheopt.graphs.messages.beliefs import BeliefPoint, at_messages, reweighted, upper_bound
from betheopt.graphs.messages.multistart import Multistart
from betheopt.graphs.messages.propagation import propagate
from betheopt.graphs.messages.result import FOREST, bound_theorem
from betheopt.graphs.messages.starts import (
    extreme_states,
    heavy_states,
    leaning_to,
    mean_field,
    point_mass,
)
from betheopt.graphs.messages.updates import log_beliefs
from betheopt.graphs.model.factor_graph import FactorGraph
from betheopt.graphs.presolve.core import Core, presolved
from betheopt.graphs.presolve.support import Infeasible

EXACT_SECONDS = 2.0  # By default, an exact sum that takes this long is worth waiting for.
_QUICK_SECONDS = 0.3
_LOWER_SHARE = 0.3  # of the time
_MEAN_FIELD_COST = 3_000  # nominal nanoseconds for one table entry, from a few starts
_SWEEPS, _SWEEP_WORK = 3_000, 200_000_000  # for Z_B, and the entries for the reweighted messages
_SETTLED = 1e-6  # The error in Z_B is of second order in that of the messages.
_MAX_COLD_ENTRIES, _MAX_STARTED_ENTRIES = 25_000, 250_000  # in the reweighted cone program
EXACT = "variable elimination, which is exact"
REWEIGHTED = "the dual of the tree-reweighted free energy (Wainwright, Jaakkola and Willsky 2005)"
MINI_BUCKETS = "weighted mini-buckets, by Hölder's inequality (Liu and Ihler 2011)"
MEAN_FIELD = "structured mean field, by Gibbs' inequality"

Bound = tuple[float, str]
Upper = Literal["reweighted", "mini-buckets"] | None


def bounds(
    model: FactorGraph,
    upper: Upper = None,
    max_table: int | None = None,
    max_seconds: float | None = None,
) -> Bounds:
    """A bracket on the true log Z that narrows with time, and closes if the model is narrow.

    The upper end comes from weighted mini-buckets. The lower end is structured mean field, or the
    Bethe value if the model is attractive and that is higher.

    See `betheopt.bounds` for the options.
    """
    if upper not in (None, "reweighted", "mini-buckets"):
        raise ModelError(f"upper must be 'reweighted' or 'mini-buckets', not {upper!r}")
    max_table = None if max_table is None else as_count(max_table, "max_table")
    max_seconds = None if max_seconds is None else checked_seconds(max_seconds)
    try:
        (low, low_theorem), (high, high_theorem) = bracket(
            presolved(model), upper, max_table, max_seconds
        )
    except Infeasible as reason:
        low, low_theorem = high, high_theorem = -math.inf, str(reason)
    # Where the two meet, rounding may cross them.
    return Bounds(
        lower=min(low, high), upper=high, lower_theorem=low_theorem, upper_theorem=high_theorem
    )


def bracket(
    core: Core, upper: Upper = None, max_table: int | None = None, max_seconds: float | None = None
) -> tuple[Bound, Bound]:
    """The two ends of `bounds`, each with its theorem.

    Raises:
        Infeasible: If a search proves that Z = 0.
    """
    if upper == "reweighted" and not core.pairwise:
        raise ModelError("the tree-reweighted bound needs a pairwise model; use 'mini-buckets'")
    room = min(max_table or MAX_TABLE, MAX_TABLE)
    if upper is None:
        with suppress(TooLargeError):
            log_z = summed_out(core, max_seconds=max_seconds or EXACT_SECONDS, max_table=room)[0]
            return (end := (log_z, EXACT if core.cycles.any() else FOREST)), end
    budget = 1e9 * (max_seconds or (EXACT_SECONDS if max_table else _QUICK_SECONDS))
    fill = bool(max_table and not max_seconds)
    jobs: list[Callable[[], Any]] = [
        partial(mini_buckets, core, room, (1 - _LOWER_SHARE) * budget, fill)
    ]
    if max_seconds is None and bound_theorem(core):  # Another core finds Z_B, as `spa` would.
        jobs.append(partial(_best_point, core))
    (buckets, value), *point = in_threads(call, jobs)
    low = high = value, EXACT
    if buckets.tree.split.any() and value > -math.inf:
        low, high = lower_end(core, buckets, _LOWER_SHARE * budget, *point), (value, MINI_BUCKETS)
    return low, (_reweighted_bound(core), REWEIGHTED) if upper == "reweighted" else high


def lower_end(
    core: Core, buckets: Elimination, budget: float, point: BeliefPoint | None = None
) -> Bound:
    """The best lower bound found, with the mini-buckets as a guide. Z_B may be known at `point`."""
    found = [(-math.inf, "the search found no configuration of positive weight")]
    beliefs = None
    if theorem := bound_theorem(core):
        point = point or _point_within(core, buckets, budget)
        if point.violation.max(initial=0) <= 1e-9:
            found.append((point.value(core), f"Z_B, as {theorem}"))
            if round_cost(buckets.tree) > budget:
                return found[-1]
            beliefs = np.exp(point.log_beliefs)
    beliefs = buckets.downward()[0] if beliefs is None else beliefs
    tree = bucket_tree(core.flat, buckets.tree.order, buckets.tree.limit, scatter=True)
    starts = _starts(core, buckets, beliefs, max(budget, round_cost(tree)))
    starts = starts[: max(int(budget / (2 * round_cost(tree))), 2)]
    for start in starts:
        rounds = ascend(Elimination(core.flat, tree), start)
        found.append((until_settled(rounds, tree, budget / len(starts)), MEAN_FIELD))
    return max(found, key=lambda bound: bound[0])


def _best_point(core: Core) -> BeliefPoint:
    return Multistart(core, Settings(tol=_SETTLED), _SWEEPS).point


def _point_within(core: Core, buckets: Elimination, budget: float) -> BeliefPoint:
    """The best of many runs of sweeps if there is time, and else one from a heavy configuration."""
    if (sweeps := budget / (core.size + 1)) > _SWEEPS:  # An entry takes about a nanosecond.
        return _best_point(core)
    states = max([buckets.decode(), *extreme_states(core)], key=core.log_weight)
    start = leaning_to(core, states, core.magnitude)[core.message_state]
    return at_messages(core, propagate(core, start, _SETTLED, max(int(sweeps), 20)).messages)


def _starts(core: Core, buckets: Elimination, beliefs: Floats, budget: float) -> list[Floats]:
    """Beliefs that avoid every zero. If there is time, they are local optima, the best first."""
    hurried = _MEAN_FIELD_COST * core.size > budget
    found = [core.round(point_mass(core, buckets.decode()) + beliefs)]
    found += [] if hurried else [heavy_states(core, beliefs)]
    starts = [point_mass(core, states) for states in found if states is not None]
    starts += [] if core.has_zeros else [beliefs]
    return starts if hurried else sorted(starts, key=lambda start: -mean_field(core, start))


def _reweighted_bound(core: Core) -> float:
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
