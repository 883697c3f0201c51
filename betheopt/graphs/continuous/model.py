"""Continuous models: Z = ∫ Π_a f_a(x_a) dx over a box."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import numpy as np
from numpy.typing import ArrayLike

from betheopt.foundations.arrays import Floats, Ints, as_floats, frozen, refuse
from betheopt.foundations.errors import ModelError
from betheopt.foundations.kinds import Kind
from betheopt.graphs.continuous.grids.cells import check_cells, on_cells
from betheopt.graphs.continuous.grids.refinement import survey
from betheopt.graphs.continuous.potentials import MAX_ARITY, Integrand, Potentials
from betheopt.graphs.model.factor_graph import FactorGraph
from betheopt.graphs.model.scopes import check_scopes, entries

if TYPE_CHECKING:
    from betheopt.graphs.continuous.modelling import GridBeliefs


@dataclass(frozen=True, init=False, repr=False, eq=False)
class ContinuousModel(Integrand):
    """A density proportional to exp Σ_a θ_a(x_a) on a box, whose integral is Z.

    Args:
        boxes: A pair (low, high) for each variable. Either may be infinite.
        factors: Pairs (scope, θ), with one to three variables in a scope. The log-potential θ
            takes an array for each, works elementwise, and may return -inf. A group is
            (scopes, θ, *parameters): each parameter has a value for each scope, and is passed
            after the variables.

    Raises:
        ModelError: If a box is empty or a factor is malformed. A log-potential that is not
            elementwise, or NaN or +inf on a region, is refused by the first verb that meets it.

    Example:
        >>> import numpy as np
        >>> import betheopt as bo
        >>> start = [0], lambda x: -x
        >>> step = [0, 1], lambda x, y: -((y - x) ** 2) / 2
        >>> model = bo.ContinuousModel([(0, np.inf), (-np.inf, np.inf)], [start, step])
        >>> result = bo.exact(model)
        >>> round(result.log_z, 4), result.means.round(3)  # Z = √(2π)
        (0.9189, array([1., 1.]))
    """

    kind: ClassVar[Literal[Kind.CONTINUOUS]] = Kind.CONTINUOUS

    def __init__(self, boxes: ArrayLike, factors: Iterable[Sequence[Any]] = ()) -> None:
        limits = as_floats(boxes, "boxes")
        if limits.ndim != 2 or limits.shape[1] != 2 or not len(limits):
            raise ModelError("boxes must list a pair (low, high) for each variable")
        refuse(~(limits[:, 0] < limits[:, 1]), "boxes", "must have low < high")
        groups = tuple(_potentials(len(limits), *entry) for entry in entries(factors))
        vars(self).update(boxes=frozen(limits), groups=groups)

    def __repr__(self) -> str:
        factors = sum(len(group.scopes) for group in self.groups)
        domain = "a finite" if np.isfinite(self.boxes).all() else "an infinite"
        return (
            f"ContinuousModel({len(self.boxes):,} variables on {domain} box, {factors:,} factors)"
        )

    @property
    def scopes(self) -> list[tuple[int, ...]]:
        """The variables of every factor."""
        return [tuple(scope) for group in self.groups for scope in group.scopes.tolist()]

    def with_groups(self, groups: Iterable[Potentials], copies: int = 1) -> "ContinuousModel":
        """A model of these factors, on `copies` of this one's variables."""
        factors = [(scopes, function, *parameters) for scopes, function, parameters in groups]
        return ContinuousModel(np.tile(self.boxes, (copies, 1)), factors)

    def log_weight(self, point: ArrayLike) -> float:
        """The logarithm of the density before it is normalised, which is -inf outside the box.

        Args:
            point: A value for each variable.

        Example:
            >>> import betheopt as bo
            >>> bo.ContinuousModel([(0, 4)] * 2, [([0, 1], lambda x, y: x * y)]).log_weight([2, 3])
            6.0
        """
        x = as_floats(point, "point")
        if x.shape != (len(self.boxes),):
            raise ModelError(f"a point has {len(self.boxes)} values, one for each variable")
        refuse(~np.isfinite(x), "point", "must be finite", x)
        inside = (np.clip(x, *self.boxes.T) == x).all()
        return float(self.log_density(x[None])[0]) if inside else -np.inf

    def variable(self, cells: int | None = None, window: ArrayLike | None = None) -> "GridBeliefs":
        """CVXPY variables for the beliefs on a fixed grid, with `means` and moments as expressions.

        The grid covers a finite box whole. On an infinite one it stops where the unconstrained
        beliefs vanish, so give a `window` to a problem that moves them far.
        `bo.solve(model, constraints=...)` moves and refines its grid by itself.

        Args:
            cells: The number of nodes for each variable. None takes enough for an error of 1e-3
                in the unconstrained log Z_B, while the tables stay under 65,536 entries.
            window: A pair (low, high), or one for each variable, that takes the place of the box.

        Raises:
            TooLargeError: If the tables would be too large for a cone program.

        Example:
            >>> import betheopt as bo
            >>> bo.ContinuousModel([(0, 1)] * 3).variable(cells=20).means.shape
            (3,)
        """
        from betheopt.graphs.continuous.modelling import new_beliefs  # CVXPY is slow to import.

        return new_beliefs(self, cells, window)

    def cell_edges(self, cells: int) -> Floats:
        """The ends of each variable's equal cells. An infinite box is cut where beliefs vanish.

        Args:
            cells: How many cells each variable gets.

        Returns:
            An array with a row of `cells` + 1 rising numbers for each variable.

        Example:
            >>> import betheopt as bo
            >>> bo.ContinuousModel([(0, 1)]).cell_edges(2)
            array([[0. , 0.5, 1. ]])
        """
        check_cells(cells)
        low, high = self.boxes.T
        if not np.isfinite(self.boxes).all():
            windows = survey(self).placement.windows
            low = np.where(np.isfinite(low), low, windows.low)
            high = np.where(np.isfinite(high), high, windows.high)
        return np.linspace(low, high, cells + 1, axis=1)

    def discretise(self, cells: int, rule: str = "average") -> FactorGraph:
        """The factor graph whose states are the cells of `cell_edges`, log-widths included.

        Args:
            cells: How many equal cells each variable gets.
            rule: What a table holds for a cell: the "average" of the log-potential, its
                "infimum" over sample points that include the corners, or its "midpoint" value.
                The first two approach Z and Z_B from below.

        Raises:
            TooLargeError: If the tables would have over 2^26 entries.

        Example:
            >>> import betheopt as bo
            >>> model = bo.ContinuousModel([(0, 1)], [([0], lambda x: x)])
            >>> round(bo.exact(model.discretise(1)).log_z, 6)  # log(e - 1) is 0.541
            0.5
        """
        return on_cells(self, self.cell_edges(cells), rule)


def _potentials(
    variables: int, number: int, scope: Ints, function: Any, extra: list[Any]
) -> Potentials:
    scopes = check_scopes(np.atleast_2d(scope), variables, number)
    if not 1 <= scopes.shape[1] <= MAX_ARITY:
        raise ModelError(f"factor {number} has {scopes.shape[1]} variables, not 1 to {MAX_ARITY}")
    if not callable(function):
        raise ModelError(f"factor {number} needs a function, not a {type(function).__name__}")
    parameters = [as_floats(values, f"a parameter of factor {number}") for values in extra]
    if any(values.shape not in ((), (len(scopes),)) for values in parameters):
        raise ModelError(
            f"each parameter of factor {number} must have {len(scopes)} values, or one"
        )
    stretched = tuple(np.broadcast_to(values, len(scopes)) for values in parameters)
    return Potentials(frozen(scopes), function, stretched)
