"""Glynn's formula for dense permanents.

    per A = 2^(1-n) Σ_δ (∏_i δ_i) ∏_j Σ_i δ_i A[i, j],   over δ in {±1}^n with δ_0 = 1.

The rows fall into three groups, and each group's column sums are tabulated for all its signs. A
term then costs one addition and one product for each column, and no error builds up along the way.
"""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from betheopt.foundations import residues
from betheopt.foundations.arrays import Floats, Ints
from betheopt.foundations.kernels import in_threads, kernel, vector_kernel
from betheopt.foundations.residues import multiply_add
from betheopt.stable.counting.matrices.matchings import Matching, dual_scaled
from betheopt.stable.counting.method import Advance, PricedCount, Sum, Task, modular_count

_SMALLEST, _LARGEST = 9, 44
_INNER_ROWS, _MIDDLE_ROWS, _CHUNK_ROWS = 7, 9, 5
_FACTOR_SECONDS = 5e-11
_MARGINALS_COST, _RESIDUE_COST = 6, 4
_BALANCING_SWEEPS = 500


class _Signs(NamedTuple):
    """Sign patterns on a group of rows, with the parity and the column sums of each."""

    signs: Ints
    parities: Floats
    sums: Floats


class Glynn(Matching):
    """A permanent. A rectangular one is squared by rows that stand for the unmatched columns."""

    name = "Glynn's formula"

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        self.size = len(self.columns)
        if _SMALLEST <= self.size <= _LARGEST and not self.rows.optional.any():
            self.orderings = math.factorial(self.size - len(self.rows))  # of the added rows
            self.pass_seconds = _FACTOR_SECONDS * self.size * 2.0 ** (self.size - 1)
            self.seconds = 3e-4 + self.pass_seconds * (_MARGINALS_COST if self.marginals else 1)

    def evaluate(self, advance: Advance) -> Sum:
        matrix, log_scale = _balanced(_squared(*self.logs()))
        if self.marginals:
            shares = matrix * self._sum(matrix, _gradient, _MARGINALS_COST, advance)[:, : self.size]
            total = shares.sum() / self.size
            marginals = self.by_edge(shares[: len(self.rows)] / total)
        else:
            total, marginals = self._sum(matrix, partial(_total, 0), 1, advance), None
        return Sum(math.log(total / self.orderings / 2 ** (self.size - 1)) + log_scale, marginals)

    def count(self, found: Sum, limit: float) -> PricedCount:
        entries = _squared(*self.exact_weights()).ravel()
        integers, scale = residues.cleared(entries, self.size * np.arange(self.size + 1))

        def remainders(primes: list[int], advance: Advance) -> Iterator[int]:
            for prime in primes:
                matrix = residues.reduced(integers, prime).reshape(self.size, -1).astype(np.int64)
                total = self._sum(matrix, partial(_total, prime), _RESIDUE_COST, advance, prime)
                yield total * pow(2, 1 - self.size, prime) % prime

        seconds = 2e-4 + _RESIDUE_COST * self.pass_seconds
        return modular_count(remainders, seconds, found.log_z, integers, scale * self.orderings)

    def _sum(
        self, matrix: Any, work: Callable[..., Any], cost: float, advance: Advance, prime: int = 0
    ) -> Any:
        """Add up `work` over chunks of the terms, in an order that no thread count changes."""
        size = self.size
        # The kernels take four columns at a time. A column of 1, 0, 0, ... changes no term.
        matrix = np.hstack([matrix, np.eye(size, 1, dtype=matrix.dtype).repeat(-size % 4, axis=1)])
        outer = max(size - _INNER_ROWS - _MIDDLE_ROWS, 1)
        middle = _signs(matrix[outer:-_INNER_ROWS], prime)
        inner = _signs(matrix[-_INNER_ROWS:], prime)
        patterns, step = 2 ** (outer - 1), 2**_CHUNK_ROWS

        def chunk(first: int) -> Any:
            own = _signs(matrix[:outer], prime, 2 * np.arange(first, min(first + step, patterns)))
            advance(cost * self.pass_seconds * len(own.sums) / patterns)
            return work(own, middle, inner)

        return sum(in_threads(chunk, range(0, patterns, step)))


def _signs(rows: Any, prime: int, patterns: Ints | None = None) -> _Signs:
    patterns = np.arange(2 ** len(rows)) if patterns is None else patterns
    signs = 1 - 2 * (patterns[:, None] >> np.arange(len(rows)) & 1)
    sums = np.einsum("pi,ij->pj", signs.astype(rows.dtype), rows)
    sums = sums % prime if prime else sums
    return _Signs(signs, signs.prod(axis=1).astype(float), sums.astype(float))


def _total(prime: int, *groups: _Signs) -> float:
    terms = _terms(*groups, float(prime))
    return sum(map(int, terms)) if prime else math.fsum(terms)


def _gradient(*groups: _Signs) -> Floats:
    """The derivative of the terms by each entry, through the column sums."""
    pairs = zip(groups, _derivatives(*groups), strict=True)
    return np.vstack([np.einsum("pi,pj->ij", group.signs, by) for group, by in pairs])


def _squared(cells: Any, _rows: Any, columns: Any) -> Any:
    return np.vstack([cells, np.tile(columns, (len(columns) - len(cells), 1))])


def _balanced(logs: Floats) -> tuple[Floats, float]:
    """A nearly doubly stochastic scaling of e^logs, and the log-factor that its permanent lost.

    No term of Glynn's formula then exceeds 1, and the permanent is at least n!/n^n.
    """
    logs, log_scale = dual_scaled(logs)
    matrix = np.exp(logs)
    for _ in range(_BALANCING_SWEEPS):
        for axis in (0, 1):
            sums = matrix.sum(axis=axis, keepdims=True)
            matrix /= sums
            log_scale += np.log(sums).sum()
        if sums.max() < 1.01:
            break
    return matrix, log_scale


@kernel
def _terms(outer_rows: _Signs, middle_rows: _Signs, inner_rows: _Signs, prime: float) -> Floats:
    """For each inner pattern, the sum of the terms: modulo the prime, unless that is 0."""
    outer, middle, inner = outer_rows.sums, middle_rows.sums, inner_rows.sums.T.copy()
    columns, lanes = inner.shape
    totals, terms, reciprocal = np.zeros(lanes), np.empty(lanes), 1 / prime
    for o in range(len(outer)):
        for m in range(len(middle)):
            for k in range(lanes):
                terms[k] = inner_rows.parities[k]
            for j in range(0, columns, 4):
                a, b = outer[o, j] + middle[m, j], outer[o, j + 1] + middle[m, j + 1]
                c, d = outer[o, j + 2] + middle[m, j + 2], outer[o, j + 3] + middle[m, j + 3]
                w, x, y, z = inner[j], inner[j + 1], inner[j + 2], inner[j + 3]
                if prime:
                    for k in range(lanes):
                        ab = multiply_add(a + w[k] - prime, b + x[k] - prime, 0, prime, reciprocal)
                        cd = multiply_add(c + y[k] - prime, d + z[k] - prime, 0, prime, reciprocal)
                        abcd = multiply_add(ab, cd, 0, prime, reciprocal)
                        terms[k] = multiply_add(terms[k], abcd, 0, prime, reciprocal)
                else:
                    for k in range(lanes):
                        terms[k] *= ((a + w[k]) * (b + x[k])) * ((c + y[k]) * (d + z[k]))
            sign = outer_rows.parities[o] * middle_rows.parities[m]
            if prime:
                for k in range(lanes):
                    totals[k] = multiply_add(terms[k], sign, totals[k], prime, reciprocal)
            else:
                for k in range(lanes):
                    totals[k] += sign * terms[k]
    return totals


@vector_kernel
def _derivatives(
    outer_rows: _Signs, middle_rows: _Signs, inner_rows: _Signs
) -> tuple[Floats, Floats, Floats]:
    """The derivative of the terms' sum by each table. Prefixes and suffixes spare a division."""
    outer, middle, inner = outer_rows.sums, middle_rows.sums, inner_rows.sums.T.copy()
    columns, lanes = inner.shape
    by_outer, by_middle = np.zeros(outer.shape), np.zeros(middle.shape)
    by_inner, prefixes = np.zeros(inner.shape), np.ones((columns + 1, lanes))
    suffixes = np.empty(lanes)
    for o in range(len(outer)):
        for m in range(len(middle)):
            for j in range(columns):
                rest, own = outer[o, j] + middle[m, j], inner[j]
                old, new = prefixes[j], prefixes[j + 1]
                for k in range(lanes):
                    new[k] = old[k] * (rest + own[k])
            sign = outer_rows.parities[o] * middle_rows.parities[m]
            for k in range(lanes):
                suffixes[k] = sign * inner_rows.parities[k]
            for j in range(columns - 1, -1, -1):
                rest, total = outer[o, j] + middle[m, j], 0.0
                for k in range(lanes):
                    others = prefixes[j, k] * suffixes[k]
                    by_inner[j, k] += others
                    total += others
                    suffixes[k] *= rest + inner[j, k]
                by_outer[o, j] += total
                by_middle[m, j] += total
    return by_outer, by_middle, by_inner.T
