"""Bethe's fields, tempered where they are overconfident.

Around a tight cycle the Bethe messages count the same evidence again and again, and at a vertex
they rule out configurations of real weight. Adding Σ κ [β log β + (1 - β) log(1 - β)] to the free
energy stops that. With κ the edge's lesser share of its nodes' variances, a 2×2 permanent gets its
exact proposal, while a dense model, where Bethe is nearly right, is hardly changed.
"""

import numpy as np

from betheopt.foundations.arrays import has_twin
from betheopt.foundations.clock import check_time
from betheopt.stable.estimates.bethe_point import variance_shares
from betheopt.stable.messages.certificate import Point, Response

_SWEEPS = 200
_SETTLED = 0.02  # a change of the fields too small to matter to a proposal
_DAMPING = 0.3
_HIDDEN_SHARE = 0.25  # for cycles that are tighter than a node's variance suggests


def tempered(point: Point) -> Point:
    """The fixed point of u + v = w + (1 - κ) logit β, roughly, for stable nodes."""
    core, responses = point.core, [point.left, point.right]
    sides, logits = (core.left, core.right), [own.logits for own in responses]
    plain = np.logical_and(*(side.counters[side.owner] for side in sides))
    floor = np.where(plain, 0.0, _HIDDEN_SHARE)
    # Parallel edges make a cycle of half the length, so each must resist twice as much.
    doubling = 1 + np.isin(core.left.owner, has_twin(core.left.owner, core.right.owner))
    for _ in range(_SWEEPS):
        check_time()
        shares = map(variance_shares, sides, logits)
        kappa, error = np.maximum(doubling * np.minimum(np.minimum(*shares), 0.5), floor), 0.0
        for side in (0, 1):
            own, heard = responses[side], responses[1 - side]
            change = core.log_weights + heard.messages - own.fields
            # With one side's logits alone, κ = 1 would never make the two agree.
            change -= kappa * (logits[0] + logits[1]) / 2
            responses[side] = Response.of(sides[side], own.fields + (1 - _DAMPING) * change)
            logits[side] = responses[side].logits
            error = max(error, (np.abs(change) / (1 + np.abs(logits[1 - side]))).max())
        if error < _SETTLED:
            break
    return Point(core, *responses)
