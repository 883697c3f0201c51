"""Whole numbers of any size, as their remainders modulo primes that fit in a float."""

import math
from collections.abc import Iterable, Sequence
from fractions import Fraction
from numbers import Integral, Rational
from typing import Any

import numpy as np
from numba import float64
from numba.extending import intrinsic, overload

from betheopt.foundations.arrays import Floats, Ints, owners
from betheopt.foundations.kernels import inline_kernel


def exact_type(values: Any) -> type | None:
    """int if an array holds whole numbers only, Fraction if also Fractions, and otherwise None."""
    if values is None or (
        values.dtype.kind == "f" and np.count_nonzero(values != np.floor(values))
    ):
        return None
    kind: type = int
    for value in values.flat if values.dtype == object else ():
        if isinstance(value, Rational) and not isinstance(value, Integral):
            kind = Fraction
        elif value != int(value):
            return None
    return kind


def exactly(values: Any) -> Any:
    """Whole or rational numbers of any type, as an array of Python's ints and Fractions."""
    if values.dtype.kind in "iu":
        return values.astype(object)
    numbers = [
        int(value) if value == int(value) else Fraction(value.numerator, value.denominator)
        for value in values.flat
    ]
    return np.array(numbers, dtype=object).reshape(values.shape)


def reduced(integers: Ints, moduli: int | Sequence[int]) -> Floats:
    """The residues as floats. A list of moduli adds a last axis."""
    return np.mod.outer(integers, np.array(moduli, dtype=integers.dtype)).astype(np.float64)


def cleared(values: Any, starts: Ints) -> tuple[Ints, int]:
    """Rationals made whole by one factor for each segment, and the product of those factors."""
    numerators = np.array([value.numerator for value in values], dtype=object)
    denominators = np.array([value.denominator for value in values], dtype=object)
    factors = np.lcm.reduceat(denominators, starts[:-1])
    integers = numerators * (factors[owners(starts)] // denominators)
    small = np.abs(integers).max() < 2**62
    return integers.astype(np.int64) if small else integers, product(factors)


def product(factors: Iterable[Any]) -> Any:
    """The product of exact numbers, by pairs, since a running product takes quadratic time."""
    level = [factor for factor in factors if factor != 1] or [1]
    while len(level) > 1:
        level = [math.prod(level[k : k + 2]) for k in range(0, len(level), 2)]
    return level[0]


def logarithm(number: int | Fraction) -> float:
    """The logarithm of a positive number of any size."""
    if 1e-300 < number < 1e300:
        return math.log(number)
    return math.log(number.numerator) - math.log(number.denominator)


def product_seconds(bits: float) -> float:
    """The nominal cost of a product of so many bits, by Karatsuba's method."""
    return 3e-11 * bits**1.6


def determinant_seconds(size: int, bits: float) -> float:
    """The nominal cost of FLINT's determinant of whole entries of so many bits."""
    return (1 + size * bits / 60) * size**2 * (1.5e-10 * size + 1e-8 + 2e-11 * bits)


def _fused(a: float, b: float, c: float) -> float:
    """a b + c for whole numbers, rounded once."""
    return float(int(a) * int(b) + int(c))


@intrinsic
def _fma(_context: Any, a: Any, b: Any, c: Any) -> Any:
    return float64(float64, float64, float64), lambda _, builder, __, terms: builder.fma(*terms)


overload(_fused, strict=False)(lambda a, b, c: lambda a, b, c: _fma(a, b, c))


@inline_kernel
def multiply_add(a: float, b: float, c: float, prime: float, reciprocal: float) -> float:
    """A whole number smaller than the prime, of either sign, that is congruent to a b + c."""
    high = a * b
    quotient = np.rint((high + c) * reciprocal)
    return _fused(-quotient, prime, high) + (_fused(a, b, -high) + c)
