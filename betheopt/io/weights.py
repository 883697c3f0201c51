"""The numbers in the tables of a model's file."""

from collections.abc import Callable, Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np

from betheopt.foundations.arrays import Floats
from betheopt.foundations.errors import ModelError

ROUNDING = 0.02  # how far from 1 a distribution with rounded entries may sum


def check_distributions(table: Floats, scope: Sequence[Any], states: Mapping[Any, Any]) -> None:
    """Refuse a table of P(child | parents), the child last, unless each row is a distribution."""
    with np.errstate(over="ignore", invalid="ignore"):
        sound = (abs(table.sum(axis=-1) - 1) <= ROUNDING) & (table >= 0).all(axis=-1)
    for index in np.argwhere(np.logical_not(sound))[:1]:
        given = ", ".join(f"{p} = {states[p][i]}" for p, i in zip(scope, index, strict=False))
        row = table[*index].tolist()
        fault = f"is {row[:8]}, which is no distribution" if any(row) else "is missing"
        raise ModelError(f"P({scope[-1]}{' | ' * bool(given)}{given}) {fault}")


def entries_of(
    tables: list[list[str]], name: Callable[[int], str], in_logs: bool = False
) -> Floats:
    """The numbers in some tables of words, end to end. `name` says what table k is called."""
    try:
        return _numbers(list(chain.from_iterable(tables)), in_logs)
    except ValueError:
        for number, words in enumerate(tables):  # Again, to name the one at fault.
            try:
                _numbers(words, in_logs)
            except ValueError as error:
                raise ModelError(f"in {name(number)}, {str(error)[:80]}") from None
        raise


def _numbers(words: list[str], in_logs: bool) -> Floats:
    values = np.array(words, dtype=np.float64)
    if in_logs:
        return values
    for word in {words[index] for index in np.flatnonzero(values == 0).tolist()}:
        if word.lower().partition("e")[0].strip("+-0."):
            raise ValueError(f"{word[:20]} is beyond the range of a float")
    large = [index for index in np.flatnonzero(values >= 2**53) if words[index].isdecimal()]
    if large:  # Whole weights stay exact.
        values = values.astype(object)
        values[large] = [int(words[index]) for index in large]
    return values
