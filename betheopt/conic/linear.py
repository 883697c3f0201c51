"""Linear constraints as matrices, and linear and integer programs by SciPy's HiGHS."""

from typing import Any, NamedTuple, Self

import numpy as np
import scipy.sparse as sp
from scipy.optimize import milp

from betheopt.foundations.arrays import Floats, Mask
from betheopt.foundations.errors import ConvergenceError

SECONDS_LIMIT = 600
MET = 1e-7  # how far sweeps may leave a row from holding, relative to the size of its terms
_INFEASIBLE = 2


class LinearConstraints(NamedTuple):
    """A x = b in the rows that are `equal`, and A x <= b in the rest."""

    A: sp.csr_array
    b: Floats
    equal: Mask

    @classmethod
    def of(cls, form: Any, variable: Any) -> Self | None:
        """The rows of a `ConeForm`, if they are linear in this CVXPY variable alone."""
        is_linear = form.is_equation | form.is_inequality
        if form.x.size > variable.size or not (len(is_linear) and is_linear.all()):
            return None
        return cls(form.A[:, form.columns(variable)], form.b, form.is_equation)

    def errors(self, x: Floats, multipliers: Floats) -> Floats:
        """How far each row is from holding, and from being tight if it has a multiplier."""
        slacks = self.b - self.A @ x
        errors = np.where(self.equal | (multipliers > 0), np.abs(slacks), -slacks.clip(max=0))
        return errors / np.maximum(abs(self.A) @ x + np.abs(self.b), 1)


def minimise_linear(
    costs: Floats, constraints: Any, upper: Any, integers: int = 0
) -> Floats | None:
    """The best x in [0, upper] whose first `integers` entries are whole; None if there is none."""
    solution = milp(
        costs,
        integrality=np.arange(len(costs)) < integers,
        bounds=(0, upper),
        constraints=constraints,
        options={"mip_rel_gap": 0, "time_limit": SECONDS_LIMIT},
    )
    if not (solution.success or solution.status == _INFEASIBLE):
        raise ConvergenceError(f"the linear program is unsolved: {solution.message}")
    return solution.x
