"""Proofs that a problem is infeasible or unbounded. A solver finds them, and we check them."""

import cvxpy as cp
import numpy as np

from betheopt.arrays import Ints
from betheopt.conic.solvers import solve_program
from betheopt.errors import ConvergenceError
from betheopt.settings import Settings
from betheopt.stable.atom.cone_form import ConeForm, is_met

_REACH = 1e6  # A proof of infeasibility rules out every x with Σ |x| up to this.
_LEAST_DESCENT = 1e-7


def is_infeasible(constraints: list[cp.Constraint], settings: Settings) -> bool:
    """Whether multipliers z turn up with A'z = 0 and b'z < 0 (Farkas)."""
    form = ConeForm(cp.Problem(cp.Minimize(0), constraints))
    status = _status(cp.Problem(cp.Minimize(0), form.cones), settings)
    if status not in (cp.INFEASIBLE, cp.INFEASIBLE_INACCURATE):
        return False
    z = form.multipliers()
    return bool(_REACH * np.abs(z @ form.A).max() < -form.b @ z)


def has_descent_ray(form: ConeForm, held: Ints, settings: Settings) -> bool:
    """Whether the objective falls for ever in a feasible direction that leaves `held` alone."""
    direction = cp.Variable(form.x.size, bounds=[-1, 1])
    constraints = [*form.recession(direction), direction[held] == 0, form.P @ direction == 0]
    # Costs of the held entries play no part, and must not set the scale.
    costs = np.where(np.isin(np.arange(form.x.size), held), 0.0, form.c)
    costs /= np.abs(costs).max() or 1.0
    if _status(cp.Problem(cp.Minimize(costs @ direction), constraints), settings) != cp.OPTIMAL:
        return False
    return costs @ direction.value < -_LEAST_DESCENT and all(map(is_met, constraints))


def _status(problem: cp.Problem, settings: Settings) -> str:
    try:
        return solve_program(problem, settings).status
    except ConvergenceError:
        return cp.SOLVER_ERROR
