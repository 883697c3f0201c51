"""The sum-product algorithm as a verb."""

from betheopt.foundations.clock import seconds_left
from betheopt.foundations.errors import ConvergenceError
from betheopt.foundations.settings import Settings, check_damping
from betheopt.graphs.messages.beliefs import made_feasible
from betheopt.graphs.messages.multistart import SWEEPS, Multistart
from betheopt.graphs.messages.result import FactorGraphResult, infeasible, judged, report
from betheopt.graphs.model.factor_graph import FactorGraph
from betheopt.graphs.presolve.core import presolved
from betheopt.graphs.presolve.support import Infeasible


def spa(model: FactorGraph, settings: Settings, damping: float | None = None) -> FactorGraphResult:
    """The best fixed point of belief propagation found, certified if no part has two cycles.

    Args:
        damping: The share of each old log-message to keep. None damps only if that is needed.

    Raises:
        ConvergenceError: If no run settles. It carries the best feasible beliefs.
    """
    check_damping(damping)
    try:
        core = presolved(model)
        core.check_feasible()
        runs = Multistart(core, settings, settings.max_iters or SWEEPS, damping)
        outcome = judged(core, runs.point, bool(runs.settled.all()), settings)
        if outcome.converged:
            return report(outcome, runs.history)
        feasible = made_feasible(core, runs.point)
    except Infeasible as reason:
        return infeasible(model, reason)
    if seconds_left() <= 0:
        advice = "a larger max_seconds"
    else:
        advice = "a larger max_iters" if settings.max_iters else "a larger tol or damping"
    best = feasible and judged(core, feasible, False, settings, [runs.point])
    raise ConvergenceError(
        f"the sum-product algorithm reached no fixed point; try {advice}, or bo.solve, "
        "which does not need one",
        best and report(best._replace(status="unconverged"), runs.history),
    )
