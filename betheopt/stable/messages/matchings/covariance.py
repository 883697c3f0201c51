"""The covariance of a matching model: the inverse of the Hessian of F, over the margins."""

from collections.abc import Callable

import numpy as np

from betheopt.foundations.arrays import Floats, Ints, Mask
from betheopt.foundations.kernels import kernel
from betheopt.stable.messages.matchings.hessian import (
    HessianFactor,
    MatchingPattern,
    arrange,
    empty_factor,
    factorise,
    gather,
    is_affordable,
    respond,
)
from betheopt.stable.presolve.flows import connected_parts

_LEAST_BELIEF = 1e-18
_SURE = 1 - 1e-7  # A node that is matched with this chance never stays empty.
# A barrier as strong as the marginals' error keeps a vertex, where F is linear, from moving.
_BARRIER = 1e-12


def matching_covariance(
    rows: Ints, columns: Ints, row_optional: Mask, column_optional: Mask, marginals: Floats
) -> Callable[[Floats], Floats] | None:
    """The product with the covariance, or None if its factor is too large.

    It needs only the marginals of the edges from `rows` to `columns`, and no presolve.
    """
    edges = np.flatnonzero(marginals > _LEAST_BELIEF)
    edges = edges[~_in_bare_cycle(rows[edges], columns[edges], marginals[edges])]
    edges = edges[np.argsort(rows[edges], kind="stable")]
    ends, beliefs = (rows[edges], columns[edges]), marginals[edges]
    pattern = arrange(*ends, row_optional, column_optional)
    if not is_affordable(pattern):
        return None
    row_sums, column_sums = (
        np.bincount(nodes, beliefs, len(optional))[optional]
        for nodes, optional in zip(ends, (row_optional, column_optional), strict=True)
    )
    beta = gather(pattern, beliefs, 1 - column_sums, 1 - row_sums, column_sums)
    beta, factor = np.maximum(beta, _LEAST_BELIEF), empty_factor(pattern)
    _factorise_all(pattern, beta, _BARRIER / beta, factor)
    entries = np.flatnonzero(pattern.sources < len(edges))
    edges = edges[pattern.sources[entries]]

    def product(x: Floats) -> Floats:
        force, changes = np.zeros(len(beta)), np.zeros(len(x))
        force[entries] = x[edges]
        changes[edges] = _respond_all(
            pattern, factor._replace(scratch=factor.scratch.copy()), force
        )[entries]
        return changes

    return product


def _in_bare_cycle(rows: Ints, columns: Ints, beliefs: Floats) -> Mask:
    """The edges of the parts that have just two configurations, between which F is linear.

    Their marginals are a step function of the weights, so we give the slope 0 even at the step.
    """
    is_plain = np.ones(len(rows), bool)
    for nodes in rows, columns:
        is_plain &= ((np.bincount(nodes) == 2) & (np.bincount(nodes, beliefs) > _SURE))[nodes]
    if not is_plain.any():
        return is_plain
    parts = connected_parts(rows, columns)
    return np.bincount(parts, ~is_plain)[parts] == 0


@kernel
def _factorise_all(
    pattern: MatchingPattern, beta: Floats, y: Floats, factor: HessianFactor
) -> None:
    for part in range(len(pattern.part_rows) - 1):
        factorise(pattern, part, beta, y, factor)


@kernel
def _respond_all(pattern: MatchingPattern, factor: HessianFactor, force: Floats) -> Floats:
    step, (excess, prices) = np.empty(len(force)), np.zeros((2, len(pattern.bands)))
    for part in range(len(pattern.part_rows) - 1):
        respond(pattern, part, factor, force, excess, step, prices, np.int64(2))
    return step
