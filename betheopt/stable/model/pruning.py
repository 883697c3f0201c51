"""From a model whose edges are mostly negligible, as a narrow kernel's are, to one without them."""

from dataclasses import replace
from typing import TYPE_CHECKING, cast

import numpy as np

from betheopt.foundations.arrays import Floats
from betheopt.foundations.kernels import kernel
from betheopt.foundations.residues import exact_type
from betheopt.stable.presolve.intersection import Matroids
from betheopt.stable.presolve.negligible import DEPTH, EPSILON, WORTHWHILE, Residual, cut
from betheopt.stable.presolve.reduction import Reduction, presolve

if TYPE_CHECKING:
    from betheopt.stable.model.stable_model import StableModel

_FEW_EDGES = 400  # So few are quick to count, and then the tiniest marginal keeps its digits.
_GLANCE = 500  # edges


def residual_of(model: "StableModel") -> Residual | None:
    """None where a glance shows that pruning cannot pay, or cannot be proved."""
    if not (model.layout.size > _FEW_EDGES and model.left.flat and model.right.flat):
        return None
    is_wide = near_share(model.all_log_weights) <= WORTHWHILE
    return (
        Residual.of(model.core) if is_wide and not model.witness and model.core.left.size else None
    )


def lost_share(model: "StableModel") -> float:
    """The most that `pruned` loses of Z: the round-off of a product with one factor a node."""
    return EPSILON * (len(model.left.ranks) + len(model.right.ranks))


def pruned(model: "StableModel") -> "StableModel | None":
    """The model with its negligible edges forbidden. A count in whole numbers has none."""
    if not (residual := model.residual) or exact_type(model.all_weights):
        return None
    kept = residual.needed(lost_share(model) - EPSILON)
    if len(kept) > WORTHWHILE * residual.core.left.size:
        return None
    whole = model.reduction
    sides = cut(whole.left, kept), cut(whole.right, kept)
    inner = cast(Reduction, presolve(Matroids.unpinned(*sides), np.isin(kept, residual.taken)))
    edges, base = whole.free[kept], np.zeros(model.layout.size, dtype=bool)
    base[whole.fixed_ones], base[edges] = True, inner.base
    possible, logs = np.append(edges, whole.fixed_ones), np.full(len(base), -np.inf)
    logs[possible], constant = model.all_log_weights[possible], whole.log_constant
    inner = replace(
        inner, free=edges[inner.free], base=base, log_constant=inner.log_constant + constant
    )
    return model.replaced(all_weights=None, all_log_weights=logs, presolved=inner, residual=None)


@kernel
def near_share(w: Floats) -> float:
    """From some scattered edges, the share of the allowed ones that is not far down; 1 if few."""
    sample = np.empty(_GLANCE)
    for k in range(_GLANCE):
        sample[k] = w[k * 1_000_003 % len(w)]
    top, allowed, near = sample.max(), 0.0, 0.0
    for log in sample:
        allowed, near = allowed + (log > -np.inf), near + (log > top - DEPTH)
    return near / allowed if allowed * len(w) > _FEW_EDGES * _GLANCE else 1.0
