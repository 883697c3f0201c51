"""Factor graphs: f(x) = Π_a f_a(x_a), with each x_i in {0, ..., cardinality_i - 1}."""

import math
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import TYPE_CHECKING, Any, ClassVar, Literal, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from betheopt.foundations.arrays import Floats, Ints, as_array, frozen, log_of_weights, offsets
from betheopt.foundations.errors import ModelError
from betheopt.foundations.frames import is_pandas
from betheopt.foundations.kinds import Kind
from betheopt.graphs.model.flat import Flat, Group, flatten
from betheopt.graphs.model.names import Names, is_list
from betheopt.graphs.model.tables import GivenGroup, stack_of, stack_of_singles, stacks_of

if TYPE_CHECKING:
    import pandas as pd

    from betheopt.graphs.model.beliefs import Beliefs

Scope: TypeAlias = ArrayLike | Hashable | Sequence[Hashable] | Sequence[Sequence[Hashable]]
Factors: TypeAlias = Iterable[tuple[Scope, ArrayLike]]
Configuration: TypeAlias = ArrayLike | Sequence[Hashable] | Mapping[Any, Hashable]
Evidence: TypeAlias = Mapping[Any, Hashable | ArrayLike | dict[Any, float]]
Tables: TypeAlias = ArrayLike | Sequence[ArrayLike]
Stacks = Sequence[Floats] | Callable[[], Sequence[Floats]]


@dataclass(frozen=True, init=False, repr=False, eq=False)
class FactorGraph:
    """A product of nonnegative tables, whose partition function is Z = Σ_x Π_a f_a(x_a).

    Args:
        cardinalities: The number of states of each variable. Or a dict from each variable's name
            to that number, or to the names of its states; scopes then hold names.
        factors: Pairs (scope, table), where the table has one axis for each variable of the
            scope. An array of k scopes is a group, which shares one table or stacks k of them.
        log_factors: The same with log-tables, in which -inf is a zero. They follow `factors`.
        labels: A name for each variable of a list of cardinalities. Scopes may hold these names,
            but whole numbers in them still count the variables from 0.

    Attributes:
        names: The names of the variables and states, by which results are given.

    Raises:
        ModelError: If a table does not fit its scope, or a weight is negative or not finite.
        TooLargeError: If there are more than 2^28 states in all.

    Example:
        >>> import betheopt as bo
        >>> lawn = bo.FactorGraph(
        ...     {"rain": ["yes", "no"], "grass": ["wet", "dry"]},
        ...     [("rain", [0.2, 0.8]), (("rain", "grass"), [[0.9, 0.1], [0.3, 0.7]])],
        ... )
        >>> print(bo.exact(lawn, marginals=True).marginals["grass"]["wet"].round(2))
        0.42
    """

    kind: ClassVar[Literal[Kind.DISCRETE]] = Kind.DISCRETE
    names: Names
    cardinalities: Ints
    # A conditioned model is its prior and some likelihoods, so that a query copies no tables.
    _prior: "FactorGraph | None" = None
    _evidence: tuple[tuple[int, Floats], ...] = ()

    def __init__(
        self,
        cardinalities: ArrayLike | Mapping[Any, int | Sequence[Hashable]],
        factors: Factors = (),
        *,
        log_factors: Factors = (),
        labels: Iterable[Hashable] | None = None,
    ) -> None:
        names, by_name = Names(cardinalities, labels), isinstance(cardinalities, Mapping)
        stacks = [*stacks_of(factors, names, False, by_name)]
        stacks += stacks_of(log_factors, names, True, by_name, _item_count(stacks))
        vars(self).update(vars(_assembled(names, _stacks=tuple(stacks))))

    def __repr__(self) -> str:
        factors = sum(len(group.scopes) for group in self.groups)
        arity = max((group.arity for group in self.groups), default=0)
        variables, states = len(self.cardinalities), self.cardinalities.max(initial=0)
        return (
            f"FactorGraph({variables:,} variables of up to {states} states, "
            f"{factors:,} factors of arity up to {arity})"
        )

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "flat"}

    @cached_property
    def groups(self) -> tuple[Group, ...]:
        """All factors, as `Group(scopes, log_tables)`. Single factors are stacked by shape."""
        return tuple(Group(*map(frozen, s.group)) for s in self._stacks if len(s.group.scopes))

    @cached_property
    def flat(self) -> Flat:
        """The same model in the flat arrays that kernels read."""
        if self._prior is None:
            return flatten(self.cardinalities, self.groups)
        flat = self._prior.flat
        unary = flat.unary.copy()
        for i, weights in self._evidence:
            own = unary[flat.state_start[i] : flat.state_start[i + 1]]
            if weights.dtype == bool:
                own[~weights] = -np.inf
            else:
                own += log_of_weights(weights, None, "evidence")
        return flat._replace(unary=unary)

    @property
    def labels(self) -> tuple[Hashable, ...] | None:
        """The name of each variable, if they have names."""
        return self.names.labels

    @property
    def scopes(self) -> list[tuple[int, ...]]:
        """The numbers of every factor's variables, with the factors in the order given."""
        by_group = [group.scopes.tolist() for group in self.groups]
        return [tuple(by_group[group][row]) for group, row in self._places.tolist()]

    @property
    def log_tables(self) -> list[Floats]:
        """The log-table, or stack of log-tables, of each item in the list of factors."""
        tables: dict[int, Floats] = {}
        for stack in self._stacks:
            logs = stack.group.log_tables
            one_each = stack.single or len(logs) == 1
            tables |= dict(zip(stack.items.tolist(), logs if one_each else [logs], strict=True))
        return [np.asarray(tables[item]) for item in range(len(tables))]

    @property
    def log_weights(self) -> Floats:
        """The entries of `log_tables` in one vector. A shared table appears once."""
        return np.concatenate([np.empty(0), *(table.ravel() for table in self.log_tables)])

    @property
    def whole(self) -> bool:
        """Whether every weight is a whole number, so that Z counts something."""
        return all(stack.whole for stack in self._stacks)

    def whole_tables(self) -> list[Ints]:
        """For each group of a `whole` model, its tables as exact integers of any size."""
        return [stack.whole_tables() for stack in self._stacks if len(stack.group.scopes)]

    def log_weight(self, configuration: Configuration) -> float:
        """log f(x), for a state of each variable: a sequence, or a dict or Series by name.

        Example:
            >>> import betheopt as bo
            >>> bo.models.ising([(0, 1)], coupling=0.5).log_weight([1, 0])
            -0.5
        """
        states = self.names.state_numbers(configuration)
        return sum((group.log_weight(states) for group in self.groups), 0.0)

    def condition(self, evidence: Evidence) -> "FactorGraph":
        """The model times one more factor for each observed variable.

        For a Bayesian network, Z is then the probability of the evidence.

        Args:
            evidence: For some variables, the observed state, or a likelihood for each state
                (soft evidence), as a list or as a dict by state.

        Raises:
            ModelError: If a variable or state does not exist, or a likelihood is negative.

        Example:
            >>> import betheopt as bo
            >>> model = bo.FactorGraph([2, 2], [((0, 1), [[1, 2], [3, 4]])])
            >>> bo.exact(model.condition({0: 1, 1: [10, 1]})).count
            34
        """
        if not (isinstance(evidence, Mapping) or is_pandas(evidence, "Series")):
            raise ModelError(f"evidence must be a dict by variable, not {type(evidence).__name__}")
        seen = {self.names.number(label): value for label, value in evidence.items()}
        likelihoods = [(i, self.names.likelihoods(i, value)) for i, value in seen.items()]
        prior = self._prior or self
        return _assembled(self.names, _prior=prior, _evidence=(*self._evidence, *likelihoods))

    def with_weights(
        self, weights: Tables | None = None, *, log_weights: Tables | None = None
    ) -> "FactorGraph":
        """The same variables and scopes with other tables. Warm starts carry over.

        Args:
            weights: A table, or a group's stack of tables, for each item in the list of factors.
                Or one vector, laid out as `log_weights` is, so that shared tables stay shared.
            log_weights: The same in logarithms.

        Raises:
            ModelError: If the tables do not fit, or a weight is negative or not finite.

        Example:
            >>> import betheopt as bo
            >>> chain = bo.FactorGraph([2, 2, 2], [([(0, 1), (1, 2)], [[1, 1], [1, 1]])])
            >>> bo.exact(chain.with_weights([[[1, 1], [1, 0]]])).count
            5
        """
        if (in_logs := weights is None) == (log_weights is None):
            raise ModelError("give either weights or log_weights")
        tables = self._split(log_weights if in_logs else weights)
        stacks = []
        for (scopes, _), items, single, *_ in self._stacks:
            own = [tables[item] for item in items]
            stacks.append(
                stack_of_singles(scopes, own, self.names, in_logs, items)
                if single
                else stack_of(scopes, own[0], self.names, in_logs, items[0])
            )
        return _assembled(self.names, _stacks=tuple(stacks))

    def variable(self) -> "Beliefs":
        """CVXPY variables for the beliefs: `b[i]` of a variable, and `b.factor(a)` of a factor.

        `b.constraints` is the local polytope, which `bo.free_energy(model, b)` brings itself.

        Raises:
            TooLargeError: If the tables have over 3,000,000 entries.

        Example:
            >>> import betheopt as bo
            >>> bo.models.ising([(0, 1), (1, 2)]).variable().marginals.shape
            (3, 2)
        """
        from betheopt.graphs.model.beliefs import Beliefs  # CVXPY is slow to import.

        return Beliefs.new(self, nonneg=True)

    def with_groups(self, groups: Iterable[Group], copies: int = 1) -> "FactorGraph":
        """A model of factors made from this one's, unchecked, on `copies` of its variables."""
        names = self.names if copies == 1 else Names(np.tile(self.cardinalities, copies))
        whole = self.whole and all(stack.integers is None for stack in self._stacks)
        stacks = [
            GivenGroup(group, np.array([item]), whole=whole) for item, group in enumerate(groups)
        ]
        return _assembled(names, _stacks=tuple(stacks))

    def locate(self, factor: Any) -> tuple[int, int, list[int]]:
        """The group and the row of a factor, and the axis of its table for each of its variables.

        A factor is given by its number in `scopes`, or by its variables in any order.
        """
        if isinstance(factor, int | np.integer):
            if not -len(self._places) <= factor < len(self._places):
                raise IndexError(f"there are {len(self._places)} factors, so no factor {factor}")
            group, row = self._places[factor].tolist()
            return group, row, [*range(self.groups[group].arity)]
        scope = self.names.scope(factor)
        found = self._numbers.get(tuple(scope), self._numbers.get(frozenset(scope)))
        if found is None or len({*scope}) < len(scope):
            raise ModelError(f"no factor has exactly the variables {factor!r}")
        group, row, _ = self.locate(found)
        return group, row, [*map(self.groups[group].scopes[row].tolist().index, scope)]

    def by_variable(self, values: Floats) -> Any:
        """One value for each state, laid out as a result's `marginals` are."""
        return self.names.by_variable(values)

    def by_factor(self, stacks: Stacks) -> "FactorMarginals":
        """An array for each group, or a function that gives them, as `factor_marginals`."""
        return FactorMarginals(self, stacks)

    def configuration(self, states: Ints) -> Any:
        """The numbers of some states by name: a dict, or a DataFrame for a stack of them."""
        return self.names.configuration(states)

    def state_numbers(self, configuration: Configuration) -> Ints:
        """The number of each variable's state: the inverse of `configuration`."""
        return self.names.state_numbers(configuration)

    @cached_property
    def _numbers(self) -> dict[Hashable, int]:
        return {key: a for a, s in reversed([*enumerate(self.scopes)]) for key in (s, frozenset(s))}

    @cached_property
    def _stacks(self) -> tuple[GivenGroup, ...]:
        """The `groups` and any empty ones. Models without evidence have them from the start."""
        prior = self._prior._stacks if self._prior else ()
        factors = [([i], weights) for i, weights in self._evidence]
        return *prior, *stacks_of(factors, self.names, False, False, _item_count(prior))

    @cached_property
    def _places(self) -> Ints:
        """The group and row of each factor, in the order given."""
        items = [np.broadcast_to(s.items, len(s.group.scopes)) for s in self._stacks]
        start = offsets([len(group.scopes) for group in self.groups])
        order = np.argsort(np.concatenate([np.empty(0), *items]), kind="stable")
        group = np.searchsorted(start, order, side="right") - 1
        return np.column_stack([group, order - start[group]])

    def _split(self, given: Any) -> list[Floats]:
        """A table or stack for each item in the list of factors."""
        shapes = [table.shape for table in self.log_tables]
        ends = offsets([math.prod(shape) for shape in shapes])
        count = len(given) if is_list(given) else None
        if count == ends[-1] and not any(map(np.iterable, islice(given, 1))):
            pieces = np.split(as_array(given, "the weights"), ends[1:-1])
            return [*map(np.reshape, pieces, shapes)]
        if count != len(shapes):
            raise ModelError(
                f"give {len(shapes)} tables, one for each item in the list of factors, or their "
                f"{ends[-1]} entries in one vector"
            )
        return [as_array(table, f"the table of factor {a}") for a, table in enumerate(given)]


def _assembled(names: Names, **fields: Any) -> FactorGraph:
    model = object.__new__(FactorGraph)
    vars(model).update(names=names, cardinalities=frozen(names.sizes), **fields)
    return model


def _item_count(stacks: Iterable[GivenGroup]) -> int:
    return sum(len(stack.items) for stack in stacks)


class FactorMarginals(Sequence[Floats]):
    """Entry a is the marginal of the variables `model.scopes[a]`, in the shape of their table.

    Factors are numbered in the order in which they were given, with one number for each scope of
    a group. A tuple of variables also finds a factor, and its axes then follow that tuple.

    Example:
        >>> import betheopt as bo
        >>> model = bo.FactorGraph({"a": 2, "b": 2}, [(("a", "b"), [[1, 2], [3, 4]])])
        >>> marginals = model.by_factor([[[[0.1, 0.2], [0.3, 0.4]]]])
        >>> marginals[0].tolist(), marginals["b", "a"].tolist()
        ([[0.1, 0.2], [0.3, 0.4]], [[0.1, 0.3], [0.2, 0.4]])
    """

    def __init__(self, model: FactorGraph, stacks: Stacks) -> None:
        self.model, self._stacks = model, stacks

    @cached_property
    def stacks(self) -> tuple[Floats, ...]:
        """For each of `model.groups`, the marginals of its factors in one array."""
        return tuple(map(np.asarray, self._stacks() if callable(self._stacks) else self._stacks))

    def __getstate__(self) -> dict[str, Any]:
        return {"model": self.model, "_stacks": vars(self).get("stacks", self._stacks)}

    def __len__(self) -> int:
        return sum(len(group.scopes) for group in self.model.groups)

    def __repr__(self) -> str:
        return f"FactorMarginals({len(self):,} factors)"

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, slice):
            return [self[factor] for factor in range(len(self))[key]]
        group, row, axes = self.model.locate(key)
        return self.stacks[group][row].transpose(axes)

    def series(self, key: Any) -> "pd.Series":
        """The same marginal as `self[key]`, indexed by the names of its variables' states."""
        group, row, axes = self.model.locate(key)
        return self.model.names.series(self.model.groups[group].scopes[row, axes], self[key])
