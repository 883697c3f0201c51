"""Log-supermodularity: f(x) f(y) <= f(x ∧ y) f(x ∨ y), perhaps after reversing some variables."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations, product
from typing import NamedTuple

import numpy as np

from betheopt.foundations.arrays import Floats, Ints, Mask
from betheopt.foundations.kernels import kernel
from betheopt.foundations.report import Summary
from betheopt.foundations.sparse import two_colouring
from betheopt.graphs.model.flat import Group

_ROUNDING = 1e-14  # of a second difference, relative to its four logarithms
_MAX_SUPPORT = 2**15  # A table with zeros needs every pair of its positive entries compared.
_MAX_ARITY = 10  # and every way of reversing its variables tried


class Violation(NamedTuple):
    """Two joint states of one factor, with log f(x) f(y) - log f(x ∧ y) f(x ∨ y) = excess > 0."""

    scope: tuple[int, ...]
    x: tuple[float, ...]
    y: tuple[float, ...]
    excess: float


@dataclass(frozen=True, repr=False, eq=False)
class Attractiveness(Summary):
    """Whether a model's factors are all log-supermodular. It is true if flips make them so.

    Attributes:
        flips: Which variables to reverse: none if the model is attractive as it stands. None if
            no flips will do.
        violation: A pair that violates the inequality in the model as it stands, or None.

    Example:
        >>> import betheopt as bo
        >>> verdict = bo.graphs.attractiveness(bo.models.ising([(0, 1)], coupling=-1.0))
        >>> bool(verdict), int(verdict.flips.sum())
        (True, 1)
    """

    flips: Mask | None
    violation: Violation | None

    def __bool__(self) -> bool:
        return self.flips is not None

    def lines(self) -> Iterator[str]:
        if self.flips is None:
            yield "Not attractive" if self.violation else "Too large to test"
        elif self.flips.any():
            yield f"Attractive after reversing {self.flips.sum()} of {len(self.flips)} variables"
        else:
            yield "Attractive: every factor is log-supermodular"
        if self.violation:
            yield f"  {self.violation}"


def classify(variables: int, groups: Sequence[Group]) -> Attractiveness:
    """Each pair of variables in a factor may need like flips, or unlike ones: a 2-colouring."""
    like, unlike = [np.empty((0, 2), dtype=np.int64)], [np.empty((0, 2), dtype=np.int64)]
    violation, decided = None, True
    for group in (group for group in groups if group.arity > 1):
        positive = group.log_tables.min() > -np.inf
        needs = _needs_of_positive(group) if positive else _needs_with_zeros(group)
        if needs is None:
            decided = False
            continue
        for index, axes in enumerate(combinations(range(group.arity), 2)):
            for pairs, needed in zip((like, unlike), needs[index], strict=True):
                rows = np.broadcast_to(needed, len(group.scopes))
                pairs.append(np.compress(rows, group.scopes, axis=0)[:, axes])
        faulty = np.flatnonzero(needs[:, 1].any(axis=0))
        if violation is None and len(faulty):
            violation = _violation(group.scopes[faulty[0]], group.log_tables[faulty[0]])
    flips = two_colouring(variables, np.concatenate(like), np.concatenate(unlike))
    return Attractiveness(flips if decided else None, violation)


def _mixed_differences(tables: Floats, first: int, second: int) -> tuple[Floats, Floats]:
    """Second differences across two axes of stacked tables, and their rounding errors."""
    tables = np.moveaxis(tables, (first + 1, second + 1), (1, 2))
    low, high = tables[:, :-1, :-1], tables[:, 1:, 1:]
    left, right = tables[:, 1:, :-1], tables[:, :-1, 1:]
    error = _ROUNDING * (1 + np.abs(low) + np.abs(high) + np.abs(left) + np.abs(right))
    return (high - left) - (right - low), error


def _needs_of_positive(group: Group) -> Mask:
    """Whether each pair of axes needs like flips, and unlike ones: shape (pairs, 2, tables).

    Without zeros, the inequality holds everywhere if it holds on every unit square.
    """
    needs = []
    for axes in combinations(range(group.arity), 2):
        differences, error = _mixed_differences(group.log_tables, *axes)
        within = tuple(range(1, group.arity + 1))
        needs.append([(differences > error).any(within), (differences < -error).any(within)])
    return np.array(needs)


def _needs_with_zeros(group: Group) -> Mask | None:
    """The same, from the orientations in which each table passes. None if that is too slow."""
    shape = group.log_tables.shape[1:]
    rows = group.log_tables.reshape(len(group.log_tables), -1)
    if group.arity > _MAX_ARITY or (rows > -np.inf).sum(axis=1).max() > _MAX_SUPPORT:
        return None
    turns = np.array([(False, *rest) for rest in product((False, True), repeat=group.arity - 1)])
    passes = np.empty((len(turns), len(rows)), dtype=bool)
    for index, turn in enumerate(turns):
        turned = np.flip(group.log_tables, tuple(1 + np.flatnonzero(turn)))
        passes[index] = _violating_entries(turned, shape)[:, 0] < 0
    # A table passes in an orientation just when each of its independent blocks does, so the
    # orientations that pass are described by pairs of axes.
    differ = [turns[:, i] != turns[:, j] for i, j in combinations(range(group.arity), 2)]
    return np.array([[~passes[unlike].any(0), ~passes[~unlike].any(0)] for unlike in differ])


def _violation(scope: Ints, table: Floats) -> Violation:
    if table.min() == -np.inf:
        entries = _violating_entries(table[None], table.shape)[0]
        x, y = np.transpose(np.unravel_index(entries, table.shape))
    else:
        x, y = next(_violating_squares(table))
    excess = table[*x] + table[*y] - table[*np.minimum(x, y)] - table[*np.maximum(x, y)]
    return Violation(tuple(scope.tolist()), tuple(x.tolist()), tuple(y.tolist()), float(excess))


def _violating_squares(table: Floats) -> Iterator[tuple[Ints, Ints]]:
    for axes in combinations(range(table.ndim), 2):
        differences, error = _mixed_differences(table[None], *axes)
        steps = np.eye(table.ndim, dtype=np.int64)[list(axes)]
        for corner in np.argwhere(np.moveaxis((differences < -error)[0], (0, 1), axes)):
            yield corner + steps[0], corner + steps[1]


def _violating_entries(tables: Floats, shape: tuple[int, ...]) -> Ints:
    """For each table, the flat indices of a violating pair, or -1."""
    strides = np.cumprod((1, *shape[:0:-1]))[::-1]
    terms = np.ascontiguousarray(np.indices(shape).reshape(len(shape), -1).T * strides)
    found = np.full((len(tables), 2), -1)
    _compare_all_pairs(np.array(tables.reshape(len(tables), -1), order="C"), terms, found)
    return found


@kernel
def _compare_all_pairs(rows: Floats, terms: Ints, found: Ints) -> None:
    for row in range(len(rows)):
        table = rows[row]
        for x in range(len(table)):
            if table[x] == -np.inf or found[row, 0] >= 0:
                continue
            for y in range(x):
                if table[y] == -np.inf:
                    continue
                meet = 0
                for axis in range(terms.shape[1]):
                    meet += min(terms[x, axis], terms[y, axis])
                error = _ROUNDING * (1 + 2 * abs(table[x]) + 2 * abs(table[y]))
                if table[x] + table[y] - error > table[meet] + table[x + y - meet]:
                    found[row, 0], found[row, 1] = x, y
