"""Volumes spanned by some rows of a matrix F: det(F_S F_S'), and the S for which it is greatest."""

import numpy as np

from betheopt.foundations.arrays import Floats, Ints, Mask
from betheopt.foundations.kernels import kernel
from betheopt.foundations.simd import select
from betheopt.stable.nodes.elimination import CANCELLED


@kernel
def _project(rows: Floats, pivot: int, wanted: Mask, out: Floats) -> None:
    """The `wanted` rows without their component along the pivot row, which must not be 0.

    Reflecting onto the pivot's largest coordinate keeps small coordinates accurate.
    """
    mirror, axis, square = rows[pivot].copy(), 0, 0.0
    for k in range(len(mirror)):
        axis = k if abs(mirror[k]) > abs(mirror[axis]) else axis
        square += mirror[k] ** 2
    length = np.copysign(np.sqrt(square), mirror[axis])
    mirror[axis] += length
    for item in range(len(rows)):
        if wanted[item]:
            along = 0.0
            for k in range(len(mirror)):
                along += mirror[k] * rows[item, k]
            along /= length * mirror[axis]
            for k in range(len(mirror)):
                entry = rows[item, k] - along * mirror[k]
                out[item, k] = entry if abs(entry) > CANCELLED * abs(rows[item, k]) else 0.0
            out[item, axis] = 0.0


@kernel
def heaviest_subset(
    rows: Floats, scores: Floats, groups: Ints, quotas: Ints, budget: float
) -> tuple[Mask, float]:
    """The S with `quotas[g]` rows of group g that maximises log det(F_S F_S') + scores(S).

    Branch and bound: by Hadamard's inequality, no row adds more than its distance from those that
    are chosen. The value is -inf if no S spans a volume, and NaN after `budget` operations,
    when S is the best so far.
    """
    (count, width), size, quotas = rows.shape, quotas.sum(), quotas.copy()
    stack, gains = np.empty((size + 1, count, width)), np.empty((size + 1, count))
    is_open, values = np.ones((size + 1, count), np.bool_), np.zeros(size + 1)
    path, pool = np.empty(size + 1, np.int64), np.empty(count)
    best, best_value, depth, is_new = np.zeros(count, np.bool_), -np.inf, 0, True
    stack[0, :, :] = rows
    while depth >= 0:
        if (budget := budget - count * (len(quotas) + (width + 10) * is_new)) < 0:
            return best, np.nan
        for item in range(count if is_new else 0):
            square = 0.0
            for k in range(width if is_open[depth, item] else 0):
                square += stack[depth, item, k] ** 2
            gains[depth, item] = np.log(square) + scores[item] if square else -np.inf
        bound, pick = values[depth], -1
        for group in range(len(quotas)):
            found = 0
            for item in range(count if quotas[group] else 0):
                if groups[item] == group and is_open[depth, item] and gains[depth, item] > -np.inf:
                    pool[found], found = gains[depth, item], found + 1
                    pick = item if pick < 0 or gains[depth, item] > gains[depth, pick] else pick
            if found < quotas[group]:
                bound = -np.inf
            elif quotas[group]:
                least = select(pool, found, quotas[group])
                for k in range(found):
                    bound += max(pool[k] - least, 0.0)
                bound += quotas[group] * least
        is_new = bound > best_value + 1e-12 and depth < size
        if is_new:
            path[depth], is_open[depth, pick] = pick, False
            quotas[groups[pick]] -= 1
            for item in range(count):
                is_open[depth + 1, item] = is_open[depth, item] and quotas[groups[item]] > 0
            _project(stack[depth], pick, is_open[depth + 1], stack[depth + 1])
            values[depth + 1] = values[depth] + gains[depth, pick]
            depth += 1
            continue
        if depth == size and bound > best_value:
            best[:], best_value = False, bound
            for k in range(size):
                best[path[k]] = True
        depth -= 1
        if depth >= 0:
            quotas[groups[path[depth]]] += 1
    return best, best_value
