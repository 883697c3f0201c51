"""The free energy F at given marginals, which may lie on the boundary of L_E.

F needs each node's fields: the log-weights that give it those marginals. On the boundary they are
infinite, so we fit them at a point just inside, and evaluate the tangent plane of F there.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit, kl_div

from betheopt.foundations.arrays import Floats
from betheopt.foundations.errors import ConvergenceError
from betheopt.stable.messages.certificate import Point, Response
from betheopt.stable.model.stable_model import StableModel
from betheopt.stable.polytope.separation import contains
from betheopt.stable.programs.fitting import Fitter

OUTSIDE = 1e-6  # how far outside L_E a solver's round-off may leave a point
MISFIT = 1e-4  # Fields that miss a marginal by more have failed to fit it.


class Evaluation(NamedTuple):
    """A value, and its gradient: one for each argument after the model, if there are several."""

    value: float
    gradient: Any


def tangent_plane(point: Point, beta: Floats) -> float:
    """F at β, if the point's fields fit β; otherwise a little less, by convexity."""
    value = -(point.core.log_weights * beta).sum() - point.core.log_constant  # `@` wakes threads.
    for response in point.left, point.right:
        logits = response.logits
        cross_entropy = logits * ((logits > 0) - beta) + np.log1p(np.exp(-np.abs(logits)))
        value += (response.fields * beta + cross_entropy / 2).sum() - response.log_p.sum()
    return float(value)


def gradient(point: Point) -> Floats:
    """∇F where the point's fields fit, up to a constant at each node."""
    left, right = point.left, point.right
    return (
        left.fields - left.messages + right.fields - right.messages
    ) / 2 - point.core.log_weights


def divergence(beta: Floats, logits: Floats) -> float:
    """The relative entropy of independent edges: about how far F differs between two points."""
    ones, zeros = expit(logits) + 1e-300, expit(-logits) + 1e-300
    return float((kl_div(beta, ones) + kl_div(1 - beta, zeros)).sum())


def misfit(point: Point, beta: Floats) -> float:
    """How far the marginals that the point's fields give are from β."""
    errors = (np.abs(expit(response.logits) - beta) for response in (point.left, point.right))
    return float(max(error.max(initial=0) for error in errors))


def evaluate(model: StableModel, beta: Floats) -> Evaluation:
    """F and its gradient at a flat β; inf and None further than round-off from L_E."""
    if model.witness or not contains(model, beta, OUTSIDE):
        return Evaluation(np.inf, None)
    core, beta = model.core, model.reduction.restrict(beta).clip(0, 1)
    if not len(beta):
        return Evaluation(-core.log_constant, np.zeros(model.layout.size))
    responses = []
    for side in core.left, core.right:
        fitter, response = Fitter(side), Response.of(side, 0 * beta)
        # Each fit starts the next, which is nearer to the boundary.
        for inset in (1e-2, 1e-5, 1e-8, 1e-11):
            response = fitter.fields(beta, response, inset)
        responses.append(response)
    point = Point(core, *responses)
    if not misfit(point, beta) < MISFIT:
        raise ConvergenceError("F could not be evaluated: no fields were found that fit beta")
    slopes = model.reduction.extend(gradient(point), 0.0, 0.0)
    return Evaluation(tangent_plane(point, beta), slopes)
