"""The covariance of a matching model: the inverse of the Hessian of F, over the margins."""

from collections.abc import Callable

import numpy as np

from betheopt.foundations.arrays import Floats, Ints, Mask
from betheopt.foundations.kernels import in_threads, kernel
from betheopt.stable.messages.matchings.hessian import (
    HessianFactor,
    MatchingPattern,
    arrange,
    empty_factor,
    factorise,
    is_affordable,
    respond,
)
from betheopt.stable.presolve.flows import connected_parts

_TASK = 40_000  # edges that a thread takes at a time
_LEAST_BELIEF = 1e-18
_SURE = 1 - 1e-7  # A node that is matched with this chance never stays empty.
# A barrier as strong as the marginals' error keeps a vertex, where F is linear, from moving.
_BARRIER = 1e-12


def matching_covariance(
    rows: Ints, columns: Ints, row_optional: Mask, column_optional: Mask, marginals: Floats
) -> Callable[[Floats], Floats] | None:
    """The product with the covariances of a stack of models, or None if a factor is too large.

    The models share the edges from `rows` to `columns`, and the other arrays have a row for each.
    It needs only their marginals, and no presolve.
    """
    by_row = _totals(rows, row_optional.shape[1], marginals)
    by_column = _totals(columns, column_optional.shape[1], marginals)
    # What each entry of the pattern may stand for: an edge, or an at-most-one node's other outcome.
    empty = (1 - by_column[0]) * column_optional, (1 - by_row[0]) * row_optional
    beliefs, size = np.hstack([marginals, *empty, by_column[0]]), len(rows)
    beliefs[_bare_cycles(rows, columns, by_row, by_column, marginals)] = 0.0
    edges = np.flatnonzero(beliefs[:, :size].max(axis=0) > _LEAST_BELIEF)
    edges = edges[np.argsort(rows[edges], kind="stable")]
    may_miss, may_idle = row_optional.max(axis=0), column_optional.max(axis=0)
    pattern = arrange(rows[edges], columns[edges], may_miss, may_idle)
    if not is_affordable(pattern):
        return None
    others = size + np.flatnonzero(np.concatenate([may_idle, may_miss, may_idle]))
    sources, kept = np.append(edges, others)[pattern.sources], empty_factor(pattern)
    if is_single := len(beliefs) == 1:  # One model's factor is kept, and a stack's would be large.
        _products(pattern, sources, beliefs, np.zeros((1, size)), kept, False)

    def product(x: Floats) -> Floats:
        def run(own: slice) -> Floats:
            room = (
                kept._replace(scratch=kept.scratch.copy()) if is_single else empty_factor(pattern)
            )
            return _products(pattern, sources, beliefs[own], x[own], room, is_single)

        x, count = np.ascontiguousarray(x.reshape(len(beliefs), size)), 1 + _TASK // size
        tasks = (slice(first, first + count) for first in range(0, len(x), count))
        return np.concatenate(in_threads(run, tasks), axis=None)

    return product


def _bare_cycles(
    rows: Ints, columns: Ints, by_row: Floats, by_column: Floats, marginals: Floats
) -> tuple[Ints, Ints]:
    """The models and edges of the parts with just two configurations, between which F is linear.

    Their marginals are a step function of the weights, so we give the slope 0 even at the step.
    """
    has_two = [(counts == 2) & (sums > _SURE) for sums, counts in (by_row, by_column)]
    suspects = np.flatnonzero(has_two[0].any(axis=1) & has_two[1].any(axis=1))
    models, edges = np.nonzero(marginals[suspects] > _LEAST_BELIEF)
    models = suspects[models]
    ends = models * by_row.shape[2] + rows[edges], models * by_column.shape[2] + columns[edges]
    is_bare = has_two[0].ravel()[ends[0]] & has_two[1].ravel()[ends[1]]
    if is_bare.any():
        parts = connected_parts(*ends)
        is_bare = np.bincount(parts, ~is_bare)[parts] == 0
    return models[is_bare], edges[is_bare]


@kernel
def _totals(nodes: Ints, count: int, marginals: Floats) -> Floats:
    """For each model and node, the sum of its marginals and the number that are not negligible."""
    totals = np.zeros((2, len(marginals), count))
    for k in range(len(marginals)):
        for e in range(len(nodes)):
            totals[0, k, np.uint64(nodes[e])] += marginals[k, e]
            totals[1, k, np.uint64(nodes[e])] += marginals[k, e] > _LEAST_BELIEF
    return totals


@kernel
def _products(
    pattern: MatchingPattern,
    sources: Ints,
    beliefs: Floats,
    x: Floats,
    factor: HessianFactor,
    is_factorised: bool,
) -> Floats:
    """Each model's product. `sources` has the place of each entry among the beliefs."""
    (beta, y, force, step), changes = np.empty((4, len(sources))), np.zeros(x.shape)
    excess, prices = np.zeros((2, len(pattern.bands)))
    for k in range(len(x)):
        for e, source in enumerate(sources):
            beta[e] = max(beliefs[k, source], _LEAST_BELIEF)
            y[e], force[e] = _BARRIER / beta[e], x[k, source] if source < x.shape[1] else 0.0
        for part in range(len(pattern.part_rows) - 1):
            if not is_factorised:
                factorise(pattern, part, beta, y, factor)
            respond(pattern, part, factor, force, excess, step, prices, np.int64(2))
        for e, source in enumerate(sources):
            if source < x.shape[1] and beta[e] > _LEAST_BELIEF:
                changes[k, source] = step[e]
    return changes
