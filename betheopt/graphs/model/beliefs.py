"""The beliefs of a factor graph as CVXPY expressions, and the local polytope that they lie in."""

from collections.abc import Hashable, Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from betheopt.foundations.arrays import Floats, offsets, owners
from betheopt.foundations.errors import ModelError, TooLargeError
from betheopt.foundations.sparse import selection
from betheopt.graphs.model.flat import Flat, TableEntries, live_entries

if TYPE_CHECKING:
    from betheopt.graphs.model.factor_graph import FactorGraph

MAX_ENTRIES = 3_000_000  # in the tables of one cone program


class Beliefs:
    """A belief for each variable and each factor, as `graph.variable()` returns them.

    `b[i]` is the vector of variable i, which is found by its name if it has one.

    Attributes:
        states: The beliefs of all variables in one vector.
        entries: Those of all factors of two or more variables, group by group.

    Example:
        >>> import betheopt as bo
        >>> b = bo.FactorGraph({"x": 2, "y": 3}, [(("x", "y"), [[1, 2, 3], [4, 5, 6]])]).variable()
        >>> b["y"].shape, b.factor(0).shape
        ((3,), (2, 3))
    """

    def __init__(self, model: "FactorGraph", states: cp.Expression, entries: cp.Expression) -> None:
        self.model, self.states, self.entries = model, states, entries

    @classmethod
    def new(cls, model: "FactorGraph", nonneg: bool) -> "Beliefs":
        """Beliefs in fresh CVXPY variables."""
        check_size(size := int(model.flat.table_size.sum()))
        states = cp.Variable(len(model.flat.unary), name="states", nonneg=nonneg)
        return cls(model, states, cp.Variable(size, name="entries", nonneg=nonneg))

    def __repr__(self) -> str:
        return f"Beliefs of {self.model!r}"

    def __len__(self) -> int:
        return len(self.model.cardinalities)

    def __iter__(self) -> Iterator[cp.Expression]:
        return map(self._of_variable, range(len(self)))

    def __getitem__(self, variable: Hashable) -> cp.Expression:
        return self._of_variable(self.model.names.number(variable))

    def state(self, variable: Hashable, state: Hashable) -> cp.Expression:
        """The belief in one state of one variable, each by its name or number."""
        number = self.model.names.number(variable)
        return self._of_variable(number)[self.model.names.state(number, state)]

    @property
    def marginals(self) -> cp.Expression:
        """A matrix with a row for each variable, all of which must have as many states."""
        sizes = self.model.cardinalities
        if (sizes != sizes[:1]).any():
            raise ModelError("the variables differ in their numbers of states; use b[i]")
        return cp.reshape(self.states, (len(sizes), -1), order="C")

    def factor(self, factor: int | Sequence[Hashable]) -> cp.Expression:
        """A factor's belief in the shape of its table, by its number or its tuple of variables."""
        number, row, axes = self.model.locate(factor)
        group = self.model.groups[number]
        if group.arity < 2:
            return self._of_variable(group.scopes[row, 0]) if group.arity else cp.Constant(1.0)
        table = group.log_tables[0]
        start = self._group_start[number] + row * table.size
        own = cp.reshape(self.entries[start : start + table.size], table.shape, order="C")
        return own if axes == sorted(axes) else cp.transpose(own, axes)

    @cached_property
    def stacks(self) -> list[cp.Expression]:
        """For each of `model.groups`, a matrix whose rows are its factors' beliefs, flattened."""
        stacks = []
        for group, start in zip(self.model.groups, self._group_start, strict=False):
            shape = len(group.scopes), group.log_tables[0].size
            if group.arity > 1:
                own = self.entries[start : start + group.each_table.size]
            elif group.arity:
                first = self.model.flat.state_start[group.scopes]
                own = self.states[(first + np.arange(shape[1])).ravel()]
            else:
                own = cp.Constant(np.ones(shape))
            stacks.append(cp.reshape(own, shape, order="C"))
        return stacks

    @property
    def vector(self) -> cp.Expression:
        """`states`, followed by `entries`."""
        return cp.hstack([self.states, self.entries]) if self.entries.size else self.states

    @property
    def constraints(self) -> list[cp.Constraint]:
        """The local polytope: beliefs sum to 1, agree on each variable, and avoid the zeros."""
        flat, z = self.model.flat, self.vector
        entries = live_entries(flat)
        live = np.zeros(z.size, dtype=bool)
        live[: len(flat.unary)] = flat.unary > -np.inf
        live[len(flat.unary) + entries.number] = True
        if live.all():
            return LocalPolytope(flat, entries, z).constraints
        if not live.any():
            return [cp.sum(z) <= -1]
        polytope = LocalPolytope(flat, entries, z[np.flatnonzero(live)])
        return [*polytope.constraints, z[np.flatnonzero(~live)] == 0]

    def _of_variable(self, number: int) -> cp.Expression:
        return self.states[slice(*self.model.flat.state_start[number : number + 2])]

    @cached_property
    def _group_start(self) -> list[int]:
        sizes = [group.each_table.size * (group.arity > 1) for group in self.model.groups]
        return offsets(sizes).tolist()


def check_size(entries: int, limit: int = MAX_ENTRIES) -> None:
    """Refuse a cone program over this many table entries, if they are too many."""
    if entries > limit:
        raise TooLargeError(
            f"a cone program would hold {entries:,} table entries, over the limit of {limit:,}; "
            "bo.spa takes any size, as does bo.solve with its defaults where the messages settle"
        )


class LocalPolytope:
    """Beliefs z = (b_i, b_a), in which each b_i sums to 1 and each b_a has the marginals b_i.

    Keeping z nonnegative is left to the caller, whose cones may do so already.

    Attributes:
        beliefs: z, which is a new variable unless one is given.
        states: The live states, which come first in z.
        slots: The live entries of messages, one for each marginal constraint.
        column: Where each live state is in z.
        slot_column: The same for the state of each entry of a message.
        log_weights: The log-weight of each entry of z.
    """

    def __init__(self, flat: Flat, entries: TableEntries, z: cp.Expression | None = None) -> None:
        alive, slot_state = flat.unary > -np.inf, flat.message_states()
        self.entries = entries
        self.states, self.slots = np.flatnonzero(alive), np.flatnonzero(alive[slot_state])
        self.column = np.cumsum(alive) - 1
        self.slot_column = self.column[slot_state]
        in_tables = entries.log_weights * flat.counting[entries.factor]
        self.log_weights: Floats = np.concatenate([flat.unary[self.states], in_tables])
        self.beliefs = cp.Variable(len(self.log_weights), name="beliefs") if z is None else z

        of_states = selection(self.slot_column[self.slots], len(self.states))
        marginals = sp.hstack([-of_states, entries.incidence.T.tocsr()[self.slots]])
        variables = len(flat.variable_part)
        totals = selection(owners(flat.state_start)[self.states], variables).T.tocsr()
        totals.resize(variables, self.beliefs.size)
        self.normalisation = totals @ self.beliefs == 1
        self.consistency = [marginals @ self.beliefs == 0] if len(self.slots) else []

    @property
    def constraints(self) -> list[cp.Constraint]:
        return [self.normalisation, *self.consistency]

    def state_beliefs(self) -> Floats:
        """The solver's belief in every state, dead ones included."""
        beliefs = np.zeros(len(self.column))
        beliefs[self.states] = self.beliefs.value[: len(self.states)]
        return beliefs
