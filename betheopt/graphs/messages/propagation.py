"""One run of the sum-product algorithm, from given messages."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from betheopt.foundations.arrays import Floats, Mask
from betheopt.foundations.clock import seconds_left
from betheopt.foundations.progress import progress
from betheopt.graphs.messages.updates import (
    MAX_FIELD,
    MAX_SPREAD,
    log_beliefs,
    pair_rows,
    respond,
    sweep,
    sweep_odds,
    sweep_pairs,
    to_logs,
    to_weights,
    workspace,
)
from betheopt.graphs.model.flat import Flat
from betheopt.graphs.presolve.core import Core

_ENTRIES_PER_CALL = 20_000_000  # between returns to Python
MESSAGE_RESOLUTION = 1e-13  # A smaller change in a log-message is round-off.
# One function sweeps and says how often, and the other gives the log-messages.
_Sweeper = tuple[Callable[[int, int], int], Callable[[], Floats]]


class Propagated(NamedTuple):
    messages: Floats
    settled: Mask  # by part
    sweeps: int


def messages_from(core: Core, guess: Floats) -> Floats:
    """The messages that factors send when each variable's cavities are the log-beliefs `guess`."""
    return respond(core.flat, np.where(core.alive, guess, -np.inf)[core.message_state])


def propagate(
    core: Core,
    messages: Floats,
    tol: float,
    sweeps: int,
    damping: float = 0.0,
    active: Mask | None = None,
) -> Propagated:
    """Sweep each active part until its log-messages move by less than `tol`, or time is up."""
    flat = core.flat
    active = np.ones(core.parts, dtype=bool) if active is None else active.copy()
    # The certificate of a convex part is only as accurate as its messages.
    tols = np.maximum(np.where(core.cycles <= 1, tol * 1e-4, tol), MESSAGE_RESOLUTION)
    spread = flat.spread.max(initial=0) * core.degrees.max(initial=0)
    if spread > MAX_SPREAD or not core.pairwise or flat.counting.min(initial=1) < 1:
        advance, result = _in_logs(core, messages, active, tols, damping)
    elif core.binary_pairwise and not damping:
        advance, result = _in_odds(flat, messages, active, tols)
    else:
        advance, result = _in_weights(core, messages, active, tols, damping)

    batch = 2 * max(1, _ENTRIES_PER_CALL // (2 * core.size + 1))
    done = 0
    with progress("sum-product", "sweeps") as report:
        while active.any() and done < sweeps and seconds_left() > 0:
            count = advance(done, min(batch, sweeps - done))
            done += count
            report(count)
    return Propagated(result(), ~active, done)


def _in_logs(core: Core, start: Floats, active: Mask, tols: Floats, damping: float) -> _Sweeper:
    flat, messages, work = core.flat, start.copy(), workspace(core.flat)

    def advance(done: int, count: int) -> int:
        beliefs = log_beliefs(flat, messages)
        return sweep(flat, messages, beliefs, active, tols, count, damping, core.floor, work)

    return advance, lambda: messages


def _in_weights(core: Core, start: Floats, active: Mask, tols: Floats, damping: float) -> _Sweeper:
    flat, weights, work = core.flat, np.empty_like(start), workspace(core.flat)
    beliefs = flat.unary - core.by_state(core.max_by_variable(flat.unary))
    np.exp(np.maximum(beliefs, -MAX_FIELD, out=beliefs), out=beliefs)
    to_weights(flat, start, math.exp(-MAX_SPREAD / core.degrees.max(initial=1)), weights, beliefs)
    moved_at = np.zeros(len(core.degrees), dtype=np.int64)
    graph = pair_rows(flat), flat.tables, flat.part_start

    def advance(done: int, count: int) -> int:
        state = weights, beliefs, moved_at, active
        return sweep_pairs(*graph, *state, tols, done, count, damping, work)

    def messages() -> Floats:
        to_logs(flat, weights, logs := np.empty_like(start))
        return logs

    return advance, messages


def _in_odds(flat: Flat, start: Floats, active: Mask, tols: Floats) -> _Sweeper:
    ends = flat.leg_variable.reshape(-1, 2).take(flat.schedule, axis=0)
    tables = flat.tables.reshape(-1, 4).take(flat.table_start[flat.schedule] // 4, axis=0)
    limit = flat.spread.max(initial=0)  # No factor can send more.
    log_odds = np.clip(start[1::2] - start[::2], -limit, limit)
    fields = np.clip(flat.unary[1::2] - flat.unary[::2], -MAX_FIELD, MAX_FIELD)
    beliefs = np.exp(fields + np.bincount(flat.leg_variable, log_odds, len(fields)))
    odds = np.exp(log_odds).reshape(-1, 2).take(flat.schedule, axis=0)

    def advance(done: int, count: int) -> int:
        return sweep_odds(ends, tables, flat.part_start, odds, beliefs, active, tols, count)

    def messages() -> Floats:
        logs = np.zeros_like(start)
        for side in (0, 1):
            logs[2 * side + 1 :: 4][flat.schedule] = np.log(odds[:, side])
        return logs

    return advance, messages
