"""Spanning trees in which every vertex but the root picks one of its edges: Tutte's theorem.

Z is the determinant of the directed Laplacian without the root. Eliminating a vertex joins its
neighbours by new arcs, and takes its pivot as a sum of arcs, so no step subtracts.

If any vertex may be the root, each gets an arc to a new root, of ε times its value of picking no
edge. The determinant is then εZ + O(ε²).
"""

import math
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from flint import fmpz_mat
from scipy.sparse.csgraph import maximum_bipartite_matching

from betheopt.foundations import residues
from betheopt.foundations.arrays import Floats, Ints, offsets
from betheopt.foundations.sparse import components
from betheopt.stable.counting.determinants.discriminant import lone_node
from betheopt.stable.counting.method import Advance, Method, PricedCount, Sum, Task
from betheopt.stable.counting.parts import Part
from betheopt.stable.counting.rationals import Rationals
from betheopt.stable.nodes.spanning_tree import SpanningTree


class Directions(NamedTuple):
    """Each edge leads from the vertex that may pick it to a parent. The root comes last."""

    children: Ints
    parents: Ints


class Arborescences(Method):
    """One spanning-tree node, whose edges are grouped by the vertex that they lead from."""

    name = "directed matrix-tree theorem"

    def __init__(self, task: Task, arcs: Directions) -> None:
        self.part, self.log_weights, self.rationals, self.marginals = task
        part, log_weights, self.arcs = task.part, task.log_weights, arcs
        self.size = int(arcs.children.max()) + 1
        self.side = int(lone_node(part, 0) is not None)  # of the vertices' nodes
        self.groups, self.log_epsilon = part.nodes[self.side], 0.0
        self.roots = np.flatnonzero(self.groups.optional)
        if len(self.roots):
            log_empty = self.groups.log_empty[self.roots]
            # Reversing and joining at most n arcs turns any forest into a tree.
            spread = np.ptp(np.append(log_weights, log_empty)) + math.log(len(log_weights))
            self.log_epsilon = -40 - (self.size + 1) * spread
            self.log_weights = np.append(log_weights, log_empty + self.log_epsilon)
            parents = np.append(arcs.parents, np.full(len(self.roots), self.size))
            self.arcs = Directions(np.append(arcs.children, self.roots), parents)
        # Fill stays inside the band, and the root's column.
        band = np.abs(arcs.children - arcs.parents)[arcs.parents < self.size].max(initial=0) + 1
        updates = self.size * min(float(band) ** 2, self.size**2 / 3)
        self.seconds = (5e-5 * self.size + 2e-8 * updates) * (2 if task.marginals else 1)

    @staticmethod
    def arcs_of(part: Part, side: int, rationals: Rationals) -> Directions | None:
        """The directions, if each group of edges has a vertex of its own in common."""
        groups = part.nodes[1 - side]
        if not lone_node(part, side) or (groups.ranks != 1).any():
            return None
        tree, _, positions, rest = rationals.origin(side, part.nodes[side].numbers[0], part.edges)
        if not isinstance(tree, SpanningTree):
            return None
        merged = components(tree.ends[rest, 0], tree.ends[rest, 1], tree.ends.max() + 1)
        count = merged.max() + 1
        ends, shape = merged[tree.ends[positions]], (len(groups), count)
        touches = sp.csr_array((np.ones(ends.size), (groups.owner.repeat(2), ends.ravel())), shape)
        touches.data = touches.data == groups.degrees.repeat(np.diff(touches.indptr))
        touches.eliminate_zeros()
        vertices = maximum_bipartite_matching(touches, perm_type="column")
        if (vertices < 0).any() or count != len(groups) + (not groups.optional.any()):
            return None
        numbers = np.full(count, len(groups))
        numbers[vertices] = np.arange(len(groups))
        return Directions(groups.owner, numbers[ends.sum(axis=1) - vertices[groups.owner]])

    def evaluate(self, advance: Advance) -> Sum:
        logs, pivots = np.full((self.size, self.size + 1), -np.inf), np.empty(self.size)
        np.logaddexp.at(logs, self.arcs, self.log_weights)
        for vertex in range(self.size):
            children, parents = _neighbours(logs, vertex)
            pivots[vertex] = np.logaddexp.reduce(logs[vertex, parents])
            block = np.ix_(children, parents)
            detours = logs[children, vertex, None] + (logs[vertex, parents] - pivots[vertex])
            logs[block] = np.logaddexp(logs[block], detours)
            advance(self.seconds / self.size)
        # Presolve's minor gives all its trees one value, which need not be 1.
        node: Any = lone_node(self.part, 1 - self.side)
        log_tree = node.log_values(node.greedy(np.zeros(len(node.edges))))[0]
        chances = self._marginals(logs, pivots)[: len(self.part.edges)] if self.marginals else None
        return Sum(math.fsum([*pivots, -self.log_epsilon, log_tree]), chances)

    def _marginals(self, logs: Floats, pivots: Floats) -> Floats:
        """The derivatives of log Z by the logarithms of the arcs, last vertex first."""
        uses = np.zeros(logs.shape)
        for vertex in reversed(range(self.size)):
            children, parents = _neighbours(logs, vertex)
            block, steps = np.ix_(children, parents), logs[vertex, parents] - pivots[vertex]
            detours = uses[block] * _share(logs[children, vertex, None] + steps, logs[block])
            uses[children, vertex] = detours.sum(axis=1)
            uses[vertex, parents] = detours.sum(axis=0) + (1 - detours.sum()) * np.exp(steps)
        return np.clip(uses[self.arcs] * _share(self.log_weights, logs[self.arcs]), 0, 1)

    def count(self, found: Sum, limit: float) -> PricedCount:
        order = np.argsort(self.arcs.children)
        children, parents = self.arcs.children[order], self.arcs.parents[order]
        empties = self.rationals.empties(self.side, self.groups.numbers[self.roots])
        weights = np.append(self.rationals.weights(self.part.edges), empties)[order]
        integers, scale = residues.cleared(weights, offsets(np.bincount(children)))
        laplacian = np.zeros((self.size, self.size + 1), dtype=object)
        np.add.at(laplacian, (children, children), integers.astype(object))
        np.subtract.at(laplacian, (children, parents), integers.astype(object))
        if len(self.roots):  # The term in ε: a row's cofactors are all equal when ε = 0.
            laplacian[np.diag_indices(self.size)] += laplacian[:, -1]
            laplacian[:, -2] = -laplacian[:, -1]
        bits = math.log2(np.abs(laplacian.diagonal()).max() + 1)
        seconds = residues.determinant_seconds(self.size, bits)
        return PricedCount(
            seconds, lambda _: Fraction(int(fmpz_mat(laplacian[:, :-1].tolist()).det()), scale)
        )


def _neighbours(logs: Floats, vertex: int) -> tuple[Ints, Ints]:
    """The later vertices with an arc to this one, and those with an arc from it."""
    later = vertex + 1
    into, out_of = logs[later:, vertex], logs[vertex, later:]
    return later + np.flatnonzero(into > -np.inf), later + np.flatnonzero(out_of > -np.inf)


def _share(log_part: Floats, log_whole: Floats) -> Floats:
    return np.exp(np.minimum(log_part - log_whole, 0))
