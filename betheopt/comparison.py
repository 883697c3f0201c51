"""Every formulation, solver and start on one model."""

import time
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from itertools import product
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from betheopt.conic.solvers import installed_solvers
from betheopt.foundations.clock import time_limit
from betheopt.foundations.errors import ModelError
from betheopt.foundations.kinds import Kind
from betheopt.foundations.progress import progress
from betheopt.foundations.report import Rows
from betheopt.foundations.result import Result
from betheopt.foundations.settings import Settings
from betheopt.verbs import solve, spa
from betheopt.verbs.checks import check_model, unsupported
from betheopt.verbs.types import Method

if TYPE_CHECKING:
    from betheopt import ContinuousModel, FactorGraph, StableModel
    from betheopt.verbs.types import Constraints

Temperature = Literal["cold", "warm"]
_ONE_PROGRAM = {"max_iters": 1, "verbose": False, "solver_opts": None}


class Trial(NamedTuple):
    """One way of solving a model. A number is None if the run failed before it had one.

    Attributes:
        method: "primal", "dual", or "spa" for the sum-product algorithm.
        solver: The cone solver.
        start: "cold", or "warm" if the sum-product algorithm ran first.
        value: log Z_B.
        gap: Its certified gap, where the problem is convex.
        from_spa: The value less that of the sum-product algorithm.
        programs: How many cone programs were solved.
        iterations: The solver's iterations over all programs, or the sweeps.
        cones: The exponential cones of the largest program.
        confirmed: Whether the solver only checked a start that was already optimal.
        solver_seconds: The time spent inside the cone solver.
        seconds: The whole call, with the warm start, CVXPY's compilation and the certificate.
        status: The result's status, or "failed".
        error: What was raised, if anything.

    Example:
        >>> import betheopt as bo
        >>> model = bo.models.permanent([[1, 2, 2], [2, 1, 3], [3, 2, 2]])
        >>> trial = bo.compare(model, "primal", "CLARABEL", starts="cold")[-1]
        >>> trial.solver, trial.cones, trial.confirmed, trial.status
        ('CLARABEL', 9, False, 'optimal')
    """

    method: str
    solver: str | None
    start: str | None
    value: float | None = None
    gap: float | None = None
    from_spa: float | None = None
    programs: int | None = None
    iterations: int | None = None
    cones: int | None = None
    confirmed: bool = False
    solver_seconds: float | None = None
    seconds: float = 0.0
    status: str = "failed"
    error: str | None = None


def compare(
    model: "StableModel | FactorGraph | ContinuousModel",
    methods: Method | Iterable[Method] | None = None,
    solvers: str | Iterable[str] | None = None,
    *,
    starts: Temperature | Iterable[Temperature] = ("cold", "warm"),
    tol: float = 1e-8,
    polish: bool = True,
    working_set: bool = False,
    max_iters: int | None = None,
    max_seconds: float | None = None,
    constraints: "Callable[[Any], Constraints] | None" = None,
    verbose: bool = False,
    solver_opts: Mapping[str, object] | None = None,
    accuracy: float | None = None,
    cells: int | None = None,
) -> Rows[Trial]:
    """Solve by each method with each solver, cold and warm, beside the sum-product algorithm.

    Args:
        model: A real-stable, discrete or continuous model.
        methods: By default the primal and, for a real-stable model, the dual.
        solvers: By default every installed CVXPY solver that takes the exponential cone.
        starts: A cold start runs no message passing. A warm one begins where that ends.
        tol: The goal for the gap, relative to max(1, |log Z_B|).
        polish: Whether Newton's method may add the last digits. With False, they are the solver's.
        working_set: Whether programs may leave out negligible edges, as they do in `solve`. By
            default they keep every cone, so that all solvers get programs of one size.
        max_iters: The most cone programs in each run.
        max_seconds: The time allowed to each run.
        constraints: As in `solve`. The sum-product algorithm cannot take them, so it is then left
            out.
        verbose: Whether to print a line for each program.
        solver_opts: Options for the solver, of which there should then be only one.
        accuracy: For a continuous model, as in `solve`.
        cells: For a continuous model, as in `solve`.

    Returns:
        A `Trial` for the sum-product algorithm and then one for each run. The table prints, and
        converts with `to_frame()`. A failure is a row like any other.

    Raises:
        ModelError: If the model has no cone program, or if a start or a limit makes no sense.

    Example:
        >>> import betheopt as bo
        >>> model = bo.models.permanent([[1, 2, 2], [2, 1, 3], [3, 2, 2]])
        >>> for trial in bo.compare(model, "primal", "SCS"):
        ...     print(trial.method, trial.start, round(trial.value, 4), trial.confirmed)
        spa None 3.0178 False
        primal cold 3.0178 False
        primal warm 3.0178 True
    """
    check_model(model, "compare")
    if model.kind == Kind.GAUSSIAN:
        raise unsupported(model, "cone program to compare solvers on", "solve is linear algebra")
    if not (starts_listed := _listed(starts)) or set(starts_listed) - {"cold", "warm"}:
        raise ModelError(f"starts must be 'cold', 'warm' or both, not {starts!r}")
    with time_limit(max_seconds):  # These raise if an option is invalid.
        Settings(tol=tol, max_iters=max_iters)
    is_stable = model.kind == Kind.STABLE
    methods = methods or (("primal", "dual") if is_stable and not constraints else "primal")
    solvers = solvers or installed_solvers()
    ways = list(product(_listed(methods), _listed(solvers), starts_listed))
    shared: dict[str, Any] = {"tol": tol, "max_seconds": max_seconds}
    shared |= {"accuracy": accuracy, "cells": cells}
    options = shared | {"polish": polish, "working_set": working_set, "max_iters": max_iters}
    options |= {"constraints": constraints, "verbose": verbose, "solver_opts": solver_opts}

    trials, reference = [], None
    if not constraints:
        propagate = partial(spa, model, **shared)
        # The first run also loads the kernels, so it gives the reference value and no time.
        reference = _trial(propagate, Trial("spa", None, None), None).value
        trials.append(_trial(propagate, Trial("spa", None, None), reference))
    for method in _listed(methods):  # Or whichever solver came first would pay for loading code.
        first = partial(solve, model, method, None, False, **options | _ONE_PROGRAM)
        _trial(first, Trial(method, None, None), None)
    with progress("compare", "runs", len(ways)) as advance:
        for method, solver, start in ways:
            run = partial(solve, model, method, solver, start == "warm", **options)
            trials.append(_trial(run, Trial(method, solver, start), reference))
            advance()
    return Rows(trials)


def _listed(names: Iterable[str]) -> list[Any]:
    return [names] if isinstance(names, str) else list(names)


def _trial(run: Callable[[], Result], trial: Trial, reference: float | None) -> Trial:
    began, message = time.perf_counter(), None
    result: Result | None
    try:
        result = run()
    except Exception as error:
        result, message = getattr(error, "result", None), f"{type(error).__name__}: {error}"
    trial = trial._replace(seconds=time.perf_counter() - began, error=message)
    if result is None:
        return trial
    value, programs = result.log_z_bethe, result.history if trial.solver else ()
    return trial._replace(
        value=value,
        gap=result.gap,
        from_spa=None if reference is None else 0.0 if value == reference else value - reference,
        programs=len(programs),
        iterations=sum(step.iterations for step in result.history),
        cones=max((step.cones for step in programs), default=0),
        confirmed=bool(programs) and all(step.confirmed for step in programs),
        solver_seconds=sum((step.solve_time for step in programs), 0.0),
        status=result.status,
    )
