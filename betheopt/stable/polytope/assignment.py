"""The heaviest matching, by SciPy: the fast path for nodes that each take one edge at most."""

import numpy as np
from scipy.optimize import linear_sum_assignment

from betheopt.arrays import Floats, Mask
from betheopt.stable.side import Side

_CELLS = 4_000_000  # A matrix of this size, or one mostly of edges, is worth writing out densely.


def is_assignment(left: Side, right: Side) -> bool:
    """Whether the model is a dense matching, one of whose sides is indifferent to being covered."""
    if not all(side.cardinalities and (side.ranks == 1).all() for side in (left, right)):
        return False
    square = not (left.optional.any() or right.optional.any())
    dense = len(left.ranks) * len(right.ranks) <= max(_CELLS, 10 * left.size)
    return dense and bool(square or left.optional.all() or right.optional.all())


def heaviest_matching(left: Side, right: Side, scores: Floats) -> Mask:
    """An optional row gets a column of its own, of score 0."""
    if not right.optional.all():
        left, right = right, left
    optional, width = np.flatnonzero(left.optional), len(right.ranks)
    matrix = np.full((len(left.ranks), width + len(optional)), -np.inf)
    np.maximum.at(matrix, (left.owner, right.owner), scores)
    matrix[optional, width + np.arange(len(optional))] = 0.0
    partners = linear_sum_assignment(matrix, maximize=True)[1]
    matched = np.flatnonzero(partners[left.owner] == right.owner)
    # Of parallel edges, one with the best score.
    matched = matched[np.argsort(-scores[matched], kind="stable")]
    chosen = np.zeros(left.size, dtype=bool)
    chosen[matched[np.unique(left.owner[matched], return_index=True)[1]]] = True
    return chosen
