"""F under linear constraints: the programs of a plain `solve`, with rows that the sweeps price."""

from itertools import islice
from typing import NamedTuple, Self

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from betheopt.conic.cone_form import ConeForm, sense
from betheopt.conic.internals import Solution, is_plain_variable
from betheopt.conic.linear import MET, LinearConstraints
from betheopt.conic.sequence import Verdict, follow, is_exhausted, publish_outcome, without_point
from betheopt.foundations.arrays import Floats
from betheopt.foundations.clock import time_limit
from betheopt.foundations.errors import ConvergenceError
from betheopt.foundations.result import Step
from betheopt.foundations.settings import Settings
from betheopt.foundations.sparse import selection
from betheopt.stable.messages.certificate import Bracket, Point
from betheopt.stable.messages.polish import is_optimal
from betheopt.stable.messages.result import first_fields
from betheopt.stable.model.stable_model import StableModel
from betheopt.stable.programs.answer import Certifier
from betheopt.stable.programs.atom.epigraph import atoms_in, without_offsets
from betheopt.stable.programs.atom.expression import FreeEnergy
from betheopt.stable.programs.plain import Primal
from betheopt.stable.programs.pricing import Clash, PricedPoint, priced_sweeps

# Programs that stall or creep do so on degenerate rows, and more of them would not help.
_PATIENCE, _MOST_PROGRAMS = 2, 40
_QUICK_EDGES, _QUICK_SECONDS = 20_000, 3.0  # for a linear program that only shortens a proof


class Minimum(NamedTuple):
    """The best point of a `model`, and its bracket. With no `failure`, none means infeasible."""

    model: StableModel
    found: tuple[Point, Bracket] | None
    failure: str | None = None


class FreeRows(NamedTuple):
    """Those of a form's `rows` that can fail on [0, 1], on the free edges of a model.

    A bound has a coefficient of ±1, and no row has only tiny ones. `to_form` takes their
    multipliers to the form's.
    """

    model: StableModel
    rows: LinearConstraints
    to_form: sp.csr_array

    @classmethod
    def of(cls, model: StableModel, form: ConeForm, beta: cp.Variable) -> Self:
        A, reduction = form.A[:, form.columns(beta)], model.reduction
        A.resize(len(form.b), model.layout.size)
        b = form.b - A @ reduction.extend(np.zeros(len(reduction.free)))
        A = A[:, reduction.free]
        A.eliminate_zeros()
        units, counts = abs(A).sum(axis=1), np.diff(A.indptr)
        units = np.where(counts == 1, units, np.where(counts == 0, 1.0, units.clip(max=1)))
        excess = A.maximum(0).sum(axis=1) - b
        can_fail = np.where(form.is_equation, np.abs(excess) + counts, excess) > MET * (counts == 0)
        scaling = sp.diags_array(1 / units[can_fail]) @ selection(np.flatnonzero(can_fail), len(b))
        rows = LinearConstraints(scaling @ A, scaling @ b, form.is_equation[can_fail])
        return cls(model, rows, scaling.T)

    def with_polytope(self) -> list[LinearConstraints]:
        """The rows, 0 <= β, β <= 1, and each side's margins. Rank inequalities are left out."""
        core = self.model.core
        box, never = sp.eye_array(core.left.size), np.zeros(core.left.size, dtype=bool)
        parts = [self.rows, (-box, 1.0 * never, never), (box, 1.0 + never, never)]
        parts += [(s.incidence(), s.ranks, ~s.optional) for s in (core.left, core.right)]
        return list(map(LinearConstraints._make, parts))

    def fewest(self, clash: Floats) -> Floats:
        """A proof of infeasibility that needs all its rows, where that is quick to find."""
        if self.model.core.left.size > _QUICK_EDGES:
            return clash
        used, fewer = np.flatnonzero(clash), np.zeros(len(clash))
        parts = self._replace(rows=self.rows.only(used)).with_polytope()
        with time_limit(_QUICK_SECONDS):
            fewer[used] = LinearConstraints.stacked(parts).contradiction()[: len(used)]
        return fewer if fewer.any() else clash

    def face(self) -> StableModel:
        """The model without the edges that the rows force to 0 or 1, unless the rows clash.

        The entropy is infinitely steep there, so no multipliers exist and a solver loses digits.
        """
        model, parts, free = self.model, self.with_polytope(), self.model.reduction.free
        ends = np.cumsum([len(part.b) for part in parts])
        if not len(free) or (whole := LinearConstraints.stacked(parts)).contradiction().any():
            return model
        _, zeros, ones, *full, _ = np.split(whole.tight(), ends)
        if not np.concatenate([zeros, ones, *full]).any():
            return model
        excluded, forced, sides = model.excluded.copy(), model.forced.copy(), {}
        excluded[free[zeros]] = forced[free[ones]] = True
        for name, is_full in zip(("left", "right"), full, strict=True):
            side, reduced = getattr(model, name), getattr(model.core, name)
            log_empty = side.log_empty.copy()
            log_empty[side.owner[free[reduced.first_edges[is_full & reduced.optional]]]] = -np.inf
            sides[name] = side.with_empty(log_empty)
        return model.replaced(excluded=excluded, forced=forced, **sides)


class PricedCertifier(Certifier):
    """The evidence, where every point must also meet some rows."""

    def mended(
        self, point: Point, priced: Point, is_hurried: bool = False
    ) -> tuple[Point, Bracket]:
        assert isinstance(priced, PricedPoint)
        point = Point(priced.untilted, point.left, point.right)
        return priced, priced.charged(super().mended(point, priced, is_hurried)[1])

    def converged(self, start: Point) -> Point:
        assert isinstance(start, PricedPoint)
        core, rows, y = start.untilted, start.rows, start.multipliers
        swept = priced_sweeps(core, rows, start.left.fields, y, self.settings.tol, True)
        if is_optimal(swept.bracket, self.settings):
            return swept
        point = super().converged(start)  # Newton's method leaves the prices as they are.
        return PricedPoint(core, point.left, point.right, rows, y)


def is_linear(constraint: cp.Constraint, beta: cp.Variable) -> bool:
    """Whether it is a real equation or inequality, affine in `beta` alone."""
    return (
        isinstance(constraint, cp.constraints.Equality | cp.constraints.Inequality)
        and constraint.expr.is_affine()
        and not constraint.expr.is_complex()
        and all(variable is beta for variable in constraint.variables())
        and all(parameter.value is not None for parameter in constraint.parameters())
    )


def by_prices(
    problem: cp.Problem, settings: Settings, history: list[Step], limit_name: str = "max_iters"
) -> Minimum | None:
    """Solve a problem that minimises F and a linear cost under linear constraints.

    Returns None for any other, and if the programs stall. The atom's own method takes those.
    """
    if not (parts := _as_linear(problem)):
        return None
    atom, form, multiple = parts
    beta, whole = atom.args[0], atom.model
    if (costs := form.c[form.columns(beta)]).any():
        whole = whole.with_weights(log_weights=whole.log_weights - costs / multiple)
    model, offset = without_offsets(whole)
    core, own = model.core, FreeRows.of(model, form, beta)
    warm, failure, y = None, None, np.zeros(len(own.rows.b))

    def restated(verdict: Verdict) -> Verdict:
        """The history shows the problem's own objective."""
        step = verdict.step
        value = sense(problem) * (form.offset - multiple * (step.value + offset))
        return verdict._replace(
            step=step._replace(value=value, gap=step.gap and multiple * step.gap)
        )

    try:
        if settings.warm_start is not False:
            u = first_fields(model, core, settings.warm_start)
            warm = priced_sweeps(core, own.rows, u, y, settings.tol)
        certifier = PricedCertifier(settings, warm, is_convex=True)
        verdicts = map(restated, Primal(model, warm, settings, own.rows).verdicts(certifier))
        follow(islice(verdicts, _MOST_PROGRAMS), settings, history, _PATIENCE, limit_name)
        if not certifier.answer:
            return None
    except Clash as clash:
        if model is not whole:
            return None  # An edge that was too light to keep may be all that is missing.
        duals = form.solution(0 * form.c, own.to_form @ own.fewest(clash.multipliers)).dual_vars
        publish_outcome(problem, without_point(problem, cp.INFEASIBLE, duals), history)
        return Minimum(model, None)
    except ConvergenceError as error:
        if not is_exhausted(settings, history):
            return None
        failure = f"after {len(history)} programs: {error}"
    if not (found := certifier.best_feasible(warm) if failure else certifier.answer):
        publish_outcome(problem, without_point(problem, cp.USER_LIMIT, {}), history)
        return Minimum(model, None, f"no feasible point was found {failure}")
    point, bracket = found
    assert isinstance(point, PricedPoint)
    bracket = bracket._replace(lower=bracket.lower + offset, upper=bracket.upper + offset)
    value, gap = form.offset - multiple * bracket.lower, multiple * bracket.gap
    if not failure and gap > settings.allowed_gap(value):
        return None  # A constant has cancelled most of the value, to which `tol` is relative.
    x, marginals = 0 * form.c, model.reduction.extend(bracket.marginals)[: beta.size]
    x[form.columns(beta)], beta.value = marginals, marginals.reshape(beta.shape)
    atom.remember(-bracket.lower - costs @ marginals / multiple)
    duals = form.solution(x, multiple * own.to_form @ point.multipliers).dual_vars
    status, values = cp.USER_LIMIT if failure else cp.OPTIMAL, {beta.id: beta.value}
    solution = Solution(status, sense(problem) * value, values, duals, {"gap": gap})
    publish_outcome(problem, solution, history)
    return Minimum(model, (point, bracket), failure and f"the gap is still {gap:.1e} {failure}")


def _as_linear(problem: cp.Problem) -> tuple[FreeEnergy, ConeForm, float] | None:
    """The only atom, the rest of the problem, and the atom's multiple in it, if all is linear."""
    atoms, t = list(atoms_in(problem)), cp.Variable()
    if len(atoms) != 1 or not isinstance(atom := atoms[0], FreeEnergy) or atom.model.witness:
        return None
    beta, rest = atom.args[0], problem.objective.expr.tree_copy({id(atom): t})
    rows = [*problem.constraints, rest.tree_copy({id(t): cp.Constant(0.0)}) == 0]
    if not (is_plain_variable(beta) and rest.is_affine() and all(is_linear(c, beta) for c in rows)):
        return None
    objective = type(problem.objective)(rest + 0 * cp.sum(beta))
    form = ConeForm(cp.Problem(objective, problem.constraints))
    multiple = float(form.c[form.columns(t)[0]])
    return (atom, form, multiple) if multiple > 0 and len(atom.model.reduction.free) else None
