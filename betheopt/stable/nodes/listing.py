"""The bases of some nodes as a list, and all that can be read off such a list."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import combinations
from typing import Any, Self

import numpy as np
import scipy.sparse as sp

from betheopt.foundations.arrays import Floats, Ints, Mask, offsets, owners
from betheopt.foundations.kernels import finite_kernel
from betheopt.foundations.simd import exp
from betheopt.stable.nodes.diagram import END, Diagram
from betheopt.stable.nodes.stability import Stability, weakest

BASES_LIMIT = 50_000  # for listing the bases of a node that is not a table


class Listing:
    """Node k has the rows `first_rows[k]:first_rows[k + 1]` of `bases`.

    `bases` marks each base's edges, and `log_f` holds its log-value. `given` keeps the values as
    they were given, for exact counts; None if only logs are known.
    """

    is_matroid = True

    def __init__(
        self, edges: Ints, bases: Mask, log_f: Floats, stability: Stability, given: Any = None
    ) -> None:
        """One node, from a dense matrix of bases by edges."""
        sizes = bases.sum(axis=1)
        rank = sizes.max(initial=0)
        self.edges, self.starts, self.ranks = edges, np.array([0, len(edges)]), np.array([rank])
        # An at-most-one node lists the empty set too.
        self.log_empty = np.array([log_f[sizes < rank].max(initial=-np.inf)])
        self.bases = sp.csr_array(bases, dtype=np.float64)
        self.first_rows, self.log_f, self.given = np.array([0, len(log_f)]), log_f, given
        self.stability = stability

    @classmethod
    def join(cls, nodes: Sequence[Any]) -> Sequence[Self]:
        """Several listings as one."""
        if len(nodes) == 1:
            return nodes
        batch = cls.__new__(cls)
        for name in "edges", "ranks", "log_empty", "log_f":
            setattr(batch, name, np.concatenate([getattr(node, name) for node in nodes]))
        batch.starts = offsets(np.concatenate([np.diff(node.starts) for node in nodes]))
        batch.first_rows = offsets(np.concatenate([np.diff(node.first_rows) for node in nodes]))
        batch.bases = sp.block_diag([node.bases for node in nodes], format="csr")
        given = [node.given for node in nodes if node.given is not None]
        batch.given = np.concatenate(given, dtype=object) if len(given) == len(nodes) else None
        batch.stability = weakest({node.stability for node in nodes})
        batch.is_matroid = all(node.is_matroid for node in nodes)
        return [batch]

    def rows_of(self, node: int) -> tuple[slice, Mask]:
        """One node's rows, and those rows as a dense matrix."""
        first, last = self.first_rows[node : node + 2]
        starts, own = self.bases.indptr[first : last + 1], self.starts[node : node + 2]
        bases = np.zeros((last - first, own[1] - own[0]), dtype=bool)
        bases[owners(starts), self.bases.indices[starts[0] : starts[-1]] - own[0]] = True
        return slice(first, last), bases

    def each(self) -> Iterator[tuple[slice, slice, Mask]]:
        """For each node: its edges' positions, and then its `rows_of`."""
        for node in range(len(self.ranks)):
            yield slice(*self.starts[node : node + 2]), *self.rows_of(node)

    @cached_property
    def row_owner(self) -> Ints:
        """The node that each base belongs to."""
        return owners(self.first_rows)

    @cached_property
    def _by_edge(self) -> sp.csc_array:
        return self.bases.tocsc()

    def messages(self, fields: Floats, power: float = 1.0) -> tuple[Floats, Floats]:
        """`Node.messages`, for the values f^power."""
        scores, holders = power * self.log_f + self.bases @ fields, self._by_edge
        logits, log_p = _logits(
            self.starts, self.first_rows, holders.indptr, holders.indices, scores
        )
        return logits - fields, log_p

    def log_max(self, scores: Floats) -> Floats:
        """max_S log f(S) + scores(S), for each node."""
        return np.maximum.reduceat(self.log_f + self.bases @ scores, self.first_rows[:-1])

    def diagram(self) -> Diagram:
        """One arc for each base."""
        ends = np.full(len(self.log_f), END)
        return Diagram(np.arange(len(self.ranks)), self.row_owner, ends, self.log_f, self.bases)

    def on_face(self, base: Mask, parts: Ints, pieces: Ints) -> list["Listing"]:
        """`Node.minors`, given the connected piece of each edge."""
        minors = []
        for own, rows, bases in self.each():
            changes = bases.astype(int) - base[own]
            on_face = ~changes[:, parts[own] < 0].any(axis=1)
            for part in np.unique(parts[own]):
                on_face &= changes[:, parts[own] == part].sum(axis=1) == 0
            # Only stability guarantees that the polynomial factors over the pieces.
            labels = np.minimum(pieces[own], 0) if self.stability == "unchecked" else pieces[own]
            for label in np.unique(labels[labels >= 0]):
                inside = labels == label
                kept = on_face & ~changes[:, ~inside].any(axis=1)
                edges, log_f = self.edges[own][inside], self.log_f[rows][kept]
                minors.append(Listing(edges, bases[kept][:, inside], log_f, self.stability))
        return minors


def subsets(size: int, rank: int) -> tuple[Ints, Mask]:
    """Every set of `rank` out of `size` positions: as rows of positions, and as rows of marks."""
    listed = list(combinations(range(size), rank))
    positions = np.array(listed, dtype=np.int64).reshape(len(listed), rank)
    marks = np.zeros((len(listed), size), dtype=bool)
    np.put_along_axis(marks, positions, True, axis=1)
    return positions, marks


@finite_kernel
def _logits(
    starts: Ints, first_rows: Ints, first_holders: Ints, holders: Ints, scores: Floats
) -> tuple[Floats, Floats]:
    """Sum the bases with and without each edge apart, so that neither sum loses its scale."""
    logits, log_p = np.empty(starts[-1]), np.empty(len(starts) - 1)
    holds = np.zeros(len(scores), np.bool_)
    for node in range(len(log_p)):
        rows = slice(first_rows[node], first_rows[node + 1])
        log_p[node] = _log_sum(scores[rows], holds[rows], False)
        for edge in range(starts[node], starts[node + 1]):
            for holder in range(first_holders[edge], first_holders[edge + 1]):
                holds[holders[holder]] = True
            with_edge = _log_sum(scores[rows], holds[rows], True)
            logits[edge] = with_edge - _log_sum(scores[rows], holds[rows], False)
            holds[rows] = False
    return logits, log_p


@finite_kernel
def _log_sum(scores: Floats, marks: Mask, wanted: bool) -> float:
    top, total = -np.inf, 0.0
    for row in range(len(scores)):
        top = max(top, scores[row] if marks[row] == wanted else -np.inf)
    for row in range(len(scores)):
        total += exp(scores[row] - top) if marks[row] == wanted else 0.0
    return top + np.log(total)
