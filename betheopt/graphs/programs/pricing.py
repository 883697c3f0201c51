"""The warm start under linear constraints: sweeps that also seek the constraints' multipliers.

Between sweeps, the multipliers move towards those at which the beliefs would obey the constraints
if the messages stayed as they are. Where both come to rest, the beliefs are a stationary point of
the constrained problem, and the cone programs have little left to do.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import scipy.sparse as sp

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
from betheopt.graphs.presolve.core import Core
from betheopt.graphs.presolve.support import Infeasible
from betheopt.graphs.programs.ascent import SolvedProgram, by_working_sets
from betheopt.graphs.programs.side_constraints import UNMET

_DAMPINGS = (0.0, 0.8)  # Strong couplings carry a change across the model in one plain sweep.
_ROUNDS = 5_000
_PATIENCE = 150  # rounds in which the error must halve
_LONGEST_STEP = 30.0  # in a log-belief
_LEAST_RATE = 1e-3
_RIDGE = 1e-12  # Constraints may repeat each other, or concern only variables that are certain.
_MAX_HESSIAN_WORK = 10_000_000


def priced(
    core: Core, linear: LinearConstraints, start: BeliefPoint, tol: float
) -> JudgedPoint | None:
    """A fixed point of the Lagrangian's model, or None if the sweeps crawl or are too costly.

    Raises:
        Infeasible: If the multipliers prove that no beliefs meet the constraints.
    """
    to_variables = selection(owners(core.flat.state_start), len(core.degrees))
    rows_by_variable = np.diff((abs(linear.A) @ to_variables).tocsc().indptr).astype(float)
    if rows_by_variable**2 @ core.cardinalities > _MAX_HESSIAN_WORK + 100 * len(core.alive):
        return None
    goal, messages = max(min(tol, MET) / 100, 1e-12), start.messages(core)
    runs = (_swept(core, linear, to_variables, messages, goal, share) for share in _DAMPINGS)
    return next(filter(None, runs), None)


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
    core: Core,
    linear: LinearConstraints,
    to_variables: sp.csr_array,
    messages: Floats,
    goal: float,
    damping: float,
) -> JudgedPoint | None:
    tilted, previous = core, np.zeros(len(core.alive))
    multipliers = last_step = last_slacks = np.zeros(len(linear.b))
    sizes = abs(linear.A).sum(axis=1) + np.abs(linear.b)
    rate, least, deadline = 1.0, math.inf, _PATIENCE
    with progress("sum-product", "sweeps") as advance:
        for done in range(_ROUNDS):
            logs = core.normalised(log_beliefs(tilted.flat, messages))
            beliefs = np.exp(logs)
            error = max(linear.errors(beliefs, multipliers).max(), np.abs(beliefs - previous).max())
            if error <= goal:
                return JudgedPoint(tilted, at_messages(tilted, messages), multipliers=multipliers)
            gains = np.where(core.alive, -multipliers @ linear.A, -np.inf)
            most = multipliers @ linear.b + core.max_by_variable(gains).sum()
            if most < -MET * np.abs(multipliers) @ sizes:  # This sum of rows fails at any beliefs.
                raise Infeasible(UNMET)
            if error < least / 2:
                least, deadline = error, done + _PATIENCE
            if done > deadline or rate < _LEAST_RATE or seconds_left() <= 0:
                break
            slacks = linear.b - linear.A @ beliefs
            step = _multiplier_step(core, linear, to_variables, logs, multipliers)
            # The messages amplify a step, so a slope along it that has turned shows an overshoot.
            overshot = slacks @ last_step > -(last_slacks @ last_step) / 2
            rate = rate / 2 if overshot else min(rate * 1.05, 1)
            multipliers = multipliers + rate * step
            multipliers = np.where(linear.equal, multipliers, multipliers.clip(0))
            tilted = core.replaced(
                unary=core.flat.unary - multipliers @ linear.A,
                constant=core.flat.constant + multipliers @ linear.b,
            )
            messages = propagate(tilted, messages, goal, 2, damping).messages
            previous, last_step, last_slacks = beliefs, step, slacks
            advance(2)
    return None


def _multiplier_step(
    core: Core,
    linear: LinearConstraints,
    to_variables: sp.csr_array,
    logs: Floats,
    multipliers: Floats,
) -> Floats:
    """A step d that lowers Σ_i log Σ exp(logs - A'd) + b'd, and keeps the multipliers' signs."""
    beliefs, step = np.exp(logs), np.zeros(len(multipliers))
    slacks = linear.b - linear.A @ beliefs
    if not (moving := linear.equal | (multipliers > 0) | (slacks < 0)).any():
        return step
    A = linear.A[moving]
    weighted = A @ sp.diags_array(beliefs)
    means = weighted @ to_variables
    squares = weighted @ A.T
    covariance = squares - means @ means.T + sp.diags_array(_RIDGE * (1 + squares.diagonal()))
    step[moving] = -sp.linalg.spsolve(covariance.tocsc(), slacks[moving])
    # Twice the way to 0, so that even a shortened step soon gets there.
    step = np.where(linear.equal, step, np.maximum(step, -2 * multipliers))
    tilt = step @ linear.A
    tilt -= core.by_state(core.sum_by_variable(beliefs * tilt))
    length = np.abs(core.finite(tilt)).max()
    share = _LONGEST_STEP / max(length, _LONGEST_STEP)
    while (
        share * length > 1 and core.log_sum_exp(logs - share * tilt).sum() > -share * step @ slacks
    ):
        share /= 2
    return share * step
