"""The Bethe determinant of a matrix in whose graph no part has two cycles.

Only such parts have infinite Bethe variances at walk radius 1. There a rounding error ε moves
log Z_B by √ε, so the arithmetic here is decimal, with many digits.
"""

import decimal
import math
from decimal import Decimal

import numpy as np
import scipy.sparse as sp

from betheopt.foundations.arrays import Mask
from betheopt.foundations.clock import check_time

_CONTEXT = decimal.Context(prec=60, Emin=decimal.MIN_EMIN, Emax=decimal.MAX_EMAX)

Squares = list[dict[int, Decimal]]  # A_ij², for each variable i and each neighbour j that is left


def at_most_one_cycle(matrix: sp.csr_array) -> Mask:
    """For each variable, whether its part of the graph has no more edges than variables."""
    part = sp.csgraph.connected_components(matrix, directed=False)[1]
    degrees = np.diff(matrix.indptr) - 1
    return (np.bincount(part, degrees - 2) <= 0)[part]


def log_bethe_determinant(matrix: sp.csr_array) -> float:
    """n log 2π - 2 log Z_B, by eliminating the leaves and then going once round each ring."""
    with decimal.localcontext(_CONTEXT):
        pivots = [Decimal(entry) for entry in matrix.diagonal().tolist()]
        squares: Squares = [{} for _ in pivots]
        upper = sp.triu(matrix, 1, format="coo")
        for i, j, entry in zip(*(a.tolist() for a in (*upper.coords, upper.data)), strict=True):
            check_time()
            squares[i][j] = squares[j][i] = Decimal(entry) ** 2
        for leaf in range(len(pivots)):
            while len(squares[leaf]) == 1:
                parent, square = _cut_edge(squares, leaf)
                pivots[parent] -= square / pivots[leaf]
                leaf = parent
        trees = math.prod(pivot for pivot, left in zip(pivots, squares, strict=True) if not left)
        rings = (_ring(pivots, squares, i) for i in range(len(pivots)) if squares[i])
        return float(math.prod(rings, start=Decimal(trees)).ln())


def _cut_edge(squares: Squares, variable: int) -> tuple[int, Decimal]:
    check_time()
    neighbour, square = squares[variable].popitem()
    del squares[neighbour][variable]
    return neighbour, square


def _ring(pivots: list[Decimal], squares: Squares, variable: int) -> Decimal:
    """The larger eigenvalue of the transfer matrix of the ring through `variable`, which it cuts.

    The two eigenvalues meet at walk radius 1.
    """
    a, b, c, d, determinant = map(Decimal, (1, 0, 0, 1, 1))
    while squares[variable]:
        variable, square = _cut_edge(squares, variable)
        a, b, c, d = pivots[variable] * a - square * c, pivots[variable] * b - square * d, a, b
        determinant *= square
    mean = (a + d) / 2
    return mean + (mean**2 - determinant).sqrt() if mean**2 > determinant else determinant.sqrt()
