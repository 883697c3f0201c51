"""The sequence of cone programs for Σ multiple · F(β) + g(x), and the bracket that judges it.

For any multipliers z of the user's constraints, the Lagrangian L(x, z) is convex in x and at most
g. With y its slope in the marginals and r its slope in the other variables,

    optimum >= L(x, z) - <y, β> + Σ min over L_E of (multiple · F + <y, ·>) - <|r|, |x* - x|>.

r is the solver's round-off. We charge it as if no entry of x* - x exceeded max(1, |x|).
"""

from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np

from betheopt.arrays import Floats, offsets
from betheopt.conic.descent import descend
from betheopt.conic.solvers import Run, solve_program
from betheopt.errors import ConvergenceError
from betheopt.settings import Settings
from betheopt.stable.atom.cone_form import ConeForm, is_met
from betheopt.stable.atom.entropy import Entropy
from betheopt.stable.atom.expression import Term, sense
from betheopt.stable.atom.surrogate import Surrogate
from betheopt.stable.polytope.separation import contains

_LONGEST_ROUND = 30  # programs
_SMALL = 1e-5
_NOTHING = 1e-8
_WARM_INSET = 1e-4
_ENDGAME = 30.0  # allowed gaps
_USUAL_ACCURACY = 1e-8


class Iterate(NamedTuple):
    """One program's solution. `charge` is the cost of mending its round-off in the constraints."""

    run: Run
    x: Floats
    objective: float
    charge: float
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
        self._examined, self._last_gap = 0, np.inf
        self._finest = float(np.clip(settings.tol / 1e4, 1e-13, 1e-10))
        self.best: Iterate | None = None
        self.lower, self.z = -np.inf, np.zeros(len(self.form.b))

    @property
    def gap(self) -> float:
        """The width of an interval that holds both the optimum and the best point's objective."""
        if self.best is None:
            return np.inf
        return abs(self.best.objective - self.lower) + self.best.charge

    @property
    def allowed_gap(self) -> float:
        return self.settings.allowed_gap(self.best.objective if self.best else 0.0)

    def iterates(self) -> Iterator[Iterate]:
        """Rounds of accelerated programs. A round ends when its model has to change."""
        length = 3 if any(side.is_curved for side in self.sides) else _LONGEST_ROUND
        self._touch_start()
        while True:
            for side in self.sides:
                side.refine()
            self._build()
            for iterate in islice(descend(self._solve_at, self._term()), length):
                yield iterate
                if iterate.new_cuts or self._pin(iterate.x):
                    break
            else:
                # Early on the curvature changes fast. Later, the acceleration needs its memory.
                length = min(length * 3 // 2, _LONGEST_ROUND)

    def confirm(self) -> None:
        """Judge the best point by the value that the user will see, not by our quicker one."""
        if self.best is not None:
            objective = self._objective(self.problem, self.best.x)
            self.best = self.best._replace(objective=objective) if objective < np.inf else None

    def domain(self) -> list[cp.Constraint]:
        """The user's constraints, and as much of each L_E as is known."""
        masses = [masses >= 0 for _, masses in self._masses(self.form.x)]
        equations = (part for s in self.surrogates for part in s.equations(self.form.x))
        return [*self.form.cones, *equations, *masses]

    def _masses(self, x: Any) -> Iterator[tuple[Entropy, Any]]:
        for surrogate in self.surrogates:
            for entropy in surrogate.entropies:
                if len(entropy.offsets):
                    yield entropy, entropy.masses(x[surrogate.free])

    def _pin(self, x: Floats) -> bool:
        """If a mass is nearly 0 at x, find all that have to be 0, and say whether any is new."""
        known = sum(len(entropy.offsets) for entropy, _ in self._masses(x))
        if known == self._examined or all(masses.min() > _SMALL for _, masses in self._masses(x)):
            return False
        self._examined, added = known, False
        room = (cp.sum(cp.minimum(m / _SMALL, 1)) for _, m in self._masses(self.form.x))
        with suppress(ConvergenceError):
            roomiest = cp.Problem(cp.Maximize(sum(room) * _SMALL), self.domain())
            if solve_program(roomiest, self.settings, accuracy=1e-10).solved:
                for entropy, masses in self._masses(self.form.x.value):
                    added |= (masses[~entropy.pinned] < _NOTHING).any()
                    entropy.pinned = masses < _NOTHING
        return added

    def _touch_start(self) -> None:
        for term, surrogate in zip(self.terms, self.surrogates, strict=True):
            last = term.beta.value if self.settings.warm_start else None
            if last is not None and contains(term.model, last, _WARM_INSET / 100):
                for side in surrogate.sides:
                    side.touch(np.ravel(last)[surrogate.reduction.free].clip(0, 1), _WARM_INSET)
            else:
                for side in surrogate.sides:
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
        run = self._run()
        # Round-off below 0 would put the user's own logarithms and roots outside their domains.
        x = np.where((self.form.x.value < 0) & (self.form.x.value > -1e-8), 0, self.form.x.value)
        charge = _infeasibility_charge(self._program)
        for surrogate in self.surrogates:
            x[surrogate.columns] = surrogate.marginals(x)
        if sum(surrogate.separate(x) for surrogate in self.surrogates):
            return Iterate(run, x, np.inf, charge, term, term, new_cuts=True)
        self._raise_lower(self.form.x.value, self.form.multipliers())
        self._touch(x, self.allowed_gap / 1000)
        objective = self._objective(self.rest, x)
        objective += sum(surrogate.value(x[surrogate.free]) for surrogate in self.surrogates)
        iterate = Iterate(run, x, objective, charge, term, term)
        if objective + charge < (self.best.objective + self.best.charge if self.best else np.inf):
            self.best = iterate
        # Where the constraints force a face, round-off can leave their multipliers too small to
        # hold β there. A model that is tangent further inside pushes the next ones well past that.
        self._touch(x, self.gap / 20)
        importance = np.concatenate([surrogate.importance() for surrogate in self.surrogates])
        return iterate._replace(next_term=self._term(), importance=importance)

    def _run(self) -> Run:
        """Solve the program. Near the end, ask for as many more digits as the solver can give."""
        noise = self.best.charge if self.best else 0.0
        stalled, self._last_gap = self.gap > 0.9 * self._last_gap, self.gap
        endgame = self.gap < _ENDGAME ** (1 + stalled) * max(self.allowed_gap, noise, 1e-7)
        while endgame and self._finest < _USUAL_ACCURACY:
            with suppress(ConvergenceError):
                run = solve_program(self._program, self.settings, accuracy=self._finest)
                if run.solved and _largest_residual(self._program) < _USUAL_ACCURACY:
                    return run
            self._finest *= 10
        run = solve_program(
            self._program, self.settings, plausible=lambda: _largest_residual(self._program) < 0.1
        )
        if not run.solved:
            self.seems_unbounded = run.status in (cp.UNBOUNDED, cp.UNBOUNDED_INACCURATE)
            raise ConvergenceError(f"{run.solver} reported a program as {run.status}")
        return run

    def _objective(self, problem: cp.Problem, x: Floats) -> float:
        """An objective as the user wrote it, minimised; inf unless x meets their constraints."""
        with np.errstate(all="ignore"):
            self.rest.unpack(self.form.solution(x, self.z))
            if not all(map(is_met, self.rest.constraints)):
                return np.inf
            value = sense(problem) * float(problem.objective.value)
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

    def _touch(self, x: Floats, slack: float) -> None:
        for surrogate in self.surrogates:
            surrogate.touch(x[surrogate.free], slack)


def _linear_constraints(program: cp.Problem) -> list[cp.Constraint]:
    linear = cp.constraints.Equality, cp.constraints.Inequality
    return [constraint for constraint in program.constraints if isinstance(constraint, linear)]


def _largest_residual(program: cp.Problem) -> float:
    """Of the linear constraints, relative to the size of the point."""
    size = max(np.abs(variable.value).max() for variable in program.variables())
    errors = [np.abs(constraint.residual).max() for constraint in _linear_constraints(program)]
    return np.max(errors) / max(size, 1.0) if np.isfinite(size) else np.inf


def _infeasibility_charge(program: cp.Problem) -> float:
    """What mending the linear constraints would cost, to first order."""
    return sum(
        float(np.abs(constraint.dual_value * constraint.residual).sum())
        for constraint in _linear_constraints(program)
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
