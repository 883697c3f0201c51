"""The dual (Definition 13): min over β in L_E of sup over (L, R) of a convex-concave function.

For a fixed β, the supremum is one cone program, `supremum`. A step of `solve` restricts it to
R = -L, as at an interior saddle. In u = L + log β + w/2 and v = R - log(1 - β) + w/2, that is

    minimise  log p(e^u) + log q(e^v)   subject to   u + v = w + logit β.

The multiplier of the constraint is the next β, and so are both sides' marginals at the solution.
We take the solver's u, make the two sides agree to round-off, and refuse the program if that leaves
them further from the multiplier than a solver's accuracy explains. The next program is set by those
marginals' logits, with Anderson's extrapolation.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np
from scipy.special import expit, log_expit

from betheopt.conic.sequence import Verdict
from betheopt.conic.solvers import Run, solve_program
from betheopt.conic.start import Start
from betheopt.foundations.anderson import descend
from betheopt.foundations.arrays import Floats
from betheopt.foundations.errors import ConvergenceError, TooLargeError
from betheopt.foundations.settings import Settings
from betheopt.stable.messages.certificate import Point
from betheopt.stable.messages.fields import balance
from betheopt.stable.messages.result import StableResult
from betheopt.stable.model.stable_model import StableModel
from betheopt.stable.nodes.diagram import ARC_LIMIT, Diagram
from betheopt.stable.presolve.core import StableCore
from betheopt.stable.programs.answer import Certifier
from betheopt.stable.programs.energy import misfit
from betheopt.stable.programs.primal.term import Iterate

_CERTAIN = 40.0  # Larger logits change no belief, and would only scale the program badly.
_ACCURACY = 1e-9  # asked of the solver
_MENDED = 1e-4  # A multiplier is only as accurate as the square root of the solver's gap.


class Saddle(NamedTuple):
    """(β, L, R), each laid out as the marginals are. Fixed edges have L = R = 0."""

    beta: Any
    L: Any
    R: Any


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class DualResult(StableResult):
    """The result of `solve` with `method="dual"`: a `StableResult` that also has the `saddle`.

    Example:
        >>> import numpy as np, betheopt as bo
        >>> beta, L, R = bo.solve(bo.models.permanent(np.ones((3, 3))), method="dual").saddle
        >>> beta[0].round(3).tolist(), L.shape
        ([0.333, 0.333, 0.333], (3, 3))
    """

    @property
    def saddle(self) -> Saddle:
        """The saddle point of Definition 13, with half of each weight at each side."""
        reduction, core = self.model.reduction, self.model.core
        to_left, to_right = map(reduction.restrict, self.messages)
        u = to_left + core.log_weights / 2
        logits = u + core.left.messages(u)[0]
        fields = to_left - log_expit(logits), to_right + log_expit(-logits)
        L, R = (self.model.layout.wrap(reduction.extend(field, 0.0, 0.0)) for field in fields)
        return Saddle(self.marginals, L, R)


class _LogPolynomial:
    """The epigraph of a side's log p: at each state, Σ_arcs exp(score + V_head - V_tail) <= 1."""

    def __init__(self, diagram: Diagram, name: str, shift: Floats | float = 0.0) -> None:
        self.diagram = diagram
        tails, heads = diagram.ends()
        self.fields = cp.Variable(diagram.choices.shape[1], name=name)
        self.onward = cp.Variable(diagram.states, name=f"log_sums_{name}")
        self.chances = cp.Variable(len(diagram.tails), name=f"chances_{name}")
        scores = (
            diagram.log_values
            + diagram.choices @ (self.fields + shift)
            + (heads - tails) @ self.onward
        )
        self.cones = cp.ExpCone(scores, np.ones(scores.size), self.chances)
        self.sums = tails.T @ self.chances == 1
        self.value = np.bincount(diagram.roots, minlength=diagram.states) @ self.onward

    def add_start(self, start: Start, fields: Floats) -> None:
        """The exact solution at these fields. Its multipliers are the flows through the diagram."""
        onward, log_chances, flows = self.diagram.walk(fields)
        visits = np.bincount(self.diagram.tails, flows)
        start.values.update(
            {self.fields.id: fields, self.onward.id: onward, self.chances.id: np.exp(log_chances)}
        )
        start.multipliers[self.sums.id] = visits
        cone_multipliers = -flows, flows * (log_chances - 1), visits[self.diagram.tails]
        start.multipliers[self.cones.id] = cone_multipliers


def _diagrams(core: StableCore) -> tuple[Diagram, Diagram]:
    try:
        diagrams = core.left.diagram(), core.right.diagram()
        if (arcs := sum(len(diagram.tails) for diagram in diagrams)) > ARC_LIMIT:
            raise TooLargeError(f"it needs {arcs:,} cones, and the limit is {ARC_LIMIT:,}")
    except TooLargeError as error:
        raise TooLargeError(f"the dual is too large: {error}; use method='primal'") from None
    return diagrams


def supremum(core: StableCore, beta: Floats) -> cp.Problem:
    """Definition 13 at a fixed β, maximised over L and R with no tie between them.

    Where β is 0, L stands for L + log β, and where it is 1, R stands for R - log(1 - β).
    """
    if not len(beta):
        return cp.Problem(cp.Maximize(-core.log_constant))
    log_ones, log_zeros = (np.log(np.where(mass > 0, mass, 1)) for mass in (beta, 1 - beta))
    shifts = core.log_weights / 2 + [log_ones, -log_zeros]
    left, right = map(_LogPolynomial, _diagrams(core), "LR", shifts)
    value = beta @ (left.fields + right.fields) - left.value - right.value
    constant = log_zeros.sum() + core.log_constant
    return cp.Problem(
        cp.Maximize(value - constant), [left.sums, right.sums, left.cones, right.cones]
    )


class _DualStep(NamedTuple):
    """A program's solution, as `descend` needs it."""

    point: Point
    run: Run
    objective: float
    term: Floats
    next_term: Floats
    importance: Floats


class Dual:
    """The sequence of dual programs for one model. Each is set by logit β."""

    patience = 40  # Out of a near tie, the extrapolation takes that many programs to gather speed.

    def __init__(self, model: StableModel, warm: Point | None, settings: Settings) -> None:
        self.core, self.settings, self.warm = model.core, settings, warm
        self.left, self.right = left, right = tuple(map(_LogPolynomial, _diagrams(self.core), "uv"))
        self.total = cp.Parameter(self.core.left.size, name="w + logit(beta)")
        self.link = left.fields + right.fields == self.total
        constraints = [self.link, left.sums, right.sums, left.cones, right.cones]
        self.problem = cp.Problem(cp.Minimize(left.value + right.value), constraints)

    def verdicts(self, certifier: Certifier) -> Iterator[Verdict]:
        w = self.core.log_weights
        start = self.warm or Point.at(self.core, w, w)
        if self.warm and certifier.fixed:
            steps: Iterator[_DualStep] = (self._solve_at(start.edge_logits, start) for _ in count())
        else:
            first = (start.left.logits + start.right.logits) / 2
            steps = descend(self._solve_at, first, backtrack=True)
        last = -np.inf
        for step in steps:
            point, value = step.point, -step.objective
            is_settled = abs(value - last) <= certifier.goal.allowed_gap(value)
            last = value
            candidate = Iterate(point.bracket.marginals, point, point, step.objective)
            yield certifier.judge(step.run, candidate, is_settled)

    def _start(self, point: Point) -> Start:
        start = Start({}, {self.link.id: -point.bracket.marginals})
        self.left.add_start(start, point.left.fields)
        self.right.add_start(start, self.total.value - point.left.fields)
        return start

    def _solve_at(self, logits: Floats, start: Point | None = None) -> _DualStep:
        core, logits = self.core, logits if start else logits.clip(-_CERTAIN, _CERTAIN)
        self.total.value = total = core.log_weights + logits
        plausible: list[Point] = []

        def is_plausible() -> bool:
            """Whether only round-off keeps the sides at the solver's u from giving its β."""
            u, beta = self.left.fields.value, -self.link.dual_value
            point = Point.at(core, u, total - u)
            if misfit(point, beta) <= 10 * _MENDED and not point.bracket.feasible:
                point = balanced if (balanced := balance(point)).bracket.feasible else point
            if fits := misfit(point, beta) <= _MENDED:
                plausible.append(point)
            return fits

        begin = self._start(start) if start else None
        run = solve_program(self.problem, self.settings, begin, is_plausible, _ACCURACY)
        if not run.solved:
            raise ConvergenceError(f"{run.solver} reported a program as {run.status}")
        point = plausible[-1]
        next_logits = np.clip((point.left.logits + point.right.logits) / 2, -_CERTAIN, _CERTAIN)
        importance = np.sqrt(expit(-np.abs(next_logits)))
        return _DualStep(point, run, -point.bracket.lower, logits, next_logits, importance)
