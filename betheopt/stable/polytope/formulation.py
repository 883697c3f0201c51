"""L_E as CVXPY constraints."""

from collections.abc import Iterable
from typing import Any

import cvxpy as cp

from betheopt.conic.solvers import solve_program
from betheopt.foundations.errors import ConvergenceError, ModelError
from betheopt.foundations.progress import progress
from betheopt.foundations.settings import Settings
from betheopt.stable.model.stable_model import StableModel
from betheopt.stable.polytope.separation import require_stable, violated_inequalities


def constraints(
    model: StableModel, beta: cp.Expression, *, lifted: bool = True
) -> list[cp.Constraint]:
    """`beta` in L_E, for an affine expression shaped as `model.variable()`.

    The constraints are exact for cardinality, table and spanning-tree nodes. A larger node of
    another family, such as a determinantal one, has exponentially many rank inequalities and
    gets only its bounds and its total. `solve_over` adds the rest as they are needed.

    Args:
        model: A real-stable model.
        beta: A CVXPY expression.
        lifted: With False, spanning-tree nodes are relaxed too, which saves their
            2 x vertices x edges extra variables.

    Returns:
        A list of linear CVXPY constraints, some of them on extra variables.

    Raises:
        TooLargeError: If a spanning-tree node has more than a million vertices x edges.

    Example:
        >>> import betheopt as bo, cvxpy as cp
        >>> model = bo.models.permanent([[1, 1], [1, 1]])
        >>> beta = model.variable()
        >>> problem = cp.Problem(cp.Maximize(cp.trace(beta)), bo.polytope.constraints(model, beta))
        >>> round(float(problem.solve(solver="CLARABEL")), 4)
        2.0
    """
    require_stable(model)
    if not isinstance(beta, cp.Expression) or not beta.is_affine():
        raise ModelError("beta must be an affine CVXPY expression, such as model.variable()")
    if beta.shape not in (model.layout.shape, (model.layout.shown,)):
        raise ModelError(f"beta has shape {beta.shape}, but the model needs {model.layout.shape}")
    model, flat = model.support, model.support.layout.lifted(beta)
    listed = [flat >= 0, flat <= 1]
    for fixed, value in (model.forced, 1), (model.forbidden, 0):
        if fixed.any():
            listed.append(flat[fixed] == value)
    for side in model.left, model.right:
        incidence, exact = side.incidence(), ~side.optional
        if exact.any():
            listed.append(incidence[exact] @ flat == side.ranks[exact])
        if side.optional.any():
            listed.append(incidence[side.optional] @ flat <= 1)
        for batch in side.batches:
            if len(batch.edges) and (lift := batch.lift(lifted)):
                extras = lift.on_extras.shape[1]  # A node with no base has none.
                rest = lift.on_extras @ cp.Variable(extras, nonneg=True) if extras else 0
                listed.append(lift.on_edges @ flat[batch.edges] + rest == lift.totals)
    return listed


def solve_over(
    model: StableModel,
    beta: cp.Expression,
    objective: cp.Minimize | cp.Maximize,
    extra: Iterable[cp.Constraint] = (),
    *,
    solver: str | None = None,
    tol: float = 1e-6,
    max_rounds: int = 1000,
) -> cp.Problem:
    """Optimise a CVXPY objective over `beta` in L_E, by cutting planes.

    Each round solves a relaxation, and adds the rank inequalities that its solution breaks.

    Args:
        model: A real-stable model.
        beta: An affine expression shaped as `model.variable()`.
        objective: A `cp.Minimize` or `cp.Maximize`.
        extra: Further constraints.
        solver: A CVXPY solver with the exponential cone; None chooses.
        tol: How far the solution may break an inequality of L_E.
        max_rounds: The most relaxations to solve.

    Returns:
        The last problem, solved. Its variables hold the solution, unless its status says that
        it is infeasible or unbounded.

    Raises:
        ConvergenceError: If the solver fails, or `max_rounds` are not enough.

    Example:
        >>> import betheopt as bo, cvxpy as cp
        >>> trees = bo.models.rainbow_spanning_trees([(0, 1), (1, 2), (0, 2), (2, 3)], range(4))
        >>> beta = trees.variable()
        >>> round(float(bo.polytope.solve_over(trees, beta, cp.Maximize(sum(beta[:3]))).value), 4)
        2.0
    """
    listed = [*constraints(model, beta, lifted=False), *extra]
    settings = Settings(solver=solver)
    seen: set[tuple[Any, ...]] = set()
    with progress("cutting planes", "rounds") as advance:
        for _ in range(max_rounds):
            problem = cp.Problem(objective, listed)
            if not problem.is_dcp():
                raise ModelError("the objective and constraints must follow CVXPY's DCP rules")
            run = solve_program(problem, settings)
            if solver is None and run.status not in (cp.OPTIMAL, cp.INFEASIBLE, cp.UNBOUNDED):
                # Cuts can leave no interior, which troubles only an interior-point method.
                run = solve_program(problem, Settings(solver=cp.SCS))
            if run.status in (cp.INFEASIBLE, cp.UNBOUNDED):
                return problem
            if run.status != cp.OPTIMAL:
                raise ConvergenceError(f"{run.solver} ended as {run.status}; try another solver=")
            violated = violated_inequalities(model.support, beta.value, tol)
            cuts = {(cut.bound, *cut.positions, *cut.coefficients): cut for cut in violated}
            if not cuts:
                return problem
            if cuts.keys() <= seen:
                raise ConvergenceError(f"{run.solver} breaks its own constraints; raise tol=")
            seen |= cuts.keys()
            listed += [cut.constraint(beta) for cut in cuts.values()]
            advance()
    raise ConvergenceError(f"{max_rounds} rounds of cuts were not enough; raise max_rounds=")
