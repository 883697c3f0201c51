"""The sequence of cone programs for Σ multiple · F(β) + g(x), and the bracket that judges it.

For any multipliers z of the user's constraints, the Lagrangian L(x, z) is convex in x and at most
g. With y its slope in the marginals and r its slope in the other variables,

    optimum >= L(x, z) - <y, β> + Σ min over L_E of (multiple · F + <y, ·>) - <|r|, |x* - x|>.

r is the solver's round-off. We charge it as if no entry of x* - x exceeded max(1, |x|).
"""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import cvxpy as cp
import numpy as np

from betheopt.arrays import Floats, offsets
from betheopt.conic.descent import descend
from betheopt.conic.solvers import Run, solve_program
from betheopt.errors import ConvergenceError
from betheopt.settings import Settings
from betheopt.stable.atom.cone_form import ConeForm, is_met
from betheopt.stable.atom.expression import Term, sense
from betheopt.stable.atom.surrogate import Surrogate
from betheopt.stable.polytope.separation import contains

_ROUND = 6  # programs between refinements of a model that has curvature to match
_WIDEST_INSET = 1e-3
_WARM_INSET = 1e-4


class Iterate(NamedTuple):
    """One program's solution. `objective` and `upper` are inf at a point that is not feasible."""

    run: Run
    x: Floats
    objective: float
    upper: float
    next_term: Floats
    importance: Floats
    new_cuts: bool = False


class Search:
    """The programs for one problem, with the best point and the best multipliers so far."""

    def __init__(
        self, problem: cp.Problem, terms: list[Term], rest: cp.Expression, settings: Settings
    ) -> None:
        self.problem, self.terms, self.settings = problem, terms, settings
        marginals, links = _plain_variables(terms)
        # A harmless bound keeps marginals that appear only in F among the columns.
        present = [beta.flatten(order="F")[0] <= 2 for beta in marginals]
        constraints = [*problem.constraints, *links, *present]
        self.rest = cp.Problem(type(problem.objective)(rest), constraints)
        self.form = ConeForm(self.rest)
        self.surrogates = [
            Surrogate(term, self.form.columns(beta))
            for term, beta in zip(terms, marginals, strict=True)
        ]
        self.sides = [side for surrogate in self.surrogates for side in surrogate.sides]
        self.columns = np.concatenate([surrogate.columns for surrogate in self.surrogates])
        self.seems_unbounded = False
        self.best: Iterate | None = None
        self.lower, self.z = -np.inf, np.zeros(len(self.form.b))

    @property
    def gap(self) -> float:
        """The width of an interval that holds both the optimum and the best point's objective."""
        if self.best is None:
            return np.inf
        return max(self.best.upper, self.lower) - min(self.best.objective, self.lower)

    @property
    def allowed_gap(self) -> float:
        return self.settings.allowed_gap(self.best.objective if self.best else 0.0)

    def iterates(self) -> Iterator[Iterate]:
        """Rounds of accelerated programs. A round ends when its model has to change."""
        curved = not all(side.side.cardinalities for side in self.sides)
        self._touch_start()
        while True:
            for side in self.sides:
                side.refine()
            self._build()
            for iterate in islice(descend(self._solve_at, self._term()), _ROUND if curved else 30):
                yield iterate
                if iterate.new_cuts:
                    break

    def domain(self) -> list[cp.Constraint]:
        """The user's constraints, and as much of each L_E as is known."""
        own = (part for surrogate in self.surrogates for part in surrogate.domain(self.form.x))
        return [*self.form.cones, *own]

    def _touch_start(self) -> None:
        for term, surrogate in zip(self.terms, self.surrogates, strict=True):
            last = term.beta.value if self.settings.warm_start else None
            warm = last is not None and contains(term.model, last, _WARM_INSET / 100)
            for side in surrogate.sides:
                if warm:
                    side.touch(np.ravel(last)[surrogate.reduction.free].clip(0, 1), _WARM_INSET)
                else:
                    side.touch(side.centre, 0.0)

    def _build(self) -> None:
        x, cost, constraints = self.form.x, self.form.cost, list(self.form.cones)
        for surrogate in self.surrogates:
            own_cost, own_constraints = surrogate.program(x)
            cost, constraints = cost + own_cost, constraints + own_constraints
        self._slopes = cp.Parameter(x.size, name="slopes")
        self._program = cp.Problem(cp.Minimize(cost + self._slopes @ x), constraints)

    def _term(self) -> Floats:
        return np.concatenate([surrogate.linear_term() for surrogate in self.surrogates])

    def _solve_at(self, term: Floats) -> Iterate:
        slopes, starts = np.zeros(self.form.x.size), offsets([len(s.free) for s in self.surrogates])
        for surrogate, own in zip(self.surrogates, np.split(term, starts[1:-1]), strict=True):
            slopes[surrogate.free] = surrogate.multiple * own
        self._slopes.value = slopes
        run = solve_program(
            self._program, self.settings, plausible=lambda: np.isfinite(self.form.x.value).all()
        )
        if not run.solved:
            self.seems_unbounded = run.status in (cp.UNBOUNDED, cp.UNBOUNDED_INACCURATE)
            raise ConvergenceError(f"{run.solver} reported a program as {run.status}")
        # Round-off below 0 would put the user's own logarithms and roots outside their domains.
        x = np.where((self.form.x.value < 0) & (self.form.x.value > -1e-8), 0, self.form.x.value)
        charge = _infeasibility_charge(self._program)
        for surrogate in self.surrogates:
            x[surrogate.columns] = surrogate.marginals(x)
        if sum(surrogate.separate(x) for surrogate in self.surrogates):
            return Iterate(run, x, np.inf, np.inf, term, term, new_cuts=True)
        objective = self._objective(x)
        iterate = Iterate(run, x, objective, objective + charge, term, term)
        if iterate.upper < (self.best.upper if self.best else np.inf):
            self.best = iterate
        self._raise_lower(self.form.x.value, self.form.multipliers())
        self._touch(x)
        importance = np.concatenate([surrogate.importance() for surrogate in self.surrogates])
        return iterate._replace(next_term=self._term(), importance=importance)

    def _objective(self, x: Floats) -> float:
        """The user's own objective, minimised; inf unless x meets their own constraints."""
        with np.errstate(all="ignore"):
            self.rest.unpack(self.form.solution(x, self.z))
            if not all(map(is_met, self.rest.constraints)):
                return np.inf
            value = sense(self.problem) * float(self.problem.objective.value)
        return value if np.isfinite(value) else np.inf

    def _raise_lower(self, x: Floats, z: Floats) -> None:
        bound, slopes = self.form.lagrangian(x, z)
        accuracy = self.allowed_gap / (20 * len(self.surrogates))
        for surrogate in self.surrogates:
            prices = slopes[surrogate.columns]
            bound += surrogate.least(prices, accuracy) - prices @ x[surrogate.columns]
            slopes[surrogate.columns] = 0
        bound -= np.abs(slopes) @ np.maximum(np.abs(x), 1)
        if bound > self.lower:
            self.lower, self.z = float(bound), z

    def _touch(self, x: Floats) -> None:
        """Make the models tangent just inside L_E, by a margin that shrinks with the gap.

        At a face that the constraints force, the margin also pushes the multipliers past the
        least ones that hold β there, which round-off could leave them short of.
        """
        for surrogate in self.surrogates:
            scale = surrogate.multiple * max(len(surrogate.free), 1)
            for side in surrogate.sides:
                side.touch(x[surrogate.free], min(0.05 * self.gap / scale, _WIDEST_INSET))


def _infeasibility_charge(program: cp.Problem) -> float:
    """What mending the linear constraints would cost, to first order."""
    linear = cp.constraints.Equality, cp.constraints.Inequality
    return sum(
        float(np.sum(np.abs(constraint.dual_value) * constraint.residual))
        for constraint in program.constraints
        if isinstance(constraint, linear)
    )


def _plain_variables(terms: list[Term]) -> tuple[list[cp.Variable], list[cp.Constraint]]:
    """A variable of its own for each term's marginals, and the constraints that define new ones."""
    variables: dict[int, cp.Variable] = {}
    links = []
    for _, _, beta in terms:
        plain = isinstance(beta, cp.Variable) and not beta.num_attributes
        variable = beta if plain and beta.id not in variables else cp.Variable(beta.shape)
        variables[variable.id] = variable
        if variable is not beta:
            links.append(variable == beta)
    return list(variables.values()), links
