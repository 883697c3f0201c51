"""`problem.solve(method="bethe")`: options in, and CVXPY's usual attributes out."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np

from betheopt.conic.cone_form import sense
from betheopt.conic.internals import Solution, publish, statistics
from betheopt.conic.solvers import solver_name
from betheopt.foundations.arrays import as_count
from betheopt.foundations.clock import timed
from betheopt.foundations.errors import ConvergenceError, ModelError
from betheopt.foundations.report import Rows
from betheopt.foundations.result import Step
from betheopt.foundations.settings import Settings
from betheopt.stable.presolve.recentring import HOPELESS
from betheopt.stable.programs.atom.epigraph import atoms_in, split
from betheopt.stable.programs.atom.expression import BetheAtom
from betheopt.stable.programs.atom.optimiser import Optimiser
from betheopt.stable.programs.atom.statuses import proved_status


class Outcome(NamedTuple):
    """How a problem ended. `failure` says why, if the status is "user_limit"."""

    status: str
    optimiser: Optimiser
    history: Rows[Step]
    failure: str | None


@timed
def solve(
    problem: cp.Problem,
    solver: Any = None,
    warm_start: bool = True,
    verbose: bool = False,
    *,
    tol: float = 1e-7,
    max_programs: int = 300,
    max_seconds: float | None = None,
    working_set: bool = True,
    solver_opts: Mapping[str, Any] | None = None,
    **options: Any,
) -> float:
    """Solve a DCP problem with `free_energy` and `log_z_bethe` atoms, and return its value.

    Args:
        problem: The atoms may stand wherever the DCP rules allow a convex expression.
        solver: A CVXPY solver with the exponential cone. With None we choose, and may switch.
        warm_start: Whether to start from the atoms' current arguments, or else from sweeps.
        verbose: Whether to print a line for each cone program.
        tol: The largest gap, relative to max(1, |value|).
        max_programs, max_seconds: Limits on the cone programs and on the time.
        working_set: Whether a large free energy gives cones only to the edges that matter.
        solver_opts, options: For the named solver.

    Raises:
        ConvergenceError: If the gap stays open. The status is then "user_limit", the variables
            hold the best feasible point, if any, and the error's `result` is `extra_stats`.
    """
    options |= solver_opts or {}
    if options and solver is None:
        raise ModelError(f"{', '.join(options)} must be for a solver: name it with solver=")
    as_count(max_programs, "max_programs")
    settings = Settings(
        solver=solver,
        warm_start=warm_start,
        tol=tol,
        max_iters=max_programs,
        working_set=working_set,
        verbose=verbose,
        solver_opts=options,
    )
    if failure := optimise(problem, settings, "max_programs").failure:
        raise ConvergenceError(failure, problem.solver_stats.extra_stats)
    return problem.value


def optimise(problem: cp.Problem, settings: Settings, limit_name: str = "max_iters") -> Outcome:
    """Solve the problem, and set its status, its values and its statistics."""
    optimiser = Optimiser(*split(problem), replace(settings, solver=solver_name(settings)))
    history: list[Step] = []
    try:
        status, failure = proved_status(optimiser, history, limit_name), None
    except ConvergenceError as error:
        status = cp.USER_LIMIT
        failure = f"the gap is still {optimiser.gap:.1e} after {len(history)} programs: {error}"
    if status == cp.INFEASIBLE and any(map(_has_hopeless_edges, atoms_in(problem))):
        raise ModelError(
            f"no point meets the constraints without edges whose log-weights are below "
            f"{-HOPELESS:g}, and beside those round-off hides all else; write -inf to forbid one"
        )
    has_point = status in (cp.OPTIMAL, cp.USER_LIMIT)
    solution = (optimiser.solution(status) if has_point else None) or _without_point(
        problem, status
    )
    for variable in problem.variables():  # Only an atom may have held one with no entries.
        solution.primal_vars.setdefault(variable.id, np.zeros(variable.shape))
    work = "iterations", "compile_time", "solve_time"
    totals = (sum(getattr(step, name) for step in history) for name in work)
    solution.attr = statistics(*totals, extra=solution.attr | {"history": Rows(history)})
    publish(problem, solution, history[-1].solver if history else "bethe")
    return Outcome(status, optimiser, Rows(history), failure)


def _has_hopeless_edges(atom: BetheAtom) -> bool:
    w = atom.model.log_weights
    return not atom.model.witness and bool(((w < -HOPELESS) & (w > -np.inf)).any())


def _without_point(problem: cp.Problem, status: str) -> Solution:
    value = sense(problem) * (-np.inf if status == cp.UNBOUNDED else np.inf)
    nothing = dict.fromkeys(variable.id for variable in problem.variables())
    gap = np.inf if status == cp.USER_LIMIT else 0.0
    return Solution(status, value, nothing, {}, {"gap": gap})
