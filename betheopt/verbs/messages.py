"""`spa`: the Bethe approximation by the sum-product algorithm."""

from __future__ import annotations

from itertools import islice
from typing import TYPE_CHECKING, overload

from betheopt.foundations.arrays import as_count
from betheopt.foundations.clock import timed
from betheopt.foundations.kinds import Kind
from betheopt.foundations.settings import Settings, check_damping
from betheopt.verbs.checks import check_model, only_for, unsupported

if TYPE_CHECKING:
    from betheopt.foundations.result import Result
    from betheopt.graphs.continuous.model import ContinuousModel
    from betheopt.graphs.continuous.solve import ContinuousResult
    from betheopt.graphs.messages.result import FactorGraphResult
    from betheopt.graphs.model.factor_graph import FactorGraph
    from betheopt.stable.messages.result import StableResult
    from betheopt.stable.model.stable_model import StableModel
    from betheopt.verbs.types import Model, WarmStart


@overload
def spa(
    model: StableModel,
    tol: float = 1e-8,
    *,
    warm_start: WarmStart = True,
    max_iters: int | None = None,
    max_seconds: float | None = None,
    verbose: bool = False,
    damping: float | None = None,
    accelerate: bool = True,
) -> StableResult: ...
@overload
def spa(
    model: FactorGraph,
    tol: float = 1e-8,
    *,
    warm_start: WarmStart = True,
    max_iters: int | None = None,
    max_seconds: float | None = None,
    verbose: bool = False,
    damping: float | None = None,
) -> FactorGraphResult: ...
@overload
def spa(
    model: ContinuousModel,
    tol: float = 1e-8,
    *,
    warm_start: WarmStart = True,
    max_iters: int | None = None,
    max_seconds: float | None = None,
    verbose: bool = False,
    damping: float | None = None,
    accuracy: float | None = None,
    cells: int | None = None,
) -> ContinuousResult: ...
@timed
def spa(
    model: Model,
    tol: float = 1e-8,
    *,
    warm_start: WarmStart = True,
    max_iters: int | None = None,
    max_seconds: float | None = None,
    verbose: bool = False,
    damping: float | None = None,
    accelerate: bool = True,
    accuracy: float | None = None,
    cells: int | None = None,
) -> Result:
    """The Bethe approximation at a fixed point of the sum-product algorithm (belief propagation).

    Each factor f sends each of its variables the message

        m_{f→i}(x_i) ∝ Σ f(x) ∏_{j≠i} m_{j→f}(x_j),

    summed over its other variables. The fixed points are the stationary points of the Bethe free
    energy. Where that is convex, as for every real-stable model, a fixed point is its minimum, and
    the result has the same certified `gap` as that of `solve`. No cone solver takes part and CVXPY
    is not imported, so it suits inner loops, and checks `solve` independently.

    Args:
        model: A real-stable model, a factor graph or a continuous model.
        tol: The goal for `gap`, relative to max(1, |log Z_B|), or for stationarity where the
            problem is not convex.
        warm_start: An earlier result, or its `messages`, to start from.
        max_iters: The most sweeps to run. None leaves the limit to the algorithm.
        max_seconds: The time after which to give up. None sets no limit.
        verbose: Whether to print each row of the history.
        damping: The share of each old log-message to keep, at least 0 and below 1. None damps only
            if that is needed.
        accelerate: For a real-stable model, whether Newton's method takes over where the sweeps
            stall. False gives the textbook algorithm, with a row of history for every sweep.
        accuracy: For a continuous model, the goal for `discretisation_error`. None aims at 1e-3.
        cells: For a continuous model, a number of points for each variable, to use whatever the
            error.

    Returns:
        The same kind of `Result` as `solve` gives, with no `problem`.

    Raises:
        ModelError: If an option is bad, or does not apply to this kind of model.
        ConvergenceError: If the messages do not settle. Its `result` is the best answer so far.

    Example:
        A chain has no cycle, so its Bethe approximation is exact.

        >>> import betheopt as bo
        >>> chain = bo.models.ising([(0, 1), (1, 2)], coupling=0.5, field=0.2)
        >>> result = bo.spa(chain)
        >>> result.status, abs(result.log_z_bethe - bo.exact(chain).log_z) < 1e-8
        ('optimal', True)
    """
    check_model(model, "spa")
    if model.kind is Kind.GAUSSIAN:
        raise unsupported(model, "spa", "bo.solve finds their fixed point")
    only_for(model, Kind.CONTINUOUS, accuracy=accuracy, cells=cells)
    settings = Settings(
        warm_start=warm_start,
        tol=tol,
        max_iters=max_iters,
        verbose=verbose,
    )
    if model.kind is Kind.STABLE:
        import betheopt.stable.messages.spa as stable

        return stable.spa(model, settings, damping=damping, accelerate=accelerate)
    only_for(model, Kind.STABLE, accelerate=None if accelerate else False)
    if model.kind is Kind.DISCRETE:
        import betheopt.graphs.messages.spa as discrete

        return discrete.spa(model, settings, damping=damping)
    import betheopt.graphs.continuous.solve as continuous

    return continuous.spa(model, settings, damping=damping, accuracy=accuracy, cells=cells)


def sweeps(
    model: StableModel, count: int, *, damping: float = 0.0, warm_start: WarmStart = True
) -> list[StableResult]:
    """The textbook sum-product algorithm, one sweep at a time, to watch it work.

    In a sweep the left nodes answer the messages `to_left`, which gives `to_right`. The right
    nodes' answer to those is the next sweep's `to_left`. Nothing is accelerated or mended.

    Args:
        model: A real-stable model.
        count: The number of sweeps, which is run whether or not they converge.
        damping: The share of each old log-message to keep, at least 0 and below 1.
        warm_start: An earlier result, or its `messages`, to start from.

    Returns:
        A result for each sweep, with its `messages`, `marginals` and `pseudo_dual`. The status is
        "unconverged" until they are a fixed point.

    Raises:
        ModelError: If an option is bad, or the model is of another kind.

    Example:
        On a tie, undamped messages go round for ever.

        >>> import betheopt as bo
        >>> tie, start = bo.models.permanent([[1, 1], [1, 1]]), [[1, 0, 0, 0], [0, 0, 0, 0]]
        >>> [int(r.messages.to_left.argmax()) for r in bo.sweeps(tie, 4, warm_start=start)]
        [0, 3, 0, 3]
    """
    check_model(model, "sweeps")
    check_damping(damping)
    if model.kind is not Kind.STABLE:
        raise unsupported(model, "sweeps", "bo.spa runs them to the end")
    import betheopt.stable.messages.spa as stable

    results = stable.sweeps(model, Settings(warm_start=warm_start), damping or 0.0)
    return list(islice(results, as_count(count, "count")))
