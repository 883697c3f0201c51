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

from betheopt.arrays import Floats, Ints, Mask
from betheopt.conic.descent import descend
from betheopt.progress import progress
from betheopt.stable.nodes.protocol import Node
from betheopt.stable.polytope.nearest import approach

_FEW_EDGES = 30  # Up to here, Wolfe's algorithm needs no head start.
_SCALING_SWEEPS = 1000
_CERTAIN = 36.0  # Beyond this logit, a chance is 0 or 1 to round-off.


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


class _Fit(NamedTuple):
    """An iterate of `descend`, on the dual of the node's maximum-entropy problem."""

    objective: float
    next_term: Floats
    importance: Floats
    logits: Floats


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
        yield from _scaling(node, beta)
    for mixture in approach(beta, node.greedy):
        yield mixture.residual, _Chain.of(node, mixture.residual)


def _scaling(node: Node, beta: Floats) -> Iterator[tuple[Floats, _Chain]]:
    """Fit the node's marginals to β. Wolfe's algorithm would need a step for every edge."""
    goal = np.clip(logit(np.clip(beta, 0, 1)), -_CERTAIN, _CERTAIN)
    spread = np.sqrt(expit(goal) * expit(-goal))

    def fit_at(fields: Floats) -> _Fit:
        messages, log_p = node.messages(fields)
        logits = np.clip(fields + messages, -_CERTAIN, _CERTAIN)
        following = fields + (2 / 3) * (goal - logits)
        return _Fit(float(np.sum(log_p) - fields @ beta), following, spread, logits)

    for fit in islice(descend(fit_at, goal), _SCALING_SWEEPS):
        yield beta - expit(fit.logits), _Chain.of(node, goal - fit.logits)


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
    bound = normal @ node.greedy(normal)
    return Cut(normal, bound) if normal @ beta - bound > tol else None
