"""The entropy bound. For any shifts λ on the edges,

    log Z <= Σ_a log p_a(e^(w + λ)) + Σ_b max_S [log f_b(S) - λ(S)],

where a runs over the nodes of one side, which are *summed*, and b over the other's. The right-hand
side is convex in λ, and we evaluate it ourselves at whatever λ a search ends on.
"""

from functools import partial

import numpy as np
from scipy.special import expit

from betheopt.foundations.arrays import Floats
from betheopt.stable.estimates.bethe_point import minimise, typical_messages
from betheopt.stable.estimates.parts import Parts
from betheopt.stable.messages.certificate import TERM_ERROR, Point, Response
from betheopt.stable.presolve.core import StableCore

MARGIN = 4 * TERM_ERROR  # Each term of a bound is rounded outwards by this share of its size.
_TEMPERATURES = 1.0, 0.2, 0.04  # A descent would stop at the first kink of a true maximum.
_WORK = 2e7  # edges visited in one descent, which is a fraction of a second
_CALL_WORK = 2000  # what Python's overhead for a batch of nodes is worth, in edges
_EVALUATIONS = 8, 150
_GAIN = 1e-4  # the share of the bracket's width that is worth another step


def best_shifts(point: Point, number: int, bethe: float) -> Floats:
    """Good shifts for summing over side `number`, by a descent from the Bethe messages."""
    core, heard = point.core, (point.right, point.left)[number]
    summed, maximised = (core.left, core.right)[:: 1 - 2 * number]
    # Some best λ is constant on each cardinality node, so its edges share one unknown.
    loose, unknown_of = np.flatnonzero(~maximised.counters[maximised.owner]), maximised.owner.copy()
    unknown_of[loose] = len(maximised.ranks) + np.arange(len(loose))
    limits = np.append(-maximised.log_empty, np.full(len(loose), np.inf))
    gather = partial(np.bincount, unknown_of, minlength=len(limits))

    def smoothed(temperature: float, unknowns: Floats) -> tuple[float, Floats]:
        """The bound with its maxima softened, less log Z_B, and the gradient."""
        response = Response.of(summed, core.log_weights + unknowns[unknown_of])
        peaks, marginals = maximised.soft_max(-unknowns[unknown_of], temperature)
        return response.log_p.sum() + peaks.sum() - bethe, gather(
            expit(response.logits) - marginals
        )

    batches = summed.batches + maximised.batches
    cost = sum(_CALL_WORK + np.diff(b.starts) @ (1 + b.ranks / 20) for b in batches)
    evaluations = int(np.clip(_WORK / cost, *_EVALUATIONS))
    curvatures = gather(expit(heard.logits) * expit(-heard.logits)) + 0.01
    x = np.minimum(np.append(typical_messages(maximised, heard), heard.messages[loose]), limits)
    cools = any((b.is_listable or b.equal_values) and not b.counts_only for b in maximised.batches)
    for temperature in _TEMPERATURES[: None if cools else 1]:
        x = minimise(partial(smoothed, temperature), x, limits, curvatures, evaluations, _GAIN)
    return x[unknown_of]


def entropy_bound(core: StableCore, parts: Parts, number: int, shifts: Floats) -> Floats:
    """The bound that sums over side `number`, for each part, rounded up."""
    summed, maximised = (core.left, core.right)[:: 1 - 2 * number]
    response = Response.of(summed, core.log_weights + shifts)
    sizes = (np.abs(core.log_weights) + np.abs(shifts)) * expit(response.logits) + 0.25
    values = MARGIN * parts.sum_edges(sizes)
    for side, terms in (number, response.log_p), (1 - number, maximised.log_max(-shifts)):
        values += parts.sum_nodes(side, terms + MARGIN * np.abs(terms))
    return values
