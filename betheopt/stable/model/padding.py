"""From a model with huge log-weights to an equivalent one with moderate log-weights."""

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from betheopt.foundations.arrays import Floats, Mask
from betheopt.foundations.errors import ModelError
from betheopt.foundations.kernels import kernel
from betheopt.stable.presolve.recentring import HOPELESS, WIDE, recentre

if TYPE_CHECKING:
    from betheopt.stable.model.stable_model import StableModel


class Recentred(NamedTuple):
    """A model with moderate log-weights and the same marginals, whose log Z is `offset` less.

    The messages of the first model are this one's, with `skew` added to those that go to the left
    and taken from those that go to the right. If negligible edges were dropped first,
    they had at most the share `lost` of Z.
    """

    model: "StableModel"
    offset: float
    skew: Floats
    lost: float = 0.0


def recentred(original: "StableModel") -> Recentred | None:
    """None if there is no need. Weights that were not given as logarithms are always moderate."""
    sides = original.left, original.right
    batches = sides[0].batches + sides[1].batches
    widest = _widest(original.all_log_weights) if original.all_weights is None else 0.0
    for batch in batches:
        widest = max(widest, _widest(batch.log_empty)) if batch.empty is None else widest
    if widest < WIDE:
        return None
    # An edge is pinned only if its loss exceeds the entropy of all the configurations.
    entropy = min(side.ranks.sum() for side in sides) * math.log(original.layout.size + 1)
    if (widest < entropy and not _is_padded(original)) or original.witness:
        return None
    if not all(batch.is_matroid for batch in batches):  # Recentring needs a valid configuration.
        if widest > HOPELESS and _is_padded(original):
            raise ModelError("with a table that is no matroid, take out the nodes' padding first")
        return None
    reduction = original.reduction
    free, size = reduction.free, len(reduction.free)
    scores, is_live, flow, skew = recentre(reduction, reduction.restrict(original.all_log_weights))
    chosen = reduction.extend(flow[:size]) > 0
    is_pinned, first, changed = reduction.extend(~is_live[:size], 1, 1) > 0, size, []
    for side, minor in zip(sides, (reduction.left, reduction.right), strict=True):
        nodes = side.owner[free[minor.first_edges[minor.optional]]]
        own = slice(first, first := first + len(nodes))
        log_empty = np.where(side.optional, 0.0, -np.inf)
        log_empty[nodes] = np.where(is_live[own] | flow[own], scores[own], -np.inf)
        is_pinned |= np.isin(side.owner, nodes[flow[own] & ~is_live[own]])
        changed.append(side.with_empty(log_empty))
    logs = np.where(is_pinned & ~chosen, -np.inf, reduction.extend(scores[:size], 0.0, 0.0))
    fields = {"all_weights": None, "all_log_weights": logs, "left": changed[0], "right": changed[1]}
    fields |= {"forced": is_pinned & chosen, "excluded": is_pinned & ~chosen}
    model = original.replaced(recentred=None, residual=None, **fields)
    terms = np.append(_log_terms(original, chosen), -_log_terms(model, chosen))
    return Recentred(model, math.fsum(terms), reduction.extend(skew[:size], 0.0, 0.0))


def _log_terms(model: "StableModel", chosen: Mask) -> Floats:
    values = (side.log_values(chosen) for side in (model.left, model.right))
    return np.concatenate([model.all_log_weights[chosen], *values])


def _is_padded(model: "StableModel") -> bool:
    """Whether even the best choice of some node is huge, unlike the tail of a Gaussian kernel."""
    for side in model.left, model.right:
        best = side.log_empty.copy()
        np.maximum.at(best, side.owner, model.all_log_weights)
        if _widest(best) >= WIDE / 2:
            return True
    return False


@kernel
def _widest(logs: Floats) -> float:
    """The size of the largest finite entry."""
    widest = 0.0
    for log in logs:
        widest = max(widest, abs(log) if log > -np.inf else 0.0)
    return widest
