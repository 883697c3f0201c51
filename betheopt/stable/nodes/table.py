"""Nodes that list their bases."""

from collections.abc import Collection, Mapping, Sequence
from numbers import Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from betheopt.foundations.arrays import Floats, Ints, Mask, log_of_weights
from betheopt.foundations.errors import ModelError
from betheopt.foundations.residues import exactly
from betheopt.stable.nodes.listing import Listing
from betheopt.stable.nodes.protocol import Exchanges, Lift, Node
from betheopt.stable.nodes.stability import check_stability, exchange_failure, significant

_SAME_VALUE = 1e-12  # Log-values this close differ by round-off.


class Tables(Listing, Node):
    """A batch of nodes that answer the protocol from the list of their bases."""

    is_listable = True

    @classmethod
    def of(cls, listing: Listing) -> Self:
        """A listing as a batch of nodes."""
        tables = cls.__new__(cls)
        vars(tables).update(vars(listing))
        return tables

    @property
    def equal_values(self) -> bool:
        firsts = self.log_f[self.first_rows[self.row_owner]]
        return bool(np.abs(self.log_f - firsts).max(initial=0) <= _SAME_VALUE)

    @property
    def diagram_arcs(self) -> float:
        return len(self.log_f)

    def log_values(self, chosen: Mask) -> Floats:
        counts = np.bincount(self.owner, chosen, len(self.ranks))
        rows = np.flatnonzero(self._shortfall(chosen) == 0)
        log_values = np.full(len(self.ranks), -np.inf)
        log_values[self.row_owner[rows]] = self.log_f[rows]
        others = np.where(counts == 0, self.log_empty, -np.inf)
        return np.where(counts == self.ranks, log_values, others)

    def greedy(self, scores: Floats) -> Mask:
        order = np.lexsort((-(self.bases @ scores), self.row_owner))
        best = order[self.first_rows[:-1][np.diff(self.first_rows) > 0]]
        return self.bases[best].sum(axis=0) > 0

    def exchanges(self, base: Mask) -> Exchanges:
        rows = np.flatnonzero(self._shortfall(base) == 1)
        neighbours, positions = self.bases[rows], np.arange(len(base))
        # Each neighbour differs by one edge each way, so sums of positions identify both.
        base_sums = np.bincount(self.owner, positions * base, len(self.ranks))
        drops = base_sums[self.row_owner[rows]] - neighbours @ (positions * base)
        return Exchanges(
            drops.astype(np.int64), (neighbours @ (positions * ~base)).astype(np.int64)
        )

    def _shortfall(self, chosen: Mask) -> Floats:
        return self.ranks[self.row_owner] - self.bases @ chosen

    def minors(self, base: Mask, parts: Ints, outside: int) -> Sequence[Node | Listing]:
        pieces = self.pieces(base, parts)
        if np.array_equal(pieces, self.owner) and np.diff(self.starts).all():
            return [self]
        return self.on_face(base, parts, pieces)

    def tabulate(self) -> Self:
        return self

    def listing_cost(self, node: int) -> tuple[float, float]:
        count = self.first_rows[node + 1] - self.first_rows[node]
        return count, 1e-4 + 2e-8 * count * (self.starts[node + 1] - self.starts[node])

    def lift(self, large: bool = True) -> Lift:
        return Lift.of_mixtures(self)

    def exact_values(self, node: int, chosen: Mask) -> Any:
        rows, bases = self.rows_of(node)
        table = dict(zip(map(bytes, bases), exactly(self.given[rows]), strict=True))
        return np.array([table[bytes(base)] for base in chosen], dtype=object)


class Table(Tables):
    """p(x) = Σ_S f(S) x^S, given term by term as `{(edge, ...): f(S)}`.

    Args:
        edges: The node's edges.
        values: f, on sets of one size. Sets that are left out have the value 0.
        log_values: log f, in place of `values`.
        check: Whether to refuse a polynomial that is not stable. With False, results claim no
            bound and no global optimum.

    Attributes:
        stability: "proved", "not refuted" or "unchecked".

    Raises:
        ModelError: If the sets differ in size or the polynomial is not stable. Its `witness`
            shows why.
        TooLargeError: If there is no proof of stability, and the table is too large to examine.

    Example:
        >>> import betheopt as bo
        >>> bo.Table(range(3), {(0, 1): 1, (0, 2): 2, (1, 2): 3}).stability
        'proved'
    """

    def __init__(
        self,
        edges: ArrayLike,
        values: Mapping[Any, float | Real] | None = None,
        *,
        log_values: Mapping[Any, float] | None = None,
        check: bool = True,
    ) -> None:
        Node.__init__(self, edges, 0)
        terms = values if log_values is None else log_values
        if not isinstance(terms, Mapping):
            raise ModelError("a table takes a mapping {(edge, ...): value}")
        listed: list[Any] = list(terms.values())
        f = None if values is None else np.array(listed, dtype=object)
        log_f = log_of_weights(f, None if log_values is None else listed, "values")
        bases = _incidence(self.edges, list(terms))
        present = log_f > -np.inf
        bases, log_f = bases[present], log_f[present]
        sizes = bases.sum(axis=1)
        if len(set(sizes)) > 1:
            pair = [tuple(self.edges[bases[k]].tolist()) for k in (sizes.argmin(), sizes.argmax())]
            raise ModelError(f"the table is not homogeneous: it has {pair[0]} and {pair[1]}", pair)
        if check and exchange_failure(bases):  # Round-off in place of zeros may be the cause.
            kept = significant(bases, log_f)
            bases, log_f, present[present] = bases[kept], log_f[kept], kept
        stability = check_stability(self.edges, bases, log_f) if check else "unchecked"
        super().__init__(self.edges, bases, log_f, stability, None if f is None else f[present])
        self.is_matroid = check or exchange_failure(bases) is None


def _incidence(edges: Ints, keys: Sequence[Any]) -> Mask:
    position = {edge: k for k, edge in enumerate(edges.tolist())}
    bases, seen = np.zeros((len(keys), len(edges)), dtype=bool), set()
    for row, key in enumerate(keys):
        subset = frozenset(key) if isinstance(key, Collection) else None
        if subset is None or not subset <= position.keys() or len(subset) < len(key):
            raise ModelError(f"the key {key!r} must be a tuple of distinct edges of this table")
        if subset in seen:
            raise ModelError(f"the table lists the set {key!r} twice")
        seen.add(subset)
        bases[row, [position[edge] for edge in subset]] = True
    return bases
