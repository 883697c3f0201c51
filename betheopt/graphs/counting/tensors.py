"""The product of two tables, summed or maximised over some variables, without underflow.

Plain floating point is several times quicker than log space, and lets BLAS do the heavy products.
So each table records how far below its peak its positive entries go, and logarithms are used only
for a product in which an entry could be lost.
"""

import math
from typing import NamedTuple

import numpy as np

from betheopt.foundations import simd
from betheopt.foundations.arrays import Floats, Ints
from betheopt.foundations.kernels import kernel, leaf_kernel
from betheopt.graphs.counting.passes import BLOCK, LOWEST, spread
from betheopt.graphs.counting.trees import step_cost

_DEPTH = 600.0  # An entry of e^-600 is still 1e47 times the least float.
_SUM, _LOG_SUM, _MAXIMUM = range(3)

Legs = tuple[int, ...]


class Tensor(NamedTuple):
    """A flat table whose largest weight is exp(`level`).

    `table` is proportional to the weights and has the largest entry `peak`. If `peak` is None, it
    holds their logarithms, less `level`. No positive weight is below exp(`level` - `depth`).
    """

    legs: Legs
    table: Floats
    level: float
    depth: float
    peak: float | None

    @classmethod
    def of_logs(cls, legs: Legs, logs: Floats, level: float = 0.0) -> "Tensor":
        least, most = _extremes(logs, -np.inf)
        if most == -np.inf:
            return cls(legs, logs, -math.inf, 0.0, None)
        return cls(legs, logs - most, level + most, most - least, None)

    def logs(self) -> Floats:
        """The logarithms of the weights, less `level`."""
        if self.peak is None:
            return self.table
        with np.errstate(divide="ignore"):
            return np.log(self.table) - math.log(self.peak)


def summed(one: Tensor, other: Tensor, legs: Legs, sizes: Ints) -> Tensor:
    """The product of two tables, summed over every variable that is not in `legs`."""
    one, other = (one, other) if len(one.table) >= len(other.table) else (other, one)
    level = one.level + other.level
    big, small = (np.exp(t.table) if t.peak is None else t.table for t in (one, other))
    small = (small / other.peak if other.peak else small) * (1 / (one.peak or 1))
    if len(big) > BLOCK and _suits_matrices(one, other, legs, sizes):
        table = by_matrices(one.legs, big, other.legs, small, legs, sizes)
    else:
        table = _directly(one.legs, big, other.legs, small, legs, sizes, _SUM)
    least, most = _extremes(table, 0.0)
    if one.depth + other.depth < _DEPTH or table.min() > math.exp(-_DEPTH):
        if not most:
            return Tensor(legs, table, -math.inf, 0.0, 1.0)
        return Tensor(legs, table, level + math.log(most), math.log(most / least), most)
    table = _directly(one.legs, one.logs(), other.legs, other.logs(), legs, sizes, _LOG_SUM)
    return Tensor.of_logs(legs, table, level)


def maximised(one: Tensor, other: Tensor, legs: Legs, sizes: Ints) -> Tensor:
    """The product of two tables, maximised over every variable that is not in `legs`."""
    table = _directly(one.legs, one.logs(), other.legs, other.logs(), legs, sizes, _MAXIMUM)
    return Tensor.of_logs(legs, table, one.level + other.level)


def by_matrices(
    one: Legs, first: Floats, other: Legs, second: Floats, legs: Legs, sizes: Ints
) -> Floats:
    """The summed product of two flat tables of any type of number, as a stack of matrices."""
    batch = [v for v in legs if v in one and v in other]
    inner = [v for v in one if v in other and v not in legs]
    rows, columns = [v for v in legs if v not in other], [v for v in legs if v not in one]

    def stack(own: Legs, table: Floats, outer: list[int]) -> Floats:
        table = _arranged(own, table, (*batch, *inner, *outer), sizes)
        return table.reshape(sizes[batch].prod(), sizes[inner].prod(), -1)

    product = stack(one, first, rows).mT @ stack(other, second, columns)
    return _arranged((*batch, *rows, *columns), product.ravel(), legs, sizes)


def _arranged(own: Legs, table: Floats, legs: Legs, sizes: Ints) -> Floats:
    """A flat table with its axes in the order of `legs`, and summed over any others."""
    if own == legs:
        return table
    if table.dtype != object:  # NumPy is slow to transpose many short axes.
        return _directly(own, table, (), np.ones(1), legs, sizes, _SUM)
    axes = [own.index(v) for v in dict.fromkeys(legs + own)]
    turned = table.reshape(sizes[list(own)]).transpose(axes)
    return turned.reshape(sizes[list(legs)].prod(), -1).sum(axis=1)


def _suits_matrices(one: Tensor, other: Tensor, legs: Legs, sizes: Ints) -> bool:
    both = {*one.legs, *other.legs}
    products = sizes[list(both)].prod(dtype=float)
    entries = len(one.table) + len(other.table) + sizes[list(legs)].prod(dtype=float)
    cheaper = step_cost(products, entries, True) < step_cost(products, entries, False)
    return cheaper and both >= {*legs}


def _directly(
    one: Legs, first: Floats, other: Legs, second: Floats, legs: Legs, sizes: Ints, rule: int
) -> Floats:
    variables = [*legs, *(v for v in dict.fromkeys(one + other) if v not in legs)]
    out = np.empty(math.prod(map(sizes.item, legs)))  # Unlike numba, NumPy asks for huge pages.
    names = np.array([*variables, *one, *other], dtype=np.int64)
    _product(names, len(legs), len(variables), len(one), sizes, first, second, rule, out)
    return out


@kernel
def _offsets(variables: Ints, one: Ints, other: Ints, sizes: Ints) -> Ints:
    """Two rows: where each of two tables has each joint state of `variables`."""
    entries = 1
    for variable in variables:
        entries *= sizes[variable]
    index = np.zeros((2, entries), dtype=np.uint32)
    for row, legs in enumerate((one, other)):
        length = 1
        for variable in variables[::-1]:
            stride = 0
            for leg in legs:
                stride = 1 if leg == variable else stride * int(sizes[leg])
            length = spread(index[row], length, sizes[variable], stride)
    return index


@kernel
def _product(
    names: Ints,
    kept: int,
    count: int,
    arity: int,
    sizes: Ints,
    first: Floats,
    second: Floats,
    rule: int,
    out: Floats,
) -> None:
    """`names` lists `count` variables, the `kept` ones first, and then the legs of both tables."""
    one, other, cut, length = names[count : count + arity], names[count + arity :], kept, 1
    while cut and length * sizes[names[cut - 1]] <= max(BLOCK, sizes[names[cut - 1]]):
        cut, length = cut - 1, length * sizes[names[cut - 1]]
    outer = _offsets(names[:cut], one, other, sizes)
    inner = _offsets(names[cut:kept], one, other, sizes)
    terms, total = _offsets(names[kept:count], one, other, sizes), np.empty(length)
    for block in range(outer.shape[1]):
        a, b = first[outer[0, block] :], second[outer[1, block] :]
        _block(a, b, terms, inner, rule, out[block * length : (block + 1) * length], total)


@leaf_kernel
def _block(
    first: Floats, second: Floats, terms: Ints, inner: Ints, rule: int, out: Floats, total: Floats
) -> None:
    left, right = inner[0], inner[1]
    out[:] = 0.0 if rule == _SUM else -np.inf
    for term in range(terms.shape[1]):
        a, b = first[terms[0, term] :], second[terms[1, term] :]
        if rule == _SUM:
            for entry in range(len(out)):
                out[entry] += a[left[entry]] * b[right[entry]]
        else:
            for entry in range(len(out)):
                out[entry] = max(out[entry], a[left[entry]] + b[right[entry]])
    if rule == _LOG_SUM:
        total[:] = 0.0
        for term in range(terms.shape[1]):
            a, b = first[terms[0, term] :], second[terms[1, term] :]
            for entry in range(len(out)):
                total[entry] += simd.exp(a[left[entry]] + b[right[entry]] - max(out[entry], LOWEST))
        for entry in range(len(out)):
            out[entry] += simd.log(max(total[entry], 1.0))


@leaf_kernel
def _extremes(table: Floats, zero: float) -> tuple[float, float]:
    """The least entry above `zero`, and the largest entry."""
    floor, ceiling = simd.ordinal(zero), simd.ordinal(np.inf)
    least, most = ceiling, floor
    for entry in range(len(table)):
        rank = simd.ordinal(table[entry])
        least, most = min(least, rank if rank > floor else ceiling), max(most, rank)
    return simd.from_ordinal(least), simd.from_ordinal(most)
