"""Cone solvers side by side, on whole solves or on single programs, and those programs."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache, partial
from importlib import metadata
from itertools import product
from statistics import median
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import cvxpy as cp
import numpy as np

from betheopt import models
from betheopt.conic.cone_form import ConeForm, sense
from betheopt.conic.internals import detached
from betheopt.conic.proofs import has_descent_ray, is_infeasible
from betheopt.conic.solvers import Run, installed_solvers, solve_program, studied
from betheopt.foundations.arrays import as_count
from betheopt.foundations.clock import time_limit
from betheopt.foundations.errors import ConvergenceError, ModelError
from betheopt.foundations.kinds import Kind
from betheopt.foundations.progress import progress
from betheopt.foundations.report import Rows
from betheopt.foundations.settings import Settings
from betheopt.verbs import solve, spa
from betheopt.verbs.checks import check_model, unsupported
from betheopt.verbs.types import Method

if TYPE_CHECKING:
    from betheopt import ContinuousModel, FactorGraph, StableModel
    from betheopt.verbs.types import Constraints

    Model = StableModel | FactorGraph | ContinuousModel

Temperature = Literal["cold", "warm"]
Job = Callable[..., dict[str, Any]]  # It runs a solver, and returns some columns of a `Trial`.
_LEEWAY = 100  # times `tol`, since each solver scales its residuals in a way of its own


class Trial(NamedTuple):
    """One way of solving a model or a problem. A column is None where it has no meaning.

    Attributes:
        method: "primal", "dual", or "spa" for the sum-product algorithm.
        solver: The cone solver.
        start: "cold", or "warm" if the sum-product algorithm ran first.
        model: The key or the index of the model or the problem, if there were several.
        value: log Z_B, or a problem's objective.
        gap: For a convex model, the certified gap. For a problem, the gap between the primal and
            the dual objective at the solver's points.
        from_spa: The value less that of the sum-product algorithm.
        primal_residual, dual_residual: How far a problem's points are from feasible, relatively.
        programs: How many cone programs the solver was given.
        iterations: Its iterations in all of them, failed ones too; or the sweeps.
        cones: The exponential cones of the largest program.
        confirmed: Whether the solver only checked a start that was already optimal.
        solver_seconds: The time inside the cone solver, as a median over the repeats.
        seconds: The same for the whole call, with CVXPY's compilation and the certificate. For a
            problem, only the solver is timed.
        spread: The longest of the repeats' `seconds`, less the shortest.
        status: The result's status, or "failed". On a problem it is our own verdict: "optimal",
            "infeasible", "unbounded", "inaccurate" or "failed".
        error: Why the run has no answer, or None if it has one.
        version: The solver's.
        options: Every setting that the solver was given. One that varied between the programs
            shows as [least, greatest].

    Example:
        >>> import betheopt as bo
        >>> model = bo.models.permanent([[1, 2, 2], [2, 1, 3], [3, 2, 2]])
        >>> trial = bo.compare(model, "primal", "SCS")[-1]
        >>> trial.solver, trial.cones, trial.status, sorted(trial.options)
        ('SCS', 9, 'optimal', ['eps_abs', 'eps_rel'])
    """

    method: str | None
    solver: str | None
    start: str | None
    model: Any = None
    value: float | None = None
    gap: float | None = None
    from_spa: float | None = None
    primal_residual: float | None = None
    dual_residual: float | None = None
    programs: int | None = None
    iterations: int | None = None
    cones: int | None = None
    confirmed: bool = False
    solver_seconds: float | None = None
    seconds: float = 0.0
    spread: float | None = None
    status: str = "failed"
    error: str | None = None
    version: str | None = None
    options: dict[str, Any] | None = None


def compare(
    model: "Model | cp.Problem | Mapping[Any, Model | cp.Problem] | Sequence[Model | cp.Problem]",
    methods: Method | Iterable[Method] | None = None,
    solvers: str | Iterable[str] | None = None,
    *,
    starts: Temperature | Iterable[Temperature] = "cold",
    tol: float = 1e-8,
    repeats: int = 1,
    tuned: bool = False,
    solver_opts: Mapping[str, Any] | None = None,
    max_seconds: float | None = None,
    polish: bool = True,
    working_set: bool = False,
    max_iters: int | None = None,
    constraints: "Callable[[Any], Constraints] | None" = None,
    verbose: bool = False,
    accuracy: float | None = None,
    cells: int | None = None,
) -> Rows[Trial]:
    """Run each cone solver as it is shipped, at the same requested accuracy and with no retry.

    A model is solved as `solve` would, so a solver's answers set its later programs. On a CVXPY
    problem every solver gets the same data, and is judged by residuals and a gap that we compute.

    Args:
        model: A real-stable, discrete or continuous model, a `cp.Problem`, or a dict or a list
            of them. A problem is left as it was.
        methods: For a model. By default the primal and, for a real-stable one, the dual.
        solvers: By default every installed CVXPY solver that takes the exponential cone.
        starts: For a model, "cold", or "warm" to begin where message passing ends, or both.
        tol: For a model, the goal for the gap, relative to max(1, |log Z_B|). For a problem, each
            solver's own tolerance; our residuals and relative gap may be 100 times as large.
        repeats: How often to time each run. One that fails is not repeated.
        tuned: Whether to use the settings and the retries that `solve` gives each solver.
        solver_opts: Options by solver, as in {"SCS": {"scale": 1.0}}, or those of the only solver.
        max_seconds: The time allowed to each run.
        polish, working_set, max_iters, constraints, verbose, accuracy, cells: For a model, as in
            `solve`. With `polish=False` every digit is the solver's.

    Returns:
        A `Trial` for each run. A model without constraints first gets one for the sum-product
        algorithm. The table prints, converts with `to_frame()`, and goes into
        `plot.performance_profile`. A failure is a row like any other.

    Raises:
        ModelError: If a model has no cone program, or if an option makes no sense.

    Example:
        >>> import betheopt as bo
        >>> model = bo.models.permanent([[1, 2, 2], [2, 1, 3], [3, 2, 2]])
        >>> for trial in bo.compare(model, "primal", ["CLARABEL", "SCS"]):
        ...     print(trial.method, trial.solver, round(trial.value, 4))
        spa None 3.0178
        primal CLARABEL 3.0178
        primal SCS 3.0178
        >>> [trial.status for trial in bo.compare(bo.programs(model)[0], solvers="CLARABEL")]
        ['optimal']
    """
    if not (starts_listed := _listed(starts)) or set(starts_listed) - {"cold", "warm"}:
        raise ModelError(f"starts must be 'cold', 'warm' or both, not {starts!r}")
    with time_limit(max_seconds):  # These raise if an option is invalid.
        for method in _listed(methods or "primal"):
            Settings(method=method, tol=tol, max_iters=max_iters, constraints=constraints)
        as_count(repeats, "repeats")
    chosen = _options_by_solver(_listed(solvers or installed_solvers()), solver_opts or {})
    shared: dict[str, Any] = {"tol": tol, "accuracy": accuracy, "cells": cells}
    options = shared | {"polish": polish, "working_set": working_set, "max_iters": max_iters}
    options |= {"constraints": constraints, "verbose": verbose}

    def ways(one: Any) -> Iterator[tuple[Trial, Job]]:
        if isinstance(one, cp.Problem):
            # A quadratic objective stays one only if all the solvers take it.
            form = ConeForm(one, quadratic=set(chosen) <= {cp.CLARABEL, cp.SCS})
            for solver, own in chosen.items():
                settings = Settings(solver=solver, tol=tol, solver_opts=own)
                yield Trial(None, solver, None), partial(_judged, form, settings)
            return
        if not constraints:
            sweeps = Trial("spa", None, None), partial(_answer, spa, one, **shared)
            _measured(*sweeps, tuned, max_seconds)  # The first run also loads the kernels.
            yield sweeps
        usual = ("primal", "dual") if one.kind == Kind.STABLE and not constraints else "primal"
        for method, solver, start in product(_listed(methods or usual), chosen, starts_listed):
            _rehearse(one.kind == Kind.STABLE, method, start)
            job = partial(_answer, solve, one, method, solver, start == "warm", **options)
            yield Trial(method, solver, start), partial(job, solver_opts=chosen[solver])

    named: Any = dict(enumerate(model)) if isinstance(model, list | tuple) else model
    named = named if isinstance(named, Mapping) else {None: model}
    for one in named.values():
        if not isinstance(one, cp.Problem):
            _check_conic(one, "compare")
        elif constraints or methods or starts_listed != ["cold"]:
            raise ModelError("methods, starts and constraints are for models, not problems")
    trials = []
    with progress("compare", "models", len(named)) as advance:
        for name, one in named.items():
            reference = None
            for blank, job in ways(one):
                trial = _repeated(partial(_measured, blank, job, tuned, max_seconds), repeats)
                reference = reference if trial.solver else trial.value
                value, from_spa = trial.value, None
                if value is not None and reference is not None:
                    from_spa = 0.0 if value == reference else value - reference
                trials.append(trial._replace(model=name, from_spa=from_spa))
            advance()
    return Rows(trials)


def programs(
    model: "Model",
    method: Method = "primal",
    solver: str | None = None,
    *,
    tol: float = 1e-8,
    constraints: "Callable[[Any], Constraints] | None" = None,
    max_iters: int | None = None,
    max_seconds: float | None = None,
    accuracy: float | None = None,
    cells: int | None = None,
) -> list[cp.Problem]:
    """The cone programs of a solve with no warm start, no working set and no polish, in order.

    Each is an ordinary CVXPY problem with variables of its own, and holds the solution that the
    solve went on from. Its `value` is that of a local model of the free energy, not log Z_B. A
    solve that stops short gives the programs so far; one that no solver finished has no value.

    Args:
        model: A real-stable, discrete or continuous model.
        method, solver, tol, constraints, max_iters, max_seconds, accuracy, cells: As in `solve`.

    Returns:
        The problems, for `compare`, `write_cbf` or their own `solve`. There are none if presolve
        settles the model.

    Raises:
        ModelError: If the model has no cone program, or if an option makes no sense.

    Example:
        >>> import betheopt as bo
        >>> first, *_ = bo.programs(bo.models.permanent([[1, 2, 2], [2, 1, 3], [3, 2, 2]]))
        >>> recorded = first.value
        >>> bool(abs(first.solve(solver="CLARABEL") - recorded) < 1e-6)
        True
    """
    _check_conic(model, "programs")
    options: dict[str, Any] = {"constraints": constraints, "accuracy": accuracy, "cells": cells}
    options |= {"method": method, "max_iters": max_iters, "max_seconds": max_seconds, "tol": tol}
    found: list[cp.Problem] = []

    def keep(problem: cp.Problem, best: Run | None, attempts: list[Run]) -> None:
        found.append(detached(problem, best is not None))

    with studied(keep, tuned=True), suppress(ConvergenceError):
        solve(model, solver=solver, warm_start=False, polish=False, working_set=False, **options)
    return found


def _check_conic(model: Any, verb: str) -> None:
    check_model(model, verb)
    if model.kind == Kind.GAUSSIAN:
        raise unsupported(model, "cone program", "solve is linear algebra")


def _listed(names: Iterable[str]) -> list[Any]:
    return [names] if isinstance(names, str) else list(names)


def _options_by_solver(solvers: list[str], given: Mapping[str, Any]) -> dict[str, Any]:
    """Each solver, as CVXPY spells it, with its options."""
    solvers = [solver.upper() if isinstance(solver, str) else solver for solver in solvers]
    if set(by_solver := {key.upper(): own for key, own in given.items()}) <= set(
        cp.installed_solvers()
    ):
        return {solver: by_solver.get(solver) for solver in solvers}
    if len(solvers) > 1:
        raise ModelError(
            'solver_opts must name an installed solver for each set of options, as in {"SCS": '
            f'{{"scale": 1.0}}}}, not {given!r}'
        )
    return {solvers[0]: given}


@cache
def _rehearse(is_stable: bool, method: Method, start: Temperature) -> None:
    """Load the code off the clock, or whichever solver came first would seem the slowest."""
    tiny: Any = models.permanent(np.eye(3) + 3) if is_stable else models.ising([(0, 1)], 0.3, 0.1)
    with suppress(ModelError):
        solve(tiny, method, None, start == "warm", tol=1e-4)


def _answer(verb: Callable[..., Any], *arguments: Any, **options: Any) -> dict[str, Any]:
    """The columns that a verb's result fills, even if it is only the best so far."""
    try:
        result, error = verb(*arguments, **options), None
    except ConvergenceError as failure:
        if (result := failure.result) is None:
            raise
        error = f"ConvergenceError: {failure}"
    columns = {"value": result.log_z_bethe, "gap": result.gap, "status": result.status}
    return columns | {"error": error, "iterations": sum(s.iterations for s in result.history)}


def _judged(form: ConeForm, settings: Settings) -> dict[str, Any]:
    """The columns for one solver on a problem. Its own status only says what to check."""
    blocks, allowed = form.blocks(form.x, form.b), _LEEWAY * settings.tol
    problem = cp.Problem(cp.Minimize(form.cost(form.x)), [block.constraint for block in blocks])
    run, sign = solve_program(problem, settings, accuracy=settings.tol), sense(form.problem)
    if run.solved:
        primal, dual, gap = form.residuals(form.x.value, form.multipliers(blocks))
        value = sign * float(problem.value)
        columns = {"value": value, "gap": gap, "primal_residual": primal, "dual_residual": dual}
        if (
            worst := max(primal, dual, gap / max(1.0, abs(problem.value - form.offset)))
        ) <= allowed:
            return columns | {"status": "optimal"}
        return columns | {"status": "inaccurate", "error": f"{run.status}, but off by {worst:.1e}"}
    with studied(lambda *_: None, tuned=True):  # Our own search for a proof is off the record.
        none, ours = np.zeros(0, int), Settings()
        if is_infeasible(problem.constraints, form.x, none, ours):
            if run.status.startswith(cp.INFEASIBLE):
                return {"value": sign * np.inf, "status": cp.INFEASIBLE}
        elif run.status.startswith(cp.UNBOUNDED) and has_descent_ray(form, none, ours):
            return {"value": -sign * np.inf, "status": cp.UNBOUNDED}
    return {"error": f"{run.status}, which we cannot confirm"}


def _measured(blank: Trial, job: Job, tuned: bool, max_seconds: float | None) -> Trial:
    """One run. Its work is heard from the solver, so none is lost with an exception."""
    heard: list[list[Run]] = []
    began = time.perf_counter()
    try:
        with studied(lambda *news: heard.append(news[-1]), tuned), time_limit(max_seconds):
            columns = job()
    except Exception as error:
        columns = {"error": f"{type(error).__name__}: {error}"}
    trial = blank._replace(seconds=time.perf_counter() - began, **columns)
    runs = [run for attempts in heard for run in attempts]
    inside = sum((run.solve_time for run in runs), 0.0)
    return trial._replace(
        programs=sum(map(bool, heard)),
        iterations=sum(run.iterations for run in runs) if trial.solver else trial.iterations,
        cones=max((run.cones for run in runs), default=0),
        confirmed=bool(runs) and all(run.confirmed for run in runs),
        solver_seconds=inside,
        seconds=trial.seconds if trial.method else inside,
        version=trial.solver and _version(trial.solver),
        options=_settings_used(runs) if trial.solver else None,
    )


def _repeated(measure: Callable[[], Trial], repeats: int) -> Trial:
    trials = [measure()]
    while len(trials) < repeats and not trials[-1].error:
        trials.append(measure())
    if len(trials) == 1 or trials[-1].error:
        return trials[-1]
    seconds, inside = zip(*((t.seconds, t.solver_seconds) for t in trials), strict=True)
    return trials[0]._replace(
        seconds=median(seconds), solver_seconds=median(inside), spread=max(seconds) - min(seconds)
    )


def _settings_used(runs: list[Run]) -> dict[str, Any]:
    used = {}
    for key in dict.fromkeys(key for run in runs for key in run.options):
        first, *rest = values = [run.options[key] for run in runs if key in run.options]
        used[key] = first if all(value == first for value in rest) else [min(values), max(values)]
    return used


def _version(solver: str) -> str | None:
    with suppress(metadata.PackageNotFoundError):
        return metadata.version("coptpy" if solver == cp.COPT else str(solver))
    return None
