"""`problem.solve(method="bethe")`. A solver's status only says which proof to look for."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np

from betheopt.conic.cone_form import ConeForm
from betheopt.conic.proofs import has_descent_ray, is_infeasible
from betheopt.conic.sequence import follow, publish_outcome, without_point
from betheopt.conic.solvers import solver_name
from betheopt.foundations.arrays import as_count
from betheopt.foundations.clock import check_time, seconds_left, timed
from betheopt.foundations.errors import ConvergenceError, ModelError
from betheopt.foundations.result import Step
from betheopt.foundations.settings import Settings
from betheopt.stable.presolve.recentring import HOPELESS
from betheopt.stable.programs.atom.epigraph import atoms_in, split
from betheopt.stable.programs.atom.linear import by_prices
from betheopt.stable.programs.atom.optimiser import AtomTerm, EnergyTerm, Optimiser
from betheopt.stable.programs.primal.engine import Unsolvable

_FAINT = 1e-6  # A solver may take a smaller cost for 0, and so miss a ray.
_RESTARTS = 3  # from a feasible point, after a program that was infeasible
Certificate = dict[int, Any]  # multipliers that prove infeasibility, by each constraint's `id`

# CVXPY's own keywords. The first say how to compile or what to cite, and change no answer.
_IGNORED = "bibtex", "canon_backend", "ignore_dpp", "qcp", "use_quad_obj"
_REFUSED = "gp", "nlp", "requires_grad"


class UnsolvedError(ConvergenceError, cp.SolverError):
    """As a `SolverError`, it sends CVXPY on to the next solver of a `solver_path`."""


class Outcome(NamedTuple):
    """How a problem ended. `failure` says why, if the status is "user_limit"."""

    status: str
    optimiser: Optimiser
    failure: str | None


@timed
def solve(
    problem: cp.Problem,
    solver: Any = None,
    warm_start: bool = True,
    verbose: bool = False,
    *,
    tol: float = 1e-7,
    max_programs: int = 300,
    max_seconds: float | None = None,
    working_set: bool = True,
    enforce_dpp: bool = False,
    solver_verbose: bool = False,
    solver_opts: Mapping[str, Any] | None = None,
    **options: Any,
) -> float:
    """Solve a DCP problem with `free_energy` and `log_z_bethe` atoms, and return its value.

    Args:
        problem: The atoms may stand wherever the DCP rules allow a convex expression.
        solver: A CVXPY solver with the exponential cone. With None we choose, and may switch.
        warm_start: Whether to start from the atoms' current arguments, or else from sweeps.
        verbose: Whether to print a line for each cone program.
        tol: The largest gap, relative to max(1, |value|).
        max_programs, max_seconds: Limits on the cone programs and on the time.
        working_set: Whether a large free energy gives cones only to the edges that matter.
        enforce_dpp, solver_verbose: As in CVXPY.
        solver_opts, options: For the named solver, unless they are CVXPY's own keywords.

    Raises:
        ConvergenceError: If the gap stays open. The status is then "user_limit", the variables
            hold the best feasible point, if any, and the error's `result` is `extra_stats`.
    """
    if refused := [key for key in _REFUSED if options.get(key)]:
        raise ModelError(f'method="bethe" solves DCP problems, and cannot take {refused[0]}=True')
    if enforce_dpp and not problem.is_dpp():
        raise cp.DPPError("the problem is not DPP; leave out enforce_dpp to solve it all the same")
    options = {key: value for key, value in options.items() if key not in _IGNORED + _REFUSED}
    options |= {"verbose": True} if solver_verbose and solver else {}
    options |= solver_opts or {}
    if options and solver is None:
        raise ModelError(f"{', '.join(options)} must be for a solver: name it with solver=")
    as_count(max_programs, "max_programs")
    settings = Settings(
        solver=solver,
        warm_start=warm_start,
        tol=tol,
        max_iters=max_programs,
        working_set=working_set,
        verbose=verbose or solver_verbose,
        solver_opts=options,
    )
    given = problem, settings, list[Step](), "max_programs"
    if failure := (by_prices(*given) or optimise(*given)).failure:
        raise UnsolvedError(failure, problem.solver_stats.extra_stats)
    return problem.value


def optimise(
    problem: cp.Problem, settings: Settings, history: list[Step], limit_name: str = "max_iters"
) -> Outcome:
    """Solve the problem, and set its status, its values and its statistics."""
    optimiser = Optimiser(*split(problem), replace(settings, solver=solver_name(settings)))
    try:
        (status, certificate), failure = _proved_status(optimiser, history, limit_name), None
    except ConvergenceError as error:
        status, certificate = cp.USER_LIMIT, {}
        failure = f"the gap is still {optimiser.gap:.1e} after {len(history)} programs: {error}"
    weights = (atom.model.log_weights for atom in atoms_in(problem) if not atom.model.witness)
    if status == cp.INFEASIBLE and any(np.isfinite(w[w < -HOPELESS]).any() for w in weights):
        raise ModelError(
            f"no point meets the constraints without edges whose log-weights are below "
            f"{-HOPELESS:g}, and beside those round-off hides all else; write -inf to forbid one"
        )
    found = optimiser.solution(status) if status in (cp.OPTIMAL, cp.USER_LIMIT) else None
    publish_outcome(problem, found or without_point(problem, status, certificate), history)
    return Outcome(status, optimiser, failure)


def _proved_status(
    optimiser: Optimiser, history: list[Step], limit_name: str
) -> tuple[str, Certificate]:
    """Run the programs, and return "optimal", "unbounded", or "infeasible" with its certificate.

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
            if not optimiser.best and (proof := _outside_the_polytopes(optimiser)):
                return cp.INFEASIBLE, proof
            if not is_limit and optimiser.engine.form is not optimiser.form:
                optimiser.engine.form = optimiser.form  # A loose bound may bind after all.
                continue
            has_ray = isinstance(error, Unsolvable) and error.is_unbounded and _has_ray(optimiser)
            if not has_ray and (is_limit or not restarts):
                raise
            if proof := _no_point(optimiser):
                return cp.INFEASIBLE, proof
            if has_ray:  # It proves nothing without a point.
                return cp.UNBOUNDED, {}
            restarts -= 1
        else:
            costs = np.delete(optimiser.form.c, [k for term in optimiser.terms for k in term.own])
            is_faint = (np.abs(costs[costs != 0]) < _FAINT).any()
            return cp.UNBOUNDED if is_faint and _has_ray(optimiser) else cp.OPTIMAL, {}


def _outside_the_polytopes(optimiser: Optimiser) -> Certificate | None:
    """A proof that the constraints contradict what is known of each L_E, if one turns up."""
    form = optimiser.form.relaxed()
    x, energies = form.x, [t for t in optimiser.terms if isinstance(t, EnergyTerm)]
    known = [row for term in energies for row in _polytope(term, x[term.columns])]
    marginals = np.concatenate([np.zeros(0, int), *(term.columns for term in energies)])
    blocks = form.blocks(x, form.b)
    if is_infeasible([b.constraint for b in blocks] + known, x, marginals, optimiser.settings):
        return form.solution(0 * form.c, form.multipliers(blocks)).dual_vars
    return None


def _no_point(optimiser: Optimiser) -> Certificate | None:
    """A proof that no point is feasible; or None, and the terms' tangents move to one that is.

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
        return None
    if proof := search.refutation(excess) or _outside_the_polytopes(search):
        return proof
    check_time()
    raise ConvergenceError("no feasible point was found, and no proof that there is none")


def _has_ray(optimiser: Optimiser) -> bool:
    """Whether the objective improves for ever along some direction, from any feasible point."""
    constraints, held = list(optimiser.rest.constraints), []
    for term in optimiser.terms:
        argument, t = term.epigraph.argument.flatten(order="C"), term.epigraph.t
        if isinstance(term, EnergyTerm):
            held += [term.epigraph.argument, t]
            continue
        # Far out, log Z_B grows as the heaviest base does, which prices on the margins bound.
        heaviest = cp.Constant(0.0)
        for side in term.model.core.left, term.model.core.right:
            prices = cp.Variable(len(side.ranks))
            constraints += [prices[side.optional] >= 0] if side.optional.any() else []
            heaviest, argument = heaviest + side.ranks @ prices, argument - prices[side.owner]
        constraints.append(t >= heaviest + cp.sum(cp.pos(argument)))
    form = ConeForm(cp.Problem(optimiser.rest.objective, constraints))
    columns = np.array([k for variable in held for k in form.columns(variable)], dtype=int)
    return has_descent_ray(form, columns, optimiser.settings)


def _polytope(term: AtomTerm, beta: cp.Expression) -> list[cp.Constraint]:
    rows = [beta >= 0, beta <= 1]
    for fitter, response in zip(term.fitters, (term.tangent.left, term.tangent.right), strict=True):
        side = fitter.side
        totals, cuts = side.incidence() @ beta, fitter.cuts(response)
        rows += [totals <= side.ranks, totals >= side.ranks * ~side.optional]
        rows += [cuts.matrix @ beta <= cuts.bounds] if len(cuts.bounds) else []
    return rows
