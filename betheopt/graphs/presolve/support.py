"""Which states are possible: arc consistency, and a search for a valid configuration."""

import numpy as np

from betheopt.foundations.arrays import Floats, Ints, Mask
from betheopt.foundations.clock import seconds_left
from betheopt.foundations.kernels import kernel
from betheopt.graphs.model.flat import Flat, enqueue

_ALIVE = 2**62  # the `death` of a state that is still possible
_FIRST_WORK = 20_000  # table entries read before the first restart
_ENTRY_COST = 60.0  # nominal nanoseconds for each entry of the last restart, with all earlier ones
_VISIT = 10  # what a visit to a factor costs, beside its entries


class Infeasible(Exception):
    """Z = 0. The message says why."""


def live_states(flat: Flat) -> Mask:
    """The states that every neighbouring factor supports, with other live states."""
    alive = flat.unary > -np.inf
    if flat.log_tables.min(initial=0) > -np.inf:
        return alive
    death = np.where(alive, _ALIVE, 0)
    factors = len(flat.schedule)
    _revise(flat, death, 0, flat.schedule.copy(), factors, np.ones(factors, dtype=bool))
    return death == _ALIVE


def valid_configuration(
    flat: Flat, preference: Floats, order: Ints | None = None, budget: float = 2e9
) -> Ints | None:
    """A configuration of positive weight, leaning to preferred states. None if undecided.

    This is backtracking that maintains arc consistency, which `flat` must have to begin with.
    It takes the variables in `order`, and restarts with those that failed most often first,
    for about `budget` nominal nanoseconds.

    Raises:
        Infeasible: If the search proves that there is none.
    """
    variables = len(flat.variable_part)
    failures = np.zeros(variables, dtype=np.int64)
    order, patience = (
        np.arange(variables) if order is None else order,
        _FIRST_WORK + 8 * len(flat.leg_variable),
    )
    while True:
        death = np.where(flat.unary > -np.inf, _ALIVE, 0)
        ranked = order[np.argsort(-failures[order], kind="stable")]
        depth = _backtrack(flat, death, ranked, preference, failures, patience)
        if depth == variables:
            return np.flatnonzero(death == _ALIVE) - flat.state_start[:-1]
        if depth < 0:
            raise Infeasible("An exhaustive search finds no configuration of positive weight.")
        if patience * _ENTRY_COST > budget or seconds_left() <= 0:
            return None
        patience *= 2


@kernel
def _backtrack(
    flat: Flat, death: Ints, order: Ints, preference: Floats, failures: Ints, patience: int
) -> int:
    """The number of variables assigned, or -1 if no assignment exists.

    `death` holds the depth at which each state was ruled out, so that it can be undone. The
    search stops when the work since its first failure passes `patience`.
    """
    stack, queued = flat.schedule.copy(), np.zeros(len(flat.schedule), dtype=np.bool_)
    chosen = order.copy()
    depth, refuting, has_failed = 0, False, False
    while 0 <= depth < len(order) and not (refuting and patience < 0):
        variable = order[depth]
        first, last = flat.state_start[variable], flat.state_start[variable + 1]
        if refuting:
            for state in range(len(death)):
                if death[state] > depth:
                    death[state] = _ALIVE
            death[chosen[depth]], patience = depth, patience - len(death) // _VISIT
        best = -1
        for state in range(first, last):
            if death[state] == _ALIVE and (best < 0 or preference[state] > preference[best]):
                best = state
        if best < 0:
            depth -= 1
            continue
        chosen[depth] = best
        for state in range(first, last):
            if death[state] == _ALIVE and state != best:
                death[state] = depth + 1
        pending = enqueue(flat, variable, stack, np.int64(0), queued)
        refuting, work = _revise(flat, death, depth + 1, stack, pending, queued)
        failures[variable] += refuting
        has_failed |= refuting
        patience -= work * has_failed
        depth += not refuting
    return depth


@kernel
def _revise(
    flat: Flat, death: Ints, depth: int, stack: Ints, pending: int, queued: Mask
) -> tuple[bool, int]:
    """Rule out unsupported states until none is left. Says if a variable lost all, and the work."""
    consistent, work = True, 0
    while pending:
        pending -= 1
        factor = stack[pending]
        first, last = flat.leg_start[factor], flat.leg_start[factor + 1]
        if consistent:
            supported = _supported(flat, death, factor)
            consistent, work = supported[-1], work + _VISIT + flat.table_size[factor]
            for leg in range(first, last):
                variable, slot = flat.leg_variable[leg], flat.message_start[leg]
                for state in range(flat.state_start[variable], flat.state_start[variable + 1]):
                    if death[state] == _ALIVE and not supported[slot - flat.message_start[first]]:
                        death[state] = depth
                        pending = enqueue(flat, variable, stack, pending, queued)
                    slot += 1
        queued[factor] = False
    return not consistent, work


@kernel
def _supported(flat: Flat, death: Ints, factor: int) -> Mask:
    """For each state of each leg, whether a live entry has it; and last, whether any is live."""
    first, last = flat.leg_start[factor], flat.leg_start[factor + 1]
    base = flat.message_start[first]
    supported = np.zeros(flat.message_start[last] - base + 1, dtype=np.bool_)
    for entry in range(flat.table_size[factor]):
        live = flat.log_tables[flat.table_start[factor] + entry] > -np.inf
        for marking in (False, True):
            rest, leg = entry, last - 1
            while live and leg >= first:
                rest, state = divmod(rest, flat.message_start[leg + 1] - flat.message_start[leg])
                live = death[flat.state_start[flat.leg_variable[leg]] + state] == _ALIVE
                supported[flat.message_start[leg] - base + state] |= marking
                leg -= 1
        supported[-1] |= live
    return supported
