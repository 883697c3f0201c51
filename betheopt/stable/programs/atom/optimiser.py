"""The atoms as terms of the engine, and the bracket on the optimum that judges its programs.

For any multipliers z of the DCP part, the Lagrangian L(x, z) is convex in x and at most the
objective, so its tangent plane is too. Each term bounds that plane's part in its own variables, by
evaluating its conjugate: F(β) + <y, β> is at least -log Z_B(w - y), and log Z_B(w) is at least
<w, β> - F₀(β). The plane's slope in the other variables is the solver's round-off, which we charge
as if no entry of the optimal x were further than max(1, |x|) from ours. A cost that the solver has
left uncancelled is no round-off, and is charged as far as the problem's largest constant.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self, cast

import cvxpy as cp
import numpy as np

from betheopt.conic.cone_form import LOOSE, ConeForm, sense
from betheopt.conic.internals import Solution, is_plain_variable
from betheopt.conic.proofs import cancelling
from betheopt.conic.sequence import Verdict
from betheopt.foundations.arrays import Floats, Ints
from betheopt.foundations.settings import Settings
from betheopt.stable.messages.certificate import Point
from betheopt.stable.messages.polish import is_optimal, polish
from betheopt.stable.messages.sweeps import converge
from betheopt.stable.polytope.separation import contains, flat_point
from betheopt.stable.presolve.core import StableCore
from betheopt.stable.programs.answer import PROGRAM_COST, upper_bound
from betheopt.stable.programs.atom.epigraph import Epigraph
from betheopt.stable.programs.atom.expression import FreeEnergy
from betheopt.stable.programs.atom.linear import FreeRows
from betheopt.stable.programs.atom.splitting import fitted
from betheopt.stable.programs.energy import OUTSIDE, tangent_plane
from betheopt.stable.programs.pricing import Clash, PricedPoint, cold_tangent, priced_sweeps
from betheopt.stable.programs.primal.engine import Engine, Solved
from betheopt.stable.programs.primal.surrogate import Conjugate, Minimand, Surrogate
from betheopt.stable.programs.primal.term import Iterate, Piece, Term
from betheopt.stable.programs.primal.working_set import selected

_LEAST_MULTIPLE = 1e-13  # A multiple of 0 leaves the domain, and this is 0 to round-off.
_SLACK_MULTIPLE = 1e-7  # A constraint with a smaller multiplier says nothing of β.
_ROUND_OFF = 1e-3  # the most that is left of a sum which cancels, relative to its terms
_MANY_EDGES = 2_000  # Below, the programs that price edges in cost more than they save.
_ROUGH = 1e-4  # the relative gap of sweeps that only set a tangent point


@dataclass(frozen=True, eq=False, kw_only=True)
class AtomTerm(Term):
    """A term whose argument and epigraph variable are the columns `columns` and `t` of a form.

    An atom that the objective only adds, `is_added`, needs no constraint.
    """

    epigraph: Epigraph
    columns: Ints
    t: int
    is_added: bool

    @classmethod
    def at(cls, epigraph: Epigraph, form: ConeForm, start: Point | Floats | None) -> Self:
        """The term that is tangent at `start`."""
        t = int(form.columns(epigraph.t)[0])
        return cls.of(
            epigraph.model,
            start,
            multiple=max(form.c[t], _LEAST_MULTIPLE),
            epigraph=epigraph,
            columns=form.columns(epigraph.argument),
            t=t,
            is_added=not (form.A[:, [t]].nnz or form.P[:, [t]].nnz),
        )

    def value(self, found: Iterate, accuracy: float | None) -> float:
        """The atom at the program's solution; to this accuracy, if one is given."""
        raise NotImplementedError

    @property
    def own(self) -> Ints:
        """The columns of the argument, and then that of t."""
        return np.append(self.columns, self.t)

    def least(self, found: Iterate, slopes: Floats, accuracy: float | None) -> tuple[float, Floats]:
        """A lower bound on <slopes, x> over the `own` columns, and the slopes that it leaves."""
        raise NotImplementedError

    def _under_t(self, x: cp.Variable, model: cp.Expression, rows: list[Any], own: Any) -> Piece:
        """The piece for model <= t, which is its last constraint."""
        if self.is_added:
            return Piece(self.multiple * model, [*rows, x[self.t] == 0], own)
        return Piece(cp.Constant(0.0), [*rows, model <= x[self.t]], own)

    def _multiple(self, piece: Piece) -> float:
        if self.is_added:
            return self.multiple
        return max(float(np.sum(piece.constraints[-1].dual_value)), _LEAST_MULTIPLE)

    def _log_z(self, point: Point, known: float, accuracy: float | None) -> float:
        """An upper bound on log Z_B at the point's weights, which is at least `known`."""
        upper = upper_bound(point)
        if accuracy is None or upper - known <= accuracy:
            return upper
        settings = Settings(tol=float(np.clip(accuracy / max(abs(known), 1), 1e-13, _ROUGH)))
        point = converge(point.core, point.left.fields.copy(), settings.tol, PROGRAM_COST)
        if not is_optimal(point.bracket, settings):
            point = polish(point, settings, lambda _: None)
        return min(upper, point.bracket.upper)


class EnergyTerm(AtomTerm):
    """F(β) <= t."""

    @classmethod
    def first(cls, epigraph: Epigraph, form: ConeForm, settings: Settings) -> Self:
        """The term of the first program."""
        model, last, priced = epigraph.model, epigraph.atom.args[0].value, None
        is_given = settings.warm_start and last is not None and not model.layout.hidden
        if is_given and contains(model, last, OUTSIDE):
            start: Any = model.reduction.restrict(flat_point(model, last, "beta")).clip(0, 1)
        elif isinstance(start := _priced(epigraph, form, settings.warm_start), PricedPoint):
            # The prices of rows that repeat the margins may be huge, so we fit fields without them.
            priced, start = start, start.bracket.marginals
        term = cls.at(epigraph, form, start)
        # Under a bound of its own, F would need the value of the held edges too.
        if not (settings.working_set and term.is_added and len(term.columns) > _MANY_EDGES):
            return term
        goal = settings.allowed_gap(model.core.left.ranks.sum())
        if priced:
            return replace(term, working=selected(model.reduction, priced, goal, False)[0])
        return term.selected(term.tangent if settings.warm_start else None, goal)

    def variables(self, surrogate: Surrogate) -> int:
        return surrogate.size - surrogate.width

    def write(self, surrogate: Surrogate, x: cp.Variable, first: int) -> Piece:
        working, core = self.working, self.model.core
        places = np.append(
            self.columns[working.edges], first + np.arange(self.variables(surrogate))
        )
        own = Minimand(surrogate, x, places, core.log_weights[working.edges])
        constant, held = surrogate.constant + own.offset - core.log_constant, working.columns < 0
        rows = [x[self.columns[held]] == working.feasible[held]] if held.any() else []
        return self._under_t(x, own.cost + constant, own.constraints + rows, own)

    def read(self, piece: Piece, prices: Floats, goal: float) -> tuple[Iterate | None, Self]:
        own, term = piece.written, replace(self, multiple=self._multiple(piece))
        w = self.model.core.log_weights - prices[self.columns] / term.multiple
        return term.advance(own.surrogate, own.value, own.slopes(term.multiple), w, goal)

    def value(self, found: Iterate, accuracy: float | None) -> float:
        return found.energy

    def least(self, found: Iterate, slopes: Floats, accuracy: float | None) -> tuple[float, Floats]:
        multiple, point = max(slopes[self.t], _LEAST_MULTIPLE), found.priced
        w = self.model.core.log_weights - slopes[self.columns] / multiple
        known = float((w - self.model.core.log_weights) @ found.beta - found.energy)
        point = Point(self.model.core._replace(log_weights=w), point.left, point.right)
        upper = self._log_z(point, known, accuracy and accuracy / multiple)
        return -multiple * upper, np.append(0.0 * self.columns, min(slopes[self.t], 0))


class LogZTerm(AtomTerm):
    """log Z_B(w) <= t. The programs hold the conjugate of the surrogate, and β is a multiplier."""

    @classmethod
    def first(cls, epigraph: Epigraph, form: ConeForm, settings: Settings) -> Self:
        """The term of the first program."""
        core = epigraph.model.core
        w = core.log_weights + epigraph.last
        return cls.at(epigraph, form, _swept(core, w) if settings.warm_start else None)

    def variables(self, surrogate: Surrogate) -> int:
        return 0

    def write(self, surrogate: Surrogate, x: cp.Variable, first: int) -> Piece:
        core = self.model.core
        own = Conjugate(surrogate, x, self.columns, core.log_weights)
        constant = core.log_constant - surrogate.constant
        piece = self._under_t(x, own.cost + constant, own.constraints, own)
        start = own.start(self.multiple)
        start.multipliers[piece.constraints[-1].id] = np.array([-self.multiple])
        return piece._replace(start=start)

    def solution(self, piece: Piece, prices: Floats) -> Floats:
        own, multiple = piece.written, self._multiple(piece)
        if multiple < _SLACK_MULTIPLE and not self.is_added:
            return own.surrogate.origin
        # The prices on w are β itself, so the bound is left with no slope in w, however large.
        values = own.link.dual_value / multiple
        values[: len(self.columns)] = -prices[self.columns] / multiple
        return values

    def read(self, piece: Piece, prices: Floats, goal: float) -> tuple[Iterate | None, Self]:
        own, term = piece.written, replace(self, multiple=self._multiple(piece))
        w = self.model.core.log_weights + own.x.value[self.columns]
        if self.is_added or term.multiple >= _SLACK_MULTIPLE:
            return term.advance(own.surrogate, self.solution(piece, prices), own.slopes(), w, goal)
        point = _swept(self.model.core, w)
        term, beta = term.moved(point), point.bracket.marginals
        return Iterate(beta, term.tangent, point, tangent_plane(term.tangent, beta)), term

    def value(self, found: Iterate, accuracy: float | None) -> float:
        w = found.priced.core.log_weights - self.model.core.log_weights
        return self._log_z(found.priced, w @ found.beta - found.energy, accuracy)

    def least(self, found: Iterate, slopes: Floats, accuracy: float | None) -> tuple[float, Floats]:
        multiple = max(slopes[self.t], 0)
        left = slopes[self.own] + multiple * np.append(found.beta, -1)
        return -multiple * (found.energy + found.error_bound), left


def _swept(core: StableCore, w: Floats) -> Point:
    """Where sweeps end at these log-weights."""
    return converge(core._replace(log_weights=w), w.copy(), _ROUGH, PROGRAM_COST)


def _priced(epigraph: Epigraph, form: ConeForm, is_warm: bool) -> Point | None:
    """A first tangent point that heeds the linear costs and constraints on β.

    Far from the solution and near a vertex, as sharp weights are without their caps, a surrogate
    takes a solver hundreds of iterations.
    """
    model, beta, core = epigraph.model, epigraph.atom.args[0], epigraph.model.core
    if is_plain_variable(beta) and (multiple := form.c[form.columns(epigraph.t)[0]]) > 0:
        costs = model.reduction.restrict(model.layout.padded(form.c[form.columns(beta)], 0))
        core = core._replace(log_weights=(w := core.log_weights - costs / multiple))
        rows = FreeRows.of(model, form.implied(beta), beta).rows
        with suppress(Clash):
            if len(rows.b):
                point = priced_sweeps(core, rows, w, 0 * rows.b, _ROUGH) if is_warm else None
                is_near = point and point.bracket.disagreement < _ROUGH**0.5
                return point if is_near else cold_tangent(core, rows)
    return _swept(core, core.log_weights) if is_warm else None


class Incumbent(NamedTuple):
    """A feasible point. Mending its round-off could add `error_bound` to the objective."""

    x: Floats
    objective: float
    error_bound: float
    iterates: Sequence[Iterate]

    def gap(self, lower: float) -> float:
        """An objective below the lower bound only shows how much round-off the point has."""
        return abs(self.objective - lower) + self.error_bound


class Optimiser:
    """The programs for one problem, with the best point and the best multipliers so far."""

    def __init__(self, rest: cp.Problem, epigraphs: list[Epigraph], settings: Settings) -> None:
        self.rest, self.epigraphs, self.settings = rest, epigraphs, settings
        form = ConeForm(rest)
        # A large multiple of an atom costs a solver digits, so the programs count in units of it.
        self._unit = max([1.0, *(form.c[form.columns(e.t)[0]] for e in epigraphs)])
        self.form = form = form.divided(self._unit)
        terms = [
            (EnergyTerm if isinstance(e.atom, FreeEnergy) else LogZTerm).first(e, form, settings)
            for e in epigraphs
        ]
        size = sum(term.multiple * term.model.core.left.ranks.sum() for term in terms)
        is_fit = terms and all(isinstance(term, LogZTerm) and term.is_added for term in terms)
        is_linear = (form.is_equation | form.is_inequality).all()
        self._near: tuple[Floats, Floats] | None = None
        if settings.warm_start and is_fit and is_linear and (fit := fitted(form, terms)):
            terms = [replace(t, tangent=point) for t, point in zip(terms, fit.points, strict=True)]
            self._near = fit.x, fit.z
        self._usual_gap = settings.allowed_gap(self._unit * size)
        self.engine = Engine(terms, settings, settings.allowed_gap(size) / 3, form.relaxed())
        self.best: Incumbent | None = None
        self.lower, self.z = -np.inf, np.zeros(len(form.b))
        self._pricing: Sequence[Iterate] = ()  # those of the program that gave z

    @property
    def terms(self) -> Sequence[AtomTerm]:
        return cast(Sequence[AtomTerm], self.engine.terms)

    @property
    def gap(self) -> float:
        """The width of an interval that holds both the optimum and the best point's objective."""
        return self.best.gap(self.lower) if self.best else np.inf

    def verdicts(self) -> Iterator[Verdict]:
        narrowest = lowest = shortest = np.inf
        while True:
            solved, self._near = self.engine.step(self._near), None
            objective = self._judge(solved) if solved.is_inside else np.inf
            allowed = self.settings.allowed_gap(self.best.objective if self.best else 0.0)
            if self.best:
                self.engine.goal = min(self.engine.goal, allowed / (3 * self._unit))
            step = solved.run.step(sense(self.rest) * objective, self.gap, solved.cuts)
            is_progress = self.gap < 0.9 * narrowest or objective < lowest - allowed
            # Points may approach an atom's bound from outside, by ever shorter steps.
            is_progress |= not self.best and 0 < solved.gain < 0.9 * shortest
            # A huge constant in the objective widens the tolerance, but must not spoil the point.
            is_sharp = solved.is_settled or allowed < 100 * self._usual_gap
            is_final = self.gap <= allowed and is_sharp
            yield Verdict(step, is_final, is_progress or not solved.is_inside)
            narrowest, lowest = min(narrowest, self.gap), min(lowest, objective)
            shortest = min(shortest, solved.gain)

    def solution(self, status: str) -> Solution | None:
        """The best point, in the user's own variables and constraints."""
        if not self.best:
            return None
        solution = self.form.solution(self.best.x, self.z)
        self.rest.unpack(solution)
        for epigraph in self.epigraphs:
            epigraph.atom.remember(float(epigraph.stand_in.value))
        solution.status, solution.opt_val = status, sense(self.rest) * self.best.objective
        solution.attr = {"gap": self.gap}
        return solution

    def refutation(self, held: cp.Variable) -> dict[int, Any] | None:
        """The best multipliers, if they prove that no point is feasible where `held` is 0."""
        if self.lower <= 0:
            return None
        own = [self.form.columns(held), *(term.own for term in self.terms)]
        z = cancelling(self.form, self.z, np.concatenate(own))
        slopes = z @ self.form.A
        bound = -self.form.b @ z
        for term, iterate in zip(self.terms, self._pricing, strict=True):
            least, left = term.least(iterate, slopes, abs(self.lower) / 10)
            if slopes[term.t] < 0 or np.abs(left).max() > OUTSIDE * slopes[term.t]:
                return None
            bound += least
        is_proof = bound > 1e-9 * np.abs(self.form.b) @ np.abs(z)
        return self.form.solution(0 * slopes, z).dual_vars if is_proof else None

    def _judge(self, solved: Solved) -> float:
        """Update both ends of the bracket, and return the point's objective."""
        unit, form, x, z = self._unit, self.form, solved.x[: len(self.form.c)].copy(), solved.z
        # The bounds need iterations, which are wasted while the programs still move.
        accuracy = None
        if solved.is_settled:
            accuracy = self.settings.allowed_gap(unit * solved.value) / unit
            accuracy /= 10 * len(self.terms) + 1
        if form.span >= LOOSE:  # Times so long a way, the solver's noise would spoil the bound.
            priced = [np.flatnonzero(form.c), form.P.indices, *(term.own for term in self.terms)]
            z = cancelling(form, z, np.concatenate(priced), _ROUND_OFF)
        bound, slopes = form.lagrangian(x, z)
        bound -= slopes @ x
        error_bound, point = float(form.violations(x) @ np.abs(z)), x.copy()
        for term, iterate in zip(self.terms, solved.iterates, strict=True):
            least, slopes[term.own] = term.least(iterate, slopes, accuracy)
            bound += least
            point[term.t] = term.value(iterate, accuracy and accuracy / term.multiple)
            error_bound += term.multiple * iterate.error_bound
            if not term.is_added:
                error_bound += term.multiple * max(point[term.t] - x[term.t], 0)
            if isinstance(term, EnergyTerm):
                point[term.columns] = iterate.beta
        is_linear = (form.c != 0) & (form.P.diagonal() == 0)
        is_real = is_linear & (np.abs(slopes) > _ROUND_OFF * np.abs(form.c))
        bound += slopes @ x - np.abs(slopes) @ np.maximum(np.abs(x).clip(1), form.span * is_real)
        if unit * bound > self.lower:
            self.lower, self.z, self._pricing = float(unit * bound), unit * z, solved.iterates
        found = Incumbent(point, self._objective(point), 2 * unit * error_bound, solved.iterates)
        if found.objective < np.inf and found.gap(self.lower) <= self.gap:
            self.best = found
        return found.objective

    def _objective(self, x: Floats) -> float:
        """The objective as the user wrote it, minimised; inf unless x meets their constraints."""
        # Round-off below 0 would put the user's own logarithms and roots outside their domains.
        x[(x < 0) & (x > -1e-10)] = 0
        if not self.form.is_met(x):
            return np.inf
        value = sense(self.rest) * float(self.rest.value)
        return value if np.isfinite(value) else np.inf
