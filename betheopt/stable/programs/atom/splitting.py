"""A warm start for fits: sweeps that move the log-weights and the constraints' multipliers too.

If the objective only adds its log Z_B, a problem is smooth but for its linear constraints. A
primal-dual splitting then needs only the gradient g, which the marginals give:

    z ← Π(z + (A(x - (g + A'z)/h) - b)/s),    x ← x - (g + A'z)/h,

where the diagonal h bounds the Hessian, s bounds A h⁻¹ A', and Π keeps the multipliers' signs.
"""

from collections.abc import Sequence
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit

from betheopt.conic.cone_form import ConeForm
from betheopt.foundations.anderson import descend
from betheopt.foundations.arrays import Floats
from betheopt.foundations.clock import seconds_left
from betheopt.stable.messages.certificate import Point
from betheopt.stable.messages.sweeps import RUN, Budget, first_run, next_run, sweep

# The residuals of a start that closes the gap, and the steps that cost as much as the programs.
_BUDGET = Budget(1e-8, 600, 600)


class Splitting(NamedTuple):
    """A primal-dual point, with the fields of each log Z_B. `descend` reads the last four."""

    x: Floats
    z: Floats
    points: list[Point]
    residual: float
    objective: float
    term: Floats
    next_term: Floats
    importance: Floats


def fitted(form: ConeForm, terms: Sequence[Any]) -> Splitting | None:
    """The optimum of a linear form plus these `LogZTerm`s; None if the splitting stalls."""
    A, At, sizes, size = form.A, form.A.T, abs(form.A), len(form.c)
    curvature, totals, x, c = abs(form.P).sum(axis=1), sizes.sum(axis=0), 0 * form.c, form.c.copy()
    for term in terms:
        x[term.columns], c[term.t] = term.epigraph.last, 0
    floors = np.where(form.is_equation, -np.inf, 0)
    messages = [term.tangent.right.messages for term in terms]
    unit, residual = max(term.multiple for term in terms), 1.0

    def step(xz: Floats) -> Splitting:
        nonlocal residual
        x, z = xz[:size], xz[size:]
        gradient, h, points = form.P @ x + c, curvature.copy(), []
        for k, term in enumerate(terms):
            w = term.model.core.log_weights + x[term.columns]
            core, u = term.model.core._replace(log_weights=w), w + messages[k]
            point = sweep(core, u, RUN, 0.0, min(residual, 1e-2) / 10)[0]
            points.append(Point(term.model.core, point.left, point.right))
            messages[k], beta = u - w, term.multiple * expit(point.left.logits)
            gradient[term.columns] += beta
            h[term.columns] += beta
        slopes = gradient + At @ z
        h = np.maximum(np.where(h > 0, h, h.mean()), np.abs(slopes) / 2)  # No step exceeds 2.
        s = sizes @ (totals / h) + 1e-30
        moved = np.maximum(z + (A @ (x - slopes / h) - form.b) / s, floors)
        slopes, weights = gradient + At @ moved, np.sqrt(np.append(h, s))
        move = np.append(-slopes / h, moved - z)
        residual = np.abs(np.append(slopes / unit, (moved - z) * s)).max()
        length = np.log(np.linalg.norm(move * weights) + 1e-300)
        return Splitting(x, z, points, residual, length, xz, xz + move, weights)

    fits, run = descend(step, np.append(x, 0 * form.b)), first_run(_BUDGET)
    best = next(fits)
    while run.length and seconds_left() > 0:
        for fit in islice(fits, run.length):
            if (best := min(best, fit, key=lambda own: own.residual)).residual < _BUDGET.tol:
                return best
        run = next_run(_BUDGET, run, run.length, np.log(best.residual / _BUDGET.tol))
    return best if best.residual < 100 * _BUDGET.tol else None
