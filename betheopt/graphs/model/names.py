"""The user's names for variables and states, and the numbers that stand for them."""

import re
from collections.abc import Hashable, Iterable, KeysView, Mapping, Sequence, Set
from functools import cached_property
from typing import Any

import numpy as np

from betheopt.foundations.arrays import (
    Floats,
    Ints,
    as_array,
    as_integers,
    log_of_weights,
    offsets,
    refuse,
)
from betheopt.foundations.errors import ModelError, TooLargeError
from betheopt.foundations.frames import is_pandas

MAX_STATES = 2**28
_SHOWN_STATES = 12


class Names:
    """Translates between the user's names and numbers from 0, in both directions.

    Attributes:
        sizes: The number of states of each variable.
        labels: The name of each variable, or None if they are only numbered.
        states: The names of each variable's states, or None if they are only numbered.
    """

    def __init__(self, variables: Any, labels: Iterable[Hashable] | None = None) -> None:
        self.states: tuple[tuple[Hashable, ...], ...] | None = None
        if isinstance(variables, Mapping):
            if labels is not None:
                raise ModelError("the dict of cardinalities names the variables; leave out labels")
            labels, given = list(variables), list(variables.values())
            if any(isinstance(own, Set) and not isinstance(own, KeysView) for own in given):
                raise ModelError("states must be listed in order, and a set has none")
            variables = [len(own) if is_list(own) else own for own in given]
        else:
            given = []
        self.sizes = as_integers(variables, "cardinalities")
        if self.sizes.ndim != 1:
            raise ModelError("cardinalities must list the number of states of each variable")
        refuse(self.sizes == 0, "cardinalities", "must be at least 1", self.sizes)
        if self.sizes.sum(dtype=float) > MAX_STATES:
            raise TooLargeError(f"the variables have more than {MAX_STATES:,} states in all")
        self.labels = None if labels is None else _distinct(labels, len(self.sizes), "labels")
        if any(map(is_list, given)):
            self.states = tuple(
                _distinct(own if is_list(own) else range(size), size, f"the states of {label!r}")
                for label, own, size in zip(self.all_labels, given, self.sizes, strict=True)
            )

    @property
    def all_labels(self) -> Sequence[Hashable]:
        """The variables' names, which are their numbers if they have no others."""
        return range(len(self.sizes)) if self.labels is None else self.labels

    @cached_property
    def _numbers(self) -> dict[Hashable, int]:
        return {label: number for number, label in enumerate(self.all_labels)}

    def __contains__(self, label: Any) -> bool:
        try:
            return label in self._numbers
        except TypeError:
            return False

    def label(self, variable: int) -> Hashable:
        """The name of a variable."""
        return self.all_labels[variable]

    def number(self, label: Hashable) -> int:
        """The number of a variable."""
        if label not in self:
            raise ModelError(f"the model has no variable {label!r}")
        return self._numbers[label]

    def scope(self, labels: Any) -> list[Any]:
        """The numbers for one name, for a list of names, or for a list of such lists."""
        if labels in self or not is_list(labels):
            return [self.number(labels)]
        return [
            self.number(item) if item in self or not is_list(item) else [*map(self.number, item)]
            for item in labels
        ]

    def states_of(self, variable: int) -> Sequence[Hashable]:
        """The names of a variable's states, which are their numbers if they have no others."""
        return range(self.sizes[variable]) if self.states is None else self.states[variable]

    def state(self, variable: int, state: Any) -> int:
        """The number of a state. Where all names are text, a state may be given by its number."""
        states, size = self.states_of(variable), int(self.sizes[variable])
        if isinstance(state, np.generic | np.ndarray):
            state = state.tolist()
        if (state == state) is True:  # Missing values and arrays cannot be compared.
            if state in states:
                return states.index(state)
            if type(state) is int and 0 <= state < size and {*map(type, states)} == {str}:
                # Among names such as "1", "2" and "5+", a number looks like a name.
                if states[state] == str(state) or not any(map(_is_number, states)):
                    return state
                raise ModelError(
                    f"the states of {self.label(variable)!r} are named by numbers, so {state} may "
                    f"be a name or a place; give the name as text, such as {states[state]!r}"
                )
        shown = ", ".join([*map(repr, states[:_SHOWN_STATES])] + ["..."] * (size > _SHOWN_STATES))
        known = f"0 to {size - 1}" if self.states is None else shown
        raise ModelError(f"variable {self.label(variable)!r} has states {known}, not {state!r}")

    def likelihoods(self, variable: int, evidence: Any) -> Floats:
        """A weight for each state, from one state, or from weights in order or by state."""
        size = self.sizes[variable]
        if isinstance(evidence, Mapping) or is_pandas(evidence, "Series"):
            given = {self.state(variable, state): weight for state, weight in evidence.items()}
            evidence = [given[state] for state in sorted(given)]
        elif not is_list(evidence) or (
            isinstance(evidence, tuple) and evidence in self.states_of(variable)
        ):
            return np.arange(size) == self.state(variable, evidence)
        if len(evidence) != size:
            raise ModelError(
                f"variable {self.label(variable)!r} needs a likelihood for each of its {size} "
                f"states, but has {len(evidence)}"
            )
        weights = as_array(evidence, name := f"evidence[{self.label(variable)!r}]").copy()
        if log_of_weights(weights, None, name).ndim > 1:
            raise ModelError(f"{name} must have one number for each state")
        return weights

    def state_numbers(self, configuration: Any) -> Ints:
        """The inverse of `configuration`, for one state of each variable."""
        if isinstance(configuration, Mapping) or is_pandas(configuration, "Series"):
            given = dict(configuration.items())
            if missing := [label for label in self.all_labels if label not in given]:
                raise ModelError(f"the configuration has no state for {missing[0]!r}")
            configuration = [given[label] for label in self.all_labels]
        if not is_list(configuration) or len(configuration) != len(self.sizes):
            raise ModelError(f"a configuration has {len(self.sizes)} states")
        if self.states is not None:
            configuration = [self.state(*pair) for pair in enumerate(configuration)]
        states = as_integers(configuration, "configuration")
        if states.ndim != 1:
            raise ModelError("a configuration has one state for each variable")
        refuse(states >= self.sizes, "configuration", "must be a state", states)
        return states

    def configuration(self, states: Ints) -> Any:
        """One configuration as a dict, or a stack of them as a DataFrame, if there are names."""
        if self.labels is None:
            return states
        if states.ndim == 1:
            named = (self.states_of(i)[state] for i, state in enumerate(states.tolist()))
            return dict(zip(self.labels, named, strict=True))
        import pandas as pd

        if self.states is None:
            return pd.DataFrame(states, columns=_index(self.labels))
        named_columns = map(pd.Categorical.from_codes, states.T, map(_index, self.states))
        return pd.DataFrame(dict(enumerate(named_columns))).set_axis(_index(self.labels), axis=1)

    def series(self, scope: Ints, table: Floats) -> Any:
        """A table over some variables as a pandas Series, indexed by the names of their states."""
        import pandas as pd

        levels = [_index(self.states_of(i), self.label(i)) for i in scope]
        if len(levels) < 2:
            return pd.Series(table.ravel(), *levels)
        codes, labels = np.indices(table.shape).reshape(len(scope), -1), map(self.label, scope)
        index = pd.MultiIndex(levels, list(codes), names=list(labels), verify_integrity=False)
        return pd.Series(table.ravel(), index)

    def by_variable(self, values: Floats) -> Any:
        """One value for each state, in rows: an array if it can be, or a list, or a dict."""
        sizes = self.sizes
        if (sizes == sizes[:1]).all():
            rows: Any = values.reshape(len(sizes), sizes.max(initial=0))
        else:
            rows = np.split(values, offsets(sizes)[1:-1])
        if self.states is not None:
            import pandas as pd

            indices = {states: _index(states) for states in set(self.states)}
            rows = [
                pd.Series(row, indices[states].copy(), name=label)
                for row, states, label in zip(rows, self.states, self.all_labels, strict=True)
            ]
        return rows if self.labels is None else dict(zip(self.labels, rows, strict=True))


def is_list(value: Any) -> bool:
    """Whether this holds a known number of values, and is not text."""
    return np.iterable(value) and hasattr(value, "__len__") and not isinstance(value, str | bytes)


def _is_number(name: Any) -> bool:
    return re.fullmatch(r"\s*[-+]?\d+(\.\d*)?\s*", name) is not None


def _index(names: Sequence[Hashable], name: Hashable = None) -> Any:
    import pandas as pd

    return pd.Index(names, name=name, tupleize_cols=False)


def _distinct(names: Iterable[Any], count: int, what: str) -> tuple[Hashable, ...]:
    listed = tuple(names.tolist() if isinstance(names, np.ndarray) else names)
    try:
        distinct = len(listed) == len(set(listed)) == count
    except TypeError:
        distinct = False
    if not distinct:
        raise ModelError(f"{what} must be a list of {count} distinct names")
    return listed
