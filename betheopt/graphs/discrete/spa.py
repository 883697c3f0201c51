"""The sum-product algorithm as a verb."""

from betheopt.errors import ConvergenceError
from betheopt.graphs.discrete.core import Core
from betheopt.graphs.discrete.model import FactorGraph
from betheopt.graphs.discrete.multistart import Multistart
from betheopt.graphs.discrete.result import GraphResult, certified_gap, infeasible, report, verdict
from betheopt.graphs.discrete.support import Infeasible
from betheopt.settings import Settings, check_damping

_SWEEPS = 10_000


def spa(model: FactorGraph, settings: Settings, damping: float | None = None) -> GraphResult:
    """The best fixed point found, certified if no part has more than one cycle.

    Args:
        damping: The share of each old log-message to keep. None damps only if that is needed.
    """
    check_damping(damping)
    try:
        core = Core(model)
        core.check_feasible()
        runs = Multistart(core, settings, settings.max_iters or _SWEEPS, damping)
    except Infeasible as reason:
        return infeasible(model, reason)
    gap = certified_gap(core, runs.point)
    status = verdict(core, runs.point, gap, bool(runs.settled.all()), settings)
    result = report(core, runs.point, gap, status, runs.history)
    if status == "unconverged":
        raise ConvergenceError(
            "the sum-product algorithm reached no fixed point; bo.solve does not need one", result
        )
    return result
