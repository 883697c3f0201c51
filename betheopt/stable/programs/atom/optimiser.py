"""The engine under side constraints, and the bracket on the optimum that judges its programs.

For any multipliers z of the DCP part, the Lagrangian L(x, z) is convex in x and at most the
objective, so its tangent plane is too. The terms bound that plane's part in their own variables.
Its slope r in the others is the solver's round-off, which we charge as if no entry of the optimal
x were further than max(1, |x|) from ours.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, cast

import cvxpy as cp
import numpy as np

from betheopt.conic.cone_form import ConeForm, sense
from betheopt.conic.internals import Solution
from betheopt.conic.proofs import cancelling
from betheopt.conic.sequence import Verdict
from betheopt.foundations.arrays import Floats
from betheopt.foundations.settings import Settings
from betheopt.stable.programs.atom.epigraph import Epigraph
from betheopt.stable.programs.atom.expression import FreeEnergy
from betheopt.stable.programs.atom.terms import AtomTerm, EnergyTerm, LogZTerm
from betheopt.stable.programs.energy import OUTSIDE
from betheopt.stable.programs.primal.engine import Engine, Solved
from betheopt.stable.programs.primal.term import Iterate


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
        self.form = form = ConeForm(rest)
        terms = [
            (EnergyTerm if isinstance(e.atom, FreeEnergy) else LogZTerm).first(e, form, settings)
            for e in epigraphs
        ]
        size = sum(term.multiple * term.model.core.left.ranks.sum() for term in terms)
        self._usual_gap = settings.allowed_gap(size)
        self.engine = Engine(terms, settings, self._usual_gap / 3, form)
        self.best: Incumbent | None = None
        self.lower, self.z = -np.inf, np.zeros(len(form.b))
        self.last: Solved | None = None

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
            solved = self.engine.step()
            objective = self._judge(solved) if solved.is_inside else np.inf
            allowed = self.settings.allowed_gap(self.best.objective if self.best else 0.0)
            if self.best:
                self.engine.goal = min(self.engine.goal, allowed / 3)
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

    def refutes(self, held: cp.Variable) -> bool:
        """Whether the best multipliers prove that no point is feasible where `held` is 0."""
        if not self.last:
            return False
        own = [self.form.columns(held), *(term.own for term in self.terms)]
        z = cancelling(self.form, self.z, np.concatenate(own))
        slopes = z @ self.form.A
        bound = -self.form.b @ z
        for term, iterate in zip(self.terms, self.last.iterates, strict=True):
            least, left = term.least(iterate, slopes, abs(self.lower) / 10)
            if slopes[term.t] < 0 or np.abs(left).max() > OUTSIDE * slopes[term.t]:
                return False
            bound += least
        return bool(bound > 1e-9 * np.abs(self.form.b) @ np.abs(z))

    def _judge(self, solved: Solved) -> float:
        """Update both ends of the bracket, and return the point's objective."""
        form, x, z = self.form, solved.x[: len(self.form.c)].copy(), solved.z
        # The bounds need iterations, which are wasted while the programs still move.
        accuracy = None
        if solved.is_settled:
            accuracy = self.settings.allowed_gap(solved.value) / (10 * len(self.terms) + 1)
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
        bound += slopes @ x - np.abs(slopes) @ np.maximum(np.abs(x), 1)
        if bound > self.lower:
            self.lower, self.z, self.last = float(bound), z, solved
        found = Incumbent(point, self._objective(point), 2 * error_bound, solved.iterates)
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
