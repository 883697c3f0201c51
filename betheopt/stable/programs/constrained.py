"""`solve` with side constraints.

Linear ones join the programs of a plain `solve`. Any others make the problem one for the atom
`free_energy`. If the programs stall, they start again on the face that the linear ones force.
"""

from dataclasses import replace
from typing import Any

import cvxpy as cp
import numpy as np

from betheopt.conic.cone_form import ConeForm
from betheopt.conic.proofs import clashing
from betheopt.conic.sequence import is_exhausted
from betheopt.foundations.clock import time_limit
from betheopt.foundations.errors import ConvergenceError, ModelError
from betheopt.foundations.report import Rows
from betheopt.foundations.result import Step
from betheopt.foundations.settings import Settings
from betheopt.stable.messages.certificate import Bracket, Point
from betheopt.stable.messages.result import StableResult, answer, settled
from betheopt.stable.model.stable_model import StableModel
from betheopt.stable.programs.atom import free_energy
from betheopt.stable.programs.atom.epigraph import atoms_in, without_offsets
from betheopt.stable.programs.atom.linear import FreeRows, Minimum, by_prices, is_linear
from betheopt.stable.programs.atom.method import optimise

_UNMET = "No marginals in L_E meet the side constraints."
_FACE_SECONDS = 10.0  # for its linear program, beyond what the cone programs have taken


def solve_constrained(model: StableModel, settings: Settings) -> StableResult:
    """-min F over the part of L_E that `settings.constraints` leave. It bounds no count."""
    if settings.method != "primal":
        raise ModelError("side constraints need method='primal'")
    beta, history = model.variable(), list[Step]()
    constraints = settings.side_constraints(beta)
    linear = [constraint for constraint in constraints if is_linear(constraint, beta)]
    problem = cp.Problem(cp.Maximize(-free_energy(model, beta)), constraints)
    if model.witness and (result := settled(model)):
        return result
    method = by_prices if len(linear) == len(constraints) else _by_atom
    outcome, face = method(problem, settings, history), model
    if not outcome or (outcome.failure and linear and not is_exhausted(settings, history)):
        form = ConeForm(cp.Problem(cp.Minimize(cp.sum(beta)), linear))
        with time_limit(_FACE_SECONDS + sum(step.solve_time for step in history)):
            face = FreeRows.of(model, form, beta).face()
        if face is not model and not face.witness:
            problem = cp.Problem(cp.Maximize(-free_energy(face, beta)), constraints)
            outcome = method(problem, settings, history)
    inner, found, failure = outcome or _by_atom(problem, settings, history)
    fields: dict[str, Any] = {"history": Rows(history), "get_problem": lambda: problem}
    if found:
        # The nodes' beliefs follow from their fields, which include the constraints' prices.
        own = Point(inner.core, found[0].left, found[0].right)
        result = answer(inner, own, found[1], not failure, **fields)
        result = replace(result, pseudo_dual=None, bound=None)
        result = result if inner is model else replace(result, model=model, _recentred=result)
    else:
        # A proof on the face leaves out the constraints that force it.
        witness = _UNMET + (clashing(constraints) if face is model else "")
        result = StableResult(
            model=model,
            log_z_bethe=-np.inf,
            marginals=None,
            gap=np.inf if failure else 0.0,
            status="unconverged" if failure else "infeasible",
            witness=None if failure else witness,
            **fields,
        )
    if failure:
        raise ConvergenceError(failure, result)
    return result


def _by_atom(problem: cp.Problem, settings: Settings, history: list[Step]) -> Minimum:
    status, optimiser, failure = optimise(problem, settings, history)
    model = without_offsets(next(atoms_in(problem)).model)[0]
    if not optimiser.best or status == cp.INFEASIBLE:
        return Minimum(model, None, failure)
    value, iterates = -optimiser.best.objective, optimiser.best.iterates
    point = iterates[0].priced if iterates else Point.across(model.core, np.zeros(0))
    marginals = iterates[0].beta if iterates else np.zeros(0)
    bracket = Bracket(value, value + optimiser.gap, np.nan, 0.0, marginals)
    return Minimum(model, (point, bracket), failure)
