"""The integrand of a continuous model: its box, and its log-potentials."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from betheopt.foundations.arrays import Floats, Ints, as_floats, offsets, owners, ranges, refuse
from betheopt.foundations.clock import check_time
from betheopt.foundations.errors import ModelError

MAX_ARITY = 3
_BATCH = 2**20  # values in one call
_NUDGE = 1e-12  # relative: well above round-off, and far below any grid's spacing
LOG_ZERO = -1e30  # A lower log-potential is a zero.


class Potentials(NamedTuple):
    """k factors that share a function, and have one value of each parameter apiece."""

    scopes: Ints
    function: Callable[..., ArrayLike]
    parameters: tuple[Floats, ...]

    @property
    def arity(self) -> int:
        return self.scopes.shape[1]

    def take(self, rows: Any) -> "Potentials":
        return Potentials(self.scopes[rows], self.function, tuple(p[rows] for p in self.parameters))

    def log_values(self, points: Sequence[Floats] | Floats, nudge: float = _NUDGE) -> Floats:
        """The checked log-potentials at one array for each variable, with a row for each factor.

        A point has no mass. So where all is well a `nudge` away, a pole counts as a zero, and a
        formula such as 0 / 0 as its limit.
        """
        check_time()  # Every long loop over a continuous model comes through here or `forgiving`.
        points = np.broadcast_arrays(*points)
        column = (-1,) + (1,) * (points[0].ndim - 1)
        arguments = [*points, *(p.reshape(column) for p in self.parameters)]
        name = f"the log-potential on {self.scopes[0].tolist()}"
        try:
            # Potentials such as log(x > 0) divide by zero on purpose.
            with np.errstate(all="ignore"):
                values = _elementwise(self.function, arguments)
        except (TypeError, ValueError) as error:
            raise ModelError(
                f"{name} must take {len(arguments)} NumPy array(s) and work elementwise: {error}"
            ) from error
        if values.max() < np.inf:
            return values
        at, values = np.nonzero(~(values < np.inf)), values.copy()
        faulty = np.array([point[at] for point in points])[:, None]
        steps = np.outer(range(1, len(points) + 1), [-nudge, nudge])[..., None]
        beside = self.forgiving(at[0], faulty + steps * (abs(faulty) + nudge)).max(axis=0)
        for k in np.flatnonzero(beside == -np.inf)[:1]:
            raise ModelError(
                f"the log-potential on {self.scopes[at[0][k]].tolist()} is {values[at][k]} "
                f"at {faulty[:, 0, k].tolist()}"
            )
        values[at] = np.where(np.isnan(values[at]), beside, -np.inf)
        return values

    def forgiving(self, rows: Ints, points: Sequence[Floats] | Floats) -> Floats:
        """The log-potentials of these rows, a column each, with -inf wherever they fail.

        A search goes to the very ends of the box, and far enough out for a formula to overflow.
        """
        check_time()
        points, parameters = np.broadcast_arrays(*points), [p[rows] for p in self.parameters]
        try:
            with np.errstate(all="ignore"):
                values = np.asarray(self.function(*points, *parameters), dtype=float)
            return np.broadcast_to(
                np.where(np.abs(values) < -LOG_ZERO, values, -np.inf), points[0].shape
            )
        except (ArithmeticError, ValueError):  # as from np.vectorize(math.log), for one bad point
            if points[0].size == 1:
                return np.full(points[0].shape, -np.inf)
        axis = -1 if len(rows) > 1 else int(np.argmax(points[0].shape))
        halves = zip(*(np.array_split(x, 2, axis) for x in points), strict=True)
        shares = np.array_split(rows, 2) if len(rows) > 1 else [rows, rows]
        return np.concatenate(list(map(self.forgiving, shares, halves)), axis)

    def on_product(self, axes: Sequence[Floats] | Floats) -> Floats:
        """The values on the product of one row of each of `axes`: shape (k, m_1, ..., m_arity)."""
        return self.log_values(crossed(axes))


def crossed(axes: Sequence[Floats] | Floats, first: int = 1) -> list[Floats]:
    """The arrays, each with its axis `first` moved on so that they broadcast to a product."""
    places = range(first, first + len(axes))
    return [np.expand_dims(axis, tuple({*places} - {i})) for i, axis in enumerate(axes, first)]


@dataclass(frozen=True, repr=False, eq=False)
class Integrand:
    """What grids need of a `ContinuousModel`: a row (low, high) for each variable, and factors."""

    boxes: Floats
    groups: tuple[Potentials, ...]

    def within(self, window: ArrayLike) -> Floats:
        """The boxes, cut to one pair (low, high), or to one for each variable."""
        box = as_floats(window, "window")
        if box.shape not in ((2,), self.boxes.shape):
            raise ModelError("window must be one pair (low, high), or one for each variable")
        box = np.clip(box, self.boxes[:, :1], self.boxes[:, 1:])
        refuse(~(box[:, 0] < box[:, 1]), "window", "must have low < high, and meet the box")
        return box

    @cached_property
    def starts(self) -> Ints:
        """The number of each group's first factor."""
        return offsets([len(group.scopes) for group in self.groups])

    @cached_property
    def group_of(self) -> Ints:
        return owners(self.starts)

    @cached_property
    def scope_table(self) -> Ints:
        """Each factor's variables, padded with -1."""
        table = np.full((self.starts[-1], MAX_ARITY), -1)
        for start, group in zip(self.starts, self.groups, strict=False):
            table[start : start + len(group.scopes), : group.arity] = group.scopes
        return table

    @cached_property
    def arities(self) -> Ints:
        return (self.scope_table >= 0).sum(axis=1)

    def of_arity(self, arity: int) -> tuple[Ints, Ints]:
        """The numbers and scopes of the factors of this many variables."""
        factors = np.flatnonzero(self.arities == arity)
        return factors, self.scope_table[factors, :arity]

    @cached_property
    def incident(self) -> list[list[tuple[int, list[int]]]]:
        """For each variable, the number and scope of each factor that joins it to others."""
        found: list[list[tuple[int, list[int]]]] = [[] for _ in self.boxes]
        for factors, scopes in map(self.of_arity, (2, 3)):
            for factor, scope in zip(factors.tolist(), scopes.tolist(), strict=True):
                for variable in scope:
                    found[variable].append((factor, scope))
        return found

    def traits(self, factors: Ints) -> Floats:
        """A row for each factor, its group and its parameters, that is alike if the factors are."""
        table = np.zeros(
            (self.starts[-1], 1 + max((len(g.parameters) for g in self.groups), default=0))
        )
        table[:, 0] = self.group_of
        for start, group in zip(self.starts, self.groups, strict=False):
            for column, values in enumerate(group.parameters, 1):
                table[start : start + len(values), column] = values
        return table[factors]

    @cached_property
    def unary_counts(self) -> Ints:
        """How many factors each variable has to itself."""
        return np.bincount(self.of_arity(1)[1].ravel(), minlength=len(self.boxes))

    @cached_property
    def kinds(self) -> Ints:
        """A number for each variable, shared only by those with the same box and potential."""
        starts, factors = self._unary_factors
        numbers = np.where(self.unary_counts > 1, np.arange(len(self.boxes)), -1)
        traits = self.traits(factors[starts[:-1][self.unary_counts == 1]])
        table = np.full((len(self.boxes), traits.shape[1]), -1.0)
        table[self.unary_counts == 1] = traits
        return np.unique(np.column_stack([self.boxes, numbers, table]), False, True, axis=0)[1]

    @cached_property
    def _unary_factors(self) -> tuple[Ints, Ints]:
        factors, scopes = self.of_arity(1)
        return offsets(self.unary_counts), factors[np.argsort(scopes[:, 0], kind="stable")]

    def unary(self, variables: Ints, x: Floats) -> Floats:
        """The sum of each variable's unary log-potentials at its column of `x`, `forgiving`."""
        (starts, factors), total = self._unary_factors, np.zeros(x.shape)
        step = max(1, _BATCH // len(x) // max(1, self.unary_counts.max()))
        wanted = np.flatnonzero(self.unary_counts[variables])
        for columns in (wanted[at : at + step] for at in range(0, len(wanted), step)):
            counts = self.unary_counts[variables[columns]]
            terms = factors[ranges(starts[variables[columns]], counts)]
            values = self.joint(terms, [x[:, np.repeat(columns, counts)]])
            several = len(terms) > len(columns)
            total[:, columns] = (
                np.add.reduceat(values, offsets(counts)[:-1], 1) if several else values
            )
        return total

    def log_density(self, points: Floats) -> Floats:
        """The sum of all log-potentials, at each row of `points`, which lie in the box."""
        total = np.zeros(len(points))
        for group in (group for group in self.groups if len(group.scopes)):
            total += group.log_values(points.T[group.scopes.T]).sum(axis=0)
        return total

    def joint(self, factors: Ints, points: Sequence[Floats] | Floats) -> Floats:
        """Log-potentials of one arity, `forgiving`. Each array's last axis runs over `factors`."""
        points, numbers = np.broadcast_arrays(*points), self.group_of[factors]
        rows = factors - self.starts[numbers]
        if numbers.min() == numbers.max():
            return self.groups[numbers[0]].forgiving(rows, points)
        values, order = np.empty(points[0].shape), np.argsort(numbers, kind="stable")
        for own in np.split(order, np.flatnonzero(np.diff(numbers[order])) + 1):
            group = self.groups[numbers[own[0]]]
            values[..., own] = group.forgiving(rows[own], [axis[..., own] for axis in points])
        return values

    def along(self, factors: Ints, values: Floats, varied: Any, lines: Ints, x: Floats) -> Floats:
        """`joint` on lines, each a factor with one variable `varied` and the others at `values`."""
        return self.joint(
            factors[lines], np.where(varied[:, None, lines], x, values[:, None, lines])
        )


def _elementwise(function: Callable[..., ArrayLike], arguments: list[Floats]) -> Floats:
    """The function's values, of which a few are computed again alone.

    The shape would not tell a reduction from a constant, nor show one inside a longer formula.
    """
    shape = arguments[0].shape
    values = np.broadcast_to(as_floats(function(*arguments), "its value"), shape)
    stretched = np.broadcast_arrays(*arguments)
    for share in (0.0, 0.31, 0.47, 0.73, 1.0):
        at = np.unravel_index(round(share * (values.size - 1)), shape)
        cell = tuple(slice(i, i + 1) for i in at)
        alone = as_floats(function(*(a[cell] for a in stretched)), "its value").item()
        if not (
            math.isclose(alone, values[at], rel_tol=1e-6, abs_tol=1e-6) or np.isnan(values[at])
        ):
            raise ValueError(
                f"it is {alone:g} at a point alone and {values[at]:g} there among others, "
                "as with np.max for np.maximum"
            )
    return values
