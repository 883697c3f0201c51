"""The fields that steer the sampler: Bethe's, tempered where they are overconfident.

Around a tight cycle the Bethe messages count the same evidence again and again, and at a vertex
they rule out configurations of real weight. Adding Σ κ [β log β + (1 - β) log(1 - β)] to the free
energy stops that. With κ the edge's lesser share of its nodes' variances, a 2×2 permanent gets its
exact proposal, while a dense model, where Bethe is nearly right, is hardly changed.
"""

import numpy as np

from betheopt.stable.bounds.anchor import nodes_of, variance_shares
from betheopt.stable.certificate import Point, Reading
from betheopt.stable.nodes.cardinality import Cardinalities

_SWEEPS = 200
_SETTLED = 0.02  # a change of the fields too small to matter to a proposal
_DAMPING = 0.3
_HIDDEN_SHARE = 0.15  # Other families may hide a tight cycle inside a node of large variance.


def tempered(point: Point) -> Point:
    """The fixed point of u + v = w + (1 - κ) logit β, roughly, starting from a Bethe point."""
    core, readings = point.core, [point.left, point.right]
    sides = core.left, core.right
    plain = np.logical_and(*(nodes_of(side, Cardinalities)[side.owner] for side in sides))
    floor = np.where(plain, 0.0, _HIDDEN_SHARE)
    if "unchecked" in (side.stability for side in sides):
        floor[:] = 1.0  # Only the full term makes the free energy convex whatever the nodes.
    for _ in range(_SWEEPS):
        shares = (variance_shares(s, r.logits) for s, r in zip(sides, readings, strict=True))
        kappa = np.maximum(np.minimum(np.minimum(*shares), 0.5), floor)
        largest = 0.0
        for own, other in ((0, 1), (1, 0)):
            heard, fields = readings[other], readings[own].fields
            change = core.log_weights + heard.messages - kappa * heard.logits - fields
            readings[own] = Reading.of(sides[own], fields + (1 - _DAMPING) * change)
            moved = np.abs(readings[own].logits - heard.logits) / (1 + np.abs(heard.logits))
            largest = max(largest, moved.max())
        if largest < _SETTLED:
            break
    return Point(core, *readings)
