"""Many small models as the independent parts of one, so that they share its fixed costs."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from betheopt.foundations.arrays import offsets
from betheopt.foundations.errors import ConvergenceError, ModelError
from betheopt.foundations.settings import Settings
from betheopt.stable.messages.certificate import Point
from betheopt.stable.messages.result import StableResult, answer
from betheopt.stable.model.layout import Layout
from betheopt.stable.model.stable_model import StableModel
from betheopt.stable.nodes.side import Side


def solve_together(
    models: Sequence[Any], verb: Callable[..., Any], options: dict[str, Any]
) -> list[StableResult | None]:
    """Each model's result from one call of `solve` or `spa`, or None where that is not enough.

    The union's gap is relative to the sum of all the values, so each model's own bracket is worked
    out from its share of the messages, and must close.
    """
    results: list[StableResult | None] = [None] * len(models)
    joined = [k for k, model in enumerate(models) if len(models) > 1 and _can_join(model)]
    if len(joined) < 2:
        return results
    cores = [models[k].core for k in joined]
    firsts = offsets([len(core.log_weights) for core in cores])
    left, right = (
        Side(
            batch.renumbered(np.arange(first, first + side.size))
            for side, first in zip(sides, firsts, strict=False)
            for batch in side.batches
        )
        for sides in ([core.left for core in cores], [core.right for core in cores])
    )
    w = np.concatenate([core.log_weights for core in cores])
    try:
        settings = Settings(**options)
        whole = verb(StableModel.assemble(left, right, Layout(len(w)), None, w), **options)
    except (ConvergenceError, ModelError):
        return results
    u, v = (np.split(messages + w / 2, firsts[1:-1]) for messages in whole.messages)
    for k, point in zip(joined, map(Point.at, cores, u, v), strict=True):
        if point.bracket.is_closed(settings.tol):
            results[k] = answer(models[k], point, point.bracket, history=whole.history)
    return results


def _can_join(model: Any) -> bool:
    """Whether a model has free edges, moderate weights and only cardinality nodes."""
    if not (isinstance(model, StableModel) and model.left.flat and model.right.flat):
        return False
    return not (model.recentred or model.witness) and len(model.reduction.free) > 0
