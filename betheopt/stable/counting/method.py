"""What a method of counting one part is given, and what it answers."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from fractions import Fraction
from itertools import islice
from typing import Any, NamedTuple

from flint import fmpz

from betheopt.foundations.arrays import Floats, Ints
from betheopt.stable.counting.parts import Part
from betheopt.stable.counting.rationals import Rationals

MEMORY = 4e9  # bytes, for any one method
_PRIME_BITS = 48  # Five bits short of a float's 53, so that a few residues add up exactly.

Advance = Callable[[float], Any]  # told of the nominal seconds as they are spent


class Task(NamedTuple):
    """A part, its weights as logarithms and as exact numbers, and whether marginals are wanted."""

    part: Part
    log_weights: Floats
    rationals: Rationals
    marginals: bool


class Sum(NamedTuple):
    """A part's log Z and marginals, and how many configurations it has if that was found too."""

    log_z: float
    marginals: Floats | None = None
    configurations: int = 0


class PricedCount(NamedTuple):
    """An exact count that has been priced but not run."""

    seconds: float
    run: Callable[[Advance], int | Fraction]


UNAFFORDABLE = PricedCount(math.inf, lambda advance: 0)


class Method(ABC):
    """One way to sum over a part, in so many nominal `seconds`: infinite if it does not apply."""

    name: str
    seconds = math.inf

    @abstractmethod
    def evaluate(self, advance: Advance) -> Sum:
        """The sum in floating point."""

    @abstractmethod
    def count(self, found: Sum, limit: float) -> PricedCount:
        """The same Z in exact arithmetic. Pricing it costs less than `limit`."""


def modular_count(
    remainders: Callable[[list[int], Advance], Iterable[float]],
    seconds: float,
    log_z: float,
    integers: Ints,
    scale: int,
) -> PricedCount:
    """Z, by the Chinese remainder theorem on the whole number `scale` Z, with 8 bits to spare.

    Each prime takes `seconds`, and as much again as it costs to reduce the `integers` by it.
    """
    count = int((max(log_z + math.log(scale), 0) / math.log(2) + 8) / (_PRIME_BITS - 0.01)) + 1

    def run(advance: Advance) -> Fraction:
        odds = range(2**_PRIME_BITS - 1, 0, -2)
        primes, number, modulus = [*islice((k for k in odds if fmpz(k).is_prime()), count)], 0, 1
        for residue, prime in zip(remainders(primes, advance), primes, strict=True):
            number += modulus * ((int(residue) - number) * pow(modulus, -1, prime) % prime)
            modulus *= prime
        return Fraction(number, scale)

    bits = sum(map(int.bit_length, integers.flat)) if integers.dtype == object else 0
    seconds += 2e-4 + 2e-8 * count + 1e-8 * integers.size + 4e-10 * bits
    return PricedCount(count * seconds, run)
