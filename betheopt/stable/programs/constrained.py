"""`solve` with side constraints: the atom's problem, with an ordinary result."""

from dataclasses import replace
from typing import Any

import cvxpy as cp
import numpy as np

from betheopt.foundations.errors import ConvergenceError, ModelError
from betheopt.foundations.settings import Settings
from betheopt.stable.messages.certificate import Bracket, Point
from betheopt.stable.messages.result import StableResult, answer, settled
from betheopt.stable.model.stable_model import StableModel
from betheopt.stable.programs.atom import free_energy
from betheopt.stable.programs.atom.epigraph import without_offsets
from betheopt.stable.programs.atom.method import optimise


def solve_constrained(model: StableModel, settings: Settings) -> StableResult:
    """-min F over the part of L_E that `settings.constraints` leave. It bounds no count."""
    if settings.method != "primal":
        raise ModelError("side constraints need method='primal'")
    beta = model.variable()
    problem = cp.Problem(cp.Maximize(-free_energy(model, beta)), settings.side_constraints(beta))
    if model.witness and (result := settled(model)):
        return result
    status, optimiser, history, failure = optimise(problem, settings)
    fields: dict[str, Any] = {"history": history, "get_problem": lambda: problem, "bound": None}
    if optimiser.best and status != cp.INFEASIBLE:
        value, iterates = -optimiser.best.objective, optimiser.best.iterates
        inner = without_offsets(model)[0]
        point = iterates[0].priced if iterates else Point.across(inner.core, np.zeros(0))
        marginals = iterates[0].beta if iterates else np.zeros(0)
        bracket = Bracket(value, value + optimiser.gap, np.nan, 0.0, marginals)
        # The nodes' beliefs follow from their fields, which include the constraints' prices.
        own = Point(inner.core, point.left, point.right)
        found = replace(answer(inner, own, bracket, not failure), pseudo_dual=None, **fields)
        result = found if inner is model else replace(found, model=model, _recentred=found)
    else:
        result = StableResult(
            model=model,
            log_z_bethe=-np.inf,
            marginals=None,
            gap=np.inf if failure else 0.0,
            status="unconverged" if failure else "infeasible",
            witness=None if failure else "No marginals in L_E meet the side constraints.",
            **fields,
        )
    if failure:
        raise ConvergenceError(failure, result)
    return result
