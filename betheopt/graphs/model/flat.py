"""A factor graph in flat arrays, with no Python object for a variable or a factor."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from betheopt.foundations.arrays import Floats, Ints, Mask, offsets, owners, ranges
from betheopt.foundations.kernels import kernel, leaf_kernel
from betheopt.foundations.sparse import selection

_UNSET = np.empty(0)  # A bucket tree reads only the scopes and the log-tables.
_FEWEST_BANDED = 64  # entries; a smaller table is multiplied as quickly in full


class Group(NamedTuple):
    """k factors of one shape: scopes of shape (k, arity), and one log-table or k of them."""

    scopes: Ints
    log_tables: Floats

    @property
    def arity(self) -> int:
        return self.scopes.shape[1]

    @property
    def each_table(self) -> Floats:
        """A view with one log-table for each factor."""
        return np.broadcast_to(self.log_tables, (len(self.scopes), *self.log_tables.shape[1:]))

    def take(self, rows: Ints) -> "Group":
        shared = len(self.log_tables) == 1
        return Group(self.scopes[rows], self.log_tables if shared else self.log_tables[rows])

    def log_weight(self, states: Ints) -> float:
        return float(self.each_table[np.arange(len(self.scopes)), *states[self.scopes].T].sum())


class Flat(NamedTuple):
    """Factors of two or more variables, each joined to its variables by legs.

    An array named `*_start` says where each item's segment of another array begins. A message
    has one entry for each state of its leg's variable. A part is a connected component.
    """

    constant: float
    state_start: Ints  # by variable, into `unary`
    unary: Floats  # the sum of the log-tables of one variable; -inf marks a dead state
    leg_start: Ints  # by factor
    leg_variable: Ints
    leg_factor: Ints = _UNSET
    message_start: Ints = _UNSET  # by leg
    incident_start: Ints = _UNSET  # by variable, into `incident`
    incident: Ints = _UNSET  # legs
    schedule: Ints = _UNSET  # the factors in breadth-first order, part by part
    part_start: Ints = _UNSET  # into `schedule`
    variable_part: Ints = _UNSET
    parent: Ints = _UNSET  # by factor, the leg through which the search reached it
    table_size: Ints = _UNSET
    counting: Floats = _UNSET  # by factor, the weight of its entropy: 1 for Bethe's
    table_start: Ints = _UNSET  # by factor, into the next two; shared tables are stored once
    log_tables: Floats = _UNSET
    tables: Floats = _UNSET  # exp(log_table - peak)
    peak: Floats = _UNSET  # by factor, the largest log-weight
    spread: Floats = _UNSET  # by factor, the largest log-weight less the smallest
    band: Ints = _UNSET  # by factor; see `_band`

    def message_states(self) -> Ints:
        """The state that each entry of a message is about."""
        return ranges(self.state_start[self.leg_variable], np.diff(self.message_start))

    def own_tables(self) -> Floats:
        """Every factor's log-table, laid end to end."""
        return self.log_tables[ranges(self.table_start, self.table_size)]

    def with_tables(self, log_tables: Floats, start: Ints | None = None) -> "Flat":
        """The same graph with new tables. Unless `start` is given, they lie end to end."""
        start = offsets(self.table_size)[:-1] if start is None else start
        rows = np.diff(self.message_start)[self.leg_start[:-1]]
        square = (np.diff(self.leg_start) == 2) & (rows**2 == self.table_size)
        shifted, (peak, spread) = np.empty_like(log_tables), np.empty((2, len(start)))
        band = np.full(len(start), -1)
        _summarise(log_tables, start, self.table_size, square, shifted, peak, spread, band)
        own = self._replace(table_start=start, log_tables=log_tables, peak=peak, spread=spread)
        return own._replace(tables=np.exp(shifted, out=shifted), band=band)

    def interactions(self) -> sp.csr_array:
        """The graph that joins two variables if they share a factor."""
        legs, shape = self.leg_variable, (len(self.schedule), len(self.variable_part))
        scopes = sp.csr_array((np.ones(len(legs)), legs, self.leg_start), shape)
        return sp.csr_array(scopes.T @ scopes)


def flatten(cardinalities: Ints, groups: Sequence[Group]) -> Flat:
    state_start = offsets(cardinalities)
    unary = np.zeros(state_start[-1])
    for group in (group for group in groups if group.arity == 1):
        states = state_start[group.scopes] + np.arange(group.log_tables.shape[1])
        unary += np.bincount(states.ravel(), group.each_table.ravel(), len(unary))
    constant = sum((float(group.each_table.sum()) for group in groups if group.arity == 0), 0.0)

    joint = [group for group in groups if group.arity > 1]
    counts = np.array([len(group.scopes) for group in joint], dtype=np.int64)
    arities = np.repeat(np.array([group.arity for group in joint], dtype=np.int64), counts)
    rows = [group.log_tables.reshape(len(group.log_tables), -1) for group in joint]
    sizes = np.array([row.shape[1] for row in rows], dtype=np.int64)
    firsts = zip(offsets([row.size for row in rows]), rows, counts, strict=False)
    table_start = _joined(at + row.shape[1] * (np.arange(k) % len(row)) for at, row, k in firsts)
    log_tables = np.concatenate([np.empty(0), *(row.ravel() for row in rows)])

    leg_start = offsets(arities)
    leg_variable = _joined(group.scopes.ravel() for group in joint)
    leg_factor = np.repeat(np.arange(len(arities)), arities)
    legs = leg_start, leg_variable, leg_factor
    incidence = adjacency(leg_variable, len(cardinalities))
    graph = *legs, offsets(cardinalities[leg_variable]), *incidence
    walk: tuple[Ints, Ints, Ints, Ints] = _breadth_first(*legs, *incidence)
    by_factor = sizes.repeat(counts), np.ones(len(arities))
    flat = Flat(constant, state_start, unary, *graph, *walk, *by_factor)
    return flat.with_tables(log_tables, table_start)


def adjacency(owners: Ints, count: int) -> tuple[Ints, Ints]:
    """The items of each owner, in order: where each owner's list starts, and the lists."""
    lists = selection(owners, count).tocsc()  # This is a counting sort.
    return lists.indptr.astype(np.int64), lists.indices.astype(np.int64)


def _joined(arrays: Iterable[Ints]) -> Ints:
    return np.concatenate([np.empty(0, dtype=np.int64), *arrays])


@kernel
def _summarise(
    logs: Floats,
    start: Ints,
    size: Ints,
    square: Mask,
    shifted: Floats,
    peak: Floats,
    spread: Floats,
    band: Ints,
) -> None:
    for factor in range(len(start)):
        if factor and start[factor] == start[factor - 1]:
            peak[factor], spread[factor] = peak[factor - 1], spread[factor - 1]
            band[factor] = band[factor - 1]
            continue
        high, low = -1e300, np.inf
        for entry in range(start[factor], start[factor] + size[factor]):
            high, low = max(high, logs[entry]), min(low, logs[entry])
        for entry in range(start[factor], start[factor] + size[factor]):
            shifted[entry] = logs[entry] - high
        peak[factor], spread[factor] = high, high - low
        if square[factor] and size[factor] >= _FEWEST_BANDED:
            band[factor] = _band(logs[start[factor] :], round(size[factor] ** 0.5), low)


@kernel
def _band(logs: Floats, side: int, least: float) -> int:
    """w, if an entry depends on x - y alone and is least where |x - y| > w; otherwise -1.

    Potts tables have w = 0, and truncated ones a small w. A wide band would save nothing.
    """
    width = 0
    for x in range(side):
        for y in range(side):
            if x and y and logs[x * side + y] != logs[(x - 1) * side + y - 1]:
                return -1
            if logs[x * side + y] != least:
                width = max(width, abs(x - y))
    return width if 3 * width <= side else -1


@kernel
def _breadth_first(
    leg_start: Ints, leg_variable: Ints, leg_factor: Ints, incident_start: Ints, incident: Ints
) -> tuple[Ints, Ints, Ints, Ints]:
    variables, factors = len(incident_start) - 1, len(leg_start) - 1
    schedule, parent = np.full(factors, -1), np.full(factors, -1)
    queue, part = np.full(variables, -1), np.full(variables, -1)
    part_start = np.full(variables + 1, 0)
    head = tail = scheduled = parts = 0
    for root in range(variables):
        if part[root] >= 0:
            continue
        part[root], queue[tail] = parts, root
        tail += 1
        while head < tail:
            for index in range(incident_start[queue[head]], incident_start[queue[head] + 1]):
                factor = leg_factor[incident[index]]
                if parent[factor] >= 0:
                    continue
                parent[factor], schedule[scheduled] = incident[index], factor
                scheduled += 1
                for leg in range(leg_start[factor], leg_start[factor + 1]):
                    if part[leg_variable[leg]] < 0:
                        part[leg_variable[leg]], queue[tail] = parts, leg_variable[leg]
                        tail += 1
            head += 1
        parts += 1
        part_start[parts] = scheduled
    return schedule, part_start[: parts + 1], part, parent


@leaf_kernel
def enqueue(flat: Flat, variable: int, queue: Ints, pending: int, queued: Mask) -> int:
    """Append the variable's factors that are not yet queued, and return the new length."""
    for index in range(flat.incident_start[variable], flat.incident_start[variable + 1]):
        factor = flat.leg_factor[flat.incident[index]]
        if not queued[factor]:
            queued[factor], queue[pending] = True, factor
            pending += 1
    return pending


class TableEntries(NamedTuple):
    """Some entries of the factors of two or more variables.

    Attributes:
        number: Each entry's place when all tables are laid end to end.
        factor: Its factor.
        log_weights: Its log-weight.
        incidence: A row for each entry, with a 1 at its state in each leg's message.
    """

    number: Ints
    factor: Ints
    log_weights: Floats
    incidence: sp.csr_array

    def subset(self, kept: Mask) -> "TableEntries":
        return self if kept.all() else TableEntries(*(column[kept] for column in self))

    def slot(self, flat: Flat, legs: Ints) -> Ints:
        """Each entry's place in the message of one leg of its factor."""
        position = (legs - flat.leg_start[:-1])[self.factor]
        return self.incidence.indices[self.incidence.indptr[:-1] + position]


def live_entries(flat: Flat) -> TableEntries:
    """The entries of positive weight whose states are all alive."""
    first = offsets(flat.table_size)
    factor, sizes = owners(first), np.diff(flat.message_start)
    number, arity = np.arange(len(factor)), np.diff(flat.leg_start)[factor]
    rest, row_start = number - first[factor], offsets(arity)
    slots = np.empty(row_start[-1], dtype=np.int64)
    for from_end in range(1, arity.max(initial=0) + 1):
        rows = np.flatnonzero(arity >= from_end)
        legs = flat.leg_start[factor[rows] + 1] - from_end
        rest[rows], states = np.divmod(rest[rows], sizes[legs])
        slots[row_start[rows + 1] - from_end] = flat.message_start[legs] + states
    shape = len(factor), flat.message_start[-1]
    incidence = sp.csr_array((np.ones(len(slots)), slots, row_start), shape=shape)
    logs = flat.own_tables()
    live = logs + incidence @ flat.unary[flat.message_states()] > -np.inf
    return TableEntries(number, factor, logs, incidence).subset(live)
