"""The real-stable model."""

from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

import numpy as np

from betheopt.foundations.arrays import Floats, Mask, as_floats, frozen, refuse
from betheopt.foundations.errors import ModelError
from betheopt.foundations.kinds import Kind
from betheopt.foundations.report import Summary, counted
from betheopt.stable.model.layout import EdgeValues, Layout, NodeValues, edge_weights, empty_weights
from betheopt.stable.model.padding import Recentred, recentred
from betheopt.stable.model.pruning import lost_share, pruned, residual_of
from betheopt.stable.model.witness import Witness
from betheopt.stable.nodes.protocol import Node
from betheopt.stable.nodes.side import Side
from betheopt.stable.nodes.stability import Stability, weakest
from betheopt.stable.presolve.core import StableCore
from betheopt.stable.presolve.intersection import Matroids, Obstruction
from betheopt.stable.presolve.negligible import Residual
from betheopt.stable.presolve.reduction import Reduction, presolve

if TYPE_CHECKING:
    import cvxpy as cp
    import sympy


class StableModel(Summary):
    """Z = Σ_x ∏_left f(x) ∏_right f(x) ∏_e weights[e]^x[e], over 0/1 values x on the edges.

    A model is immutable. The recipes of `bo.models` build the common ones.

    Args:
        left: A list of nodes that partition the edges 0, ..., E - 1.
        right: Another such list.
        weights: One for each edge, 1 by default. A weight of 0 forbids its edge.
        log_weights: Their logarithms, in place of `weights`.

    Attributes:
        log_weights: A flat array in the order of `edges`.
        weights: The same as they were given, for exact counts; None if only logs are known.

    Raises:
        ModelError: If a side does not partition the edges, the sides' ranks have different
            totals, or a weight is negative or not finite.

    Example:
        >>> import betheopt as bo
        >>> rows = [bo.Cardinality([0, 1], 1), bo.Cardinality([2, 3], 1)]
        >>> columns = [bo.Cardinality([0, 2], 1), bo.Cardinality([1, 3], 1)]
        >>> bo.exact(bo.StableModel(rows, columns, weights=[1, 2, 3, 4])).count
        10
    """

    kind: ClassVar[Literal[Kind.STABLE]] = Kind.STABLE

    def __init__(
        self,
        left: Iterable[Node],
        right: Iterable[Node],
        weights: "EdgeValues | None" = None,
        *,
        log_weights: "EdgeValues | None" = None,
    ) -> None:
        sides = _checked_side(left, "left"), _checked_side(right, "right")
        if sides[0].size != sides[1].size:
            raise ModelError(
                f"the left nodes have {sides[0].size} edges, but the right have {sides[1].size}"
            )
        totals = [side.ranks.sum() for side in sides]
        if totals[0] != totals[1] and not any(side.optional.any() for side in sides):
            raise ModelError(
                f"the left nodes' ranks total {totals[0]}, but the right nodes' total {totals[1]}"
            )
        self._build(*sides, Layout(sides[0].size), weights, log_weights)

    @classmethod
    def assemble(
        cls,
        left: Side,
        right: Side,
        layout: Layout,
        weights: "EdgeValues | None" = None,
        log_weights: "EdgeValues | None" = None,
    ) -> Self:
        """For recipes: a model from sides that are known to partition the layout's edges."""
        model = cls.__new__(cls)
        model._build(left, right, layout, weights, log_weights)
        return model

    @classmethod
    def from_polynomials(
        cls, left: Iterable["sympy.Expr"], right: Iterable["sympy.Expr"], check: bool = True
    ) -> Self:
        """A model from SymPy polynomials, one for each node. Its edges are their symbols.

        Args:
            left: Multi-affine polynomials with positive coefficients, each homogeneous or of the
                form c + a·x + b·y + .... Every symbol is in exactly one.
            right: Another such list, in the same symbols.
            check: Whether to refuse a polynomial that is not stable.

        Raises:
            ModelError: If a polynomial is of another form, or not stable.

        Example:
            >>> import betheopt as bo, sympy
            >>> x, y = sympy.symbols("x y")
            >>> bo.exact(bo.StableModel.from_polynomials([x + 2 * y], [3 * x + y])).count
            5
        """
        from betheopt.stable.model.polynomials import sides_of

        return cls.assemble(*sides_of(left, right, check))

    def polynomials(self) -> "tuple[list[sympy.Expr], list[sympy.Expr]]":
        """The left and the right nodes' SymPy polynomials: the inverse of `from_polynomials`.

        The left ones hold the edges' weights. Whole and rational numbers stay exact. Edges that no
        configuration takes are left out, and so are nodes with no other edge.

        Returns:
            Two lists, in the symbols x_i_j of a matrix's cells or x_k of `edges[k]`, and z_k of any
            hidden edges. A model that was built from polynomials keeps its symbols.

        Raises:
            ModelError: If the model is infeasible.
            TooLargeError: If a node has too many bases to list.

        Example:
            >>> import betheopt as bo
            >>> bo.models.permanent([[1, 2], [3, 4]]).polynomials()
            ([x_0_0 + 2*x_0_1, 3*x_1_0 + 4*x_1_1], [x_0_0 + x_1_0, x_0_1 + x_1_1])
        """
        from betheopt.stable.model.polynomials import polynomials_of

        return polynomials_of(self.countable)

    def _build(
        self, left: Side, right: Side, layout: Layout, weights: Any, log_weights: Any
    ) -> None:
        self.left, self.right, self.layout = left, right, layout
        # Kernels get the writable array, since numba would compile again for a read-only one.
        self.all_weights, self.all_log_weights = edge_weights(layout, weights, log_weights)
        self.forced = self.excluded = np.zeros(layout.size, dtype=bool)

    def replaced(self, **fields: Any) -> Self:
        """A model with some other fields, and none of what was worked out from this one's."""
        kind = type(self)
        model = kind.__new__(kind)
        for name, value in vars(self).items():
            if not isinstance(getattr(kind, name, None), cached_property):
                fields.setdefault(name, value)
        vars(model).update(fields)
        return model

    @property
    def log_weights(self) -> Floats:
        """Each edge's log-weight, in the order of `edges`."""
        return frozen(self.all_log_weights[: self.layout.shown])

    @property
    def weights(self) -> Any:
        """The weights as they were given, in the order of `edges`; None if only logs were."""
        return None if self.all_weights is None else frozen(self.all_weights[: self.layout.shown])

    @cached_property
    def presolved(self) -> Reduction | Obstruction:
        """The reduced structure, or the reason why no configuration is valid."""
        return presolve(self.matroids)

    @cached_property
    def forbidden(self) -> Mask:
        """The edges that have weight 0, or are conditioned on 0."""
        return self.excluded | (self.all_log_weights == -np.inf)

    @property
    def matroids(self) -> Matroids:
        """The structure that decides which configurations are valid."""
        return Matroids(self.left, self.right, self.forced, self.forbidden)

    @property
    def edges(self) -> list[Any]:
        """The names of the edges, in order: numbers, cells (row, column), or a graph's edges."""
        return self.layout.keys(np.arange(self.layout.shown))

    @property
    def stability(self) -> Stability:
        """Whether every node's polynomial is known to be real stable."""
        return weakest((self.left.stability, self.right.stability))

    @property
    def witness(self) -> Witness | None:
        """Why Z = 0; None if some configuration is valid."""
        if isinstance(self.presolved, Reduction):
            return None
        return Witness.of(self.presolved, (self.left, self.right), self.layout)

    @property
    def reduction(self) -> Reduction:
        """The presolved structure. Raises `ModelError` if the model is infeasible."""
        if not isinstance(self.presolved, Reduction):
            raise ModelError(str(self.witness), self.witness)
        return self.presolved

    @property
    def core(self) -> StableCore:
        """The free edges with their weights. Raises `ModelError` if the model is infeasible."""
        return StableCore.of(self.reduction, self.all_log_weights)

    @property
    def countable(self) -> Self:
        """The same sum, in the form that keeps the numbers as they were given."""
        return self

    @cached_property
    def support(self) -> Self:
        """A model with the same valid configurations, and no hidden edges but spare places."""
        return self

    def completed(self, point: Floats, evenly: bool = False) -> Floats:
        """A point over the shown edges, with the values that it leaves to any spare places.

        A line's places fill one after another, which keeps a vertex a vertex, or else `evenly`,
        which gives the most entropy.
        """
        return point

    @property
    def has_matroids(self) -> bool:
        """Only an unchecked table can fail to be a matroid."""
        return all(batch.is_matroid for batch in self.left.batches + self.right.batches)

    def node_count(self, number: int) -> int:
        """How many nodes the user sees on the left (0) or right (1) side. They come first."""
        return len((self.support.left, self.support.right)[number].ranks)

    @cached_property
    def recentred(self) -> Recentred | None:
        """The model with each node's constant taken out, if some log-weight is huge."""
        return recentred(self)

    @cached_property
    def residual(self) -> Residual | None:
        """What it costs to depart from a heaviest configuration, if many edges cost much."""
        return residual_of(self)

    @cached_property
    def simplified(self) -> Recentred | None:
        """The model without its negligible edges, and then recentred, if either is needed."""
        if (thin := pruned(self)) is None:
            return self.recentred
        return (thin.recentred or Recentred(thin, 0.0, np.zeros(0)))._replace(lost=lost_share(self))

    def with_weights(
        self,
        weights: "EdgeValues | None" = None,
        *,
        log_weights: "EdgeValues | None" = None,
        unmatched_rows: "NodeValues | None" = None,
        unmatched_cols: "NodeValues | None" = None,
        log_unmatched_rows: "NodeValues | None" = None,
        log_unmatched_cols: "NodeValues | None" = None,
    ) -> Self:
        """The same structure with new weights. Presolve is reused if the zeros stay in place.

        What is not given stays as it is, but a call with no argument sets every edge's weight to 1.

        Args:
            weights: Laid out as marginals are, or flat in the order of `edges`.
            log_weights: In place of `weights`.
            unmatched_rows: In a matching, the weight of a row (left node) that takes no edge:
                one number, or one for each row.
            unmatched_cols: The same for the columns.
            log_unmatched_rows: In place of `unmatched_rows`.
            log_unmatched_cols: In place of `unmatched_cols`.

        Raises:
            ModelError: If a weight is negative or not finite, or a shape is wrong.

        Example:
            >>> import betheopt as bo
            >>> model = bo.models.matching([[1, 1]])
            >>> bo.exact(model.with_weights([[2, 3]], unmatched_rows=10)).count
            15
        """
        sides = [self.left, self.right]
        misses = (unmatched_rows, log_unmatched_rows), (unmatched_cols, log_unmatched_cols)
        for number, (empty, logs) in enumerate(misses):
            if empty is not None or logs is not None:
                if self.layout.hidden or not sides[number].is_rank_one:
                    raise ModelError("only a matching's nodes, of one edge each, can be unmatched")
                pair = empty_weights(self.layout, number, len(sides[number].ranks), empty, logs)
                sides[number] = sides[number].with_empty(*pair)
        is_same, fields = sides == [self.left, self.right], dict[str, Any]()
        if is_same or weights is not None or log_weights is not None:
            given, logs = edge_weights(self.layout, weights, log_weights)
            fields |= {"all_weights": given, "all_log_weights": logs}
            if is_same and np.array_equal(self.excluded | (logs == -np.inf), self.forbidden):
                fields["presolved"] = self.presolved
        return self.replaced(left=sides[0], right=sides[1], **fields)

    def condition(self, values: Mapping[Any, int]) -> Self:
        """The model whose sum runs only over configurations with `{edge: 0 or 1}`.

        It keeps all the edges and their weights, so its Z over this model's is a probability.

        Raises:
            ModelError: If an edge does not exist, or a value is neither 0 nor 1.

        Example:
            >>> import betheopt as bo
            >>> bo.exact(bo.models.permanent([[1, 2], [3, 4]]).condition({(0, 1): 1})).count
            6
        """
        if not hasattr(values, "items"):
            raise ModelError("condition takes a mapping {edge: 0 or 1}")
        forced, excluded = self.forced.copy(), self.excluded.copy()
        for key, value in values.items():
            if value not in (0, 1):
                raise ModelError(f"edge {key!r} can be fixed at 0 or 1, not at {value!r}")
            (forced if value else excluded)[self.layout.number(key)] = True
        return self.replaced(forced=forced, excluded=excluded)

    def chosen(self, configuration: EdgeValues, name: str) -> Mask:
        """The edges that a 0/1 configuration takes. Raises `ModelError` if it is not valid."""
        model = self.support
        values = as_floats(model.layout.unwrap(configuration, name), name)
        refuse((values != 0) & (values != 1), name, "must be 0 or 1", values)
        chosen = model.completed(values.ravel()) == 1
        complaint = f"{name} is not a configuration of the model"
        ruled_out = np.where(chosen, model.forbidden, model.forced)
        for key in model.layout.keys(np.flatnonzero(ruled_out)):
            raise ModelError(f"{complaint}: its value at {key!r} is ruled out")
        for number, side in enumerate((model.left, model.right)):
            broken = side.numbers[side.log_values(chosen) == -np.inf]
            for node in model.layout.node_names(number, broken):
                kind = model.layout.node_kinds[number]
                raise ModelError(f"{complaint}: it breaks the constraint of {kind} {node!r}")
        return chosen[: model.layout.shown]

    def unmatched(self, number: int, marginals: Floats) -> Any:
        """The chance that each node of the left (0) or right (1) side takes no edge."""
        side = (self.support.left, self.support.right)[number]
        taken = np.bincount(side.owner, marginals, len(side.ranks))
        chances = np.where(side.optional, np.maximum(1 - taken, 0), side.ranks == 0)
        return self.support.layout.wrap_nodes(number, chances[np.argsort(side.numbers)])

    def log_value(self, chosen: Mask) -> float:
        """The logarithm of the product of the nodes' values, at a valid configuration."""
        return float(self.left.log_values(chosen).sum() + self.right.log_values(chosen).sum())

    def variable(self, name: str = "beta") -> "cp.Variable":
        """A CVXPY variable for the marginals: a matrix if they are dense, else a vector.

        Example:
            >>> import betheopt as bo
            >>> bo.models.permanent([[1, 2], [3, 4]]).variable().shape
            (2, 2)
        """
        import cvxpy as cp

        return cp.Variable(self.layout.shape, name=name)

    def lines(self) -> Iterator[str]:
        left, right = self.layout.node_kinds
        state, shown = self.support.presolved, self.layout.shown
        rest = "infeasible"
        if isinstance(state, Reduction):
            rest = f"{np.count_nonzero(state.free < shown):,} free"
        sizes = counted(self.node_count(0), left), counted(self.node_count(1), right)
        yield f"Real-stable model: {sizes[0]}, {sizes[1]}, {counted(shown, 'edge')} ({rest})"


def _checked_side(nodes: Iterable[Node], name: str) -> Side:
    listed = [nodes] if isinstance(nodes, Node) else list(nodes)
    for number, node in enumerate(listed):
        if not isinstance(node, Node):
            raise ModelError(f"{name}[{number}] is a {type(node).__name__}, not a node")
    side = Side(listed)
    edges, uses = np.unique(side.edges, return_counts=True)
    if (uses > 1).any():
        raise ModelError(f"edge {edges[uses > 1][0]} appears more than once on the {name}")
    if (gaps := edges != np.arange(len(edges))).any():
        raise ModelError(f"edge {np.argmax(gaps)} belongs to no node on the {name}")
    return side
