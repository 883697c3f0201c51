"""A cone model of one side's share of F, tangent at given fields.

It has the nodes' margins, their rank inequalities, and entropies that are as curved as the share.
The surrogate adds the linear term that makes its gradient exact.

A node's share is φ(β) - ½ Σ [β log β + (1 - β) log(1 - β)], which is convex. Let z be the lesser of
β and 1 - β, and T the sum of z over the node's edges.

- Away from a vertex, it is as curved as the binary entropies with weights ½ - z / T.
- Near a vertex, where T < 1, it is nearly homogeneous in z, and plain entropies are far too curved.
  There we use the conditional entropies z log(z / q), with q = T / 2, and one more entropy in q.

At a rank-one node these match the Hessian almost exactly, so a program is a Newton step that can
also land on a vertex. That Hessian is diag(c / z), with c = (1 - 2z) / (1 - z), less a term in q.
Completing the squares enlarges each cone's q by a constant, and leaves the last entropy's weight.
"""

from typing import Any, NamedTuple, Self

import numpy as np
from scipy.special import expit, log_expit

from betheopt.foundations.arrays import Floats, Ints, Mask
from betheopt.stable.messages.certificate import Response
from betheopt.stable.nodes.side import Side
from betheopt.stable.programs.cuts import Cuts
from betheopt.stable.programs.primal.working_set import WorkingSet, edges_of

NONE = -1  # in place of a column
_LOPSIDED = 0.1  # For a smaller z, the term in 1 - z is too flat to deserve a cone.


class Cones(NamedTuple):
    """Σ weights · z log(z / q), where z = offsets + signs · x[columns], q = shifts + x[references].

    A weight of 0 leaves only z >= 0. `log_z` and `log_q` are those of the tangent point.
    """

    nodes: Ints
    columns: Ints
    weights: Any
    log_z: Floats
    signs: Any = 1.0
    offsets: Any = 0.0
    references: Any = NONE
    shifts: Any = 1.0
    log_q: Any = 0.0

    def only(self, kept: Mask | Ints) -> "Cones":
        """Some of the cones, with every field as an array."""
        count = len(self.columns[kept])
        return Cones._make(f[kept] if np.ndim(f) else np.full(count, f) for f in self)

    @classmethod
    def joined(cls, parts: list["Cones"]) -> "Cones":
        return cls._make(map(np.concatenate, zip(*parts, strict=True)))

    def slopes(self) -> tuple[Floats, Floats]:
        """Each term's slopes in z and in q, at the tangent point."""
        ratios = self.log_z - self.log_q
        return self.weights * (ratios + 1), -self.weights * np.exp(ratios)

    def pull_back(self, in_z: Floats, in_q: Floats, size: int) -> Floats:
        """The gradient in x of a function with these slopes in each z and q."""
        gradient = np.bincount(self.references + 1, in_q, size + 1)[1:].astype(float)
        return gradient + np.bincount(self.columns, self.signs * in_z, size)


class Entropies(NamedTuple):
    """The weights of some nodes' entropies, for twice their share.

    Attributes:
        near: For each node, whether it is near a vertex.
        log_q: For each node, log q; 0 if it is not near a vertex.
        stretch: For each node, the factor on q in the cone of a tiny z.
        leading: For each node, the weight of the entropy of rank - q.
        binary: For each edge, the weight of its binary entropy.
        single: For each edge, the weight c of one entropy in z that is as curved as that.
        shifts: For each edge, what is added to q in its cone, in units of q.
    """

    near: Mask
    log_q: Floats
    stretch: Floats
    leading: Floats
    binary: Floats
    single: Floats
    shifts: Floats

    @classmethod
    def at(
        cls, owner: Ints, ranks: Ints, leads: Mask, log_z: Floats, log_slacks: Floats, floor: float
    ) -> Self:
        """At a point, with no weight below `floor`.

        Args:
            owner, ranks: The node of each edge, in order, and each node's rank.
            leads, log_z: Whether each edge has β > ½, and its log z.
            log_slacks: Each node's log-chance of staying empty, which counts in T.
        """

        def total(values: Floats) -> Floats:
            return np.bincount(owner, values, len(ranks))

        firsts = np.flatnonzero(np.diff(owner, prepend=-1))
        log_totals = np.logaddexp(np.logaddexp.reduceat(log_z, firsts), log_slacks)
        near = (total(leads) == ranks) & ((log_totals < 0) | (ranks == 1))
        log_q = np.where(near, log_totals - np.log(2), 0.0)
        q, z, y = np.exp(log_q) * near, np.exp(log_z), np.exp(log_z - log_q[owner]) * near[owner]
        binary = np.maximum(1 - 2 * z / np.exp(log_totals.clip(0))[owner], floor)
        single = binary / (1 - z)
        # How concentrated z is among the leading edges, which is 1 at rank one, and among the rest.
        leaders, followers = total(y * y * leads), total(y * y * ~leads / binary)
        stretch = 1 + leaders * q * followers
        leading = (1 - leaders * (1 - 2 * q) * followers) / stretch * (ranks - q) / (1 - q)
        shifts = (single * stretch[owner] - 1).clip(0) * (near[owner] & ~leads)
        return cls(near, log_q, stretch, np.maximum(leading, floor), binary, single, shifts)


class SideModel:
    """Cones and equations, over the working edges and some auxiliary variables.

    Args:
        side, response: The side, and its fields at the tangent point.
        working, counts: The edges that may move, and how many nodes each node stands for.
        part: How much of the edges' terms this side carries. It is ½, except in a matching, where
            both sides' terms are the same and the left side carries all.
        first: The column of its first auxiliary variable.
        floor: The least weight of a cone.
        cuts: Rank inequalities.
        is_bounded: For each variable, whether a rank-one node keeps it between 0 and 1.

    Attributes:
        x: The tangent point, in the working edges and then in the auxiliary variables.
        gradient: The share's exact gradient in the working edges.
        value: The share at the tangent point, over the nodes with a working edge.
        entries, totals: The margins, and the definitions of the auxiliary variables.
    """

    def __init__(
        self,
        side: Side,
        response: Response,
        working: WorkingSet,
        counts: Floats | None,
        part: float,
        first: int,
        floor: float,
        cuts: Cuts | None,
        is_bounded: Mask,
    ) -> None:
        self.side, self.response, self.working, self.floor = side, response, working, floor
        nodes = np.unique(side.owner[working.edges]) if counts is None else counts.nonzero()[0]
        counts = np.ones(len(side.ranks)) if counts is None else counts
        edges, owner = edges_of(side, nodes)
        self._nodes, self._edges, self._owner, self._is_bounded = nodes, edges, owner, is_bounded
        self._entries: list[tuple[Floats, ...]] = []
        self.size, self.totals, self.cuts = first, np.zeros(0), len(cuts.bounds) if cuts else 0

        logits = response.fields[edges] + response.messages[edges]
        log_ones, log_zeros = log_expit(logits), log_expit(-logits)
        columns, copies = working.columns[edges], counts[nodes][owner]
        moves = columns >= 0
        self.x = np.zeros(first)
        self.x[columns[moves]] = np.exp(log_ones[moves])
        slopes = copies * (response.fields[edges] - (1 - part) * log_ones + part * log_zeros)
        self.gradient = np.bincount(columns[moves], slopes[moves], working.size)
        self.value = (slopes * np.exp(log_ones) - part * copies * log_zeros).sum()
        self.value -= counts[nodes] @ response.log_p[nodes]

        slacks = self._margins()
        cones = [slacks.only(slacks.columns != NONE)]
        if part:
            cones = self._entropies(logits > 0, np.minimum(log_ones, log_zeros), slacks, part)
        self.cones = Cones.joined(cones + ([self._cut_cones(cuts)] if cuts else []))
        self.cones.weights[:] *= counts[self.cones.nodes]
        self.entries = tuple(map(np.concatenate, zip(*self._entries, strict=True)))

    def _margins(self) -> Cones:
        """Equate each node's total. An at-most-one node's slack gets a variable and an entropy."""
        nodes, feasible = self._nodes, self.working.feasible[self._edges]
        is_held = self.working.columns[self._edges] < 0
        log_slacks = self.side.log_empty[nodes] - self.response.log_p[nodes]
        totals = self.side.ranks[nodes] - self._sum(feasible * is_held)
        # Beside held edges, a start's own totals keep the equations consistent to round-off.
        is_partial = (self._sum(is_held) > 0) & (log_slacks == -np.inf)
        totals = np.where(is_partial, self._sum(feasible * ~is_held), totals)
        columns = self._equate(self._owner, self._edges, 1.0, totals, log_slacks)
        return Cones(nodes, columns, 1.0, log_slacks)

    def _entropies(self, leads: Mask, log_z: Floats, slacks: Cones, part: float) -> list[Cones]:
        nodes, owner, ranks = self._nodes, self._owner, self.side.ranks[self._nodes]
        model = Entropies.at(owner, ranks, leads, log_z, slacks.log_z, self.floor)
        near, q, z = model.near, np.exp(model.log_q), np.exp(log_z)
        columns, optional = self.working.columns[self._edges], slacks.columns != NONE
        moves, rank_one, signs = columns >= 0, (ranks == 1)[owner], np.where(leads, -1.0, 1.0)
        references = self._distances(leads, model)

        both_ends = (z > _LOPSIDED) & ~near[owner] & ~rank_one
        weights = part * np.where(both_ends, model.binary, model.single)
        weights[(near & ~optional & (np.bincount(owner) == 2))[owner]] = 0  # There z = q.
        nearer = Cones(nodes[owner], columns, weights, log_z, signs, 1.0 * leads)._replace(
            references=references[owner],
            shifts=np.where(near[owner], q[owner] * model.shifts, 1.0),
            log_q=model.log_q[owner] + np.log1p(model.shifts),
        )
        weights = part * model.binary * both_ends
        farther = Cones(nodes[owner], columns, weights, np.log1p(-z), -signs, 1.0 - leads)
        log_rest = np.log(ranks - q * near)
        leading = Cones(nodes, references, part * model.leading, log_rest, -1.0, 1.0 * ranks)
        conditional = slacks._replace(
            weights=part,
            references=references,
            shifts=q * (model.stretch - 1),
            log_q=model.log_q + np.log(model.stretch),
        )
        return [
            nearer.only(moves & ~(leads & near[owner] & rank_one)),  # There too, z = q.
            farther.only(moves & (both_ends | ~self._is_bounded[columns])),
            leading.only(near),
            conditional.only(optional & near),
            slacks._replace(weights=1 - part * near).only(optional & (part * near < 1)),
        ]

    def _distances(self, leads: Mask, model: Entropies) -> Ints:
        """The column of q = rank - Σ leading edges, for each node that is near a vertex."""
        near, edges = model.near, self._edges
        held = self.working.feasible[edges] * (leads & (self.working.columns[edges] < 0))
        totals = self.side.ranks[self._nodes] - self._sum(held)
        leaders = leads & near[self._owner]
        rows, columns = (np.cumsum(near) - 1)[self._owner[leaders]], np.full(len(near), NONE)
        columns[near] = self._equate(rows, edges[leaders], 1.0, totals[near], model.log_q[near])
        return columns

    def _cut_cones(self, cuts: Cuts) -> Cones:
        """Each slack gets a variable, and as much entropy as the edges' own do not supply."""
        matrix, beta = cuts.matrix.tocoo(), expit(self.response.logits)
        is_held = self.working.columns < 0
        totals = cuts.bounds - matrix @ (self.working.feasible * is_held)
        log_slacks = cuts.log_slacks(beta)
        columns = self._equate(matrix.row, matrix.col, matrix.data, totals, log_slacks)
        moves = np.bincount(matrix.row, ~is_held[matrix.col], len(columns)) > 0
        return Cones(cuts.nodes, columns, cuts.weights(beta), log_slacks).only(moves)

    def _equate(
        self, rows: Ints, edges: Ints, values: Floats | float, totals: Floats, log_slacks: Floats
    ) -> Ints:
        """Σ values · β[edges] + slack = totals, row by row. Returns the slacks' new columns.

        A row whose slack at the tangent point has the logarithm -inf gets none.
        """
        columns, first = self.working.columns[edges], len(self.totals)
        moves, extra = columns >= 0, np.flatnonzero(log_slacks > -np.inf)
        new = np.full(len(totals), NONE)
        new[extra] = self.size + np.arange(len(extra))
        self._entries.append((first + rows[moves], columns[moves], (values * moves)[moves]))
        self._entries.append((first + extra, new[extra], np.ones(len(extra))))
        self.totals = np.append(self.totals, totals)
        self.x, self.size = np.append(self.x, np.exp(log_slacks[extra])), self.size + len(extra)
        return new

    def _sum(self, values: Floats) -> Floats:
        return np.bincount(self._owner, values, len(self._nodes))
