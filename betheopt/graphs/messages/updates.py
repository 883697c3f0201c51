"""Kernels of the sum-product algorithm.

A factor's log-message to a variable is m(x_i) = log Σ f_a(x_a) Π_{j≠i} exp n_j(x_j), where the
cavity n_j is variable j's log-belief less the factor's message to it. A dead state has the
cavity -inf and the message 0, so that no difference is NaN.
"""

import numpy as np

from betheopt.foundations import simd
from betheopt.foundations.arrays import Floats, Mask
from betheopt.foundations.kernels import leaf_kernel, vector_leaf_kernel
from betheopt.graphs.messages.pairs import exp_below_peak, multiply
from betheopt.graphs.model.flat import Flat

_UNDERFLOW = 1e-280
_NEGLIGIBLE = -36.0  # a log-belief below rounding


def workspace(flat: Flat) -> Floats:
    """Four rows, each long enough for any one factor's table or messages."""
    widths = np.diff(flat.message_start[flat.leg_start])
    return np.empty((4, max(flat.table_size.max(initial=0), widths.max(initial=0))))


def log_beliefs(flat: Flat, messages: Floats) -> Floats:
    """Each state's log-belief, not normalised."""
    logs = flat.unary.copy()
    _add_messages(flat, messages, logs)
    return logs


def remainder(flat: Flat, logs: Floats, terms: Floats, dead: float) -> Floats:
    """The log-beliefs less `terms`, and `dead` at dead states: cavities from messages, or back."""
    out = np.empty_like(terms)
    _subtract(flat, logs, terms, dead, out)
    return out


@leaf_kernel
def _add_messages(flat: Flat, messages: Floats, logs: Floats) -> None:
    for leg in range(len(flat.leg_variable)):
        own = messages[flat.message_start[leg] : flat.message_start[leg + 1]]
        belief = logs[flat.state_start[flat.leg_variable[leg]] :]
        counting = flat.counting[flat.leg_factor[leg]]
        for state in range(len(own)):
            belief[state] += counting * own[state]


@leaf_kernel
def _subtract(flat: Flat, logs: Floats, terms: Floats, dead: float, out: Floats) -> None:
    for leg in range(len(flat.leg_variable)):
        low, high = flat.message_start[leg], flat.message_start[leg + 1]
        belief = logs[flat.state_start[flat.leg_variable[leg]] :]
        own, rest = terms[low:high], out[low:high]
        for state in range(len(own)):
            rest[state] = dead if belief[state] == -np.inf else belief[state] - own[state]


def respond(flat: Flat, cavities: Floats) -> Floats:
    """Every factor's log-messages, not normalised, given all cavities."""
    messages = np.empty_like(cavities)
    _respond_all(flat, cavities, messages, workspace(flat))
    return messages


@leaf_kernel
def _respond_all(flat: Flat, cavities: Floats, messages: Floats, work: Floats) -> None:
    for factor in range(len(flat.schedule)):
        base = flat.message_start[flat.leg_start[factor]]
        _respond(flat, factor, cavities[base:], messages[base:], work[0])


@leaf_kernel
def _respond(flat: Flat, factor: int, cavities: Floats, out: Floats, joint: Floats) -> None:
    first, last = flat.leg_start[factor], flat.leg_start[factor + 1]
    base = flat.message_start[first]
    if last - first == 2:
        rows = flat.message_start[first + 1] - base
        table, both = flat.tables[flat.table_start[factor] :], flat.message_start[last] - base
        peak, band = flat.peak[factor], flat.band[factor]
        if _respond_pair(table, peak, band, rows, cavities[:both], out, joint):
            return
    log_joint(flat, factor, cavities, joint)
    inner = size = flat.table_size[factor]
    for leg in range(first, last):
        slot = flat.message_start[leg] - base
        states = flat.message_start[leg + 1] - flat.message_start[leg]
        inner //= states
        for state in range(states):
            peak, total = -np.inf, 0.0
            for block in range(state * inner, size, states * inner):
                for entry in range(block, block + inner):
                    peak = max(peak, joint[entry])
            for block in range(state * inner, size, states * inner):
                for entry in range(block, block + inner):
                    total += simd.exp(joint[entry] - peak) if joint[entry] > -np.inf else 0.0
            out[slot + state] = peak + np.log(total) - cavities[slot + state] if total else 0.0


@vector_leaf_kernel
def _respond_pair(
    table: Floats, peak: float, band: int, rows: int, cavities: Floats, out: Floats, work: Floats
) -> bool:
    """Two matrix-vector products, with no exponential for each entry. False if one underflows."""
    both = len(cavities)
    u, v = work[:rows], work[rows:both]
    row_peak, col_peak = exp_below_peak(cavities[:rows], u), exp_below_peak(cavities[rows:], v)
    multiply(table, band, u, v, out[:rows], out[rows:both], work[both:])
    accurate = True
    for slot in range(both):
        dead = cavities[slot] == -np.inf
        accurate &= dead | (out[slot] > _UNDERFLOW)
        message = simd.log(out[slot]) + peak + (col_peak if slot < rows else row_peak)
        out[slot] = 0.0 if dead else message
    return accurate


@leaf_kernel
def log_joint(flat: Flat, factor: int, cavities: Floats, joint: Floats) -> None:
    """The factor's log-table plus its cavities, which start at `cavities[0]`."""
    inner = size = flat.table_size[factor]
    for entry in range(size):
        joint[entry] = flat.log_tables[flat.table_start[factor] + entry]
    slot = 0
    for leg in range(flat.leg_start[factor], flat.leg_start[factor + 1]):
        states = flat.message_start[leg + 1] - flat.message_start[leg]
        inner //= states
        for state in range(states):
            for block in range(state * inner, size, states * inner):
                for entry in range(block, block + inner):
                    joint[entry] += cavities[slot + state]
        slot += states


@leaf_kernel
def sweep(
    flat: Flat,
    messages: Floats,
    beliefs: Floats,
    active: Mask,
    tol: Floats,
    sweeps: int,
    damping: float,
    floor: float,
    work: Floats,
) -> int:
    """Update each active part's factors in turn, to and fro, which is exact on a tree.

    A part stops being active when no message moves by more than its `tol`, other than downwards
    at a negligible state. Returns the most sweeps that any part took.
    """
    most = 0
    joint, cavities, fresh = work[0], work[1], work[2]
    for part in range(len(active)):
        start, stop = flat.part_start[part], flat.part_start[part + 1]
        done = 0
        while active[part] and done < sweeps:
            moved = 0.0
            for step in range(stop - start):
                factor = flat.schedule[start + step if done % 2 else stop - 1 - step]
                first, last = flat.leg_start[factor], flat.leg_start[factor + 1]
                base = flat.message_start[first]
                for leg in range(first, last):
                    shift = flat.state_start[flat.leg_variable[leg]] - flat.message_start[leg]
                    for slot in range(flat.message_start[leg], flat.message_start[leg + 1]):
                        cavities[slot - base] = beliefs[slot + shift] - messages[slot]
                _respond(flat, factor, cavities, fresh, joint)
                for leg in range(first, last):
                    low, high = flat.message_start[leg], flat.message_start[leg + 1]
                    shift = flat.state_start[flat.leg_variable[leg]] - low
                    best = low
                    for slot in range(low, high):
                        if beliefs[slot + shift] > beliefs[best + shift]:
                            best = slot
                    top, level = beliefs[best + shift], fresh[best - base]
                    drift = messages[best]
                    for slot in range(low, high):
                        if beliefs[slot + shift] == -np.inf:
                            continue
                        target = min(max(fresh[slot - base] - level, floor), -floor)
                        change = target - (messages[slot] - drift)
                        if change > 0 or beliefs[slot + shift] - top > _NEGLIGIBLE:
                            moved = max(moved, abs(change) / (1 + 1e-3 * abs(target)))
                        change = (1 - damping) * change - drift
                        messages[slot] += change
                        beliefs[slot + shift] += flat.counting[factor] * change
            done += 1
            active[part] = moved > tol[part]
        most = max(most, done)
    return most
