"""exp, log and order statistics for use inside kernels, right to a few units in the last place.

A call to the C library stops a loop from using vector instructions. Our exp and log have no calls
and no branches, so LLVM inlines and vectorises them.
"""

import math

import numpy as np

from betheopt.foundations.arrays import Floats
from betheopt.foundations.kernels import inline_kernel, kernel

_LN2_HIGH = 6.93147180369123816490e-01  # ends in zero bits, so its multiples are exact
_LN2_LOW = 1.90821492927058770002e-10
_SQRT_HALF_BITS = int(np.float64(math.sqrt(0.5)).view(np.int64))
_ALL_BUT_SIGN = 2**63 - 1
_EXP_SERIES = tuple(1 / math.factorial(power) for power in range(13, -1, -1))
_ATANH_SERIES = tuple(2 / power for power in range(21, 0, -2))


@inline_kernel
def exp(x: float) -> float:
    """e^x for x < 709, flushed to 0 below -708: 2^k e^r, with |r| <= log(2)/2."""
    clipped = min(max(x, -708.0), 709.0)
    k = np.floor(clipped * (1 / math.log(2)) + 0.5)
    r = (clipped - k * _LN2_HIGH) - k * _LN2_LOW
    series = 0.0
    for index in range(14):
        series = series * r + _EXP_SERIES[index]
    power = np.int64((np.int64(np.int32(k)) + 1023) << 52).view(np.float64)
    return series * power if x > -708.0 else 0.0


@inline_kernel
def log(x: float) -> float:
    """log x for a positive normal x = 2^k m, with log m = 2 atanh((m - 1) / (m + 1))."""
    bits = np.float64(x).view(np.int64)
    k = (bits - _SQRT_HALF_BITS) >> 52
    m = np.int64(bits - (k << 52)).view(np.float64)
    z = (m - 1) / (m + 1)
    series = 0.0
    for index in range(11):
        series = series * (z * z) + _ATANH_SERIES[index]
    return series * z + np.int32(k) * math.log(2)


@inline_kernel
def ordinal(x: float) -> np.int64:
    """An integer that orders as x does. LLVM vectorises a running maximum only of integers."""
    bits = np.float64(x).view(np.int64)
    return bits ^ ((bits >> 63) & _ALL_BUT_SIGN)


@inline_kernel
def from_ordinal(number: int) -> float:
    """The inverse of `ordinal`."""
    return np.int64(number ^ ((number >> 63) & _ALL_BUT_SIGN)).view(np.float64)


@inline_kernel
def argmax(x: Floats, size: int) -> tuple[int, float]:
    """The place and the value of the first greatest of the first `size` entries."""
    peak, best = ordinal(x[0]), 0
    for k in range(size):
        peak = max(peak, ordinal(x[k]))
    while ordinal(x[best]) != peak:
        best += 1
    return best, from_ordinal(peak)


@kernel
def select(x: Floats, degree: int, rank: int) -> float:
    """The rank-th largest of x[:degree], by Hoare's selection. numba's own compiles slowly."""
    if rank == 1:
        return x[:degree].max()
    pool = x[:degree].copy()
    low, high, goal = 0, degree - 1, rank - 1
    while low < high:
        pivot, i, j = pool[goal], low, high
        while i <= j:
            while pool[i] > pivot:
                i += 1
            while pool[j] < pivot:
                j -= 1
            if i <= j:
                pool[i], pool[j] = pool[j], pool[i]
                i, j = i + 1, j - 1
        low, high = (i if j < goal else low), (j if goal < i else high)
    return pool[goal]
