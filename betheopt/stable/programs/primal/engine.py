"""The sequence of cone programs, for `solve` and for the atoms alike.

F is convex on L_E but not DCP. Each program minimises the rest of the problem plus a surrogate
with F's gradient, and nearly its curvature, at the last point. A program that returns that point
has solved the problem, and by convexity its solution is the global minimum.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import cvxpy as cp
import numpy as np

from betheopt.conic.cone_form import ConeForm
from betheopt.conic.solvers import Run, solve_program
from betheopt.conic.start import Start
from betheopt.foundations.arrays import Floats, offsets
from betheopt.foundations.errors import ConvergenceError
from betheopt.foundations.settings import Settings
from betheopt.stable.programs.primal.surrogate import Surrogate
from betheopt.stable.programs.primal.term import Iterate, Term

_FLOORS = 0.02, 1e-10  # the least weight of a cone, at first and at last
_ACCURACIES = 1e-11, 1e-5  # asked of a solver, at most and at least
_IMPLAUSIBLE = 1e-4  # A point that misses an equation by more is no solution.


class Unsolvable(ConvergenceError):
    """A solver has called a program infeasible or unbounded, which proves neither."""

    def __init__(self, run: Run) -> None:
        super().__init__(f"{run.solver} reported a program as {run.status}")
        self.is_unbounded = run.status in (cp.UNBOUNDED, cp.UNBOUNDED_INACCURATE)


class Solved(NamedTuple):
    """One program.

    Attributes:
        run, x, z, value: How the solver fared, its point, the form's multipliers, and its value.
        cuts: The rank inequalities in the program.
        is_inside: Whether x broke no new one. Only then are there `iterates`, one for each term.
        gain, is_settled: How much the next program may gain, and whether that meets the goal.
    """

    run: Run
    x: Floats
    z: Floats
    value: float
    cuts: int
    is_inside: bool = False
    iterates: Sequence[Iterate] = ()
    gain: float = np.inf
    is_settled: bool = False


class Engine:
    """Programs for some terms, under the side constraints `form` if there are any.

    `goal` is the accuracy sought in the value. It tightens whenever the programs have met it, since
    a caller that asks for another wants more.
    """

    def __init__(
        self, terms: Sequence[Term], settings: Settings, goal: float, form: ConeForm | None = None
    ) -> None:
        self.terms, self.settings, self.goal, self.form = terms, settings, goal, form
        self.floor, self._size = _FLOORS[0], 1.0

    def step(self, near: tuple[Floats, Floats] | None = None) -> Solved:
        """Solve the next `problem`, and move on to the terms that its solution gives.

        `near` is the form's x and z at the solution, if the tangent points are there too.
        """
        terms, form = self.terms, self.form
        surrogates = [term.surrogate(self.floor) for term in terms]
        sizes = [term.variables(own) for term, own in zip(terms, surrogates, strict=True)]
        firsts = offsets([form.x.size if form else 0, *sizes])
        x = cp.Variable(firsts[-1], name="beta")  # It begins with the form's, or with the edges.
        pieces = [term.write(surrogates[k], x, firsts[k + 1]) for k, term in enumerate(terms)]
        blocks = form.blocks(x, form.b) if form else []
        parts = [(form.cost(x), [block.constraint for block in blocks])] if form else []
        parts += [(piece.cost, piece.constraints) for piece in pieces]
        costs, constraints = zip(*parts, strict=True)
        cost = sum(costs[1:], costs[0])
        self.problem = cp.Problem(cp.Minimize(cost), [row for own in constraints for row in own])

        def multipliers() -> tuple[Floats, Floats]:
            """Those of the form, and the gradient of its Lagrangian."""
            if not form:
                return np.zeros(0), np.zeros(0)
            z = form.multipliers(blocks)
            return z, form.lagrangian(x.value[: len(form.c)], z)[1]

        def is_plausible() -> bool:
            prices = multipliers()[1]
            solutions = [term.solution(pieces[k], prices) for k, term in enumerate(terms)]
            misses = map(Surrogate.residuals, surrogates, solutions)
            return np.isfinite(x.value).all() and all(m.max() < _IMPLAUSIBLE for m in misses)

        # A solver's tolerance is relative to its objective, which has a term for each node.
        size = sum(term.multiple * surrogates[k].totals.sum() for k, term in enumerate(terms))
        accuracy = float(np.clip(self.goal / (3 * max(size, self._size)), *_ACCURACIES))
        start = None if form else pieces[0].start
        if near:
            # Conjugate gradients would magnify the residuals that the form's start has left.
            duals = {block.constraint.id: near[1][block.rows[0]] for block in blocks}
            start = Start({x.id: near[0]}, duals, {"linear_solver": "qdldl"})
            for values, duals, _ in filter(None, (piece.start for piece in pieces)):
                start.values.update(values)
                start.multipliers.update(duals)
        run = solve_program(self.problem, self.settings, start, is_plausible, accuracy)
        if not run.solved:
            raise Unsolvable(run)
        (z, prices), cuts = multipliers(), sum(surrogate.cuts for surrogate in surrogates)
        solved = Solved(run, x.value, z, self.problem.solution.opt_val, cuts)
        self._size = max(abs(solved.value), 1.0) if form else 1.0
        read = [t.read(pieces[k], prices, self.goal / t.multiple) for k, t in enumerate(terms)]
        self.terms, iterates = [term for _, term in read], [found for found, _ in read if found]
        if len(iterates) < len(terms):
            return solved
        gain = sum(t.multiple * (i.gain - i.error_bound) for i, t in read if i)
        is_settled = gain <= self.goal
        self.floor = max(self.floor / 10, _FLOORS[1])
        self.goal /= 10 if is_settled else 1
        return solved._replace(is_inside=True, iterates=iterates, gain=gain, is_settled=is_settled)

    def widen(self) -> bool:
        """Give the programs more edges, which constraints may need. False if none is held."""
        is_held = any(len(term.working.dropped) for term in self.terms)
        self.terms = [replace(term, working=term.working.widened()) for term in self.terms]
        return is_held
