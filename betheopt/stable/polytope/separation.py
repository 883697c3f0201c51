"""Whether a point lies in L_E, and an inequality that it breaks if not."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from betheopt.foundations.arrays import Floats, Ints, as_floats, refuse
from betheopt.foundations.errors import ModelError
from betheopt.foundations.report import Summary
from betheopt.stable.model.layout import EdgeValues
from betheopt.stable.model.stable_model import StableModel
from betheopt.stable.nodes.side import Side
from betheopt.stable.polytope.ranks import Cut, violated_cut

if TYPE_CHECKING:
    import cvxpy as cp

TOLERANCE = 1e-7


@dataclass(frozen=True, repr=False, eq=False)
class Inequality(Summary):
    """Σ coefficients · β[edges] <= bound, which holds on L_E, and which a point broke by `excess`.

    The coefficients are all 1 in a rank inequality and all -1 in a lower bound. Others arise only
    from unchecked tables that are not matroids.

    Attributes:
        side, node: "left" or "right", and the node there that demands it.
        edges: In the user's names.
        positions: The same edges' places in `model.edges`.

    Example:
        >>> import betheopt as bo
        >>> model = bo.models.permanent([[1, 1], [1, 1]])
        >>> broken = bo.polytope.violated_inequality(model, [[0.75, 0.75], [0.25, 0.25]])
        >>> broken.side, broken.node, broken.constraint(model.variable()).is_dcp()
        ('left', 0, True)
    """

    side: str
    node: Any
    edges: list[Any]
    bound: float
    excess: float
    coefficients: Floats
    positions: Ints

    def constraint(self, beta: "cp.Expression") -> "cp.Constraint":
        """The same inequality on a CVXPY expression shaped as `model.variable()`."""
        return self.coefficients @ beta.flatten(order="C")[self.positions] <= self.bound

    def lines(self) -> Iterator[str]:
        sign = -1 if (self.coefficients < 0).all() else 1
        total = "sum" if (self.coefficients == sign).all() else "weighted sum"
        shown = ", ".join(map(repr, self.edges[:8])) + ", ..." * (len(self.edges) > 8)
        yield (
            f"At {self.side} node {self.node!r}, the {total} over the edges [{shown}] must be at "
            f"{'most' if sign > 0 else 'least'} {sign * self.bound + 0:g}, "
            f"but misses by {self.excess:.3g}."
        )


def contains(model: StableModel, beta: EdgeValues, tol: float = TOLERANCE) -> bool:
    """Whether a point lies in L_E, the convex hull of the valid configurations.

    Args:
        model: A real-stable model.
        beta: A number for each edge, laid out as marginals are.
        tol: The largest excess that is overlooked.

    Returns:
        True if `beta` breaks no inequality by more than `tol`.

    Raises:
        ModelError: If `beta` has the wrong shape or is not finite, or `tol` is negative.

    Example:
        >>> import betheopt as bo
        >>> model = bo.models.permanent([[1, 1], [1, 1]])
        >>> bo.polytope.contains(model, [[0.3, 0.7], [0.7, 0.3]])
        True
        >>> bo.polytope.contains(model, [[0.3, 0.7], [0.3, 0.7]])
        False
    """
    return violated_inequality(model, beta, tol) is None


def violated_inequality(
    model: StableModel, beta: EdgeValues, tol: float = TOLERANCE
) -> Inequality | None:
    """An inequality of L_E that `beta` breaks by more than `tol`, or None if there is none.

    L_E is given by 0 <= β <= 1, by each node's total, by β(S) <= rank(S) for every set S of one
    node's edges, and by the edges that zero weights and `condition` fix. No bases are listed.

    Args:
        model: A real-stable model.
        beta: A number for each edge, laid out as marginals are.
        tol: The largest excess that is overlooked.

    Returns:
        An `Inequality`, whose `constraint` method writes it for CVXPY, or None.

    Raises:
        ModelError: If `beta` has the wrong shape or is not finite, or `tol` is negative.

    Example:
        >>> import betheopt as bo
        >>> model = bo.models.permanent([[1, 1], [1, 1]])
        >>> broken = bo.polytope.violated_inequality(model, [[0.75, 0.75], [0.25, 0.25]])
        >>> broken.edges, broken.bound, broken.excess
        ([(0, 0), (0, 1)], 1.0, 0.5)
    """
    return next(violated_inequalities(model, beta, tol), None)


def violated_inequalities(
    model: StableModel, beta: EdgeValues, tol: float = TOLERANCE
) -> Iterator[Inequality]:
    """The inequalities of L_E that a point breaks, for a round of cutting planes.

    Args:
        model: A real-stable model.
        beta: A number for each edge, laid out as marginals are.
        tol: The largest excess that is overlooked.

    Returns:
        The violated bounds and totals, the worst first, and then one rank inequality for each
        node that breaks one. Each is found when it is reached.

    Raises:
        ModelError: If `beta` has the wrong shape or is not finite, or `tol` is negative.

    Example:
        >>> import betheopt as bo
        >>> model = bo.models.permanent([[1, 1], [1, 1]])
        >>> broken = bo.polytope.violated_inequalities(model, [[0.75, 0.75], [0.25, 0.25]])
        >>> [(inequality.side, inequality.node) for inequality in broken]
        [('left', 0), ('left', 1)]
    """
    require_stable(model)
    model = model.support
    point, sides = model.completed(flat_point(model, beta, "beta")), (model.left, model.right)
    if not 0 <= tol < np.inf:
        raise ModelError(f"tol must be finite and nonnegative, but is {tol!r}")

    def inequality(number: int, node: Any, edges: Ints, signs: Any, bound: Any) -> Inequality:
        name = model.layout.node_names(number, sides[number].numbers[[node]])[0]
        coefficients, is_shown = np.full(len(edges), signs, dtype=float), edges < model.layout.shown
        bound = bound - coefficients[~is_shown].clip(max=0).sum()  # Spare places do what they can.
        coefficients, edges = coefficients[is_shown], edges[is_shown]
        excess, keys = float(coefficients @ point[edges] - bound), model.layout.keys(edges)
        return Inequality(
            ("left", "right")[number], name, keys, float(bound), excess, coefficients, edges
        )

    for sign, bounds in (1, 1.0 - model.forbidden), (-1, 0.0 - model.forced):
        for edge in _worst_first(sign * point - bounds, tol):
            yield inequality(0, model.left.owner[edge], np.array([edge]), sign, bounds[edge])
    for number, side in enumerate(sides):
        totals = side.incidence() @ point
        for sign, bounds in (1, side.ranks), (-1, -side.ranks * ~side.optional):
            for node in _worst_first(sign * totals - bounds, tol):
                edges = side.edges[side.starts[node] : side.starts[node + 1]]
                yield inequality(number, node, edges, sign, bounds[node])
    for number, side in enumerate(sides):
        for node, edges, cut in rank_cuts(side, point, tol):
            yield inequality(number, node, edges, *cut)


def rank_cuts(side: Side, point: Floats, tol: float) -> Iterator[tuple[int, Ints, Cut]]:
    """For each node that has one, a violated inequality on some of its edges."""
    for node, single in side.singles():
        if not single.diagram_arcs:
            yield node, single.edges[:0], Cut(np.zeros(0), -1.0)  # Nothing satisfies 0 <= -1.
        elif len(single.edges) and (cut := violated_cut(single, point[single.edges], tol)):
            used = cut.coefficients != 0
            yield node, single.edges[used], Cut(cut.coefficients[used], cut.bound)


def flat_point(model: StableModel, values: Any, name: str) -> Floats:
    """One finite number for each edge, from any form that marginals may take."""
    require_stable(model)
    point = as_floats(model.layout.unwrap(values, name), name)
    refuse(~(np.abs(point) <= 1e100), name, "must be finite, and at most 1e100 in size", point)
    return point.ravel()


def require_stable(model: Any) -> None:
    """Refuse anything but a real-stable model."""
    if not isinstance(model, StableModel):
        raise ModelError(f"the polytope toolbox takes a StableModel, not a {type(model).__name__}")


def _worst_first(excesses: Floats, tol: float) -> Ints:
    violated = np.flatnonzero(excesses > tol)
    return violated[np.argsort(-excesses[violated], kind="stable")]
