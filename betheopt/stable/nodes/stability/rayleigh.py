"""A search for a real point where ∂_i p ∂_j p - p ∂_i ∂_j p < 0, which refutes stability.

With p = a + b x_i + c x_j + d x_i x_j, that difference is bc - ad. It is a quadratic in each other
variable, so a whole line is searched at once.
"""

import math
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from betheopt.foundations.arrays import Floats, Ints, Mask
from betheopt.foundations.kernels import kernel

_WORK = 100_000_000  # lines searched x terms of the table
_STARTS_PER_PAIR = 8
_SWEEPS = 6


class NegativeRayleigh(NamedTuple):
    """∂_i p ∂_j p < p ∂_i ∂_j p for the `pair` (i, j), at `point`: a Fraction for each edge."""

    pair: tuple[Any, Any]
    point: dict[Any, Fraction]

    def __str__(self) -> str:
        return f"the Rayleigh difference of the edges {self.pair} is negative at a real point"


def negative_rayleigh(
    edges: NDArray[Any], bases: Mask, log_f: Floats, tol: float
) -> NegativeRayleigh | None:
    """A difference that stays negative under any relative change of `tol` in f, if one is found."""
    size, rng = len(edges), np.random.default_rng(0)
    powers = np.round(balancing_fields(bases, log_f) / math.log(2))
    logs = log_f + math.log(2) * (bases @ powers)
    count = min(_STARTS_PER_PAIR * math.comb(size, 2), _WORK // (_SWEEPS * bases.size) + 1)
    orders = rng.random((count, size)).argsort(axis=1)
    points = rng.standard_normal((count, size))
    found = _search(
        np.array(bases.T, np.uint8, order="C"), np.exp(logs - logs.max()), orders, points, tol
    )
    if found < 0:
        return None
    names = edges.tolist()
    point = {
        name: Fraction(value) * Fraction(2) ** int(power)
        for name, value, power in zip(names, points[found], powers, strict=True)
    }
    return NegativeRayleigh((names[orders[found, 0]], names[orders[found, 1]]), point)


@kernel
def _search(holds: Ints, f: Floats, orders: Ints, points: Floats, tol: float) -> int:
    """Move each point, one variable at a time, for the pair that leads its order.

    Returns the first that reaches a negative difference, or -1.
    """
    terms, parts = np.empty(len(f)), np.empty(8)
    for start in range(len(points)):
        x, i, j = points[start], orders[start, 0], orders[start, 1]
        for term in range(len(f)):
            terms[term] = f[term]
            for k in orders[start, 2:]:
                terms[term] *= x[k] if holds[k, term] else 1.0
        for _ in range(_SWEEPS):
            for k in orders[start, 2:]:
                parts[:] = 0.0
                for term in range(len(f)):
                    parts[holds[i, term] + 2 * holds[j, term] + 4 * holds[k, term]] += terms[term]
                factor = _best_factor(parts)
                if 1e-6 < abs(factor * x[k]) < 1e6:
                    x[k] *= factor
                    for term in range(len(f)):
                        terms[term] *= factor if holds[k, term] else 1.0
            parts[:] = 0.0
            for term in range(len(f)):
                parts[holds[i, term] + 2 * holds[j, term]] += terms[term]
                parts[holds[i, term] + 2 * holds[j, term] + 4] += abs(terms[term])
            a, b, c, d, size_a, size_b, size_c, size_d = parts
            error = (abs(a) + tol * size_a) * size_d + abs(d) * size_a
            error += (abs(b) + tol * size_b) * size_c + abs(c) * size_b
            if b * c - a * d < -tol * error - 1e-200:
                return start
    return -1


@kernel
def _best_factor(parts: Floats) -> float:
    """The t that minimises (bc - ad) / (1 + t²), where a = parts[0] + t parts[4], and so on."""
    a, b, c, d, da, db, dc, dd = parts
    constant, linear, square = b * c - a * d, b * dc + db * c - a * dd - da * d, db * dc - da * dd
    return -linear / (square - constant + math.hypot(square - constant, linear))


def balancing_fields(bases: Mask, log_f: Floats) -> Floats:
    """The rescaling of the variables that leaves log f + Σ_S fields least in the mean square."""
    design = bases.astype(float)
    inverse = np.linalg.pinv(design.T @ design, rcond=1e-11, hermitian=True)
    fields = -inverse @ (log_f @ design)
    return fields - inverse @ ((log_f + design @ fields) @ design)  # The second step refines.
