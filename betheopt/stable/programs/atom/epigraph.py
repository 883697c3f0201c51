"""A problem with atoms, split into a DCP problem and the inequalities atom(argument) <= t.

Wherever the DCP rules allow a convex expression, a variable t above it can take its place.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np

from betheopt.conic.cone_form import sense
from betheopt.conic.internals import is_plain_variable
from betheopt.foundations.errors import ModelError
from betheopt.foundations.sparse import selection
from betheopt.stable.model.stable_model import StableModel
from betheopt.stable.presolve.recentring import HOPELESS
from betheopt.stable.programs.atom.expression import BetheAtom, FreeEnergy


class Epigraph(NamedTuple):
    """An atom's value is at most `t`, and `argument` is a plain variable for its free edges.

    `t` is that of `model`, and `stand_in` adds what the fixed edges and the nodes' offsets give.
    """

    atom: BetheAtom
    model: StableModel
    argument: cp.Variable
    t: cp.Variable
    stand_in: cp.Expression

    @property
    def last(self) -> Any:
        """The argument's current value, flat; 0 if it has none."""
        return 0 if self.argument.value is None else np.ravel(self.argument.value)


def split(problem: cp.Problem) -> tuple[cp.Problem, list[Epigraph]]:
    """The problem without its atoms, at the parameters' current values, and their epigraphs.

    The constraints keep their `id`, so that their dual values carry over.
    """
    for parameter in problem.parameters():
        if parameter.value is None:
            raise cp.error.ParameterError(f"the Parameter {parameter.name()} has no value")
    _require_dcp(problem)
    epigraphs: list[Epigraph] = []
    links: list[cp.Constraint] = []
    stand_ins: dict[int, cp.Expression] = {}

    def stand_in(atom: BetheAtom, given: cp.Expression) -> cp.Expression:
        if id(atom) not in stand_ins:
            taken = {epigraph.argument.id for epigraph in epigraphs}
            stand_ins[id(atom)], epigraph = _epigraph(atom, given, taken, links)
            epigraphs.extend([epigraph] if epigraph else [])
        return stand_ins[id(atom)]

    objective = _replaced(problem.objective.expr, stand_in)
    constraints = [_replaced(constraint, stand_in) for constraint in problem.constraints]
    # Variables that only an atom holds must stay in the problem, and solvers need a constraint.
    kept = [e.argument for e in epigraphs] + [v for v in problem.variables() if v.size]
    present = {v.id for part in (objective, *constraints, *links) for v in part.variables()}
    for variable in {v.id: v for v in kept if v.id not in present}.values():
        objective += 0 * cp.sum(variable)
    links += [] if constraints and epigraphs else [cp.Variable() == 0]
    return cp.Problem(type(problem.objective)(objective), constraints + links), epigraphs


def atoms_in(part: Any) -> Iterator[BetheAtom]:
    """The atoms of a problem, of a constraint or of an expression."""
    if isinstance(part, BetheAtom):
        yield part
    for inner in [part.objective, *part.constraints] if isinstance(part, cp.Problem) else part.args:
        yield from atoms_in(inner)


def _epigraph(
    atom: BetheAtom, given: cp.Expression, taken: set[int], links: list[cp.Constraint]
) -> tuple[cp.Expression, Epigraph | None]:
    """What stands in for an atom. Constraints that tie its variable to `given` go in `links`."""
    model, is_energy = atom.model, isinstance(atom, FreeEnergy)
    if atom.is_constant() and np.isfinite(atom.value):
        return cp.Constant(atom.value), None
    if model.witness or atom.is_constant():
        links.append(0 * cp.Variable() >= 1)
        return cp.Constant(0.0), None
    model, offset = without_offsets(model)
    free, shown, t = model.reduction.free, model.layout.shown, cp.Variable()
    is_plain = is_plain_variable(given) and given.id not in taken
    if is_plain and len(free) == shown == model.layout.size > 0:
        return t - offset, Epigraph(atom, model, given, t, t - offset)
    flat, argument = given.flatten(order="C"), cp.Variable(len(free))
    spread = selection(free, model.layout.size).T.tocsr()[:shown]
    ones = model.reduction.extend(np.zeros(len(free)))[:shown]
    if is_energy and shown:
        links.append(flat == (spread @ argument + ones if len(free) else ones))
    elif len(free):
        tie = argument - spread.T @ flat
        links.append(tie == 0 if given.is_affine() else tie >= 0)
    fixed = ones @ flat if shown and not is_energy else cp.Constant(-offset)
    if not len(free):
        return fixed + model.core.log_constant * (-1 if is_energy else 1), None
    return t + fixed, Epigraph(atom, model, argument, t, t + fixed)


def without_offsets(model: StableModel) -> tuple[StableModel, float]:
    """The model less each node's greatest log-weight, if some are huge, and what that takes off.

    Padding with -1e9 would drown the other costs. Only an edge beyond all hope is forbidden, since
    a constraint may need any other.
    """
    if not model.recentred:
        return model, 0.0
    w, offset, shown = model.all_log_weights, 0.0, model.layout.shown
    for side in model.left, model.right:
        tops = np.full(len(side.ranks), -np.inf)
        np.maximum.at(tops, side.owner, w)
        tops[side.optional | (tops == -np.inf)] = 0
        tops[side.owner[shown:]] = 0  # A hidden edge's weight is fixed.
        w, offset = w - tops[side.owner], offset + float(side.ranks @ tops)
    masked = model.with_weights(log_weights=np.where(w < -HOPELESS, -np.inf, w)[:shown])
    return model.with_weights(log_weights=w[:shown]) if masked.witness else masked, offset


def _replaced(part: Any, stand_in: Callable[[BetheAtom, cp.Expression], cp.Expression]) -> Any:
    """An expression or a constraint, with something else in each atom's place."""
    if next(atoms_in(part), None) is None:
        return part
    if isinstance(part, cp.Problem):
        raise ModelError(
            "cp.partial_optimize cannot hold a Bethe atom; make its variables the outer problem's"
        )
    # The sign of a Parameter beside an atom is that of its value.
    args = [
        cp.Constant(arg.value)
        if isinstance(arg, cp.Expression) and arg.is_constant() and arg.parameters()
        else _replaced(arg, stand_in)
        for arg in part.args
    ]
    return stand_in(part, args[0]) if isinstance(part, BetheAtom) else part.copy(args)


def _require_dcp(problem: cp.Problem) -> None:
    def absent(atom: BetheAtom, given: cp.Expression) -> cp.Expression:
        return cp.Constant(0.0)

    if not _replaced(problem.objective, absent).is_dcp():
        raise cp.DCPError(
            f"without its Bethe atoms, the objective {problem.objective.expr} is not "
            f"{'convex' if sense(problem) > 0 else 'concave'} by the DCP rules. "
            'method="bethe" cannot offset such a term against F; write Minimize(c * F + convex) or '
            "Maximize(-c * F + concave), or for a local optimum, replace the term by its tangent "
            "and solve repeatedly"
        )
    for constraint in problem.constraints:
        if not _replaced(constraint, absent).is_dcp():
            raise cp.DCPError(
                f'method="bethe" takes only DCP constraints, and {constraint} is not one; '
                "write convex <= concave, or affine == affine"
            )
    for given in problem.objective, *problem.constraints:
        if not (part := _replaced(given, lambda atom, argument: atom.copy([argument]))).is_dcp():
            raise ModelError(
                f"bo.free_energy and bo.log_z_bethe are convex, so `{part}` breaks the DCP rules; "
                "minimise them with a multiple of at least 0, bound them from above, "
                "or put them inside an increasing convex function"
            )
