"""Dense rectangular permanents and partial matchings, by a sum for every subset of the rows.

After some columns, entry S is the weight of the ways in which just the rows S are matched or given
up. This is the frontier recursion with every state present, so it runs on plain arrays.
"""

import math
from collections import deque
from collections.abc import Iterator

import numpy as np

from betheopt.foundations import residues
from betheopt.foundations.arrays import Floats
from betheopt.foundations.kernels import in_threads, inline_kernel, kernel, vector_kernel
from betheopt.foundations.residues import multiply_add
from betheopt.stable.counting.matrices.matchings import Matching, dual_scaled
from betheopt.stable.counting.method import MEMORY, Advance, PricedCount, Sum, Task, modular_count

_BLOCK_ROWS, _CHUNK_ROWS = 10, 19
_TERM_SECONDS = 3e-10
_MARGINALS_COST, _RESIDUE_COST = 4, 2


class Subsets(Matching):
    """Every term is positive, and the largest is scaled to 1, so none that matters underflows."""

    name = "subset recursion"

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        m, n = self.cells.shape
        arrays = n + 3 if self.marginals else 3
        if max(8 * arrays * 2**m, 40 * (m + n) ** 2) <= MEMORY:
            self.pass_seconds = n * (1e-5 + _TERM_SECONDS * m * 2**m)
            passes = _MARGINALS_COST if self.marginals else 1
            self.seconds = 3e-4 + 5e-8 * (m + n) ** 2 + passes * self.pass_seconds

    def evaluate(self, advance: Advance) -> Sum:
        (m, n), (cells, rows, columns) = self.cells.shape, self.logs()
        # Two copies of the matrix, joined at their unmatched lines, have perfect matchings.
        twice = np.full((m + n, m + n), -np.inf)
        twice[:m, :n], twice[m:, n:] = cells, cells.T
        np.fill_diagonal(twice[:m, n:], 2 * rows)
        np.fill_diagonal(twice[m:, :n], 2 * columns)
        twice, log_scale = dual_scaled(twice)
        cells = (twice[:m, :n] + twice[m:, n:].T) / 2
        weights = np.exp(np.column_stack([cells.T, twice[m:, :n].diagonal() / 2]))
        given_up = np.exp(twice[:m, n:].diagonal() / 2)
        earlier = [_products(given_up, 0.0)]
        for sums in self._onward(earlier[0], weights, 0, advance):
            earlier = [*earlier, sums] if self.marginals else [sums]
        total = earlier.pop()[-1]
        if not self.marginals:
            return Sum(math.log(total) + log_scale / 2)
        later, slopes = _products(np.zeros(m), 0.0), np.empty((n, m))
        for sums in self._onward(later, weights[::-1], 0, advance):
            _meetings(earlier.pop(), later, slopes[len(earlier)])
            later = sums
        chances = (weights[:, :m] * slopes).T / total
        return Sum(math.log(total) + log_scale / 2, self.by_edge(chances))

    def count(self, found: Sum, limit: float) -> PricedCount:
        (m, n), (cells, rows, columns) = self.cells.shape, self.exact_weights()
        # Each row is made whole with its own empty weight, and then each column with its own.
        by_row = np.array([value.denominator for value in rows], dtype=object)
        entries = np.column_stack([cells.T * by_row, columns]).ravel()
        integers, scale = residues.cleared(entries, (m + 1) * np.arange(n + 1))
        given_up = np.array([value.numerator for value in rows], dtype=object)
        scale *= residues.product(by_row)

        def remainders(primes: list[int], advance: Advance) -> Iterator[float]:
            for prime in primes:
                first = _products(residues.reduced(given_up, prime), float(prime))
                weights = residues.reduced(integers, prime).reshape(n, m + 1)
                yield deque(self._onward(first, weights, prime, advance), maxlen=1).pop()[-1]

        seconds = _RESIDUE_COST * self.pass_seconds
        return modular_count(remainders, seconds, found.log_z, integers, scale)

    def _onward(
        self, sums: Floats, weights: Floats, prime: int, advance: Advance
    ) -> Iterator[Floats]:
        """The sums after each column, whose `weights` are its cells' and then its empty one."""
        firsts = range(0, len(sums), 2**_CHUNK_ROWS)
        for column in weights:
            old, sums = sums, np.empty_like(sums)
            chunks = [(old, sums, first, column.copy(), float(prime)) for first in firsts]
            in_threads(lambda arguments: _add_column(*arguments), chunks)
            advance(self.pass_seconds / len(weights) * (_RESIDUE_COST if prime else 1))
            yield sums


@kernel
def subset_sums(weights: Floats, given_up: Floats, marginals: bool) -> tuple[float, Floats]:
    """Z and its derivatives by the cells, as `Subsets` finds them but in one call, for few rows."""
    columns, rows = len(weights), len(given_up)
    earlier, slopes = [_products(given_up, 0.0)], np.zeros((columns, rows))
    for column in weights:
        earlier.append(np.empty(2**rows))
        _add_column(earlier[-2], earlier[-1], 0, column, 0.0)
    later, spare = _products(np.zeros(rows), 0.0), np.empty(2**rows)
    for j in range(columns - 1 if marginals else -1, -1, -1):
        _meetings(earlier[j], later, slopes[j])
        _add_column(later, spare, 0, weights[j], 0.0)
        later, spare = spare, later
    return earlier[-1][-1], slopes


@kernel
def _products(factors: Floats, prime: float) -> Floats:
    """The product over each subset of the factors, modulo the prime unless that is 0."""
    products = np.zeros(2 ** len(factors))
    products[0] = 1
    for row, factor in enumerate(factors):
        _add_run(products, 2**row, factor, products, 0, 2**row, prime)
    return products


@inline_kernel
def _add_run(
    new: Floats, at: int, weight: float, old: Floats, start: int, length: int, prime: float
) -> None:
    """new[at:][:length] += weight · old[start:][:length]. Unsigned indices let it vectorise."""
    to, source = np.uint64(at), np.uint64(start)
    if prime:
        reciprocal = 1 / prime
        for k in range(np.uint64(length)):
            new[to + k] = multiply_add(weight, old[source + k], new[to + k], prime, reciprocal)
    else:
        for k in range(np.uint64(length)):
            new[to + k] += weight * old[source + k]


@kernel
def _add_column(old: Floats, new: Floats, first: int, weights: Floats, prime: float) -> None:
    """new[S] = empty · old[S] + Σ_{i in S} weights[i] · old[S - i], for one chunk of the S."""
    block = min(len(old), 2**_BLOCK_ROWS)
    for start in range(first, min(first + 2**_CHUNK_ROWS, len(old)), block):
        new[start : start + block] = 0.0
        _add_run(new, start, weights[-1], old, start, block, prime)
        for row in range(len(weights) - 1):
            bit = 1 << row
            if weights[row] != 0 and (bit < block or start & bit):
                for at in range(start | bit, start + block, 2 * bit):
                    _add_run(new, at, weights[row], old, at - bit, min(bit, block), prime)


@vector_kernel
def _meetings(earlier: Floats, later: Floats, slopes: Floats) -> None:
    """slopes[i] = Σ earlier[S] later[T], over the ways to split the rows but i into S and T."""
    for row in range(len(slopes)):
        bit, total = 1 << row, 0.0
        others = np.uint64(len(later) - 1 - bit)
        for start in range(0, len(earlier), 2 * bit):
            for k in range(np.uint64(start), np.uint64(start + bit)):
                total += earlier[k] * later[others - np.uint64(k)]
        slopes[row] = total
