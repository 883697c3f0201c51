"""Presolve: feasibility, fixed edges and independent parts.

In the exchange graph of one common base B, an edge on no cycle is fixed. The strongly connected
components are independent, so Z = g(B) ∏_K (Z_K / g(B)), where Z_K holds the other parts at B.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.sparse as sp

from betheopt.foundations.arrays import Floats, Ints, Mask, owners
from betheopt.stable.nodes.cardinality import Cardinalities
from betheopt.stable.nodes.listing import Listing
from betheopt.stable.nodes.protocol import Node
from betheopt.stable.nodes.side import Side
from betheopt.stable.nodes.stability import exchange_failure
from betheopt.stable.nodes.table import Tables
from betheopt.stable.presolve.flows import connected_parts, flow_minors
from betheopt.stable.presolve.intersection import Matroids, Obstruction, common_base


@dataclass(frozen=True, eq=False)
class Reduction:
    """What is left of a structure after presolve. It holds for any positive weights.

    Attributes:
        left, right: Connected nodes on the free edges, which are renumbered from 0.
        free: The model's number for each free edge.
        base: A valid configuration of the model. If some table is not a matroid, only its
            entries at the fixed edges have a meaning.
        log_constant: log Z, less the free edges' log Z and the fixed edges' log-weights.
    """

    left: Side
    right: Side
    free: Ints
    base: Mask
    log_constant: float

    @cached_property
    def parts(self) -> Ints:
        """For each free edge, the number of its independent part."""
        if self.is_dense:
            return np.zeros(len(self.free), np.int64)
        return connected_parts(self.left.owner, self.right.owner)

    @cached_property
    def is_dense(self) -> bool:
        """Whether the free edges are all the cells of a matrix, row by row."""
        shape = len(self.left.ranks), len(self.right.ranks)
        if shape[0] * shape[1] != len(self.free) or not self.left.is_in_order:
            return False
        in_columns = (self.right.owner.reshape(shape) == np.arange(shape[1])).all()
        return bool(in_columns and (np.diff(self.left.starts) == shape[1]).all())

    @cached_property
    def fixed_ones(self) -> Ints:
        """The edges that every configuration takes."""
        return np.flatnonzero(self.extend(np.zeros(len(self.free), bool), False, True))

    def restrict(self, values: Floats) -> Floats:
        """The free edges' entries of a vector over all the edges."""
        return values if len(self.free) == len(self.base) else values[self.free]

    def extend(self, values: Floats, zero: float = 0.0, one: float = 1.0) -> Floats:
        """A vector over all the edges, with `zero` or `one` at the fixed edges."""
        if len(self.free) == len(self.base):
            return values
        extended = np.where(self.base, one, zero)
        extended[self.free] = values
        return extended


def presolve(matroids: Matroids, guess: Mask | None = None) -> Reduction | Obstruction:
    """Reduce a structure, or show that it has no valid configuration. `guess` may be one."""
    sides = matroids.left, matroids.right
    if not all(batch.is_matroid for side in sides for batch in side.batches):
        support = _supported_tables(matroids)
        if isinstance(support, Obstruction):
            return support
        tables, is_free, ones, log_constant = support
        left, right = (_renumbered(nodes, is_free) for nodes in tables)
        return Reduction(left, right, np.flatnonzero(is_free), ones, log_constant)
    base = common_base(matroids, guess)
    if isinstance(base, Obstruction):
        return base
    left, right = sides
    if left.flat and right.flat:
        pinned = matroids.forced | matroids.forbidden
        free, *minors, logs = flow_minors(
            left.flat, right.flat, left.owner, right.owner, base, pinned
        )
        reduced = Side([Cardinalities(*minors[0])]), Side([Cardinalities(*minors[1])])
        for side, minor in zip(sides, reduced, strict=True) if len(free) == len(base) else ():
            if len(side.ranks) == len(minor.ranks):
                minor.owner, minor.is_in_order = side.owner, side.is_in_order
        return Reduction(*reduced, free, base, logs)
    parts, outside = matroids.parts(base)
    is_free = parts >= 0
    left, right = (_renumbered(side.minors(base, parts, outside), is_free) for side in sides)
    log_constant = sum(side.log_values(base).sum() for side in sides)
    log_constant -= sum(side.log_values(base[is_free]).sum() for side in (left, right))
    return Reduction(left, right, np.flatnonzero(is_free), base, float(log_constant))


def _renumbered(nodes: list[Node], is_free: Mask) -> Side:
    if is_free.all():
        return Side(nodes)
    numbers = np.cumsum(is_free) - 1
    return Side(node.renumbered(numbers) for node in nodes)


def _supported_tables(
    matroids: Matroids,
) -> tuple[list[list[Node]], Mask, Mask, float] | Obstruction:
    """For tables that are no matroids, the bases that have a positive belief in the local polytope.

    A linear program finds them. Also the free edges, the edges fixed at 1, and the log-value
    of the nodes that are settled.
    """
    from betheopt.conic.linear import minimise_linear  # slow to import, and rarely needed

    size = matroids.left.size
    tables = [
        Listing.join([batch.tabulate() for batch in side.batches])[0]
        for side in (matroids.left, matroids.right)
    ]
    left, right = (table.bases[:, np.argsort(table.edges)].T for table in tables)
    masses = sp.block_diag([table.diagram().ends()[0].T for table in tables])
    forced, forbidden = left[matroids.forced], left[matroids.forbidden]
    # Beliefs may share any total mass, so all that can be positive can reach 1 at once.
    system = sp.block_array(
        [
            [sp.hstack([left, -right]), None],
            [masses, -np.ones((masses.shape[0], 1))],
            [sp.hstack([forced, 0 * right[matroids.forced]]), -np.ones((forced.shape[0], 1))],
            [sp.hstack([forbidden, 0 * right[matroids.forbidden]]), None],
        ],
        format="csr",
    )
    count = masses.shape[1]
    solution = minimise_linear(
        np.repeat([-1.0, 0.0], [count, count + 1]),
        (sp.hstack([system[:, :count], system]), 0, 0),
        np.repeat([1, np.inf], [count, count + 1]),
    )
    assert solution is not None  # All zeros are feasible.
    supported = solution[:count] > 0.5
    if not supported.any():
        everyone = [np.arange(len(table.ranks)) for table in tables]
        return Obstruction(0, everyone[0], everyone[1], np.arange(size))
    kept = np.split(supported, [left.shape[1]])
    takers = left @ kept[0]
    choices = np.bincount(tables[0].row_owner, kept[0])[
        owners(tables[0].starts)[np.argsort(tables[0].edges)]
    ]
    ones, is_free = takers == choices, (takers > 0) & (takers < choices)
    sides: list[list[Node]] = [[], []]
    log_constant = 0.0
    for table, keep, nodes in zip(tables, kept, sides, strict=True):
        for own, rows, bases in table.each():
            edges, log_f = table.edges[own], table.log_f[rows][keep[rows]]
            if is_free[edges].any():
                bases = bases[keep[rows]][:, is_free[edges]]
                nodes.append(Tables(edges[is_free[edges]], bases, log_f, "unchecked"))
                is_homogeneous = nodes[-1].log_empty[0] == -np.inf
                nodes[-1].is_matroid = bool(is_homogeneous and exchange_failure(bases) is None)
            else:
                log_constant += log_f[0]
    return sides, is_free, ones, log_constant
