"""A DCP problem as matrices, so that we can judge a solver's primal and dual points ourselves."""

import copy
import warnings
from collections.abc import Callable
from functools import cached_property
from itertools import groupby
from typing import Any, NamedTuple, Self

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from betheopt.conic.internals import Solution, from_scs, save_dual_values
from betheopt.foundations.arrays import Floats, Ints
from betheopt.foundations.errors import ModelError

MET = 1e-6  # how far a point may break a constraint, relative to that constraint's terms


class Block(NamedTuple):
    """A constraint whose arguments are the slacks `rows`, one array for each, times `scale`."""

    constraint: cp.Constraint
    rows: list[Ints]
    scale: Any = 1.0


class ConeForm:
    """minimise x'Px/2 + c'x + offset, subject to b - Ax in K, at the parameters' current values.

    The layout is the one that CVXPY gives SCS, but any solver can solve `cost` under `blocks`.
    """

    def __init__(self, problem: cp.Problem) -> None:
        if problem.is_mixed_integer() or any(
            isinstance(constraint, cp.FiniteSet) for constraint in problem.constraints
        ):
            raise ModelError(
                "a free energy takes no integer or boolean variables, and no FiniteSet; relax "
                "them to intervals, or fix values with model.condition and solve each case"
            )
        with warnings.catch_warnings():
            # A table of three variables makes CVXPY change its backend, which is no news to a user.
            warnings.filterwarnings("ignore", ".*Defaulting to the SCIPY backend")
            data, self._chain, self._inverse = problem.get_problem_data(cp.SCS, ignore_dpp=True)
        self.problem, self.dims = problem, data["dims"]
        self.A, self.c = sp.csr_array(data["A"]), data["c"]
        self.P = sp.csr_array(data.get("P", (len(self.c),) * 2))
        self._binding = data["b"] != np.inf
        self.b = np.where(self._binding, data["b"], 0.0)
        self.x, self.scales = cp.Variable(len(self.c), name="x"), np.ones(len(self.b))
        self.is_equation = (rows := np.arange(len(self.b))) < self.dims.zero
        self.is_inequality = ~self.is_equation & (rows < self.dims.zero + self.dims.nonneg)
        # Read back as a solution, the columns' numbers say where each variable lies.
        self._layout = self.solution(np.arange(len(self.c), dtype=float), 0 * self.b)
        self.offset = sense(problem) * float(self._layout.opt_val)

    def equilibrated(self) -> Self:
        """The same problem with a largest coefficient of 1 in each cone, whatever the units."""
        form, units = copy.copy(self), self._units()
        form.A, form.b = sp.csr_array(sp.diags_array(1 / units) @ self.A), self.b / units
        form.scales = self.scales / units
        return form

    def cost(self, x: cp.Variable) -> cp.Expression:
        """The objective, on the first entries of a variable."""
        own = x[: len(self.c)]
        cost = self.c @ own + self.offset
        return cost + cp.quad_form(own, self.P / 2, assume_PSD=True) if self.P.nnz else cost

    def columns(self, variable: cp.Variable) -> Ints:
        """Where x holds a variable without attributes, row by row."""
        return np.ravel(self._layout.primal_vars[variable.id]).astype(int)

    @cached_property
    def cone_of_row(self) -> Ints:
        """A number for each row, which the rows of one cone share."""
        dims = self.dims
        sizes = [*dims.soc, *(size * (size + 1) // 2 for size in dims.psd)]
        sizes = [1] * (dims.zero + dims.nonneg) + sizes + [3] * (dims.exp + len(dims.p3d))
        return np.repeat(np.arange(len(sizes)), sizes)

    def multipliers(self, blocks: list[Block]) -> Floats:
        """z in the dual cone, from the `blocks` of a solved program."""
        z = np.zeros(len(self.b))
        for constraint, rows, scale in blocks:
            duals = constraint.dual_value if len(rows) > 1 else [constraint.dual_value]
            for own, dual in zip(rows, duals, strict=True):
                np.add.at(z, own, scale * np.reshape(dual, own.shape))
        return z

    def lagrangian(self, x: Floats, z: Floats) -> tuple[float, Floats]:
        """The value and the gradient in x of the objective less z'(b - Ax)."""
        curved = self.P @ x
        value = (curved / 2 + self.c) @ x + self.offset - z @ (self.b - self.A @ x)
        return float(value), curved + self.c + z @ self.A

    def violations(self, x: Floats) -> Floats:
        """By how much x misses each linear constraint; 0 in the rows of other cones."""
        slacks = self.b - self.A @ x
        misses = self.is_equation | (self.is_inequality & self._binding & (slacks < 0))
        return np.abs(slacks) * misses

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

    def blocks(self, x: cp.Variable, b: Any) -> list[Block]:
        """b - Ax in K, for any x and b."""
        blocks = []
        dims, first, A = self.dims, 0, self.A @ sp.eye_array(len(self.c), x.size)

        def take(*shape: int) -> Ints:
            nonlocal first
            rows = first + np.arange(np.prod(shape)).reshape(shape)
            first += rows.size
            return rows

        def add(cone: Callable[..., Any], *rows: Ints, scale: Any = 1.0) -> None:
            slacks = (cp.reshape(b[r.ravel()] - A[r.ravel()] @ x, r.shape, "C") for r in rows)
            blocks.append(Block(cone(*slacks), list(rows), scale))

        if dims.zero:
            add(lambda s: -s == 0, take(dims.zero))
        if (rows := take(dims.nonneg)).size:
            add(lambda s: s >= 0, rows[self._binding[rows]])
        for size, equal in groupby(dims.soc):
            rows = take(len(list(equal)), size)
            add(cp.SOC, rows[:, 0], rows[:, 1:].T)
        for size in dims.psd:
            # SCS keeps one triangle, with √2 on the entries off the diagonal.
            rows, upper = np.zeros((size, size), dtype=int), np.triu_indices(size)
            rows[upper] = rows.T[upper] = take(len(upper[0]))
            scale = np.where(np.eye(size), 1.0, np.sqrt(0.5))
            add(lambda s, scale=scale: cp.multiply(scale, s) >> 0, rows, scale=scale)
        if dims.exp:
            add(cp.ExpCone, *take(dims.exp, 3).T)
        if dims.p3d:
            powers = np.array(dims.p3d)
            add(lambda *s: cp.PowCone3D(*s, powers), *take(len(powers), 3).T)
        return blocks


def sense(problem: cp.Problem) -> int:
    """The sign that turns the objective into one to minimise."""
    return -1 if isinstance(problem.objective, cp.Maximize) else 1
