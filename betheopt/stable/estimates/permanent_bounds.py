"""Upper bounds for the parts that are permanents of square matrices."""

import math

import numpy as np
from scipy.special import gammaln

from betheopt.foundations.arrays import Floats, Mask, has_twin, owners
from betheopt.stable.estimates.entropy_bound import MARGIN
from betheopt.stable.estimates.parts import Parts
from betheopt.stable.presolve.core import StableCore


def matching_parts(core: StableCore, parts: Parts) -> tuple[Mask, Mask]:
    """The parts whose nodes take at most one edge, and exactly one, with no parallel edges."""
    matchings, permanents = np.ones((2, parts.total), dtype=bool)
    for side, labels in zip((core.left, core.right), parts.nodes, strict=True):
        matchings[labels[~side.counters | (side.ranks != 1)]] = False
        permanents[labels[side.optional]] = False
    if matchings.any():
        matchings[parts.nodes[0][has_twin(core.left.owner, core.right.owner)]] = False
    return matchings, matchings & permanents


def anari_rezaei(bethe: Floats, parts: Parts, permanents: Mask) -> tuple[str, Floats]:
    """per(A) <= 2^(n/2) Z_B, given an upper bound on each part's log Z_B."""
    excess = np.bincount(parts.nodes[0]) * (math.log(2) / 2 + MARGIN)
    return "Z <= 2^(n/2) Z_B (Anari and Rezaei)", np.where(permanents, bethe + excess, np.inf)


def bregman(
    core: StableCore, parts: Parts, permanents: Mask, number: int, shifts: Floats
) -> tuple[str, Floats]:
    """per(A) <= ∏_i Σ_k a_ik (γ_k - γ_(k-1)), with each row in descending order and γ_k = k!^(1/k).

    This is Soules's extension of Bregman's bound, which it equals on a 0/1 matrix. The rows are
    the nodes of side `number`, and each column is first scaled by its edges' largest e^shift.
    """
    rows, columns = (core.left, core.right)[:: 1 - 2 * number]
    scales = columns.reduce(np.maximum, shifts)
    logs = core.log_weights + scales[columns.owner]
    tops, row_of = rows.reduce(np.maximum, logs), owners(rows.starts)
    # One sort orders every row at once. It rounds the entries, so they are raised to cover that.
    keys = np.sort(2 * row_of - np.exp(logs[rows.edges] - tops[row_of]))
    entries = 2 * row_of - keys + np.spacing(2.0 * len(tops))
    counts = np.arange(1, np.diff(rows.starts).max() + 1)
    gains = np.diff(np.exp(gammaln(counts + 1) / counts), prepend=0)
    sums = np.add.reduceat(
        entries * gains[np.arange(rows.size) - rows.starts[row_of]], rows.starts[:-1]
    )
    noise = MARGIN * (np.abs(tops) + np.diff(rows.starts))
    values = parts.sum_nodes(number, tops + np.log(sums) + noise)
    values += parts.sum_nodes(1 - number, 2 * MARGIN * np.abs(scales) - scales)
    return "Bregman's bound, as Soules extended it to weights", np.where(permanents, values, np.inf)
