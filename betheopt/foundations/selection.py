"""Order statistics, for kernels."""

from betheopt.foundations.arrays import Floats
from betheopt.foundations.kernels import kernel


@kernel
def select(x: Floats, degree: int, rank: int) -> float:
    """The rank-th largest of x[:degree], by Hoare's selection. numba's own compiles slowly."""
    if rank == 1:
        top = x[0]
        for k in range(degree):
            top = max(top, x[k])
        return top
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
