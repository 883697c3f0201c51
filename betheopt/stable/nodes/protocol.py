"""What a family of nodes must answer, and the defaults that follow from it."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from copy import copy
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike
from scipy.special import expit

from betheopt.foundations.arrays import Floats, Ints, Mask, as_integers, owners
from betheopt.foundations.clock import check_time
from betheopt.foundations.errors import ModelError, TooLargeError
from betheopt.foundations.sparse import components, selection
from betheopt.stable.nodes.diagram import Diagram
from betheopt.stable.nodes.listing import BASES_LIMIT, Listing
from betheopt.stable.nodes.stability import Stability

_FEW_SUBSETS = 500  # A node with no more candidate bases has its polytope written out.


class Exchanges(NamedTuple):
    """A digraph with a path from f to e wherever base - f + e is a base too.

    With n edges, vertices below n are their positions, and vertex n is the outside, with which
    at-most-one nodes trade. Higher vertices are hubs, which save listing every pair.
    """

    drops: Ints
    adds: Ints
    hubs: int = 0


class Lift(NamedTuple):
    """A polytope as the β for which some y >= 0 has `on_edges @ β + on_extras @ y == totals`."""

    on_edges: sp.csr_array
    on_extras: sp.csr_array
    totals: Floats

    @classmethod
    def of_mixtures(cls, listing: Listing) -> Self:
        """β is the mean of a distribution y over each node's bases."""
        size, nodes = len(listing.edges), len(listing.ranks)
        on_extras = sp.vstack([-listing.bases.T, selection(listing.row_owner, nodes).T])
        return cls(sp.eye_array(size + nodes, size), on_extras, np.repeat([0, 1], [size, nodes]))


class Node(ABC):
    """A homogeneous real stable polynomial p(x) = Σ_S f(S) x^S, summed over a matroid's bases.

    A family implements `messages`, `log_values` and `greedy`; the rest has defaults. Every
    vector has one entry for each of `edges`, in that order.

    One object may hold a whole batch of nodes. Node k then has `edges[starts[k]:starts[k + 1]]`.

    Args:
        edges: The numbers of the node's edges in the model.
        rank: How many edges each base has.

    Attributes:
        counts_only: Whether f is 1 on every set of `rank` edges, so that a count is all the state
            that a node has, and bounds and a total describe its polytope.
        given: The numbers that define f, as they were given; None rules out exact counts.
        empty: The same for the value of taking no edge, which is 0 unless `log_empty` is finite.

    Example:
        A family that takes one edge, as `Cardinality(edges, 1)` does:

        >>> import numpy as np
        >>> import betheopt as bo
        >>> class One(bo.Node):
        ...     def messages(self, fields):
        ...         others = np.where(np.eye(len(fields)), -np.inf, fields)
        ...         return -np.logaddexp.reduce(others, 1), np.logaddexp.reduce([fields], 1)
        ...     def log_values(self, chosen):
        ...         return np.array([0.0 if chosen.sum() == 1 else -np.inf])
        ...     def greedy(self, scores):
        ...         return np.arange(len(scores)) == scores.argmax()
        >>> model = bo.StableModel([One(range(3), 1)], [One(range(3), 1)], [1, 2, 5])
        >>> bo.exact(model, marginals=True).marginals.round(3)
        array([0.125, 0.25 , 0.625])
    """

    stability: Stability = "proved"
    is_matroid = True
    counts_only = False
    given: Any = None
    empty: Any = 0
    _quick_subsets = 300  # the most candidate bases for which `tabulate` is quick

    def __init__(self, edges: ArrayLike, rank: int) -> None:
        listed = as_integers(list(edges) if isinstance(edges, set) else edges, "edges")
        ranks = as_integers(rank, "rank")
        if listed.ndim != 1 or ranks.ndim != 0:
            raise ModelError("a node takes a flat list of edge numbers and one rank")
        self.hold(listed, np.array([0, len(listed)]), ranks.reshape(1))

    def hold(self, edges: Ints, starts: Ints, ranks: Ints, log_empty: Floats | None = None) -> None:
        """Set the flat arrays of a batch. Only at-most-one nodes have a finite `log_empty`."""
        self.edges, self.starts, self.ranks = edges, starts, ranks
        self.log_empty = np.full(len(ranks), -np.inf) if log_empty is None else log_empty

    @abstractmethod
    def messages(self, fields: Floats) -> tuple[Floats, Floats]:
        """logit P(e in S) - fields[e] for each edge, and log p(e^fields) for each node.

        Here P(S) is proportional to f(S) exp(Σ_S fields). Fields are finite, but may be huge.
        """

    @abstractmethod
    def log_values(self, chosen: Mask) -> Floats:
        """log f(S) for each node; -inf where its chosen edges are not a base."""

    @abstractmethod
    def greedy(self, scores: Floats) -> Mask:
        """At each node, a base of the greatest total score."""

    @classmethod
    def join(cls, nodes: Sequence["Node"]) -> Sequence["Node"]:
        """The nodes of one family as batches, in order. By default each stays as it is."""
        return nodes

    def renumbered(self, numbers: Ints) -> Self:
        """The same nodes, with each edge e renamed `numbers[e]`."""
        renamed = copy(self)
        renamed.edges = numbers[self.edges]
        return renamed

    @cached_property
    def owner(self) -> Ints:
        """The node that each edge belongs to."""
        return owners(self.starts)

    def exchanges(self, base: Mask) -> Exchanges:
        """The single exchanges that lead from `base` to another base."""
        pairs = [
            (drop, add)
            for drop in np.flatnonzero(base).tolist()
            for add in np.flatnonzero(self.exchange_gains(base, drop) > -np.inf)
        ]
        return Exchanges(*np.array(pairs, dtype=np.int64).reshape(-1, 2).T)

    def exchange_gains(self, base: Mask, edge: int) -> Floats:
        """What log f gains if `edge` is exchanged with each other edge; -inf if that is no base."""
        node, gains = self.owner[edge], np.full(len(base), -np.inf)
        for other in np.flatnonzero((base != base[edge]) & (self.owner == node)):
            swapped = base.copy()
            swapped[edge], swapped[other] = base[other], base[edge]
            gains[other] = self.log_values(swapped)[node]
        return gains - self.log_values(base)[node]

    def minors(self, base: Mask, parts: Ints, outside: int) -> Sequence["Node | Listing"]:
        """Connected nodes whose product is p, up to a constant, on one face of the polytope.

        On that face, edges of part -1 stay as in `base`, and each other part keeps its count.
        The part numbered `outside` may also trade with the outside.
        """
        pieces = self.pieces(base, parts)
        if np.array_equal(pieces, self.owner):
            return [self]
        return self.tabulate().on_face(base, parts, pieces)

    def pieces(self, base: Mask, parts: Ints) -> Ints:
        """For each edge, its connected component among the minors, from 0; -1 if it is fixed."""
        drops, adds, _ = self.exchanges(base)
        inside = (parts[drops] == parts[adds]) & (parts[drops] >= 0)
        size = len(self.edges)
        labels = components(drops[inside], adds[inside], size)
        pieces = np.full(size, -1)
        pieces[parts >= 0] = np.unique(labels[parts >= 0], return_inverse=True)[1]
        return pieces

    def tabulate(self) -> Listing:
        """The nodes' bases. By default they are found by single exchanges, which connect them all.

        Raises:
            TooLargeError: If there are too many to list.
        """
        start, listings = self.greedy(np.ones(len(self.edges))), []
        for node in range(len(self.ranks)):
            own = self.owner == node
            found, seen = [start], {start.tobytes()}
            for base in found:
                check_time()
                for drop, add in zip(*self.exchanges(base)[:2], strict=True):
                    other = base.copy()
                    other[[drop, add]] = False, True
                    if own[drop] and other.tobytes() not in seen:
                        seen.add(other.tobytes())
                        found.append(other)
                if len(found) > BASES_LIMIT:
                    raise TooLargeError(f"{self!r} has more than {BASES_LIMIT:,} bases to list")
            log_f = np.array([self.log_values(base)[node] for base in found])
            listings.append(
                Listing(self.edges[own], np.array(found)[:, own], log_f, self.stability)
            )
        return Listing.join(listings)[0]

    def subsets(self, node: int) -> int:
        """How many sets of a node's edges have the size of a base."""
        return math.comb(int(self.starts[node + 1] - self.starts[node]), int(self.ranks[node]))

    @property
    def is_listable(self) -> bool:
        """Whether `tabulate` is quick."""
        return all(self.subsets(node) <= self._quick_subsets for node in range(len(self.ranks)))

    def listing_cost(self, node: int) -> tuple[float, float]:
        """About how many bases a node has, and the nominal seconds that listing them takes."""
        zeros = np.zeros(len(self.edges))
        # p(1) / f(B) counts the bases if they weigh alike.
        log_count = (self.messages(zeros)[1] - self.log_values(self.greedy(zeros)))[node]
        if log_count > math.log(BASES_LIMIT):
            return BASES_LIMIT, math.inf
        count = min(self.subsets(node), math.exp(max(log_count, 0)))
        return count, count * (1e-4 + 2e-6 * np.diff(self.starts)[node] * self.ranks[node])

    def diagram(self) -> Diagram:
        """The bases as paths: an exact cone form of log p, of the entropy and of the polytope."""
        return self.tabulate().diagram()

    @property
    def diagram_arcs(self) -> float:
        """A bound on the arcs of `diagram()`; infinite if that is slow to build."""
        return sum(map(self.subsets, range(len(self.ranks)))) if self.is_listable else math.inf

    def lift(self, large: bool = True) -> Lift | None:
        """The nodes' polytopes in full, or None to settle for their bounds and totals.

        Without `large`, a formulation is given only if it is small.
        """
        if self.counts_only or len(self.ranks) > 1 or self.subsets(0) > _FEW_SUBSETS:
            return None
        has_base = 0 < self.ranks[0] == self.greedy(np.ones(len(self.edges))).sum()
        return Lift.of_mixtures(self.tabulate()) if has_base else None

    @property
    def equal_values(self) -> bool:
        """Whether each node is known to give one value to all its bases."""
        return self.counts_only

    @cached_property
    def _listing(self) -> Listing:
        return self.tabulate()

    def log_max(self, scores: Floats) -> Floats:
        """max_S log f(S) + scores(S) for each node or, where that is hard, the sum in its place."""
        if self.is_listable:
            return self._listing.log_max(scores)
        if not self.equal_values:
            return self.messages(scores)[1]
        chosen = self.greedy(scores)
        return self.log_values(chosen) + np.bincount(self.owner, scores * chosen)

    def soft_max(self, scores: Floats, temperature: float) -> tuple[Floats, Floats]:
        """A smooth stand-in for `log_max`, which it tends to as it cools, and its gradient."""
        if self.is_listable:
            messages, log_p = self._listing.messages(scores / temperature, 1 / temperature)
        else:
            temperature = temperature if self.equal_values else 1.0
            messages, log_p = self.messages(scores / temperature)
        return temperature * log_p, expit(scores / temperature + messages)

    def exact_values(self, node: int, chosen: Mask) -> Any:
        """f as ints or Fractions, on the bases of one node that are the rows of `chosen`.

        It is asked only if all of `given` is whole or rational. By default f is 1.
        """
        return np.ones(len(chosen), dtype=object)

    def exact_seconds(self, bases: int) -> float:
        """The nominal cost of `exact_values` on so many bases."""
        return 1e-6 * bases

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {len(self.ranks)} node(s) on {len(self.edges)} edges>"
