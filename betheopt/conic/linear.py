"""Linear constraints as matrices, and linear and integer programs by SciPy's HiGHS."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, Self

import numpy as np
import scipy.sparse as sp
from scipy.optimize import milp
from scipy.sparse.linalg import LinearOperator, cg

from betheopt.foundations.arrays import Floats, Ints, Mask
from betheopt.foundations.clock import seconds_left
from betheopt.foundations.errors import ConvergenceError

SECONDS_LIMIT = 600
MET = 1e-7  # how far sweeps may leave a row from holding, relative to the size of its terms
_TIGHT = 1e-10  # A marginal that cannot exceed this changes no value by a tolerance.
_SMALL_COST = 1e-4  # of a multiplier, which keeps a proof short and its round-off small
_LONGEST_STEP = 30.0  # in a log-weight
_INFEASIBLE = 2


class PriceStep(NamedTuple):
    """A step in some multipliers, the rows' slacks before it, and the share that was taken."""

    step: Floats
    slacks: Floats
    rate: float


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

    @classmethod
    def stacked(cls, parts: Sequence[Self]) -> Self:
        """The rows of all the parts, in order."""
        matrices, bounds, equal = zip(*parts, strict=True)
        return cls(sp.vstack(matrices, format="csr"), np.hstack(bounds), np.hstack(equal))

    def only(self, rows: Mask | Ints) -> Self:
        """Some of the rows."""
        return type(self)(self.A[rows], self.b[rows], self.equal[rows])

    def violations(self, x: Floats) -> Floats:
        """By how much x breaks each row."""
        excess = self.A @ x - self.b
        return np.where(self.equal, np.abs(excess), excess.clip(0))

    def errors(self, x: Floats, multipliers: Floats) -> Floats:
        """How far each row is from holding, and from being tight if it has a multiplier."""
        slacks = self.b - self.A @ x
        errors = np.where(self.equal | (multipliers > 0), np.abs(slacks), -slacks.clip(max=0))
        return errors / np.maximum(abs(self.A) @ x + np.abs(self.b), 1)

    def moved(
        self,
        y: Floats,
        last: PriceStep | None,
        x: Floats,
        variances: Floats,
        excess: Callable[[Floats], float],
        groups: sp.csr_array,
    ) -> tuple[Floats, PriceStep]:
        """The multipliers y after a Newton step towards those at which x would meet the rows.

        That x is the mean of a distribution whose log-weights a step d lowers by A'd. Its entries
        have these `variances`, and a fixed total in each column of `groups`. For any such tilt,
        `excess` says how far the log-partition function rises above its tangent.
        """
        slacks, step = self.b - self.A @ x, np.zeros(len(y))
        moving = self.equal | (y > 0) | (slacks < 0)
        A, totals = self.A[moving], variances @ groups + 1e-300
        squares = (A * A) @ variances + 1e-30

        def centred(tilt: Floats) -> Floats:
            return tilt - groups @ (groups.T @ (variances * tilt) / totals)

        def covariance(d: Floats) -> Floats:  # The ridge is for rows that repeat each other.
            return A @ (variances * centred(A.T @ d)) + 1e-9 * squares * d

        operator = LinearOperator((len(squares),) * 2, covariance, dtype=float)
        scaling = sp.diags_array(1 / squares)
        step[moving] = cg(operator, -slacks[moving], rtol=0.03, maxiter=30, M=scaling)[0]
        # Twice the way to 0, so that even a shortened step soon gets there.
        step = np.where(self.equal, step, np.maximum(step, -2 * y))
        tilt = centred(step @ self.A)
        length = np.abs(tilt).max()
        share = _LONGEST_STEP / max(length, _LONGEST_STEP)
        while share * length > 1 and excess(share * tilt) > -share * step @ slacks:
            share /= 2
        rate = last.rate if last else 1.0
        if last:  # Messages amplify a step, so a slope along it that has turned shows an overshoot.
            is_past = slacks @ last.step > -(last.slacks @ last.step) / 2
            rate = rate / 2 if is_past else min(rate * 1.1, 2.0)
        y = y + rate * share * step
        return np.where(self.equal, y, y.clip(0)), PriceStep(step, slacks, rate)

    def contradiction(self) -> Floats:
        """Multipliers that sum as few rows as possible to 0 < 0 (Farkas); zeros if none do."""
        margin = np.array([_SMALL_COST])  # With 1, a slight clash would not repay its multipliers.
        truism = type(self)(sp.csr_array((1, self.A.shape[1])), margin, np.zeros(1, bool))
        z = self.stacked([self, truism])._cancelling(np.append(0 * self.b, 1))
        return z[:-1] * (z[-1] > 0.5)

    def tight(self) -> Mask:
        """The inequalities that hold with equality wherever all the rows hold."""
        return ~self.equal & (self._cancelling(1.0 * ~self.equal) > 0.5)

    def _cancelling(self, wanted: Floats) -> Floats:
        """Multipliers z with A'z = 0 and b'z <= 0, which are 1 or more on many `wanted` rows.

        Then z'(b - Ax) <= 0 at every x, so each row with a multiplier is tight wherever all hold.
        We check that for x in [0, 1], and return zeros if it fails.
        """
        # HiGHS may miss a row by 1e-7, so the sum that must not pass _TIGHT is magnified.
        G, count = sp.vstack([self.A.T, 1e-6 / _TIGHT * self.b[None]], format="csr"), len(self.b)
        floors = np.append(np.zeros(self.A.shape[1]), -np.inf)
        costs = np.repeat([-1.0, _SMALL_COST, _SMALL_COST], count)  # up to 1, beyond, and below 0
        upper = np.concatenate([wanted, np.full(count, np.inf), np.where(self.equal, np.inf, 0)])
        z = np.zeros(count)
        with suppress(ConvergenceError):
            if (
                parts := minimise_linear(costs, (sp.hstack([G, G, -G]), floors, 0), upper)
            ) is not None:
                z = [1, 1, -1] @ parts.clip(0).reshape(3, -1)
        return z * (np.abs(z @ self.A).sum() + self.b @ z <= _TIGHT)


def minimise_linear(
    costs: Floats, constraints: Any, upper: Any, integers: int = 0
) -> Floats | None:
    """The best x in [0, upper] whose first `integers` entries are whole; None if there is none."""
    solution = milp(
        costs,
        integrality=np.arange(len(costs)) < integers,
        bounds=(0, upper),
        constraints=constraints,
        options={"mip_rel_gap": 0, "time_limit": np.clip(seconds_left(), 0, SECONDS_LIMIT)},
    )
    if not (solution.success or solution.status == _INFEASIBLE):
        raise ConvergenceError(f"the linear program is unsolved: {solution.message}")
    return solution.x
