"""The warm start under linear constraints: sweeps that also seek the constraints' multipliers.

Between sweeps, the multipliers move towards those at which the beliefs would obey the constraints
if the messages stayed as they are. Where both come to rest, the beliefs are a stationary point of
the constrained problem, and the cone programs have little left to do.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from betheopt.conic.linear import MET, LinearConstraints
from betheopt.foundations.arrays import Floats, owners
from betheopt.foundations.clock import seconds_left
from betheopt.foundations.progress import progress
from betheopt.foundations.settings import Settings
from betheopt.foundations.sparse import selection
from betheopt.graphs.messages.beliefs import BeliefPoint, at_messages
from betheopt.graphs.messages.propagation import propagate
from betheopt.graphs.messages.result import JudgedPoint
from betheopt.graphs.messages.updates import log_beliefs
from betheopt.graphs.programs.ascent import SolvedProgram, by_working_sets
from betheopt.graphs.programs.side_constraints import SideConstraints

_DAMPINGS = (0.0, 0.8)  # Strong couplings carry a change across the model in one plain sweep.
_ROUNDS = 5_000
_PATIENCE = 150  # rounds in which the error must halve
_LEAST_RATE = 1e-3


def priced(
    side: SideConstraints, linear: LinearConstraints, start: BeliefPoint, tol: float
) -> JudgedPoint | None:
    """A fixed point of the Lagrangian's model, or None if the sweeps crawl.

    Raises:
        Infeasible: If the multipliers prove that no beliefs meet the constraints.
    """
    goal, messages = max(min(tol, MET) / 100, 1e-12), start.messages(side.core)
    return next(filter(None, (_swept(side, linear, messages, goal, d) for d in _DAMPINGS)), None)


def by_multipliers(
    linear: LinearConstraints, start: JudgedPoint, settings: Settings
) -> Iterator[SolvedProgram]:
    """The programs on working sets of a `priced` model.

    They hold the constraints through their multipliers, as they hold the other factors through
    their messages. So the verdict on the whole model must check the constraints too.
    """
    core, point, *_, multipliers = start
    programs = by_working_sets(core, point, True, replace(settings, constraints=None))
    for problem, verdict, outcome in programs:
        if outcome and linear.errors(np.exp(outcome.point.log_beliefs), multipliers).max() <= MET:
            yield SolvedProgram(problem, verdict, outcome._replace(multipliers=multipliers))
        else:
            yield SolvedProgram(problem, verdict, None)


def _swept(
    side: SideConstraints, linear: LinearConstraints, messages: Floats, goal: float, damping: float
) -> JudgedPoint | None:
    core = tilted = side.core
    to_variables = selection(owners(core.flat.state_start), len(core.degrees))
    multipliers, previous, step = np.zeros(len(linear.b)), np.zeros(len(core.alive)), None
    sizes = abs(linear.A).sum(axis=1) + np.abs(linear.b)
    least, deadline = math.inf, _PATIENCE

    def excess(tilt: Floats) -> float:
        return core.log_sum_exp(logs - tilt).sum()

    with progress("sum-product", "sweeps") as advance:
        for done in range(_ROUNDS):
            beliefs = np.exp(logs := core.normalised(log_beliefs(tilted.flat, messages)))
            error = max(linear.errors(beliefs, multipliers).max(), np.abs(beliefs - previous).max())
            if error <= goal:
                return JudgedPoint(tilted, at_messages(tilted, messages), multipliers=multipliers)
            gains = np.where(core.alive, -multipliers @ linear.A, -np.inf)
            most = multipliers @ linear.b + core.max_by_variable(gains).sum()
            if most < -MET * np.abs(multipliers) @ sizes:  # This sum of rows fails at any beliefs.
                raise side.refutation(multipliers)
            if error < least / 2:
                least, deadline = error, done + _PATIENCE
            if done > deadline or (step and step.rate < _LEAST_RATE) or seconds_left() <= 0:
                break
            moved = linear.moved(multipliers, step, beliefs, beliefs, excess, to_variables)
            (multipliers, step), previous = moved, beliefs
            tilted = core.replaced(
                unary=core.flat.unary - multipliers @ linear.A,
                constant=core.flat.constant + multipliers @ linear.b,
            )
            messages = propagate(tilted, messages, goal, 2, damping).messages
            advance(2)
    return None
