"""Separation at one node: a set S of its edges with β(S) > rank(S).

Any point y of the node's polytope bounds every excess by Σ max(β - y, 0). At the nearest y, a set
on which β - y is largest attains that bound (Fujishige). So the search for y ends with either a
violated set or a proof that there is none.
"""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from betheopt.foundations.arrays import Floats, Ints, Mask
from betheopt.foundations.progress import progress
from betheopt.stable.messages.fields import scaling
from betheopt.stable.nodes.protocol import Node
from betheopt.stable.nodes.side import Side
from betheopt.stable.polytope.nearest import approach

_FEW_EDGES = 30  # Up to here, Wolfe's algorithm needs no head start.
_SCALING_SWEEPS = 1000
_MEMORY = 20  # of Anderson's acceleration; each nearly tight set is a slow mode
_TINY = np.finfo(float).eps  # A chance this near to 0 or 1 is that, to round-off.


class Cut(NamedTuple):
    """⟨coefficients, β⟩ <= bound on a node's edges."""

    coefficients: Floats
    bound: float


class _Chain(NamedTuple):
    """The nested sets `order[:k + 1]`, their ranks, and a base that attains all those ranks."""

    order: Ints
    ranks: Ints
    base: Mask

    @classmethod
    def of(cls, node: Node, scores: Floats) -> "_Chain":
        order = np.argsort(-scores, kind="stable")
        base = node.greedy(-np.argsort(order).astype(float))
        return cls(order, np.cumsum(base[order]), base)

    def slacks(self, point: Floats) -> Floats:
        return self.ranks - np.cumsum(point[self.order])


def violated_cut(node: Node, beta: Floats, tol: float) -> Cut | None:
    """An inequality of one node that `beta` breaks by more than `tol`, if there is one."""
    if not node.is_matroid:
        return _separating_plane(node, beta, tol)
    with progress("separating", "steps") as advance:
        for residual, chain in _searches(node, beta):
            slacks = chain.slacks(beta)
            if slacks.min() < -tol:
                return _closed(node, chain, int(slacks.argmin()))
            if np.maximum(residual, 0).sum() <= tol:
                break
            advance()
    return None


def _searches(node: Node, beta: Floats) -> Iterator[tuple[Floats, _Chain]]:
    """β - y for points y of the polytope, each with the sets most likely to be violated."""
    chain = _Chain.of(node, beta)
    yield beta - chain.base, chain
    if len(beta) > _FEW_EDGES and chain.ranks[-1] == node.ranks[0]:
        # Scaling fits the marginals to β, where Wolfe's algorithm needs a step for every edge.
        numbers = np.zeros(node.edges.max() + 1, np.int64)
        numbers[node.edges] = np.arange(len(beta))
        side, goal = Side([node.renumbered(numbers)]), logit(beta.clip(_TINY, 1 - _TINY))
        for fit in islice(scaling(side, goal, goal, memory=_MEMORY), _SCALING_SWEEPS):
            logits = fit.response.logits.clip(logit(_TINY), -logit(_TINY))
            yield beta - expit(logits), _Chain.of(node, goal - logits)
    for mixture in approach(beta, node.greedy):
        yield mixture.residual, _Chain.of(node, mixture.residual)


def _closed(node: Node, chain: _Chain, last: int) -> Cut:
    """The rank inequality of a set of the chain, strengthened by every edge that the set spans."""
    size = len(chain.order)
    drops, adds, hubs = node.exchanges(chain.base)
    beyond = np.zeros(size + 1 + hubs, dtype=bool)
    beyond[:size] = chain.base
    beyond[chain.order[: last + 1]] = False
    while not beyond[reached := adds[beyond[drops]]].all():
        beyond[reached] = True
    return Cut(1.0 - beyond[:size], float(chain.ranks[last]))


def _separating_plane(node: Node, beta: Floats, tol: float) -> Cut | None:
    """The facets of a table that is no matroid may have any coefficients."""
    *_, nearest = approach(beta, node.greedy)
    normal = nearest.residual / max(np.abs(nearest.residual).max(), 1e-300)
    bound = float(normal @ node.greedy(normal))
    return Cut(normal, bound) if normal @ beta - bound > tol else None
