"""Variable elimination in log space: messages up a bucket tree, and beliefs or states down it.

Cluster c sends m = w log Σ_x exp(ψ / w), where ψ is the sum of its tables and w its weight. If no
bucket is split, then w = 1 gives log Z, and w = 0 gives the heaviest configuration. If some are,
the result is an upper bound whenever the weights of each bucket add up to that w and its shifts
add up to 0, by Hölder's inequality (Liu and Ihler 2011).

The table ψ of the cluster in hand is `work.joint`, with a row for each state of x.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from betheopt.foundations import simd
from betheopt.foundations.arrays import Floats, Ints
from betheopt.foundations.kernels import inlined, leaf_kernel, vector_leaf_kernel
from betheopt.graphs.counting.buckets import BucketTree
from betheopt.graphs.model.flat import Flat

BLOCK = 512  # entries for an inner loop: enough to vectorise, and few enough for the cache
LOWEST = -1e300  # stands for -inf where that would be subtracted from itself
TINY = 1e-300  # A smaller probability counts as 0.
ENTRY_COST = 5.0  # nominal nanoseconds for one entry of a cluster, on the way up

vector_inlined = partial(vector_leaf_kernel, forceinline=True)


class Scratch(NamedTuple):
    """Entry (i, j) of a cluster's table meets entry outer[i] + inner[j] of one of its terms."""

    joint: Floats
    row: Floats
    inner: Ints
    outer: Ints
    stride: Ints  # by variable; 0 between uses


class Elimination:
    """The tables of a bucket tree, and the passes that fill them in.

    Attributes:
        values: Every log-table. Each message is stored less its largest entry.
        levels: For each cluster, that largest entry.
        weights: For each cluster. Those of a bucket start as equal shares of `temperature`.
        beliefs: The marginal on each table's scope, after `downward`.
    """

    def __init__(self, flat: Flat, tree: BucketTree, temperature: float = 1.0) -> None:
        self.tree, self.constant, size = tree, flat.constant, tree.cluster_sizes.max(initial=1)
        inner, outer = np.empty((2, size), dtype=np.uint32)  # Unsigned indices need no wrapping.
        self.work = Scratch(np.empty(size), np.empty(size), inner, outer, np.zeros_like(tree.sizes))
        self.values = np.zeros(tree.value_start[-1])
        given = self.values[: tree.value_start[tree.first_message]]
        np.concatenate([flat.unary, flat.log_tables], out=given)
        self.beliefs = np.empty(tree.belief_start[-1])
        pieces = np.diff(tree.bucket_start)
        self.weights = np.repeat(temperature / pieces, pieces)
        self.levels = np.empty_like(self.weights)

    @property
    def value(self) -> float:
        """What the messages now give: log Z, the largest log-weight, or a bound."""
        return self.constant + float(self.levels.sum())

    def upward(self) -> float:
        """Send every message, and return `value`."""
        _upward(self.tree, self.values, self.weights, self.levels, self.work)
        return self.value

    def downward(self, factors: int = 0) -> tuple[Floats, Floats]:
        """The marginals of the states and of the first so many factors, each laid end to end."""
        tree, count, end = self.tree, len(self.tree.order), self.tree.belief_start[-1]
        if factors:
            self.beliefs = np.empty(end + tree.table_size[count : count + factors].sum())
        self.believe(count + factors)
        return self.beliefs[: tree.sizes.sum()].copy(), self.beliefs[end:].copy()

    def believe(self, tables: int = 0) -> None:
        """Find the marginals of the messages, and of the first so many other tables."""
        _downward(self.tree, self.values, self.weights, self.beliefs, tables, self.work)

    def decode(self, held: Ints | None = None) -> Ints:
        """Give each variable, last first, the state that is heaviest in its bucket.

        The variables of split buckets keep their states in `held`, if that is given.
        """
        states = np.zeros_like(self.tree.order) if held is None else held.copy()
        _decode(self.tree, self.values, states[:, None], held is not None, self.work)
        return states


@inlined
def spread(index: Ints, length: int, size: int, stride: int) -> int:
    """Give the first `length` offsets in `index` a new leading axis. Returns the new length."""
    for state in range(1, size):
        for entry in range(length):
            index[np.uint64(state * length + entry)] = index[entry] + state * stride
    return length * size


@inlined
def span(tree: BucketTree, table: int, start: Ints) -> slice:
    """One table's part of the values or of the beliefs, whose `start` is given."""
    return slice(start[table], start[table] + tree.table_size[table])


@inlined
def _align(tree: BucketTree, message: int, table: int, work: Scratch) -> tuple[int, int]:
    """Fill in the offsets into a term of the message's cluster, and return how many there are."""
    stride = 1
    for slot in range(tree.scope_end[table] - 1, tree.scope_start[table] - 1, -1):
        work.stride[tree.variables[slot]] = stride
        stride *= tree.sizes[tree.variables[slot]]
    blocks = length = 1
    work.inner[0] = work.outer[0] = 0
    for slot in range(tree.scope_end[message] - 1, tree.scope_start[message] - 2, -1):
        variable = tree.variables[slot]
        size, stride = tree.sizes[variable], work.stride[variable]
        if blocks == 1 and length * size <= max(BLOCK, size):
            length = spread(work.inner, length, size, stride)
        else:
            blocks = spread(work.outer, blocks, size, stride)
        work.stride[variable] = 0
    return blocks, length


@inlined
def add_up(tree: BucketTree, cluster: int, values: Floats, work: Scratch) -> int:
    """Put the sum of the cluster's log-tables in `work.joint`, and return its size."""
    first, blocks, length = tree.term_start[cluster], 0, 0
    for term in range(first, tree.term_start[cluster + 1]):
        table = tree.terms[term]
        blocks, length = _align(tree, tree.first_message + 2 * cluster, table, work)
        for block in range(blocks):
            source = values[tree.value_start[table] + work.outer[block] :]
            target = work.joint[block * length :]
            for entry in range(length):
                target[entry] = source[work.inner[entry]] + (target[entry] if term > first else 0.0)
    return blocks * length


@inlined
def project(tree: BucketTree, cluster: int, table: int, beliefs: Floats, work: Scratch) -> None:
    """Store the marginal of `work.joint` on the scope of one of the cluster's terms."""
    blocks, length = _align(tree, tree.first_message + 2 * cluster, table, work)
    marginal = beliefs[span(tree, table, tree.belief_start)]
    marginal[:] = 0.0
    for block in range(blocks):
        source, target = work.joint[block * length :], marginal[work.outer[block] :]
        for entry in range(length):
            target[work.inner[entry]] += source[entry]


@inlined
def largest(table: Floats) -> float:
    """The largest entry, or `LOWEST` if all are -inf."""
    peak = simd.ordinal(LOWEST)
    for entry in range(len(table)):
        peak = max(peak, simd.ordinal(table[entry]))
    return simd.from_ordinal(peak)


@vector_inlined
def total(values: Floats) -> float:
    result = 0.0
    for index in range(len(values)):
        result += values[index]
    return result


@vector_inlined
def exp_below_peak(logs: Floats, out: Floats) -> float:
    """Set `out` to exp(logs - peak), and return the peak."""
    peak = largest(logs)
    for index in range(len(logs)):
        out[index] = simd.exp(logs[index] - peak)
    return peak


@inlined
def to_chances(logs: Floats) -> None:
    """Turn log-weights into probabilities, which are all 0 if the weights are."""
    peak = largest(logs)
    for entry in range(len(logs)):
        logs[entry] = simd.exp(logs[entry] - peak)
    scale = 1 / (total(logs) + TINY)
    for entry in range(len(logs)):
        logs[entry] *= scale


@leaf_kernel
def _power_sum(joint: Floats, weight: float, out: Floats, sums: Floats) -> None:
    """w log Σ exp(row / w) over the rows of `joint`, which is overwritten. w = 0 is the maximum."""
    width = len(out)
    out[:], sums[:width] = -np.inf, 0.0
    for start in range(0, len(joint), width):
        row = joint[start:]
        for entry in range(width):
            out[entry] = max(out[entry], row[entry])
    if weight == 0:
        return
    for start in range(0, len(joint), width):
        row = joint[start:]
        for entry in range(width):
            row[entry] -= max(out[entry], LOWEST)
    for entry in range(len(joint)):
        joint[entry] = simd.exp(joint[entry] * (1 / weight))
    for start in range(0, len(joint), width):
        row = joint[start:]
        for entry in range(width):
            sums[entry] += row[entry]
    for entry in range(width):
        out[entry] += weight * simd.log(max(sums[entry], 1.0))


@leaf_kernel
def _to_belief(
    joint: Floats, weight: float, message: Floats, marginal: Floats, logs: Floats
) -> None:
    """Turn a cluster's log-table into its belief, given its message and that message's marginal.

    This is p(variable | rest) p(rest), where the first is exp((joint - message) / w).
    """
    width = len(message)
    for entry in range(width):
        logs[entry] = simd.log(marginal[entry]) if marginal[entry] > TINY else -np.inf
    for start in range(0, len(joint), width):
        row = joint[start:]
        for entry in range(width):
            row[entry] = (row[entry] - max(message[entry], LOWEST)) * (1 / weight) + logs[entry]
    to_chances(joint)


@inlined
def locate(tree: BucketTree, table: int, variable: int, states: Ints, places: Ints) -> int:
    """Set `places` to a table's entry for each column of `states`, but with state 0 of `variable`.

    Returns the step from there to that variable's next state.
    """
    places[:], stride, step = 0, 1, 0
    for slot in range(tree.scope_end[table] - 1, tree.scope_start[table] - 1, -1):
        other = tree.variables[slot]
        if other == variable:
            step = stride
        else:
            row = states[other]
            for column in range(len(places)):
                places[column] += np.uint32(stride) * np.uint32(row[column])
        stride *= tree.sizes[other]
    return step


@inlined
def lowered(message: Floats) -> float:
    """Subtract a message's largest entry from it, and return that entry."""
    level = largest(message)
    for entry in range(len(message)):
        message[entry] -= level
    return level if level > LOWEST else -np.inf


@inlined
def send(tree: BucketTree, cluster: int, values: Floats, weight: float, work: Scratch) -> float:
    """Compute a cluster's message, and return its level."""
    message = values[span(tree, tree.first_message + 2 * cluster, tree.value_start)]
    _power_sum(work.joint[: add_up(tree, cluster, values, work)], weight, message, work.row)
    return lowered(message)


@inlined
def believe(
    tree: BucketTree, cluster: int, values: Floats, weight: float, beliefs: Floats, work: Scratch
) -> int:
    """Put a cluster's belief in `work.joint`, and return its size."""
    table = tree.first_message + 2 * cluster
    joint = work.joint[: add_up(tree, cluster, values, work)]
    message = values[span(tree, table, tree.value_start)]
    marginal = beliefs[span(tree, table, tree.belief_start)]
    if len(marginal) == 1:  # A root has no parent to tell it so.
        marginal[0] = 1.0
    _to_belief(joint, weight, message, marginal, work.row)
    return len(joint)


@inlined
def hand_down(tree: BucketTree, cluster: int, beliefs: Floats, tables: int, work: Scratch) -> None:
    """Project `work.joint` on the incoming messages, and on its terms among the first `tables`."""
    for table in tree.terms[tree.term_start[cluster] : tree.term_start[cluster + 1]]:
        is_message = table >= tree.first_message and (table - tree.first_message) % 2 == 0
        if is_message or table < tables:
            project(tree, cluster, table, beliefs, work)


@leaf_kernel
def _upward(tree: BucketTree, values: Floats, weights: Floats, out: Floats, work: Scratch) -> None:
    for cluster in range(len(weights)):
        out[cluster] = send(tree, cluster, values, weights[cluster], work)


@leaf_kernel
def _downward(
    tree: BucketTree, values: Floats, weights: Floats, beliefs: Floats, tables: int, work: Scratch
) -> None:
    for cluster in range(len(weights) - 1, -1, -1):
        believe(tree, cluster, values, weights[cluster], beliefs, work)
        hand_down(tree, cluster, beliefs, tables, work)


@leaf_kernel
def _decode(tree: BucketTree, values: Floats, states: Ints, hold: bool, work: Scratch) -> None:
    for step in range(len(tree.order) - 1, -1, -1):
        variable = tree.order[step]
        first, last = tree.bucket_start[step], tree.bucket_start[step + 1]
        if hold and last - first > 1:
            continue
        scores = work.row[: tree.sizes[variable]]
        scores[:] = 0.0
        for table in tree.terms[tree.term_start[first] : tree.term_start[last]]:
            stride = locate(tree, table, variable, states, work.inner[:1])
            for state in range(len(scores)):
                scores[state] += values[tree.value_start[table] + work.inner[0] + state * stride]
        for state in range(len(scores)):
            if scores[state] > scores[states[variable, 0]]:
                states[variable, 0] = state
