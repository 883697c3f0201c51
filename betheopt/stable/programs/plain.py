"""The programs of `solve` itself: F as the whole objective, perhaps under linear constraints."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from typing import NamedTuple, Self, cast

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from betheopt.conic.linear import MET, LinearConstraints
from betheopt.conic.sequence import Verdict
from betheopt.foundations.arrays import Floats, Ints
from betheopt.foundations.settings import Settings
from betheopt.stable.messages.certificate import Point
from betheopt.stable.model.stable_model import StableModel
from betheopt.stable.programs.answer import Certifier
from betheopt.stable.programs.energy import OUTSIDE
from betheopt.stable.programs.fitting import Fitter
from betheopt.stable.programs.pricing import PricedPoint, cold_tangent
from betheopt.stable.programs.primal.engine import Engine, Unsolvable
from betheopt.stable.programs.primal.surrogate import Minimand, Surrogate
from betheopt.stable.programs.primal.term import Iterate, Piece, Term
from betheopt.stable.programs.primal.working_set import (
    FEW_EDGES,
    every_edge,
    merged,
    neighbourhood,
    selected,
)

_WIDE = 100.0  # Log-weights further apart would drown the costs of the edges that matter.


class _Block(NamedTuple):
    """A x = b or A x <= b: the rows with these `numbers`, each divided by its unit."""

    is_equal: bool
    numbers: Ints
    units: Floats
    A: sp.csr_array
    b: Floats


@dataclass(frozen=True, eq=False, kw_only=True)
class Descent(Term):
    """F under the linear constraints `rows`, if any, from a start that is not yet the minimum."""

    rows: LinearConstraints | None
    is_alone = True

    @classmethod
    def first(
        cls,
        model: StableModel,
        warm: Point | None,
        rows: LinearConstraints | None,
        goal: float,
        select: bool,
    ) -> Self:
        start = cold_tangent(model.core, rows) if rows and not warm else warm
        term, is_small = cls.of(model, start, rows=rows), model.core.left.size <= FEW_EDGES
        if not select or model.stability == "unchecked":
            return term
        if not (is_small or rows) and (working := merged(model.core, term.working.feasible)):
            return replace(term, working=working)
        if is_small and np.ptp(model.core.log_weights) <= _WIDE:
            return term
        if rows:
            w = model.core.log_weights
            near = warm or Point.at(model.core, w, w)
            return replace(term, working=selected(model.reduction, near, goal, False)[0])
        return term.selected(warm, goal, hold_parts=True)

    def write(self, surrogate: Surrogate, x: cp.Variable, first: int) -> Piece:
        # At a near tie all the costs are tiny, and a solver would take them for round-off.
        scale, w = 1 / min(surrogate.cones.weights.max(), 1.0), self.model.core.log_weights
        own = Minimand(surrogate, x, np.arange(x.size), self.working.gather(w), scale)
        constraints = []
        for is_equal, _, _, A, b in self._blocks:
            totals = sp.csr_array((A.data, A.indices, A.indptr), (len(b), x.size)) @ x
            constraints.append(totals == b if is_equal else totals <= b)
        return Piece(own.cost, constraints + own.constraints, own)

    def read(self, piece: Piece, prices: Floats, goal: float) -> tuple[Iterate | None, Self]:
        own, core, rows = piece.written, self.model.core, self.rows
        if not rows:
            return self.advance(own.surrogate, own.value, own.slopes(), core.log_weights, goal)
        y = np.zeros(len(rows.b))
        for block, constraint in zip(self._blocks, piece.constraints, strict=False):
            y[block.numbers] = constraint.dual_value / (own.scale * block.units)
        y = np.where(rows.equal, y, y.clip(0))  # Only these signs give a bound.
        w = core.log_weights - y @ rows.A
        found, term = self.advance(own.surrogate, own.value, own.slopes(), w, goal)
        if not found:
            return None, term
        priced = PricedPoint(core, found.priced.left, found.priced.right, rows, y)
        charge = 2 * np.abs(y) @ rows.violations(found.beta)
        return found._replace(priced=priced, energy=found.energy + charge), term

    @cached_property
    def _blocks(self) -> list[_Block]:
        """The equations and the inequalities, on the working edges.

        A row that they cannot change is left out if it holds, as the bounds on held edges do.
        """
        if not (rows := self.rows):
            return []
        held = np.where(self.working.columns < 0, self.working.feasible, 0.0)
        A, b = rows.A[:, self.working.edges], rows.b - rows.A @ held
        matters = (np.diff(A.indptr) > 0) | (rows.violations(held) > MET)
        blocks = []
        for is_equal in True, False:
            if len(numbers := np.flatnonzero(matters & (rows.equal == is_equal))):
                units = abs(A[numbers]).max(axis=1).toarray()
                units[units == 0] = 1
                scaled = sp.csr_array(A[numbers] / units[:, None])
                blocks.append(_Block(is_equal, numbers, units, scaled, b[numbers] / units))
        return blocks


class Confirmation(Descent):
    """F from sweeps that have converged. The solver only has to confirm their point."""

    @classmethod
    def at(cls, model: StableModel, warm: Point, select: bool) -> Self:
        working = neighbourhood(warm) if select else every_edge(model.reduction)
        fitters = Fitter(model.core.left), Fitter(model.core.right)
        rows = warm.rows if isinstance(warm, PricedPoint) else None
        return cls(model=model, fitters=fitters, working=working, tangent=warm, rows=rows)

    def surrogate(self, floor: float, with_cuts: bool = False) -> Surrogate:
        """The start is the solution, whatever the surrogate's curvature."""
        return super().surrogate(1 / 2, with_cuts)

    def write(self, surrogate: Surrogate, x: cp.Variable, first: int) -> Piece:
        piece = super().write(surrogate, x, first)
        start = piece.written.start()
        for block, constraint in zip(self._blocks, piece.constraints, strict=False):
            y = cast(PricedPoint, self.tangent).multipliers[block.numbers]
            start.multipliers[constraint.id] = piece.written.scale * block.units * y
        return piece._replace(start=start)

    def read(self, piece: Piece, prices: Floats, goal: float) -> tuple[Iterate | None, Self]:
        surrogate, bracket = piece.written.surrogate, self.tangent.bracket
        if np.abs(piece.written.value - surrogate.origin)[: surrogate.width].max() < OUTSIDE / 2:
            # The start is the solver's point with its round-off mended.
            return Iterate(bracket.marginals, self.tangent, self.tangent, -bracket.lower), self
        return super().read(piece, prices, goal)[0], self


class Primal:
    """The sequence of primal programs for one model."""

    patience = 8  # programs in a row that may fail to raise the value

    def __init__(
        self,
        model: StableModel,
        warm: Point | None,
        settings: Settings,
        rows: LinearConstraints | None = None,
    ) -> None:
        self.model, self.warm, self.settings, self.rows = model, warm, settings, rows
        self.problem: cp.Problem | None = None

    def verdicts(self, certifier: Certifier) -> Iterator[Verdict]:
        model, warm, select = self.model, self.warm, self.settings.working_set
        goal = certifier.goal.allowed_gap(model.core.left.ranks.sum()) / 3
        if warm and certifier.fixed:
            term: Descent = Confirmation.at(model, warm, select)
            # At a vertex of a matroid's polytope, the surrogate needs its cuts to stay there.
            programs = self._run(term, goal, certifier, is_warm=True)
            yield from islice(programs, 1 if term.is_curved else None)
        for start in [warm, None] if warm else [None]:
            term = Descent.first(model, start, self.rows, goal, select)
            yield from self._run(term, goal, certifier, is_warm=bool(start))

    def _run(
        self, term: Term, goal: float, certifier: Certifier, is_warm: bool
    ) -> Iterator[Verdict]:
        engine = Engine([term], self.settings, goal)
        while True:
            try:
                solved = engine.step()
            except Unsolvable:
                if self.rows and engine.widen():
                    continue
                raise
            self.problem = engine.problem
            candidate = next(iter(solved.iterates), None)
            verdict = certifier.judge(solved.run, candidate, solved.is_settled, solved.cuts)
            # Steps that overshoot still move the tangent point down.
            is_falling = not isinstance(term, Confirmation) and solved.gain > self.settings.tol
            yield verdict._replace(is_progress=verdict.is_progress or is_falling)
            if is_warm and not (verdict.is_progress or is_falling or certifier.is_close):
                return  # The sweeps' fields may be so large that the solver cannot leave them.
