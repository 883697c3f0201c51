"""Presolve: what is left of a factor graph without its impossible states and fixed variables."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from copy import copy
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from betheopt.foundations.arrays import Floats, Ints, Mask, offsets, ranges
from betheopt.foundations.kernels import kernel
from betheopt.foundations.ordering import Order, elimination_order
from betheopt.graphs.model.factor_graph import FactorGraph
from betheopt.graphs.model.flat import Flat, Group
from betheopt.graphs.model.supermodularity import Attractiveness, classify
from betheopt.graphs.presolve.support import Infeasible, live_states, valid_configuration

HUGE = 1e4  # A larger log-weight on a whole table would round the messages away.
_PADDING = 1e7  # An entry this far below its table's largest is probably meant as a zero.


class Slice(NamedTuple):
    """The `rows` of one of the model's groups in which just the axes marked `free` are free."""

    group: int
    rows: Ints
    free: Mask


class Core:
    """An arc-consistent model with the same variables, Z and Z_B as `model`.

    A variable with one possible state is in no factor but its own, so it closes no cycle.

    Raises:
        Infeasible: If a variable has no possible state.
    """

    def __init__(self, model: FactorGraph) -> None:
        self.model = model
        self.cardinalities = model.cardinalities
        self.alive = live_states(model.flat)
        self.first_state = model.flat.state_start[:-1]
        choices = self.sum_by_variable(self.alive.astype(np.int64))
        if model.flat.constant == -np.inf:
            raise Infeasible("A factor of no variables is zero.")
        if not choices.all():
            label = model.names.label(int(np.argmin(choices)))
            raise Infeasible(f"The zeros leave variable {label!r} no possible state.")
        self.free = choices > 1
        reduced = model if self.free.all() else model.with_groups(self.sliced(model.groups))
        if len(groups := [*_recentred(reduced.groups)]) > len(reduced.groups):
            reduced = model.with_groups(groups)
        self.groups = reduced.groups
        self.flat = reduced.flat._replace(unary=np.where(self.alive, reduced.flat.unary, -np.inf))
        self.parts = len(self.flat.part_start) - 1

    def replaced(self, **fields: Any) -> "Core":
        """A copy whose `flat` has other weights, with the same zeros."""
        core = copy(self)
        core.flat = self.flat._replace(**fields)
        if "log_tables" in fields:
            core.flat = core.flat.with_tables(core.flat.log_tables, fields.get("table_start"))
        return core

    def restricted(self, variables: Ints, factors: Mask, unary: Floats) -> "Core":
        """The model of some variables, in order, and some of their factors, with a new `unary`."""
        sizes, own = self.cardinalities[variables], []
        for size in np.unique(sizes):
            rows = np.flatnonzero(sizes == size)[:, None]
            own.append((rows, unary[self.first_state[variables[rows]] + np.arange(size)]))
        joint = [group for group in self.groups if group.arity > 1]
        for group, start in zip(joint, offsets([len(g.scopes) for g in joint]), strict=False):
            if len(rows := np.flatnonzero(factors[start : start + len(group.scopes)])):
                scopes, tables = group.take(rows)
                own.append((np.searchsorted(variables, scopes), tables))
        return Core(FactorGraph(sizes, log_factors=own))

    def states_of(self, variables: Ints) -> Ints:
        return ranges(self.first_state[variables], self.cardinalities[variables])

    @cached_property
    def size(self) -> int:
        """The entries of all factors of several variables."""
        return int(self.flat.table_size.sum())

    @cached_property
    def attractiveness(self) -> Attractiveness:
        return classify(len(self.cardinalities), self.groups)

    @cached_property
    def has_zeros(self) -> bool:
        """Whether a factor of several variables has a zero."""
        return bool(self.flat.log_tables.min(initial=0) == -np.inf)

    @property
    def pairwise(self) -> bool:
        return all(group.arity <= 2 for group in self.groups)

    @property
    def binary_pairwise(self) -> bool:
        return self.pairwise and bool((self.cardinalities == 2).all())

    @cached_property
    def magnitude(self) -> float:
        """The largest finite |log-weight| in any table."""
        return max(magnitude(self.flat.log_tables), magnitude(self.flat.unary))

    @cached_property
    def floor(self) -> float:
        """A log-message lower than any on a tree, to stop those that zeros drive to -inf."""
        terms = len(self.flat.schedule) + len(self.alive)
        return -1000 - terms * (2 * self.magnitude + 1)

    @cached_property
    def degrees(self) -> Ints:
        return np.diff(self.flat.incident_start)

    @cached_property
    def cycles(self) -> Ints:
        """The number of independent cycles in each part."""
        edges_less_variables = np.bincount(self.flat.variable_part, self.degrees - 1, self.parts)
        return (edges_less_variables - np.diff(self.flat.part_start) + 1).astype(np.int64)

    @property
    def convex(self) -> bool:
        """Whether no part has two cycles, so that the Bethe free energy is convex."""
        return bool((self.cycles <= 1).all())

    @cached_property
    def parent(self) -> Ints:
        """A parent leg for each factor, such that only the root of a tree is nobody's child."""
        return _orient(self.flat, self.cycles > 0)

    @cached_property
    def order(self) -> Order:
        """The best elimination order found."""
        return elimination_order(self.flat.interactions(), self.cardinalities)

    @cached_property
    def message_state(self) -> Ints:
        """The state that each entry of a message is about."""
        return self.flat.message_states()

    @cached_property
    def factor_part(self) -> Ints:
        return self.flat.variable_part[self.flat.leg_variable[self.flat.parent]]

    @cached_property
    def origin(self) -> Ints:
        """The number in `model.flat` of each factor, which has kept its free legs in order."""
        first = offsets([len(group.scopes) * (group.arity > 1) for group in self.model.groups])
        joint = (first[part.group] + part.rows for part in self._slices if part.free.sum() > 1)
        return np.concatenate([first[:0], *joint])

    @cached_property
    def model_legs(self) -> Ints:
        """The leg of `model.flat` that each leg is."""
        flat = self.model.flat
        legs = ranges(flat.leg_start[self.origin], np.diff(flat.leg_start)[self.origin])
        return legs[self.free[flat.leg_variable[legs]]]

    @property
    def model_slots(self) -> Ints:
        """The same for each entry of a message."""
        first = self.model.flat.message_start[self.model_legs]
        return ranges(first, np.diff(self.flat.message_start))

    @cached_property
    def _slices(self) -> list[Slice]:
        found = []
        for index, group in enumerate(self.model.groups):
            free = self.free[group.scopes]
            if free.all():
                found.append(Slice(index, np.arange(len(free)), np.ones(group.arity, bool)))
                continue
            patterns, pattern_of = np.unique(free, axis=0, return_inverse=True)
            for number, pattern in enumerate(patterns):
                found.append(Slice(index, np.flatnonzero(pattern_of == number), pattern))
        return found

    def sliced(self, groups: Sequence[Group]) -> Iterator[Group]:
        """Groups with the model's scopes, taken at the states of the fixed variables."""
        states = self.argmax(self.alive)
        for part in self._slices:
            group = groups[part.group]
            if part.free.all():
                yield group.take(part.rows)
            else:
                scopes = group.scopes[part.rows]
                view, index = _at_fixed(group.each_table, part, states[scopes])
                yield Group(scopes[:, part.free], view[index])

    def factor_marginals(self, tables: Floats, beliefs: Floats) -> list[Floats]:
        """A stack of marginals for each of the model's groups, as `model.by_factor` takes them.

        Args:
            tables: The marginal of each factor of `flat`, laid end to end.
            beliefs: The marginal of each state.
        """
        groups, states, used = self.model.groups, self.argmax(self.alive), 0
        stacks = [np.zeros(group.each_table.shape) for group in groups]
        for part in self._slices:
            scopes = groups[part.group].scopes[part.rows]
            view, index = _at_fixed(stacks[part.group], part, states[scopes])
            free = scopes[:, part.free]
            shape = (len(scopes), *self.cardinalities[free[0]])
            if free.shape[1] > 1:
                view[index] = tables[used : (used := used + np.prod(shape))].reshape(shape)
            elif free.shape[1] == 1:
                view[index] = beliefs[self.first_state[free] + np.arange(shape[1])]
            else:
                view[index] = 1.0
        return stacks

    def log_weight(self, states: Ints) -> float:
        """log f of a configuration, given by the numbers of its states."""
        return sum((group.log_weight(states) for group in self.model.groups), 0.0)

    def by_state(self, by_variable: Floats) -> Floats:
        return np.repeat(by_variable, self.cardinalities)

    def by_message(self, by_leg: Floats) -> Floats:
        return np.repeat(by_leg, np.diff(self.flat.message_start))

    def sum_by_variable(self, by_state: Floats) -> Floats:
        return np.add.reduceat(by_state, self.first_state)

    def sum_by_state(self, by_message: Floats) -> Floats:
        return np.bincount(self.message_state, by_message, len(self.alive))

    def max_by_variable(self, by_state: Floats) -> Floats:
        return np.maximum.reduceat(by_state, self.first_state)

    def argmax(self, by_state: Floats) -> Ints:
        """The first best state of each variable."""
        best = np.flatnonzero(by_state == self.by_state(self.max_by_variable(by_state)))
        return best[np.searchsorted(best, self.first_state)] - self.first_state

    def log_sum_exp(self, by_state: Floats) -> Floats:
        peak = self.max_by_variable(by_state)
        return peak + np.log(self.sum_by_variable(np.exp(by_state - self.by_state(peak))))

    def normalised(self, logs: Floats) -> Floats:
        """Log-beliefs proportional to exp(logs) on the live states."""
        logs = np.where(self.alive, logs, -np.inf)
        logs -= self.by_state(self.max_by_variable(logs))  # or a large offset would round the sum
        return logs - self.by_state(np.log(self.sum_by_variable(np.exp(logs))))

    def finite(self, logs: Floats) -> Floats:
        """`logs` with 0 at the dead states."""
        return np.where(self.alive, logs, 0.0)

    def round(self, preference: Floats, **search: Any) -> Ints | None:
        """A valid configuration near the preferred states. None if the search gives up.

        Raises:
            Infeasible: If there is none.
        """
        if self.has_zeros:
            return valid_configuration(self.flat, preference, **search)
        return self.argmax(np.where(self.alive, preference, -np.inf))

    def check_feasible(self) -> None:
        """Raise `Infeasible` if a short search proves Z = 0. On a tree, presolve has done so."""
        if self.has_zeros and self.cycles.any():
            self.round(self.flat.unary)


def presolved(model: FactorGraph) -> Core:
    """The core, with zeros for log-weights such as -1e9, which would swamp all round-off.

    They stay unless some configuration avoids them, and is heavier than any that does not.

    Raises:
        Infeasible: If a variable has no possible state.
    """
    core = Core(model)
    if 2 * core.magnitude < _PADDING:
        return core
    groups, most, least_drop = [], np.log(model.cardinalities).sum(), np.inf
    for scopes, logs in model.groups:
        drops = (peaks := _peaks(logs)) - logs
        groups.append(Group(scopes, np.where(drops < _PADDING, logs, -np.inf)))
        most += peaks.sum() * len(scopes) / len(logs)
        least_drop = min(least_drop, drops.min(initial=np.inf, where=drops >= _PADDING))
    with suppress(Infeasible):
        bare = Core(model.with_groups(groups))
        states = bare.round(bare.flat.unary) if least_drop < np.inf else None
        if states is not None and most - bare.log_weight(states) < least_drop / 100:
            bare.model = model  # Results keep the user's factors and their order.
            return bare
    return core


def magnitude(logs: Floats) -> float:
    return float(np.abs(logs).max(initial=0, where=logs > -np.inf))


def _peaks(logs: Floats) -> Floats:
    return logs.max(axis=tuple(range(1, logs.ndim)), keepdims=True)


def _recentred(groups: Sequence[Group]) -> Iterator[Group]:
    """The same product, with each huge peak moved into a factor of no variables."""
    for scopes, logs in groups:
        # The first entries rule that out at once in nearly every model.
        if scopes.size and np.abs(logs.reshape(len(logs), -1)[:, 0]).max() > HUGE:
            peaks = np.nan_to_num(_peaks(logs), neginf=0)
            if (huge := np.where(np.abs(peaks) > HUGE, peaks, 0.0)).any():
                yield Group(scopes[:, :0], huge.ravel())
                logs = logs - huge
        yield Group(scopes, logs)


def _at_fixed(stack: Floats, part: Slice, states: Ints) -> tuple[Floats, tuple[Ints, ...]]:
    """A view of a stack of tables, and the index in it of a slice's rows at their fixed states."""
    fixed_first = stack.transpose(0, *(1 + np.argsort(part.free, kind="stable")))
    return fixed_first, (part.rows, *states[:, ~part.free].T)


@kernel
def _orient(flat: Flat, cyclic: Mask) -> Ints:
    """In each cyclic part, turn round the search's path to a variable that it reached twice."""
    parent = flat.parent.copy()
    arrival = np.full(len(flat.variable_part), -1)
    for factor in flat.schedule:
        for leg in range(flat.leg_start[factor], flat.leg_start[factor + 1]):
            variable = flat.leg_variable[leg]
            if leg == flat.parent[factor]:
                continue
            if arrival[variable] < 0:
                arrival[variable] = leg
            elif cyclic[flat.variable_part[variable]]:
                cyclic[flat.variable_part[variable]] = False
                while arrival[variable] >= 0:
                    above = flat.leg_factor[arrival[variable]]
                    parent[above] = arrival[variable]
                    variable = flat.leg_variable[flat.parent[above]]
    return parent
