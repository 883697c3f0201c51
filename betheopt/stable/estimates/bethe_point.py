"""The Bethe point, from which the bounds, the correction and the sampler all start."""

from collections.abc import Callable
from functools import wraps
from typing import Any, NamedTuple, TypeVar

import numpy as np
from scipy.special import expit

from betheopt.foundations.arrays import Floats
from betheopt.foundations.clock import check_time
from betheopt.foundations.errors import ConvergenceError, ModelError
from betheopt.foundations.result import Result
from betheopt.foundations.settings import Settings
from betheopt.stable.estimates.parts import Parts
from betheopt.stable.messages.certificate import Point, Response
from betheopt.stable.messages.result import StableResult
from betheopt.stable.messages.spa import spa
from betheopt.stable.model.stable_model import StableModel
from betheopt.stable.nodes.side import Side
from betheopt.stable.presolve.core import StableCore

Verb = TypeVar("Verb", bound=Callable[..., Any])

_EVALUATIONS = 150


class BethePoint(NamedTuple):
    """Fields for a model that has free edges, and the Bethe result that they come from.

    Without stability the Bethe minimum means nothing, so the point is the one of greatest entropy
    and `result` is None.
    """

    model: StableModel
    parts: Parts
    point: Point
    result: StableResult | None

    @classmethod
    def of(cls, model: StableModel, earlier: Result | None) -> "BethePoint":
        core, parts = model.core, Parts.of(model)
        if model.stability == "unchecked":
            return cls(model, parts, _most_diffuse(core), None)
        result, restrict = _bethe_result(model, earlier), model.reduction.restrict
        fields = (restrict(messages) + core.log_weights / 2 for messages in result.messages)
        return cls(model, parts, Point.at(core, *fields), result)


def recentring(restore: Callable[[Any, StableModel, float], Any]) -> Callable[[Verb], Verb]:
    """Make a verb work on `model.simplified`, which has no huge constant or negligible edge.

    `restore(answer, model, offset)` gives the answer for the model, whose log Z is `offset` more.
    """

    def decorate(verb: Any) -> Any:
        @wraps(verb)
        def on_recentred(model: StableModel, *arguments: Any, **options: Any) -> Any:
            if not isinstance(bethe := options.get("bethe"), StableResult | None):
                kind = type(bethe).__name__
                raise ModelError(f"bethe must be a result of solve or spa, not a {kind}")
            if not (centred := model.simplified):
                return verb(model, *arguments, **options).noted(model.note)
            options.pop("bethe", None)
            try:
                inner = verb(centred.model, *arguments, **options)
                return restore(inner, model, centred.offset).noted(model.note)
            except ConvergenceError as error:
                error.result = error.result and restore(error.result, model, centred.offset)
                raise

        return on_recentred

    return decorate


def variance_shares(side: Side, logits: Floats) -> Floats:
    """Each edge's share of its node's Σ β(1 - β), even where every term underflows."""
    distances = np.abs(logits)
    shares = np.exp(side.reduce(np.minimum, distances)[side.owner] - distances)
    shares /= (1 + np.exp(-distances)) ** 2
    return shares / side.reduce(np.add, shares)[side.owner]


def typical_messages(side: Side, response: Response) -> Floats:
    """The one message for each node that best stands for all that it sends."""
    return side.reduce(np.add, variance_shares(side, response.logits) * response.messages)


def _bethe_result(model: StableModel, earlier: Any) -> StableResult:
    """The Bethe result, converged or not.

    A rough one, or one for another model, is only a warm start. One under constraints is of no use.
    """
    usable = earlier is not None and earlier.pseudo_dual is not None
    is_own = usable and earlier.model is model and earlier.status == "optimal"
    if is_own and earlier.gap <= Settings().allowed_gap(earlier.log_z_bethe):
        return earlier
    usable = usable and earlier.model.layout.size == model.layout.size
    try:
        return spa(model, Settings(warm_start=earlier if usable else True))
    except ConvergenceError as error:
        return error.result


def _most_diffuse(core: StableCore) -> Point:
    """The minimum of log p(e^u) + log q(e^(w - u)), which is convex whatever the nodes."""

    def evaluate(u: Floats) -> tuple[float, Floats]:
        left, right = Response.of(core.left, u), Response.of(core.right, core.log_weights - u)
        return left.log_p.sum() + right.log_p.sum(), expit(left.logits) - expit(right.logits)

    u, ones = core.log_weights / 2, np.ones(len(core.log_weights))
    for _ in range(3):  # Wide weights make the function nearly polyhedral, so restarts help.
        u = minimise(evaluate, u, np.inf * ones, ones / 2, _EVALUATIONS, 0.0)
    return Point.at(core, u, core.log_weights - u)


def minimise(
    evaluate: Callable[[Floats], tuple[float, Floats]],
    start: Floats,
    limits: Floats,
    curvatures: Floats,
    evaluations: int,
    gain: float,
) -> Floats:
    """L-BFGS-B on a convex function of x <= limits.

    Args:
        evaluate: The function's value and gradient.
        start, limits: The first point, and upper limits that it satisfies.
        curvatures: A guess at the Hessian's diagonal.
        evaluations: Roughly the most calls of `evaluate`.
        gain: The descent stops after a step that gains less than this share of max(1, |value|).
    """
    scales, step = np.sqrt(curvatures), np.zeros(len(start))

    def scaled(step: Floats) -> tuple[float, Floats]:
        check_time()
        value, gradient = evaluate(start + step / scales)
        return value, gradient / scales

    value, slope = scaled(step)
    if slope @ slope / 2 > gain * max(1, abs(value)):
        from scipy.optimize import Bounds, minimize  # The import takes longer than most descents.

        box = Bounds(ub=(limits - start) * scales) if np.isfinite(limits).any() else None
        options = {"maxfun": evaluations, "ftol": gain}
        step = minimize(scaled, step, jac=True, method="L-BFGS-B", bounds=box, options=options).x
    return np.minimum(start + step / scales, limits)
