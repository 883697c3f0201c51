"""`solve`: the Bethe approximation by cone programs."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal, Unpack, overload

from betheopt.foundations.clock import timed
from betheopt.foundations.errors import ModelError
from betheopt.foundations.kinds import Kind
from betheopt.foundations.settings import Settings
from betheopt.verbs.checks import check_model, only_for

if TYPE_CHECKING:
    from collections.abc import Callable, Mapping

    import cvxpy as cp

    from betheopt.foundations.result import Result
    from betheopt.graphs.continuous.model import ContinuousModel
    from betheopt.graphs.continuous.modelling import GridBeliefs
    from betheopt.graphs.continuous.solve import ContinuousResult
    from betheopt.graphs.gaussian.model import GaussianModel
    from betheopt.graphs.gaussian.verbs import GaussianResult
    from betheopt.graphs.messages.result import FactorGraphResult
    from betheopt.graphs.model.beliefs import Beliefs
    from betheopt.graphs.model.factor_graph import FactorGraph
    from betheopt.stable.messages.result import StableResult
    from betheopt.stable.model.stable_model import StableModel
    from betheopt.stable.programs.dual import DualResult
    from betheopt.verbs.types import Constraints, Method, Model, ProgramOptions, Solver, WarmStart


@overload
def solve(
    model: StableModel,
    method: Literal["dual"],
    solver: Solver = None,
    warm_start: WarmStart = True,
    tol: float = 1e-8,
    **options: Unpack[ProgramOptions],
) -> DualResult: ...
@overload
def solve(
    model: StableModel,
    method: Method = "primal",
    solver: Solver = None,
    warm_start: WarmStart = True,
    tol: float = 1e-8,
    *,
    constraints: Callable[[cp.Expression], Constraints] | None = None,
    **options: Unpack[ProgramOptions],
) -> StableResult: ...
@overload
def solve(
    model: FactorGraph,
    method: Literal["primal"] = "primal",
    solver: Solver = None,
    warm_start: WarmStart = True,
    tol: float = 1e-8,
    *,
    constraints: Callable[[Beliefs], Constraints] | None = None,
    **options: Unpack[ProgramOptions],
) -> FactorGraphResult: ...
@overload
def solve(
    model: ContinuousModel,
    method: Literal["primal"] = "primal",
    solver: Solver = None,
    warm_start: WarmStart = True,
    tol: float = 1e-8,
    *,
    constraints: Callable[[GridBeliefs], Constraints] | None = None,
    accuracy: float | None = None,
    cells: int | None = None,
    **options: Unpack[ProgramOptions],
) -> ContinuousResult: ...
@overload
def solve(
    model: GaussianModel,
    *,
    tol: float = 1e-8,
    max_seconds: float | None = None,
    verbose: bool = False,
) -> GaussianResult: ...
@timed
def solve(
    model: Model,
    method: Method = "primal",
    solver: Solver = None,
    warm_start: WarmStart = True,
    tol: float = 1e-8,
    *,
    polish: bool = True,
    max_iters: int | None = None,
    max_seconds: float | None = None,
    working_set: bool = True,
    constraints: Callable[[Any], Constraints] | None = None,
    verbose: bool = False,
    solver_opts: Mapping[str, object] | None = None,
    accuracy: float | None = None,
    cells: int | None = None,
) -> Result:
    """The Bethe approximation Z_B of a partition function, and its marginals, by cone programs.

    It solves

        log Z_B = -min F(β),    F(β) = -⟨log-weights, β⟩ - Bethe entropy(β),

    over the beliefs β that are consistent at every node, by a short sequence of CVXPY
    exponential-cone programs. The point comes from the cone solver. The sum-product algorithm only
    gives it a start and a cross-check, and the `gap` is computed from the point itself.

    F is convex for a real-stable model (Huang and Vontobel), and for a factor graph in which no
    connected part has two cycles. The minimum is then certified. On other graphs the answer is the
    best stationary point found. A continuous model is solved on ever finer grids. A Gaussian model
    needs only linear algebra, so the options that steer cone programs leave it unchanged.

    Args:
        model: A real-stable model, a factor graph, a continuous model or a Gaussian model.
        method: "primal", or "dual" for the convex-concave dual of a real-stable model.
        solver: A CVXPY solver with the exponential cone, such as "SCS" or "CLARABEL". It is never
            replaced. None chooses between those two, and switches if one stalls.
        warm_start: True starts from the sum-product algorithm. False runs none of it, and on a
            convex problem reaches the same answer. An earlier result, or its `messages`, starts
            the sum-product algorithm there.
        tol: The goal for `gap`, relative to max(1, |log Z_B|), or for stationarity where the
            problem is not convex.
        polish: Whether Newton's method may add the last digits to the programs' point. It moves no
            marginal by more than 1e-3. False returns a program's own point.
        max_iters: The most cone programs to solve. None allows 200.
        max_seconds: The time after which it stops. None sets no limit.
        working_set: Whether a program may hold the entries that are settled at their values, and
            give cones only to the rest. False puts every entry in every program.
        constraints: A function from CVXPY beliefs, as `model.variable()` gives them, to convex
            constraints on them, of which linear ones are quickest. The value is then no bound
            on Z. Not for the dual, nor for a Gaussian model.
        verbose: Whether to print a line for each program.
        solver_opts: Options for the named solver.
        accuracy: For a continuous model, the goal for `discretisation_error`, which is an
            absolute error in log Z_B. None aims at 1e-3. Past ten variables, it settles for 1e-3
            for each if the grids grow large.
        cells: For a continuous model, a number of points for each variable, to use whatever the
            error.

    Returns:
        A `Result`, with `log_z_bethe`, `gap`, `history`, and `marginals` in the shape and kind that
        went in. A real-stable model adds `edge_marginals`, `node_beliefs` and `covariance`; a
        factor graph adds `factor_marginals`; a continuous model adds `densities` and `means`.
        Its `status` is one of these:

        - "optimal": the true log Z_B is within `gap` of `log_z_bethe`, and `gap` meets `tol`.
        - "stationary": the problem is not convex, and `gap` is None.
        - "approximate": a continuous model was solved on a grid.
        - "infeasible": no beliefs are feasible, so `log_z_bethe` is -inf. `witness` says why.
        - "unbounded": Z_B is infinite.

    Raises:
        ModelError: If an option is bad, or does not apply to this kind of model.
        TooLargeError: If a program would be too large to build.
        ConvergenceError: If the goal is missed. Its `result` is the best answer so far.

    Example:
        The 3 × 3 matrix of ones has the permanent 6, and the Bethe permanent 64/27.

        >>> import numpy as np, betheopt as bo
        >>> model = bo.models.permanent(np.ones((3, 3)))
        >>> result = bo.solve(model)
        >>> result.status, round(27 * float(np.exp(result.log_z_bethe)), 4)
        ('optimal', 64.0)

        Now let the first row take the first column at least half of the time.

        >>> result = bo.solve(model, constraints=lambda beta: [beta[0, 0] >= 0.5])
        >>> result.marginals[0].round(3).tolist()
        [0.5, 0.25, 0.25]
    """
    check_model(model, "solve")
    only_for(model, Kind.CONTINUOUS, accuracy=accuracy, cells=cells)
    if method == "dual" and model.kind is not Kind.STABLE:
        raise ModelError("method='dual' is for real-stable models; graphs have only 'primal'")
    settings = Settings(
        method=method,
        solver=solver,
        warm_start=warm_start,
        tol=tol,
        polish=polish,
        max_iters=max_iters,
        working_set=working_set,
        constraints=constraints,
        verbose=verbose,
        solver_opts=solver_opts,
    )
    if model.kind is Kind.STABLE:
        import betheopt.stable.programs.solve as stable

        return stable.solve(model, settings)
    if model.kind is Kind.DISCRETE:
        import betheopt.graphs.programs.solve as discrete

        return discrete.solve(model, settings)
    if model.kind is Kind.CONTINUOUS:
        import betheopt.graphs.continuous.solve as continuous

        return continuous.solve(model, settings, accuracy=accuracy, cells=cells)
    import betheopt.graphs.gaussian.verbs as gaussian

    return gaussian.solve(model, settings)
