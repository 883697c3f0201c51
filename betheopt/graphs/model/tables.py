"""From the user's list of factors to checked groups of one shape each."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from numbers import Rational
from typing import Any, NamedTuple

import numpy as np

from betheopt.foundations.arrays import Floats, Ints, as_array, log_of_weights
from betheopt.foundations.errors import ModelError
from betheopt.graphs.model.flat import Group
from betheopt.graphs.model.names import Names
from betheopt.graphs.model.scopes import check_scopes, entries

_SURVIVES_LOG = 2**40  # Below this, a whole number is the rounded exponential of its logarithm.
_EXACT_FLOAT = 2**53  # Above this, a float is whole whatever number it stands for.


class GivenGroup(NamedTuple):
    """A group, with what is needed to find its factors in the user's list and to count with it.

    Attributes:
        group: The scopes and log-tables.
        items: Places in the user's list: one for an array of scopes, or else one for each factor.
        single: Whether the factors were given one by one.
        whole: Whether every weight is a whole number.
        integers: The weights themselves, if they are whole and their logarithms lose digits.
    """

    group: Group
    items: Ints
    single: bool = False
    whole: bool = False
    integers: Ints | None = None

    def whole_tables(self) -> Ints:
        """The weights as exact integers, if they are whole."""
        if self.integers is not None:
            return self.integers
        return np.rint(np.exp(self.group.log_tables)).astype(np.int64)


def stacks_of(
    factors: Iterable[Any], names: Names, in_logs: bool, by_name: bool, first: int = 0
) -> Iterator[GivenGroup]:
    """The groups in a list of factors, and then its single factors, stacked by shape.

    Args:
        factors: Pairs (scope, table).
        names: The variables.
        in_logs: Whether the tables hold logarithms.
        by_name: Whether even whole numbers in a scope are names.
        first: The number of items that come before these in the user's list.
    """
    singles = defaultdict(list)
    for number, scope, table, extra in entries(_numbered(factors, names, by_name)):
        if extra:
            raise ModelError(f"factor {number} must be a pair (scope, table)")
        values = as_array(table, f"the table of factor {number}")
        if scope.ndim == 1:
            singles[len(scope), values.shape].append((number, scope, values))
        else:
            scopes = check_scopes(scope, len(names.sizes), number)
            yield stack_of(scopes, values, names, in_logs, first + number)
    for members in singles.values():
        numbers, scope_list, tables = zip(*members, strict=True)
        try:
            scopes = check_scopes(np.array(scope_list), len(names.sizes), 0)
        except ModelError:
            for number, scope, _ in members:  # Again, to name the one at fault.
                check_scopes(scope[None], len(names.sizes), number)
            raise
        yield stack_of_singles(scopes, tables, names, in_logs, first + np.array(numbers))


def stack_of(scopes: Ints, tables: Floats, names: Names, in_logs: bool, item: int) -> GivenGroup:
    """An array of scopes, with one table to share or one for each."""
    stacked = tables.ndim == scopes.shape[1] + 1 and len(tables) in (1, len(scopes))
    return _checked(scopes, tables if stacked else tables[None], names, in_logs, np.array([item]))


def stack_of_singles(
    scopes: Ints, tables: Iterable[Floats], names: Names, in_logs: bool, items: Ints
) -> GivenGroup:
    """Factors that were given one by one, checked all at once."""
    tables = list(tables)
    try:
        if len({table.shape for table in tables}) > 1 or any(map(np.ma.is_masked, tables)):
            raise ModelError("the tables cannot be stacked")
        joined = np.array(tables)
        is_rounded = joined.dtype.kind == "f" and not in_logs and (joined >= _EXACT_FLOAT).any()
        if is_rounded or joined.dtype == object:  # Keep integers exact, and constants unwrapped.
            joined = np.stack([table.astype(object) for table in tables])
        return _checked(scopes, joined, names, in_logs, items)._replace(single=True)
    except (ModelError, TypeError):
        for row, table in enumerate(tables):  # Again, to name the one at fault.
            _checked(scopes[[row]], table[None], names, in_logs, items[[row]])
        raise


def _checked(scopes: Ints, tables: Floats, names: Names, in_logs: bool, items: Ints) -> GivenGroup:
    shape = tables.shape[1:]
    same_arity = len(shape) == scopes.shape[1]
    misfits = scopes[np.nonzero(names.sizes[scopes] != shape)[0]] if same_arity else scopes
    for scope in misfits[:1]:
        raise ModelError(
            f"factor {items[0]} has shape {shape}, but its variables "
            f"{[*map(names.label, scope.tolist())]} have {names.sizes[scope].tolist()} states"
        )
    shown = tables[0, ...] if len(tables) == 1 else tables
    try:
        logs = log_of_weights(None if in_logs else shown, shown if in_logs else None, "table")
    except ModelError as error:
        raise ModelError(f"factor {items[0]}: {error}") from None
    whole = not in_logs and _is_whole(tables)
    integers: Any = None
    if whole and (largest := int(tables.max(initial=0))) >= _SURVIVES_LOG:
        integers = tables.astype(np.int64) if largest < 2**63 else np.frompyfunc(int, 1, 1)(tables)
    return GivenGroup(Group(scopes, logs.reshape(tables.shape)), items, False, whole, integers)


def _is_whole(tables: Floats) -> bool:
    if tables.dtype == object:
        return all(
            value == int(value) and (isinstance(value, Rational) or value < _EXACT_FLOAT)
            for value in tables.flat
        )
    if tables.dtype.kind != "f":
        return True
    return bool((tables == np.floor(tables)).all() and float(tables.max(initial=0)) < _EXACT_FLOAT)


def _numbered(factors: Iterable[Any], names: Names, by_name: bool) -> Iterator[Any]:
    """The factors, with numbers in place of the names in their scopes."""
    for number, factor in enumerate(factors):
        if names.labels is not None and isinstance(factor, tuple | list) and factor:
            scope, *rest = factor
            if by_name or not _holds_numbers(scope):
                try:
                    factor = names.scope(scope), *rest
                except ModelError as error:
                    raise ModelError(f"factor {number}: {error}") from None
        yield factor


def _holds_numbers(scope: Any) -> bool:
    try:
        return np.asarray(scope).dtype.kind in "iuf"
    except ValueError:
        return False
