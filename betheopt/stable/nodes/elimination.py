"""Gaussian elimination on a determinantal node's vectors, in floating point and exactly."""

import math
from fractions import Fraction
from typing import Any

import numpy as np

from betheopt.foundations import residues
from betheopt.foundations.arrays import Floats, Ints, Mask
from betheopt.foundations.kernels import finite_kernel

CANCELLED = 1e-11  # A difference this small, relative to its terms, is a linear dependence.
_NEARLY_CANCELLED, _SMALL_PIVOT = 1e-9, 1e-5  # Past these, exact numbers deserve exact arithmetic.


@finite_kernel
def eliminate(matrix: Floats, scores: Floats, volume: float) -> tuple[Ints, float, bool]:
    """Gauss-Jordan in place, pivoting on the column with the best score + volume·log(entry²).

    Returns each row's pivot, log det² at the pivots, and whether cancellation leaves a doubt.
    """
    rank, size = matrix.shape
    pivots, largest, log_value = np.full(rank, -1), np.empty(size), 0.0
    doubts = 0
    for _ in range(rank):
        largest[:] = 0.0
        for row in range(rank):
            if pivots[row] < 0:
                for k in range(size):
                    largest[k] = max(largest[k], abs(matrix[row, k]))
        column, best = -1, -np.inf
        for k in range(size):
            # The scaled entries stay near or below 1, so most columns need no logarithm.
            if largest[k] > 0 and scores[k] + volume * 2 * (largest[k] - 1) > best:
                score = scores[k] + volume * 2 * np.log(largest[k])
                if score > best:
                    column, best = k, score
        if column < 0:
            return pivots, -np.inf, doubts > 0
        top = 0
        while pivots[top] >= 0 or abs(matrix[top, column]) < largest[column]:
            top += 1
        pivots[top], pivot = column, matrix[top, column]
        doubts += abs(pivot) < _SMALL_PIVOT
        log_value += 2 * np.log(abs(pivot))
        for k in range(size):
            matrix[top, k] /= pivot
        for row in range(rank):
            multiple = matrix[row, column]
            if row != top and multiple != 0:
                for k in range(size):
                    entry = matrix[row, k] - multiple * matrix[top, k]
                    doubts += abs(entry) < _NEARLY_CANCELLED * abs(matrix[row, k])
                    matrix[row, k] = entry if abs(entry) > CANCELLED * abs(matrix[row, k]) else 0.0
                doubts -= 1  # The pivot's own column was meant to cancel.
    return pivots, log_value, doubts > 0


@finite_kernel
def log_minors(matrix: Floats, positions: Ints) -> tuple[Floats, Mask]:
    """log det² on each row of `positions`, and whether it is in doubt."""
    count, rank = positions.shape
    log_f, minor, ties = np.empty(count), np.empty((rank, rank)), np.zeros(rank)
    doubts = np.empty(count, np.bool_)
    for subset in range(count):
        for row in range(rank):
            for k in range(rank):
                minor[row, k] = matrix[row, positions[subset, k]]
        _, log_f[subset], doubts[subset] = eliminate(minor, ties, 1.0)
    return log_f, doubts


def eliminate_exactly(matrix: Any, scores: Floats, volume: float) -> tuple[Any, Ints, float]:
    """`eliminate` on Fractions, free of division until the end (Bareiss). Returns the tableau."""
    integers, scale = whole_rows(matrix)
    integers, pivots, previous = integers.astype(object), np.full(len(matrix), -1), 1
    for _ in pivots:
        largest = np.abs(integers[pivots < 0]).max(axis=0, initial=0)
        if not len(columns := np.flatnonzero(largest)):
            break
        logs = np.array([2 * math.log(entry) for entry in largest[columns]])
        column = columns[np.argmax(scores[columns] + volume * logs)]
        top = np.argmax((pivots < 0) & (np.abs(integers[:, column]) == largest[column]))
        row, pivots[top] = integers[top].copy(), column
        integers = (row[column] * integers - np.outer(integers[:, column], row)) // previous
        integers[top], previous = row, row[column]
    log_value = residues.logarithm(Fraction(previous, scale) ** 2)
    return integers * Fraction(1, previous), pivots, -math.inf if -1 in pivots else log_value


def whole_rows(vectors: Any) -> tuple[Ints, int]:
    """Rational vectors made whole by one factor for each row, and the product of the factors."""
    rank, size = vectors.shape
    if vectors.dtype != object and np.abs(vectors, dtype=float).max(initial=0) < 2**53:
        return vectors.astype(np.int64), 1
    entries = residues.exactly(vectors).ravel()
    integers, scale = residues.cleared(entries, size * np.arange(rank + 1))
    return integers.reshape(rank, size), scale


def squared_minors(vectors: Any, positions: Ints) -> Any:
    """det² on each row of `positions`, as exact numbers."""
    from flint import fmpz_mat

    integers, scale = whole_rows(vectors)
    columns = integers.T.tolist()
    roots = (fmpz_mat([columns[k] for k in own]).det() for own in positions.tolist())
    values = np.array([int(root) ** 2 for root in roots], dtype=object)
    return values if scale == 1 else values * Fraction(1, scale**2)
