"""The vertices of L_E, which are the valid configurations: any one, or the heaviest."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment

from betheopt.foundations.arrays import Floats, Mask
from betheopt.foundations.errors import TooLargeError
from betheopt.foundations.result import MapState
from betheopt.stable.model.assignment import Assignment
from betheopt.stable.model.layout import EdgeValues
from betheopt.stable.model.point_process import PointProcess
from betheopt.stable.model.stable_model import StableModel
from betheopt.stable.nodes.listing import Listing
from betheopt.stable.nodes.protocol import Node
from betheopt.stable.nodes.side import Side
from betheopt.stable.nodes.table import Tables
from betheopt.stable.polytope.integer import IntegerProgram
from betheopt.stable.polytope.separation import flat_point, require_stable
from betheopt.stable.presolve.intersection import heaviest_base
from betheopt.stable.presolve.min_cost import FlowNetwork
from betheopt.stable.presolve.reduction import Reduction

_DENSE = 10  # cells for each edge, at most


def common_base(model: StableModel) -> Any:
    """A valid configuration: a set of edges that is a base at every node.

    Args:
        model: A real-stable model.

    Returns:
        0s and 1s, laid out as marginals are.

    Raises:
        ModelError: If there is none. It carries the model's witness.

    Example:
        >>> import betheopt as bo
        >>> bo.polytope.common_base(bo.models.permanent([[0, 2], [3, 4]])).tolist()
        [[0, 1], [1, 0]]
    """
    require_stable(model)
    reduction = model.reduction
    if model.has_matroids:
        return laid_out(model, reduction.base)
    return max_weight_base(model, np.zeros(model.layout.size))


def max_weight_base(model: StableModel, scores: "EdgeValues | None" = None) -> Any:
    """The valid configuration x that maximises Σ_e scores[e] x[e].

    Args:
        model: A real-stable model. The nodes' own values play no part.
        scores: Finite numbers of any sign, laid out as marginals are. By default, the model's
            log-weights.

    Returns:
        0s and 1s, laid out as marginals are.

    Raises:
        ModelError: If no configuration is valid. It carries the model's witness.

    Example:
        >>> import betheopt as bo
        >>> model = bo.models.permanent([[1, 1], [1, 1]])
        >>> bo.polytope.max_weight_base(model, [[0, 2], [1, 0]]).tolist()
        [[0, 1], [1, 0]]
    """
    require_stable(model)
    reduction = model.reduction
    flat = model.log_weights if scores is None else flat_point(model.support, scores, "scores")
    chosen = _heaviest(model, reduction.restrict(model.layout.padded(flat, 0.0)), [])
    return laid_out(model, reduction.extend(chosen))


def map_state(model: StableModel) -> MapState:
    """The configuration that maximises ∏_nodes f(x) ∏_e weights[e]^x[e].

    A flow or matroid intersection finds it where each node values all its bases alike. Other nodes
    make the problem NP-hard: a point process is searched by branch and bound, and the rest enter
    an integer program with their bases listed.

    Raises:
        ModelError: If no configuration is valid. It carries the model's witness.
        TooLargeError: If an NP-hard problem is past its limit.
    """
    centred = model.recentred.model if model.recentred else model
    reduction, listings = centred.reduction, []
    if isinstance(model, PointProcess) and (model.layout.hidden or not model.is_listable):
        chosen = model.heaviest()
    else:
        spare_scores = model.spare_scores if isinstance(model, Assignment) else 0.0
        scores = reduction.restrict(centred.all_log_weights + spare_scores)
        for side in reduction.left, reduction.right:
            # An at-most-one node loses its `empty` weight by taking an edge.
            scores = scores - np.where(side.optional, side.log_empty, 0.0)[side.owner]
            listings += [_tabulated(batch) for batch in side.batches if not batch.equal_values]
        valued = [listing for listing in listings if not Tables.of(listing).equal_values]
        chosen = reduction.extend(_heaviest(centred, scores, valued)) > 0
    log_weight = model.log_value(chosen) + model.all_log_weights[: len(chosen)][chosen].sum()
    state = MapState(configuration=laid_out(model, chosen), log_weight=float(log_weight))
    return state.noted(model.note)


def has_only_counters(model: StableModel) -> bool:
    """Whether bounds and totals describe L_E, so that its points are flows."""
    return bool(model.left.counters.all() and model.right.counters.all())


def laid_out(model: StableModel, chosen: Mask) -> Any:
    """A configuration as zeros and ones, in the shape and kind of the model's marginals."""
    return model.layout.wrap(chosen.astype(np.int64))


def best_vertex(reduction: Reduction, scores: Floats) -> Mask:
    """The free edges of the common base of greatest total score."""
    left, right = reduction.left, reduction.right
    if not (left.cardinalities and right.cardinalities):
        return _at_full_precision(partial(heaviest_base, left, right), scores)
    if left.is_rank_one and right.is_rank_one:
        chosen = _assigned(left, right, scores)
        if chosen is not None:
            return chosen
    network, flow = FlowNetwork.of(left, right, reduction.restrict(reduction.base))
    padded = np.zeros(len(flow))
    padded[: len(scores)] = scores
    return _at_full_precision(lambda own: network.heaviest(own, flow)[0], padded)[: len(scores)]


def _assigned(left: Side, right: Side, scores: Floats) -> Mask | None:
    """The heaviest matching by SciPy, which is faster on a dense matrix; None if it is not one."""
    shape = len(left.ranks), len(right.ranks)
    optional = np.count_nonzero(left.optional), np.count_nonzero(right.optional)
    if (
        shape[0] * shape[1] > _DENSE * len(scores)
        or optional[0] % shape[0]
        or optional[1] % shape[1]
    ):
        return None
    is_partial, edges = all(optional), np.full(shape, -1)
    edges[left.owner, right.owner] = np.arange(len(scores))
    if np.count_nonzero(edges >= 0) < len(scores):  # Some edges are parallel.
        return None
    matrix = np.append(scores, -np.inf)[edges]
    cells = linear_sum_assignment(np.maximum(matrix, 0) if is_partial else matrix, maximize=True)
    chosen = np.zeros(len(scores), dtype=bool)
    chosen[edges[cells][matrix[cells] > (0 if is_partial else -np.inf)]] = True
    return chosen


def _heaviest(model: StableModel, scores: Floats, valued: list[Listing]) -> Mask:
    """The free edges that maximise their scores plus the log-values of some tables."""
    reduction = model.reduction
    if not len(scores):
        return np.zeros(0, dtype=bool)
    if not valued and model.has_matroids:
        return best_vertex(reduction, scores)
    program = IntegerProgram(reduction, valued, model.has_matroids)
    return _at_full_precision(program.maximise, program.objective(scores))[: len(scores)]


def _at_full_precision(maximise: Callable[[Floats], Mask], scores: Floats) -> Mask:
    """Raise hopeless scores, such as -1e30 for "never", which would round the others away."""
    while True:
        chosen = maximise(scores)
        # Anything that takes a score this low is worse than `chosen`, by far more than round-off.
        floor = 2 * scores[chosen].sum() - 3 * np.maximum(scores, 0).sum()
        if floor == 0 or scores.min() >= 10 * floor:
            return chosen
        scores = np.maximum(scores, floor)


def _tabulated(batch: Node) -> Listing:
    try:
        return batch.tabulate()
    except TooLargeError as error:
        raise TooLargeError(
            f"map_state is NP-hard for nodes with values of their own, and {error}; "
            "bo.polytope.max_weight_base maximises the edge weights alone"
        ) from error
