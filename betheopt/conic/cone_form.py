"""A DCP problem as matrices, so that we can judge a solver's primal and dual points ourselves."""

import copy
import warnings
from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple, Self

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from betheopt.conic.cones import ProductCone, triangle_scale
from betheopt.conic.internals import Solution, from_scs, save_dual_values
from betheopt.foundations.arrays import Floats, Ints
from betheopt.foundations.errors import ModelError

MET = 1e-6  # how far a point may break a constraint, relative to that constraint's terms
LOOSE = 1e5  # A bound so far above its row's coefficients is unlikely to bind.


class ConeBlock(NamedTuple):
    """A constraint whose arguments are the slacks `rows`, one array for each, times `scale`."""

    constraint: cp.Constraint
    rows: list[Ints]
    scale: Any = 1.0


class ConeForm:
    """minimise x'Px/2 + c'x + offset, subject to b - Ax in K, at the parameters' current values.

    The layout is the one that CVXPY gives SCS, but any solver can solve `cost` under `blocks`.
    Without `quadratic`, P is 0 and a cone takes its place.
    """

    def __init__(self, problem: cp.Problem, quadratic: bool = True) -> None:
        if problem.is_mixed_integer() or any(
            isinstance(constraint, cp.FiniteSet) for constraint in problem.constraints
        ):
            raise ModelError(
                "a cone program takes no integer or boolean variables, and no FiniteSet; relax "
                "them to intervals, or fix values with model.condition and solve each case"
            )
        if not any(variable.size for variable in problem.variables()):
            raise ModelError("the problem has no variables")
        if not problem.constraints:  # SCS needs one.
            problem = cp.Problem(problem.objective, [cp.Constant(0) <= 1])
        with warnings.catch_warnings():
            # A table of three variables makes CVXPY change its backend, which is no news to a user.
            warnings.filterwarnings("ignore", ".*Defaulting to the SCIPY backend")
            data, self._chain, self._inverse = problem.get_problem_data(
                cp.SCS, ignore_dpp=True, solver_opts={"use_quad_obj": quadratic}
            )
        self.problem, self.cones, self.c = problem, ProductCone.of(data["dims"]), data["c"]
        self.P = sp.csr_array(data.get("P", (len(self.c),) * 2))
        self._binding = data["b"] != np.inf  # Any other row becomes 0 <= 0.
        self.A = sp.csr_array(sp.diags_array(1.0 * self._binding) @ data["A"])
        self.b = np.where(self._binding, data["b"], 0.0)
        if not all(np.isfinite(own).all() for own in (self.A.data, self.b, self.c, self.P.data)):
            raise ModelError("the problem holds a NaN, an unset Parameter, or an inf that binds")
        self.x, self.scales = cp.Variable(len(self.c), name="x"), np.ones(len(self.b))
        self.is_equation = np.isin(rows := np.arange(len(self.b)), self.cones.zero)
        self.is_inequality = np.isin(rows, self.cones.nonnegative)
        # Read back as a solution, the columns' numbers say where each variable lies.
        self._layout = self.solution(np.arange(len(self.c), dtype=float), 0 * self.b)
        self.offset = sense(problem) * float(self._layout.opt_val)

    def equilibrated(self) -> Self:
        """The same problem with a largest coefficient of 1 in each cone, whatever the units."""
        form, units = copy.copy(self), self._units()
        form.A, form.b = sp.csr_array(sp.diags_array(1 / units) @ self.A), self.b / units
        form.scales = self.scales / units
        return form

    def divided(self, unit: float) -> Self:
        """The same problem with its objective, and so its multipliers, divided by `unit`."""
        form = copy.copy(self)
        form.c, form.P, form.offset = self.c / unit, self.P / unit, self.offset / unit
        return form

    @cached_property
    def span(self) -> float:
        """The furthest that any constraint's constant would let a variable go."""
        return _largest(self.b / self._units())

    def relaxed(self) -> Self:
        """The same form, whose `blocks` leave out the bounds that stand for "no limit".

        A solver's tolerance is relative to its largest number, so one would cost it every digit.
        """
        form = copy.copy(self)
        form._binding = self._binding & (self.b < LOOSE * self._units())
        return form if (form._binding != self._binding)[self.is_inequality].any() else self

    def implied(self, variable: cp.Variable) -> Self:
        """The form with b = inf, but in the linear rows that limit this variable by itself.

        Any other variable in an inequality is put at its own bound, as for max(β) <= t <= 1/2.
        """
        form, others = copy.copy(self), np.delete(np.arange(len(self.c)), self.columns(variable))
        rest, is_bound = self.A[:, others], self.is_inequality & (np.diff(self.A.indptr) == 1)
        bounds, limits = rest[is_bound].tocoo(), np.full((2, len(others)), np.inf)  # of -x and x
        reach = self.b[is_bound][bounds.row] / np.abs(bounds.data)
        np.minimum.at(limits, (1 * (bounds.data > 0), bounds.col), reach)
        form.b = self.b + rest.maximum(0) @ limits[0] - rest.minimum(0) @ limits[1]
        form.is_equation = self.is_equation & (np.diff(rest.indptr) == 0)
        form.b[~(form.is_equation | self.is_inequality)] = np.inf
        return form

    def cost(self, x: cp.Variable) -> cp.Expression:
        """The objective, on the first entries of a variable."""
        first = sp.eye_array(len(self.c), x.size)  # On a slice, P would need a variable of its own.
        cost = self.c @ first @ x + self.offset
        if self.P.nnz:
            cost += cp.quad_form(x, first.T @ self.P @ first / 2, assume_PSD=True)
        return cost

    def columns(self, variable: cp.Variable) -> Ints:
        """Where x holds a variable without attributes, row by row."""
        return np.ravel(self._layout.primal_vars[variable.id]).astype(int)

    @cached_property
    def cone_of_row(self) -> Ints:
        """A number for each row, which the rows of one cone share."""
        cones, numbers = self.cones, np.arange(len(self.b))
        squares = (square.reshape(1, -1) for square in cones.semidefinite)
        for rows in *cones.second_order, *squares, cones.exponential, cones.power:
            numbers[rows] = rows[:, :1]
        return numbers

    def multipliers(self, blocks: list[ConeBlock]) -> Floats:
        """z from the `blocks` of a solved program, moved into the dual cone, as bounds need it."""
        z = np.zeros(len(self.b))
        for constraint, rows, scale in blocks:
            duals = constraint.dual_value if len(rows) > 1 else [constraint.dual_value]
            for own, dual in zip(rows, duals, strict=True):
                np.add.at(z, own, scale * np.reshape(dual, own.shape))
        return self.cones.nearby(z, dual=True)

    def lagrangian(self, x: Floats, z: Floats) -> tuple[float, Floats]:
        """The value and the gradient in x of the objective less z'(b - Ax)."""
        curved = self.P @ x
        value = (curved / 2 + self.c) @ x + self.offset - z @ (self.b - self.A @ x)
        return float(value), curved + self.c + z @ self.A

    def violations(self, x: Floats) -> Floats:
        """How far each entry of b - Ax must move to reach K."""
        slacks = self.b - self.A @ x
        return np.abs(slacks - self.cones.nearby(slacks))

    def residuals(self, x: Floats, z: Floats) -> tuple[float, float, float]:
        """How far x and a z in the dual cone are from optimal.

        These are the distance of b - Ax from K and the size of Px + c + A'z, each in its largest
        entry and relative to 1 + its largest term, and the gap between the two objectives.
        """
        curved, priced = self.P @ x, z @ self.A
        primal = _largest(self.violations(x)) / (1 + _largest(self.b, self.A @ x))
        dual = _largest(curved + self.c + priced) / (1 + _largest(curved, self.c, priced))
        return primal, dual, float(abs((curved + self.c) @ x + self.b @ z))

    def is_met(self, x: Floats) -> bool:
        """Whether x meets each constraint as the user wrote it. Their variables take its values."""
        terms = (abs(self.A) @ np.abs(x) + np.abs(self.b) + self._units()) / self.scales
        solution = self.solution(x, terms / self.scales)
        sizes, solution.dual_vars = solution.dual_vars, {}
        with np.errstate(all="ignore"):
            self.problem.unpack(solution)
            for constraint in self.problem.constraints:
                residual, size = np.abs(constraint.residual), np.abs(sizes.get(constraint.id, 1))
                size = size if size.shape == residual.shape else size.max(initial=0)
                if not (residual <= MET * size).all():
                    return False
        return True

    def solution(self, x: Floats, z: Floats) -> Solution:
        """Values for the problem's own variables and constraints."""
        solution = from_scs(self._chain, self._inverse, x, self.scales * z)
        for variable in self.problem.variables():  # CVXPY drops a variable with no entries.
            solution.primal_vars.setdefault(variable.id, np.zeros(variable.shape))
        return solution

    def set_dual_values(self, z: Floats) -> None:
        """Give the problem's own constraints these multipliers."""
        save_dual_values(self.problem.constraints, self.solution(0 * self.c, z))

    def _units(self) -> Floats:
        """The largest coefficient in each row's cone, or 1 if there is none."""
        units = np.zeros(len(self.b))
        np.maximum.at(units, self.cone_of_row.repeat(np.diff(self.A.indptr)), np.abs(self.A.data))
        return np.where(units > 0, units, 1)[self.cone_of_row]

    def blocks(self, x: cp.Variable, b: Any) -> list[ConeBlock]:
        """b - Ax in K, for any x and b."""
        A, cones, blocks = self.A @ sp.eye_array(len(self.c), x.size), self.cones, []

        def add(cone: Callable[..., Any], *rows: Ints, scale: Any = 1.0) -> None:
            if rows[0].size:
                slacks = (cp.reshape(b[r.ravel()] - A[r.ravel()] @ x, r.shape, "C") for r in rows)
                blocks.append(ConeBlock(cone(*slacks), list(rows), scale))

        add(lambda s: -s == 0, cones.zero)
        add(lambda s: s >= 0, cones.nonnegative[self._binding[cones.nonnegative]])
        for rows in cones.second_order:
            add(cp.SOC, rows[:, 0], rows[:, 1:].T)
        for rows in cones.semidefinite:
            scale = triangle_scale(rows)
            add(lambda s, scale=scale: cp.multiply(scale, s) >> 0, rows, scale=scale)
        add(cp.ExpCone, *cones.exponential.T)
        add(lambda *s: cp.PowCone3D(*s, cones.alphas), *cones.power.T)
        return blocks


def _largest(*vectors: Floats) -> float:
    return float(np.abs(np.concatenate(vectors)).max(initial=0))


def sense(problem: cp.Problem) -> int:
    """The sign that turns the objective into one to minimise."""
    return -1 if isinstance(problem.objective, cp.Maximize) else 1
