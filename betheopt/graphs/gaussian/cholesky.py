"""A = L D L' for a positive definite matrix, and the diagonal of A⁻¹ at about the same cost."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import scipy.linalg
import scipy.sparse as sp

from betheopt.foundations.arrays import Floats, Ints
from betheopt.foundations.kernels import kernel

_DENSE = 0.05  # the share of nonzeros from which a matrix is treated as dense


class Factorisation(NamedTuple):
    log_determinant: float
    solve: Callable[[Floats], Floats]
    inverse_diagonal: Callable[[], Floats]


def factorise(matrix: sp.sparray) -> Factorisation | None:
    """The factorisation of a symmetric matrix, or None if it is not positive definite."""
    try:
        if matrix.nnz > _DENSE * matrix.shape[0] ** 2:
            factor = scipy.linalg.cho_factor(matrix.toarray())
            pivots, solve = factor[0].diagonal() ** 2, partial(scipy.linalg.cho_solve, factor)
            diagonal = partial(_dense_diagonal, factor[0])
        else:
            # Without pivoting this is LDL', whose pivots have the signs of the eigenvalues.
            lu = sp.linalg.splu(
                matrix.tocsc(), "MMD_AT_PLUS_A", 0.0, options={"SymmetricMode": True}
            )
            pivots, solve = lu.U.diagonal()[lu.perm_c] * (lu.perm_r == lu.perm_c), lu.solve
            diagonal = partial(_sparse_diagonal, lu)
    except (np.linalg.LinAlgError, RuntimeError):
        return None
    # A singular matrix, such as a Laplacian, leaves a last pivot of rounding error.
    if not (pivots > np.finfo(float).eps * (len(pivots) + 4) * np.abs(matrix.diagonal())).all():
        return None
    return Factorisation(float(np.log(pivots).sum()), solve, diagonal)


def _dense_diagonal(upper: Floats) -> Floats:
    return scipy.linalg.lapack.dpotri(upper)[0].diagonal().copy()


def _sparse_diagonal(lu: Any) -> Floats:
    lower = sp.tril(lu.L, -1, "csc")
    return _takahashi(lower.indptr, lower.indices, lower.data, lu.U.diagonal())[lu.perm_c]


@kernel
def _takahashi(starts: Ints, rows: Ints, lower: Floats, pivots: Floats) -> Floats:
    """Takahashi's recurrence S = D⁻¹L⁻¹ + (I - L')S needs S = A⁻¹ only where L has entries."""
    size = len(pivots)
    below, met = [rows[starts[j] : starts[j + 1]] for j in range(size)], np.full(size, -1)
    # SuperLU drops entries that happen to be 0. A column's rows recur in its first row's column.
    for j, own in enumerate(below):
        if len(own):
            parent = own.min()
            met[below[parent]] = met[parent] = j
            below[parent] = np.concatenate((below[parent], own[met[own] != j]))
    diagonal, inverse = 1 / pivots, [np.empty(0)] * size
    column, sums = np.zeros(size), np.zeros(size)
    for j in range(size - 1, -1, -1):
        own = below[j]
        for entry in range(starts[j], starts[j + 1]):
            column[rows[entry]] = lower[entry]
        for k in own:
            sums[k] = column[k] * diagonal[k]
        for k in own:
            total, weight, values = 0.0, column[k], inverse[k]
            for place, row in enumerate(below[k]):
                i, value = np.uint32(row), values[np.uint64(place)]  # These need no wrapping.
                sums[i] += value * weight
                total += value * column[i]
            sums[k] += total
        inverse[j] = -sums[own]
        for k in own:
            diagonal[j] += column[k] * sums[k]
            column[k] = 0.0
    return diagonal
