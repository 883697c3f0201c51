"""`bo.polytope.lottery`: samples whose mean is any given point of L_E."""

import numpy as np

from betheopt.foundations.arrays import Seed, as_generator
from betheopt.foundations.montecarlo.samples import checked_size
from betheopt.foundations.progress import progress
from betheopt.stable.estimates.sampling.samples import EdgeSamples
from betheopt.stable.model.layout import EdgeValues
from betheopt.stable.model.stable_model import StableModel
from betheopt.stable.polytope.faces import decompose, require_inside
from betheopt.stable.polytope.rounding import merged_bases, rounded_flows
from betheopt.stable.polytope.separation import flat_point, require_stable
from betheopt.stable.polytope.vertices import has_only_counters


def lottery(
    model: StableModel, beta: EdgeValues, size: int, rng: Seed = 0, tol: float = 1e-6
) -> EdgeSamples:
    """Independent valid configurations x with E[x] = β, for any β in L_E.

    Theorem 8 says that they exist, and dependent rounding draws them. The model's weights play no
    part, so this turns the marginals of a constrained `solve` into assignments that keep them.

    Args:
        model: A real-stable model.
        beta: The point, laid out as marginals are, or flat.
        size: How many to draw.
        rng: A seed or a NumPy generator. None draws afresh each time.
        tol: How far the point may lie outside L_E.

    Returns:
        Samples of equal weight. `samples[k]` is laid out as marginals are.

    Raises:
        ModelError: If the point is outside. Its witness is the violated `Inequality`.
        TooLargeError: If a node is no counter, and `decompose` refuses the point.

    Example:
        >>> import betheopt as bo
        >>> model = bo.models.permanent([[1, 1], [1, 1]])
        >>> bo.polytope.lottery(model, [[0.7, 0.3], [0.3, 0.7]], 1000).marginals.round(1).tolist()
        [[0.7, 0.3], [0.3, 0.7]]
    """
    require_stable(model)
    support, point = model.support, flat_point(model.support, beta, "beta")
    size, rng = checked_size(size, len(point) / 8), as_generator(rng)
    left, right = support.left, support.right
    if has_only_counters(support):
        require_inside(support, point, tol)
        draws = rounded_flows(left, right, support.completed(point), rng)
    else:
        # Round-off in beta must not break a tie, which would change every draw.
        draws = merged_bases(left, right, decompose(support, point.round(11), tol), rng)
    bits, logs = np.empty((size, (len(point) + 7) // 8), np.uint8), np.zeros(size)
    with progress("rounding", "draws", size) as advance:
        for row, chosen in zip(bits, draws, strict=False):
            row[:] = np.packbits(chosen[: len(point)])
            advance()
    return EdgeSamples(model=model, log_ratios=logs, bits=bits)
