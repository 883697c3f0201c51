"""Newton's method on the conditions for a stationary point, written as m = response(m)."""

import numpy as np
import scipy.sparse as sp

from betheopt.foundations.arrays import Floats, Mask
from betheopt.foundations.clock import seconds_left
from betheopt.foundations.sparse import selection
from betheopt.graphs.messages.beliefs import BeliefPoint, at_messages
from betheopt.graphs.messages.propagation import MESSAGE_RESOLUTION
from betheopt.graphs.messages.updates import log_beliefs, respond
from betheopt.graphs.model.flat import TableEntries, live_entries
from betheopt.graphs.presolve.core import Core

_MAX_ENTRIES = 1_000_000
_MAX_UNKNOWNS = 200_000
_STEPS = 40
_RIDGE = 1e-13  # Zeros can make a whole segment stationary, and the Jacobian singular.


def polish(core: Core, point: BeliefPoint, parts: Mask, tol: float) -> tuple[BeliefPoint, Mask]:
    """The point with nearby stationary points in `parts`, and the parts where one was found.

    A stationary point counts only if it is no worse, since Newton's method also finds saddles.
    """
    if core.size > _MAX_ENTRIES:
        return point, np.zeros_like(parts)
    flat, goal = core.flat, max(1e-4 * tol, MESSAGE_RESOLUTION)
    slots = core.by_message(parts[core.factor_part][flat.leg_factor])
    slots &= core.alive[core.message_state]
    if not 0 < slots.sum() <= _MAX_UNKNOWNS:
        return point, np.zeros_like(parts)
    entries = live_entries(flat)
    messages = point.messages(core)
    # On a cycle this is policy iteration, whose long steps converge from anywhere.
    reach, patience = (-core.floor, _STEPS) if (core.cycles[parts] <= 1).all() else (3.0, 4)
    least, setbacks = np.inf, 0
    for _ in range(_STEPS):
        if seconds_left() <= 0:
            break
        step, error = _step(core, entries, messages, slots)
        setbacks += error > 0.9 * least
        least = min(least, error)
        if error < goal or setbacks > patience or not np.isfinite(step).all():
            break
        messages[slots] += np.clip(step, -reach, reach)
    found = at_messages(core, messages)
    slack = np.maximum(1, np.abs(point.values)) * (1e-10 + 100 * point.violation)
    better = parts & (found.residual <= tol) & (found.values >= point.values - slack)
    return point.merged(core, found, better), better


def _step(core: Core, entries: TableEntries, messages: Floats, slots: Mask) -> tuple[Floats, float]:
    """Newton's step in `slots`, and the error that it corrects."""
    flat, states = core.flat, core.message_state
    logs = core.normalised(log_beliefs(flat, messages))
    cavities = logs[states] - messages
    response = respond(flat, cavities)

    # A message matters only up to a constant, so each is measured from its likeliest state.
    likeliest = core.by_message(flat.message_start[:-1] + core.argmax(logs)[flat.leg_variable])
    identity = sp.eye_array(len(states), format="csr")
    relative = (identity - selection(likeliest, len(states)))[slots]
    error = relative @ (response - messages)
    size = float(np.abs(np.where(error > 0, error, error * np.exp(logs[states][slots]))).max())

    # The derivative of a response in another leg's cavity is a conditional probability.
    incidence = entries.incidence
    joint = np.repeat(entries.log_weights + incidence @ cavities, np.diff(incidence.indptr))
    conditional = incidence.copy()
    conditional.data = np.exp(np.minimum(joint - (response + cavities)[incidence.indices], 0))
    derivative = (relative @ (conditional.T @ incidence - identity))[:, slots]
    derivative.data[np.abs(derivative.data) < 1e-15] = 0
    derivative.eliminate_zeros()
    of_states = selection(states[slots], len(logs))
    system = sp.block_array(
        [
            [(1 + _RIDGE) * sp.eye_array(len(error)) + derivative, -derivative @ of_states],
            [-of_states.T, sp.eye_array(len(logs))],
        ],
        format="csc",
    )
    try:
        factors = sp.linalg.splu(system, permc_spec="MMD_AT_PLUS_A", diag_pivot_thresh=0.01)
    except RuntimeError:  # exactly singular
        return np.full_like(error, np.inf), size
    return factors.solve(np.concatenate([error, np.zeros(len(logs))]))[: len(error)], size
