"""The edges of cardinality nodes that are too unlikely to change a digit of Z, by proof.

An edge's own weight proves nothing, since every heavy configuration may need it. Take instead a
valid configuration B and any potentials on the nodes. Each arc of B's residual graph has the odds
M = exp(-reduced cost), and each node the total r of the arcs that leave it. A configuration with an
edge e outside B differs from B by a simple cycle through e, among others. Undoing that cycle is one
to one, and divides the weight by the product of its M. Divided by max(1, r), the odds are a Markov
chain's, which has a chance of at most 1 to complete the cycle. So

    P(e) <= M_e exp(surplus),    surplus = Σ_nodes log max(1, r).

The heaviest configuration, with balanced potentials, keeps the surplus small.
"""

from typing import NamedTuple, Self

import numpy as np

from betheopt.foundations.arrays import Floats, Ints, Mask
from betheopt.foundations.kernels import kernel
from betheopt.stable.nodes.cardinality import Cardinalities, grouped
from betheopt.stable.nodes.side import Side
from betheopt.stable.presolve.core import StableCore
from betheopt.stable.presolve.intersection import Matroids, Obstruction, common_base
from betheopt.stable.presolve.min_cost import FlowNetwork
from betheopt.stable.presolve.recentring import HOPELESS

EPSILON = float(np.finfo(float).eps)
DEPTH = 56.0  # As many edges as fit in memory, each with the odds e^-DEPTH, total under EPSILON.
WORTHWHILE = 0.7  # the largest share of the edges that it pays to keep
_PRICING_ROUNDS = 8
_BALANCING_STEPS = 20


class Residual(NamedTuple):
    """The edges that B takes, potentials on the vertices of its `FlowNetwork`, and the surplus."""

    core: StableCore
    taken: Ints
    potentials: Floats
    surplus: float

    @classmethod
    def of(cls, core: StableCore) -> Self | None:
        """Solve for the flow on the edges near the potentials, until no other edge comes near.

        None if those are too many, or if round-off could spoil their reduced costs.
        """
        lefts, depth = len(core.left.ranks), DEPTH
        empty = np.concatenate([core.left.log_empty, core.right.log_empty, [0.0]])
        best = _best_scores(core.left.owner, core.right.owner, core.log_weights, lefts, empty)
        found = cls(core, np.zeros(0, np.int64), best, np.inf)
        edges = found.within(depth)
        for _ in range(_PRICING_ROUNDS):
            if len(edges) > WORTHWHILE * core.left.size or abs(found.potentials).max() > HOPELESS:
                break
            sides = cut(core.left, edges), cut(core.right, edges)
            if isinstance(base := common_base(Matroids.unpinned(*sides)), Obstruction):
                edges = found.within(depth := 4 * depth)
                continue
            network, flow = FlowNetwork.of(*sides, base)
            scores = FlowNetwork.scores(*sides, core.log_weights[edges])
            flow, potentials = network.heaviest(scores, flow)
            found = cls(
                core, edges[flow[: len(edges)]], *_balance(network, scores, flow, potentials)
            )
            entering = np.setdiff1d(found.within(DEPTH), edges, assume_unique=True)
            # Those that would enter raise the surplus by at most their odds.
            if (odds := np.exp(-found.costs(entering).clip(-1)).sum()) < 1:
                is_accurate = abs(found.potentials).max() <= HOPELESS
                return found._replace(surplus=found.surplus + odds) if is_accurate else None
            edges = np.union1d(edges, entering)
        return None

    def at_ends(self, edges: Ints) -> tuple[Floats, Floats]:
        """The potentials of some edges' left nodes, and of their right nodes."""
        left, right, *_ = self.core
        heads = len(left.ranks) + right.owner[edges]
        return self.potentials[left.owner[edges]], self.potentials[heads]

    def costs(self, edges: Ints) -> Floats:
        """The reduced costs of taking some edges."""
        return np.subtract(*self.at_ends(edges)) - self.core.log_weights[edges]

    def within(self, depth: float) -> Ints:
        """The edges that are taken, or whose reduced cost is below `depth`."""
        left, right, w, *_ = self.core
        ends = np.split(self.potentials, [len(left.ranks)])
        is_near = _is_near(left.owner, right.owner, w, *ends, depth)
        is_near[self.taken] = True
        return np.flatnonzero(is_near)

    def needed(self, lost: float) -> Ints:
        """Edges whose configurations make up all of Z but a share of at most `lost` + EPSILON."""
        edges = self.within(DEPTH + self.surplus)
        costs = np.where(np.isin(edges, self.taken), -np.inf, self.costs(edges))
        order = np.argsort(-costs)
        chances = np.exp((self.surplus - costs[order]).clip(max=0))
        return np.delete(edges, order[np.cumsum(chances) <= lost])


def cut(side: Side, edges: Ints) -> Side:
    """The same cardinality nodes, with only some of their edges, which are renumbered."""
    nodes = grouped(side.owner[edges], side.ranks)
    return Side([Cardinalities(nodes.edges, nodes.starts, side.ranks, side.log_empty)])


def _balance(
    network: FlowNetwork, scores: Floats, flow: Mask, potentials: Floats
) -> tuple[Floats, float]:
    """Potentials with a lower Σ log(1 + r), and their surplus."""
    ends = np.array(network[:2], np.intp)
    tails, heads = np.where(flow, ends[::-1], ends)  # The arcs that are taken lead back.
    gains, size = np.where(flow, -scores, scores), len(potentials)
    for steps_left in range(_BALANCING_STEPS, -1, -1):
        odds = np.exp((gains - potentials[tails] + potentials[heads]).clip(-500, 500))
        totals = np.bincount(tails, odds, size)
        if steps_left:
            shares = odds / (1 + totals[tails])
            leaving, entering = (np.bincount(end, shares, size) + EPSILON for end in (tails, heads))
            potentials = potentials + np.log(leaving / entering) / 3
    return potentials - potentials[-1], float(np.log(totals.clip(1)).sum())


@kernel
def _best_scores(rows: Ints, columns: Ints, w: Floats, lefts: int, log_empty: Floats) -> Floats:
    """Potentials that bring each left node's best score to 0, and then each right node's."""
    best = log_empty.copy()
    for e in range(len(w)):
        if w[e] > best[np.uint64(rows[e])]:
            best[rows[e]] = w[e]
    for e in range(len(w)):
        head, score = np.uint64(lefts + columns[e]), w[e] - best[np.uint64(rows[e])]
        if score > best[head]:
            best[head] = score
    best[lefts:] *= -1
    return best


@kernel
def _is_near(
    rows: Ints, columns: Ints, w: Floats, at_rows: Floats, at_columns: Floats, depth: float
) -> Mask:
    is_near = np.empty(len(w), np.bool_)
    for e in range(len(w)):
        is_near[e] = at_rows[np.uint64(rows[e])] - at_columns[np.uint64(columns[e])] - w[e] < depth
    return is_near
