"""The beliefs of a continuous model as CVXPY expressions: masses at the nodes of a grid."""

from collections.abc import Callable, Sequence

import cvxpy as cp
import numpy as np
from numpy.typing import ArrayLike

from betheopt.foundations.arrays import Floats, as_count, as_floats
from betheopt.foundations.errors import ModelError
from betheopt.graphs.continuous.grids.accuracy import ACCURACY, Level
from betheopt.graphs.continuous.grids.cells import check_cells
from betheopt.graphs.continuous.grids.refinement import (
    POINTS,
    affordable,
    by_sum_product,
    on_grid,
    refine,
)
from betheopt.graphs.continuous.grids.windows import Placement, Windows, merged
from betheopt.graphs.continuous.potentials import Integrand, Potentials
from betheopt.graphs.model.beliefs import Beliefs
from betheopt.graphs.programs import energy

_ENTRIES = 2**16  # past which the default grid stops growing
_LEAST_POINTS = 40


class GridBeliefs(Beliefs):
    """The beliefs of a continuous model on a grid, as `model.variable()` returns them.

    `b[i]` holds the masses at the nodes `b.grid[i]`, and `b.factor(a)` those of a factor. Every
    expectation is linear in them, so it may enter any constraint or objective.

    Attributes:
        grid: The nodes, with a row for each variable.
        widths: Their quadrature weights.

    Example:
        >>> import betheopt as bo, cvxpy as cp
        >>> model = bo.ContinuousModel([(-10, 10)])  # The greatest entropy is a Gaussian's.
        >>> b = model.variable(cells=60)
        >>> problem = cp.Problem(cp.Minimize(bo.free_energy(model, b)), [b.moment(2) == 1])
        >>> round(float(-problem.solve()), 3)
        1.419
    """

    def __init__(self, beliefs: Beliefs, placement: Placement, source: Integrand) -> None:
        super().__init__(beliefs.model, beliefs.states, beliefs.entries)
        self.placement, self.source = placement, source
        self.grid, self.widths = placement.windows.rule(int(self.model.cardinalities[0]))

    def __repr__(self) -> str:
        return f"Beliefs of {self.source!r}, on {self.grid.shape[1]} points for each variable"

    @property
    def densities(self) -> cp.Expression:
        """The density at each node, with a row for each variable."""
        return self.marginals / self.widths

    @property
    def means(self) -> cp.Expression:
        """E[x_i] for each variable."""
        return self._weighted(self.grid)

    def moment(self, order: int) -> cp.Expression:
        """E[x_i^order] for each variable. The variance, `moment(2) - means**2`, is concave."""
        return self._weighted(self.grid ** as_count(order, "order"))

    def expectation(
        self, function: Callable[..., ArrayLike], scope: Sequence[int] | None = None
    ) -> cp.Expression:
        """The expectation of a smooth elementwise function.

        Args:
            function: A function of one variable, or of those in `scope`.
            scope: The variables of one of the model's factors, in its order. None gives a vector,
                with the expectation of the function of each variable.

        Raises:
            ModelError: If no factor has that scope, or the function is not finite on the grid.
        """
        belief = None if scope is None else self.factor(scope)
        scopes = np.arange(len(self))[:, None] if scope is None else np.array([scope])
        values = Potentials(scopes, function, ()).on_product(self.grid[scopes.T])
        if values.min() == -np.inf:
            raise ModelError("the function must be finite at every node of the grid")
        return self._weighted(values) if belief is None else cp.sum(cp.multiply(values[0], belief))

    def probability(self, low: ArrayLike = -np.inf, high: ArrayLike = np.inf) -> cp.Expression:
        """P(low <= x_i <= high) for each variable. A cell that an end cuts counts in proportion."""
        edges = self.placement.windows.cells(self.grid.shape[1])
        try:
            low, high = (
                np.broadcast_to(as_floats(end, "an end"), len(self)) for end in (low, high)
            )
        except ValueError as error:
            raise ModelError("each end must be one number, or one for each variable") from error
        if not (low <= high).all():
            raise ModelError("low must be at most high")
        return self._weighted(np.diff(np.clip(edges, low[:, None], high[:, None])) / np.diff(edges))

    def _weighted(self, values: Floats) -> cp.Expression:
        return cp.sum(cp.multiply(values, self.marginals), axis=1)


def new_beliefs(model: Integrand, cells: int | None, window: ArrayLike | None) -> GridBeliefs:
    """Fresh variables on a grid that fits the beliefs, and covers a finite box or `window`."""
    ladder = max(affordable(model, _ENTRIES), list(POINTS[:3]), key=len)
    if cells is not None:
        check_cells(cells)
    if window is not None:
        model = Integrand(model.within(window), model.groups)
    level = refine(model, by_sum_product, ladder, ACCURACY, _needs_no_correction)
    placement, points = _covering(level, model.boxes, cells or ladder[-1])
    return GridBeliefs(on_grid(model, placement, cells or points).variable(), placement, model)


def _needs_no_correction(level: Level) -> bool:
    return level.error + abs(level.correction) <= ACCURACY


def _covering(level: Level, boxes: Floats, most: int) -> tuple[Placement, int]:
    """A placement on the whole of each finite box, and how many points keep the level's spacing.

    Constraints may move the mass anywhere, so the nodes are even if `most` of them allow it.
    """
    fitted, finite = level.placement, np.isfinite(boxes)
    uneven = fitted.reaching(np.where(finite, boxes, fitted.windows.ends))
    low, high = uneven.windows.ends.T
    even = Windows(low, high, ((low + high) / 2)[:, None], (high - low)[:, None])
    places = np.column_stack([fitted.typical[:, 0], fitted.modes])
    for placement in (
        uneven._replace(windows=merged(finite[:, 0] & finite[:, 1], even, uneven.windows)),
        uneven,
    ):
        new, old = (
            each.windows.stretch(places) * each.windows.spans for each in (placement, fitted)
        )
        if (points := round(level.points * np.nanmax(new / old))) <= most:
            break
    return placement, min(max(points, _LEAST_POINTS), most)


def free_energy(model: Integrand, beliefs: GridBeliefs, entropy: str = "bethe") -> cp.Expression:
    """The free energy of the model's tables on the grid of `beliefs`."""
    if not (isinstance(beliefs, GridBeliefs) and len(beliefs) == len(model.boxes)):
        raise ModelError("the free energy of a continuous model takes b = model.variable()")
    graph, placement, points = beliefs.model, beliefs.placement, beliefs.grid.shape[1]
    if model.groups is not beliefs.source.groups:
        ends = placement.windows.ends
        if (np.clip(ends, model.boxes[:, :1], model.boxes[:, 1:]) != ends).any():
            raise ModelError("the grid of these beliefs does not lie in this model's box")
        graph = on_grid(model, placement, points)
    return energy.free_energy(graph, beliefs, entropy)
