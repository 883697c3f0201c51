"""Huge log-weights, such as padding with -1e9, made moderate without changing any marginal.

A constant on all the choices of one node only scales Z. The best constants are the potentials of
the heaviest flow. They leave each arc with what it costs to depart from that flow, and an arc that
costs too much to matter is pinned. Each round settles the leading bits, and subtracts exactly.
"""

import math
from typing import NamedTuple

import numpy as np

from betheopt.foundations.arrays import Floats, Ints, Mask
from betheopt.foundations.errors import ModelError
from betheopt.stable.presolve.intersection import heaviest_base, whole_unit
from betheopt.stable.presolve.min_cost import FlowNetwork
from betheopt.stable.presolve.reduction import Reduction

# At a vertex, every sweep adds about the widest log-weight to the messages. From this size on,
# their round-off soon exceeds the default tolerance.
WIDE = 2e3
_UNDERFLOW = 750.0  # e^-750 is 0 as a float.
HOPELESS = 1e10  # Beyond this, round-off moves a marginal by more than 1e-6.


class RecentredArcs(NamedTuple):
    """The arcs of a reduction's `FlowNetwork`, after recentring.

    Attributes:
        scores: The new log-weights; 0 at a pinned arc.
        is_live: The arcs that are not pinned.
        flow: A valid configuration, which also gives the values of the pinned arcs.
        skew: Half of the left node's constant less the right node's.
    """

    scores: Floats
    is_live: Mask
    flow: Mask
    skew: Floats


def recentre(reduction: Reduction, log_weights: Floats) -> RecentredArcs:
    """Recentre the free edges' `log_weights`, and the log-values of the nodes' empty choices."""
    left, right = reduction.left, reduction.right
    network, flow = FlowNetwork.of(left, right, reduction.restrict(reduction.base))
    scores = FlowNetwork.scores(left, right, log_weights)
    errors, total = np.zeros(len(scores)), np.zeros(network.outside + 1)
    is_live, widest = np.ones(len(scores), dtype=bool), math.inf
    while WIDE <= (width := np.abs(scores[is_live]).max(initial=0)) < widest / 2:
        live, widest = network.only(is_live), width
        unit = whole_unit(width, network.outside)
        best, potentials = live.heaviest(np.round(scores[is_live] / unit), flow[is_live])
        total += unit * potentials
        shifts = unit * (potentials[live.heads] - potentials[live.tails])
        scores[is_live], errors[is_live] = _added(scores[is_live], errors[is_live], shifts)
        if left.cardinalities and right.cardinalities:
            flow[is_live] = best
        else:  # The flow knows only the nodes' totals.
            flow = _heaviest_valid(reduction, network, scores, is_live, flow)
        losses = np.where(flow, scores, -scores) * is_live
        is_live &= losses <= _depth(reduction, flow) - 2 * np.minimum(losses, 0).sum()
    if width > HOPELESS:
        raise ModelError(
            f"log-weights of size {width:.0e} cannot be avoided and are no constant on a node, so "
            "round-off would decide the answer; forbid edges with -inf, or drop what is padded"
        )
    return RecentredArcs(
        scores * is_live, is_live, flow, (total[network.tails] + total[network.heads]) / 2
    )


def _added(high: Floats, low: Floats, term: Floats) -> tuple[Floats, Floats]:
    """high + low + term, again as a float and its error (Knuth's two-sum)."""
    high, error = _two_sum(high, term)
    return _two_sum(high, low + error)


def _two_sum(a: Floats, b: Floats) -> tuple[Floats, Floats]:
    total = a + b
    share = total - a
    return total, (a - (total - share)) + (b - share)


def _heaviest_valid(
    reduction: Reduction, network: FlowNetwork, scores: Floats, is_live: Mask, flow: Mask
) -> Mask:
    left, right, size = reduction.left, reduction.right, len(reduction.free)
    pin = 4 * (np.abs(scores[is_live]).sum() + 1)
    scores = np.where(is_live, scores, np.where(flow, pin, -pin))
    nodes: Ints = np.minimum(network.tails, network.heads)[size:]
    empties = np.bincount(nodes, scores[size:], network.outside)
    on_edges = scores[:size] - empties[network.tails[:size]] - empties[network.heads[:size]]
    return FlowNetwork.of(left, right, heaviest_base(left, right, on_edges))[1]


def _depth(reduction: Reduction, flow: Mask) -> float:
    """A loss after which all the configurations together weigh nothing beside that of `flow`."""
    depth = _UNDERFLOW + min(len(flow) * math.log(2), flow.sum() * math.log(len(flow)))
    for batch in (*reduction.left.batches, *reduction.right.batches):
        if not batch.equal_values:
            log_p = batch.messages(np.zeros(len(batch.edges)))[1]
            depth += (log_p - batch.log_values(flow[batch.edges])).sum()
    return depth
