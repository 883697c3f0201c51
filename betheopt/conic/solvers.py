"""Solve one CVXPY problem: choose the solver, pass it a start, and recover if it stalls."""

import math
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

import cvxpy as cp
import scs

from betheopt.conic.internals import publish, read_answer, run_solver, scs_point
from betheopt.conic.start import Start
from betheopt.foundations.clock import check_time, seconds_left
from betheopt.foundations.errors import ConvergenceError, ModelError
from betheopt.foundations.result import Step
from betheopt.foundations.settings import Settings

_FRESH_FACTORISATION_LIMIT = 10_000  # variables; beyond, a started SCS skips the factorisation
# Each solver's names for its tolerances, and for its time limit.
_TOLERANCES = {
    cp.CLARABEL: ("tol_feas", "tol_gap_abs", "tol_gap_rel"),
    cp.SCS: ("eps_abs", "eps_rel"),
    cp.ECOS: ("feastol", "abstol", "reltol"),
    cp.MOSEK: ("eps",),
    cp.COPT: ("FeasTol", "DualTol"),
}
_TIME_LIMITS = {cp.CLARABEL: "time_limit", cp.SCS: "time_limit_secs", cp.COPT: "TimeLimit"}
_WRAPPERS = cp.ECOS_BB, cp.DIFFCP  # of ECOS and of SCS


class UnknownSolverError(ModelError, cp.SolverError):
    """As a `SolverError`, it sends CVXPY on to the next solver of a `solver_path`."""


class Run(NamedTuple):
    """How one program went. `status` is CVXPY's, and proves nothing about the point."""

    solver: str
    status: str
    iterations: int
    compile_time: float
    solve_time: float
    cones: int
    confirmed: bool
    options: Mapping[str, Any]

    @property
    def solved(self) -> bool:
        """Whether the problem's variables hold a point."""
        return self.status in (cp.OPTIMAL, cp.OPTIMAL_INACCURATE, cp.USER_LIMIT)

    def step(self, value: float, gap: float | None, cuts: int = 0) -> Step:
        """The row of a history, given the caller's own evaluation of the point."""
        times = self.compile_time, self.solve_time
        return Step(
            self.solver, self.iterations, *times, value, gap, self.cones, cuts, self.confirmed
        )


# It hears of a problem, the run whose solution that holds, if any, and every attempt.
Listener = Callable[[cp.Problem, Run | None, list[Run]], None]
_STUDY = ContextVar[tuple[Listener, bool]]("study", default=(lambda *_: None, True))


@contextmanager
def studied(listener: Listener, tuned: bool) -> Iterator[None]:
    """Report each program in the block. Unless `tuned`, the named solver runs once, as shipped."""
    token = _STUDY.set((listener, tuned))
    try:
        yield
    finally:
        _STUDY.reset(token)


def installed_solvers() -> list[str]:
    """The installed CVXPY solvers that take the exponential cone."""
    names = (name for name in cp.installed_solvers() if name not in _WRAPPERS)
    return list(filter(_takes_exponential_cones, names))


def solver_name(settings: Settings) -> Any:
    """The user's solver as CVXPY spells it, checked; None if the choice is ours."""
    solver = settings.solver
    if not isinstance(solver, str):
        return solver
    name = solver.upper()
    if name not in (cp.CLARABEL, cp.SCS) and not _takes_exponential_cones(name):
        raise UnknownSolverError(
            f"{solver!r} is not an installed solver with the exponential cone; "
            f"choose from {', '.join(installed_solvers())}"
        )
    return name


def solve_program(
    problem: cp.Problem,
    settings: Settings,
    start: Start | None = None,
    plausible: Callable[[], bool] = lambda: True,
    accuracy: float = 1e-8,
) -> Run:
    """Solve `problem`, leaving its variables' values and its constraints' dual values set.

    The first attempt that ends cleanly wins. An inaccurate point comes back only if no attempt
    does better. Callers judge every point themselves.

    Args:
        problem: A DCP problem.
        settings: A solver named here is never replaced, and its `solver_opts` override ours.
        start: A near-optimal primal-dual point, which only SCS can use.
        plausible: A test of the point just found. An attempt that fails it counts for nothing.
        accuracy: The solver's own tolerance, unless it has a start.

    Raises:
        ConvergenceError: If no attempt gives a point or a proof that there is none.
    """
    chosen, runs = dict(settings.solver_opts or {}), list[Run]()
    best, solution, failure, (listener, tuned) = None, None, "", _STUDY.get()
    for solver, options, point in _attempts(problem, settings, start, accuracy, tuned):
        # SCS's best is rougher than an interior-point method's worst.
        if (best and solver == cp.SCS != best.solver) or (seconds := seconds_left()) <= 0:
            break
        if seconds < math.inf and solver in _TIME_LIMITS:
            options[_TIME_LIMITS[solver]] = float(f"{seconds:.3g}")
        if "use_indirect" in chosen:  # CVXPY's older name for this option of SCS
            options.pop("linear_solver", None)
        try:
            runs.append(run := _run(problem, solver, options | chosen, point))
        except cp.SolverError as error:
            failure = str(error)
            continue
        except Exception as error:  # Clarabel raises the bare class.
            if not chosen or isinstance(error, MemoryError):
                raise
            raise ModelError(f"{solver} refuses the options {chosen}: {error}") from error
        if run.status == cp.SOLVER_ERROR or (run.solved and not plausible()):
            failure = f"{run.solver} returned no solution"
        elif run.status in (cp.OPTIMAL, cp.INFEASIBLE, cp.UNBOUNDED):
            best = run
            break
        elif run.solved or best is None:
            best, solution = run, problem.solution
    if best and best is not runs[-1]:
        publish(problem, solution, best.solver)
    listener(problem, best, runs)
    if best is None:
        check_time()
        raise ConvergenceError(
            f"the cone solver failed; try another solver=, or solver=None ({failure})"
        )
    work = "iterations", "compile_time", "solve_time"
    totals: dict[str, Any] = {name: sum(getattr(run, name) for run in runs) for name in work}
    return best._replace(**totals)


def _attempts(
    problem: cp.Problem, settings: Settings, start: Start | None, accuracy: float, tuned: bool
) -> Iterator[tuple[Any, dict[str, Any], Start | None]]:
    def within(name: Any, tolerance: float = accuracy) -> dict[str, Any]:
        return dict.fromkeys(_TOLERANCES.get(name, ()), tolerance)

    solver = solver_name(settings)
    if not tuned:  # Two digits keep the record of the options readable.
        yield solver, within(solver, float(f"{accuracy:.2g}")), start if solver == cp.SCS else None
        return
    if start is not None and solver in (None, cp.SCS):
        # Rescaling would spoil an exact start, and round-off defeats a tighter tolerance.
        options: dict[str, Any] = {"eps_abs": 1e-6, "eps_rel": 1e-6, "normalize": False}
        options |= {"linear_solver": "qdldl", "acceleration_lookback": 0, "max_iters": 26}
        is_large = sum(v.size for v in problem.variables()) > _FRESH_FACTORISATION_LIMIT
        if is_large and "linear_solver" not in start.scs_options:
            # A heavy proximal term lets conjugate gradients stand in for the factorisation.
            options |= {"linear_solver": "cpu_indirect", "rho_x": 1e4}
            yield cp.SCS, options | {"scale": 1e-2, "max_iters": 1}, start
        # A small scale is faster, but magnifies the error of projecting a tiny belief.
        yield cp.SCS, {"rho_x": 1.0, "scale": 1.0} | options | dict(start.scs_options), start
    if solver in (None, cp.CLARABEL):
        # Shorter steps, and an early return to the centre, keep the iterates off the exponential
        # cone's boundary, where they stall. Only the last digits need each linear solve refined.
        plain = within(cp.CLARABEL) | {"max_step_fraction": 0.9}
        first = plain | {"min_switch_step_length": 0.3}
        yield cp.CLARABEL, first | {"iterative_refinement_enable": accuracy <= 1e-8}, None
        # Equilibration is misled by cones of very unequal weights.
        yield cp.CLARABEL, plain | {"equilibrate_enable": False}, None
        yield cp.CLARABEL, first | {"max_step_fraction": 0.8}, None
    if solver in (None, cp.SCS):
        yield cp.SCS, within(cp.SCS) | {"linear_solver": "qdldl", "max_iters": 10_000}, start
    if solver not in (None, cp.CLARABEL, cp.SCS):
        # A solver that cannot reach a tolerance may return nothing at all.
        yield solver, within(solver) | ({"max_iters": 500} if solver == cp.ECOS else {}), None
        yield solver, within(solver, 100 * accuracy), None


def _run(problem: cp.Problem, solver: Any, options: dict[str, Any], start: Start | None) -> Run:
    began = time.perf_counter()
    # Without DPP, CVXPY still caches the compilation, and refreshes parameters faster.
    data, chain, inverse = problem.get_problem_data(
        solver, ignore_dpp=True, solver_opts=dict(options)
    )
    point = start and scs_point(problem, data, start)
    compiled = time.perf_counter()
    raw = run_solver(chain, data, point, **options)
    times = compiled - began, time.perf_counter() - compiled
    if solver == cp.SCS and raw["info"]["status_val"] == scs.SIGINT:  # SCS swallows Ctrl-C.
        raise KeyboardInterrupt
    (solution, iterations), name = read_answer(chain, inverse, raw), chain.solver.name()
    if solution.status != cp.SOLVER_ERROR:
        publish(problem, solution, name)
    confirmed = start is not None and iterations == 0
    return Run(name, solution.status, iterations, *times, data["dims"].exp, confirmed, options)


def _takes_exponential_cones(name: str) -> bool:
    x = cp.Variable()
    try:
        cp.Problem(cp.Minimize(cp.exp(x) - x)).get_problem_data(name)
    except (cp.SolverError, ValueError):
        return False
    return True
