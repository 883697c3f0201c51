"""The status of a problem with atoms. A solver's word for it only says which proof to look for."""

from contextlib import suppress
from dataclasses import replace

import cvxpy as cp
import numpy as np

from betheopt.conic.cone_form import ConeForm
from betheopt.conic.proofs import has_descent_ray, is_infeasible
from betheopt.conic.sequence import follow
from betheopt.foundations.clock import seconds_left
from betheopt.foundations.errors import ConvergenceError
from betheopt.foundations.result import Step
from betheopt.stable.programs.atom.optimiser import Optimiser
from betheopt.stable.programs.atom.terms import AtomTerm, EnergyTerm
from betheopt.stable.programs.cuts import Cuts
from betheopt.stable.programs.primal.engine import Unsolvable

_RESTARTS = 3  # from a feasible point, after a program that was infeasible


def proved_status(optimiser: Optimiser, history: list[Step], limit_name: str) -> str:
    """Run the programs, and return "optimal", "infeasible" or "unbounded".

    Raises:
        ConvergenceError: If none of them is proved.
    """
    # Only a bound on an atom can make a program infeasible when the problem is not.
    restarts = 0 if all(term.is_added for term in optimiser.terms) else _RESTARTS
    while True:
        try:
            follow(optimiser.verdicts(), optimiser.settings, history, limit_name=limit_name)
        except ConvergenceError as error:
            if seconds_left() <= 0:
                raise
            is_limit = len(history) == optimiser.settings.max_iters
            if not is_limit and optimiser.engine.widen():
                continue
            if not optimiser.best and is_outside_the_polytopes(optimiser):
                return cp.INFEASIBLE
            if isinstance(error, Unsolvable) and error.is_unbounded and has_ray(optimiser):
                # A ray proves nothing without a point.
                return cp.UNBOUNDED if is_feasible(optimiser) else cp.INFEASIBLE
            if is_limit or not restarts:
                raise
            if not is_feasible(optimiser):
                return cp.INFEASIBLE
            restarts -= 1
        else:
            return cp.OPTIMAL


def is_outside_the_polytopes(optimiser: Optimiser) -> bool:
    """Whether the constraints contradict what is known of each L_E."""
    x, energies = optimiser.form.x, [t for t in optimiser.terms if isinstance(t, EnergyTerm)]
    known = [row for term in energies for row in _polytope(term, x[term.columns])]
    marginals = np.concatenate([np.zeros(0, int), *(term.columns for term in energies)])
    cones = [block.constraint for block in optimiser.form.blocks(x, optimiser.form.b)]
    return is_infeasible(cones + known, x, marginals, optimiser.settings)


def is_feasible(optimiser: Optimiser) -> bool:
    """Whether some point meets the constraints. If so, the terms' tangents move there.

    A surrogate is not F, so a program can be infeasible though the problem is not. This one
    minimises the most by which an atom exceeds its bound.

    Raises:
        ConvergenceError: If neither a point nor a proof turns up.
    """
    excess, epigraphs = cp.Variable(), optimiser.epigraphs
    values = [cp.Variable() for _ in epigraphs]
    bounds = [value <= e.t + excess for value, e in zip(values, epigraphs, strict=True)]
    cost = excess + sum(0 * cp.sum(e.argument) for e in epigraphs)
    problem = cp.Problem(cp.Minimize(cost), [*optimiser.rest.constraints, *bounds, excess >= -1])
    relaxed = [e._replace(t=value) for value, e in zip(values, epigraphs, strict=True)]
    search = Optimiser(problem, relaxed, replace(optimiser.settings, verbose=False, max_iters=None))
    with suppress(ConvergenceError):
        follow(search.verdicts(), search.settings, [])
    if search.best and search.best.objective <= search.settings.tol:
        pairs = zip(optimiser.terms, search.terms, strict=True)
        optimiser.engine.terms = [replace(t, tangent=s.tangent, beta=None) for t, s in pairs]
        return True
    if (search.lower > 0 and search.refutes(excess)) or is_outside_the_polytopes(search):
        return False
    raise ConvergenceError("no feasible point was found, and no proof that there is none")


def has_ray(optimiser: Optimiser) -> bool:
    """Whether the objective improves for ever along some direction, from any feasible point."""
    constraints = list(optimiser.rest.constraints)
    for term in optimiser.terms:
        argument, t = term.epigraph.argument.flatten(order="C"), term.epigraph.t
        if isinstance(term, EnergyTerm):
            constraints += [argument == 0, t >= 0]
            continue
        # Far out, log Z_B grows as the heaviest base does, which prices on the margins bound.
        heaviest = cp.Constant(0.0)
        for side in term.model.core.left, term.model.core.right:
            prices = cp.Variable(len(side.ranks))
            constraints += [prices[side.optional] >= 0] if side.optional.any() else []
            heaviest, argument = heaviest + side.ranks @ prices, argument - prices[side.owner]
        constraints.append(t >= heaviest + cp.sum(cp.pos(argument)))
    form = ConeForm(cp.Problem(optimiser.rest.objective, constraints))
    return has_descent_ray(form, np.zeros(0, int), optimiser.settings)


def _polytope(term: AtomTerm, beta: cp.Expression) -> list[cp.Constraint]:
    rows = [beta >= 0, beta <= 1]
    for fitter in term.fitters:
        side = fitter.side
        totals, cuts = side.incidence() @ beta, Cuts.of(side, fitter.broken.values())
        rows += [totals <= side.ranks, totals >= side.ranks * ~side.optional]
        rows += [cuts.matrix @ beta <= cuts.bounds] if len(cuts.bounds) else []
    return rows
