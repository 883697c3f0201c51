"""One free energy in a sequence of programs: its surrogate, and what a solution says of it.

At a solution, the two sides' gradients add up to the log-weights. Each side's gradient gives its
fields, and the fields give the belief that a held edge would have if it were free.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, Self

import cvxpy as cp
import numpy as np
from scipy.special import expit, log_expit, logit

from betheopt.conic.start import Start
from betheopt.foundations.arrays import Floats, Ints
from betheopt.stable.messages.certificate import Point, Response
from betheopt.stable.messages.matchings.sweeps import DAMPING
from betheopt.stable.messages.sweeps import sweep
from betheopt.stable.model.stable_model import StableModel
from betheopt.stable.nodes.side import Side
from betheopt.stable.programs.energy import MISFIT, divergence, misfit, tangent_plane
from betheopt.stable.programs.fitting import Fitter
from betheopt.stable.programs.primal.side_model import SideModel
from betheopt.stable.programs.primal.surrogate import Slopes, Surrogate
from betheopt.stable.programs.primal.working_set import WorkingSet, every_edge, selected

_INSETS = 1e-11, 1e-4  # how far inside its polytopes a tangent point lies, at least and at most
_FAR = 200.0  # A field this far from the others makes its edge negligible.


class Iterate(NamedTuple):
    """A program's solution, on the free edges.

    Attributes:
        beta: The solver's marginals.
        point: Fields that give them.
        priced: The fields that the solver's multipliers give. Its weights include the prices of
            any side constraints.
        energy: F at β.
        gain: An estimate of how far the next program can lower F.
        error_bound: What the solver's round-off, and the move inside L_E, may have taken off
            `energy`.
    """

    beta: Floats
    point: Point
    priced: Point
    energy: float
    gain: float = 0.0
    error_bound: float = 0.0


class Piece(NamedTuple):
    """A term's part of one program. `written` is its `Minimand` or its `Conjugate`."""

    cost: cp.Expression
    constraints: list[cp.Constraint]
    written: Any
    start: Start | None = None


@dataclass(frozen=True, eq=False, kw_only=True)
class Term:
    """F for one model, as the next program will see it.

    Subclasses say how the surrogate enters the program: as all of it, or as one atom among others.

    Attributes:
        fitters: For each side, the fit of its fields, and the rank inequalities found so far.
        tangent, beta: The fields at the tangent point, and its marginals if a program gave them.
        multiple: That of F in the last program's Lagrangian.
    """

    model: StableModel
    fitters: tuple[Fitter, ...]
    working: WorkingSet
    tangent: Point
    beta: Floats | None = None
    multiple: float = 1.0
    is_alone: ClassVar[bool] = False  # whether F is the whole objective

    @classmethod
    def of(cls, model: StableModel, start: Point | Floats | None, **fields: Any) -> Self:
        """On every edge, and tangent at some fields, at some marginals, or at fields of 0."""
        fitters = Fitter(model.core.left), Fitter(model.core.right)
        tangent, working = _inside(model, fitters, start), every_edge(model.reduction)
        return cls(model=model, fitters=fitters, working=working, tangent=tangent, **fields)

    @property
    def is_curved(self) -> bool:
        """Whether some node has rank inequalities."""
        return not all(fitter.side.cardinalities for fitter in self.fitters)

    @property
    def parts(self) -> tuple[float, float]:
        """How much of the edges' terms each side carries."""
        return (1.0, 0.0) if all(f.side.is_rank_one for f in self.fitters) else (0.5, 0.5)

    def moved(self, start: Point | Floats | None) -> Self:
        """Tangent somewhere else, with no memory of the earlier solutions."""
        return replace(self, tangent=_inside(self.model, self.fitters, start), beta=None)

    def selected(self, warm: Point | None, goal: float, hold_parts: bool = False) -> Self:
        """On the edges that seem to matter. The multipliers will ask for any others."""
        core = self.model.core
        start = warm or Point.at(core, core.log_weights, core.log_weights)
        working, guide = selected(self.model.reduction, start, goal, hold_parts and bool(warm))
        if not guide:
            return replace(self, working=working)
        # From these prices, more sweeps mend what is local, and one program then often suffices.
        near = sweep(core, guide.left.fields.copy(), 500, DAMPING, 0.0)[0] if warm else guide
        return replace(self, working=working, tangent=regauged(near, guide, working.edges))

    def surrogate(self, floor: float, with_cuts: bool = True) -> Surrogate:
        """The surrogate at the tangent point, with cones that weigh `floor` at least."""
        working, models = self.working, list[SideModel]()
        is_bounded = np.zeros(working.size, dtype=bool)
        for side in self.model.core.left, self.model.core.right:
            is_rank_one = side.ranks[side.owner[working.edges]] == 1
            is_bounded[working.columns[working.edges[is_rank_one]]] = True
        responses = self.tangent.left, self.tangent.right
        for k, (fitter, response) in enumerate(zip(self.fitters, responses, strict=True)):
            cuts = fitter.cuts(response) if with_cuts and not fitter.side.cardinalities else None
            first = models[0].size if models else working.size
            given = working.counts[k], self.parts[k], first, floor, cuts, is_bounded
            models.append(SideModel(fitter.side, response, working, *given))
        return Surrogate(*models)

    def variables(self, surrogate: Surrogate) -> int:
        """How many entries of the program's x are the term's own."""
        return surrogate.size

    def write(self, surrogate: Surrogate, x: cp.Variable, first: int) -> Piece:
        """The term's cost and constraints. Its own variables begin at `x[first]`."""
        raise NotImplementedError

    def solution(self, piece: Piece, prices: Floats) -> Floats:
        """The surrogate's variables, from a solved program.

        `prices` are the gradient in x of the Lagrangian of the rest of the program.
        """
        return piece.written.value

    def read(self, piece: Piece, prices: Floats, goal: float) -> tuple[Iterate | None, Self]:
        """A solved program's iterate, and the term of the next program.

        There is no iterate if the solution breaks a rank inequality, which the next program gets.
        """
        raise NotImplementedError

    def advance(
        self, surrogate: Surrogate, x: Floats, slopes: Slopes, log_weights: Floats, goal: float
    ) -> tuple[Iterate | None, Self]:
        """`read`, for a solution on which the rest of the program acts as `log_weights` do."""
        working = self.working
        core, beta, residuals = self.model.core, working.marginals(x), surrogate.residuals(x)
        gradients = [*map(working.spread, surrogate.side_gradients(slopes))]
        # While the steps are long, a rough value of F will do.
        step, rank = np.abs(x - surrogate.origin).max(), core.left.ranks.sum()
        inset = np.clip(max(goal, step**2 / 100) / (30 * rank), *_INSETS) + 5 * residuals.max()
        rough, known = min(step / 300, _INSETS[1]), [len(f.broken) for f in self.fitters]

        def fit(beta: Floats, near: Point) -> Point:
            pairs = zip(self.fitters, (near.left, near.right), strict=True)
            return Point(core, *(fitter.fields(beta, own, inset, rough) for fitter, own in pairs))

        if self.is_curved and self._separate(beta, gradients, _INSETS[0] + 10 * residuals.max()):
            return None, self
        point = fit(beta, self.tangent)
        if [len(f.broken) for f in self.fitters] != known:
            return None, self
        priced, logits = self._priced(point, log_weights, gradients)
        if self.is_alone:  # With the multipliers in the fields, round-off is of second order in F.
            point = regauged(point, priced, working.edges)
        error_bound = float(np.abs(slopes.equations) @ residuals)
        error_bound += sum(inset * rank for f in self.fitters if not f.side.cardinalities)
        error_bound += sum(divergence(beta, side.logits) for side in (point.left, point.right))
        found = Iterate(beta, point, priced, tangent_plane(point, beta), 0.0, error_bound)
        lowest, tangent, fall = self._line_search(found, fit)
        working, entering = working.priced(point, logits, self.parts[0], goal)
        gain = max(min(divergence(beta, logits), fall), entering)
        following = replace(self, working=working, tangent=tangent, beta=lowest)
        return found._replace(gain=gain), following

    def _separate(self, beta: Floats, gradients: list[Floats], tolerance: float) -> bool:
        """Try the flats of the marginals, and those of the fields that the multipliers suggest."""
        found, edges = False, self.working.edges
        for fitter, slopes in zip(self.fitters, gradients, strict=True):
            fields = np.copysign(np.abs(slopes).max() + _FAR, beta - 0.5)
            fields[edges] = slopes + logit(beta[edges].clip(1e-15, 1 - 1e-15)) / 2
            found |= fitter.separate(beta, tolerance, beta, fields)
        return found

    def _priced(self, fitted: Point, w: Floats, gradients: list[Floats]) -> tuple[Point, Floats]:
        """The fields that each side's gradient gives, and the logits that they ask for."""
        core = fitted.core._replace(log_weights=w)
        edges, dropped = self.working.edges, self.working.dropped
        u, v = fitted.left.fields.copy(), fitted.right.fields.copy()
        sides = zip((u, v), (fitted.left, fitted.right), gradients, self.parts, strict=True)
        for fields, response, gradient, part in sides:
            logits = response.logits[edges]
            fields[edges] = gradient + (1 - part) * log_expit(logits) - part * log_expit(-logits)
            fields[dropped] = np.copysign(abs(fields[edges]).max() + _FAR, response.logits[dropped])
        point = Point.at(core, u, v)
        logits = w + point.right.messages + point.left.messages
        if len(dropped):
            u[dropped] = (w + point.right.messages)[dropped]
            v[dropped] = (w + point.left.messages)[dropped]
            point = Point.at(core, u, v)
        return point, logits

    def _line_search(
        self, found: Iterate, fit: Callable[[Floats, Point], Point]
    ) -> tuple[Floats, Point, float]:
        """The next tangent point's marginals and fields, and how far the objective falls to it.

        A step that has raised F + <prices, β> is halved while that helps. The prices are a
        subgradient of the rest of the program, so a fall in this sum is a fall in the whole.
        """
        beta, point = found.beta, found.point
        if self.beta is None:
            return beta, point, np.inf
        prices = self.model.core.log_weights - found.priced.core.log_weights
        before = tangent_plane(self.tangent, self.beta) + prices @ self.beta
        value = found.energy + prices @ beta
        noise = found.error_bound + 1e-13 * (1 + abs(value))
        for _ in range(10):
            middle = (self.beta + beta) / 2
            trial = fit(middle, point)
            lower = tangent_plane(trial, middle) + prices @ middle
            if not (lower < value - noise and misfit(trial, middle) < 10 * MISFIT):
                break
            beta, point, value = middle, trial, lower
        return beta, point, abs(before - value)


def _inside(model: StableModel, fitters: tuple[Fitter, ...], start: Point | Floats | None) -> Point:
    """Fields may be huge, so a side with rank inequalities gets new ones, a little inside."""
    responses = []
    for number, fitter in enumerate(fitters):
        given = (start.left, start.right)[number] if isinstance(start, Point) else start
        if not (isinstance(given, Response) and fitter.side.cardinalities):
            beta = expit(given.logits) if isinstance(given, Response) else given
            given = Response.of(fitter.side, np.zeros(fitter.side.size))
            given = given if beta is None else fitter.fields(beta, given, _INSETS[1])
        responses.append(given)
    return Point(model.core, *responses)


def regauged(point: Point, like: Point, edges: Ints) -> Point:
    """The same marginals, with each node's fields shifted by a constant to be near those of `like`.

    The next program's costs are then the reduced ones, which are small where it matters.
    """

    def shifted(side: Side, own: Response, fields: Floats) -> Response:
        owner, count = side.owner[edges], len(side.ranks)
        weights = expit(-np.abs(own.logits[edges])) + 1e-300
        sums = np.bincount(owner, weights * (fields - own.fields)[edges], count)
        shifts = ~side.optional * sums / (np.bincount(owner, weights, count) + 1e-300)
        change = shifts[side.owner]
        return Response(own.fields + change, own.messages - change, own.log_p + shifts * side.ranks)

    left = shifted(point.core.left, point.left, like.left.fields)
    return Point(point.core, left, shifted(point.core.right, point.right, like.right.fields))
