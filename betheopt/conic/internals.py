"""Every use of CVXPY beyond its documented API.

pyproject.toml caps its version for their sake, and tests/conic/test_internals.py tries each one.
"""

import copy
from types import SimpleNamespace
from typing import Any, NoReturn

import cvxpy as cp
import numpy as np
import scipy.sparse as sp
import scs
from cvxpy.atoms.affine.wraps import Wrap
from cvxpy.atoms.atom import Atom
from cvxpy.reductions.solution import Solution as Solution

from betheopt.foundations.arrays import Floats
from betheopt.foundations.errors import ModelError

_OVERFLOW = 1e100  # A solver's number beyond this is no more use than a NaN.


class OpaqueAtom(Atom):
    """A convex scalar function that CVXPY can classify and evaluate, but not compile.

    A subclass gives `numeric`, `gradient` and `validate_arguments`, and perhaps `closure`.
    """

    def gradient(self, argument: Any) -> Floats | None:
        """The gradient, row by row; None where there is none."""
        raise NotImplementedError

    def closure(self) -> list[cp.Constraint]:
        """Constraints for the closure of the domain."""
        return []

    def canonicalize(self) -> NoReturn:
        raise ModelError(
            f'bo.{self.name()} is not a single cone program; write problem.solve(method="bethe")'
        )

    def _supports_diffengine(self) -> bool:
        """That backend would fail on an unknown atom before `canonicalize` could explain."""
        return False

    def _grad(self, values: list[Any]) -> list[Any]:
        if (gradient := self.gradient(values[0])) is None:
            return [None]
        return [sp.csc_array(gradient.reshape(self.args[0].shape).reshape(-1, 1, order="F"))]

    def _domain(self) -> list[cp.Constraint]:
        return self.closure()

    def shape_from_args(self) -> tuple[int, ...]:
        return ()

    def sign_from_args(self) -> tuple[bool, bool]:
        return False, False

    def is_atom_convex(self) -> bool:
        return True

    def is_atom_concave(self) -> bool:
        return False

    def is_incr(self, idx: int) -> bool:
        return False

    def is_decr(self, idx: int) -> bool:
        return False


def indicator_of(constraints: list[cp.Constraint]) -> cp.Expression:
    """0 where the constraints hold and inf elsewhere, with the `domain` and `grad` of an atom."""
    return _Indicator(cp.transforms.indicator(constraints))


class _Indicator(Wrap):
    """A wrapper, since CVXPY would not compile a subclass of its `indicator`."""

    @property
    def domain(self) -> list[cp.Constraint]:
        return self.args[0].args

    @property
    def grad(self) -> dict[cp.Variable, Any]:
        variables = self.variables()
        inside = all(variable.value is not None for variable in variables) and self.value == 0
        return {v: sp.csc_array((v.size, 1)) if inside else None for v in variables}

    def copy(self, args: Any = None, id_objects: Any = None) -> cp.Expression:
        """CVXPY compiles by copying, and its backends need never meet this class."""
        return (args or self.args)[0]


def is_plain_variable(expression: cp.Expression) -> bool:
    """Whether it is a variable with no attribute, which CVXPY compiles to columns of its own."""
    return isinstance(expression, cp.Variable) and not expression.num_attributes


def publish(problem: cp.Problem, solution: Solution, solver: str) -> None:
    """Set a problem's status, values and statistics, without CVXPY's warnings.

    Our callers judge the point themselves, and filtering warnings is not safe among threads.
    """
    chain = SimpleNamespace(solver=SimpleNamespace(name=lambda: solver), invert=lambda s, _: s)
    problem.unpack_results(Solution(cp.INFEASIBLE, None, {}, {}, solution.attr), chain, None)
    with np.errstate(all="ignore"):  # CVXPY evaluates the objective, perhaps outside its domain.
        problem.unpack(solution)


def statistics(steps: list[Any], extra: Any) -> dict[str, Any]:
    """The `attr` of a solution, from which CVXPY makes `problem.solver_stats`."""
    names = {"num_iters": "iterations", "setup_time": "compile_time", "solve_time": "solve_time"}
    totals = {key: sum(getattr(step, name) for step in steps) for key, name in names.items()}
    return totals | {"solver_specific_stats": extra}


def read_answer(chain: Any, inverse: Any, raw: Any) -> tuple[Solution, int]:
    """A solver's raw answer as a solution, which is an error if it holds a NaN; its iterations."""
    own = chain.solver.invert(raw, inverse[-1])
    iterations = int(own.attr.get("num_iters") or 0)
    values = [*own.primal_vars.values(), *own.dual_vars.values()] if own.primal_vars else []
    if own.status == cp.SOLVER_ERROR or not all((np.abs(v) < _OVERFLOW).all() for v in values):
        return Solution(cp.SOLVER_ERROR, None, {}, {}, own.attr), iterations
    return chain.invert(raw, inverse), iterations


def detached(problem: cp.Problem, is_solved: bool) -> cp.Problem:
    """A copy with variables of its own, its parameters' current values, and its last solution."""
    variables = {v.id: copy.deepcopy(v) for v in problem.variables()}
    leaves = {id(v): variables[v.id] for v in problem.variables()}
    leaves |= {id(p): cp.Constant(p.value) for p in problem.parameters()}
    constraints = [constraint.tree_copy(leaves) for constraint in problem.constraints]
    own = cp.Problem(problem.objective.tree_copy(leaves), constraints)
    solution = copy.copy(problem.solution)
    for variable in variables.values():
        variable.value = None
    if is_solved:
        solution.primal_vars = {variables[k].id: x for k, x in solution.primal_vars.items()}
        publish(own, solution, problem.solver_stats.solver_name)
    return own


def save_dual_values(constraints: list[cp.Constraint], solution: Solution) -> None:
    """Set each constraint's `dual_value`, and no variable."""
    for constraint in constraints:
        if constraint.id in solution.dual_vars:
            constraint.save_dual_value(solution.dual_vars[constraint.id])


def from_scs(chain: Any, inverse: Any, x: Floats, y: Floats) -> Solution:
    """A problem's own variables and multipliers, had SCS returned x and y at a cost of 0."""
    info = {"status_val": scs.SOLVED, "pobj": 0, "iter": 0, "solve_time": 0, "setup_time": 0}
    return chain.invert({"x": x, "y": y, "info": info}, inverse)


def run_solver(chain: Any, data: Any, point: Any, verbose: bool = False, **options: Any) -> Any:
    """A solver's raw answer. CVXPY takes a start for SCS only as the cache of an earlier solve."""
    cache = {cp.SCS: point} if point else {}
    return chain.solver.solve_via_data(data, bool(point), verbose, options, cache)


def scs_point(problem: cp.Problem, data: dict[str, Any], start: Any) -> dict[str, Floats]:
    """A `Start` as x, y and s with Ax + s = b. Rows run zero, nonnegative, then exponential."""
    x = np.concatenate([start.values[variable.id] for variable in problem.variables()])
    kinds = cp.constraints.Equality, cp.constraints.Inequality, cp.ExpCone
    duals = (start.multipliers[c.id] for k in kinds for c in problem.constraints if type(c) is k)
    rows = [np.stack(np.broadcast_arrays(*y), 1).ravel() if type(y) is tuple else y for y in duals]
    s = data["b"] - data["A"] @ x
    s[: data["dims"].zero] = 0
    return {"x": x, "y": np.concatenate(rows), "s": s}
