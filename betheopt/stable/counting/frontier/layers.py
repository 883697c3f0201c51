"""The frontier recursion's inner loops: tracing layers of states, and summing over their arcs.

A state packs one digit for each open node into an integer, with the node that closes next in the
lowest bits. Every move then keeps the states in order, so a layer is a merge of two sorted lists.
"""

import math

import numpy as np

from betheopt.foundations.arrays import Floats, Ints
from betheopt.foundations.kernels import inline_kernel, kernel
from betheopt.foundations.residues import multiply_add

KEY_BITS = 62

# What a step does to one of its two nodes, the one in the lower bits first.
SLOT = np.dtype(
    [(name, np.int64) for name in ("shift", "width", "opened", "least", "most", "jumps")]
)
# A step decides an edge, or else closes a node and weighs its final digit.
STEP = np.dtype([(name, np.int64) for name in ("label", "closes", "dropped")])

_RADIX = 2.0**256
_LOG_RADIX = math.log(_RADIX)


@kernel
def trace_onto(
    steps: Ints, slots: Ints, jumps: Ints, step: int, keys: Ints, last: int, arcs: Ints
) -> tuple[int, int, int, int]:
    """Take the steps from the states `keys[:last]` that fit in the tails, heads and labels `arcs`.

    New states are appended. Returns the next step, the last layer's range, and the arcs used.
    """
    moves = np.empty((4, arcs.shape[1] // 2 + 2), np.int64)
    first = count = 0
    while step < len(steps) and count + 2 * (last - first) < arcs.shape[1]:
        label, dropped = steps[step]["label"], steps[step]["dropped"]
        low, high = slots[step, 0], slots[step, 1]
        leaving = taking = 0
        for state in range(first, last):
            key = _widened(_widened(keys[state], low), high)
            low_leaves, low_gain = _options(key, low, jumps)
            high_leaves, high_gain = _options(key, high, jumps)
            moves[0, leaving], moves[1, leaving] = key >> dropped, state
            leaving += low_leaves & high_leaves
            key += (low_gain << low["shift"]) + (high_gain << high["shift"])
            moves[2, taking], moves[3, taking] = key >> dropped, state
            taking += (low_gain >= 0) & (high_gain >= 0)
        moves[0, leaving] = moves[2, taking] = 1 << KEY_BITS
        final_digit = (1 << dropped) - 1 if steps[step]["closes"] else 0
        first, previous, left, taken = last, -1, 0, 0
        for arc in range(count, count + leaving + taking):
            takes = moves[2, taken] < moves[0, left]
            key = min(moves[0, left], moves[2, taken])
            tail = moves[3, taken] if takes else moves[1, left]
            left, taken = left + 1 - takes, taken + takes
            last += key != previous
            keys[last - 1] = previous = key
            arcs[0, arc], arcs[1, arc] = tail, last - 1
            arcs[2, arc] = label + takes + (keys[tail] & final_digit)
        count += leaving + taking
        step += 1
    return step, first, last, count


@inline_kernel
def _widened(key: int, slot: np.void) -> int:
    """The key with a new digit of 0, if the slot's node has just opened."""
    shift = slot["shift"]
    return (key >> shift << (shift + slot["opened"])) | (key & ((1 << shift) - 1))


@inline_kernel
def _options(key: int, slot: np.void, jumps: Ints) -> tuple[bool, int]:
    """Whether a node can leave the edge, and its digit's gain on taking it: negative if barred."""
    digit = (key >> slot["shift"]) & ((1 << slot["width"]) - 1)
    if slot["jumps"] < 0:
        return digit >= slot["least"], 1 if digit < slot["most"] else -1
    gain = jumps[slot["jumps"] + digit] - digit
    return gain != 0, gain


@kernel
def wide(logs: Floats) -> Floats:
    """e^logs as rows (m, k) that stand for m 2^(256 k), so that nothing overflows or underflows."""
    powers = np.rint(logs / _LOG_RADIX)
    rests = np.minimum(np.maximum(logs - powers * _LOG_RADIX, -_LOG_RADIX / 2), _LOG_RADIX / 2)
    return np.column_stack((np.exp(rests), powers))


@kernel
def logs_of(numbers: Floats) -> Floats:
    """The inverse of `wide`."""
    return np.log(numbers[:, 0]) + numbers[:, 1] * _LOG_RADIX


@kernel
def add_flows(
    flows: Floats,
    tails: Ints,
    heads: Ints,
    labels: Ints,
    sums: Floats,
    onward: Floats,
    factors: Floats,
) -> None:
    """Complete the sums over paths `onward`, and add each label's share of Z to `flows`."""
    for arc in range(len(tails) - 1, -1, -1):
        tail, head, label = np.uint32(tails[arc]), np.uint32(heads[arc]), np.uint32(labels[arc])
        mantissa, power = _normalised(
            onward[head, 0] * factors[label, 0], onward[head, 1] + factors[label, 1]
        )
        onward[tail, 0], onward[tail, 1] = _plus(onward[tail, 0], onward[tail, 1], mantissa, power)
        mantissa, power = _normalised(mantissa * sums[tail, 0], power + sums[tail, 1])
        flows[label, 0], flows[label, 1] = _plus(flows[label, 0], flows[label, 1], mantissa, power)


@kernel
def accumulate(
    sums: Floats, at: Ints, a: Floats, at_a: Ints, b: Floats, at_b: Ints, primes: Floats
) -> None:
    """sums[at] += a[at_a] b[at_b], one after another. Rows are residues, or else wide floats."""
    reciprocals = 1 / primes
    for arc in range(len(at)):
        s, i, j = np.uint32(at[arc]), np.uint32(at_a[arc]), np.uint32(at_b[arc])
        if len(primes) == 0:
            mantissa, power = _normalised(a[i, 0] * b[j, 0], a[i, 1] + b[j, 1])
            sums[s, 0], sums[s, 1] = _plus(sums[s, 0], sums[s, 1], mantissa, power)
        for lane in range(len(primes)):
            sums[s, lane] = multiply_add(
                a[i, lane], b[j, lane], sums[s, lane], primes[lane], reciprocals[lane]
            )


@inline_kernel
def _plus(own: float, own_power: float, mantissa: float, power: float) -> tuple[float, float]:
    if own_power == power:
        return _normalised(own + mantissa, power)
    own_power = own_power if own > 0 else -np.inf
    top = max(power, own_power)
    return _normalised(mantissa * _scale(top - power) + own * _scale(top - own_power), top)


@inline_kernel
def _normalised(mantissa: float, power: float) -> tuple[float, float]:
    if mantissa > _RADIX**0.5:
        return mantissa / _RADIX, power + 1
    if mantissa < _RADIX**-0.5:
        return mantissa * _RADIX, power - 1 if mantissa > 0 else -np.inf
    return mantissa, power


@inline_kernel
def _scale(lag: float) -> float:
    return 1.0 if lag == 0 else 1 / _RADIX if lag == 1 else 0.0
