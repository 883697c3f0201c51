"""Kernels of the sum-product algorithm.

A factor's log-message to a variable is m(x_i) = log Σ f_a(x_a) Π_{j≠i} exp n_j(x_j), where the
cavity n_j is variable j's log-belief less the factor's message to it. A dead state has the
cavity -inf and the message 0, so that no difference is NaN.

A pair's messages are two products of its table with a vector, and need no exp or log. A sweep may
stay with weights if no variable's tables together span more than a factor of e^MAX_SPREAD.
"""

import numpy as np

from betheopt.foundations import simd
from betheopt.foundations.arrays import Floats, Ints, Mask, offsets
from betheopt.foundations.kernels import inlined, kernel, leaf_kernel, vector_leaf_kernel
from betheopt.graphs.counting.passes import exp_below_peak, total, vector_inlined
from betheopt.graphs.model.flat import Flat

_UNDERFLOW = 1e-280
_NEGLIGIBLE = -36.0  # a log-belief below rounding
MAX_SPREAD = 300.0
MAX_FIELD = MAX_SPREAD + 40  # Past this, a state is below round-off whatever its messages say.


def workspace(flat: Flat) -> Floats:
    """Four rows, each long enough for any one factor's table or messages."""
    widths = np.diff(flat.message_start[flat.leg_start])
    return np.empty((4, max(flat.table_size.max(initial=0), widths.max(initial=0))))


@kernel
def log_beliefs(flat: Flat, messages: Floats) -> Floats:
    """Each state's log-belief, not normalised."""
    logs = flat.unary.copy()
    for leg in range(len(flat.leg_variable)):
        shift = flat.state_start[flat.leg_variable[leg]] - flat.message_start[leg]
        counting = flat.counting[flat.leg_factor[leg]]
        for slot in range(flat.message_start[leg], flat.message_start[leg + 1]):
            logs[np.uint64(slot + shift)] += counting * messages[np.uint64(slot)]
    return logs


def remainder(flat: Flat, logs: Floats, terms: Floats, dead: float) -> Floats:
    """The log-beliefs less `terms`, and `dead` at dead states: cavities from messages, or back."""
    out = np.empty_like(terms)  # Unlike numba, NumPy asks for huge pages.
    _subtract(flat, logs, terms, dead, out)
    return out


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


@inlined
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
            peak, mass = -np.inf, 0.0
            for block in range(state * inner, size, states * inner):
                for entry in range(block, block + inner):
                    peak = max(peak, joint[entry])
            for block in range(state * inner, size, states * inner):
                for entry in range(block, block + inner):
                    mass += simd.exp(joint[entry] - peak) if joint[entry] > -np.inf else 0.0
            out[slot + state] = peak + np.log(mass) - cavities[slot + state] if mass else 0.0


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


@inlined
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


@vector_inlined
def multiply(
    table: Floats, band: int, u: Floats, v: Floats, tv: Floats, tu: Floats, padded: Floats
) -> None:
    """Set tv = T v and tu = T'u. A banded table costs a pass for each diagonal, not each row."""
    rows, cols = len(u), len(v)
    if band < 0:
        for col in range(cols):
            tu[col] = 0.0
        for row in range(rows):
            line, weight, dot = table[row * cols :], u[row], 0.0
            for col in range(cols):
                dot += line[col] * v[col]
                tu[col] += line[col] * weight
            tv[row] = dot
        return
    _convolve(table, 1, cols, band, v, tv, padded)
    _convolve(table, cols, 1, band, u, tu, padded[cols + 2 * band :])


@vector_inlined
def _convolve(
    table: Floats, up: int, down: int, band: int, vector: Floats, out: Floats, padded: Floats
) -> None:
    """Diagonal d of the table is table[d * up] above the main one, and table[d * down] below."""
    size = len(vector)
    corner, middle = table[size - 1], padded[band:]
    level, centre = corner * total(vector), table[0] - corner
    for index in range(band):
        padded[index] = middle[size + index] = 0.0
    for index in range(size):
        middle[index] = vector[index]
        out[index] = level + centre * vector[index]
    for shift in range(1, band + 1):
        above, below = table[shift * up] - corner, table[shift * down] - corner
        later, earlier = padded[band + shift :], padded[band - shift :]
        for index in range(size):
            out[index] += above * later[index] + below * earlier[index]


@vector_leaf_kernel
def to_weights(
    flat: Flat, messages: Floats, least: float, weights: Floats, beliefs: Floats
) -> None:
    """Turn log-messages into weights that sum to 1, and multiply `beliefs` by them.

    The weights are laid out in the order of the schedule, so that a sweep streams through them.
    No factor sends less than `least` times its largest weight, so only a foreign start is raised.
    """
    for factor in flat.schedule:
        for leg in (2 * factor, 2 * factor + 1):
            logs = messages[flat.message_start[leg] : flat.message_start[leg + 1]]
            own, weights = weights[: len(logs)], weights[len(logs) :]
            belief = beliefs[flat.state_start[flat.leg_variable[leg]] :]
            exp_below_peak(logs, own)
            for state in range(len(own)):
                own[state] = max(own[state], least)
                belief[state] *= own[state]
            scale = 1 / total(own)
            for state in range(len(own)):
                own[state] *= scale


@vector_leaf_kernel
def to_logs(flat: Flat, weights: Floats, messages: Floats) -> None:
    """The inverse of `to_weights`."""
    for factor in flat.schedule:
        logs = messages[flat.message_start[2 * factor] : flat.message_start[2 * factor + 2]]
        for slot in range(len(logs)):
            logs[slot] = simd.log(weights[slot])
        weights = weights[len(logs) :]


def pair_rows(flat: Flat) -> Ints:
    """All that `sweep_pairs` reads about each factor, in one row, in the order of the schedule."""
    ends = flat.leg_variable.reshape(-1, 2)[flat.schedule]
    first, sizes = flat.state_start[ends], np.diff(flat.state_start)[ends]
    tables = flat.table_start[flat.schedule], flat.band[flat.schedule]
    return np.column_stack([ends, first, sizes, offsets(sizes.sum(axis=1))[:-1], *tables])


@vector_leaf_kernel
def sweep_pairs(
    pairs: Ints,
    tables: Floats,
    part_start: Ints,
    messages: Floats,
    beliefs: Floats,
    moved_at: Ints,
    active: Mask,
    tol: Floats,
    first: int,
    sweeps: int,
    damping: float,
    work: Floats,
) -> int:
    """`sweep` on weights. It skips a factor whose variables have come to rest.

    `moved_at` holds the last sweep that moved each variable, and the first one now is `first`.
    """
    most = 0
    cavities, fresh, padded = work[0], work[1], work[2]
    for part in range(len(active)):
        start, stop = part_start[part], part_start[part + 1]
        now = first
        while active[part] and now < first + sweeps:
            active[part] = False
            for step in range(stop - start):
                place = start + step if now % 2 else stop - 1 - step
                i, j, state_i, state_j, rows, cols, slot, table, band = pairs[place]
                if max(moved_at[i], moved_at[j]) < now - 1:
                    continue
                b_i, b_j = beliefs[state_i : state_i + rows], beliefs[state_j : state_j + cols]
                m_i, m_j, both = messages[slot:], messages[slot + rows :], rows + cols
                u, v, tv, tu = cavities[:rows], cavities[rows:both], fresh[:rows], fresh[rows:both]
                sum_u, sum_v = _divide(b_i, m_i, u), _divide(b_j, m_j, v)
                multiply(tables[table:], band, u, v, tv, tu, padded)
                if _receive(b_i, m_i, u, sum_u, tv, damping, tol[part]):
                    moved_at[i], active[part] = now, True
                if _receive(b_j, m_j, v, sum_v, tu, damping, tol[part]):
                    moved_at[j], active[part] = now, True
            now += 1
        most = max(most, now - first)
    return most


@vector_inlined
def _divide(belief: Floats, message: Floats, cavity: Floats) -> float:
    """Set the cavity, and return its sum."""
    mass = 0.0
    for state in range(len(belief)):
        cavity[state] = belief[state] / message[state]
        mass += cavity[state]
    return mass


@vector_inlined
def _receive(
    belief: Floats,
    message: Floats,
    cavity: Floats,
    mass: float,
    fresh: Floats,
    damping: float,
    tol: float,
) -> bool:
    """Replace a message, and say whether it has moved."""
    if damping:
        for state in range(len(belief)):
            fresh[state] *= simd.exp(damping * simd.log(message[state] / fresh[state]))
    scale, moves, allowed = 1 / total(fresh), 0, tol * (1 - damping) + 1e-14
    for state in range(len(belief)):
        weight = fresh[state] * scale
        moves += abs(weight - message[state]) > allowed * weight
        message[state], belief[state] = weight, weight * cavity[state] * (1 / mass)
    return moves > 0


@leaf_kernel
def sweep_odds(
    ends: Ints,
    tables: Floats,
    part_start: Ints,
    odds: Floats,
    beliefs: Floats,
    active: Mask,
    tol: Floats,
    sweeps: int,
) -> int:
    """`sweep` for pairs of binary variables, where one number, the odds, is a message.

    `ends`, `tables` and `odds` have one row for each factor, in the order of the schedule.
    """
    most = 0
    for part in range(len(active)):
        start, stop = part_start[part], part_start[part + 1]
        done, allowed = 0, tol[part]
        while active[part] and done < sweeps:
            moved = False
            for step in range(stop - start):
                # Each update waits for its neighbour's, so two halves of the schedule take turns.
                turn = (step >> 1) + (step & 1) * ((stop - start + 1) >> 1)
                edge = np.uint64(start + turn if done % 2 else stop - 1 - turn)
                i, j = np.uint64(ends[edge, 0]), np.uint64(ends[edge, 1])
                old_i, old_j = odds[edge, 0], odds[edge, 1]
                from_i, from_j = beliefs[i] * (1 / old_i), beliefs[j] * (1 / old_j)
                f00, f01 = tables[edge, 0], tables[edge, 1]
                f10, f11 = tables[edge, 2], tables[edge, 3]
                to_i = (f10 + f11 * from_j) / (f00 + f01 * from_j)
                to_j = (f01 + f11 * from_i) / (f00 + f10 * from_i)
                moved |= abs(to_i - old_i) > allowed * old_i
                moved |= abs(to_j - old_j) > allowed * old_j
                odds[edge, 0], odds[edge, 1] = to_i, to_j
                beliefs[i], beliefs[j] = from_i * to_i, from_j * to_j
            done += 1
            active[part] = moved
        most = max(most, done)
    return most
